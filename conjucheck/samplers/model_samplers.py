"""The built-in samplers for a `Model`. This is where a sampler receives the user's object."""

from collections.abc import Callable, Sequence

from conjucheck.backends.callback_model import CallbackModel
from conjucheck.backends.protocol import Model, Values
from conjucheck.draws import Draws
from conjucheck.errors import InputError
from conjucheck.samplers.protocol import Sampler, SamplerConfig
from conjucheck.samplers.registry import (
    COMPILED_NUTS_MODULES,
    convert_sampler_errors,
    create_nuts_sampler,
    load_nuts,
    prepare_sampler,
)
from conjucheck.samplers.target import CallbackTarget


def create_model_sampler(model: Model, sampler_name: str, names: Sequence[str]) -> Sampler:
    """Return a sampler of the posterior that records the variables in `names`."""
    if not isinstance(model, CallbackModel):
        return prepare_sampler(model.source, sampler_name, names, model.initial_values)
    if sampler_name not in COMPILED_NUTS_MODULES:
        raise InputError(
            f"`sampler` must be {' or '.join(map(repr, COMPILED_NUTS_MODULES))}, or a function, "
            f"for a {type(model.source).__name__}; got {sampler_name!r}."
        )
    return create_nuts_sampler(sampler_name, CallbackTarget(model.density, names))


def compile_replicate_sampler(
    model: Model, sampler_name: str, names: Sequence[str], example_data: Values
) -> Callable[[SamplerConfig, Values], Draws]:
    """Compile NUTS once, for any observed values that have the shapes of `example_data`."""
    run_nuts = load_nuts(sampler_name)
    if isinstance(model, CallbackModel):
        return lambda config, data: run_nuts(CallbackTarget(model.bind_data(data), names), config)
    from conjucheck.samplers.nutpie.compiled_model import CompiledModel

    with convert_sampler_errors(sampler_name):
        compiled_model = CompiledModel(model.source, names, replaceable_data=example_data)
    return lambda config, data: run_nuts(compiled_model.bind_data(data), config)
