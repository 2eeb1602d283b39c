"""Time and memory at ten times the typical input size."""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pymc as pm
from scipy import stats

import conjucheck as cc
from benchmarks.draws import generate_comparison_inputs
from benchmarks.exact import fit_regression, generate_regression_data
from benchmarks.measurement import (
    Workload,
    format_duration,
    measure_best_times,
    measure_peak_megabytes,
    print_header,
    print_row,
)
from benchmarks.user_models import build_model, define_exponential


def _build_poisson_workload(
    parameter_count: int, row_count: int = 10, **options: object
) -> Callable[[], cc.Result]:
    y = np.random.default_rng().poisson(3, (row_count, parameter_count))
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("rates", 2, 0.7, shape=parameter_count), observed=y)
    posterior = {"rates": stats.gamma(2 + y.sum(axis=0), scale=1 / (0.7 + row_count))}
    return lambda: cc.assert_passes(cc.check(model, posterior, **options))


_WORKLOAD_FACTORIES: list[tuple[str, int, Callable[[int], Workload]]] = [
    (
        "Regression, M = 50: rows",
        10**6,
        lambda n: partial(fit_regression, *generate_regression_data(n, 50)),
    ),
    ("Identity: rows", 10**5, lambda n: _build_poisson_workload(1, n, sampler=None)),
    ("Identity: parameters", 200, lambda n: _build_poisson_workload(n, sampler=None)),
    ("`check`, 4 x 5000 draws: parameters", 20, lambda n: _build_poisson_workload(n, draws=5000)),
    ("`check`, to the default resolution: parameters", 20, _build_poisson_workload),
    ("`check`: draws", 10**4, lambda n: _build_poisson_workload(2, draws=n)),
    ("`compare`: parameters", 1000, lambda n: partial(cc.compare, *generate_comparison_inputs(n))),
    ("`compare`: draws", 10**4, lambda n: partial(cc.compare, *generate_comparison_inputs(10, n))),
    (
        "`sbc`: replicates",
        300,
        lambda n: partial(cc.sbc, build_model(define_exponential)[0], replicates=n),
    ),
]


def main() -> None:
    print_header("Work", "Size", "Time", "At 10x", "Peak memory", "At 10x")
    for name, size, build_workload in _WORKLOAD_FACTORIES:
        workloads = build_workload(size), build_workload(10 * size)
        times = measure_best_times(*workloads, repeat_count=2)
        peak_memory = (f"{measure_peak_megabytes(workload):,.1f} MB" for workload in workloads)
        print_row(name, f"{size:,}", *map(format_duration, times), *peak_memory)
    with tempfile.TemporaryDirectory() as directory:
        report_path = _build_poisson_workload(200)().save(Path(directory, "report.html"))
        megabytes = report_path.stat().st_size / 1e6
        print(f"\nThe report of 200 parameters takes {megabytes:.2f} MB.")
