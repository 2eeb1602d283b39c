"""`fit` from Python and from the command line."""

import json
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest

import conjucheck as cc
from conjucheck.catalogue import FAMILIES
from conjucheck.cli import main

EXAMPLES_DIRECTORY = Path(__file__).parents[2] / "examples"
DATA_FILE, PREDICTION_FILE = (
    EXAMPLES_DIRECTORY / "seedlings.csv",
    EXAMPLES_DIRECTORY / "new_trays.csv",
)
FORMULA = "height ~ water + C(soil)"


def fit_exactly(formula=FORMULA, data=DATA_FILE, **options):
    return cc.fit(data, formula, exact_only=True, **options)


def get_intervals(result, kind):
    return [
        interval.exact
        for interval in result.intervals
        if interval.kind == kind and interval.level == 0.95
    ]


@pytest.mark.parametrize(
    "formula", [FORMULA, "height ~ center(water) * soil", "np.log(height) ~ 0 + I(water**2)"]
)
def test_default_prior_matches_ordinary_least_squares(formula):
    statsmodels = pytest.importorskip("statsmodels.formula.api")
    ols_fit = statsmodels.ols(formula, pd.read_csv(DATA_FILE)).fit()
    result = fit_exactly(formula, predict=PREDICTION_FILE)
    *terms, sigma = result.parameters
    term_names = [parameter.name for parameter in terms]
    assert sigma.name == "sigma"
    np.testing.assert_allclose(
        [term.exact_mean for term in terms], ols_fit.params[term_names], rtol=1e-10
    )
    np.testing.assert_allclose(
        get_intervals(result, "posterior")[:-1], ols_fit.conf_int().loc[term_names]
    )
    expected = ols_fit.get_prediction(pd.read_csv(PREDICTION_FILE)).conf_int(obs=True)
    np.testing.assert_allclose(get_intervals(result, "predictive"), expected)


def test_default_prior_is_reported_and_scale_invariant():
    frame = pd.read_csv(DATA_FILE)
    result = fit_exactly("height ~ water")
    rescaled_result = fit_exactly(
        "height ~ water", frame.assign(height=frame.height * 1e6, water=frame.water / 1e3)
    )
    ratios = np.divide(
        get_intervals(rescaled_result, "posterior"), get_intervals(result, "posterior")
    )
    np.testing.assert_allclose(ratios, [[1e6] * 2, [1e9] * 2, [1e6] * 2])
    assert any(
        "The default prior is the reference prior" in note for note in result.description.notes
    )


def test_fit_command_checks_nuts_and_writes_report(tmp_path, capfd):
    arguments = [
        str(DATA_FILE),
        "--formula",
        FORMULA,
        "--predict",
        str(PREDICTION_FILE),
        "--seed",
        "1",
    ]
    assert main(["fit", *arguments, "--json", "--out", str(tmp_path)]) == 0
    [result] = json.loads(capfd.readouterr().out)["results"]
    assert result["verdict"] == "pass"
    names = [parameter["name"] for parameter in result["parameters"]]
    assert names == ["Intercept", "water", "C(soil)[T.loam]", "C(soil)[T.sand]", "sigma"]
    assert "height(row 4: water=15; soil=sand)" in (tmp_path / "fit-seedlings.html").read_text()


@pytest.mark.parametrize(
    ("keyword", "value"),
    [("draws_from", {"sigma": np.ones((4, 100))}), ("sampler", "pymc"), ("detect", 0.1)],
)
def test_exact_only_rejects_comparison_options(keyword, value):
    with pytest.raises(cc.InputError, match=f"runs no check, so `{keyword}` would not be tested"):
        fit_exactly(**{keyword: value})


def test_exact_only_imports_no_pymc_and_gives_no_verdict(tmp_path):
    script = (
        "import sys; from conjucheck.cli import main; code = main(sys.argv[1:]);"
        "assert not {'pymc', 'pytensor', 'nutpie'} & set(sys.modules); sys.exit(code)"
    )
    arguments = [
        "fit",
        DATA_FILE,
        "--formula",
        FORMULA,
        "--exact-only",
        "--json",
        "--out",
        tmp_path,
    ]
    process = subprocess.run(
        [sys.executable, "-c", script, *arguments], capture_output=True, check=True
    )
    assert json.loads(process.stdout)["results"][0]["verdict"] is None


PROPER_PRIOR = "cov=50, shape=2, scale=3"
HIERARCHY_OPTIONS = {
    "prior": "mean=10, sd=8, between_sd=3",
    "known": "noise_sd=4",
    "predict": PREDICTION_FILE,
}
PREDICTION_FRAME = pd.DataFrame({"sown": [10, 30]})
# The formula and the options that fit each family to the example file.
FIT_ARGUMENTS = {
    "beta-bernoulli": ("I(height > 15) ~ 1", {}),
    "beta-binomial": ("sprouted ~ 1", {"columns": "trials=sown", "predict": PREDICTION_FRAME}),
    "beta-negative-binomial": ("sprouted ~ 1", {"known": "successes=3"}),
    "beta-geometric": ("sprouted ~ 1", {"prior": "alpha=2, beta=3"}),
    "beta-binomial-hypergeometric": (
        "sprouted ~ 1",
        {"columns": {"trials": "sown"}, "prior": {"trials": 1000}},
    ),
    "dirichlet-categorical": ("soil ~ 1", {}),
    "dirichlet-multinomial": ("sprouted + I(sown - sprouted) ~ 1", {}),
    "dirichlet-markov": ("soil ~ 1", {"prior": "alpha=2"}),
    "gamma-poisson": ("sprouted ~ 1", {"columns": "exposure=sown", "predict": PREDICTION_FRAME}),
    "gamma-exponential": ("height ~ 1", {}),
    "gamma-gamma": ("height ~ 1", {"known": "shape=9"}),
    "gamma-inverse-gamma": ("height ~ 1", {"known": "shape=9"}),
    "gamma-pareto": ("height ~ 1", {"known": "minimum=5"}),
    "gamma-normal-precision": ("height ~ 1", {"known": "mean=15"}),
    "inverse-gamma-normal-variance": ("height ~ 1", {"known": "mean=15"}),
    "inverse-gamma-weibull": ("height ~ 1", {"known": "shape=3"}),
    "pareto-uniform": ("water ~ 1", {}),
    "normal-mean": ("height ~ 1", {"known": "sd=5", "prior": "mean=10, sd=3"}),
    "multivariate-normal-mean": ("height + water ~ 1", {"known": "cov=[20, 9]"}),
    "normal-inverse-gamma": ("height ~ 1", {}),
    "normal-gamma": ("height ~ 1", {}),
    "normal-inverse-gamma-log-normal": ("height ~ 1", {}),
    "von-mises-direction": ("I(water / 6) ~ 1", {"known": "concentration=2"}),
    "wishart-precision": ("height + water ~ 1", {"known": "mean=[15, 7]"}),
    "inverse-wishart-covariance": ("height + water ~ 1", {"known": "mean=[15, 7]"}),
    "normal-inverse-wishart": ("height + water ~ 1", {"prior": "mean=0, kappa=0.1, df=4, scale=5"}),
    "regression-known-noise": (FORMULA, {"prior": "cov=50", "known": "noise_precision=0.5"}),
    "regression-weighted": (
        FORMULA,
        {"prior": "cov=50", "known": "noise_precision=0.03", "columns": "weights=sown"},
    ),
    "regression-unknown-noise": (FORMULA, {"prior": PROPER_PRIOR}),
    "regression-g-prior": (FORMULA, {}),
    "regression-reference": (FORMULA, {"columns": "weights=sown"}),
    "regression-flat": ("height ~ water", {}),
    "regression-several-outputs": ("height + sown ~ water", {"prior": "cov=50, df=4, scale=5"}),
    "gaussian-process": (
        "height ~ water",
        {"prior": "kernel=matern-1/2, amplitude=9, length_scale=20", "known": "noise_sd=2"},
    ),
    "hierarchical-centred": ("height ~ soil", HIERARCHY_OPTIONS),
    "hierarchical-non-centred": ("height ~ C(soil)", HIERARCHY_OPTIONS),
    "state-space": (
        "height ~ 1",
        {
            "prior": "mean=10, cov=50, transition=1, process_cov=1",
            "known": "observation=1, noise_cov=16",
        },
    ),
}


def test_fit_arguments_cover_all_families_except_correlated_noise():
    assert {family.name for family in FAMILIES} - set(FIT_ARGUMENTS) == {
        "regression-correlated-noise"
    }


@pytest.mark.parametrize("family", FIT_ARGUMENTS)
def test_family_fit_returns_finite_means(family):
    formula, options = FIT_ARGUMENTS[family]
    result = fit_exactly(formula, family=family, **options)
    assert result.family == family
    assert all(np.isfinite(parameter.exact_mean) for parameter in result.parameters)


@pytest.mark.parametrize("family", FIT_ARGUMENTS)
def test_family_fit_passes_density_identity(family):
    formula, options = FIT_ARGUMENTS[family]
    result = cc.fit(DATA_FILE, formula, family=family, sampler=None, seed=1, **options)
    assert result.verdict == "pass", result.message


def test_trials_and_category_columns_determine_posterior():
    frame = pd.DataFrame({"n": [4, 6], "k": [1, 5], "colour": ["red", "blue"]})
    result = fit_exactly(
        "k ~ 1", frame, family="beta-binomial", columns="trials=n", prior="alpha=2"
    )
    assert result.parameters[0].exact_mean == pytest.approx(8 / 13)
    result = fit_exactly("colour ~ 1", frame.iloc[[0, 0, 1]], family="dirichlet-categorical")
    means = {parameter.name: parameter.exact_mean for parameter in result.parameters}
    assert means == pytest.approx({"p(blue)": 0.4, "p(red)": 0.6})


def build_id_frame(row_count):
    return pd.DataFrame({"y": np.sin(np.arange(row_count)), "id": np.arange(row_count)})


@pytest.mark.parametrize(
    ("call_fit", "message_pattern"),
    [
        (
            lambda: fit_exactly("height ~ sown + water + I(sown - 1)"),
            r"1\)' is collinear with 'Intercept', 'sown'",
        ),
        (lambda: fit_exactly("height ~ log(water - 3)"), r"is nan in row \d+ of"),
        (lambda: fit_exactly("height ~ water +"), "formula .* cannot be parsed"),
        (lambda: fit_exactly("height"), "must have the form"),
        (lambda: fit_exactly("soil ~ water"), "soil contains categories"),
        (lambda: fit_exactly(prior="vague"), "reference or flat"),
        (lambda: fit_exactly(prior="cov=1, shape=1"), "needs a value for scale"),
        (lambda: fit_exactly(prior="sd=1"), "got sd"),
        (lambda: fit_exactly(prior="cov=[1, 2], shape=1, scale=1"), r"shape \(4,\)"),
        (lambda: fit_exactly(prior="cov=big, shape=1, scale=1"), "cov must be real"),
        (lambda: fit_exactly(family="poisson"), "Did you mean gamma-poisson"),
        (lambda: fit_exactly(family="gamma-poisson"), "no predictors"),
        (
            lambda: fit_exactly("height ~ 1", family="gamma-poisson"),
            "integer-valued, but height in row 2 ",
        ),
        (lambda: fit_exactly("sown ~ 1", family="beta-binomial"), "needs a value for trials"),
        (
            lambda: fit_exactly(predict=pd.DataFrame({"water": [1], "soil": ["peat"]})),
            "soil = peat",
        ),
        (
            lambda: fit_exactly(predict=pd.DataFrame({"water": ["dry"], "soil": ["clay"]})),
            "numbers",
        ),
        (lambda: fit_exactly(predict=pd.DataFrame({"water": [1]})), "no column 'soil'"),
        (lambda: fit_exactly(draws="draws.csv"), "runs no check"),
        (lambda: fit_exactly(data=EXAMPLES_DIRECTORY / "absent.csv"), "is not a file"),
        (lambda: fit_exactly("y ~ C(id)", build_id_frame(100_000)), r"100,000 of them for C\(id\)"),
        (lambda: cc.fit(build_id_frame(2_000_000), "y ~ id"), "too many for NUTS.*--exact-only"),
        (
            lambda: fit_exactly("y ~ lag(y)", pd.DataFrame({"y": [1, 3, None, 2, 5, 4, 7]})),
            "sequence, but it has gaps",
        ),
    ],
)
def test_invalid_input_raises_input_error(call_fit, message_pattern):
    with pytest.raises(cc.InputError, match=message_pattern):
        call_fit()


@pytest.mark.parametrize(
    "call_entry_point",
    [
        lambda **options: cc.run("bishop-1", **options),
        lambda **options: cc.run_all("bishop-1", **options),
        lambda **options: cc.fit(DATA_FILE, FORMULA, **options),
    ],
    ids=["run", "run_all", "fit"],
)
def test_sampling_options_are_forwarded_to_check(call_entry_point, monkeypatch):
    check_problem = Mock()
    monkeypatch.setattr("conjucheck.catalogue.runner.check_problem", check_problem)
    options = dict(sampler="pymc", draws_from="draws.csv", chains=3, draws=70, tune=50, seed=9)
    options |= dict(false_alarm=0.02, detect=0.3)
    call_entry_point(**options)
    assert options.items() <= check_problem.call_args.kwargs.items()
