"""Lazy references to functions, so that listing the catalogue imports no numerical library."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

from conjucheck.catalogue.records import Problem


def create_lazy_partial(
    module_name: str, function_name: str, /, *bound_args: Any, **bound_kwargs: Any
) -> Callable[..., Problem]:
    """Return a partial function that imports its module of the catalogue when it is called."""

    def call_function(*args: Any, **kwargs: Any) -> Problem:
        function = getattr(import_module(f"conjucheck.catalogue.{module_name}"), function_name)
        return function(*bound_args, *args, **bound_kwargs, **kwargs)

    return call_function
