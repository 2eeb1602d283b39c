"""Partitioning, rebuilding and vectorising PyTensor graphs, and evaluating them in NumPy."""

import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.compile import SharedVariable
from pytensor.compile.ops import ViewOp
from pytensor.graph import Apply, Constant, Variable
from pytensor.graph.replace import vectorize_graph
from pytensor.graph.traversal import toposort
from pytensor.scalar import Clip, Log1mexp, Second, Softplus
from pytensor.tensor.math import Dot

# PyTensor's flags are global, and an evaluator stores intermediate values between its nodes.
_EVALUATION_LOCK = threading.RLock()


def _multiply_matrices(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return `left @ right`, as one 2-D product if an operand is the same for all points.

    A single product is many times faster than a stack of products.
    """
    if not (left.size and right.size):
        return left @ right
    if prod(right.shape[:-2]) > 1:
        is_shared = prod(left.shape[:-2]) == 1
        return _multiply_matrices(right.mT, left.mT).mT if is_shared else left @ right
    product = left.reshape(-1, left.shape[-1]) @ right.reshape(right.shape[-2:])
    return product.reshape(*left.shape[:-1], right.shape[-1])


# PyTensor evaluates these operations one entry, or one point, at a time.
NUMPY_FUNCTIONS: dict[type, Callable[..., np.ndarray]] = {
    ViewOp: lambda x: x,
    Dot: _multiply_matrices,
    Clip: lambda x, lower, upper: np.where(x < lower, lower, np.where(x > upper, upper, x)),
    Log1mexp: lambda x: np.where(x < np.log(0.5), np.log1p(-np.exp(x)), np.log(-np.expm1(x))),
    Second: lambda template, value: np.broadcast_arrays(template, value)[1].copy(),
    Softplus: lambda x: np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))),  # faster than logaddexp
}


@dataclass(frozen=True)
class GraphPartition:
    """The nodes of a graph that depend on its inputs, and the other variables that they read."""

    dependent_nodes: list[Apply]
    fixed_variables: list[Variable]


def partition_graph(inputs: Iterable[Variable], outputs: Sequence[Variable]) -> GraphPartition:
    dependent_variables = set(inputs)
    dependent_nodes = []
    fixed_variables: dict[Variable, None] = {}
    for node in toposort(outputs):
        if any(variable in dependent_variables for variable in node.inputs):
            dependent_nodes.append(node)
            fixed_variables.update(
                (variable, None) for variable in node.inputs if variable not in dependent_variables
            )
            dependent_variables.update(node.outputs)
    fixed_variables.update(
        (output, None) for output in outputs if output not in dependent_variables
    )
    return GraphPartition(dependent_nodes, list(fixed_variables))


def rebuild_graph(
    outputs: Sequence[Variable], rebuild_node: Callable[[Apply, list[Variable]], Sequence[Variable]]
) -> list[Variable]:
    """Return a copy of the graph in which each node's outputs are `rebuild_node(node, inputs)`."""
    copies: dict[Variable, Variable] = {}
    for node in toposort(outputs):
        inputs = [copies.get(variable, variable) for variable in node.inputs]
        copies.update(zip(node.outputs, rebuild_node(node, inputs), strict=True))
    return [copies.get(output, output) for output in outputs]


def build_graph_evaluator(
    inputs: Sequence[Variable], outputs: Sequence[Variable]
) -> Callable[..., list[Any]]:
    """Return a function that evaluates a graph from `promote_graph_dtypes` node by node in NumPy.

    Building it takes about 1 ms; PyTensor's fastest compilation mode takes tens of ms. Nodes that
    do not depend on `inputs`, such as the Cholesky factor of a prior, are evaluated only once.
    """
    nodes = list(toposort(outputs))
    storage_map: dict[Variable, list[Any]] = {variable: [None] for variable in inputs}
    for variable in [*outputs, *(v for node in nodes for v in (*node.inputs, *node.outputs))]:
        storage_map.setdefault(variable, [_get_stored_value(variable)])
    compute_map = {variable: [True] for variable in storage_map}
    # Operations with an inner graph would otherwise start a C compiler.
    with _EVALUATION_LOCK, pytensor.config.change_flags(mode="FAST_COMPILE", cxx=""):
        thunks = {node: _build_thunk(node, storage_map, compute_map) for node in nodes}
    dependent_nodes = partition_graph(inputs, outputs).dependent_nodes
    pending_nodes = [nodes]

    def evaluate_graph(*values: Any) -> list[Any]:
        with _EVALUATION_LOCK:
            return evaluate_unlocked(*values)

    def evaluate_unlocked(*values: Any) -> list[Any]:
        with np.errstate(all="ignore"), pytensor.config.change_flags(mode="FAST_COMPILE"):
            for variable, value in zip(inputs, values, strict=True):
                storage_map[variable][0] = _convert_input(variable, value)
            for node in pending_nodes[0]:
                for output in node.outputs:
                    # Otherwise the thunk could overwrite the result of the previous call.
                    storage_map[output][0] = None
                thunks[node]()
        pending_nodes[0] = dependent_nodes
        return [storage_map[output][0] for output in outputs]

    return evaluate_graph


def _build_thunk(
    node: Apply, storage_map: dict[Variable, list[Any]], compute_map: dict
) -> Callable[[], Any]:
    operation = getattr(node.op, "scalar_op", None) or getattr(node.op, "core_op", None)
    function = NUMPY_FUNCTIONS.get(type(operation))
    if function is None:
        return node.op.make_thunk(node, storage_map, compute_map, [], impl="py")
    (output,) = node.outputs

    def evaluate_node() -> None:
        value = function(*(storage_map[variable][0] for variable in node.inputs))
        storage_map[output][0] = np.asarray(value, output.dtype)

    return evaluate_node


def vectorise_graph(
    inputs: Sequence[Variable], outputs: Sequence[Variable]
) -> tuple[list[Variable], list[Variable]]:
    """Return inputs with an additional leading axis, and the outputs as functions of them."""
    batched_inputs = [
        pt.tensor(dtype=variable.dtype, shape=(None, *variable.type.shape)) for variable in inputs
    ]
    replacements = dict(zip(inputs, batched_inputs, strict=True))
    return batched_inputs, vectorize_graph(list(outputs), replacements)


def build_batched_evaluator(
    inputs: Sequence[Variable],
    outputs: Sequence[Variable],
    unbatched_inputs: Sequence[Variable] = (),
) -> Callable[..., list[np.ndarray]]:
    """Return an evaluator whose inputs and outputs have an additional leading axis over points.

    The values of `unbatched_inputs` are passed after those of `inputs`, and have no such axis.
    """
    batched_inputs, batched_outputs = vectorise_graph(inputs, outputs)
    evaluate_graph = build_graph_evaluator([*batched_inputs, *unbatched_inputs], batched_outputs)

    def evaluate_batch(*values: Any) -> list[np.ndarray]:
        return [
            np.broadcast_to(result, (len(values[0]), *result.shape[result.ndim - output.ndim :]))
            for output, result in zip(
                outputs, map(np.asarray, evaluate_graph(*values)), strict=True
            )
        ]

    return evaluate_batch


def _get_stored_value(variable: Variable) -> Any:
    if isinstance(variable, SharedVariable):
        return variable.get_value()
    return variable.data if isinstance(variable, Constant) else None


def _convert_input(variable: Variable, value: Any) -> Any:
    return np.asarray(value, variable.dtype) if isinstance(variable.type, pt.TensorType) else value
