"""`sweep`: check a derivation at generated inputs, and shrink a failing input."""

import inspect
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import wraps
from typing import Any

import hypothesis
import numpy as np
from hypothesis import strategies as st

from conjucheck.errors import FormulaError, InputError
from conjucheck.result import Check, Result
from conjucheck.validation.check import check
from conjucheck.validation.coverage import Requirement, finalise_result
from conjucheck.validation.formula_corrections import disable_symbolic_corrections
from conjucheck.validation.options import resolve_seed, validate_integer
from conjucheck.validation.result_builder import DRAWS_CHECK, build_exact_result, build_provenance
from conjucheck.validation.sequential import check_sequential

type Inputs = dict[str, Any]
type BoundFunction = Callable[[Inputs], Any]

_MAX_SHRINK_COUNT = 300  # each input builds a model
_MAX_UNDECIDED_FRACTION = 0.2
_MAX_LISTED_SIZES = 10
_CLAIM_ROLES = ("posterior", "log_evidence", "predictive")


class _InputStatus(Enum):
    """The outcome at one input."""

    AGREES = auto()
    DISAGREES = auto()
    UNDEFINED = auto()  # a function raised, or gave no valid distribution
    UNDECIDED = auto()  # rounding left the posterior's identity inconclusive
    UNTESTED = auto()  # the check of another claim was skipped or inconclusive


@dataclass(frozen=True)
class _InputOutcome:
    inputs: Inputs
    status: _InputStatus
    result: Result | None = None
    reason: str = ""
    is_sequential_tested: bool = False


def sweep(
    model: Callable[..., Any],
    posterior: Callable[..., Any],
    inputs: Mapping[str, Any],
    *,
    predictive: Callable[..., Any] | None = None,
    log_evidence: Callable[..., float] | None = None,
    sequential: Callable[..., Mapping[str, Any]] | None = None,
    examples: int = 40,
    seed: int | None = None,
    name: str = "sweep",
) -> Result:
    """Check a derivation at many generated inputs, and shrink a failing input.

    Each function receives the inputs that its parameters name. A formula that is undefined at
    some inputs and correct at the others is inconclusive.

    Parameters
    ----------
    model : callable
        A function of the inputs that returns a model.
    posterior : callable
        A function of the inputs that returns the `posterior` argument of `check`.
    inputs : dict
        A Hypothesis strategy (see `conjucheck.strategies`) or a fixed value for each name.
    predictive, log_evidence : callable, optional
        Functions of the inputs that return these arguments of `check`.
    sequential : callable, optional
        A function of the inputs that returns the keyword arguments of `check_sequential`.
    examples : int, default 40
        The number of inputs to generate.
    seed : int, optional
        The random seed. By default one is generated and stored in `result.provenance.seed`.
    name : str, default "sweep"
        The name of the result.

    Returns
    -------
    Result
        The verdict. For a failure, `counterexample` is the smallest failing input.

    Examples
    --------
    >>> import conjucheck as cc
    >>> import pymc as pm
    >>> def build_model(shape):
    ...     with pm.Model() as model:
    ...         rate = pm.Gamma("rate", alpha=shape, beta=1)
    ...         pm.Exponential("wait", lam=rate, observed=2.0)
    ...     return model
    >>> def derive_posterior(shape):
    ...     return {"rate": cc.Gamma(shape=shape + 1, rate=3)}
    >>> inputs = {"shape": cc.strategies.positive()}
    >>> cc.sweep(build_model, derive_posterior, inputs, examples=5, seed=1).verdict
    'pass'
    """
    seed, examples = resolve_seed(seed), validate_integer("examples", examples, 1)
    supplied_functions = {"model": model, "posterior": posterior, "predictive": predictive}
    supplied_functions |= {"log_evidence": log_evidence, "sequential": sequential}
    functions = {
        role: _bind_by_name(role, function, inputs)
        for role, function in supplied_functions.items()
        if function is not None
    }
    outcomes: dict[str, _InputOutcome] = {}

    def get_outcome(values: Inputs) -> _InputOutcome:
        key = _format_inputs(values)
        if key not in outcomes:
            try:
                outcomes[key] = _evaluate_input(functions, values, seed, name)
            except InputError as error:
                raise InputError(f"{error} (at {key})") from error
        return outcomes[key]

    def is_counterexample(values: Inputs) -> bool:
        if (
            len(outcomes) > examples + _MAX_SHRINK_COUNT
            and _format_inputs(values) not in outcomes
            and any(outcome.status is _InputStatus.DISAGREES for outcome in outcomes.values())
        ):
            return False
        return get_outcome(values).status is _InputStatus.DISAGREES

    strategies = {
        k: v if isinstance(v, st.SearchStrategy) else st.just(v) for k, v in inputs.items()
    }
    smallest_input = _find_smallest_input(
        st.fixed_dictionaries(strategies), is_counterexample, examples, seed
    )
    if smallest_input is None:
        result = _summarise_outcomes(list(outcomes.values()), sequential is not None, name, seed)
    else:
        failure = get_outcome(smallest_input).result
        assert failure is not None
        result = _add_counterexample(failure, smallest_input)
    return finalise_result(
        result, result.method or "exact", [Requirement("The derivation", ("sweep",))]
    )


def _bind_by_name(role: str, function: Any, inputs: Mapping[str, Any]) -> BoundFunction:
    if not callable(function):
        raise InputError(f"In a sweep, {role} must be a function of the inputs.")
    parameters = inspect.signature(function).parameters
    accepts_any_keyword = any(
        parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()
    )
    for key, parameter in parameters.items():
        if (
            key not in inputs
            and parameter.default is parameter.empty
            and parameter.kind is not parameter.VAR_KEYWORD
        ):
            raise InputError(f"The {role} function takes {key!r}, which is not among the inputs.")

    def call_function(values: Inputs) -> Any:
        copies = {k: np.copy(v) if isinstance(v, np.ndarray) else v for k, v in values.items()}
        try:
            with np.errstate(all="ignore"):
                return function(
                    **{k: v for k, v in copies.items() if accepts_any_keyword or k in parameters}
                )
        except hypothesis.errors.UnsatisfiedAssumption:
            raise
        except Exception as error:
            raise FormulaError(
                f"The {role} function raised {type(error).__name__}: {str(error).rstrip('.')}."
            ) from error

    return call_function


def _evaluate_input(
    functions: Mapping[str, BoundFunction], values: Inputs, seed: int, name: str
) -> _InputOutcome:
    """Check every claim at `values`. An undefined claim does not hide an error in another."""
    model = functions["model"](values)
    claims: dict[str, Any] = {}
    results: list[Result] = []
    undefined_reasons: list[str] = []
    for role in filter(functions.__contains__, _CLAIM_ROLES):
        try:
            claims[role] = _require_defined(role, functions[role](values))
        except FormulaError as error:
            undefined_reasons.append(str(error))
    # `check` does not report which claim is invalid, so claims are dropped in reverse order.
    while "posterior" in claims and not results:
        try:
            results.append(_check_claims(model, claims, seed, name))
        except FormulaError as error:
            undefined_reasons.append(str(error))
            claims.popitem()
    is_sequential_tested = False
    if "sequential" in functions:
        try:
            sequential_result = check_sequential(**functions["sequential"](values), name=name)
        except FormulaError as error:
            undefined_reasons.append(str(error))
        else:  # it is skipped for fewer than two observations, which have no split to test
            is_sequential_tested = any(
                check_record.status != "skipped" for check_record in sequential_result.checks
            )
            results += [sequential_result] * is_sequential_tested

    checks = tuple(check_record for result in results for check_record in result.checks)
    for result in results:
        if result.verdict == "fail":
            return _InputOutcome(values, _InputStatus.DISAGREES, replace(result, checks=checks))
    if undefined_reasons:
        return _InputOutcome(values, _InputStatus.UNDEFINED, reason=undefined_reasons[-1])
    if checks[0].status != "pass":  # the identity of the posterior
        return _InputOutcome(
            values, _InputStatus.UNDECIDED, is_sequential_tested=is_sequential_tested
        )
    for check_record in checks:
        if check_record.status != "pass" and check_record.name != DRAWS_CHECK:
            reason = (
                f"The check of the {check_record.name} was {check_record.status}. "
                f"{check_record.detail}"
            )
            return _InputOutcome(values, _InputStatus.UNTESTED, reason=reason)
    return _InputOutcome(
        values, _InputStatus.AGREES, results[0], is_sequential_tested=is_sequential_tested
    )


@disable_symbolic_corrections()
def _check_claims(model: Any, claims: Mapping[str, Any], seed: int, name: str) -> Result:
    """Run `check`. Raise FormulaError for a log density function that is NaN everywhere."""
    posterior = claims["posterior"]
    if not inspect.isroutine(posterior):
        return check(model, **claims, sampler=None, seed=seed, name=name)
    is_nan = set()

    @wraps(posterior)
    def record_nan(*args: Any, **kwargs: Any) -> Any:
        value = posterior(*args, **kwargs)
        is_nan.add(bool(np.all(value != value)))
        return value

    claims = {**claims, "posterior": record_nan}
    result = check(model, **claims, sampler=None, seed=seed, name=name)
    if is_nan == {True}:
        raise FormulaError("The log density is NaN at every point.")
    return result


def _require_defined(role: str, claim: Any) -> Any:
    if role == "log_evidence" and isinstance(claim, float | np.floating) and not np.isfinite(claim):
        raise FormulaError(f"The log_evidence function returned {claim}.")
    return claim


def _find_smallest_input(
    strategy: st.SearchStrategy, condition: Callable[[Any], bool], examples: int, seed: int
) -> Inputs | None:
    settings = hypothesis.settings(
        max_examples=examples,
        database=None,
        deadline=None,
        derandomize=False,
        phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
        suppress_health_check=list(hypothesis.HealthCheck),
        verbosity=hypothesis.Verbosity.quiet,
    )
    try:
        return hypothesis.find(strategy, condition, settings=settings, random=random.Random(seed))
    except hypothesis.errors.NoSuchExample:
        return None
    except hypothesis.errors.Unsatisfiable as error:
        raise InputError("The strategies gave no input that the functions accept.") from error


def _add_counterexample(failure: Result, values: Inputs) -> Result:
    return replace(
        failure,
        message=f"{failure.message} The smallest failing input is {_format_inputs(values)}.",
        counterexample={key: _format_value(value) for key, value in values.items()},
    )


def _summarise_outcomes(
    outcomes: Sequence[_InputOutcome], has_sequential: bool, name: str, seed: int
) -> Result:
    """Return the verdict of a sweep that found no disagreement."""
    groups = {
        status: [outcome for outcome in outcomes if outcome.status is status]
        for status in _InputStatus
    }
    agreeing_outcomes, undefined_outcomes = (
        groups[_InputStatus.AGREES],
        groups[_InputStatus.UNDEFINED],
    )
    sizes = _describe_sizes(outcomes)

    def find_simplest(group: Sequence[_InputOutcome]) -> _InputOutcome:
        return min(group, key=lambda outcome: len(_format_inputs(outcome.inputs)))

    def describe_group(group: Sequence[_InputOutcome]) -> str:
        simplest_outcome = find_simplest(group)
        return (
            f"at {len(group)} of {len(outcomes)} inputs, such as "
            f"{_format_inputs(simplest_outcome.inputs)}. {simplest_outcome.reason}"
        )

    if undefined_outcomes and len(undefined_outcomes) == len(outcomes):
        simplest_outcome = find_simplest(undefined_outcomes)
        message = (
            f"The derivation is undefined at every input tried. {simplest_outcome.reason}{sizes}"
        )
        checks = (Check("derivation", "fail", simplest_outcome.reason),)
        failure = Result(
            name, "fail", "derivation", message, checks=checks, provenance=build_provenance(seed)
        )
        return _add_counterexample(failure, simplest_outcome.inputs)

    limitations, advice = [], []
    if undefined_outcomes:
        limitations.append(f"The derivation is undefined {describe_group(undefined_outcomes)}")
        advice.append(
            "Define the formula at those inputs, or exclude them with the strategy's `filter`."
        )
    if untested_outcomes := groups[_InputStatus.UNTESTED]:
        limitations.append(f"A claim could not be tested {describe_group(untested_outcomes)}")
    elif has_sequential and not any(outcome.is_sequential_tested for outcome in outcomes):
        limitations.append("The sequential updates were not tested: no input had two observations.")
    undecided_count = len(groups[_InputStatus.UNDECIDED])
    subject = (
        "It agrees with the model elsewhere,"
        if limitations
        else "The derivation agrees with the model"
    )
    detail = f"{subject} at {len(agreeing_outcomes)} inputs"
    detail += (
        f"; at {undecided_count} more, rounding left it undecided." if undecided_count else "."
    )
    detail = (
        " ".join([*limitations, *[detail] * bool(agreeing_outcomes or undecided_count)]) + sizes
    )
    is_decided = undecided_count < _MAX_UNDECIDED_FRACTION * (
        len(agreeing_outcomes) + undecided_count
    )
    resolutions = [
        outcome.result.resolution
        for outcome in agreeing_outcomes
        if outcome.result and outcome.result.resolution
    ]
    coarsest_resolution = max(resolutions, key=lambda resolution: resolution.mean_sd, default=None)
    summary = Check("sweep", "pass" if is_decided and not limitations else "inconclusive", detail)
    result = build_exact_result(name, seed, [summary], detail, (), coarsest_resolution)
    return replace(result, message=detail, advice=tuple(advice)) if limitations else result


def _describe_sizes(outcomes: Sequence[_InputOutcome]) -> str:
    """Return a sentence, with a leading space, that gives the lengths of each array input."""
    lengths: dict[str, set[int]] = {}
    for outcome in outcomes:
        for key, value in outcome.inputs.items():
            if isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim):
                lengths.setdefault(key, set()).add(len(value))
    parts = [
        f"len({key}) = {', '.join(map(str, sorted(sizes)))}"
        if len(sizes) <= _MAX_LISTED_SIZES
        else f"len({key}) from {min(sizes)} to {max(sizes)}"
        for key, sizes in lengths.items()
    ]
    return f" Sizes tried: {'; '.join(parts)}." if parts else ""


def _format_value(value: Any) -> str:
    return repr(value.tolist() if isinstance(value, np.ndarray) else value)


def _format_inputs(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{key} = {_format_value(value)}" for key, value in values.items())
