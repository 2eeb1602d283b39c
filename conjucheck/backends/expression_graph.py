"""A model's log density as a graph of array expressions, independent of the modelling library."""

import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, Protocol

import numpy as np

from conjucheck.backends.density import Points
from conjucheck.backends.protocol import Model, Values
from conjucheck.errors import InputError


class Dimension:
    """An array axis. Axes that must have equal lengths share a `root` (a union-find forest)."""

    def __init__(self, length: int, *, is_fixed: bool = False) -> None:
        self.length = length
        self._is_fixed = is_fixed
        self._parent = self

    @property
    def root(self) -> Dimension:
        dimension = self
        while dimension._parent is not dimension:
            dimension = dimension._parent
        return dimension

    @property
    def is_fixed(self) -> bool:
        """Whether the model's structure determines the length, so that it cannot be varied."""
        return self.root._is_fixed

    def fix_length(self) -> None:
        self.root._is_fixed = True

    def merge_with(self, other: Dimension) -> None:
        self.root._is_fixed |= other.is_fixed
        other.root._parent = self.root


# None is an axis that was inserted for broadcasting.
type Axes = tuple[Dimension | None, ...]


def broadcast_axes(*operands: Axes) -> Axes:
    """Return the axes that NumPy's broadcasting gives, and merge the aligned dimensions."""
    result = []
    for position in range(-max(map(len, operands), default=0), 0):
        aligned = [axes[position] for axes in operands if len(axes) >= -position]
        dimensions = [dimension for dimension in aligned if dimension is not None]
        longest = max(dimensions, key=lambda dimension: dimension.length != 1, default=None)
        for dimension in dimensions:
            if longest is not None and dimension.length == longest.length:
                longest.merge_with(dimension)
            else:
                dimension.fix_length()
        result.append(longest)
    return tuple(result)


class InputKind(Enum):
    DATA = auto()  # named by the user
    OBSERVED = auto()
    LITERAL = auto()  # a constant with a generated name
    DERIVED = auto()  # a function of other inputs
    UNUSED = auto()  # named by the user, but absent from the log density


class MatrixStructure(Enum):
    GENERAL = auto()
    SYMMETRIC = auto()
    LOWER_TRIANGULAR = auto()


@dataclass(eq=False)
class Input:
    """A hyperparameter or a data array."""

    name: str
    kind: InputKind
    value: np.ndarray
    axes: Axes
    aliases: list[str] = field(default_factory=list)
    is_integer: bool = False
    is_location: bool = False  # a mean, which may have either sign
    structure: MatrixStructure = MatrixStructure.GENERAL
    index_bound: int | None = None  # the length of the axis that the values index
    compute_value: Callable[[Values], np.ndarray] | None = None  # of a derived input


class Operation(Enum):
    """The comment gives the meaning of `Node.attribute`."""

    NUMBER = auto()  # the value of every entry
    INPUT = auto()  # the Input
    VARIABLE = auto()  # the name of a free variable
    ELEMENTWISE = auto()  # the function's name
    BROADCAST = auto()
    TRANSPOSE = auto()  # for each output axis, the operand's axis or None
    SUM = auto()  # the summed axes
    INDEX = auto()  # for each axis of the operand, a Node, a range, or None for the whole axis
    STACK = auto()  # the new axis
    MATMUL = auto()
    INVERSE = auto()
    CHOLESKY = auto()
    DIAGONAL_MATRIX = auto()
    IDENTITY_MATRIX = auto()
    RANGE = auto()
    SIZE = auto()  # the Dimension
    UNSUPPORTED = auto()  # the library's name for the operation


@dataclass(frozen=True, eq=False)
class Node:
    operation: Operation
    axes: Axes = ()
    operands: tuple[Node, ...] = ()
    attribute: Any = None


class DensityKind(Enum):
    ELEMENTWISE = auto()  # `parameters` is the log density of each entry
    MULTIVARIATE_NORMAL = auto()  # mean, covariance
    WISHART = auto()  # degrees of freedom, Cholesky factor of the scale
    DIRICHLET = auto()
    CATEGORICAL = auto()
    MULTINOMIAL = auto()  # trials, probabilities


@dataclass(frozen=True)
class DensityTerm:
    """The log density of one variable, or a potential. It is summed over all axes."""

    name: str
    kind: DensityKind
    value: Node | None
    parameters: tuple[Node, ...]
    inequalities: tuple[tuple[Node, Node], ...] = ()  # (smaller, larger) throughout the support
    is_improper: bool = False


@dataclass(frozen=True)
class ModelInstance:
    """The same model at other inputs. It is valid until the next instance is generated."""

    model: Model
    values: Values


class ExpressionGraph(Protocol):
    @property
    def inputs(self) -> Sequence[Input]: ...

    @property
    def variables(self) -> Mapping[str, Axes]:
        """The free variables, parents first."""

    @property
    def terms(self) -> Sequence[DensityTerm]: ...

    @property
    def model_names(self) -> Collection[str]:
        """The names that the user defined."""

    @property
    def has_scalar_literals(self) -> bool:
        """Whether a number in the model was given a name."""

    def generate_instances(
        self, count: int, rng: np.random.Generator, fixed_names: Collection[str] = ()
    ) -> Iterator[ModelInstance]:
        """Yield the model at generated sizes and inputs, except those in `fixed_names`."""


def read_expression_graph(model: Model, *, name_literals: bool = True) -> ExpressionGraph:
    """Return the graph. Without `name_literals`, only a prior's scalar parameters get names."""
    if not has_expression_graph(model):
        raise InputError(
            "Formulas need a PyMC model, whose graph names its data and hyperparameters; "
            f"got {type(model.source).__name__}. Use `identify` for a numerical closed form."
        )
    from conjucheck.backends.pymc.symbolic_model import PyMCExpressionGraph

    return PyMCExpressionGraph(model, name_literals)


def has_expression_graph(model: Model) -> bool:
    pymc = sys.modules.get("pymc")
    return pymc is not None and isinstance(model.source, pymc.Model)


def find_finite_points(model: Model, rng: np.random.Generator) -> Points:
    """Return points with a finite log density, from the prior if none is near the initial point."""
    density = model.density
    for is_near in (True, False):
        points = (
            density.generate_probe_points(8, rng)
            if is_near
            else density.generate_probes(rng).points
        )
        if (is_finite := np.isfinite(density.compute_log_density(dict(points))[0])).any():
            return {name: values[is_finite] for name, values in points.items()}
    raise density.build_non_finite_error()


def complete_values(inputs: Sequence[Input], values: Values) -> dict[str, np.ndarray]:
    """Return a value for every input: from `values`, or else derived or the model's own."""
    completed = {entry.name: values.get(entry.name, entry.value) for entry in inputs}
    for entry in inputs:
        if values and entry.compute_value is not None and entry.name not in values:
            completed[entry.name] = entry.compute_value(completed)
    return completed


def get_dimension_lengths(inputs: Sequence[Input], values: Values) -> dict[Dimension, int]:
    """Return the length in `values` of each root dimension. Raise InputError for a conflict."""
    lengths: dict[Dimension, tuple[int, str]] = {}
    for entry in inputs:
        for axis, length in zip(entry.axes, np.shape(values[entry.name]), strict=True):
            if axis is None:
                continue
            expected, source_name = lengths.setdefault(axis.root, (length, entry.name))
            if length != expected:
                raise InputError(
                    f"{entry.name!r} has an axis of length {length}, but the matching axis of "
                    f"{source_name!r} has length {expected}."
                )
    return {dimension: length for dimension, (length, _) in lengths.items()}
