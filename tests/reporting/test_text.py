import subprocess
import sys
from dataclasses import replace

import pytest
from markdown_it import MarkdownIt
from reporting import result_factories

from conjucheck import reporting
from conjucheck.reporting import numbers
from conjucheck.reporting.escaping import escape_markdown


@pytest.mark.parametrize(
    ("value", "error", "expected"),
    [
        (-0.242719, 0.00046, "-0.24272"),
        (100000000.2512, 0.01, "100000000.251"),
        (-1e-9, 0.01, "0.000"),
        (1.23456e-9, 2e-12, "1.2346e-09"),
        (1.23456e12, 2e9, "1.2346e+12"),
        (1234.56, 250, "1235"),
        (1 / 3, 1e-30, "0.333333333333333"),
        (1 / 3, None, "0.333333"),
        (0.0, 0.0, "0"),
        (None, 1.0, ""),
    ],
)
def test_format_estimate_rounds_to_second_digit_of_error(value, error, expected):
    assert numbers.format_estimate(value, error) == expected


@pytest.mark.parametrize("make_result", result_factories.RESULT_FACTORIES)
def test_text_starts_with_verdict_and_has_under_25_lines(make_result):
    result = make_result()
    lines = str(result).splitlines()
    assert lines[0].startswith(f"{result.case}: {(result.verdict or 'not checked').upper()}")
    assert lines[1].strip() == result.message
    assert len(lines) < 25
    assert "None" not in str(result)


def test_text_wraps_each_message_paragraph_separately():
    message = "The claim fails.\n\n" + "mu " * 40 + "\n\ntau is incorrect."
    lines = str(replace(result_factories.make_minimal_result(), message=message)).splitlines()
    assert lines[1:] == [
        "  The claim fails.",
        "",
        " " + " mu" * 33,
        " " + " mu" * 7,
        "",
        "  tau is incorrect.",
    ]


def test_text_includes_corrections_and_counterexample():
    text = " ".join(str(result_factories.make_derivation_failure()).split())
    assert "claimed Gamma(shape 22, rate 5) the model implies Gamma(shape 6, rate 21)" in text
    assert "likely error swapped" in text
    assert "y = [2.0]" in text
    assert "Skipped: draws. There is no exact posterior" in text


def test_long_table_is_sorted_by_severity_and_truncated():
    result = result_factories.make_sampled_result(40)
    rows = list(result.rows)
    rows[37] = replace(rows[37], z=-9.0, status="differs")
    text = str(replace(result, rows=tuple(rows)))
    assert text.split("Sampled sd\n")[1].split()[0] == "w[37]"
    assert "28 more" in text
    assert "Statistics that differ" in text


@pytest.mark.parametrize("make_result", result_factories.RESULT_FACTORIES)
def test_text_escapes_control_characters(make_result):
    result = result_factories.inject_markup(make_result())
    for text in (str(result), reporting.overview_text([result])):
        assert text.replace("\n", "").isprintable()
        assert "\n#" not in text
    assert r"\x1b[2J" in str(result)


def test_overview_reports_accuracy_and_speed():
    result = result_factories.make_sampled_result()
    parameter = replace(result.parameters[0], exact_sd=2.0, sample_mean=0.5, sample_sd=1.6)
    text = reporting.overview_text(
        [replace(result, parameters=(parameter,)), result_factories.make_calibration_result()]
    )
    assert text.splitlines()[1].split()[1:] == ["pass", "nutpie", "0.250", "20.0%", "400", "800"]
    assert text.endswith("1 failed, 1 passed")


@pytest.mark.parametrize(
    "text",
    [
        result_factories.INJECTION_PAYLOAD,
        "# a",
        "- a",
        "1. a",
        "---",
        "> a",
        "    a",
        "a_b __c__",
        "![a](b)",
        "a\\",
    ],
)
def test_escaped_markdown_renders_literally(text):
    opening_token, inline_token, _ = MarkdownIt("js-default", {"html": True}).parse(
        escape_markdown(text)
    )
    assert opening_token.type == "paragraph_open"
    assert [(token.type, token.content) for token in inline_token.children] == [
        ("text", reporting.escape_control_characters(text).strip())
    ]


def test_text_html_and_json_output_skip_heavy_imports(tmp_path):
    code = (
        "import sys, conjucheck as cc; r = cc.Result('a', 'pass', None, 'b')\n"
        "str(r), r._repr_html_(), r.save('a.json'), r.save('a.html')\n"
        "print([m for m in ('matplotlib', 'pandas', 'arviz_plots', 'pymc') if m in sys.modules])"
    )
    stdout = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert stdout.strip() == "[]"
