"""Time of `check` on typical models, through the API and the command line."""

from functools import partial

import numpy as np

import conjucheck as cc
from benchmarks.measurement import (
    build_python_workload,
    format_duration,
    measure_best_times,
    measure_seconds,
    print_ratio_header,
    print_ratio_row,
)
from benchmarks.user_models import DRAW_COUNT, MODEL_DEFINITIONS, build_model

_EXAMPLE_PATH = "examples/waiting_times.py"
_BASELINE_SCRIPT = (
    "import runpy, sys; from benchmarks.user_models import sample_and_summarise;"
    f"sample_and_summarise(runpy.run_path({_EXAMPLE_PATH!r})['model'], sys.argv[1], {DRAW_COUNT})"
)
_SAMPLERS = ("nutpie", "pymc")


def _print_fastest_baseline_row(label: str, times: list[float]) -> None:
    conjucheck_time, *baseline_times = times
    sampler = _SAMPLERS[int(np.argmin(baseline_times))]
    print_ratio_row(
        label, f"`pm.sample` ({sampler}) and `az.summary`", (conjucheck_time, min(baseline_times))
    )


def main() -> None:
    """Print the minimum time of two rounds, so that the reported round has warm caches."""
    print_ratio_header()
    workloads = (
        build_python_workload("-m", "benchmarks.user_models", mode)
        for mode in ("check", *_SAMPLERS)
    )
    _print_fastest_baseline_row(
        f"`check`, a dozen models, 4 x {DRAW_COUNT} draws, new process",
        measure_best_times(*workloads, repeat_count=2),
    )
    command = build_python_workload(
        "-m", "conjucheck", "check", _EXAMPLE_PATH, "--draws", DRAW_COUNT, "--format", "none"
    )
    baselines = (build_python_workload("-c", _BASELINE_SCRIPT, sampler) for sampler in _SAMPLERS)
    _print_fastest_baseline_row(
        "`conjucheck check`, one model", measure_best_times(command, *baselines, repeat_count=2)
    )
    # The first call is discarded because it can include import time.
    _, *identity_times = (
        measure_seconds(partial(cc.check, *build_model(define_model), sampler=None))
        for define_model in MODEL_DEFINITIONS
    )
    print(
        f"\nThe density identity takes {format_duration(float(np.median(identity_times)))} "
        f"per model (median), and at most {format_duration(max(identity_times))}."
    )
