"""The entry point of the `conjucheck` command."""

import sys

from conjucheck.cli import main
from conjucheck.cli.garbage_collection import reduce_garbage_collection


def run() -> None:
    reduce_garbage_collection()
    sys.exit(main())


if __name__ == "__main__":
    run()
