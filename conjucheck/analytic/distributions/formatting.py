"""Text representations of distributions, such as "Gamma(shape 6, rate 21)"."""

from collections.abc import Mapping
from dataclasses import MISSING, fields, is_dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

MAX_DISPLAYED_ENTRIES = 16


def format_distribution(
    name: str,
    parameters: Mapping[str, ArrayLike],
    digits: int = 6,
    suffixes: Mapping[str, str] | None = None,
) -> str:
    """Format `name` and `parameters` to `digits` significant digits, truncating large arrays."""
    parameter_texts = (
        f"{key} {_format_array(_remove_rounding_noise(np.asarray(value)), digits)}"
        + (suffixes or {}).get(key, "")
        for key, value in parameters.items()
    )
    return f"{name}({', '.join(parameter_texts)})"


def _remove_rounding_noise(value: np.ndarray) -> np.ndarray:
    """Return `value`, with zero for each correlation below 1e-13 if it is a symmetric matrix."""
    is_matrix = value.ndim == 2 and value.dtype.kind == "f" and np.isfinite(value).all()
    if not (is_matrix and np.array_equal(value, value.T)):
        return value
    scales = np.sqrt(np.abs(np.diag(value)))
    return np.where(np.abs(value) < 1e-13 * np.outer(scales, scales), 0.0, value)


def _format_array(value: np.ndarray, digits: int) -> str:
    if value.ndim == 0:
        return f"{value.item():.{digits}g}" if value.dtype.kind in "fiu" else str(value)
    if value.size <= MAX_DISPLAYED_ENTRIES:
        return f"[{', '.join(_format_array(row, digits) for row in value)}]"
    prefix = ", ".join(_format_array(np.asarray(entry), digits) for entry in value.flat[:3])
    return f"[{prefix}, ... {' x '.join(map(str, value.shape))} values]"


def get_parameters(distribution: Any) -> dict[str, Any]:
    """Return the parameters of `distribution` by display name, omitting those at their defaults.

    A distribution that only reshapes another has the parameters of the wrapped distribution.
    """
    for field in fields(distribution):
        if isinstance(wrapped_distribution := vars(distribution).get(field.name), FormattingMixin):
            return get_parameters(wrapped_distribution)
    display_names = distribution.display_names if isinstance(distribution, FormattingMixin) else {}
    return {
        display_names.get(field.name, field.name): getattr(distribution, field.name)
        for field in fields(distribution)
        if field.init
        and field.repr
        and (field.default is MISSING or np.any(getattr(distribution, field.name) != field.default))
    }


def format_dataclass(distribution: Any, digits: int = 6) -> str:
    parameters = get_parameters(distribution) if is_dataclass(distribution) else {}
    suffixes = distribution.display_suffixes if isinstance(distribution, FormattingMixin) else {}
    return format_distribution(type(distribution).__name__, parameters, digits, suffixes)


class FormattingMixin:
    """Provides `__str__` and IPython's text representation for a dataclass of parameters."""

    # Maps a field name to its display name, where the two differ.
    display_names: ClassVar[Mapping[str, str]] = {}
    # The factor that follows a parameter's value, where its name alone would be misleading.
    display_suffixes: ClassVar[Mapping[str, str]] = {}

    def __str__(self) -> str:
        return format_dataclass(self)

    def _repr_pretty_(self, printer: Any, is_cyclic: bool) -> None:
        printer.text(str(self))
