"""Linear regression with an unknown noise variance, under four priors."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import gammaln

from conjucheck.analytic import inputs
from conjucheck.analytic.distributions import MultivariateStudentT, NormalInverseGamma, StudentT
from conjucheck.analytic.distributions.matrices import compute_squared_norm
from conjucheck.analytic.regression.compensated import RANK_TOLERANCE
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
class GPrior:
    """Zellner's g-prior, w | variance ~ N(mean, g variance (X'X)^-1).

    X is the design matrix of all observations included.

    Parameters
    ----------
    g : float
        The positive factor of the prior covariance.
    mean : array_like, default 0
        The prior mean of w: a scalar, or one value per coefficient.
    shape, scale : float, default 0
        The parameters of the inverse gamma prior of the variance. Both are positive, or both are 0,
        which selects the improper prior 1 / variance.

    Examples
    --------
    >>> import conjucheck as cc
    >>> model = cc.UnknownNoiseRegression(prior=cc.GPrior(g=3), basis=cc.IdentityBasis())
    >>> model.update([0, 1, 2], [1.1, 2.9, 5.3]).posterior.mean.round(3).tolist()
    [0.75, 1.575]
    """

    g: float
    mean: ArrayLike = 0.0
    shape: float = 0.0
    scale: float = 0.0

    def __post_init__(self) -> None:
        validate = (
            inputs.validate_positive if np.any(self.shape) or np.any(self.scale) else inputs.finite
        )
        vars(self).update(
            g=float(inputs.validate_positive("g", self.g, 0)),
            mean=inputs.finite("mean", self.mean, 1 if np.ndim(self.mean) else 0),
            shape=float(validate("shape", self.shape, 0)),
            scale=float(validate("scale", self.scale, 0)),
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class UnknownNoiseRegression(SingleOutputModel):
    """Linear regression with an unknown noise variance.

    t ~ N(X w, variance I). Under the prior NormalInverseGamma(m0, V0, a0, b0), the posterior has

    V^-1 = V0^-1 + X'X,    m = V (V0^-1 m0 + X't),    a = a0 + N / 2,
    b = b0 + (|t - X m|^2 + (m - m0)' V0^-1 (m - m0)) / 2.

    Parameters
    ----------
    prior : NormalInverseGamma, GPrior, "reference" or "flat", default "reference"
        The prior of (w, variance). "reference" is p(w, sigma) = 1 / sigma, and "flat" is p(w,
        sigma) = 1.
    basis : callable, optional
        Maps inputs to a design matrix, row by row. By default, `x` is the design matrix.
    names : sequence of str, optional
        The names of the design columns, used in error messages.
    statistics : CrossProducts, optional
        The sufficient statistics, set by `update` and `merge`.

    Examples
    --------
    >>> import conjucheck as cc
    >>> model = cc.UnknownNoiseRegression(basis=cc.IdentityBasis())
    >>> fitted = model.update([0, 1, 2, 3], [1.1, 2.9, 5.2, 6.8])
    >>> fitted.posterior.mean.round(2).tolist()
    [1.09, 1.94]
    """

    prior: NormalInverseGamma | GPrior | Literal["reference", "flat"] = "reference"

    def __post_init__(self) -> None:
        is_distribution = isinstance(self.prior, NormalInverseGamma | GPrior)
        if not is_distribution and not (
            isinstance(self.prior, str) and self.prior in ("reference", "flat")
        ):
            raise InputError(
                'the prior must be a NormalInverseGamma, a GPrior, "reference" or "flat"; '
                f"got {self.prior!r:.60}"
            )

    @cached_property
    def posterior(self) -> NormalInverseGamma:
        """The posterior of (w, variance). Its `coefficients` is the Student-t marginal of w."""
        if isinstance(self.prior, NormalInverseGamma):
            return self._update_proper_prior(self.prior)
        if isinstance(self.prior, GPrior):
            return self._update_g_prior(self.prior)
        return self._update_improper_prior()

    @cached_property
    def log_evidence(self) -> float | None:
        """log p(t), including all constants, or None under an improper prior."""
        prior, posterior = self.prior, self.posterior
        if isinstance(prior, str) or not prior.shape:
            return None
        if not (self.statistics and self.observation_count):
            return 0.0
        if isinstance(prior, GPrior):
            log_occam_term = -self.statistics.column_count * np.log1p(prior.g)
        else:
            log_occam_term = posterior.factor.log_det - prior.factor.log_det
        return float(
            (
                log_occam_term
                + self.statistics.noise_log_precision
                - self.observation_count * LOG_2PI
            )
            / 2
            + (prior.shape * np.log(prior.scale) - gammaln(prior.shape))
            - (posterior.shape * np.log(posterior.scale) - gammaln(posterior.shape))
        )

    @property
    def noise_scale(self) -> float:
        """sqrt(b / a), which under the reference prior is the residual standard deviation."""
        return float(np.sqrt(self.posterior.scale / self.posterior.shape))

    def predictive(
        self,
        x: ArrayLike,
        *,
        joint: bool = False,
        weights: ArrayLike | None = None,
        noise_cov: ArrayLike | None = None,
    ) -> StudentT | MultivariateStudentT:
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
        StudentT or MultivariateStudentT
            Student-t(2a, X m, (X V X' + I) b / a), or its marginals.
        """
        design = self.design(x)
        noise = parse_relative_noise(len(design), weights, noise_cov)
        if not joint:
            return self._build_predictive(
                *self._predict_location_and_scale(design, compute_pointwise_sd(noise))
            )
        w = self.posterior.coefficients
        scale = compute_joint_factor(w.factor.compute_loadings(design), noise, self.noise_scale)
        return MultivariateStudentT(df=w.df, loc=design @ w.loc, scale=scale)

    def _update_proper_prior(self, prior: NormalInverseGamma) -> NormalInverseGamma:
        if not self.observation_count:
            return prior
        fit = self._solve_least_squares(CrossProducts.from_prior(prior.mean, prior.factor))
        return NormalInverseGamma(
            mean=fit.coefficients.reshape(prior.mean.shape),
            cov=fit.factor,
            shape=prior.shape + self.observation_count / 2,
            scale=prior.scale + max(fit.scatter.item(), 0.0) / 2,
        )

    def _update_g_prior(self, prior: GPrior) -> NormalInverseGamma:
        fit = self._solve_least_squares(None)
        prior_deviation = fit.coefficients[:, 0] - prior.mean
        sum_of_squares = fit.scatter.item() + compute_squared_norm(
            fit.factor.whiten_vectors(prior_deviation)
        ) / (1 + prior.g)
        return NormalInverseGamma(
            mean=fit.coefficients[:, 0] - prior_deviation / (1 + prior.g),
            cov=fit.factor.scale_sd(np.sqrt(prior.g / (1 + prior.g))),
            shape=prior.shape + self.observation_count / 2,
            scale=prior.scale
            + (
                max(sum_of_squares, 0.0)
                if prior.scale
                else self._require_inexact_fit(sum_of_squares, fit)
            )
            / 2,
        )

    def _update_improper_prior(self) -> NormalInverseGamma:
        fit = self._solve_least_squares(None)
        df_reduction = len(fit.coefficients) + (self.prior == "flat")
        if self.observation_count <= df_reduction:
            raise InputError(
                f"the {self.prior} prior requires more than {df_reduction} observations for "
                f"{len(fit.coefficients)} coefficients, but there are {self.observation_count}: "
                "use a proper prior"
            )
        return NormalInverseGamma(
            mean=fit.coefficients[:, 0],
            cov=fit.factor,
            shape=(self.observation_count - df_reduction) / 2,
            scale=self._require_inexact_fit(fit.scatter.item(), fit) / 2,
        )

    def _require_inexact_fit(self, sum_of_squares: float, fit: LeastSquares) -> float:
        """Return `sum_of_squares`, or raise InputError if it is within rounding error of zero."""
        assert self.statistics
        largest_term = np.abs(np.append(fit.coefficients, 1.0) * self.statistics.column_norms).max()
        if sum_of_squares <= (RANK_TOLERANCE * largest_term) ** 2:
            raise InputError(
                "the model fits the data exactly (to 13 digits), so the posterior of the noise "
                "variance is improper: use a proper prior, with a positive shape and scale"
            )
        return sum_of_squares

    def use_posterior_as_prior(self) -> UnknownNoiseRegression:
        """Return a model without data whose prior is the current posterior.

        A g-prior then no longer depends on the design of later observations.
        """
        return replace(self, prior=self.posterior, statistics=None)

    @property
    def _column_count(self) -> int | None:
        if isinstance(self.prior, GPrior) and not np.ndim(self.prior.mean):
            return None
        return None if isinstance(self.prior, str) else int(np.size(self.prior.mean))

    def _predict_location_and_scale(
        self, design: np.ndarray, noise_sd: ArrayLike
    ) -> tuple[np.ndarray, np.ndarray]:
        w = self.posterior.coefficients
        squared_scale = compute_squared_norm(w.factor.compute_loadings(design))
        squared_scale += self.noise_scale**2 * np.square(noise_sd)
        return design @ w.loc, np.sqrt(squared_scale)

    def _build_predictive(self, location: ArrayLike, scale: ArrayLike) -> StudentT:
        return StudentT(df=2 * self.posterior.shape, loc=location, scale=scale)

    def _sample_parameters(
        self, size: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        coefficients, variance = self.posterior.sample(size, rng)
        return coefficients.reshape(size, -1), np.sqrt(variance)
