"""Formulas as plain text and as LaTeX."""

import re
from typing import Any

import sympy
from sympy import Expr, Indexed, MatrixExpr, Symbol
from sympy.printing.latex import LatexPrinter, translate
from sympy.printing.precedence import PRECEDENCE, precedence
from sympy.printing.str import StrPrinter

from conjucheck.symbolic.algebra import get_names
from conjucheck.symbolic.functions import MaxOver
from conjucheck.symbolic.matrices import split_product

_LATEX_ESCAPES = {
    "\\": r"\backslash ",
    "^": r"\wedge ",
    "~": r"\sim ",
    " ": r"\ ",
    **{character: f"\\{character}" for character in "#$%&_{}"},
}


def format_text(expression: sympy.Basic) -> str:
    return _TextPrinter().doprint(expression)


def format_claim_text(expression: sympy.Basic) -> str:
    """Return a user's expression as text, in which a sum may omit entries of its array."""
    return _ClaimPrinter().doprint(expression)


def format_latex(expression: sympy.Basic) -> str:
    # Adjacent words would read as one name.
    has_words = any("mathrm" in format_latex_name(name) for name in get_names(expression))
    return _LatexPrinter({"mul_symbol": r" \, " if has_words else None}).doprint(expression)


def escape_latex(text: str, *, is_text: bool = False) -> str:
    """Return `text` for math mode, or for a text command, which each symbol interrupts."""
    if not is_text:
        return "".join(_LATEX_ESCAPES.get(c, c) for c in text if c.isprintable())
    return "".join(
        rf"}}{_LATEX_ESCAPES[c]}\text{{" if c in _LATEX_ESCAPES and c != " " else c
        for c in text
        if c.isprintable()
    )


def format_latex_name(name: str) -> str:
    """Return a name as LaTeX, such as \\alpha_{0} for alpha_0. Its characters are never markup."""
    match = re.fullmatch(r"([A-Za-z]+)(?:_?(\d+)|_(\w+))?", name, re.ASCII)
    if match is None:
        return rf"\mathrm{{{escape_latex(name)}}}"
    stem, subscript = match[1], match[2] or match[3]
    if len(stem) > 1:
        stem = rf"\{stem}" if translate(stem) == rf"\{stem}" else rf"\mathrm{{{stem}}}"
    if subscript is None:
        return stem
    return f"{stem}_{{{subscript if subscript.isdigit() else format_latex_name(subscript)}}}"


def _order_terms(total: sympy.Add) -> list[Expr]:
    """Return the terms in the order of a textbook: the prior's, then the data's, then numbers."""

    def get_order(term: Expr) -> tuple[bool, ...]:
        has_size = any(re.fullmatch(r"[nNd](_.*)?", s.name) for s in term.atoms(Symbol))
        is_negative = term.could_extract_minus_sign()
        is_constant = term.is_number and (is_negative or len(total.args) > 2 or term != 1)
        return is_negative, is_constant, term.has(sympy.Sum, MatrixExpr), has_size

    return sorted(total.as_ordered_terms(), key=get_order)


def _order_comparison(delta: sympy.KroneckerDelta) -> list[Expr]:
    return sorted(delta.args, key=lambda side: (side.is_number, isinstance(side, Symbol)))


def _remove_index(body: Expr, index: Symbol) -> Expr | None:
    """Return `body` in whole-array notation, or None if that would be ambiguous."""
    entries = body.atoms(Indexed)
    if not entries or any(entry.indices != (index,) for entry in entries):
        return None
    result = body.xreplace({entry: entry.base.label for entry in entries})
    return None if result.has(index) else result


def _get_unit_position(matrix: sympy.FunctionMatrix) -> Expr | None:
    """Return k if `matrix` is the unit vector e_k."""
    entry, row = matrix.lamda.expr, matrix.lamda.variables[0]
    if matrix.cols == 1 and isinstance(entry, sympy.KroneckerDelta) and row in entry.args:
        return next((argument for argument in entry.args if argument.is_Integer), None)
    return None


class _SharedRules:
    """The layout that text and LaTeX have in common."""

    _print: Any
    brackets: str

    def _as_ordered_terms(self, total: sympy.Add, order: Any = None) -> list[Expr]:
        return _order_terms(total)

    def _enclose(self, expression: sympy.Basic, condition: bool) -> str:
        text = self._print(expression)
        return self.brackets % text if condition else text

    def _format_operand(self, matrix: MatrixExpr) -> str:
        compound_types = sympy.MatAdd | sympy.MatMul | sympy.Transpose | sympy.Inverse
        return self._enclose(matrix, isinstance(matrix, compound_types))

    def _print_MatMul(self, product: sympy.MatMul) -> str:
        scalar, factors = split_product(product)
        sign = "-" * scalar.could_extract_minus_sign()
        scalar = -scalar if sign else scalar
        parts = [self._enclose(scalar, self._needs_scalar_brackets(scalar))] * (scalar != 1)
        parts += [self._enclose(f, isinstance(f, sympy.MatAdd)) for f in factors]
        return sign + " ".join(parts)

    def _needs_scalar_brackets(self, scalar: Expr) -> bool:
        return scalar.is_Add or scalar.has(sympy.Sum)

    def _print_MatAdd(self, total: sympy.MatAdd) -> str:
        first, *others = map(self._print, total.args)
        return first + "".join(f" - {t[1:]}" if t.startswith("-") else f" + {t}" for t in others)

    def _print_Identity(self, _: sympy.Identity) -> str:
        return "I"

    def _print_ZeroMatrix(self, _: sympy.ZeroMatrix) -> str:
        return "0"


class _TextPrinter(_SharedRules, StrPrinter):
    brackets = "(%s)"

    def parenthesize(self, item: Any, level: int, strict: bool = False) -> str:
        is_product = isinstance(item, sympy.Sum) or (
            type(item).__name__ == "MatrixElement" and item.parent.shape == (1, 1)
        )
        if is_product:
            return f"({self._print(item)})"
        return super().parenthesize(item, level, strict)

    def _needs_scalar_brackets(self, scalar: Expr) -> bool:
        return super()._needs_scalar_brackets(scalar) or sympy.denom(scalar) != 1

    def _print_Mul(self, product: sympy.Mul) -> str:
        if isinstance(-product, sympy.Sum):
            return f"-{self._print(-product)}"
        return super()._print_Mul(product)

    def _print_Float(self, number: sympy.Float) -> str:
        return repr(float(number))

    def _print_Infinity(self, _: Any) -> str:
        return "inf"

    def _print_NegativeInfinity(self, _: Any) -> str:
        return "-inf"

    def _print_Pow(self, power: sympy.Pow, rational: bool = False) -> str:
        if power.exp.is_Integer and power.exp < -1:
            return f"1/{self._print(1 / power)}"
        if power.exp in (sympy.S.Half, -sympy.S.Half, -1):
            return super()._print_Pow(power)
        base, exponent = (self.parenthesize(part, PRECEDENCE["Pow"]) for part in power.args)
        return f"{base}^{exponent}"

    def _print_Sum(self, total: sympy.Sum) -> str:
        body, indices = total.function, total.variables[::-1]
        if len(indices) == 1 and (array := _remove_index(body, indices[0])) is not None:
            return f"Σ {self._enclose(array, array.is_Add)}"
        return f"{' '.join(f'Σ_{index}' for index in indices)} {self._enclose(body, body.is_Add)}"

    def _print_MaxOver(self, maximum: MaxOver) -> str:
        body, index, _ = maximum.args
        if (array := _remove_index(body, index)) is not None:
            return f"max({self._print(array)})"
        return f"max_{index}({self._print(body)})"

    def _format_call(self, name: str, *arguments: sympy.Basic) -> str:
        return f"{name}({self.stringify(arguments, ', ')})"

    def _print_KroneckerDelta(self, delta: sympy.KroneckerDelta) -> str:
        return "[{} = {}]".format(*map(self._print, _order_comparison(delta)))

    def _print_Function(self, call: sympy.Function) -> str:
        match type(call).__name__, call.args:
            case "IsLess", (left, right):
                return f"[{self._print(left)} < {self._print(right)}]"
            case "Softmax", (body, index, _):
                return self._format_call(f"softmax_{index}", body)
            case "Abs" | "Where" as name, arguments:
                return self._format_call(name.lower(), *arguments)
        return super()._print_Function(call)

    def _print_LatticeOp(self, call: Any) -> str:
        return self._format_call(type(call).__name__.lower(), *call.args)

    _print_MinMaxBase = _print_LatticeOp

    def _print_Transpose(self, matrix: sympy.Transpose) -> str:
        return f"{self._format_operand(matrix.arg)}ᵀ"

    def _print_Inverse(self, matrix: sympy.Inverse) -> str:
        return f"{self._format_operand(matrix.arg)}⁻¹"

    def _print_OneMatrix(self, matrix: sympy.OneMatrix) -> str:
        return "1" if matrix.cols == 1 else "1ᵀ"

    def _print_MatrixElement(self, entry: Any) -> str:
        if entry.parent.shape == (1, 1):
            return self._print(entry.parent)
        indices = entry.args[1 : 2 if entry.parent.cols == 1 else 3]
        return f"{self._format_operand(entry.parent)}[{self.stringify(indices, ', ')}]"

    def _print_FunctionMatrix(self, matrix: Any) -> str:
        if (position := _get_unit_position(matrix)) is not None:
            return f"e_{position}"
        body, indices = matrix.lamda.expr, matrix.lamda.variables[: 1 if matrix.cols == 1 else 2]
        if matrix.cols == 1 and (array := _remove_index(body, indices[0])) is not None:
            return self._enclose(array, precedence(array) < PRECEDENCE["Func"])
        return f"({self._print(body)})_{''.join(map(str, indices))}"

    def _print_DiagMatrix(self, matrix: Any) -> str:
        text = self._print(matrix.args[0])
        return f"diag{text}" if re.fullmatch(r"\([^()]*\)", text) else f"diag({text})"

    def _print_HadamardProduct(self, product: Any) -> str:
        return f"({' ∘ '.join(map(self._format_operand, product.args))})"

    def _print_KroneckerProduct(self, product: Any) -> str:
        return f"({' ⊗ '.join(map(self._format_operand, product.args))})"

    def _print_Cholesky(self, matrix: Any) -> str:
        return self._format_call("chol", *matrix.args)

    def _print_Trace(self, trace: sympy.Trace) -> str:
        return self._format_call("trace", trace.arg)

    def _print_Determinant(self, determinant: sympy.Determinant) -> str:
        return self._format_call("det", determinant.arg)


class _ClaimPrinter(_TextPrinter):
    def _print_Sum(self, total: sympy.Sum) -> str:
        if all(
            lower in (0, 1) and (upper - lower + 1).is_Symbol for _, lower, upper in total.limits
        ):
            return super()._print_Sum(total)
        signs = (
            f"Σ_({index} = {self._print(lower)} to {self._print(upper)})"
            for index, lower, upper in reversed(total.limits)
        )
        return f"{' '.join(signs)} {self._enclose(total.function, total.function.is_Add)}"


class _LatexPrinter(_SharedRules, LatexPrinter):
    brackets = r"\left(%s\right)"

    def _print_Symbol(self, symbol: Any, style: str = "plain") -> str:
        return format_latex_name(symbol.name)

    _print_MatrixSymbol = _print_Symbol

    def _print_Indexed(self, entry: Indexed) -> str:
        name = format_latex_name(entry.base.name)
        name = f"{{{name}}}" if "_" in name else name
        return f"{name}_{{{','.join(map(self._print, entry.indices))}}}"

    def _print_Sum(self, total: sympy.Sum) -> str:
        signs = " ".join(rf"\sum_{{{self._print(index)}}}" for index in total.variables[::-1])
        return f"{signs} {self._enclose(total.function, total.function.is_Add)}"

    def _format_power(self, text: str, exp: str | None) -> str:
        return text if exp is None else rf"\left({text}\right)^{{{exp}}}"

    def _print_MaxOver(self, maximum: MaxOver, exp: str | None = None) -> str:
        body, index, _ = maximum.args
        return self._format_power(rf"\max_{{{index}}} {self._enclose(body, body.is_Add)}", exp)

    def _print_IsLess(self, call: Any, exp: str | None = None) -> str:
        return rf"\left[{self._print(call.args[0])} < {self._print(call.args[1])}\right]"

    def _print_KroneckerDelta(self, call: Any, exp: str | None = None) -> str:
        return r"\left[{} = {}\right]".format(*map(self._print, _order_comparison(call)))

    def _print_loggamma(self, call: Any, exp: str | None = None) -> str:
        return self._format_power(rf"\log \Gamma\left({self._print(call.args[0])}\right)", exp)

    def _print_Softmax(self, call: Any, exp: str | None = None) -> str:
        body, index, _ = call.args
        text = rf"\operatorname{{softmax}}_{{{index}}}{self._enclose(body, True)}"
        return self._format_power(text, exp)

    def _hprint_Function(self, name: str) -> str:
        return format_latex_name(name)

    def _print_Transpose(self, matrix: sympy.Transpose) -> str:
        return rf"{self._format_operand(matrix.arg)}^{{\top}}"

    def _print_Inverse(self, matrix: sympy.Inverse) -> str:
        return f"{self._format_operand(matrix.arg)}^{{-1}}"

    def _print_OneMatrix(self, matrix: sympy.OneMatrix) -> str:
        return r"\mathbf{1}" if matrix.cols == 1 else r"\mathbf{1}^{\top}"

    def _print_MatrixElement(self, entry: Any) -> str:
        if entry.parent.shape == (1, 1):
            return self._print(entry.parent)
        indices = entry.args[1 : 2 if entry.parent.cols == 1 else 3]
        return f"{{{self._format_operand(entry.parent)}}}_{{{','.join(map(self._print, indices))}}}"

    def _print_FunctionMatrix(self, matrix: Any) -> str:
        if (position := _get_unit_position(matrix)) is not None:
            return rf"\mathbf{{e}}_{{{position}}}"
        indices = matrix.lamda.variables[: 1 if matrix.cols == 1 else 2]
        return f"{self._enclose(matrix.lamda.expr, True)}_{{{','.join(map(self._print, indices))}}}"

    def _print_DiagMatrix(self, matrix: Any) -> str:
        return rf"\operatorname{{diag}}{self._enclose(matrix.args[0], True)}"

    def _print_Cholesky(self, matrix: Any) -> str:
        return rf"\operatorname{{chol}}{self._enclose(matrix.args[0], True)}"
