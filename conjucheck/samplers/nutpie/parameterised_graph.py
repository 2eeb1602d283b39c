"""A graph whose numerical constants are arguments, so that it depends only on model structure.

Every value that does not depend on the parameters (data, hyperparameters, and functions of them
alone) is computed in NumPy and passed to the machine code as an argument. Models that differ only
in those values therefore share one compilation, and cached code cannot contain stale data.
"""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, is_dataclass
from enum import Enum
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Apply, Constant, Op, Type, Variable
from pytensor.graph.traversal import ancestors
from pytensor.scalar import Add, Mul, ScalarOp, Sub, TrueDiv
from pytensor.tensor.basic import Alloc
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.math import Dot
from pytensor.tensor.subtensor import AdvancedIncSubtensor, AdvancedSubtensor

from conjucheck.backends.pymc.graphs import build_graph_evaluator, partition_graph

# PyTensor's simplifying and stabilising rewrites match these constants, as in log(1 - p) or x ** 2.
_REWRITE_CONSTANTS = (0, 1, -1, 2, 0.5, -0.5, -np.inf)
_LIBRARY_PREFIXES = ("pytensor.", "pymc.")


@dataclass(frozen=True)
class ParameterisedGraph:
    """`outputs` as a function of the vector `point` and of `compute_arguments(*data)`.

    `key` is a hash of the structure. It is None if the graph contains a user-defined Op, because
    the hash cannot detect a change in its code.
    """

    point: Variable
    outputs: list[Variable]
    nodes: list[Apply]
    argument_types: dict[Variable, Type]
    literals: dict[Variable, Any]
    compute_arguments: Callable[..., list[np.ndarray]]
    key: str | None

    def build_graph(self) -> tuple[list[Variable], list[Variable]]:
        """Return the inputs and outputs to compile, built only from what `key` includes."""
        copies = {
            variable: argument_type() for variable, argument_type in self.argument_types.items()
        }
        inputs = [self.point, *copies.values()]
        copies[self.point] = self.point
        for variable, value in self.literals.items():
            is_constant = isinstance(variable, Constant)
            copies[variable] = variable if is_constant else variable.type.make_constant(value)
        for node in self.nodes:
            node_copy = node.op.make_node(*(copies[variable] for variable in node.inputs))
            copies.update(zip(node.outputs, node_copy.outputs, strict=True))
        return inputs, [copies[output] for output in self.outputs]


def parameterise_graph(
    point: Variable,
    outputs: list[Variable],
    data_ancestors: set[Variable],
    data: dict[Variable, np.ndarray],
) -> ParameterisedGraph:
    """Replace the constants of a graph from `promote_graph_dtypes` by arguments.

    `data_ancestors` are the constants that contain data and hyperparameters. `data` has the values
    of the inputs that can be replaced later.
    """
    partition = partition_graph([point], outputs)
    evaluate = build_graph_evaluator(list(data), partition.fixed_variables)
    values = dict(zip(partition.fixed_variables, evaluate(*data.values()), strict=True))
    structural_variables = {
        variable
        for node in partition.dependent_nodes
        for variable in node.inputs
        if variable in values
        and _is_structural(node.op, variable, values[variable], data_ancestors | set(data))
    }

    literals = {
        variable: values[variable]
        for variable in partition.fixed_variables
        if variable in structural_variables
    }
    dtype_sensitive_variables = {
        v for node in partition.dependent_nodes if not _is_arithmetic(node) for v in node.inputs
    }
    argument_types = {
        v: _build_argument_type(v, v in dtype_sensitive_variables)
        for v in partition.fixed_variables
        if v not in literals
    }
    data_dependent_literals = [
        v for v in literals if data and not data.keys().isdisjoint(ancestors([v]))
    ]

    def compute_arguments(*new_data: np.ndarray) -> list[np.ndarray]:
        current_values = (
            dict(zip(partition.fixed_variables, evaluate(*new_data), strict=True))
            if new_data
            else values
        )
        if not all(
            np.array_equal(current_values[variable], values[variable])
            for variable in data_dependent_literals
        ):
            raise StructureChangedError
        return [
            np.array(current_values[variable], argument_type.dtype, order="C")
            for variable, argument_type in argument_types.items()
        ]

    key = _compute_key(point, outputs, partition.dependent_nodes, argument_types, literals)
    return ParameterisedGraph(
        point, outputs, partition.dependent_nodes, argument_types, literals, compute_arguments, key
    )


class StructureChangedError(Exception):
    """New data changed a compile-time constant, such as the length of a slice."""


def _is_structural(op: Op, variable: Variable, value: Any, data_ancestors: set[Variable]) -> bool:
    """Return whether the value is needed at compile time: a shape, axis or formula constant."""
    if not isinstance(variable.type, pt.TensorType):
        return True
    if isinstance(op, Elemwise):
        # PyMC folds some hyperparameters into factors, which then resemble formula constants.
        constants = (-1,) if isinstance(op.scalar_op, Mul) else _REWRITE_CONSTANTS
        is_rewrite_constant = np.size(value) == 1 and np.ravel(value)[0] in constants
        return is_rewrite_constant and data_ancestors.isdisjoint(ancestors([variable]))
    if isinstance(op, Alloc) and np.ndim(value) == 0:
        return bool(value == 1)  # any other length, such as the data size, can be an argument
    is_index_array = isinstance(op, AdvancedSubtensor | AdvancedIncSubtensor) and np.ndim(value) > 0
    is_array_operand = isinstance(op, Blockwise | Dot)
    return "float" not in variable.dtype and not (is_index_array or is_array_operand)


def _is_arithmetic(node: Apply) -> bool:
    """Return whether `node` casts its inputs to float64, so that 2 and 2.5 can share code."""
    is_basic_operation = isinstance(getattr(node.op, "scalar_op", None), Add | Mul | Sub | TrueDiv)
    return (
        is_basic_operation and isinstance(node.op, Elemwise) and node.outputs[0].dtype == "float64"
    )


def _build_argument_type(variable: Variable, keeps_dtype: bool) -> Type:
    dtype = variable.dtype if keeps_dtype else "float64"
    return pt.TensorType(
        dtype, [1 if is_broadcastable else None for is_broadcastable in variable.broadcastable]
    )


class _UnknownCodeError(Exception):
    """The graph contains an object whose code the cache key cannot represent."""


def _compute_key(
    point: Variable,
    outputs: Sequence[Variable],
    nodes: Sequence[Apply],
    argument_types: dict[Variable, Type],
    literals: dict[Variable, Any],
) -> str | None:
    try:
        labels = {point: f"point {point.type.shape}"}
        labels |= {
            v: f"{index} {argument_types[v].dtype} {v.broadcastable}"
            for index, v in enumerate(argument_types)
        }
        labels |= {v: _serialise_value((v.type, value)) for v, value in literals.items()}
        lines = list(labels.values())
        for index, node in enumerate(nodes):
            lines.append(
                f"{_serialise_value(node.op)}{[labels[variable] for variable in node.inputs]}"
            )
            labels |= {output: f"node {index}.{output.index}" for output in node.outputs}
        lines.append(str([labels[output] for output in outputs]))
    except _UnknownCodeError:
        return None
    return hashlib.sha256("\n".join(lines).encode()).hexdigest()


def _serialise_value(value: Any) -> str:
    """Return text that differs whenever the machine code for `value` would."""
    type_name = f"{type(value).__module__}.{type(value).__qualname__}"
    if value is None or isinstance(value, str | bool | int | float | np.generic | np.dtype):
        return repr(value)
    if isinstance(value, np.ndarray):
        return f"{value.dtype}{value.shape}{value.tobytes().hex()}"
    if isinstance(value, slice):
        return "slice" + _serialise_value((value.start, value.stop, value.step))
    if isinstance(value, tuple | list):
        return f"({','.join(map(_serialise_value, value))})"
    if hasattr(value, "items"):
        return _serialise_value(sorted(value.items()))
    if isinstance(value, type) and issubclass(value, Exception):
        return value.__qualname__
    if not type_name.startswith(_LIBRARY_PREFIXES) or hasattr(value, "fgraph"):
        raise _UnknownCodeError
    if isinstance(value, Enum):
        return f"{type_name}.{value.name}"
    if is_dataclass(value):
        return type_name + _serialise_value([getattr(value, field.name) for field in fields(value)])
    if isinstance(value, Type | ScalarOp):
        return f"{type_name}:{value}"
    if isinstance(value, Op) and hasattr(value, "__props__"):
        return type_name + _serialise_value([getattr(value, name) for name in value.__props__])
    raise _UnknownCodeError
