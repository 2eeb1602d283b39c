"""Gaussian-process regression (Rasmussen and Williams 2006, chapter 2)."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.distance import cdist

from conjucheck.analytic import inputs
from conjucheck.analytic.distributions import MultivariateNormal, Normal
from conjucheck.analytic.distributions.covariance_factor import CovarianceFactor
from conjucheck.analytic.distributions.matrices import compute_squared_norm
from conjucheck.analytic.regression.bases import convert_to_points
from conjucheck.analytic.regression.linear_model import MAX_JOINT_POINTS
from conjucheck.errors import InputError

_BLOCK_SIZE = 64
# Correlation as a function of distance / length_scale.
_CORRELATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "squared-exponential": lambda r: np.exp(-(r**2) / 2),
    "matern-1/2": lambda r: np.exp(-r),
    "matern-3/2": lambda r: (1 + np.sqrt(3) * r) * np.exp(-np.sqrt(3) * r),
    "matern-5/2": lambda r: (1 + np.sqrt(5) * r + 5 * r**2 / 3) * np.exp(-np.sqrt(5) * r),
}


@dataclass(frozen=True, kw_only=True)
class Kernel:
    """The stationary covariance function amplitude^2 correlation(|a - b| / length_scale).

    Parameters
    ----------
    name : str, default "squared-exponential"
        The correlation function: "squared-exponential", "matern-1/2", "matern-3/2" or "matern-5/2".
    amplitude : float
        The prior standard deviation of the function at each input.
    length_scale : float
        The positive length scale, in the units of the inputs.

    Examples
    --------
    >>> import conjucheck as cc
    >>> kernel = cc.Kernel(name="matern-1/2", amplitude=2, length_scale=1)
    >>> kernel([[0.0]], [[0.0], [1.0]]).round(3).tolist()
    [[4.0, 1.472]]
    """

    name: str = "squared-exponential"
    amplitude: float
    length_scale: float

    def __post_init__(self) -> None:
        if self.name not in _CORRELATIONS:
            raise InputError(
                f"the kernel name must be one of {', '.join(_CORRELATIONS)}; got {self.name!r}"
            )
        for name in ("amplitude", "length_scale"):
            vars(self)[name] = float(inputs.validate_positive(name, getattr(self, name), 0))

    def __call__(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """Return the matrix of covariances between the rows of `a` and the rows of `b`."""
        return self.amplitude**2 * _CORRELATIONS[self.name](cdist(a, b) / self.length_scale)


@dataclass(frozen=True, eq=False, kw_only=True)
class GaussianProcess:
    """Gaussian-process regression with known hyperparameters.

    f ~ GP(mean, kernel) and t ~ N(f(x), noise_sd^2). With C = K(x, x) + noise_sd^2 I,

    f(z) | t ~ N(mean + K(z, x) C^-1 (t - mean), K(z, z) - K(z, x) C^-1 K(x, z)).

    Parameters
    ----------
    kernel : callable
        Maps two matrices of points, one point per row, to their covariance matrix.
    noise_sd : float
        The known standard deviation of the noise.
    mean : float, default 0
        The constant prior mean of f.
    x, t : ndarray, optional
        The observed inputs and targets, set by `update` and `merge`. They are stored in full
        because no smaller statistic is sufficient.

    Examples
    --------
    >>> import conjucheck as cc
    >>> kernel = cc.Kernel(amplitude=1, length_scale=1)
    >>> fitted = cc.GaussianProcess(kernel=kernel, noise_sd=0.1).update([0, 1], [1.0, 2.0])
    >>> fitted.latent([0.5]).mean.round(2).tolist()
    [1.64]
    """

    kernel: Callable[[np.ndarray, np.ndarray], ArrayLike]
    noise_sd: float
    mean: float = 0.0
    x: np.ndarray = field(default_factory=lambda: np.empty((0, 1)), repr=False)
    t: np.ndarray = field(default_factory=lambda: np.empty(0), repr=False)

    def __post_init__(self) -> None:
        vars(self).update(
            noise_sd=float(inputs.validate_positive("noise_sd", self.noise_sd, 0)),
            mean=float(inputs.finite("mean", self.mean, 0)),
        )

    @property
    def observation_count(self) -> int:
        """The number of observations included."""
        return len(self.t)

    def update(self, x: ArrayLike, t: ArrayLike) -> Self:
        """Return a copy that includes further observations.

        Parameters
        ----------
        x : array_like of shape (N,) or (N, D)
            The inputs.
        t : array_like of shape (N,)
            The targets.

        Returns
        -------
        GaussianProcess
            The updated model.
        """
        points = self._validate_points(x)
        targets = inputs.validate_shape("t", np.atleast_1d(inputs.finite("t", t)), (len(points),))
        if not len(points):
            return self
        points = _check_point_count(
            np.vstack([self.x, points]) if self.observation_count else points.copy()
        )
        return replace(self, x=points, t=np.append(self.t, targets))

    def merge(self, other: Self) -> Self:
        """Return a model with the prior of `self` and the observations of both models.

        Parameters
        ----------
        other : GaussianProcess
            A model whose inputs have the same dimension.

        Returns
        -------
        GaussianProcess
            The model of the combined data.
        """
        return self.update(other.x, other.t)

    @property
    def posterior(self) -> MultivariateNormal:
        """The joint posterior of f at the observed inputs."""
        return self._predict_joint(self.x, 0.0)

    @property
    def log_evidence(self) -> float:
        """log p(t), including all constants."""
        return float(self._marginal.logpdf(self.t)) if self.observation_count else 0.0

    def latent(self, x: ArrayLike, *, joint: bool = False) -> Normal | MultivariateNormal:
        """Return the posterior of the latent function f at the inputs `x`.

        Parameters
        ----------
        x : array_like of shape (N,) or (N, D)
            The inputs.
        joint : bool, default False
            Whether to return the joint distribution instead of the pointwise marginals.

        Returns
        -------
        Normal or MultivariateNormal
            The marginals, or the joint distribution.
        """
        predict = self._predict_joint if joint else self._predict_pointwise
        return predict(self._validate_points(x), 0.0)

    def predictive(self, x: ArrayLike, *, joint: bool = False) -> Normal | MultivariateNormal:
        """Return the posterior predictive distribution of new observations.

        Parameters
        ----------
        x : array_like of shape (N,) or (N, D)
            The inputs.
        joint : bool, default False
            Whether to return the joint distribution instead of the pointwise marginals.

        Returns
        -------
        Normal or MultivariateNormal
            The marginals, or the joint distribution.
        """
        predict = self._predict_joint if joint else self._predict_pointwise
        return predict(self._validate_points(x), self.noise_sd**2)

    @cached_property
    def _marginal(self) -> MultivariateNormal:
        cov = self._evaluate_kernel(self.x, self.x) + self.noise_sd**2 * np.eye(
            self.observation_count
        )
        factor = CovarianceFactor.from_covariance("the kernel matrix plus the noise variance", cov)
        return MultivariateNormal(mean=np.full(self.observation_count, self.mean), cov=factor)

    def _condition_on_data(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the posterior mean at `points`, and the loadings L.

        The posterior covariance is the prior covariance minus L L'.
        """
        if not self.observation_count:
            return np.full(len(points), self.mean), np.empty((len(points), 0))
        loadings = self._marginal.factor.whiten_vectors(self._evaluate_kernel(points, self.x))
        return self.mean + loadings @ self._marginal.to_scores(self.t), loadings

    def _predict_pointwise(self, points: np.ndarray, noise_variance: float) -> Normal:
        mean, variance = np.empty((2, len(points)))
        for start in range(0, len(points), _BLOCK_SIZE):
            block = slice(start, start + _BLOCK_SIZE)
            mean[block], loadings = self._condition_on_data(points[block])
            prior_variance = np.diag(self._evaluate_kernel(points[block], points[block]))
            variance[block] = prior_variance - compute_squared_norm(loadings) + noise_variance
        return Normal(
            mean=mean, sd=np.sqrt(inputs.validate_positive("the variance of f", variance))
        )

    def _predict_joint(self, points: np.ndarray, noise_variance: float) -> MultivariateNormal:
        if not len(points):
            raise InputError("the distribution of f requires at least one input: use latent(x)")
        mean, loadings = self._condition_on_data(_check_point_count(points))
        cov = (
            self._evaluate_kernel(points, points)
            - loadings @ loadings.T
            + noise_variance * np.eye(len(points))
        )
        try:
            return MultivariateNormal(mean=mean, cov=(cov + cov.T) / 2)
        except InputError as error:
            raise InputError(
                f"f has no joint density at these inputs ({error}): some are repeated, or too "
                "close for the smoothness of the kernel. Use fewer inputs or a Matern kernel"
            ) from None

    def _evaluate_kernel(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        name = "the result of kernel"
        return inputs.validate_shape(name, inputs.finite(name, self.kernel(a, b)), (len(a), len(b)))

    def _validate_points(self, x: ArrayLike) -> np.ndarray:
        points = convert_to_points("x", inputs.finite("x", x))
        if self.observation_count and len(points):
            inputs.validate_shape("x", points, (len(points), self.x.shape[1]))
        return points


def _check_point_count(points: np.ndarray) -> np.ndarray:
    if len(points) > MAX_JOINT_POINTS:
        raise InputError(
            f"an exact Gaussian process supports at most {MAX_JOINT_POINTS:,} inputs; got "
            f"{len(points):,}. Use fewer inputs or a regression on basis functions"
        )
    return points
