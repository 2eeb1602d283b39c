"""PyMC's NUTS step method on a `Target`.

`pm.sample` compiles on every call, starts processes, and is not thread-safe. Stepping `pm.NUTS`
directly avoids all three, so it is also used for each replicate of a calibration.
"""

import warnings
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace

import numpy as np
import pymc as pm
from pymc.blocking import DictToArrayBijection
from pymc.step_methods.hmc import quadpotential
from rich.console import Console
from rich.progress import Progress

from conjucheck.draws import Draws
from conjucheck.samplers.protocol import SamplerConfig
from conjucheck.samplers.target import Target

_STAT_FIELDS = {
    "diverging": ("diverging", bool),
    "energy": ("energy", float),
    "n_steps": ("tree_size", int),
    "tree_depth": ("depth", int),
    "reached_max_treedepth": ("reached_max_treedepth", bool),
}
_INITIAL_WEIGHT = 10  # of the identity mass matrix, in draws, as in `pm.init_nuts`
# The first adaptation window has 101 draws, and must give a covariance of full rank.
MAX_DENSE_SIZE = 100


def run_nuts(model: Target, config: SamplerConfig) -> Draws:
    """Run the chains in sequence: a step is Python code, so threads would not be faster."""
    shape = config.chains, config.draws
    positions = np.empty((*shape, model.start.size))
    stats: dict[str, np.ndarray] = {
        name: np.empty(shape, dtype) for name, (_, dtype) in _STAT_FIELDS.items()
    }
    generators = np.random.default_rng(config.seed).spawn(config.chains)
    with Progress(
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        disable=not config.progress,
    ) as progress:
        task = progress.add_task("NUTS", total=config.chains * (config.tune + config.draws))
        for chain, rng in enumerate(generators):
            chain_stats = {name: values[chain] for name, values in stats.items()}
            advance_progress = partial(progress.advance, task)
            _run_chain(model, config, rng, positions[chain], chain_stats, advance_progress)
    return Draws(model.record_variables(positions), stats)


@np.errstate(all="ignore")  # a divergent trajectory overflows
def _run_chain(
    model: Target,
    config: SamplerConfig,
    rng: np.random.Generator,
    positions: np.ndarray,
    stats: dict[str, np.ndarray],
    advance_progress: Callable[[], None],
) -> None:
    """Fill `positions` and `stats`, which have one row per draw."""
    start = model.find_initial_point(rng)
    step = _create_step(model, config, start)
    step.setup_chain(rng, config.tune, config.draws)
    position = DictToArrayBijection.map({"point": start})
    for index in range(-config.tune, config.draws):
        if index == 0:
            step.stop_tuning()
        position, (step_stats,) = step.astep(position)
        advance_progress()
        if index >= 0:
            positions[index] = position.data
            for name, (field, _) in _STAT_FIELDS.items():
                stats[name][index] = step_stats[field]


def _create_step(model: Target, config: SamplerConfig, start: np.ndarray) -> pm.NUTS:
    size = start.size
    if config.low_rank and size <= MAX_DENSE_SIZE:  # PyMC has no low-rank mass matrix
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # "experimental"
            potential = quadpotential.QuadPotentialFullAdapt(
                size, start, np.eye(size), _INITIAL_WEIGHT, dtype="float64"
            )
    else:
        potential = quadpotential.QuadPotentialDiagAdapt(
            size, start, np.ones(size), _INITIAL_WEIGHT, dtype="float64"
        )
    # The step method reads only the variable's name and size from this model.
    with pm.Model(model=None) as placeholder_model:
        pm.Flat("point", shape=size)
    # The attributes of `ValueGradFunction` that the step method and its integrator read.
    function = SimpleNamespace(
        _pytensor_function=model.compute_logp_and_gradient,
        _raveled_inputs=True,
        _extra_vars_shared={},
        dtype="float64",
    )
    return pm.NUTS(
        model=placeholder_model,
        logp_dlogp_func=function,
        initial_point={"point": start},
        potential=potential,
        target_accept=config.target_accept,
    )
