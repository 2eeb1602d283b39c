"""Run simulation-based calibration of NUTS, or of the closed form, on a catalogue case.

Each replicate draws parameters from the prior and data from the likelihood, fits the model to
those data, and ranks the true parameter values among the posterior draws. If the posterior is
correct, the ranks are uniform. To resume an interrupted run, repeat the same command.
"""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from conjucheck.cli import options
from conjucheck.cli.emit import emit_results

if TYPE_CHECKING:
    from conjucheck.result import Result


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_argument = parser.add_argument
    add_argument("case", metavar="CASE", help="a case with a proper prior")
    add_argument(
        "--replicates",
        type=options.build_integer_parser(1),
        default=1000,
        metavar="N",
        help="the number of simulated data sets (default: 1000)",
    )
    add_argument(
        "--closed-form", action="store_true", help="calibrate the closed form instead of NUTS"
    )
    add_argument(
        "--checkpoint",
        type=Path,
        metavar="FILE",
        help="save progress to this file, and keep it afterwards "
        "(default: a file in --out that is deleted when the run finishes)",
    )
    options.add_output_arguments(parser)


def execute_command(args: argparse.Namespace) -> int:
    return emit_results(args, _generate_results(args))


def _generate_results(args: argparse.Namespace) -> Iterator[Result]:
    from conjucheck.catalogue.runner import find_case

    case = find_case(args.case)[1].name

    from conjucheck.catalogue.sbc import sbc
    from conjucheck.validation.calibration.rank_histogram import load_checkpoint

    has_seed = options.has_seed_argument(args.argv)
    name_parts = [
        case,
        "exact" if args.closed_form else "nuts",
        args.replicates,
        *[args.seed] * has_seed,
    ]
    checkpoint = args.checkpoint or args.out / f"sbc-{'-'.join(map(str, name_parts))}.checkpoint"
    if (saved_progress := load_checkpoint(checkpoint)) is not None:
        args.seed = args.seed if has_seed else saved_progress.seed
        print(
            f"Resuming from {checkpoint}, after {saved_progress.replicate_count:,} replicates",
            file=sys.stderr,
        )
    yield sbc(
        case,
        closed_form=args.closed_form,
        replicates=args.replicates,
        seed=args.seed,
        checkpoint=checkpoint,
    )
    if args.checkpoint is None:
        checkpoint.unlink(missing_ok=True)
