from dataclasses import replace

import numpy as np
import pytest
from matplotlib.figure import Figure
from reporting import result_factories
from scipy import stats

import conjucheck as cc
from conjucheck import plots


@pytest.fixture
def ax():
    return Figure().add_subplot()


@pytest.mark.parametrize("name", plots.__all__)
def test_plot_draws_on_and_returns_supplied_axes(name, ax):
    result = {
        "calibration": result_factories.make_calibration_result,
        "correction": result_factories.make_derivation_failure,
    }.get(name, result_factories.make_sampled_result)()
    assert getattr(plots, name)(result, ax=ax) is ax
    assert ax.has_data()
    assert ax.figure.axes == [ax]


@pytest.mark.parametrize("name", plots.__all__)
def test_plot_without_data_raises_input_error(name, ax):
    with pytest.raises(cc.InputError, match="contains no"):
        getattr(plots, name)(result_factories.make_minimal_result(), ax=ax)


def test_unknown_parameter_error_lists_available_names(ax):
    with pytest.raises(cc.InputError, match=r"'v'.*'w\[0\]', 'w\[1\]'"):
        plots.marginal(result_factories.make_sampled_result(), "v", ax)


def test_trace_plots_selected_parameter_at_unthinned_indices(ax):
    result = result_factories.make_sampled_result()
    lines = plots.trace(result, "w[1]", ax).lines
    np.testing.assert_array_equal(
        [line.get_ydata() for line in lines], result.draws.values["w"][..., 1]
    )
    assert lines[0].get_xdata()[-1] == 495
    assert len({line.get_color() for line in lines}) == 4


def test_trace_marks_each_divergence(ax):
    (markers,) = plots.trace(result_factories.make_sampled_result(), ax=ax).collections
    assert markers.get_offsets()[:, 0].tolist() == [250]  # stored draw 50, thinned by 5


def replace_trace(result, values):
    trace = replace(result.exhibits.trace, values={"x": values.tolist()})
    return replace(result, exhibits=replace(result.exhibits, trace=trace))


@pytest.mark.parametrize("decimals", [0, 12])
def test_rank_plots_chain_ecdf_minus_pooled_ecdf(ax, decimals):
    values = np.random.default_rng(1).normal([[0], [0], [0], [1]], size=(4, 100)).round(decimals)
    lines = plots.rank(replace_trace(result_factories.make_sampled_result(), values), ax=ax).lines
    for line, chain in zip(lines, values, strict=True):
        x, y = line.get_xdata()[1:], line.get_ydata()[1:]
        quantiles = np.sort(values, axis=None)[np.rint(x * values.size).astype(int) - 1]
        np.testing.assert_allclose(y, stats.ecdf(chain).cdf.evaluate(quantiles) - x, atol=1e-12)
    assert lines[3].get_ydata().min() < ax.collections[-1].get_paths()[0].vertices[:, 1].min()


def test_marginal_plots_histogram_and_exact_density(ax):
    result = result_factories.make_sampled_result()
    plots.marginal(result, "w[1]", ax)
    heights, edges = np.histogram(result.draws.values["w"][..., 1], 15, density=True)
    np.testing.assert_allclose(ax.patches[0].get_data().values, heights)
    np.testing.assert_allclose(ax.patches[0].get_data().edges, edges)
    np.testing.assert_allclose(ax.lines[0].get_ydata(), stats.norm.pdf(ax.lines[0].get_xdata()))
    assert ax.get_xlabel() == "w[1]"


def test_contour_plots_draws_and_exact_level_sets(ax):
    result = result_factories.make_sampled_result()
    plots.contour(result, ax=ax)
    np.testing.assert_array_equal(ax.lines[0].get_xydata(), result.draws.values["w"].reshape(-1, 2))
    for path, mass in zip(ax.collections[0].get_paths(), (0.9, 0.5), strict=True):
        # Use the median, because the label splits the contour between two vertices.
        radius = np.median(np.hypot(*path.vertices.T))
        assert radius == pytest.approx(stats.chi(2).ppf(mass), rel=0.01)


def test_covariance_plots_show_exact_and_sampled_entries(ax):
    result = result_factories.make_sampled_result()
    expected = np.cov(result.draws.values["w"].reshape(-1, 2).T)
    points = plots.covariance(result, ax).lines[-1]
    assert points.get_xdata().tolist() == [1, 0, 1]
    np.testing.assert_allclose(points.get_ydata(), expected[np.triu_indices(2)])
    for matrix_kind, matrix in {"exact": np.eye(2), "sampled": expected}.items():
        image = plots.covariance_matrix(result, matrix_kind, Figure().add_subplot()).images[0]
        np.testing.assert_allclose(image.get_array(), matrix)


def test_band_plots_exact_limits_data_and_sampled_limits(ax):
    centre_line, data_points, sampled_limits = plots.band(
        result_factories.make_sampled_result(), ax
    ).lines
    x, y = ax.collections[0].get_paths()[0].vertices.T
    np.testing.assert_allclose(abs(y - x), 1.6)
    np.testing.assert_array_equal(centre_line.get_xdata(), centre_line.get_ydata())
    assert data_points.get_xydata().tolist() == [[0, 0.5], [1, 0.7]]
    assert sampled_limits.get_xydata().tolist() == [[2, 0.45], [2, 3.7]]


def test_errors_plots_z_scores_and_threshold(ax):
    result = result_factories.make_sampled_result()
    *points, _, lower, upper = plots.errors(result, ax).lines
    plotted_z = np.concatenate([line.get_ydata() for line in points])
    assert sorted(plotted_z) == sorted(row.z for row in result.rows)
    assert (lower.get_ydata()[0], upper.get_ydata()[0]) == (-4.5, 4.5)


def test_calibration_marks_points_outside_band(ax):
    _, curve, outside_points = plots.calibration(
        result_factories.make_calibration_result(), ax=ax
    ).lines
    np.testing.assert_allclose(curve.get_ydata(), curve.get_xdata() ** 2 - curve.get_xdata())
    np.testing.assert_allclose(outside_points.get_xdata(), np.arange(2, 9) / 10)


def test_energy_plots_marginal_and_transition_densities(ax):
    result = result_factories.make_sampled_result()
    energy = result.draws.stats["energy"]
    lines = plots.energy(result, ax).lines
    assert [text.get_text() for text in ax.get_legend().texts] == ["marginal", "transition"]
    for line, values in zip(lines, (energy, np.diff(energy)), strict=True):
        x, density = line.get_xydata().T
        assert np.trapezoid(density, x) == pytest.approx(1, abs=0.05)
        assert np.trapezoid(x**2 * density, x) == pytest.approx(values.var(), rel=0.25)


def test_rank_band_has_99_percent_coverage(ax):
    band = plots.rank(result_factories.make_sampled_result(), ax=ax).collections[-1]
    half_width = band.get_paths()[0].vertices[:, 1].max()
    # For independent draws, the chain indices in rank order are a uniform random permutation.
    chain_at_rank = np.random.default_rng(2).permuted(
        np.tile(np.arange(400) % 4, (3000, 1)), axis=1
    )
    ecdfs = np.cumsum(chain_at_rank[..., None] == np.arange(4), axis=1) / 100
    max_deviations = abs(ecdfs - np.arange(1, 401)[:, None] / 400).max(axis=(1, 2))
    assert 0.985 < np.mean(max_deviations <= half_width) < 0.998


def test_save_does_not_modify_pyplot_state(tmp_path):
    from matplotlib import pyplot, rc_context, rcParams

    figures = pyplot.get_fignums()
    with rc_context({"text.usetex": True, "font.size": 30}):
        result_factories.make_constant_chain_result().save(tmp_path / "r.html")
        assert rcParams["font.size"] == 30
    assert pyplot.get_fignums() == figures
