import re
from dataclasses import replace
from html.parser import HTMLParser
from urllib.parse import unquote
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from reporting import result_factories

import conjucheck as cc
from conjucheck import reporting
from conjucheck.reporting import figure_style
from conjucheck.reporting.mathml import render_mathml


class ParsedPage(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(re.sub(r"<(style|title)>.*?</\1>", "", html, flags=re.S))

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data

    def get_attribute_values(self, tag, attribute):
        return [attrs.get(attribute) for name, attrs in self.tags if name == tag]


def read_html(path):
    text = path.read_text(encoding="utf-8")
    if path.suffix == ".md":
        text = MarkdownIt("js-default", {"html": True}).render(text)
    return text


def parse_page(path):
    return ParsedPage(read_html(path))


def save_html_and_markdown(result, directory):
    return reporting.ReportDirectory(directory, ["html", "md"]).add_result(result)


@pytest.mark.parametrize("make_result", result_factories.RESULT_FACTORIES[1:])
def test_pages_contain_message_and_corrections(make_result, tmp_path):
    result = make_result()
    for page in [
        *map(parse_page, save_html_and_markdown(result, tmp_path)),
        ParsedPage(result._repr_html_()),
    ]:
        assert result.message in page.text[:200]
        assert not re.search(r"\b(None|nan)\b", page.text)
        for correction in result.corrections:
            assert correction.claimed in page.text
            assert (correction.implied or "no closed form") in page.text


MULTI_PARAGRAPH_MESSAGE = "The claim fails.\n\n# mu is <b>incorrect</b>.\n\ntau is incorrect."


def test_pages_render_each_message_paragraph_as_an_element(tmp_path):
    result = replace(result_factories.make_derivation_failure(), message=MULTI_PARAGRAPH_MESSAGE)
    html_path, markdown_path = save_html_and_markdown(result, tmp_path)
    expected = ["The claim fails.", "# mu is &lt;b&gt;incorrect&lt;/b&gt;.", "tau is incorrect."]
    for html in (read_html(html_path), read_html(markdown_path), result._repr_html_()):
        assert re.findall(r"<p(?: [^>]*)?>(.*?)</p>", html, flags=re.S)[:3] == expected


@pytest.mark.parametrize("file_name", ["overview.html", "overview.md"])
def test_overview_joins_message_paragraphs_in_one_cell(file_name, tmp_path):
    result = replace(result_factories.make_derivation_failure(), message=MULTI_PARAGRAPH_MESSAGE)
    page = parse_page(reporting.save_overview([result], tmp_path / file_name))
    assert "The claim fails. # mu is <b>incorrect</b>. tau is incorrect." in page.text


def test_full_report_has_all_sections_and_renders_each_figure_once(tmp_path, monkeypatch):
    rendered_figures, to_svg = [], figure_style.to_svg
    monkeypatch.setattr(
        figure_style, "to_svg", lambda figure: rendered_figures.append(figure) or to_svg(figure)
    )
    html, markdown = map(
        parse_page, save_html_and_markdown(result_factories.make_sampled_result(), tmp_path)
    )
    assert html.text.split()[0] == "Pass"
    assert len(html.get_attribute_values("math", "")) == 2
    assert all(source.startswith("data:") for source in html.get_attribute_values("img", "src"))
    assert all(
        (tmp_path / unquote(source)).is_file()
        for source in markdown.get_attribute_values("img", "src")
    )
    for page in (html, markdown):
        alt_texts = " ".join(page.get_attribute_values("img", "alt"))
        assert len(page.get_attribute_values("img", "alt")) == len(rendered_figures)
        for figure in ("Density", "Joint", "covariance", "bands", "Trace", "Rank", "Energy"):
            assert figure in alt_texts
        for expected_text in (
            "0.450 to 3.700",
            "R-hat",
            "BFMI",
            "pymc 5.28",
            "run synthetic --seed 7",
        ):
            assert expected_text in page.text


@pytest.mark.parametrize(
    "make_result",
    [
        result_factories.make_sampled_result,
        result_factories.make_derivation_failure,
        result_factories.make_calibration_result,
    ],
)
def test_pages_escape_user_text(make_result, tmp_path):
    result = result_factories.inject_markup(make_result())
    paths = save_html_and_markdown(result, tmp_path)
    paths += [reporting.save_overview([result], tmp_path / name) for name in ("o.html", "o.md")]
    for page in [*map(parse_page, paths), ParsedPage(result._repr_html_())]:
        assert not {tag for tag, _ in page.tags} & {"script", "em", "strong"}
        assert not any("onerror" in attrs for _, attrs in page.tags)
        assert all(link.startswith("#") for link in page.get_attribute_values("a", "href"))
        assert len(page.get_attribute_values("h1", "")) <= 1
        assert result_factories.INJECTION_PAYLOAD.partition("\x1b")[0] in page.text
        assert "\x1b" not in page.text
    for figure in tmp_path.glob("*/*.svg"):
        assert not any("script" in element.tag for element in ElementTree.parse(figure).iter())


def test_figure_labels_disable_mathtext(tmp_path):
    result = result_factories.make_sampled_result(names=["$a$", r"$\bad{$"])
    result.save(tmp_path / "r.md")
    for name in ("densities-1", "densities-3", "covariance-1", "band-1", "trace-1", "rank-1"):
        figure = ElementTree.parse(tmp_path / "r-figures" / f"{name}.svg")
        assert "$a$" in [element.text for element in figure.iter()]


@pytest.mark.parametrize(
    "tex", [r"\text{<script>a</script>}", r"\href{javascript:a}{b}", r"\frac{<script>", r"a < b"]
)
def test_render_mathml_prevents_markup_injection(tex):
    tags = ParsedPage(render_mathml(tex)).tags
    assert tags
    assert all(tag == "code" or tag.startswith("m") for tag, _ in tags)
    assert not any("href" in attrs for _, attrs in tags)


def test_large_report_is_truncated_and_sorted_by_severity(tmp_path):
    result = result_factories.make_sampled_result(200)
    rows = (*result.rows[:-1], replace(result.rows[-1], status="differs"))
    path = replace(result, rows=rows).save(tmp_path / "r.html")
    assert path.stat().st_size < 2_000_000
    text = parse_page(path).text
    assert re.search(r"\n(w\[\d+\], w\[\d+\])", text)[1] == "w[198], w[199]"
    assert "Another 19,500" in text


def test_notebook_css_is_scoped_to_result():
    style = re.search(
        "<style>(.*)</style>", result_factories.make_minimal_result()._repr_html_(), re.S
    )[1]
    selectors = [
        selector for rule in re.findall(r"([^{}]+)\{", style) for selector in rule.split(",")
    ]
    assert selectors
    assert all(selector.strip().startswith(".conjucheck") for selector in selectors)


def test_combined_page_sorts_results_by_severity(tmp_path):
    results = [
        result_factories.make_minimal_result(),
        result_factories.make_constant_chain_result(),
        result_factories.make_derivation_failure(),
    ]
    page = parse_page(reporting.save_combined(results, tmp_path / "all.html"))
    assert [path.name for path in tmp_path.iterdir()] == ["all.html"]
    assert "1 failed, 1 inconclusive, 1 passed" in page.text
    assert page.text.rindex("mismatch") < page.text.rindex("constant") < page.text.rindex("bare")
    assert {link[1:] for link in page.get_attribute_values("a", "href")} <= set(
        page.get_attribute_values("div", "id") + page.get_attribute_values("body", "id")
    )


def test_report_file_names_are_sanitised_and_unique(tmp_path):
    directory = reporting.ReportDirectory(tmp_path / "out", ["html", "nc"])
    for case in ("../up", "index", "a", "A", "", "é" * 300):
        directory.add_result(result_factories.make_minimal_result(case=case))
    (overview,) = directory.write_overview()
    links = [unquote(link) for link in parse_page(overview).get_attribute_values("a", "href")]
    assert links[:5] == ["up.html", "index-2.html", "a.html", "A-2.html", "result.html"]
    assert sorted(path.name for path in tmp_path.rglob("*.*")) == sorted([*links, "index.html"])


def test_unwritable_path_raises_input_error(tmp_path):
    regular_file = tmp_path / "file"
    regular_file.touch()
    with pytest.raises(cc.InputError, match="not a directory"):
        reporting.check_writable(regular_file)
    with pytest.raises(cc.InputError, match="cannot write"):
        reporting.check_writable(regular_file / "subdirectory")
    with pytest.raises(cc.InputError, match="cannot write"):
        result_factories.make_minimal_result().save(regular_file / "r.html")
