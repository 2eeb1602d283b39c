"""The part of the `Model` protocol that the backends without a PyTensor graph share."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from conjucheck.backends import protocol
from conjucheck.backends.density import ModelDensity
from conjucheck.backends.vector_density import VectorDensity
from conjucheck.draws import Axes, format_names
from conjucheck.errors import InputError


@dataclass(frozen=True, eq=False)
class CallbackModel(ABC):
    """A model whose density a sampler calls from Python. `protocol.Model` documents the members."""

    source: Any
    axes: ClassVar[Axes] = {}

    def __reduce__(self) -> tuple[type[Self], tuple[Any]]:
        """Omit the cached density."""
        return type(self), (self.source,)

    @property
    @abstractmethod
    def density(self) -> VectorDensity: ...

    @abstractmethod
    def bind_data(self, data: protocol.Values) -> VectorDensity:
        """Return the density for other observed values of the same shapes."""

    @property
    def free_names(self) -> list[str]:
        return list(self.density.shapes)

    @property
    def transformed_names(self) -> set[str]:
        return {*self.free_names} - {*self.density.discrete_names}

    def enter_context(self) -> AbstractContextManager[Any]:
        return nullcontext()

    def find_transform_errors(self, rng: np.random.Generator) -> dict[str, str]:
        return {}

    def reparameterise_density(
        self, coordinates: Mapping[str, np.ndarray], rng: np.random.Generator
    ) -> ModelDensity:
        raise InputError(
            f"A claim for a {type(self.source).__name__} must be for all of its free variables "
            f"({format_names(self.free_names)}); got {format_names([*coordinates])}."
        )

    def build_draw_transform(
        self, output_names: Sequence[str], available_names: Collection[str]
    ) -> protocol.DrawTransform | None:
        return None

    def find_omitted_variables(self, names: Sequence[str]) -> list[str]:
        return [name for name in self.free_names if name not in names]


@dataclass(frozen=True)
class JointDensityStatistics:
    """The `DataStatistics` of a model that simulates only whole joint draws.

    Ranks are uniform for any function of the parameters and the data, so also for the log joint.
    """

    model: CallbackModel
    has_likelihood: bool
    has_distance: ClassVar[bool] = False

    def compute_log_likelihood(
        self, points: protocol.Values, data: protocol.Values, rng: np.random.Generator
    ) -> np.ndarray:
        density = self.model.bind_data(data)
        log_prior = np.nan_to_num(density.compute_log_prior(dict(points)))
        return density.compute_log_density(dict(points))[0] - log_prior

    def compute_data_distance(
        self, points: protocol.Values, data: protocol.Values, rng: np.random.Generator
    ) -> np.ndarray:
        raise NotImplementedError
