"""Tests of the manual's examples, commands and links.

A page's `python` blocks run in order, in one namespace. A `text` block directly after one is its
expected output, in which "..." matches any text. A block whose first line is `# test_NAME.py` is
run by pytest.
"""

import doctest
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt
from mdit_py_plugins.anchors import anchors_plugin

from conjucheck.cli import build_parser, main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
parametrize_pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


def parse_page(page):
    return MarkdownIt().use(anchors_plugin, max_level=6).parse(page.read_text(encoding="utf-8"))


def extract_commands(page):
    for token in parse_page(page):
        if token.info == "sh":
            lines = token.content.replace("\\\n", " ").splitlines()
            yield from (
                shlex.split(line, comments=True)[1:]
                for line in lines
                if line.startswith("conjucheck ")
            )


def find_broken_links(page):
    """Return the relative link and image targets in `page` whose file or anchor is missing."""
    inline_tokens = [child for token in parse_page(page) for child in token.children or ()]
    broken_targets = []
    for token in inline_tokens:
        target = token.attrGet("href") or token.attrGet("src")
        if not target or (url := urlsplit(target)).scheme:
            continue
        path = page.parent / unquote(url.path) if url.path else page
        if not path.exists() or (url.fragment and unquote(url.fragment) not in list_anchors(path)):
            broken_targets.append(target)
    return broken_targets


def list_anchors(page):
    return [token.attrGet("id") for token in parse_page(page) if token.type == "heading_open"]


@pytest.fixture(autouse=True)
def symbolic_corrections():
    """Override the fixture that disables them, since the manual shows whole messages."""


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if any(token.info == "python" for token in parse_page(page))],
    ids=lambda page: page.stem,
)
@pytest.mark.usefixtures("working_directory")
def test_python_examples_print_documented_output(page, capsys):
    tokens, namespace = parse_page(page), {"__name__": "example"}
    for block, next_token in zip(tokens, [*tokens[1:], tokens[0]], strict=True):
        if block.info != "python":
            continue
        if test_file := re.match(r"# (test_\w+)\.py", block.content):
            Path(file := f"{test_file[1]}.py").write_text(block.content, encoding="utf-8")
            for options in (["--conjucheck-update-references"], []):
                subprocess.run([sys.executable, "-m", "pytest", file, *options], check=True)
            continue
        exec(compile("\n" * (block.map[0] + 1) + block.content, page, "exec"), namespace)
        output = capsys.readouterr().out
        if next_token.info == "text":
            flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
            assert doctest.OutputChecker().check_output(next_token.content, output, flags), output


@parametrize_pages
def test_documented_commands_parse(page):
    for arguments in extract_commands(page):
        build_parser().parse_args(arguments)


@parametrize_pages
def test_links_resolve_to_files_and_anchors(page):
    assert find_broken_links(page) == []


def test_link_check_reports_missing_files_and_anchors(tmp_path):
    (tmp_path / "other.md").write_text("# Options of `check`\n\n```sh\n# comment\n```\n")
    valid_links = ["#title", "other.md", "other.md#options-of-check", "https://example.org/#anchor"]
    broken_links = ["#missing", "other.md#title", "other.md#comment", "missing.md"]
    page = tmp_path / "page.md"
    page.write_text(
        "# Title\n\n" + " ".join(f"[link]({target})" for target in valid_links + broken_links)
    )
    assert find_broken_links(page) == broken_links


@pytest.mark.slow
@pytest.mark.parametrize(
    "arguments",
    sorted(
        {
            tuple(command)
            for page in PAGES
            for command in extract_commands(page)
            if any("examples/" in argument for argument in command)
        }
    ),
    ids=" ".join,
)
@pytest.mark.usefixtures("working_directory")
def test_commands_on_example_files_succeed(arguments):
    assert main(arguments) == 0
