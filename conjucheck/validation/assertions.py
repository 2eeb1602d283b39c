"""Assertions on results. The pytest plugin loads this at start-up, so it has no heavy imports."""

from typing import Protocol

import conjucheck  # `conjucheck.Result` is imported only when an annotation is evaluated


class AssertionListener(Protocol):
    """A running test. It records every asserted result, and supplies missing seeds."""

    def generate_seed(self) -> int: ...

    def record_result(self, result: conjucheck.Result) -> None: ...


assertion_listeners: list[AssertionListener] = []  # the innermost is last


class MismatchError(AssertionError):
    """The `AssertionError` for a verdict other than pass.

    Parameters
    ----------
    result : Result
        The result that did not pass. It is available as the attribute `result`.

    Examples
    --------
    >>> import conjucheck as cc
    >>> import numpy as np
    >>> draws = {"x": np.random.default_rng(0).normal(1, 1, (4, 1000))}
    >>> try:
    ...     cc.assert_matches(draws, {"x": cc.Normal(mean=0, sd=1)})
    ... except cc.MismatchError as error:
    ...     print(error.result.verdict)
    fail
    """

    __module__ = "conjucheck"  # tracebacks show the public name

    def __init__(self, result: conjucheck.Result) -> None:
        super().__init__(result)
        self.result = result


def assert_passes(result: conjucheck.Result) -> conjucheck.Result:
    """Assert that the verdict of `result` is pass.

    Parameters
    ----------
    result : Result
        The result of any check.

    Returns
    -------
    Result
        The same result.

    Raises
    ------
    MismatchError
        If the verdict is fail or inconclusive.

    Examples
    --------
    >>> import conjucheck as cc
    >>> cc.assert_passes(cc.run("beta-binomial-typical", sampler=None)).verdict
    'pass'
    """
    __tracebackhide__ = True
    if assertion_listeners:
        assertion_listeners[-1].record_result(result)
    if result.verdict != "pass":
        raise MismatchError(result)
    return result
