"""Draws in xarray objects, including the output of `arviz.extract`."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from conjucheck.draws import Axis, escape_variable_name, format_labels
from conjucheck.errors import InputError
from conjucheck.readers.draws.alignment import has_explicit_name, parse_label_axes
from conjucheck.readers.draws.layouts import (
    RawDraws,
    VariableSelection,
    check_array_sizes,
    check_size_limits,
)
from conjucheck.readers.draws.sampler_statistics import STATISTICS, is_statistic_name

_ENSEMBLE_LIBRARIES = ("emcee", "zeus")


def is_labelled_array(array: Any) -> bool:
    """Return whether `array` is a DataArray that identifies its draws."""
    is_data_array = hasattr(array, "coords") and not isinstance(array, Mapping)
    return is_data_array and ("draw" in array.dims or "draw" in array.coords)


def read_xarray(data: Any, selection: VariableSelection) -> RawDraws:
    """Read a Dataset, a DataArray or a node of a DataTree."""
    if not hasattr(data, "data_vars"):
        arrays = {_get_variable_name(data) or selection.get_only_name() or "x": data}
    else:
        arrays = {_get_variable_name(array): array for array in data.data_vars.values()}
    raw_draws = read_data_arrays(arrays, selection)
    is_ensemble = data.attrs.get("inference_library") in _ENSEMBLE_LIBRARIES
    is_ensemble |= "is_ensemble" in data.attrs  # written by `Result.save`
    return replace(raw_draws, is_ensemble=raw_draws.is_ensemble or is_ensemble)


def _get_variable_name(array: Any) -> str:
    """Undo the renaming of a variable whose name netCDF does not allow."""
    # Attributes survive a renaming by the user, after which they no longer apply.
    original_name = array.attrs.get("original_name")
    if isinstance(original_name, str) and escape_variable_name(original_name) == array.name:
        return original_name
    return "" if array.name is None else str(array.name)


def read_data_arrays(arrays: Mapping[str, Any], selection: VariableSelection) -> RawDraws:
    selected_arrays = {name: array for name, array in arrays.items() if selection.is_selected(name)}
    variables = [array for name, array in selected_arrays.items() if not is_statistic_name(name)]
    check_array_sizes(variables)
    values, axes, is_ensemble = {}, {}, False
    for name, array in arrays.items():
        if name not in selected_arrays and not is_statistic_name(name):
            continue
        if "walker" in array.dims and "chain" not in array.dims and "chain" not in array.coords:
            array, is_ensemble = array.rename(walker="chain"), True
        if name not in selected_arrays and not is_labelled_array(array):
            values[name] = array
            continue
        event_dims = _get_event_dims(name, array)
        check_size_limits(parameter_count=prod(array.sizes[dim] for dim in event_dims))
        values[name] = _arrange_by_chain(array, event_dims)
        axes[name] = tuple(
            Axis(str(dim), format_labels(array[dim].values) if dim in array.coords else None)
            for dim in event_dims
        )
        if selection.shapes.get(name) and not (
            selection.axes.get(name) or parse_label_axes(name, selection)
        ):
            _check_not_reversed(name, array, axes[name])
    skipped_names = [name for name in arrays if name not in values]
    return RawDraws(values, skipped_names=skipped_names, axes=axes, is_ensemble=is_ensemble)


def read_sample_stats(stats: Any, posterior: Any) -> dict[str, Any]:
    """Read a labelled `sample_stats` group, restricted to the draws that `posterior` retains."""
    statistics = {}
    for name in STATISTICS.keys() & stats.keys():
        array = stats[name]
        if not is_labelled_array(array):
            statistics[name] = array
            continue
        for dim in {"chain", "draw"} & {*array.dims} & {*getattr(posterior, "dims", ())}:
            if array.sizes[dim] > posterior.sizes[dim] and dim in posterior.coords:
                # If the labels differ, the conversion reports the mismatch of shapes.
                with suppress(KeyError, ValueError):
                    array = array.sel({dim: posterior[dim].values})
        sample_dims = _get_sample_dims(array)
        statistics[name] = _arrange_by_chain(
            array, [dim for dim in array.dims if dim not in sample_dims]
        )
    return statistics


def _check_not_reversed(name: str, array: Any, axes: Sequence[Axis]) -> None:
    """Reject the result of `transpose()` if neither names nor sizes give the order of its axes."""
    sizes = [size for size in array.shape[:-2] if size > 1]
    if array.dims[-2:] != ("draw", "chain") or len({*sizes}) == len(sizes):
        return
    if any(map(has_explicit_name, axes)):
        dims = array.dims[:-2]
        raise InputError(
            f"The axis order of {name!r}, with dimensions {array.dims}, is ambiguous: one draw has "
            f"either axes {dims} or {dims[::-1]}. Pass a model that declares its dims, or "
            'transpose it to ("chain", "draw", ...) with the axes in the order of the claim.'
        )


def _get_sample_dims(array: Any) -> set[Any]:
    return {"chain", *array["draw"].dims}


def _get_event_dims(name: str, array: Any) -> list[Any]:
    if not is_labelled_array(array) or array["draw"].ndim != 1:
        raise InputError(
            f"{name!r} has dimensions {array.dims}, and none is named draw. Rename them, as in "
            '.rename(step="draw").'
        )
    return [dim for dim in array.dims if dim not in _get_sample_dims(array)]


def _arrange_by_chain(array: Any, event_dims: list[Any]) -> np.ndarray:
    """Return the values with axes (chain, draw, *event_dims), in the order of their draw labels."""
    (draw_dim,) = array["draw"].dims
    draws = array["draw"].values
    if "chain" in array.dims or "chain" not in array.coords or array["chain"].ndim == 0:
        chain_dims = ["chain"] * ("chain" in array.dims)
        values = array.transpose(*chain_dims, draw_dim, *event_dims).values
        values = values if chain_dims else values[None]
        # Repeated labels come from concatenated runs, which are stored in sampling order.
        is_shuffled = draws.dtype.kind in "iuf" and (draws[1:] < draws[:-1]).any()
        if is_shuffled and len(np.unique(draws)) == len(draws):
            return values[:, np.argsort(draws)]
        return values
    _, chains, lengths = np.unique(array["chain"].values, return_inverse=True, return_counts=True)
    values, order = array.transpose(draw_dim, *event_dims).values, np.lexsort((draws, chains))
    if (np.diff(order) < 0).any():
        values = values[order]
    # A random subset has chains of unequal length, which are read one after another as one chain.
    chain_count = len(lengths) if len({*lengths}) == 1 else 1
    return values.reshape(chain_count, len(values) // chain_count, *values.shape[1:])
