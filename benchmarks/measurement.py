"""Time and memory measurement, and Markdown table output."""

import os
import subprocess
import sys
import time
import tracemalloc
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

ROOT = Path(__file__).parents[1]
Workload = Callable[[], object]


def measure_seconds(workload: Workload) -> float:
    start_time = time.perf_counter()
    workload()
    return time.perf_counter() - start_time


def measure_best_times(*workloads: Workload, repeat_count: int = 5) -> list[float]:
    """Return each workload's minimum time. Runs are interleaved to equalise background load."""
    rounds = [[measure_seconds(workload) for workload in workloads] for _ in range(repeat_count)]
    return [min(times) for times in zip(*rounds, strict=True)]


def measure_peak_megabytes(workload: Workload) -> float:
    """Return the peak memory that Python and NumPy allocate during `workload`."""
    tracemalloc.start()
    try:
        workload()
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


def build_python_workload(
    *arguments: object, env: Mapping[str, str] | None = None, cwd: Path = ROOT
) -> Workload:
    """Return a workload that runs Python in a subprocess and raises on a nonzero exit code."""

    def run_process() -> None:
        command = [sys.executable, *map(str, arguments)]
        process = subprocess.run(
            command, env={**os.environ, **(env or {})}, cwd=cwd, capture_output=True, text=True
        )
        if process.returncode:
            raise RuntimeError(
                f"{command} exited with code {process.returncode}:\n"
                f"{process.stdout[-2000:]}{process.stderr[-2000:]}"
            )

    return run_process


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*column_names: str) -> None:
    print_row(*column_names)
    print("|---" * len(column_names) + "|")


def format_duration(elapsed_seconds: float) -> str:
    return (
        f"{1000 * elapsed_seconds:.3g} ms"
        if elapsed_seconds < 0.9995
        else f"{elapsed_seconds:.3g} s"
    )


def print_ratio_header() -> None:
    print_header("Work", "conjucheck", "Baseline", "Baseline time", "Ratio")


def print_ratio_row(label: str, baseline: str, times: Sequence[float]) -> None:
    conjucheck_time, baseline_time = times
    print_row(
        label,
        format_duration(conjucheck_time),
        baseline,
        format_duration(baseline_time),
        f"{baseline_time / conjucheck_time:.3g}x",
    )
