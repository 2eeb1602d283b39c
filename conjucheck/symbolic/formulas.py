"""The results of a derivation, as SymPy expressions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count

import sympy
from sympy import Expr, Indexed, Inverse, MatrixSymbol, Symbol
from sympy.matrices.expressions import FunctionMatrix, MatrixExpr
from sympy.matrices.expressions.matexpr import MatrixElement

from conjucheck.symbolic.algebra import depends_on, get_names
from conjucheck.symbolic.functions import MaxOver
from conjucheck.symbolic.matrices import invert_matrix


@dataclass(frozen=True)
class ArrayFormula:
    """A matrix expression, or the entry of an array at `indices`, which run over `sizes`."""

    expression: Expr | MatrixExpr
    indices: tuple[Symbol, ...] = ()
    sizes: tuple[Expr, ...] = ()


@dataclass(frozen=True)
class Factor:
    """The distribution of the variable `name` given `parents`.

    `statistics` pairs each sufficient statistic with its coefficient in the log density, and
    `definitions` names the intermediate results that this factor introduces.
    """

    name: str
    indices: tuple[Symbol, ...]
    distribution_type: type
    parameters: Mapping[str, ArrayFormula]
    parents: tuple[str, ...]
    statistics: tuple[tuple[Expr, Expr], ...]
    definitions: Mapping[str, ArrayFormula]


@dataclass(frozen=True)
class Solution:
    """A posterior or a full conditional. `factors` are in the order of their derivation."""

    log_terms: Mapping[str, Expr]
    factors: Sequence[Factor]
    log_evidence: Expr | None = None

    @property
    def definitions(self) -> dict[str, ArrayFormula]:
        return {k: v for factor in self.factors for k, v in factor.definitions.items()}


def substitute_definitions(expression: Expr, definitions: Mapping[str, ArrayFormula]) -> Expr:
    """Return `expression` in the model's own names."""
    if not depends_on(expression, definitions):
        return expression
    if not isinstance(expression, Symbol | MatrixSymbol | Indexed):
        arguments = [substitute_definitions(part, definitions) for part in expression.args]
        if isinstance(expression, Inverse):
            return invert_matrix(arguments[0])
        return expression.func(*arguments)
    name = expression.base.name if isinstance(expression, Indexed) else expression.name
    if name not in definitions:
        return expression
    definition = definitions[name]
    value = substitute_definitions(definition.expression, definitions)
    if isinstance(expression, Indexed):
        if isinstance(value, MatrixExpr):
            return MatrixElement(value, *(*expression.indices, 0)[:2])
        value = _rename_bound_indices(value, get_names(expression))
        return value.xreplace(dict(zip(definition.indices, expression.indices, strict=True)))
    if isinstance(expression, MatrixSymbol) and not isinstance(value, MatrixExpr):
        function = sympy.Lambda((*definition.indices, Symbol("_"))[:2], value)
        return FunctionMatrix(*expression.shape, function)
    return value


def _rename_bound_indices(expression: Expr, names: frozenset[str]) -> Expr:
    """Rename the summation indices in `names`, which would capture a substituted index."""
    bound_indices = {index for total in expression.atoms(sympy.Sum) for index in total.variables}
    bound_indices |= {maximum.args[1] for maximum in expression.atoms(MaxOver)}
    used_names = names | get_names(expression)
    return expression.xreplace(
        {
            index: Symbol(next(n for k in count(2) if (n := f"{index}{k}") not in used_names))
            for index in bound_indices
            if index.name in names
        }
    )
