"""Array expressions in index notation, with sums of symbolic length.

SymPy's `Sum` neither eliminates Kronecker deltas of data indices nor renames its indices, so the
derivation uses `Total`. `notation` converts the results to SymPy's own classes.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache, reduce
from itertools import count
from math import isinf, pi

import sympy
from sympy import Add, Expr, Indexed, KroneckerDelta, MatrixSymbol, Mul, Symbol

_INDEX_NUMBERS = count()
_MAX_EXPANDED_EXPONENT = 4
_MAX_DENOMINATOR = 10_000


class UnsupportedExpressionError(Exception):
    """An expression has no representation in index notation."""


class Index(Symbol):
    """An index that runs from 0 to `size` - 1. Its name is "size#tag"."""

    @property
    def size(self) -> Symbol:
        return Symbol(self.name.rpartition("#")[0])

    @property
    def is_bound(self) -> bool:
        """Whether this is the canonical index of a `Total`."""
        return self.name.rpartition("#")[2].startswith("b")


class Total(Expr):
    """Total(body, *indices) is the sum of `body` over `indices`. Build it with `build_sum`."""

    is_commutative = True


class Largest(Expr):
    """Largest(body, *indices) is the maximum of `body` over `indices`."""

    is_commutative = True


class Entry(Expr):
    """Entry(matrix, row, column) is one entry of a matrix function, such as an inverse."""

    is_commutative = True


class SliceIndex(Expr):
    """SliceIndex(position) is an index that covers only a part of its axis."""

    is_commutative = True


def create_index(size: Symbol) -> Index:
    return Index(f"{size.name}#{next(_INDEX_NUMBERS):09}")


def create_entry(name: str, indices: Sequence[Expr]) -> Expr:
    """Return the entry of the array `name`, which is a scalar if there are no `indices`."""
    return sympy.IndexedBase(Symbol(name))[tuple(indices)] if indices else Symbol(name)


def convert_number(value: float) -> Expr:
    """Return a small fraction or a multiple of pi that equals `value`, or else a float."""
    if isinf(value):
        return sympy.oo if value > 0 else -sympy.oo
    if value != value:
        return sympy.nan
    for unit, symbol, limit in ((1.0, sympy.S.One, _MAX_DENOMINATOR), (pi, sympy.pi, 4)):
        fraction = Fraction(value / unit).limit_denominator(limit)
        if abs(value) < 1e9 and abs(fraction * unit - value) <= 4e-16 * abs(value):
            return sympy.Rational(fraction.numerator, fraction.denominator) * symbol
    return sympy.Float(value, 17)


@lru_cache(maxsize=8192)
def get_names(expression: sympy.Basic) -> frozenset[str]:
    """Return the names of all scalars, arrays and sizes in `expression`."""
    if isinstance(expression, Symbol | MatrixSymbol):
        return frozenset([expression.name])
    return frozenset().union(*map(get_names, expression.args))


@lru_cache(maxsize=8192)
def get_free_indices(expression: sympy.Basic) -> frozenset[Index]:
    if isinstance(expression, Index):
        return frozenset([expression])
    if isinstance(expression, Total | Largest):
        return get_free_indices(expression.args[0]) - set(expression.args[1:])
    return frozenset().union(*map(get_free_indices, expression.args))


def depends_on(expression: sympy.Basic, names: Collection[str]) -> bool:
    return not get_names(expression).isdisjoint(names)


def find_entries(expression: sympy.Basic, name: str) -> set[Expr]:
    """Return the distinct entries of the array or scalar `name` in `expression`."""
    if not depends_on(expression, [name]):
        return set()
    if isinstance(expression, Symbol | MatrixSymbol) or (
        isinstance(expression, Indexed) and expression.base.name == name
    ):
        return {expression}
    return set().union(*(find_entries(argument, name) for argument in expression.args))


def split_by_names(product: Expr, names: Collection[str]) -> tuple[Expr, Expr]:
    """Return the factors that are independent of `names`, and the others."""
    dependent, independent = sympy.sift(
        Mul.make_args(product), lambda factor: depends_on(factor, names), binary=True
    )
    return Mul(*independent), Mul(*dependent)


def split_by_indices(product: Expr, indices: Collection[Index]) -> tuple[Expr, Expr]:
    """Return the factors that are independent of `indices`, and the others."""
    independent, dependent = sympy.sift(
        Mul.make_args(product), lambda f: get_free_indices(f).isdisjoint(indices), binary=True
    )
    return Mul(*independent), Mul(*dependent)


# The next two functions assume that every factor is positive, as those of a scale or a rate are.
# A formula for which that is false is rejected by its numerical confirmation.


def raise_power(base: Expr, exponent: Expr) -> Expr:
    if exponent.is_Integer or base.as_coeff_Mul()[0].is_negative:
        return base**exponent
    if base.is_Mul:
        return Mul(*(raise_power(factor, exponent) for factor in base.args))
    inner_base, inner_exponent = base.as_base_exp()
    if inner_base.is_Add and inner_exponent.is_even:
        inner_base = sympy.Abs(inner_base, evaluate=False)
    return inner_base ** (inner_exponent * exponent)


def _has_fraction(expression: Expr) -> bool:
    return any(power.exp.is_negative for power in expression.atoms(sympy.Pow))


def take_logarithm(argument: Expr) -> Expr:
    if argument.is_number and any(
        power.exp.is_Rational and power.exp.q == 2 for power in argument.atoms(sympy.Pow)
    ):
        return sympy.log(argument**2) / 2
    if argument.is_number or argument.as_coeff_Mul()[0].is_negative:
        return sympy.log(argument)
    if argument.is_Mul:
        numbers, others = sympy.sift(argument.args, lambda factor: factor.is_number, binary=True)
        return take_logarithm(Mul(*numbers)) + Add(*map(take_logarithm, others))
    base, exponent = argument.as_base_exp()
    if exponent != 1:
        return exponent * take_logarithm(base)
    if argument.is_Add:
        numerator, denominator = argument.as_numer_denom()
        if not denominator.is_number or _has_fraction(argument) > _has_fraction(numerator):
            numerator = Add(*(sympy.expand_mul(t, deep=False) for t in Add.make_args(numerator)))
            return take_logarithm(numerator) - take_logarithm(denominator)
        factor_sets = [set(Mul.make_args(term)) for term in argument.args]
        common = Mul(*(f for f in set.intersection(*factor_sets) if not f.is_number))
        if common != 1:
            return take_logarithm(common) + take_logarithm(
                Add(*(t / common for t in argument.args))
            )
    return sympy.log(argument)


@dataclass(frozen=True)
class Term:
    """The sum of `product` over `indices`, which occur in no other term."""

    indices: tuple[Index, ...]
    product: Expr

    def __mul__(self, other: Term) -> Term:
        return Term(self.indices + other.indices, self.product * other.product)

    def build_expression(self) -> Expr:
        return build_sum(self.product, self.indices)


def open_total(total: Total) -> Term:
    body, *bound_indices = total.args
    indices = tuple(create_index(index.size) for index in bound_indices)
    return Term(indices, body.xreplace(dict(zip(bound_indices, indices, strict=True))))


def eliminate_deltas(term: Term) -> Term:
    """Apply sum_i delta(i, j) f(i) = f(j) wherever possible."""
    for factor in Mul.make_args(term.product):
        if isinstance(factor, KroneckerDelta):
            for index, other in (factor.args[:2], factor.args[1::-1]):
                if index in term.indices and index not in get_free_indices(other):
                    indices = tuple(entry for entry in term.indices if entry != index)
                    return eliminate_deltas(Term(indices, term.product.xreplace({index: other})))
    return term


def build_sum(body: Expr, indices: Iterable[Index]) -> Expr:
    """Return the sum of `body` over `indices`, with every constant factor outside the sum."""
    indices = tuple(indices)
    if not indices or body == 0:
        return body
    if body.is_Add:
        return Add(*(build_sum(term, indices) for term in body.args))
    term = Term(indices, sympy.S.One)
    for factor in sorted(Mul.make_args(body), key=lambda factor: factor.is_Number):
        is_nested = isinstance(factor, Total) and not get_free_indices(factor).isdisjoint(indices)
        term *= open_total(factor) if is_nested else Term((), factor)
    term = eliminate_deltas(term)
    constant, product = split_by_indices(term.product, term.indices)
    if product.is_Add:
        return Add(*(constant * build_sum(part, term.indices) for part in product.args))
    for factor in Mul.make_args(product):
        if factor.is_Add and any(map(_has_removable_delta, factor.args)):
            parts = (constant * part * (product / factor) for part in factor.args)
            return Add(*(build_sum(part, term.indices) for part in parts))
    return constant * _sum_components(Mul.make_args(product), term.indices)


def _has_removable_delta(product: Expr) -> bool:
    return any(
        isinstance(factor, KroneckerDelta) and all(isinstance(a, Index) for a in factor.args)
        for factor in Mul.make_args(product)
    )


def _sum_components(factors: Sequence[Expr], indices: Sequence[Index]) -> Expr:
    """Return the product of the sums of the groups of factors that share no index."""
    groups: list[set[Index]] = [{index} for index in indices]
    for factor in factors:
        linked = [group for group in groups if group & get_free_indices(factor)]
        groups = [group for group in groups if group not in linked]
        groups += [set().union(*linked)] * bool(linked)
    sums = []
    for group in groups:
        body = Mul(*(factor for factor in factors if group & get_free_indices(factor)))
        ordered = [index for index in indices if index in group]
        if body == 1:
            sums.append(ordered[0].size)
        elif body.is_Add:
            sums.append(build_sum(body, ordered))
        else:
            sums.append(bind_indices(Total, body, ordered))
    return Mul(*sums)


def bind_indices(reduction: type[Total | Largest], body: Expr, indices: Sequence[Index]) -> Expr:
    """Return the reduction with canonical index names, so that equal sums compare equal."""
    levels = [int(i.name.rpartition("#b")[2]) + 1 for i in body.atoms(Index) if i.is_bound]
    start = max(levels, default=0)
    ordered = sorted(indices, key=lambda index: index.size.name)
    renamed = {index: Index(f"{index.size}#b{start + k}") for k, index in enumerate(ordered)}
    return reduction(body.xreplace(renamed), *renamed.values())


def expand_terms(expression: Expr, names: Collection[str], *, powers: bool = True) -> list[Term]:
    """Return `expression` as a sum of products. Parts that lack `names` are not expanded."""

    def expand_part(part: Expr) -> list[Term]:
        return expand_terms(part, names, powers=powers)

    def multiply_sums(left: list[Term], right: list[Term]) -> list[Term]:
        return [first * second for first in left for second in right]

    if not depends_on(expression, names):
        return [Term((), expression)]
    if expression.is_Add:
        constant, dependent = _split_sum(expression, names)
        terms = [term for part in Add.make_args(dependent) for term in expand_part(part)]
        return [Term((), constant), *terms] if constant != 0 else terms
    if expression.is_Mul:
        # A number is applied last, because SymPy distributes it over a lone sum.
        factors = sorted(expression.args, key=lambda factor: factor.is_Number)
        return reduce(multiply_sums, map(expand_part, factors))
    if isinstance(expression, Total):
        opened = open_total(expression)
        return [Term(opened.indices + t.indices, t.product) for t in expand_part(opened.product)]
    if not powers:
        return [Term((), expression)]
    if expression.is_Pow and (expression.base.is_Add or isinstance(expression.base, Total)):
        base, exponent = expression.args
        if exponent.is_Integer and 1 < exponent <= _MAX_EXPANDED_EXPONENT:
            return reduce(multiply_sums, (expand_part(base) for _ in range(exponent)))
    if isinstance(expression, sympy.cos | sympy.sin):
        shift, angle = _split_sum(expression.args[0], names)
        if shift != 0:
            cos, sin = sympy.cos, sympy.sin
            is_cosine = isinstance(expression, cos)
            return [
                Term((), expression.func(shift) * cos(angle)),
                Term((), (-sin(shift) if is_cosine else cos(shift)) * sin(angle)),
            ]
    return [Term((), expression)]


def _split_sum(expression: Expr, names: Collection[str]) -> tuple[Expr, Expr]:
    dependent, independent = sympy.sift(
        Add.make_args(expression), lambda term: depends_on(term, names), binary=True
    )
    return Add(*independent), Add(*dependent)
