"""Building the problem of a family without predictors from a fit request."""

from dataclasses import replace
from typing import Any

import numpy as np

from conjucheck.catalogue.problem_factory import Pairing
from conjucheck.catalogue.records import Family, FamilyKind, Problem
from conjucheck.errors import InputError
from conjucheck.fitting.request import FitRequest, format_row_labels
from conjucheck.fitting.settings import (
    broadcast_setting,
    build_square_matrix,
    check_names,
    format_constants_note,
    format_prior_note,
    format_settings,
)

MAX_CATEGORIES = 200
_KINDS_WITH_ARRAY_PARAMETERS = FamilyKind.CATEGORY_VALUED | FamilyKind.VECTOR_VALUED
# The default for the families whose parameters have no units.
_UNIFORM_HYPERPARAMETERS = {"alpha": 1, "beta": 1, "direction": 0, "concentration": 0}


def build_problem(request: FitRequest, family: Family, pairing: Pairing) -> Problem:
    _check_request(request, family, pairing)
    is_categorical = family.kind in FamilyKind.CATEGORY_VALUED
    if is_categorical:
        response_name, y, entry_names = request.encode_categories(request.left, family.name)
        if not 2 <= len(entry_names) <= MAX_CATEGORIES:
            raise InputError(
                f"The family {family.name} needs 2 to {MAX_CATEGORIES} categories, but "
                f"{response_name} has {len(entry_names):,}."
            )
        if family.kind is FamilyKind.MARKOV_CHAIN:
            request.dataset.check_no_gaps(f"The family {family.name}")
    else:
        request, response, _ = request.evaluate_formula()
        response_name, entry_names = " + ".join(response.names), list(response.names)
        is_vector = family.kind in FamilyKind.VECTOR_VALUED
        y = response.values if is_vector else response.get_single_response(family.name)

    prior, prior_note = _build_prior(request, family.name, pairing)
    keywords = _broadcast_settings({**prior, **request.known}, family.kind, len(entry_names))
    new_inputs, new_labels, notes = _build_prediction_inputs(request, pairing, response_name)
    with request.add_row_to_errors([response_name] if is_categorical else entry_names):
        problem = pairing(y=y, **request.get_auxiliary_columns(), **keywords, **new_inputs)
    notes = [*request.dataset.notes, prior_note, *notes]
    if request.known:
        notes.append(format_constants_note(request.known))
    if is_categorical:
        notes.append(f"The categories, numbered from 0, are {', '.join(entry_names)}.")
    assert problem.prediction
    prediction_count = problem.prediction.predictive["y"].mean.size
    if family.kind in FamilyKind.VECTOR_VALUED:
        new_labels = [f"{name}(next)" for name in entry_names]
    default_labels = [f"{response_name}(next {index + 1})" for index in range(prediction_count)]
    labels = {"y": new_labels or default_labels}
    if family.kind in _KINDS_WITH_ARRAY_PARAMETERS:
        labels |= _build_entry_labels(problem, entry_names)
    return replace(problem, labels=labels, notes=tuple(notes))


def _check_request(request: FitRequest, family: Family, pairing: Pairing) -> None:
    if request.input_names:
        raise InputError(
            f'The family {family.name} has no predictors, so its formula must end in "~ 1".'
        )
    roles = [name for name in pairing.columns[1:] if name != "previous"]
    # A role that has the same value in every row may be set by --known instead of --column.
    required = [name for name in roles if name == "trials" and name not in request.known]
    check_names(f"--column for {family.name}", request.columns, required, {*roles} - {*required})
    check_names(
        f"--known for {family.name}",
        request.known,
        pairing.constant_names,
        {*roles} - {*request.columns},
    )


def _build_prior(
    request: FitRequest, family_name: str, pairing: Pairing
) -> tuple[dict[str, Any], str]:
    """Return the keywords of `pairing` that specify the prior, and a note that describes it."""
    is_default = request.prior is None
    if pairing.has_reference and request.prior in (None, "reference"):
        description = "the reference prior, which is improper and does not depend on units"
        return {"prior": "reference"}, format_prior_note(description, is_default=is_default)
    names = [name.removeprefix("prior_") for name in pairing.hyperparameters]
    if request.prior == ("flat" if pairing.has_reference else "reference"):
        alternative = "reference" if pairing.has_reference else "flat"
        raise InputError(
            f"The family {family_name} has no {request.prior} prior. Set --prior to "
            f"{alternative}, or to values for {', '.join(names)}."
        )
    defaults = {} if pairing.has_reference else _UNIFORM_HYPERPARAMETERS
    values = {name: defaults[name] for name in names if name in defaults}
    values |= request.prior if isinstance(request.prior, dict) else {}
    check_names(f"--prior for {family_name}", values, names)
    keywords = {f"prior_{name}": value for name, value in values.items()}
    prefix = "specified by" if isinstance(request.prior, dict) else "uniform, with"
    return keywords, format_prior_note(f"{prefix} {format_settings(values)}", is_default=is_default)


def _broadcast_settings(keywords: dict[str, Any], kind: FamilyKind, size: int) -> dict[str, Any]:
    """Broadcast scalars to the vectors and the matrices that a family of this `kind` expects."""
    if kind not in _KINDS_WITH_ARRAY_PARAMETERS:
        return keywords
    shape = (size, size) if kind is FamilyKind.MARKOV_CHAIN else (size,)
    arrays = {}
    for keyword, value in keywords.items():
        name = keyword.removeprefix("prior_")
        if name in ("alpha", "mean"):
            arrays[keyword] = broadcast_setting(name, value, shape)
        elif name in ("cov", "scale"):
            arrays[keyword] = build_square_matrix(name, value, size)
    return keywords | arrays


def _build_prediction_inputs(
    request: FitRequest, pairing: Pairing, response_name: str
) -> tuple[dict[str, Any], list[str], list[str]]:
    """Return the `new_` keywords of `pairing`, the labels of the predictions, and notes."""
    names = [name for role, name in request.columns.items() if role in ("trials", "exposure")]
    new_dataset = request.read_prediction_rows(names)
    if new_dataset is None:
        defaults = {"trials": 1, "exposure": 1, **pairing.predictive_defaults, **request.known}
        values = {role: value for role, value in defaults.items() if role in pairing.columns}
        notes = [f"The predictions are for {format_settings(values)}."] if values else []
        return {f"new_{role}": value for role, value in values.items()}, [], notes
    values = request.get_auxiliary_columns(new_dataset)
    labels = format_row_labels(response_name, new_dataset, range(len(new_dataset.frame)), names)
    return {f"new_{role}": value for role, value in values.items()}, labels, [*new_dataset.notes]


def _build_entry_labels(problem: Problem, names: list[str]) -> dict[str, list[str]]:
    """Return labels such as "p(red)" for p[0] and "cov(a; b)" for cov[0, 1]."""
    [(key, posterior)] = problem.posterior.items()
    variables = key if isinstance(key, tuple) else (key,)
    shapes = getattr(posterior, "value_shapes", None) or [getattr(posterior, "value_shape", ())]
    return {
        variable: [
            f"{variable}({'; '.join(names[index] for index in indices)})"
            for indices in np.ndindex(shape)
        ]
        for variable, shape in zip(variables, shapes, strict=True)
    }
