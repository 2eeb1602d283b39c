"""The `Model` protocol for a `NumPyroModel`."""

import hashlib
import inspect
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from conjucheck.backends import protocol
from conjucheck.backends.callback_model import CallbackModel, JointDensityStatistics
from conjucheck.backends.model_data import ModelData, select_numeric_arrays
from conjucheck.backends.numpyro import tracing
from conjucheck.backends.numpyro.joint_density import NumPyroDensity
from conjucheck.backends.numpyro.likelihood import SiteLikelihood
from conjucheck.backends.numpyro.model import NumPyroModel
from conjucheck.draws import Axes, Draws


class NumPyroAdapter(CallbackModel):
    """Each member is documented in `protocol.Model`."""

    source: NumPyroModel

    @cached_property
    def density(self) -> NumPyroDensity:
        return NumPyroDensity(self.source)

    @property
    def deterministic_names(self) -> list[str]:
        return [n for n, site in self.density.trace.items() if site["type"] == "deterministic"]

    @property
    def observed_names(self) -> list[str]:
        return list(self.density.observed_values)

    @property
    def initial_values(self) -> protocol.Values:
        return self.density.initial_values

    @property
    def has_potentials(self) -> bool:
        sites = tracing.select_samples(self.density.trace).values()
        return any(tracing.is_factor(site) or site["scale"] is not None for site in sites)

    @property
    def has_custom_distributions(self) -> bool:
        sites = tracing.select_samples(self.density.trace).values()
        return not all(type(_unwrap_site(site)).__module__.startswith("numpyro.") for site in sites)

    def read_data(self) -> ModelData:
        model, observed = self.source, select_numeric_arrays(self.density.observed_values)
        bound = inspect.signature(model.function).bind(*model.args, **model.kwargs)
        inputs = {
            name: array
            for name, array in select_numeric_arrays(bound.arguments).items()
            if array.ndim
            and bound.signature.parameters[name].kind is not inspect.Parameter.VAR_POSITIONAL
            and not any(np.array_equal(array, values) for values in observed.values())
        }
        return ModelData(observed, inputs, dict.fromkeys(observed, (*inputs,)))

    def bind_data(self, data: protocol.Values) -> NumPyroDensity:
        return self.density.bind_data(data)

    def describe_variables(self) -> tuple[str, ...]:
        lines = [
            f"{name} adds to the log density"
            if tracing.is_factor(site)
            else f"{name} ~ {type(_unwrap_site(site)).__name__}"
            + f", shape {np.shape(site['value'])}" * bool(np.ndim(site["value"]))
            + ", observed" * site["is_observed"]
            for name, site in tracing.select_samples(self.density.trace).items()
        ]
        return (*lines, *(f"{name} is deterministic" for name in self.deterministic_names))

    def compute_fingerprint(self) -> str:
        log_prior = self.density.compute_log_prior(self.density.generate_probe_points(4, 0))
        return hashlib.sha256(repr((self.describe_variables(), log_prior)).encode()).hexdigest()

    def build_predictive_likelihood(
        self, name: str, shape: tuple[int, ...], parameter_names: Sequence[str], new_data: Any
    ) -> protocol.PredictiveLikelihood:
        return SiteLikelihood(self.density, name, shape, new_data)

    def build_draw_transform(
        self, output_names: Sequence[str], available_names: Collection[str]
    ) -> protocol.DrawTransform | None:
        is_computable = {*self.free_names} <= {*available_names}
        return _DeterministicSites(self.density, output_names) if is_computable else None

    def build_simulator(self, names: Sequence[str]) -> protocol.JointSimulator:
        def simulate_joint(rng: np.random.Generator) -> tuple[protocol.Values, protocol.Values]:
            values = self.density.simulate_joint(1, rng)
            data = {name: values[name][0, ...] for name in self.observed_names}
            return {name: values[name][0, ...] for name in names}, data

        return simulate_joint

    def build_data_statistics(
        self, names: Sequence[str], true_values: protocol.Values, data: protocol.Values
    ) -> protocol.DataStatistics:
        return JointDensityStatistics(self, not self.find_omitted_variables(names))


@dataclass(frozen=True)
class _DeterministicSites:
    density: NumPyroDensity
    output_names: Sequence[str]
    input_axes: ClassVar[Axes] = {}

    @property
    def input_shapes(self) -> dict[str, tuple[int, ...]]:
        return dict(self.density.shapes)

    def evaluate_draws(self, draws: Draws) -> dict[str, np.ndarray]:
        size = (draws.chains, draws.length)
        points = {
            name: draws.values[name].reshape(size[0] * size[1], *shape)
            for name, shape in self.input_shapes.items()
        }
        outputs = self.density.evaluate_deterministics(self.output_names, points)
        return {name: values.reshape(*size, *values.shape[1:]) for name, values in outputs.items()}


def _unwrap_site(site: Mapping[str, Any]) -> Any:
    """Return the site's distribution without its batching and masking wrappers."""
    distribution = site["fn"]
    while type(distribution).__name__ in (
        "ExpandedDistribution",
        "Independent",
        "MaskedDistribution",
    ):
        distribution = distribution.base_dist
    return distribution
