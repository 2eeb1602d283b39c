"""The mass on which a claim and a model disagree, outside the claim's bulk."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Protocol

import numpy as np

from conjucheck.backends.density import Density, Points
from conjucheck.backends.model_probes import ModelProbes
from conjucheck.backends.points import format_point, select_points
from conjucheck.validation.identity import rounding_error
from conjucheck.validation.identity.coordinates import Coordinates
from conjucheck.validation.identity.half_space import estimate_excluded_mass
from conjucheck.validation.identity.mass_estimation import ModeFinder
from conjucheck.validation.identity.probe_points import is_representable

_MIN_LOG_RATIO = 1e-7
_NOISE_MARGIN = 30
_MAX_START_COUNT = 8
_MAX_LISTED_SIZE, _MAX_SCANNED_SIZE, _MAX_TESTED_SIZE = 4, 48, 1000
_REMOTE_LOG_DENSITY = 1e3
_MAX_NOISE = 0.01
_MIN_INTERACTION = 0.01  # in log density
_BUDGET = 5e8  # in array elements
_MIN_EVALUATION_COUNT = 1500
# Less mass than this is negligible, unless it lies far enough away to move a variance.
_MAX_NEGLIGIBLE_MASS = 2e-8
_MAX_NEGLIGIBLE_EFFECT = 1e-6
_MAX_SQUARED_DISTANCE = 1e7
_MIN_IMPORTANCE_ESS = 10
# By Markov's inequality, an importance sampling estimate this large rules out negligible mass.
_CONCLUSIVE_ESTIMATE = 1e-2


class ClaimedDensity(Protocol):
    """A claimed distribution or log density function."""

    @property
    def point_cost(self) -> int: ...

    def logpdf(self, points: Points, *, is_tolerant: bool = False) -> np.ndarray: ...


@dataclass(frozen=True)
class Discrepancy:
    """A region where the densities differ by `exp(log_mass)` times the claim's total mass."""

    location: str
    log_mass: float
    is_missing: bool  # the model has the mass, and the claim does not
    is_outside_support: bool
    squared_distance: float  # from the bulk, in squared standard deviations
    is_converged: bool  # if False, `log_mass` is unreliable
    is_precise: bool = True

    @property
    def effect(self) -> float:
        """The relative change that this mass could make to a mean or a variance."""
        distance = min(self.squared_distance, _MAX_SQUARED_DISTANCE)
        return float(np.exp(min(self.log_mass, 0.0)) * (1 + distance))

    @property
    def is_material(self) -> bool:
        is_large = self.log_mass > np.log(_MAX_NEGLIGIBLE_MASS)
        return self.is_converged and (is_large or self.effect > _MAX_NEGLIGIBLE_EFFECT)

    def format_message(self) -> str:
        location = self.location
        if self.is_missing:
            fraction = _format_fraction(float(np.exp(-np.logaddexp(0, -self.log_mass))))
            if self.is_outside_support:
                return (
                    f"The claim's support is too small: it rules out {location}, which the model "
                    f"allows. About {fraction} of the posterior mass lies there."
                )
            return f"The claim omits about {fraction} of the posterior mass, around {location}."
        fraction = _format_fraction(float(np.exp(min(self.log_mass, 0.0))))
        if self.is_outside_support:
            return (
                f"The claim's support is too large: it allows {location}, which the model rules "
                f"out. About {fraction} of the claim's mass lies there."
            )
        return (
            f"The claim puts about {fraction} of its mass around {location}, where the model "
            "does not."
        )


def _format_fraction(fraction: float) -> str:
    if fraction < 1e-4:
        return f"{fraction:.0e}"
    return (
        "99.9% or more"
        if fraction > 0.999
        else f"{100 * fraction:.{3 if fraction > 0.99 else 2}g}%"
    )


@dataclass
class DiscrepancySearch:
    """In the bulk, `level` is log q, `constant` is log p - log q and `tolerance` is its error.

    `has_support` is False for a log density function, which is evaluated only where the model is
    finite.
    """

    density: Density
    claim: ClaimedDensity
    coordinates: Coordinates
    bulk: np.ndarray  # the first row is the centre
    level: float
    constant: float
    tolerance: float
    has_support: bool
    rng: np.random.Generator
    _evaluation_count: int = field(default=0, init=False)
    _modes: list[np.ndarray] = field(default_factory=list, init=False)

    @property
    def _centre(self) -> np.ndarray:
        return self.bulk[0]

    @cached_property
    def _finder(self) -> ModeFinder:
        lower, upper = np.quantile(self.bulk, [0.16, 0.84], axis=0)
        is_discrete = self.coordinates.is_discrete
        scales = np.maximum((upper - lower) / 2, np.where(is_discrete, 1.0, 1e-300))
        return ModeFinder(scales, is_discrete, int(self._max_evaluation_count / 16))

    @cached_property
    def _max_evaluation_count(self) -> float:
        cost = self.density.point_cost + self.claim.point_cost
        return max(_BUDGET / cost, _MIN_EVALUATION_COUNT)

    def _has_budget(self) -> bool:
        return self._evaluation_count < self._max_evaluation_count

    def compare_points(self, points: Points) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return log p / Z, log q, and log |p / Z - q| where rounding does not explain it."""
        model, magnitudes = self.density.compute_log_density(points)
        model = model - self.constant
        self._evaluation_count += len(model)
        is_usable = is_representable(points) & ~np.isnan(model) & (model < np.inf)
        is_usable &= ~self.coordinates.is_degenerate(points)
        if not self.has_support:
            is_usable &= np.isfinite(model)
        log_claim = np.full(len(model), np.nan)
        log_claim[is_usable] = self.claim.logpdf(select_points(points, is_usable), is_tolerant=True)
        log_claim[is_usable & np.isnan(log_claim)] = -np.inf
        with np.errstate(all="ignore"):
            log_ratio = np.abs(model - log_claim)
            distance = np.abs(np.where(np.isfinite(log_claim), log_claim, self.level) - self.level)
            tolerances = _MIN_LOG_RATIO + _NOISE_MARGIN * (
                self.tolerance * (1 + distance)
                + rounding_error.ULPS * rounding_error.EPS * magnitudes
            )
            rows = np.flatnonzero((log_ratio > tolerances) & np.isfinite(log_ratio))
            if rows.size:
                tolerances[rows] += 4 * rounding_error.measure_sensitivity(
                    lambda perturbed_points: self.claim.logpdf(perturbed_points, is_tolerant=True),
                    select_points(points, rows),
                    log_claim[rows],
                    self.rng,
                )
            difference = np.fmax(model, log_claim) + np.log(-np.expm1(-log_ratio))
            is_different = (log_ratio > tolerances) & (log_claim < np.inf)
        return model, log_claim, np.where(is_different, difference, -np.inf)

    def _compute_log_difference(self, rows: np.ndarray) -> np.ndarray:
        return self.compare_points(self.coordinates.expand_rows(rows))[2]

    def _compute_log_exclusion(self, rows: np.ndarray) -> np.ndarray:
        model, _, difference = self.compare_points(self.coordinates.expand_rows(rows))
        return np.where(model == -np.inf, difference, -np.inf)

    def _compute_log_claim(self, rows: np.ndarray) -> np.ndarray:
        points = self.coordinates.expand_rows(rows)
        values = np.nan_to_num(
            self.claim.logpdf(points, is_tolerant=True), False, -np.inf, -np.inf, -np.inf
        )
        if not self.has_support:
            values[~np.isfinite(self.density.compute_log_density(points)[0])] = -np.inf
        return np.where(is_representable(points), values, -np.inf)

    def find_discrepancies(self, batches: Iterable[Points]) -> list[Discrepancy]:
        """Maximise the difference between the densities, until a maximum has material mass."""
        starts = []
        for points in batches:
            differences = self.compare_points(points)[2]
            order = np.argsort(-differences)[: np.isfinite(differences).sum()]
            # The highest point may lead to negligible mass, and a lower one to material mass.
            selected_indices = (
                order[np.unique(np.linspace(0, 1, 4) ** 2 * (len(order) - 1)).astype(int)]
                if order.size
                else order
            )
            rows = self.coordinates.flatten_points(select_points(points, selected_indices))
            starts += [
                (rank, -differences[i], row)
                for rank, (i, row) in enumerate(zip(selected_indices, rows, strict=True))
            ]
        self._evaluation_count = 0
        discrepancies: list[Discrepancy] = []
        with np.errstate(all="ignore"):
            for _, _, row in sorted(starts, key=lambda start: start[:2])[:_MAX_START_COUNT]:
                if (discrepancy := self._measure_discrepancy(row)) is not None:
                    discrepancies.append(discrepancy)
                    if discrepancy.is_material:
                        break
        return discrepancies

    def _leads_to_known_mode(self, row: np.ndarray) -> bool:
        """Return whether the difference increases monotonically from `row` to a known mode."""
        for mode in self._modes:
            values = self._compute_log_difference(np.linspace(row, mode, 12))
            if np.isfinite(values).all() and (np.diff(values) > -1).all():
                return True
        return False

    def _measure_discrepancy(self, row: np.ndarray) -> Discrepancy | None:
        finder, centre = self._finder, self._centre
        if self._is_boundary_artefact(row):
            return None
        row = finder.reset_coordinates(self._compute_log_difference, row, centre)
        (model,), (log_claim,), (difference,) = self.compare_points(
            self.coordinates.expand_rows(row[None])
        )
        # Where the claim has mass, its draws and tails give a start of higher density.
        if not np.isfinite(difference) or model < log_claim < self.level - _REMOTE_LOG_DENSITY:
            return None
        row, columns = self._isolate_coordinates(row)
        if self._leads_to_known_mode(row):
            return None
        is_joint = len(columns) > 1 and not self.coordinates.is_discrete[columns].any()
        if model == -np.inf and is_joint and self._has_budget():
            point, log_mass = estimate_excluded_mass(
                self._compute_log_exclusion, self._compute_log_claim, row, self.bulk, self.rng
            )
            if (
                excluded_region := self._build_discrepancy(point, columns, log_mass, True)
            ).is_material:
                return excluded_region
        is_complete, columns = len(columns) <= _MAX_SCANNED_SIZE, columns[:_MAX_SCANNED_SIZE]
        mode = finder.find_mode(self._compute_log_difference, row, columns, self._has_budget)
        self._modes.append(mode.row)
        if self._is_noise(mode.row):
            return None
        log_mass = mode.log_mass
        if len(columns) < row.size or not self.has_support:
            # Both masses are then of a slice, or unnormalised, and only their ratio has meaning.
            log_mass -= finder.find_mode(self._compute_log_claim, centre, columns).log_mass
        discrepancy = self._build_discrepancy(mode.row, columns, log_mass, mode.is_converged)
        # Coordinates that were not optimised can only have made the estimate too low.
        return (
            discrepancy
            if is_complete or discrepancy.is_material
            else replace(discrepancy, is_converged=False)
        )

    def _is_boundary_artefact(self, row: np.ndarray) -> bool:
        """Return whether the difference vanishes when `row` moves inwards by its rounding error.

        An open and a closed support differ on their boundary, which has no volume. With several
        entries on it, a scan along any single coordinate would not show that.
        """
        steps = 4 * rounding_error.ULPS * rounding_error.EPS * np.abs(row)
        interior = row + np.sign(self._centre - row) * steps * ~self.coordinates.is_discrete
        return not np.isfinite(self._compute_log_difference(interior[None])[0])

    def _is_noise(self, row: np.ndarray) -> bool:
        """Return whether the rounding error around `row` explains the difference there."""

        def compute_ratios(points: Points) -> np.ndarray:
            return np.subtract(*self.compare_points(points)[:2])

        point, target = (
            self.coordinates.expand_rows(vector[None]) for vector in (row, self.bulk[-1])
        )
        noise = rounding_error.measure_noise(compute_ratios, point, target, self.coordinates)
        return bool(np.abs(compute_ratios(point))[0] < min(_NOISE_MARGIN * noise, _MAX_NOISE))

    def _isolate_coordinates(self, row: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return `row` and the coordinates that affect the difference, by decreasing effect.

        Any other coordinate changes the difference by the same factor as it changes the claim, so
        it cancels from their ratio. It is moved to the centre.
        """
        centre = self._centre
        alternatives = np.where(
            row != centre,
            centre,
            self.bulk[(self.bulk != centre).argmax(axis=0), np.arange(row.size)],
        )
        tested_columns = np.flatnonzero((row != centre) | (row.size <= _MAX_TESTED_SIZE))
        if row.size == 1 or len(tested_columns) > _MAX_TESTED_SIZE:
            return row, tested_columns
        masks = tested_columns[:, None] == np.arange(row.size)
        differences = self._compute_log_difference(
            np.vstack([row, np.where(masks, alternatives, row)])
        )
        perturbed_row = np.where(row != centre, row, alternatives)
        claims = self._compute_log_claim(
            np.vstack([centre, np.where(masks, perturbed_row, centre)])
        )
        expected = (claims[1:] - claims[0]) * np.where(row != centre, -1, 1)[tested_columns]
        interactions = np.nan_to_num(
            np.abs(differences[1:] - differences[0] - expected), nan=np.inf
        )
        order = np.argsort(-interactions, kind="stable")
        columns = tested_columns[order[: max(1, (interactions > _MIN_INTERACTION).sum())]]
        isolated_row = np.where(np.isin(np.arange(row.size), columns), row, centre)
        if np.isfinite(self._compute_log_difference(isolated_row[None])[0]):
            return isolated_row, columns
        return row, tested_columns[order]

    def _build_discrepancy(
        self, row: np.ndarray, columns: np.ndarray, log_mass: float, is_converged: bool
    ) -> Discrepancy:
        point = self.coordinates.expand_rows(row[None])
        (model,), (log_claim,), _ = self.compare_points(point)
        distance = float(np.max(np.abs(row - self._centre) / self._finder.scales))
        return Discrepancy(
            self._format_location(row, columns),
            float(log_mass),
            is_missing=bool(model > log_claim),
            is_outside_support=bool(min(model, log_claim) == -np.inf),
            # A slight difference changes the variance only slightly, however far away it is.
            squared_distance=min(distance, 1e100) ** 2 * min(abs(model - log_claim), 1.0),
            is_converged=is_converged,
        )

    def _format_location(self, row: np.ndarray, columns: np.ndarray) -> str:
        if self.coordinates.subspaces:
            return format_point(self.coordinates.expand_rows(row[None]))
        listed_columns = np.sort(columns[:_MAX_LISTED_SIZE])
        text = ", ".join(
            f"{self.coordinates.labels[index]} = {row[index]:.6g}" for index in listed_columns
        )
        return f"{text}, ..." if len(columns) > len(listed_columns) else text

    def estimate_missing_evidence(self, probes: ModelProbes) -> Discrepancy | None:
        """Estimate the evidence that the claim leaves unexplained, from draws of a proper prior.

        The estimate is returned only if it is reliable, or large enough to be conclusive.
        """
        if probes.compute_log_likelihood is None or not self.has_support:
            return None
        log_likelihood = probes.compute_log_likelihood()
        points = select_points(dict(probes.points), slice(len(log_likelihood)))
        model, log_claim, difference = self.compare_points(points)
        with np.errstate(all="ignore"):
            log_weights = difference - model + log_likelihood - self.constant
            log_weights = np.where(
                (model > log_claim) & ~np.isnan(log_weights), log_weights, -np.inf
            )
            if not np.isfinite(log_weights.max()):
                return None
            log_mass = np.logaddexp.reduce(log_weights) - np.log(len(log_weights))
            weights = np.exp(log_weights - log_weights.max())
            row = self.coordinates.flatten_points(points)[difference.argmax()]
            is_reliable = weights.sum() ** 2 / (weights**2).sum() >= _MIN_IMPORTANCE_ESS
            if not is_reliable and log_mass < np.log(_CONCLUSIVE_ESTIMATE):
                return None
            discrepancy = self._build_discrepancy(*self._isolate_coordinates(row), log_mass, True)
            return replace(discrepancy, is_precise=is_reliable)
