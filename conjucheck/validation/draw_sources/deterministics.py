"""Consistency of stored Deterministics with the stored free variables that determine them."""

from collections.abc import Callable

import numpy as np

from conjucheck.draws import Arrays, Draws, format_names
from conjucheck.errors import InputError
from conjucheck.validation.comparison.rounding import detect_grid

_SAMPLE_SIZE = 1000
_TOLERANCE = 0.01  # of the mean absolute difference, in units of the stored draws' spread
_PERTURBATION_COUNT, _ROUNDING_MARGIN = 6, 4


def check_deterministics(
    stored_draws: Draws, inputs: Draws, evaluate: Callable[[Draws], Arrays]
) -> None:
    """Raise `InputError` unless `evaluate(inputs)` matches `stored_draws`, up to rounding."""
    input_names = format_names([*inputs.values])
    if (stored_draws.chains, stored_draws.length) != (inputs.chains, inputs.length):
        raise InputError(
            f"There are {inputs.chains} x {inputs.length:,} draws of {input_names}, but "
            f"{stored_draws.chains} x {stored_draws.length:,} of "
            f"{format_names([*stored_draws.values])}."
        )
    if not stored_draws.chains * stored_draws.length:
        return
    step = max(1, stored_draws.chains * stored_draws.length // _SAMPLE_SIZE)
    thinned_inputs = {name: values[:, ::step] for name, values in inputs.values.items()}
    intervals = {name: _get_rounding_intervals(values) for name, values in thinned_inputs.items()}
    rng = np.random.default_rng(0)
    with np.errstate(all="ignore"):
        computed_values = evaluate(Draws(thinned_inputs))
        rounding_errors = {name: np.zeros(x.shape) for name, x in computed_values.items()}
        for _ in range(_PERTURBATION_COUNT):
            perturbed_inputs = {name: rng.uniform(*bounds) for name, bounds in intervals.items()}
            for name, values in evaluate(Draws(perturbed_inputs)).items():
                rounding_errors[name] = np.fmax(
                    rounding_errors[name], abs(values - computed_values[name])
                )
        for name, expected in computed_values.items():
            actual = stored_draws.values[name][:, ::step].reshape(expected.shape)
            spread = np.median(np.abs(actual - np.median(actual, axis=(0, 1))), axis=(0, 1))
            lower, upper = _get_rounding_intervals(actual)
            tolerance = _ROUNDING_MARGIN * rounding_errors[name] + (upper - lower)
            excess = np.abs(actual - expected) - tolerance
            errors = np.nan_to_num(np.clip(excess / (spread + 1e-6 * np.abs(actual)), 0, 1))
            if errors.mean(axis=(0, 1)).max() > _TOLERANCE:
                index = np.unravel_index(np.nan_to_num(excess * errors).argmax(), excess.shape)
                raise InputError(
                    f"The draws of the Deterministic {name!r} contradict those of "
                    f"{input_names}: one is {actual[index]:g}, where the model "
                    f"gives {expected[index]:g}. Correct the draws, or pass only one of the two."
                )


def _get_rounding_intervals(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    flat = np.nan_to_num(values.reshape(values.shape[0] * values.shape[1], -1), posinf=0, neginf=0)
    is_integer = (flat == np.rint(flat)).all(axis=0)
    lower, upper = detect_grid(flat.T, is_integer).get_intervals(flat)
    return lower.reshape(values.shape), upper.reshape(values.shape)
