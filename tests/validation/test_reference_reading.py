"""A reference records every variable, and tests or reports every variable of later draws."""

import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import conjucheck as cc
from conjucheck.readers.draws.sampler_statistics import STATISTICS
from conjucheck.validation.references.record import describe_untested_variables

SIZE = (4, 500)
NO_DIVERGENCES = np.zeros(SIZE, bool)
NAMES = [*STATISTICS, "sigma_log__", "chain", "Draw", "iter", "posterior", "mu.1", "sigma.2"]


def simulate_draws(seed, name="tau", shift=0.0):
    rng = np.random.default_rng(seed)
    return {"mu": rng.normal(size=SIZE), name: rng.normal(10 + shift, 1, SIZE)}


def convert_to_frame(draws):
    index = pd.MultiIndex.from_product(map(range, SIZE), names=["chain", "draw"])
    return pd.DataFrame({name: values.ravel() for name, values in draws.items()}, index)


def remove_optional_fields(reference, path):
    """Return the reference as a file that does not state whether `variables=` was given."""
    content = json.loads(reference.save(path).read_text())
    del content["has_all_variables"], content["axes"]
    path.write_text(json.dumps(content))
    return cc.Reference.load(path)


@pytest.mark.parametrize("name", NAMES)
def test_variable_of_any_name_is_recorded(name):
    draws = simulate_draws(0, name)
    reference = cc.Reference.record(draws)
    assert reference.shapes == cc.Reference.record(convert_to_frame(draws)).shapes
    assert reference.shapes == {"mu": (), name: ()}
    assert cc.compare(simulate_draws(1, name, shift=1), reference).verdict == "fail"


def test_integer_variable_named_like_an_index_or_a_statistic_is_recorded():
    counts = np.random.default_rng(0).poisson(3, (2, *SIZE))
    frame = convert_to_frame({"draw": counts[0], "depth": counts[1], "diverging": NO_DIVERGENCES})
    assert cc.Reference.record(frame).shapes == {"draw": (), "depth": ()}


def test_sampler_statistics_are_not_recorded():
    draws, energy = simulate_draws(0), simulate_draws(1)["mu"]
    for statistics in (
        {"diverging": NO_DIVERGENCES},
        {"lp__": energy, "energy__": energy, "stepsize__": np.ones(SIZE)},
        {"sample_stats": {"energy": energy, "n_steps": np.ones(SIZE)}},
    ):
        reference = cc.Reference.record(draws | statistics)
        assert reference.shapes.keys() == {"mu", "tau"}
        assert not reference.read_draws(draws | statistics).untested_variables
    with pytest.raises(cc.InputError, match="2,000 of 2,000 transitions diverged"):
        cc.Reference.record(draws | {"diverging": ~NO_DIVERGENCES})


def test_variables_option_applies_before_function_output_is_parsed():
    def sample_draws(draw_count, seed):
        return simulate_draws(seed, "energy") | {"note": "text", "accepted": np.ones(4)}

    reference = cc.Reference.record(sample_draws, variables=["energy"], seed=1)
    assert reference.shapes == {"energy": ()}
    assert not reference.read_draws(sample_draws(500, 2)).untested_variables


@pytest.mark.parametrize(
    ("shapes", "expected"),
    [
        ({"w": (2000, 3)}, {"w": (3,)}),
        ({"w": (2000, 2, 2)}, {"w": (2, 2)}),
        ({"w": (1000, 120), "s": (1000,)}, {"w": (120,), "s": ()}),
        ({"w": (1000, 120), "v": (1000, 2)}, {"w": (120,), "v": (2,)}),
        ({"w": (4, 500), "v": (4, 500, 2)}, {"w": (), "v": (2,)}),
    ],
)
def test_chain_axis_is_optional(shapes, expected):
    rng = np.random.default_rng(0)
    draws = {name: rng.normal(size=shape) for name, shape in shapes.items()}
    assert cc.Reference.record(draws).shapes == expected


def test_ambiguous_chain_axis_error_lists_both_interpretations():
    with pytest.raises(cc.InputError, match=r"1,000 chains of 200 draws.*one chain of 1,000 draws"):
        cc.Reference.record({"w": np.zeros((1000, 200))})


def test_later_draws_are_aligned_to_the_recorded_labels(tmp_path):
    values = np.random.default_rng(0).normal([[0, 1], [2, 3]], size=(*SIZE, 2, 2))
    dims, coords = ("chain", "draw", "row", "column"), {"row": ["b", "a"], "column": [7, 3]}
    dataset = xr.Dataset({"B": (dims, values)}, coords)
    reference = cc.Reference.load(cc.Reference.record(dataset).save(tmp_path / "r.json"))
    columns = {
        f"B[{row}, {column}]": dataset["B"].sel(row=row, column=column).values
        for row in "ab"
        for column in (3, 7)
    }
    for source in (dataset.sortby(["row", "column"]).transpose(), convert_to_frame(columns)):
        np.testing.assert_array_equal(reference.read_draws(source).values["B"], values)


def test_variable_missing_from_complete_reference_raises_input_error():
    reference = cc.Reference.record({"mu": simulate_draws(0)["mu"]})
    for name in ("tau", "depth"):
        draws = simulate_draws(1, name)
        for source in (draws, convert_to_frame(draws), {"posterior": draws, "sample_stats": {}}):
            with pytest.raises(cc.InputError, match=f"'{name}', which the reference lacks"):
                reference.read_draws(source)


def test_file_that_does_not_state_its_selection_reports_every_other_variable(tmp_path):
    recorded_reference = cc.Reference.record(simulate_draws(0), variables=["mu"])
    reference = remove_optional_fields(recorded_reference, tmp_path / "r.json")
    for name in ("depth", "energy", "sigma_log__", "mu.1"):
        with pytest.raises(cc.InputError, match=f"'{name}', which the reference lacks"):
            reference.read_draws(simulate_draws(1, name))
    for draws in (simulate_draws(1), simulate_draws(1, "energy") | {"diverging": NO_DIVERGENCES}):
        description = describe_untested_variables(reference.read_draws(draws))
        assert description.endswith(f": {list(draws)[1]!r}.")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_file_with_a_byte_order_mark_is_loaded(encoding, tmp_path):
    reference = cc.Reference.record(simulate_draws(0))
    path = reference.save(tmp_path / "r.json")
    path.write_text(path.read_text(), encoding=encoding)
    assert cc.Reference.load(path) == reference


def test_counts_drawn_with_seed_zero_are_not_correlated_with_the_jitter():
    def simulate_flags(seed):
        return {"z": np.random.default_rng(seed).random((4, 2000)) < 0.5}

    assert cc.compare(simulate_flags(1), cc.Reference.record(simulate_flags(0))).verdict == "pass"
