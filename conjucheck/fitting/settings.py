"""Parsing and validating the named values of `--prior`, `--known` and `--column`."""

import ast
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from conjucheck.analytic import inputs
from conjucheck.errors import InputError

NamedValues = Mapping[str, Any] | str | None


def parse_named_values(
    option: str, source: NamedValues, *, as_text: bool = False
) -> dict[str, Any]:
    """Return a dict from a mapping or from text such as "mean=[0, 1], cov=10".

    A value is parsed as a Python literal unless `as_text` is true, and is never evaluated.
    """
    if source is None or isinstance(source, Mapping):
        return dict(source or {})
    assignments = (
        re.split(r"[,\s]\s*(?=\w+\s*=)", source.strip()) if isinstance(source, str) else [source]
    )
    values: dict[str, Any] = {}
    for assignment in assignments:
        name, separator, text = (token.strip() for token in str(assignment).partition("="))
        if not (separator and name.isidentifier() and text):
            raise InputError(
                f'{option} must have the form "name=value, name=value"; got {source!r:.80}.'
            )
        if name in values:
            raise InputError(f"{option} specifies {name} twice.")
        values[name] = text
        if not as_text:
            with suppress(ValueError, SyntaxError):
                values[name] = ast.literal_eval(text)
    return values


def check_names(
    option: str, names: Collection[str], required: Collection[str], optional: Collection[str] = ()
) -> None:
    """Raise InputError unless `names` has every `required` name and otherwise only `optional`."""
    valid_names = [*required, *optional]
    if unknown_names := [name for name in names if name not in valid_names]:
        raise InputError(
            f"{option} accepts {', '.join(valid_names) or 'no names'}; got {unknown_names[0]}."
        )
    if missing_names := [name for name in required if name not in names]:
        raise InputError(f"{option} needs a value for {', '.join(missing_names)}.")


def broadcast_setting(name: str, value: Any, shape: tuple[int, ...]) -> np.ndarray:
    """Return `value` as an array of `shape`. A scalar is broadcast to every entry."""
    array = inputs.finite(name, value)
    return inputs.validate_shape(name, array, shape) if array.ndim else np.full(shape, array)


def build_square_matrix(name: str, value: Any, size: int) -> np.ndarray:
    """Return `value` as a matrix. A scalar or a vector specifies a diagonal matrix."""
    array = inputs.finite(name, value)
    return array if array.ndim > 1 else np.diag(broadcast_setting(name, array, (size,)))


def format_settings(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{name} = {np.asarray(value).tolist()}" for name, value in values.items())


def format_prior_note(description: str, *, is_default: bool = False) -> str:
    return f"The {'default ' * is_default}prior is {description}."


def format_constants_note(constants: Mapping[str, Any]) -> str:
    return f"The likelihood has {format_settings(constants)}."
