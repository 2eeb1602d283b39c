"""Separation of sampler statistics from variables, and their conversion to those of `Draws`."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

import numpy as np

from conjucheck.errors import InputError
from conjucheck.limits import MAX_DIVERGENT_FRACTION
from conjucheck.readers.draws.layouts import Shape, VariableSelection

# The names in Stan, ArviZ, nutpie, NumPyro, BlackJAX and Turing, mapped to those of `Draws`.
STATISTICS = {
    alias: name
    for name, aliases in {
        "diverging": ("divergent__", "is_divergent", "divergent", "numerical_error"),
        "energy": ("energy__",),
        "n_steps": ("n_leapfrog__", "num_steps", "num_integration_steps"),
        "tree_depth": ("treedepth__", "depth"),
        "reached_max_treedepth": ("maxdepth_reached",),
    }.items()
    for alias in (name, *aliases)
}
_STAN_DENSITIES = frozenset({"lp__", "log_p__"})
_STAN_COLUMNS = _STAN_DENSITIES | {
    "accept_stat__",
    "divergent__",
    "energy__",
    "int_time__",
    "log_g__",
    "log_q__",
    "lp_approx__",
    "n_leapfrog__",
    "path__",
    "stepsize__",
    "treedepth__",
}


def is_statistic_name(name: str) -> bool:
    return name in STATISTICS or name in _STAN_COLUMNS or _is_divergence_name(name)


def separate_statistics(
    arrays: Mapping[str, Any], selection: VariableSelection
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return (possible variables, statistics) for a source that keeps both in one namespace.

    Only Stan's reserved names and boolean sampler flags are certain to be statistics. A name such
    as `energy` or `depth` stays a variable, and also serves as a statistic if it is not selected.
    """
    candidates = {
        name: array
        for name, array in arrays.items()
        if is_statistic_name(name) and not selection.is_known_variable(name)
    }
    flags = {name for name, array in candidates.items() if _is_sampler_flag(name, array)}
    certain_names = flags if any(map(_is_divergence_name, flags)) else set()
    if "divergent__" in flags or not _STAN_DENSITIES.isdisjoint(candidates):
        certain_names |= _STAN_COLUMNS & candidates.keys()
    stats = {
        name: array
        for name, array in candidates.items()
        if name in certain_names
        or (not selection.is_selected(name) and _has_statistic_type(name, array))
    }
    return {name: array for name, array in arrays.items() if name not in certain_names}, stats


def convert_statistics(stats: Mapping[str, Any], size: Shape) -> dict[str, np.ndarray]:
    """Return the statistics under the names of `Draws`, with shape `size`: (chains, draws)."""
    converted_stats: dict[str, np.ndarray] = {}
    for name, array in stats.items():
        if _is_divergence_name(name):
            flags = _convert_divergences(name, array, size)
            converted_stats["diverging"] = flags | converted_stats.get("diverging", False)
        elif name in STATISTICS:
            values = _reshape_by_draw(_convert_to_floats(array), size)
            if values is not None and values.shape[2] == 1 and np.isfinite(values).all():
                converted_stats[STATISTICS[name]] = values[..., 0]
    return converted_stats


def check_not_diagnostic_file(names: Sequence[str], origin: object) -> None:
    """Reject Stan's diagnostic output, whose parameter columns are on the unconstrained scale."""
    parameters = [name for name in names if not name.endswith("__")]
    positions = parameters[: len(parameters) // 3]
    expected = [f"{prefix}{name}" for prefix in ("", "p_", "g_") for name in positions]
    if "lp__" in names and positions and parameters == expected:
        raise InputError(
            f"{origin} is a Stan diagnostic file: it contains unconstrained parameters with their "
            f"momenta and gradients ({positions[0]}, p_{positions[0]}, g_{positions[0]}). "
            "Pass the sampler's output file."
        )


def _convert_divergences(name: str, array: Any, size: Shape) -> np.ndarray:
    numbers = _convert_to_floats(array)
    if numbers is None:
        raise InputError(f"The divergence statistic {name!r} must be boolean or numeric.")
    values = _reshape_by_draw(numbers, size)
    if values is None:
        raise InputError(
            f"The divergence statistic {name!r} has shape {numbers.shape}; expected one flag for "
            f"each draw, with shape {size}. Select the same draws in both."
        )
    # A compound step has one flag for each of its samplers.
    is_missing = np.isnan(values)
    flags = ((values != 0) & ~is_missing).any(axis=2)
    missing_count = int((is_missing.any(axis=2) & ~flags).sum())
    # Missing flags matter only if they decide whether the divergence limit is exceeded.
    if flags.sum() <= MAX_DIVERGENT_FRACTION * flags.size < flags.sum() + missing_count:
        raise InputError(
            f"The divergence statistic {name!r} is NaN for {missing_count:,} of {flags.size:,} "
            "draws, so divergences cannot be ruled out. Fill in the flags, or remove the statistic."
        )
    return flags


def _reshape_by_draw(values: np.ndarray | None, size: Shape) -> np.ndarray | None:
    """Return `values` with axes (chain, draw, sampler), or None if their shape does not fit."""
    if values is None or (values.size == 0 and 0 not in size):
        return None
    if values.shape[:2] == size:
        return values.reshape(*size, prod(values.shape[2:]))
    if values.shape[:1] == (prod(size),):
        return values.reshape(*size, prod(values.shape[1:]))
    return values.T[..., None] if values.shape == size[::-1] else None


def _is_divergence_name(name: str) -> bool:
    return STATISTICS.get(name.lower()) == "diverging"


def _is_sampler_flag(name: str, array: Any) -> bool:
    if not _is_divergence_name(name) and STATISTICS.get(name) != "reached_max_treedepth":
        return False
    values = _convert_to_floats(array)
    return values is not None and bool(((values == 0) | (values == 1) | np.isnan(values)).all())


def _has_statistic_type(name: str, array: Any) -> bool:
    if _is_divergence_name(name) or STATISTICS.get(name) == "energy":
        return True
    values = _convert_to_floats(array)
    return values is not None and bool(((values >= 0) & (values == values.round())).all())


def _convert_to_floats(array: Any) -> np.ndarray | None:
    try:
        return np.asarray(array, dtype=float)
    except TypeError, ValueError:
        return None
