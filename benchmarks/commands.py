"""Time of the commands that run no sampler."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.measurement import (
    build_python_workload,
    format_duration,
    measure_best_times,
    print_ratio_header,
    print_ratio_row,
)

_FORMULA = "y ~ a + b + c + C(group)"
_BASELINE_SCRIPT = (
    "import sys, pandas, statsmodels.formula.api as sm;"
    "print(sm.ols(sys.argv[2], pandas.read_csv(sys.argv[1])).fit().summary())"
)


def _write_table(path: Path, row_count: int) -> None:
    rng = np.random.default_rng()
    table = pd.DataFrame(rng.normal(size=(row_count, 3)), columns=list("abc"))
    table["group"] = rng.choice(["north", "south", "east", "west"], row_count)
    table["y"] = 1 + table.a - 2 * table.b + rng.normal(size=row_count)
    table.to_csv(path, index=False, float_format="%.8g")


def main() -> None:
    print_ratio_header()
    with tempfile.TemporaryDirectory() as directory:
        for row_count in (10**6, 10**3):
            _write_table(path := Path(directory, "table.csv"), row_count)
            fit_arguments = ("-m", "conjucheck", "fit", path, "--formula", _FORMULA, "--exact-only")
            *conjucheck_times, baseline_time = measure_best_times(
                build_python_workload(*fit_arguments, "--out", directory),
                build_python_workload(*fit_arguments, "--format", "none"),
                build_python_workload("-c", _BASELINE_SCRIPT, path, _FORMULA),
            )
            for conjucheck_time, output_mode in zip(
                conjucheck_times, ("with its report", "printing only"), strict=True
            ):
                label = f"`fit --exact-only`, {row_count:,} rows, {output_mode}"
                print_ratio_row(label, "pandas and statsmodels", (conjucheck_time, baseline_time))
    times = measure_best_times(
        build_python_workload("-m", "conjucheck", "--help"),
        build_python_workload("-m", "conjucheck", "list"),
    )
    print("\n`--help` takes {}, and `list` {}.".format(*map(format_duration, times)))
