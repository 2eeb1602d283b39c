"""The normal distribution with a rank-deficient covariance."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from conjucheck.analytic import inputs
from conjucheck.analytic.distributions.base import Distribution, Marginals, Seed
from conjucheck.analytic.distributions.continuous import Normal
from conjucheck.analytic.distributions.matrices import compute_squared_norm
from conjucheck.analytic.special import LOG_2PI
from conjucheck.errors import InputError

_EPSILON = float(np.finfo(float).eps)


@dataclass(frozen=True, eq=False, init=False, kw_only=True)
class SingularNormal(Distribution):
    """N(mean, cov) on the affine subspace mean + span(basis), whose dimension is `rank`.

    As in SciPy, `logpdf` uses the pseudo-determinant: it is a density with respect to the
    Lebesgue measure of the subspace. `basis` and `null_basis` have orthonormal columns.
    """

    mean: np.ndarray
    cov: np.ndarray
    rank: int

    def __init__(self, *, mean: ArrayLike, cov: ArrayLike, rank: int) -> None:
        mean = inputs.finite("mean", mean, 1).copy()
        cov = inputs.validate_symmetric("cov", cov, len(mean))
        eigenvalues, eigenvectors = np.linalg.eigh(cov)
        if not 0 < rank < len(mean) or eigenvalues[-rank] <= 0:
            raise InputError(f"`cov` must have a rank from 1 to {len(mean) - 1}; got rank {rank}.")
        # Samplers take the square root of eigenvalues that are zero only to rounding error.
        null_variance = max(*np.abs(eigenvalues[:-rank]), len(mean) * _EPSILON * eigenvalues[-1])
        self.basis: np.ndarray
        self.null_basis: np.ndarray
        self.principal_sd: np.ndarray
        self._tolerance: float
        vars(self).update(
            mean=mean,
            cov=cov,
            rank=int(rank),
            basis=eigenvectors[:, -rank:],
            null_basis=eigenvectors[:, :-rank],
            principal_sd=np.sqrt(eigenvalues[-rank:]),
            _tolerance=10 * np.sqrt(null_variance * (len(mean) - rank)),
        )

    @property
    def value_shape(self) -> tuple[int, ...]:
        return self.mean.shape

    @property
    def dimension(self) -> int:
        return self.rank

    @cached_property
    def var(self) -> np.ndarray:  # type: ignore[override]
        """The elementwise variance, exactly zero for an entry that is constant on the subspace."""
        variances = compute_squared_norm(self.basis * self.principal_sd)
        return np.where(variances > (self._tolerance / 10) ** 2, variances, 0.0)

    def is_in_support(self, x: ArrayLike, error: np.ndarray | None = None) -> np.ndarray:
        """Return whether each value lies on the subspace, given each entry's `error` bound."""
        x = np.asarray(x, dtype=float)
        residual = np.abs((x - self.mean) @ self.null_basis)
        if error is not None:
            residual = np.maximum(residual - error @ np.abs(self.null_basis), 0)
        tolerance = self._tolerance + 16 * _EPSILON * np.sqrt(compute_squared_norm(x))
        return np.sqrt(compute_squared_norm(residual)) <= tolerance

    def project_values(self, x: np.ndarray) -> np.ndarray:
        return x - (x - self.mean) @ self.null_basis @ self.null_basis.T

    def logpdf(self, x: ArrayLike) -> np.ndarray:
        log_pseudo_determinant = 2 * np.log(self.principal_sd).sum()
        squared_distance = compute_squared_norm(self.to_scores(x))
        return -(squared_distance + log_pseudo_determinant + self.rank * LOG_2PI) / 2

    def marginals(self) -> Marginals:
        entries = np.flatnonzero(self.var > 0)
        return [(entries, Normal(mean=self.mean[entries], sd=self.sd[entries]))]

    def to_scores(self, x: ArrayLike, seed: Seed = None) -> np.ndarray:
        scores = (np.asarray(x) - self.mean) @ self.basis / self.principal_sd
        return np.where(self.is_in_support(x)[..., None], scores, np.inf)

    def from_scores(self, z: ArrayLike) -> np.ndarray:
        return self.mean + (np.asarray(z) * self.principal_sd) @ self.basis.T
