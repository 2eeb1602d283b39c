"""Hyperparameter and model selection by evidence (Bishop 2006, sections 3.4 and 3.5)."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax

from conjucheck.analytic import inputs
from conjucheck.analytic.distributions import MultivariateNormal
from conjucheck.analytic.regression.compensated import RANK_TOLERANCE, compute_cholesky
from conjucheck.analytic.regression.cross_products import CrossProducts
from conjucheck.analytic.regression.known_noise import KnownNoiseRegression
from conjucheck.analytic.regression.unknown_noise import UnknownNoiseRegression
from conjucheck.errors import InputError

# The grid over log(alpha / beta): its spacing, and its margin beyond the log eigenvalues of X'X.
_GRID_STEP, _GRID_MARGIN = 0.25, 30.0


@dataclass(frozen=True)
class EvidenceMaximum:
    """The result of `maximise_evidence`.

    Attributes
    ----------
    alpha, beta : float
        The prior precision and the noise precision that maximise the evidence.
    effective_parameters : float
        The effective number of coefficients that the data determine.
    log_evidence : float
        The maximum of the log evidence.
    model : KnownNoiseRegression
        The fitted model with these precisions.
    """

    alpha: float
    beta: float
    effective_parameters: float
    log_evidence: float
    model: KnownNoiseRegression


class HasEvidence(Protocol):
    @property
    def log_evidence(self) -> float | None: ...


@dataclass(frozen=True)
class RankedModel:
    """One entry of the result of `compare_models`.

    Attributes
    ----------
    name : str
        The key of the model.
    log_evidence : float
        Its log evidence.
    log_bayes_factor : float
        Its log Bayes factor against the model with the highest evidence.
    probability : float
        Its posterior probability under equal prior probabilities.
    """

    name: str
    log_evidence: float
    log_bayes_factor: float
    probability: float


def maximise_evidence(
    x: ArrayLike,
    t: ArrayLike,
    *,
    basis: Callable[[np.ndarray], ArrayLike] | None = None,
    weights: ArrayLike | None = None,
    noise_precision: float | None = None,
) -> EvidenceMaximum:
    """Maximise p(t | alpha, beta) for w ~ N(0, I / alpha) and t ~ N(X w, I / beta).

    The standard fixed-point iteration converges to the nearest local maximum. This function finds
    all local maxima over alpha / beta and returns the highest. It raises InputError if there is
    none, because the data are pure noise or are fitted exactly.

    Parameters
    ----------
    x : array_like of shape (N,) or (N, D)
        The inputs, or the design matrix if there is no basis.
    t : array_like of shape (N,)
        The targets.
    basis : callable, optional
        Maps inputs to a design matrix, row by row. By default, `x` is the design matrix.
    weights : array_like, optional
        Positive weights. The noise variance of each observation is divided by its weight.
    noise_precision : float, optional
        A fixed value of beta. By default, beta is optimised.

    Returns
    -------
    EvidenceMaximum
        The optimal `alpha` and `beta`, and the fitted `model`.

    Examples
    --------
    >>> import conjucheck as cc
    >>> x = [0, 1, 2, 3, 4]
    >>> t = [1.1, 2.9, 5.2, 6.8, 9.1]
    >>> maximum = cc.maximise_evidence(x, t, basis=cc.IdentityBasis())
    >>> round(maximum.alpha, 2), round(maximum.beta, 1)
    (0.4, 28.1)
    """
    if noise_precision is not None:
        noise_precision = float(inputs.validate_positive("noise_precision", noise_precision, 0))
    statistics = UnknownNoiseRegression(basis=basis).update(x, t, weights=weights).statistics
    if not (statistics and statistics.column_norms[-1] and statistics.column_norms[:-1].any()):
        raise InputError("maximise_evidence requires a non-zero value in both x and t")
    profile = _EvidenceProfile.from_statistics(statistics, noise_precision)
    log_ratio = profile.find_best_log_ratio()
    beta = float(profile.compute_beta(np.asarray(log_ratio)))
    alpha = beta * float(np.exp(log_ratio))
    prior = MultivariateNormal(
        mean=np.zeros(statistics.column_count), precision=alpha * np.eye(statistics.column_count)
    )
    model = replace(
        KnownNoiseRegression(prior=prior, noise_precision=beta, basis=basis), statistics=statistics
    )
    return EvidenceMaximum(alpha, beta, model.effective_parameters, model.log_evidence, model)


def compare_models(models: Mapping[str, HasEvidence]) -> tuple[RankedModel, ...]:
    """Rank models of the same observations by evidence.

    Parameters
    ----------
    models : mapping of str to model
        Objects with a `log_evidence` attribute, by name. Their priors must be proper.

    Returns
    -------
    tuple of RankedModel
        The models in decreasing order of evidence, with Bayes factors and probabilities.

    Examples
    --------
    >>> import conjucheck as cc
    >>> x = [0, 1, 2, 3, 4]
    >>> t = [1.1, 2.9, 5.2, 6.8, 9.1]
    >>> models = {
    ...     "constant": cc.maximise_evidence(x, t, basis=cc.PolynomialBasis(degree=0)),
    ...     "linear": cc.maximise_evidence(x, t, basis=cc.PolynomialBasis(degree=1)),
    ... }
    >>> [model.name for model in cc.compare_models(models)]
    ['linear', 'constant']
    """
    log_evidences: dict[str, float] = {}
    for name, model in models.items():
        if model.log_evidence is None:
            raise InputError(f"model {name!r} has an improper prior, so its evidence is undefined")
        log_evidences[name] = model.log_evidence
    if not log_evidences:
        raise InputError("models must contain at least one model")
    observation_counts = {
        getattr(getattr(model, "model", model), "observation_count", None)
        for model in models.values()
    }
    if len(observation_counts - {None}) > 1:
        raise InputError(
            "models must be fitted to the same observations, but their observation counts are "
            + " and ".join(map(str, sorted(n for n in observation_counts if n is not None)))
        )
    ranking = sorted(log_evidences.items(), key=lambda item: -item[1])
    probabilities = softmax([log_evidence for _, log_evidence in ranking])
    return tuple(
        RankedModel(name, log_evidence, log_evidence - ranking[0][1], float(probability))
        for (name, log_evidence), probability in zip(ranking, probabilities, strict=True)
    )


@dataclass(frozen=True, eq=False)
class _EvidenceProfile:
    """The evidence as a function of log(alpha / beta), in the eigenbasis of X'X.

    beta is `fixed_beta` or, if that is None, its conditional optimum.
    """

    eigenvalues: np.ndarray
    squared_projections: np.ndarray  # of t onto the left singular vectors of X
    residual_scatter: float
    observation_count: int
    fixed_beta: float | None

    @classmethod
    def from_statistics(
        cls, statistics: CrossProducts, fixed_beta: float | None
    ) -> _EvidenceProfile:
        upper = compute_cholesky(statistics.gram)
        left_vectors, singular_values, _ = np.linalg.svd(upper[:, :-1])
        squared_projections = (left_vectors.T @ upper[:, -1]) ** 2
        rank = min(
            int(np.sum(singular_values > RANK_TOLERANCE * singular_values[0])),
            statistics.observation_count,
        )
        residual_scatter = (
            squared_projections[rank:].sum() if rank < statistics.observation_count else 0.0
        )
        return cls(
            singular_values[:rank] ** 2,
            squared_projections[:rank],
            residual_scatter,
            statistics.observation_count,
            fixed_beta,
        )

    def _compute_shrinkage(self, log_ratio: np.ndarray) -> np.ndarray:
        return 1 / (1 + self.eigenvalues * np.exp(-log_ratio[..., None]))

    def _compute_sum_of_squares(self, log_ratio: np.ndarray) -> np.ndarray:
        return self.residual_scatter + self._compute_shrinkage(log_ratio) @ self.squared_projections

    def compute_beta(self, log_ratio: np.ndarray) -> np.ndarray | float:
        return self.fixed_beta or self.observation_count / self._compute_sum_of_squares(log_ratio)

    def compute_objective(self, log_ratio: np.ndarray) -> np.ndarray:
        """Return twice the log evidence, up to an additive constant."""
        beta = self.compute_beta(log_ratio)
        log_occam_term = np.log(self._compute_shrinkage(log_ratio)).sum(axis=-1)
        return (
            self.observation_count * np.log(beta)
            - beta * self._compute_sum_of_squares(log_ratio)
            + log_occam_term
        )

    def compute_derivative(self, log_ratio: np.ndarray | float) -> np.ndarray:
        """Return the objective's derivative, gamma - alpha m'm; it is 0 at Bishop's fixed point."""
        log_ratio = np.asarray(log_ratio)
        shrinkage = self._compute_shrinkage(log_ratio)
        data_fractions = shrinkage * self.eigenvalues * np.exp(-log_ratio[..., None])
        return data_fractions.sum(axis=-1) - self.compute_beta(log_ratio) * (
            (shrinkage * data_fractions) @ self.squared_projections
        )

    def find_best_log_ratio(self) -> float:
        from scipy.optimize import brentq

        log_min_eigenvalue, log_max_eigenvalue = np.log(self.eigenvalues[[-1, 0]])
        # The maximiser decreases with the noise variance, so the lower margin is doubled.
        grid = np.arange(
            log_min_eigenvalue - 2 * _GRID_MARGIN, log_max_eigenvalue + _GRID_MARGIN, _GRID_STEP
        )
        derivatives = self.compute_derivative(grid)
        local_maxima = [
            brentq(self.compute_derivative, grid[index], grid[index + 1], xtol=1e-14)
            for index in np.flatnonzero((derivatives[:-1] > 0) & (derivatives[1:] < 0))
        ]
        candidates = np.array([grid[-1], grid[0], *local_maxima])
        objectives = self.compute_objective(candidates)
        # An interior maximum must exceed both endpoint values by more than rounding error.
        objectives[2:] -= 1e-9
        best_index = int(np.argmax(objectives))
        if best_index == 0:
            raise InputError(
                "the evidence has no maximum: it keeps increasing with alpha, because "
                "the data are best explained as noise alone"
            )
        relative_noise_sd = 1 / np.sqrt(
            self.compute_beta(candidates[best_index])
            * self.squared_projections.sum()
            / self.observation_count
        )
        if best_index == 1 or (self.fixed_beta is None and relative_noise_sd < RANK_TOLERANCE):
            raise InputError(
                "the evidence has no maximum: it keeps increasing with beta, because "
                "the model fits the data exactly. Set noise_precision"
            )
        return float(candidates[best_index])
