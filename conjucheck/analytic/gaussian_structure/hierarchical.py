"""The hierarchical normal model with known variances (Gelman et al. 2013, section 5.4)."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from conjucheck.analytic import inputs
from conjucheck.analytic.distributions import MultivariateNormal, Normal, SplitNormal
from conjucheck.analytic.distributions.covariance_factor import CovarianceFactor
from conjucheck.analytic.regression.known_noise import KnownNoiseRegression
from conjucheck.analytic.regression.linear_model import MAX_COLUMNS
from conjucheck.analytic.special import LOG_2PI
from conjucheck.errors import InputError


@dataclass(frozen=True, eq=False, kw_only=True)
class HierarchicalNormal:
    """The hierarchical normal model with known variances.

    mu ~ N(mean, sd^2), theta_j ~ N(mu, between_sd^2) and y_i ~ N(theta[group_i], noise_sd_i^2). It
    is computed as a regression on (mu, theta), to which each batch contributes its group means.

    Parameters
    ----------
    mean, sd : float
        The prior mean and standard deviation of mu.
    between_sd : float
        The standard deviation of the group means theta about mu.
    groups : int
        The number of groups.
    observation_count, within_log_evidence, group_mean_regression : optional
        The sufficient statistics, set by `update` and `merge`.

    Examples
    --------
    >>> import conjucheck as cc
    >>> model = cc.HierarchicalNormal(mean=0, sd=10, between_sd=5, groups=2)
    >>> fitted = model.update([0, 0, 1], [12.0, 7.0, -3.0], noise_sd=9)
    >>> fitted.posterior.flat_mean.round(2).tolist()
    [3.36, 5.71, 1.86]
    """

    mean: float
    sd: float
    between_sd: float
    groups: int
    observation_count: int = 0
    # The contribution of the within-group variation to the log evidence.
    within_log_evidence: float = field(default=0.0, repr=False)
    group_mean_regression: KnownNoiseRegression | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        groups = inputs.validate_counts("groups", self.groups, 0)
        inputs.require_valid_entries(
            "groups", groups, 0 < groups < MAX_COLUMNS, f"be from 1 to {MAX_COLUMNS - 1:,}"
        )
        vars(self).update(
            mean=float(inputs.finite("mean", self.mean, 0)),
            sd=float(inputs.validate_positive("sd", self.sd, 0)),
            between_sd=float(inputs.validate_positive("between_sd", self.between_sd, 0)),
            groups=int(groups),
        )

    def update(self, group: ArrayLike, y: ArrayLike, *, noise_sd: ArrayLike) -> Self:
        """Return a copy that includes further observations.

        Parameters
        ----------
        group : array_like of shape (N,)
            The zero-based group index of each observation.
        y : array_like of shape (N,)
            The observations.
        noise_sd : array_like
            The known noise standard deviation: a scalar, or one value per observation.

        Returns
        -------
        HierarchicalNormal
            The updated model.
        """
        group_indices = self._validate_groups(group)
        y = inputs.validate_shape("y", np.atleast_1d(inputs.finite("y", y)), group_indices.shape)
        weights = _compute_weights(noise_sd, len(y))
        observed_groups, inverse_indices = np.unique(group_indices, return_inverse=True)
        total_weights = np.bincount(inverse_indices, weights)
        means = np.bincount(inverse_indices, weights * y) / total_weights
        means = (
            means
            + np.bincount(inverse_indices, weights * (y - means[inverse_indices])) / total_weights
        )
        twice_log_within = (
            np.log(weights).sum()
            - np.log(total_weights).sum()
            - (len(y) - len(observed_groups)) * LOG_2PI
        )
        twice_log_within -= weights @ (y - means[inverse_indices]) ** 2
        return replace(
            self,
            observation_count=self.observation_count + len(y),
            within_log_evidence=self.within_log_evidence + float(twice_log_within) / 2,
            group_mean_regression=self._regression.update(
                self._build_design(observed_groups), means, weights=total_weights
            ),
        )

    def merge(self, other: Self) -> Self:
        """Return a model with the prior of `self` and the observations of both models.

        Parameters
        ----------
        other : HierarchicalNormal
            A model with the same number of groups.

        Returns
        -------
        HierarchicalNormal
            The model of the combined data.
        """
        return replace(
            self,
            observation_count=self.observation_count + other.observation_count,
            within_log_evidence=self.within_log_evidence + other.within_log_evidence,
            group_mean_regression=self._regression.merge(other._regression),
        )

    @property
    def posterior(self) -> SplitNormal:
        """The joint posterior of (mu, theta)."""
        return SplitNormal(
            flat_distribution=self._regression.posterior, shapes=((), (self.groups,))
        )

    @property
    def log_evidence(self) -> float:
        """log p(y), including all constants."""
        return self._regression.log_evidence + self.within_log_evidence

    def predictive(
        self, group: ArrayLike, *, noise_sd: ArrayLike, joint: bool = False
    ) -> Normal | MultivariateNormal:
        """Return the posterior predictive distribution of new observations.

        Parameters
        ----------
        group : array_like of shape (N,)
            The zero-based group index of each observation. A group need not have any data.
        noise_sd : array_like
            The known noise standard deviation: a scalar, or one value per observation.
        joint : bool, default False
            Whether to return the joint distribution instead of the pointwise marginals.

        Returns
        -------
        Normal or MultivariateNormal
            The marginals, or the joint distribution.
        """
        group_indices = self._validate_groups(group)
        weights = _compute_weights(noise_sd, len(group_indices))
        if joint:
            return self._regression.predictive(
                self._build_design(group_indices), joint=True, weights=weights
            )
        posterior = self._regression.posterior
        return Normal(
            mean=posterior.mean[group_indices + 1],
            sd=np.sqrt(posterior.var[group_indices + 1] + 1 / weights),
        )

    @cached_property
    def _regression(self) -> KnownNoiseRegression:
        # (mu, theta) = mean + z @ upper, where z is a vector of independent standard normals.
        upper = self.between_sd * np.eye(self.groups + 1)
        upper[0] = self.sd
        prior = MultivariateNormal(
            mean=np.full(self.groups + 1, self.mean), cov=CovarianceFactor(upper)
        )
        statistics = self.group_mean_regression.statistics if self.group_mean_regression else None
        return KnownNoiseRegression(prior=prior, noise_precision=1.0, statistics=statistics)

    def _validate_groups(self, group: ArrayLike) -> np.ndarray:
        group_indices = np.atleast_1d(inputs.validate_indices("group", group, self.groups))
        if group_indices.ndim > 1:
            raise InputError(f"group must be a vector, but its shape is {group_indices.shape}")
        return group_indices.astype(int)

    def _build_design(self, group_indices: np.ndarray) -> np.ndarray:
        return group_indices[:, None] + 1 == np.arange(self.groups + 1)


def _compute_weights(noise_sd: ArrayLike, row_count: int) -> np.ndarray:
    return (
        inputs.broadcast_to_observations(
            "noise_sd", inputs.validate_positive("noise_sd", noise_sd), row_count
        )
        ** -2.0
    )
