"""The `Model` protocol for a `FunctionModel`."""

import hashlib
import inspect
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from conjucheck.backends import protocol
from conjucheck.backends.callback_model import CallbackModel, JointDensityStatistics
from conjucheck.backends.function.joint_density import FunctionDensity
from conjucheck.backends.function.model import FunctionModel
from conjucheck.backends.model_data import ModelData, select_numeric_arrays
from conjucheck.errors import InputError, get_first_line


class FunctionAdapter(CallbackModel):
    """Each member is documented in `protocol.Model`."""

    source: FunctionModel
    deterministic_names: Sequence[str] = ()
    has_potentials = False
    has_custom_distributions = True

    @cached_property
    def density(self) -> FunctionDensity:
        return FunctionDensity(self.source)

    @property
    def observed_names(self) -> list[str]:
        return list(self.source.observed)

    @property
    def initial_values(self) -> protocol.Values:
        return self.density.initial_values

    def read_data(self) -> ModelData:
        return ModelData(select_numeric_arrays(self.source.observed))

    def bind_data(self, data: protocol.Values) -> FunctionDensity:
        return self.density.bind_data(data)

    def describe_variables(self) -> tuple[str, ...]:
        model = self.source
        function_name = getattr(model.log_joint, "__name__", type(model.log_joint).__name__)
        lines = [f"log density = {function_name}({', '.join(model.match_arguments('log_joint'))})"]
        for name, values in model.initial_arrays.items():
            shape_text = f", shape {values.shape}" if values.shape else ""
            lines.append(f"{name}: {model.supports[name].description}{shape_text}")
        return (*lines, *(f"{name}: observed" for name in model.observed))

    def compute_fingerprint(self) -> str:
        parts = [*self.describe_variables()]
        for function in filter(None, (self.source.log_joint, self.source.simulate)):
            with suppress(OSError, TypeError):  # defined interactively, or not a Python function
                parts.append(inspect.getsource(function))
        return hashlib.sha256(repr(parts).encode()).hexdigest()

    def build_predictive_likelihood(
        self, name: str, shape: tuple[int, ...], parameter_names: Sequence[str], new_data: Any
    ) -> protocol.PredictiveLikelihood:
        raise InputError(
            "`predictive` requires the likelihood of a new observation, which a FunctionModel does "
            "not separate from its prior. Add the new observation as a variable and claim its "
            "marginal, or write the model in PyMC or NumPyro."
        )

    def build_simulator(self, names: Sequence[str]) -> protocol.JointSimulator:
        simulate = self.source.simulate
        if simulate is None:
            raise InputError("Calibration simulates from the model, so it requires `simulate`.")

        def simulate_joint(rng: np.random.Generator) -> tuple[protocol.Values, protocol.Values]:
            try:
                values = simulate(rng)
            except Exception as error:
                raise InputError(
                    f"`simulate` raised {type(error).__name__}: {get_first_line(error)}"
                ) from error
            required_names = [*self.free_names, *self.observed_names]
            if not (isinstance(values, Mapping) and {*required_names} <= values.keys()):
                actual = list(values) if isinstance(values, Mapping) else type(values).__name__
                raise InputError(
                    f"`simulate` must return a dict with the keys {required_names}; got {actual}."
                )
            for name, shape in self.density.shapes.items():
                if np.shape(values[name]) != shape:
                    raise InputError(
                        f"`simulate` must return {name!r} with shape {shape}; "
                        f"got {np.shape(values[name])}."
                    )
            data = {name: np.asarray(values[name]) for name in self.observed_names}
            return {name: np.asarray(values[name]) for name in names}, data

        return simulate_joint

    def build_data_statistics(
        self, names: Sequence[str], true_values: protocol.Values, data: protocol.Values
    ) -> protocol.DataStatistics:
        return JointDensityStatistics(self, not self.find_omitted_variables(names))
