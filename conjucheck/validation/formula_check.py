"""The check of claims that are formulas: at the model's own inputs, and then at generated ones."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from conjucheck.arguments import list_aliases
from conjucheck.backends.expression_graph import (
    Dimension,
    InputKind,
    ModelInstance,
    complete_values,
    get_dimension_lengths,
    read_expression_graph,
)
from conjucheck.backends.protocol import Model, Values
from conjucheck.errors import InputError, format_unknown_variable
from conjucheck.result import Check, Result, Verdict
from conjucheck.validation import formula_corrections
from conjucheck.validation.claims.claim import ClaimKey, get_claimed_names, get_key_names
from conjucheck.validation.coverage import Requirement
from conjucheck.validation.derivations.claim_set import ClaimSet, ClaimSetOutcome, check_claim_set
from conjucheck.validation.derivations.posterior import (
    LOG_EVIDENCE_CHECK,
    check_derivation,
    check_evidence,
    get_claimed_shapes,
)
from conjucheck.validation.formula_claims import (
    DistributionFormula,
    FormulaScope,
    create_conditional_function,
    is_expression,
    is_formula,
    parse_distribution_formula,
    parse_expression,
)
from conjucheck.validation.formula_evaluation import CONSTANTS
from conjucheck.validation.result_builder import build_claim_set_result

GENERATED_INPUTS_CHECK = "generated inputs"
_INSTANCE_COUNT = 6
_MIN_AGREEMENT_COUNT = 4
_MAX_LISTED_ENTRIES = 12


def has_formulas(posterior: Any) -> bool:
    return isinstance(posterior, Mapping) and any(map(is_formula, posterior.values()))


def check_claims(
    model: Model, claims: ClaimSet, rng: np.random.Generator, name: str, seed: int
) -> tuple[ClaimSetOutcome, Result]:
    """Run the exact checks of claims in any form, and add corrections in symbols to a failure."""
    if has_formulas(claims.posterior) or is_expression(claims.log_evidence):
        return _FormulaCheck(model, claims).run_checks(rng, name, seed)
    outcome = check_claim_set(model, claims, rng)
    return outcome, _add_formulas(build_claim_set_result(name, seed, outcome), model, outcome)


def _add_formulas(
    result: Result,
    model: Model,
    outcome: ClaimSetOutcome,
    formulas: Mapping[str, DistributionFormula] | None = None,
    values: Values | None = None,
) -> Result:
    if outcome.posterior.identity.status == "fail":
        return formula_corrections.add_posterior_formulas(result, model, formulas, values)
    if any(check.name == LOG_EVIDENCE_CHECK and check.status == "fail" for check in outcome.checks):
        return formula_corrections.add_evidence_formula(result, model)
    return result


@dataclass(frozen=True)
class _Counterexample:
    values: Values
    outcome: ClaimSetOutcome


class _FormulaCheck:
    def __init__(self, model: Model, claims: ClaimSet) -> None:
        self._model, self._claims = model, claims
        names = get_claimed_names(claims.posterior)
        for key, source in claims.posterior.items():
            if not is_formula(source):
                raise InputError(
                    f"The claim for {key!r} must be a formula too, because formulas are checked "
                    f"at other data; got {type(source).__name__}."
                )
        self._graph = read_expression_graph(model)
        self._shapes = get_claimed_shapes(model, names)
        self._bindings = self._list_bindings()
        self._formulas: dict[ClaimKey, DistributionFormula] = {
            key: parse_distribution_formula(
                source, FormulaScope(self._shapes[get_key_names(key)[0]], self._bindings)
            )
            for key, source in claims.posterior.items()
        }
        self._evidence = None
        if is_expression(claims.log_evidence):
            self._evidence = parse_expression(claims.log_evidence, FormulaScope())
        self._names = frozenset().union(*(formula.names for formula in self._formulas.values()))
        self._validate_names()

    def _list_bindings(self) -> dict[str, str]:
        """Return the input or claimed variable for each name that a formula may use."""
        targets = {
            name: entry.name
            for entry in self._graph.inputs
            for name in (entry.name, *entry.aliases)
        }
        targets |= {name: name for name in self._shapes}
        candidates: dict[str, set[str]] = {}
        for name, target in targets.items():
            for alias in list_aliases(name):
                candidates.setdefault(alias, set()).add(target)
        return {a: min(found) for a, found in candidates.items() if len(found) == 1} | targets

    @cached_property
    def _sizes(self) -> dict[str, Dimension]:
        """The dimension for each size that `derive` names, if the formulas could use one."""
        if self._names <= self._bindings.keys() | CONSTANTS.keys():
            return {}
        from conjucheck.symbolic.log_joint import LogJoint

        sizes = {size.name: dimension for dimension, size in LogJoint(self._graph).sizes.items()}
        return sizes | ({"N": sizes["n"]} if "n" in sizes and "N" not in self._bindings else {})

    def _validate_names(self) -> None:
        evidence_names = self._evidence.names if self._evidence else frozenset()
        self._names |= evidence_names
        for name in sorted(self._names - {*self._bindings, *self._sizes, *CONSTANTS}):
            known_names = [
                *(entry.name for entry in self._graph.inputs),
                *self._shapes,
                *self._sizes,
            ]
            raise InputError(
                f"A formula uses {name!r:.40}, {format_unknown_variable(name, known_names)} "
                "To name a hyperparameter, define it with pm.Data."
            )
        used_names = {self._bindings.get(name) for name in self._names}
        for entry in self._graph.inputs:
            if entry.kind is InputKind.UNUSED and entry.name in used_names:
                raise InputError(
                    f"A formula uses {entry.name!r}, but the model's density does not, so its "
                    "value at other inputs is unknown. Write it in terms of the model's data, "
                    "such as len(y) or mean(y)."
                )
        users = [
            (key, formula.names, get_key_names(key)) for key, formula in self._formulas.items()
        ]
        for key, names, excluded_names in [*users, ("log_evidence", evidence_names, self._shapes)]:
            for name in sorted(
                name for name in names if self._bindings.get(name) in excluded_names
            ):
                raise InputError(f"The formula for {key!r} cannot depend on {name!r}.")

    def _bind_names(self, values: Values) -> dict[str, Any]:
        """Return the value of every name, given those of the inputs and of some variables."""
        lengths = get_dimension_lengths(self._graph.inputs, values) if self._sizes else {}
        sizes = {name: lengths.get(axis.root, axis.length) for name, axis in self._sizes.items()}
        named = {
            name: values[target] for name, target in self._bindings.items() if target in values
        }
        return CONSTANTS | sizes | named

    def _bind_claims(self, values: Values) -> ClaimSet:
        def bind_factor(formula: DistributionFormula) -> Any:
            targets = {self._bindings.get(name) for name in formula.names}
            parents = {name: len(shape) for name, shape in self._shapes.items() if name in targets}
            if not parents:
                return formula.build_distribution(self._bind_names(values))
            return create_conditional_function(
                lambda given: formula.build_distribution(self._bind_names({**values, **given})),
                parents,
            )

        claims = replace(
            self._claims, posterior={key: bind_factor(f) for key, f in self._formulas.items()}
        )
        if self._evidence is None:
            return claims
        log_evidence: Any = self._evidence.evaluate(self._bind_names(values))
        return replace(claims, log_evidence=log_evidence)

    def run_checks(
        self, rng: np.random.Generator, name: str, seed: int
    ) -> tuple[ClaimSetOutcome, Result]:
        values: Values = complete_values(self._graph.inputs, {})
        outcome = check_claim_set(self._model, self._bind_claims(values), rng)
        generated_check, counterexample = None, None
        # A formula of numbers alone makes no claim about other inputs.
        is_general = any(
            self._bindings[used] not in self._shapes
            if used in self._bindings
            else used in self._sizes
            for used in self._names
        )
        if is_general and all(check.status != "fail" for check in outcome.checks):
            generated_check, counterexample = self._check_generated_inputs(rng)
            outcome.checks.append(generated_check)
            subject = "The formula at generated inputs"
            outcome.requirements.append(Requirement(subject, (GENERATED_INPUTS_CHECK,)))
        if counterexample is not None:
            values = counterexample.values
            checks = [*outcome.checks, *counterexample.outcome.checks]
            posterior = replace(counterexample.outcome.posterior, claim=outcome.posterior.claim)
            outcome = replace(outcome, posterior=posterior, checks=checks)
        result = build_claim_set_result(name, seed, outcome)
        if counterexample is not None and generated_check is not None:
            heading, _, details = result.message.partition("\n\n")
            paragraphs = [heading, generated_check.detail, *details.split("\n\n")]
            result = replace(
                result,
                message="\n\n".join(dict.fromkeys(paragraphs)),
                counterexample={
                    k: repr(v.tolist()) for k, v in self._select_changes(values).items()
                },
                log_evidence=None,
            )
        elif generated_check is not None and generated_check.status == "inconclusive":
            result = replace(result, advice=())
        elif generated_check is not None and result.verdict == "pass":
            result = replace(result, message=f"{result.message} {generated_check.detail}")
        if result.verdict != "fail":
            return outcome, result
        points = self._model.density.generate_probe_points(2, 0)
        state = {variable: point[-1] for variable, point in points.items()}
        formulas = {key: formula for key, formula in self._formulas.items() if isinstance(key, str)}
        named_values = self._bind_names({**values, **state}) | state
        return outcome, _add_formulas(result, self._model, outcome, formulas, named_values)

    def _select_changes(self, values: Values) -> dict[str, np.ndarray]:
        return {
            entry.name: values[entry.name]
            for entry in self._graph.inputs
            if entry.kind is not InputKind.DERIVED
            and not np.array_equal(values[entry.name], entry.value)
        }

    def _format_inputs(self, values: Values) -> str:
        def format_value(value: np.ndarray) -> str:
            if value.size > _MAX_LISTED_ENTRIES:
                return f"[{' x '.join(map(str, value.shape))} values]"
            text = np.array2string(value, separator=", ", formatter={"all": "{:.4g}".format})
            return " ".join(text.split())

        return ", ".join(
            f"{k} = {format_value(v)}" for k, v in self._select_changes(values).items()
        )

    def _check_generated_inputs(
        self, rng: np.random.Generator
    ) -> tuple[Check, _Counterexample | None]:
        inputs, used_names = self._graph.inputs, {self._bindings.get(name) for name in self._names}
        # The formula repeats as numbers those literals that it does not name.
        fixed_names = {e.name for e in inputs if e.kind is InputKind.LITERAL} - used_names
        agreeing_values, reasons = [], []
        instances = self._graph.generate_instances(_INSTANCE_COUNT, rng, fixed_names)
        for instance in instances:
            location = self._format_inputs(instance.values)
            try:
                outcome = self._check_instance(instance, rng)
            except InputError as error:
                reasons.append(f"At {location}, it is undefined. {error}")
                continue
            if any(check.status == "fail" for check in outcome.checks):
                detail = (
                    "The formula agrees with the model at the model's own inputs, but only by "
                    f"coincidence: it fails at {location}."
                )
                failures = [
                    replace(check, name=f"{check.name} at generated inputs")
                    if check.name != LOG_EVIDENCE_CHECK
                    else check
                    for check in outcome.checks
                    if check.status == "fail"
                ]
                counterexample = _Counterexample(instance.values, replace(outcome, checks=failures))
                return Check(GENERATED_INPUTS_CHECK, "fail", detail), counterexample
            if all(check.status == "pass" for check in outcome.checks):
                agreeing_values.append(instance.values)
        return self._summarise_agreement(agreeing_values, reasons), None

    def _check_instance(self, instance: ModelInstance, rng: np.random.Generator) -> ClaimSetOutcome:
        claims = self._bind_claims(instance.values)
        posterior = check_derivation(instance.model, claims.posterior, rng)
        checks = [posterior.identity.to_check()]
        if self._evidence is not None:
            checks.append(check_evidence(claims.log_evidence, posterior))
        return ClaimSetOutcome(posterior, claims.labels, checks, [])

    def _summarise_agreement(self, value_sets: list[Values], reasons: list[str]) -> Check:
        varied_names = {name for values in value_sets for name in self._select_changes(values)}
        status: Verdict = "pass"
        detail = f"The formula agrees with the model at {len(value_sets)} sets of generated inputs"
        detail += f", which varied {', '.join(sorted(varied_names))}." if varied_names else "."
        for entry in self._graph.inputs:
            if entry.kind is InputKind.OBSERVED and entry.axes and value_sets:
                lengths = sorted({len(values[entry.name]) for values in value_sets})
                detail += f" len({entry.name}) was {', '.join(map(str, lengths))}."
        if reasons or len(value_sets) < _MIN_AGREEMENT_COUNT:
            status = "inconclusive"
            reason = f"{_MIN_AGREEMENT_COUNT} are needed." if not reasons else reasons[0]
            detail += f" {reason}"
        return Check(GENERATED_INPUTS_CHECK, status, detail)
