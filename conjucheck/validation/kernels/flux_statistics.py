"""Bounded statistics whose expectation under the posterior is zero, with no normalising constant.

With Barker's probability a(x, y) = p(y) / (p(x) + p(y)), the flux p(x) a(x, y) is symmetric. For a
shift d and any function h, h(x + d/2) a(x, x + d) - h(x - d/2) a(x, x - d) therefore has mean zero.
This needs no gradient, and also holds for discrete entries and at the edge of a support.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from conjucheck.backends.density import JointDensity
from conjucheck.validation.kernels.layout import StateLayout

_MAX_WHITENED_SIZE = 60
_MAX_PARTNER_COUNT = 3
_MAX_STANDARD_SCORE = 3.5
_MAX_BATCH_VALUE_COUNT = 2**21


class Chart:
    """The unconstrained coordinates of a model's states."""

    def __init__(self, density: JointDensity, layout: StateLayout) -> None:
        self._density, self._layout = density, layout
        self.columns = {name: np.r_[density.get_columns(name)] for name in layout.names}
        self.size = sum(map(len, self.columns.values()))
        self.is_discrete = np.zeros(self.size, dtype=bool)
        self.labels = [""] * self.size
        for name, columns in self.columns.items():
            self.is_discrete[columns] = name in density.discrete_names
            for column, entry in zip(columns, layout.entries[name].tolist(), strict=False):
                is_elementwise = len(columns) == len(layout.entries[name])
                self.labels[column] = layout.format_entries([entry]) if is_elementwise else name

    def select_columns(self, is_selected: np.ndarray) -> np.ndarray:
        """Return the coordinates of the entries in the mask `is_selected`."""
        parts = [np.zeros(0, int)]
        for name in self._layout.get_names(is_selected):
            columns, mask = self.columns[name], is_selected[self._layout.entries[name]]
            parts.append(columns[mask] if len(columns) == len(mask) else columns)
        return np.concatenate(parts)

    def convert_states(self, states: np.ndarray) -> np.ndarray:
        points = self._density.unconstrain_points(self._layout.create_points(states))
        coordinates = np.empty((len(states), self.size))
        for name, columns in self.columns.items():
            coordinates[:, columns] = points[name].reshape(len(states), -1)
        return coordinates

    def compute_log_density(self, coordinates: np.ndarray) -> np.ndarray:
        batches = np.array_split(coordinates, 1 + coordinates.size // _MAX_BATCH_VALUE_COUNT)
        values = np.concatenate([self._density.compute_unconstrained_density(b) for b in batches])
        return np.where(np.isnan(values), -np.inf, values)


@dataclass(frozen=True)
class Statistics:
    """`values` has axes (statistic, state). `null_variances` allows for events that are too rare
    to have occurred."""

    values: np.ndarray
    labels: list[str]
    null_variances: np.ndarray
    columns: np.ndarray  # the coordinate that each statistic mainly tests


class FluxStatistics:
    """Shifts along `columns`, with scales from `sample`, which must not be the tested states."""

    def __init__(
        self, chart: Chart, sample: np.ndarray, columns: np.ndarray, is_whitened: bool = True
    ) -> None:
        self._chart = chart
        lower, self.centres, upper = np.quantile(sample, [0.16, 0.5, 0.84], axis=0)
        self.centres = np.where(chart.is_discrete, sample.mean(axis=0), self.centres)
        scales = np.where(chart.is_discrete, sample.std(axis=0), (upper - lower) / 2)
        self.scales = np.where(scales > 0, scales, 1.0)
        scores = self.standardise(sample)
        correlation = scores.T @ scores / len(scores) + 1e-6 * np.eye(chart.size)
        precision = np.linalg.inv(
            correlation + chart.size / len(scores) * 0.01 * np.eye(chart.size)
        )
        steps = self.scales / np.sqrt(np.diag(precision))
        steps = np.where(chart.is_discrete, np.maximum(np.round(steps), 1), steps)
        # Each shift, with the linear functions of the standard scores that multiply its flux.
        self._shifts: list[tuple[int, np.ndarray, list[tuple[str, np.ndarray]]]] = []
        for column in columns:
            unit = (np.arange(chart.size) == column).astype(float)
            residual = precision[column] / np.sqrt(precision[column, column])
            partners = np.argsort(-np.abs(residual) * (1 - unit))[
                : min(_MAX_PARTNER_COUNT, chart.size - 1)
            ]
            weights = [("spread of {}", residual)] + [
                (
                    f"dependence of {{}} on {chart.labels[other]}",
                    (np.arange(chart.size) == other) * 1.0,
                )
                for other in partners
            ]
            self._shifts.append((column, steps * unit, weights))
        smooth_columns = columns[~chart.is_discrete[columns]]
        if is_whitened and 1 < len(smooth_columns) <= _MAX_WHITENED_SIZE:
            # These move the other coordinates along their regression on one of them.
            is_smooth = np.isin(np.arange(chart.size), smooth_columns)
            for column in smooth_columns:
                weights = [("spread of {}", (np.arange(chart.size) == column) * 1.0)]
                self._shifts.append(
                    (column, self.scales * correlation[column] * is_smooth, weights)
                )

    @property
    def evaluation_count(self) -> int:
        """The number of density evaluations for each state."""
        return 1 + 2 * len(self._shifts)

    def standardise(self, coordinates: np.ndarray) -> np.ndarray:
        scores = (coordinates - self.centres) / self.scales
        return scores.clip(-_MAX_STANDARD_SCORE, _MAX_STANDARD_SCORE)

    def compute_statistics(self, coordinates: np.ndarray) -> Statistics:
        log_density = self._chart.compute_log_density(coordinates)
        rows, labels, null_variances, columns = [], [], [], []
        for column, shift, weights in self._shifts:
            forward, backward = (
                np.nan_to_num(special.expit(self._chart.compute_log_density(other) - log_density))
                for other in (coordinates + shift, coordinates - shift)
            )
            midpoints = [self.standardise(coordinates + sign * shift / 2) for sign in (1, -1)]
            factors = [("location of {}", np.ones((2, 1)))] + [
                (label, np.array([scores @ weight for scores in midpoints]).clip(-4, 4))
                for label, weight in weights
            ]
            for label, (first, second) in factors:
                rows.append(first * forward - second * backward)
                labels.append(label.replace("{}", self._chart.labels[column], 1))
                columns.append(column)
                # The symmetry of the flux also gives the variance from the other side of an event.
                variance = first**2 * forward * (1 - forward) + second**2 * backward * (
                    1 - backward
                )
                null_variances.append(np.mean(variance - 2 * first * second * forward * backward))
        return Statistics(np.array(rows), labels, np.array(null_variances), np.array(columns))
