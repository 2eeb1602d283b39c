"""Evaluation of a graph at many points, in chunks of bounded memory."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from math import prod

import numpy as np
from pytensor.graph import Apply, Variable
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.math import Dot

from conjucheck.backends.pymc.graphs import (
    NUMPY_FUNCTIONS,
    build_graph_evaluator,
    partition_graph,
    vectorise_graph,
)

# Raised by an Op outside its domain: a singular matrix, an index out of range or a failed check.
EVALUATION_ERRORS = (ValueError, ArithmeticError, IndexError, AssertionError)

# Costs are in array elements, so that a seed gives the same probe points on any machine.
_CHUNK_SIZE = 2**22
PYTHON_LOOP_COST = 3_000
_USER_OPERATION_COST = 100_000
_MIN_BATCH_SIZE = 4
_SPLIT_COUNT = 4


class BatchEvaluator:
    """An evaluator of a 64-bit graph whose inputs and outputs have a leading axis over points.

    The graph must come from `promote_graph_dtypes`. The constructor evaluates it at `example` and
    propagates any exception.
    """

    def __init__(
        self, inputs: Sequence[Variable], outputs: Sequence[Variable], example: Sequence[np.ndarray]
    ) -> None:
        self._inputs, self._outputs = list(inputs), list(outputs)
        nodes = partition_graph(inputs, outputs).dependent_nodes
        operands = list(dict.fromkeys(v for node in nodes for v in (*node.inputs, *node.outputs)))
        self._evaluate_point = build_graph_evaluator(inputs, [*outputs, *operands])
        values = self._evaluate_point(*example)
        self.shapes = [np.shape(value) for value in values[: len(outputs)]]
        sizes = {
            variable: int(getattr(value, "size", 1))
            for variable, value in zip(operands, values[len(outputs) :], strict=True)
        }
        self._element_count = 1 + sum(_count_elements(node, sizes) for node in nodes)
        self._node_count = len(nodes)

    @cached_property
    def point_cost(self) -> int:
        """The cost of one point within a batch, in array elements."""
        if self._vectorised_graph is None:
            return self._element_count + PYTHON_LOOP_COST * self._node_count
        return self._element_count + sum(
            map(_estimate_loop_cost, partition_graph(*self._vectorised_graph).dependent_nodes)
        )

    def __call__(self, *stacks: np.ndarray) -> list[np.ndarray]:
        """Return the outputs, which are NaN at a point where an operation raises."""
        return [np.concatenate(parts) for parts in zip(*self.iterate_chunks(*stacks), strict=True)]

    def iterate_chunks(self, *stacks: np.ndarray) -> Iterator[list[np.ndarray]]:
        """Yield the outputs for consecutive groups of points."""
        if not len(stacks[0]):
            yield [np.empty((0, *shape)) for shape in self.shapes]
        chunk_size = max(1, _CHUNK_SIZE // self._element_count)
        for start in range(0, len(stacks[0]), chunk_size):
            yield from self._evaluate_chunk([stack[start : start + chunk_size] for stack in stacks])

    def _evaluate_chunk(self, stacks: list[np.ndarray]) -> Iterator[list[np.ndarray]]:
        if len(stacks[0]) < _MIN_BATCH_SIZE or self._batch_function is None:
            yield from map(self._evaluate_row, zip(*stacks, strict=True))
            return
        try:
            outputs = [
                np.broadcast_to(output, (len(stacks[0]), *shape))
                for output, shape in zip(self._batch_function(*stacks), self.shapes, strict=True)
            ]
        except Exception:  # one point can make the whole batch raise
            for part in zip(*(np.array_split(s, _SPLIT_COUNT) for s in stacks), strict=True):
                yield from self._evaluate_chunk(list(part))
        else:
            yield outputs

    def _evaluate_row(self, point: Sequence[np.ndarray]) -> list[np.ndarray]:
        try:
            values = self._evaluate_point(*point)
        except EVALUATION_ERRORS:
            return [np.full((1, *shape), np.nan) for shape in self.shapes]
        return [np.asarray(value)[None] for value in values[: len(self.shapes)]]

    @cached_property
    def _vectorised_graph(self) -> tuple[list[Variable], list[Variable]] | None:
        if self._element_count * _MIN_BATCH_SIZE > _CHUNK_SIZE:
            return None
        try:
            return vectorise_graph(self._inputs, self._outputs)
        except Exception:  # loops and user-defined operations need not support vectorisation
            return None

    @cached_property
    def _batch_function(self) -> Callable[..., list[np.ndarray]] | None:
        return self._vectorised_graph and build_graph_evaluator(*self._vectorised_graph)


def flatten_rows(stack: np.ndarray) -> np.ndarray:
    """Return a matrix with one row per point. `stack` may have length 0."""
    return stack.reshape(len(stack), prod(stack.shape[1:]))


def _count_elements(node: Apply, sizes: dict[Variable, int]) -> int:
    """Return the output size of `node`, plus 1/64 of the operand size for a matrix operation.

    A matrix operation also reads its operands, but faster than an elementwise operation does.
    """
    is_matrix_operation = isinstance(node.op, Blockwise | Dot)
    operand_count = sum(sizes[operand] for operand in node.inputs) // 64 * is_matrix_operation
    return operand_count + sum(sizes[output] for output in node.outputs)


def _estimate_loop_cost(node: Apply) -> int:
    """Return the cost per point of the Python loop that PyTensor uses for an unbatched Op."""
    if not isinstance(node.op, Blockwise):
        return 0
    operation = node.op.core_op
    if node.op.gufunc_spec or getattr(operation, "gufunc_spec", None):
        return 0
    if type(operation) in NUMPY_FUNCTIONS:
        return 0
    is_builtin = type(operation).__module__.startswith(("pytensor.tensor", "pytensor.raise_op"))
    return PYTHON_LOOP_COST if is_builtin else _USER_OPERATION_COST
