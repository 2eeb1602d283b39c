"""The `Model` protocol: everything that the checks may ask of a user's model."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

import numpy as np

from conjucheck.backends.density import JointDensity, ModelDensity, Points
from conjucheck.backends.model_data import ModelData
from conjucheck.draws import Axes, Draws

# One value of each variable, by name.
type Values = Mapping[str, np.ndarray]
type JointSimulator = Callable[[np.random.Generator], tuple[Values, Values]]


class PredictiveLikelihood(Protocol):
    """p(y* | theta) for a future value y* of one observed variable."""

    @property
    def name(self) -> str: ...

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def is_discrete(self) -> bool: ...

    def compute_log_density(self, future: np.ndarray, points: Points) -> np.ndarray:
        """Return log p(future | point), with axes (point, term)."""

    def simulate_observations(self, points: Points, seed: int | np.random.Generator) -> np.ndarray:
        """Return one future value for each point."""


class DrawTransform(Protocol):
    """A function from draws of the variables in `input_shapes` to draws of Deterministics."""

    @property
    def input_shapes(self) -> dict[str, tuple[int, ...]]: ...

    @property
    def input_axes(self) -> Axes: ...

    def evaluate_draws(self, draws: Draws) -> dict[str, np.ndarray]: ...


class DataStatistics(Protocol):
    """The data-dependent test quantities of simulation-based calibration."""

    @property
    def has_likelihood(self) -> bool: ...

    @property
    def has_distance(self) -> bool:
        """Whether the model can simulate data at given values of its variables."""

    def compute_log_likelihood(
        self, points: Values, data: Values, rng: np.random.Generator
    ) -> np.ndarray:
        """Return log p(data | point) for each point."""

    def compute_data_distance(
        self, points: Values, data: Values, rng: np.random.Generator
    ) -> np.ndarray:
        """Return the distance between `data` and data simulated at each point."""


class Model(Protocol):
    """A probabilistic model. Creating one is cheap, and it can be pickled with cloudpickle."""

    @property
    def source(self) -> Any:
        """The user's object. It is passed to samplers, and the checks never inspect it."""

    @property
    def free_names(self) -> Sequence[str]: ...

    @property
    def deterministic_names(self) -> Sequence[str]: ...

    @property
    def observed_names(self) -> Sequence[str]: ...

    @property
    def transformed_names(self) -> Collection[str]:
        """The free variables that a sampler moves on an unconstrained scale."""

    @property
    def axes(self) -> Axes:
        """The dimension names and coordinate labels of the variables that declare them."""

    @property
    def density(self) -> JointDensity:
        """The joint log density. The first access raises InputError for an unusable model."""

    @property
    def initial_values(self) -> Values:
        """The point at which a sampler starts, on the unconstrained scale."""

    @property
    def has_potentials(self) -> bool:
        """Whether the density has terms that simulation ignores."""

    @property
    def has_custom_distributions(self) -> bool:
        """Whether the user wrote a generator that might not match its log density."""

    def read_data(self) -> ModelData:
        """Return the current observed values, and the inputs that `new_data` can replace."""

    def describe_variables(self) -> tuple[str, ...]:
        """Return one line of text for each variable."""

    def compute_fingerprint(self) -> str:
        """Return a digest that identifies the model, without its observed values."""

    def enter_context(self) -> AbstractContextManager[Any]:
        """Return the context in which a user's sampler function is called."""

    def find_transform_errors(self, rng: np.random.Generator) -> dict[str, str]:
        """Return a sentence for each variable whose transform is incorrect."""

    def reparameterise_density(
        self, coordinates: Mapping[str, np.ndarray], rng: np.random.Generator
    ) -> ModelDensity:
        """Return the density of the given flat indices of variables and Deterministics."""

    def build_predictive_likelihood(
        self, name: str, shape: tuple[int, ...], parameter_names: Sequence[str], new_data: Any
    ) -> PredictiveLikelihood:
        """Return the likelihood of a future value of `name` at the inputs in `new_data`."""

    def build_draw_transform(
        self, output_names: Sequence[str], available_names: Collection[str]
    ) -> DrawTransform | None:
        """Return None unless `output_names` can be computed from `available_names`."""

    def build_simulator(self, names: Sequence[str]) -> JointSimulator:
        """Return a function that draws the variables in `names` and the data from the joint."""

    def build_data_statistics(
        self, names: Sequence[str], true_values: Values, data: Values
    ) -> DataStatistics:
        """Return the test quantities for values with the shapes of `true_values` and `data`."""

    def find_omitted_variables(self, names: Sequence[str]) -> list[str]:
        """Return the free variables that a posterior over `names` does not cover."""
