"""Expectations with an error bound, from the agreement of rules that have different nodes."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from conjucheck.backends.points import concatenate_points
from conjucheck.limits import MAX_PARAMETER_COUNT
from conjucheck.validation.claims.claim import Claim
from conjucheck.validation.identity.rounding_error import EPS, ULPS
from conjucheck.validation.variational.cubature import (
    NoExactRuleError,
    RuleOptions,
    uses_quadrature,
)
from conjucheck.validation.variational.integration import ExpectedDensity, Integrator

# The error of a rule grows in the tails, and a correction is fitted only to this accuracy.
MIN_TOLERANCE = 2e-7
_TEST_POINT_COUNT = 6
# Two rules agree if they differ by less than this, or by this multiple of the rounding error.
_MAX_DISAGREEMENT, _MAX_ROUNDING_MULTIPLE = 1e-8, 100
_ERROR_MARGIN, _MIN_ERROR = 30, 1e-10


@dataclass(frozen=True)
class ExpectedLogJoint:
    density: ExpectedDensity
    uses_quadrature: bool


@dataclass(frozen=True)
class Elbo:
    """`entropies` has the term of each factor, by label."""

    value: float
    error: float
    entropies: dict[str, float]
    uses_quadrature: bool


def _generate_options(factors: Sequence[Claim]) -> Iterator[tuple[RuleOptions, bool]]:
    """Yield the distinct options, cheapest first, and whether they use quadrature."""
    previous_flags = None
    for size in (0, 1, MAX_PARAMETER_COUNT):
        options = RuleOptions(max_quadrature_size=size)
        flags = [uses_quadrature(factor, options) for factor in factors]
        if flags != previous_flags:
            yield options, any(flags)
        previous_flags = flags


def _find_agreement[T](
    factors: Sequence[Claim],
    evaluate: Callable[[RuleOptions], tuple[T, np.ndarray, np.ndarray]],
) -> tuple[T, float, bool]:
    """Return the first result on which two rules agree, its error, and whether it is quadrature.

    `evaluate` returns a result, values to compare, and the magnitudes of their terms.
    """
    reason = "the log density is not linear in the sufficient statistics of the factors"
    for options, is_quadrature in _generate_options(factors):
        try:
            result, values, magnitudes = evaluate(options)
            _, wide_values, wide_magnitudes = evaluate(replace(options, is_wide=True))
        except NoExactRuleError as error:
            reason = reason if options.max_quadrature_size else str(error)
            continue
        is_included = np.isfinite(values) | np.isfinite(wide_values)
        with np.errstate(invalid="ignore"):
            differences = np.abs(values - wide_values)[is_included]
        noise = ULPS * EPS * np.fmax(magnitudes, wide_magnitudes)[is_included]
        limit = np.maximum(_MAX_DISAGREEMENT, _MAX_ROUNDING_MULTIPLE * noise)
        if differences.size and np.isfinite(differences).all() and (differences <= limit).all():
            # The points with the largest magnitudes are outside the bulk.
            error_bound = _ERROR_MARGIN * differences[noise <= 4 * np.median(noise)].max()
            return result, float(_MIN_ERROR + error_bound), is_quadrature
    raise NoExactRuleError(reason)


def compute_expected_log_joint(
    integrator: Integrator, factor: Claim, other_factors: Sequence[Claim]
) -> ExpectedLogJoint:
    """Return E[log p] under `other_factors`, up to a constant, or raise NoExactRuleError."""
    # An incorrect factor may lie outside the model's support.
    probes = integrator.density.generate_probe_points(4, integrator.rng)
    draws = factor.sample_interior(_TEST_POINT_COUNT, integrator.rng)
    points = concatenate_points([draws, {name: probes[name] for name in draws}])

    def evaluate(options: RuleOptions) -> tuple[ExpectedDensity, np.ndarray, np.ndarray]:
        density = integrator.integrate_factors(other_factors, options)
        values, magnitudes = density.compute_log_density(points)
        if np.isfinite(values).sum() < 2:
            raise NoExactRuleError("the expected log density is not finite")
        origin = np.isfinite(values).argmax()
        with np.errstate(invalid="ignore"):
            return density, values - values[origin], magnitudes + magnitudes[origin]

    density, error, is_quadrature = _find_agreement(other_factors, evaluate)
    return ExpectedLogJoint(replace(density, error=max(error, MIN_TOLERANCE)), is_quadrature)


def compute_elbo(integrator: Integrator, factors: Sequence[Claim]) -> Elbo:
    """Return E[log p] - E[log q], or raise NoExactRuleError."""

    def evaluate(options: RuleOptions) -> tuple[Elbo, np.ndarray, np.ndarray]:
        values, magnitudes = integrator.integrate_factors(factors, options).compute_log_density({})
        entropies = {}
        for factor in factors:
            rule = integrator.get_rule(factor, options)
            log_densities = factor.logpdf(rule.points)
            with np.errstate(invalid="ignore"):
                entropies[", ".join(factor.shapes)] = -float(rule.weights @ log_densities)
            magnitudes = magnitudes + np.abs(rule.weights) @ np.abs(log_densities)
        values = values + sum(entropies.values())
        rounding_error = float(ULPS * EPS * magnitudes[0])
        return Elbo(float(values[0]), rounding_error, entropies, False), values, magnitudes

    elbo, error, is_quadrature = _find_agreement(factors, evaluate)
    return replace(elbo, error=elbo.error + error, uses_quadrature=is_quadrature)
