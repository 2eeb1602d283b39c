"""The log density of each variable of a PyMC model, as a term of an expression graph.

A univariate density is read from the graph of PyMC's own `logp`, so every distribution is covered,
including censored, truncated and custom ones.
"""

import inspect
import warnings
from collections.abc import Iterator
from dataclasses import replace
from functools import cache

import numpy as np
import pymc as pm
from pymc.distributions.distribution import SymbolicRandomVariable
from pytensor.graph import Apply, Constant, Variable
from pytensor.tensor import TensorType
from pytensor.tensor.random.op import RandomVariable

from conjucheck.backends.expression_graph import (
    DensityKind,
    DensityTerm,
    MatrixStructure,
    Node,
    Operation,
    broadcast_axes,
)
from conjucheck.backends.pymc.symbolic_graph import (
    IDENTITY_OPERATIONS,
    GraphReader,
    get_operation_name,
)
from conjucheck.backends.pymc.symbolic_inputs import Role

_MULTIVARIATE_DENSITIES = {
    "MvNormalRV": (DensityKind.MULTIVARIATE_NORMAL, ("mu", "cov")),
    "WishartRV": (DensityKind.WISHART, ("nu", "V")),
    "DirichletRV": (DensityKind.DIRICHLET, ("a",)),
    "CategoricalRV": (DensityKind.CATEGORICAL, ("p",)),
    "MultinomialRV": (DensityKind.MULTINOMIAL, ("n", "p")),
}
_IMPROPER_NAMES = ("FlatRV", "HalfFlatRV")
# PyMC switches to a limiting density when a parameter exceeds a threshold such as 1e10.
_MIN_LIMIT_THRESHOLD = 1e9


def is_random_variable(variable: Variable) -> bool:
    op = variable.owner and variable.owner.op
    return isinstance(op, RandomVariable | SymbolicRandomVariable) and isinstance(
        variable.type, TensorType
    )


def get_size_input(apply: Apply) -> Variable | None:
    """Return the input that gives a random variable's batch shape, if it has one."""
    if isinstance(apply.op, RandomVariable):
        return apply.op.size_param(apply)
    signature = apply.op.extended_signature or ""
    return apply.op.size_param(apply) if "[size]" in signature else None


def _get_parameters(apply: Apply) -> list[Variable]:
    if hasattr(apply.op, "base_rv_op"):  # a truncated variable has no signature
        return list(apply.inputs[2:])
    size = get_size_input(apply)
    return [v for v in apply.inputs if isinstance(v.type, TensorType) and v is not size]


def read_potential(reader: GraphReader, potential: Variable) -> DensityTerm:
    inequalities: list[tuple[Node, Node]] = []
    node = _remove_guards(reader.read_variable(potential, Role(potential.name, "c")), inequalities)
    return DensityTerm(potential.name, DensityKind.ELEMENTWISE, None, (node,), tuple(inequalities))


def read_density(reader: GraphReader, rv: Variable) -> DensityTerm:
    value, family_name = reader.read_variable(rv, Role(rv.name, "value")), get_operation_name(rv)
    if family_name in _MULTIVARIATE_DENSITIES:
        return _read_multivariate_density(reader, rv, value)
    template = _DensityTemplate(reader, rv, value)
    node = template.read_log_density()
    return DensityTerm(
        rv.name,
        DensityKind.ELEMENTWISE,
        value,
        (Node(Operation.BROADCAST, broadcast_axes(value.axes, node.axes), (node,)),),
        tuple(template.inequalities),
        is_improper=family_name in _IMPROPER_NAMES,
    )


def _read_multivariate_density(reader: GraphReader, rv: Variable, value: Node) -> DensityTerm:
    kind, labels = _MULTIVARIATE_DENSITIES[get_operation_name(rv)]
    parameters = []
    for variable, label in zip(_get_parameters(rv.owner), labels, strict=True):
        role = Role(rv.name, label, is_whole_parameter=True)
        if label == "cov":
            role = replace(role, structure=MatrixStructure.SYMMETRIC)
        elif label == "V":
            role = replace(role, structure=MatrixStructure.LOWER_TRIANGULAR)
        parameters.append(reader.read_variable(variable, role))
    first_axes, last_axes = parameters[0].axes, parameters[-1].axes
    if last_axes[-1] is not None:
        last_axes[-1].fix_length()
    match kind:
        case DensityKind.MULTIVARIATE_NORMAL:
            broadcast_axes(value.axes, first_axes, last_axes[:-1], last_axes[-1:])
        case DensityKind.WISHART:
            broadcast_axes(value.axes, last_axes, (*first_axes, last_axes[-1], last_axes[-2]))
        case DensityKind.CATEGORICAL:
            broadcast_axes(value.axes, last_axes[:-1])
            if value.operation is Operation.INPUT and last_axes[-1] is not None:
                value.attribute.index_bound = last_axes[-1].length
        case DensityKind.MULTINOMIAL:
            broadcast_axes(value.axes, last_axes, (*first_axes, None))
        case DensityKind.DIRICHLET:
            broadcast_axes(value.axes, last_axes)
    return DensityTerm(rv.name, kind, value, tuple(parameters))


def _get_parameter_labels(apply: Apply, count: int) -> list[str]:
    op = getattr(apply.op, "base_rv_op", apply.op)
    labels = ["dist", "lower", "upper"] if get_operation_name(apply.out) == "CensoredRV" else []
    for family in vars(pm.distributions).values():
        members = getattr(family, "__dict__", {})
        if members.get("rv_type") is type(op) and "logp" in members:
            labels = list(inspect.signature(family.logp).parameters)[1:]
    labels += ["lower", "upper"] * (op is not apply.op)
    return labels if len(labels) == count else ["c"] * count


class _DensityTemplate:
    """The graph of `logp` for placeholder parameters, which stand for the model's expressions."""

    def __init__(self, reader: GraphReader, rv: Variable, value: Node) -> None:
        self.inequalities: list[tuple[Node, Node]] = []
        self._reader, self._name, self._value = reader, rv.name, rv.type()
        self._nodes: dict[Variable, Node] = {self._value: value}
        self._distribution = self._replace_parameters(rv)
        family_name = f"the {get_operation_name(rv).removesuffix('RV')} density"
        operands = tuple(self._nodes.values())
        self._unsupported_node = Node(Operation.UNSUPPORTED, (), operands, family_name)

    def _replace_parameters(self, rv: Variable) -> Variable:
        apply, replacements = rv.owner, {}
        parameters = _get_parameters(apply)
        labels = _get_parameter_labels(apply, len(parameters))
        for parameter, label in zip(parameters, labels, strict=True):
            if is_random_variable(parameter) and parameter not in self._reader.model.basic_RVs:
                replacements[parameter] = self._replace_parameters(parameter)
                continue
            role = Role(self._name, label, is_whole_parameter=True)
            node = self._reader.read_variable(parameter, role)
            # `logp` omits the terms of an infinite bound only if that is a constant.
            if (number := _get_number(node)) is None or np.isfinite(number):
                replacements[parameter] = parameter.type()
                self._nodes[replacements[parameter]] = node
        inputs = [replacements.get(variable, variable) for variable in apply.inputs]
        return apply.clone_with_new_inputs(inputs).outputs[rv.index]

    def read_log_density(self) -> Node:
        if getattr(self._distribution.owner.op, "ndim_supp", 0):
            return self._unsupported_node
        try:
            with warnings.catch_warnings(action="ignore"):
                graph = pm.logp(self._distribution, self._value, warn_rvs=False)
        except Exception:  # a custom distribution runs the user's code
            return self._unsupported_node
        return self._read_variable(graph)

    def _read_variable(self, variable: Variable) -> Node:
        if variable not in self._nodes:
            self._nodes[variable] = self._build_node(variable)
        return self._nodes[variable]

    def _build_node(self, variable: Variable) -> Node:
        if isinstance(variable, Constant) and np.size(variable.data) == 1:
            return Node(Operation.NUMBER, attribute=float(np.ravel(variable.data)[0]))
        if variable.owner is None:
            return self._reader.read_variable(variable, Role(self._name, "c"))
        name, inputs = get_operation_name(variable), variable.owner.inputs
        if name in IDENTITY_OPERATIONS or name in ("Alloc", "cast"):
            return self._read_variable(inputs[0])
        if name == "second":
            return self._read_variable(inputs[1])
        if name == "DimShuffle" and variable.owner.op.is_left_expand_dims:
            return self._read_variable(inputs[0])
        if name == "Sum" and not variable.ndim:  # a custom `logp` may return the total
            return self._read_variable(inputs[0])
        if not name.islower():
            return self._unsupported_node
        operands = tuple(map(self._read_variable, inputs))
        if name == "switch" and (branch := _select_generic_branch(operands, self.inequalities)):
            return branch
        axes = broadcast_axes(*(operand.axes for operand in operands))
        return Node(Operation.ELEMENTWISE, axes, operands, name)


def _remove_guards(root: Node, inequalities: list[tuple[Node, Node]]) -> Node:
    """Return `root` without the guards of `pm.logp`, and without bounds on the support."""

    @cache
    def rewrite_node(node: Node) -> Node:
        if not node.operands:
            return node
        node = replace(node, operands=tuple(map(rewrite_node, node.operands)))
        is_switch = node.operation is Operation.ELEMENTWISE and node.attribute == "switch"
        branch = _select_generic_branch(node.operands, inequalities) if is_switch else None
        return node if branch is None else Node(Operation.BROADCAST, node.axes, (branch,))

    return rewrite_node(root)


def _select_generic_branch(
    operands: tuple[Node, ...], inequalities: list[tuple[Node, Node]]
) -> Node | None:
    """Return the branch of a switch that applies inside the support, unless both do.

    The conditions that define the support are appended to `inequalities`.
    """
    condition, first, second = operands
    comparisons = list(_generate_comparisons(condition))
    if any(node.attribute == "eq" for node in comparisons) and _is_special_value(first):
        return second
    numbers = [_get_number(operand) or 0 for node in comparisons for operand in node.operands]
    if condition.attribute == "gt" and _MIN_LIMIT_THRESHOLD <= max(numbers) < np.inf:
        return second
    for excluded, included, is_required in ((first, second, False), (second, first, True)):
        if _get_number(excluded) == -np.inf:
            inequalities += _generate_inequalities(condition, is_required)
            return included
    return None


def _generate_inequalities(condition: Node, is_true: bool) -> Iterator[tuple[Node, Node]]:
    if condition.attribute == ("and" if is_true else "or"):
        for operand in condition.operands:
            yield from _generate_inequalities(operand, is_true)
    elif condition.attribute in ("lt", "le", "gt", "ge"):
        left, right = condition.operands
        yield (left, right) if (condition.attribute in ("lt", "le")) == is_true else (right, left)


def _get_number(node: Node) -> float | None:
    while node.operation in (Operation.TRANSPOSE, Operation.BROADCAST):
        (node,) = node.operands
    return node.attribute if node.operation is Operation.NUMBER else None


def _generate_comparisons(condition: Node) -> Iterator[Node]:
    if condition.attribute in ("and", "or", "mul") or condition.operation is Operation.TRANSPOSE:
        for operand in condition.operands:
            yield from _generate_comparisons(operand)
    else:
        yield condition


def _is_special_value(node: Node) -> bool:
    """Return whether `node` is a limit at an edge of the support, such as 0 for 0 log 0."""
    if node.operation is Operation.ELEMENTWISE and node.attribute == "switch":
        return all(map(_is_special_value, node.operands[1:]))
    return _get_number(node) in (0, -np.inf, np.inf)
