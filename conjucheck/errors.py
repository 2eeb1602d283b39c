"""The exceptions for invalid input, and helpers that format error messages."""

from collections.abc import Collection
from difflib import get_close_matches


class InputError(ValueError):
    """Invalid input or usage. The message names the cause.

    It is a subclass of `ValueError`. The command line prints the message and exits with code 2.

    Parameters
    ----------
    *args : object
        The message, as for `ValueError`.

    Examples
    --------
    >>> import conjucheck as cc
    >>> try:
    ...     cc.Normal(mean=0, sd=-1)
    ... except cc.InputError as error:
    ...     print("sd" in str(error))
    True
    """


class FormulaError(InputError):
    """A user's formula raised or returned invalid parameters; a sweep reports a counterexample."""


def get_first_line(error: BaseException) -> str:
    """Return the first line of the message of `error`, or its type name if there is no message.

    Libraries append graphs and tracebacks to their messages.
    """
    return str(error).partition("\n")[0] or type(error).__name__


def format_unknown_variable(name: str, variables: Collection[str]) -> str:
    """Return a clause that says `name` is not in `variables`, and suggests the closest match."""
    close_matches = get_close_matches(str(name), list(variables), n=1)
    hint = f" Did you mean {close_matches[0]!r}?" if close_matches else ""
    variable_list = ", ".join(map(repr, list(variables)[:20])) or "none"
    return f"which is not among the variables ({variable_list}).{hint}"
