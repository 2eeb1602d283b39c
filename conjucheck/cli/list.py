"""List the catalogue: every family, with its cases and groups."""

import argparse
import json
from collections.abc import Sequence
from typing import TYPE_CHECKING

from conjucheck.cli import exit_codes

if TYPE_CHECKING:
    from conjucheck.catalogue.records import Family


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the catalogue as JSON")


def execute_command(args: argparse.Namespace) -> int:
    from conjucheck.catalogue import FAMILIES

    print(_format_json(FAMILIES) if args.json else _format_text(FAMILIES))
    return exit_codes.PASSED


def _collect_groups(families: Sequence[Family]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for family in families:
        for case in family.cases:
            if case.group:
                groups.setdefault(case.group, []).append(case.name)
    return groups


def _format_text(families: Sequence[Family]) -> str:
    case_names = [case.name for family in families for case in family.cases]
    width = max(map(len, case_names), default=0)
    lines = []
    for family in families:
        lines.append(f"{family.name}: {family.title}")
        lines += [f"  {case.name:{width}}  {case.summary}" for case in family.cases]
        lines.append("")
    lines += [
        f"Group {name}: {', '.join(cases)}" for name, cases in _collect_groups(families).items()
    ]
    lines.append(
        f"{len(case_names)} cases in {len(families)} families. "
        "`conjucheck run NAME` accepts a case, a group or a family."
    )
    return "\n".join(lines)


def _format_json(families: Sequence[Family]) -> str:
    entries = [
        {
            "name": family.name,
            "title": family.title,
            "prior": family.prior,
            "likelihood": family.likelihood,
            "citation": family.citation,
            "cases": [{"name": case.name, "summary": case.summary} for case in family.cases],
        }
        for family in families
    ]
    return json.dumps(
        {"schema": 1, "families": entries, "groups": _collect_groups(families)}, indent=2
    )
