"""Factories for the Gaussian-process, hierarchical normal and state-space problems.

A prediction depends on latent values at which there are no observations, so a problem with a
prediction includes those values among its parameters.
"""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from conjucheck.analytic.distributions import MultivariateNormal, Normal
from conjucheck.analytic.gaussian_structure import (
    GaussianProcess,
    HierarchicalNormal,
    Kernel,
    StateSpace,
)
from conjucheck.analytic.regression.bases import convert_to_points
from conjucheck.catalogue.data_rebinding import enable_data_rebinding
from conjucheck.catalogue.records import PredictiveProblem, Problem
from conjucheck.validation.predictions.bands import build_predictive_band, format_input_labels

if TYPE_CHECKING:
    import pymc as pm


@enable_data_rebinding("t")
def build_gaussian_process_problem(
    x: ArrayLike,
    t: ArrayLike,
    *,
    amplitude: float,
    length_scale: float,
    noise_sd: float,
    kernel: str = "squared-exponential",
    mean: float = 0.0,
    new_x: ArrayLike | None = None,
) -> Problem:
    """Return the problem for the latent function at the distinct values of `x` and `new_x`."""
    covariance = Kernel(name=kernel, amplitude=amplitude, length_scale=length_scale)
    closed_form = GaussianProcess(kernel=covariance, noise_sd=noise_sd, mean=mean).update(x, t)
    new_points = closed_form.x[:0] if new_x is None else convert_to_points("new_x", new_x)
    predictive = None if new_x is None else closed_form.predictive(new_points, joint=True)
    points = np.vstack([closed_form.x, new_points]) if closed_form.observation_count else new_points
    unique_points, point_indices = np.unique(points, axis=0, return_inverse=True)
    training_indices, new_indices = np.split(point_indices.ravel(), [closed_form.observation_count])

    def build_model(observed_indices: np.ndarray, values: np.ndarray) -> pm.Model:
        from conjucheck.mcmc_models.gaussian_structure import build_gaussian_process_model

        return build_gaussian_process_model(
            unique_points,
            observed_indices,
            values,
            kernel=kernel,
            amplitude=covariance.amplitude,
            length_scale=covariance.length_scale,
            noise_sd=noise_sd,
            mean=closed_form.mean,
        )

    problem = Problem(
        build_model=lambda: build_model(training_indices, closed_form.t),
        posterior={"f": closed_form.latent(unique_points, joint=True)},
        log_evidence=closed_form.log_evidence,
        labels={"f": format_input_labels("f", unique_points)},
    )
    if predictive is None:
        return problem
    prediction = PredictiveProblem(
        build_model=lambda: build_model(new_indices, np.zeros(len(new_points))),
        predictive={"t": predictive},
        update_posterior=lambda new_t: {
            "f": closed_form.update(new_points, new_t).latent(unique_points, joint=True)
        },
    )
    labels = format_input_labels("t", new_points)
    problem = replace(problem, prediction=prediction, labels={**problem.labels, "t": labels})
    if new_points.shape[1] > 1:
        return problem
    coordinates = dict(zip(labels, new_points[:, 0].tolist(), strict=True))
    band = build_predictive_band(
        closed_form.predictive, closed_form.x[:, 0], closed_form.t, coordinates
    )
    return replace(problem, band=band)


@enable_data_rebinding("y")
def build_hierarchical_problem(
    group: ArrayLike,
    y: ArrayLike,
    *,
    noise_sd: ArrayLike,
    mean: float,
    sd: float,
    between_sd: float,
    groups: int,
    centred: bool = True,
    new_group: ArrayLike | None = None,
    new_noise_sd: ArrayLike | None = None,
) -> Problem:
    """Return the problem for the group means. `new_noise_sd` defaults to the first `noise_sd`."""
    prior = HierarchicalNormal(mean=mean, sd=sd, between_sd=between_sd, groups=groups)
    closed_form = prior.update(group, y, noise_sd=noise_sd)

    def build_model(index: ArrayLike, values: ArrayLike, observation_sd: ArrayLike) -> pm.Model:
        from conjucheck.mcmc_models.gaussian_structure import build_hierarchical_normal_model

        return build_hierarchical_normal_model(
            np.atleast_1d(index).astype(int),
            np.atleast_1d(values).astype(float),
            np.full(np.size(index), observation_sd, dtype=float),
            mean=prior.mean,
            sd=prior.sd,
            between_sd=prior.between_sd,
            groups=prior.groups,
            centred=centred,
        )

    problem = Problem(
        build_model=lambda: build_model(group, y, noise_sd),
        posterior={("mu", "theta"): closed_form.posterior},
        log_evidence=closed_form.log_evidence,
    )
    if new_group is None:
        return problem
    future_noise_sd = np.ravel(noise_sd)[0] if new_noise_sd is None else new_noise_sd
    prediction = PredictiveProblem(
        build_model=lambda: build_model(new_group, np.zeros(np.size(new_group)), future_noise_sd),
        predictive={"y": closed_form.predictive(new_group, noise_sd=future_noise_sd, joint=True)},
        update_posterior=lambda new_y: {
            ("mu", "theta"): closed_form.update(
                new_group, new_y, noise_sd=future_noise_sd
            ).posterior
        },
    )
    labels = [f"y[{row}](group {index:g})" for row, index in enumerate(np.ravel(new_group))]
    return replace(problem, prediction=prediction, labels={"y": labels})


@enable_data_rebinding("y")
def build_state_space_problem(
    y: ArrayLike,
    *,
    mean: ArrayLike,
    cov: ArrayLike,
    transition: ArrayLike,
    process_cov: ArrayLike,
    observation: ArrayLike,
    noise_cov: ArrayLike,
    horizon: int = 3,
) -> Problem:
    """Return the problem for the states, with a prediction of `horizon` further time steps.

    `mean` and `cov` are the moments of the initial state.
    """
    initial_state = MultivariateNormal(mean=np.atleast_1d(mean), cov=np.atleast_2d(cov))
    closed_form = StateSpace(
        start=initial_state,
        transition=transition,
        process_cov=process_cov,
        observation=observation,
        noise_cov=noise_cov,
    ).update(y)
    posterior, predictive = (
        closed_form.compute_joint_posterior(horizon),
        closed_form.predictive(horizon, joint=True),
    )
    step_count, output_count = closed_form.observation_count, predictive.dimension // horizon
    observations = np.asarray(y, dtype=float).ravel()

    def build_model(observed_indices: range, values: np.ndarray) -> pm.Model:
        from conjucheck.mcmc_models.gaussian_structure import build_state_space_model

        matrix_names = ("transition", "process_cov", "observation", "noise_cov")
        return build_state_space_model(
            step_count + horizon,
            np.array(observed_indices, dtype=int),
            values,
            mean=initial_state.mean,
            cov=initial_state.cov,
            **{name: getattr(closed_form, name) for name in matrix_names},
        )

    future_steps = range(step_count + 1, step_count + horizon + 1)
    suffixes = [""] if output_count == 1 else [f"[{index}]" for index in range(output_count)]
    labels = [f"y{suffix}(step {step})" for step in future_steps for suffix in suffixes]
    prediction = PredictiveProblem(
        build_model=lambda: build_model(
            range(step_count, step_count + horizon), np.zeros(horizon * output_count)
        ),
        predictive={"y": predictive},
        update_posterior=lambda values: {
            ("start", "state"): closed_form.update(
                np.reshape(values, (horizon, output_count))
            ).posterior
        },
    )
    state_labels = [
        f"state[{entry}](step {step + 1})" for step, entry in np.ndindex(posterior.value_shapes[1])
    ]
    problem = Problem(
        build_model=lambda: build_model(range(step_count), observations),
        posterior={("start", "state"): posterior},
        log_evidence=closed_form.log_evidence,
        prediction=prediction,
        labels={"y": labels, "state": state_labels},
    )
    if output_count > 1:
        return problem
    steps = np.arange(1.0, step_count + horizon + 1)
    design = np.kron(np.eye(len(steps) + 1)[1:], np.asarray(closed_form.observation))
    variance = np.diag(design @ posterior.flat_cov @ design.T) + np.ravel(closed_form.noise_cov)
    step_predictive = Normal(mean=design @ posterior.flat_mean, sd=np.sqrt(variance))
    coordinates = dict(zip(labels, map(float, future_steps), strict=True))
    band = build_predictive_band(
        lambda _: step_predictive,
        steps[:step_count],
        observations,
        coordinates,
        axis_labels=("step", "y"),
        grid=steps,
    )
    return replace(problem, band=band)
