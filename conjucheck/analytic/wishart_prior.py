"""Closed forms for the precision or covariance of multivariate normal data.

The mean is known or unknown. The reference prior is p(Sigma) ~ |Sigma|^(-(d + 1) / 2), and flat on
an unknown mean.
"""

from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg

from conjucheck.analytic import inputs
from conjucheck.analytic.closed_form import ClosedForm, validate_rows
from conjucheck.analytic.distributions import InverseWishart, NormalInverseWishart, Wishart
from conjucheck.analytic.distributions.gaussian import MultivariateStudentT
from conjucheck.analytic.distributions.matrices import compute_log_diagonal
from conjucheck.analytic.distributions.parametric import Real
from conjucheck.analytic.special import compute_log_gamma_ratio
from conjucheck.analytic.sufficient import NormalStatistics


def _compute_log_wishart_integral(prior: InverseWishart, n: float, scatter: Any) -> float:
    """Return the log marginal density of `n` zero-mean normal vectors with this `scatter`."""
    if not n:
        return 0.0
    half_dfs = (prior.df - np.arange(prior.size)) / 2
    log_gamma_terms = compute_log_gamma_ratio(half_dfs, n / 2) + n / 2 * np.log(half_dfs / np.pi)
    prior_log_diagonal = compute_log_diagonal(prior.scale_factor)
    posterior_log_diagonal = compute_log_diagonal(np.linalg.cholesky(prior.scale + scatter))
    return float(
        np.sum(
            log_gamma_terms
            - prior.df * (posterior_log_diagonal - prior_log_diagonal)
            - n * posterior_log_diagonal
        )
    )


def _build_student_predictive(
    sigma: InverseWishart, loc: Any, inflation: Any
) -> MultivariateStudentT:
    df = sigma.df - sigma.size + 1
    return MultivariateStudentT(df=df, loc=loc, scale=sigma.scale * inflation / df)


def _invert_scale(distribution: Wishart | InverseWishart) -> np.ndarray:
    """Return the scale parameter of the distribution of the inverse matrix."""
    inverse = linalg.cho_solve((distribution.scale_factor, True), np.eye(distribution.size))
    return (inverse + inverse.T) / 2


@dataclass(frozen=True, eq=False, kw_only=True)
class _ScatterPrior(ClosedForm):
    has_reference = True
    is_multivariate = True
    statistics: NormalStatistics = field(default_factory=NormalStatistics)

    def _require_full_rank(self, scatter: Any) -> None:
        norms = np.sqrt(np.diag(np.atleast_2d(scatter)))
        norms = np.where(norms > 0, norms, 1.0)
        rank = np.linalg.matrix_rank(scatter / np.outer(norms, norms), tol=1e-13 * len(norms))
        requirement = (
            "a scatter matrix of full rank, "
            f"but the {self.statistics.count:g} rows have rank {rank}"
        )
        self._require_proper(rank == len(norms), requirement)


@dataclass(frozen=True, eq=False, kw_only=True)
class MultivariateNormalCovariance(_ScatterPrior):
    """The covariance of multivariate normal data with a known mean.

    Each row of y ~ Normal(known mean, Sigma), Sigma ~ InverseWishart(df, scale).

    Parameters
    ----------
    prior : InverseWishart or "reference"
        The prior of Sigma.
    mean : array_like of shape (D,)
        The known mean of the observations.
    statistics : optional
        The sufficient statistics, set by `update` and `merge`.

    Examples
    --------
    >>> import conjucheck as cc
    >>> prior = cc.InverseWishart(df=4, scale=[[1, 0], [0, 1]])
    >>> form = cc.analytic.MultivariateNormalCovariance(prior=prior, mean=[0, 0])
    >>> print(form.update([[1, 2], [-1, 1]]).posterior)
    InverseWishart(df 6, scale [[3, 1], [1, 6]])
    """

    prior_type: ClassVar[type] = InverseWishart

    mean: Real

    def __post_init__(self) -> None:
        super().__post_init__()
        inputs.validate_shape(
            "mean", self.mean, (self.mean.size if self.is_improper else self.prior.size,)
        )

    def update(self, y: ArrayLike) -> Self:
        """Return a copy that includes the observations `y`.

        Parameters
        ----------
        y : array_like
            Values of shape (N, D), or (D,) for one observation.

        Returns
        -------
        MultivariateNormalCovariance
            The updated closed form.
        """
        return self._after(
            NormalStatistics.from_data(validate_rows(inputs.finite, y, len(self.mean)))
        )

    def _convert_prior(self) -> InverseWishart:
        """Return the prior as an inverse Wishart distribution of the covariance."""
        return self.prior

    def _compute_posterior(self) -> InverseWishart:
        n, scatter = self.statistics.count, self.statistics.compute_scatter_about(self.mean)
        if self.is_improper:
            self._require_full_rank(scatter)
            return InverseWishart(df=n, scale=scatter)
        prior = self._convert_prior()
        return InverseWishart(df=prior.df + n, scale=prior.scale + scatter)

    @property
    def posterior(self) -> InverseWishart | Wishart:
        return self._compute_posterior()

    def predictive(self) -> MultivariateStudentT:
        """Return the posterior predictive distribution of the next observation."""
        return _build_student_predictive(self._compute_posterior(), self.mean, 1)

    def _compute_log_evidence(self) -> float:
        scatter = self.statistics.compute_scatter_about(self.mean)
        return _compute_log_wishart_integral(self._convert_prior(), self.statistics.count, scatter)


class MultivariateNormalPrecision(MultivariateNormalCovariance):
    """The precision of multivariate normal data with a known mean.

    Each row of y ~ Normal(known mean, precision Lambda), Lambda ~ Wishart(df, scale).

    Parameters
    ----------
    prior : Wishart or "reference"
        The prior of Lambda.
    mean : array_like of shape (D,)
        The known mean of the observations.
    statistics : optional
        The sufficient statistics, set by `update` and `merge`.

    Examples
    --------
    >>> import conjucheck as cc
    >>> prior = cc.Wishart(df=4, scale=[[1, 0], [0, 1]])
    >>> form = cc.analytic.MultivariateNormalPrecision(prior=prior, mean=[0, 0])
    >>> print(form.update([[1, 2], [-1, 1]]).posterior)
    Wishart(df 6, scale [[0.352941, -0.0588235], [-0.0588235, 0.176471]])
    """

    prior_type = Wishart

    def _convert_prior(self) -> InverseWishart:
        return InverseWishart(df=self.prior.df, scale=_invert_scale(self.prior))

    @property
    def posterior(self) -> Wishart:
        covariance = self._compute_posterior()
        return Wishart(df=covariance.df, scale=_invert_scale(covariance))


class MultivariateNormalMeanCovariance(_ScatterPrior):
    """The mean and covariance of multivariate normal data.

    Each row of y ~ Normal(mu, Sigma), (mu, Sigma) ~ NormalInverseWishart(mean, kappa, df, scale).

    Parameters
    ----------
    prior : NormalInverseWishart or "reference"
        The prior of (mu, Sigma).
    statistics : optional
        The sufficient statistics, set by `update` and `merge`.

    Examples
    --------
    >>> import conjucheck as cc
    >>> form = cc.analytic.MultivariateNormalMeanCovariance(prior="reference")
    >>> print(form.update([[1, 2], [3, 1], [2, 6]]).posterior)
    NormalInverseWishart(mean [2, 3], kappa 3, df 2, scale [[2, -1], [-1, 14]])
    """

    prior_type = NormalInverseWishart

    def update(self, y: ArrayLike) -> Self:
        """Return a copy that includes the observations `y`.

        Parameters
        ----------
        y : array_like
            Values of shape (N, D), or (D,) for one observation.

        Returns
        -------
        MultivariateNormalMeanCovariance
            The updated closed form.
        """
        column_count = None if self.is_improper else len(self.prior.mean)
        return self._after(
            NormalStatistics.from_data(validate_rows(inputs.finite, y, column_count))
        )

    def _pool_statistics(self) -> NormalStatistics:
        """Return the statistics of the data plus `kappa` pseudo-observations at the prior mean."""
        return NormalStatistics(count=self.prior.kappa, origin=self.prior.mean) + self.statistics

    @property
    def posterior(self) -> NormalInverseWishart:
        if self.is_improper:
            self._require_full_rank(self.statistics.scatter)
            df, scale, pooled = -1.0, 0.0, self.statistics
        else:
            df, scale, pooled = self.prior.df, self.prior.scale, self._pool_statistics()
        return NormalInverseWishart(
            mean=pooled.mean,
            kappa=pooled.count,
            df=df + self.statistics.count,
            scale=scale + pooled.scatter,
        )

    def predictive(self) -> MultivariateStudentT:
        """Return the posterior predictive distribution of the next observation."""
        posterior = self.posterior
        return _build_student_predictive(
            posterior.covariance, posterior.mean, 1 + 1 / posterior.kappa
        )

    def _compute_log_evidence(self) -> float:
        n, prior = self.statistics.count, self.prior
        log_integral = _compute_log_wishart_integral(
            prior.covariance, n, self._pool_statistics().scatter
        )
        return log_integral - len(prior.mean) / 2 * np.log1p(n / prior.kappa)
