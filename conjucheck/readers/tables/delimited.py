"""Splitting a delimited text file into cells, without losing a row."""

import codecs
import csv
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import batched, islice, tee
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import webencodings

from conjucheck.errors import InputError
from conjucheck.readers.tables.header import MAX_HEADER_ROWS, ColumnSelection, build_text_table
from conjucheck.readers.tables.records import ParsedTable, TableError

MAX_FILE_BYTES = 4 * 2**30
# For a header with one name the first separator applies, so decimal commas are not split.
_SEPARATORS = "\t;,|"


def read_delimited(path: Path, selection: ColumnSelection, encoding: str | None) -> ParsedTable:
    data = _read_as_utf8(path, encoding or "utf-8")
    lines = [line.decode() for line in islice(io.BytesIO(data), MAX_HEADER_ROWS)]
    (offset, separator), names = selection.find_header(_parse_first_records(lines), str(path))
    start = len("".join(lines[:offset]).encode())
    cells = _split_regular_rows(data, start, separator, len(names)) or _split_irregular_rows(
        _clear_footer(data, separator) if len(names) > 1 else data, offset, separator, names, path
    )
    has_decimal_comma = separator == ";" or any(
        pc.any(pc.match_substring_regex(column[:1000], r"^\s*-?[\d.]+,\d+\s*$")).as_py()
        for column in cells
    )
    return replace(
        build_text_table(cells, names, offset, selection, str(path)),
        separator=separator,
        has_final_newline=data.endswith(b"\n"),
        has_decimal_comma=has_decimal_comma,
    )


def check_file_size(path: Path, byte_count: int) -> None:
    if byte_count > MAX_FILE_BYTES:
        raise TableError(
            f"The file {path} is larger than the limit of {MAX_FILE_BYTES >> 30} GiB",
            "Read it in chunks, and pass each chunk to the update() method of a closed form.",
        )


def _read_as_utf8(path: Path, encoding: str) -> bytes:
    """Return the decompressed text in UTF-8, with every line end translated to a line feed."""
    output = io.BytesIO()
    try:
        "".encode(encoding)  # Unlike codecs.lookup, this rejects binary codecs such as hex.
        codec = webencodings.Encoding(encoding, codecs.lookup(encoding))
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            blocks = iter(lambda: file.read(2**18), b"")
            for text in webencodings.iter_decode(blocks, codec, errors="strict")[0]:
                output.write(text.encode())
                check_file_size(path, output.tell())
        data = output.getvalue()
        if b"\0" in data[:2]:
            raise UnicodeError("it starts with a NUL character")
    except UnicodeError as error:
        raise TableError(
            f"The file {path} is not {encoding} text ({error})",
            "Save it as CSV in UTF-8, or specify its encoding, as in --encoding cp1252.",
        ) from None
    except (OSError, EOFError, LookupError, zlib.error) as error:
        raise InputError(f"The file {path} cannot be read: {error}") from None
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data


def _parse_first_records(lines: list[str]) -> Iterator[tuple[tuple[int, str], list[str]]]:
    """Yield the record that starts on each line under each separator, the widest first."""
    for index in range(len(lines)):
        records = {}
        for separator in _SEPARATORS:
            # With the wrong separator, a long line exceeds the csv module's field limit.
            with suppress(csv.Error):
                reader = csv.reader(lines[index:], delimiter=separator, skipinitialspace=True)
                records[index, separator] = next(reader)
        yield from sorted(records.items(), key=lambda item: -len(item[1]))


def _clear_footer(data: bytes, separator: str) -> bytes:
    """Empty the final lines of plain text that start with a blank line, `#` or a code fence."""
    text = rf'[^\n"{separator}]*+'
    footer = re.compile(rf"\n([#`]{text})?(\n(?![-+.\d]){text})*+\Z".encode())
    match = footer.search(data, max(0, len(data) - 4096))
    return data[: match.start()] + b"\n" * len(match[0].splitlines()) if match else data


def _split_regular_rows(
    data: bytes, start: int, separator: str, column_count: int
) -> list[pa.ChunkedArray] | None:
    """Return the columns if each line is one complete row, which is the fast and common case."""
    if b'"' in data and f'{separator} "'.encode() in data:
        return None  # Arrow does not recognise a quote after a space.
    keys = [str(index) for index in range(column_count)]
    with suppress(pa.ArrowInvalid):
        table = pa.csv.read_csv(
            pa.BufferReader(pa.py_buffer(data)[start:]),
            pa.csv.ReadOptions(use_threads=False, column_names=keys, block_size=2**22),
            pa.csv.ParseOptions(
                delimiter=separator, newlines_in_values=True, ignore_empty_lines=False
            ),
            pa.csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.string()), check_utf8=False),
        )
        if b'"' not in data or len(table) == data.count(b"\n", start) + (data[-1:] != b"\n"):
            return table.columns
    return None


def _split_irregular_rows(
    data: bytes, offset: int, separator: str, names: list[str], path: Path
) -> list[pa.ChunkedArray]:
    """Return the columns of a file with multi-line cells or ragged rows, or raise InputError."""
    lines, raw_lines = tee(map(bytes.decode, islice(io.BytesIO(data), offset, None)))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    column_count = len(names)
    rows_by_width: dict[int, tuple[int, str]] = {}  # the first row of each length

    def iterate_rows() -> Iterator[list[str]]:
        for row_number, line in enumerate(raw_lines, offset + 1):
            line_count = reader.line_num
            try:
                row = next(reader)
                continuation = list(islice(raw_lines, reader.line_num - line_count - 1))
                if continuation and is_full_row(line) and any(map(is_full_row, continuation)):
                    raise csv.Error("one cell would contain lines that have the format of rows")
            except csv.Error as error:
                raise InputError(
                    f"In row {row_number} of {path}, there is an unclosed quote ({error}): "
                    f"{line[:80]!r}"
                ) from None
            if line_count and any(map(str.strip, row)):
                # Trailing separators must be on every row: on one, they indicate shifted cells.
                rows_by_width.setdefault(len(row), (row_number, line.strip()))
                if len(rows_by_width) > 1 or any(
                    map(str.strip, row[column_count:] + names[len(row) :])
                ):
                    width = max(rows_by_width, key=lambda width: width != column_count)
                    raise InputError(
                        f"The header has {column_count} cell{'s' * (column_count > 1)}, but row "
                        f"{rows_by_width[width][0]} of {path} has {width} cell{'s' * (width > 1)}: "
                        f"{rows_by_width[width][1]!r:.80}"
                    )
            yield [*row, *[""] * column_count][:column_count]

    def is_full_row(line: str) -> bool:
        return bool(line.strip()) and line.count(separator) >= column_count - 1

    batches = [
        [pa.array(column, pa.string()) for column in zip(*batch, strict=True)]
        for batch in batched(iterate_rows(), 10_000, strict=False)
    ]
    return [pa.chunked_array(chunks) for chunks in zip(*batches, strict=True)]
