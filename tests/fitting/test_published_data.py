"""The `fit` command on published data sets."""

import json

import numpy as np
import pytest

from conjucheck.cli import main


@pytest.fixture
def run_fit(reference_data, tmp_path, capfd):
    def run_command(file_name, formula, *options, exit_code=0):
        output_options = ["--json", "--seed", "1", "--format", "none", "--out", str(tmp_path)]
        arguments = [
            "fit",
            str(reference_data / file_name),
            "--formula",
            formula,
            *options,
            *output_options,
        ]
        assert main(arguments) == exit_code
        output = capfd.readouterr()
        return json.loads(output.out)["results"][0] if output.out else output.err

    return run_command


@pytest.fixture
def certified_values(reference_data):
    return json.loads((reference_data / "nist/certified.json").read_text())


def build_polynomial_formula(degree):
    return "y ~ x" + "".join(f" + I(x**{power})" for power in range(2, degree + 1))


def get_coefficient_field(result, key):
    return np.array([parameter[key] for parameter in result["parameters"][:-1]])


@pytest.mark.parametrize(
    ("name", "formula", "digits"),
    [
        ("Norris", "y ~ x", 13.1),
        ("NoInt1", "y ~ x - 1", 13.7),
        ("Longley", "y ~ .", 13.6),
        ("Filip", build_polynomial_formula(10), 6.6),
        ("Wampler3", build_polynomial_formula(5), 14),
    ],
)
def test_nist_regression_matches_certified_values(run_fit, certified_values, name, formula, digits):
    expected = certified_values["linear"][name]
    result = run_fit(f"nist/{name}.csv", formula, "--exact-only")
    estimates, errors = (
        np.array(expected[key], float) for key in ("estimates", "standard_deviations")
    )
    np.testing.assert_allclose(
        get_coefficient_field(result, "exact_mean"), estimates, rtol=10.0**-digits
    )
    # A standard error is the scale of the Student-t, which is smaller than its sd.
    degrees_of_freedom = expected["n"] - len(estimates)
    scales = get_coefficient_field(result, "exact_sd") * np.sqrt(
        (degrees_of_freedom - 2) / degrees_of_freedom
    )
    np.testing.assert_allclose(scales, errors, rtol=10.0 ** (1 - digits))


def test_zero_residuals_require_proper_prior(run_fit):
    options = ("nist/Wampler1.csv", build_polynomial_formula(5), "--exact-only")
    assert "fits the data exactly" in run_fit(*options, exit_code=2)
    result = run_fit(*options, "--prior", "cov=1e20,shape=1,scale=1")
    np.testing.assert_allclose(get_coefficient_field(result, "exact_mean"), 1, rtol=1e-14)


# Rounding the values of NumAcc3 to float64 limits the accuracy of its sd to nine digits.
@pytest.mark.parametrize(("name", "rtol"), [("Michelso", 1e-13), ("NumAcc3", 1e-9)])
def test_nist_mean_and_sd_match_certified_values(run_fit, certified_values, name, rtol):
    expected = certified_values["univariate"][name]
    result, count = run_fit(f"nist/{name}.csv", "y ~ 1", "--exact-only"), expected["n"]
    assert get_coefficient_field(result, "exact_mean") == pytest.approx(
        float(expected["mean"]), rel=1e-15
    )
    sd = get_coefficient_field(result, "exact_sd") * np.sqrt(count * (count - 3) / (count - 1))
    np.testing.assert_allclose(sd, float(expected["standard_deviation"]), rtol=rtol)


@pytest.mark.parametrize(
    ("name", "prior", "blame"),
    [
        ("earnings-logearn_height_male", "flat", None),
        ("mesquite-logmesquite", "flat", None),
        ("mesquite-logmesquite", "reference", "sampler"),
    ],
)
def test_stan_draws_pass_only_under_their_prior(run_fit, reference_data, name, prior, blame):
    lines = (reference_data / "stan/formulas.txt").read_text().splitlines()
    formula = dict(line.split(": ") for line in lines)[name]
    draws = str(reference_data / f"stan/{name}.draws.csv")
    options = ("--prior", prior, "--draws", draws)
    result = run_fit(f"stan/{name}.data.csv", formula, *options, exit_code=1 if blame else 0)
    assert (result["verdict"], result["blame"]) == ("fail" if blame else "pass", blame)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file_name", "formula", "options", "mean"),
    [
        ("penguins", "body_mass_g ~ flipper_length_mm + C(species) + C(sex)", "", None),
        ("coal_disasters", "I(date - lag(date)) ~ 1", "--family gamma-exponential", None),
        # The posterior shape is 196 deaths plus 0.5 from the prior 1 / sqrt(rate).
        ("horse_kicks", "deaths ~ 1", "--family gamma-poisson", 196.5 / 280),
        ("rat_tumours", "tumours ~ 1", "--family beta-binomial --column trials=rats", None),
        ("strikes", "duration ~ 1", "--family gamma-exponential", None),
    ],
)
def test_published_dataset_passes(run_fit, file_name, formula, options, mean):
    result = run_fit(f"real/{file_name}.csv", formula, *options.split())
    assert result["verdict"] == "pass"
    if mean:
        assert result["parameters"][0]["exact_mean"] == pytest.approx(mean)
