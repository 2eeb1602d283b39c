"""Time of `run --all`, against a `pm.sample` loop with the same models and draw counts."""

import json
import sys
import tempfile
from pathlib import Path

from benchmarks.measurement import (
    build_python_workload,
    measure_seconds,
    print_ratio_header,
    print_ratio_row,
)


def _run_baseline(report_directory: Path) -> None:
    """Sample each case once, without retries, with the draw count of its last reported attempt."""
    from benchmarks.user_models import sample_and_summarise
    from conjucheck.catalogue.runner import find_case

    for path in report_directory.glob("*.json"):
        (result,) = json.loads(path.read_bytes())["results"]
        if result["attempts"]:
            model = find_case(result["case"])[1].problem().build_model()
            sample_and_summarise(model, "nutpie", result["attempts"][-1]["draws"])


def main() -> None:
    print_ratio_header()
    with tempfile.TemporaryDirectory() as directory:
        report_directory = Path(directory, "reports")
        arguments = ("-m", "conjucheck", "run", "--all", "--out", report_directory)
        conjucheck_env = {
            "CONJUCHECK_CACHE": f"{directory}/ours",
            "PYTENSOR_FLAGS": f"base_compiledir={directory}/a",
        }
        baseline_env = {"PYTENSOR_FLAGS": f"base_compiledir={directory}/b"}
        baseline = "`pm.sample` (nutpie) and `az.summary`"
        for cache_state in ("cold", "warm"):
            times = (
                measure_seconds(build_python_workload(*arguments, env=conjucheck_env)),
                measure_seconds(
                    build_python_workload(
                        "-m", "benchmarks.catalogue", report_directory, env=baseline_env
                    )
                ),
            )
            print_ratio_row(f"`run --all`, with every report, {cache_state}", baseline, times)
        json_only_time = measure_seconds(
            build_python_workload(*arguments, "--format", "json", env=conjucheck_env)
        )
        print_ratio_row("`run --all --format json`, warm", baseline, (json_only_time, times[1]))


if __name__ == "__main__":
    _run_baseline(Path(sys.argv[1]))
