"""The joint density of a `FunctionModel`."""

from collections.abc import Mapping, Sequence
from copy import copy
from typing import Any, Self

import numpy as np
from scipy import special

from conjucheck.backends.density import PointGradient, Points
from conjucheck.backends.function.calls import ModelCalls
from conjucheck.backends.function.constants import collect_constants
from conjucheck.backends.function.model import FunctionModel
from conjucheck.backends.function.supports import IntegerRange, Support
from conjucheck.backends.function.verification import find_gradient_error, measure_noise
from conjucheck.backends.model_probes import ModelProbes
from conjucheck.backends.points import concatenate_points, format_point, select_points
from conjucheck.backends.vector_density import VectorDensity
from conjucheck.draws import format_entry_names
from conjucheck.errors import InputError

_CALL_COST = 5000  # in array elements
_TEST_POINT_COUNT = 8
_BISECTION_COUNT = 40
# A failure is ignored beyond the region that has all but this fraction of the posterior mass.
_NEGLIGIBLE_MASS = 1e-9
# Unless the range of float64 explains it, a failure is reported this much further below the mode.
_REPORTING_MARGIN = 80.0


class FunctionDensity(VectorDensity):
    """`log_joint` is called only inside the declared support, and is -inf outside it.

    Probes reach points so extreme that correct code overflows. A failed call counts as -inf there,
    and raises InputError elsewhere.
    """

    count_names: Sequence[str] = ()

    def __init__(self, model: FunctionModel) -> None:
        self._model, self._supports = model, model.supports
        self._calls = ModelCalls(model, model.observed)
        self._initial_point = {name: value[None] for name, value in model.initial_arrays.items()}
        initial_values = self.unconstrain_points(self._initial_point)
        super().__init__(
            {name: values[0] for name, values in initial_values.items()},
            {name for name, s in self._supports.items() if isinstance(s, IntegerRange)},
        )
        self.shapes = {name: value.shape for name, value in model.initial_arrays.items()}
        self._constants = collect_constants(model.log_joint, model.observed.values())
        self.observation_count = max((array.size for array in self._constants), default=1)
        self.point_cost = _CALL_COST + 4 * (self.observation_count + self.origin.size)
        self.has_single_precision_data = any(a.dtype == np.float32 for a in self._constants)
        self._uses_gradient = self._reports_failures = False
        self._require_repeatable_value()
        self._inspect_function()

    def _require_repeatable_value(self) -> None:
        first, second = (self.compute_log_density(self._initial_point)[0] for _ in range(2))
        with np.errstate(all="ignore"):
            if np.isnan(self._calls.compute_values(self._initial_point)).any():
                raise self._build_failure_error(self._initial_point)
        if not np.allclose(first, second, 1e-9, 0):
            raise InputError(
                f"`log_joint` returned {first[0]:.12g} and then {second[0]:.12g} at "
                f"{format_point(self._initial_point)}. It must not be random or keep state."
            )

    @np.errstate(all="ignore")
    def _inspect_function(self) -> None:
        """Find a mode, and measure the function around it."""
        approximation, rng = self.laplace_approximation, np.random.default_rng(0)
        self._reports_failures = bool(np.isfinite(approximation.log_density))
        if not self._reports_failures:
            return
        scores, directions = rng.standard_normal((2, _TEST_POINT_COUNT, self.origin.size))
        vectors = approximation.transform_scores(scores)
        # The mode of a funnel is atypical, so the gradient is also tested at probe points.
        vectors = np.vstack([vectors, self.generate_unconstrained_probes(4, rng)])
        self.rounding_noise = measure_noise(
            self, vectors[:_TEST_POINT_COUNT], directions * approximation.axis_scales
        )
        if self._model.gradient is None or self.is_discrete.all():
            return
        vectors = vectors[np.isfinite(self.compute_unconstrained_density(vectors))]
        points = self.constrain_vectors(vectors)
        gradients = self._transform_gradients(
            vectors, self._calls.compute_gradients(points, is_strict=True)
        )
        error = find_gradient_error(self, vectors, gradients, approximation.axis_scales)
        if error is not None:
            name, entry = [
                (name, entry)
                for name, value in self.initial_values.items()
                for entry in format_entry_names(name, value.shape)
            ][error.column]
            scale = "" if type(self._supports[name]) is Support else " on the unconstrained scale"
            raise InputError(
                f"`gradient` is wrong for {name!r} at {format_point(points, error.row)}: it gives "
                f"a derivative of {error.actual:.8g} for {entry}{scale}, but finite differences "
                f"of `log_joint` give {error.expected:.8g}."
            )
        self._uses_gradient = True

    def bind_data(self, data: Mapping[str, Any]) -> Self:
        """Return the density for other observed values, on which any failed call counts as -inf."""
        density = copy(self)
        density._calls = ModelCalls(self._model, {**self._model.observed, **data})
        density._reports_failures = False
        return density

    def _transform_vectors(self, vectors: np.ndarray) -> tuple[Points, np.ndarray | float]:
        points: Points = {}
        total: np.ndarray | float = 0.0
        for (name, support), values in zip(
            self._supports.items(), self.split_vectors(vectors), strict=True
        ):
            points[name], log_determinant = support.constrain_values(values)
            total = total + log_determinant
        return points, total

    @np.errstate(all="ignore")
    def constrain_vectors(self, vectors: np.ndarray, names: Sequence[str] | None = None) -> Points:
        points = self._transform_vectors(vectors)[0]
        return {name: points[name].copy() for name in names or self.names}

    @np.errstate(all="ignore")
    def unconstrain_points(self, points: Points) -> Points:
        return {name: s.unconstrain_values(points[name]) for name, s in self._supports.items()}

    def _evaluate_points(self, points: Points) -> np.ndarray:
        """Return `log_joint` inside the support, with NaN for a failed call."""
        is_inside = np.ones(len(points[self.names[0]]), dtype=bool)
        for name, support in self._supports.items():
            mask = support.test_entries(points[name])
            is_inside &= mask.all(axis=tuple(range(1, mask.ndim))) if mask.ndim > 1 else mask
        if is_inside.all():
            return self._calls.compute_values(points)
        values = np.full(len(is_inside), -np.inf)
        values[is_inside] = self._calls.compute_values(select_points(points, is_inside))
        return values

    def _compute_values(self, points: Points) -> np.ndarray:
        values = self._evaluate_points(points)
        if (is_failed := np.isnan(values)).any():
            if self._reports_failures:
                self._report_material_failures(select_points(points, is_failed))
            values[is_failed] = -np.inf
        return values

    def _report_material_failures(self, points: Points) -> None:
        """Bisect from the mode to each failed point, to find the density where failures begin."""
        approximation, parts = self.laplace_approximation, self.unconstrain_points(points).values()
        outer = np.hstack([values.reshape(len(values), -1) for values in parts])
        inner = np.tile(approximation.mode, (len(outer), 1))
        inner_values = np.full(len(outer), approximation.log_density)
        level = approximation.log_density - special.chdtri(self.origin.size, _NEGLIGIBLE_MASS) / 2
        for _ in range(_BISECTION_COUNT):
            if not len(outer):
                return
            middle = (inner + outer) / 2
            middle_points, log_determinants = self._transform_vectors(middle)
            values = self._evaluate_points(middle_points) + log_determinants
            is_failed = np.isnan(values)
            outer[is_failed], inner[~is_failed] = middle[is_failed], middle[~is_failed]
            inner_values[~is_failed] = values[~is_failed]
            is_pending = inner_values > level - _REPORTING_MARGIN
            inner, outer, inner_values = (x[is_pending] for x in (inner, outer, inner_values))
        supports = zip(self._supports.values(), self.split_vectors(outer), strict=True)
        is_saturated = np.any([support.test_saturation(x) for support, x in supports], axis=0)
        for vector, value in zip(outer[~is_saturated], inner_values[~is_saturated], strict=True):
            point = self.constrain_vectors(vector[None])
            if value > level or not self._calls.describe_failure(point).is_range_error:
                raise self._build_failure_error(point)

    def _build_failure_error(self, point: Points) -> InputError:
        failure = self._calls.describe_failure(point)
        advice = "Restrict the variables with `support`, or return -inf where the density is 0."
        if failure.is_range_error or failure.error is not None:
            advice += (
                " If a probability has rounded to 0 or 1, compute on the log scale, as with "
                "np.logaddexp or scipy.special.xlogy."
            )
        error = InputError(
            f"`log_joint` {failure.description} at {format_point(point)}, which is inside the "
            f"support. {advice}"
        )
        error.__cause__ = failure.error
        return error

    @np.errstate(all="ignore")
    def compute_log_density(self, points: Points) -> tuple[np.ndarray, np.ndarray]:
        values = self._compute_values(points)
        # The terms are hidden, so their magnitude is inferred from the measured noise.
        hidden_magnitude = self.rounding_noise / np.finfo(float).eps
        return values, np.abs(np.nan_to_num(values, neginf=0)) + hidden_magnitude

    @np.errstate(all="ignore")
    def compute_unconstrained_density(self, vectors: np.ndarray) -> np.ndarray:
        points, log_determinants = self._transform_vectors(vectors)
        return np.fmax(self._compute_values(points) + log_determinants, -np.inf)

    def _transform_gradients(self, vectors: np.ndarray, gradients: Points) -> np.ndarray:
        result = np.zeros(vectors.shape)
        for name, values in zip(self.names, self.split_vectors(vectors), strict=True):
            if name in gradients:
                gradient = self._supports[name].transform_gradient(values, gradients[name])
                columns = result[:, self.get_columns(name)]
                columns[:] = gradient.reshape(columns.shape)
        return result

    @np.errstate(all="ignore")
    def compute_unconstrained_gradient(
        self, vectors: np.ndarray, scales: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        if not self._uses_gradient:
            return super().compute_unconstrained_gradient(vectors, scales)
        points, log_determinants = self._transform_vectors(vectors)
        values, gradients = self._compute_values(points), np.zeros(vectors.shape)
        rows: Any = np.isfinite(values)
        rows = slice(None) if rows.all() else rows
        natural_gradients = self._calls.compute_gradients(select_points(points, rows))
        gradients[rows] = self._transform_gradients(vectors[rows], natural_gradients)
        return np.fmax(values + log_determinants, -np.inf), gradients

    def build_point_gradient(self, scales: np.ndarray) -> PointGradient:
        if not self._uses_gradient:
            return super().build_point_gradient(scales)

        def compute_gradient(vector: np.ndarray) -> tuple[float, np.ndarray]:
            values, gradients = self.compute_unconstrained_gradient(vector[None], scales)
            return float(values[0]), gradients[0]

        return compute_gradient

    @np.errstate(all="ignore")
    def compute_gradient(self, points: Points) -> Points | None:
        return self._calls.compute_gradients(points) if self._uses_gradient else None

    def compute_log_prior(self, points: Points) -> np.ndarray:
        return np.full(len(points[self.names[0]]), np.nan)

    def generate_unconstrained_probes(
        self, count: int, seed: int | np.random.Generator
    ) -> np.ndarray:
        """Draw each discrete variable from its range, except at the initial point."""
        rng = np.random.default_rng(seed)
        vectors = super().generate_unconstrained_probes(count, rng)
        for name, support in self._supports.items():
            if isinstance(support, IntegerRange):
                columns = vectors[1:, self.get_columns(name)]
                indices = rng.integers(len(support.values), size=columns.shape)
                if count >= self.prior_draw_count:  # so that the probes span the range
                    indices[:2] = [[0], [len(support.values) - 1]]
                columns[:] = support.values.start + support.values.step * indices
        return vectors

    def generate_probes(self, rng: np.random.Generator) -> ModelProbes:
        """Return points at many distances from the initial one. They are generated once."""
        if "_probes" not in vars(self):
            vectors = self.generate_unconstrained_probes(self.prior_draw_count, rng)
            factors = np.where(self.is_discrete, 1, 10 ** rng.uniform(0, 2, (len(vectors), 1)))
            for name, support in self._supports.items():
                if type(support) is not Support:
                    factors[:, self.get_columns(name)] **= 1 / 3
            points = self.constrain_vectors(self.origin + factors * (vectors - self.origin))
            self._probes = ModelProbes(
                concatenate_points([self.generate_scattered_points(rng), points]),
                self._constants,
                frozenset(self.names),
            )
        return self._probes

    @np.errstate(all="ignore")
    def find_excluded_entries(self, point: Points, name: str) -> np.ndarray:
        return ~self._supports[name].test_entries(point[name])[0]

    def find_wishart_degrees(self) -> dict[str, int]:
        return {}

    def evaluate_deterministics(self, names: Sequence[str], points: Points) -> Points:
        return {name: points[name] for name in names}

    def build_non_finite_error(self) -> InputError:
        return InputError(
            f"`log_joint` is -inf at the initial point, {format_point(self._initial_point)}, and "
            "at every point that was tried. Set `initial_point` to a point of positive density."
        )
