"""The user's coordinate-ascent updates, and the states that they generate."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from conjucheck.arguments import BoundFunction, bind_function
from conjucheck.backends.protocol import Model
from conjucheck.errors import FormulaError, InputError, format_unknown_variable
from conjucheck.validation.claims.claim import (
    Claim,
    ClaimKey,
    get_claimed_names,
    get_key_names,
    parse_claim,
)
from conjucheck.validation.claims.factors import is_function
from conjucheck.validation.derivations.posterior import require_same_kind
from conjucheck.validation.variational.cubature import require_supported_size
from conjucheck.validation.variational.perturbation import perturb_distribution

type FactorKey = tuple[str, ...]


@dataclass(frozen=True)
class Factor:
    """`source` is the user's object, and `claim` is the distribution that it describes."""

    source: Any
    claim: Claim


type State = Mapping[FactorKey, Factor]


@dataclass(frozen=True)
class Step:
    """An update of the factor `key` in `state` gave `factor`. `location` names the state."""

    key: FactorKey
    state: State
    factor: Factor
    location: str

    @property
    def updated_state(self) -> State:
        return {**self.state, self.key: self.factor}

    @property
    def other_claims(self) -> list[Claim]:
        return [factor.claim for key, factor in self.state.items() if key != self.key]


def format_key(key: FactorKey) -> str:
    return ", ".join(key)


def call_function(function: BoundFunction, state: State, subject: str) -> Any:
    """Call a user's function on the factors. Each name of a joint factor refers to all of it."""
    sources = {name: factor.source for key, factor in state.items() for name in key}
    try:
        with np.errstate(all="ignore"):
            return function(sources)
    except Exception as error:
        raise FormulaError(f"{subject} raised {type(error).__name__}: {error}") from error


class CoordinateAscent:
    """`updates` is in the order of a sweep."""

    def __init__(self, model: Model, updates: Any, initial: Any) -> None:
        self._density = model.density
        if not isinstance(updates, Mapping) or not updates:
            raise InputError(
                "`updates` must be a dict from variable names to functions that return "
                f"distributions; got {updates!r:.60}."
            )
        if not isinstance(initial, Mapping):
            raise InputError(
                "`initial` must be a dict from variable names to distributions; "
                f"got {initial!r:.60}."
            )
        _validate_keys(updates, initial, model)
        self.initial_state: State = {
            get_key_names(key): self._parse_factor(get_key_names(key), source)
            for key, source in initial.items()
        }
        self.updates = _order_updates(
            {get_key_names(key): _bind_update(key, updates[key], model) for key in updates},
            self.initial_state,
        )

    def _parse_factor(self, key: FactorKey, source: Any) -> Factor:
        posterior = source if isinstance(source, Mapping) else {key: source}
        if sorted(names := get_claimed_names(posterior)) != sorted(key):
            raise InputError(f"The factor of {format_key(key)!r} describes the variables {names}.")
        shapes = {name: self._density.shapes[name] for name in key}
        claim = parse_claim(posterior, shapes, self._density.discrete_names)
        require_same_kind(self._density, claim.blocks)
        require_supported_size(claim)
        return Factor(source, claim)

    def run_sweep(self, state: State, location: str) -> Iterator[Step]:
        for key, function in self.updates.items():
            source = call_function(function, state, f"The update of {format_key(key)!r}")
            step = Step(key, state, self._parse_factor(key, source), location)
            state = step.updated_state
            yield step

    def run_first_sweep(self) -> list[Step]:
        """Return the steps from the initial state, each completed to cover all variables.

        An initial factor that an update does not read is replaced by its updated value, since the
        update may rely on parameters of that factor that never change.
        """
        steps = list(self.run_sweep(self.initial_state, "in the first sweep"))
        completed_steps = []
        for step in steps:
            names = {*self.updates[step.key].names}
            read_factors = {key: step.state[key] for key in step.state if names & {*key}}
            state = {**steps[-1].updated_state, **read_factors}
            completed_steps.append(Step(step.key, state, step.factor, step.location))
        return completed_steps

    def perturb_initial_state(self, rng: np.random.Generator) -> State:
        state = dict(self.initial_state)
        for key in filter(self.updates.__contains__, self.initial_state):
            factor = state[key]
            if not isinstance(factor.source, Mapping):
                source = perturb_distribution(factor.source, factor.claim.blocks[0], rng)
                state[key] = self._parse_factor(key, source)
        return state


def _validate_keys(updates: Mapping, initial: Mapping, model: Model) -> None:
    keys: dict[str, FactorKey] = {}
    for keyword, factors in {"updates": updates, "initial": initial}.items():
        for name in get_claimed_names(factors) if factors else ():
            if name not in model.free_names:
                raise InputError(
                    f"`{keyword}` has the key {name!r}, "
                    f"{format_unknown_variable(name, model.free_names)}"
                )
        for key in map(get_key_names, factors):
            for name in key:
                if keys.setdefault(name, key) != key:
                    raise InputError(
                        f"{name!r} belongs to the factor {keys[name]} in `updates`, but to "
                        f"{key} in `initial`."
                    )
    for name in model.free_names:
        if name not in keys:
            raise InputError(
                f"There is no factor for {name!r}: `updates` and `initial` must cover every free "
                "variable."
            )


def _bind_update(key: ClaimKey, source: Any, model: Model) -> BoundFunction:
    names = get_key_names(key)
    function: Callable[..., Any] = source if is_function(source) else lambda: source
    subject = f"The update of {format_key(names)!r}"
    return bind_function(function, model.free_names, subject, names[0], excluded_names=names)


def _order_updates(
    updates: Mapping[FactorKey, BoundFunction], initial_state: State
) -> dict[FactorKey, BoundFunction]:
    """Keep the user's order, but postpone an update until the factors that it reads exist."""
    known_names = {name for key in initial_state for name in key}
    ordered_updates: dict[FactorKey, BoundFunction] = {}
    while pending_keys := [key for key in updates if key not in ordered_updates]:
        key = next((key for key in pending_keys if known_names >= {*updates[key].names}), None)
        if key is None:
            missing_name = next(n for n in updates[pending_keys[0]].names if n not in known_names)
            raise InputError(
                f"The update of {format_key(pending_keys[0])!r} takes {missing_name!r}, so "
                "`initial` must have a distribution for it."
            )
        ordered_updates[key] = updates[key]
        known_names.update(key)
    return ordered_updates
