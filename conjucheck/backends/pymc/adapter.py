"""The `Model` protocol for a PyMC model."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pymc as pm
from pymc.distributions.custom import CustomDistRV, CustomSymbolicDistRV

from conjucheck.backends import protocol
from conjucheck.backends.density import JointDensity, ModelDensity
from conjucheck.backends.model_data import ModelData
from conjucheck.backends.pymc.data import read_model_data
from conjucheck.backends.pymc.description import describe_model
from conjucheck.backends.pymc.deterministics import build_deterministic_evaluator, get_variable_axes
from conjucheck.backends.pymc.fingerprint import compute_fingerprint
from conjucheck.backends.pymc.joint_density import PyMCDensity
from conjucheck.backends.pymc.likelihood import FutureLikelihood
from conjucheck.backends.pymc.reparameterised import ReparameterisedDensity
from conjucheck.backends.pymc.simulation import DataQuantities, Simulator, find_omitted_variables
from conjucheck.backends.pymc.transform_check import find_transform_errors
from conjucheck.draws import Axes


@dataclass(frozen=True, eq=False)
class PyMCModel:
    """Each member is documented in `protocol.Model`."""

    source: pm.Model

    def __reduce__(self) -> tuple[type[Self], tuple[pm.Model]]:
        """Omit the cached density, whose evaluators a worker process does not need."""
        return type(self), (self.source,)

    @cached_property
    def free_names(self) -> list[str]:
        return [rv.name for rv in self.source.free_RVs]

    @cached_property
    def deterministic_names(self) -> list[str]:
        return [variable.name for variable in self.source.deterministics]

    @cached_property
    def observed_names(self) -> list[str]:
        return [rv.name for rv in self.source.observed_RVs]

    @property
    def transformed_names(self) -> set[str]:
        transforms = self.source.rvs_to_transforms
        return {rv.name for rv in self.source.free_RVs if transforms[rv] is not None}

    @cached_property
    def axes(self) -> Axes:
        return get_variable_axes(self.source)

    @cached_property
    def _density(self) -> PyMCDensity:
        return PyMCDensity(self.source)

    @property
    def density(self) -> JointDensity:
        return self._density

    @property
    def initial_values(self) -> protocol.Values:
        return self._density.initial_values

    @property
    def has_potentials(self) -> bool:
        return bool(self.source.potentials)

    @property
    def has_custom_distributions(self) -> bool:
        operations = (rv.owner.op for rv in self.source.basic_RVs)
        return any(isinstance(op, CustomDistRV | CustomSymbolicDistRV) for op in operations)

    def read_data(self) -> ModelData:
        return read_model_data(self.source)

    def describe_variables(self) -> tuple[str, ...]:
        return describe_model(self.source)

    def compute_fingerprint(self) -> str:
        return compute_fingerprint(self.source)

    def enter_context(self) -> AbstractContextManager[Any]:
        return self.source

    def find_transform_errors(self, rng: np.random.Generator) -> dict[str, str]:
        return {error.variable: error.detail for error in find_transform_errors(self._density, rng)}

    def reparameterise_density(
        self, coordinates: Mapping[str, np.ndarray], rng: np.random.Generator
    ) -> ModelDensity:
        return ReparameterisedDensity(self._density, coordinates, rng)

    def build_predictive_likelihood(
        self, name: str, shape: tuple[int, ...], parameter_names: Sequence[str], new_data: Any
    ) -> protocol.PredictiveLikelihood:
        return FutureLikelihood(self.source, name, shape, parameter_names, new_data)

    def build_draw_transform(
        self, output_names: Sequence[str], available_names: Collection[str]
    ) -> protocol.DrawTransform | None:
        return build_deterministic_evaluator(self.source, output_names, available_names)

    def build_simulator(self, names: Sequence[str]) -> protocol.JointSimulator:
        return Simulator(self.source, names)

    def build_data_statistics(
        self, names: Sequence[str], true_values: protocol.Values, data: protocol.Values
    ) -> protocol.DataStatistics:
        return DataQuantities(self.source, names, true_values, data)

    def find_omitted_variables(self, names: Sequence[str]) -> list[str]:
        return find_omitted_variables(self.source, names)
