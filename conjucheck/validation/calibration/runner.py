"""`sbc`: runs the replicates on an executor, and saves checkpoints."""

import hashlib
import inspect
import os
import time
from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import Progress

from conjucheck.backends.conversion import convert_model
from conjucheck.backends.density import JointDensity
from conjucheck.errors import InputError
from conjucheck.parallel import get_core_count, limit_blas_threads
from conjucheck.result import Blame, Description, Result
from conjucheck.samplers.registry import (
    COMPILED_NUTS_MODULES,
    DEFAULT_SAMPLER,
    get_sampler_note,
    require_sampler,
)
from conjucheck.validation import result_builder
from conjucheck.validation.calibration.rank_histogram import (
    FORMAT_VERSION,
    RankHistogram,
    ReplicateOutcome,
    load_checkpoint,
)
from conjucheck.validation.calibration.replicates import CalibrationConfig
from conjucheck.validation.calibration.uniformity import RANK_COUNT
from conjucheck.validation.calibration.verdict import RANK_CHECK, build_result
from conjucheck.validation.coverage import Requirement, finalise_result
from conjucheck.validation.options import (
    FIXED_FALSE_ALARM,
    parse_comparison_options,
    validate_integer,
)
from conjucheck.validation.progress import should_show_progress

MAX_REPLICATES = 1_000_000
_BATCH_SIZE = 10
_MAX_PENDING_BATCHES = 512  # enough for a cluster, and a bound on memory
_FINGERPRINT_REPLICATE_COUNT = 3
_SECONDS_BETWEEN_SAVES = 2.0
_POTENTIALS_NOTE = (
    "Potentials are fitted but cannot be simulated, so they can make the ranks non-uniform."
)


def sbc(
    model: Any,
    posterior: Callable[..., Any] | None = None,
    *,
    replicates: int = 1000,
    seed: int | None = None,
    sampler: Callable[..., Any] | str | None = None,
    simulator: Any = None,
    false_alarm: float | None = None,
    executor: Executor | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    name: str = "sbc",
) -> Result:
    """Documented at `conjucheck.sbc`, which also takes a catalogue case."""
    if validate_integer("replicates", replicates, 1) > MAX_REPLICATES:
        raise InputError(f"`replicates` is {replicates:,}; the limit is {MAX_REPLICATES:,}.")
    if executor is not None and not isinstance(executor, Executor):
        raise InputError(
            f"`executor` must be a concurrent.futures.Executor; got {type(executor).__name__}. "
            "With Dask, pass client.get_executor()."
        )
    path = None if checkpoint is None else Path(checkpoint)
    stored_histogram = load_checkpoint(path)
    options = parse_comparison_options(
        stored_histogram.seed if stored_histogram and seed is None else seed,
        false_alarm=false_alarm,
    )
    if sampler is None and posterior is None:
        sampler = DEFAULT_SAMPLER
    backend = convert_model(model)
    is_same_model = simulator is None or simulator is model
    generator = backend if is_same_model else convert_model(simulator, "simulator")
    config = CalibrationConfig(backend, generator, posterior, sampler, options.seed)
    _validate_config(config, backend.density)
    runner = config.runner
    counts = [[0] * RANK_COUNT for _ in runner.quantities]
    histogram = RankHistogram(
        options.seed, _compute_fingerprint(config) if path else "", counts, FORMAT_VERSION
    )
    if stored_histogram is not None:
        _require_resumable(stored_histogram, histogram, replicates, checkpoint)
        histogram = stored_histogram
    _run_remaining_replicates(histogram, config, replicates, executor, path)
    description = Description(
        summary=f"Simulation-based calibration of {_describe_subject(config)}.",
        model=backend.describe_variables(),
        notes=(_POTENTIALS_NOTE,) if backend.has_potentials or generator.has_potentials else (),
    )
    provenance = result_builder.build_provenance(options.seed)
    base_result = Result(name, None, None, "", description=description, provenance=provenance)
    result = build_result(
        base_result,
        histogram,
        runner.quantities,
        false_alarm or FIXED_FALSE_ALARM,
        _assign_blame(config),
        runner.omitted_variables,
    )
    note = get_sampler_note(sampler) if isinstance(sampler, str) else ""
    result = replace(result, message=f"{result.message} {note}".rstrip())
    return finalise_result(result, "statistical", [Requirement("The fit", (RANK_CHECK,))])


def _validate_config(config: CalibrationConfig, density: JointDensity) -> None:
    model, simulator = config.model, config.simulator
    uses_nuts = isinstance(config.sampler, str) and config.sampler in COMPILED_NUTS_MODULES
    functions = {"posterior": config.posterior, "sampler": None if uses_nuts else config.sampler}
    for role, function in functions.items():
        if function is not None and not callable(function):
            alternatives = ", 'nutpie' or 'pymc'" if role == "sampler" else ""
            raise InputError(
                f"`{role}` must be a function of the simulated data{alternatives}; "
                f"got {function!r:.60}."
            )
    if config.posterior is not None and config.sampler is not None:
        raise InputError("Pass either `posterior` or `sampler` to calibrate, not both.")
    if not simulator.observed_names:
        raise InputError("The model has no observed variable, so there are no data to simulate.")
    if not isinstance(config.sampler, str):
        return
    require_sampler(config.sampler)
    if density.discrete_names:
        raise InputError(
            f"NUTS cannot sample the discrete variable {min(density.discrete_names)!r}; "
            "calibrate a closed form, or a sampler of your own."
        )
    for kind, required_names, model_names in (
        ("observed variable", simulator.observed_names, model.observed_names),
        ("variable", simulator.free_names, [*model.free_names, *model.deterministic_names]),
    ):
        for name in sorted({*required_names} - {*model_names}):
            raise InputError(f"The simulator has the {kind} {name!r}, but the model does not.")


def _describe_subject(config: CalibrationConfig) -> str:
    if config.posterior is not None:
        return "a closed form"
    return f"NUTS ({config.sampler})" if isinstance(config.sampler, str) else "your sampler"


def _assign_blame(config: CalibrationConfig) -> Blame | None:
    """Blame the fit only if the simulator is known to match the density that is fitted."""
    model = config.model
    if model.has_custom_distributions or model.has_potentials or config.simulator is not model:
        return None
    return "sampler" if config.posterior is None else "derivation"


def _compute_fingerprint(config: CalibrationConfig) -> str:
    """Hash the models, the functions' source, the versions and the first replicates' outputs.

    The outputs detect changes that the others miss, such as in a global that a function reads.
    """
    parts: list[Any] = [
        config.seed,
        result_builder.build_provenance(None).versions,
        _describe_subject(config),
    ]
    parts += [config.model.compute_fingerprint(), config.simulator.compute_fingerprint()]
    parts += [_get_source(config.posterior or config.sampler)]
    outcomes = config.run_replicates(range(_FINGERPRINT_REPLICATE_COUNT))
    parts += [(outcome.digest, outcome.failure) for outcome in outcomes]
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def _get_source(function: Any) -> str:
    try:
        return inspect.getsource(getattr(function, "func", function))
    except OSError, TypeError:  # defined interactively, or not a Python function
        return ""


def _require_resumable(
    stored_histogram: RankHistogram, new_histogram: RankHistogram, replicates: int, path: Any
) -> None:
    if stored_histogram.seed != new_histogram.seed:
        reason = f"was made with seed {stored_histogram.seed}, not {new_histogram.seed}"
    elif stored_histogram.fingerprint != new_histogram.fingerprint or len(
        stored_histogram.counts
    ) != len(new_histogram.counts):
        reason = "was made with another model or function, or with other versions of the libraries"
    elif stored_histogram.replicate_count > replicates:
        reason = (
            f"already holds {stored_histogram.replicate_count:,} replicates, more than "
            f"{replicates:,}"
        )
    else:
        return
    raise InputError(f"The checkpoint {path} {reason}. Delete it, or pass another path.")


def _run_remaining_replicates(
    histogram: RankHistogram,
    config: CalibrationConfig,
    replicates: int,
    executor: Executor | None,
    path: Path | None,
) -> None:
    last_save_time = -_SECONDS_BETWEEN_SAVES
    with ExitStack() as stack:
        if executor is None:
            stack.enter_context(limit_blas_threads())
        # PyMC's NUTS holds the GIL, so threads would only contend for it.
        if executor is None and config.sampler != "pymc":
            executor = ThreadPoolExecutor(get_core_count())
            # After an interrupt, do not wait for the calls that are in progress.
            stack.callback(executor.shutdown, wait=False)
        progress_bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
        task = progress_bar.add_task(
            "Replicates", total=replicates, completed=histogram.replicate_count
        )
        if should_show_progress():
            stack.enter_context(progress_bar)
        batches = stack.enter_context(
            closing(_run_batches(config, histogram.replicate_count, replicates, executor))
        )
        try:
            for batch in batches:
                for outcome in batch:
                    histogram.add_outcome(outcome)
                progress_bar.update(task, completed=histogram.replicate_count)
                if path is not None and time.monotonic() - last_save_time > _SECONDS_BETWEEN_SAVES:
                    histogram.save_checkpoint(path)
                    last_save_time = time.monotonic()
        finally:
            config.interrupted.set()
            if path is not None and histogram.is_consistent:  # Ctrl-C can interrupt `add_outcome`
                histogram.save_checkpoint(path)


def _run_batches(
    config: CalibrationConfig, first: int, end: int, executor: Executor | None
) -> Generator[list[ReplicateOutcome]]:
    """Yield in index order, so that a checkpoint always holds a prefix of the replicates."""
    # Another process finishes its batch after an interrupt, and a user's sampler can be slow.
    size = 1 if callable(config.sampler) else _BATCH_SIZE
    batches = (range(start, min(start + size, end)) for start in range(first, end, size))
    if executor is None:
        yield from map(config.run_replicates, batches)
        return
    pending_futures: deque[Future[list[ReplicateOutcome]]] = deque()
    try:
        for indices in batches:
            pending_futures.append(
                executor.submit(CalibrationConfig.run_replicates, config, indices)
            )
            if len(pending_futures) >= _MAX_PENDING_BATCHES:
                yield pending_futures.popleft().result()
        while pending_futures:
            yield pending_futures.popleft().result()
    finally:
        for future in pending_futures:
            future.cancel()
