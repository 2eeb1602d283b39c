"""The names of entries: the user's `labels`, or else the coords of the model or of the draws."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from conjucheck.backends.protocol import Model
from conjucheck.draws import Axis, Draws, format_entry_names
from conjucheck.readers.draws.alignment import parse_label_axes
from conjucheck.readers.draws.layouts import VariableSelection


class ModelLabels(Mapping[str, Sequence[str]]):
    """`labels`, completed on demand with names such as "rate[north]" from the model's coords."""

    def __init__(self, model: Model, labels: Mapping[str, Sequence[str]] | None) -> None:
        self._model, self._labels = model, labels or {}
        self._names = dict.fromkeys([*self._labels, *model.axes])

    def __getitem__(self, name: str) -> Sequence[str]:
        if name in self._labels:
            return self._labels[name]
        axes, density = self._model.axes[name], self._model.density
        shape = density.shapes.get(name)
        if shape is None:
            shape = density.generate_probe_points(1, 0, [name])[name].shape[1:]
        return format_entry_names(name, shape, axes)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


def complete_labels(
    labels: Mapping[str, Sequence[str]] | None, draws: Draws
) -> dict[str, Sequence[str]]:
    """Return `labels`, and names from the coords of `draws` for the other variables."""
    return {
        name: format_entry_names(name, values.shape[2:], draws.axes[name])
        for name, values in draws.values.items()
        if name in draws.axes
    } | dict(labels or {})


def add_label_axes(draws: Draws, labels: Mapping[str, Sequence[str]] | None) -> Draws:
    """Return `draws`, with `labels` as the coords of the variables that have none."""
    axes = dict(draws.axes)
    for name in draws.values.keys() & {*(labels or ())}:
        shape, entry_labels = draws.values[name].shape[2:], [*map(str, (labels or {})[name])]
        label_axes = parse_label_axes(name, VariableSelection({name: shape}, {name: entry_labels}))
        if len(label_axes) == len(own_axes := axes.get(name) or (Axis(),) * len(shape)):
            axes[name] = tuple(
                axis if axis.labels else replace(label_axis, name=axis.name)
                for axis, label_axis in zip(own_axes, label_axes, strict=True)
            )
    return replace(draws, axes=axes)
