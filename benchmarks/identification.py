"""The CPU time of `identify` on large conjugate models, and of its rejection of other models."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pymc as pm

import conjucheck as cc
from benchmarks.measurement import format_duration, print_header, print_row
from conjucheck.backends.conversion import convert_model
from conjucheck.validation.identify import find_confirmed_posterior

_REPEAT_COUNT = 3


def _generate_regression_data(size: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(1)
    return rng.normal(size=(2 * size, size)), rng.normal(size=2 * size)


def build_regression(size: int, *, has_unknown_noise: bool = False) -> pm.Model:
    design, y = _generate_regression_data(size)
    with pm.Model() as model:
        sd = pm.math.sqrt(pm.InverseGamma("variance", 3, 2)) if has_unknown_noise else 1.0
        pm.Normal("y", design @ pm.Normal("w", 0, sd, shape=size), sd, observed=y)
    return model


def build_poisson_rates(size: int) -> pm.Model:
    counts = np.random.default_rng(1).poisson(3, size)
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("rates", 2, 0.7, shape=size), observed=counts)
    return model


def build_logistic_regression(size: int) -> pm.Model:
    design, y = _generate_regression_data(size)
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=design @ pm.Normal("w", shape=size), observed=y > 0)
    return model


def build_function_regression(size: int, *, is_logistic: bool) -> Any:
    design, y = _generate_regression_data(size)

    def compute_log_joint(w: np.ndarray) -> float:
        predictor = design @ w
        losses = np.logaddexp(0, -np.sign(y) * predictor) if is_logistic else (y - predictor) ** 2
        return -losses.sum() - w @ w / 2

    return cc.FunctionModel(compute_log_joint, initial_point={"w": np.zeros(size)})


_MODELS: dict[str, Callable[[], Any]] = {
    "500 correlated Gaussians": partial(build_regression, 500),
    "The same, with unknown noise": partial(build_regression, 500, has_unknown_noise=True),
    "2,000 independent gammas": partial(build_poisson_rates, 2000),
    "20,000 independent gammas": partial(build_poisson_rates, 20_000),
    "100 correlated Gaussians, as a function without a gradient": partial(
        build_function_regression, 100, is_logistic=False
    ),
    "Logistic regression, 100 coefficients": partial(build_logistic_regression, 100),
    "The same, as a function": partial(build_function_regression, 100, is_logistic=True),
}


def _measure_search(build_model: Callable[[], Any]) -> tuple[float, float, bool]:
    """Return the time of the search, the time to build the density, and whether it succeeded."""
    model, start_time = convert_model(build_model()), time.process_time()
    _ = model.density
    search_start_time = time.process_time()
    posterior = find_confirmed_posterior(model, np.random.default_rng(0))
    search_seconds = time.process_time() - search_start_time
    return search_seconds, search_start_time - start_time, posterior is not None


def main() -> None:
    print_header("Model", "Closed form", "Search and confirmation", "Building the density")
    for name, build_model in _MODELS.items():
        *times, is_found = min(_measure_search(build_model) for _ in range(_REPEAT_COUNT))
        print_row(name, "found" if is_found else "none", *map(format_duration, times))


if __name__ == "__main__":
    main()
