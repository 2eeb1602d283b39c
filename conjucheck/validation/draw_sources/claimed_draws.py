"""Draws of the claimed variables, aligned to a model and completed by its Deterministics."""

from collections.abc import Collection
from dataclasses import replace
from math import prod
from typing import Any

from conjucheck.backends.protocol import Model
from conjucheck.draws import Axes, Draws, format_entry_names
from conjucheck.readers.draws.layouts import (
    MissingVariableError,
    ParsedDraws,
    VariableSelection,
    check_size_limits,
    split_entry_name,
)
from conjucheck.readers.draws.sampler_objects import is_transformed_name
from conjucheck.readers.draws.sources import parse_draws, read_draws
from conjucheck.validation.comparison.protocol import ReferenceDistribution
from conjucheck.validation.draw_sources.deterministics import check_deterministics


def read_claimed_draws(
    source: Any, reference: ReferenceDistribution, model: Model | None = None
) -> Draws:
    """Read the draws of the claimed variables.

    With a `model`, labelled draws are aligned to its dims and coords, and claimed variables that
    `source` lacks are computed from the free variables, on either scale.
    """
    selection = _select_claimed_variables(reference, model.axes if model else {})
    if model is None:
        return _add_unclaimed_names(parse_draws(source, selection), selection)
    variable_names = {*model.free_names, *model.deterministic_names}
    selection = replace(selection, axes=model.axes, other_variables=variable_names)
    try:
        parsed_draws = parse_draws(source, selection)
    except MissingVariableError as error:
        available_names = error.available_names
        missing_names = [
            name
            for name in selection.shapes
            if name not in available_names
            and {*selection.labels.get(name, ())}.isdisjoint(available_names)
        ]
        transform = (
            model.build_draw_transform(missing_names, available_names) if missing_names else None
        )
        if transform is None:
            raise
    else:
        verified_names = _verify_deterministics(source, parsed_draws, selection, model)
        return _add_unclaimed_names(parsed_draws, selection, verified_names)
    # A claimed variable that the source holds is tested as it is, and never recomputed.
    shapes = {name: shape for name, shape in selection.shapes.items() if name not in missing_names}
    shapes |= transform.input_shapes
    axes = {**selection.axes, **transform.input_axes}
    parsed_draws = parse_draws(source, replace(selection, shapes=shapes, axes=axes))
    draws = _add_unclaimed_names(parsed_draws, selection)
    check_size_limits(value_count=draws.chains * draws.length * len(reference.names))
    values = {**draws.values, **transform.evaluate_draws(draws)}
    return replace(draws, values={name: values[name] for name in selection.shapes})


def read_model_draws(source: Any, reference: ReferenceDistribution, model: Model) -> Draws:
    """Read draws as `read_claimed_draws` does, and verify every Deterministic that they store."""
    draws = read_claimed_draws(source, reference, model)
    names = [name for name in draws.untested_variables if name in model.deterministic_names]
    transform = model.build_draw_transform(names, draws.values.keys()) if names else None
    if transform is None:
        return draws
    example = model.density.generate_probe_points(1, 0, names)
    shapes = {name: values.shape[1:] for name, values in example.items()}
    inputs = Draws({name: draws.values[name] for name in transform.input_shapes})
    stored_draws = read_draws(source, VariableSelection(shapes, axes=model.axes))
    check_deterministics(stored_draws, inputs, transform.evaluate_draws)
    untested_names = tuple(name for name in draws.untested_variables if name not in names)
    return replace(draws, untested_variables=untested_names)


def _select_claimed_variables(reference: ReferenceDistribution, axes: Axes) -> VariableSelection:
    labels, start = {}, 0
    for name, shape in reference.shapes.items():
        names = list(reference.names[start : start + prod(shape)])
        start += len(names)
        if names != format_entry_names(name, shape, axes.get(name, ())):
            labels[name] = names
    return VariableSelection(reference.shapes, labels)


def _get_unselected_variables(parsed_draws: ParsedDraws) -> list[str]:
    return list(dict.fromkeys(split_entry_name(name)[0] for name in parsed_draws.unselected_names))


def _add_unclaimed_names(
    parsed_draws: ParsedDraws, selection: VariableSelection, verified_names: Collection[str] = ()
) -> Draws:
    """List the other variables of the source in `Draws.untested_variables`."""
    tested_names = {*selection.shapes, *parsed_draws.draws.values, *verified_names}
    names = [
        name
        for name in _get_unselected_variables(parsed_draws)
        if name not in tested_names
        and name not in parsed_draws.probable_statistics
        and not is_transformed_name(name, tested_names)
    ]
    return replace(parsed_draws.draws, untested_variables=tuple(names))


def _verify_deterministics(
    source: Any, parsed_draws: ParsedDraws, selection: VariableSelection, model: Model
) -> Collection[str]:
    """Check claimed Deterministics against the free variables in `source`; return those names."""
    names = [name for name in model.deterministic_names if name in selection.shapes]
    available_names = {*_get_unselected_variables(parsed_draws), *selection.shapes}
    if not names or not parsed_draws.unselected_names:
        return ()
    if (transform := model.build_draw_transform(names, available_names)) is None:
        return ()
    axes = {**selection.axes, **transform.input_axes}
    inputs = read_draws(source, replace(selection, shapes=transform.input_shapes, axes=axes))
    check_deterministics(parsed_draws.draws, inputs, transform.evaluate_draws)
    return transform.input_shapes.keys()
