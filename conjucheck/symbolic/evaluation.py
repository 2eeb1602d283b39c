"""Numerical evaluation of SymPy expressions in NumPy, with symbols matched by name.

`sympy.lambdify` is unsuitable: it executes generated source code that contains the users' names,
and it evaluates sums one term at a time.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import reduce
from math import prod
from typing import Any

import numpy as np
import sympy
from scipy import special
from sympy import Expr, Indexed, Inverse, KroneckerDelta, MatrixSymbol, Symbol
from sympy.matrices.expressions import DiagMatrix, FunctionMatrix, MatrixExpr
from sympy.matrices.expressions.matexpr import MatrixElement

from conjucheck.errors import InputError
from conjucheck.limits import MAX_VALUE_COUNT
from conjucheck.symbolic.algebra import depends_on
from conjucheck.symbolic.formulas import ArrayFormula
from conjucheck.symbolic.functions import MaxOver, Softmax

# Each index with its first value and its length. The last index has the leftmost array axis.
type Scope = tuple[tuple[Symbol, int, int], ...]


def _multiply_entries(*factors: np.ndarray) -> np.ndarray:
    """Return the product, with 0 * inf = 0 as in 0 log 0."""
    product = reduce(np.multiply, factors)
    if np.isnan(product).any():
        product = np.where(reduce(np.logical_or, (f == 0 for f in factors)), 0.0, product)
    return product


# By the name of the SymPy class, or of an undefined function.
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Add": lambda *terms: reduce(np.add, terms),
    "Mul": _multiply_entries,
    "Pow": np.float_power,
    "Max": lambda *values: reduce(np.maximum, values),
    "Min": lambda *values: reduce(np.minimum, values),
    "Abs": np.abs,
    "KroneckerDelta": lambda left, right: np.equal(left, right).astype(float),
    "IsLess": lambda left, right: np.less(left, right).astype(float),
    "Where": np.where,
    "loggamma": special.gammaln,
    "besseli": special.iv,
    "besselk": special.kv,
    "atan2": np.arctan2,
    "sum": np.sum,
    "len": np.size,
    "MatAdd": lambda *terms: reduce(np.add, terms),
    "HadamardProduct": _multiply_entries,
    "KroneckerProduct": np.kron,
    "Transpose": np.transpose,
    "Trace": np.trace,
    "Determinant": np.linalg.det,
    "Cholesky": np.linalg.cholesky,
    "MatPow": lambda matrix, exponent: np.linalg.matrix_power(matrix, int(exponent)),
    "DiagMatrix": lambda vector: np.diag(np.ravel(vector)),
    "Identity": lambda size: np.eye(int(size)),
    "OneMatrix": lambda *shape: np.ones(tuple(map(int, shape))),
    "ZeroMatrix": lambda *shape: np.zeros(tuple(map(int, shape))),
    **{name: getattr(np, name) for name in ("exp", "log", "cos", "sin", "tanh", "sign", "floor")},
    **{
        name: getattr(special, name)
        for name in ("erf", "erfc", "erfcx", "gamma", "beta", "gammainc", "gammaincc", "factorial")
    },
}


class Evaluator:
    """Evaluates expressions at `values`. Results that lack `variable_names` are computed once."""

    def __init__(
        self,
        values: Mapping[str, Any],
        definitions: Mapping[str, ArrayFormula],
        variable_names: Collection[str] = (),
    ) -> None:
        self._values, self._definitions = dict(values), definitions
        self._variable_names = set(variable_names)
        for name, definition in definitions.items():
            if depends_on(definition.expression, self._variable_names):
                self._variable_names.add(name)
        self._constant_results: dict[tuple, np.ndarray] = {}
        self._variable_results: dict[tuple, np.ndarray] = {}

    def bind_variables(self, values: Mapping[str, Any]) -> Evaluator:
        evaluator = Evaluator(self._values | dict(values), {}, self._variable_names)
        evaluator._definitions = self._definitions
        evaluator._constant_results = self._constant_results
        return evaluator

    def evaluate_formula(self, formula: ArrayFormula) -> np.ndarray:
        with np.errstate(all="ignore"):
            shape = tuple(int(self._evaluate(size, ())) for size in formula.sizes)
            if isinstance(formula.expression, MatrixExpr):
                value = self._evaluate(formula.expression, ())
                return value.reshape(shape) if shape else value
            return self._tabulate(formula.expression, formula.indices, shape)

    def _tabulate(self, entry: Expr, indices: Sequence[Symbol], shape: Sequence[int]) -> np.ndarray:
        scope = tuple((index, 0, length) for index, length in zip(indices, shape, strict=True))
        _require_small_scope(scope)
        value = self._evaluate(entry, scope[::-1]).astype(float)
        return np.broadcast_to(value, shape) if shape else value

    def _evaluate(self, expression: sympy.Basic, scope: Scope) -> np.ndarray:
        if isinstance(expression, MatrixExpr):
            scope = ()
        is_variable = depends_on(expression, self._variable_names)
        results = self._variable_results if is_variable else self._constant_results
        key = (expression, scope)
        if (value := results.get(key)) is None:
            value = results[key] = np.asarray(self._compute_value(expression, scope))
        return value

    def _get_array(self, name: str) -> np.ndarray:
        if name in self._definitions:
            is_variable = name in self._variable_names
            results = self._variable_results if is_variable else self._constant_results
            if (name,) not in results:
                results[name,] = self.evaluate_formula(self._definitions[name])
            return results[name,]
        return np.asarray(self._values[name], float)

    def _compute_value(self, expression: Any, scope: Scope) -> Any:
        match expression:
            case Symbol():
                for depth, (index, start, length) in reversed(list(enumerate(scope))):
                    if index == expression:
                        return np.arange(start, start + length).reshape(-1, *[1] * depth)
                return self._get_array(expression.name)
            case MatrixSymbol():
                array = self._get_array(expression.name)
                return array if array.ndim == 2 else array.reshape(-1, 1)
            case Indexed():
                return self._get_array(expression.base.name)[
                    self._evaluate_indices(expression.indices, scope)
                ]
            case MatrixElement():
                matrix = self._evaluate(expression.parent, ())
                return matrix[self._evaluate_indices(expression.args[1:], scope)]
            case sympy.Sum() | sympy.Product():
                return self._evaluate_series(expression, scope)
            case MaxOver():
                body, index, size = expression.args
                inner_scope = (*scope, (index, 0, int(self._evaluate(size, ()))))
                return self._evaluate_over_axis(body, inner_scope).max(axis=0, initial=-np.inf)
            case Softmax():
                index = self._evaluate(expression.args[1], scope)
                weights = self._evaluate(expression.args[0], scope) + np.zeros(index.shape)
                # A difference of infinite log factorials is a count outside its support.
                return special.softmax(
                    np.where(np.isnan(weights), -np.inf, weights), axis=-index.ndim
                )
            case FunctionMatrix():
                shape = [int(self._evaluate(size, ())) for size in expression.shape]
                return self._tabulate(expression.lamda.expr, expression.lamda.variables, shape)
            case sympy.MatMul():
                return self._evaluate_product(expression.args, ())
            case Inverse():
                if (inverse := self._find_inverse(expression.arg)) is not None:
                    return self._evaluate(inverse, ())
                return np.linalg.inv(self._evaluate(expression.arg, ()))
            case sympy.log() if isinstance(expression.args[0], sympy.Determinant):
                return np.linalg.slogdet(self._evaluate(expression.args[0].arg, ()))[1]
            case sympy.MatrixBase():
                entries = [self._evaluate(entry, ()) for entry in expression]
                return np.reshape(entries, expression.shape)
        if expression.is_Atom and expression.is_number:
            return float(expression) if expression.is_extended_real else np.nan
        if (function := _FUNCTIONS.get(type(expression).__name__)) is None:
            raise InputError(f"The function {type(expression).__name__} cannot be evaluated.")
        return function(*(self._evaluate(argument, scope) for argument in expression.args))

    def _evaluate_indices(self, indices: Sequence[Expr], scope: Scope) -> tuple[np.ndarray, ...]:
        return tuple(self._evaluate(index, scope).astype(np.intp) for index in indices)

    def _evaluate_over_axis(self, body: Expr, scope: Scope) -> np.ndarray:
        """Return `body`, with the last index of `scope` on axis 0."""
        _require_small_scope([entry for entry in scope if body.has(entry[0])])
        value = self._evaluate(body, scope)
        shape = (scope[-1][2], *[1] * (len(scope) - 1))
        return np.broadcast_to(value, np.broadcast_shapes(value.shape, shape))

    def _evaluate_series(self, series: sympy.Sum | sympy.Product, scope: Scope) -> np.ndarray:
        *inner_limits, (index, lower, upper) = series.limits
        body = series.func(series.function, *inner_limits) if inner_limits else series.function
        start, last = (int(self._evaluate(limit, ())) for limit in (lower, upper))
        inner_scope = (*scope, (index, start, max(last + 1 - start, 0)))
        if isinstance(series, sympy.Product):
            return self._evaluate_over_axis(body, inner_scope).prod(axis=0)
        if (totals := self._evaluate_group_sums(body, inner_scope)) is not None:
            return totals
        return self._evaluate_over_axis(body, inner_scope).sum(axis=0)

    def _evaluate_group_sums(self, body: Expr, scope: Scope) -> np.ndarray | None:
        """Return sum_i delta(g[i], j) f(i) for all j in linear time, if `body` has that form."""
        if len(scope) != 2 or scope[0][1]:
            return None
        (group, _, group_count), row_scope = scope[0], scope[1:]
        for factor in sympy.Mul.make_args(body):
            if isinstance(factor, KroneckerDelta) and group in factor.args:
                labels, weights = sum(factor.args) - group, body.xreplace({factor: 1})
                if labels.has(group) or sympy.sympify(weights).has(group):
                    return None
                label_values, weight_values = (
                    self._evaluate_over_axis(sympy.sympify(part), row_scope)
                    for part in (labels, weights)
                )
                if np.isin(label_values, np.arange(group_count)).all():
                    return np.bincount(label_values.astype(np.intp), weight_values, group_count)
        return None

    def _find_inverse(self, matrix: MatrixExpr) -> MatrixExpr | None:
        """Return A if `matrix` is, or is defined as, the inverse of A."""
        if isinstance(matrix, MatrixSymbol) and matrix.name in self._definitions:
            matrix = self._definitions[matrix.name].expression
        return matrix.arg if isinstance(matrix, Inverse) else None

    def _evaluate_product(self, factors: Sequence[Any], scope: Scope) -> np.ndarray:
        """Multiply from the right, solving for inverses and never forming a diagonal matrix."""
        *chain, last = (factor for factor in factors if isinstance(factor, MatrixExpr))
        product = self._evaluate(last, scope)
        for factor in reversed(chain):
            if (inverse := self._find_inverse(factor)) is not None:
                product = np.linalg.solve(self._evaluate(inverse, scope), product)
            elif isinstance(factor, DiagMatrix):
                product = self._evaluate(factor.args[0], scope).reshape(-1, 1) * product
            else:
                product = self._evaluate(factor, scope) @ product
        scalars = (self._evaluate(f, scope) for f in factors if not isinstance(f, MatrixExpr))
        return reduce(np.multiply, scalars, product)


def _require_small_scope(scope: Sequence[tuple[Symbol, int, int]]) -> None:
    if (size := prod(length for _, _, length in scope)) > MAX_VALUE_COUNT:
        raise InputError(
            f"A sum in the formula has {size:,} terms; the limit is {MAX_VALUE_COUNT:,}."
        )
