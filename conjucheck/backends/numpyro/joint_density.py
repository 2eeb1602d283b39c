"""The joint density of a NumPyro model."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from functools import cached_property, partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import handlers
from numpyro.distributions import constraints
from numpyro.infer import init_to_feasible

from conjucheck.backends.density import PointGradient, Points
from conjucheck.backends.function.constants import collect_constants
from conjucheck.backends.model_probes import ModelProbes
from conjucheck.backends.numpyro import tracing
from conjucheck.backends.numpyro.model import NumPyroModel
from conjucheck.backends.numpyro.tracing import BatchedFunction, Site, Trace
from conjucheck.backends.points import concatenate_points
from conjucheck.backends.vector_density import VectorDensity
from conjucheck.errors import InputError

_BATCH_VALUE_COUNT, _MAX_BATCH_SIZE = 2**18, 128
_CALL_COST = 300  # in array elements


class NumPyroDensity(VectorDensity):
    """log p(theta, y) over the latent sites. A method that takes one point is traced by JAX."""

    def __init__(self, model: NumPyroModel) -> None:
        self.model = model
        with tracing.use_double_precision():
            initialise = partial(handlers.substitute, substitute_fn=init_to_feasible)
            self.trace = tracing.trace_model(
                model, {}, partial(handlers.seed, rng_seed=0), initialise
            )
            sites = tracing.select_samples(self.trace)
            self._latent_sites = {n: site for n, site in sites.items() if not site["is_observed"]}
            self.shapes = {n: jnp.shape(site["value"]) for n, site in self._latent_sites.items()}
            super().__init__(
                {n: np.asarray(x) for n, x in self._unconstrain_sites(self.trace).items()},
                {n for n, site in self._latent_sites.items() if site["fn"].support.is_discrete},
            )
        _reject_subsampling(self.trace)
        self.observed_values = {
            name: np.asarray(site["value"])
            for name, site in sites.items()
            if site["is_observed"] and not tracing.is_factor(site)
        }
        self.circular_names = {
            n
            for n, site in self._latent_sites.items()
            if _get_base_support(site) is constraints.circular
        }
        self.count_names: Sequence[str] = ()
        arguments = [np.asarray(x) for x in jax.tree.leaves((model.args, model.kwargs))]
        self._constants = collect_constants(model.function, arguments)
        self.has_single_precision_data = any(x.dtype == np.float32 for x in self._constants) or any(
            np.array_equal(x, x.astype(np.float32)) and (x % 2**-10).any()
            for x in self.observed_values.values()
        )
        self.observation_count = sum(np.size(site["value"]) for site in sites.values())
        self.point_cost = _CALL_COST + 2 * self.observation_count
        batch_size = int(np.clip(_BATCH_VALUE_COUNT // self.observation_count, 1, _MAX_BATCH_SIZE))
        self._data: Mapping[str, np.ndarray] = {}
        self._functions = {
            name: BatchedFunction(function, batch_size)
            for name, function in {
                "natural": self._compute_natural_terms,
                "natural gradient": jax.grad(lambda *x: self._compute_natural_terms(*x)[0]),
                "unconstrained": self._compute_unconstrained_value,
                "unconstrained gradient": jax.value_and_grad(self._compute_unconstrained_value),
                "constrain": lambda *x: _get_values(self._trace_vector(*x)),
                "unconstrain": lambda *x: self._unconstrain_sites(self._trace_point(*x)),
                "deterministics": lambda *x: _get_values(self._trace_point(*x)),
            }.items()
        }
        # One output array, because each transfer from JAX costs more than a small model does.
        value_and_gradient = jax.value_and_grad(self._compute_unconstrained_value)
        self._point_gradient = jax.jit(lambda *x: jnp.append(*value_and_gradient(*x)[::-1]))

    def bind_data(self, data: Mapping[str, np.ndarray]) -> Self:
        """Return the density for other observed values. It shares the compiled functions."""
        density = copy(self)
        density._data = dict(data)
        return density

    def cast_value(self, name: str, value: Any) -> Any:
        return jnp.round(value).astype(int) if name in self.discrete_names else value

    def _trace_point(self, point: Mapping[str, Any], data: Mapping[str, Any]) -> Trace:
        values = {name: self.cast_value(name, value) for name, value in point.items()}
        return tracing.trace_at_values(self.model, data, values)

    def _get_coordinates(self, vector: Any, name: str) -> Any:
        return vector[self.get_columns(name)].reshape(self.initial_values[name].shape)

    def _trace_vector(self, vector: Any, data: Mapping[str, Any]) -> Trace:
        def constrain_site(site: Site) -> Any:
            if site["type"] != "sample" or (name := site["name"]) not in self.shapes:
                return None
            values, transform = self._get_coordinates(vector, name), tracing.get_transform(site)
            return self.cast_value(name, values) if transform is None else transform(values)

        substitute = partial(handlers.substitute, substitute_fn=constrain_site)
        return tracing.trace_model(self.model, data, substitute)

    def _unconstrain_sites(self, trace: Trace) -> dict[str, Any]:
        return {
            name: transform.inv(trace[name]["value"])
            if (transform := tracing.get_transform(trace[name]))
            else jnp.asarray(trace[name]["value"], float)
            for name in self.shapes
        }

    def _compute_natural_terms(self, point: Mapping[str, Any], data: Any) -> tuple[Any, Any, Any]:
        """Return the log density, the summed magnitude of its terms, and the log prior."""
        terms = _compute_terms(self._trace_point(point, data))
        return (
            sum(term.sum() for term in terms.values()),
            sum(jnp.abs(term).sum() for term in terms.values()),
            sum(terms[name].sum() for name in self.shapes),
        )

    def _compute_unconstrained_value(self, vector: Any, data: Any) -> Any:
        trace = self._trace_vector(vector, data)
        total = sum(term.sum() for term in _compute_terms(trace).values())
        for name in self.shapes:
            if (transform := tracing.get_transform(trace[name])) is not None:
                coordinates = self._get_coordinates(vector, name)
                total += transform.log_abs_det_jacobian(coordinates, trace[name]["value"]).sum()
        return total

    def _evaluate_points(self, function_name: str, points: Points) -> Any:
        return self._functions[function_name]({n: points[n] for n in self.names}, self._data)

    def compute_log_density(self, points: Points) -> tuple[np.ndarray, np.ndarray]:
        values, magnitudes, _ = self._evaluate_points("natural", points)
        return np.fmax(values, -np.inf), np.nan_to_num(magnitudes, posinf=0)

    def compute_log_prior(self, points: Points) -> np.ndarray:
        return np.fmax(self._evaluate_points("natural", points)[2], -np.inf)

    def compute_gradient(self, points: Points) -> Points:
        gradients = self._evaluate_points("natural gradient", points)
        return {name: gradients[name] for name in self.names if name not in self.discrete_names}

    def compute_unconstrained_density(self, vectors: np.ndarray) -> np.ndarray:
        return np.fmax(self._functions["unconstrained"](vectors, self._data), -np.inf)

    def compute_unconstrained_gradient(
        self, vectors: np.ndarray, scales: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        values, gradients = self._functions["unconstrained gradient"](vectors, self._data)
        return np.fmax(values, -np.inf), gradients

    def build_point_gradient(self, scales: np.ndarray) -> PointGradient:
        def compute_gradient(vector: np.ndarray) -> tuple[float, np.ndarray]:
            with tracing.use_double_precision():
                outputs = np.array(self._point_gradient(vector, self._data))
            return float(outputs[-1]), outputs[:-1]

        return compute_gradient

    def constrain_vectors(self, vectors: np.ndarray, names: Sequence[str] | None = None) -> Points:
        values = self._functions["constrain"](vectors, self._data)
        return {name: values[name] for name in names or self.names}

    def unconstrain_points(self, points: Points) -> Points:
        wrapped_angles = {n: (points[n] + np.pi) % (2 * np.pi) - np.pi for n in self.circular_names}
        values = self._evaluate_points("unconstrain", points | wrapped_angles)
        return {name: values[name] for name in self.names}

    def evaluate_deterministics(self, names: Sequence[str], points: Points) -> Points:
        values = self._evaluate_points("deterministics", points)
        return {name: values[name] for name in names}

    @cached_property
    def _sample_joint(self) -> Callable[[Any], dict[str, Any]]:
        def sample_joint(key: Any) -> dict[str, Any]:
            removed_data = dict.fromkeys(self.observed_values)
            trace = tracing.trace_model(
                self.model, removed_data, partial(handlers.seed, rng_seed=key)
            )
            return _get_values(trace) | {name: trace[name]["value"] for name in removed_data}

        return jax.jit(jax.vmap(sample_joint))

    def simulate_joint(self, count: int, rng: np.random.Generator) -> Points:
        """Return joint draws of every site. Raises InputError for an improper prior."""
        with tracing.use_double_precision():
            keys = jax.random.split(jax.random.key(rng.integers(2**63)), count)
            return jax.device_get(self._sample_joint(keys))

    def generate_probes(self, rng: np.random.Generator) -> ModelProbes:
        """Return prior draws and points around the initial one. They are generated once."""
        if "_probes" not in vars(self):
            self._probes = ModelProbes(
                concatenate_points([self._sample_prior(rng), self.generate_scattered_points(rng)]),
                self._constants,
                frozenset(self.names),
            )
        return self._probes

    def _sample_prior(self, rng: np.random.Generator) -> Points:
        def sample_latent_sites(seed: Any, data: Any) -> dict[str, Any]:
            seed_model = partial(handlers.seed, rng_seed=jax.random.key(seed.astype(int)))
            trace = tracing.trace_model(self.model, data, seed_model)
            return {name: trace[name]["value"] for name in self.names}

        seeds = rng.integers(2**31, size=self.prior_draw_count)
        try:
            draws = BatchedFunction(sample_latent_sites, len(seeds))(seeds, self._data)
        except InputError:  # an improper prior has no generator
            return self.generate_probe_points(len(seeds), rng)
        return {name: draws[name] for name in self.names}

    def find_excluded_entries(self, point: Points, name: str) -> np.ndarray:
        with tracing.use_double_precision():
            site = self._trace_point({n: point[n][0] for n in self.names}, self._data)[name]
            is_inside = np.asarray(site["fn"].support(point[name][0]))
        is_elementwise = is_inside.shape == self.shapes[name]
        return ~is_inside if is_elementwise else np.zeros(self.shapes[name], dtype=bool)

    def find_wishart_degrees(self) -> dict[str, int]:
        return {}

    def build_non_finite_error(self) -> InputError:
        with tracing.use_double_precision():
            terms = _compute_terms(self.trace)
            names = [name for name, term in terms.items() if not jnp.isfinite(term).all()]
        return InputError(
            f"The log density of {', '.join(map(repr, names))} is not finite at any point that was "
            "tried. Look for NaN, data outside the support, or an invalid parameter."
        )


def _compute_terms(trace: Trace) -> dict[str, Any]:
    return {
        name: tracing.compute_site_terms(site, site["value"])
        for name, site in tracing.select_samples(trace).items()
    }


def _get_values(trace: Trace) -> dict[str, Any]:
    return {
        name: jnp.asarray(site["value"])
        for name, site in trace.items()
        if site["type"] == "deterministic" or (site["type"] == "sample" and not site["is_observed"])
    }


def _get_base_support(site: Site) -> Any:
    support = site["fn"].support
    return getattr(support, "base_constraint", support)


def _reject_subsampling(trace: Trace) -> None:
    for name, site in trace.items():
        if site["type"] == "plate" and site["args"][1] not in (None, site["args"][0]):
            raise InputError(
                f"The plate {name!r} is subsampled, so the model has no fixed posterior. "
                "Remove `subsample_size`."
            )
