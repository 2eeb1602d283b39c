"""Fit a conjugate model to a table, and check the closed form against NUTS.

Examples:
  conjucheck fit seedlings.csv --formula "height ~ water + C(soil)" --predict new_trays.csv
  conjucheck fit seedlings.csv --formula "sprouted ~ 1" --family beta-binomial --column trials=sown
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from conjucheck.cli import options
from conjucheck.cli.emit import emit_results
from conjucheck.errors import InputError

if TYPE_CHECKING:
    from conjucheck.result import Result


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_argument = parser.add_argument
    add_argument("data", type=Path, metavar="DATA", help="a .csv, .csv.gz, .xlsx or .parquet table")
    add_argument(
        "--formula",
        required=True,
        help='the model formula, such as "y ~ x + C(group)", or "y ~ 1" with --family',
    )
    add_argument(
        "--family", metavar="F", help="a family from `conjucheck list` (default: linear regression)"
    )
    add_argument(
        "--prior",
        metavar="P",
        help='reference, flat, or hyperparameters such as "mean=0,cov=100,shape=2,scale=1" '
        "(default: a prior that is invariant to the units of the data; the report states it)",
    )
    add_argument(
        "--known",
        metavar="NAME=VALUE,...",
        help="the known parameters of the likelihood, such as sd=2",
    )
    add_argument(
        "--column",
        action="append",
        metavar="PART=COLUMN",
        help="the column to use for PART: weights, trials, exposure, censored or noise_sd",
    )
    add_argument(
        "--predict",
        type=Path,
        metavar="FILE",
        help="compute predictive intervals for the rows of this table",
    )
    add_argument(
        "--draws",
        metavar="FILE",
        help="compare the draws in this file, from any sampler, with the closed form",
    )
    add_argument(
        "--exact-only", action="store_true", help="report the closed form without checking it"
    )
    add_argument(
        "--decimal",
        choices=[".", ","],
        metavar="MARK",
        help="the decimal separator, '.' or ',' (default: inferred from the data)",
    )
    add_argument(
        "--encoding",
        metavar="NAME",
        help="the encoding of a text file that has no byte-order mark (default: utf-8)",
    )
    add_argument(
        "--missing",
        metavar="MARKER,...",
        help="the strings that denote a missing value, in addition to an empty cell "
        "(default: NA, NaN, null, ...)",
    )
    options.add_output_arguments(parser)
    options.add_sampling_arguments(parser, draws_flag="--num-draws")


def execute_command(args: argparse.Namespace) -> int:
    return emit_results(args, _generate_results(args))


def _generate_results(args: argparse.Namespace) -> Iterator[Result]:
    from conjucheck.fitting import fit

    sampling_options = options.get_sampling_options(args)
    if args.draws is not None:
        if "draws" in sampling_options:
            raise InputError(
                "--num-draws cannot be combined with --draws, which reads the draws from a file."
            )
        sampling_options["draws"] = args.draws
    yield fit(
        args.data,
        args.formula,
        family=args.family,
        prior=args.prior,
        known=args.known,
        columns=",".join(args.column) if args.column else None,
        predict=args.predict,
        exact_only=args.exact_only,
        decimal=args.decimal,
        encoding=args.encoding,
        missing=args.missing,
        **sampling_options,
    )
