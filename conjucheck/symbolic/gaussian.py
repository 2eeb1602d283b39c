"""Completing the square: the mean and the precision of a Gaussian kernel, and its integral."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import sympy
from sympy import Add, Expr, KroneckerDelta, Symbol

from conjucheck.analytic.distributions import MultivariateNormal, Normal
from conjucheck.symbolic import matrices
from conjucheck.symbolic.algebra import (
    Index,
    Total,
    UnsupportedExpressionError,
    build_sum,
    create_entry,
    depends_on,
    expand_terms,
    get_free_indices,
    raise_power,
    split_by_indices,
    split_by_names,
    take_logarithm,
)
from conjucheck.symbolic.definitions import Definitions
from conjucheck.symbolic.kernels import Kernel
from conjucheck.symbolic.recognition import Recognition

_LOG_TWO_PI = sympy.log(2 * sympy.pi)


@dataclass(frozen=True)
class GaussianKernel:
    """A kernel of `terms` with no statistics but x, x^2 and x[j] x[k].

    `others` are the variables that are still to be integrated out. A result that depends on them
    gets no name, because a name would hide them from the later steps.
    """

    kernel: Kernel
    terms: Mapping[str, Expr]
    others: Collection[str]
    definitions: Definitions

    def _get_coefficient(self, statistic: Expr) -> Expr:
        return self.kernel.coefficients.get(statistic, sympy.S.Zero)

    def recognise_independent_entries(self) -> Recognition:
        x, indices = self.kernel.entry, self.kernel.indices
        scale, precision, shift = self._extract_scale(-2 * self._get_coefficient(x**2), ())
        if precision.is_Add and not depends_on(precision, self.others):
            precision = self._define_entry("lambda", precision)
        if depends_on(shift, self.others):
            shift = self._name_coefficients(shift)
        mean, remainder = shift / precision, None
        volume = (_LOG_TWO_PI - take_logarithm(scale) - take_logarithm(precision)) / 2
        if depends_on(mean, self.others):
            volume += scale * shift**2 / precision / 2
        else:
            mean = self.definitions.define_array("m", mean, indices)
            remainder = self._evaluate_terms(mean)
        sd = raise_power(precision, -sympy.S.Half)
        sd = sd if scale == 1 else sympy.sqrt(1 / (scale * precision))
        normaliser = build_sum(volume, indices)
        return Recognition(Normal, {"mean": mean, "sd": sd}, indices, normaliser, remainder)

    def _define_entry(self, stem: str, value: Expr) -> Expr:
        indices = tuple(index for index in self.kernel.indices if index in get_free_indices(value))
        return self.definitions.define_array(stem, value, indices)

    def _name_coefficients(self, shift: Expr) -> Expr:
        """Name the sums in a polynomial in the other variables, so its square has few terms."""
        coefficients: dict[Expr, Expr] = {}
        for term in expand_terms(shift, self.others):
            coefficient, monomial = split_by_names(term.product, self.others)
            if get_free_indices(monomial).isdisjoint(term.indices):
                coefficient = build_sum(coefficient, term.indices)
            else:
                coefficient, monomial = sympy.S.One, term.build_expression()
            coefficients[monomial] = coefficients.get(monomial, 0) + coefficient
        terms = []
        for monomial in sorted(coefficients, key=sympy.default_sort_key):
            value = coefficients[monomial]
            is_compound = value.is_Add or value.has(Total)
            terms.append(monomial * (self._define_entry("h", value) if is_compound else value))
        return Add(*terms)

    def recognise_vector(self) -> Recognition:
        """Recognise a vector, or a matrix whose columns are independent with one covariance."""
        kernel, notation = self.kernel, self.definitions.notation
        (j, *columns), k = kernel.indices, kernel.second_indices[0]
        scale, entry, linear = self._extract_scale(self._get_precision_entry(), (j, k))
        precision = notation.convert_matrix(entry, j, k)
        shift = notation.convert_matrix(linear, j, columns[0] if columns else None)
        cov = matrices.invert_matrix(precision)
        if depends_on(precision, self.others):
            # A matrix that multiplies every term, as in a normal-Wishart model, cancels here.
            products = (matrices.multiply_matrices(cov, s) for s in matrices.get_summands(shift))
            mean = matrices.extract_common_factor(matrices.add_matrices(products))
        else:
            cov = self.definitions.define_array("S", cov, (j, k))
            notation.symmetric_names.add(cov.name)
            mean = matrices.multiply_matrices(cov, matrices.extract_common_factor(shift))
        volume = j.size * (_LOG_TWO_PI - take_logarithm(scale)) / 2
        volume += matrices.compute_log_determinant(cov) / 2
        remainder = None
        if depends_on(mean, self.others):
            quadratic = linear * notation.get_entry(cov, j, k) * linear.xreplace({j: k})
            volume += scale * build_sum(quadratic, (j, k)) / 2
        else:
            mean = self.definitions.define_array("m", mean, kernel.indices)
            remainder = self._evaluate_terms(create_entry(mean.name, kernel.indices))
        if columns:
            cov = sympy.KroneckerProduct(cov, sympy.Identity(columns[0].size))
        factor, x = notation.convert_scalar(scale, {}), notation.create_matrix_symbol(kernel.name)
        statistics = {
            x: matrices.multiply_matrices(shift, scalar=factor),
            sympy.MatMul(x, x.T): matrices.multiply_matrices(precision, scalar=-factor / 2),
        }
        parameters = {"mean": mean, "cov": matrices.multiply_matrices(cov, scalar=1 / factor)}
        normaliser = build_sum(volume, columns)
        return Recognition(MultivariateNormal, parameters, (), normaliser, remainder, statistics)

    def _get_precision_entry(self) -> Expr:
        """Return the entry at the first index of `indices` and of `second_indices`."""
        kernel = self.kernel
        (j, *columns), (k, *second_columns) = kernel.indices, kernel.second_indices
        cross = self._get_coefficient(kernel.cross_product)
        if columns:
            delta = KroneckerDelta(columns[0], second_columns[0])
            cross = Add(*(term / delta for term in Add.make_args(cross)))
        squares = Add.make_args(self._get_coefficient(kernel.entry**2))
        diagonal = Add(*(2 * term * KroneckerDelta(j, k) for term in squares))
        entry = -(cross + cross.xreplace({j: k, k: j}) + diagonal)
        if len(columns) > 1 or not get_free_indices(entry) <= {j, k}:
            raise UnsupportedExpressionError("a Gaussian array whose columns differ in covariance")
        return entry

    def _evaluate_terms(self, mean: Expr) -> dict[str, Expr]:
        """Return the terms at the mean, which keeps their sums of squares centred."""
        label = mean.base.label if isinstance(mean, sympy.Indexed) else mean
        replacement = {Symbol(self.kernel.name): label}
        return {source: term.xreplace(replacement) for source, term in self.terms.items()}

    def _extract_scale(
        self, precision: Expr, indices: tuple[Index, ...]
    ) -> tuple[Expr, Expr, Expr]:
        """Return a function of the other variables that divides all of `precision`, or else 1.

        The other two results are `precision` and the coefficient of x, each divided by it.
        """
        shift = self._get_coefficient(self.kernel.entry)
        terms = expand_terms(precision, self.others, powers=False)
        scales = {
            split_by_indices(split_by_names(t.product, self.others)[1], (*indices, *t.indices))[0]
            for t in terms
        }
        if len(scales) != 1 or (scale := scales.pop()) == 1:
            return sympy.S.One, precision, shift
        precision, shift = (
            Add(*(build_sum(term.product / scale, term.indices) for term in part))
            for part in (terms, expand_terms(shift, self.others, powers=False))
        )
        return scale, precision, shift
