"""Simulation-based calibration, against simuk. Times are for one replicate."""

import logging
import tempfile
from contextlib import redirect_stderr
from io import StringIO

import pymc as pm
import simuk

from benchmarks.measurement import (
    build_python_workload,
    measure_seconds,
    print_ratio_header,
    print_ratio_row,
)
from benchmarks.user_models import build_model, define_exponential, define_regression

_CONJUCHECK_SCRIPT = """
import conjucheck as cc; from benchmarks.user_models import *
cc.assert_passes(cc.sbc(build_model({})[0], replicates=1000))
"""
_SIMUK_REPLICATE_COUNT = 10
_SIMUK_SETTINGS: dict[str, dict[str, object]] = {
    "simuk, at its defaults": {},
    "simuk, one chain as short as ours": {"draws": 600, "tune": 300, "chains": 1},
}


def _measure_simuk_replicate(model: pm.Model, settings: dict[str, object]) -> float:
    """Return simuk's seconds per replicate, with warm caches and excluding import time."""
    options = {"nuts_sampler": "pymc", **settings}  # nutpie would recompile for each replicate
    logging.getLogger("pymc").setLevel(logging.CRITICAL)
    with redirect_stderr(StringIO()):
        simuk.SBC(model, 2, sample_kwargs=options).run_simulations()
        simuk_calibration = simuk.SBC(model, _SIMUK_REPLICATE_COUNT, sample_kwargs=options)
        return measure_seconds(simuk_calibration.run_simulations) / _SIMUK_REPLICATE_COUNT


def main() -> None:
    print_ratio_header()
    for model_name, define_model in {
        "exponential waits": define_exponential,
        "a straight line": define_regression,
    }.items():
        with tempfile.TemporaryDirectory() as cache_directory:
            workload = build_python_workload(
                "-c",
                _CONJUCHECK_SCRIPT.format(define_model.__name__),
                env={"CONJUCHECK_CACHE": cache_directory},
            )
            conjucheck_times = {
                cache_state: measure_seconds(workload) / 1000 for cache_state in ("empty", "warm")
            }
        for baseline, settings in _SIMUK_SETTINGS.items():
            baseline_time = _measure_simuk_replicate(build_model(define_model)[0], settings)
            for cache_state, conjucheck_time in conjucheck_times.items():
                print_ratio_row(
                    f"`sbc` of {model_name}, {cache_state} cache",
                    baseline,
                    (conjucheck_time, baseline_time),
                )
