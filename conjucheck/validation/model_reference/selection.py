"""The choice between a closed form, quadrature and score identities."""

from dataclasses import dataclass

import numpy as np

from conjucheck.backends.density import Points
from conjucheck.backends.points import flatten_points, select_points
from conjucheck.backends.protocol import Model
from conjucheck.draws import Draws
from conjucheck.result import Method, ReferenceKind
from conjucheck.validation.claims.claim import EntryLabels
from conjucheck.validation.comparison.claim_distribution import ClaimDistribution
from conjucheck.validation.comparison.evaluation import DrawEvaluation, evaluate_draws, get_points
from conjucheck.validation.comparison.protocol import ReferenceDistribution
from conjucheck.validation.identify import find_confirmed_posterior
from conjucheck.validation.model_reference.mode_search import convert_to_vectors
from conjucheck.validation.model_reference.model_draws import ModelEntries
from conjucheck.validation.model_reference.quadrature.coverage import Coverage, measure_coverage
from conjucheck.validation.model_reference.quadrature.distribution import QuadratureDistribution
from conjucheck.validation.model_reference.quadrature.integration import integrate_posterior
from conjucheck.validation.model_reference.score_identities.distribution import (
    ScoreIdentityDistribution,
)

_MAX_CDF_ERROR = 2e-3
_INSPECTED_DRAW_COUNT, _MAX_EXTREME_COUNT = 2000, 200
_NEGLIGIBLE_LOG_RATIO = 20.0


@dataclass(eq=False)
class ModelReference:
    """A reference for the posterior of `model`.

    Draws can reveal a mode that the search missed. `evaluate_draws` then replaces the reference.
    """

    model: Model
    labels: EntryLabels | None
    tested_distribution: ReferenceDistribution
    log_evidence: float | None = None
    log_evidence_error: float | None = None

    @property
    def kind(self) -> ReferenceKind:
        match self.tested_distribution:
            case ClaimDistribution():
                return "closed form"
            case QuadratureDistribution(quadrature=quadrature):
                return "quadrature" if quadrature.grids else "enumeration"
        return "score identities"

    @property
    def method(self) -> Method:
        """How the reference itself is known. A test of draws is always statistical."""
        if self.kind == "closed form":
            return "exact"
        return "statistical" if self.kind == "score identities" else "numerical"

    @property
    def distribution(self) -> ReferenceDistribution | None:
        """The marginals and moments, if they are known."""
        return None if self.method == "statistical" else self.tested_distribution

    @property
    def cdf_error(self) -> float:
        """A bound on the absolute error of the marginal CDFs."""
        distribution = self.tested_distribution
        return distribution.cdf_error if isinstance(distribution, QuadratureDistribution) else 0.0

    def sample(self, count: int, rng: np.random.Generator) -> Points:
        """Return independent posterior draws. It requires a `distribution`."""
        distribution = self.tested_distribution
        if isinstance(distribution, ClaimDistribution):
            return distribution.claim.sample(count, rng)
        assert isinstance(distribution, QuadratureDistribution)
        return self.model.density.constrain_vectors(
            distribution.quadrature.sample_vectors(count, rng)
        )

    def evaluate_draws(self, draws: Draws, rng: np.random.Generator) -> DrawEvaluation:
        if self.distribution is not None and draws.chains * draws.length:
            with np.errstate(all="ignore"):
                self._revise_reference(_select_revealing_points(draws, self.distribution), rng)
        return evaluate_draws(self.tested_distribution, draws, rng)

    def _revise_reference(self, points: Points, rng: np.random.Generator) -> None:
        density, distribution = self.model.density, self.tested_distribution
        if points.keys() != density.shapes.keys():  # a closed form for Deterministics
            return
        vectors = convert_to_vectors(density, points)
        if isinstance(distribution, ClaimDistribution):
            claim, log_densities = distribution.claim, density.compute_log_density(points)[0]
            log_densities -= self.log_evidence
            level = np.min(claim.logpdf(claim.sample_interior(16, rng))) - _NEGLIGIBLE_LOG_RATIO
            is_unexplained = log_densities > np.fmax(
                claim.logpdf(points, is_tolerant=True) + 1, level
            )
            is_unexplained &= np.isfinite(vectors).all(axis=1)
            if not is_unexplained.any():
                return
            coverage = Coverage(vectors[is_unexplained][:16], False)
        else:
            assert isinstance(distribution, QuadratureDistribution)
            coverage = measure_coverage(distribution.quadrature, vectors)
        if len(coverage.new_starts):
            self._adopt_reference(
                find_numerical_reference(self.model, self.labels, rng, coverage.new_starts)
            )
            if isinstance(distribution := self.tested_distribution, QuadratureDistribution):
                coverage = measure_coverage(distribution.quadrature, vectors)
        if coverage.is_incomplete:
            self._adopt_reference(_create_score_reference(self.model, self.labels))

    def _adopt_reference(self, other: ModelReference) -> None:
        self.tested_distribution = other.tested_distribution
        self.log_evidence, self.log_evidence_error = other.log_evidence, other.log_evidence_error


def find_model_reference(
    model: Model,
    rng: np.random.Generator,
    labels: EntryLabels | None = None,
    *,
    include_deterministics: bool = True,
) -> ModelReference:
    """Return the first that applies: a closed form, quadrature or enumeration, score identities.

    If `include_deterministics`, a closed form may be for Deterministics that replace variables.
    """
    model.density.require_finite_points(rng)
    posterior = find_confirmed_posterior(model, rng, include_deterministics=include_deterministics)
    if posterior is not None:
        claim, identity = posterior.claim, posterior.identity
        distribution = ClaimDistribution(claim, claim.get_entry_names(labels))
        return ModelReference(
            model, labels, distribution, identity.constant, identity.constant_error
        )
    return find_numerical_reference(model, labels, rng)


def find_numerical_reference(
    model: Model,
    labels: EntryLabels | None,
    rng: np.random.Generator,
    starts: np.ndarray | None = None,
) -> ModelReference:
    quadrature = integrate_posterior(ModelEntries(model.density, labels), rng, starts)
    if quadrature is not None:
        distribution = QuadratureDistribution(model.density, labels, quadrature)
        if distribution.cdf_error <= _MAX_CDF_ERROR:
            evidence = quadrature.log_evidence, quadrature.log_evidence_error
            return ModelReference(model, labels, distribution, *evidence)
    return _create_score_reference(model, labels)


def _create_score_reference(model: Model, labels: EntryLabels | None) -> ModelReference:
    return ModelReference(model, labels, ScoreIdentityDistribution(model.density, labels))


def _select_revealing_points(draws: Draws, distribution: ReferenceDistribution) -> Points:
    """Return evenly spaced draws, and the extreme ones."""
    points = get_points(draws, distribution.shapes)
    count = draws.chains * draws.length
    rows = [np.arange(0, count, 1 + count // _INSPECTED_DRAW_COUNT)]
    for name in points:
        values = flatten_points(points, [name])[:, :_MAX_EXTREME_COUNT]
        rows += [values.argmin(axis=0), values.argmax(axis=0)]
    points = select_points(points, np.unique(np.concatenate(rows)))
    return select_points(points, np.isfinite(flatten_points(points, points)).all(axis=1))
