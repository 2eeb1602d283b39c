"""The linear-Gaussian state-space model, with a square-root information filter and smoother.

Each step is one small QR factorisation (Paige and Saunders 1977), so covariances are never
subtracted, and time and memory are linear in the number of steps.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import solve_triangular

from conjucheck.analytic import inputs
from conjucheck.analytic.distributions import MultivariateNormal, Normal, SplitNormal
from conjucheck.analytic.distributions.covariance_factor import (
    CovarianceFactor,
    compute_triangular_factor,
)
from conjucheck.analytic.distributions.matrices import compute_squared_norm
from conjucheck.analytic.regression.bases import convert_to_points
from conjucheck.analytic.regression.linear_model import MAX_JOINT_POINTS, compute_joint_factor
from conjucheck.analytic.special import LOG_2PI
from conjucheck.errors import InputError


@dataclass(frozen=True, eq=False)
class _FilterState:
    """The posterior after T steps, as row blocks of a least-squares problem in the states.

    `last_block` is [R, z], where R x_T - z is standard normal. `previous_blocks` contains [R, S, z]
    for each t < T, where R x_t + S x_(t+1) - z is standard normal.
    """

    last_block: np.ndarray
    previous_blocks: tuple[np.ndarray, ...] = ()
    observations: tuple[np.ndarray, ...] = ()
    sum_of_squares: float = 0.0


@dataclass(frozen=True, eq=False, kw_only=True)
class StateSpace:
    """The linear-Gaussian state-space model with known matrices.

    x_0 ~ start and, for t = 1, 2, ..., x_t ~ N(transition x_(t-1), process_cov) and y_t ~
    N(observation x_t, noise_cov).

    Parameters
    ----------
    start : MultivariateNormal
        The prior of x_0, the state one step before the first observation.
    transition : array_like of shape (D, D)
        The state transition matrix.
    process_cov : array_like of shape (D, D)
        The positive definite covariance of the process noise.
    observation : array_like of shape (P, D)
        The observation matrix.
    noise_cov : array_like of shape (P, P)
        The positive definite covariance of the observation noise.
    filter_state : optional
        The state of the filter, set by `update` and `merge`.

    Examples
    --------
    >>> import conjucheck as cc
    >>> start = cc.MultivariateNormal(mean=[0], cov=[[4]])
    >>> model = cc.StateSpace(
    ...     start=start, transition=1, process_cov=0.1, observation=1, noise_cov=0.5
    ... )
    >>> model.update([0.3, 0.9, 0.7, 1.4]).filtered.mean.round(2).tolist()
    [0.93]
    """

    start: MultivariateNormal
    transition: ArrayLike
    process_cov: ArrayLike
    observation: ArrayLike
    noise_cov: ArrayLike
    filter_state: _FilterState | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if not isinstance(self.start, MultivariateNormal):
            raise InputError(f"start must be a MultivariateNormal; got {self.start!r:.60}")
        for name in ("transition", "process_cov", "observation", "noise_cov"):
            vars(self)[name] = np.atleast_2d(inputs.finite(name, getattr(self, name)))
        dimension, output_count = self.start.dimension, len(self._observation)
        inputs.validate_shape("transition", np.asarray(self.transition), (dimension, dimension))
        inputs.validate_shape("observation", self._observation, (output_count, dimension))
        self._process_factor: CovarianceFactor
        self._noise_factor: CovarianceFactor
        vars(self).update(
            _process_factor=CovarianceFactor.from_covariance(
                "process_cov", self.process_cov, dimension
            ),
            _noise_factor=CovarianceFactor.from_covariance(
                "noise_cov", self.noise_cov, output_count
            ),
        )

    @property
    def observation_count(self) -> int:
        """The number of observed time steps."""
        return len(self._filter_state.observations)

    def update(self, y: ArrayLike) -> Self:
        """Return a copy that includes the next observations.

        Parameters
        ----------
        y : array_like of shape (T,) or (T, P)
            The observations, one row per time step.

        Returns
        -------
        StateSpace
            The updated model.
        """
        y, output_count = convert_to_points("y", inputs.finite("y", y)), len(self._noise_factor)
        y = (
            inputs.validate_shape("y", y, (len(y), output_count))
            if len(y)
            else np.empty((0, output_count))
        )
        filter_state = self._advance_filter(
            self._noise_factor.whiten_vectors(y),
            self._noise_factor.whiten_vectors(self._observation.T).T,
        )
        return replace(
            self, filter_state=replace(filter_state, observations=(*filter_state.observations, *y))
        )

    def merge(self, other: Self) -> Self:
        """Return a copy with the observations of `other` appended in time.

        Parameters
        ----------
        other : StateSpace
            The model that contains the later observations.

        Returns
        -------
        StateSpace
            The model of the concatenated series.
        """
        return self.update(np.array(other._filter_state.observations))

    @cached_property
    def filtered(self) -> MultivariateNormal:
        """The posterior of the last state, x_T."""
        factor = CovarianceFactor(self._filter_state.last_block[:, :-1], is_precision=True)
        return MultivariateNormal(
            mean=factor.colour_vectors(self._filter_state.last_block[:, -1]), cov=factor
        )

    @cached_property
    def smoothed(self) -> tuple[np.ndarray, np.ndarray]:
        """The posterior means (T + 1, D) and covariances (T + 1, D, D) of x_0, ..., x_T."""
        dimension = self.start.dimension
        means, covs = [self.filtered.mean], [self.filtered.cov]
        for block in reversed(self._filter_state.previous_blocks):
            solution = solve_triangular(
                block[:, :dimension], np.hstack([np.eye(dimension), block[:, dimension:]])
            )
            cov_factor = solution[:, :dimension]
            gain = solution[:, dimension:-1]
            offset = solution[:, -1]
            means.append(offset - gain @ means[-1])
            covs.append(cov_factor @ cov_factor.T + gain @ covs[-1] @ gain.T)
        return np.array(means[::-1]), np.array(covs[::-1])

    @cached_property
    def posterior(self) -> SplitNormal:
        """The joint posterior of x_0 and the matrix of x_1, ..., x_T."""
        return self.compute_joint_posterior()

    def compute_joint_posterior(self, ahead: int = 0) -> SplitNormal:
        """Return the joint posterior of the observed and future states.

        Parameters
        ----------
        ahead : int, default 0
            The number of unobserved time steps to include.

        Returns
        -------
        SplitNormal
            The distribution of x_0 and the matrix of x_1, ..., x_(T + ahead).
        """
        dimension = self.start.dimension
        step_count = self.observation_count + int(inputs.validate_counts("ahead", ahead, 0))
        if (step_count + 1) * dimension > MAX_JOINT_POINTS:
            raise InputError(
                f"a joint posterior supports at most {MAX_JOINT_POINTS:,} entries; got "
                f"{(step_count + 1) * dimension:,}. Use `smoothed`, which has no limit"
            )
        filter_state = self._advance_filter(
            np.empty((step_count - self.observation_count, 0)), np.empty((0, dimension))
        )
        system = np.zeros(((step_count + 1) * dimension, (step_count + 1) * dimension + 1))
        for step, block in enumerate([*filter_state.previous_blocks, filter_state.last_block]):
            first_row = step * dimension
            system[
                first_row : first_row + dimension,
                first_row : first_row + block.shape[1] - 1,
            ] = block[:, :-1]
            system[first_row : first_row + dimension, -1] = block[:, -1]
        factor = CovarianceFactor(system[:, :-1], is_precision=True)
        joint = MultivariateNormal(mean=factor.colour_vectors(system[:, -1]), cov=factor)
        return SplitNormal(flat_distribution=joint, shapes=((dimension,), (step_count, dimension)))

    @cached_property
    def log_evidence(self) -> float:
        """log p(y), including all constants."""
        filter_state = self._filter_state
        pivots = np.array(
            [np.diag(block) for block in (*filter_state.previous_blocks, filter_state.last_block)]
        )
        log_det_per_step = (
            self._process_factor.log_det
            + self._noise_factor.log_det
            + len(self._noise_factor) * LOG_2PI
        )
        log_det_terms = (
            self.start.factor.log_det
            + self.observation_count * log_det_per_step
            + 2 * np.log(pivots).sum()
        )
        return (
            -float(filter_state.sum_of_squares + log_det_terms) / 2
            if self.observation_count
            else 0.0
        )

    def predictive(self, ahead: int, *, joint: bool = False) -> Normal | MultivariateNormal:
        """Return the posterior predictive distribution of new observations.

        Parameters
        ----------
        ahead : int
            The positive number of future time steps.
        joint : bool, default False
            Whether to return the joint distribution instead of the pointwise marginals.

        Returns
        -------
        Normal or MultivariateNormal
            The distribution of the `ahead` observations, concatenated into one vector.
        """
        step_count = int(
            inputs.validate_positive("ahead", inputs.validate_counts("ahead", ahead, 0))
        )
        output_count, dimension = self._observation.shape
        if joint:
            future_states = (
                replace(self, start=self.filtered, filter_state=None)
                .compute_joint_posterior(step_count)
                .flat_distribution
            )
            design = np.kron(np.eye(step_count + 1)[1:], self._observation)
            noise = CovarianceFactor(np.kron(np.eye(step_count), self._noise_factor.upper_triangle))
            cov = compute_joint_factor(future_states.factor.compute_loadings(design), noise, 1.0)
            return MultivariateNormal(mean=design @ future_states.mean, cov=cov)
        state, cov_factor = (
            self.filtered.mean,
            self.filtered.factor.compute_loadings(np.eye(dimension)).T,
        )
        transition = np.asarray(self.transition)
        (means, variances) = np.empty((2, step_count, output_count))
        for step in range(step_count):
            state = transition @ state
            cov_factor = compute_triangular_factor(
                np.vstack([cov_factor @ transition.T, self._process_factor.upper_triangle])
            )
            means[step] = self._observation @ state
            variances[step] = compute_squared_norm(self._observation @ cov_factor.T)
        return Normal(
            mean=means.ravel(), sd=np.sqrt(variances + np.diag(self._noise_factor.cov)).ravel()
        )

    @property
    def _observation(self) -> np.ndarray:
        return np.asarray(self.observation)

    @cached_property
    def _filter_state(self) -> _FilterState:
        if self.filter_state:
            return self.filter_state
        upper = compute_triangular_factor(self.start.factor.precision_rows)
        return _FilterState(np.column_stack([upper, upper @ self.start.mean]))

    def _advance_filter(
        self, whitened_y: np.ndarray, whitened_observation: np.ndarray
    ) -> _FilterState:
        """Eliminate one state per step from the rows [state, next state, right-hand side]."""
        dimension, filter_state = self.start.dimension, self._filter_state
        system = np.zeros((2 * dimension + len(whitened_observation), 2 * dimension + 1))
        system[dimension : 2 * dimension, :dimension] = (
            -self._process_factor.precision_rows @ np.asarray(self.transition)
        )
        system[dimension : 2 * dimension, dimension:-1] = self._process_factor.precision_rows
        system[2 * dimension :, dimension:-1] = whitened_observation
        last_block = filter_state.last_block
        previous_blocks = list(filter_state.previous_blocks)
        sum_of_squares = filter_state.sum_of_squares
        for observed in whitened_y:
            system[:dimension, :dimension] = last_block[:, :-1]
            system[:dimension, -1], system[2 * dimension :, -1] = last_block[:, -1], observed
            upper = compute_triangular_factor(system)
            previous_blocks.append(upper[:dimension])
            last_block = upper[dimension:-1, dimension:]
            sum_of_squares = sum_of_squares + upper[-1, -1] ** 2
        return replace(
            filter_state,
            last_block=last_block,
            previous_blocks=tuple(previous_blocks),
            sum_of_squares=sum_of_squares,
        )
