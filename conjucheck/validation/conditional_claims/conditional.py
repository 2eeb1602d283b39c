"""One item of `conditionals`, bound to the model's variables."""

import inspect
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod
from numbers import Real
from typing import Any

import numpy as np

from conjucheck.analytic.distributions import Univariate
from conjucheck.arguments import BoundFunction, bind_function, list_aliases
from conjucheck.backends.density import Density, Points
from conjucheck.backends.points import Shapes, format_point, select_points, split_columns
from conjucheck.backends.protocol import Model
from conjucheck.errors import FormulaError, InputError
from conjucheck.validation.claims.bound_distribution import BoundDistribution
from conjucheck.validation.claims.factors import bind_distribution, is_function
from conjucheck.validation.claims.log_density import LogDensity
from conjucheck.validation.conditional_claims.keys import Selection, list_selections, split_key
from conjucheck.validation.kernels.layout import StateLayout

_RNG_NAME = "rng"
_PROBE_COUNT = 6

# A value of each free variable, and of any Deterministic that has a conditional.
type State = Mapping[str, Any]


@dataclass(frozen=True)
class Part:
    """The claim for `selection`, or for the whole key. A log density has no `block`."""

    selection: Selection | None
    block: BoundDistribution | None


@dataclass(frozen=True, eq=False)
class Conditional:
    """`density` is a function of `state_names`, in which a claimed Deterministic replaces the
    free variables in `replaced_names`."""

    model: Model
    label: str
    shapes: Shapes
    selections: Sequence[Selection | None]
    source: Any  # a distribution, or else `function`
    function: BoundFunction | None
    density: Density
    replaced_names: Collection[str]
    coordinate_names: Sequence[str] = ()  # further Deterministics that `density` takes

    @property
    def is_draw(self) -> bool:
        return (
            self.function is not None
            and _RNG_NAME in self.function.variables.keys() - self._variables
        )

    @cached_property
    def _variables(self) -> set[str]:
        return {*self.model.free_names, *self.model.deterministic_names}

    @cached_property
    def parents(self) -> list[str]:
        return (
            [name for name in self.function.names if name in self._variables]
            if self.function
            else []
        )

    @cached_property
    def state_names(self) -> list[str]:
        names = [name for name in self.model.free_names if name not in self.replaced_names]
        return list(dict.fromkeys([*names, *self.shapes, *self.coordinate_names]))

    def complete_state(self, state: Points) -> Points:
        """Return the single point `state` of the free variables as a point of `density`."""
        names = [name for name in self.state_names if name not in self.model.free_names]
        state = state | (self.model.density.evaluate_deterministics(names, state) if names else {})
        return {name: state[name] for name in self.state_names}

    def call_function(
        self, state: State, selection: Selection | None, rng: np.random.Generator | None = None
    ) -> Any:
        if self.function is None:
            return self.source
        arguments = {name: np.array(state[name])[()] for name in self.parents if name in state}
        if missing_names := [name for name in self.parents if name not in state]:
            # A replaced variable is not an argument, so any valid value of it will do.
            points = {name: np.asarray(value, float)[None] for name, value in state.items()}
            values = self.model.density.evaluate_deterministics(
                missing_names, self._origin | points
            )
            arguments |= {name: value[0] for name, value in values.items()}
        # A user's function may use a discrete value as an array index.
        for name in arguments.keys() & self.model.density.discrete_names:
            arguments[name] = arguments[name].astype(int)
        return self.function(
            {_RNG_NAME: rng, **(selection.indices if selection else {}), **arguments}
        )

    @cached_property
    def _origin(self) -> Points:
        return self.model.density.generate_probe_points(1, 0)

    def evaluate_source(self, state: State, selection: Selection | None) -> Any:
        """Return the result of a function that does not draw, or raise FormulaError."""
        try:
            with np.errstate(all="ignore"):
                return self.call_function(state, selection)
        except Exception as error:
            point = {name: np.asarray(state[name])[None] for name in self.parents if name in state}
            label = selection.label if selection else self.label
            raise FormulaError(
                f"The function for {label!r} raised {type(error).__name__}: {error} "
                f"(at {format_point(point)})"
            ) from error

    def generate_parts(self, state: State, selection: Selection | None) -> Iterator[Part]:
        """Yield the claims that the function makes for `selection` in `state`."""
        result = self.evaluate_source(state, selection)
        name, shape = next(iter(self.shapes.items()))
        is_own_argument = not self.shapes.keys().isdisjoint(self.parents)
        if is_own_argument and _is_numeric(result):
            yield Part(selection, None)
        elif selection is not None:
            yield Part(
                selection, bind_distribution({selection.label: selection.entries.shape}, result)
            )
        elif isinstance(result, Sequence) and not isinstance(result, str) and len(self.shapes) == 1:
            if shape[:1] != (len(result),):
                raise InputError(
                    f"The conditional of {name!r} has {len(result)} distributions, but the "
                    f"variable has shape {shape}; give one for each row."
                )
            for row, item in zip(list_selections(name, shape, "i"), result, strict=True):
                yield Part(row, bind_distribution({row.label: row.entries.shape}, item))
        elif is_own_argument:
            yield from self._split_entries(bind_distribution(self.shapes, result))
        else:
            yield Part(None, bind_distribution(self.shapes, result))

    def _split_entries(self, block: BoundDistribution) -> Iterator[Part]:
        """Read a distribution that depends on its own variable as a conditional of each entry."""
        distribution, (name, shape) = block.distribution, next(iter(self.shapes.items()))
        if not isinstance(distribution, Univariate) or len(self.shapes) > 1 or not shape:
            yield Part(None, block)
            return
        index_text = ",".join(f"i{axis}" for axis in range(len(shape)))
        for entry in list_selections(name, shape, index_text):
            yield Part(
                entry, BoundDistribution({entry.label: ()}, distribution.take(entry.entries.item()))
            )

    def update_state(self, state: dict[str, Any], rng: np.random.Generator) -> dict[str, Any]:
        """Draw every selected entry in turn, as a sampler does. A log density does nothing."""
        for selection in self.selections:
            if self.is_draw:
                self._assign_value(state, selection, self.call_function(state, selection, rng))
                continue
            for part in self.generate_parts(state, selection):
                if part.block is not None:
                    values = [value[0] for value in part.block.sample(1, rng).values()]
                    self._assign_value(
                        state, part.selection, values if len(values) > 1 else values[0]
                    )
        return state

    def _assign_value(self, state: dict[str, Any], selection: Selection | None, value: Any) -> None:
        if isinstance(value, Mapping) and value.keys() >= self.shapes.keys():
            value = [value[name] for name in self.shapes]
        size = selection.entries.size if selection else sum(map(prod, self.shapes.values()))
        try:
            items = value if len(self.shapes) > 1 else [value]
            flat_values = np.concatenate([np.ravel(np.asarray(item, float)) for item in items])
        except TypeError, ValueError:
            raise InputError(
                f"The function for {self.label!r} takes `rng`, so it must return a drawn value; "
                f"got an object of type {type(value).__name__!r}."
            ) from None
        if flat_values.size != size:
            raise InputError(
                f"The function for {self.label!r} returned {flat_values.size} values; "
                f"expected {size}."
            )
        if selection is None:
            parts = split_columns(flat_values[None], list(self.shapes.values()))
            state |= {name: part[0] for name, part in zip(self.shapes, parts, strict=True)}
        else:
            (name,) = self.shapes
            state[name] = np.array(state[name], dtype=float, order="C")
            state[name].reshape(-1)[selection.entries.ravel()] = flat_values

    def get_mask(self, layout: StateLayout) -> np.ndarray:
        """Return a mask of the entries that the key selects."""
        mask = np.zeros(layout.size, dtype=bool)
        for name in self.shapes:
            for selection in self.selections:
                mask[layout.entries[name][selection.entries if selection else ...]] = True
        return mask


def get_state(points: Points, index: int = 0) -> dict[str, Any]:
    return {name: values[index].copy() for name, values in points.items()}


def _is_numeric(value: Any) -> bool:
    return isinstance(value, Real) or getattr(getattr(value, "dtype", None), "kind", "O") in "fiu"


def parse_conditionals(
    model: Model, conditionals: Any, rng: np.random.Generator
) -> list[Conditional]:
    if not isinstance(conditionals, Mapping) or not conditionals:
        raise InputError(
            "`conditionals` must be a dict from variable names to functions; "
            f"got {conditionals!r:.60}."
        )
    variables = dict.fromkeys([*model.free_names, *model.deterministic_names])
    keys = {key: split_key(key, variables) for key in conditionals}
    whole_names = [name for names, index_text in keys.values() if not index_text for name in names]
    for name in whole_names:
        if whole_names.count(name) > 1:
            raise InputError(f"The variable {name!r} is claimed twice.")
    claimed_names = {name for names, _ in keys.values() for name in names}
    return [
        _parse_conditional(model, *keys[key], source, claimed_names, rng)
        for key, source in conditionals.items()
    ]


def _parse_conditional(
    model: Model,
    names: tuple[str, ...],
    index_text: str | None,
    source: Any,
    claimed_names: Collection[str],
    rng: np.random.Generator,
) -> Conditional:
    joint, label = model.density, ", ".join(names) + (f"[{index_text}]" if index_text else "")
    shapes = {name: x.shape[1:] for name, x in joint.generate_probe_points(1, 0, names).items()}
    selections = list_selections(names[0], shapes[names[0]], index_text) if index_text else []
    variables = [*model.free_names, *model.deterministic_names]
    index_names = list(selections[0].indices) if selections else []
    for name in set(index_names) & set(variables):
        raise InputError(f"The index {name!r} in the key {label!r} is also a variable; rename it.")
    function, source = None, source.function if isinstance(source, LogDensity) else source
    if is_function(source):
        parameters = inspect.signature(source).parameters
        special_names = [name for name in (_RNG_NAME, *index_names) if name in parameters]
        # `**values` receives the variable itself only if the key is an entry of it.
        function = bind_function(
            source,
            [*variables, *special_names],
            f"The function for {label!r}",
            names[0],
            () if selections else names,
        )
    density: Density = joint
    replaced_names: list[str] = []
    if not set(names) <= set(model.free_names):
        explicit_names = inspect.signature(source).parameters if function else {}
        other_names = {n for n in variables if ({n} | list_aliases(n)) & {*explicit_names}}
        replaced_names = _find_replaced_names(model, names, {*claimed_names, *other_names}, rng)
        retained_names = [name for name in model.free_names if name not in replaced_names]
        layout = StateLayout(
            joint.generate_probe_points(
                _PROBE_COUNT, rng, [*dict.fromkeys([*retained_names, *names])]
            ),
            joint.discrete_names,
        )
        coordinates = {n: np.flatnonzero(layout.is_free[layout.entries[n]]) for n in layout.names}
        density = model.reparameterise_density(coordinates, rng)
    return Conditional(
        model, label, shapes, selections or [None], source, function, density, replaced_names
    )


def _find_replaced_names(
    model: Model, names: Sequence[str], fixed_names: Collection[str], rng: np.random.Generator
) -> list[str]:
    """Return the free variables that determine the Deterministics in `names`, given the rest."""
    deterministic_names = [name for name in names if name not in model.free_names]
    points = model.density.generate_probe_points(_PROBE_COUNT, rng)
    fixed_points, input_names = select_points(points, [-1] * _PROBE_COUNT), []
    for name in model.free_names:
        outputs = model.density.evaluate_deterministics(
            deterministic_names, fixed_points | {name: points[name]}
        )
        if any(np.ptp(values, axis=0).any() for values in outputs.values()):
            input_names.append(name)
    return [name for name in input_names if name not in fixed_names] or input_names
