"""Linear regression with a Gaussian prior and a known noise level (Bishop 2006, section 3.3)."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from conjucheck.analytic import inputs
from conjucheck.analytic.distributions import MultivariateNormal, Normal
from conjucheck.analytic.distributions.matrices import compute_squared_norm
from conjucheck.analytic.regression.cross_products import CrossProducts, LeastSquares
from conjucheck.analytic.regression.linear_model import (
    SingleOutputModel,
    compute_joint_factor,
    compute_pointwise_sd,
    parse_relative_noise,
)
from conjucheck.analytic.special import LOG_2PI
from conjucheck.errors import InputError


@dataclass(frozen=True, eq=False, kw_only=True)
class KnownNoiseRegression(SingleOutputModel):
    """Linear regression with a Gaussian prior and a known noise precision.

    If w ~ N(m0, S0) and t ~ N(X w, I / beta), then w | t ~ N(m, S) with

    S^-1 = S0^-1 + beta X'X,    m = S (S0^-1 m0 + beta X't).

    Parameters
    ----------
    prior : MultivariateNormal
        The prior of the coefficients w.
    noise_precision : float
        beta, the reciprocal of the noise variance.
    basis : callable, optional
        Maps inputs to a design matrix, row by row. By default, `x` is the design matrix.
    names : sequence of str, optional
        The names of the design columns, used in error messages.
    statistics : CrossProducts, optional
        The sufficient statistics, set by `update` and `merge`.

    Examples
    --------
    >>> import conjucheck as cc
    >>> prior = cc.MultivariateNormal(mean=[0, 0], cov=[[1, 0], [0, 1]])
    >>> basis = cc.IdentityBasis()
    >>> model = cc.KnownNoiseRegression(prior=prior, noise_precision=25, basis=basis)
    >>> model.update([0, 1, 2], [1.1, 2.9, 5.2]).posterior.mean.round(2).tolist()
    [1.02, 2.03]
    """

    prior: MultivariateNormal
    noise_precision: float

    def __post_init__(self) -> None:
        if not isinstance(self.prior, MultivariateNormal):
            raise InputError(f"the prior must be a MultivariateNormal; got {self.prior!r:.60}")
        precision = inputs.validate_positive("noise_precision", self.noise_precision, 0)
        vars(self).update(noise_precision=float(precision))

    @cached_property
    def posterior(self) -> MultivariateNormal:
        """The posterior of the coefficients w."""
        if not self.observation_count:
            return self.prior
        fit = self._least_squares
        return MultivariateNormal(
            mean=fit.coefficients[:, 0], cov=fit.factor.scale_sd(self.noise_sd)
        )

    @cached_property
    def log_evidence(self) -> float:
        """log p(t), including all constants."""
        if not (self.statistics and self.observation_count):
            return 0.0
        scaled_scatter = self.noise_precision * self._least_squares.scatter.item()
        log_occam_term = self.posterior.factor.log_det - self.prior.factor.log_det
        log_noise_term = (
            self.observation_count * (np.log(self.noise_precision) - LOG_2PI)
            + self.statistics.noise_log_precision
        )
        return float(log_noise_term + log_occam_term - scaled_scatter) / 2

    @property
    def effective_parameters(self) -> float:
        """The effective number of coefficients that the data determine: M - tr(S S0^-1)."""
        whitened_loadings = self.posterior.factor.compute_loadings(self.prior.factor.precision_rows)
        return float(self.prior.dimension - np.sum(whitened_loadings**2))

    @property
    def noise_sd(self) -> float:
        """The standard deviation of the noise, 1 / sqrt(beta)."""
        return float(self.noise_precision**-0.5)

    def predictive(
        self,
        x: ArrayLike,
        *,
        joint: bool = False,
        weights: ArrayLike | None = None,
        noise_cov: ArrayLike | None = None,
    ) -> Normal | MultivariateNormal:
        """Return the posterior predictive distribution of new observations.

        Parameters
        ----------
        x : array_like of shape (N,) or (N, D)
            The inputs, or the design matrix if there is no basis.
        joint : bool, default False
            Whether to return the joint distribution instead of the pointwise marginals.
        weights : array_like, optional
            Positive weights. The noise variance of each observation is divided by its weight.
        noise_cov : array_like of shape (N, N), optional
            The covariance of these observations, relative to the noise variance. It cannot be
            combined with `weights`.

        Returns
        -------
        Normal or MultivariateNormal
            N(X m, X S X' + I / beta), or its marginals.
        """
        design = self.design(x)
        noise = parse_relative_noise(len(design), weights, noise_cov)
        if not joint:
            return self._build_predictive(
                *self._predict_location_and_scale(design, compute_pointwise_sd(noise))
            )
        cov = compute_joint_factor(
            self.posterior.factor.compute_loadings(design), noise, self.noise_sd
        )
        return MultivariateNormal(mean=design @ self.posterior.mean, cov=cov)

    @property
    def _column_count(self) -> int:
        return self.prior.dimension

    @cached_property
    def _least_squares(self) -> LeastSquares:
        # Scale the prior to units of the noise: scaling the cross products would round them.
        factor = self.prior.factor.scale_sd(1 / self.noise_sd)
        return self._solve_least_squares(CrossProducts.from_prior(self.prior.mean, factor))

    def _predict_location_and_scale(
        self, design: np.ndarray, noise_sd: ArrayLike
    ) -> tuple[np.ndarray, np.ndarray]:
        variance = compute_squared_norm(self.posterior.factor.compute_loadings(design))
        variance += np.square(noise_sd) / self.noise_precision
        return design @ self.posterior.mean, np.sqrt(variance)

    def _build_predictive(self, location: ArrayLike, scale: ArrayLike) -> Normal:
        return Normal(mean=location, sd=scale)

    def _sample_parameters(
        self, size: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        return self.posterior.sample(size, rng), np.full(size, self.noise_sd)
