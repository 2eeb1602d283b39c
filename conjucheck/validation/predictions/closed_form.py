"""The closed-form predictive of each future entry, from a posterior and a likelihood.

The likelihood is a black box. Its parameters are read from its log density at a few values, as
functions of the posterior's normal scores. Each structure that a formula assumes is then confirmed
at random points, so an unsupported model gives None and never an approximation.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from math import prod

import numpy as np
from scipy import special, stats

from conjucheck.analytic import distributions
from conjucheck.analytic.distributions import Univariate
from conjucheck.analytic.distributions.transformed import LogStudentT
from conjucheck.backends.density import Points
from conjucheck.backends.points import flatten_points
from conjucheck.backends.protocol import PredictiveLikelihood
from conjucheck.errors import InputError
from conjucheck.validation.claims.claim import Claim
from conjucheck.validation.claims.scipy_adapter import NoScoresError
from conjucheck.validation.corrections.identification import build_claim
from conjucheck.validation.corrections.search import merge_factors

MAX_TERM_COUNT = 20_000_000  # parameters x future entries
_TEST_POINT_COUNT = 48
_TOLERANCE = 1e-6
_TEST_PROBABILITIES = (1e-9, 0.01, 0.3, 0.6, 0.95, 1 - 1e-9)
_LOG_SHAPE_RANGE = (-8.0, 25.0)
_MIN_VALUE = 1e-280  # the lower quantiles of a diffuse gamma distribution underflow

# A predictive, and the log density that it assumes for the likelihood, with axes (point, entry).
type _Candidate = tuple[Univariate, Callable[[np.ndarray], np.ndarray]]


def derive_predictive(
    likelihood: PredictiveLikelihood, posterior: Claim, rng: np.random.Generator
) -> Univariate | None:
    """Return the marginal predictive of each entry, or None if no supported closed form holds."""
    if posterior.dimension * prod(likelihood.shape) > MAX_TERM_COUNT:
        raise InputError(
            f"The predictive of {likelihood.name!r} has {prod(likelihood.shape):,} entries for "
            f"{posterior.dimension:,} parameters; the limit of their product is "
            f"{MAX_TERM_COUNT:,}. Pass fewer rows in `new_data`."
        )
    predictive = _derive_from_scores(likelihood, posterior, rng)
    # Another factorisation of the same posterior may have the scores that the formulas assume.
    if predictive is not None or posterior.is_factorised:
        return predictive
    block = merge_factors(posterior, rng)
    return None if block is None else _derive_from_scores(likelihood, build_claim([block]), rng)


@np.errstate(all="ignore")
def _derive_from_scores(
    likelihood: PredictiveLikelihood, posterior: Claim, rng: np.random.Generator
) -> Univariate | None:
    test_scores = 1.5 * rng.standard_normal((_TEST_POINT_COUNT, posterior.dimension))
    scores = np.vstack([0 * test_scores[:1], np.eye(posterior.dimension), test_scores])
    try:
        probe = _Probe(likelihood, posterior, scores, posterior.invert_scores(scores), rng)
    except NoScoresError:
        return None
    if probe.compute_terms(probe.simulated_values[0]).shape[1] != prod(likelihood.shape):
        return None  # the entries are dependent
    derivations = (
        (_derive_poisson, _derive_binomial, _derive_categorical)
        if likelihood.is_discrete
        else (_derive_normal, _derive_gamma, partial(_derive_normal, is_logarithmic=True))
    )
    for derive_candidate in derivations:
        candidate = derive_candidate(probe)
        if candidate is not None and probe.confirm_likelihood(*candidate):
            return candidate[0].take(np.arange(prod(likelihood.shape)).reshape(likelihood.shape))
    return None


@dataclass(frozen=True, eq=False)
class _Probe:
    """Posterior points at the origin of the scores, at each unit score, and at random scores."""

    likelihood: PredictiveLikelihood
    posterior: Claim
    scores: np.ndarray
    points: Points
    rng: np.random.Generator

    @cached_property
    def simulated_values(self) -> np.ndarray:
        points = {name: values[-_TEST_POINT_COUNT:] for name, values in self.points.items()}
        values = self.likelihood.simulate_observations(points, self.rng)
        return values.reshape(_TEST_POINT_COUNT, -1).astype(float)

    def compute_terms(self, value: np.ndarray | float) -> np.ndarray:
        """Return the log likelihood of the flat `value`, with axes (point, entry)."""
        shape = self.likelihood.shape
        future = np.broadcast_to(np.asarray(value, float), prod(shape)).reshape(shape)
        return self.likelihood.compute_log_density(future, self.points)

    def confirm_likelihood(
        self, predictive: Univariate, compute_expected: Callable[[np.ndarray], np.ndarray]
    ) -> bool:
        values = [*predictive.ppf(np.array(_TEST_PROBABILITIES)[:, None])]
        return all(
            np.allclose(self.compute_terms(value), compute_expected(value), _TOLERANCE, _TOLERANCE)
            for value in (*values, *self.simulated_values[:2])
        )

    def get_unit_changes(self, values: np.ndarray) -> np.ndarray:
        """Return the change of `values` along each score, with axes (score, entry)."""
        return values[1:-_TEST_POINT_COUNT] - values[0]

    def fit_gamma(self, values: np.ndarray) -> distributions.Gamma | None:
        """Return the distribution of `values`, if each entry is a gamma quantile of one score."""
        if not (np.isfinite(values).all() and (values[:-_TEST_POINT_COUNT] > 0).all()):
            return None
        changes = self.get_unit_changes(np.log(values))
        indices = np.abs(changes).argmax(axis=0)
        change = changes[indices, np.arange(len(indices))]
        probabilities = special.ndtr(np.sign(change) * self.scores[-_TEST_POINT_COUNT:, indices])
        low, high = (np.full(len(change), bound) for bound in _LOG_SHAPE_RANGE)
        for _ in range(50):  # the ratio of two quantiles approaches 1 as the shape grows
            shape = np.exp(middle := (low + high) / 2)
            ratio = special.gammaincinv(shape, special.ndtr(np.sign(change)))
            ratio /= special.gammaincinv(shape, 0.5)
            is_too_small = np.abs(np.log(ratio)) > np.abs(change)
            low, high = np.where(is_too_small, [middle, high], [low, middle])
        rate = special.gammaincinv(shape, 0.5) / values[0]
        expected = np.maximum(special.gammaincinv(shape, probabilities) / rate, _MIN_VALUE)
        errors = np.log(expected / np.maximum(values[-_TEST_POINT_COUNT:], _MIN_VALUE))
        if not (np.abs(errors) < _TOLERANCE * np.abs(change) + 1e-9).all() or not change.all():
            return None
        return distributions.Gamma(shape=shape, rate=rate)

    def find_columns(self, values: np.ndarray) -> np.ndarray:
        """Return the flat index of the parameter that equals each column of `values`, or -1."""
        parameters = flatten_points(self.points, self.posterior.shapes)[-8:]
        distances = sum(
            np.abs(x[:, None] - y) for x, y in zip(parameters, values[-8:], strict=True)
        )
        return np.where(np.min(distances, axis=0) < 1e-9, np.argmin(distances, axis=0), -1)


def _derive_normal(probe: _Probe, *, is_logarithmic: bool = False) -> _Candidate | None:
    """A normal likelihood, with a linear mean and a precision that is known or gamma."""
    samples = np.log(probe.simulated_values) if is_logarithmic else probe.simulated_values
    lower, centre, upper = np.quantile(samples, [0.2, 0.5, 0.8], axis=0)
    if not ((step := upper - lower) > 0).all():
        return None
    left, middle, right = (
        probe.compute_terms(np.exp(x)) + x if is_logarithmic else probe.compute_terms(x)
        for x in (centre - step, centre, centre + step)
    )
    curvature = 2 * middle - left - right
    mean, sd = centre + step * (right - left) / (2 * curvature), step / np.sqrt(curvature)
    if not np.isfinite(mean + sd).all():
        return None
    # Given the noise, the mean is linear in the scores, with a slope proportional to the noise sd.
    noise_ratios = sd / sd[0]
    offsets = (mean - mean[0]) / noise_ratios
    slopes = probe.get_unit_changes(offsets)
    scale = np.sqrt(sd[0] ** 2 + (slopes**2).sum(axis=0))
    errors = (offsets[-_TEST_POINT_COUNT:] - probe.scores[-_TEST_POINT_COUNT:] @ slopes) / scale
    if not np.abs(errors).max() < 10 * _TOLERANCE:
        return None
    predictive: Univariate
    if np.abs(noise_ratios - 1).max() < _TOLERANCE:
        predictive = distributions.Normal(mean=mean[0], sd=scale)
        if is_logarithmic:
            predictive = distributions.LogNormal(mu=mean[0], sigma=scale)
    elif (precision := probe.fit_gamma(noise_ratios**-2)) is not None:
        predictive = (LogStudentT if is_logarithmic else distributions.StudentT)(
            df=2 * precision.shape, loc=mean[0], scale=scale / np.sqrt(precision.mean)
        )
    else:
        return None
    if is_logarithmic:
        return predictive, lambda y: stats.norm.logpdf(np.log(y), mean, sd) - np.log(y)
    return predictive, lambda y: stats.norm.logpdf(y, mean, sd)


def _derive_gamma(probe: _Probe) -> _Candidate | None:
    """A gamma or exponential likelihood, with a known shape and a gamma rate."""
    centre = np.median(probe.simulated_values, axis=0)
    first, second, third = (probe.compute_terms(factor * centre) for factor in (1, 2, 4))
    rate = (2 * second - first - third) / centre
    shape = 1 + (second - first + rate * centre)[0] / np.log(2)
    if (posterior := probe.fit_gamma(rate)) is None or not (shape > 0).all():
        return None
    shape = np.where(np.abs(shape - 1) < 1e-9, 1.0, shape)
    predictive = distributions.BetaPrime(alpha=shape, beta=posterior.shape, scale=posterior.rate)
    return predictive, lambda y: stats.gamma.logpdf(y, shape, scale=1 / rate)


def _derive_poisson(probe: _Probe) -> _Candidate | None:
    """A Poisson likelihood, with a gamma rate."""
    count = np.floor(np.median(probe.simulated_values, axis=0))
    rate = (count + 1) * np.exp(probe.compute_terms(count + 1) - probe.compute_terms(count))
    zero_rate = -probe.compute_terms(0)
    # The probability of 0 gives a large rate without cancellation.
    rate = np.where(np.isfinite(zero_rate) & (rate > 1), zero_rate, rate)
    if (posterior := probe.fit_gamma(rate)) is None:
        return None
    predictive = distributions.NegativeBinomial(mean=posterior.mean, shape=posterior.shape)
    return predictive, lambda y: stats.poisson.logpmf(y, rate)


def _derive_binomial(probe: _Probe) -> _Candidate | None:
    """A binomial or Bernoulli likelihood, whose probability p or 1 - p is a beta parameter."""
    trials = _find_upper_bound(probe)
    if trials is None or not trials.all():
        return None
    p = np.exp(probe.compute_terms(trials) / trials)
    columns, complement_columns = probe.find_columns(p), probe.find_columns(1 - p)
    is_complement, columns = columns < 0, np.maximum(columns, complement_columns)
    alpha, beta = np.full((2, probe.posterior.size + 1), np.nan)  # the last is for no match
    for entries, marginal in probe.posterior.get_marginals():
        if isinstance(marginal, distributions.Beta):
            alpha[entries], beta[entries] = marginal.alpha, marginal.beta
    alpha, beta = np.where(
        is_complement, [beta[columns], alpha[columns]], [alpha[columns], beta[columns]]
    )
    if np.isnan(alpha).any():
        return None
    predictive = distributions.BetaBinomial(trials=trials, alpha=alpha, beta=beta)
    return predictive, lambda y: stats.binom.logpmf(y, trials, p)


def _derive_categorical(probe: _Probe) -> _Candidate | None:
    """A categorical likelihood, each of whose probabilities is a parameter."""
    upper_bound = _find_upper_bound(probe)
    if upper_bound is None or np.ptp(upper_bound) or upper_bound[0] >= probe.posterior.size:
        return None
    category_count = int(upper_bound[0]) + 1
    columns = np.array(
        [probe.find_columns(np.exp(probe.compute_terms(k))) for k in range(category_count)]
    )
    p = probe.posterior.compute_moments()[0][columns].T
    if (columns < 0).any() or not np.allclose(p.sum(axis=1), 1, rtol=1e-9, atol=0):
        return None
    parameters = flatten_points(probe.points, probe.posterior.shapes)
    return distributions.Categorical(p=p), lambda y: np.log(
        parameters[:, columns[y.astype(int), np.arange(len(y))]]
    )


def _find_upper_bound(probe: _Probe) -> np.ndarray | None:
    """Return the largest possible count of each entry, or None if one has no bound."""
    origin = {name: values[:1] for name, values in probe.points.items()}

    def is_possible(counts: np.ndarray) -> np.ndarray:
        future = counts.reshape(probe.likelihood.shape)
        return probe.likelihood.compute_log_density(future, origin)[0] > -np.inf

    low = probe.simulated_values.max(axis=0)
    high = np.full(len(low), 2.0**40)
    if is_possible(high).any():
        return None
    while (high - low > 1).any():
        middle = np.floor((low + high) / 2)
        low, high = np.where(is_possible(middle), [middle, high], [low, middle])
    return low
