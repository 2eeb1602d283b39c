"""The total log density of a graph and its gradient, at many points."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, reduce

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.gradient import NullTypeGradError
from pytensor.graph import Variable
from pytensor.tensor.blockwise import Blockwise

from conjucheck.backends.density import Points
from conjucheck.backends.pymc import graph_analysis
from conjucheck.backends.pymc.batch_evaluation import (
    EVALUATION_ERRORS,
    PYTHON_LOOP_COST,
    BatchEvaluator,
)
from conjucheck.backends.pymc.dtype_promotion import promote_graph_dtypes
from conjucheck.backends.pymc.graphs import NUMPY_FUNCTIONS, partition_graph
from conjucheck.backends.pymc.log_density_graph import LogDensityGraph, ignore_deprecations

# The cost of Python loops, in array elements, after which compiling is faster.
_COMPILATION_COST = 4e8


class DensityEvaluator:
    """The inputs are the arrays of `graph.inputs`, with a leading axis over points."""

    def __init__(self, graph: LogDensityGraph, example: Mapping[str, np.ndarray]) -> None:
        self._inputs, self._example = graph.inputs, list(example.values())
        terms, conditions = graph_analysis.extract_parameter_checks(
            graph_analysis.stabilise_probabilities(
                promote_graph_dtypes([*graph.build_log_terms().values()])
            )
        )
        self._total = pt.add(0.0, *(term.sum() for term in terms))
        is_valid = reduce(pt.and_, (condition.all() for condition in conditions), pt.constant(True))
        self._value = pt.switch(is_valid, self._total, -np.inf)

    def _build_function(self, outputs: Sequence[Variable]) -> _AdaptiveEvaluator:
        inputs = list(self._inputs.values())
        return _AdaptiveEvaluator(inputs, promote_graph_dtypes(outputs), self._example)

    @cached_property
    def _value_function(self) -> _AdaptiveEvaluator:
        return self._build_function([self._value])

    @cached_property
    def _continuous_names(self) -> list[str]:
        return [name for name, variable in self._inputs.items() if "float" in variable.dtype]

    @cached_property
    def _gradient_function(self) -> _AdaptiveEvaluator | None:
        variables = [self._inputs[name] for name in self._continuous_names]
        try:
            with ignore_deprecations():
                gradients = pytensor.grad(self._total, variables, disconnected_inputs="ignore")
            return self._build_function([self._value, *gradients])
        except NotImplementedError, NullTypeGradError:
            return None

    def compute_values(self, stacks: Sequence[np.ndarray]) -> np.ndarray:
        return self._value_function.evaluate_points(stacks)[0]

    def compute_gradients(self, stacks: Sequence[np.ndarray]) -> tuple[np.ndarray, Points] | None:
        """Return the values and the gradients by name, or None if an Op has no gradient."""
        if self._gradient_function is None:
            return None
        values, *gradients = self._gradient_function.evaluate_points(stacks)
        return values, dict(zip(self._continuous_names, gradients, strict=True))


class _AdaptiveEvaluator(BatchEvaluator):
    """Compiles a graph that cannot be vectorised, once its loops have cost enough."""

    _total_loop_cost = 0

    @cached_property
    def _loop_cost(self) -> int:
        """The cost of a point's Python loops. PyTensor also loops over SciPy's linear algebra."""
        nodes = partition_graph(*self._vectorised_graph or ((), ())).dependent_nodes
        operations = [type(node.op.core_op) for node in nodes if isinstance(node.op, Blockwise)]
        loop_count = sum(operation not in NUMPY_FUNCTIONS for operation in operations)
        return max(self.point_cost - self._element_count, PYTHON_LOOP_COST * loop_count)

    def evaluate_points(self, stacks: Sequence[np.ndarray]) -> list[np.ndarray]:
        self._total_loop_cost += len(stacks[0]) * self._loop_cost
        return self(*stacks)

    @cached_property
    def _compiled_function(self) -> Callable[..., list[np.ndarray]]:
        return pytensor.function(self._inputs, self._outputs, on_unused_input="ignore")

    def _evaluate_row(self, point: Sequence[np.ndarray]) -> list[np.ndarray]:
        self._total_loop_cost += PYTHON_LOOP_COST * self._node_count
        if self._total_loop_cost < _COMPILATION_COST:
            return super()._evaluate_row(point)
        return self._run_compiled_loop([np.asarray(value)[None] for value in point])

    def _evaluate_chunk(self, stacks: list[np.ndarray]) -> Iterator[list[np.ndarray]]:
        if self._loop_cost and self._total_loop_cost >= _COMPILATION_COST:
            return iter([self._run_compiled_loop(stacks)])
        return super()._evaluate_chunk(stacks)

    def _run_compiled_loop(self, stacks: list[np.ndarray]) -> list[np.ndarray]:
        outputs = [np.full((len(stacks[0]), *shape), np.nan) for shape in self.shapes]
        arrays = [np.asarray(x, v.dtype) for x, v in zip(stacks, self._inputs, strict=True)]
        for index in range(len(stacks[0])):
            try:
                values = self._compiled_function(*(array[index, ...] for array in arrays))
            except EVALUATION_ERRORS:
                continue
            for output, value in zip(outputs, values, strict=True):
                output[index] = value
        return outputs
