import builtins
import json
import re
import symtable
import sys

import nbformat
import pytest
from chromium import assert_legible, open_offline_page

from conjucheck.cli import main
from conjucheck.lessons import execution, site, source

LESSONS = source.load_lessons()
parametrize_lessons = pytest.mark.parametrize("lesson", LESSONS, ids=lambda lesson: lesson.name)

MINIMAL_SOURCE = """# A minimal lesson

It has $x^2$ and <b>no markup</b>.

```python
from conjucheck.lessons.classroom import panels, slider
print("printed", 1 < 2)
6 * 7
```

```python tags=["figure"]
panels().set_title("A figure");
```

```python
slider("N", [1, 5, 20], lambda count: panels().plot(range(count), ".")[0].figure)
```

```python tags=["solution"]
solution_value = 1
```

```python tags=["claim"]
assert solution_value == 2
```
"""


def test_build_writes_page_with_outputs_and_notebook(tmp_path):
    page, index = site.build_site([source.parse_lesson("7-minimal", MINIMAL_SOURCE)], tmp_path)
    html = page.read_text(encoding="utf-8")
    for fragment in (
        "printed True\n42<",
        'alt="A figure"',
        "<msup>",
        "&lt;b&gt;no markup",
        "solution_value",
    ):
        assert fragment in html
    assert "assert" not in html
    assert "Text(" not in html
    assert 'href="7-minimal.html"' in index.read_text(encoding="utf-8")
    notebook = nbformat.read(tmp_path / "7-minimal.ipynb", as_version=4)
    nbformat.validate(notebook)
    assert [cell.cell_type for cell in notebook.cells] == ["markdown", "code", "code", "code"]


def test_build_can_omit_solutions(tmp_path):
    page, _ = site.build_site(
        [source.parse_lesson("7-minimal", MINIMAL_SOURCE)], tmp_path, include_solutions=False
    )
    assert "solution_value" not in page.read_text(encoding="utf-8")


def test_false_claim_raises_assertion_error():
    with pytest.raises(AssertionError):
        execution.run_lesson(source.parse_lesson("7-minimal", MINIMAL_SOURCE), check_claims=True)


@parametrize_lessons
def test_lesson_has_claims_and_exercises_with_solutions(lesson):
    tags = [cell.tag for cell in lesson.cells]
    assert set(tags) <= {"", "beside", "figure", "exercise", "solution", "claim"}
    assert {"exercise", "claim"} <= set(tags)
    for index, cell in enumerate(lesson.cells):
        if cell.tag == "exercise":
            assert "cc.check" in cell.text
            assert tags[index + 1] == "solution"


def test_cli_selects_lessons_by_name_or_number(capsys):
    assert main(["lesson", "gibbs", "1", "--list", "--json"]) == 0
    lesson_entries = json.loads(capsys.readouterr().out)["lessons"]
    assert [entry["name"] for entry in lesson_entries] == ["regression", "gibbs"]
    assert main(["lesson", "seven"]) == 2
    assert "no lesson 'seven'" in capsys.readouterr().err


@parametrize_lessons
def test_notebook_uses_no_name_from_an_omitted_cell(lesson):
    """The site runs the solutions and the claims too, so it would not detect that."""
    notebook = nbformat.reads(source.to_notebook(lesson), as_version=4)
    defined_names = set(dir(builtins))
    for cell in (cell for cell in notebook.cells if cell.cell_type == "code"):
        tables = [symtable.symtable(cell.source, "cell", "exec")]
        defined_names |= {
            symbol.get_name() for symbol in tables[0].get_symbols() if symbol.is_local()
        }
        for table in tables:
            tables += table.get_children()
            global_names = {
                symbol.get_name() for symbol in table.get_symbols() if symbol.is_global()
            }
            assert global_names <= defined_names


@pytest.fixture
def symbolic_corrections():
    """Override the fixture that disables them, because the lessons show them."""


@pytest.mark.slow
@parametrize_lessons
def test_lesson_runs_and_its_page_is_legible(lesson, tmp_path, capfd):
    """This is the only test that runs a lesson. Its `claim` cells verify the text."""
    path, _ = site.build_site([lesson], tmp_path, check_claims=True)
    assert capfd.readouterr().err == ""
    with open_offline_page(path) as page:
        for columns in page.locator(".side-by-side").all():
            text_box, code_box = (column.bounding_box() for column in columns.locator("> *").all())
            assert text_box["x"] + text_box["width"] < code_box["x"]
        assert_legible(page)
        assert not any("$" in text for text in page.locator(".prose").all_inner_texts())
        assert page.locator(".math code").count() == 0
        stdout = " ".join(page.locator(".stdout").all_text_contents())
        assert not re.search(r"<matplotlib|Text\(", stdout), "a figure cell lacks a final semicolon"
        # Rounding error may be printed as a precision, "to 4e-15", but not as a value.
        assert not re.search(r"(?<!to )(?<![\d.])\d[\d.]*e-1[5-9]", stdout)
        exercise_outputs = page.locator(".exercise .stdout").all_text_contents()
        solution_outputs = page.locator(".solution .stdout").all_text_contents()
    assert len(exercise_outputs) == len(solution_outputs) > 0
    # The exercises of these two lessons are experiments, which their `claim` cells verify.
    if lesson.name not in ("monte-carlo", "sampler"):
        assert {text.split()[0] for text in exercise_outputs} == {"fail"}
        assert set(solution_outputs) == {"pass"}


@pytest.mark.slow
def test_links_slider_and_download_work_from_disk(tmp_path):
    lessons = [source.parse_lesson(stem, MINIMAL_SOURCE) for stem in ("1-first", "2-second")]
    *_, index_path = site.build_site(lessons, tmp_path)
    with open_offline_page(index_path) as page:
        for link_name, stem, download_name in (
            ("2. A minimal lesson", "2-second", "Download the notebook"),
            ("All lessons", "index", "Notebook 2"),
        ):
            page.get_by_role("link", name=link_name).first.click()
            page.wait_for_url(f"**/{stem}.html")
            assert_legible(page)
            with page.expect_download() as download:
                page.get_by_role("link", name=download_name).first.click()
            assert download.value.suggested_filename == "2-second.ipynb"
            assert download.value.path().read_bytes() == (tmp_path / "2-second.ipynb").read_bytes()
        for link_name, stem in (("1. A", "1-first"), ("Next", "2-second"), ("Previous", "1-first")):
            page.get_by_role("link", name=link_name).first.click()
            page.wait_for_url(f"**/{stem}.html")
        control, image = page.get_by_role("slider", name="N"), page.locator(".slider img:visible")
        screenshots = set()
        for key, value in (("Home", "1"), ("ArrowRight", "5"), ("End", "20")):
            control.press(key)
            assert page.inner_text("output") == control.get_attribute("aria-valuetext") == value
            assert image.get_attribute("alt").startswith(f"N = {value}.")
            screenshots.add(image.screenshot())
    assert len(screenshots) == 3


@pytest.mark.slow
def test_notebook_runs_in_jupyter(tmp_path, monkeypatch):
    nbclient = pytest.importorskip("nbclient")
    from ipykernel.kernelspec import write_kernel_spec

    # Register a kernel for `sys.executable`, which overrides any installed python3 kernel.
    spec = write_kernel_spec(tmp_path / "kernels" / "python3")
    assert sys.executable in (tmp_path / spec / "kernel.json").read_text()
    monkeypatch.setenv("JUPYTER_PATH", str(tmp_path))
    monkeypatch.delenv("MPLBACKEND", raising=False)
    lesson = source.parse_lesson("7-minimal", MINIMAL_SOURCE)
    notebook = nbformat.reads(source.to_notebook(lesson), as_version=4)
    nbclient.execute(notebook, cwd=tmp_path, timeout=600)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert sum("image/png" in output.get("data", ()) for output in outputs) == 1
    assert any('type="range"' in output.get("data", {}).get("text/html", "") for output in outputs)
    assert [output.text for output in outputs if output.get("name") == "stderr"] == []
