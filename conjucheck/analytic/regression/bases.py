"""Basis functions, which map inputs of shape (N,) or (N, D) to a design matrix.

Any function that does so row by row is a valid basis. The built-in bases start with a column of
ones unless `intercept` is false.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit

from conjucheck.analytic import inputs
from conjucheck.errors import InputError


def convert_to_points(name: str, x: ArrayLike) -> np.ndarray:
    """Return `x` as a matrix with one row per input. `name` is used in error messages."""
    points = inputs.validate_real(name, x)
    if points.ndim > 2:
        raise InputError(f"{name} must be a vector or a matrix, but its shape is {points.shape}")
    return points if points.ndim == 2 else points.reshape(-1, 1)


@dataclass(frozen=True, kw_only=True)
class Basis(ABC):
    """The base class of the built-in bases."""

    intercept: bool = True

    def __call__(self, x: ArrayLike) -> np.ndarray:
        """Return the design matrix of the inputs `x`, of shape (N,) or (N, D)."""
        points = convert_to_points("x", x)
        ones = np.ones((int(self.intercept), len(points)))
        return np.vstack([ones, *self._evaluate_functions(points)]).T

    @abstractmethod
    def _evaluate_functions(self, points: np.ndarray) -> list[np.ndarray]:
        """Return the values of the basis functions at `points`, one row per function."""


@dataclass(frozen=True, kw_only=True)
class IdentityBasis(Basis):
    """The basis 1, x_1, ..., x_D.

    Parameters
    ----------
    intercept : bool, default True
        Whether the first column is a column of ones.

    Examples
    --------
    >>> import conjucheck as cc
    >>> basis = cc.IdentityBasis()
    >>> basis([[2, 3]]).round(3).tolist()
    [[1.0, 2.0, 3.0]]
    """

    def _evaluate_functions(self, points: np.ndarray) -> list[np.ndarray]:
        return [points.T]


@dataclass(frozen=True, kw_only=True)
class PolynomialBasis(Basis):
    """All monomials up to a total degree, in increasing order of degree.

    Parameters
    ----------
    degree : int
        The maximum total degree.
    intercept : bool, default True
        Whether the first column is a column of ones.

    Examples
    --------
    >>> import conjucheck as cc
    >>> basis = cc.PolynomialBasis(degree=3)
    >>> basis([2]).round(3).tolist()
    [[1.0, 2.0, 4.0, 8.0]]
    """

    degree: int

    def __post_init__(self) -> None:
        vars(self).update(degree=int(inputs.validate_counts("degree", self.degree, 0)))

    def _evaluate_functions(self, points: np.ndarray) -> list[np.ndarray]:
        axes = range(points.shape[1])
        # Exponentiation rounds once; repeated multiplication would round at every step.
        return [
            np.prod([points[:, axis] ** factors.count(axis) for axis in set(factors)], axis=0)
            for degree in range(1, self.degree + 1)
            for factors in combinations_with_replacement(axes, degree)
        ]


@dataclass(frozen=True, kw_only=True)
class _LocalBasis(Basis):
    centres: ArrayLike
    width: float

    def __post_init__(self) -> None:
        centres = inputs.finite("centres", convert_to_points("centres", self.centres))
        width = float(inputs.validate_positive("width", self.width, 0))
        # Store tuples, so that bases support equality comparison.
        vars(self).update(centres=tuple(map(tuple, centres.tolist())), width=width)

    def _validate_centres(self, points: np.ndarray) -> np.ndarray:
        centres = convert_to_points("centres", self.centres)
        if centres.shape[1] != points.shape[1]:
            raise InputError(
                f"the centres have {centres.shape[1]} coordinates, but x has {points.shape[1]}"
            )
        return centres


class GaussianBasis(_LocalBasis):
    """The basis exp(-|x - centre|^2 / (2 width^2)), with one function per centre.

    Parameters
    ----------
    centres : array_like of shape (K,) or (K, D)
        The centres of the basis functions.
    width : float
        The positive width of every basis function.
    intercept : bool, default True
        Whether the first column is a column of ones.

    Examples
    --------
    >>> import conjucheck as cc
    >>> basis = cc.GaussianBasis(centres=[0, 1], width=1)
    >>> basis([0]).round(3).tolist()
    [[1.0, 1.0, 0.607]]
    """

    def _evaluate_functions(self, points: np.ndarray) -> list[np.ndarray]:
        offsets = ((points - centre) / self.width for centre in self._validate_centres(points))
        return [np.exp(-(offset**2).sum(axis=1) / 2) for offset in offsets]


class SigmoidBasis(_LocalBasis):
    """The basis logistic((x - centre) / width), with one function per centre and coordinate.

    Parameters
    ----------
    centres : array_like of shape (K,) or (K, D)
        The centres of the basis functions.
    width : float
        The positive width of every basis function.
    intercept : bool, default True
        Whether the first column is a column of ones.

    Examples
    --------
    >>> import conjucheck as cc
    >>> basis = cc.SigmoidBasis(centres=[0, 1], width=1)
    >>> basis([0]).round(3).tolist()
    [[1.0, 0.5, 0.269]]
    """

    def _evaluate_functions(self, points: np.ndarray) -> list[np.ndarray]:
        return [
            expit((points - centre).T / self.width) for centre in self._validate_centres(points)
        ]


@dataclass(frozen=True, kw_only=True)
class FourierBasis(Basis):
    """The sine and cosine of 2 pi k x / period, for each harmonic k and each coordinate of x.

    Parameters
    ----------
    harmonics : int
        The highest harmonic: k = 1, ..., `harmonics`.
    period : float
        The positive period.
    intercept : bool, default True
        Whether the first column is a column of ones.

    Examples
    --------
    >>> import conjucheck as cc
    >>> basis = cc.FourierBasis(harmonics=1, period=12)
    >>> basis([1]).round(3).tolist()
    [[1.0, 0.5, 0.866]]
    """

    harmonics: int
    period: float

    def __post_init__(self) -> None:
        vars(self).update(
            harmonics=int(inputs.validate_counts("harmonics", self.harmonics, 0)),
            period=float(inputs.validate_positive("period", self.period, 0)),
        )

    def _evaluate_functions(self, points: np.ndarray) -> list[np.ndarray]:
        # fmod reduces x modulo the period exactly, so that large inputs lose no phase accuracy.
        phase = 2 * np.pi * np.fmod(points.T, self.period) / self.period
        return [
            function(k * phase)
            for k in range(1, self.harmonics + 1)
            for function in (np.sin, np.cos)
        ]
