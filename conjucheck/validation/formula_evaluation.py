"""Evaluation of a parsed formula in float64, with limits on exponents and array sizes."""

from collections.abc import Callable, Mapping
from math import prod
from typing import Any

import numpy as np
from scipy import special

from conjucheck.errors import InputError, get_first_line
from conjucheck.validation.formula_parser import FormulaNode, NodeKind

MAX_EXPONENT = 100
MAX_ARRAY_SIZE = 25_000_000
MIN_ARRAY_LIMIT = 40_000
MAX_OPERATION_COUNT = 10**10  # in one matrix product or factorisation

CONSTANTS = {"pi": np.pi, "inf": np.inf}


def _require_size(shape: tuple[int, ...]) -> tuple[int, ...]:
    if prod(shape) > MAX_ARRAY_SIZE:
        raise InputError(
            f"an array of shape {shape} exceeds the limit of {MAX_ARRAY_SIZE:,} entries"
        )
    return shape


def _convert_integer(value: np.ndarray) -> int:
    if np.ndim(value) or not np.isfinite(value) or value % 1:
        raise InputError(f"a size, an axis or an index must be an integer; got {value!s:.30}")
    return int(value)


def _create_shape(*sizes: np.ndarray) -> tuple[int, ...]:
    return _require_size(tuple(map(_convert_integer, sizes)))


def _wrap_elementwise(function: Callable[..., Any], arity: int = 1) -> Callable[..., Any]:
    def apply_function(*operands: np.ndarray) -> np.ndarray:
        if len(operands) != arity:  # a further argument of a ufunc is its output array
            raise InputError(f"expected {arity} argument{'s' * (arity > 1)}; got {len(operands)}")
        _require_size(np.broadcast_shapes(*map(np.shape, operands)))
        return function(*operands)

    return apply_function


def _wrap_reduction(function: Callable[..., Any]) -> Callable[..., Any]:
    def reduce_array(array: np.ndarray, axis: np.ndarray | None = None) -> np.ndarray:
        return function(array, axis=None if axis is None else _convert_integer(axis))

    return reduce_array


def _wrap_extremum(function: np.ufunc) -> Callable[..., Any]:
    def find_extremum(*operands: np.ndarray, axis: np.ndarray | None = None) -> np.ndarray:
        if len(operands) == 1:
            return _wrap_reduction(function.reduce)(operands[0], axis)
        return function.reduce([function.reduce(operand, axis=None) for operand in operands])

    return find_extremum


def _require_operation_count(count: int) -> None:
    if count > MAX_OPERATION_COUNT:
        raise InputError(f"it needs {count:.1e} operations; the limit is {MAX_OPERATION_COUNT:.0e}")


def _multiply_matrices(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    if not (0 < left.ndim <= 2 and 0 < right.ndim <= 2):
        raise InputError(f"@ needs vectors or matrices; got shapes {left.shape} and {right.shape}")
    _require_operation_count(prod(_require_size((*left.shape[:-1], *right.shape[1:]))) * len(right))
    return left @ right


def _wrap_factorisation(function: Callable[..., Any]) -> Callable[..., Any]:
    def apply_function(matrix: np.ndarray, *others: np.ndarray) -> np.ndarray:
        matrix = np.atleast_2d(matrix)
        _require_operation_count(len(matrix) * sum(array.size for array in (matrix, *others)))
        return function(matrix, *others)

    return apply_function


def _create_diagonal(array: np.ndarray) -> np.ndarray:
    _require_size(array.shape * 2 if array.ndim == 1 else ())
    return np.diag(array)


def _compute_outer_product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    _require_size((left.size, right.size))
    return np.outer(left, right)


def _count_labels(
    labels: np.ndarray, weights: np.ndarray | None = None, *, minlength: np.ndarray | None = None
) -> np.ndarray:
    _create_shape(labels.max(initial=0))
    (length,) = (0,) if minlength is None else _create_shape(minlength)
    return np.bincount(labels.astype(np.intp), weights, length)


_OPERATORS = {
    "+": _wrap_elementwise(np.add, 2),
    "-": _wrap_elementwise(np.subtract, 2),
    "*": _wrap_elementwise(np.multiply, 2),
    "/": _wrap_elementwise(np.divide, 2),
    "@": _multiply_matrices,
}
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{
        name: _wrap_elementwise(getattr(np, name))
        for name in ("negative", "sqrt", "exp", "log", "log1p", "abs", "cos", "sin", "square")
    },
    **{name: _wrap_elementwise(getattr(np, name), 2) for name in ("power", "maximum", "minimum")},
    **{name: _wrap_elementwise(np.arctan2, 2) for name in ("atan2", "arctan2")},
    **{name: _wrap_elementwise(special.gammaln) for name in ("loggamma", "gammaln")},
    **{name: _wrap_reduction(getattr(np, name)) for name in ("sum", "mean", "prod", "var")},
    **{name: _wrap_factorisation(getattr(np.linalg, name)) for name in ("inv", "det", "solve")},
    "betaln": _wrap_elementwise(special.betaln, 2),
    "max": _wrap_extremum(np.maximum),
    "min": _wrap_extremum(np.minimum),
    "len": lambda array: len(np.atleast_1d(array)),
    "size": lambda array: array.size,
    "shape": lambda array: array.shape,
    "transpose": lambda array: array.T,
    "trace": lambda matrix: np.trace(matrix),
    "dot": _multiply_matrices,
    "outer": _compute_outer_product,
    "diag": _create_diagonal,
    "bincount": _count_labels,
    "eye": lambda size: np.eye(_create_shape(size, size)[0]),
    "ones": lambda size: np.ones(_create_shape(size)),
    "zeros": lambda size: np.zeros(_create_shape(size)),
}


def validate_node(node: FormulaNode) -> None:
    """Raise InputError for an unknown function, or a constant exponent above the limit."""
    for operand in (*node.operands, *node.keywords.values()):
        validate_node(operand)
    if node.kind is not NodeKind.CALL:
        return
    if node.label not in FUNCTIONS:
        raise InputError(
            f"The formula calls {node.label!r:.40}, which is not among the functions "
            f"({', '.join(sorted(FUNCTIONS))})."
        )
    if node.label == "power" and node.operands and not any(node.operands[-1].generate_names()):
        exponent = np.abs(evaluate_node(node.operands[-1], {})).max(initial=0)
        if not exponent <= MAX_EXPONENT:
            raise InputError(
                f"The exponent in {node.text!r:.60} is {exponent:.6g} in magnitude; "
                f"the limit is {MAX_EXPONENT}."
            )


def evaluate_node(node: FormulaNode, values: Mapping[str, Any]) -> np.ndarray:
    """Return the value of a validated node. `values` has every name in it."""
    # An outer product of two inputs is the largest array that a real formula needs.
    input_size = max(map(np.size, values.values()), default=0)
    return _compute_value(node, values, min(max(MIN_ARRAY_LIMIT, input_size**2), MAX_ARRAY_SIZE))


def _compute_value(node: FormulaNode, values: Mapping[str, Any], size_limit: int) -> np.ndarray:
    def compute_operand(operand: FormulaNode) -> np.ndarray:
        return _compute_value(operand, values, size_limit)

    def require_size(size: int, limit: int) -> None:
        if size > limit:
            raise InputError(
                f"{node.text!r:.60} needs {size:,} entries; the limit for this model is {limit:,}."
            )

    if node.kind is NodeKind.NUMBER:
        return np.asarray(float(node.label))
    if node.kind is NodeKind.NAME:
        return np.asarray(values[node.label], float)
    if node.kind is NodeKind.CHAIN:
        value = compute_operand(node.operands[0])
        for operator, operand in zip(node.operators, node.operands[1:], strict=True):
            value = _call_function(node, _OPERATORS[operator], value, compute_operand(operand))
            require_size(value.size, size_limit)
        return value
    arrays: list[np.ndarray] = []
    for operand in (*node.operands, *node.keywords.values()):
        arrays.append(compute_operand(operand))
        require_size(sum(array.size for array in arrays), 3 * size_limit)
    operands = arrays[: len(node.operands)]
    keywords = dict(zip(node.keywords, arrays[len(operands) :], strict=True))
    if node.kind is NodeKind.LIST:
        value = _call_function(node, np.array, operands)
    elif node.kind is NodeKind.SUBSCRIPT:
        value = _call_function(node, lambda x, *i: x[*map(_convert_integer, i)], *operands)
    else:
        value = _call_function(node, FUNCTIONS[node.label], *operands, **keywords)
    require_size(value.size, size_limit)
    return value


def _call_function(
    node: FormulaNode, function: Callable[..., Any], /, *operands: Any, **keywords: Any
) -> np.ndarray:
    try:
        with np.errstate(all="ignore"):
            return np.asarray(function(*operands, **keywords), float)
    except (ValueError, TypeError, IndexError, OverflowError) as error:
        reason = get_first_line(error).rstrip(". ")
        raise InputError(f"{node.text!r:.60} cannot be evaluated: {reason}.") from None
