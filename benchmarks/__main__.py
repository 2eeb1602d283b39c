"""Compare conjucheck with baselines and print Markdown tables. Run on an idle machine."""

import argparse
import platform
import re
from importlib import import_module, metadata
from pathlib import Path

from conjucheck.parallel import get_core_count

# Each name is a module that defines `main()`.
DEFAULT_BENCHMARKS = ("exact", "draws", "commands", "checks", "sbc")
OPTIONAL_BENCHMARKS = (
    "catalogue",
    "growth",
    "calibration",
    "published",
    "identification",
    "symbolic",
    "variational",
    "model_references",
    "model_error_rates",
)


def _get_processor_name() -> str:
    cpuinfo_path = Path("/proc/cpuinfo")
    match = cpuinfo_path.exists() and re.search(r"model name\s*: (.*)", cpuinfo_path.read_text())
    return match[1] if match else platform.processor()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "names",
        nargs="*",
        metavar="NAME",
        help=f"default: {', '.join(DEFAULT_BENCHMARKS)}; "
        f"also available: {', '.join(OPTIONAL_BENCHMARKS)}, or all",
    )
    names = parser.parse_args().names or DEFAULT_BENCHMARKS
    names = (*DEFAULT_BENCHMARKS, *OPTIONAL_BENCHMARKS) if names == ["all"] else names
    for name in set(names) - {*DEFAULT_BENCHMARKS, *OPTIONAL_BENCHMARKS}:
        parser.error(f"NAME must be a benchmark listed by --help; got {name!r}.")
    versions = (f"{name} {metadata.version(name)}" for name in ("pymc", "nutpie", "numpy"))
    print(
        f"{_get_processor_name()}, {get_core_count()} cores; Python {platform.python_version()}",
        end=", ",
    )
    print(*versions, sep=", ")
    for name in names:
        print(f"\n## {name}\n", flush=True)
        import_module(f"benchmarks.{name}").main()


if __name__ == "__main__":
    main()
