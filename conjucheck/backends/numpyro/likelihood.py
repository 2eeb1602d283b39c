"""The likelihood of a future observation in a NumPyro model."""

import inspect
from collections.abc import Mapping
from math import prod
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from conjucheck.backends.density import Points
from conjucheck.backends.numpyro import tracing
from conjucheck.backends.numpyro.joint_density import NumPyroDensity
from conjucheck.backends.numpyro.model import NumPyroModel
from conjucheck.errors import InputError, format_unknown_variable

_BATCH_SIZE = 256


class SiteLikelihood:
    """p(y* | theta) for the observed site `name`, with y* of the given shape.

    `new_data` is the model with new arguments, or a dict of the arguments to replace.
    """

    def __init__(
        self, density: NumPyroDensity, name: str, shape: tuple[int, ...], new_data: Any
    ) -> None:
        if name not in density.observed_values:
            raise InputError(
                f"`predictive` names {name!r}, "
                f"{format_unknown_variable(name, density.observed_values)}"
            )
        self.name, self.shape, self._density = name, shape, density
        self.is_discrete = density.trace[name]["fn"].support.is_discrete
        self._model = _replace_arguments(density.model, new_data or {})
        self._compute_terms = tracing.BatchedFunction(self._compute_point_terms, _BATCH_SIZE)
        self._simulate = tracing.BatchedFunction(self._simulate_at_point, _BATCH_SIZE)

    def _get_site(self, point: Mapping[str, Any]) -> tracing.Site:
        """Return the site, without the expansion over the original data."""
        density = self._density
        values = {name: density.cast_value(name, point[name]) for name in density.names}
        # A placeholder keeps the site observed if the new arguments give no data.
        values[self.name] = density.observed_values[self.name]
        site = tracing.trace_at_values(self._model, {}, values)[self.name]
        distribution = site["fn"]
        while type(distribution).__name__ == "ExpandedDistribution":
            distribution = distribution.base_dist
        batch_shape = self.shape[: len(self.shape) - len(distribution.event_shape)]
        if prod(distribution.shape()) == prod(self.shape):
            batch_shape = distribution.batch_shape
        try:
            return site | {"fn": distribution.expand(batch_shape)}
        except ValueError:
            raise InputError(
                f"The predictive of {self.name!r} has shape {self.shape}, but its likelihood has "
                f"shape {distribution.shape()}. Pass the new predictors as `new_data`."
            ) from None

    def _compute_point_terms(self, point: Mapping[str, Any], future: Any) -> Any:
        site = self._get_site(point)
        value = future.astype(int if self.is_discrete else float).reshape(site["fn"].shape())
        return jnp.ravel(tracing.compute_site_terms(site, value))

    def _simulate_at_point(self, arguments: tuple[Any, Any], _: None) -> Any:
        point, seed = arguments
        key = jax.random.key(seed.astype(int))
        return self._get_site(point)["fn"].sample(key).reshape(self.shape)

    def compute_log_density(self, future: np.ndarray, points: Points) -> np.ndarray:
        terms = self._compute_terms(dict(points), np.asarray(future, float))
        is_possible = not self.is_discrete or (future % 1 == 0).all()
        return np.fmax(terms, -np.inf) if is_possible else np.full(terms.shape, -np.inf)

    def simulate_observations(self, points: Points, seed: int | np.random.Generator) -> np.ndarray:
        count = len(next(iter(points.values())))
        seeds = np.random.default_rng(seed).integers(2**52, size=count)
        return self._simulate((dict(points), seeds), None)


def _replace_arguments(model: NumPyroModel, new_data: Any) -> NumPyroModel:
    if isinstance(new_data, NumPyroModel):
        return new_data
    if not isinstance(new_data, Mapping):
        raise InputError(
            f"`new_data` must be a NumPyroModel or a dict; got {type(new_data).__name__}."
        )
    signature = inspect.signature(model.function)
    for name in new_data.keys() - signature.parameters.keys():
        raise InputError(
            f"`new_data` names {name!r}, {format_unknown_variable(name, signature.parameters)}"
        )
    arguments = signature.bind(*model.args, **model.kwargs)
    arguments.apply_defaults()
    arguments.arguments.update(new_data)
    return NumPyroModel(model.function, *arguments.args, **arguments.kwargs)
