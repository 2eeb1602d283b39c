"""Every supported source gives the same table, and no row is lost."""

import csv
import gzip
import io
import math
from datetime import date
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import conjucheck as cc
from conjucheck.readers.tables import ColumnType, read_table

EXAMPLE_FILE = Path(__file__).parents[2] / "examples" / "seedlings.csv"
FRAME = pd.read_csv(EXAMPLE_FILE)


def fit_means(source, formula="height ~ water + C(soil)", **options):
    result = cc.fit(source, formula, exact_only=True, **options)
    return {parameter.name: parameter.exact_mean for parameter in result.parameters}


WRITERS = {
    "table.xlsx": lambda path: FRAME.to_excel(path, index=False, startrow=2, startcol=1),
    "table.parquet": FRAME.to_parquet,
    "polars.parquet": lambda path: pl.read_csv(EXAMPLE_FILE).write_parquet(path),
    "table.CSV.GZ": lambda path: path.write_bytes(gzip.compress(EXAMPLE_FILE.read_bytes())),
    "utf-16-le.txt": lambda path: path.write_text("\ufeff" + EXAMPLE_FILE.read_text(), "utf-16-le"),
    "utf-16-be.txt": lambda path: path.write_text("\ufeff" + EXAMPLE_FILE.read_text(), "utf-16-be"),
}


@pytest.mark.parametrize("name", WRITERS)
def test_file_format_matches_data_frame_result(tmp_path, name):
    WRITERS[name](tmp_path / name)
    assert fit_means(tmp_path / name) == fit_means(FRAME)


@pytest.mark.parametrize("name", ["table.xlsx", "table.parquet", "table.CSV.GZ"])
def test_truncated_file_is_rejected(tmp_path, name):
    WRITERS[name](path := tmp_path / name)
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(cc.InputError, match=f"{name} cannot be read"):
        fit_means(path)


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical, pl.Enum(["clay", "loam", "sand"])])
def test_polars_frame_matches_pandas_result(dtype):
    frame = pl.read_csv(EXAMPLE_FILE).reverse().with_columns(pl.col("soil").cast(dtype))
    assert fit_means(frame) == pytest.approx(fit_means(FRAME))


def test_duplicate_unused_arrow_columns_are_accepted():
    table = pa.table(FRAME).append_column("note", [FRAME.soil]).append_column("note", [FRAME.soil])
    assert fit_means(table) == fit_means(FRAME)


def test_lazy_frame_is_collected():
    assert fit_means(pl.scan_csv(EXAMPLE_FILE)) == pytest.approx(fit_means(FRAME))


@pytest.mark.parametrize("levels", ["water", ["soil", "water"]])
def test_index_levels_are_read_as_columns(levels):
    assert fit_means(FRAME.set_index(levels)) == fit_means(FRAME)


def test_workbook_skips_cover_sheet_and_fills_merged_cells(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "table.xlsx") as writer:
        pd.DataFrame({"about": ["spring trial"]}).to_excel(writer, sheet_name="Cover")
        FRAME.sort_values("soil").set_index(["soil", "sown"]).to_excel(writer, sheet_name="Trays")
    workbook = openpyxl.load_workbook(path)
    assert workbook["Trays"].merged_cells.ranges
    assert fit_means(path) == pytest.approx(fit_means(FRAME))
    workbook["Trays"]["D9"] = "dry"
    workbook.save(path)
    with pytest.raises(cc.InputError, match=r"row 9, column 'water' of .*sheet 'Trays'"):
        fit_means(path)


@pytest.mark.parametrize(
    "notes",
    [
        ["", '"tall', "", "", ""],
        ["", '"tall', "", '"short', ""],
        ["", '"tall', "", '5"', ""],
        ["tall", '"', '"', "", ""],
    ],
)
def test_unmatched_quote_error_reports_row(fit_text, notes):
    text = "y,note\n" + "".join(f"{index}.5,{note}\n" for index, note in enumerate(notes))
    with pytest.raises(cc.InputError, match=r"row 3 of .* unclosed quote"):
        fit_text(text, "y ~ 1")


def test_shifted_row_with_empty_last_cell_is_rejected(fit_text):
    with pytest.raises(cc.InputError, match=r"row 3 of .* has 4 cells"):
        fit_text("y,x,note\n1,2,\n2,3,5,\n4,4,\n3,9,\n", "y ~ x")


def test_read_and_dropped_counts_sum_to_row_count(fit_text):
    notes = fit_text("y,x\n1,2\n\n3,\ny,x\n4,1\n,\n2,8\n9,3\n", "y ~ x").description.notes
    assert notes[1].startswith("The fit read 4 rows")
    assert notes[2].startswith("The fit dropped 4 rows")


@pytest.mark.parametrize("ending", ["", "\n"])
def test_footer_lines_are_counted(fit_text, ending):
    notes = fit_text(
        "y,x\n1,2\n4,1\n2,8\n9,3\n8,8\n\nSource: A" + ending, "y ~ x"
    ).description.notes
    assert notes[2].startswith("The fit dropped 2 rows")


@pytest.mark.parametrize(
    "text", ["y\n1\n2\n4\n9\n13\n\n\n", "y\r\r\n1\r\r\n2\r\r\n4\r\r\n9\r\r\n13\r\r\n"]
)
def test_trailing_or_alternating_blank_lines_are_not_gaps(fit_text, text):
    assert fit_text(text, "I(y - lag(y)) ~ 1").parameters[0].exact_mean == pytest.approx(3)
    with pytest.raises(cc.InputError, match="has gaps"):
        fit_text(text.replace("4", ""), "I(y - lag(y)) ~ 1")


@pytest.mark.parametrize("last_hour", [0, 1, 12, 13])
@pytest.mark.parametrize(
    "date_format", ["%m/%d/%Y %I:%M %p", "%d/%m/%Y %H:%M", "%d %b %Y %I:%M %p"]
)
def test_timestamp_round_trip_preserves_time_of_day(tmp_path, date_format, last_hour):
    times = pd.date_range("2024-01-01", f"2024-01-14 {last_hour}:00", freq="h")[::-5]
    pd.DataFrame({"time": times.strftime(date_format)}).to_csv(path := tmp_path / "table.csv")
    np.testing.assert_array_equal(read_table(path).columns["time"], times)


LABELS = st.sampled_from(
    ["clay", "3.1", "3.10", "01", "1", "1152921504606846977", "a, b; c", 'say "hi"', "a\nb", "é土"]
)
NUMBERS = st.one_of(
    st.integers(-99_999, 99_999).map(float),
    st.integers(-9_999_999, 9_999_999).map(lambda count: count / 1000),
    st.floats(-1e9, 1e9, width=32).map(lambda value: float(f"{value:.12g}")),
)
ROWS = st.lists(
    st.tuples(st.none() | NUMBERS, LABELS, st.dates(date(1950, 1, 1), date(2100, 1, 1))),
    min_size=1,
    max_size=8,
)
NAMES = ["y", "label", "day"]


def assert_table_equals_rows(source, rows, **options):
    types = dict.fromkeys(NAMES, ColumnType.INFERRED) | {"label": ColumnType.CATEGORY}
    table = read_table(source, required=NAMES, get_type=types.get, **options)
    numbers, labels, days = zip(*rows, strict=True)
    np.testing.assert_array_equal(
        table.columns["y"], [math.nan if y is None else y for y in numbers]
    )
    assert tuple(table.columns["label"]) == labels
    np.testing.assert_array_equal(table.columns["day"], np.array(days, "datetime64[D]"))


@settings(max_examples=250, derandomize=True, deadline=None, database=None)
@given(
    rows=ROWS,
    separator=st.sampled_from(",;\t|"),
    decimal=st.sampled_from(".,"),
    grouping=st.sampled_from(["", ","]),
    date_format=st.sampled_from(["%Y-%m-%d", "%Y/%m/%d", "%d %b %Y", "%d.%m.%Y", "%m/%d/%Y"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    title=st.sampled_from(["", "Trial 3, spring\n\n"]),
    is_compressed=st.booleans(),
)
def test_text_round_trip_preserves_values(
    tmp_path_factory,
    rows,
    separator,
    decimal,
    grouping,
    date_format,
    quoting,
    newline,
    encoding,
    title,
    is_compressed,
):
    separator_translation = str.maketrans(".,", ",." if decimal == "," else ".,")
    cells = [
        (
            "" if y is None else f"{y:{grouping}}".translate(separator_translation),
            label,
            f"{day:{date_format}}",
        )
        for y, label, day in rows
    ]
    output = io.StringIO()
    csv.writer(output, delimiter=separator, quoting=quoting, lineterminator="\n").writerows(
        [NAMES, *cells]
    )
    data = (title + output.getvalue()).replace("\n", newline).encode(encoding)
    path = tmp_path_factory.getbasetemp() / ("table.csv.gz" if is_compressed else "table.csv")
    path.write_bytes(gzip.compress(data) if is_compressed else data)
    days = [day for _, _, day in rows]
    if (
        date_format in ("%d.%m.%Y", "%m/%d/%Y")
        and all(day.day <= 12 for day in days)
        and any(day.day != day.month for day in days)
    ):
        with pytest.raises(cc.InputError, match="day or the month first"):
            assert_table_equals_rows(path, rows)
        return
    # With `decimal`, no error is valid. Without it, only an ambiguous decimal mark is rejected.
    assert_table_equals_rows(path, rows, decimal=decimal)
    message = "--decimal"
    try:
        assert_table_equals_rows(path, rows)
    except cc.InputError as error:
        message = str(error)
    assert "--decimal" in message


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(rows=ROWS, decimal=st.sampled_from([None, ","]))
def test_typed_round_trip_preserves_values(tmp_path_factory, rows, decimal):
    directory = tmp_path_factory.getbasetemp()
    frame = pl.DataFrame(rows, {"y": pl.Float64, "label": pl.String, "day": pl.Date}, orient="row")
    frame.write_parquet(directory / "table.parquet")
    workbook = openpyxl.Workbook()
    for row in [NAMES, *rows]:
        workbook.active.append(row)
    workbook.save(directory / "table.xlsx")
    paths = directory / "table.parquet", directory / "table.xlsx"
    for source in (frame, frame.to_pandas(), pd.DataFrame(rows, None, NAMES, object), *paths):
        assert_table_equals_rows(source, rows, decimal=decimal)
