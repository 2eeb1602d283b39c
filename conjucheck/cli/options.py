"""Options that several commands share."""

import argparse
import random
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from conjucheck.reporting import FORMATS

DEFAULT_FORMATS = ("html", "json")


def build_integer_parser(minimum: int) -> Callable[[str], int]:
    """Return an argparse `type` function that accepts an integer >= `minimum`."""

    def parse_integer(text: str) -> int:
        if not text.isdecimal() or int(text) < minimum:
            raise argparse.ArgumentTypeError(f"must be an integer >= {minimum}; got {text!r}")
        return int(text)

    return parse_integer


def _parse_formats(text: str) -> list[str]:
    if text == "none":
        return []
    names = text.split(",")
    for name in names:
        if name not in FORMATS:
            raise argparse.ArgumentTypeError(
                f"must be one of {', '.join(FORMATS)} or none; got {name!r}"
            )
    return names


def add_directory_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("reports"),
        metavar="DIR",
        help="the output directory (default: reports)",
    )


def add_output_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments that `emit_results` reads: --out, --format, --json and --seed.

    `args.seed` is always an integer: it is generated at random if --seed is absent.
    """
    add_directory_argument(parser)
    parser.add_argument(
        "--format",
        dest="formats",
        type=_parse_formats,
        action="extend",
        metavar="LIST",
        help=f"a comma-separated list of the file formats to write: {', '.join(FORMATS)}; or none "
        f"(default: {','.join(DEFAULT_FORMATS)})",
    )
    parser.add_argument("--json", action="store_true", help="print only JSON to standard output")
    parser.add_argument(
        "--seed",
        type=build_integer_parser(0),
        default=random.SystemRandom().randrange(10**9),
        metavar="N",
        help="the random seed (default: generated at random, and stated in the report)",
    )


def has_seed_argument(argv: Sequence[str]) -> bool:
    return any(argument.partition("=")[0] == "--seed" for argument in argv)


def get_formats(args: argparse.Namespace) -> Sequence[str]:
    return DEFAULT_FORMATS if args.formats is None else args.formats


def add_sampling_arguments(parser: argparse.ArgumentParser, *, draws_flag: str = "--draws") -> None:
    """Add the arguments that `get_sampling_options` reads.

    A command in which --draws names a file passes a different `draws_flag`.
    """
    parser.add_argument(
        "--sampler",
        metavar="NAME",
        help="nutpie, pymc, numpyro, blackjax, metropolis or advi; or none, to compare the "
        "closed form with the model's density without sampling (default: nutpie if it is "
        "installed, otherwise pymc)",
    )
    parser.add_argument(
        "--chains",
        type=build_integer_parser(1),
        metavar="N",
        help="the number of chains (default: 4)",
    )
    parser.add_argument(
        draws_flag,
        dest="draw_count",
        type=build_integer_parser(1),
        metavar="N",
        help="the number of draws per chain (default: enough to reach the default resolution)",
    )


def get_sampling_options(args: argparse.Namespace) -> dict[str, Any]:
    """Return keyword arguments for `check`: the seed, and each sampling option that is set."""
    values = {"sampler": args.sampler, "chains": args.chains, "draws": args.draw_count}
    keywords = {name: value for name, value in values.items() if value is not None}
    if args.sampler == "none":
        keywords["sampler"] = None
    return {**keywords, "seed": args.seed}
