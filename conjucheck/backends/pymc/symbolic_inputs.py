"""The inputs of a PyMC model's expression graph, and the names that are generated for literals."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Variable

from conjucheck.backends.expression_graph import (
    Dimension,
    Input,
    InputKind,
    MatrixStructure,
    Node,
    Operation,
)
from conjucheck.backends.protocol import Values
from conjucheck.backends.pymc.dtype_promotion import promote_graph_dtypes
from conjucheck.backends.pymc.graphs import build_graph_evaluator

_COUNT_LABELS = {"n", "N", "k", "nu"}
_LOCATION_LABELS = {"mu", "loc"}
_BOUND_LABELS = {"lower", "upper"}
_MATRIX_STEMS = {
    MatrixStructure.GENERAL: "x",
    MatrixStructure.SYMMETRIC: "C",
    MatrixStructure.LOWER_TRIANGULAR: "L",
}


@dataclass(frozen=True)
class Role:
    """The use of an expression, which determines the name of a literal in it."""

    variable_name: str
    label: str
    is_whole_parameter: bool = False
    structure: MatrixStructure = MatrixStructure.GENERAL

    def get_operand_role(self, label: str | None = None) -> Role:
        return replace(self, label=label or self.label, is_whole_parameter=False)


@dataclass(frozen=True)
class InputSource:
    """The PyTensor variable of an input, and the function from the input to that variable."""

    variable: Variable
    expand: Callable[[Variable], Variable] = lambda value: value


def evaluate_variable(variable: Variable, values: dict[Variable, np.ndarray]) -> np.ndarray:
    """Return the value of `variable`, with the keys of `values` replaced."""
    copies = {key: pt.constant(np.asarray(value)) for key, value in values.items()}
    return np.asarray(
        build_graph_evaluator([], promote_graph_dtypes([variable], copies=copies))()[0]
    )


class InputTable:
    def __init__(self, model: pm.Model, name_literals: bool) -> None:
        self.sources: dict[Input, InputSource] = {}
        self._name_literals = name_literals
        self._names = set(model.named_vars)
        self._free_names = {rv.name for rv in model.free_RVs}

    def generate_name(self, stem: str) -> str:
        name, count = stem, 1
        while name in self._names:
            count += 1
            name = f"{stem}{count}"
        self._names.add(name)
        return name

    def add_input(self, name: str, kind: InputKind, value: np.ndarray, source: InputSource) -> Node:
        is_integer = value.dtype.kind in "iub"
        value = value if value.dtype == bool else value.astype(np.int64 if is_integer else float)
        axes = tuple(Dimension(length) for length in value.shape)
        entry = Input(name, kind, value, axes, is_integer=is_integer)
        self.sources[entry] = source
        return Node(Operation.INPUT, axes, attribute=entry)

    def add_derived_input(self, name: str, variable: Variable, parents: list[Input]) -> Node:
        """Add an input for an expression of `parents` that has no symbolic counterpart."""

        def compute_value(values: Values) -> np.ndarray:
            replacements = {
                self.sources[parent].variable: values[parent.name] for parent in parents
            }
            return evaluate_variable(variable, replacements)

        value = evaluate_variable(variable, {})
        node = self.add_input(name, InputKind.DERIVED, value, InputSource(variable))
        node.attribute.compute_value = compute_value
        # A wrong guess only prevents resizing, which is tested before it is used.
        for parent in parents:
            for axis, parent_axis in zip(node.axes[:1], parent.axes[:1], strict=False):
                if axis and parent_axis and axis.length == parent_axis.length:
                    axis.merge_with(parent_axis)
        return node

    def add_literal(self, variable: Variable, value: np.ndarray, role: Role) -> Node:
        """Return a number, or an input with a generated name."""
        name = f"{role.label}_{role.variable_name}"
        if role.structure is not MatrixStructure.GENERAL and _is_scaled_identity(value):
            dimension, size = Dimension(len(value), is_fixed=True), len(value)
            identity = Node(Operation.IDENTITY_MATRIX, (dimension, dimension))
            if value[0, 0] == 1:
                return identity
            source = InputSource(variable, lambda scale: scale * np.eye(size))
            scale = self._add_scalar(name, float(value[0, 0]), source, self._can_name(role))
            return Node(Operation.ELEMENTWISE, identity.axes, (scale, identity), "mul")
        if not value.ndim:
            number = float(value)
            if role.is_whole_parameter:
                is_named = number != 0 and role.label not in _BOUND_LABELS
            else:
                is_named = role.label != "exponent" and not _is_structural(number)
            is_count = role.label in _COUNT_LABELS and value.dtype.kind in "iu"
            is_named &= self._can_name(role)
            return self._add_scalar(
                name, int(number) if is_count else number, InputSource(variable), is_named
            )
        if value.size and (not value.any() or ((value == 1).all() and role.label == "c")):
            axes = tuple(Dimension(length, is_fixed=True) for length in value.shape)
            return Node(Operation.NUMBER, axes, attribute=float(value.flat[0]))
        if role.label == "X" and "X" not in self._names:
            name = "X"
        elif role.label == "c":
            stem = _MATRIX_STEMS[role.structure] if value.ndim == 2 else "x"
            name = f"{stem}_{role.variable_name}"
        is_real = role.is_whole_parameter and role.label not in _COUNT_LABELS
        value = value.astype(float) if is_real else value
        return self.add_input(
            self.generate_name(name), InputKind.LITERAL, value, InputSource(variable)
        )

    def _can_name(self, role: Role) -> bool:
        is_prior_parameter = role.is_whole_parameter and role.variable_name in self._free_names
        return self._name_literals or is_prior_parameter

    def _add_scalar(self, name: str, number: float, source: InputSource, is_named: bool) -> Node:
        if not (is_named and np.isfinite(number)):
            return Node(Operation.NUMBER, attribute=float(number))
        return self.add_input(self.generate_name(name), InputKind.LITERAL, np.array(number), source)


def _is_structural(number: float) -> bool:
    """Return whether `number` is likely to be part of a formula, as 1, 2, 1/2 and 2 pi are."""
    multiples = (2 * number, 2 * number / np.pi)
    return any(abs(multiple - round(multiple, 0)) < 1e-15 for multiple in multiples) and (
        number == 0 or abs(number) >= 0.5
    )


def _is_scaled_identity(value: np.ndarray) -> bool:
    if value.ndim != 2 or not value.size:
        return False
    return np.array_equal(value, value[0, 0] * np.eye(len(value))) and bool(value[0, 0])


def mark_parameter(entry: Input, label: str) -> None:
    """Record the constraints of a parameter that its data type does not show."""
    entry.is_location |= label in _LOCATION_LABELS
    # `pm.Data` stores a Python integer as a float.
    if label in _COUNT_LABELS - {"nu"}:
        entry.is_integer |= np.array_equal(entry.value, np.round(entry.value))


def mark_structure(entry: Input, structure: MatrixStructure) -> None:
    """Record that `entry` is used in a matrix with `structure`, if its value has that structure."""
    value = entry.value
    if value.ndim != 2 or not value.size or len(value) != value.shape[1] or entry.is_integer:
        return
    if structure is MatrixStructure.SYMMETRIC:
        has_structure = np.allclose(value, value.T, rtol=1e-9, atol=1e-12 * np.abs(value).max())
    else:
        has_structure = not np.triu(value, 1).any()
    if has_structure and (np.diag(value) > 0).all() and entry.structure is MatrixStructure.GENERAL:
        entry.structure = structure
