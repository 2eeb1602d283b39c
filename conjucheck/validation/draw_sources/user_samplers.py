"""Adapters from a user's function to the `Sampler` protocol."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from conjucheck.backends.protocol import Model
from conjucheck.draws import Draws, concatenate_draws
from conjucheck.errors import InputError
from conjucheck.samplers.protocol import FunctionSampler, Sampler, SamplerConfig


def create_sampler(
    function: Callable[[int, int], Any], read_output: Callable[[Any], Draws]
) -> Sampler:
    """Wrap a function of (number of draws, seed), whose output is read by `read_output`."""
    check_sampler_signature(function)

    def run_sampler(config: SamplerConfig) -> Draws:
        return read_output(function(config.draws, config.seed))

    return FunctionSampler(_get_sampler_name(function), run_sampler)


def check_sampler_signature(function: Callable[[int, int], Any]) -> None:
    try:
        inspect.signature(function).bind(1, 1)
    except TypeError as error:
        raise InputError(f"The function must take (number of draws, seed): {error}.") from None


def wrap_model_function(
    function: Callable[..., Any], model: Model, read_output: Callable[[Any], Draws]
) -> Sampler:
    """Wrap a function of a model, which also receives the settings that its signature names."""
    parameters = inspect.signature(function).parameters
    accepted_names = parameters.keys() - (
        function.keywords if isinstance(function, partial) else ()
    )
    # pm.sample itself takes the model by keyword, after other arguments.
    takes_model_keyword = "model" in list(parameters)[1:]

    def run_sampler(config: SamplerConfig) -> Draws:
        options = {"draws": config.draws, "chains": config.chains, "tune": config.tune}
        options |= {"seed": config.seed, "random_seed": config.seed}
        kwargs = {name: value for name, value in options.items() if name in accepted_names}
        with model.enter_context():
            if takes_model_keyword:
                output = function(model=model.source, **kwargs)
            else:
                output = function(model.source, **kwargs)
        return read_output(output)

    if "draws" in accepted_names:
        return FunctionSampler(_get_sampler_name(function), run_sampler)
    return FunctionSampler(_get_sampler_name(function), _pool_runs(run_sampler), is_resizable=False)


def _pool_runs(run_sampler: Callable[[SamplerConfig], Draws]) -> Callable[[SamplerConfig], Draws]:
    """Emulate a longer run of a fixed-length sampler by calling it with several seeds."""
    lengths: list[int] = []

    def run_pooled(config: SamplerConfig) -> Draws:
        lengths.append(config.draws)
        parts = [run_sampler(config)]
        for call_index in range(1, config.draws // lengths[0]):
            part = run_sampler(replace(config, seed=config.seed + call_index))
            # A sampler with a fixed seed returns the same draws, which add no information.
            if all(np.array_equal(v, parts[0].values[name]) for name, v in part.values.items()):
                break
            parts.append(part)
        return concatenate_draws(parts, axis="chain")

    return run_pooled


def _get_sampler_name(function: Callable[..., Any]) -> str:
    name = getattr(function, "__name__", "<lambda>")
    return "your sampler" if name == "<lambda>" else name
