"""PyMC models of Gaussian processes, hierarchical normal data and state-space time series."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

_KERNELS = {
    "squared-exponential": pm.gp.cov.ExpQuad,
    "matern-1/2": pm.gp.cov.Matern12,
    "matern-3/2": pm.gp.cov.Matern32,
    "matern-5/2": pm.gp.cov.Matern52,
}


def build_gaussian_process_model(
    points: np.ndarray,
    observed_indices: np.ndarray,
    t: np.ndarray,
    *,
    kernel: str,
    amplitude: float,
    length_scale: float,
    noise_sd: float,
    mean: float,
) -> pm.Model:
    """Return the Gaussian-process model of the targets `t`.

    `f` is the latent function at each row of `points`, and `observed_indices` gives the row of each
    target.
    """
    correlation = _KERNELS[kernel](points.shape[1], ls=np.float64(length_scale))
    # PyMC adds 1e-12 to each squared distance, which changes the kernel; use exact distances.
    distance = np.linalg.norm(points[:, None] - points, axis=-1) / length_scale
    cov = amplitude**2 * correlation.full_from_distance(distance).eval(mode="FAST_COMPILE")
    with pm.Model() as model:
        f = pm.MvNormal("f", mu=np.full(len(points), mean), cov=cov)
        pm.Normal("t", mu=f[observed_indices], sigma=np.float64(noise_sd), observed=t)
    return model


def build_hierarchical_normal_model(
    group: np.ndarray,
    y: np.ndarray,
    noise_sd: np.ndarray,
    *,
    mean: float,
    sd: float,
    between_sd: float,
    groups: int,
    centred: bool,
) -> pm.Model:
    with pm.Model() as model:
        mu = pm.Normal("mu", mu=np.float64(mean), sigma=np.float64(sd))
        if centred:
            theta = pm.Normal("theta", mu=mu, sigma=np.float64(between_sd), shape=groups)
        else:
            offset = pm.Normal("offset", mu=np.float64(0), sigma=np.float64(1), shape=groups)
            theta = pm.Deterministic("theta", mu + np.float64(between_sd) * offset)
        pm.Normal("y", mu=theta[group], sigma=noise_sd, observed=y)
    return model


def build_state_space_model(
    step_count: int,
    observed_indices: np.ndarray,
    y: np.ndarray,
    *,
    mean: np.ndarray,
    cov: np.ndarray,
    transition: np.ndarray,
    process_cov: np.ndarray,
    observation: np.ndarray,
    noise_cov: np.ndarray,
) -> pm.Model:
    """Return the linear-Gaussian state-space model.

    `state` has one row per time step. `y` concatenates the observations of the steps
    `observed_indices`.
    """
    dimension = len(mean)
    transition_powers = [np.linalg.matrix_power(transition, lag) for lag in range(step_count + 1)]
    # Unroll the recursion: each state is linear in the initial state and the innovations.
    propagation_matrix = sum(
        np.kron(np.eye(step_count, k=-lag), transition_powers[lag]) for lag in range(step_count)
    )
    with pm.Model() as model:
        start = pm.MvNormal("start", mu=mean, cov=cov)
        innovations = pm.MvNormal(
            "shock", mu=np.zeros(dimension), cov=process_cov, shape=(step_count, dimension)
        )
        path = pt.dot(np.vstack(transition_powers[1:]), start) + pt.dot(
            propagation_matrix, innovations.ravel()
        )
        state = pm.Deterministic("state", path.reshape((step_count, dimension)))
        mu = pt.dot(state[observed_indices], observation.T).ravel()
        pm.MvNormal("y", mu=mu, cov=np.kron(np.eye(len(observed_indices)), noise_cov), observed=y)
    return model
