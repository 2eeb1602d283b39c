from pathlib import Path

from conjucheck.catalogue import manual


def test_catalogue_page_matches_generated_text():
    stored_text = (Path(__file__).parents[2] / "docs" / "catalogue.md").read_text(encoding="utf-8")
    assert stored_text == manual.render_page(), "Run `python -m conjucheck.catalogue.manual`."
