"""Functions that plot a result on Matplotlib axes.

Each function draws on `ax`, or on new axes if `ax` is None, and returns the axes.
"""

from conjucheck.reporting.chain_plots import energy, rank, trace
from conjucheck.reporting.comparison_plots import (
    band,
    calibration,
    contour,
    covariance,
    covariance_matrix,
    errors,
    marginal,
)
from conjucheck.reporting.correction_plots import correction

__all__ = [
    "band",
    "calibration",
    "contour",
    "correction",
    "covariance",
    "covariance_matrix",
    "energy",
    "errors",
    "marginal",
    "rank",
    "trace",
]
