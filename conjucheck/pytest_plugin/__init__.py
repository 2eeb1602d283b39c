"""A pytest plugin that provides seeds, stored references and a report for tests of samplers.

pytest loads it in every run, so it imports no numerical library until a test needs one.
"""

import argparse
import secrets
from collections.abc import Generator
from typing import Any

import pytest

from conjucheck.pytest_plugin.fixtures import ResultRecorder, StoredReference
from conjucheck.pytest_plugin.summary import SessionSummary
from conjucheck.validation import assertions

_RECORDER_KEY = pytest.StashKey[ResultRecorder]()


def _parse_base_seed(text: str) -> int:
    if text != "random" and not text.isdecimal():
        raise argparse.ArgumentTypeError(f"must be an integer >= 0 or 'random'; got {text!r}")
    return secrets.randbelow(10**9) if text == "random" else int(text)


def pytest_addoption(parser: pytest.Parser) -> None:
    add_option = parser.getgroup("conjucheck").addoption
    add_option(
        "--conjucheck-seed",
        type=_parse_base_seed,
        default=0,
        metavar="N",
        help="the integer from which every test's seed is derived, or 'random' (default: 0)",
    )
    add_option(
        "--conjucheck-update-references",
        action="store_true",
        help="record the references of the selected tests, instead of comparing with them",
    )
    add_option(
        "--conjucheck-report", metavar="FILE.html", help="write all results to one HTML report"
    )


def pytest_configure(config: pytest.Config) -> None:
    if hasattr(config, "workerinput"):
        config.option.conjucheck_seed = config.workerinput["conjucheck_seed"]
    else:
        config.pluginmanager.register(SessionSummary(config), "conjucheck-summary")


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node: Any) -> None:
    """Send the controller's seed to an xdist worker, so that all workers share a random seed."""
    node.workerinput["conjucheck_seed"] = node.config.option.conjucheck_seed


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item: pytest.Item) -> Generator[None, object, object]:
    item.stash[_RECORDER_KEY] = ResultRecorder(item)
    assertions.assertion_listeners.append(item.stash[_RECORDER_KEY])
    try:
        return (yield)
    finally:
        assertions.assertion_listeners.pop()
        del item.stash[_RECORDER_KEY]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item,
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if _RECORDER_KEY in item.stash:
        item.stash[_RECORDER_KEY].annotate_report(report)
    return report


@pytest.fixture
def cc_seed(request: pytest.FixtureRequest) -> int:
    """Return a seed that depends only on the test's name and on --conjucheck-seed.

    Parameters
    ----------
    request : pytest.FixtureRequest
        The request of the test, which pytest supplies.

    Returns
    -------
    int
        A seed in [0, 2**31).

    Examples
    --------
    >>> import numpy as np
    >>> import conjucheck as cc
    >>> def test_draws_are_standard_normal(cc_seed):
    ...     draws = {"x": np.random.default_rng(cc_seed).normal(size=(4, 5000))}
    ...     cc.assert_matches(draws, {"x": cc.Normal(mean=0, sd=1)})
    """
    return request.node.stash[_RECORDER_KEY].generate_seed()


@pytest.fixture
def cc_reference(request: pytest.FixtureRequest) -> StoredReference:
    """Return the test's stored reference, which is references/FILE/TEST.json beside the test.

    Parameters
    ----------
    request : pytest.FixtureRequest
        The request of the test, which pytest supplies.

    Returns
    -------
    StoredReference
        An object whose `assert_matches` method compares draws with the reference.

    Examples
    --------
    >>> import numpy as np
    >>> def test_draws_match_reference(cc_reference, cc_seed):
    ...     draws = {"x": np.random.default_rng(cc_seed).normal(size=(4, 5000))}
    ...     cc_reference.assert_matches(draws)
    """
    return StoredReference(request.node.stash[_RECORDER_KEY])
