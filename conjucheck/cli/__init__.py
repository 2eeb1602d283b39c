"""The `conjucheck` command.

Each subcommand is a module of the same name. The module's docstring is its help text,
`add_arguments(parser)` defines its arguments, and `execute_command(args)` returns the exit code.
All of them are imported to build the help, so each defers slow imports to its functions.
"""

import argparse
import os
import sys
import traceback
from collections.abc import Sequence
from importlib import import_module
from typing import Any, NoReturn

import conjucheck
from conjucheck.cli import exit_codes
from conjucheck.errors import InputError
from conjucheck.reporting import escape_control_characters

COMMANDS = (
    "list",
    "run",
    "check",
    "derive",
    "fit",
    "sbc",
    "lesson",
)


class _ArgumentParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see `{self.prog} --help`)")


class _VersionAction(argparse.Action):
    """Like argparse's "version" action, but reads the package metadata only when it is called."""

    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> NoReturn:
        from importlib.metadata import version

        print(f"conjucheck {version('conjucheck')}")
        parser.exit()


def build_parser() -> argparse.ArgumentParser:
    parser = _ArgumentParser(
        prog="conjucheck", description=conjucheck.__doc__, epilog=exit_codes.__doc__
    )
    parser.add_argument(
        "--version", action=_VersionAction, nargs=0, help="show the version and exit"
    )
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in COMMANDS:
        module = import_module(f"conjucheck.cli.{name}")
        description = module.__doc__ or ""
        subparser = subparsers.add_parser(
            name,
            help=description.partition("\n")[0],
            description=description,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        module.add_arguments(subparser)
        subparser.set_defaults(execute_command=module.execute_command)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = tuple(sys.argv[1:] if argv is None else argv)
    try:
        args = build_parser().parse_args(arguments or ["--help"])
        args.argv = arguments
        exit_code: int = args.execute_command(args)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader closed the pipe, as `head` does. Redirect stdout, or the flush at exit raises
        # too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return exit_codes.BROKEN_PIPE
    except (InputError, OSError) as error:
        print(
            f"conjucheck: error: {escape_control_characters(str(error), keep_newlines=True)}",
            file=sys.stderr,
        )
        return exit_codes.INVALID_INPUT
    except KeyboardInterrupt:
        print("conjucheck: interrupted", file=sys.stderr)
        return exit_codes.INTERRUPTED
    except Exception:
        # Python exits with code 1 on an uncaught exception, but 1 is the code of a failed check.
        traceback.print_exc()
        return exit_codes.INTERNAL_ERROR
    return exit_code
