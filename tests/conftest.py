import os
from pathlib import Path

import pytest

from conjucheck.validation.formula_corrections import disable_symbolic_corrections


@pytest.fixture(autouse=True)
def symbolic_corrections():
    """Save a derivation for each planted error. tests/symbolic overrides this fixture."""
    with disable_symbolic_corrections():
        yield


@pytest.fixture(scope="session")
def reference_data():
    """The directory of published data sets, which the project does not ship."""
    data_directory = os.environ.get("CONJUCHECK_REFERENCE_DATA")
    if not data_directory:
        pytest.skip("CONJUCHECK_REFERENCE_DATA does not name a directory of published data")
    return Path(data_directory)
