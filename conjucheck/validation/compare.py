"""`compare` and `assert_matches`: test draws from any sampler against a distribution or a model."""

import os
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from conjucheck.backends.conversion import find_backend
from conjucheck.draws import Draws
from conjucheck.errors import InputError
from conjucheck.result import Result
from conjucheck.validation import result_builder
from conjucheck.validation.assertions import assert_passes, assertion_listeners
from conjucheck.validation.claims.claim import EntryLabels, parse_claim, validate_labels
from conjucheck.validation.claims.scipy_adapter import NoScoresError
from conjucheck.validation.comparison.claim_distribution import ClaimDistribution
from conjucheck.validation.comparison.evaluation import DrawEvaluation, evaluate_draws
from conjucheck.validation.comparison.sequential_test import (
    compare_fixed_draws,
    run_sequential_test,
)
from conjucheck.validation.coverage import Requirement, finalise_result
from conjucheck.validation.draw_sources.claimed_draws import read_claimed_draws
from conjucheck.validation.draw_sources.user_samplers import create_sampler
from conjucheck.validation.entry_labels import add_label_axes, complete_labels
from conjucheck.validation.options import DetectOption, parse_comparison_options
from conjucheck.validation.references import Reference
from conjucheck.validation.references.comparison import compare_with_reference

type ExactSource = Mapping[Any, Any] | Reference | str | os.PathLike[str]
_REQUIREMENTS = [Requirement("The draws", (result_builder.DRAWS_CHECK,))]


def compare(
    draws: Any,
    exact: ExactSource | None = None,
    *,
    model: Any = None,
    false_alarm: float | None = None,
    detect: DetectOption = None,
    labels: EntryLabels | None = None,
    seed: int | None = None,
    name: str = "compare",
) -> Result:
    """Test draws against their exact distribution, a stored reference, or a model alone.

    Parameters
    ----------
    draws : dict, DataTree, DataFrame, path or callable
        A dict of arrays with axes (chain, draw, ...), a sampler's output object, or a file. It
        can also be a function of (number of draws, seed), which allows a disagreement to be
        confirmed on new draws.
    exact : dict, Reference or path, optional
        The exact distribution, in the form of `check`'s `posterior`, or a `Reference` or its path.
    model : pymc.Model, FunctionModel or NumPyroModel, optional
        With `exact`, the density identity decides whether `exact` or the draws are wrong. Without
        it, the draws are tested against the model's closed form if it has one, or else by
        quadrature or score identities; `result.reference` says which.
    false_alarm : float, optional
        The probability that correct draws fail. The default is 1e-3, or 1e-6 for a function.
    detect : float or (float, float), optional
        The resolution that a pass requires, as a fraction or a pair (mean, sd).
    labels : dict, optional
        Names for the entries of a variable, which replace those from its coords or indices.
    seed : int, optional
        The random seed. The default is 0 for fixed draws, and a generated seed for a function.
    name : str, default "compare"
        The name of the result.

    Returns
    -------
    Result
        The verdict, and the resolution of a pass.

    Examples
    --------
    >>> import conjucheck as cc
    >>> import numpy as np
    >>> draws = {"rate": np.random.default_rng(0).gamma(5, 1 / 5, (4, 1000))}
    >>> cc.compare(draws, {"rate": cc.Gamma(shape=5, rate=5)}).verdict
    'pass'
    >>> cc.compare(draws, {"rate": cc.Gamma(shape=5, rate=4)}).verdict
    'fail'
    """
    keywords: dict[str, Any] = {"false_alarm": false_alarm, "detect": detect}
    # Fixed draws get a fixed seed, so that the same draws always get the same verdict.
    keywords["seed"] = 0 if seed is None and not callable(draws) else seed
    if isinstance(exact, Reference | str | os.PathLike):
        if model is not None or labels is not None:
            raise InputError("`model` and `labels` must be None when `exact` is a `Reference`.")
        reference = exact if isinstance(exact, Reference) else Reference.load(exact)
        options = parse_comparison_options(**keywords)
        result = compare_with_reference(draws, reference, options, name)
        return finalise_result(result, "statistical", _REQUIREMENTS, options.detect)
    if draws is None or (exact is None and model is None):
        missing_name = "`draws`" if draws is None else "`exact` or `model`"
        raise InputError(f"`compare` requires {missing_name}; got None.")
    if model is not None:
        from conjucheck.validation.check import check

        return check(model, exact, draws_from=draws, labels=labels, name=name, **keywords)
    assert exact is not None
    if find_backend(exact) is not None:
        raise InputError("`exact` must be a distribution; pass a model as `model=`.")
    options = parse_comparison_options(**keywords)
    claim = parse_claim(exact)
    validate_labels(labels, claim.shapes)
    distribution = ClaimDistribution(claim, claim.get_entry_names(labels))

    def evaluate_named_draws(run: Draws, rng: np.random.Generator) -> DrawEvaluation:
        names = claim.get_entry_names(complete_labels(labels, run))
        named = distribution if names == distribution.names else ClaimDistribution(claim, names)
        return evaluate_draws(named, add_label_axes(run, labels), rng)

    try:
        if callable(draws):
            sampler = create_sampler(draws, partial(read_claimed_draws, reference=distribution))
            outcome = run_sequential_test(
                sampler, evaluate_named_draws, options, distribution.claim.size
            )
        else:
            outcome = compare_fixed_draws(
                read_claimed_draws(draws, distribution), evaluate_named_draws, options
            )
    except NoScoresError as error:
        raise InputError(f"Draws cannot be tested against {error}, which gives no CDF.") from None
    empty_result = Result(
        name, None, None, "", provenance=result_builder.build_provenance(options.seed)
    )
    result = result_builder.add_comparison(empty_result, outcome, None)
    return finalise_result(result, "statistical", _REQUIREMENTS, options.detect)


def assert_matches(
    draws: Any,
    exact: ExactSource | None = None,
    *,
    model: Any = None,
    false_alarm: float | None = None,
    detect: DetectOption = None,
    labels: EntryLabels | None = None,
    seed: int | None = None,
    name: str = "compare",
) -> Result:
    """Run `compare`, and assert that its verdict is pass.

    Parameters
    ----------
    draws, exact, model, false_alarm, detect, labels, name
        As for `compare`.
    seed : int, optional
        As for `compare`, except that under pytest a function of (number of draws, seed) gets the
        seed of the running test.

    Returns
    -------
    Result
        The passing result.

    Raises
    ------
    MismatchError
        If the verdict is fail or inconclusive.

    Examples
    --------
    >>> import conjucheck as cc
    >>> import numpy as np
    >>> def sample_rate(draw_count, seed):
    ...     return {"rate": np.random.default_rng(seed).gamma(5, 1 / 5, (4, draw_count))}
    >>> cc.assert_matches(sample_rate, {"rate": cc.Gamma(shape=5, rate=5)}, seed=1).verdict
    'pass'
    """
    __tracebackhide__ = True
    if assertion_listeners and callable(draws) and seed is None:
        seed = assertion_listeners[-1].generate_seed()
    keywords: dict[str, Any] = {"false_alarm": false_alarm, "detect": detect, "labels": labels}
    return assert_passes(compare(draws, exact, model=model, seed=seed, name=name, **keywords))
