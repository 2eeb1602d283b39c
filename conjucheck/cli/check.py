"""Check the derivation in a Python file against its model.

The file is executed, and these variables are read from it:

  model         a PyMC model, FunctionModel or NumPyroModel, or a function that returns one
  posterior     the closed-form posterior; predictive, new_data, updated, log_evidence and
                labels are optional, and are passed to `conjucheck.check`; if posterior is None,
                NUTS is tested against the model alone
  marginals     marginal distributions or moments; log_evidence may also stand alone
  draws_from    draws to test, or a function of (number of draws, seed); needs no posterior
  updates       the updates of a variational approximation; initial and elbo are optional
  conditionals  the full conditional distributions of a Gibbs sampler
  step          one transition of a sampler, step(state, rng) -> state
  inputs        the inputs of a sweep; model and posterior are then functions of these inputs
  sequential    a dict of arguments for `conjucheck.check_sequential`

A file that defines only `model` is an error. If the model is conjugate, the error message gives
its closed-form posterior.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from conjucheck.cli import options
from conjucheck.cli.emit import emit_results

if TYPE_CHECKING:
    from conjucheck.result import Result


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE.py", help="the Python file to check")
    options.add_output_arguments(parser)
    options.add_sampling_arguments(parser)


def execute_command(args: argparse.Namespace) -> int:
    return emit_results(args, _generate_results(args))


def _generate_results(args: argparse.Namespace) -> Iterator[Result]:
    from conjucheck.validation.script import check_file

    yield from check_file(args.file, options.get_sampling_options(args))
