"""Run a pair through `cc.check`, and compare the verdict with the oracle's label."""

from dataclasses import dataclass
from enum import StrEnum

import conjucheck as cc
from conjucheck.validation.formula_corrections import disable_symbolic_corrections


class CpuTimeout(BaseException):
    """Counts as a crash. It is no `Exception`, which a handler inside `cc.check` could catch."""


class Outcome(StrEnum):
    CORRECT = "correct"
    FALSE_PASS = "false pass"
    FALSE_FAILURE = "false failure"
    WRONG_BLAME = "wrong blame"
    INCONCLUSIVE = "inconclusive"
    REJECTED = "rejected"
    CRASH = "crash"

    @property
    def is_defect(self):
        return self not in (Outcome.CORRECT, Outcome.INCONCLUSIVE)


@dataclass(frozen=True)
class Evaluation:
    index: int
    model_kind: str
    mutation_kind: str
    description: str
    outcome: Outcome
    message: str

    def __str__(self):
        message = " ".join(self.message.split())
        return f"{self.index}: {self.outcome}: {self.description}\n    {message}"


def check_pair(pair):
    with disable_symbolic_corrections():
        return cc.check(pair.model, pair.claim, sampler=None, seed=pair.index)


def classify_result(is_correct, verdict, blame):
    match verdict:
        case "inconclusive":
            return Outcome.INCONCLUSIVE
        case "pass":
            return Outcome.CORRECT if is_correct else Outcome.FALSE_PASS
        case "fail" if is_correct:
            return Outcome.FALSE_FAILURE
        case "fail":
            return Outcome.CORRECT if blame == "derivation" else Outcome.WRONG_BLAME
    raise ValueError(f"`verdict` must be pass, fail or inconclusive; got {verdict!r}.")


def evaluate_pair(pair):
    # Built outside the `try`: an exception here is a defect of the generator, not of `cc.check`.
    _ = pair.model, pair.claim
    try:
        result = check_pair(pair)
        outcome = classify_result(pair.is_correct, result.verdict, result.blame)
        message = result.message
    except cc.InputError as error:
        outcome, message = Outcome.REJECTED, str(error)
    except (Exception, CpuTimeout) as error:
        outcome, message = Outcome.CRASH, f"{type(error).__name__}: {str(error)[:300]}"
    mutation_kind = pair.mutation_kind or "none (correct claim)"
    return Evaluation(
        pair.index, pair.problem.kind, mutation_kind, pair.description, outcome, message
    )
