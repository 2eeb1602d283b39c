"""The SymPy functions that derived formulas need and SymPy lacks."""

import sympy
from sympy.matrices.expressions import MatrixExpr


class IsLess(sympy.Function):
    """IsLess(a, b) is 1 if a < b, and otherwise 0."""

    @classmethod
    def eval(cls, left: sympy.Expr, right: sympy.Expr) -> sympy.Expr | None:
        if left.is_Number and right.is_Number:
            return sympy.Integer(bool(left < right))
        return None


class Where(sympy.Function):
    """Where(condition, a, b) is a if the condition is not 0, and otherwise b."""

    @classmethod
    def eval(
        cls, condition: sympy.Expr, first: sympy.Expr, second: sympy.Expr
    ) -> sympy.Expr | None:
        if condition.is_Number:
            return second if condition.is_zero else first
        return None


class MaxOver(sympy.Function):
    """MaxOver(f, i, n) is the largest value of f for i = 0, ..., n - 1."""

    @property
    def free_symbols(self) -> set[sympy.Basic]:
        return super().free_symbols - {self.args[1]}


class Softmax(sympy.Function):
    """Softmax(f, k, K) is exp(f), divided by its sum over k = 0, ..., K - 1."""


class Cholesky(MatrixExpr):
    """The lower triangular factor L of a matrix L L'."""

    @property
    def shape(self) -> tuple[sympy.Expr, sympy.Expr]:
        return self.args[0].shape
