"""nutpie's NUTS on a compiled model, or on a density that is evaluated in Python."""

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import nutpie
import pyarrow
from nutpie.compile_pymc import CompiledPyMCModel
from nutpie.compiled_pyfunc import from_pyfunc

from conjucheck.draws import Draws
from conjucheck.parallel import get_core_count
from conjucheck.samplers.protocol import SamplerConfig
from conjucheck.samplers.target import CallbackTarget, Target

if TYPE_CHECKING:
    from conjucheck.samplers.nutpie.compiled_model import BoundModel

_STAT_COLUMNS = {
    "diverging": "diverging",
    "energy": "energy",
    "n_steps": "n_steps",
    "tree_depth": "depth",
    "reached_max_treedepth": "maxdepth_reached",
}
_LOW_RANK_OPTIONS = {"adaptation": "low_rank", "mass_matrix_eigval_cutoff": 2.0}


def run_nuts(model: Target, config: SamplerConfig) -> Draws:
    # nutpie can crash the process when it finds no initial point, so that error is raised first.
    model.search_finite_point()
    errors: list[Exception] = []
    read_variables: Callable[[np.ndarray], dict[str, np.ndarray]]
    if isinstance(model, CallbackTarget):
        # Threads would only compete for the interpreter lock.
        nutpie_model, core_count = _wrap_callbacks(model, errors), 1
        read_variables = model.record_variables
    else:
        bound_model = cast("BoundModel", model)
        nutpie_model, core_count = _convert_model(bound_model), config.cores or get_core_count()
        read_variables = bound_model.compiled_model.split_variables
    background_sampler = nutpie.sample(
        nutpie_model,
        draws=config.draws,
        tune=config.tune,
        chains=config.chains,
        cores=min(config.chains, core_count),
        seed=config.seed,
        target_accept=config.target_accept,
        progress_bar=config.progress,
        return_raw_trace=True,
        blocking=False,  # the blocking call catches KeyboardInterrupt and returns a partial trace
        **(_LOW_RANK_OPTIONS if config.low_rank else {}),
    )
    try:
        trace = background_sampler.wait()
    except KeyboardInterrupt:
        background_sampler.cancel()
        raise
    except Exception:
        if not errors:
            raise
    if errors:  # nutpie would replace the type and the message of the exception
        raise errors[0]
    value_batches, stat_batches = trace.get_arrow_trace()

    def read_column(batch: Any, name: str) -> Any:
        """Return the column without its tuning steps."""
        return pyarrow.array(batch.column(name))[-config.draws :]

    recorded_values = np.stack([read_column(batch, "values").flatten() for batch in value_batches])
    return Draws(
        read_variables(recorded_values.reshape(config.chains, config.draws, -1)),
        {
            name: np.stack([read_column(batch, column) for batch in stat_batches])
            for name, column in _STAT_COLUMNS.items()
        },
    )


def _wrap_callbacks(target: Target, errors: list[Exception]) -> Any:
    """Return a nutpie model that records its positions, and appends exceptions to `errors`."""

    def compute_logp_and_gradient(point: np.ndarray) -> tuple[float, np.ndarray]:
        try:
            return target.compute_logp_and_gradient(point)
        except Exception as error:
            errors.append(error)
            raise

    size = target.start.size
    return from_pyfunc(
        size,
        lambda: compute_logp_and_gradient,
        lambda *_: lambda point: {"values": point},
        [np.dtype(float)],
        [(size,)],
        ["values"],
        make_initial_point_fn=lambda seed: target.find_initial_point(np.random.default_rng(seed)),
    )


def _convert_model(model: BoundModel) -> CompiledPyMCModel:
    compiled_model, size = model.compiled_model, model.compiled_model.recorded_size
    fields = dict.fromkeys(field.name for field in dataclasses.fields(CompiledPyMCModel))
    fields.update(
        compiled_logp_func=compiled_model.logp_callback,
        compiled_expand_func=compiled_model.expand_callback,
        initial_point_func=lambda seed: model.find_initial_point(np.random.default_rng(seed)),
        shared_data=model.buffers,
        user_data=model.table,
        n_expanded=size,
        shape_info=(["values"], [slice(0, size)], [(size,)]),
        _n_dim=compiled_model.start.size,
    )
    return CompiledPyMCModel(**fields)
