"""Running catalogue cases with `check`, the function that also checks a user's derivation."""

from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from dataclasses import replace
from difflib import get_close_matches
from functools import partial
from typing import Any

from conjucheck.catalogue import FAMILIES
from conjucheck.catalogue.records import Case, Family, Problem
from conjucheck.errors import InputError
from conjucheck.result import Resolution, Result


def _index_cases() -> dict[str, tuple[Family, Case]]:
    return {case.name: (family, case) for family in FAMILIES for case in family.cases}


def select_case_names(names: Iterable[str]) -> list[str]:
    """Expand the names of cases, groups and families to a list of distinct case names."""
    cases_by_name: dict[str, list[str]] = {}
    for name, (family, case) in _index_cases().items():
        for key in filter(None, {family.name, case.group}):
            cases_by_name.setdefault(key, []).append(name)
    cases_by_name |= {name: [name] for name in _index_cases()}
    case_names = []
    for name in names:
        if name not in cases_by_name:
            matches = get_close_matches(str(name), list(cases_by_name), n=1)
            hint = f" Did you mean {matches[0]!r}?" if matches else ""
            raise InputError(
                f"There is no case {name!r}.{hint} "
                "`conjucheck list` shows every case, group and family."
            )
        case_names += cases_by_name[name]
    return list(dict.fromkeys(case_names))


def find_case(name: str) -> tuple[Family, Case]:
    """Return the only case that `name` selects, preceded by its family."""
    first_name, *other_names = select_case_names([name])
    if other_names:
        raise InputError(
            f"{name!r} names several cases ({first_name}, ...). Specify one, or use `run_all`."
        )
    return _index_cases()[first_name]


def run(
    case: str,
    *,
    sampler: str | Callable[..., Any] | None = "auto",
    draws_from: Any = None,
    chains: int = 4,
    draws: int | None = None,
    tune: int | None = None,
    seed: int | None = None,
    false_alarm: float | None = None,
    detect: float | tuple[float, float] | Resolution | None = None,
) -> Result:
    """Check one catalogue case: its closed form against its model, and a sampler against both.

    Parameters
    ----------
    case : str
        The name of the case. `conjucheck list` shows every name.
    sampler : str, callable or None, default "auto"
        The name of a sampler, such as "nutpie" or "pymc"; a function that takes the PyMC model
        and returns draws; or None to run only the exact checks. "auto" runs the default NUTS if
        it supports the model.
    draws_from : optional
        Existing draws to test instead of sampling, in any format that `compare` accepts.
    chains : int, default 4
        The number of chains.
    draws : int, optional
        The number of draws in each chain. By default, sampling continues until a shift of 0.05
        standard deviations in a mean and an error of 5% in a standard deviation are detectable.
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
        The verdict, with the formulas and the citation of the case's family.

    Examples
    --------
    >>> import conjucheck as cc
    >>> print(cc.run("beta-bernoulli-typical", sampler=None, seed=1).verdict)
    pass
    """
    from conjucheck.parallel import limit_blas_threads

    family, case_record = find_case(case)
    # Rounding depends on the number of BLAS threads, which differs between executors.
    with limit_blas_threads():
        return check_problem(
            case_record.problem(),
            family,
            case_record.name,
            summary=case_record.summary,
            sampler=sampler,
            draws_from=draws_from,
            chains=chains,
            draws=draws,
            tune=tune,
            seed=seed,
            false_alarm=false_alarm,
            detect=detect,
        )


def run_all(
    names: Iterable[str] | str | None = None,
    *,
    executor: Executor | None = None,
    sampler: str | Callable[..., Any] | None = "auto",
    draws_from: Any = None,
    chains: int = 4,
    draws: int | None = None,
    tune: int | None = None,
    seed: int | None = None,
    false_alarm: float | None = None,
    detect: float | tuple[float, float] | Resolution | None = None,
) -> list[Result]:
    """Check several catalogue cases with the same options and the same seed.

    Parameters
    ----------
    names : str or iterable of str, optional
        The names of cases, groups or families. The default is every case.
    executor : concurrent.futures.Executor, optional
        An executor that runs the cases concurrently. It does not change the results.
    sampler : str, callable or None, default "auto"
        The name of a sampler, such as "nutpie" or "pymc"; a function that takes the PyMC model
        and returns draws; or None to run only the exact checks. "auto" runs the default NUTS if
        it supports the model.
    draws_from : optional
        Existing draws to test instead of sampling, in any format that `compare` accepts.
    chains : int, default 4
        The number of chains.
    draws : int, optional
        The number of draws in each chain. By default, sampling continues until a shift of 0.05
        standard deviations in a mean and an error of 5% in a standard deviation are detectable.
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
    list of Result
        One result for each case, in the order of `names`.

    Examples
    --------
    >>> import conjucheck as cc
    >>> for result in cc.run_all("beta-bernoulli", sampler=None, seed=1):
    ...     print(result.case, result.verdict)
    beta-bernoulli-typical pass
    beta-bernoulli-awkward pass
    """
    from conjucheck.validation.options import resolve_seed

    if names is None:
        case_names = list(_index_cases())
    else:
        case_names = select_case_names([names] if isinstance(names, str) else names)
    run_case = partial(
        run,
        sampler=sampler,
        draws_from=draws_from,
        chains=chains,
        draws=draws,
        tune=tune,
        seed=resolve_seed(seed),
        false_alarm=false_alarm,
        detect=detect,
    )
    if executor is None:
        return list(map(run_case, case_names))
    return list(executor.map(run_case, case_names))


def check_problem(
    problem: Problem, family: Family, name: str, *, summary: str = "", **check_options: Any
) -> Result:
    """Call `check` on `problem`, and add the description of `family` to the result."""
    from conjucheck.validation.check import check

    if (prediction := problem.prediction) is not None:
        check_options |= {
            "predictive": prediction.predictive,
            "new_data": prediction.build_model(),
            "updated": prediction.update_posterior,
        }
    result = check(
        problem.build_model(),
        problem.posterior,
        log_evidence=problem.log_evidence,
        labels=problem.labels,
        name=name,
        **check_options,
    )
    return _add_description(result, problem, family, summary)


def describe_problem(problem: Problem, family: Family, name: str) -> Result:
    """Return a result with the closed form and no verdict, without importing PyMC."""
    from conjucheck.validation.comparison.evaluation import create_claim_distribution
    from conjucheck.validation.result_builder import add_exact_summary, build_provenance

    claims = problem.prediction.predictive if problem.prediction else {}
    predictives = [
        create_claim_distribution({key: claim}, problem.labels) for key, claim in claims.items()
    ]
    message = "This result contains only the closed form. No check was run."
    empty_result = Result(name, None, None, message, provenance=build_provenance(None))
    result = add_exact_summary(
        empty_result, create_claim_distribution(problem.posterior, problem.labels), predictives
    )
    return _add_description(result, problem, family, "")


def _add_description(result: Result, problem: Problem, family: Family, summary: str) -> Result:
    description = replace(
        result.description,
        title=family.title,
        summary=summary,
        formulas=family.formulas,
        citation=family.citation,
        notes=(*result.description.notes, *problem.notes),
    )
    return replace(
        result,
        family=family.name,
        log_evidence=None if problem.log_evidence is None else float(problem.log_evidence),
        description=description,
        exhibits=replace(result.exhibits, band=problem.band),
    )
