"""A PyMC model's joint log density, evaluated in NumPy on the natural scale of its variables."""

import warnings
from collections.abc import Sequence
from functools import cached_property
from itertools import batched

import numpy as np
import pymc as pm
from pymc.distributions.multivariate import WishartRV
from pymc.logprob.utils import ParameterValueError
from pytensor.graph import Constant, Variable
from pytensor.graph.traversal import ancestors

from conjucheck.backends.density import Points
from conjucheck.backends.model_probes import ModelProbes
from conjucheck.backends.pymc import graph_analysis
from conjucheck.backends.pymc.batch_evaluation import (
    EVALUATION_ERRORS,
    BatchEvaluator,
    flatten_rows,
)
from conjucheck.backends.pymc.density_evaluator import DensityEvaluator
from conjucheck.backends.pymc.dtype_promotion import promote_graph_dtypes
from conjucheck.backends.pymc.graphs import build_graph_evaluator
from conjucheck.backends.pymc.log_density_graph import (
    LogDensityGraph,
    build_evaluation_error,
    compute_initial_point,
    convert_to_tensor,
)
from conjucheck.backends.pymc.prior_draws import draw_from_prior, find_simulable_names
from conjucheck.backends.vector_density import SCATTER_COUNT, VectorDensity
from conjucheck.errors import InputError, get_first_line

_RANGE_TOLERANCE = 1e-8
# Up to this many parameters, finite differences are faster than building a gradient graph.
_MAX_DIFFERENCED_SIZE = 3


class PyMCDensity(VectorDensity):
    """log p(theta, y) over the free variables, without the Jacobians of their transforms."""

    def __init__(self, model: pm.Model) -> None:
        self.model = model
        super().__init__(
            compute_initial_point(model) if model.free_RVs else {},
            {rv.name for rv in model.free_RVs if "float" not in rv.type.dtype},
        )
        transforms = model.rvs_to_transforms
        self.circular_names = {
            rv.name for rv in model.free_RVs if getattr(transforms[rv], "name", "") == "circular"
        }
        self.unconstrained_terms = LogDensityGraph(model, unconstrained=self.names)
        self._natural_terms = LogDensityGraph(model)
        self._converters: dict[tuple[str, ...], BatchEvaluator] = {}
        self._deterministic_evaluators: dict[tuple[str, ...], BatchEvaluator] = {}
        self._initial_point = self.constrain_vectors(self.origin[None])
        self.shapes = {name: value.shape[1:] for name, value in self._initial_point.items()}
        try:
            named_terms = self._natural_terms.build_log_terms()
            self._term_names, self._checked_terms = (
                list(named_terms),
                promote_graph_dtypes([*named_terms.values()]),
            )
        except (ValueError, TypeError, NotImplementedError) as error:
            raise build_evaluation_error(error) from error
        stable_terms = graph_analysis.stabilise_probabilities(self._checked_terms)
        terms, conditions = graph_analysis.extract_parameter_checks(stable_terms)
        self._terms = self._build_evaluator([*terms, *conditions])
        self._require_deterministic()
        # The number of values that the log density sums.
        self.observation_count = sum(
            int(np.prod(shape)) for shape in self._terms.shapes[: len(terms)]
        )

    @cached_property
    def point_cost(self) -> int:
        """The cost of evaluating the log density at one point, in array elements."""
        evaluators = [self._terms, *([self._discrete_priors] if self.discrete_names else [])]
        evaluators += self._round_trips[1:] if self._round_trips else []
        return sum(evaluator.point_cost for evaluator in evaluators)

    def _build_evaluator(self, graphs: Sequence[Variable]) -> BatchEvaluator:
        example = [value[0] for value in self._initial_point.values()]
        try:
            return BatchEvaluator(list(self._natural_terms.inputs.values()), graphs, example)
        except (*EVALUATION_ERRORS, NotImplementedError) as error:
            raise build_evaluation_error(error) from error

    def _require_deterministic(self) -> None:
        first, second = (self._terms(*self._initial_point.values()) for _ in range(2))
        for index, (name, graph) in enumerate(
            zip(self._term_names, self._checked_terms, strict=True)
        ):
            is_repeatable = np.allclose(first[index], second[index], 1e-9, 0, equal_nan=True)
            # The comparison finds a user-defined operation that has its own generator.
            if graph_analysis.is_random(graph) or not is_repeatable:
                raise InputError(
                    f"The log density of {name!r} is random, so the model has no fixed posterior. "
                    "Replace any pm.Minibatch by the full data, and remove other random nodes."
                )

    @cached_property
    def count_names(self) -> list[str]:
        """The observed variables whose data PyMC stores as integers."""
        return [rv.name for rv in self.model.observed_RVs if "float" not in rv.type.dtype]

    def find_wishart_degrees(self) -> dict[str, int]:
        """Return `nu` of each Wishart variable for which it is a constant scalar."""
        nodes = {rv.name: rv.owner for rv in self.model.basic_RVs}
        degrees = {
            n: v.op.dist_params(v)[0] for n, v in nodes.items() if isinstance(v.op, WishartRV)
        }
        return {
            name: int(nu.data)
            for name, nu in degrees.items()
            if isinstance(nu, Constant) and not nu.ndim
        }

    def compute_log_density(self, points: Points) -> tuple[np.ndarray, np.ndarray]:
        """Return the log density at each point, and the summed magnitude of its terms."""
        sums, magnitudes = self._sum_terms(points)
        with np.errstate(invalid="ignore"):
            return sums.sum(axis=0), magnitudes

    def compute_log_prior(self, points: Points) -> np.ndarray:
        sums, _ = self._sum_terms(points)
        return sums[[self._term_names.index(name) for name in self.names]].sum(axis=0)

    def _sum_terms(self, points: Points) -> tuple[np.ndarray, np.ndarray]:
        """Return each variable's log density, with axes (term, point), and the magnitudes."""
        stacks = [points[name] for name in self.names]
        is_possible = self._test_discrete_supports(points)
        for is_in_range in self.test_transform_ranges(points).values():
            is_possible &= is_in_range
        totals = np.full((len(self._term_names), len(is_possible)), -np.inf)
        magnitudes = np.zeros(len(is_possible))
        chunks = self._terms.iterate_chunks(*(stack[is_possible] for stack in stacks))
        totals[:, is_possible], magnitudes[is_possible] = graph_analysis.sum_terms(
            chunks, len(totals)
        )
        return totals, magnitudes + self._cancelled_magnitude

    def _test_discrete_supports(self, points: Points) -> np.ndarray:
        """Find labels outside their support, which would raise IndexError for a whole batch."""
        stacks = [points[name] for name in self.names]
        if not self.discrete_names:
            return np.ones(len(stacks[0]), dtype=bool)
        chunks = self._discrete_priors.iterate_chunks(*stacks)
        priors, _ = graph_analysis.sum_terms(chunks, len(self.discrete_names))
        return ~np.isneginf(priors).any(axis=0)

    @cached_property
    def _cancelled_magnitude(self) -> float:
        graphs = graph_analysis.find_log_gamma_terms(self._checked_terms)
        graphs = graph_analysis.extract_parameter_checks(graphs)[0]
        constant_graphs = [
            g for g in graphs if set(ancestors([g])).isdisjoint(self._natural_terms.inputs.values())
        ]
        values = build_graph_evaluator([], constant_graphs)()
        return sum(np.abs(value[np.isfinite(value)]).sum() for value in map(np.ravel, values)) / 4

    @cached_property
    def has_single_precision_data(self) -> bool:
        """Whether some observed values use most of float32's precision, and no more than that."""
        graphs = promote_graph_dtypes(
            [convert_to_tensor(self.model.rvs_to_values[rv]) for rv in self.model.observed_RVs]
        )
        with np.errstate(all="ignore"):
            return any(
                np.array_equal(values, values.astype(np.float32))
                and (np.frexp(values)[0] * 2**16 % 1 != 0).any()
                and (values % 1 != 0).any()
                for values in map(np.asarray, build_graph_evaluator([], graphs)())
            )

    @cached_property
    def _discrete_priors(self) -> BatchEvaluator:
        graphs = [self._checked_terms[self._term_names.index(name)] for name in self.discrete_names]
        return self._build_evaluator(graph_analysis.extract_parameter_checks(graphs)[0])

    def test_transform_ranges(self, points: Points) -> dict[str, np.ndarray]:
        """Return, for each transformed variable, whether its transform can produce each value."""
        is_in_range = {}
        for name, (image, round_trip) in self._apply_round_trips(points).items():
            values = flatten_rows(points[name])
            size = np.abs(values).max(axis=1, keepdims=True, initial=0)
            with np.errstate(invalid="ignore"):
                error = np.abs(flatten_rows(round_trip) - values)
                is_changed = (
                    error > _RANGE_TOLERANCE * size + self._transform_rounding_errors[name]
                ).any(axis=1)
            is_in_range[name] = ~is_changed & ~np.isnan(flatten_rows(image)).any(axis=1)
        return is_in_range

    def unconstrain_points(self, points: Points) -> dict[str, np.ndarray]:
        """Return each free variable on the sampler's scale."""
        images = {name: image for name, (image, _) in self._apply_round_trips(points).items()}
        return {name: images.get(name, points[name]) for name in self.names}

    def _apply_round_trips(self, points: Points) -> dict[str, tuple[np.ndarray, ...]]:
        if self._round_trips is None:
            return {}
        names, evaluate = self._round_trips
        outputs = evaluate(*(points[name] for name in self.names))
        return dict(zip(names, batched(outputs, 2, strict=True), strict=True))

    @cached_property
    def _round_trips(self) -> tuple[list[str], BatchEvaluator] | None:
        transforms = self.model.rvs_to_transforms
        variables = [rv for rv in self.model.free_RVs if transforms[rv] is not None]
        graphs = promote_graph_dtypes(self._natural_terms.build_round_trips(variables))
        return ([rv.name for rv in variables], self._build_evaluator(graphs)) if variables else None

    @cached_property
    def _transform_rounding_errors(self) -> dict[str, float]:
        """The absolute rounding error of each transform, which the size of its bounds sets."""
        points = self.constrain_vectors(np.outer([0.0, 1.0], np.ones(self.origin.size)))
        return {
            name: 1e-13 * float(np.abs(np.nan_to_num(values, posinf=0, neginf=0)).max(initial=0))
            for name, values in points.items()
        }

    def find_excluded_entries(self, point: Points, name: str) -> np.ndarray:
        """Return which entries of `name`, at a single point, its prior excludes."""
        term = self._terms(*(point[variable_name] for variable_name in self.names))[
            self._term_names.index(name)
        ]
        is_elementwise = term.shape == point[name].shape
        return np.isneginf(term[0]) if is_elementwise else np.zeros(self.shapes[name], dtype=bool)

    def generate_probes(self, rng: np.random.Generator) -> ModelProbes:
        """Return prior draws and points around the initial one. They are generated once."""
        if "_probes" not in vars(self):
            self._probes = self._generate_probes(rng)
        return self._probes

    def _generate_probes(self, rng: np.random.Generator) -> ModelProbes:
        model = self.model
        count, points = self.prior_draw_count, self.generate_scattered_points(rng)
        simulable_names = find_simulable_names(model)
        transformed_names = {
            rv.name for rv in model.free_RVs if model.rvs_to_transforms[rv] is not None
        }
        constants = graph_analysis.collect_constants(self._checked_terms)
        indices = np.arange(count) % SCATTER_COUNT
        constant_values = {
            name: points[name][indices] for name in self.names if name not in simulable_names
        }
        try:
            with warnings.catch_warnings(action="ignore"):
                draws = draw_from_prior(model, constant_values, np.arange(count) >= count // 2, rng)
        except Exception:  # a generator rejects an extreme parameter, or cannot be vectorised
            return ModelProbes(points, constants, frozenset(transformed_names))

        def compute_log_likelihood() -> np.ndarray:
            prior_draws = {name: values[: count // 2] for name, values in draws.items()}
            with np.errstate(invalid="ignore"):
                return self.compute_log_density(prior_draws)[0] - self.compute_log_prior(
                    prior_draws
                )

        return ModelProbes(
            {name: np.concatenate([draws[name], points[name]]) for name in self.names},
            constants,
            frozenset({*transformed_names, *simulable_names}),
            None if constant_values else compute_log_likelihood,
        )

    @cached_property
    def _unconstrained_evaluator(self) -> DensityEvaluator:
        return DensityEvaluator(self.unconstrained_terms, self.initial_values)

    @cached_property
    def _natural_evaluator(self) -> DensityEvaluator:
        example = {name: values[0] for name, values in self._initial_point.items()}
        return DensityEvaluator(self._natural_terms, example)

    def _exclude_periodic_copies(self, vectors: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Give zero density to angles beyond pi, which their transform would wrap."""
        for name in self.circular_names:
            values[(np.abs(vectors[:, self.get_columns(name)]) > np.pi).any(axis=1)] = -np.inf
        return values

    def compute_unconstrained_density(self, vectors: np.ndarray) -> np.ndarray:
        if self.discrete_names:  # a label outside its support would raise IndexError
            is_possible = self._test_discrete_supports(self.constrain_vectors(vectors))
            values = np.full(len(vectors), -np.inf)
            stacks = self.split_vectors(vectors[is_possible])
            values[is_possible] = self._unconstrained_evaluator.compute_values(stacks)
        else:
            values = self._unconstrained_evaluator.compute_values(self.split_vectors(vectors))
        return self._exclude_periodic_copies(vectors, values)

    def compute_unconstrained_gradient(
        self, vectors: np.ndarray, scales: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        if (~self.is_discrete).sum() > _MAX_DIFFERENCED_SIZE and (
            outputs := self._unconstrained_evaluator.compute_gradients(self.split_vectors(vectors))
        ):
            values, gradients = outputs[0], np.zeros(vectors.shape)
            for name, gradient in outputs[1].items():
                gradients[:, self.get_columns(name)] = flatten_rows(gradient)
            return self._exclude_periodic_copies(vectors, values), gradients
        return super().compute_unconstrained_gradient(vectors, scales)

    def compute_gradient(self, points: Points) -> Points | None:
        outputs = self._natural_evaluator.compute_gradients([points[name] for name in self.names])
        return outputs and outputs[1]

    def constrain_vectors(
        self, vectors: np.ndarray, names: Sequence[str] | None = None
    ) -> dict[str, np.ndarray]:
        """Return variables or Deterministics at unconstrained vectors, which are rows."""
        names = self.names if names is None else tuple(names)
        if names not in self._converters:
            terms = self.unconstrained_terms
            graphs = promote_graph_dtypes(
                terms.build_value_graphs([self.model[name] for name in names])
            )
            try:
                self._converters[names] = BatchEvaluator(
                    list(terms.inputs.values()), graphs, list(self.initial_values.values())
                )
            except EVALUATION_ERRORS as error:
                raise build_evaluation_error(error) from error
        values = self._converters[names](*self.split_vectors(vectors))
        return {name: value.astype(float) for name, value in zip(names, values, strict=True)}

    def evaluate_deterministics(
        self, names: Sequence[str], points: Points
    ) -> dict[str, np.ndarray]:
        """Return variables or Deterministics at values of the free variables."""
        key = tuple(names)
        if key not in self._deterministic_evaluators:
            graphs = self._natural_terms.build_value_graphs([self.model[name] for name in names])
            self._deterministic_evaluators[key] = self._build_evaluator(
                promote_graph_dtypes(graphs)
            )
        values = self._deterministic_evaluators[key](*(points[name] for name in self.names))
        return dict(zip(names, values, strict=True))

    def build_non_finite_error(self) -> InputError:
        """Return the error for a model with no finite log density, naming the non-finite terms."""
        evaluate = build_graph_evaluator(
            list(self._natural_terms.inputs.values()), self._checked_terms
        )
        try:
            terms = evaluate(*(value[0] for value in self._initial_point.values()))
        except (ParameterValueError, np.linalg.LinAlgError, IndexError) as error:
            return InputError(
                f"The model has an invalid parameter; it needs: {get_first_line(error)}."
            )
        terms_by_name = dict(zip(self._term_names, terms, strict=True))
        non_finite_names = [
            name for name, term in terms_by_name.items() if not np.isfinite(term).all()
        ]
        if not non_finite_names:
            return InputError("A transform of the model does not round-trip at its initial point.")
        cause = (
            "NaN among its data or parameters"
            if any(np.isnan(terms_by_name[name]).any() for name in non_finite_names)
            else "data outside its support, or an invalid parameter"
        )
        listed_names = ", ".join(map(repr, non_finite_names))
        return InputError(
            f"The log density of {listed_names} is not finite at any point that was tried. Look "
            f"for {cause}, or set `initval` to a valid point."
        )
