"""The execution of a user's step: with an ordinary generator, or as a replay of a tape."""

import copy
import random
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from conjucheck.errors import InputError, get_first_line
from conjucheck.validation.kernels.generator import ReplayGenerator, ReplayLimitError
from conjucheck.validation.kernels.layout import StateLayout
from conjucheck.validation.kernels.tape import Gate, Tape, Variate

type Step = Callable[[dict[str, Any], np.random.Generator], Any]
# The items of a state that are not variables of the model.
type Extras = dict[str, Any]


class StepError(InputError):
    """The user's step raised an exception. `state` and `seed` reproduce it."""

    def __init__(self, message: str, state: Mapping[str, Any] | None = None, seed: int = 0) -> None:
        super().__init__(message)
        self.state, self.seed = state, seed


@contextmanager
def isolate_global_state(rng: np.random.Generator) -> Iterator[None]:
    """Seed the global generators and silence numerical warnings, and restore both afterwards."""
    numpy_state, python_state = np.random.get_state(), random.getstate()
    seed_global_generators(draw_seed(rng))
    try:
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            yield
    finally:
        np.random.set_state(numpy_state)
        random.setstate(python_state)


def draw_seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**31))


def seed_global_generators(seed: int) -> None:
    np.random.seed(seed)
    random.seed(seed)


def get_global_fingerprint() -> tuple[Any, ...]:
    """Return a value that changes when either global generator is used."""
    _, key, *position = np.random.get_state()
    return np.asarray(key).tobytes(), position, random.getstate()


class Transition:
    """A step on flat states. `cost` counts the work of its replays, in calls and entries."""

    def __init__(
        self, step: Step, layout: StateLayout, extras: Extras, subject: str = "`step`"
    ) -> None:
        self.layout, self.initial_extras, self.cost = layout, extras, 0
        self.generator = ReplayGenerator(Transition._call_step.__code__)
        self.uses_global_generators = False
        self.update_order = layout.names  # the best estimate
        self._step, self._subject = step, subject

    def _call_step(self, state: dict[str, Any], rng: np.random.Generator) -> Any:
        return self._step(state, rng)

    def _create_state(self, vector: np.ndarray, extras: Extras | None) -> dict[str, Any]:
        state = self.layout.create_state(vector)
        if extras is None:
            # Other objects may be expensive or impossible to copy.
            extras = {
                key: copy.copy(value) if isinstance(value, np.ndarray | list | dict) else value
                for key, value in self.initial_extras.items()
            }
        return state | extras if extras else state

    def _merge_result(self, state: dict[str, Any], result: Any) -> tuple[np.ndarray, Extras]:
        if result is not None and not isinstance(result, Mapping):
            raise InputError(
                f"{self._subject} must return the new state as a dict; got an object of type "
                f"{type(result).__name__!r}."
            )
        state = {**state, **(result or {})}
        extras = {key: value for key, value in state.items() if key not in self.layout.shapes}
        return self.layout.flatten_state(state, f"{self._subject} returned"), extras

    def run_step(
        self, vector: np.ndarray, seed: int, extras: Extras | None = None
    ) -> tuple[np.ndarray, Extras]:
        """Apply the step with `default_rng(seed)`. None selects the initial extras."""
        state = self._create_state(vector, extras)
        try:
            result = self._call_step(state, np.random.default_rng(seed))
        except Exception as error:
            raise self._build_step_error(error, vector, seed) from error
        return self._merge_result(state, result)

    def _build_step_error(self, error: Exception, vector: np.ndarray, seed: int) -> StepError:
        frames = traceback.extract_tb(error.__traceback__)[2:]
        frames = [frame for frame in frames if self.generator.is_user_file(frame.filename)]
        location = f" at {frames[-1].filename}:{frames[-1].lineno}" if frames else ""
        message = (
            f"{self._subject} raised {type(error).__name__}: {get_first_line(error)}{location}, "
            f"with the state {self.layout.format_state(vector)} and the seed {seed} "
            f"(rng = np.random.default_rng({seed}))."
        )
        if isinstance(error, KeyError):
            message += " The state has the model's free variables; pass other items in `initial`."
        return StepError(message, self.layout.create_state(vector), seed)

    def record_tape(self, start: np.ndarray, rng: np.random.Generator) -> Tape | None:
        """Return a run from `start` with fresh variates and accepting gates."""
        seeds = {"fresh_seed": draw_seed(rng), "ambient_seed": draw_seed(rng)}
        return self.replay_tape(Tape(start, start), None, **seeds)  # type: ignore[arg-type]

    def replay_tape(
        self,
        tape: Tape,
        overrides: Mapping[Variate, float] | None = None,
        *,
        start: np.ndarray | None = None,
        gate_scores: Mapping[Gate, float] | None = None,
        fresh_seed: int | None = None,
        ambient_seed: int | None = None,
    ) -> Tape | None:
        """Return the run of `tape` with the given changes, or None if the step raises.

        A replay can reach states that the sampler never does, so an exception is not an error.
        """
        start = tape.start if start is None else start
        run = Tape(
            start,
            start,
            gate_scores={**tape.gate_scores, **gate_scores} if gate_scores else tape.gate_scores,
            fresh_seed=tape.fresh_seed if fresh_seed is None else fresh_seed,
            ambient_seed=tape.ambient_seed if ambient_seed is None else ambient_seed,
        )
        self.generator.load_tape(run, tape.calls, overrides or {})
        if self.uses_global_generators:
            seed_global_generators(run.ambient_seed)
        state = self._create_state(start, None)
        try:
            run.output, _ = self._merge_result(state, self._call_step(state, self.generator))
        except Exception, ReplayLimitError:
            return None
        finally:
            self.cost += 5 + self.layout.size + len(run.calls) + len(run.gate_calls)
        return run

    def get_location(self, tape: Tape, variate: Variate) -> str:
        return self.generator.locations[tape.calls[variate[0]].site]
