"""Hypothesis strategies for the inputs of a sweep.

An incorrect formula can give the correct value for a symmetric prior, a zero mean, a unit scale or
a diagonal matrix. These strategies generate unequal, nonzero values and dense matrices, and shrink
towards simple values.
"""

import numpy as np
from hypothesis import strategies as st
from hypothesis.strategies import SearchStrategy

Size = int | str


def _build_length_strategy(size: Size) -> SearchStrategy[int]:
    if isinstance(size, str):
        return st.shared(st.integers(0, 8), key=("conjucheck length", size))
    return st.just(size)


def real() -> SearchStrategy[float]:
    """Return a strategy for real numbers in [-50, 50].

    Returns
    -------
    SearchStrategy[float]
        Multiples of 0.01, which shrink towards 0.

    Examples
    --------
    >>> import conjucheck as cc
    >>> inputs = {"prior_mean": cc.strategies.real()}
    """
    return st.integers(-20, 20).map(float) | st.integers(-5000, 5000).map(lambda n: n / 100)


def positive() -> SearchStrategy[float]:
    """Return a strategy for positive numbers in [0.05, 50].

    Returns
    -------
    SearchStrategy[float]
        Multiples of 0.01, which shrink towards 1.

    Examples
    --------
    >>> import conjucheck as cc
    >>> inputs = {"shape": cc.strategies.positive(), "rate": cc.strategies.positive()}
    """
    return st.integers(1, 20).map(float) | st.integers(5, 5000).map(lambda n: n / 100)


def probability() -> SearchStrategy[float]:
    """Return a strategy for probabilities in [0.01, 0.99].

    Returns
    -------
    SearchStrategy[float]
        Multiples of 0.01, which shrink towards 0.5.

    Examples
    --------
    >>> import conjucheck as cc
    >>> inputs = {"success_probability": cc.strategies.probability()}
    """
    return st.integers(-49, 49).map(lambda n: (50 + n) / 100)


def count(most: int = 30) -> SearchStrategy[int]:
    """Return a strategy for nonnegative integers.

    Parameters
    ----------
    most : int, default 30
        The maximum value, inclusive.

    Returns
    -------
    SearchStrategy[int]
        Integers that shrink towards 0.

    Examples
    --------
    >>> import conjucheck as cc
    >>> inputs = {"successes": cc.strategies.count(10)}
    """
    return st.integers(0, most)


def array(entries: SearchStrategy, *shape: Size) -> SearchStrategy[np.ndarray]:
    """Return a strategy for arrays.

    Parameters
    ----------
    entries : SearchStrategy
        The strategy for each entry.
    *shape : int or str
        The length of each axis. A string names a random length from 0 to 8, which is the same for
        all axes with that name in one example. The default shape is ("n",).

    Returns
    -------
    SearchStrategy[ndarray]
        Arrays of the given shape.

    Examples
    --------
    A design matrix with two columns, and a response with the same number of rows:

    >>> from conjucheck.strategies import array, real
    >>> inputs = {"design": array(real(), "n", 2), "y": array(real(), "n")}
    """

    def build_array_strategy(lengths: tuple[int, ...]) -> SearchStrategy[np.ndarray]:
        entry_count = int(np.prod(lengths))
        values = st.lists(entries, min_size=entry_count, max_size=entry_count)
        return values.map(lambda flat_values: np.array(flat_values).reshape(lengths))

    return st.tuples(*(_build_length_strategy(length) for length in shape or ("n",))).flatmap(
        build_array_strategy
    )


def covariance(dimension: int) -> SearchStrategy[np.ndarray]:
    """Return a strategy for dense, symmetric positive definite matrices.

    Parameters
    ----------
    dimension : int
        The number of rows and of columns.

    Returns
    -------
    SearchStrategy[ndarray]
        Matrices that shrink towards the identity matrix.

    Examples
    --------
    >>> import conjucheck as cc
    >>> inputs = {"prior_cov": cc.strategies.covariance(2)}
    """
    parts = st.tuples(array(st.integers(-4, 4), dimension, dimension), array(positive(), dimension))
    return parts.map(lambda pair: pair[0] @ pair[0].T + np.diag(pair[1]))
