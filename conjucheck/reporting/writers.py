"""Output of results and reports to files."""

import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import product
from pathlib import Path
from urllib.parse import quote

from conjucheck.atomic_write import replace_atomically, write_atomically
from conjucheck.errors import InputError
from conjucheck.reporting import arrays, overview, renderers, report_builder, storage
from conjucheck.reporting.blocks import FigureGroup, Report
from conjucheck.reporting.figure_selection import FigureGroups, render_figure_groups
from conjucheck.reporting.formats import FORMATS
from conjucheck.result_records import ResultRecord

PathLike = str | os.PathLike[str]
_PAGE_FORMATS = ("html", "md")
_OVERVIEW_STEM = "index"
# A combined page includes figures for at most this many results, in order of severity.
_MAX_RESULTS_WITH_FIGURES = 8


def save_result(result: ResultRecord, path: PathLike) -> Path:
    """Write a report (.html or .md), the result (.json) or its draws (.nc) to `path`."""
    return _save_to_paths(result, [Path(path)])[0]


def save_overview(
    results: Sequence[ResultRecord],
    path: PathLike,
    *,
    links: Sequence[str] = (),
    title: str = "Overview",
) -> Path:
    """Write a table of the verdicts, sampler accuracy and sampler speed of several results.

    Parameters
    ----------
    results : sequence of Result
        The results, in row order.
    path : str or path-like
        Output file, with the extension `.html` or `.md`.
    links : sequence of str, optional
        The URL of each result's report. By default, the rows have no links.
    title : str, default "Overview"
        Title of the page.

    Returns
    -------
    pathlib.Path
        The file that was written.

    Raises
    ------
    InputError
        If the extension is unsupported, the file cannot be written, or `links` is neither empty
        nor as long as `results`.

    Examples
    --------
    >>> import tempfile
    >>> import conjucheck as cc
    >>> results = [cc.Result(name, "pass", None, "") for name in ("a", "b")]
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     path = cc.reporting.save_overview(results, f"{directory}/overview.md")
    ...     path.read_text(encoding="utf-8").splitlines()[0]
    '# Overview: 2 passed'
    """
    output_path = Path(path)
    _get_file_format(output_path, _PAGE_FORMATS)
    if links and len(links) != len(results):
        raise InputError(
            f"`links` must have one entry per result; got {len(links)} links for "
            f"{len(results)} results."
        )
    with _convert_write_errors(output_path):
        _write_page(overview.build_overview_report(results, links, title), output_path)
    return output_path


def save_combined(
    results: Sequence[ResultRecord], path: PathLike, *, title: str = "Overview"
) -> Path:
    """Write one self-contained HTML page with an overview and the report of every result.

    Parameters
    ----------
    results : sequence of Result
        The results. The page orders them by decreasing severity of the verdict, and includes
        figures for the first 8.
    path : str or path-like
        Output file, with the extension `.html`.
    title : str, default "Overview"
        Title of the page.

    Returns
    -------
    pathlib.Path
        The file that was written.

    Raises
    ------
    InputError
        If the extension is not `.html`, or the file cannot be written.

    Examples
    --------
    >>> import tempfile
    >>> import conjucheck as cc
    >>> results = [cc.Result(name, "pass", None, "") for name in ("a", "b")]
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     cc.reporting.save_combined(results, f"{directory}/all.html").name
    'all.html'
    """
    output_path = Path(path)
    _get_file_format(output_path, ("html",))
    sorted_results = sorted(results, key=overview.get_severity_rank)
    reports = [
        report_builder.build_full_report(
            result, render_figure_groups(result) if index < _MAX_RESULTS_WITH_FIGURES else {}
        )
        for index, result in enumerate(sorted_results)
    ]
    anchors = [f"#result-{index}" for index in range(len(sorted_results))]
    overview_report = overview.build_overview_report(sorted_results, anchors, title)
    with _convert_write_errors(output_path):
        write_atomically(output_path, renderers.render_html(overview_report, reports))
    return output_path


def check_writable(directory: PathLike) -> None:
    """Create a directory, and verify that files can be written in it.

    Call this before a long run, so that an unusable output path is reported immediately.

    Parameters
    ----------
    directory : str or path-like
        The output directory. Missing parent directories are also created.

    Returns
    -------
    None

    Raises
    ------
    InputError
        If `directory` is a file, cannot be created, or is not writable.

    Examples
    --------
    >>> import tempfile
    >>> import conjucheck as cc
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     cc.reporting.check_writable(f"{directory}/reports")
    """
    path = Path(directory)
    if path.exists() and not path.is_dir():
        raise InputError(f"cannot write reports in {path}: it is a file, not a directory")
    with _convert_write_errors(path):
        path.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=path, buffering=0) as test_file:
            test_file.write(b"x")


class ReportDirectory:
    """The output directory of one run: files named after each result's case, and an overview."""

    def __init__(self, directory: PathLike, formats: Sequence[str]) -> None:
        self._directory = Path(directory)
        self._formats = tuple(dict.fromkeys(formats))
        self._results_by_stem: dict[str, ResultRecord] = {}
        if self._formats:
            check_writable(directory)

    def add_result(self, result: ResultRecord, figures: FigureGroups | None = None) -> list[Path]:
        stem = self._generate_unique_stem(result.case)
        paths = [
            self._directory / f"{stem}.{file_format}"
            for file_format in self._formats
            if file_format != "nc" or result.draws is not None
        ]
        _save_to_paths(result, paths, figures)
        self._results_by_stem[stem] = replace(result, draws=None)
        return paths

    def write_overview(self) -> list[Path]:
        """Write the index, and add a link to it to each report."""
        for stem, file_format in product(
            self._results_by_stem, {*self._formats} & {*_PAGE_FORMATS}
        ):
            path = self._directory / f"{stem}.{file_format}"
            with _convert_write_errors(path):
                page, link = path.read_text(encoding="utf-8"), f"{_OVERVIEW_STEM}.{file_format}"
                write_atomically(path, renderers.add_index_link(page, link))
        return [
            save_overview(
                list(self._results_by_stem.values()),
                self._directory / f"{_OVERVIEW_STEM}.{file_format}",
                links=[quote(f"{stem}.{file_format}") for stem in self._results_by_stem],
            )
            for file_format in self._formats
            if file_format in _PAGE_FORMATS
        ]

    def _generate_unique_stem(self, case: str) -> str:
        """Return a sanitised file stem that is unique on a case-insensitive file system."""
        base_stem = re.sub(r"[^\w.-]+", "-", case)[:56].strip(".-") or "result"
        existing_stems = {stem.casefold() for stem in (_OVERVIEW_STEM, *self._results_by_stem)}
        stem, suffix_number = base_stem, 1
        while stem.casefold() in existing_stems:
            suffix_number += 1
            stem = f"{base_stem}-{suffix_number}"
        return stem


def render_figures_for_formats(result: ResultRecord, formats: Sequence[str]) -> FigureGroups:
    """Render the figures that `formats` require, for `ReportDirectory.add_result`.

    A worker process calls this, so that figures are rendered in parallel.
    """
    return render_figure_groups(result) if {*formats} & {*_PAGE_FORMATS} else {}


def _save_to_paths(
    result: ResultRecord, paths: list[Path], figures: FigureGroups | None = None
) -> list[Path]:
    formats = [_get_file_format(path, FORMATS) for path in paths]
    report = None  # built at most once, and reused for HTML and Markdown
    for path, file_format in zip(paths, formats, strict=True):
        with _convert_write_errors(path):
            if file_format == "json":
                write_atomically(path, storage.to_json([result]) + "\n")
            elif file_format == "nc":
                _write_draws(result, path)
            else:
                report = report or report_builder.build_full_report(
                    result, figures or render_figure_groups(result)
                )
                _write_page(report, path)
    return paths


def _get_file_format(path: Path, allowed_formats: Sequence[str]) -> str:
    file_format = path.suffix.lower().removeprefix(".")
    if file_format not in allowed_formats:
        extensions = ", ".join(f".{allowed_format}" for allowed_format in allowed_formats)
        raise InputError(f"The extension of `path` must be one of {extensions}; got {path}.")
    return file_format


@contextmanager
def _convert_write_errors(path: Path) -> Iterator[None]:
    """Re-raise an `OSError` as an `InputError` that names `path`."""
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot write to {path}: {error.strerror or error}") from error


def _write_page(report: Report, path: Path) -> None:
    if path.suffix.lower() == ".html":
        write_atomically(path, renderers.render_html(report))
        return
    figure_directory = path.with_name(f"{path.stem}-figures")
    for section in report.sections:
        for block in section.blocks:
            for image in block.images if isinstance(block, FigureGroup) else ():
                write_atomically(figure_directory / f"{image.file_stem}.svg", image.svg)
    write_atomically(path, renderers.render_markdown(report, figure_directory.name))


def _write_draws(result: ResultRecord, path: Path) -> None:
    if result.draws is None:
        raise InputError(
            f"cannot write {path}: the result contains no draws, because no sampler ran "
            "or it was loaded from JSON"
        )
    tree = arrays.to_datatree(result.draws)
    with replace_atomically(path) as temporary_path:
        try:
            tree.to_netcdf(temporary_path, engine="netcdf4")
        except RuntimeError as error:  # the netCDF library's error type, also for a full disk
            raise InputError(f"cannot write {path}: {error}") from error
