"""Rendering of reports as HTML and Markdown."""

import base64
import re
from collections.abc import Sequence
from functools import cache
from typing import Any
from urllib.parse import quote

import jinja2
from markupsafe import Markup, escape

from conjucheck.reporting import report_builder
from conjucheck.reporting.blocks import CodeListing, FigureGroup, FormulaList, Paragraph, Report
from conjucheck.reporting.escaping import escape_control_characters, escape_markdown
from conjucheck.reporting.mathml import render_mathml
from conjucheck.result_records import ResultRecord

_NEGATIVE_EXPONENT_PATTERN = re.compile(r"(?<![\w.])\d{1,3}(?:\.\d{1,17})?e-\d{1,3}\b")


def _wrap_exponents(text: str) -> Markup:
    """Escape `text`, and prevent a line break after the minus sign of a number such as 4e-05."""
    html = str(escape(escape_control_characters(text, keep_newlines=True)))
    return Markup(_NEGATIVE_EXPONENT_PATTERN.sub(r'<span class="exponent">\g<0></span>', html))


def encode_data_url(svg: bytes) -> str:
    return "data:image/svg+xml;base64," + base64.b64encode(svg).decode()


def _format_code_block(lines: Sequence[str], language: str = "text") -> str:
    text = escape_control_characters("\n".join(lines), keep_newlines=True)
    fence = "`" * max([3, *(len(backticks) + 1 for backticks in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"


def _escape_template_value(value: Any) -> Any:
    """Escape control characters in a template expression. `Markup` is trusted and not changed."""
    is_text = isinstance(value, str) and not isinstance(value, Markup)
    return escape_control_characters(value, keep_newlines=True) if is_text else value


@cache
def get_template_environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("conjucheck.reporting"),
        autoescape=jinja2.select_autoescape(["html"]),
        undefined=jinja2.StrictUndefined,
        finalize=_escape_template_value,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(
        encode_data_url=encode_data_url,
        escape_markdown=escape_markdown,
        format_code_block=_format_code_block,
        render_mathml=render_mathml,
        wrap_exponents=_wrap_exponents,
    )
    environment.tests.update(
        code_listing=lambda block: isinstance(block, CodeListing),
        figure_group=lambda block: isinstance(block, FigureGroup),
        formula_list=lambda block: isinstance(block, FormulaList),
        paragraph=lambda block: isinstance(block, Paragraph),
    )
    return environment


def render_html(report: Report, appended_reports: Sequence[Report] = ()) -> str:
    """Return a self-contained page. `appended_reports` get the anchors result-0, result-1, ..."""
    template = get_template_environment().get_template("page.html")
    return template.render(report=report, appended_reports=appended_reports)


def add_index_link(page: str, url: str) -> str:
    """Return a rendered report with a link to the index, whose extension gives the format."""
    if url.endswith(".html"):
        anchor = '<main class="conjucheck">\n'
        link = f'<nav class="index-link" aria-label="Index"><a href="{url}">All results</a></nav>\n'
    else:
        anchor, link = "\n", f"\n[All results]({url})\n"
    return page if anchor + link in page else page.replace(anchor, anchor + link, 1)


def render_markdown(report: Report, figure_directory: str) -> str:
    template = get_template_environment().get_template("page.md")
    return template.render(report=report, figure_directory=quote(figure_directory))


def to_notebook_html(result: ResultRecord) -> str:
    """Return a compact HTML fragment without figures. Its CSS is scoped to the fragment."""
    template = get_template_environment().get_template("notebook.html")
    return template.render(report=report_builder.build_summary_report(result))
