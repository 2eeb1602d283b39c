"""A model's dims and coords, and its Deterministics computed from draws of its free variables."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pymc as pm
from pytensor.graph.traversal import ancestors

from conjucheck.backends.pymc.dtype_promotion import promote_graph_dtypes
from conjucheck.backends.pymc.graphs import build_batched_evaluator, build_graph_evaluator
from conjucheck.backends.pymc.log_density_graph import LogDensityGraph, compute_initial_point
from conjucheck.draws import Axes, Axis, Draws, format_labels

_BATCH_SIZE = 1024  # bounds the memory of intermediate results, such as a linear predictor


@dataclass(frozen=True)
class DeterministicEvaluator:
    """A function from draws of the free variables in `input_shapes` to those of `output_names`."""

    input_shapes: dict[str, tuple[int, ...]]
    input_axes: Axes
    output_names: Sequence[str]
    evaluate_batch: Callable[..., list[np.ndarray]]

    def evaluate_draws(self, draws: Draws) -> dict[str, np.ndarray]:
        leading_shape = (draws.chains, draws.length)
        row_count = draws.chains * draws.length
        inputs = [
            draws.values[name].reshape(row_count, *shape)
            for name, shape in self.input_shapes.items()
        ]
        outputs: list[np.ndarray] = []
        for initial_point in range(0, max(row_count, 1), _BATCH_SIZE):
            rows = slice(initial_point, initial_point + _BATCH_SIZE)
            batches = self.evaluate_batch(*(values[rows] for values in inputs))
            outputs = outputs or [np.empty((row_count, *batch.shape[1:])) for batch in batches]
            for output, batch in zip(outputs, batches, strict=True):
                output[rows] = batch
        return {
            name: output.reshape(*leading_shape, *output.shape[1:])
            for name, output in zip(self.output_names, outputs, strict=True)
        }


def get_variable_names(model: pm.Model) -> set[str]:
    return {variable.name for variable in (*model.free_RVs, *model.deterministics)}


def get_variable_axes(model: pm.Model) -> Axes:
    """Return the dims and coords of the free variables and Deterministics that declare dims."""
    return ModelAxes(model, get_variable_names(model))


class ModelAxes(Mapping[str, tuple[Axis, ...]]):
    """The axes of the variables in `names`. Coords can be long, so they are formatted on demand."""

    def __init__(self, model: pm.Model, names: Collection[str]) -> None:
        self._dims = {n: dims for n, dims in model.named_vars_to_dims.items() if n in names}
        self._coords, self._axes = dict(model.coords), dict[str, Axis]()

    def __getitem__(self, name: str) -> tuple[Axis, ...]:
        for dim in {*self._dims[name]} - self._axes.keys():
            values = self._coords.get(dim)
            self._axes[dim] = Axis(dim, None if values is None else format_labels(values))
        return tuple(self._axes[dim] for dim in self._dims[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self._dims)

    def __len__(self) -> int:
        return len(self._dims)


def build_deterministic_evaluator(
    model: pm.Model, output_names: Sequence[str], available_names: Collection[str]
) -> DeterministicEvaluator | None:
    """Return an evaluator of `output_names`, or None if an input is not in `available_names`.

    Each free variable may be on its natural scale, or on the unconstrained scale under a name such
    as `sigma_log__`.
    """
    source_names = {
        rv.name: rv.name if rv.name in available_names else model.rvs_to_values[rv].name
        for rv in model.free_RVs
    }
    transformed_names = [name for name, source_name in source_names.items() if name != source_name]
    graph = LogDensityGraph(model, unconstrained=transformed_names)
    graphs = promote_graph_dtypes(graph.build_value_graphs([model[name] for name in output_names]))
    graph_ancestors = set(ancestors(graphs))
    inputs = {
        name: variable for name, variable in graph.inputs.items() if variable in graph_ancestors
    }
    if not inputs or any(source_names[name] not in available_names for name in inputs):
        return None
    initial_point = compute_initial_point(model)
    constrained_shapes, model_axes = (
        _get_constrained_shapes(model, initial_point),
        get_variable_axes(model),
    )
    shapes = {
        name: initial_point[name].shape if name in transformed_names else constrained_shapes[name]
        for name in inputs
    }
    return DeterministicEvaluator(
        {source_names[name]: shape for name, shape in shapes.items()},
        {
            source_names[name]: model_axes[name]
            for name in inputs.keys() & {*model_axes}
            if shapes[name] == constrained_shapes[name]
        },
        output_names,
        build_batched_evaluator(list(inputs.values()), graphs),
    )


def _get_constrained_shapes(
    model: pm.Model, initial_point: dict[str, np.ndarray]
) -> dict[str, tuple[int, ...]]:
    graph = LogDensityGraph(model, unconstrained=list(initial_point))
    graphs = promote_graph_dtypes(graph.build_value_graphs(model.free_RVs))
    values = build_graph_evaluator(list(graph.inputs.values()), graphs)(*initial_point.values())
    return {name: np.shape(value) for name, value in zip(initial_point, values, strict=True)}
