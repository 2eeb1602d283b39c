"""A snapshot of a model's observed values and of the inputs of their likelihoods."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from conjucheck.draws import Arrays, Axes


class ConstantKey(NamedTuple):
    """Identifies an unnamed array in a likelihood, equally in every model of one structure."""

    observed_name: str
    position: int


type InputKey = str | ConstantKey


@dataclass(frozen=True)
class ModelData:
    """`inputs` has the keys of `new_data`; `input_keys` lists them for each observed variable."""

    observed: Arrays
    inputs: Mapping[InputKey, np.ndarray] = field(default_factory=dict)
    input_keys: Mapping[str, Sequence[InputKey]] = field(default_factory=dict)
    axes: Axes = field(default_factory=dict)

    @property
    def named_inputs(self) -> dict[str, np.ndarray]:
        return {key: value for key, value in self.inputs.items() if isinstance(key, str)}


def select_numeric_arrays(values: Mapping[Any, Any]) -> dict[Any, np.ndarray]:
    """Return those of `values` that are numbers or rectangular arrays of numbers."""
    arrays = {}
    for key, value in values.items():
        try:
            array = np.asarray(value)
        except ValueError, TypeError:
            continue
        if array.dtype.kind in "biuf":
            arrays[key] = array
    return arrays
