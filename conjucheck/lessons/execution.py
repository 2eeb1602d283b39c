"""Execution of a lesson's cells, and capture of their output.

Cells run in this process instead of a Jupyter kernel, so that modules are imported once for all
lessons and building the site does not require Jupyter.
"""

import ast
import io
import re
from collections.abc import Iterator
from contextlib import redirect_stdout
from dataclasses import dataclass
from typing import Any
from xml.etree import ElementTree

import matplotlib.style
import pandas as pd
from matplotlib import pyplot

from conjucheck.lessons.figures import render_panels
from conjucheck.lessons.source import Lesson, LessonCell
from conjucheck.reporting.blocks import ReportColumn, ReportTable, SvgImage
from conjucheck.reporting.figure_style import STYLE


@dataclass(frozen=True)
class CellOutput:
    text: str = ""
    html: str = ""
    figures: tuple[tuple[SvgImage, ...], ...] = ()  # the panels of each figure
    table: ReportTable | None = None


def run_lesson(
    lesson: Lesson, *, check_claims: bool = False
) -> list[tuple[LessonCell, CellOutput]]:
    """Return each cell with its output, excluding cells tagged `claim`.

    The `claim` cells are executed only if `check_claims` is True.
    """
    namespace: dict[str, Any] = {"__name__": "__main__"}
    outputs = []
    pyplot.switch_backend("agg")
    with matplotlib.style.context(STYLE):
        for cell_number, cell in enumerate(lesson.cells, 1):
            filename = f"<lesson {lesson.name}, cell {cell_number}>"
            if cell.tag != "claim":
                output = _run_cell(cell.text, filename, namespace) if cell.is_code else CellOutput()
                outputs.append((cell, output))
            elif check_claims:
                _run_cell(cell.text, filename, namespace)
    return outputs


def _run_cell(code: str, filename: str, namespace: dict[str, Any]) -> CellOutput:
    """Execute `code`. As in Jupyter, display a final expression unless a semicolon follows it."""
    tree = ast.parse(code, filename)
    last_statement = tree.body[-1]
    final_expression = None
    if isinstance(last_statement, ast.Expr) and not code.endswith(";"):
        final_expression = ast.Expression(last_statement.value)
        tree.body.pop()
    with redirect_stdout(io.StringIO()) as stdout:
        exec(compile(tree, filename, "exec"), namespace)
        value: Any = final_expression and eval(
            compile(final_expression, filename, "eval"), namespace
        )
        html = value._repr_html_() if hasattr(value, "_repr_html_") else ""
        if value is not None and not html:
            print(repr(value))
    text, figures = stdout.getvalue().rstrip(), tuple(_collect_open_figures())
    if isinstance(value, pd.DataFrame):
        return CellOutput(text, "", figures, _parse_table(html))
    return CellOutput(text, html, figures)


def _parse_table(html: str) -> ReportTable:
    """Return a data frame's table. Its HTML is the source, since that has the rounded values."""
    table = ElementTree.fromstring(re.findall("<table.*</table>", html, re.DOTALL)[0])
    _, *titles = (cell.text or "" for cell in table.iterfind("thead/tr[1]/th"))
    rows = tuple(tuple(cell.text or "" for cell in row) for row in table.iterfind("tbody/tr"))
    index_column = ReportColumn(table.findtext("thead/tr[2]/th") or "Name", "name")
    return ReportTable("", (index_column, *map(ReportColumn, titles)), rows)


def _collect_open_figures() -> Iterator[tuple[SvgImage, ...]]:
    """Yield the panels of each open pyplot figure, and close it."""
    for figure_number in pyplot.get_fignums():
        figure = pyplot.figure(figure_number)
        yield render_panels(figure)
        pyplot.close(figure)
