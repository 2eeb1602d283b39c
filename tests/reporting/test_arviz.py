"""`Result.to_arviz`, the netCDF output, and entries that are named by their coords."""

import pickle
import subprocess
import sys

import arviz_plots as azp
import arviz_stats as azs
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr

import conjucheck as cc
from conjucheck.draws import Axis, format_entry_names
from conjucheck.validation.predictions import groups

REGIONS = ["north", "south"]
NAMES = ["rate[north]", "rate[south]"]
COUNTS, EXPOSURE = np.array([[3, 9], [1, 12], [2, 7]]), np.array([[1.0], [2.0], [1.0]])
POSTERIOR = {"rate": cc.Gamma(shape=[8, 30], rate=5)}


def build_model(regions=REGIONS):
    with pm.Model(coords={"region": regions, "year": [2020, 2021, 2022]}) as model:
        rate = pm.Gamma("rate", 2, 1, dims="region")
        exposure = pm.Data("exposure", EXPOSURE)
        pm.Poisson("count", rate * exposure, observed=COUNTS, dims=("year", "region"))
    return model


def sample_rates(seed=0):
    return POSTERIOR["rate"].sample(4000, seed=seed).reshape(4, 1000, 2)


def build_dataset(values):
    return xr.Dataset({"rate": (("chain", "draw", "region"), values)}, {"region": REGIONS})


def get_names(result):
    return [parameter.name for parameter in result.parameters]


@pytest.fixture(scope="module")
def result():
    draws = {"rate": sample_rates(), "sample_stats": {"energy": sample_rates(1)[..., 0]}}
    model = build_model()
    result = cc.check(model, POSTERIOR, new_data={"exposure": [[10.0]]}, draws_from=draws, seed=1)
    pm.set_data({"exposure": 100 * EXPOSURE}, model=model)  # must not change the result
    return result


@pytest.fixture(scope="module")
def tree(result):
    return result.to_arviz()


def test_entries_are_named_by_coords(result):
    assert (result.verdict, get_names(result)) == ("pass", NAMES)
    assert "count[0,south](exposure=10)" in {interval.name for interval in result.intervals}


def test_summary_of_tree_and_of_draws_equals_result(result, tree):
    expected = [[p.rhat, p.ess_bulk, p.ess_tail, p.mcse_mean] for p in result.parameters]
    for source in (tree, result.draws):
        summary = azs.summary(source, round_to="none")
        assert list(summary.index) == NAMES
        actual = summary[["r_hat", "ess_bulk", "ess_tail", "mcse_mean"]]
        np.testing.assert_allclose(actual, expected, rtol=1e-9)


def test_tree_has_data_and_predictive_draws(tree):
    np.testing.assert_array_equal(tree["observed_data"]["count"].sel(year=2021), COUNTS[1])
    np.testing.assert_array_equal(tree["constant_data"]["exposure"], EXPOSURE)
    assert tree["sample_stats"]["energy"].dims == ("chain", "draw")
    assert tree["predictions_constant_data"]["exposure"].item() == 10
    for group, exposure in {"posterior_predictive": EXPOSURE, "predictions": [[10]]}.items():
        counts = tree[group]["count"]
        assert (counts.dims, counts.dtype.kind) == (("chain", "draw", "year", "region"), "i")
        means = counts.mean(["chain", "draw"])
        np.testing.assert_allclose(means, POSTERIOR["rate"].mean * exposure, rtol=0.06)
    # Each predictive draw is conditional on the posterior draw with the same index.
    assert xr.corr(tree["predictions"]["count"][..., 0], tree["posterior"]["rate"][..., 0]) > 0.7


def test_predictive_draws_are_thinned_beyond_limit(result, monkeypatch):
    monkeypatch.setattr(groups, "MAX_PREDICTIVE_VALUE_COUNT", 6000)
    counts = result.to_arviz()["posterior_predictive"]["count"]
    assert (counts.size, counts["draw"][:3].values.tolist()) == (6000, [0, 4, 8])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["plot_trace", "plot_forest", "plot_energy", "plot_ppc_rootogram"])
def test_arviz_plots_accept_tree(tree, name):
    figure = getattr(azp, name)(tree, backend="matplotlib").viz["figure"].item()
    assert any(ax.has_data() for ax in figure.axes)
    plt.close(figure)


def test_netcdf_and_pickle_preserve_tree(result, tree, tmp_path):
    path = result.save(tmp_path / "draws.nc")
    xr.testing.assert_identical(xr.load_datatree(path), tree)
    xr.testing.assert_identical(pickle.loads(pickle.dumps(result)).to_arviz(), tree)
    assert get_names(cc.compare(path, POSTERIOR)) == NAMES


def test_result_without_draws_raises_input_error():
    with pytest.raises(cc.InputError, match="contains no draws"):
        cc.check(build_model(), POSTERIOR, sampler=None).to_arviz()


def test_labels_take_precedence_over_coords():
    labels = {"rate": ["first", "second"]}
    result = cc.check(build_model(), POSTERIOR, sampler=None, labels=labels)
    assert get_names(result) == labels["rate"]
    result = cc.compare({"rate": sample_rates()}, POSTERIOR, labels=labels)
    assert list(azs.summary(result.to_arviz()).index) == ["rate[first]", "rate[second]"]


def test_integer_coords_do_not_resolve_ambiguous_columns():
    frame = pd.DataFrame(sample_rates().reshape(-1, 2), columns=["rate[0]", "rate[1]"])
    with pytest.raises(cc.InputError, match="ambiguous"):
        cc.compare(frame, POSTERIOR, model=build_model(regions=[1, 0]))


def test_reference_names_entries_by_coords_and_stores_indices(tmp_path):
    path = cc.Reference.record(build_dataset(sample_rates())).save(tmp_path / "reference.json")
    assert '"name":"rate[0]"' in path.read_text()
    result = cc.compare(build_dataset(sample_rates(1)), path)
    assert (result.verdict, get_names(result)) == ("pass", NAMES)
    result = cc.compare({"rate": sample_rates(1) * [1, 1.2]}, path)
    assert result.verdict == "fail"
    assert "rate[south]" in result.message


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ([("a", "b"), None], ["x[a,0]", "x[a,1]", "x[b,0]", "x[b,1]"]),
        ([("a", "a"), ("u", "v", "w")], ["x[0,0]", "x[0,1]", "x[1,0]", "x[1,1]"]),
        ([("a", "a,b"), ("b,c", "c")], ["x[0,0]", "x[0,1]", "x[1,0]", "x[1,1]"]),
    ],
)
def test_entry_names_are_distinct(labels, expected):
    assert format_entry_names("x", (2, 2), [Axis(None, axis) for axis in labels]) == expected


def test_repeated_dims_and_dates_survive_netcdf(tmp_path):
    dates = pd.date_range("2024-01-30", periods=2)
    with pm.Model(coords={"day/date": dates}) as model:
        pm.Normal("x", dims=("day/date", "day/date"))
    draws = {"x": np.random.default_rng(0).normal(size=(4, 200, 2, 2))}
    result = cc.compare(draws, {"x": cc.Normal(mean=np.zeros((2, 2)), sd=1)}, model=model)
    assert get_names(result)[1] == "x[2024-01-30,2024-01-31]"
    x = xr.load_datatree(result.save(tmp_path / "draws.nc"))["posterior"]["x"]
    assert x.sel(day_date=dates[1]).dims == ("chain", "draw", "x_dim_1")


def test_function_model_gives_observed_data():
    model = cc.FunctionModel(
        lambda mu, y: -(mu**2 + np.sum((y - mu) ** 2)) / 2,
        initial_point={"mu": 0.0},
        observed={"y": np.array([1.0, 2.0, 5.0])},
    )
    draws = {"mu": np.random.default_rng(0).normal(2, 0.5, (4, 200))}
    tree = cc.compare(draws, model=model).to_arviz()
    assert list(tree.children) == ["posterior", "observed_data"]
    assert tree["observed_data"]["y"].values.tolist() == [1, 2, 5]


def test_numpyro_model_gives_predictive_draws():
    import numpyro
    from numpyro import distributions

    def count_model(exposure, count):
        rate = numpyro.sample("rate", distributions.Gamma(2, 1).expand([2]).to_event(1))
        numpyro.sample("count", distributions.Poisson(rate * exposure), obs=count)

    model = cc.NumPyroModel(count_model, EXPOSURE, COUNTS)
    tree = cc.compare({"rate": sample_rates()}, POSTERIOR, model=model).to_arviz()
    assert list(tree["constant_data"].data_vars) == ["exposure"]
    means = tree["posterior_predictive"]["count"].mean(["chain", "draw"])
    np.testing.assert_allclose(means, POSTERIOR["rate"].mean * EXPOSURE, rtol=0.06)


@pytest.mark.slow
def test_compare_and_conversion_do_not_import_pymc():
    program = (
        "import sys, numpy as np, conjucheck as cc\n"
        "draws = np.random.default_rng(0).normal(size=(4, 200))\n"
        "cc.compare(draws, {'x': cc.Normal(mean=0, sd=1)}).to_arviz()\n"
        "print(*{'pymc', 'pytensor', 'numba', 'matplotlib'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == ""
