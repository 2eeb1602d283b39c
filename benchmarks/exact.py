"""Time of the closed forms, through the API."""

from functools import partial

import numpy as np
from sklearn.linear_model import BayesianRidge

import conjucheck as cc
from benchmarks.measurement import measure_best_times, print_ratio_header, print_ratio_row


def generate_regression_data(row_count: int, column_count: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng()
    design = rng.standard_normal((row_count, column_count))
    return design, design @ rng.standard_normal(column_count) + rng.standard_normal(row_count)


def fit_regression(design: np.ndarray, targets: np.ndarray) -> cc.KnownNoiseRegression:
    column_count = design.shape[1]
    prior = cc.MultivariateNormal(mean=np.zeros(column_count), precision=2 * np.eye(column_count))
    model = cc.KnownNoiseRegression(prior=prior, noise_precision=1.0).update(design, targets)
    assert np.isfinite(model.posterior.sd).all()
    return model


def _compute_cross_products(design: np.ndarray, targets: np.ndarray) -> object:
    return design.T @ design, design.T @ targets


def _compute_limits_in_loop(
    model: cc.KnownNoiseRegression, points: np.ndarray
) -> list[list[float]]:
    mean, cov = model.posterior.mean, model.posterior.cov
    z_values = (-1.959963984540054, 1.959963984540054)
    return [
        [point @ mean + z * np.sqrt(1 + point @ cov @ point) for point in points] for z in z_values
    ]


def main() -> None:
    print_ratio_header()
    ridge = BayesianRidge(fit_intercept=False)
    for row_count, column_count in ((10**6, 50), (10**4, 8)):
        data, size_label = (
            generate_regression_data(row_count, column_count),
            f"N = {row_count:,}, M = {column_count}",
        )
        times = measure_best_times(
            partial(fit_regression, *data), partial(_compute_cross_products, *data)
        )
        print_ratio_row(f"Regression posterior, {size_label}", "X'X and X't alone", times)
        times = measure_best_times(
            partial(cc.maximise_evidence, *data), partial(ridge.fit, *data), repeat_count=3
        )
        print_ratio_row(f"Evidence maximisation, {size_label}", "`BayesianRidge`", times)
    model = fit_regression(*generate_regression_data(100, 2))
    for point_count in (10**5, 10**3):
        points = generate_regression_data(point_count, 2)[0]
        workload, baseline = (
            partial(model.limits, points),
            partial(_compute_limits_in_loop, model, points),
        )
        np.testing.assert_allclose(workload(), baseline(), atol=1e-9)
        print_ratio_row(
            f"Predictive limits at {point_count:,} points",
            "a loop",
            measure_best_times(workload, baseline),
        )
