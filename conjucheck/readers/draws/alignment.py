"""Alignment of a variable's dims and coords to those of a model, a reference or `labels=`."""

import re
from collections.abc import Sequence

import numpy as np

from conjucheck.draws import Axis
from conjucheck.errors import InputError
from conjucheck.readers.draws.layouts import Shape, VariableSelection, split_entry_name

_DEFAULT_DIM = re.compile(r".+_dim_(\d+)")  # ArviZ's name for an axis that the user did not name


def align_variable(
    name: str, array: np.ndarray, axes: Sequence[Axis], selection: VariableSelection
) -> tuple[np.ndarray, tuple[Axis, ...]]:
    """Reorder `array`, whose axes after (chain, draw) are `axes`. Return it and its new axes."""
    targets, label_axes = selection.axes.get(name, ()), parse_label_axes(name, selection)
    if len(axes) > max(len(targets), len(label_axes)) > 0:
        retained_indices = [index for index, size in enumerate(array.shape[2:]) if size != 1]
        array = array.reshape(
            *array.shape[:2], *(array.shape[2 + index] for index in retained_indices)
        )
        axes = [axes[index] for index in retained_indices]
    if len(targets) != len(axes):
        targets = (Axis(),) * len(axes)
    if len(label_axes) != len(axes):
        label_axes = (Axis(),) * len(axes)
    order = _find_axis_order(axes, targets, label_axes)
    sizes, shape = tuple(array.shape[2 + index] for index in order), selection.shapes.get(name)
    # Named dims have no inherent order, so distinct sizes identify them.
    is_unordered = all(axis.name for axis in axes) and not any(axis.name for axis in targets)
    if is_unordered and shape and sorted({*sizes}) == sorted(sizes) == sorted(shape):
        order = [order[sizes.index(size)] for size in shape]
    array = array.transpose(0, 1, *(2 + index for index in order))
    aligned_axes = []
    for position, index in enumerate(order):
        axis = axes[index]
        indices = _find_label_order(name, axis, targets[position], label_axes[position])
        if axis.labels and indices and indices != sorted(indices):
            array = array.take(indices, axis=2 + position)
            axis = Axis(axis.name, tuple(axis.labels[index] for index in indices))
        if not has_explicit_name(axis):
            axis = Axis(None, None if is_index_range(axis.labels or ()) else axis.labels)
        aligned_axes.append(axis)
    return array, tuple(aligned_axes)


def has_explicit_name(axis: Axis) -> bool:
    """Return whether `axis` has a name other than ArviZ's default."""
    return axis.name is not None and not _DEFAULT_DIM.fullmatch(axis.name)


def is_index_range(labels: Sequence[str]) -> bool:
    """Return whether `labels` are the integers from 0 or from 1, in any order."""
    if not all(label.isdecimal() for label in labels):
        return False
    indices = sorted(map(int, labels))
    return any(indices == list(range(first, first + len(labels))) for first in (0, 1))


def parse_label_axes(name: str, selection: VariableSelection) -> tuple[Axis, ...]:
    """Return the axes that `labels=` implies, as in ["a", "b"] or ["B[a,u]", "B[a,v]", ...]."""
    labels = selection.labels.get(name, ())
    shape: Shape = selection.shapes.get(name) or ()
    entries = [split_entry_name(label) for label in labels]
    if entries and all(base == name and len(index) == len(shape) for base, index in entries):
        indices = [index for _, index in entries]
        return tuple(Axis(None, tuple(dict.fromkeys(axis))) for axis in zip(*indices, strict=True))
    return (Axis(None, tuple(labels)),) if labels and len(shape) == 1 else ()


def _find_axis_order(
    axes: Sequence[Axis], targets: Sequence[Axis], label_axes: Sequence[Axis]
) -> list[int]:
    """Return, for each target, the index of its axis: by dim name, by coords, or by position."""
    unassigned_indices = list(range(len(axes)))
    order: dict[int, int] = {}

    def assign_if_unique(position: int, matches: list[int]) -> None:
        if position not in order and len(matches) == 1:
            order[position] = matches[0]
            unassigned_indices.remove(matches[0])

    for position, target in enumerate(targets):
        names = {target.name} - {None}
        assign_if_unique(
            position, [index for index in unassigned_indices if axes[index].name in names]
        )
    for position, target in (*enumerate(targets), *enumerate(label_axes)):
        if target.labels and not is_index_range(target.labels):
            labels = {*target.labels}
            matches = [
                index for index in unassigned_indices if {*(axes[index].labels or ())} == labels
            ]
            assign_if_unique(position, matches)
    default_matches = {
        index: _DEFAULT_DIM.fullmatch(axes[index].name or "") for index in unassigned_indices
    }
    default_positions = {index: int(match[1]) for index, match in default_matches.items() if match}
    if len(default_positions) == len(unassigned_indices):
        unassigned_indices.sort(key=default_positions.__getitem__)
    return [
        order[position] if position in order else unassigned_indices.pop(0)
        for position in range(len(axes))
    ]


def _find_label_order(name: str, axis: Axis, target: Axis, label_axis: Axis) -> list[int] | None:
    """Return the indices that put `axis` in the expected order, or None to keep its order."""
    labels = axis.labels
    if labels is None or labels == target.labels:
        return None
    positions = {label: index for index, label in enumerate(labels)}
    is_range = is_index_range(labels)
    for expected in (target.labels, label_axis.labels):
        if expected and sorted(expected) == sorted(positions) and len(expected) == len(labels):
            if not is_range or has_explicit_name(axis):
                return [positions[label] for label in expected]
            if axis.name is None and expected != labels:
                raise InputError(
                    f"The column indices of {name!r} are ambiguous: they are either positions, or "
                    f"the labels {_format_first_labels(expected)}. Pass the draws as an xarray "
                    "Dataset."
                )
    if is_range:
        # Without a target, user-defined integer coords are assumed to be in the claim's order.
        is_positional = not has_explicit_name(axis) or target != Axis()
        return (
            sorted(range(len(labels)), key=lambda index: int(labels[index]))
            if is_positional
            else None
        )
    # A target's coords must match, but `labels=` may be unrelated display names.
    is_displaced = any(
        positions.get(label, index) != index for index, label in enumerate(label_axis.labels or ())
    )
    is_different = target.labels is not None and not is_index_range(target.labels)
    if is_different or is_displaced:
        expected = target.labels if is_different else label_axis.labels
        raise InputError(
            f"The draws of {name!r} have the labels {_format_first_labels(labels)}"
            f"{f' on {axis.name!r}' if axis.name else ''}; expected a permutation of "
            f"{_format_first_labels(expected or ())}."
        )
    return None


def _format_first_labels(labels: Sequence[str]) -> str:
    return f"[{', '.join(map(repr, labels[:8]))}{', ...' * (len(labels) > 8)}]"
