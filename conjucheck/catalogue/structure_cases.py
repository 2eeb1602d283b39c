"""Example inputs for the Gaussian-structure families."""

import numpy as np

from conjucheck.catalogue import structure_problems as problems
from conjucheck.catalogue.records import Problem


def build_matern_case() -> Problem:
    x = np.array([0.3, 0.9, 1.7, 2.2, 3.1, 3.8, 4.6])
    return problems.build_gaussian_process_problem(
        x,
        0.5 + np.sin(1.3 * x) + np.random.RandomState(1).normal(0, 0.3, len(x)),
        kernel="matern-5/2",
        amplitude=1.3,
        length_scale=1.1,
        noise_sd=0.3,
        mean=0.4,
        new_x=[1.3, 2.2, 5.2, 6.5],
    )


def build_squared_exponential_case() -> Problem:
    x = np.array([0.5, 0.8, 0.8, 1.0, 1.3, 1.7, 3.0])
    return problems.build_gaussian_process_problem(
        x,
        np.cos(x) + np.random.RandomState(2).normal(0, 0.2, len(x)),
        amplitude=0.9,
        length_scale=0.7,
        noise_sd=0.2,
        mean=-0.3,
        new_x=[0.8, 2.3, 4.0],
    )


def build_hierarchical_case(centred: bool) -> Problem:
    return problems.build_hierarchical_problem(
        [0, 0, 1, 2, 2, 2, 3, 4],
        [2.9, 3.6, 0.4, 1.7, 2.3, 1.1, 4.8, -0.6],
        noise_sd=[0.8, 1.1, 0.7, 1.4, 0.9, 0.6, 1.8, 1.2],
        mean=1.5,
        sd=2.5,
        between_sd=1.6,
        groups=6,
        centred=centred,
        new_group=[0, 0, 3, 5],
    )


def build_ill_conditioned_case(centred: bool) -> Problem:
    """Return a problem whose posterior is ill-conditioned in the selected parameterisation.

    A small `between_sd` causes this in the centred one, and a small `noise_sd` in the other.
    """
    return problems.build_hierarchical_problem(
        [0, 1, 2, 3, 4],
        [2.9, 0.4, 1.7, 4.8, -0.6],
        noise_sd=np.array([0.8, 0.7, 1.4, 1.8, 1.2]) * (2.0 if centred else 0.1),
        mean=1.5,
        sd=2.5,
        between_sd=0.15 if centred else 1.6,
        groups=6,
        centred=centred,
        new_group=[0, 3, 5],
    )


def build_damped_trend_case() -> Problem:
    return problems.build_state_space_problem(
        [1.3, 1.1, 2.4, 2.6, 3.7, 3.5],
        mean=[0.5, 0.3],
        cov=[[1.2, 0.2], [0.2, 0.4]],
        transition=[[1.0, 1.0], [0.0, 0.85]],
        process_cov=[[0.2, 0.03], [0.03, 0.05]],
        observation=[[1.0, 0.0]],
        noise_cov=[[0.6]],
    )


def build_unstable_rotation_case() -> Problem:
    return problems.build_state_space_problem(
        [[0.9, -0.2], [0.3, 1.1], [-0.8, 1.4], [-1.9, 0.2]],
        mean=[0.7, -0.4],
        cov=[[0.8, -0.2], [-0.2, 1.1]],
        transition=[[0.8, -0.75], [0.65, 0.9]],
        process_cov=[[0.15, 0.1], [0.1, 0.12]],
        observation=[[1.1, 0.3], [-0.2, 0.9]],
        noise_cov=[[0.5, 0.35], [0.35, 0.7]],
        horizon=2,
    )
