"""Rebuilding a problem with other observed values, which calibration requires."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from typing import Any

import numpy as np

from conjucheck.catalogue.records import Problem


def enable_data_rebinding[**P](
    data_parameter: str,
) -> Callable[[Callable[P, Problem]], Callable[P, Problem]]:
    """Return a decorator that sets `Problem.rebind_data` on the result of a problem factory.

    `data_parameter` names the factory's parameter that receives the observed values.
    """

    def decorate_factory(build_problem: Callable[P, Problem]) -> Callable[P, Problem]:
        @wraps(build_problem)
        def build_rebindable_problem(*args: P.args, **kwargs: P.kwargs) -> Problem:
            def rebind_data(values: Any) -> Problem:
                binding = inspect.signature(build_problem).bind(*args, **kwargs)
                data_shape = np.shape(binding.arguments[data_parameter])
                binding.arguments[data_parameter] = np.reshape(values, data_shape)
                return build_problem(*binding.args, **binding.kwargs)

            return replace(build_problem(*args, **kwargs), rebind_data=rebind_data)

        return build_rebindable_problem

    return decorate_factory
