"""`NumPyroModel`: a NumPyro model function with its arguments."""

from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

from conjucheck.errors import InputError


class NumPyroModel:
    """A NumPyro model. Every check takes it in place of a PyMC model.

    It is evaluated in float64, and JAX's global settings are not changed. Pass the data as NumPy
    arrays: a JAX array has already been rounded to float32, unless x64 was enabled.

    Parameters
    ----------
    function : callable
        The model function. JAX must be able to trace it, as for NumPyro's own NUTS.
    *args, **kwargs
        The arguments of `function`, including the observed data.

    Raises
    ------
    InputError
        If NumPyro is not installed, or `function` is not callable.

    Examples
    --------
    >>> import conjucheck as cc
    >>> import numpy as np
    >>> import numpyro
    >>> import numpyro.distributions as dist
    >>> def waiting_model(wait):
    ...     rate = numpyro.sample("rate", dist.Gamma(2, 1))
    ...     numpyro.sample("wait", dist.Exponential(rate), obs=wait)
    >>> print(cc.identify(cc.NumPyroModel(waiting_model, np.array([0.5, 1.5, 2.0])))["rate"])
    Gamma(shape 5, rate 5)
    """

    def __init__(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
        if find_spec("numpyro") is None:
            raise InputError("NumPyro is an optional dependency. Install conjucheck[numpyro].")
        if not callable(function):
            raise InputError(f"`function` must be a NumPyro model function; got {function!r:.60}.")
        self.function, self.args, self.kwargs = function, args, kwargs

    def __repr__(self) -> str:
        return f"<NumPyroModel of {getattr(self.function, '__name__', 'a function')}>"
