"""The selection of a built-in sampler by name, and its compilation for a model."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from importlib import import_module, metadata
from importlib.util import find_spec
from typing import TYPE_CHECKING

from conjucheck.draws import Draws
from conjucheck.errors import InputError, get_first_line
from conjucheck.parallel import limit_blas_threads
from conjucheck.samplers.protocol import FunctionSampler, SamplerConfig

if TYPE_CHECKING:
    import numpy as np
    import pymc as pm

    from conjucheck.samplers.target import Target

NUTS_SAMPLERS = ("nutpie", "pymc", "numpyro", "blackjax")
CONTRAST_SAMPLERS = ("metropolis", "advi")
# The module of each sampler that runs on a `CompiledModel`.
COMPILED_NUTS_MODULES = {"nutpie": "nuts", "pymc": "pymc_nuts"}
DEFAULT_SAMPLER = "nutpie" if find_spec("nutpie") else "pymc"
_OPTIONAL_SAMPLERS = ("numpyro", "blackjax")


def require_sampler(name: str) -> None:
    if name not in (*NUTS_SAMPLERS, *CONTRAST_SAMPLERS):
        raise InputError(
            f"There is no sampler {name!r}. `sampler` must be one of "
            f"{', '.join(NUTS_SAMPLERS + CONTRAST_SAMPLERS)}."
        )
    if name == "nutpie" and find_spec(name) is None:
        raise InputError(
            "The sampler 'nutpie' is not installed; it has no build for Python 3.15. "
            "Use the sampler 'pymc', which is the default without nutpie, or use Python 3.14."
        )
    if name in _OPTIONAL_SAMPLERS and find_spec(name) is None:
        raise InputError(
            f"The sampler {name!r} is an optional dependency. Install conjucheck[{name}]."
        )


def get_sampler_note(name: str) -> str:
    """Return the sentence that explains why `name` is the default sampler, if it is a fallback."""
    if name == DEFAULT_SAMPLER == "pymc":
        return "The sampler is PyMC's NUTS, because nutpie is not installed."
    return ""


def load_nuts(name: str) -> Callable[[Target, SamplerConfig], Draws]:
    """Return the function that runs a sampler in `COMPILED_NUTS_MODULES`."""
    return import_module(f"conjucheck.samplers.nutpie.{COMPILED_NUTS_MODULES[name]}").run_nuts


def prepare_sampler(
    model: pm.Model,
    sampler: str,
    names: Sequence[str],
    initial_point: Mapping[str, np.ndarray] | None = None,
) -> FunctionSampler:
    """Compile the model for a sampler that records the variables in `names`.

    nutpie's and PyMC's NUTS fall back to slice sampling if the log density has no gradient.
    """
    require_sampler(sampler)
    with convert_sampler_errors(sampler):
        if sampler in COMPILED_NUTS_MODULES:
            prepared_sampler = _prepare_compiled_sampler(model, sampler, names, initial_point)
        else:
            prepared_sampler = _prepare_pymc_sampler(model, sampler, names)
    return replace(
        prepared_sampler,
        run_chains=convert_sampler_errors(prepared_sampler.name)(prepared_sampler.run_chains),
    )


def _prepare_compiled_sampler(
    model: pm.Model,
    sampler: str,
    names: Sequence[str],
    initial_point: Mapping[str, np.ndarray] | None,
) -> FunctionSampler:
    from conjucheck.samplers.nutpie.callbacks import MissingGradientError
    from conjucheck.samplers.nutpie.compiled_model import CompiledModel

    try:
        compiled_model = CompiledModel(model, names, initial_point=initial_point)
    except MissingGradientError:
        note = "The sampler is PyMC's slice sampler, because the log density has no gradient."
        return replace(_prepare_pymc_sampler(model, "slice", names), fallback_note=note)
    return create_nuts_sampler(sampler, compiled_model.bind_data())


def create_nuts_sampler(sampler: str, target: Target) -> FunctionSampler:
    """Return a sampler in `COMPILED_NUTS_MODULES` for `target`."""
    run_chains = limit_blas_threads()(partial(load_nuts(sampler), target))
    return FunctionSampler(
        sampler, run_chains, is_adaptive=True, fallback_note=get_sampler_note(sampler)
    )


def _prepare_pymc_sampler(model: pm.Model, sampler: str, names: Sequence[str]) -> FunctionSampler:
    from conjucheck.samplers.pymc import promote_model_dtypes, run_sampler

    run_chains = partial(run_sampler, sampler, promote_model_dtypes(model), names)
    return FunctionSampler(sampler, run_chains, is_adaptive=sampler in NUTS_SAMPLERS)


@contextmanager
def convert_sampler_errors(sampler: str) -> Iterator[None]:
    """Raise InputError for an exception from a sampler's library, which can be of any type."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        message = (
            f"The sampler {sampler!r} cannot run on this model: "
            f"{type(error).__name__}: {get_first_line(error).rstrip('.')}."
        )
        if sampler in _OPTIONAL_SAMPLERS:
            message += (
                f" {sampler} {metadata.version(sampler)} is installed; "
                f"conjucheck[{sampler}] installs a version that is compatible with PyMC."
            )
        raise InputError(message) from error
