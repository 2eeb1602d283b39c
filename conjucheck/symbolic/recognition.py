"""The recognition of a kernel's exponential family, other than the Gaussian."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import sympy
from sympy import Expr
from sympy.matrices.expressions import MatrixExpr

from conjucheck.analytic.distributions import Categorical, Dirichlet, InverseWishart, Wishart
from conjucheck.symbolic.algebra import Entry, Index, build_sum
from conjucheck.symbolic.functions import IsLess, Softmax
from conjucheck.symbolic.kernels import Kernel
from conjucheck.symbolic.log_joint import compute_log_beta, compute_wishart_normaliser
from conjucheck.symbolic.matrices import compute_log_determinant, invert_matrix
from conjucheck.symbolic.notation import Notation
from conjucheck.validation.corrections.families.registry import SCALAR_FAMILIES
from conjucheck.validation.corrections.families.scalar import ScalarFamily, Support

_SUPPORTS = {
    (-sympy.oo, sympy.oo): Support.REAL,
    (sympy.S.Zero, sympy.oo): Support.POSITIVE,
    (sympy.S.Zero, sympy.S.One): Support.UNIT_INTERVAL,
    (-sympy.pi, sympy.pi): Support.CIRCLE,
}


@dataclass(frozen=True)
class Recognition:
    """A family's parameters: matrices, or entries at `indices`.

    `log_normaliser` is the log integral of the kernel without its remainder, if it is known.
    """

    distribution_type: type
    parameters: Mapping[str, Expr | MatrixExpr]
    indices: tuple[Index, ...]
    log_normaliser: Expr | None
    remainder: Mapping[str, Expr] | None = None  # replaces the kernel's
    statistics: Mapping[Expr, Expr] | None = None  # the kernel's coefficients, as matrices


def generate_scalar_families(lower: Expr, upper: Expr) -> Iterator[type[ScalarFamily]]:
    """Yield the continuous families whose support can be the interval, in order of preference."""
    support = _SUPPORTS.get((lower, upper))
    yield from (family for family in SCALAR_FAMILIES if family.support is support)
    if support is Support.REAL:
        return
    truncated = [family for family in SCALAR_FAMILIES if family.support is Support.TRUNCATED]
    for family in sorted(truncated, key=lambda family: len(family.statistics)):
        if family.bound_names[1] is not None or (upper == sympy.oo and lower != 0):
            yield family


def get_statistics(family: type[ScalarFamily], x: Expr) -> list[Expr]:
    return [
        statistic.evaluate(x, sympy) for statistic in (*family.statistics, *family.base_measure)
    ]


def recognise_scalar_family(kernel: Kernel, lower: Expr, upper: Expr) -> Recognition | None:
    for family in generate_scalar_families(lower, upper):
        statistics = get_statistics(family, kernel.entry)
        coefficients = [
            kernel.coefficients.get(statistic, sympy.S.Zero) for statistic in statistics
        ]
        count = len(family.statistics)
        if not kernel.coefficients.keys() <= set(statistics) or any(
            not (coefficient - fixed).is_zero
            for coefficient, fixed in zip(
                coefficients[count:], family.base_measure.values(), strict=True
            )
        ):
            continue
        parameters = dict(family.convert_to_named(coefficients[:count], functions=sympy))
        if any(value.has(sympy.zoo, sympy.nan) for value in parameters.values()):
            continue
        parameters = {name: _cancel_signs(value) for name, value in parameters.items()}
        if family.support is Support.TRUNCATED:
            bounds = zip(family.bound_names, (lower, upper), strict=True)
            parameters |= {name: bound for name, bound in bounds if name is not None}
        return _build_recognition(family, parameters, kernel)
    return None


def _cancel_signs(value: Expr) -> Expr:
    """Return -a / (-b - c) as a / (b + c)."""
    factors = []
    for factor in sympy.Mul.make_args(value):
        base, exponent = factor.as_base_exp()
        is_negative = base.is_Add and all(term.could_extract_minus_sign() for term in base.args)
        is_negated = value.is_Mul and is_negative and exponent.is_Integer
        factors += [(-base) ** exponent, (-1) ** exponent] if is_negated else [factor]
    return sympy.Mul(*factors)


def _build_recognition(
    family: type[ScalarFamily], parameters: Mapping[str, Expr], kernel: Kernel
) -> Recognition:
    normaliser = family.compute_log_normaliser(parameters, functions=sympy)
    total = None if normaliser is None else build_sum(normaliser, kernel.indices)
    return Recognition(family.distribution_type, parameters, kernel.indices, total)


def recognise_bernoulli(kernel: Kernel) -> Recognition:
    (family,) = (family for family in SCALAR_FAMILIES if family.support is Support.BINARY)
    failure, success = (_get_log_weight(kernel, sympy.Integer(value)) for value in (0, 1))
    parameters = family.convert_to_named([success - failure], functions=sympy)
    normaliser = build_sum(sympy.log(sympy.exp(failure) + sympy.exp(success)), kernel.indices)
    return Recognition(family.distribution_type, parameters, kernel.indices, normaliser)


def recognise_categorical(kernel: Kernel, category: Index, lower: Expr) -> Recognition:
    """Return the distribution on `lower`, ..., `category.size` - 1."""
    log_weight = _get_log_weight(kernel, category)
    if lower != 0:
        log_weight += sympy.log(1 - IsLess(category, lower))
    normaliser = sympy.log(build_sum(sympy.exp(log_weight), [category]))
    return Recognition(
        Categorical,
        {"p": Softmax(log_weight, category, category.size)},
        (*kernel.indices, category),
        build_sum(normaliser, kernel.indices),
    )


def _get_log_weight(kernel: Kernel, value: Expr) -> Expr:
    return kernel.coefficients.get(sympy.S.One, sympy.S.Zero).xreplace({kernel.entry: value})


def recognise_dirichlet(kernel: Kernel) -> Recognition | None:
    statistic = sympy.log(kernel.entry)
    if not kernel.coefficients.keys() <= {statistic}:
        return None
    alpha = kernel.coefficients.get(statistic, sympy.S.Zero) + 1
    normaliser = build_sum(compute_log_beta(alpha, kernel.indices[-1]), kernel.indices[:-1])
    return Recognition(Dirichlet, {"alpha": alpha}, kernel.indices, normaliser)


def recognise_wishart(kernel: Kernel, notation: Notation) -> Recognition | None:
    if len(kernel.indices) != 2:
        return None
    matrix = notation.create_matrix_symbol(kernel.name)
    log_determinant, (row, column) = compute_log_determinant(matrix), kernel.indices
    for statistic, sign in ((kernel.entry, 1), (Entry(invert_matrix(matrix), row, column), -1)):
        if not {statistic} <= kernel.coefficients.keys() <= {statistic, log_determinant}:
            continue
        df = sign * (2 * kernel.coefficients.get(log_determinant, sympy.S.Zero) + row.size + 1)
        rate = notation.convert_matrix(-2 * kernel.coefficients[statistic], row, column)
        return Recognition(
            Wishart if sign > 0 else InverseWishart,
            {"df": df, "scale": invert_matrix(rate) if sign > 0 else rate},
            (),
            compute_wishart_normaliser(df, -compute_log_determinant(rate), row.size),
        )
    return None
