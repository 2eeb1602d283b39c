"""Building a Gaussian-process, hierarchical or state-space problem from a fit request.

These families have no default prior, so the request must specify every scale.
"""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from formulaic import SimpleFormula

from conjucheck.catalogue.records import Family, Problem
from conjucheck.errors import InputError
from conjucheck.fitting.request import FitRequest, format_row_labels
from conjucheck.fitting.settings import check_names, format_settings

# Each latent value is a parameter, and their joint covariance matrix is dense.
MAX_LATENT_VALUES = 2_000


def build_gaussian_process(request: FitRequest, family: Family) -> Problem:
    check_names(f"--column for {family.name}", request.columns, [])
    values = _get_settings(
        request, family, ["amplitude", "length_scale"], ["kernel", "mean"], ["noise_sd"]
    )
    request, response, design = request.evaluate_formula()
    input_indices = design.get_predictor_indices()
    if not input_indices:
        raise InputError(f'The family {family.name} needs a predictor, as in "y ~ x".')
    x, y = design.values[:, input_indices], response.get_single_response(family.name)
    new_dataset = request.read_prediction_rows(request.input_names)
    if new_dataset is None:
        new_dataset, row_indices = request.dataset, sorted({0, len(x) // 2, len(x) - 1})
        new_x = x[row_indices]
    else:
        row_indices = list(range(len(new_dataset.frame)))
        new_x = design.encode_rows(new_dataset.frame, new_dataset.describe_row)[:, input_indices]
    _check_latent_count(len(x) + len(new_x), "rows", family)
    problem = family.problem(x, y, new_x=new_x, **values)
    labels = format_row_labels(response.names[0], new_dataset, row_indices, request.input_names)
    if band := problem.band:
        band = replace(
            band,
            x_label=design.names[input_indices[0]],
            y_label=response.names[0],
            inputs=dict(zip(labels, new_x[:, 0].tolist(), strict=True)),
        )
    return _add_description(replace(problem, band=band), request, values, t=labels)


def build_hierarchy(request: FitRequest, family: Family) -> Problem:
    check_names(f"--column for {family.name}", request.columns, [], ["noise_sd"])
    values = _get_settings(
        request, family, ["mean", "sd", "between_sd"], [], ["noise_sd"] * (not request.columns)
    )
    name, group_indices, levels = request.encode_categories(request.right, family.name)
    _check_latent_count(len(levels), "groups", family)
    # The model uses `group_indices`, so the right side needs no design matrix.
    request, response, _ = replace(request, right=SimpleFormula([])).evaluate_formula()
    new_dataset = request.read_prediction_rows([name, *request.columns.values()])
    if new_dataset is None:
        new_inputs: dict[str, Any] = {"new_group": np.arange(min(len(levels), 3))}
        labels = [f"{response.names[0]}({name}={level})" for level in levels[:3]]
    else:
        new_inputs = {
            "new_group": pd.Index(levels).get_indexer(new_dataset.frame[name].map(str)),
            "new_noise_sd": request.get_auxiliary_columns(new_dataset).get("noise_sd"),
        }
        row_indices = range(len(new_dataset.frame))
        labels = format_row_labels(response.names[0], new_dataset, row_indices, [name])
    with request.add_row_to_errors():
        problem = family.problem(
            group_indices,
            response.get_single_response(family.name),
            groups=len(levels),
            **request.get_auxiliary_columns(),
            **values,
            **new_inputs,
        )
    if request.columns and new_dataset is None:
        problem = replace(problem, notes=("The predictions use the noise_sd of the first row.",))
    return _add_description(
        problem, request, values, theta=[f"theta({level})" for level in levels], y=labels
    )


def build_state_space(request: FitRequest, family: Family) -> Problem:
    check_names(f"--column for {family.name}", request.columns, [])
    if request.input_names or request.predict is not None:
        raise InputError(
            f'The family {family.name} has no predictors, so its formula must end in "~ 1" and '
            "--predict does not apply."
        )
    request.dataset.check_no_gaps(f"The family {family.name}")
    hyperparameters = ["mean", "cov", "transition", "process_cov"]
    values = _get_settings(request, family, hyperparameters, [], ["observation", "noise_cov"])
    request, response, _ = request.evaluate_formula()
    _check_latent_count(len(response.values) * np.size(values["mean"]), "states", family)
    problem = family.problem(response.values, **values)
    steps = range(len(response.values) + 1, len(response.values) + 4)
    labels = [f"{name}(step {step})" for step in steps for name in response.names]
    if band := problem.band:
        coordinates = dict(zip(labels, band.inputs.values(), strict=True))
        band = replace(band, y_label=response.names[0], inputs=coordinates)
    return _add_description(replace(problem, band=band), request, values, y=labels)


def _get_settings(
    request: FitRequest,
    family: Family,
    required: list[str],
    optional: list[str],
    constant_names: Collection[str],
) -> dict[str, Any]:
    """Return the `required` and `optional` hyperparameters, and the likelihood's constants."""
    if isinstance(request.prior, str):
        raise InputError(
            f"The family {family.name} has no {request.prior} prior. Set --prior to values for "
            f"{', '.join(required)}."
        )
    check_names(f"--prior for {family.name}", request.prior or {}, required, optional)
    check_names(f"--known for {family.name}", request.known, constant_names)
    return {**(request.prior or {}), **request.known}


def _check_latent_count(count: int, unit: str, family: Family) -> None:
    if count > MAX_LATENT_VALUES:
        raise InputError(
            f"The family {family.name} accepts at most {MAX_LATENT_VALUES:,} {unit} from a table; "
            f"got {count:,}. Fit a subset of the table, or use the closed form in Python."
        )


def _add_description(
    problem: Problem, request: FitRequest, values: dict[str, Any], **labels: list[str]
) -> Problem:
    notes = (
        *request.dataset.notes,
        f"The hyperparameters and the known constants are {format_settings(values)}.",
        *problem.notes,
    )
    return replace(problem, labels={**problem.labels, **labels}, notes=notes)
