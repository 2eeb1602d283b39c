"""The ArviZ groups that come from the model: its data, and predictive draws."""

import pickle
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any

import numpy as np

from conjucheck.backends.model_data import ModelData
from conjucheck.backends.protocol import Model
from conjucheck.draws import ArrayGroup, Axes, Axis, Draws
from conjucheck.errors import InputError
from conjucheck.random_streams import Stream, create_generator
from conjucheck.validation.predictions.inputs import FutureInputs

MAX_PREDICTIVE_VALUE_COUNT = 5_000_000  # in each group; beyond it, the draws are thinned


@dataclass(frozen=True, eq=False)
class ModelGroups:
    """A value for `Draws.build_groups`. It simulates only when called, so checks do not pay."""

    model: Model
    data: ModelData
    new_data: Any
    futures: Sequence[tuple[FutureInputs, tuple[int, ...]]]  # each with its predictive's shape
    seed: int

    def __reduce__(self) -> tuple[Any, ...]:
        """Use cloudpickle, which a model needs. A process loads the model only when it is used."""
        import cloudpickle

        return partial, (_build_pickled_groups, cloudpickle.dumps(vars(self)))

    def __call__(self, draws: Draws) -> dict[str, ArrayGroup]:
        data, rng = self.data, create_generator(self.seed, Stream.PREDICTION, 1)
        shapes = {name: values.shape for name, values in data.observed.items()}
        groups = {
            "observed_data": ArrayGroup(data.observed, data.axes, None),
            "constant_data": ArrayGroup(data.named_inputs, data.axes, None),
            # The snapshot of the inputs is passed, because `pm.set_data` may have changed them.
            "posterior_predictive": self._simulate_group(
                draws, shapes, data.named_inputs, data.axes, rng
            ),
        }
        if self.futures:
            new_data = self.futures[0][0].new_data
            source = self.new_data or {}
            source = {**data.named_inputs, **source} if isinstance(source, Mapping) else source
            shapes = {inputs.name: shape for inputs, shape in self.futures}
            axes = {inputs.name: inputs.get_future_axes(shape) for inputs, shape in self.futures}
            groups["predictions"] = self._simulate_group(draws, shapes, source, axes, rng)
            input_axes = new_data.axes or {
                name: (Axis(old_axes[0].name), *old_axes[1:])
                for name in new_data.named_inputs
                if (old_axes := data.axes.get(name))
            }
            groups["predictions_constant_data"] = ArrayGroup(
                new_data.named_inputs, input_axes, None
            )
        return groups

    def _simulate_group(
        self,
        draws: Draws,
        shapes: Mapping[str, tuple[int, ...]],
        new_data: Any,
        axes: Axes,
        rng: np.random.Generator,
    ) -> ArrayGroup:
        value_count = draws.chains * draws.length * sum(map(prod, shapes.values()))
        step = max(1, -(-value_count // MAX_PREDICTIVE_VALUE_COUNT))
        size = (draws.chains, len(range(0, draws.length, step)))
        points = {
            name: values[:, ::step].reshape(prod(size), *values.shape[2:])
            for name, values in draws.values.items()
        }
        arrays = {}
        for name, shape in shapes.items() if prod(size) else ():
            try:
                likelihood = self.model.build_predictive_likelihood(
                    name, shape, [*points], new_data
                )
                values = likelihood.simulate_observations(points, rng).reshape(*size, *shape)
            except InputError:  # no generator, or a parent without draws or with invalid ones
                continue
            arrays[name] = values.astype(int) if likelihood.is_discrete else values
        return ArrayGroup(arrays, axes, step)


def _build_pickled_groups(content: bytes, draws: Draws) -> dict[str, ArrayGroup]:
    return ModelGroups(**pickle.loads(content))(draws)
