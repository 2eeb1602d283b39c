"""The result objects and files of real sampling libraries, with their divergences."""

import gzip
import json
import subprocess
import sys

import numpy as np
import pytest
from scipy import stats

import conjucheck as cc
from conjucheck.draws import Draws, concatenate_draws
from conjucheck.readers.draws.layouts import VariableSelection
from conjucheck.readers.draws.sources import read_draws
from conjucheck.validation.comparison.evaluation import create_claim_distribution
from conjucheck.validation.draw_sources.claimed_draws import read_claimed_draws

WALKER_COUNT, STEP_COUNT = 32, 3000
VECTOR_CLAIM = {"x": stats.norm(np.zeros(2), 1)}


def run_emcee(log_density, parameter_count, step_count, start=0.0, **options):
    emcee = pytest.importorskip("emcee")
    sampler = emcee.EnsembleSampler(WALKER_COUNT, parameter_count, log_density, **options)
    sampler.random_state = np.random.RandomState(1).get_state()
    noise = np.random.default_rng(1).normal(size=(WALKER_COUNT, parameter_count))
    sampler.run_mcmc(start + 1e-3 * noise, step_count)
    return sampler


@pytest.fixture(scope="module", name="ensemble")
def run_ensemble_sampler():
    """Return a sampler initialised 30 sd from the mode, whose first steps are not stationary."""
    return run_emcee(lambda x: -0.5 * (x**2).sum(1), 2, STEP_COUNT, 30.0, vectorize=True)


def test_emcee_sampler_is_read_without_its_burn_in(ensemble):
    for source in (ensemble, ensemble.backend):
        draws = read_claimed_draws(source, create_claim_distribution(VECTOR_CLAIM, None))
        assert draws.is_ensemble
        expected = ensemble.get_chain()[STEP_COUNT // 2 :].swapaxes(0, 1)
        np.testing.assert_array_equal(draws.values["x"], expected)
        assert np.shares_memory(draws.values["x"], ensemble.backend.chain)
    assert cc.compare(ensemble, VECTOR_CLAIM).verdict == "pass"
    assert cc.compare(ensemble, {"x": stats.norm([0, 0.3], 1)}).verdict == "fail"
    assert cc.Reference.record(ensemble).shapes == {"x": (2,)}


def test_emcee_arrays_are_rejected_as_ambiguous(ensemble):
    chain = ensemble.get_chain(discard=500)
    message_pattern = "2,500 chains of 32 draws.*32 chains of 2,500 draws"
    with pytest.raises(cc.InputError, match=message_pattern):
        cc.compare(chain, VECTOR_CLAIM)
    with pytest.raises(cc.InputError, match=message_pattern):
        cc.Reference.record({"x": chain})
    for thin in (1, 15):
        with pytest.raises(cc.InputError, match="one chain, or 32 interleaved chains"):
            cc.compare(ensemble.get_chain(discard=500, thin=thin, flat=True), VECTOR_CLAIM)
    assert cc.compare(chain.swapaxes(0, 1), VECTOR_CLAIM).verdict == "pass"


def test_emcee_parameters_are_assigned_only_by_name(ensemble):
    az = pytest.importorskip("arviz")
    selection = VariableSelection({"b": (), "a": ()})
    with pytest.raises(cc.InputError, match=r"2 unnamed parameters.*parameter_names="):
        read_draws(ensemble, selection)
    draws = read_draws(az.from_emcee(ensemble, var_names=["a", "b"]), selection)
    assert draws.is_ensemble
    np.testing.assert_array_equal(draws.values["b"], ensemble.get_chain()[..., 1].T)

    def compute_log_density(point):
        return -0.5 * (point["depth"] ** 2 + (point["w"] ** 2).sum())

    named_sampler = run_emcee(compute_log_density, 3, 10, parameter_names={"w": [2, 0], "depth": 1})
    values, expected = (
        read_draws(named_sampler, VariableSelection()).values,
        named_sampler.get_chain()[5:].swapaxes(0, 1),
    )
    np.testing.assert_array_equal(values["w"], expected[..., [2, 0]])
    np.testing.assert_array_equal(values["depth"], expected[..., 1])
    named_sampler.reset()
    with pytest.raises(cc.InputError, match="no stored steps"):
        read_draws(named_sampler, VariableSelection())


def test_concatenation_preserves_ensemble_flag_and_partial_divergences():
    values = {"x": np.zeros((2, 3))}
    parts = [Draws(values, is_ensemble=True), Draws(values, {"diverging": np.ones((2, 3), bool)})]
    for dimension_name in ("chain", "draw"):
        draws = concatenate_draws(parts, axis=dimension_name)
        assert draws.is_ensemble
        assert draws.stats["diverging"].sum() == 6


@pytest.mark.slow
def test_numpyro_mcmc_is_read_with_its_divergences():
    numpyro, jax = pytest.importorskip("numpyro"), pytest.importorskip("jax")
    from numpyro.infer import AIES, MCMC, NUTS

    def sample_prior():
        numpyro.sample("depth", numpyro.distributions.Normal(np.zeros(2), 1))

    options = dict(num_warmup=0, chain_method="vectorized", progress_bar=False)
    kernel = NUTS(sample_prior, step_size=8.0, adapt_step_size=False)
    mcmc = MCMC(kernel, num_samples=150, num_chains=2, **options)
    with pytest.raises(cc.InputError, match="call run first"):
        read_draws(mcmc, VariableSelection())
    mcmc.run(jax.random.key(0))
    draws = read_draws(mcmc, VariableSelection())
    np.testing.assert_array_equal(draws.values["depth"], mcmc.get_samples(True)["depth"])
    assert draws.stats["diverging"].sum() == mcmc.get_extra_fields()["diverging"].sum() > 0
    assert not draws.is_ensemble
    walkers = MCMC(AIES(sample_prior), num_samples=5, num_chains=4, **options)
    walkers.run(jax.random.key(0))
    assert read_draws(walkers, VariableSelection()).is_ensemble


@pytest.mark.filterwarnings("ignore:.*(return_inferencedata|Tuning samples)")
def test_multitrace_is_read_like_its_datatree():
    import pymc as pm
    import pytensor

    with pytensor.config.change_flags(mode="FAST_COMPILE", cxx=""), pm.Model():
        bounded = pm.Gamma("bounded", 2, 1, default_transform=None)
        scale = pm.HalfNormal("scale")
        trace = pm.sample(
            30,
            tune=10,
            chains=2,
            cores=1,
            step=[pm.NUTS([bounded], max_treedepth=3), pm.NUTS([scale], max_treedepth=3)],
            random_seed=1,
            discard_tuned_samples=False,
            return_inferencedata=False,
            progressbar=False,
            compute_convergence_checks=False,
        )
        tree = pm.to_inference_data(trace)
    expected_flags = tree["sample_stats"]["diverging"].values.any(axis=2)
    assert expected_flags.any()
    for source in (trace, tree, tree["posterior"]):
        draws = read_draws(source, VariableSelection())
        assert draws.values.keys() == {"bounded", "scale"}
        np.testing.assert_array_equal(draws.values["scale"], tree["posterior"]["scale"])
        np.testing.assert_array_equal(draws.stats["diverging"], expected_flags)


MATRICES = np.random.default_rng(2).normal(size=(2, 40, 2, 3))
DIVERGING = np.arange(80).reshape(2, 40) % 7 == 0
NUTS_COLUMNS = "lp__,accept_stat__,stepsize__,treedepth__,n_leapfrog__,divergent__,energy__"
MATRIX_COLUMNS = ["B.1.1", "B.2.1", "B.1.2", "B.2.2", "B.1.3", "B.2.3"]


def write_stan_output(directory, method, header, chain=0, **settings):
    """Write a CSV file and its configuration as CmdStan does, and return the path of the CSV."""
    rows = [
        [*[-1.0, 0.9, 0.5, 3, 7, int(flag), 2.5][: header.count(",") + 1], *matrix.T.ravel()]
        for flag, matrix in zip(DIVERGING[chain], MATRICES[chain], strict=True)
    ]
    lines = ["# stan_version_major = 2", f"# method = {method}"]
    lines += [f"#     {name} = {value}" for name, value in settings.items()]
    lines.append(",".join([header, *MATRIX_COLUMNS]))
    if method == "sample":
        lines += ["# Adaptation terminated", "# Step size = 0.5", "# Diagonal elements", "# 1, 1"]
    if method == "variational":
        lines += ["# Stepsize adaptation complete.", "# eta = 1", ",".join(["0"] * len(rows[0]))]
    lines += [(", " if method == "pathfinder" else ",").join(map(str, row)) for row in rows]
    path = directory / f"{method}_{chain + 1}.csv"
    path.write_text("\n".join([*lines, "# ", "#  Elapsed Time: 0.1 seconds (Total)", ""]))
    configuration = {f"stan_{part}_version": "2" for part in ("major", "minor", "patch")}
    configuration |= {"model_name": "m", "id": chain + 1, "output": {"file": path.name}}
    configuration["method"] = {"value": method, method: settings}
    path.with_name(f"{path.stem}_config.json").write_text(json.dumps(configuration))
    return path


def load_cmdstanpy_fit(paths):
    cmdstanpy = pytest.importorskip("cmdstanpy")
    configurations = [path.with_name(f"{path.stem}_config.json") for path in paths]
    return cmdstanpy.from_output_files([*paths, *configurations])


def test_cmdstanpy_fit_is_read_like_its_files(tmp_path):
    settings = dict(algorithm="hmc", num_samples=40, num_warmup=10, max_depth=3)
    paths = [
        write_stan_output(tmp_path, "sample", NUTS_COLUMNS, chain, **settings) for chain in (0, 1)
    ]
    fit = load_cmdstanpy_fit(paths)
    compressed_paths = [path.with_suffix(".csv.gz") for path in paths]
    for path, target in zip(paths, compressed_paths, strict=True):
        text = path.read_text().replace("\n", "\r\n")
        target.write_bytes(gzip.compress(text.encode("utf-8-sig")))
    for source in (fit, paths, compressed_paths, fit.draws_pd()):
        draws = read_draws(source, VariableSelection())
        assert draws.values.keys() == {"B"}
        np.testing.assert_array_equal(draws.values["B"], MATRICES)
        np.testing.assert_array_equal(draws.stats["diverging"], DIVERGING)
    assert read_draws(fit, VariableSelection()).stats["reached_max_treedepth"].all()


@pytest.mark.parametrize(
    ("method", "header", "settings"),
    [
        ("pathfinder", "lp_approx__,lp__,path__", {}),
        ("variational", "lp__,log_p__,log_g__", {"algorithm": "meanfield"}),
        ("laplace", "log_p__,log_q__", None),
    ],
)
def test_stan_approximations_are_read(method, header, settings, tmp_path):
    path = write_stan_output(tmp_path, method, header, **settings or {})
    for source in [path] if settings is None else [path, load_cmdstanpy_fit([path])]:
        np.testing.assert_array_equal(
            read_draws(source, VariableSelection()).values["B"], MATRICES[:1]
        )


def test_stan_output_without_posterior_draws_is_rejected(tmp_path):
    import pandas as pd

    optimum = write_stan_output(tmp_path, "optimize", "lp__", algorithm="lbfgs")
    for source in (optimum, load_cmdstanpy_fit([optimum])):
        with pytest.raises(cc.InputError, match=r"no draws|not draws"):
            read_draws(source, VariableSelection())
    path = tmp_path / "diagnostic.csv"
    rows = "1,1,1,1,1,0,1,0.5,0.1,0.2\n" * 5
    path.write_text(f"# method = sample\n{NUTS_COLUMNS},sigma,p_sigma,g_sigma\n{rows}")
    for source in (path, pd.read_csv(path, comment="#")):
        with pytest.raises(cc.InputError, match=r"diagnostic file.*unconstrained"):
            read_draws(source, VariableSelection({"sigma": ()}))


def test_no_optional_library_is_imported(tmp_path):
    (tmp_path / "draws.csv").write_text("x\n1.5\n2.5\n")
    code = (
        "import sys, pandas, conjucheck as cc\n"
        "for source in (sys.argv[1], {'x': [1.5, 2.5]}, pandas.DataFrame({'x': [1.5, 2.5]})):\n"
        "    cc.compare(source, {'x': cc.Normal(mean=0, sd=1)})\n"
        "libraries = {'emcee', 'numpyro', 'jax', 'cmdstanpy', 'polars', 'zarr', 'pymc'}\n"
        "assert not libraries & set(sys.modules), libraries & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, tmp_path / "draws.csv"], check=True)
