"""Conversion of a user's model object to a `Model`, which each entry point does once."""

import sys
from importlib import import_module
from typing import Any

from conjucheck.backends.protocol import Model
from conjucheck.errors import InputError

# The module and the name of each model class, then the backend and the name of its adapter.
_BACKENDS = (
    ("pymc", "Model", "pymc", "PyMCModel"),
    ("conjucheck.backends.function.model", "FunctionModel", "function", "FunctionAdapter"),
    ("conjucheck.backends.numpyro.model", "NumPyroModel", "numpyro", "NumPyroAdapter"),
)


def find_backend(source: Any) -> type[Model] | None:
    """Return the adapter class for `source`, or None if it is not a model."""
    for module_name, class_name, backend_name, adapter_name in _BACKENDS:
        # A program that has not imported a module cannot hold its model.
        module = sys.modules.get(module_name)
        if module and isinstance(source, getattr(module, class_name)):
            return getattr(
                import_module(f"conjucheck.backends.{backend_name}.adapter"), adapter_name
            )
    return None


def convert_model(source: Any, parameter_name: str = "model") -> Model:
    """Return the backend for `source`, or raise InputError that names `parameter_name`."""
    adapter: Any = find_backend(source)
    if adapter is None:
        hint = " Wrap a function in FunctionModel or NumPyroModel." if callable(source) else ""
        raise InputError(
            f"`{parameter_name}` must be a PyMC model, a FunctionModel or a NumPyroModel; "
            f"got {type(source).__name__}.{hint}"
        )
    return adapter(source)
