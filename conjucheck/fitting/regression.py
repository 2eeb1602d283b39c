"""Building the problem of a linear regression from a fit request."""

from contextlib import suppress
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from conjucheck.analytic.distributions import MultivariateNormal, NormalInverseGamma
from conjucheck.analytic.regression import GPrior, KnownNoiseRegression, UnknownNoiseRegression
from conjucheck.catalogue import FAMILIES, regression_problems
from conjucheck.catalogue.records import Family, FamilyKind, Problem
from conjucheck.catalogue.regression_problems import Regression
from conjucheck.errors import InputError
from conjucheck.fitting.formulas import FormulaMatrix
from conjucheck.fitting.request import FitRequest, format_row_labels
from conjucheck.fitting.settings import (
    broadcast_setting,
    build_square_matrix,
    check_names,
    format_constants_note,
    format_prior_note,
    format_settings,
)
from conjucheck.fitting.tables import Dataset
from conjucheck.validation.predictions.bands import build_predictive_band

_KINDS_WITH_KNOWN_NOISE = FamilyKind.KNOWN_NOISE_REGRESSION | FamilyKind.WEIGHTED_REGRESSION
_KINDS_WITHOUT_WEIGHTS = FamilyKind.G_PRIOR_REGRESSION | FamilyKind.MULTI_OUTPUT_REGRESSION
# The `prior` argument of each improper prior, and its description.
_IMPROPER_PRIORS: dict[FamilyKind, tuple[Literal["reference", "flat"], str]] = {
    FamilyKind.REFERENCE_PRIOR_REGRESSION: (
        "reference",
        "the reference prior, p(w, sigma) proportional to 1 / sigma. It does not depend on units, "
        "and its credible intervals equal the confidence intervals of least squares",
    ),
    FamilyKind.FLAT_PRIOR_REGRESSION: (
        "flat",
        "flat on the coefficients and on sigma. It does not depend on units",
    ),
}


def infer_family(request: FitRequest) -> Family:
    """Return the regression family that the formula, the prior and the constants imply."""
    if len(request.left) > 1:
        kind = FamilyKind.MULTI_OUTPUT_REGRESSION
    elif request.known and request.columns:
        kind = FamilyKind.WEIGHTED_REGRESSION
    elif request.known:
        kind = FamilyKind.KNOWN_NOISE_REGRESSION
    elif isinstance(request.prior, dict) and "g" in request.prior:
        kind = FamilyKind.G_PRIOR_REGRESSION
    elif isinstance(request.prior, dict):
        kind = FamilyKind.UNKNOWN_NOISE_REGRESSION
    elif request.prior == "flat":
        kind = FamilyKind.FLAT_PRIOR_REGRESSION
    else:
        kind = FamilyKind.REFERENCE_PRIOR_REGRESSION
    return next(family for family in FAMILIES if family.kind is kind)


def build_problem(request: FitRequest, family: Family) -> Problem:
    if family.kind is FamilyKind.CORRELATED_NOISE_REGRESSION:
        raise InputError(
            f"The family {family.name} needs a noise covariance matrix, which a column cannot "
            "specify. Use KnownNoiseRegression in Python."
        )
    required = ["weights"] if family.kind is FamilyKind.WEIGHTED_REGRESSION else []
    optional = [] if required or family.kind in _KINDS_WITHOUT_WEIGHTS else ["weights"]
    check_names(f"--column for {family.name}", request.columns, required, optional)
    request, response, design = request.evaluate_formula()
    if not design.names:
        raise InputError("The formula has no coefficients.")
    new_dataset, row_indices, new_x = _select_prediction_rows(request, response, design)
    # The noise is labelled "sigma", so a column of that name needs another label.
    terms = ["sigma (term)" if name == "sigma" else name for name in design.names]
    is_multi_output = family.kind is FamilyKind.MULTI_OUTPUT_REGRESSION
    if is_multi_output:
        problem, prior_note = _build_multi_output_problem(request, family, response, design, new_x)
        outputs = response.names
        labels = {
            "w": [f"{term} -> {output}" for term in terms for output in outputs],
            "noise_cov": [f"cov({row}; {column})" for row in outputs for column in outputs],
        }
    else:
        t = response.get_single_response(family.name)
        initial_regression, prior_note = _build_initial_regression(request, family, design)
        weights = request.get_auxiliary_columns()
        with request.add_row_to_errors():
            regression = initial_regression.update(design.values, t, **weights)
        problem = regression_problems.build_regression_problem(
            regression, design.values, t, new_x=new_x, use_sigma=True, **weights
        )
        labels = {"w": terms}

    labels_by_output = [
        format_row_labels(output, new_dataset, row_indices, request.input_names)
        for output in response.names
    ]
    labels["t"] = [label for row in zip(*labels_by_output, strict=True) for label in row]
    notes = [*request.dataset.notes, prior_note]
    if request.predict is not None:
        notes += new_dataset.notes
    if request.columns:
        notes.append("The predictions are for observations of weight 1.")
    problem = replace(problem, labels=labels, notes=tuple(notes))
    if is_multi_output or not _has_one_numeric_input(request):
        return problem
    [name] = request.input_names
    new_values = new_dataset.frame[name].iloc[row_indices].tolist()
    # The band is omitted if a term, such as 1 / x or lag(x), is undefined between the rows.
    with suppress(InputError):
        band = build_predictive_band(
            lambda grid: regression.predictive(design.encode_rows(pd.DataFrame({name: grid}), str)),
            request.dataset.frame[name].to_numpy(),
            t,
            dict(zip(labels["t"], new_values, strict=True)),
            axis_labels=(name, response.names[0]),
        )
        return replace(problem, band=band)
    return problem


def _has_one_numeric_input(request: FitRequest) -> bool:
    names = request.input_names
    return len(names) == 1 and request.dataset.frame[names[0]].dtype == float


def _select_prediction_rows(
    request: FitRequest, response: FormulaMatrix, design: FormulaMatrix
) -> tuple[Dataset, list[int], np.ndarray]:
    """Return the dataset, the indices and the design matrix of the rows to predict.

    The default is the row whose response is nearest to the mean and, if the formula has
    predictors, the rows with the minimum and the maximum response.
    """
    new_dataset = request.read_prediction_rows(request.input_names)
    if new_dataset is not None:
        new_x = design.encode_rows(new_dataset.frame, new_dataset.describe_row)
        return new_dataset, list(range(len(new_x))), new_x
    y = response.values[:, 0]
    extreme_indices = [y.argmin(), y.argmax()] if request.input_names else []
    row_indices = sorted(set(map(int, [np.abs(y - y.mean()).argmin(), *extreme_indices])))
    return request.dataset, row_indices, design.values[row_indices]


def _build_initial_regression(
    request: FitRequest, family: Family, design: FormulaMatrix
) -> tuple[Regression, str]:
    """Return the closed form without data, and a note that describes its prior."""
    is_noise_known = family.kind in _KINDS_WITH_KNOWN_NOISE
    check_names(f"--known for {family.name}", request.known, ["noise_precision"] * is_noise_known)
    if family.kind in _IMPROPER_PRIORS:
        prior_name, description = _IMPROPER_PRIORS[family.kind]
        if request.prior not in (None, prior_name):
            raise InputError(
                f"The family {family.name} accepts only the {prior_name} prior; got "
                f"{request.prior!r:.80}."
            )
        note = format_prior_note(description, is_default=request.prior is None)
        return UnknownNoiseRegression(prior=prior_name, names=design.names), note

    values = _get_hyperparameters(request, family)
    if family.kind is FamilyKind.G_PRIOR_REGRESSION:
        values.setdefault("g", len(design.values))
        check_names(f"--prior for {family.name}", values, ["g"], ["mean", "shape", "scale"])
        regression = UnknownNoiseRegression(prior=GPrior(**values), names=design.names)
        return regression, format_prior_note(f"Zellner's g-prior, with {format_settings(values)}")
    required = ["cov"] if is_noise_known else ["cov", "shape", "scale"]
    check_names(f"--prior for {family.name}", values, required, ["mean"])
    values.setdefault("mean", 0)
    arrays: dict[str, Any] = {
        "mean": broadcast_setting("mean", values["mean"], (len(design.names),)),
        "cov": build_square_matrix("cov", values["cov"], len(design.names)),
    }
    if is_noise_known:
        known_noise_regression = KnownNoiseRegression(
            prior=MultivariateNormal(mean=arrays["mean"], cov=arrays["cov"]),
            names=design.names,
            **request.known,
        )
        note = format_prior_note(f"normal, with {format_settings(values)}")
        return known_noise_regression, f"{note} {format_constants_note(request.known)}"
    prior = NormalInverseGamma(**values | arrays)
    note = format_prior_note(f"normal-inverse-gamma, with {format_settings(values)}")
    return UnknownNoiseRegression(prior=prior, names=design.names), note


def _get_hyperparameters(request: FitRequest, family: Family) -> dict[str, Any]:
    if isinstance(request.prior, str):
        raise InputError(
            f"The family {family.name} has no {request.prior} prior. Set --prior to the values of "
            "its hyperparameters."
        )
    return dict(request.prior or {})


def _build_multi_output_problem(
    request: FitRequest,
    family: Family,
    response: FormulaMatrix,
    design: FormulaMatrix,
    new_x: np.ndarray,
) -> tuple[Problem, str]:
    """Return the problem, and a note that describes its prior."""
    values = _get_hyperparameters(request, family)
    check_names(f"--known for {family.name}", request.known, [])
    check_names(f"--prior for {family.name}", values, ["cov", "df", "scale"], ["mean"])
    values.setdefault("mean", 0)
    term_count, output_count = len(design.names), len(response.names)
    problem = regression_problems.build_multi_output_problem(
        design.values,
        response.values,
        mean=broadcast_setting("mean", values["mean"], (term_count, output_count)),
        cov=build_square_matrix("cov", values["cov"], term_count),
        df=values["df"],
        scale=build_square_matrix("scale", values["scale"], output_count),
        new_x=new_x,
    )
    note = format_prior_note(f"matrix-normal-inverse-Wishart, with {format_settings(values)}")
    return problem, note
