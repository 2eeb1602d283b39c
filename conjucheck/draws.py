"""Draws from any sampler, as NumPy arrays."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

if TYPE_CHECKING:
    import xarray as xr

Arrays = Mapping[str, np.ndarray]
_SAMPLE_DIMS = ("chain", "draw")


class _CoordinateLabels(tuple[str, ...]):
    """Labels that retain the numbers or dates from which they were formatted."""

    coordinates: np.ndarray


@dataclass(frozen=True)
class Axis:
    """An axis of one draw of a variable: its dimension name and coordinate labels, if known."""

    name: str | None = None
    labels: tuple[str, ...] | None = None


type Axes = Mapping[str, tuple[Axis, ...]]


@dataclass(frozen=True)
class ArrayGroup:
    """One group of an ArviZ DataTree.

    With a `draw_step`, the arrays have axes (chain, draw, ...) and contain every such draw.
    """

    values: Arrays
    axes: Axes = field(default_factory=dict)
    draw_step: int | None = 1

    def to_dataset(self) -> xr.Dataset:
        """Return the arrays, with ArviZ's default for each missing or conflicting dimension."""
        import xarray as xr

        sample_dims = _SAMPLE_DIMS if self.draw_step else ()
        variables, axes_by_dim = {}, dict[str, tuple[int, tuple[str, ...] | None]]()
        for name, array in self.values.items():
            shape, dims = array.shape[len(sample_dims) :], [*sample_dims]
            axes = match_axes(self.axes.get(name, ()), shape)
            for index, (axis, size) in enumerate(zip(axes, shape, strict=True)):
                dim, description = axis.name, (size, axis.labels)
                if (
                    dim is None
                    or dim in (*_SAMPLE_DIMS, *dims)
                    or dim in self.values
                    or axes_by_dim.get(dim, description) != description
                ):
                    dim = f"{name}_dim_{index}"
                axes_by_dim[dim] = description
                dims.append(dim)
            variables[name] = (dims, array)
        coords = {
            dim: np.arange(size) if labels is None else _get_coordinates(labels)
            for dim, (size, labels) in axes_by_dim.items()
        }
        if self.draw_step and self.values:
            chain_count, length = next(iter(self.values.values())).shape[:2]
            sample_coords = np.arange(chain_count), self.draw_step * np.arange(length)
            coords = dict(zip(_SAMPLE_DIMS, sample_coords, strict=True)) | coords
        return xr.Dataset(variables, coords)


@dataclass(frozen=True, eq=False)
class Draws(dict[str, Any]):
    """Posterior draws and sampler statistics.

    It is also a dict of labelled arrays, so `arviz.summary` accepts it. Its `values` are an
    attribute, not the method of a dict.

    Parameters
    ----------
    values : mapping of str to ndarray
        The draws of each variable, with axes (chain, draw, ...).
    stats : mapping of str to ndarray, optional
        Sampler statistics, with axes (chain, draw). These are used if present: `diverging`,
        `energy`, `n_steps`, `tree_depth` and `reached_max_treedepth`.
    is_ensemble : bool, default False
        Whether the chains are the mutually dependent walkers of an ensemble sampler.
    untested_variables : tuple of str, optional
        The variables that are in the source of the draws, but not in the claim or reference.
    axes : mapping of str to tuple of Axis, optional
        The dimension names and coordinate labels of the variables that have any.
    build_groups : callable, optional
        A function from these draws to further ArviZ groups, by name, such as the observed data.

    Examples
    --------
    >>> import numpy as np
    >>> from conjucheck.draws import Draws
    >>> Draws({"x": np.zeros((4, 1000))}).length
    1000
    """

    values: Arrays = field()  # type: ignore[assignment]
    stats: Arrays = field(default_factory=dict)
    is_ensemble: bool = False
    untested_variables: tuple[str, ...] = ()
    axes: Axes = field(default_factory=dict)
    build_groups: Callable[[Draws], Mapping[str, ArrayGroup]] | None = field(
        default=None, repr=False
    )

    # Arrays have no Boolean equality, so draws are compared by identity.
    __eq__, __ne__, __hash__ = object.__eq__, object.__ne__, object.__hash__  # type: ignore[assignment]

    def __post_init__(self) -> None:
        self.update(self.values)

    def __getitem__(self, name: str) -> xr.DataArray:
        return ArrayGroup({name: self.values[name]}, self.axes).to_dataset()[name]

    def items(self) -> Any:
        return ArrayGroup(self.values, self.axes).to_dataset().data_vars.items()

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle only the fields, without the labelled arrays that `items` builds."""
        return type(self), tuple(vars(self).values())

    @property
    def chains(self) -> int:
        return int(next(iter(self.values.values())).shape[0])

    @property
    def length(self) -> int:
        """The number of draws per chain."""
        return int(next(iter(self.values.values())).shape[1])


def concatenate_draws(parts: Sequence[Draws], *, axis: Literal["chain", "draw"]) -> Draws:
    """Concatenate `parts` along an axis. Divergences are kept even if only some parts have them."""
    if len(parts) == 1:
        return parts[0]

    def concatenate_common_arrays(mappings: list[Arrays]) -> Arrays:
        axis_index = ("chain", "draw").index(axis)
        common_names = [name for name in mappings[0] if all(name in arrays for arrays in mappings)]
        return {
            name: np.concatenate([arrays[name] for arrays in mappings], axis_index)
            for name in common_names
        }

    stats = [part.stats for part in parts]
    if any("diverging" in part.stats for part in parts):
        stats = [
            {"diverging": np.zeros((part.chains, part.length), bool), **part.stats}
            for part in parts
        ]
    return Draws(
        concatenate_common_arrays([part.values for part in parts]),
        concatenate_common_arrays(stats),
        any(part.is_ensemble for part in parts),
        tuple(dict.fromkeys(name for part in parts for name in part.untested_variables)),
        parts[0].axes,
    )


def escape_variable_name(name: str) -> str:
    """Return a valid netCDF name: NFC, with no slash, leading punctuation or trailing space."""
    name = unicodedata.normalize("NFC", name)
    return re.sub(r"/|^(?=[^\w\x80-\U0010ffff]|(chain|draw)$)|(?<= )$", "_", name)


def format_names(names: Sequence[str]) -> str:
    remainder = f" and {len(names) - 10:,} more" if len(names) > 10 else ""
    return ", ".join(map(repr, names[:10])) + remainder


def format_labels(coordinates: Iterable[Any]) -> tuple[str, ...]:
    """Return coordinate values as text that does not depend on their container or dtype."""
    import pandas as pd

    def format_label(value: Any) -> str:
        if isinstance(value, tuple):
            return ", ".join(map(format_label, value))
        if isinstance(value, float) and value.is_integer():
            return str(int(value))
        return str(value).removesuffix(" 00:00:00")

    index = pd.Index(list(coordinates), tupleize_cols=False)
    labels = _CoordinateLabels(map(format_label, index))
    labels.coordinates = index.to_numpy()
    return labels


def _get_coordinates(labels: tuple[str, ...]) -> np.ndarray:
    """Return the original values of `labels` if netCDF can store them, and otherwise the text."""
    if isinstance(labels, _CoordinateLabels) and labels.coordinates.dtype.kind in "iufM":
        return labels.coordinates
    return np.array(labels, dtype=str)


def match_axes(axes: Sequence[Axis], shape: tuple[int, ...]) -> tuple[Axis, ...]:
    """Return an axis for each length in `shape`, without any of `axes` that contradicts it."""
    if len(axes) != len(shape):
        return (Axis(),) * len(shape)
    return tuple(
        axis if axis.labels is None or len(axis.labels) == size else Axis()
        for axis, size in zip(axes, shape, strict=True)
    )


def format_entry_names(name: str, shape: tuple[int, ...], axes: Sequence[Axis] = ()) -> list[str]:
    """Return the name of each entry of an array, in row-major order: "w[0,1]" or "rate[north]".

    The names are distinct, so an axis whose labels are not distinct keeps its indices.
    """
    if not shape:
        return [name]
    labels = [
        axis.labels if axis.labels and len({*axis.labels}) == size else map(str, range(size))
        for axis, size in zip(match_axes(axes, shape), shape, strict=True)
    ]
    names = [f"{name}[{','.join(index)}]" for index in product(*labels)]
    # Labels that contain commas can still coincide across axes.
    return format_entry_names(name, shape) if axes and len({*names}) < len(names) else names
