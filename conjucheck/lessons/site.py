"""Generation of the offline site: a page and a notebook for each lesson, and an index."""

import base64
import re
from collections.abc import Iterator, Sequence
from functools import cache
from importlib.metadata import version
from pathlib import Path

import jinja2
from markdown_it import MarkdownIt
from markupsafe import Markup
from mdit_py_plugins.dollarmath import dollarmath_plugin
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import PythonLexer

from conjucheck.atomic_write import write_atomically
from conjucheck.lessons import execution
from conjucheck.lessons.source import Lesson, to_notebook
from conjucheck.reporting import check_writable, renderers
from conjucheck.reporting.mathml import render_mathml
from conjucheck.samplers.registry import DEFAULT_SAMPLER


def build_site(
    lessons: Sequence[Lesson],
    output_directory: Path,
    *,
    include_solutions: bool = True,
    check_claims: bool = False,
) -> Iterator[Path]:
    """Run each lesson and write its files. Yield the path of each page, and then of the index."""
    check_writable(output_directory)
    common_context = {
        "lessons": lessons,
        "versions": {name: version(name) for name in ("conjucheck", "pymc", DEFAULT_SAMPLER)},
    }
    for lesson in lessons:
        cell_outputs = [
            (cell, output)
            for cell, output in execution.run_lesson(lesson, check_claims=check_claims)
            if include_solutions or cell.tag != "solution"
        ]
        write_atomically(output_directory / f"{lesson.stem}.ipynb", to_notebook(lesson))
        yield _write_page(
            output_directory / f"{lesson.stem}.html",
            "lesson.html",
            lesson=lesson,
            cell_outputs=cell_outputs,
            **common_context,
        )
    yield _write_page(output_directory / "index.html", "contents.html", **common_context)


def _write_page(path: Path, template_name: str, **context: object) -> Path:
    write_atomically(path, _get_template_environment().get_template(template_name).render(context))
    return path


@cache
def _get_template_environment() -> jinja2.Environment:
    """Return the Jinja environment of `reporting`, extended with lesson templates and filters."""
    report_environment = renderers.get_template_environment()
    assert report_environment.loader is not None
    loaders = [jinja2.PackageLoader("conjucheck.lessons"), report_environment.loader]
    environment = report_environment.overlay(loader=jinja2.ChoiceLoader(loaders))
    markdown_parser = MarkdownIt("js-default").use(
        dollarmath_plugin,
        renderer=lambda tex, options: str(render_mathml(tex, display=options["display_mode"])),
    )
    code_formatter = HtmlFormatter(nobackground=True)
    environment.filters = {
        **report_environment.filters,
        "render_markdown": lambda text: Markup(markdown_parser.render(text)),
        "highlight_python": lambda code: Markup(highlight(code, PythonLexer(), code_formatter)),
        "encode_notebook_url": _encode_notebook_url,
        "split_at_last_heading": _split_at_last_heading,
    }
    return environment


def _encode_notebook_url(lesson: Lesson) -> str:
    """Return a data URL, because browsers ignore `download` on a link to a local file."""
    content = base64.b64encode(to_notebook(lesson).encode()).decode()
    return f"data:application/x-ipynb+json;base64,{content}"


def _split_at_last_heading(text: str) -> tuple[str, str]:
    """Return the Markdown through its last heading, which spans both columns, and the rest."""
    end = max((match.end() for match in re.finditer("^#+ .*", text, re.MULTILINE)), default=0)
    return text[:end], text[end:]
