"""Batches of points: an array for each variable, whose first axis indexes the points."""

from collections.abc import Iterable, Mapping, Sequence
from math import prod
from typing import Any

import numpy as np

from conjucheck.backends.density import Points

Shapes = Mapping[str, tuple[int, ...]]


def count_points(points: Points) -> int:
    return len(next(iter(points.values())))


def select_points(points: Points, indices: Any) -> Points:
    return {name: values[indices] for name, values in points.items()}


def concatenate_points(batches: Iterable[Points]) -> Points:
    batches = list(batches)
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


def complete_points(points: Points, defaults: Points) -> Points:
    """Return `points`, with their missing variables taken from the single point `defaults`."""
    return select_points(defaults, [0] * count_points(points)) | points


def flatten_points(points: Points, names: Iterable[str]) -> np.ndarray:
    """Return a row for each point, with the entries of the variables in `names` concatenated."""
    columns = [
        points[name].reshape(len(points[name]), prod(points[name].shape[1:])) for name in names
    ]
    return columns[0] if len(columns) == 1 else np.hstack(columns)


def split_columns(flat: np.ndarray, shapes: Sequence[tuple[int, ...]]) -> list[np.ndarray]:
    """Invert `flatten_points`: return an array for each of `shapes`."""
    parts = np.split(flat, np.cumsum([prod(shape) for shape in shapes])[:-1], axis=1)
    return [part.reshape(len(flat), *shape) for part, shape in zip(parts, shapes, strict=True)]


def get_flat_indices(shapes: Shapes, names: Iterable[str]) -> np.ndarray:
    """Return the columns of the variables in `names`, in points flattened over `shapes`."""
    sizes = {name: prod(shape) for name, shape in shapes.items()}
    end_offsets = dict(zip(sizes, np.cumsum([*sizes.values()]), strict=True))
    return np.concatenate(
        [np.arange(end_offsets[name] - sizes[name], end_offsets[name]) for name in names]
    )


def format_point(points: Points, index: int = 0) -> str:
    """Format the point at `index` on one line, as in "mu = 0.5, tau = 2"."""

    def format_value(value: np.ndarray) -> str:
        return np.array2string(value, precision=6, threshold=6, edgeitems=2, separator=", ")

    text = ", ".join(
        f"{name} = {format_value(values[index]).rstrip('.')}" for name, values in points.items()
    )
    return " ".join(text.split())
