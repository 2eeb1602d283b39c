"""The samplers that run through PyMC's public API: JAX NUTS, Metropolis, slice and ADVI."""

import logging
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor
from pymc.model.fgraph import fgraph_from_model, model_from_fgraph

from conjucheck.backends.pymc.dtype_promotion import promote_graph_dtypes
from conjucheck.draws import Draws
from conjucheck.samplers.protocol import SamplerConfig

_STAT_NAMES = ("diverging", "energy", "n_steps", "tree_depth", "reached_max_treedepth")
_STEP_METHODS = {"metropolis": pm.Metropolis, "slice": pm.Slice}
# These samplers use a dense mass matrix instead of a low-rank one.
_DENSE_OPTIONS: dict[str, dict[str, Any]] = {
    "numpyro": {"nuts_kwargs": {"dense_mass": True}},
    "blackjax": {"nuts_kwargs": {"is_mass_matrix_diagonal": False}},
}
_ADVI_STEP_COUNT = 20_000
# PyTensor's compiler, the warning filters and the logger's level are global.
_LOCK = threading.RLock()


def promote_model_dtypes(model: pm.Model) -> pm.Model:
    """Return a copy of `model` in 64-bit arithmetic, even if it has float32 or int8 values."""
    try:
        graph, _ = fgraph_from_model(model)
    except NotImplementedError, ValueError:  # PyMC cannot copy a nested model or one with initvals
        return model
    # The outputs are replaced in place because `graph` also stores the model's coords.
    for index, output in enumerate(promote_graph_dtypes(graph.outputs, standalone=False)):
        client = graph.get_output_client(index)
        graph.change_node_input(*client, output, import_missing=True, check=False)
    return model_from_fgraph(graph)


def run_sampler(
    sampler: str, model: pm.Model, names: Sequence[str], config: SamplerConfig
) -> Draws:
    if sampler in _DENSE_OPTIONS:
        with _LOCK, _suppress_messages(), model:
            trace = _run_jax_nuts(sampler, config)
    else:
        run_inference = (
            _run_advi if sampler == "advi" else partial(_run_step_method, _STEP_METHODS[sampler])
        )
        trace = _run_in_thread(run_inference, model, config)
    posterior = {name: trace["posterior"][name].values for name in names}
    if sampler == "advi":  # its draws are independent, so any split into chains is valid
        shape = (config.chains, config.draws)
        return Draws(
            {name: value.reshape(shape + value.shape[2:]) for name, value in posterior.items()}
        )
    stats = trace["sample_stats"]
    return Draws(
        posterior, {name: np.asarray(stats[name].values) for name in _STAT_NAMES if name in stats}
    )


def _run_in_thread(
    run_inference: Callable[..., Any], model: pm.Model, config: SamplerConfig
) -> Any:
    """Call `run_inference` in a thread, since `pm.sample` and `pm.fit` catch KeyboardInterrupt."""
    cancel_event = threading.Event()

    def raise_if_cancelled(*_args: Any, **_kwargs: Any) -> None:
        if cancel_event.is_set():
            raise CancelledError

    def run_on_model() -> Any:
        with _LOCK, _suppress_messages(), model:
            return run_inference(config, raise_if_cancelled)

    with ThreadPoolExecutor(1) as executor:
        try:
            return executor.submit(run_on_model).result()
        finally:
            cancel_event.set()


def _build_chain_options(config: SamplerConfig) -> dict[str, Any]:
    return {
        "draws": config.draws,
        "tune": config.tune,
        "chains": config.chains,
        "random_seed": config.seed,
        "progressbar": config.progress,
        "compute_convergence_checks": False,
    }


def _run_jax_nuts(sampler: str, config: SamplerConfig) -> Any:
    from pymc.sampling.jax import sample_jax_nuts

    options = _build_chain_options(config)
    options |= deepcopy(_DENSE_OPTIONS[sampler]) if config.low_rank else {}
    # BlackJAX has no progress bar for vectorised chains.
    options["progressbar"] &= sampler == "numpyro"
    # Parallel chains need a JAX device each, and none can be added once JAX has started.
    return sample_jax_nuts(
        **options,
        nuts_sampler=sampler,
        target_accept=config.target_accept,
        chain_method="vectorized",
    )


def _run_step_method(step_class: type, config: SamplerConfig, callback: Callable[..., None]) -> Any:
    # `cores=1`: a daemonic worker cannot start processes, and a user-defined Op may not be
    # picklable.
    options = _build_chain_options(config)
    return pm.sample(**options, step=step_class(), cores=1, callback=callback)


def _run_advi(config: SamplerConfig, callback: Callable[..., None]) -> Any:
    """Run ADVI with a decaying learning rate; PyMC's default does not reach the optimum."""
    learning_rates = np.geomspace(0.1, 1e-4, _ADVI_STEP_COUNT + 1)
    learning_rate = pytensor.shared(learning_rates[0])
    approximation = pm.fit(
        _ADVI_STEP_COUNT,
        obj_optimizer=pm.adam(learning_rate=learning_rate),
        callbacks=[
            callback,
            lambda _, _losses, step: learning_rate.set_value(learning_rates[step]),
        ],
        random_seed=config.seed,
        progressbar=config.progress,
    )
    return approximation.sample(config.chains * config.draws, random_seed=config.seed)


@contextmanager
def _suppress_messages() -> Iterator[None]:
    """Suppress PyMC's log messages and warnings, which duplicate the result's diagnostics."""
    logger = logging.getLogger("pymc")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)
