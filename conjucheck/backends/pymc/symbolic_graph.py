"""Conversion of the PyTensor expressions in a model to the nodes of an expression graph."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import pymc as pm
from pytensor.compile import SharedVariable
from pytensor.graph import Apply, Constant, Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorType
from pytensor.tensor.subtensor import unflatten_index_variables

from conjucheck.backends.expression_graph import (
    Axes,
    Dimension,
    InputKind,
    MatrixStructure,
    Node,
    Operation,
    broadcast_axes,
)
from conjucheck.backends.pymc.symbolic_inputs import (
    InputSource,
    InputTable,
    Role,
    evaluate_variable,
    mark_parameter,
    mark_structure,
)
from conjucheck.errors import InputError

IDENTITY_OPERATIONS = {
    "ViewOp",
    "identity",
    "SpecifyShape",
    "CheckParameterValue",
    "Assert",
    "ScalarFromTensor",
    "TensorFromScalar",
}
_ELEMENTWISE_NAMES = {
    *("add", "sub", "mul", "truediv", "neg", "reciprocal", "pow", "sqr", "sqrt", "abs", "sign"),
    *("exp", "expm1", "log", "log1p", "log1mexp", "softplus", "sigmoid", "gammaln", "xlogy"),
    *("cos", "sin", "tanh", "erf", "erfc", "i0", "maximum", "minimum", "switch"),
    *("eq", "neq", "lt", "le", "gt", "ge", "and", "or", "invert"),
}
# The names of the parameters that PyMC inverts to obtain those of its random variables.
_INVERSE_LABELS = {"scale": "beta", "mu": "lam", "sigma": "tau", "cov": "tau"}
_MATMUL_NAMES = ("Dot", "Matmul")


class _UnsupportedError(Exception):
    """The operation has no counterpart in an expression graph."""


def get_operation_name(variable: Variable) -> str:
    """Return the class name of the variable's Op, in lower case if it is elementwise."""
    if variable.owner is None:
        return ""
    op = variable.owner.op
    if hasattr(op, "scalar_op") and not hasattr(op, "axis"):
        return type(op.scalar_op).__name__.lower()
    return type(getattr(op, "core_op", op)).__name__


class GraphReader:
    def __init__(self, model: pm.Model, point: Mapping[str, np.ndarray], table: InputTable) -> None:
        self.model, self.table = model, table
        self._point = {rv: point[rv.name].astype(rv.dtype) for rv in model.free_RVs}
        self._nodes: dict[Variable, Node] = {}
        self._get_leaves = cache(self._find_leaves)
        for rv, value in self._point.items():
            axes = tuple(Dimension(length, is_fixed=True) for length in value.shape)
            self._nodes[rv] = Node(Operation.VARIABLE, axes, attribute=rv.name)
        for rv in model.observed_RVs:
            self._nodes[rv] = self._read_observations(rv)

    def _find_leaves(self, variable: Variable) -> frozenset[Variable]:
        """Return the random and shared variables on which `variable` depends."""
        stops = set(self.model.basic_RVs)
        return frozenset(
            leaf
            for leaf in ancestors([variable], blockers=stops)
            if leaf in stops
            or (isinstance(leaf, SharedVariable) and isinstance(leaf.type, TensorType))
        )

    def _read_observations(self, rv: Variable) -> Node:
        value = self.model.rvs_to_values[rv]
        while get_operation_name(value) == "cast":
            (value,) = value.owner.inputs
        if isinstance(value, SharedVariable):
            node = self.read_variable(value, Role(rv.name, "data"))
            node.attribute.kind = InputKind.OBSERVED
            node.attribute.aliases.append(rv.name)
        elif self._get_leaves(value):
            node = self._read_derived_input(value, rv.name)
        else:
            data = self._evaluate(value).astype(float if "float" in rv.dtype else np.int64)
            node = self.table.add_input(rv.name, InputKind.OBSERVED, data, InputSource(value))
        node.attribute.is_integer |= "float" not in rv.dtype
        return node

    def _evaluate(self, variable: Variable) -> np.ndarray:
        if isinstance(variable, Constant):
            return np.asarray(variable.data)
        return evaluate_variable(variable, self._point)

    def read_variable(self, variable: Variable, role: Role) -> Node:
        if not isinstance(variable.type, TensorType) and variable.owner is None:
            variable = pm.math.constant(variable.data)
        if variable not in self._nodes:
            self._nodes[variable] = self._build_node(variable, role)
        node = self._nodes[variable]
        if node.operation is Operation.INPUT and role.structure is not MatrixStructure.GENERAL:
            mark_structure(node.attribute, role.structure)
        if node.operation is Operation.INPUT and role.is_whole_parameter:
            mark_parameter(node.attribute, role.label)
        return node

    def _build_node(self, variable: Variable, role: Role) -> Node:
        if isinstance(variable, SharedVariable):
            name = variable.name or self.table.generate_name(f"{role.label}_{role.variable_name}")
            value = np.asarray(variable.get_value())
            return self.table.add_input(name, InputKind.DATA, value, InputSource(variable))
        if variable.owner is None:
            return self.table.add_literal(variable, self._evaluate(variable), role)
        leaves = self._get_leaves(variable)
        is_data = leaves.isdisjoint(self.model.basic_RVs)
        if leaves and is_data and variable.ndim > 1 and variable in self.model.deterministics:
            return self._read_derived_input(variable, variable.name)
        try:
            return self._read_operation(variable, role, is_constant=not leaves)
        except _UnsupportedError:
            pass
        if not leaves:
            return self.table.add_literal(variable, self._evaluate(variable), role)
        if is_data:
            stem = _format_slice(variable) or (
                "X" if role.label == "X" else f"x_{role.variable_name}"
            )
            return self._read_derived_input(
                variable, variable.name or self.table.generate_name(stem)
            )
        operands = tuple(self.read_variable(leaf, role) for leaf in sorted(leaves, key=str))
        axes = tuple(Dimension(length) for length in self._evaluate(variable).shape)
        description = f"the operation {get_operation_name(variable)} on a free variable"
        return Node(Operation.UNSUPPORTED, axes, operands, description)

    def _read_derived_input(self, variable: Variable, name: str) -> Node:
        leaves = sorted(self._get_leaves(variable), key=str)
        if not all(isinstance(leaf, SharedVariable) for leaf in leaves):
            raise InputError(f"The data of {name!r} depend on a random variable.")
        parents = [self.read_variable(leaf, Role(name, "data")).attribute for leaf in leaves]
        return self.table.add_derived_input(name, variable, parents)

    def _read_operation(self, variable: Variable, role: Role, *, is_constant: bool) -> Node:
        name, apply = get_operation_name(variable), variable.owner
        inverse_role = replace(role, label=_INVERSE_LABELS.get(role.label, role.label))
        operand_role = role if is_constant else role.get_operand_role("c")
        if name in IDENTITY_OPERATIONS:
            return self.read_variable(apply.inputs[0], role)
        if name == "mul" and (node := self._read_sign_guard(apply, role, inverse_role)):
            return node
        match name:
            case "cast":
                node = self.read_variable(apply.inputs[0], role)
                if "int" in variable.dtype and "float" in apply.inputs[0].dtype:
                    if node.operation is not Operation.INPUT:
                        raise _UnsupportedError
                    node.attribute.is_integer = True
                return node
            case "SpecifyAssumptions":
                structure = MatrixStructure.LOWER_TRIANGULAR
                return self.read_variable(
                    apply.inputs[0], replace(role, label="chol", structure=structure)
                )
            case "DimShuffle":
                operand = self.read_variable(apply.inputs[0], role)
                order = tuple(None if axis == "x" else axis for axis in apply.op.new_order)
                axes = tuple(None if axis is None else operand.axes[axis] for axis in order)
                return Node(Operation.TRANSPOSE, axes, (operand,), order)
            case "second" | "Alloc":
                return self._read_broadcast(variable, role)
            case "reciprocal":
                operand = self.read_variable(apply.inputs[0], inverse_role)
                return Node(Operation.ELEMENTWISE, operand.axes, (operand,), name)
            case "MatrixInverse" | "Cholesky":
                if not getattr(getattr(apply.op, "core_op", apply.op), "lower", True):
                    raise _UnsupportedError
                operand_role = role if name == "Cholesky" else inverse_role
                if name == "Cholesky":
                    operand_role = replace(role, structure=MatrixStructure.SYMMETRIC)
                operand = self.read_variable(apply.inputs[0], operand_role)
                (axis,) = broadcast_axes(operand.axes[-2:-1], operand.axes[-1:])
                operation = Operation.CHOLESKY if name == "Cholesky" else Operation.INVERSE
                return Node(operation, (*operand.axes[:-2], axis, axis), (operand,))
            case _ if name in _MATMUL_NAMES:
                return self._read_product(
                    apply, role if is_constant else role.get_operand_role("X")
                )
            case "Eye" if variable.ndim == 2:
                return self._read_identity(variable, role)
            case "ARange" if np.array_equal(value := self._evaluate(variable), range(value.size)):
                return Node(Operation.RANGE, (self._read_dimension(apply.inputs[1], role),))
        if is_constant:
            raise _UnsupportedError
        if name in _ELEMENTWISE_NAMES:
            labels = ("c", "exponent") if name == "pow" else ("c",) * len(apply.inputs)
            operands = tuple(
                self.read_variable(operand, role.get_operand_role(label))
                for operand, label in zip(apply.inputs, labels, strict=True)
            )
            if name == "switch":  # data that are a condition must remain 0 or 1
                _mark_index_bound(operands[0], 2)
            axes = broadcast_axes(*(operand.axes for operand in operands))
            return Node(Operation.ELEMENTWISE, axes, operands, name)
        return self._read_array_operation(variable, operand_role)

    def _read_array_operation(self, variable: Variable, role: Role) -> Node:
        apply = variable.owner
        is_data = self._get_leaves(variable).isdisjoint(self.model.basic_RVs)
        match get_operation_name(variable):
            case "Sum":
                operand = self.read_variable(apply.inputs[0], role)
                summed = range(len(operand.axes)) if apply.op.axis is None else apply.op.axis
                axes = tuple(axis for k, axis in enumerate(operand.axes) if k not in summed)
                return Node(Operation.SUM, axes, (operand,), tuple(summed))
            case "Subtensor" if not variable.ndim and (
                source := _get_shape_source(apply.inputs[0])
            ):
                array = self.read_variable(source.inputs[0], role)
                return self._build_size(array.axes[int(self._evaluate(apply.inputs[1]))])
            case "Reshape" if not is_data:
                return self._read_reshape(variable, role)
            case "Shape_i":
                return self._build_size(self.read_variable(apply.inputs[0], role).axes[apply.op.i])
            case "Subtensor" | "AdvancedSubtensor":
                return self._read_index(apply, role, is_data=is_data)
            case "AllocDiag" if variable.ndim == 2 and not apply.op.offset:
                operand = self.read_variable(apply.inputs[0], role)
                return Node(Operation.DIAGONAL_MATRIX, operand.axes * 2, (operand,))
            case "MakeVector" if not is_data:
                operands = tuple(self.read_variable(entry, role) for entry in apply.inputs)
                return Node(Operation.STACK, (Dimension(len(operands), is_fixed=True),), operands)
        raise _UnsupportedError

    def _read_reshape(self, variable: Variable, role: Role) -> Node:
        """Read a reshape that only adds or removes axes of length 1."""
        operand, shape = (
            self.read_variable(variable.owner.inputs[0], role),
            self._evaluate(variable).shape,
        )
        lengths = {
            k: axis.length for k, axis in enumerate(operand.axes) if axis and axis.length != 1
        }
        if [length for length in shape if length != 1] != list(lengths.values()):
            raise _UnsupportedError
        for axis in filter(None, operand.axes):
            if axis.length == 1:
                axis.fix_length()
        positions = iter(lengths)
        order = tuple(None if length == 1 else next(positions) for length in shape)
        axes = tuple(None if position is None else operand.axes[position] for position in order)
        return Node(Operation.TRANSPOSE, axes, (operand,), order)

    def _read_sign_guard(self, apply: Apply, role: Role, inverse_role: Role) -> Node | None:
        """Remove the factor sign(x), with which PyMC makes a parameter invalid when x < 0."""
        if len(apply.inputs) != 2 or get_operation_name(apply.inputs[1]) != "sign":
            return None
        if not role.is_whole_parameter:
            return None
        factor = apply.inputs[0]
        if get_operation_name(factor) != "pow":
            return self.read_variable(factor, role)
        base, exponent = factor.owner.inputs
        if get_operation_name(base) != "abs":
            return self.read_variable(factor, role)
        operands = (
            self.read_variable(base.owner.inputs[0], inverse_role),
            self.read_variable(exponent, role.get_operand_role("exponent")),
        )
        return Node(Operation.ELEMENTWISE, operands[0].axes, operands, "pow")

    def _read_broadcast(self, variable: Variable, role: Role) -> Node:
        inputs, shape_role = variable.owner.inputs, role.get_operand_role("c")
        if get_operation_name(variable) == "second":
            operand = self.read_variable(inputs[1], role)
            axes = self._read_template_axes(inputs[0], shape_role)
        else:
            operand = self.read_variable(inputs[0], role)
            axes = tuple(self._read_dimension(length, shape_role) for length in inputs[1:])
        return Node(Operation.BROADCAST, broadcast_axes(operand.axes, axes), (operand,))

    def _read_template_axes(self, template: Variable, role: Role) -> Axes:
        """Return the axes of an array whose values are unused, without naming its literals."""
        if self._get_leaves(template) and get_operation_name(template) != "Subtensor":
            return self.read_variable(template, role).axes
        pairs = zip(self._evaluate(template).shape, template.broadcastable, strict=True)
        return tuple(None if is_unit else Dimension(length) for length, is_unit in pairs)

    def _read_dimension(self, length: Variable, role: Role) -> Dimension:
        if self._get_leaves(length):
            node = self.read_variable(length, role.get_operand_role("c"))
            if node.operation is Operation.SIZE:
                return node.attribute
        return Dimension(int(self._evaluate(length)), is_fixed=True)

    def _build_size(self, axis: Dimension | None) -> Node:
        if axis is None:
            return Node(Operation.NUMBER, attribute=1.0)
        return Node(Operation.SIZE, attribute=axis)

    def _read_identity(self, variable: Variable, role: Role) -> Node:
        value = self._evaluate(variable)
        if not np.array_equal(value, np.eye(len(value))):
            raise _UnsupportedError
        dimension = self._read_dimension(variable.owner.inputs[0], role)
        return Node(Operation.IDENTITY_MATRIX, (dimension, dimension))

    def _read_product(self, apply: Apply, role: Role) -> Node:
        left, right = (self.read_variable(operand, role) for operand in apply.inputs)
        if min(len(left.axes), len(right.axes)) < 2:
            raise _UnsupportedError
        broadcast_axes(left.axes[-1:], right.axes[-2:-1])
        batch_axes = broadcast_axes(left.axes[:-2], right.axes[:-2])
        return Node(Operation.MATMUL, (*batch_axes, left.axes[-2], right.axes[-1]), (left, right))

    def _read_index(self, apply: Apply, role: Role, *, is_data: bool) -> Node:
        indices: list[Any] = list(unflatten_index_variables(apply.inputs[1:], apply.op.idx_list))
        operand = self.read_variable(apply.inputs[0], role)
        indices += [slice(None)] * (len(operand.axes) - len(indices))
        selectors = [
            self._read_selector(index, axis, role)
            for index, axis in zip(indices, operand.axes, strict=True)
        ]
        if is_data and any(isinstance(selector, range) for selector in selectors):
            raise _UnsupportedError
        positions = [k for k, selector in enumerate(selectors) if isinstance(selector, Node)]
        if positions and positions[-1] - positions[0] >= len(positions):
            raise _UnsupportedError  # NumPy moves the axes of separated array indices
        axes: list[Dimension | None] = []
        for position, (selector, axis) in enumerate(zip(selectors, operand.axes, strict=True)):
            if selector is not None and axis is not None:
                axis.fix_length()
            if selector is None:
                axes.append(axis)
            elif isinstance(selector, range):
                axes.append(Dimension(len(selector), is_fixed=True))
            elif position == positions[0]:
                axes += broadcast_axes(*(selectors[k].axes for k in positions))  # type: ignore[union-attr]
        return Node(Operation.INDEX, tuple(axes), (operand,), tuple(selectors))

    def _read_selector(self, index: Any, axis: Dimension | None, role: Role) -> Node | range | None:
        length = 1 if axis is None else axis.length
        if isinstance(index, slice):
            bounds = (index.start, index.stop, index.step)
            if all(bound is None for bound in bounds):
                return None
            if any(
                bound is not None and bound.owner and self._is_random(bound) for bound in bounds
            ):
                raise _UnsupportedError
            return range(length)[
                slice(*(b if b is None else int(self._evaluate(b)) for b in bounds))
            ]
        if index.dtype == "bool":
            raise _UnsupportedError
        if not index.ndim and not self._get_leaves(index):
            return Node(Operation.NUMBER, attribute=float(int(self._evaluate(index)) % length))
        node = self.read_variable(index, Role(role.variable_name, "index"))
        _mark_index_bound(node, length)
        return node

    def _is_random(self, variable: Variable) -> bool:
        return not self._get_leaves(variable).isdisjoint(self.model.free_RVs)


def _mark_index_bound(node: Node, bound: int) -> None:
    while node.operation is Operation.TRANSPOSE:
        (node,) = node.operands
    if node.operation is Operation.INPUT:
        entry = node.attribute
        entry.index_bound = min(bound, entry.index_bound or bound)
        if entry.kind is InputKind.LITERAL and entry.is_integer:  # formulas count from the start
            entry.value = np.where(entry.value < 0, entry.value + bound, entry.value)


def _get_shape_source(variable: Variable) -> Apply | None:
    """Return the application of Shape that computes `variable`, if there is one."""
    while get_operation_name(variable) == "cast":
        (variable,) = variable.owner.inputs
    return variable.owner if get_operation_name(variable) == "Shape" else None


def _format_slice(variable: Variable) -> str | None:
    """Return a name such as "y[:-1]" for a constant slice of a named array, or None."""
    if get_operation_name(variable) != "Subtensor" or not variable.owner.inputs[0].name:
        return None
    array, *arguments = variable.owner.inputs
    if not all(isinstance(argument, Constant) for argument in arguments):
        return None
    indices = unflatten_index_variables(
        [str(a.data) for a in arguments], variable.owner.op.idx_list
    )
    parts = [
        ":".join([index.start or "", index.stop or "", *filter(None, [index.step])])
        if isinstance(index, slice)
        else index
        for index in indices
    ]
    return f"{array.name}[{', '.join(parts)}]"
