"""Conversion of `RawDraws` to float arrays of the selected variables, by chain and draw."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod
from typing import Any

import numpy as np

from conjucheck.draws import Axis, Draws
from conjucheck.errors import InputError, format_unknown_variable
from conjucheck.readers.draws import axis_order
from conjucheck.readers.draws.alignment import align_variable, is_index_range
from conjucheck.readers.draws.layouts import (
    Layout,
    MissingVariableError,
    ParsedDraws,
    RawDraws,
    Shape,
    VariableSelection,
    check_array_sizes,
    check_size_limits,
    get_shape,
    split_entry_name,
)
from conjucheck.readers.draws.sampler_statistics import (
    convert_statistics,
    is_statistic_name,
    separate_statistics,
)


@dataclass(frozen=True)
class _Location:
    """The source arrays of a variable: one array, or a column for each entry of `grid_shape`."""

    keys: Sequence[str]
    grid_shape: Shape | None = None
    axes: Sequence[Axis] | None = None


def convert_draws(raw_draws: RawDraws, selection: VariableSelection) -> ParsedDraws:
    arrays, stats = raw_draws.values, raw_draws.stats
    selected_keys = [key for key in arrays if selection.is_selected(key)]
    if stats is None:
        check_array_sizes(arrays[key] for key in selected_keys if not is_statistic_name(key))
        arrays, stats = separate_statistics(arrays, selection)
    check_array_sizes(arrays[key] for key in selected_keys if key in arrays)
    locations = _locate_variables([*arrays], raw_draws, selection)
    used_keys = {key for location in locations.values() for key in location.keys}
    shapes = _infer_event_shapes(arrays, locations, raw_draws.layout, selection)
    check_size_limits(parameter_count=sum(map(prod, shapes.values())))
    values, axes = {}, {}
    for name, location in locations.items():
        array = _load_variable(arrays, location, raw_draws.layout, shapes[name])
        if location.axes:
            array, aligned_axes = align_variable(name, array, location.axes, selection)
            if any(axis != Axis() for axis in aligned_axes):
                axes[name] = aligned_axes
        expected = selection.shapes.get(name)
        if expected is not None:
            counts = axis_order.get_draw_counts(name, array.shape, expected, is_labelled=True)
            array = array.reshape(*counts, *expected)
        values[name] = array
    size = _get_common_size(values)
    if raw_draws.layout is not Layout.BY_CHAIN and size[0] == 1:
        axis_order.check_not_interleaved(values)
    if raw_draws.layout is Layout.UNLABELLED:
        axis_order.check_axis_order(values)
        axis_order.check_flat_axis_order(
            {
                name: array
                for name, array in values.items()
                if selection.shapes.get(name) is None
                and array.ndim > len(get_shape(arrays[locations[name].keys[0]]))
            }
        )
    draws = Draws(values, convert_statistics(stats, size), raw_draws.is_ensemble, axes=axes)
    unselected_names = [key for key in (*arrays, *raw_draws.skipped_names) if key not in used_keys]
    has_flags = raw_draws.stats is None and any(key not in arrays for key in stats)
    return ParsedDraws(
        draws, axes, unselected_names, stats.keys() & {*unselected_names} if has_flags else ()
    )


def _locate_variables(
    keys: list[str], raw_draws: RawDraws, selection: VariableSelection
) -> dict[str, _Location]:
    keys_by_name: dict[str, list[str]] = {}
    for key in keys:
        keys_by_name.setdefault(split_entry_name(key)[0], []).append(key)
    if not selection.shapes:
        return _locate_all_variables(keys_by_name, raw_draws)
    locations, available_keys = {}, {*keys}
    for name, shape in selection.shapes.items():
        labels = selection.labels.get(name)
        if labels and available_keys >= {*labels} != {name}:
            locations[name] = _Location(labels, shape)
        elif name in available_keys:
            locations[name] = _Location([name], axes=raw_draws.axes.get(name))
        elif name in keys_by_name:
            locations[name] = _locate_entries(name, keys_by_name[name], selection)
        else:
            source_names = [*keys, *raw_draws.skipped_names]
            missing_name = next(
                (label for label in labels or () if label not in available_keys), name
            )
            raise MissingVariableError(
                (
                    f"The draws must contain {missing_name!r}, "
                    f"{format_unknown_variable(missing_name, source_names)}"
                ),
                {*source_names, *(split_entry_name(key)[0] for key in source_names)},
            )
    return locations


def _locate_all_variables(
    keys_by_name: Mapping[str, list[str]], raw_draws: RawDraws
) -> dict[str, _Location]:
    """Locate every variable. Columns that form no complete array, as x and x.1, stay separate."""
    locations: dict[str, _Location] = {}
    for name, keys in keys_by_name.items():
        grid = None if name in keys else _find_grid(keys)
        if grid is not None and not any(raw_draws.axes.get(key) for key in keys):
            locations[name] = grid
        else:
            locations |= {key: _Location([key], axes=raw_draws.axes.get(key)) for key in keys}
    if not locations:
        raise InputError("The draws contain no variable.")
    return locations


def _locate_entries(name: str, keys: list[str], selection: VariableSelection) -> _Location:
    coordinates = [axis.labels or () for axis in selection.axes.get(name, ())]
    labels = selection.labels.get(name, ())
    grid = _find_grid(keys, {*labels}.union(*coordinates))
    column_range = " to ".join(dict.fromkeys([keys[0], keys[-1]]))
    if grid is None or grid.grid_shape is None:
        raise InputError(
            f"The columns of {name!r} ({column_range}) omit or repeat some of its entries. Indices "
            "count from 0 or 1; if they are labels, declare them with labels=."
        )
    shape = selection.shapes[name]
    if shape is not None and prod(grid.grid_shape) != prod(shape):
        raise InputError(
            f"The columns of {name!r} ({column_range}) have shape {grid.grid_shape}, not {shape}."
        )
    return grid


def _find_grid(keys: Sequence[str], known_labels: set[str] | None = None) -> _Location | None:
    """Return the entry columns in row-major order, or None if they do not fill an array.

    Integer indices count from 0 or from 1, unless they are `known_labels`.
    """
    keys_by_index = {split_entry_name(key)[1]: key for key in keys}
    if len(keys_by_index) < len(keys) or len({len(index) for index in keys_by_index}) > 1:
        return None
    coordinates = [list(dict.fromkeys(axis)) for axis in zip(*keys_by_index, strict=True)]
    for labels in coordinates:
        if is_index_range(labels):
            labels.sort(key=int)
        elif all(map(str.isdecimal, labels)) and not {*labels} <= (known_labels or set()):
            return None
    shape = tuple(map(len, coordinates))
    if prod(shape) != len(keys):
        return None
    has_labels = keys[0].endswith("]")  # w.1 is always a position
    axes = [Axis(None, tuple(labels) if has_labels else None) for labels in coordinates]
    return _Location([keys_by_index[index] for index in product(*coordinates)], shape, axes)


def _infer_event_shapes(
    arrays: Mapping[str, Any],
    locations: Mapping[str, _Location],
    layout: Layout,
    selection: VariableSelection,
) -> dict[str, Shape]:
    """Return the shape of one draw of each variable, in the axis order of the source."""
    shapes: dict[str, Shape | None] = {}
    array_shapes = {
        name: get_shape(arrays[location.keys[0]]) for name, location in locations.items()
    }
    for name, location in locations.items():
        if not array_shapes[name]:
            raise InputError(f"The draws of {location.keys[0]!r} are not an array.")
        if location.grid_shape is not None:
            shapes[name] = location.grid_shape
        elif location.axes is not None:
            shapes[name] = array_shapes[name][2:]
        else:
            shapes[name] = selection.shapes.get(name)
    has_chain_axis = (
        layout is not Layout.UNLABELLED
        or None not in shapes.values()
        or any(shapes[name] is not None and len(array_shapes[name]) > 1 for name in shapes)
        or axis_order.has_chain_axis(array_shapes)
    )
    leading_count = 2 if has_chain_axis else 1
    return {
        name: array_shapes[name][leading_count:] if shape is None else shape
        for name, shape in shapes.items()
    }


def _load_variable(
    arrays: Mapping[str, Any], location: _Location, layout: Layout, shape: Shape
) -> np.ndarray:
    is_labelled = layout is not Layout.UNLABELLED or (
        location.grid_shape is None and location.axes is not None
    )
    event_shape = shape if location.grid_shape is None else ()
    parts = {}
    for key in location.keys:
        array = _convert_to_array(key, arrays[key])
        counts = axis_order.get_draw_counts(key, array.shape, event_shape, is_labelled=is_labelled)
        parts[key] = array.reshape(*counts, *event_shape)
    if location.grid_shape is None:
        return parts[location.keys[0]].astype(float, copy=False)
    size = _get_common_size(parts)
    stacked_parts = np.stack([parts[key] for key in location.keys], dtype=float)
    return np.moveaxis(stacked_parts, 0, -1).reshape(*size, *shape)


def _convert_to_array(name: str, values: Any) -> np.ndarray:
    if isinstance(values, np.ma.MaskedArray) and values.dtype.kind in "biuf":
        return np.ma.filled(values.astype(float), np.nan)
    try:
        array = np.asarray(values)
    except ValueError:
        raise InputError(f"The draws of {name!r} are ragged: chains differ in length.") from None
    if array.dtype.kind in "biuf":
        return array
    if array.dtype.kind == "O":
        try:
            return array.astype(float)
        except TypeError, ValueError:
            pass
    raise InputError(f"The draws of {name!r} are not real numbers, but of type {array.dtype}.")


def _get_common_size(values: Mapping[str, np.ndarray]) -> Shape:
    (first_name, first), *other_items = values.items()
    for name, array in other_items:
        if array.shape[:2] != first.shape[:2]:
            raise InputError(
                f"There are {first.shape[0]} x {first.shape[1]:,} draws of {first_name!r}, but "
                f"{array.shape[0]} x {array.shape[1]:,} of {name!r}. Arrays have axes "
                "(chain, draw, ...), or (draw, ...) for one chain."
            )
    return first.shape[:2]
