"""Number formatting. Each function formats None as the empty string."""

import math

_FLOAT_DIGITS = 15


def _get_decimal_exponent(value: float) -> int:
    return math.floor(math.log10(abs(value)))


def format_significant(value: float | None, digits: int = 2) -> str:
    if value is None:
        return ""
    if value == 0 or not math.isfinite(value):
        return f"{value + 0:g}"
    exponent = _get_decimal_exponent(value)
    if -4 <= exponent < 6:
        return f"{value:.{max(digits - 1 - exponent, 0)}f}"
    return f"{value:.{digits - 1}e}"


def format_estimate(value: float | None, error: float | None) -> str:
    """Format `value` to the second significant digit of `error`.

    A fixed number of significant digits would drop the fractional part of 100000000.25.
    """
    if value is None or not error or not math.isfinite(value + error):
        return format_significant(value, 6)
    last_digit_exponent = _get_decimal_exponent(error) - 1
    exponent = _get_decimal_exponent(max(abs(value), abs(error)))
    digits = min(exponent - last_digit_exponent + 1, _FLOAT_DIGITS)
    if exponent >= -5 and (last_digit_exponent <= 0 or exponent < 6) and exponent < _FLOAT_DIGITS:
        return f"{value:z.{max(digits - 1 - exponent, 0)}f}"
    return f"{value:.{digits - 1}e}"


def format_fixed_point(value: float | None, decimals: int) -> str:
    if value is not None and abs(value) >= 1e12:
        return f"{value:.{decimals}e}"
    return "" if value is None else f"{value:z.{decimals}f}"


def format_count(value: float | None) -> str:
    return "" if value is None else f"{value:,.0f}"


def format_percent(fraction: float | None, decimals: int = 2) -> str:
    return "" if fraction is None else f"{100 * fraction:.{decimals}f}%"


def format_level(probability: float) -> str:
    return f"{100 * probability:g}%"
