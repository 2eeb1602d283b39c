"""Definitions of the methods and terms in a report, selected by the checks that a result lists."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from conjucheck.reporting.blocks import Paragraph
from conjucheck.reporting.claims import (
    CONDITIONAL_CHECK_PREFIX,
    DIAGNOSTICS_CHECK,
    IDENTITY_CHECK,
    PREDICTIVE_CHECK_PREFIX,
)
from conjucheck.result_records import Check, ResultRecord

_IDENTITY = Paragraph(
    "If q is the posterior, log p(θ, y) \N{MINUS SIGN} log q(θ) equals log p(y) at every value of "
    "the parameters θ. The difference is evaluated at many values, and q is wrong if it varies by "
    "more than rounding error. No sampling is involved.",
    "Density identity",
)
_CONDITIONAL = Paragraph(
    "The distribution of one variable given the data and all other variables, which a Gibbs "
    "sampler draws from. Each is tested with the density identity at several states.",
    "Full conditional",
)
_GENERATED_INPUTS = Paragraph(
    "A formula can be right for one data set by coincidence, so it is also tested at other "
    "hyperparameters, data and sample sizes.",
    "Generated inputs",
)
_MARGINAL = Paragraph(
    "The distribution of some parameters, with the others integrated out. Each claimed marginal is "
    "compared with the posterior that conjucheck finds from the model. A pass says nothing about "
    "the parameters, moments or dependence that the claim leaves out.",
    "Marginal",
)
_PREDICTIVE = Paragraph(
    "The distribution of a future observation: the likelihood, averaged over the posterior.",
    "Predictive",
)
_EVIDENCE = Paragraph(
    "log p(y), the log marginal likelihood: the likelihood of the data, averaged over the prior.",
    "Log evidence",
)
_ELBO = Paragraph(
    "The evidence lower bound, E[log p(θ, y)] \N{MINUS SIGN} E[log q(θ)], which the updates "
    "maximise.",
    "ELBO",
)
_KL_DIVERGENCE = Paragraph(
    "The log evidence minus the ELBO. It is zero if q is the exact posterior. It measures the "
    "approximation, not an error in the updates, so it does not affect the verdict.",
    "KL divergence",
)
_DIAGNOSTICS = Paragraph(
    "R-hat compares the chains with one another, and is near 1 if they have mixed. The effective "
    "sample size (ESS) is the number of independent draws that would be as precise. Neither "
    "detects a bias that all chains share.",
    "R-hat and ESS",
)
_CALIBRATION = Paragraph(
    "Parameters are drawn from the prior, data are simulated from them, and the posterior is "
    "sampled. If that posterior is correct, the rank of the true value among its draws is uniform. "
    "The log likelihood and the distance from the data to replicated data are ranked too, which "
    "detects a fit that ignores its data.",
    "Simulation-based calibration",
)
_STATISTICAL_TEST = Paragraph(
    "An update that cannot be replayed is tested by running the step many times. That detects "
    "only errors above the stated resolution.",
    "Statistical test",
)
_RESOLUTION = Paragraph(
    "The smallest error that the check would have detected: a shift of a mean in posterior "
    "standard deviations (sd), or a relative error in an sd. A statistical test detects it with "
    "probability 0.99. A pass does not exclude smaller errors.",
    "Resolution",
)
_INCONCLUSIVE = Paragraph(
    "No error was established, but the checks were too imprecise or incomplete for a pass.",
    "Inconclusive",
)
_ALGORITHM_DEFINITIONS = {
    "kernel": Paragraph(
        "One step of an MCMC sampler. It must leave the posterior invariant: if its input follows "
        "the posterior, so does its output. The step's random numbers are recorded and replayed, "
        "which gives the exact density of each update. A Gibbs update must draw from the "
        "distribution of its variable given all others, and a Metropolis-Hastings update must "
        "satisfy detailed balance. A pass does not mean that the chain mixes quickly.",
        "Kernel",
    ),
    "variational": Paragraph(
        "The posterior is approximated by a product q of independent factors. Given the others, "
        "the best factor has log q(θ) = E[log p(θ, y)] + constant, where the expectation is over "
        "the other factors. Each update is compared with that expectation in several sweeps. A "
        "pass means that the updates are correct, not that q is close to the posterior.",
        "Variational update",
    ),
}
_REFERENCE_DEFINITIONS = {
    "closed form": Paragraph(
        "The posterior was not given as a distribution, so conjucheck identified it from the "
        "model's density, and confirmed it with the density identity.",
        "Closed form",
    ),
    "quadrature": Paragraph(
        "No closed form was found, so the posterior was integrated numerically on a grid. The "
        '"exact" values come from that grid.',
        "Quadrature",
    ),
    "enumeration": Paragraph(
        'The parameters are discrete, so the "exact" values come from evaluating '
        "the posterior at each of their values.",
        "Enumeration",
    ),
    "score identities": Paragraph(
        "The posterior has no closed form and could not be integrated, so its moments are unknown. "
        "Under the posterior, certain functions of the gradient of the log density average to "
        "zero, and the draws are tested for that. These tests detect an error in location, spread "
        "or shape, but not in the weights of separated modes.",
        "Score identities",
    ),
}
_DRAWS_CHECK = "comparison of draws"


class _Topic(NamedTuple):
    check_prefix: str
    subject: str  # what the check tests; empty for a check that only supports another
    definitions: tuple[Paragraph, ...] = ()


_TOPICS = (
    _Topic(IDENTITY_CHECK, "posterior", (_IDENTITY,)),
    _Topic("normalisation", "posterior"),
    _Topic("generated inputs", "formulas", (_GENERATED_INPUTS,)),
    _Topic(CONDITIONAL_CHECK_PREFIX, "full conditionals", (_CONDITIONAL, _IDENTITY)),
    _Topic("update of ", "updates"),
    _Topic("statistical test", "updates", (_STATISTICAL_TEST,)),
    _Topic("marginal of ", "marginals", (_MARGINAL,)),
    _Topic(PREDICTIVE_CHECK_PREFIX, "predictive", (_PREDICTIVE,)),
    _Topic("derived predictive of ", "predictive", (_PREDICTIVE,)),
    _Topic("log evidence", "log evidence"),
    _Topic("ELBO", "ELBO", (_ELBO,)),
    _Topic("KL divergence", "", (_ELBO, _KL_DIVERGENCE)),
    _Topic("reference", ""),
    _Topic(DIAGNOSTICS_CHECK, "", (_DIAGNOSTICS,)),
    _Topic(_DRAWS_CHECK, "draws"),
    _Topic("fits", ""),
    _Topic("uniformity of ranks", "calibration", (_CALIBRATION,)),
)


def _find_topic(check: Check) -> _Topic:
    matches = (topic for topic in _TOPICS if check.name.startswith(topic.check_prefix))
    return next(matches, _Topic(check.name, check.name))


def _list_topics(result: ResultRecord) -> list[_Topic]:
    return [_find_topic(check) for check in result.checks if check.status != "skipped"]


def describe_subjects(result: ResultRecord) -> str:
    """Return a short list of what was tested, such as "posterior, predictive, draws"."""
    subjects = dict.fromkeys(topic.subject for topic in _list_topics(result))
    prefix = f"{result.description.algorithm} " if result.description.algorithm else ""
    suffix = f" (by {result.reference})" if result.reference else ""
    return prefix + ", ".join(filter(None, subjects)) + suffix


def _generate_method_definitions(result: ResultRecord) -> Iterator[Paragraph]:
    if result.description.algorithm:
        yield _ALGORITHM_DEFINITIONS[result.description.algorithm]
    if result.reference:
        yield _REFERENCE_DEFINITIONS[result.reference]
    if result.reference == "closed form":
        yield _IDENTITY
    for topic in _list_topics(result):
        yield from topic.definitions


def _explain_threshold(result: ResultRecord) -> Paragraph:
    text = (
        "z is the difference between a statistic of the draws and its expected value, in Monte "
        "Carlo standard errors. The threshold allows for the number of tests."
    )
    rate = f"{result.false_alarm:g}"
    # Only a sampler that can be run again has a seed.
    if result.attempts[-1].seed is None:
        text += f" Correct draws exceed it with probability at most {rate}, the false-alarm rate."
    else:
        text += (
            " A run is first screened at a low threshold, which 1% of correct runs exceed. That "
            "only causes a longer run on new draws, which is tested at a higher threshold. Only "
            f"that test can fail, so the false-alarm rate of the whole check is at most {rate}."
        )
    return Paragraph(text, "z and the threshold")


def list_definitions(result: ResultRecord) -> list[Paragraph]:
    definitions = [*_generate_method_definitions(result)]
    if result.false_alarm and result.attempts and result.attempts[-1].threshold_z:
        definitions.append(_explain_threshold(result))
    definitions += [_RESOLUTION] * bool(result.resolution or result.identity_resolution)
    has_evidence_check = any(topic.subject == "log evidence" for topic in _list_topics(result))
    definitions += [_EVIDENCE] * (result.log_evidence is not None or has_evidence_check)
    definitions += [_INCONCLUSIVE] * (result.verdict == "inconclusive")
    return list(dict.fromkeys(definitions))


def list_overview_definitions(results: Sequence[ResultRecord]) -> list[Paragraph]:
    definitions = [item for result in results for item in _generate_method_definitions(result)]
    definitions += [_RESOLUTION] * any(result.resolution for result in results)
    definitions += [_INCONCLUSIVE] * any(result.verdict == "inconclusive" for result in results)
    return list(dict.fromkeys(definitions))
