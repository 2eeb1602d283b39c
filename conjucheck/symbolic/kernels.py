"""The kernel of one variable: the terms of a log density, collected by sufficient statistic."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import sympy
from sympy import Add, Expr, Indexed, KroneckerDelta, Mul, Symbol

from conjucheck.symbolic.algebra import (
    Entry,
    Index,
    Largest,
    Term,
    bind_indices,
    build_sum,
    create_entry,
    create_index,
    depends_on,
    eliminate_deltas,
    expand_terms,
    find_entries,
    get_free_indices,
    split_by_names,
)


@dataclass
class Kernel:
    """The log density is `remainder`, plus each statistic times its coefficient, plus `others`.

    The products are summed over `indices` and `second_indices`. `sources` and `others` name the
    term of the model that contributed each statistic, and each term that has no such form.
    """

    name: str
    indices: tuple[Index, ...]
    second_indices: tuple[Index, ...]
    coefficients: dict[Expr, Expr] = field(default_factory=dict)
    sources: dict[Expr, list[str]] = field(default_factory=dict)
    others: list[tuple[str, Expr]] = field(default_factory=list)
    remainder: dict[str, Expr] = field(default_factory=dict)

    @property
    def entry(self) -> Expr:
        return create_entry(self.name, self.indices)

    @property
    def cross_product(self) -> Expr:
        """The statistic of a correlated Gaussian; for a scalar, the square."""
        return self.entry * create_entry(self.name, self.second_indices)

    def build_term(self, statistic: Expr) -> Expr:
        product = statistic * self.coefficients[statistic]
        return build_sum(product, sorted(get_free_indices(statistic), key=str))


def collect_kernel(
    terms: Mapping[str, Expr],
    name: str,
    shape: Sequence[Symbol],
    unit_sizes: Collection[Symbol],
    *,
    is_discrete: bool,
) -> Kernel:
    """Return the kernel of the variable `name`. A discrete one has any function as a statistic."""
    kernel = Kernel(name, tuple(map(create_index, shape)), tuple(map(create_index, shape)))
    # An axis of length 1 that is broadcast always has the index 0.
    broadcasts = {
        KroneckerDelta(0, index): sympy.S.One
        for index in kernel.indices
        if index.size in unit_sizes
    }
    for source, expression in terms.items():
        remainder = []
        for term in map(eliminate_deltas, expand_terms(expression, [name], powers=not is_discrete)):
            coefficient, dependent = split_by_names(term.product, [name])
            if dependent == 1:
                remainder.append(term.build_expression())
            elif (match := _match_statistic(kernel, term, dependent, is_discrete)) is None:
                kernel.others.append((source, term.build_expression()))
            else:
                statistic, selector = match
                coefficient = _apply_selector(coefficient, selector)
                total = build_sum(coefficient * selector.xreplace(broadcasts), term.indices)
                kernel.coefficients[statistic] = kernel.coefficients.get(statistic, 0) + total
                kernel.sources.setdefault(statistic, []).append(source)
        kernel.remainder[source] = Add(*remainder)
    simplified = {key: _simplify_sum(value) for key, value in kernel.coefficients.items()}
    kernel.coefficients = {key: value for key, value in simplified.items() if value != 0}
    return kernel


def _apply_selector(coefficient: Expr, selector: Expr) -> Expr:
    """Use j for z[i] in a coefficient that delta(z[i], j) multiplies."""
    if not isinstance(selector, KroneckerDelta):
        return coefficient
    label, index = sorted(selector.args, key=lambda side: isinstance(side, Index))
    return coefficient.xreplace({label: index}) if isinstance(label, Indexed) else coefficient


def _simplify_sum(total: Expr) -> Expr:
    """Return `total` with its products distributed, if terms then cancel."""
    distributed = Add(*(sympy.expand_mul(term, deep=False) for term in Add.make_args(total)))
    return distributed if len(Add.make_args(distributed)) < len(Add.make_args(total)) else total


def _match_statistic(
    kernel: Kernel, term: Term, dependent: Expr, is_discrete: bool
) -> tuple[Expr, Expr] | None:
    """Return the statistic in the kernel's indices, and the factor that selects its entry."""

    def select_entry(positions: Sequence[Expr], indices: Sequence[Index]) -> Expr:
        return Mul(*map(KroneckerDelta, positions, indices, strict=True))

    entries = sorted(find_entries(dependent, kernel.name), key=sympy.default_sort_key)
    if isinstance(entries[0], sympy.MatrixSymbol) and len(entries) == 1:
        if isinstance(dependent, Entry) and len(kernel.indices) == 2:
            matrix, *positions = dependent.args
            return Entry(matrix, *kernel.indices), select_entry(positions, kernel.indices)
        return None if get_free_indices(dependent) else (dependent, sympy.S.One)
    if not all(isinstance(entry, Indexed if kernel.indices else Symbol) for entry in entries):
        return None
    positions = [entry.indices if kernel.indices else () for entry in entries]
    if len(entries) == 2 and dependent == Mul(*entries):
        selector = select_entry(positions[0], kernel.indices)
        return kernel.cross_product, selector * select_entry(positions[1], kernel.second_indices)
    if len(entries) > 1 or any(index.is_bound for index in get_free_indices(entries[0])):
        return None
    statistic = dependent.xreplace({entries[0]: kernel.entry})
    selector = select_entry(positions[0], kernel.indices)
    if is_discrete:
        return sympy.S.One, statistic * selector
    return (statistic, selector) if get_free_indices(statistic).isdisjoint(term.indices) else None


def find_bounds(inequalities: Sequence[Expr], kernel: Kernel) -> tuple[Expr, Expr]:
    """Return the lower and upper bound of the kernel's variable.

    An inequality that is not linear in one entry is ignored; the confirmation detects its effect.
    """
    bounds: dict[bool, list[Expr]] = {True: [], False: []}
    for inequality in inequalities:
        entries = find_entries(inequality, kernel.name)
        if len(entries) != 1 or inequality.has(sympy.oo, -sympy.oo):
            continue
        (entry,) = entries
        slope = inequality.coeff(entry)
        offset = inequality - slope * entry
        positions = entry.indices if isinstance(entry, Indexed) else ()
        if (
            not slope.is_Number
            or depends_on(offset, [kernel.name])
            or not all(isinstance(position, Index) for position in positions)
        ):
            continue
        sign = 1 if slope > 0 else -1
        bound = (-offset / slope).xreplace(dict(zip(positions, kernel.indices, strict=True)))
        if other_indices := get_free_indices(bound) - set(kernel.indices):
            bound = sign * bind_indices(Largest, sign * bound, sorted(other_indices, key=str))
        if bound not in bounds[sign > 0]:
            bounds[sign > 0].append(bound)
    return _combine_bounds(sympy.Max, bounds[True]), _combine_bounds(sympy.Min, bounds[False])


def _combine_bounds(function: type, bounds: Sequence[Expr]) -> Expr:
    numbers, others = sympy.sift(bounds, lambda bound: bound.is_number, binary=True)
    arguments = [function(*numbers)] * bool(numbers or not others) + others
    return arguments[0] if len(arguments) == 1 else function(*arguments, evaluate=False)
