"""A model's log density and recorded variables as machine code, for any NUTS implementation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from conjucheck.backends.pymc.dtype_promotion import promote_graph_dtypes
from conjucheck.backends.pymc.graphs import build_graph_evaluator
from conjucheck.backends.pymc.log_density_graph import (
    LogDensityGraph,
    build_evaluation_error,
    compute_initial_point,
)
from conjucheck.samplers.nutpie import object_cache
from conjucheck.samplers.nutpie.callbacks import build_argument_table, call_expand, call_logp
from conjucheck.samplers.nutpie.parameterised_graph import parameterise_graph
from conjucheck.samplers.target import Target


class CompiledModel:
    """A model, compiled once, that records the variables in `names` (the free ones by default).

    `bind_data` can replace the values of the observed variables in `replaceable_data`. An
    instance is thread-safe. Raises `MissingGradientError` if the log density has no gradient.
    """

    def __init__(
        self,
        model: pm.Model,
        names: Sequence[str] | None = None,
        replaceable_data: Mapping[str, np.ndarray] | None = None,
        initial_point: Mapping[str, np.ndarray] | None = None,
    ) -> None:
        initial_point = initial_point or compute_initial_point(model)
        self.start = np.concatenate([value.ravel() for value in initial_point.values()])
        self._data_names = tuple(replaceable_data or ())
        density_graph = LogDensityGraph(
            model, unconstrained=list(initial_point), data_inputs=self._data_names
        )
        point = pt.tensor("point", dtype="float64", shape=self.start.shape)
        copies = density_graph.split_vector(point, initial_point)
        names = list(names or initial_point)
        recorded_graphs = density_graph.build_value_graphs([model[name] for name in names])
        logp = pt.add(0.0, *(term.sum() for term in density_graph.build_log_terms().values()))
        recorded_vector = pt.concatenate(
            [graph.ravel().astype("float64") for graph in recorded_graphs]
        )
        logp, recorded_vector, *recorded_graphs = promote_graph_dtypes(
            [logp, recorded_vector, *recorded_graphs], copies=copies
        )
        data_ancestors = {
            copies[leaf] for leaf in density_graph.find_data_ancestors() if leaf in copies
        }
        data = {
            density_graph.inputs[name]: np.asarray(value)
            for name, value in (replaceable_data or {}).items()
        }
        try:
            self._logp_graph = parameterise_graph(point, [logp], data_ancestors, data)
            self._expand_graph = parameterise_graph(point, [recorded_vector], data_ancestors, data)
            values = build_graph_evaluator([point, *data], recorded_graphs)(
                self.start, *data.values()
            )
        except (ValueError, AssertionError) as error:
            raise build_evaluation_error(error) from error
        self._shapes = {name: np.shape(value) for name, value in zip(names, values, strict=True)}
        self.recorded_size = sum(prod(shape) for shape in self._shapes.values())
        self.logp_callback = object_cache.get_callback(self._logp_graph, "logp")
        self.expand_callback = object_cache.get_callback(self._expand_graph, "expand")

    def bind_data(self, data: Mapping[str, np.ndarray] | None = None) -> BoundModel:
        """Return the posterior given `data`, or given the original data if `data` is None."""
        values = [data[name] for name in self._data_names] if data else []
        arguments = (
            self._logp_graph.compute_arguments(*values),
            self._expand_graph.compute_arguments(*values),
        )
        expand_table = build_argument_table(arguments[1])
        table = build_argument_table(arguments[0], expand_table)
        return BoundModel(self, table, buffers=(arguments, expand_table))

    def split_variables(self, recorded_values: np.ndarray) -> dict[str, np.ndarray]:
        """Split an array of shape (chain, draw, `recorded_size`) into the recorded variables."""
        end_indices = np.cumsum([prod(shape) for shape in self._shapes.values()])
        parts = zip(
            self._shapes.items(), np.split(recorded_values, end_indices[:-1], axis=-1), strict=True
        )
        return {
            name: part.reshape(*recorded_values.shape[:2], *shape) for (name, shape), part in parts
        }


@dataclass(frozen=True, eq=False)
class BoundModel(Target):
    """A compiled model with one data set. Points are on the unconstrained scale."""

    compiled_model: CompiledModel
    table: np.ndarray
    buffers: object  # references the arrays whose addresses are in `table`, so they are not freed

    @property
    def start(self) -> np.ndarray:
        return self.compiled_model.start

    def compute_logp_and_gradient(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        return call_logp(self.compiled_model.logp_callback.address, point, self.table)

    def record_variables(self, points: np.ndarray) -> dict[str, np.ndarray]:
        model = self.compiled_model
        address, size = model.expand_callback.address, model.recorded_size
        values = np.empty((*points.shape[:2], size))
        for index in np.ndindex(points.shape[:2]):
            values[index] = call_expand(address, points[index], size, self.table)
        return model.split_variables(values)
