"""Traces of a NumPyro model in float64, and their compilation for batches of points."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro import handlers
from numpyro.distributions.transforms import biject_to
from numpyro.primitives import Messenger

from conjucheck.backends.numpyro.model import NumPyroModel
from conjucheck.errors import InputError, get_first_line

type Site = dict[str, Any]
type Trace = dict[str, Site]


@contextmanager
def use_double_precision() -> Iterator[None]:
    """Enable float64 in this thread only, and convert the model's exceptions to InputError."""
    try:
        with jax.enable_x64(True):
            yield
    except InputError:
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {get_first_line(error)}"
        raise InputError(f"The NumPyro model cannot be evaluated: {cause}") from error


def promote_array(value: Any) -> Any:
    """Return an array in 64 bits. JAX computes gammaln of an int32 in float32."""
    if not isinstance(value, np.ndarray | jax.Array) or value.dtype.kind not in "fiu":
        return value
    return value.astype(np.float64 if value.dtype.kind == "f" else np.int64)


class _ObservedValues(Messenger):
    """Promotes observed values, and replaces those in `data`, or removes them if they are None."""

    def __init__(self, function: Callable[..., Any], data: Mapping[str, Any]) -> None:
        super().__init__(function)
        self.data = data

    def process_message(self, site: Site) -> None:
        if site["type"] == "sample" and site["is_observed"]:
            shape = jnp.shape(site["value"])
            site["value"] = promote_array(self.data.get(site["name"], site["value"]))
            if site["value"] is None:
                site["is_observed"], distribution = False, site["fn"]
                batch_shape = shape[: len(shape) - len(distribution.event_shape)]
                site["fn"] = distribution.expand(
                    jnp.broadcast_shapes(batch_shape, distribution.batch_shape)
                )


def trace_model(model: NumPyroModel, data: Mapping[str, Any], *messengers: Any) -> Trace:
    """Run the model under `messengers`, of which the first is the innermost."""
    args, kwargs = jax.tree.map(promote_array, (model.args, model.kwargs))
    function = _ObservedValues(model.function, data)
    for messenger in messengers:
        function = messenger(function)
    with warnings.catch_warnings(action="ignore"):
        return handlers.trace(function).get_trace(*args, **kwargs)


def trace_at_values(model: NumPyroModel, data: Mapping[str, Any], values: Mapping) -> Trace:
    return trace_model(model, data, partial(handlers.substitute, data=dict(values)))


def select_samples(trace: Trace) -> Trace:
    return {name: site for name, site in trace.items() if site["type"] == "sample"}


def is_factor(site: Site) -> bool:
    return site["is_observed"] and isinstance(site["fn"], numpyro.distributions.Unit)


def get_transform(site: Site) -> Any:
    """Return the bijection from the unconstrained scale, or None for a discrete site."""
    support = site["fn"].support
    return None if support.is_discrete else biject_to(support)


def compute_site_terms(site: Site, value: Any) -> Any:
    """Return the log density of each element, which is -inf outside the support."""
    distribution, scale = site["fn"], site["scale"]
    terms = distribution.log_prob(value)
    # A masked site may hold placeholder values, and a factor has no value.
    if not (is_factor(site) or isinstance(distribution, numpyro.distributions.MaskedDistribution)):
        terms = jnp.where(distribution.support(value), terms, -jnp.inf)
    return terms if scale is None else scale * terms


class BatchedFunction:
    """A compiled function of one point and of shared arguments, applied to batches of points.

    Every batch is padded to `batch_size`, because JAX compiles once for each shape.
    """

    def __init__(self, function: Callable[[Any, Any], Any], batch_size: int) -> None:
        self._function, self._batch_size = jax.jit(jax.vmap(function, (0, None))), batch_size

    def __call__(self, points: Any, shared: Any) -> Any:
        count, size = len(jax.tree.leaves(points)[0]), self._batch_size
        parts = []
        with use_double_precision():
            for start in range(0, max(count, 1), size):
                batch = jax.tree.map(partial(_pad_batch, start=start, size=size), points)
                parts.append(jax.device_get(self._function(batch, shared)))
        return jax.tree.map(lambda *arrays: np.concatenate(arrays, dtype=float)[:count], *parts)


def _pad_batch(values: np.ndarray, start: int, size: int) -> np.ndarray:
    return np.resize(np.asarray(values[start : start + size], float), (size, *values.shape[1:]))
