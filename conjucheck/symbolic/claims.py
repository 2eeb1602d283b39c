"""The conversion of a user's SymPy expression to a function of the model's inputs."""

from collections.abc import Callable, Collection
from typing import Any

import numpy as np
import sympy
from sympy import Indexed, MatrixExpr, MatrixSymbol, Symbol

from conjucheck.backends.protocol import Values
from conjucheck.errors import InputError, get_first_line
from conjucheck.symbolic.algebra import get_names
from conjucheck.symbolic.evaluation import Evaluator
from conjucheck.symbolic.formulas import ArrayFormula
from conjucheck.symbolic.functions import MaxOver, Softmax
from conjucheck.symbolic.matrices import invert_matrix
from conjucheck.symbolic.printing import format_claim_text

_INDEX_NAMES = "ijklrs"


def convert_expression(
    source: sympy.Basic, shape: tuple[int, ...], known_names: Collection[str]
) -> tuple[str, frozenset[str], Callable[[Values], np.ndarray]]:
    """Return the text of `source`, its free names, and its function of their values.

    Free symbols such as j and k, unless they are in `known_names`, run over the axes of `shape`.
    """
    expression = source.replace(_is_one_based_sum, _convert_to_zero_based)
    symbols = _find_free_symbols(expression)
    categories = expression.args[1:] if isinstance(expression, Softmax) else ()
    symbols -= set(categories[:1])
    indices = sorted(
        (s for s in symbols if s.name in [*_INDEX_NAMES] and s.name not in known_names), key=str
    )
    indices = indices if len(indices) <= len(shape) else []
    sizes = tuple(map(sympy.Integer, shape[len(shape) - len(indices) :]))
    formula = ArrayFormula(expression, (*indices, *categories[:1]), (*sizes, *categories[1:]))
    text = format_claim_text(source)

    def evaluate_expression(values: Values) -> np.ndarray:
        try:
            value = Evaluator(values, {}).evaluate_formula(formula)
        except (ValueError, TypeError, IndexError) as error:
            reason = get_first_line(error).rstrip(".")
            raise InputError(f"{text!r:.60} cannot be evaluated: {reason}.") from None
        is_column = isinstance(expression, MatrixExpr | sympy.MatrixBase) and expression.cols == 1
        return value.ravel() if is_column else value

    return text, frozenset(s.name for s in symbols if s not in indices), evaluate_expression


def _find_free_symbols(expression: sympy.Basic) -> set[Any]:
    if isinstance(expression, Symbol | MatrixSymbol):
        return {expression}
    if isinstance(expression, sympy.IndexedBase):
        return {expression.label}
    symbols = set().union(*map(_find_free_symbols, expression.args))
    if isinstance(expression, sympy.Sum | sympy.Product | sympy.Lambda):
        return symbols - set(expression.variables)
    return symbols - {expression.args[1]} if isinstance(expression, MaxOver) else symbols


def _is_one_based_sum(expression: sympy.Basic) -> bool:
    """Return whether this is a sum of y[i] from 1 to n, which would be out of range from zero."""
    if not isinstance(expression, sympy.Sum | sympy.Product) or len(expression.limits) != 1:
        return False
    ((index, lower, upper),) = expression.limits
    is_indexed = any(index in entry.indices for entry in expression.function.atoms(Indexed))
    return lower == 1 and upper.is_Symbol and is_indexed


def _convert_to_zero_based(series: sympy.Sum | sympy.Product) -> sympy.Expr:
    (index,) = series.variables
    replacements = {
        entry: entry.base[tuple(i - 1 if i.has(index) else i for i in entry.indices)]
        for entry in series.function.atoms(Indexed)
        if index.name in get_names(entry)
    }
    return series.func(series.function.xreplace(replacements), *series.limits)


def is_inverse_pair(first: Any, second: Any) -> bool:
    return isinstance(first, MatrixExpr) and invert_matrix(first) == second
