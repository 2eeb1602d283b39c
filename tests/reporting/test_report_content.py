"""The report of a failed check, and the explanations in each kind of report."""

import json
import re
from dataclasses import replace

import numpy as np
import pymc as pm
import pytest
from matplotlib.figure import Figure
from reporting import checked_results, result_factories
from reporting.test_pages import parse_page
from scipy import stats

import conjucheck as cc
from conjucheck.reporting import explanations, figure_style, overview, renderers, report_builder
from conjucheck.reporting.mathml import render_mathml
from conjucheck.result import Check


@pytest.fixture
def symbolic_corrections():
    """Override the fixture that disables them."""


def check_gamma_claim(claim):
    """The posterior is Gamma(shape 6, rate 21)."""
    model = cc.FunctionModel(
        lambda rate: 5 * np.log(rate) - 21 * rate,
        initial_point={"rate": 1.0},
        support={"rate": "positive"},
    )
    return cc.check(model, {"rate": claim}, seed=1)


def get_tables(result):
    sections = report_builder.build_full_report(result, {}).sections
    return {
        block.title: [
            dict(zip((column.title for column in block.columns), row, strict=True))
            for row in block.rows
        ]
        for section in sections
        for block in section.blocks
        if hasattr(block, "rows")
    }


def test_marginal_plot_of_failure_has_both_densities():
    claim = stats.gamma(22, scale=1 / 5)
    ax = cc.plots.marginal(check_gamma_claim(claim), ax=Figure().add_subplot())
    expected_lines = {
        "the model implies": (stats.gamma(6, scale=1 / 21), figure_style.EXACT),
        "claimed": (claim, figure_style.WRONG),
    }
    assert [line.get_label() for line in ax.lines] == list(expected_lines)
    for line, (distribution, colour) in zip(ax.lines, expected_lines.values(), strict=True):
        assert line.get_color() == colour
        np.testing.assert_allclose(line.get_ydata(), distribution.pdf(line.get_xdata()), 1e-8)
        assert np.ptp(distribution.cdf(line.get_xdata())) > 0.99


def test_failed_report_tabulates_both_distributions(tmp_path):
    claim = stats.gamma(22, scale=1 / 5)
    result = check_gamma_claim(claim)
    (row,) = get_tables(result)["Claimed and implied values"]
    for label, distribution in (("Claimed", claim), ("Implied", stats.gamma(6, scale=1 / 21))):
        cells = (
            row[f"{label} mean"],
            row[f"{label} sd"],
            *row[f"{label} 95% interval"].split(" to "),
        )
        expected = distribution.mean(), distribution.std(), *distribution.interval(0.95)
        np.testing.assert_allclose(np.array(cells, float), expected, atol=1e-4)
    text = parse_page(result.save(tmp_path / "r.html")).text
    assert "Claimed posterior" in text
    assert not re.search("Closed form|Exact|In PyMC", text)
    assert cc.load(result.save(tmp_path / "r.json")) == result
    document = json.loads(cc.reporting.to_json([result], exhibits=False))
    assert "grid" not in document["results"][0]["corrections"][0]["marginals"][0]["implied"]


def test_table_has_the_digits_of_a_small_error():
    result = check_gamma_claim(cc.Gamma(shape=6, rate=21.00001))
    (row,) = get_tables(result)["Claimed and implied values"]
    assert float(row["Claimed mean"]) / float(row["Implied mean"]) - 1 == pytest.approx(
        -1e-5 / 21, rel=0.2
    )


def test_undefined_moment_is_named():
    (row,) = get_tables(check_gamma_claim(stats.invgamma(1.5)))["Claimed and implied values"]
    assert (float(row["Claimed mean"]), row["Claimed sd"]) == (2, "undefined")


def test_narrow_claim_does_not_flatten_the_implied_density():
    ax = cc.plots.correction(check_gamma_claim(stats.norm(5, 1e-4)), ax=Figure().add_subplot())
    assert max(ax.lines[0].get_ydata()) > 0.09 * ax.get_ylim()[1]


def test_correlation_error_is_reported_with_labels():
    result = checked_results.check_uncorrelated_claim(labels={"w": ["intercept", "slope"]})
    assert get_tables(result)["Largest error in a correlation"] == [
        {"Quantities": "intercept, slope", "Claimed": "0.000", "Implied": "0.707"}
    ]
    assert cc.plots.correction(result, "slope", Figure().add_subplot()).get_xlabel() == "slope"


def test_correction_names_entries_by_coords():
    with pm.Model(coords={"region": ["north", "south"]}) as model:
        rate = pm.Gamma("rate", 2.0, 1.0, dims="region")
        pm.Poisson("count", rate, observed=[3, 8], dims="region")
    result = cc.check(model, {"rate": cc.Gamma(shape=[5, 9], rate=2)}, seed=1)
    rows = get_tables(result)["Claimed and implied values"]
    assert [(row["Quantity"], float(row["Implied mean"])) for row in rows] == [
        ("rate[north]", 2.5),
        ("rate[south]", 5),
    ]


def test_large_correction_lists_the_incorrect_entry():
    model = cc.FunctionModel(lambda w: -w @ w / 2, initial_point={"w": np.zeros(12)})
    result = cc.check(model, {"w": stats.norm(0.1 * np.eye(12)[9], 1)}, seed=1)
    (correction,) = result.corrections
    claimed_means = {pair.name: pair.claimed.mean for pair in correction.marginals}
    assert len(claimed_means) == 6
    assert claimed_means["w[9]"] == pytest.approx(0.1)


def test_claim_without_a_correction_is_not_drawn_as_exact(tmp_path):
    model = cc.FunctionModel(lambda x: -(x**4), initial_point={"x": 0.0})
    result = cc.check(model, {"x": stats.norm(0, 1)}, seed=1)
    (line,) = cc.plots.marginal(result, ax=Figure().add_subplot()).lines
    assert (line.get_label(), line.get_color()) == ("claimed", figure_style.WRONG)
    assert "Exact" not in parse_page(result.save(tmp_path / "r.html")).text


def test_incorrect_evidence_leaves_the_posterior_exact():
    model = cc.FunctionModel(lambda x: -(x**2) / 2, initial_point={"x": 0.0})
    result = cc.check(model, {"x": stats.norm(0, 1)}, log_evidence=3.0, seed=1)
    assert result.blame == "derivation"
    assert cc.plots.marginal(result, ax=Figure().add_subplot()).lines[0].get_label() == "exact"


def test_incorrect_predictive_is_not_labelled_exact():
    result = result_factories.make_sampled_result()
    checks = (Check("density identity", "pass", ""), Check("predictive density of y", "fail", ""))
    result = replace(result, verdict="fail", blame="derivation", checks=checks)
    sections = report_builder.build_full_report(result, {}).sections
    (table,) = next(section.blocks for section in sections if section.title == "Predictive")
    assert table.columns[2].title == "Claimed"
    assert cc.plots.band(result, Figure().add_subplot()).lines[0].get_color() == figure_style.WRONG


def test_incorrect_moments_are_tabulated():
    moments = cc.Moments(mean=[0, 0], sd=[1, 2])
    result = cc.check(checked_results.build_vector_model(), marginals={"w": moments}, seed=1)
    row = get_tables(result)["Claimed and implied values"][1]
    assert (row["Quantity"], row["Claimed sd"], row["Implied sd"]) == ("w[1]", "2.000", "1.414")
    assert len(cc.plots.correction(result, "w[1]", Figure().add_subplot()).lines) == 2


def test_correction_is_typeset_as_a_formula(tmp_path):
    with pm.Model() as model:
        rate = pm.Gamma("rate", alpha=pm.Data("a", 2.0), beta=pm.Data("b<i>", 1.0))
        pm.Exponential("wait", rate, observed=[3.0, 8.0])
    result = cc.check(model, {"rate": cc.Gamma(shape=13, rate=3)}, seed=1)
    html = result.save(tmp_path / "r.html").read_text(encoding="utf-8")
    formula_text = re.sub("<[^>]*>", "", "".join(re.findall("<math.*?</math>", html)))
    assert "shape=a+n" in formula_text
    assert "<i>" not in html
    stored_correction = replace(result.corrections[0], symbolic_tex=())
    stored_result = replace(result, message="", corrections=(stored_correction,))
    assert stored_correction.symbolic in parse_page(stored_result.save(tmp_path / "r.md")).text


def test_distribution_formula_can_break_between_arguments():
    tex = r"x \sim \operatorname{Gamma}\left(a = \left(1,\ 2\right),\ b = 3\right)"
    assert render_mathml(tex).count("<math") == 1
    assert render_mathml(tex.replace(r"1,\ 2", "1")).count("<math") == 3


@pytest.mark.parametrize(
    ("tex", "space_count"),
    [
        (r"a \log b", 1),
        (r"b \mathrm{rate}_i", 1),
        (r"a b + \mathrm{rate}", 0),
        (r"\mathrm{sd}(x)", 0),
    ],
)
def test_word_in_a_product_is_separated(tex, space_count):
    assert render_mathml(tex).count("<mspace") == space_count


def test_normal_inverse_gamma_prints_cov_as_a_factor_of_the_variance():
    joint = cc.NormalInverseGamma(mean=1, cov=0.5, shape=3, scale=4)
    assert "cov 0.5 * variance," in str(joint)


def test_error_plot_does_not_order_tests_by_z():
    result = checked_results.check_narrow_draws()
    ax = cc.plots.errors(result, ax=Figure().add_subplot())
    points = np.vstack([line.get_xydata() for line in ax.lines if line.get_marker() == "."])
    x, z = points[points[:, 0] > len(ax.get_xticks()) - 1.5].T
    assert len(z) == sum(row.kind == "test" for row in result.rows)
    assert abs(stats.spearmanr(x, abs(z)).statistic) < 0.7


def compare_with_model(dimension):
    model = cc.FunctionModel(
        lambda z: -np.sum(np.logaddexp(z, -z)), initial_point={"z": np.zeros(dimension)}
    )
    draws = stats.hypsecant.rvs(size=(4, 500, dimension), random_state=np.random.default_rng(1))
    return cc.compare({"z": draws}, model=model, seed=1)


@pytest.mark.parametrize(
    ("make_result", "subjects", "term"),
    [
        (checked_results.check_narrow_draws, "posterior, draws", "Density identity"),
        (checked_results.check_unmixed_draws, "posterior, draws", "Inconclusive"),
        (checked_results.check_incorrect_kernel, "kernel updates", "Kernel"),
        (
            checked_results.check_incorrect_variational_update,
            "variational updates",
            "Variational update",
        ),
        (checked_results.calibrate_narrow_sampler, "calibration", "Simulation-based calibration"),
        (lambda: compare_with_model(1), "draws (by quadrature)", "Quadrature"),
        (lambda: compare_with_model(8), "draws (by score identities)", "Score identities"),
    ],
)
def test_report_and_index_explain_the_method(make_result, subjects, term, tmp_path):
    result = make_result()
    assert explanations.describe_subjects(result) == subjects
    assert term in [definition.term for definition in explanations.list_definitions(result)]
    text = parse_page(cc.reporting.save_overview([result], tmp_path / "index.html")).text
    assert subjects in text
    assert f"{term}. " in text
    assert report_builder.format_resolution(result.resolution) in text
    cells = [cell for rows in get_tables(result).values() for row in rows for cell in row.values()]
    assert "none" not in cells


def test_threshold_is_explained_for_a_sampler_and_for_given_draws():
    def get_explanation(result):
        return {item.term: item.text for item in explanations.list_definitions(result)}[
            "z and the threshold"
        ]

    assert re.search("screened.*1e-06", get_explanation(result_factories.make_sampled_result()))
    assert "probability at most 0.001" in get_explanation(checked_results.check_narrow_draws())


@pytest.mark.parametrize("file_format", ["html", "md"])
def test_report_links_to_the_index_only_once_it_exists(file_format, tmp_path):
    directory = cc.reporting.ReportDirectory(tmp_path, [file_format])
    (path,) = directory.add_result(result_factories.make_minimal_result())
    assert parse_page(path).get_attribute_values("a", "href") == []
    for _ in range(2):
        directory.write_overview()
    assert parse_page(path).get_attribute_values("a", "href") == [f"index.{file_format}"]


def test_sd_claimed_without_mean_is_plotted_at_implied_mean():
    model = cc.FunctionModel(lambda x: -((x - 3) ** 2) / 2, initial_point={"x": 0.0})
    result = cc.check(model, marginals={"x": cc.Moments(sd=0.25)}, seed=1)
    lines = cc.plots.correction(result, ax=Figure().add_subplot()).lines
    (claimed_line,) = (line for line in lines if line.get_label() == "claimed")
    assert claimed_line.get_xdata() == pytest.approx([2.5, 3.5])


def test_no_row_agrees_if_chains_do_not_mix():
    rng = np.random.default_rng(1)
    draws = rng.normal(0, 0.1, (4, 300)) + np.array([[-1.0], [-0.3], [0.3], [1.0]])
    result = cc.compare({"x": draws}, {"x": stats.norm()})
    statuses = {row.get("Status") for rows in get_tables(result).values() for row in rows}
    assert result.verdict == "inconclusive"
    assert "shown" in statuses
    assert "agrees" not in statuses


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["w[0]", "sigma"], ["w[0]", "sigma"]),
        (["rate[north]", "rate[south]"], ["[north]", "[south]"]),
        (["first[north]", "second[north]"], ["fir...th]", "sec...th]"]),
        (["rate_of_a_mean", "rate_of_b_mean"], ["1:r...ean", "2:r...ean"]),
    ],
)
def test_tick_labels_are_distinct(names, expected):
    assert figure_style.format_tick_labels(names) == expected


def test_message_has_no_repeated_headline_or_breakable_exponent():
    result = result_factories.make_minimal_result("fail", blame="derivation")
    message = "The derivation disagrees with the model.\n\n<b> differs by 4.5e-07."
    page = renderers.to_notebook_html(replace(result, message=message))
    assert page.count("derivation disagrees") == 1
    assert '&lt;b&gt; differs by <span class="exponent">4.5e-07</span>.' in page


def test_overview_numbers_repeated_case_names():
    results = [result_factories.make_minimal_result(case=case) for case in ("a", "b", "a")]
    (table,) = overview.build_overview_report(results, (), "Overview").sections[0].blocks
    assert [row[0] for row in table.rows] == ["a (1)", "b", "a (3)"]
