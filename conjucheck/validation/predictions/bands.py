"""Exact predictive intervals as a function of one input, for plotting over the data."""

from collections.abc import Callable, Mapping

import numpy as np

from conjucheck.analytic.distributions.base import Distribution
from conjucheck.result import PredictiveBand

INTERVAL_LEVELS = (0.5, 0.8, 0.95)
_GRID_POINT_COUNT = 121
_MAX_DATA_POINTS = 2_000


def build_predictive_band(
    compute_predictive: Callable[[np.ndarray], Distribution],
    x: np.ndarray,
    y: np.ndarray,
    inputs: Mapping[str, float],
    *,
    axis_labels: tuple[str, str] = ("x", "t"),
    grid: np.ndarray | None = None,
    include_inputs: bool = False,
) -> PredictiveBand:
    """Return the predictive intervals on `grid`, which by default spans `x` and `inputs`.

    `inputs` maps the label of each checked prediction to its x coordinate. If `include_inputs`,
    those coordinates are points of the default grid.
    """
    if grid is None:
        coordinates = np.append(x, list(inputs.values()))
        grid = np.linspace(coordinates.min(), coordinates.max(), _GRID_POINT_COUNT)
        grid = np.union1d(grid, list(inputs.values())) if include_inputs else grid
    [(_, marginals)] = compute_predictive(grid).marginals()
    subsample = slice(None, None, max(-(-len(x) // _MAX_DATA_POINTS), 1))
    return PredictiveBand(
        x_label=axis_labels[0],
        y_label=axis_labels[1],
        data_x=_convert_to_tuple(x[subsample]),
        data_y=_convert_to_tuple(y[subsample]),
        x=_convert_to_tuple(grid),
        centre=_convert_to_tuple(marginals.ppf(0.5)),
        limits=tuple(
            (
                level,
                _convert_to_tuple(marginals.ppf((1 - level) / 2)),
                _convert_to_tuple(marginals.isf((1 - level) / 2)),
            )
            for level in INTERVAL_LEVELS
        ),
        inputs=dict(inputs),
    )


def format_input_labels(name: str, points: np.ndarray) -> list[str]:
    """Return a label such as "t(x=1.5)" for each of `points`."""
    rows = points.reshape(len(points), -1)
    if rows.shape[1] > 3:
        return [f"{name}(new row {index})" for index in range(len(rows))]
    return [f"{name}(x={'; '.join(f'{value:g}' for value in row)})" for row in rows]


def _convert_to_tuple(values: np.ndarray) -> tuple[float, ...]:
    return tuple(np.asarray(values, dtype=float).tolist())
