"""Write lessons on MCMC and conjugacy as an offline site, with a notebook for each.

The code of each lesson is executed, and the site is written to the directory `lessons` under
--out. If no lesson is named, all lessons are written.
"""

import argparse
import json

from conjucheck.cli import exit_codes, options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("names", nargs="*", metavar="NAME", help="a lesson's name or number")
    parser.add_argument(
        "--list", action="store_true", help="list the lessons without writing any file"
    )
    parser.add_argument(
        "--no-solutions", action="store_true", help="omit the solutions of the exercises"
    )
    options.add_directory_argument(parser)
    parser.add_argument("--json", action="store_true", help="print only JSON to standard output")


def execute_command(args: argparse.Namespace) -> int:
    from conjucheck.lessons.source import select_lessons

    lessons = select_lessons(args.names)
    if args.list:
        lines = (f"{lesson.number}  {lesson.name:12}  {lesson.title}" for lesson in lessons)
    else:
        from conjucheck.lessons.site import build_site

        pages = build_site(lessons, args.out / "lessons", include_solutions=not args.no_solutions)
        lines = (f"Wrote {page}" for page in pages)
    for line in lines:
        if not args.json:
            print(line, flush=True)
    if args.json:
        entries = [
            {"name": lesson.name, "title": lesson.title, "stem": lesson.stem} for lesson in lessons
        ]
        print(json.dumps({"schema": 1, "lessons": entries}, indent=2))
    return exit_codes.PASSED
