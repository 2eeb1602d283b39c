"""The optional last step of a failed check, which restates its corrections in symbols."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from math import prod
from typing import Any

from conjucheck.backends.expression_graph import has_expression_graph
from conjucheck.backends.protocol import Model, Values
from conjucheck.result import Result
from conjucheck.validation.formula_claims import DistributionFormula

# Beyond these sizes, a derivation would take much longer than the check that it explains.
MAX_VARIABLE_COUNT = 12
MAX_ENTRY_COUNT = 2000

_IS_ENABLED = ContextVar("are_symbolic_corrections_enabled", default=True)


@contextmanager
def disable_symbolic_corrections() -> Iterator[None]:
    """Skip the derivations, for callers that run many checks and read few of their messages."""
    token = _IS_ENABLED.set(False)
    try:
        yield
    finally:
        _IS_ENABLED.reset(token)


def add_posterior_formulas(
    result: Result,
    model: Model,
    formulas: Mapping[str, DistributionFormula] | None = None,
    values: Values | None = None,
) -> Result:
    """Add the derived posterior to a failed result. `formulas` are claims that fail at `values`."""
    return _apply_correction(
        result,
        model,
        lambda module: module.correct_posterior(result, model, formulas or {}, values or {}),
    )


def add_evidence_formula(result: Result, model: Model) -> Result:
    return _apply_correction(
        result, model, lambda module: module.correct_log_evidence(result, model)
    )


def add_conditional_formulas(result: Result, model: Model) -> Result:
    """Add the derived full conditional to each correction of a failed result."""
    if not result.corrections:
        return result
    return _apply_correction(
        result, model, lambda module: module.correct_conditionals(result, model)
    )


def _apply_correction(result: Result, model: Model, correct: Callable[[Any], Result]) -> Result:
    if result.verdict != "fail" or not _IS_ENABLED.get() or not has_expression_graph(model):
        return result
    shapes = model.density.shapes.values()
    if len(shapes) > MAX_VARIABLE_COUNT or sum(map(prod, shapes)) > MAX_ENTRY_COUNT:
        return result
    from conjucheck.symbolic import corrections

    try:
        return correct(corrections)
    except Exception:  # the verdict is established, and no model may turn it into an error
        return result
