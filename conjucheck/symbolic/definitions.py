"""The named intermediate results of one step of a derivation, such as S and m."""

from dataclasses import dataclass, field

import sympy
from sympy import Expr
from sympy.matrices.expressions import MatrixExpr

from conjucheck.symbolic.algebra import Index, create_entry
from conjucheck.symbolic.formulas import ArrayFormula
from conjucheck.symbolic.notation import Notation


@dataclass
class Definitions:
    """Names end in `variable_name`, unless `has_short_names` is set and the short one is free."""

    notation: Notation
    variable_name: str
    has_short_names: bool
    formulas: dict[str, ArrayFormula] = field(default_factory=dict)

    def define_array(self, stem: str, value: Expr | MatrixExpr, indices: tuple[Index, ...]) -> Expr:
        """Name `value`, and return its entry at `indices`, or its symbol if it is a matrix."""
        stems = [stem, *(f"{stem}{number}" for number in range(2, len(self.formulas) + 2))]
        long_names = [f"{candidate}_{self.variable_name}" for candidate in stems]
        name = self.notation.reserve_name(*[stem] * self.has_short_names, *long_names)
        self.notation.shapes[name] = tuple(index.size for index in indices)
        self.formulas[name] = self.convert_formula(value, indices)
        if isinstance(value, MatrixExpr):
            return self.notation.create_matrix_symbol(name)
        return create_entry(name, indices)

    def convert_formula(self, value: Expr | MatrixExpr, indices: tuple[Index, ...]) -> ArrayFormula:
        sizes = tuple(index.size for index in indices)
        if isinstance(value, MatrixExpr):
            return ArrayFormula(value, (), sizes)
        symbols = self.notation.name_indices(indices, {})
        expression = self.notation.convert_scalar(sympy.sympify(value), symbols)
        return ArrayFormula(expression, tuple(symbols.values()), sizes)
