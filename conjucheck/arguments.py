"""The matching of a user's function parameters to variable names."""

import inspect
import re
import sys
from collections.abc import Callable, Collection, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

from conjucheck.errors import InputError, format_unknown_variable

# PyMC prefixes the variables of a named submodel, and NumPyro those of a scope.
_SCOPE_SEPARATOR = re.compile("::|/")


@dataclass(frozen=True)
class BoundFunction:
    """`variables` maps each keyword of `function` to the name of the variable that it receives."""

    function: Callable[..., Any]
    variables: Mapping[str, str]

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.variables.values()))

    def __call__(self, values: Mapping[str, Any], /, **other_arguments: Any) -> Any:
        arguments = {keyword: values[name] for keyword, name in self.variables.items()}
        # By default, JAX rounds the parameters of a NumPyro distribution to float32.
        with sys.modules["jax"].enable_x64() if "numpyro" in sys.modules else nullcontext():
            return self.function(**arguments, **other_arguments)


def bind_function(
    function: Callable[..., Any],
    variables: Collection[str],
    subject: str,
    scope: str = "",
    excluded_names: Collection[str] = (),
) -> BoundFunction:
    """Match the parameters of `function` to `variables`. `subject` begins any error message.

    The required parameters `s2`, `sub_s2` and `sub__s2` match "sub::s2". If a short name is
    ambiguous, the variable in the same submodel as the variable `scope` is selected. A
    `**values` parameter receives every other variable, except those in `excluded_names`.
    """
    bound_variables: dict[str, str] = {}
    for keyword, parameter in inspect.signature(function).parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            bound_names = {*bound_variables.values(), *excluded_names}
            bound_variables |= {name: name for name in variables if name not in bound_names}
        elif keyword in variables:
            bound_variables[keyword] = keyword
        elif parameter.default is parameter.empty and parameter.kind != parameter.VAR_POSITIONAL:
            bound_variables[keyword] = _resolve_alias(keyword, variables, subject, scope)
    return BoundFunction(function, bound_variables)


def list_aliases(name: str) -> set[str]:
    """Return the parameter names that can refer to the variable `name`."""
    parts = [re.sub(r"\W", "_", part) for part in _SCOPE_SEPARATOR.split(name)]
    return {joiner.join(parts[start:]) for start in range(len(parts)) for joiner in ("_", "__")}


def _resolve_alias(keyword: str, variables: Collection[str], subject: str, scope: str) -> str:
    matches = [name for name in variables if keyword in list_aliases(name)]
    if not matches:
        raise InputError(
            f"{subject} takes {keyword!r}, {format_unknown_variable(keyword, variables)}"
        )
    prefix = _SCOPE_SEPARATOR.split(scope)[:-1]
    matches = [name for name in matches if _SCOPE_SEPARATOR.split(name)[:-1] == prefix] or matches
    if len(matches) > 1:
        raise InputError(
            f"{subject} takes {keyword!r}, which could be {' or '.join(map(repr, matches))}. "
            f"Use the full name, such as {max(list_aliases(matches[0]), key=len)}."
        )
    return matches[0]
