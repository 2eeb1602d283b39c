"""`FunctionModel`: a model that is given by its log joint density, as a Python function."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from conjucheck.arguments import bind_function
from conjucheck.backends.function.supports import Support, parse_support
from conjucheck.errors import InputError, format_unknown_variable


@dataclass(frozen=True, eq=False, repr=False)
class FunctionModel:
    """A model with the density exp(`log_joint`). Every check takes it in place of a PyMC model.

    Parameters
    ----------
    log_joint : callable
        Returns log p(theta, y) at one point, as a scalar. Its arguments are matched by name to the
        variables and to `observed`. The density is on the scale of the arguments, so it has no
        Jacobian for `support`. It may omit a constant, which then offsets the log evidence.
    initial_point : dict
        A value of each variable, which sets its shape. It must lie inside the support.
    support : dict, optional
        For a variable: "real" (the default), "positive", "unit_interval", "simplex",
        "positive_definite", a pair (lower, upper), or a `range` if it is discrete.
    gradient : callable, optional
        Takes arguments as `log_joint` does, and returns a dict with the gradient for each
        continuous variable. It is verified before use. By default the gradient is numerical.
    observed : dict, optional
        The data, by argument name. `sbc` replaces them with simulated data.
    simulate : callable, optional
        Takes a NumPy generator, and returns a dict with one joint draw of the variables and the
        data. Only `sbc` requires it.

    Raises
    ------
    InputError
        If an argument is invalid. The functions are first called by a check.

    Examples
    --------
    >>> import conjucheck as cc
    >>> import numpy as np
    >>> def log_joint(rate, wait):
    ...     return np.log(rate) - rate + np.sum(np.log(rate) - rate * wait)
    >>> wait = np.array([0.5, 1.5, 2.0])
    >>> model = cc.FunctionModel(
    ...     log_joint, {"rate": 1.0}, support={"rate": "positive"}, observed={"wait": wait}
    ... )
    >>> print(cc.identify(model)["rate"])
    Gamma(shape 5, rate 5)
    """

    log_joint: Callable[..., Any]
    initial_point: Mapping[str, Any]
    support: Mapping[str, Any] = field(default_factory=dict)
    _: KW_ONLY
    gradient: Callable[..., Any] | None = None
    observed: Mapping[str, Any] = field(default_factory=dict)
    simulate: Callable[[np.random.Generator], Mapping[str, Any]] | None = None

    def __post_init__(self) -> None:
        for keyword in ("initial_point", "support", "observed"):
            if (value := getattr(self, keyword)) is None:
                object.__setattr__(self, keyword, {})
            elif not isinstance(value, Mapping) or not all(isinstance(key, str) for key in value):
                raise InputError(f"`{keyword}` must be a dict with names as keys; got {value!r}.")
        for keyword in ("log_joint", "gradient", "simulate"):
            function = getattr(self, keyword)
            if not callable(function) and (function is not None or keyword == "log_joint"):
                raise InputError(f"`{keyword}` must be a function; got {function!r:.60}.")
        if not self.initial_point:
            raise InputError("`initial_point` must give a value for at least one variable.")
        for name in self.support.keys() - self.initial_point.keys():
            raise InputError(
                f"`support` names {name!r}, {format_unknown_variable(name, self.initial_point)}"
            )
        for name in self.observed.keys() & self.initial_point.keys():
            raise InputError(f"{name!r} is in both `initial_point` and `observed`.")
        if self.gradient is not None:
            self.match_arguments("gradient")
        for name in self.initial_point.keys() - {*self.match_arguments("log_joint").values()}:
            raise InputError(f"`initial_point` has {name!r}, but `log_joint` does not take it.")
        for name, values in self.initial_arrays.items():
            with np.errstate(all="ignore"):
                if not self.supports[name].test_entries(values[None]).all():
                    raise InputError(
                        f"The initial value of {name!r} must lie inside its support, "
                        f"{self.supports[name].description}; got {self.initial_point[name]!r}."
                    )

    def match_arguments(self, role: str) -> Mapping[str, str]:
        """Return the variable or data for each parameter of `log_joint` or of `gradient`."""
        names = [*self.initial_point, *self.observed]
        return bind_function(getattr(self, role), names, f"`{role}`").variables

    @cached_property
    def initial_arrays(self) -> dict[str, np.ndarray]:
        """The initial point, in float64."""
        arrays = {}
        for name, value in self.initial_point.items():
            try:
                arrays[name] = np.array(value, dtype=float)
            except TypeError, ValueError:
                raise InputError(
                    f"The initial value of {name!r} must be numerical; got {value!r:.60}."
                ) from None
        return arrays

    @cached_property
    def supports(self) -> dict[str, Support]:
        """The parsed support of each variable."""
        return {
            name: parse_support(name, self.support.get(name, "real"), values.shape)
            for name, values in self.initial_arrays.items()
        }

    def __repr__(self) -> str:
        return f"<FunctionModel of {', '.join(self.initial_point)}>"
