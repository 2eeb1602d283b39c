"""Factories for synthetic results, one for each kind of result that reports must support."""

from dataclasses import fields, is_dataclass, replace
from itertools import combinations

import numpy as np

from conjucheck import result_records as records
from conjucheck.draws import Draws
from conjucheck.result import (
    Check,
    ComparisonRow,
    Correction,
    Description,
    Parameter,
    PlotData,
    Result,
)

INJECTION_PAYLOAD = (
    "<script>alert(1)</script> \"'><img src=x onerror=alert(2)> $\\frac{$ [link](http://a.test) "
    "*bold* _it_ `code` ``` | {{ 7 * 7 }} &amp; \x1b[2J\u202e\n# 日本"
)


def to_series(values):
    return tuple(np.asarray(values, dtype=float).tolist())


def make_sampled_result(parameter_count=2, *, names=None, case="synthetic"):
    """Return a passing result for standard normal draws, with data for every table and plot."""
    rng = np.random.default_rng(1)
    names = names or [f"w[{i}]" for i in range(parameter_count)]
    draws = rng.standard_normal((4, 100, len(names)))
    pooled_draws = draws.reshape(400, -1)
    cov = np.atleast_2d(np.cov(pooled_draws.T))
    grid = np.linspace(-4, 4, 21)
    density = np.exp(-(grid**2) / 2) / np.sqrt(2 * np.pi)

    def make_row(kind, name, exact, estimate, detail=""):
        z = float(estimate - exact) / 0.05
        return ComparisonRow(kind, name, exact, float(estimate), 0.05, z, "agrees", detail)

    def make_marginal(name, values):
        heights, edges = np.histogram(values, 15, density=True)
        return records.Marginal(
            name, to_series(grid), to_series(density), to_series(edges), to_series(heights)
        )

    columns = dict(zip(names, pooled_draws.T, strict=True))
    rows = [make_row("mean", name, 0.0, x.mean()) for name, x in columns.items()]
    rows += [make_row("sd", name, 1.0, x.std()) for name, x in columns.items()]
    rows += [make_row("quantile", name, 0.0, np.median(x), "50%") for name, x in columns.items()]
    rows += [make_row("test", names[0], 0.0, 0.01, "spread")]
    rows += [
        make_row("covariance", f"{names[i]}, {names[j]}", 0.0, cov[i, j])
        for i, j in combinations(range(len(names)), 2)
    ]
    diverging = np.zeros((4, 100))
    diverging[1, 50] = 1
    energy = rng.gamma(2, size=(4, 100))
    exhibits = PlotData(
        marginals=tuple(make_marginal(name, x) for name, x in columns.items()),
        contours=(
            records.Contour(
                (names[0], names[1]),
                to_series(grid),
                to_series(grid),
                tuple(map(to_series, np.outer(density, density))),
                ((0.5, 0.0796), (0.9, 0.0159)),
            ),
        ),
        covariances=records.Covariances(
            tuple(names), tuple(map(to_series, np.eye(len(names)))), tuple(map(to_series, cov))
        ),
        trace=records.Trace(
            {name: tuple(map(to_series, draws[..., i])) for i, name in enumerate(names[:6])},
            {
                "energy": tuple(map(to_series, energy)),
                "diverging": tuple(map(to_series, diverging)),
            },
            thinning=5,
        ),
        band=records.PredictiveBand(
            names[0],
            names[1],
            (0.0, 1.0),
            (0.5, 0.7),
            to_series(grid),
            to_series(grid),
            ((0.9, to_series(grid - 1.6), to_series(grid + 1.6)),),
            {"y at 2": 2.0},
        ),
    )
    return Result(
        case,
        "pass",
        None,
        "The closed form, the model and the draws agree.",
        family="normal",
        log_evidence=-3.25,
        resolution=records.Resolution(0.04, 3.5),
        identity_resolution=records.Resolution(1e-9, 1e-7),
        false_alarm=1e-6,
        checks=(Check("identity", "pass", "The ratio is constant.", 1e-15, 1e-12),),
        parameters=tuple(
            Parameter(name, 0.0, 1.0, float(x.mean()), float(x.std()), 0.05, 1.001, 400.0, 380.0)
            for name, x in columns.items()
        ),
        rows=tuple(rows),
        intervals=(
            records.Interval(
                "predictive", "y at 2", 0.9, (0.4, 3.6), 0.9, (0.45, 3.7), 0.91, 0.01, "agrees"
            ),
        ),
        attempts=(
            records.Attempt(
                *("nutpie", "first run", "agreed", 4, 500, 7, 300, 0.8, False, 0.5, 1.001, 400.0),
                *(380.0, 1, 3, 0, 1.1, 2.0, 4.5),
            ),
        ),
        description=Description(
            "A normal mean",
            "Standard normals.",
            (records.Formula("Posterior", r"w \sim \mathcal{N}(m, S) \qquad S^{-1} = \alpha I"),),
            "A textbook",
            ("w ~ Normal(0, 1)",),
            ("w: Normal(mean 0, sd 1)",),
            ("Nothing was left out.",),
        ),
        exhibits=exhibits,
        provenance=records.Provenance(7, "conjucheck run synthetic --seed 7", {"pymc": "5.28"}),
        draws=Draws({"w": draws}, {"energy": energy, "diverging": diverging.astype(bool)}),
    )


def make_minimal_result(verdict="pass", case="bare", blame=None):
    return Result(case, verdict, blame, "Only a message.")


def make_derivation_failure():
    claimed = records.MarginalSummary(4.4, 0.94, (2.8, 6.4))
    implied = records.MarginalSummary(0.29, 0.12)
    return Result(
        "mismatch",
        "fail",
        "derivation",
        "The closed form is not this model's posterior.",
        advice=("Correct the update.",),
        checks=(
            Check("identity", "fail", "The log ratio varies by 3."),
            Check("draws", "skipped", "There is no exact posterior to compare with."),
        ),
        corrections=(
            Correction(
                *("rate", "Gamma(shape 22, rate 5)", "Gamma(shape 6, rate 21)", ("swapped",)),
                marginals=(records.MarginalPair("rate", claimed, implied),),
            ),
            Correction("mu", "Normal(mean 0, sd 1)", None),
        ),
        counterexample={"y": "[2.0]"},
    )


def make_exact_only_result():
    sampled_result = make_sampled_result()
    return replace(
        make_minimal_result(None, "exact"),
        parameters=(Parameter("far", 100000000.25, 0.001), Parameter("heavy", 2.0, None)),
        intervals=(records.Interval("posterior", "heavy", 0.9, (1e-9, 7.5), 0.9),),
        exhibits=PlotData(
            marginals=(records.Marginal("heavy", (0.0, 1.0), (1.0, 0.5)),),
            contours=sampled_result.exhibits.contours,
            covariances=replace(sampled_result.exhibits.covariances, sampled=()),
        ),
    )


def make_calibration_result():
    grid = np.linspace(0, 1, 11)
    curve = records.RankEcdf("mu", *map(to_series, (grid, grid**2, grid - 0.1, grid + 0.1)))
    return replace(
        make_minimal_result("fail", "ranks", "sampler"), exhibits=PlotData(rank_ecdfs=(curve,))
    )


def make_constant_chain_result():
    """Return a result with one constant chain, which supports no rank or energy plot."""
    constant = ((1.0,) * 20,)
    trace = records.Trace({"mu": constant}, {"energy": constant}, 1)
    return replace(make_minimal_result("inconclusive", "constant"), exhibits=PlotData(trace=trace))


def inject_markup(value):
    """Return a copy of `value` with INJECTION_PAYLOAD prepended to each user-controlled string."""
    internal_fields = {"verdict", "blame", "status", "kind", "tex", "stats", "draws"}
    if is_dataclass(value):
        names = {field.name for field in fields(value)} - internal_fields
        return replace(value, **{name: inject_markup(getattr(value, name)) for name in names})
    if isinstance(value, tuple):
        return tuple(map(inject_markup, value))
    if isinstance(value, dict):
        return {inject_markup(key): inject_markup(item) for key, item in value.items()}
    return INJECTION_PAYLOAD + value if isinstance(value, str) else value


RESULT_FACTORIES = (
    make_sampled_result,
    make_minimal_result,
    make_derivation_failure,
    make_exact_only_result,
    make_calibration_result,
    make_constant_chain_result,
)
