"""The CSV files of CmdStan and RStan: one chain each, with its settings in comments."""

import codecs
import io
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import ceil
from pathlib import Path

import pyarrow as pa
import pyarrow.csv

from conjucheck.errors import InputError
from conjucheck.readers.draws.layouts import RawDraws, VariableSelection, check_size_limits
from conjucheck.readers.draws.sampler_statistics import STATISTICS, check_not_diagnostic_file

_SETTING = re.compile(r"#\s*(\w+)\s*=\s*(\S+)")
_COMMENT = re.compile(rb"^#.*\n?", re.MULTILINE)
_FIRST_COLUMNS = ("lp__", "lp_approx__", "log_p__")
_MAX_LINE_BYTES = 2**26


@dataclass(frozen=True)
class StanHeader:
    settings: Mapping[str, str]
    column_names: Sequence[str]


def read_stan_header(path: Path) -> StanHeader | None:
    """Return the settings and column names, or None if `path` is not Stan's output."""
    settings = {}
    with _open_binary(path) as file:
        if file.peek(3).startswith(codecs.BOM_UTF8):
            file.read(3)
        if not file.peek(1).startswith(b"#"):
            return None
        while (line := file.readline(_MAX_LINE_BYTES).decode(errors="replace")).startswith("#"):
            if match := _SETTING.match(line):
                settings[match[1]] = match[2]
    names = [name.strip() for name in line.split(",")]
    is_stan = names[0] in _FIRST_COLUMNS or "stan_version_major" in settings
    return StanHeader(settings, names) if is_stan else None


def read_stan_csv(path: Path, header: StanHeader, selection: VariableSelection) -> RawDraws:
    settings, names = header.settings, header.column_names
    check_not_diagnostic_file(names, path)
    if settings.get("method") in ("optimize", "diagnose", "log_prob"):
        raise InputError(f"{path} contains no draws: its Stan method is {settings['method']}.")
    variables, statistics, skipped_names = select_stan_columns(names, selection)
    try:
        first_row, draw_count = _get_draw_range(settings)
        max_depth = int(settings.get("max_depth", settings.get("max_treedepth", 10)))
    except (ValueError, ZeroDivisionError) as error:
        raise InputError(f"{path} is damaged: {error}") from None
    check_size_limits(len(variables), len(variables) * (draw_count or 0))
    table = _read_rows(path, names, [names[0], *variables, *statistics])
    if draw_count is not None and len(table) != first_row + draw_count:
        raise InputError(
            f"{path} has {len(table):,} rows, but its header specifies "
            f"{first_row + draw_count:,}. The file is truncated, or Stan is still running."
        )
    values, stats = (
        {name: table[name].to_numpy()[None, first_row:] for name in group}
        for group in (variables, statistics)
    )
    if "treedepth__" in stats:
        stats["reached_max_treedepth"] = stats["treedepth__"] >= max_depth
    return RawDraws(values, stats, skipped_names=skipped_names)


def select_stan_columns(
    names: Sequence[str], selection: VariableSelection
) -> tuple[list[str], list[str], list[str]]:
    """Return the names of the selected variables, of the statistics, and of the other variables.

    The Stan language reserves names that end in two underscores for the sampler.
    """
    variables = [name for name in names if not name.endswith("__") or name in selection.shapes]
    return (
        [name for name in variables if selection.is_selected(name)],
        [name for name in names if name.endswith("__") and name in STATISTICS],
        [name for name in variables if not selection.is_selected(name)],
    )


def _open_binary(path: Path) -> io.BufferedReader:
    """Open `path`, decompressing it according to its extension."""
    return io.BufferedReader(pa.input_stream(path))


def _read_rows(path: Path, names: Sequence[str], selected_names: Sequence[str]) -> pa.Table:
    with _open_binary(path) as file:
        content = file.read().removeprefix(codecs.BOM_UTF8)
    if not content.endswith(b"\n") and not content.startswith(b"#", content.rfind(b"\n") + 1):
        raise InputError(f"{path} is truncated: it ends in the middle of a row.")
    content = _COMMENT.sub(b"", content)
    types = dict.fromkeys(selected_names, pa.float64())
    try:
        return pa.csv.read_csv(
            pa.py_buffer(content),
            # A block must contain an entire row, which has up to 32 bytes for each column.
            pa.csv.ReadOptions(
                column_names=names, skip_rows=1, block_size=max(2**20, 512 * len(names))
            ),
            convert_options=pa.csv.ConvertOptions(include_columns=list(types), column_types=types),
        )
    except ValueError as error:
        raise InputError(f"{path} is damaged: {error}") from None


def _get_draw_range(settings: Mapping[str, str]) -> tuple[int, int | None]:
    """Return the index of the first row after warm-up, and the draw count if it is specified."""
    if settings.get("method") == "variational":
        return 1, None  # the first row is the mean of the approximation
    thin = int(settings.get("thin", 1))
    warmup_count = int(settings.get("num_warmup", settings.get("warmup", 0)))
    has_warmup = settings.get("save_warmup") in ("1", "true")
    has_warmup &= settings.get("algorithm") != "fixed_param"
    draw_count = ceil(int(settings["num_samples"]) / thin) if "num_samples" in settings else None
    return ceil(warmup_count / thin) if has_warmup else 0, draw_count
