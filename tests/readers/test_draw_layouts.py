"""Axis order, labels, divergence flags and size limits of supplied draws."""

import tracemalloc

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy import signal, stats

import conjucheck as cc
from conjucheck.backends.conversion import convert_model
from conjucheck.readers.draws.layouts import VariableSelection
from conjucheck.readers.draws.sources import read_draws
from conjucheck.validation.comparison.evaluation import create_claim_distribution
from conjucheck.validation.draw_sources.claimed_draws import read_claimed_draws

SCALAR = VariableSelection({"x": ()})
MEANS = np.array([[0.0, 1.0], [2.0, 3.0]])
COORDS = {"row": ["b", "a"], "column": pd.to_datetime(["2024-02-01", "2024-01-01"])}
MATRICES = np.random.default_rng(1).normal(MEANS, 1, (4, 500, 2, 2))
MATRIX_CLAIM = {"B": stats.norm(MEANS, 1)}
DATASET = xr.Dataset({"B": (("chain", "draw", "row", "column"), MATRICES)}, COORDS)


def simulate_chains(chain_count, draw_count, correlation, seed=0):
    noise = np.random.default_rng(seed).normal(size=(chain_count, draw_count + 200))
    return signal.lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], noise)[:, 200:]


@pytest.mark.parametrize("correlation", [-0.5, 0.0, 0.3, 0.99])
@pytest.mark.parametrize("size", [(1, 5000), (4, 1000), (32, 1000), (200, 200), (1000, 100)])
def test_chain_first_arrays_are_accepted(size, correlation):
    for seed in range(10):
        chains = simulate_chains(*size, correlation, seed)
        assert read_draws({"x": chains}, SCALAR).values["x"].shape == size


@pytest.mark.parametrize(
    ("size", "correlation"),
    [
        ((4, 1000), 0.0),
        ((32, 1000), 0.0),
        ((32, 1000), -0.5),
        ((128, 1000), 0.3),
        ((200, 200), 0.9),
        ((500, 100), 0.9),
    ],
)
def test_draw_first_arrays_are_rejected_unless_labelled(size, correlation):
    chains = simulate_chains(*size, correlation)
    message_pattern = (
        f"{size[1]:,} chains of {size[0]:,} draws.*{size[0]:,} chains of {size[1]:,} draws"
    )
    with pytest.raises(cc.InputError, match=message_pattern):
        read_draws({"x": chains.T}, SCALAR)
    labelled_draws = {"x": xr.DataArray(chains.T, dims=("draw", "chain"))}
    np.testing.assert_array_equal(read_draws(labelled_draws, SCALAR).values["x"], chains)


def test_reversible_chain_with_a_peak_at_lag_two_is_accepted():
    """Fixed-length HMC gives such a sum of modes with positive and negative autocorrelation."""
    chain = simulate_chains(1, 5000, 0.85, seed=1) + simulate_chains(1, 5000, -0.85, seed=2)
    assert read_draws(chain[0], SCALAR).length == 5000


def test_identical_chains_are_accepted():
    chains = np.tile(simulate_chains(1, 1000, 0.0), (32, 1))
    assert read_draws({"x": chains}, SCALAR).chains == 32


@pytest.mark.parametrize("chain_count", [3, 4, 50])
def test_interleaved_chains_are_rejected_without_a_chain_column(chain_count):
    chains = simulate_chains(chain_count, 1000, 0.7)
    frame = pd.DataFrame({"x": chains.T.ravel()})
    with pytest.raises(cc.InputError, match=f"{chain_count} interleaved chains"):
        read_draws(frame, SCALAR)
    draws = read_draws(frame.assign(walker=np.tile(range(chain_count), 1000)), SCALAR)
    np.testing.assert_array_equal(draws.values["x"], chains)
    assert draws.is_ensemble
    assert read_draws(chains.ravel(), SCALAR).chains == 1


@pytest.fixture(scope="module", name="matrix_model")
def create_matrix_model():
    with pm.Model(coords=COORDS) as model:
        pm.Normal("B", MEANS, 1, dims=("row", "column"))
    return model


@pytest.mark.parametrize(
    "source",
    [
        DATASET.transpose(),
        DATASET.transpose("chain", "draw", "column", "row"),
        DATASET.sortby(["row", "column"]),
        DATASET.sortby("row").rename(row="group", column="day").transpose(..., "day", "group"),
        DATASET.transpose(..., "row").drop_vars(["row", "column"]),
        DATASET.sortby("column").stack(sample=("chain", "draw")),
        DATASET["B"].sortby("row").expand_dims("unit", axis=-1),
        {"B": DATASET["B"].sortby("row")},
    ],
)
def test_labelled_draws_are_aligned_to_the_model(source, matrix_model):
    draws = read_claimed_draws(
        source, create_claim_distribution(MATRIX_CLAIM, None), convert_model(matrix_model)
    )
    np.testing.assert_array_equal(draws.values["B"], MATRICES)


def test_every_entry_point_aligns_to_the_model(matrix_model, tmp_path):
    reordered_dataset = DATASET.sortby(["row", "column"]).transpose()
    xr.DataTree.from_dict({"posterior": reordered_dataset}).to_netcdf(
        tmp_path / "d.nc", engine="netcdf4"
    )
    for options in (
        {"draws_from": tmp_path / "d.nc"},
        {"draws_from": lambda draws, seed: reordered_dataset, "draws": 500},
        {"sampler": lambda model: reordered_dataset},
    ):
        result = cc.check(matrix_model, MATRIX_CLAIM, seed=1, **options)
        assert result.verdict == "pass"
        np.testing.assert_array_equal(result.draws.values["B"], MATRICES)


def test_labels_that_contradict_the_model_are_rejected(matrix_model):
    source = DATASET.assign_coords(row=["a", "c"])
    with pytest.raises(cc.InputError, match=r"\['a', 'c'\] on 'row'.*\['b', 'a'\]"):
        read_claimed_draws(
            source, create_claim_distribution(MATRIX_CLAIM, None), convert_model(matrix_model)
        )


def test_labels_option_aligns_draws_without_a_model():
    dataset = DATASET.assign_coords(column=["v", "u"])
    exact = create_claim_distribution(MATRIX_CLAIM, {"B": ["B[b,v]", "B[b,u]", "B[a,v]", "B[a,u]"]})
    draws = read_claimed_draws(dataset.sortby(["row", "column"]).transpose(), exact)
    np.testing.assert_array_equal(draws.values["B"], MATRICES)
    vector, claim = dataset.isel(column=0).sortby("row"), {"B": stats.norm(MEANS[:, 0], 1)}
    draws = read_claimed_draws(vector, create_claim_distribution(claim, {"B": ["b", "a"]}))
    np.testing.assert_array_equal(draws.values["B"], MATRICES[..., 0])
    with pytest.raises(cc.InputError, match="expected a permutation"):
        read_claimed_draws(vector, create_claim_distribution(claim, {"B": ["b", "c"]}))


def test_reversed_axes_require_a_model_or_default_names():
    exact = create_claim_distribution(MATRIX_CLAIM, None)
    with pytest.raises(cc.InputError, match=r"\('column', 'row'\) or \('row', 'column'\)"):
        read_claimed_draws(DATASET.transpose(), exact)
    default_dataset = DATASET.rename(row="B_dim_0", column="B_dim_1")
    default_dataset = default_dataset.assign_coords(B_dim_0=[0, 1], B_dim_1=[0, 1])
    draws = read_claimed_draws(
        default_dataset.sortby("B_dim_0", ascending=False).transpose(), exact
    )
    np.testing.assert_array_equal(draws.values["B"], MATRICES)


def test_columns_are_aligned_to_numeric_coords():
    with pm.Model(coords={"year": [2021, 2019]}) as model:
        pm.Normal("w", dims="year")
    frame = pd.DataFrame({"w[2019]": [1.0, 2.0], "w[2021]": [3.0, 4.0]})
    draws = read_claimed_draws(
        frame, create_claim_distribution({"w": stats.norm(np.zeros(2))}, None), convert_model(model)
    )
    np.testing.assert_array_equal(draws.values["w"], [[[3, 1], [4, 2]]])


def test_arviz_extract_is_read_in_the_order_of_sampling():
    az = pytest.importorskip("arviz")
    indexed_dataset = DATASET.assign_coords(chain=range(4), draw=range(500))
    tree, selection = (
        xr.DataTree.from_dict({"posterior": indexed_dataset}),
        VariableSelection({"B": (2, 2)}),
    )
    for options in ({}, {"keep_dataset": True}, {"combined": False}, {"num_samples": 2000}):
        extracted_draws = az.extract(
            tree, random_seed=1 if "num_samples" in options else None, **options
        )
        np.testing.assert_array_equal(read_draws(extracted_draws, selection).values["B"], MATRICES)
    np.testing.assert_array_equal(
        read_draws({"posterior": extracted_draws}, VariableSelection()).values["B"], MATRICES
    )
    subset = az.extract(tree, num_samples=301, random_seed=1)
    chains, draws = np.transpose(sorted(subset["sample"].values))
    np.testing.assert_array_equal(
        read_draws(subset, selection).values["B"][0], MATRICES[chains, draws]
    )


FLAGS = np.random.default_rng(3).random((4, 1000)) < 0.05
CHAINS = simulate_chains(4, 1000, 0.0)


def create_tree(flags, dims):
    coords = {"chain": range(4), "draw": range(1000)}
    posterior = xr.Dataset({"x": (("chain", "draw"), CHAINS)}, coords)
    sample_stats = xr.Dataset({"diverging": (dims, flags)}, coords)
    return xr.DataTree.from_dict({"posterior": posterior, "sample_stats": sample_stats})


@pytest.mark.parametrize(
    "source",
    [
        {"x": CHAINS, "diverging": FLAGS.T},
        {"x": CHAINS, "Diverging": FLAGS},
        {"x": CHAINS, "is_divergent": FLAGS.ravel().tolist()},
        {"x": CHAINS, "diverging": np.where(FLAGS, 1.0, np.nan)},
        {"x": CHAINS, "diverging": np.zeros_like(FLAGS), "divergent__": FLAGS},
        {"x": CHAINS, "sample_stats": {"diverging": FLAGS}},
        {"posterior": {"x": CHAINS}, "diverging": FLAGS},
        xr.Dataset({"x": (("chain", "draw"), CHAINS), "diverging": (("chain", "draw"), FLAGS)}),
        create_tree(np.stack([FLAGS, FLAGS & False]), ("step", "chain", "draw")),
        create_tree(FLAGS, ("chain", "draw"))["posterior"],
        pd.DataFrame(
            {
                "x": CHAINS.ravel(),
                "divergent__": pd.array(np.where(FLAGS, True, None).ravel(), "boolean"),
            }
        ),
    ],
)
def test_divergences_are_counted_in_any_layout(source):
    result = cc.compare(source, {"x": stats.norm()})
    assert (result.verdict, result.attempts[-1].divergences) == ("inconclusive", FLAGS.sum())


def test_divergence_flags_are_thinned_with_the_posterior():
    tree = create_tree(FLAGS, ("chain", "draw"))
    thinned_groups = {"posterior": tree["posterior"].to_dataset().thin(draw=2)}
    draws = read_draws(thinned_groups | {"sample_stats": tree["sample_stats"]}, SCALAR)
    np.testing.assert_array_equal(draws.stats["diverging"], FLAGS[:, ::2])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (FLAGS[:, :900], r"has shape \(4, 900\)"),
        (FLAGS.sum(axis=1), r"has shape \(4,\)"),
        (37, r"has shape \(\)"),
        (np.where(FLAGS, np.nan, 0.0), f"NaN for {FLAGS.sum()} of 4,000"),
        (np.where(FLAGS, "yes", "no"), "boolean or numeric"),
    ],
)
def test_invalid_divergence_flags_are_rejected(flags, message):
    with pytest.raises(cc.InputError, match=message):
        read_draws({"x": CHAINS, "diverging": flags}, SCALAR)


def test_model_variable_is_not_read_as_a_statistic():
    with pm.Model() as model:
        pm.Normal("x")
        pm.Normal("energy")
    source, exact = (
        {"x": CHAINS, "energy": CHAINS},
        create_claim_distribution({"x": stats.norm()}, None),
    )
    assert read_claimed_draws(source, exact).stats.keys() == {"energy"}
    assert not read_claimed_draws(source, exact, convert_model(model)).stats


def create_view(*shape):
    return np.broadcast_to(np.float32(0), shape)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ({"x": create_view(4, 6000, 10_000)}, "240,000,000 values"),
        ({"x": create_view(4, 60_000_000), "diverging": create_view(4, 60_000_000)}, "values"),
        ({"x": [[[0.0] * 1000] * 60_000] * 4}, "240,000,000 values"),
        ({"x": create_view(4, 1000, 20_001)}, "20,001 parameters"),
        ({"x": create_view(4, 1000, 15_000), "y": create_view(4, 1000, 15_000)}, "30,000 param"),
        (xr.DataArray(create_view(10_000, 6000, 4), dims=("k", "draw", "chain")), "values"),
        (pd.DataFrame(create_view(60_000, 4000), copy=False), "240,000,000 values"),
    ],
)
def test_oversized_draws_are_rejected_before_conversion(source, message):
    read_draws(pd.DataFrame({"x": [1.0]}), SCALAR)  # imports the table reader
    tracemalloc.start()
    try:
        with pytest.raises(cc.InputError, match=message):
            cc.Reference.record(source)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 5 * 2**20


def test_oversized_file_is_rejected_before_its_rows_are_parsed(tmp_path):
    header = ",".join(f"w[{index}]" for index in range(20_001))
    (tmp_path / "wide.csv").write_text(f"chain,{header}\nan invalid row\n")
    with pytest.raises(cc.InputError, match="20,001 parameters"):
        cc.Reference.record(tmp_path / "wide.csv")


def test_float_arrays_are_not_copied(matrix_model):
    for source in ({"B": MATRICES}, DATASET, DATASET.transpose()):
        draws = read_claimed_draws(
            source, create_claim_distribution(MATRIX_CLAIM, None), convert_model(matrix_model)
        )
        assert np.shares_memory(draws.values["B"], MATRICES)
