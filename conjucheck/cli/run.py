"""Check catalogue cases: the closed form against the model, and NUTS against both.

If no case is named, the group `bishop` is run: Bayesian linear regression with N = 1, 2, 10 and
1000 observations. `conjucheck list` shows every case, group and family.
"""

import argparse
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from conjucheck.cli import options
from conjucheck.cli.emit import emit_results

if TYPE_CHECKING:
    from conjucheck.cli.emit import RenderedResult

DEFAULT_GROUP = "bishop"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    case_selection = parser.add_mutually_exclusive_group()
    case_selection.add_argument(
        "cases", nargs="*", default=[], metavar="CASE", help="a case, a group or a family"
    )
    case_selection.add_argument("--all", action="store_true", help="run every case")
    options.add_output_arguments(parser)
    options.add_sampling_arguments(parser)


def execute_command(args: argparse.Namespace) -> int:
    return emit_results(
        args, _generate_results(args), build_argv=lambda result: _build_case_argv(result.case, args)
    )


def _generate_results(args: argparse.Namespace) -> Iterator[RenderedResult]:
    from conjucheck.catalogue import FAMILIES
    from conjucheck.catalogue.runner import select_case_names
    from conjucheck.cli.workers import map_in_processes

    names = [family.name for family in FAMILIES] if args.all else args.cases or [DEFAULT_GROUP]
    run_case = partial(
        _run_and_render, options.get_sampling_options(args), options.get_formats(args)
    )
    yield from map_in_processes(run_case, select_case_names(names))


def _run_and_render(
    sampling_options: dict[str, Any], formats: Sequence[str], case: str
) -> RenderedResult:
    from conjucheck.catalogue.runner import run
    from conjucheck.reporting.writers import render_figures_for_formats

    result = run(case, **sampling_options)
    # Only the netCDF format stores draws, so the parent process does not otherwise need them.
    if "nc" not in formats:
        result = replace(result, draws=None)
    return result, render_figures_for_formats(result, formats)


def _build_case_argv(case: str, args: argparse.Namespace) -> list[str]:
    """Return the command-line arguments that reproduce `case` alone."""
    argv = ["run", case]
    for name, value in options.get_sampling_options(args).items():
        argv += [f"--{name}", "none" if value is None else str(value)]
    return argv
