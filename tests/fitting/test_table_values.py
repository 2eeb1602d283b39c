"""The interpretation of cell values: labels, missing values, totals, dates and Booleans."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pytest

import conjucheck as cc
from conjucheck.cli import main


def fit_exactly(data, formula, **options):
    return cc.fit(data, formula, exact_only=True, **options)


def get_coefficients(result):
    return {
        parameter.name: parameter.exact_mean
        for parameter in result.parameters
        if parameter.name != "sigma"
    }


def get_predictions(result):
    return [
        np.mean(interval.exact)
        for interval in result.intervals
        if interval.kind == "predictive" and interval.level == 0.5
    ]


def format_groups(labels):
    """Return a table in which the mean of each group is 10 * (index + 1)."""
    rows = [
        f"{10 * index + 10 + residual},{label}\n"
        for residual in (-1, 0, 1)
        for index, label in enumerate(labels)
    ]
    return "y,g\n" + "".join(rows)


@pytest.mark.parametrize(
    "labels",
    [("3.1", "3.10"), ("01", "1"), ("1e3", "1000"), (2**60 + 1, 2**60 + 2), (10**25, 10**25 + 1)],
)
def test_labels_that_are_equal_as_floats_stay_distinct(fit_text, labels):
    text = format_groups(labels)
    string_frame = pd.read_csv(io.StringIO(text), dtype={"g": str})
    new_data = pd.DataFrame({"g": [str(label) for label in reversed(labels)]})
    for result in (
        fit_text(text, "y ~ C(g)", predict=new_data),
        fit_exactly(string_frame, "y ~ g", predict=new_data),
        fit_exactly(pl.from_pandas(string_frame), "y ~ g", predict=pl.from_pandas(new_data)),
    ):
        assert get_predictions(result) == pytest.approx([20, 10])
    assert len(fit_text(text, "g ~ 1", family="dirichlet-categorical").parameters) == 2
    indicator = fit_text(text, f"y ~ I(g == '{labels[1]}')")
    assert list(get_coefficients(indicator).values()) == pytest.approx([10, 10])


@pytest.mark.parametrize(
    "build_frame", [pl.DataFrame, lambda data: pd.DataFrame(data, dtype="Int64")]
)
def test_integer_identifiers_with_missing_values_stay_exact(build_frame):
    frame = build_frame({"y": [1, 5, 2, 7, 3], "id": [2**60, 2**60 + 1] * 2 + [None]})
    coefficients = get_coefficients(fit_exactly(frame, "y ~ C(id)"))
    assert coefficients == pytest.approx({"Intercept": 1.5, f"C(id)[T.{2**60 + 1}]": 4.5})


def test_numeric_labels_are_ordered_and_addressed_by_value(fit_text):
    text = format_groups([2, 10, 9])
    assert list(get_coefficients(fit_text(text, "y ~ C(g)")))[1:] == ["C(g)[T.9]", "C(g)[T.10]"]
    result = fit_text(text, "y ~ C(g, contr.treatment(10))", predict=pd.DataFrame({"g": [9.0]}))
    assert get_coefficients(result)["Intercept"] == pytest.approx(20)
    assert get_predictions(result) == pytest.approx([30])


def test_prediction_label_matches_by_value_only_if_numeric(fit_text):
    with pytest.raises(cc.InputError, match=r"row 0 .* g = 3\.10, a category"):
        fit_text(format_groups(["3.1", "3.9"]), "y ~ C(g)", predict=pd.DataFrame({"g": ["3.10"]}))
    result = fit_text(
        format_groups(["0.25", "0.50"]), "y ~ C(g)", predict=pd.DataFrame({"g": [0.5]})
    )
    assert get_predictions(result) == pytest.approx([20])


def test_numeric_use_that_would_merge_labels_is_rejected(fit_text):
    with pytest.raises(cc.InputError, match="both as numbers and as categories"):
        fit_text(format_groups(["3.1", "3.10", "3.9"]), "y ~ C(g) + I(g > 3.5)")


@pytest.mark.parametrize(
    "text", ["y\tz\n987\t0,5\n1.068\t1,5\n1.204\t2\n", "y|z\n12|0,5\n1.068|1\n", "y\n987\n1.068\n"]
)
def test_ambiguous_thousands_separator_requires_decimal_option(fit_text, text):
    with pytest.raises(cc.InputError, match=r"row 3, column 'y' .* --decimal"):
        fit_text(text, "y ~ 1")
    options = {"family": "normal-mean", "known": "sd=1", "decimal": ","}
    assert fit_text(text, "y ~ 1", **options).parameters[0].exact_mean > 500


@pytest.mark.parametrize("pair", [("clay", "CLAY"), ("a b", "a  b"), ("7", "7.0"), ("x", "\uff58")])
def test_near_duplicate_levels_are_rejected(fit_text, pair):
    with pytest.raises(cc.InputError, match=r"has both .* in row \d"):
        fit_text(format_groups([*pair, "loam"]), "y ~ C(g)")


def test_levels_that_differ_in_case_can_be_distinct(fit_text):
    assert len(get_coefficients(fit_text(format_groups(["AA", "Aa", "aa"]), "y ~ C(g)"))) == 3
    result = fit_text(format_groups(["mW", "MW"]), "y ~ C(g, levels=['mW', 'MW'])")
    assert list(get_coefficients(result).values()) == pytest.approx([10, 10])


@pytest.mark.parametrize("invisible", ["\u200b", "\u00a0", "\ufeff", "\0"])
def test_invisible_characters_are_stripped_from_levels(fit_text, invisible):
    text = format_groups(["clay", "loam"]).replace("loam", "loam" + invisible, 1)
    assert list(get_coefficients(fit_text(text, "y ~ g")).values()) == pytest.approx([10, 10])


@pytest.mark.parametrize("marker", ["-", "?", "None", "na", ".", "#REF!", "NA"])
def test_ambiguous_missing_marker_requires_missing_option(fit_text, marker):
    text = format_groups(["EU", "APAC", marker])
    frame = pd.read_csv(io.StringIO(text), keep_default_na=False)
    with pytest.raises(cc.InputError, match=r"row 4, column 'g' .* --missing"):
        fit_text(text, "y ~ C(g)")
    with pytest.raises(cc.InputError, match=r"row 2, column 'g' .* --missing"):
        fit_exactly(frame, "y ~ g")
    assert len(get_coefficients(fit_text(text, "y ~ C(g)", missing=""))) == 3
    assert len(get_coefficients(fit_text(text, "y ~ C(g)", missing=marker))) == 2


def test_missing_markers_apply_to_files_and_frames(tmp_path, capfd):
    (path := tmp_path / "data.csv").write_text("y\n1\n-\n2\n-999\n6\n7\n")
    arguments = ["fit", str(path), "--formula", "y ~ 1", "--exact-only", "--format", "none"]
    assert main([*arguments, "--missing=-,-999"]) == 0
    assert "dropped 2 rows" in capfd.readouterr().out
    result = fit_exactly(pd.DataFrame({"y": [1, 2, -999, 6, 7]}), "y ~ 1", missing=[-999])
    assert get_coefficients(result) == pytest.approx({"Intercept": 4})


X = np.linspace(2, 12, 21)
LINEAR_DATA = pd.DataFrame({"x": X, "y": np.round(6 + 1.4 * X + np.sin(7 * X), 2)})


@pytest.mark.parametrize(
    ("rows", "formula", "row_number"),
    [
        ([LINEAR_DATA, LINEAR_DATA.sum().to_frame().T], "y ~ x", 23),
        ([LINEAR_DATA.sum().to_frame().T, LINEAR_DATA], "y ~ x", 2),
        ([LINEAR_DATA, pd.DataFrame({"x": [7], "y": [round(LINEAR_DATA.y.sum())]})], "y ~ x", 23),
        ([LINEAR_DATA - 15, (LINEAR_DATA - 15).sum().to_frame().T], "y ~ 1", 23),
        (
            [LINEAR_DATA, LINEAR_DATA.mean().to_frame().T.round(1).assign(tray="Average")],
            "y ~ x",
            23,
        ),
        ([LINEAR_DATA, LINEAR_DATA[-5:].sum().to_frame().T.assign(tray="Subtotal")], "y ~ x", 23),
        ([LINEAR_DATA, LINEAR_DATA.median().to_frame().T.assign(tray="Median")], "y ~ x", 23),
        (
            [LINEAR_DATA, LINEAR_DATA.agg(["mean", "std", "min", "max", "count"]).reset_index()],
            "y ~ x",
            23,
        ),
        ([LINEAR_DATA, LINEAR_DATA.describe().reset_index()], "y ~ x", 24),
        ([pd.DataFrame({"y": [1, 0, 2, 3], "tray": [*"abc", "Total"]})], "y ~ 1", 5),
    ],
)
def test_totals_row_error_reports_row(fit_text, rows, formula, row_number):
    frame = pd.concat(rows, ignore_index=True)
    with pytest.raises(cc.InputError, match=f"row {row_number} of .* is a total"):
        fit_text(frame.to_csv(index=False), formula)
    categorical_frame = frame.astype(dict.fromkeys(frame.select_dtypes("str"), "category"))
    arrow_frame = frame.convert_dtypes(dtype_backend="pyarrow")
    for source in (frame, arrow_frame, pl.from_pandas(frame), pl.from_pandas(categorical_frame)):
        with pytest.raises(cc.InputError, match=f"row {row_number - 2} of .* is a total"):
            fit_exactly(source, formula)


@pytest.mark.parametrize(
    "y",
    [
        2.0 ** np.arange(12),
        [0, 1, 1, 0, 1, 3],
        [0, 0, 1, 0, 1],
        [-2, 5, -1, 0, 2],
        [1, 2, 4, 900],
        [5, 2, 1, 0, 1, 1],
    ],
)
def test_observations_are_not_classified_as_totals(y):
    frame = pd.DataFrame({"y": y, "quality": "average"})
    assert fit_exactly(frame, "y ~ 1").parameters[0].exact_mean == pytest.approx(np.mean(y))


@pytest.mark.parametrize(
    "term",
    [
        "I(x - x.mean())",
        "I(x / np.max(x))",
        "I(x > x.median())",
        "x.rank()",
        "np.cumsum(x)",
        "I(x - x.min())",
        "C(x > x.mean())",
        "lag(x)",
    ],
)
def test_terms_that_depend_on_other_rows_are_fitted_but_not_predicted(term):
    assert len(get_coefficients(fit_exactly(LINEAR_DATA, f"y ~ {term}"))) == 2
    with pytest.raises(cc.InputError, match="depends on other rows"):
        fit_exactly(LINEAR_DATA, f"y ~ {term}", predict=pd.DataFrame({"x": [10.0, 12.0]}))


@pytest.mark.parametrize(
    "term", ["center(x)", "scale(x)", "poly(x, 1)", "bs(x, degree=1)", "I(x - 7)"]
)
def test_stateful_terms_predict_the_least_squares_line(term):
    result = fit_exactly(LINEAR_DATA, f"y ~ {term}", predict=pd.DataFrame({"x": [10.0, 12.0]}))
    assert get_predictions(result) == pytest.approx(
        np.polyval(np.polyfit(X, LINEAR_DATA.y, 1), [10, 12])
    )


def test_pivot_table_margins_are_rejected(tmp_path):
    frame = LINEAR_DATA.assign(tray=X.astype(str)).pivot_table(index="tray", margins=True)
    frame.to_parquet(path := tmp_path / "table.parquet")
    for source, row in ((frame, "All"), (path, 21)):
        with pytest.raises(cc.InputError, match=f"row {row} of .* is a total or an average"):
            fit_exactly(source, "y ~ x")


def test_dose_equal_to_sum_of_lower_doses_is_accepted():
    frame = pd.DataFrame({"x": [0, 1, 2, 4, 8, 15], "y": [1.1, 2.3, 2.9, 4.2, 5.1, 7.7]})
    slope = get_coefficients(fit_exactly(frame, "y ~ x"))["x"]
    assert slope == pytest.approx(np.polyfit(frame.x, frame.y, 1)[0])


@pytest.mark.parametrize(
    "labels", [("18-24", "25-34", "65+"), ("<5", "5 to 9", ">9"), ("2020Q1", "2020Q2", "2020Q3")]
)
def test_ranges_and_quarters_are_categories(fit_text, labels):
    assert get_coefficients(fit_text(format_groups(labels), "y ~ g")).keys() == {
        "Intercept",
        *(f"g[T.{label}]" for label in sorted(labels)[1:]),
    }


def test_coincidental_sum_in_signed_predictor_is_accepted():
    frame = pd.DataFrame({"y": [1, 5, 2, 7, 4], "x": [1.25, -2.5, 0.75, 1.01, 0.51]})
    assert len(get_coefficients(fit_exactly(frame, "y ~ x"))) == 2


def test_undefined_or_unknown_level_error_reports_row():
    with pytest.raises(cc.InputError, match=r"undefined.* in row 0 of"):
        fit_exactly(LINEAR_DATA, "y ~ C(np.floor(np.log(x - 4.2)))")
    with pytest.raises(cc.InputError, match=r"fitted levels, in row 1 of"):
        fit_exactly(LINEAR_DATA, "y ~ C(np.floor(x / 4))", predict=pd.DataFrame({"x": [3.0, 19.0]}))


def test_lag_inside_comparison_drops_first_row():
    result = fit_exactly(
        pd.DataFrame({"y": [1, 2, 3, 1]}), "I(y > lag(y)) ~ 1", family="beta-bernoulli"
    )
    assert result.parameters[0].exact_mean == pytest.approx(3 / 5)


DATES = pd.to_datetime(["2023-12-27", "2023-12-31", "2024-01-02", "2024-02-28", "2024-03-01"])
INTERVAL_FORMULA = "I(date - lag(date)) ~ 1"
EXPONENTIAL_OPTIONS = {"family": "gamma-exponential", "prior": "shape=1, rate=1"}
EXPECTED_RATE = (1 + 4) / (1 + 65)  # The four intervals sum to 65 days.


@pytest.mark.parametrize(
    "date_format",
    [
        "%Y-%m-%d",
        "%Y%m%d",
        "%Y%m%d0930",
        "%d/%m/%Y",
        "%m/%d/%Y",
        "%d.%m.%Y 08:15",
        "%d-%b-%Y",
        "%d%b%Y",
        "%Y.%m.%d",
        "%m/%d/%Y %I:%M %p",
        "%B %d, %Y",
        "%Y-%m-%dT10:00:00+02:00",
    ],
)
def test_date_differences_in_file_are_in_days(fit_text, date_format):
    text = pd.DataFrame({"date": DATES.strftime(date_format)}).to_csv(index=False)
    assert fit_text(text, INTERVAL_FORMULA, **EXPONENTIAL_OPTIONS).parameters[
        0
    ].exact_mean == pytest.approx(EXPECTED_RATE)


@pytest.mark.parametrize(
    "dates",
    [
        DATES,
        DATES.as_unit("ns"),
        DATES.tz_localize("Asia/Tokyo"),
        DATES.date,
        DATES.astype(str),
        DATES.strftime("%Y%m%d").astype(int),
        DATES - DATES[0],
        DATES.to_period("D"),
    ],
)
def test_date_differences_in_frame_are_in_days(dates):
    result = fit_exactly(pd.DataFrame({"date": dates}), INTERVAL_FORMULA, **EXPONENTIAL_OPTIONS)
    assert result.parameters[0].exact_mean == pytest.approx(EXPECTED_RATE)


@pytest.mark.parametrize(
    ("cells", "message_pattern"),
    [
        ("01/02/2024 03/02/2024 05/02/2024", "row 2, .* day or the month first"),
        ("1/31/24 2/3/24 2/5/24", "row 2, .* two-digit year"),
        ("31-Jan-24 03-Feb-24 05-Feb-24", "row 2, .* two-digit year"),
        ("2024-02-27 2024-13-01 2024-03-02", "row 3, .* not a valid date"),
        ("2024-02-27 2024-00-05 2024-03-02", "row 3, .* not a valid date"),
        ("27/02/2024 02/28/2024 29/02/2024", "row 3, .* not a valid date"),
        ("2024-02-27 2024-02-30 2024-03-02", "row 3, .* not a valid date"),
        ("20240227 20240230 20240302 20240305", "row 3, .* not a valid date"),
        ("2024-02-27 NA 2024-03-02 2024-03-05", "gaps: row 3 "),
    ],
)
def test_ambiguous_or_invalid_date_error_reports_row(fit_text, cells, message_pattern):
    with pytest.raises(cc.InputError, match=message_pattern):
        fit_text("\n".join(["date", *cells.split()]), INTERVAL_FORMULA, **EXPONENTIAL_OPTIONS)


def test_date_predictors_support_prediction_and_comparison(fit_text):
    days, y = (DATES - DATES[0]).days, [1, 2, 3, 9, 11]
    text = pd.DataFrame({"y": y, "date": DATES.strftime("%Y%m%d")}).to_csv(index=False)
    for new_date in ("2024-01-06", 20240106, pd.Timestamp("2024-01-06")):
        result = fit_text(text, "y ~ date", predict=pd.DataFrame({"date": [new_date]}))
        assert get_predictions(result) == pytest.approx([np.polyval(np.polyfit(days, y, 1), 10)])
    with pytest.raises(cc.InputError, match="must contain dates"):
        fit_text(text, "y ~ date", predict=pd.DataFrame({"date": [10]}))
    for term in ("I(date > 20240131)", "I(date > '2024-01-31')", "date.dt.month.isin([2, 3])"):
        assert list(get_coefficients(fit_text(text, f"y ~ {term}")).values()) == pytest.approx(
            [2, 8]
        )


def test_booleans_are_negated_and_added(fit_text):
    frame = pd.DataFrame({"y": [1, 2, 3, 7, 9], "a": [True] * 3 + [False] * 2})
    for fit_source, source in ((fit_exactly, frame), (fit_text, frame.to_csv(index=False))):
        assert list(get_coefficients(fit_source(source, "y ~ I(~a)")).values()) == pytest.approx(
            [2, 6]
        )
        assert list(get_coefficients(fit_source(source, "y ~ I(a + a)")).values()) == pytest.approx(
            [8, -3]
        )
        result = fit_source(source, "y ~ C(a)", predict=pd.DataFrame({"a": [True]}))
        assert get_predictions(result) == pytest.approx([2])


def test_column_named_intercept_preserves_constant_term(fit_text):
    text = LINEAR_DATA.rename(columns={"x": "Intercept"}).to_csv(index=False)
    slope, intercept = np.polyfit(X, LINEAR_DATA.y, 1)
    for formula in ("y ~ Intercept", "y ~ ."):
        coefficients = get_coefficients(fit_text(text, formula))
        assert coefficients == pytest.approx({"Intercept": intercept, "I(Intercept)": slope})


def test_column_named_c_does_not_shadow_function(fit_text):
    text = LINEAR_DATA.assign(g=["a", "b", "c"] * 7).to_csv(index=False)
    expected = get_coefficients(fit_text(text, "y ~ x + C(g)")).values()
    actual = get_coefficients(fit_text(text.replace("x", "C"), "y ~ C + C(g)")).values()
    assert list(actual) == list(expected)


def test_labels_mapped_to_numbers_are_numbers(fit_text):
    result = fit_text(format_groups(["a", "b", "c"]), "y ~ g.map({'a': 1, 'b': 2, 'c': 3})")
    assert list(get_coefficients(result).values()) == pytest.approx([0, 10], abs=1e-9)


def test_na_is_missing_unless_it_resembles_the_other_levels(fit_text):
    with pytest.raises(cc.InputError, match=r"row 4, .* 'NA'"):
        fit_text(format_groups(["Europe", "Asia", "NA"]), "y ~ g")
    texts_with_frequent_na = [format_groups([*pair, "NA"]) for pair in ("ab", "MF", ("Yes", "No"))]
    for text in (format_groups(["Europe", "Asia"]) + "5,NA\n", *texts_with_frequent_na):
        assert len(get_coefficients(fit_text(text, "y ~ g"))) == 2


@pytest.mark.parametrize("build_frame", [pd.DataFrame, pl.DataFrame])
def test_frame_with_repeated_header_or_no_rows_is_rejected(build_frame):
    frame = build_frame({"y": ["1", "y", "2"], "g": ["a", "g", "b"]})
    with pytest.raises(cc.InputError, match=r"row 1 .* repeats the header"):
        fit_exactly(frame, "g ~ 1", family="dirichlet-categorical")
    with pytest.raises(cc.InputError, match="no row"):
        fit_exactly(frame[:0], "y ~ g")


def test_draws_argument_is_forwarded_to_check(tmp_path, monkeypatch):
    received_options = {}

    def record_options(*args, **options):
        received_options.update(options)
        raise cc.InputError("recorded")

    monkeypatch.setattr("conjucheck.catalogue.runner.check_problem", record_options)
    LINEAR_DATA.to_csv(path := tmp_path / "data.csv")
    assert main(["fit", str(path), "--formula", "y ~ x", "--draws", "./chains/out_*.csv"]) == 2
    assert received_options["draws_from"] == "./chains/out_*.csv"
