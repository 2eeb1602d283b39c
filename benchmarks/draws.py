"""Time of `compare`, through the API and through pytest."""

import tempfile
from functools import partial
from pathlib import Path

import arviz as az
import numpy as np
import xarray as xr

import conjucheck as cc
from benchmarks.measurement import (
    build_python_workload,
    format_duration,
    measure_best_times,
    print_ratio_header,
    print_ratio_row,
)

_TEST_TEMPLATE = """
import numpy as np, pytest, {imports}

@pytest.mark.parametrize("seed", range({test_count}))
def test_draws_match_normal(seed):
    draws = np.random.default_rng(seed).normal(size=(4, 1000, {parameter_count}))
    {assertion}
"""
_CONJUCHECK_FIELDS = {
    "imports": "conjucheck as cc",
    "assertion": "cc.assert_matches(draws, {'x': cc.Normal(mean=0 * draws[0, 0], sd=1)})",
}
_BASELINE_FIELDS = {
    "imports": "arviz as az, xarray as xr",
    "assertion": "s = az.summary(xr.Dataset({'x': (('chain', 'draw', 'k'), draws)}), "
    "round_to='none'); assert (s['mean'].abs() < 5 * s['mcse_mean']).all()",
}


def generate_comparison_inputs(
    parameter_count: int, chain_length: int = 1000
) -> tuple[xr.Dataset, dict[str, cc.Normal]]:
    values = np.random.default_rng().standard_normal((4, chain_length, parameter_count))
    exact = {"x": cc.Normal(mean=np.zeros(parameter_count), sd=1)}
    return xr.Dataset({"x": (("chain", "draw", "k"), values)}), exact


def main() -> None:
    print_ratio_header()
    for parameter_count in (1000, 10):
        draws, exact = generate_comparison_inputs(parameter_count)
        times = measure_best_times(
            partial(cc.compare, draws, exact), partial(az.summary, draws), repeat_count=3
        )
        label = f"`compare`, {parameter_count} parameters, 4 x 1000 draws"
        print_ratio_row(label, "`az.summary`", times)
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        build_pytest_workload = partial(build_python_workload, "-m", "pytest", "-q", cwd=directory)
        for test_count, parameter_count in ((5, 1000), (100, 20), (1, 20)):
            for file_name, fields in {
                "test_conjucheck.py": _CONJUCHECK_FIELDS,
                "test_baseline.py": _BASELINE_FIELDS,
            }.items():
                source = _TEST_TEMPLATE.format(
                    test_count=test_count, parameter_count=parameter_count, **fields
                )
                (directory / file_name).write_text(source)
            times = measure_best_times(
                build_pytest_workload("test_conjucheck.py"),
                build_pytest_workload("test_baseline.py", "-p", "no:conjucheck"),
                repeat_count=3,
            )
            print_ratio_row(
                f"pytest, {test_count} x {parameter_count} parameters",
                "asserting on `az.summary`",
                times,
            )
        (directory / "test_without_plugin.py").write_text("def test_without_plugin(): pass")
        enabled_time, disabled_time = measure_best_times(
            build_pytest_workload("test_without_plugin.py"),
            build_pytest_workload("test_without_plugin.py", "-p", "no:conjucheck"),
            repeat_count=15,
        )
    overhead = format_duration(enabled_time - disabled_time)
    print(f"\nThe plugin adds {overhead} to a run that does not use it.")
