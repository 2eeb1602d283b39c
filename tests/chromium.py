"""Helpers for testing pages in Chromium with the network disabled."""

import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest

PHONE_WIDTH = 390
MIN_FIGURE_TEXT_SIZE = 9  # in px
MIN_CONTRAST = 4.5  # WCAG's level AA for normal text
NAMED_ROLES = {"button", "DisclosureTriangle", "heading", "image", "link", "navigation", "slider"}


@contextmanager
def open_offline_page(path, width=1200):
    """Yield the loaded page. A page error or a network request fails the test."""
    playwright = pytest.importorskip("playwright.sync_api")
    executable = next(filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None)
    if executable is None:
        pytest.skip("chromium was not found on PATH")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=executable)
        page = browser.new_page(viewport={"width": width, "height": 800}, offline=True)
        requests, errors = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on("console", lambda entry: entry.type == "error" and errors.append(entry.text))
        page.on("dialog", lambda dialog: (errors.append(dialog.message), dialog.dismiss()))
        page.goto(path.as_uri())
        yield page
        browser.close()
    assert errors == []
    assert [url for url in requests if not url.startswith(("file:", "data:"))] == []


def assert_no_overflow_or_broken_images(page):
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")


def assert_accessible_names(page):
    nodes = page.context.new_cdp_session(page).send("Accessibility.getFullAXTree")["nodes"]
    named_nodes = [
        (node["role"]["value"], node.get("name", {}).get("value", "").strip())
        for node in nodes
        if not node["ignored"] and node["role"]["value"] in NAMED_ROLES
    ]
    assert named_nodes
    assert [role for role, name in named_nodes if not name] == []
    assert page.locator("img:not([alt]), img[alt='']").count() == 0


def assert_legible(page):
    """Check the layout, contrast, figure text and names, on a desktop and on a phone."""
    script = Path(__file__).with_name("page_audit.js").read_text(encoding="utf-8")
    for width, scheme in ((1200, "light"), (PHONE_WIDTH, "dark")):
        page.set_viewport_size({"width": width, "height": 800})
        page.emulate_media(color_scheme=scheme)
        audit = page.evaluate(script)
        assert_no_overflow_or_broken_images(page)
        assert (audit["backgroundLuminance"] < 0.5) == (scheme == "dark")
        assert audit["overflowingTables"] == []
        figure_texts = audit["figureTexts"]
        assert bool(figure_texts) == bool(page.locator("img").count())
        assert [text for text in figure_texts if text["isClipped"]] == []
        if width == PHONE_WIDTH:
            assert [text for text in figure_texts if text["size"] < MIN_FIGURE_TEXT_SIZE] == []
        # The numbers in a covariance matrix lie on its cells, not on the figure's background.
        texts = [text for text in figure_texts if not text["figure"].endswith(" covariance")]
        texts += audit["pageTexts"]
        assert [text for text in texts if text["contrast"] < MIN_CONTRAST] == []
    assert_accessible_names(page)
