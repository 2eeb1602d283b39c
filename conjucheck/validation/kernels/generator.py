"""A `numpy.random.Generator` that records its calls, and replays chosen values."""

import sys
import sysconfig
from collections.abc import Callable, Mapping
from math import prod
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

import numpy as np

from conjucheck.validation.kernels import variates
from conjucheck.validation.kernels.tape import ACCEPT_SCORE, Call, Score, Site, Tape, Variate
from conjucheck.validation.kernels.variates import VariateFamily, VariateKind

_LIBRARY_DIRECTORIES = (
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
    str(Path(np.__file__).parents[1]),
    str(Path(__file__).parents[2]) + "/",
)
_SCALAR_TYPES = (float, int, np.integer)
# A forced variate can make a rejection loop infinite.
_MAX_EXTRA_CALL_COUNT, _MAX_RECORDED_CALL_COUNT = 2000, 200_000


class ReplayLimitError(BaseException):
    """A replay made too many calls. A user's `except Exception` must not catch this."""


class ReplayGenerator(np.random.Generator):
    """Each method returns the values on the loaded tape if the call matches, or else fresh ones.

    A replayed value is the one that the method returned, so a draw that is used unchanged stays
    fixed when its parameters change. A method that is not overridden uses the bit generator, whose
    state is part of a tape's ambient randomness.
    """

    def __init__(self, root_code: CodeType) -> None:
        super().__init__(np.random.PCG64(0))
        self.locations: list[str] = []  # "file:line", by site
        self.step_locations: list[str] = []  # the line of the step that leads to each site
        # By site: 1 if small variates accept, and -1 if large ones do.
        self.gate_directions: dict[Site, int] = {}
        self.site_scores: dict[Site, float] = {}  # overrides every variate of a site
        self.has_identity_permutations = False
        self._root_code, self._initial_state = root_code, dict(self.bit_generator.state)
        self._sites: dict[tuple[int, ...], Site] = {}

    def load_tape(self, tape: Tape, calls: list[Call], overrides: Mapping[Variate, float]) -> None:
        """Record the next run on `tape`, replaying `calls` except for `overrides`."""
        self._tape, self._replayed_calls = tape, calls
        self._max_call_count = (
            4 * len(calls) + _MAX_EXTRA_CALL_COUNT if calls else _MAX_RECORDED_CALL_COUNT
        )
        self._overrides: dict[int, dict[int, float]] = {}
        for (position, element), value in overrides.items():
            self._overrides.setdefault(position, {})[element] = value
        self._gate_scores: dict[Any, dict[int, float]] = {}
        for (key, element), score in tape.gate_scores.items():
            self._gate_scores.setdefault(key, {})[element] = score
        state = self._initial_state["state"]
        ambient_state = (state["state"] * (2 * tape.ambient_seed + 1)) % 2**128
        self.bit_generator.state = self._initial_state | {"state": state | {"state": ambient_state}}

    def _find_site(self) -> Site:
        first_frame = sys._getframe(3)
        frame: FrameType | None = first_frame
        stack: tuple[int, ...] = ()
        while frame is not None and (code := frame.f_code) is not self._root_code:
            stack += (id(code), frame.f_lasti)
            frame = frame.f_back
        if (site := self._sites.get(stack)) is None:
            site = self._sites[stack] = len(self.locations)
            locations = self._list_locations(first_frame)
            self.locations.append(locations[0])
            self.step_locations.append(locations[-1])
        return site

    @staticmethod
    def is_user_file(filename: str) -> bool:
        return not filename.startswith(_LIBRARY_DIRECTORIES)

    def _list_locations(self, frame: FrameType) -> list[str]:
        """Return the calling lines outside the installed libraries, or else the step's line."""
        frames = [frame]
        while (caller := frames[-1].f_back) is not None and caller.f_code is not self._root_code:
            frames.append(caller)
        user_frames = [other for other in frames if self.is_user_file(other.f_code.co_filename)]
        return [f"{f.f_code.co_filename}:{f.f_lineno}" for f in user_frames or frames[-1:]]

    def _draw(self, family: VariateFamily, size: Any, *parameters: Any) -> Any:
        site, tape = self._find_site(), self._tape
        shape: tuple[int, ...] = ()
        for parameter in parameters:
            if not isinstance(parameter, _SCALAR_TYPES):
                # The step may later modify an array in place.
                parameters = tuple(np.array(value)[()] for value in parameters)
                shapes = [value.shape for value in parameters]
                is_categorical = family is variates.CATEGORICAL
                shape = shapes[0][:-1] if is_categorical else np.broadcast_shapes(*shapes)
                break
        if size is not None:
            shape = (int(size),) if isinstance(size, _SCALAR_TYPES) else tuple(map(int, size))
        position = len(tape.calls)
        if position + len(tape.gate_calls) > self._max_call_count:
            raise ReplayLimitError
        previous = self._replayed_calls[position] if position < len(self._replayed_calls) else None
        if site in self.gate_directions:
            call = self._create_gate_call(site, family, parameters, shape)
        else:
            if (
                previous is not None
                and previous.site == site
                and previous.shape == shape
                and previous.family is family
            ):
                values = previous.values
            else:
                values = self._sample_fresh_values(family, parameters, shape)
            call = Call(site, family, parameters, shape, values)
            if position in self._overrides or site in self.site_scores:
                self._apply_overrides(call, self._overrides.get(position, {}))
            tape.calls.append(call)
        if shape or size is not None:
            return call.values.reshape(shape).copy()
        return call.values.item()

    def _sample_fresh_values(
        self, family: VariateFamily, parameters: tuple[Any, ...], shape: tuple[int, ...]
    ) -> np.ndarray:
        if not self._tape.has_fresh_calls:
            self._tape.has_fresh_calls = True
            self._fresh_rng = np.random.default_rng(self._tape.fresh_seed)
        is_permutation = family.kind is VariateKind.PERMUTATION and parameters[0] == prod(shape)
        if is_permutation and self.has_identity_permutations:
            return np.arange(prod(shape))
        return np.ravel(family.sample(self._fresh_rng, *parameters, shape))

    def _apply_overrides(self, call: Call, overrides: Mapping[int, float]) -> None:
        if call.site in self.site_scores:
            overrides = dict.fromkeys(range(call.values.size), Score(self.site_scores[call.site]))
        call.values = call.values.copy()
        for element, value in overrides.items():
            if element < call.values.size:
                if isinstance(value, Score):
                    value = call.family.invert_score(float(value), *call.get_parameters(element))
                call.values[element] = value

    def _create_gate_call(
        self, site: Site, family: VariateFamily, parameters: tuple[Any, ...], shape: tuple[int, ...]
    ) -> Call:
        key = (len(self._tape.calls), site, 0)
        while key in self._tape.gate_calls:
            key = (key[0], site, key[2] + 1)
        scores = np.full(prod(shape), ACCEPT_SCORE)
        for element, score in self._gate_scores.get(key, {}).items():
            scores[element : element + 1] = score
        values = family.invert_score(
            self.gate_directions[site] * scores.reshape(shape), *parameters
        )
        dtype = float if family.kind is VariateKind.CONTINUOUS else int
        call = Call(site, family, parameters, shape, np.ravel(values).astype(dtype))
        self._tape.gate_calls[key] = call
        return call

    def random(self, size: Any = None, dtype: Any = None, out: Any = None) -> Any:
        return _store(self._draw(variates.UNIFORM, _get_size(size, out)), dtype, out)

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
        if not (isinstance(low, _SCALAR_TYPES) and isinstance(high, _SCALAR_TYPES)):
            low, high = np.asarray(low), np.asarray(high)
            size = np.broadcast_shapes(low.shape, high.shape) or None if size is None else size
        return low + (high - low) * self._draw(variates.UNIFORM, size)

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        return self._draw(variates.NORMAL, size, loc, scale)

    def standard_normal(self, size: Any = None, dtype: Any = None, out: Any = None) -> Any:
        return _store(self._draw(variates.NORMAL, _get_size(size, out), 0.0, 1.0), dtype, out)

    def lognormal(self, mean: Any = 0.0, sigma: Any = 1.0, size: Any = None) -> Any:
        return np.exp(self._draw(variates.NORMAL, size, mean, sigma))

    def gamma(self, shape: Any, scale: Any = 1.0, size: Any = None) -> Any:
        return self._draw(variates.GAMMA, size, shape, scale)

    def standard_gamma(
        self, shape: Any, size: Any = None, dtype: Any = None, out: Any = None
    ) -> Any:
        return _store(self._draw(variates.GAMMA, _get_size(size, out), shape, 1.0), dtype, out)

    def exponential(self, scale: Any = 1.0, size: Any = None) -> Any:
        return self._draw(variates.GAMMA, size, 1.0, scale)

    def standard_exponential(
        self, size: Any = None, dtype: Any = None, method: Any = None, out: Any = None
    ) -> Any:
        return _store(self._draw(variates.GAMMA, _get_size(size, out), 1.0, 1.0), dtype, out)

    def chisquare(self, df: Any, size: Any = None) -> Any:
        return self._draw(variates.GAMMA, size, np.divide(df, 2), 2.0)

    def triangular(self, left: Any, mode: Any, right: Any, size: Any = None) -> Any:
        left, mode, right = np.broadcast_arrays(left, mode, right)
        level = self._draw(variates.UNIFORM, left.shape or None if size is None else size)
        lower = left + np.sqrt(level * (right - left) * (mode - left))
        upper = right - np.sqrt((1 - level) * (right - left) * (right - mode))
        return np.where(lower < mode, lower, upper)[()]

    def multivariate_normal(
        self, mean: Any, cov: Any, size: Any = None, *args: Any, method: str = "svd", **kwargs: Any
    ) -> Any:
        mean, cov = np.asarray(mean, float), np.asarray(cov, float)
        try:
            if method == "svd" and np.abs(cov - cov.T).max() > 1e-9 * np.abs(cov).max():
                raise np.linalg.LinAlgError("`cov` is not symmetric.")
            factor = np.linalg.cholesky(cov)
        except np.linalg.LinAlgError:  # NumPy warns, and draws with the singular vectors
            vectors, singular_values, _ = np.linalg.svd(cov)
            factor = vectors * np.sqrt(singular_values)
        shape = (*_get_batch_shape(size), len(mean))
        return mean + self._draw(variates.NORMAL, shape, 0.0, 1.0) @ factor.T

    def dirichlet(self, alpha: Any, size: Any = None) -> Any:
        """Break a stick, so that there is one variate for each free coordinate."""
        alpha = np.asarray(alpha, float)
        shape = (*_get_batch_shape(size), len(alpha) - 1)
        fractions = self._draw(variates.BETA, shape, alpha[:-1], np.cumsum(alpha[:0:-1])[::-1])
        weights = np.cumulative_prod(1 - fractions, axis=-1, include_initial=True)
        weights[..., :-1] *= fractions
        return weights

    def multinomial(self, n: Any, pvals: Any, size: Any = None) -> Any:
        weights = np.array(pvals, float)
        weights[..., -1] = np.maximum(1 - weights[..., :-1].sum(axis=-1), 0)  # as NumPy does
        shape = np.broadcast_shapes(np.shape(n), weights.shape[:-1], _get_batch_shape(size))
        if np.all(np.equal(n, 1)):
            indices = self._draw(variates.CATEGORICAL, shape, weights)
            return (indices[..., None] == np.arange(weights.shape[-1])).astype(int)
        counts = np.zeros((*shape, weights.shape[-1]), int)
        for index in range(weights.shape[-1] - 1):
            fraction = weights[..., index] / np.maximum(weights[..., index:].sum(axis=-1), 1e-300)
            remainder = n - counts.sum(axis=-1)
            draws = self._draw(variates.BINOMIAL, shape, remainder, fraction)
            counts[..., index] = np.minimum(draws, remainder)
        counts[..., -1] = n - counts.sum(axis=-1)
        return counts

    def integers(
        self, low: Any, high: Any = None, size: Any = None, dtype: Any = None, endpoint: Any = False
    ) -> Any:
        low, high = (0, low) if high is None else (low, high)
        if np.max(high) > 2**30:  # a seed for another generator
            return super().integers(low, high, size, dtype or np.int64, endpoint)
        values = self._draw(variates.INTEGERS, size, low, np.add(high, endpoint))
        return np.asarray(values, dtype)[()]

    def choice(
        self,
        a: Any,
        size: Any = None,
        replace: bool = True,
        p: Any = None,
        axis: int = 0,
        shuffle: bool = True,
    ) -> Any:
        population = None if isinstance(a, _SCALAR_TYPES) else np.asarray(a)
        count = int(a) if population is None else population.shape[axis]
        weights = () if p is None else (np.asarray(p, float),)
        if not replace and size is not None:
            indices = self._draw(variates.PERMUTATION, size, count, *weights)
        elif p is None:
            indices = self._draw(variates.INTEGERS, size, 0, count)
        else:
            indices = self._draw(variates.CATEGORICAL, size, *weights)
        return indices if population is None else population.take(indices, axis=axis)

    def permutation(self, x: Any, axis: int = 0) -> Any:
        values = np.arange(x) if isinstance(x, _SCALAR_TYPES) else np.asarray(x)
        count = values.shape[axis]
        return values.take(self._draw(variates.PERMUTATION, count, count), axis=axis)

    def shuffle(self, x: Any, axis: int = 0) -> None:
        if isinstance(x, np.ndarray):
            x[...] = x.take(self._draw(variates.PERMUTATION, x.shape[axis], x.shape[axis]), axis)
        else:
            x[:] = [x[index] for index in self._draw(variates.PERMUTATION, len(x), len(x))]


def _get_size(size: Any, out: np.ndarray | None) -> Any:
    return size if out is None else out.shape


def _get_batch_shape(size: Any) -> tuple[int, ...]:
    return () if size is None else tuple(np.atleast_1d(size).tolist())


def _store(values: Any, dtype: Any, out: np.ndarray | None) -> Any:
    if out is not None:
        out[...] = values
        return out
    return values if dtype is None else np.asarray(values, dtype)[()]


def _create_method(family: VariateFamily, defaults: Mapping[str, Any]) -> Callable[..., Any]:
    names = (*defaults, "size")

    def draw(self: ReplayGenerator, *args: Any, **kwargs: Any) -> Any:
        arguments = {**defaults, "size": None, **dict(zip(names, args, strict=False)), **kwargs}
        return self._draw(family, arguments.pop("size"), *arguments.values())

    return draw


for _name, _signature in variates.SIMPLE_METHODS.items():
    setattr(ReplayGenerator, _name, _create_method(*_signature))
