"""Random draws, written to a random container or dialect, are read back unchanged."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import conjucheck as cc
from conjucheck.draws import Axis
from conjucheck.readers.draws.layouts import VariableSelection
from conjucheck.readers.draws.sources import read_draws

NAMES = ["mu", "w", "depth", "energy", "n_steps", "sigma_log__", "iter", "a.b", "θ", "log rate"]
SHAPES = [(), (1,), (2,), (11,), (2, 2), (3, 2), (2, 2, 2)]
ENTRY_FORMATS = [
    lambda name, index: f"{name}[{','.join(map(str, index))}]",
    lambda name, index: f"{name}[{', '.join(str(i + 1) for i in index)}]",
    lambda name, index: ".".join([name, *(str(i + 1) for i in index)]),
    lambda name, index: f"{name}[{', '.join(f'level {i}' for i in index)}]",
]


def create_axes(shape):
    return tuple(
        Axis(f"axis {position} of {size}", tuple(f"level {index}" for index in range(size)))
        for position, size in enumerate(shape)
    )


def write_arrays(values, flags, choose_option, rng, directory):
    convert_array = choose_option([np.asarray, np.ndarray.tolist, list, np.ma.masked_invalid])
    has_chain_axis = len(flags) > 1 or choose_option([True, False])
    arrays = {**values, "diverging": flags}
    return {
        name: convert_array(array if has_chain_axis else array[0]) for name, array in arrays.items()
    }


def write_xarray(values, flags, choose_option, rng, directory):
    coords = {"chain": range(flags.shape[0]), "draw": range(flags.shape[1])}
    sample_stats = xr.Dataset({"diverging": (("chain", "draw"), flags)}, coords)
    posterior = xr.Dataset(coords=coords)
    for name, array in values.items():
        labels = {axis.name: list(axis.labels) for axis in create_axes(array.shape[2:])}
        posterior[name] = xr.DataArray(array, coords | labels, ["chain", "draw", *labels])
    orders = {dim: rng.permutation(size) for dim, size in posterior.sizes.items() if dim != "chain"}
    posterior = posterior.isel(orders).transpose(*rng.permutation(list(posterior.dims)).tolist())
    container = choose_option(["tree", "stacked", "netcdf", "zarr"])
    if container == "stacked":
        merged_dataset = posterior.assign(diverging=sample_stats["diverging"])
        return merged_dataset.stack(sample=("draw", "chain")).isel(
            sample=rng.permutation(flags.size)
        )
    groups = {"posterior": posterior, "sample_stats": sample_stats}
    tree = xr.DataTree.from_dict(groups)
    if container == "netcdf":
        tree.to_netcdf(directory / "draws.nc", engine="netcdf4")
    elif container == "zarr":
        tree.to_zarr(directory / "draws.zarr", consolidated=False, zarr_format=2)
    return next(directory.iterdir(), tree)


def write_table(values, flags, choose_option, rng, directory):
    format_entry, (chains, draws) = choose_option(ENTRY_FORMATS), np.indices(flags.shape)
    chain_name, draw_name = choose_option(
        [("chain", "draw"), (".chain", ".iteration"), ("Chain", "Draw")]
    )
    columns = {chain_name: chains + choose_option([0, 1]), draw_name: draws * choose_option([1, 5])}
    columns[choose_option(["diverging", "divergent__"])] = flags.astype(choose_option([bool, int]))
    for name, array in values.items():
        for index in np.ndindex(array.shape[2:]):
            columns[format_entry(name, index) if index else name] = array[..., *index]
    frame = pd.DataFrame({name: column.ravel() for name, column in columns.items()})
    frame = frame.iloc[rng.permutation(len(frame)), rng.permutation(len(columns))]
    container = choose_option(
        ["pandas", "indexed", "polars", "parquet", "xlsx", "csv", "csv", "csv.gz"]
    )
    path = directory / f"draws.{container}"
    if container == "pandas":
        return frame.convert_dtypes() if choose_option([True, False]) else frame
    if container == "indexed":
        return frame.set_index([chain_name, draw_name])
    if container == "polars":
        return pytest.importorskip("polars").from_pandas(frame)
    if container == "parquet":
        frame.to_parquet(path, index=False)
    elif container == "xlsx":
        frame.to_excel(path, index=False)
    else:
        separator, decimal = choose_option(
            [(",", "."), ("\t", "."), (";", ","), (";", "."), ("|", ".")]
        )
        frame.to_csv(
            path,
            sep=separator,
            decimal=decimal,
            index=choose_option([True, False]),
            encoding=choose_option(["utf-8", "utf-8-sig", "utf-16"]),
            lineterminator=choose_option(["\n", "\r\n"]),
        )
    return path


@pytest.mark.parametrize("write_draws", [write_arrays, write_xarray, write_table])
@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(
    shapes=st.dictionaries(st.sampled_from(NAMES), st.sampled_from(SHAPES), min_size=1, max_size=3),
    size=st.tuples(st.integers(1, 4), st.integers(12, 30)),
    seed=st.integers(0, 2**32),
)
def test_draws_are_read_back_unchanged(write_draws, shapes, size, seed):
    rng = np.random.default_rng(seed)

    def choose_option(options):
        return options[rng.integers(len(options))]

    values = {
        name: rng.normal(size=size + shape) * choose_option([1e-9, 1.0, 1e12])
        for name, shape in shapes.items()
    }
    flags = rng.random(size) < 0.2
    axes = {name: create_axes(shape) for name, shape in shapes.items()}
    with tempfile.TemporaryDirectory() as directory:
        source = write_draws(values, flags, choose_option, rng, Path(directory))
        draws = read_draws(source, VariableSelection(shapes, axes=axes))
        if write_draws is not write_arrays:  # without shapes, short arrays are ambiguous
            assert read_draws(source, VariableSelection()).values.keys() == shapes.keys()
        with pytest.raises(cc.InputError, match="must contain 'absent'"):
            read_draws(source, VariableSelection({**shapes, "absent": ()}, axes=axes))
    for name, expected in values.items():
        # A workbook stores 16 significant digits.
        np.testing.assert_allclose(draws.values[name], expected, rtol=1e-15, strict=True)
    np.testing.assert_array_equal(draws.stats["diverging"], flags, strict=True)
