"""The output of every command that produces results: text, report files and exit code."""

import argparse
import os
import shlex
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, redirect_stdout
from dataclasses import replace
from typing import TYPE_CHECKING

from conjucheck import reporting
from conjucheck.cli import exit_codes, options

if TYPE_CHECKING:
    from conjucheck.reporting.figure_selection import FigureGroups
    from conjucheck.result import Result

    RenderedResult = tuple[
        Result, FigureGroups
    ]  # a result and the figures that a worker rendered for it


def emit_results(
    args: argparse.Namespace,
    results: Iterable[Result | RenderedResult],
    *,
    build_argv: Callable[[Result], Sequence[str]] | None = None,
) -> int:
    """Print and save each result as it is produced, and return the exit code.

    `results` should be a generator that does all of the work, including loading the user's files.
    It then starts only after the output directory is known to be writable, and anything that it
    prints is excluded from `--json` output. `build_argv` returns the command-line arguments that
    reproduce one result; by default they are `args.argv`.
    """
    output_directory = reporting.ReportDirectory(args.out, options.get_formats(args))
    finished_results: list[Result] = []
    is_complete = False
    try:
        with _redirect_stdout_to_stderr() if args.json else nullcontext():
            for item in results:
                result, figures = item if isinstance(item, tuple) else (item, None)
                result = _attach_command(
                    result, build_argv(result) if build_argv else args.argv, args.seed
                )
                # The draws are discarded once saved, so that memory use does not grow with each
                # case.
                finished_results.append(replace(result, draws=None))
                paths = output_directory.add_result(result, figures)
                _print_unless_json(
                    args, reporting.to_text(result), *(f"Wrote {path}" for path in paths), ""
                )
        is_complete = True
    finally:
        # Write the overview of the finished cases even after KeyboardInterrupt or an error.
        if len(finished_results) > 1:
            paths = output_directory.write_overview()
            _print_unless_json(
                args,
                reporting.overview_text(finished_results),
                *(f"Wrote {path}" for path in paths),
            )
        if args.json and (is_complete or finished_results):
            print(reporting.to_json(finished_results, exhibits=False))
    return exit_codes.get_exit_code(result.verdict for result in finished_results)


def _print_unless_json(args: argparse.Namespace, *paragraphs: str) -> None:
    if not args.json:
        print(
            reporting.escape_control_characters("\n".join(paragraphs), keep_newlines=True),
            flush=True,
        )


def _attach_command(result: Result, argv: Sequence[str], seed: int) -> Result:
    has_seed = options.has_seed_argument(argv)
    # Every argument after "--" is positional, so --seed is inserted before it.
    insertion_index = argv.index("--") if "--" in argv else len(argv)
    seed_arguments = () if has_seed or result.verdict is None else ("--seed", str(seed))
    command = shlex.join(
        ["conjucheck", *argv[:insertion_index], *seed_arguments, *argv[insertion_index:]]
    )
    return replace(result, provenance=replace(result.provenance, command=command))


@contextmanager
def _redirect_stdout_to_stderr() -> Iterator[None]:
    """Redirect `sys.stdout` and file descriptor 1, which compiled code and subprocesses use."""
    original_stdout = sys.stdout
    original_stdout.flush()
    saved_descriptor = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        original_stdout.flush()
        os.dup2(saved_descriptor, 1)
        os.close(saved_descriptor)
