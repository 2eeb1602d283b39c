"""Each CSV dialect gives the result of the canonical file, or an error that states the cause."""

import re
import unicodedata
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import conjucheck as cc

EXAMPLE_FILE = Path(__file__).parents[2] / "examples" / "seedlings.csv"
CANONICAL_CSV = EXAMPLE_FILE.read_text()
FORMULA = "height ~ water + C(soil)"


def get_means(result):
    return [parameter.exact_mean for parameter in result.parameters]


def replace_cell(text, row, column, value):
    lines = [line.split(",") for line in text.splitlines()]
    lines[row - 1][lines[0].index(column)] = value
    return "".join(",".join(cells) + "\n" for cells in lines)


DECIMAL_COMMA_CSV = CANONICAL_CSV.replace(",", ";").replace(".", ",")
DIALECTS = {
    "semicolons": CANONICAL_CSV.replace(",", ";"),
    "decimal commas": DECIMAL_COMMA_CSV,
    "tabs": CANONICAL_CSV.replace(",", "\t"),
    "tabs and decimal commas": DECIMAL_COMMA_CSV.replace(";", "\t"),
    "quoted decimal commas": re.sub(r"(\d+)\.(\d)", r'"\1,\2"', CANONICAL_CSV),
    "byte-order mark": "\ufeff" + CANONICAL_CSV,
    "capitals in the header": CANONICAL_CSV.replace("height,water", "HEIGHT,Water"),
    "CRLF": CANONICAL_CSV.replace("\n", "\r\n"),
    "CR": CANONICAL_CSV.replace("\n", "\r"),
    "title rows": "Seedlings, spring trial\n\n" + CANONICAL_CSV,
    "padded title rows": "Seedlings,,,,\n,,,,\n" + CANONICAL_CSV,
    "title with an unmatched quote": 'Seedlings in "4 inch pots\n' + CANONICAL_CSV,
    "byte-order mark, title, CRLF and decimal commas": "\ufeffsep=;\r\nKeimlinge;;;;\r\n\r\n"
    + DECIMAL_COMMA_CSV.replace("\n", "\r\n"),
    "empty rows": CANONICAL_CSV.replace("\n", "\n\n,,,,\n  \n", 3) + "\n\n",
    "spaces": CANONICAL_CSV.replace(",", " , "),
    "all quoted": re.sub(r"[^,\n]+", r'"\g<0>"', CANONICAL_CSV),
    "trailing separators below the header": CANONICAL_CSV.replace("\n", ",\n").replace(
        ",\n", "\n", 1
    ),
    "trailing separator in the header": CANONICAL_CSV.replace("\n", ",\n", 1),
    "a space before each quote": CANONICAL_CSV.replace(",loam", ', "loam"'),
    "a multi-line cell": replace_cell(CANONICAL_CSV, 5, "sown", '"ten,\nor so"'),
    "an inch mark": replace_cell(CANONICAL_CSV, 5, "sown", '4" pot'),
    "concatenated files": CANONICAL_CSV.replace(
        "\n20.7,", "\n\ufeff" + CANONICAL_CSV.split()[0] + "\n20.7,", 1
    ),
    "a footer": CANONICAL_CSV + "\nSource: spring trial\nHeights in cm",
    "a final comment": CANONICAL_CSV + "# end of export\n",
    "a code fence": f"```csv\n{CANONICAL_CSV}```\n",
    "trailing separators": CANONICAL_CSV.replace("\n", ",\n"),
    "non-numeric text in an unused column": replace_cell(CANONICAL_CSV, 5, "sown", "lost"),
}


def test_letter_case_is_ignored_only_for_unique_match(fit_text):
    text = CANONICAL_CSV.replace("sown", "Water")
    assert get_means(fit_text(text)) == get_means(fit_text(CANONICAL_CSV))
    with pytest.raises(cc.InputError, match=r"no column 'WATER'.*'water', 'soil', 'Water'"):
        fit_text(text, "height ~ WATER")
    with pytest.raises(cc.InputError, match="no column 'Water'"):
        fit_text(CANONICAL_CSV, "height ~ water + Water")
    frame = pd.read_csv(EXAMPLE_FILE).rename(columns=str.upper)
    assert get_means(cc.fit(frame, FORMULA, exact_only=True)) == pytest.approx(
        get_means(fit_text(CANONICAL_CSV))
    )


@pytest.mark.parametrize("dialect", DIALECTS)
def test_csv_dialect_matches_data_frame_result(fit_text, dialect):
    expected = cc.fit(pd.read_csv(EXAMPLE_FILE), FORMULA, exact_only=True)
    assert get_means(fit_text(DIALECTS[dialect])) == get_means(expected)


def test_byte_order_mark_overrides_encoding(fit_text):
    text, formula = CANONICAL_CSV.replace("water", "rosée"), "height ~ rosée + C(soil)"
    expected = get_means(fit_text(CANONICAL_CSV))
    for file_encoding in ("utf-8-sig", "utf-16"):
        assert get_means(fit_text(text, formula, file_encoding, encoding="cp1252")) == expected
    for encoding in ("cp850", "mac_roman", "utf-16-be"):
        assert get_means(fit_text(text, formula, encoding, encoding=encoding)) == expected


@pytest.mark.parametrize("file_encoding", ["utf-16-le", "utf-16-be"])
def test_utf_16_without_byte_order_mark_requires_encoding(fit_text, file_encoding):
    with pytest.raises(cc.InputError, match=r"not utf-8 text .* --encoding"):
        fit_text(CANONICAL_CSV, FORMULA, file_encoding)


@pytest.mark.parametrize("encoding", ["cp9999", "hex", "rot13"])
def test_invalid_text_encoding_is_rejected(fit_text, encoding):
    with pytest.raises(cc.InputError, match=f"cannot be read: .*{encoding}"):
        fit_text(CANONICAL_CSV, encoding=encoding)


def test_column_names_accept_spaces_and_accents(fit_text):
    text = CANONICAL_CSV.replace("water", "eau ajoutée (l)")
    formula = "height ~ `eau ajoutée (l)` + C(soil)"
    result = fit_text(unicodedata.normalize("NFD", text), formula)
    assert result.parameters[1].name == "eau ajoutée (l)"
    for encoding in ("cp1252", "utf-16"):
        assert get_means(fit_text(text, formula, encoding, encoding=encoding)) == get_means(result)
    with pytest.raises(cc.InputError, match="--encoding"):
        fit_text(text, formula, "cp1252")


@pytest.mark.parametrize(
    ("text", "options", "mean"),
    [
        ("y\n1,5\n2,5\n5\n6\n", {}, 3.75),
        ('y\n"1,200.5"\n799.5\n1000\n1000\n', {}, 1000),
        ("y;z\n1.200,5;0\n799,5;0\n1 000;0\n1000;0\n", {}, 1000),
        ("y\n1.200\n1.400\n1.100\n1.500\n", {}, 1.3),
        ("y;z\n1.200;0\n1.400;0\n1.100;0\n1.500;0\n", {"decimal": ","}, 1300),
        ("y;z\n1,200;0\n1,400;0\n1,100;0\n1,500;0\n", {"decimal": ","}, 1.3),
        ("y\nTRUE\nfalse\nTrue\nTRUE\n", {}, 0.75),
    ],
)
def test_number_formats_are_parsed(fit_text, text, options, mean):
    assert get_means(fit_text(text, "y ~ 1", **options))[0] == pytest.approx(mean)


@pytest.mark.parametrize(
    ("text", "formula", "message_pattern"),
    [
        (replace_cell(CANONICAL_CSV, 7, "water", "dry"), FORMULA, "row 7, column 'water' .* 'dry'"),
        (replace_cell(CANONICAL_CSV, 2, "height", "#DIV/0!"), FORMULA, "row 2, column 'height'"),
        (
            replace_cell(CANONICAL_CSV, 7, "water", "inf"),
            FORMULA,
            "row 7, column 'water' .* infinite",
        ),
        (
            replace_cell(CANONICAL_CSV, 7, "water", '"3,5"'),
            FORMULA,
            "row 7, column 'water' .* '3,5'",
        ),
        (
            "Title\n\n" + replace_cell(CANONICAL_CSV, 7, "water", "?").replace("\n", "\n\n \n", 1),
            FORMULA,
            "row 11, column 'water'",
        ),
        (
            replace_cell(CANONICAL_CSV, 7, "water", "3,5"),
            FORMULA,
            "header has 5 cells, but row 7 of .* has 6 cells",
        ),
        (replace_cell(CANONICAL_CSV, 4, "soil", "Clay"), "height ~ soil", "both 'Clay' and 'clay'"),
        (re.sub(r",(\d+\.\d),", r",\1 l,", CANONICAL_CSV), FORMULA, "row 2, column 'water'"),
        ("y;z\n1,200;0\n1,400;0\n", "y ~ 1", "row 2, .* --decimal"),
        ("y;z\n1.200;0\n1.400;0\n", "y ~ 1", "row 2, .* --decimal"),
        ("y\tx\n1.200\t0,5\n900\t1,5\n", "y ~ x", "row 2, column 'y' .* --decimal"),
        (
            CANONICAL_CSV,
            "height ~ rain",
            "no column 'rain' in .*; its columns are 'height', 'water'",
        ),
        (CANONICAL_CSV.replace("sown", "water"), FORMULA, "2 columns named 'water'"),
        (CANONICAL_CSV.splitlines()[0], FORMULA, "no row"),
        ("\n", FORMULA, "is empty"),
        (CANONICAL_CSV + "\n17.8\n", FORMULA, "row 51 of .* has 1 cell"),
        (CANONICAL_CSV + "clay\n", FORMULA, "row 50 of .* has 1 cell"),
    ],
    ids=range(17),
)
def test_invalid_table_error_reports_cause(fit_text, text, formula, message_pattern):
    with pytest.raises(cc.InputError, match=message_pattern):
        fit_text(text, formula)


def test_incomplete_rows_are_dropped_and_counted(fit_text):
    text = replace_cell(
        replace_cell(replace_cell(CANONICAL_CSV, 3, "water", "NA"), 9, "soil", ""), 4, "sown", ""
    )
    result = fit_text(text)
    expected = cc.fit(pd.read_csv(EXAMPLE_FILE).drop([1, 7]), FORMULA, exact_only=True)
    assert get_means(result) == get_means(expected)
    assert "dropped 2 rows" in str(result)


def test_data_frame_preserves_level_order_and_row_labels():
    frame = pd.read_csv(EXAMPLE_FILE).rename(index=lambda row: f"tray {row}")
    frame["soil"] = pd.Categorical(frame["soil"], ["sand", "peat", "loam", "clay"])
    names = [
        parameter.name for parameter in cc.fit(frame, "height ~ soil", exact_only=True).parameters
    ]
    assert names == ["Intercept", "soil[T.loam]", "soil[T.clay]", "sigma"]
    frame["water"] = np.where(frame.index == "tray 5", "dry", frame["water"].astype(object))
    with pytest.raises(cc.InputError, match="row tray 5, column 'water'"):
        cc.fit(frame, FORMULA, exact_only=True)


def test_names_and_cells_are_never_evaluated(fit_text, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code, markup = "open('evaluated'+'.txt'*1).close()", "z<script>$x^$</script>"
    result = fit_text(CANONICAL_CSV.replace("water", code).replace("loam", markup), "height ~ .")
    assert {code, f"soil[T.{markup}]"} <= {parameter.name for parameter in result.parameters}
    assert markup not in result.save(tmp_path / "report.html").read_text()
