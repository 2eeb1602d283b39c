"""One replicate: simulate true values and data, fit, and rank the true values among the draws."""

import hashlib
import inspect
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any
from uuid import UUID, uuid4

import cloudpickle
import numpy as np

from conjucheck.arguments import bind_function
from conjucheck.backends.density import Points
from conjucheck.backends.points import flatten_points, select_points
from conjucheck.backends.protocol import Model, Values
from conjucheck.draws import Draws, format_entry_names
from conjucheck.errors import InputError, format_unknown_variable, get_first_line
from conjucheck.random_streams import Stream, create_generator
from conjucheck.readers.draws.layouts import VariableSelection
from conjucheck.readers.draws.sources import read_draws
from conjucheck.samplers.model_samplers import compile_replicate_sampler
from conjucheck.samplers.protocol import SamplerConfig
from conjucheck.validation.calibration.rank_histogram import ReplicateOutcome
from conjucheck.validation.calibration.uniformity import RANK_COUNT
from conjucheck.validation.claims.claim import get_claimed_names, parse_claim
from conjucheck.validation.comparison.evaluation import transpose_to_table
from conjucheck.validation.comparison.mean_estimation import estimate_means
from conjucheck.validation.retry_policy import RetryPolicy

LOG_LIKELIHOOD, DISTANCE = "log likelihood", "distance to the data"
THINNED_DRAW_COUNT = RANK_COUNT - 1
MIN_ESS = 120
MAX_QUANTITY_COUNT = 5000
_INITIAL_DRAW_COUNT, _INITIAL_TUNE_COUNT, _MAX_ATTEMPT_COUNT = 600, 300, 4
_MAX_DIVERGENT_FRACTION = 0.01
_PROBE_COUNT = 20
_TIE_TOLERANCE = 1e-12
_BUILD_LOCK = threading.Lock()
_RETRY_POLICY = RetryPolicy(2 * MIN_ESS, max_growth_factor=6, combines_adjustments=True)


class _PoorFitError(Exception):
    pass


@dataclass(frozen=True, eq=False)
class CalibrationConfig:
    """Everything that a replicate depends on, except its index. It serves one call of `sbc`.

    `sampler` is a user's function, the name of a NUTS implementation, or None with `posterior`.
    """

    model: Model
    simulator: Model
    posterior: Callable[..., Any] | None
    sampler: Callable[..., Any] | str | None
    seed: int
    interrupted: threading.Event = field(default_factory=threading.Event)

    @property
    def runner(self) -> ReplicateRunner:
        with _BUILD_LOCK:
            if "_runner" not in vars(self):
                vars(self)["_runner"] = ReplicateRunner(self)
        return vars(self)["_runner"]

    def run_replicates(self, indices: range) -> list[ReplicateOutcome]:
        try:
            return [self.runner.run_replicate(index) for index in indices]
        except KeyboardInterrupt:  # a worker process gets its own SIGINT, and has batches queued
            self.interrupted.set()
            raise

    def raise_if_interrupted(self) -> None:
        if self.interrupted.is_set():
            raise KeyboardInterrupt

    def __reduce__(self) -> tuple[Callable[..., CalibrationConfig], tuple[bytes, UUID]]:
        """Return constant arguments, so that a worker builds one runner for all batches."""
        with _BUILD_LOCK:
            if "_pickled" not in vars(self):
                fields = (self.model, self.simulator, self.posterior, self.sampler, self.seed)
                vars(self)["_pickled"] = cloudpickle.dumps(fields), uuid4()
        return _restore_config, vars(self)["_pickled"]


@lru_cache(maxsize=2)
def _restore_config(pickled_config: bytes, _run_id: UUID) -> CalibrationConfig:
    """`_run_id` keeps a resumed run from inheriting the `interrupted` event of an earlier one."""
    return CalibrationConfig(*cloudpickle.loads(pickled_config))


class ReplicateRunner:
    """The compiled functions of a calibration. Threads may share an instance."""

    def __init__(self, config: CalibrationConfig) -> None:
        self._config, simulator = config, config.simulator
        names = list(simulator.free_names)
        self._simulate_joint = simulator.build_simulator(names)
        if config.posterior is not None:
            names = self._find_claimed_names()
            self._simulate_joint = simulator.build_simulator(names)
        true_values, data = self._simulate_joint(np.random.default_rng(0))
        self._shapes = {name: value.shape for name, value in true_values.items()}
        self._data_statistics = simulator.build_data_statistics(names, true_values, data)
        self.omitted_variables = simulator.find_omitted_variables(names)
        self.quantities = [
            entry_name
            for name in names
            for entry_name in format_entry_names(
                name, self._shapes[name], simulator.axes.get(name, ())
            )
        ]
        self.quantities += [LOG_LIKELIHOOD] * self._data_statistics.has_likelihood
        self.quantities += [DISTANCE] * self._data_statistics.has_distance
        if len(self.quantities) > MAX_QUANTITY_COUNT:
            raise InputError(
                f"There are {len(self.quantities):,} quantities to rank; "
                f"the limit is {MAX_QUANTITY_COUNT:,}."
            )
        if isinstance(config.sampler, str):
            self._run_sampler = compile_replicate_sampler(config.model, config.sampler, names, data)
        elif config.sampler is not None:
            self._run_sampler = self._wrap_user_sampler(config.sampler, data)

    def _find_claimed_names(self) -> list[str]:
        """Return the variables that the closed form gives, for the first data that it accepts."""
        function, simulator = self._config.posterior, self._config.simulator
        assert function is not None
        self._closed_form = bind_function(function, simulator.observed_names, "The closed form")
        for probe_index in range(_PROBE_COUNT):
            _, data = self._simulate_joint(np.random.default_rng(probe_index))
            try:
                claimed_posterior = self._closed_form(data)
                break
            except Exception as error:
                if probe_index == _PROBE_COUNT - 1:
                    raise InputError(f"The closed form raised {_format_error(error)}") from error
        known_names = [*simulator.free_names, *simulator.deterministic_names]
        for name in get_claimed_names(claimed_posterior):
            if name not in known_names:
                raise InputError(
                    f"There is a claim for {name!r}, {format_unknown_variable(name, known_names)}"
                )
        return get_claimed_names(claimed_posterior)

    def _wrap_user_sampler(
        self, function: Callable[..., Any], data: Values
    ) -> Callable[..., Draws]:
        bound_function = bind_function(function, [*data, "draws", "seed"], "The sampler")
        if not {"draws", "seed"} <= {*bound_function.names}:
            raise InputError(
                f"The sampler must take draws and seed, besides the data ({', '.join(data)}); "
                f"it takes {inspect.signature(function)}."
            )

        selection = VariableSelection(self._shapes, axes=self._config.simulator.axes)

        def run_sampler(config: SamplerConfig, data: Values) -> Draws:
            arguments = {**_copy_arrays(data), "draws": config.draws, "seed": config.seed}
            return read_draws(bound_function(arguments), selection)

        return run_sampler

    def run_replicate(self, index: int) -> ReplicateOutcome:
        self._config.raise_if_interrupted()
        rng = create_generator(self._config.seed, Stream.CALIBRATION, index)
        try:
            true_values, data = self._simulate_joint(rng)
            if not all(
                np.isfinite(value).all() for value in (*true_values.values(), *data.values())
            ):
                raise _PoorFitError("the simulated values are not finite")
            if self._config.posterior is None:
                draws, outcome = self._sample_thinned(data, rng)
            else:
                claim = parse_claim(self._closed_form(_copy_arrays(data)), self._shapes)
                draws, outcome = (
                    _require_finite(claim.sample(THINNED_DRAW_COUNT, rng)),
                    ReplicateOutcome(None),
                )
            points = {
                name: np.concatenate([true_values[name][None], draws[name]]) for name in true_values
            }
            return self._compute_ranks(points, data, rng, outcome)
        except Exception as error:  # any exception is counted and reported as a failed fit
            return ReplicateOutcome(None, _format_error(error))

    def _sample_thinned(
        self, data: Values, rng: np.random.Generator
    ) -> tuple[Points, ReplicateOutcome]:
        """Return nearly independent draws, from a run whose ESS exceeds their number."""
        config = SamplerConfig(
            0, chains=1, draws=_INITIAL_DRAW_COUNT, tune=_INITIAL_TUNE_COUNT, cores=1
        )
        is_adaptive = isinstance(self._config.sampler, str)
        for rerun_count in range(_MAX_ATTEMPT_COUNT):
            self._config.raise_if_interrupted()
            draws = self._run_sampler(replace(config, seed=int(rng.integers(2**31))), data)
            size = draws.chains * draws.length
            points = _require_finite(
                {n: v.reshape(size, *v.shape[2:]) for n, v in draws.values.items()}
            )
            ess = _compute_min_ess(
                transpose_to_table(flatten_points(points, self._shapes), draws.chains)
            )
            is_divergent = bool(np.mean(draws.stats.get("diverging", 0)) > _MAX_DIVERGENT_FRACTION)
            retry = _RETRY_POLICY.plan_retry(
                config,
                has_divergences=is_divergent and is_adaptive,
                needs_low_rank=ess < MIN_ESS / 4 and not is_divergent,
                insufficient_ess=None if ess >= MIN_ESS else ess,
            )
            if retry is None:
                thinned_indices = (
                    (np.arange(THINNED_DRAW_COUNT) + 0.5) * size / THINNED_DRAW_COUNT
                ).astype(int)
                return select_points(points, thinned_indices), ReplicateOutcome(
                    None, rerun_count=rerun_count, is_divergent=is_divergent
                )
            config = replace(retry.config, tune=1000 if rerun_count else _INITIAL_TUNE_COUNT)
        raise _PoorFitError(
            f"{_MAX_ATTEMPT_COUNT} runs each diverged or had an ESS below {MIN_ESS}"
        )

    def _compute_ranks(
        self, points: Points, data: Values, rng: np.random.Generator, outcome: ReplicateOutcome
    ) -> ReplicateOutcome:
        """Rank the first of `points`, which holds the true values, among the others."""
        with np.errstate(all="ignore"):
            statistics, data_columns = self._data_statistics, []
            if statistics.has_distance:
                data_columns.append(statistics.compute_data_distance(points, data, rng))
            if statistics.has_likelihood:
                data_columns.insert(0, statistics.compute_log_likelihood(points, data, rng))
            table = np.nan_to_num(
                np.column_stack([flatten_points(points, self._shapes), *data_columns]), nan=-np.inf
            )
            is_tied = np.abs(table[1:] - table[0]) <= _TIE_TOLERANCE * np.abs(table[0])
            is_tied |= table[1:] == table[0]
        ranks = ((table[1:] < table[0]) & ~is_tied).sum(axis=0) + rng.integers(
            is_tied.sum(axis=0) + 1
        )
        likelihood_varies = not (statistics.has_likelihood and is_tied[:, -len(data_columns)].all())
        digest = hashlib.sha256(table.tobytes()).hexdigest()
        return replace(outcome, ranks=ranks, likelihood_varies=likelihood_varies, digest=digest)


def _compute_min_ess(table: np.ndarray) -> float:
    """Return the smallest ESS of each entry's ranks, and of their squared centred values."""
    flat = table.reshape(len(table), -1)
    sorted_values = np.sort(flat, axis=1)
    is_varying = sorted_values[:, -1] - sorted_values[:, 0] > _TIE_TOLERANCE * np.abs(
        sorted_values[:, 0]
    )
    if not is_varying.any() or flat.shape[1] < MIN_ESS:
        return 1.0
    ranks = np.array(
        [np.searchsorted(sorted_values[k], flat[k]) for k in np.flatnonzero(is_varying)]
    )
    centred_ranks = ranks - ranks.mean(axis=1, keepdims=True)
    series = np.concatenate([centred_ranks, centred_ranks**2]).reshape(-1, *table.shape[1:])
    variance = estimate_means(series).variance
    return float(np.min(series.var(axis=(1, 2))[variance > 0] / variance[variance > 0]))


def _require_finite(points: Points) -> Points:
    for name, values in points.items():
        if not np.isfinite(values).all():
            raise _PoorFitError(f"some draws of {name} are NaN or infinite")
    return points


def _copy_arrays(data: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return copies, because a user's function may modify its arguments."""
    return {name: value.copy() for name, value in data.items()}


def _format_error(error: Exception) -> str:
    text = get_first_line(error)[:200].rstrip(".")
    is_expected = isinstance(error, _PoorFitError | InputError)
    return text if is_expected else f"{type(error).__name__}: {text}"
