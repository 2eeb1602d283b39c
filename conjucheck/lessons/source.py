"""Parsing of lesson sources, and conversion to notebooks.

A source is Jupytext Markdown. It starts with a title and a one-paragraph summary. Its code cells
may have one of these tags:

- `beside`: displayed next to the preceding text
- `figure`: plotting code, collapsed on the page
- `exercise`: incorrect code for the student to correct
- `solution`: collapsed on the page, and omitted from the notebook
- `claim`: assertions that the outputs match the text; never displayed, and run only by the tests
"""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files

import jupytext
import nbformat
from nbformat import v4

from conjucheck.errors import InputError

_KERNEL_SPEC = {"name": "python3", "display_name": "Python 3", "language": "python"}


@dataclass(frozen=True)
class LessonCell:
    text: str
    is_code: bool
    tag: str = ""


@dataclass(frozen=True)
class Lesson:
    number: int
    name: str
    title: str
    summary: str
    cells: tuple[LessonCell, ...]

    @property
    def stem(self) -> str:
        return f"{self.number}-{self.name}"


def parse_lesson(stem: str, text: str) -> Lesson:
    cells = tuple(
        LessonCell(cell.source, cell.cell_type == "code", *cell.metadata.get("tags", ()))
        for cell in jupytext.reads(text, fmt="md").cells
    )
    title, summary, *_ = cells[0].text.split("\n\n")
    number, _, name = stem.partition("-")
    return Lesson(int(number), name, title.removeprefix("# "), " ".join(summary.split()), cells)


def load_lessons() -> list[Lesson]:
    sources = files("conjucheck.lessons").joinpath("sources").iterdir()
    return [
        parse_lesson(source.name.removesuffix(".md"), source.read_text(encoding="utf-8"))
        for source in sorted(sources, key=lambda source: source.name)
        if source.name.endswith(".md")
    ]


def select_lessons(names: Sequence[str]) -> list[Lesson]:
    """Return the lessons with these names or numbers in course order, or all if there are none."""
    lessons = load_lessons()
    lessons_by_key = {
        key: lesson for lesson in lessons for key in (str(lesson.number), lesson.name, lesson.stem)
    }
    for name in names:
        if name not in lessons_by_key:
            choices = ", ".join(f"{lesson.name} ({lesson.number})" for lesson in lessons)
            raise InputError(f"There is no lesson {name!r}. The available lessons are {choices}.")
    selected_lessons = [lessons_by_key[name] for name in names]
    return [lesson for lesson in lessons if lesson in selected_lessons or not names]


def to_notebook(lesson: Lesson) -> str:
    """Return the notebook as JSON, without outputs, solutions or claims."""
    cells = [
        (v4.new_code_cell if cell.is_code else v4.new_markdown_cell)(cell.text, id=f"cell-{i}")
        for i, cell in enumerate(lesson.cells)
        if cell.tag not in ("solution", "claim")
    ]
    return (
        nbformat.writes(v4.new_notebook(cells=cells, metadata={"kernelspec": _KERNEL_SPEC})) + "\n"
    )
