"""`check`: test a derivation against its model, and then a sampler against both."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from conjucheck.backends.conversion import convert_model
from conjucheck.errors import InputError
from conjucheck.random_streams import Stream, create_generator
from conjucheck.result import Description, Result
from conjucheck.validation import result_builder
from conjucheck.validation.claims.claim import EntryLabels, validate_labels
from conjucheck.validation.claims.log_density import parse_log_density_claim
from conjucheck.validation.claims.partial import Estimate
from conjucheck.validation.coverage import finalise_result
from conjucheck.validation.derivations.claim_set import ClaimSet
from conjucheck.validation.derivations.predictive_density import UpdateFunction
from conjucheck.validation.draw_comparison import (
    AUTO_SAMPLER,
    DrawRequest,
    add_draw_comparison,
    add_model_comparison,
)
from conjucheck.validation.entry_labels import ModelLabels
from conjucheck.validation.formula_check import check_claims, has_formulas
from conjucheck.validation.options import DetectOption, parse_comparison_options
from conjucheck.validation.partial_claims.normalisation import add_normalisation_check
from conjucheck.validation.partial_claims.stage import PartialClaims, add_partial_checks
from conjucheck.validation.predictions.stage import Predictions


def check(
    model: Any,
    posterior: Any = None,
    *,
    marginals: Any = None,
    predictive: Any = None,
    new_data: Any = None,
    updated: UpdateFunction | None = None,
    log_evidence: float | str | Estimate | None = None,
    sampler: str | Callable[..., Any] | None = AUTO_SAMPLER,
    draws_from: Any = None,
    chains: int = 4,
    draws: int | None = None,
    tune: int | None = None,
    seed: int | None = None,
    false_alarm: float | None = None,
    detect: DetectOption = None,
    labels: EntryLabels | None = None,
    name: str = "check",
) -> Result:
    """Check a closed-form posterior q against its model, and then a sampler against both.

    The density identity, that log p(theta, y) - log q(theta) is constant, decides whether the
    derivation is correct. If it is, the sampler's draws are tested against q.

    Parameters
    ----------
    model : pymc.Model, FunctionModel or NumPyroModel
        The model, with its observed data.
    posterior : dict, callable or LogDensity, optional
        A dict that maps each variable name to a distribution, or to a function of other
        variables that returns one. A tuple of names maps to a joint distribution. Alternatively,
        a log density function whose arguments are named after the variables. A dict's values may
        all be formulas, such as "Gamma(shape=a + len(y), rate=b + sum(y))" or SymPy expressions,
        which are checked at generated inputs too. With no claim at all, the sampler is tested
        against the model. With only `marginals` or `log_evidence`, no sampler runs by default.
    marginals : dict, optional
        A distribution or `Moments` for each variable, or for entries such as "x[3]".
    predictive : dict, distribution or callable, optional
        The distribution or log density of a future observation, by observed variable.
    new_data : dict or pymc.Model, optional
        The inputs of the future observation: new values for `pm.Data`, or the same model built
        on the new inputs. Without `predictive`, the predictive at these inputs is derived.
    updated : callable, optional
        A function from a future observation to the posterior after that observation.
    log_evidence : float or Estimate, optional
        The claimed log marginal likelihood, or a Monte Carlo estimate of it.
    sampler : str, callable or None, default "auto"
        A sampler name, a function from the model to draws, or None to test the identity only.
        "auto" runs the default NUTS sampler if it applies to the model.
    draws_from : optional
        Draws to test instead of running a sampler, in any form that `compare` accepts.
    chains : int, default 4
        The number of chains.
    draws : int, optional
        The number of draws in each chain. The default is enough to detect an error of 0.05 sd
        in a mean and of 5% in an sd.
    tune : int, optional
        The number of warm-up iterations in each chain. The default is 1,000.
    seed : int, optional
        The random seed. By default one is generated and stored in `result.provenance.seed`.
    false_alarm : float, optional
        The probability that correct draws fail. The default is 1e-6 for a sampler, and 1e-3 for
        fixed draws.
    detect : float or (float, float), optional
        The resolution that a pass requires, as a fraction or a pair (mean, sd).
    labels : dict, optional
        Names for the entries of a variable, which replace those from its coords or indices.
    name : str, default "check"
        The name of the result.

    Returns
    -------
    Result
        The verdict, the blame for a failure, and the resolution of a pass.

    Raises
    ------
    InputError
        If the model, a claim or an option is invalid.

    Examples
    --------
    >>> import conjucheck as cc
    >>> import pymc as pm
    >>> with pm.Model() as model:
    ...     rate = pm.Gamma("rate", alpha=2, beta=1)
    ...     wait = pm.Exponential("wait", lam=rate, observed=[0.5, 1.5, 2.0])
    >>> cc.check(model, {"rate": cc.Gamma(shape=5, rate=5)}, sampler=None).verdict
    'pass'
    >>> cc.check(model, {"rate": cc.Gamma(shape=4, rate=5)}, sampler=None).blame
    'derivation'
    """
    options = parse_comparison_options(seed, chains, draws, tune, false_alarm, detect)
    request = DrawRequest(sampler, draws_from, options)
    backend = convert_model(model)
    validate_labels(
        labels, [*backend.free_names, *backend.deterministic_names, *backend.observed_names]
    )
    predictions = Predictions(backend, new_data, labels, options.seed)
    labels = ModelLabels(backend, labels)
    # Without `predictive`, it is derived at `new_data`; so is the posterior, if it is absent too.
    is_identified = posterior is None and predictive is None and new_data is not None
    posterior = predictions.identify_posterior() if is_identified else posterior
    new_data = None if predictive is None else new_data
    # The identity's constant tests an exact log evidence; any other is a partial claim.
    variable_names = [*backend.free_names, *backend.deterministic_names]
    is_log_density = not has_formulas(posterior) and parse_log_density_claim(
        posterior, variable_names
    )
    is_partial_evidence = posterior is None or is_log_density or isinstance(log_evidence, Estimate)
    exact_evidence: Any = None if is_partial_evidence else log_evidence
    claims = ClaimSet(posterior, predictive, new_data, updated, exact_evidence, labels)
    has_partial_claims = marginals is not None or log_evidence is not None
    if posterior is None and not has_partial_claims and sampler is None and draws_from is None:
        raise InputError(
            "There is nothing to check: pass `posterior`, a `sampler` or `draws_from`."
        )
    partial_claims = PartialClaims(
        backend, marginals, log_evidence if is_partial_evidence else None, labels
    )
    rng = create_generator(options.seed, Stream.IDENTITY)

    transform_errors = backend.find_transform_errors(rng)
    description = Description(model=backend.describe_variables())
    if transform_errors:
        result = result_builder.build_transform_failure(name, options.seed, transform_errors)
        return finalise_result(replace(result, description=description), "exact", [])

    requirements, outcome = partial_claims.requirements, None
    if posterior is None:
        provenance = result_builder.build_provenance(options.seed)
        result = Result(name, "pass", None, "", provenance=provenance)
        if has_partial_claims:
            result = add_partial_checks(None, partial_claims, None, options, name)
        result = replace(result, description=description)
        if result.verdict == "pass" and (request.is_explicit or not has_partial_claims):
            result = add_model_comparison(result, backend, request, labels)
            requirements += [request.requirement]
    else:
        outcome, result = check_claims(backend, claims, rng, name, options.seed)
        result = replace(result, reference="closed form") if is_identified else result
        result = add_normalisation_check(result, backend, outcome.posterior, rng)
        result = predictions.add_predictives(result, outcome)
        result = add_partial_checks(result, partial_claims, outcome.posterior, options, name)
        result = add_draw_comparison(
            replace(result, description=description), backend, outcome, request
        )
        requirements += [*outcome.requirements, *request.requirements]
    result = predictions.add_report_data(result, outcome)
    method = "statistical" if result.attempts else result.method or "exact"
    return finalise_result(result, method, requirements, options.detect)
