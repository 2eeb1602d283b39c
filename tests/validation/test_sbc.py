import json
import multiprocessing
import re
import signal as signals
import threading
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pymc as pm
import pytest
from scipy import signal, stats

import conjucheck as cc
from conjucheck.backends.pymc.simulation import Simulator
from conjucheck.cli import main
from conjucheck.samplers.nutpie import object_cache

OBSERVATION_COUNT = 5


def build_normal_mean(prior_sd=2.0, likelihood=None):
    with pm.Model() as model:
        mu = pm.Normal("mu", 1.0, prior_sd)
        (likelihood or (lambda mu: pm.Normal("y", mu, 1.0, observed=np.zeros(OBSERVATION_COUNT))))(
            mu
        )
    return model


def build_closed_form(shift=0.0, scale=1.0, used_count=OBSERVATION_COUNT):
    def compute_posterior(y):
        precision = 1 / 4 + used_count
        mean, sd = (1 / 4 + y[:used_count].sum()) / precision, precision**-0.5
        return {"mu": cc.Normal(mean=mean + shift * sd, sd=scale * sd)}

    return compute_posterior


def get_differing_names(result):
    return {row.name for row in result.rows if row.status == "differs"}


def test_nuts_is_calibrated():
    result = cc.sbc(build_normal_mean(), replicates=200, seed=1)
    assert result.verdict == "pass"
    names = [curve.name for curve in result.exhibits.rank_ecdfs]
    assert names == ["mu", "log likelihood", "distance to the data"]


def test_density_that_ignores_the_data_fails():
    def add_constant_likelihood(mu):
        pm.CustomDist(
            "y",
            mu,
            logp=lambda value, mu: 0 * value * mu,
            random=lambda mu, rng, size: rng.normal(mu, 1, size),
            observed=np.zeros(OBSERVATION_COUNT),
        )

    result = cc.sbc(build_normal_mean(likelihood=add_constant_likelihood), replicates=100, seed=1)
    assert (result.verdict, result.blame) == ("fail", None)
    assert get_differing_names(result) == {"distance to the data"}


def test_likelihood_independent_of_the_parameters_fails():
    disconnected_model = build_normal_mean(
        likelihood=lambda mu: pm.Normal("y", 0, 1, observed=np.zeros(OBSERVATION_COUNT))
    )
    result = cc.sbc(disconnected_model, replicates=60, seed=1)
    assert result.verdict == "fail"
    assert "ignores its data" in result.message
    simulator_result = cc.sbc(
        disconnected_model, simulator=build_normal_mean(), replicates=60, seed=1
    )
    assert "log likelihood" in get_differing_names(simulator_result)


@pytest.mark.parametrize(
    ("error", "expected_text"),
    [
        ({"shift": 0.5}, "mu is too high"),
        ({"scale": 0.7}, "mu is too narrow"),
        ({"scale": 1.6}, "mu is too wide"),
        ({"used_count": 0}, "ignores some of its data"),
        ({"used_count": 2}, "ignores some of its data"),
    ],
)
def test_incorrect_closed_form_fails(error, expected_text):
    result = cc.sbc(build_normal_mean(), build_closed_form(**error), replicates=300, seed=1)
    assert (result.verdict, result.blame) == ("fail", "derivation")
    assert expected_text in result.message


def test_ties_are_broken_at_random():
    with pm.Model() as model:
        pm.Bernoulli("y", 0.2 + 0.6 * pm.Bernoulli("state", 0.5), observed=1)

    def compute_posterior(y, accuracy=0.8):
        probability = accuracy if y else 1 - accuracy
        return {"state": stats.bernoulli(probability)}

    assert cc.sbc(model, compute_posterior, replicates=400, seed=1).verdict == "pass"
    assert (
        cc.sbc(model, lambda y: compute_posterior(y, 0.5), replicates=400, seed=1).verdict == "fail"
    )
    with pytest.raises(cc.InputError, match="discrete"):
        cc.sbc(model)


def test_autocorrelated_sampler_gets_longer_runs():
    def run_sampler(y, draws, seed, lag_one=0.95):
        innovations = np.random.default_rng(seed).normal(size=draws + 200) * np.sqrt(1 - lag_one**2)
        distribution = build_closed_form()(y)["mu"]
        return (
            distribution.mean
            + distribution.sd * signal.lfilter([1], [1, -lag_one], innovations)[200:]
        )

    result = cc.sbc(build_normal_mean(), sampler=run_sampler, replicates=300, seed=1)
    assert result.verdict == "pass"
    assert "300 needed another run" in result.checks[0].detail


@pytest.mark.parametrize(("limit", "verdict"), [(6.3, "pass"), (2.0, "inconclusive")])
def test_failed_fits_are_counted(limit, verdict):
    """Failed fits at large true values skew the other ranks, which must not fail the formula."""
    error_flags = []

    def compute_posterior_or_raise(y):
        error_flags.append(y.mean() > limit)
        if y.mean() > limit:
            raise OverflowError("too large")
        return build_closed_form()(y)

    result = cc.sbc(build_normal_mean(), compute_posterior_or_raise, replicates=500, seed=1)
    assert result.verdict == verdict
    failure_count = sum(error_flags[-500:])  # the first calls only determine the variable names
    assert f"{failure_count} of 500 fits failed ({failure_count}: OverflowError" in result.message


def test_too_few_replicates_never_pass():
    assert (
        cc.sbc(build_normal_mean(), build_closed_form(), replicates=3, seed=1).verdict
        == "inconclusive"
    )


@pytest.mark.parametrize("replicates", [40, 60])
def test_coarse_resolution_is_inconclusive_and_reports_the_required_count(replicates):
    result = cc.sbc(build_normal_mean(), build_closed_form(), replicates=replicates, seed=1)
    assert (result.verdict, result.resolution) == ("inconclusive", None)
    required_count = int(re.search(r"at least (\d+) replicates", result.message)[1])
    insufficient_result, sufficient_result = (
        cc.sbc(build_normal_mean(), build_closed_form(), replicates=count, seed=1)
        for count in (required_count - 10, required_count)
    )
    assert (insufficient_result.verdict, sufficient_result.verdict) == ("inconclusive", "pass")
    assert sufficient_result.resolution.sd_percent <= 100


def test_a_gross_error_fails_with_few_replicates():
    assert (
        cc.sbc(build_normal_mean(), build_closed_form(shift=3), replicates=40, seed=1).verdict
        == "fail"
    )


@pytest.mark.parametrize("omitted", ["offset", "centre"])
def test_a_closed_form_that_omits_a_free_variable_never_passes(omitted):
    """In both models mu is N(1, 2) a priori, and y is mu plus noise of variance 1."""
    with pm.Model() as model:
        if omitted == "offset":
            mean, sd = pm.Normal("mu", 1, 2) + pm.Normal("offset", 0, 0.6), 0.8
        else:
            mean, sd = pm.Normal("mu", pm.Normal("centre", 1, 1.2), 1.6), 1.0
        pm.Normal("y", mean, sd, observed=[0.0])
    result = cc.sbc(model, build_closed_form(used_count=1), replicates=150, seed=1)
    assert result.verdict == "inconclusive"
    assert f"leaves out {omitted}" in result.message
    assert (
        cc.sbc(model, build_closed_form(2, used_count=1), replicates=150, seed=1).verdict == "fail"
    )


def test_simulations_share_no_stream_with_a_users_generator():
    simulated_values = []

    def compute_posterior(y):
        simulated_values.append(y)
        return build_closed_form()(y)

    cc.sbc(build_normal_mean(), compute_posterior, replicates=1, seed=7)
    simulate = Simulator(build_normal_mean(), ["mu"])
    for user_seed in (7, [7, 0]):
        assert not np.array_equal(
            simulate(np.random.default_rng(user_seed))[1]["y"], simulated_values[-1]
        )


def test_pymcs_nuts_compiles_once_and_gives_the_same_result_in_threads(monkeypatch):
    kinds, get_callback = [], object_cache.get_callback

    def count_callback(program, kind):
        kinds.append(kind)
        return get_callback(program, kind)

    monkeypatch.setattr(object_cache, "get_callback", count_callback)
    options = dict(sampler="pymc", replicates=12, seed=1)
    serial = cc.sbc(build_normal_mean(), **options)
    assert kinds == ["logp", "expand"]
    assert serial.checks[0].detail.startswith("0 of 12 fits failed")
    with ThreadPoolExecutor(2) as executor:
        assert cc.sbc(build_normal_mean(), **options, executor=executor) == serial


@pytest.mark.slow
def test_pymcs_nuts_is_calibrated():
    assert cc.sbc(build_normal_mean(), sampler="pymc", replicates=100, seed=1).verdict == "pass"


@pytest.mark.parametrize("has_user_executor", [False, True])
def test_sigint_starts_no_further_call_and_waits_for_none(has_user_executor, monkeypatch):
    monkeypatch.setattr("conjucheck.validation.calibration.runner.get_core_count", lambda: 2)
    threads, both_started, release_event = [], threading.Barrier(2), threading.Event()
    finished_calls = []

    def run_sampler(y, draws, seed):
        threads.append(threading.current_thread())
        if not release_event.is_set() and both_started.wait(60) == 0:
            signals.pthread_kill(threading.main_thread().ident, signals.SIGINT)
        finished_calls.append(release_event.wait(60))
        return np.zeros(draws)  # the low ESS triggers a retry

    handler = signals.signal(signals.SIGINT, signals.default_int_handler)
    try:
        with ThreadPoolExecutor(2) as executor:
            options = dict(executor=executor) if has_user_executor else {}
            with pytest.raises(KeyboardInterrupt):
                cc.sbc(build_normal_mean(), sampler=run_sampler, replicates=50, seed=1, **options)
            assert finished_calls == []
            release_event.set()
    finally:
        release_event.set()
        signals.signal(signals.SIGINT, handler)
    for thread in threads:
        thread.join()
    assert len(threads) == 2


def test_a_checkpoint_of_the_first_format_is_rejected_and_unmodified(tmp_path):
    path = tmp_path / "checkpoint"
    options = dict(replicates=20, seed=1, checkpoint=path)
    cc.sbc(build_normal_mean(), build_closed_form(), **options)
    checkpoint_content = json.loads(path.read_text())
    del checkpoint_content["format_version"]
    path.write_text(json.dumps(checkpoint_content))
    with pytest.raises(cc.InputError, match="another release"):
        cc.sbc(build_normal_mean(), build_closed_form(), **options)
    assert json.loads(path.read_text()) == checkpoint_content


class InterruptingExecutor(Executor):
    """Runs `batch_limit` batches synchronously, then raises KeyboardInterrupt."""

    def __init__(self, batch_limit):
        self.batch_limit, self.batch_count = batch_limit, 0

    def submit(self, function, *arguments):
        future = Future()
        if self.batch_count < self.batch_limit:
            self.batch_count += 1
            future.set_result(function(*arguments))
        else:
            future.set_exception(KeyboardInterrupt())
        return future


def test_an_interrupted_run_resumes(tmp_path):
    options = dict(posterior=build_closed_form(), replicates=100, checkpoint=tmp_path / "c")
    with pytest.raises(KeyboardInterrupt):
        cc.sbc(build_normal_mean(), **options, seed=3, executor=InterruptingExecutor(6))
    executor = InterruptingExecutor(99)
    resumed_result = cc.sbc(build_normal_mean(), **options, executor=executor)
    assert executor.batch_count == 4
    assert resumed_result == cc.sbc(
        build_normal_mean(), build_closed_form(), replicates=100, seed=3
    )


def test_checkpoint_of_another_configuration_is_rejected(tmp_path):
    options = dict(model=build_normal_mean(), posterior=build_closed_form(), seed=1, replicates=20)
    cc.sbc(**options, checkpoint=tmp_path / "c")
    for change, message in [
        ({"seed": 2}, "seed 1, not 2"),
        ({"model": build_normal_mean(2.001)}, "another model"),
        ({"posterior": build_closed_form(shift=1e-6)}, "another model or function"),
        ({"replicates": 10}, "already holds 20"),
    ]:
        with pytest.raises(cc.InputError, match=message):
            cc.sbc(**options | change, checkpoint=tmp_path / "c")
    (tmp_path / "c").write_text((tmp_path / "c").read_text().replace('"done":20', '"done":19'))
    with pytest.raises(cc.InputError, match="damaged"):
        cc.sbc(**options, checkpoint=tmp_path / "c")


@contextmanager
def create_executor(kind):
    if kind == "dask":
        distributed = pytest.importorskip("distributed")
        cluster_options = dict(
            host="127.0.0.1", dashboard_address=None, n_workers=2, threads_per_worker=1
        )
        with (
            distributed.LocalCluster(**cluster_options) as cluster,
            distributed.Client(cluster) as client,
        ):
            yield client.get_executor()
    else:
        spawn = multiprocessing.get_context("spawn")
        with ThreadPoolExecutor(5) if kind == "threads" else ProcessPoolExecutor(2, spawn) as pool:
            yield pool


@pytest.mark.parametrize(
    "kind", ["threads", *(pytest.param(k, marks=pytest.mark.slow) for k in ("processes", "dask"))]
)
def test_an_executor_does_not_change_the_result(kind):
    def run_checks(executor):
        options = dict(seed=4, executor=executor)
        incorrect_posterior = lambda y: {"mu": cc.Normal(mean=y.mean(), sd=1)}  # noqa: E731
        cases = cc.run_all(["bishop-2", "gamma-poisson-typical"], draws=500, **options)
        return [
            cc.sbc(build_normal_mean(), replicates=45, **options),
            cc.sbc(build_normal_mean(), sampler="pymc", replicates=2, **options),
            cc.sbc(build_normal_mean(), incorrect_posterior, replicates=45, **options),
            *((case.verdict, case.rows) for case in cases),
        ]

    with create_executor(kind) as executor:
        assert run_checks(executor) == run_checks(None)


@pytest.mark.parametrize(
    "case", ["unknown-noise", "dirichlet-multinomial-typical", "wishart-precision-typical"]
)
def test_catalogue_closed_forms_are_calibrated(case):
    result = cc.sbc(case, closed_form=True, replicates=100, seed=1)
    assert result.verdict == "pass"
    assert "skipped" not in {check.status for check in result.checks}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (dict(model="reference-prior"), "proper prior"),
        (dict(model="dirichlet-markov-typical"), "cannot be simulated"),
        (dict(model="pareto-uniform-typical"), "--closed-form"),
        (dict(model=3), "PyMC model"),
        (dict(model=build_normal_mean(likelihood=lambda mu: None)), "no observed"),
        (dict(posterior={"mu": 1}), "function of the simulated data"),
        (dict(posterior=lambda t: {}), "takes 't'"),
        (dict(posterior=lambda y: {"nu": 1}), "claim for 'nu'"),
        (dict(posterior=lambda y: 1 / 0), "ZeroDivisionError"),
        (dict(sampler=lambda y: y), "draws and seed"),
        (dict(sampler="advi"), "'nutpie' or 'pymc'"),
        (dict(replicates=0), "integer >= 1"),
        (dict(executor=4), "get_executor"),
    ],
)
def test_invalid_input_raises_input_error(arguments, message):
    with pytest.raises(cc.InputError, match=message):
        cc.sbc(**{"model": build_normal_mean()} | arguments)


def test_sbc_command_writes_a_json_result(tmp_path, capsys):
    arguments = [
        "sbc",
        "gamma-poisson-typical",
        "--closed-form",
        "--replicates",
        "100",
        "--seed",
        "1",
    ]
    assert main([*arguments, "--out", str(tmp_path), "--json", "--format", "json"]) == 0
    assert json.loads(capsys.readouterr().out)["results"][0]["verdict"] == "pass"
    assert [path.suffix for path in tmp_path.iterdir()] == [".json"]
