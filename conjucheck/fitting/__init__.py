"""Fitting a catalogue family to a user's table."""

import os
from collections.abc import Callable, Collection
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any

from conjucheck.catalogue import FAMILIES, runner
from conjucheck.catalogue.problem_factory import Pairing
from conjucheck.catalogue.records import Family, FamilyKind, Problem
from conjucheck.errors import InputError
from conjucheck.fitting import one_sample, regression, structured
from conjucheck.fitting.request import FitRequest
from conjucheck.fitting.settings import NamedValues, parse_named_values
from conjucheck.fitting.tables import ReadOptions, TableSource
from conjucheck.result import Resolution, Result

# NUTS evaluates the whole design matrix at each of about 500,000 leapfrog steps.
MAX_CELLS_FOR_NUTS = 5_000_000
MAX_PARAMETERS_FOR_NUTS = 1_000
# The likelihood of these families needs no matrix of rows by parameters.
_KINDS_WITHOUT_DESIGN = (
    FamilyKind.HIERARCHICAL | FamilyKind.CATEGORY_VALUED | FamilyKind.COUNT_VECTOR
)


def fit(
    data: TableSource,
    formula: str,
    *,
    family: str | None = None,
    prior: NamedValues = None,
    known: NamedValues = None,
    columns: NamedValues = None,
    predict: TableSource | None = None,
    draws: Any = None,
    exact_only: bool = False,
    decimal: str | None = None,
    encoding: str | None = None,
    missing: str | Collection[str] | None = None,
    name: str | None = None,
    sampler: str | Callable[..., Any] | None = "auto",
    draws_from: Any = None,
    chains: int = 4,
    tune: int | None = None,
    seed: int | None = None,
    false_alarm: float | None = None,
    detect: float | tuple[float, float] | Resolution | None = None,
) -> Result:
    """Fit a conjugate model to a table, and check the closed form against the model and NUTS.

    Parameters
    ----------
    data : DataFrame or path
        A pandas or polars data frame, or a delimited text, `.gz`, `.xlsx` or `.parquet` file.
    formula : str
        The model in formulaic's syntax, such as "y ~ x + C(group)". It is evaluated as Python.
    family : str, optional
        The name of a catalogue family. The default is the linear regression that `prior` implies.
    prior : str or mapping, optional
        "reference", "flat", or the hyperparameters, as a mapping or as text such as
        "cov=100, shape=2, scale=1". The default does not depend on the units of the data.
    known : str or mapping, optional
        The known constants of the likelihood, such as "sd=2".
    columns : str or mapping, optional
        The column for each of `weights`, `trials`, `exposure`, `censored` and `noise_sd` that the
        family uses, such as "trials=sown".
    predict : DataFrame or path, optional
        The rows for which to compute predictive intervals. By default, a few are selected.
    draws : int or draws, optional
        The number of draws in each chain, or existing draws to test, as for `draws_from`.
    exact_only : bool, default False
        Whether to return only the closed form, with no verdict and without importing PyMC.
    decimal : {".", ","}, optional
        The decimal mark. By default, it is inferred from the numbers.
    encoding : str, optional
        The encoding of a text file without a byte-order mark. The default is UTF-8.
    missing : str or collection of str, optional
        The markers of a missing value, besides an empty cell. A string is split at commas. The
        default is `NA` and its common equivalents.
    name : str, optional
        The name of the result. The default is "fit", or "fit-STEM" for a file.
    sampler : str, callable or None, default "auto"
        The name of a sampler, such as "nutpie" or "pymc"; a function that takes the PyMC model
        and returns draws; or None to run only the exact checks. "auto" runs the default NUTS if
        it supports the model.
    draws_from : optional
        Existing draws to test instead of sampling, in any format that `compare` accepts.
    chains : int, default 4
        The number of chains.
    tune : int, optional
        The number of warm-up iterations in each chain. The default is 1,000.
    seed : int, optional
        The random seed. By default, one is generated and recorded in the result.
    false_alarm : float, optional
        The probability that correct draws fail, between 0 and 0.5. The default is that of `check`.
    detect : float, pair of float or Resolution, optional
        The error size that the comparison of draws must be able to detect in order to pass: one
        fraction, or a pair of a shift in a mean (in standard deviations) and a relative error in
        a standard deviation.

    Returns
    -------
    Result
        The posterior, the predictive intervals and the verdict, labelled with the column names.

    Examples
    --------
    >>> import conjucheck as cc
    >>> import pandas as pd
    >>> table = pd.DataFrame({"x": [1, 2, 3, 4, 5, 6], "y": [2.9, 5.2, 6.8, 9.1, 11.3, 12.8]})
    >>> slope = cc.fit(table, "y ~ x", exact_only=True).parameters[1]
    >>> print(slope.name, round(slope.exact_mean, 2))
    x 2.0
    """
    has_supplied_draws = draws is not None and not isinstance(draws, Integral)
    if has_supplied_draws and draws_from is not None:
        raise InputError("Pass draws as either `draws` or `draws_from`; only one can be tested.")
    if has_supplied_draws:
        draws, draws_from = None, draws
    named_sampler = None if sampler == "auto" else sampler
    check_options = {"draws": draws, "draws_from": draws_from, "sampler": named_sampler}
    for keyword, value in {**check_options, "detect": detect}.items():
        if exact_only and value is not None:
            raise InputError(f"--exact-only runs no check, so `{keyword}` would not be tested.")
    selected_family = None if family is None else _get_family(family)
    kind = selected_family.kind if selected_family else FamilyKind.REGRESSION
    request = FitRequest.read_inputs(
        data,
        formula,
        columns=parse_named_values("--column", columns, as_text=True),
        is_categorical=(kind in FamilyKind.CATEGORY_VALUED, kind is FamilyKind.HIERARCHICAL),
        read_options=ReadOptions(decimal, encoding, _parse_markers(missing)),
        prior=_parse_prior(prior),
        known=parse_named_values("--known", known),
        predict=predict,
    )
    selected_family = selected_family or regression.infer_family(request)
    problem = _build_problem(request, selected_family)
    problem = replace(problem, notes=(f"The formula is {formula}.", *problem.notes))
    name = name or (f"fit-{Path(data).stem}" if isinstance(data, str | os.PathLike) else "fit")
    if exact_only:
        return runner.describe_problem(problem, selected_family, name)
    if draws_from is None and sampler is not None:
        _check_nuts_limits(problem, len(request.dataset.frame), selected_family)
    return runner.check_problem(
        problem,
        selected_family,
        name,
        sampler=sampler,
        draws_from=draws_from,
        chains=chains,
        draws=draws,
        tune=tune,
        seed=seed,
        false_alarm=false_alarm,
        detect=detect,
    )


def _get_family(name: str) -> Family:
    for family in FAMILIES:
        if family.name == name:
            return family
    matches = [family.name for family in FAMILIES if str(name).lower() in family.name]
    hint = f"Did you mean {' or '.join(matches)}?" if matches else "See `conjucheck list`."
    raise InputError(f"There is no family {name!r}. {hint}")


def _parse_markers(missing: str | Collection[str] | None) -> list[str] | None:
    if missing is None:
        return None
    markers = missing.split(",") if isinstance(missing, str) else missing
    if not isinstance(markers, Collection):
        raise InputError(f"`missing` must be a string or a list of strings; got {missing!r}.")
    return [str(marker).strip() for marker in markers]


def _parse_prior(prior: NamedValues) -> str | dict[str, Any] | None:
    if prior is None or (isinstance(prior, str) and prior in ("reference", "flat")):
        return prior
    return parse_named_values("--prior, unless it is reference or flat,", prior)


def _build_problem(request: FitRequest, family: Family) -> Problem:
    if isinstance(family.problem, Pairing):
        return one_sample.build_problem(request, family, family.problem)
    if family.kind in FamilyKind.REGRESSION:
        return regression.build_problem(request, family)
    match family.kind:
        case FamilyKind.HIERARCHICAL:
            return structured.build_hierarchy(request, family)
        case FamilyKind.GAUSSIAN_PROCESS:
            return structured.build_gaussian_process(request, family)
        case FamilyKind.STATE_SPACE:
            return structured.build_state_space(request, family)
    raise InputError(f"The family {family.name} cannot be fitted to the columns of a table.")


def _check_nuts_limits(problem: Problem, row_count: int, family: Family) -> None:
    parameter_count = sum(distribution.dimension for distribution in problem.posterior.values())
    cell_count = row_count * (1 if family.kind in _KINDS_WITHOUT_DESIGN else parameter_count)
    if parameter_count > MAX_PARAMETERS_FOR_NUTS or cell_count > MAX_CELLS_FOR_NUTS:
        raise InputError(
            f"{row_count:,} rows and {parameter_count:,} parameters are too many for NUTS. The "
            f"limits are {MAX_PARAMETERS_FOR_NUTS:,} parameters, and {MAX_CELLS_FOR_NUTS:,} for "
            "the product of rows and parameters. Use --exact-only, or --sampler none to check "
            "only the density identity."
        )
