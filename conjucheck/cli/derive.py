"""Derive the posterior of the PyMC model in a Python file, in symbols.

The file is executed, and `model` is read from it: a PyMC model, or a function that returns one.
Symbols have the names of the model's pm.Data and observed variables.

If there is no closed form, the output names the term that breaks conjugacy and gives the full
conditionals that exist, and the exit code is 3.
"""

import argparse
import sys
from contextlib import redirect_stdout
from pathlib import Path

from conjucheck.cli import exit_codes


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE.py", help="the file that defines `model`")
    parser.add_argument(
        "variable", nargs="?", metavar="VARIABLE", help="derive this variable's full conditional"
    )
    parser.add_argument("--latex", action="store_true", help="print LaTeX instead of text")
    parser.add_argument(
        "--no-steps", dest="steps", action="store_false", help="print only the result"
    )


def execute_command(args: argparse.Namespace) -> int:
    from conjucheck.symbolic.derivation import derive
    from conjucheck.validation.script import load_model

    # Standard output has only the derivation, so that it can be redirected to a LaTeX file.
    with redirect_stdout(sys.stderr), load_model(args.file) as model:
        derivation = derive(model, args.variable)
    print((derivation.to_latex if args.latex else derivation.to_text)(steps=args.steps))
    return exit_codes.PASSED if derivation else exit_codes.INCONCLUSIVE
