"""The format-independent document model of a report. Every string in it is plain text."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from conjucheck.result_records import Formula

# "name" and "number" cells do not wrap, "prose" cells wrap, and "status" cells are coloured.
CellStyle = Literal["name", "number", "prose", "status"]

MAX_VISIBLE_ROWS = 12
MAX_RENDERED_ROWS = 400


@dataclass(frozen=True)
class ReportColumn:
    title: str
    style: CellStyle = "number"


@dataclass(frozen=True)
class ReportTable:
    """A table of formatted cells.

    `rows` are visible, `collapsed_rows` are in an expandable element, and a further
    `omitted_row_count` rows are only in the JSON output.
    """

    title: str
    columns: tuple[ReportColumn, ...]
    rows: tuple[tuple[str, ...], ...]
    collapsed_rows: tuple[tuple[str, ...], ...] = ()
    omitted_row_count: int = 0
    note: str = ""
    links: tuple[str, ...] = ()  # the link target of the first cell of each row


@dataclass(frozen=True)
class Paragraph:
    text: str
    term: str = ""  # the term that `text` defines, if any


@dataclass(frozen=True)
class CodeListing:
    """Lines of text in a monospace font."""

    title: str
    lines: tuple[str, ...]


@dataclass(frozen=True)
class FormulaList:
    formulas: tuple[Formula, ...]
    title: str = ""


@dataclass(frozen=True)
class SvgImage:
    file_stem: str  # generated internally, so that user text never reaches a file name
    alt_text: str
    svg: bytes
    is_wide: bool = False


@dataclass(frozen=True)
class FigureGroup:
    images: tuple[SvgImage, ...]
    caption: str


ReportBlock = ReportTable | Paragraph | CodeListing | FormulaList | FigureGroup


@dataclass(frozen=True)
class Section:
    title: str
    blocks: tuple[ReportBlock, ...]


@dataclass(frozen=True)
class Report:
    """The template context for one result, or for an overview of several."""

    name: str
    subject: str
    status: str
    headline: str
    message_paragraphs: tuple[str, ...] = ()
    advice: tuple[str, ...] = ()
    summary_fields: tuple[tuple[str, str], ...] = ()  # (label, formatted value)
    sections: tuple[Section, ...] = ()


def build_table[Item](
    title: str,
    items: Sequence[Item],
    columns: Sequence[tuple[str, CellStyle, Callable[[Item], str]]],
    *,
    severity_key: Callable[[Item], tuple[float, ...]] | None = None,
    note: str = "",
) -> ReportTable | None:
    """Return a table with one row per item and no empty columns, or None if `items` is empty.

    With `severity_key`, a table of more than `MAX_VISIBLE_ROWS` rows is sorted by descending
    severity, and the remaining rows are collapsed or omitted.
    """
    if not items:
        return None
    visible_count = rendered_count = len(items)
    if severity_key and len(items) > MAX_VISIBLE_ROWS:
        visible_count, rendered_count = MAX_VISIBLE_ROWS, min(rendered_count, MAX_RENDERED_ROWS)
        if len(set(map(severity_key, items))) > 1:
            items = sorted(items, key=severity_key, reverse=True)
            note = f"{note} Rows are sorted by decreasing severity.".strip()
    cells_by_column = {
        ReportColumn(column_title, style): [format_cell(item) for item in items[:rendered_count]]
        for column_title, style, format_cell in columns
    }
    nonempty_columns = {column: cells for column, cells in cells_by_column.items() if any(cells)}
    rows = tuple(zip(*nonempty_columns.values(), strict=True))
    return ReportTable(
        title,
        tuple(nonempty_columns),
        rows=rows[:visible_count],
        collapsed_rows=rows[visible_count:],
        omitted_row_count=len(items) - rendered_count,
        note=note,
    )


def rename_columns(table: ReportTable | None, old_word: str, new_word: str) -> ReportTable | None:
    if table is None:
        return None
    columns = (
        replace(column, title=column.title.replace(old_word, new_word)) for column in table.columns
    )
    return replace(table, columns=tuple(columns))


def build_section(title: str, *optional_blocks: ReportBlock | None) -> tuple[Section, ...]:
    """Return a 1-tuple with a section of the blocks that are not None, or () if all are None."""
    blocks = tuple(block for block in optional_blocks if block is not None)
    return (Section(title, blocks),) if blocks else ()


def split_paragraphs(text: str) -> tuple[str, ...]:
    """Return the nonempty paragraphs of `text`, which blank lines separate."""
    return tuple(filter(None, map(str.strip, text.split("\n\n"))))
