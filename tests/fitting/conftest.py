import pytest

import conjucheck as cc


@pytest.fixture
def fit_text(tmp_path):
    """Return a function that saves text as a file and fits it exactly."""

    def fit_file(text, formula="height ~ water + C(soil)", file_encoding="utf-8", **options):
        path = tmp_path / "my [data].csv"
        path.write_bytes(text.encode(file_encoding))
        return cc.fit(path, formula, exact_only=True, **options)

    return fit_file
