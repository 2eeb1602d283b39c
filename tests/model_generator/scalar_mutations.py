"""Mutations of a list of scalar components. Each returns the new list and a description."""

from dataclasses import replace

import numpy as np

from model_generator import families
from model_generator.block import MutationKind, RejectedDrawError
from model_generator.random_values import (
    choose_item,
    draw_index,
    draw_log_uniform,
    draw_transposition,
    perturb_entry,
)

_SUBSTITUTE_FAMILIES = {
    families.GAMMA: (families.NORMAL, families.LOG_NORMAL, families.INVERSE_GAMMA),
    families.INVERSE_GAMMA: (families.GAMMA, families.LOG_NORMAL),
    families.BETA: (families.NORMAL, families.GAMMA),
    families.NORMAL: (families.STUDENT_T,),
    families.LOG_NORMAL: (families.GAMMA, families.NORMAL),
    families.PARETO: (families.LOG_NORMAL, families.GAMMA),
    families.VON_MISES: (families.NORMAL,),
}


def _replace_component(components, index, **changes):
    return [*components[:index], replace(components[index], **changes), *components[index + 1 :]]


def _get_shape(component):
    return np.shape(component.parameters[0])


def _replace_bound(component, side, index, value):
    bound = np.array(np.broadcast_to(getattr(component, side), _get_shape(component)))
    bound[index] = value
    return replace(component, **{side: bound})


def perturb_parameter(rng, components):
    index, position = rng.integers(len(components)), rng.integers(2)
    family, parameters = components[index].family, list(components[index].parameters)
    is_location = position == 0 and family.get_location_unit is not None
    scale = family.get_location_unit(*parameters) if is_location else None
    parameters[position], change = perturb_entry(rng, parameters[position], scale)
    description = f"{family.parameter_names[position]}{change} in component {index}"
    return _replace_component(components, index, parameters=tuple(parameters)), description


def _move_pareto_scale(rng, components, sign):
    shape, scale = components[0].parameters
    scale, index = np.array(scale), draw_index(rng, np.shape(scale))
    log_factor = sign * draw_log_uniform(rng, 3e-5, 0.5) / max(np.asarray(shape)[index], 1)
    scale[index] *= np.exp(log_factor)
    description = f"scale{list(index)} * exp({log_factor:.2g})"
    return _replace_component(components, 0, parameters=(shape, scale)), description


def shrink_support(rng, components):
    component = choose_item(rng, components)
    if component.family is families.PARETO and rng.random() < 0.7:
        return _move_pareto_scale(rng, components, 1)
    index = draw_index(rng, _get_shape(component))
    side, tail, inverse = choose_item(rng, [("lower", "cdf", "ppf"), ("upper", "sf", "isf")])
    removed_mass = draw_log_uniform(rng, 2e-5, 0.3)
    excluded_mass = component.family.call_method(
        tail, getattr(component, side), component.parameters
    )
    probability = excluded_mass + removed_mass * component.compute_retained_mass()
    bound = np.asarray(component.family.call_method(inverse, probability, component.parameters))
    select = max if side == "lower" else min
    mutated_components = []
    for other in components:
        previous = np.broadcast_to(getattr(other, side), bound.shape)[index]
        mutated_components.append(
            _replace_bound(other, side, index, select(previous, bound[index]))
        )
    return mutated_components, f"{side}{list(index)} removes a mass of {removed_mass:.2g}"


def extend_support(rng, components):
    component = components[0]
    if not component.is_truncated:
        return _move_pareto_scale(rng, components, -1)
    index = draw_index(rng, _get_shape(component))
    sides = [("lower", "cdf", "ppf"), ("upper", "sf", "isf")]
    side, tail, inverse = choose_item(
        rng, [names for names in sides if np.isfinite(getattr(component, names[0])).any()]
    )
    fraction = draw_log_uniform(rng, 1e-4, 0.9)
    excluded_mass = component.family.call_method(
        tail, getattr(component, side), component.parameters
    )
    bound = component.family.call_method(
        inverse, excluded_mass * (1 - fraction), component.parameters
    )
    mutated_components = [
        _replace_bound(component, side, index, np.asarray(bound)[index]),
        *components[1:],
    ]
    return mutated_components, f"{side}{list(index)} admits {fraction:.2g} of the excluded tail"


def ignore_truncation(rng, components):
    if rng.random() < 0.5:
        return [replace(item, lower=-np.inf, upper=np.inf) for item in components], "every bound"
    index = draw_index(rng, _get_shape(components[0]))
    side, value = choose_item(rng, [("lower", -np.inf), ("upper", np.inf)])
    return [_replace_bound(item, side, index, value) for item in components], f"{side}{list(index)}"


def drop_component(rng, components):
    index = rng.integers(len(components))
    weights = np.array([component.weight for component in components])
    if rng.random() < 0.3:
        return [replace(components[index], weight=1.0)], f"only component {index} retained"
    description = f"component {index} of weight {weights[index] / weights.sum():.2g}"
    return [*components[:index], *components[index + 1 :]], description


def perturb_weights(rng, components):
    weights, change = perturb_entry(rng, [component.weight for component in components])
    if rng.random() < 0.25:
        weights, change = np.ones(len(components)), " all equal"
    pairs = zip(components, weights, strict=True)
    return [replace(component, weight=weight) for component, weight in pairs], f"weights{change}"


def substitute_family(rng, components):
    index = rng.integers(len(components))
    family, parameters = components[index].family, components[index].parameters
    if family is families.VON_MISES:
        moments = parameters[0], 1 / parameters[1]
    else:
        moments = family.distribution.stats(**family.get_scipy_arguments(*parameters))
    substitute = choose_item(rng, _SUBSTITUTE_FAMILIES[family])
    parameters = substitute.convert_mean_and_variance(*moments)
    if not np.isfinite(parameters).all():
        raise RejectedDrawError(f"The {family} component has no finite mean and variance.")
    mutated_components = _replace_component(
        components, index, family=substitute, parameters=parameters
    )
    return mutated_components, f"{substitute} for {family} in component {index}"


def permute_entries(rng, components):
    (component,) = components
    shape = _get_shape(component)
    permutation, description = draw_transposition(rng, np.prod(shape))
    first, second, lower, upper = (
        np.broadcast_to(values, shape).ravel()[permutation].reshape(shape)
        for values in (*component.parameters, component.lower, component.upper)
    )
    return [replace(component, parameters=(first, second), lower=lower, upper=upper)], description


def list_mutations(components):
    """Return the mutation function of each `MutationKind` that applies to `components`."""
    first = components[0]
    is_mixture, is_linear = len(components) > 1, first.family is not families.VON_MISES
    has_bound = first.is_truncated or first.family is families.PARETO
    candidates = [
        (MutationKind.PARAMETER, perturb_parameter, True),
        (MutationKind.WRONG_FAMILY, substitute_family, True),
        (MutationKind.SUPPORT_TOO_SMALL, shrink_support, is_linear),
        (MutationKind.SUPPORT_TOO_LARGE, extend_support, has_bound),
        (MutationKind.IGNORED_TRUNCATION, ignore_truncation, first.is_truncated),
        (MutationKind.DROPPED_COMPONENT, drop_component, is_mixture),
        (MutationKind.WRONG_WEIGHTS, perturb_weights, is_mixture),
        (MutationKind.PERMUTED_ENTRIES, permute_entries, np.size(first.parameters[0]) > 1),
    ]
    return {kind: function for kind, function, is_applicable in candidates if is_applicable}
