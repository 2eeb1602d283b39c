"""Inspection and rewriting of a log density's graph."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pytensor.tensor as pt
from pymc.logprob.utils import CheckParameterValue
from pytensor.graph import Apply, Constant, Variable, rewrite_graph
from pytensor.graph.traversal import ancestors, toposort, walk
from pytensor.scalar import Erf, Erfc, GammaLn, Second, Sigmoid
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.shape import Shape, Shape_i
from pytensor.tensor.special import Softmax

from conjucheck.backends.pymc.batch_evaluation import flatten_rows
from conjucheck.backends.pymc.dtype_promotion import promote_graph_dtypes
from conjucheck.backends.pymc.graphs import rebuild_graph

_MAX_CONSTANT_COUNT = 256


def is_random(graph: Variable) -> bool:
    return any(isinstance(v.type, RandomType) for v in find_value_ancestors(graph))


def find_value_ancestors(graph: Variable) -> set[Variable]:
    """Return the variables whose values, and not only whose shapes, `graph` depends on."""

    def get_value_inputs(variable: Variable) -> list[Variable]:
        node = variable.owner
        if node is None or isinstance(node.op, Shape | Shape_i):
            return []
        is_fill = isinstance(getattr(node.op, "scalar_op", None), Second)
        return node.inputs[1:] if is_fill else node.inputs

    return set(walk([graph], get_value_inputs))


def extract_parameter_checks(graphs: Sequence[Variable]) -> tuple[list[Variable], list[Variable]]:
    """Return `graphs` without their parameter checks, and the conditions of those checks.

    A check raises for a whole batch of points, while a condition has a value at each point.
    """
    conditions: list[Variable] = []

    def rebuild_node(node: Apply, inputs: list[Variable]) -> list[Variable]:
        if not isinstance(node.op, CheckParameterValue):
            return node.clone_with_new_inputs(inputs).outputs
        conditions.extend(pt.as_tensor(condition) for condition in inputs[1:])
        return inputs[:1]

    return rebuild_graph(graphs, rebuild_node), conditions


def sum_terms(chunks: Iterable[list[np.ndarray]], term_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each term's sum, with axes (term, point), and each point's summed magnitudes.

    A chunk has the values of the terms, then those of the conditions.
    """
    sums, magnitudes = [], []
    for outputs in chunks:
        rows = [flatten_rows(output) for output in outputs]
        with np.errstate(invalid="ignore", over="ignore"):
            totals = np.array([row.sum(axis=1) for row in rows[:term_count]], dtype=float)
            magnitudes.append(sum(np.abs(row).sum(axis=1) for row in rows[:term_count]))
        # Every term is NaN where an operation raised, as for a label outside its support.
        is_valid = ~np.isnan(totals).all(axis=0)
        for condition in rows[term_count:]:
            is_valid &= condition.all(axis=1)
        sums.append(np.where(is_valid, totals, -np.inf))
    return np.hstack(sums), np.nan_to_num(np.concatenate(magnitudes), posinf=0.0)


def stabilise_probabilities(graphs: Sequence[Variable]) -> list[Variable]:
    """Apply the rewrites that PyMC compiles with, if `graphs` compute a probability.

    Without them, log(1 - sigmoid(x)) loses digits from x = 5, and is -inf from x = 37.
    """
    operations = (getattr(node.op, "scalar_op", node.op) for node in toposort(graphs))
    if not any(isinstance(operation, Sigmoid | Softmax | Erf | Erfc) for operation in operations):
        return list(graphs)
    return promote_graph_dtypes(rewrite_graph(list(graphs), include=("canonicalize", "stabilize")))


def find_log_gamma_terms(graphs: Sequence[Variable]) -> list[Variable]:
    """Return the log-gamma terms of `graphs`, which can be far larger than their sum."""
    nodes = toposort(graphs)
    return [n.outputs[0] for n in nodes if isinstance(getattr(n.op, "scalar_op", None), GammaLn)]


def collect_constants(graphs: Sequence[Variable]) -> list[np.ndarray]:
    """Return the distinct numerical constants of `graphs`."""

    def iterate_arrays() -> Iterator[np.ndarray]:
        for variable in ancestors(graphs):
            if isinstance(variable, Constant) and isinstance(variable.type, pt.TensorType):
                yield np.squeeze(variable.data)

    unique_arrays = {
        (array.shape, tuple(array.flat[:_MAX_CONSTANT_COUNT])): array
        for array in iterate_arrays()
        if array.size and array.dtype.kind in "fi"
    }
    return list(unique_arrays.values())[:_MAX_CONSTANT_COUNT]
