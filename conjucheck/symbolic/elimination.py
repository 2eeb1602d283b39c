"""Variable elimination: each variable in turn is recognised and integrated out.

The factors that result multiply to the posterior, and the last remainder is the log evidence.
"""

from collections.abc import Collection, Mapping, Sequence
from enum import Enum, auto

import sympy
from sympy import Add, Expr, Symbol

from conjucheck.analytic.distributions import Categorical, Dirichlet
from conjucheck.backends.expression_graph import DensityKind
from conjucheck.symbolic import recognition
from conjucheck.symbolic.algebra import (
    UnsupportedExpressionError,
    create_index,
    depends_on,
    get_free_indices,
    get_names,
)
from conjucheck.symbolic.definitions import Definitions
from conjucheck.symbolic.formulas import Factor, Solution, substitute_definitions
from conjucheck.symbolic.gaussian import GaussianKernel
from conjucheck.symbolic.kernels import Kernel, collect_kernel, find_bounds
from conjucheck.symbolic.log_joint import LogJoint
from conjucheck.symbolic.recognition import Recognition


class Cause(Enum):
    STATISTIC = auto()  # `term` belongs to no family together with the other terms
    UNSUPPORTED = auto()  # the term of `source` uses `reason`, which has no symbolic form
    SUPPORT = auto()  # no family has the variable's support


class NoClosedFormError(Exception):
    """No family was recognised for `variable` after `eliminated` were integrated out."""

    def __init__(
        self,
        cause: Cause,
        variable: str,
        source: str = "",
        term: Expr = sympy.S.Zero,
        reason: str = "",
    ) -> None:
        super().__init__(variable)
        self.cause, self.variable, self.source, self.term = cause, variable, source, term
        self.reason = reason
        self.eliminated: Sequence[Factor] = ()


class Eliminator:
    def __init__(self, log_joint: LogJoint, discrete_names: Collection[str]) -> None:
        self._joint, self._notation = log_joint, log_joint.notation.copy()
        self._discrete_names = discrete_names
        self._densities = {term.name: term for term in log_joint.graph.terms}
        self._has_short_names = True

    def derive_conditional(self, name: str) -> Solution:
        terms = {k: term for k, term in self._joint.terms.items() if depends_on(term, [name])}
        factor, _ = self._eliminate_variable(terms, self._joint.inequalities, name, ())
        return Solution(self._convert_terms(terms), [factor])

    def derive_posterior(self) -> Solution:
        terms = self._joint.terms
        inequalities, factors = self._joint.inequalities, list[Factor]()
        remaining = list(self._joint.graph.variables)[::-1]
        remaining.sort(key=self._get_priority)
        self._has_short_names = sum(self._get_priority(name) == 0 for name in remaining) < 2
        while remaining:
            errors = []
            for name in remaining:
                others = [other for other in remaining if other != name]
                try:
                    factor, terms = self._eliminate_variable(terms, inequalities, name, others)
                    break
                except NoClosedFormError as error:
                    error.eliminated = factors
                    errors.append(error)
            else:
                raise errors[0]
            remaining, factors = others, [*factors, factor]
            inequalities = [entry for entry in inequalities if not depends_on(entry, [name])]
        evidence = Add(*terms.values())
        if evidence.has(sympy.nan) or any(term.is_improper for term in self._densities.values()):
            evidence = None
        else:
            evidence = self._notation.convert_scalar(evidence, {})
        return Solution(self._convert_terms(self._joint.terms), factors, evidence)

    def _convert_terms(self, terms: Mapping[str, Expr]) -> dict[str, Expr]:
        return {name: self._notation.convert_scalar(term, {}) for name, term in terms.items()}

    def _get_priority(self, name: str) -> int:
        """Return 0 for a real variable: a mean is conditioned on its scale, and not the reverse."""
        if name in self._discrete_names:
            return 2
        density = self._densities[name]
        is_real = density.kind in (DensityKind.ELEMENTWISE, DensityKind.MULTIVARIATE_NORMAL)
        return 0 if is_real and not density.inequalities else 1

    def _eliminate_variable(
        self,
        terms: Mapping[str, Expr],
        inequalities: list[Expr],
        name: str,
        others: Collection[str],
    ) -> tuple[Factor, dict[str, Expr]]:
        """Return the factor of `name`, and the terms that remain for the variables in `others`."""
        for source, reason in self._joint.unsupported.items():
            if depends_on(terms.get(source, sympy.S.Zero), [name]):
                raise NoClosedFormError(Cause.UNSUPPORTED, name, source, reason=reason)
        shape, is_discrete = self._notation.shapes[name], name in self._discrete_names
        kernel = collect_kernel(terms, name, shape, self._joint.unit_sizes, is_discrete=is_discrete)
        if kernel.others:
            shortest = min(kernel.others, key=lambda other: sympy.count_ops(other[1]))
            raise self._build_error(kernel, *shortest)
        definitions = Definitions(self._notation, name, self._has_short_names)
        bounds = find_bounds(inequalities, kernel)
        try:
            match = self._recognise_kernel(
                GaussianKernel(kernel, terms, others, definitions), bounds
            )
        except UnsupportedExpressionError as error:
            raise NoClosedFormError(Cause.UNSUPPORTED, name, name, reason=str(error)) from None
        if match is None:
            raise self._find_breaking_statistic(kernel, bounds)
        factor, normaliser = self._build_factor(kernel, match, definitions), match.log_normaliser
        if normaliser is None:
            # An unknown integral affects only the evidence, unless it depends on another variable.
            parents = [Symbol(parent) for parent in factor.parents if parent in others]
            normaliser = sympy.Function("log_normaliser")(*parents) if parents else sympy.nan
        remainder = match.remainder or kernel.remainder
        return factor, {**remainder, name: remainder.get(name, 0) + normaliser}

    def _recognise_kernel(
        self, gaussian: GaussianKernel, bounds: tuple[Expr, Expr]
    ) -> Recognition | None:
        kernel, x = gaussian.kernel, gaussian.kernel.entry
        kind, statistics = self._densities[kernel.name].kind, kernel.coefficients.keys()
        if kernel.name in self._discrete_names:
            return self._recognise_finite_support(kernel, gaussian.definitions, *bounds)
        if kind is DensityKind.DIRICHLET:
            return recognition.recognise_dirichlet(kernel)
        if kind is DensityKind.WISHART:
            return recognition.recognise_wishart(kernel, self._notation)
        if bounds != (-sympy.oo, sympy.oo):
            return recognition.recognise_scalar_family(kernel, *bounds)
        if not statistics <= {x, x**2, kernel.cross_product} or statistics <= {x}:
            return None
        is_vector = kind is DensityKind.MULTIVARIATE_NORMAL and len(kernel.indices) == 1
        if statistics <= {x, x**2} and not is_vector:
            return gaussian.recognise_independent_entries()
        return gaussian.recognise_vector()

    def _recognise_finite_support(
        self, kernel: Kernel, definitions: Definitions, lower: Expr, upper: Expr
    ) -> Recognition:
        density = self._densities[kernel.name]
        if density.kind is DensityKind.CATEGORICAL and (axis := density.parameters[0].axes[-1]):
            category = create_index(self._joint.get_size(axis))
            return recognition.recognise_categorical(kernel, category, sympy.S.Zero)
        if (lower, upper) == (0, 1):
            return recognition.recognise_bernoulli(kernel)
        if upper == sympy.oo or lower.is_negative or get_free_indices(upper):
            raise NoClosedFormError(Cause.SUPPORT, kernel.name)
        size = definitions.define_array("K", upper + 1, ())
        return recognition.recognise_categorical(kernel, create_index(size), lower)

    def _build_factor(self, kernel: Kernel, match: Recognition, definitions: Definitions) -> Factor:
        notation = self._notation
        parameters = {
            name: definitions.convert_formula(value, match.indices)
            for name, value in match.parameters.items()
        }
        names = frozenset().union(
            *(
                get_names(substitute_definitions(part, definitions.formulas))
                for formula in parameters.values()
                for part in (formula.expression, *formula.sizes)
            )
        )
        symbols = notation.name_indices(kernel.indices, {})
        statistics = match.statistics or {
            notation.convert_scalar(statistic, symbols): notation.convert_scalar(value, symbols)
            for statistic, value in kernel.coefficients.items()
        }
        batch_rank = len(match.indices) - (match.distribution_type in (Categorical, Dirichlet))
        return Factor(
            kernel.name,
            tuple(symbols.values())[:batch_rank],
            match.distribution_type,
            parameters,
            tuple(name for name in self._joint.graph.variables if name in names),
            tuple(statistics.items()),
            definitions.formulas,
        )

    def _build_error(self, kernel: Kernel, source: str, term: Expr) -> NoClosedFormError:
        converted = self._notation.convert_scalar(term, {})
        return NoClosedFormError(Cause.STATISTIC, kernel.name, source, converted)

    def _find_breaking_statistic(
        self, kernel: Kernel, bounds: tuple[Expr, Expr]
    ) -> NoClosedFormError:
        """Blame a statistic outside the family that covers most of the prior, and then the rest."""
        x, present = kernel.entry, list(kernel.coefficients)
        prior = {statistic for statistic in present if kernel.name in kernel.sources[statistic]}
        candidates = [prior]
        if self._densities[kernel.name].kind is DensityKind.ELEMENTWISE:
            families = recognition.generate_scalar_families(*bounds)
            candidates = [set(recognition.get_statistics(family, x)) for family in families]
        best = max(candidates, key=lambda c: (len(c & prior), len(c.intersection(present))))
        terms = {s: kernel.build_term(s) for s in reversed(present) if s not in best}
        if not terms:
            return NoClosedFormError(Cause.SUPPORT, kernel.name)
        statistic = min(terms, key=lambda statistic: sympy.count_ops(terms[statistic]))
        return self._build_error(kernel, kernel.sources[statistic][-1], terms[statistic])
