import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from scipy import signal, stats

import conjucheck as cc
from conjucheck.validation.comparison import score_statistics

VERSION_1_PATH = Path(__file__).with_name("reference-1.json")


def simulate_noise(seed, length, rho=0.5, size=3):
    innovations = np.random.default_rng(seed).standard_normal((4, length + 100, size))
    return signal.lfilter([np.sqrt(1 - rho**2)], [1, -rho], innovations, axis=1)[:, 100:]


def transform_to_posterior(z, correlation=0.95):
    """Return a correlated pair, a skewed scale, a count and a constant, as in reference-1.json."""
    second = correlation * z[..., 0] + np.sqrt(1 - correlation**2) * z[..., 1]
    return {
        "w": np.stack([z[..., 0], second, np.ones_like(second)], axis=-1),
        "scale": np.exp(z[..., 2]),
        "count": np.floor(np.exp(z[..., 2] / 2)),
    }


@pytest.fixture(scope="module")
def reference():
    return cc.Reference.record(transform_to_posterior(simulate_noise(0, 10_000)))


def test_version_1_file_gives_correct_verdicts():
    assert (
        cc.compare(transform_to_posterior(simulate_noise(1, 4000)), VERSION_1_PATH).verdict
        == "pass"
    )
    assert (
        cc.compare(
            transform_to_posterior(simulate_noise(1, 4000), 0.93), str(VERSION_1_PATH)
        ).verdict
        == "fail"
    )


def test_display_text_changes_messages_but_not_stored_keys(reference, tmp_path, monkeypatch):
    descriptions = dict.fromkeys(score_statistics.ScoreStatistic, "reworded")
    monkeypatch.setattr(score_statistics, "_DESCRIPTIONS", descriptions)
    new_file, old_file = (
        json.loads(path.read_text())
        for path in (reference.save(tmp_path / "r.json"), VERSION_1_PATH)
    )
    assert new_file["statistics"].keys() == old_file["statistics"].keys()
    result = cc.compare(transform_to_posterior(simulate_noise(1, 1000) + 0.5), VERSION_1_PATH)
    assert result.verdict == "fail"
    assert "the reworded of" in result.message


def test_moment_rows_include_reference_error():
    reference = cc.Reference.record({"x": simulate_noise(0, 250, 0.0, 1)})
    result = cc.compare({"x": simulate_noise(1, 10_000, 0.0, 1)}, reference)
    (mean_row,) = (row for row in result.rows if row.kind == "mean")
    assert mean_row.mcse == pytest.approx(np.sqrt(1 / 1000 + 1 / 40_000), rel=0.2)


def test_saved_file_is_small_and_gives_identical_result(reference, tmp_path):
    path, draws = (
        reference.save(tmp_path / "r.json"),
        transform_to_posterior(simulate_noise(2, 2000)),
    )
    assert path.stat().st_size < 10_000
    result = cc.compare(draws, path)
    assert result == cc.compare(draws, reference)
    assert result.verdict == "pass"
    assert "reference" in result.save(tmp_path / "r.html").read_text()
    assert result.draws.values.keys() == draws.keys()


def add_spread_dependence(z):
    """Make the magnitudes of two scores dependent, preserving marginals and correlations."""
    is_large = np.abs(z[..., 0]) > stats.norm.ppf(0.75)
    third_entry = stats.norm.ppf(0.5 + (stats.norm.cdf(np.abs(z[..., 2])) - 0.5 + is_large / 2) / 2)
    return np.stack([z[..., 0], z[..., 1], np.sign(z[..., 2]) * third_entry], axis=-1)


@pytest.mark.parametrize(
    ("create_draws", "expected_pattern"),
    [
        (
            lambda z: transform_to_posterior(z + np.array([0.15, 0, 0])),
            r"w\[0\] is 0.1\d sd too high",
        ),
        (lambda z: transform_to_posterior(z * [0.9, 1, 1]), "too narrow"),
        (lambda z: transform_to_posterior(z, 0.94), r"w\[1\] \(joint\)"),
        (lambda z: transform_to_posterior(add_spread_dependence(z)), "dependence in spread"),
        (
            lambda z: transform_to_posterior(z) | {"scale": np.exp(np.clip(z[..., 2], -2.5, 2.5))},
            "99% interval",
        ),
        (lambda z: transform_to_posterior(z) | {"count": np.round(np.exp(z[..., 2] / 2))}, "count"),
        (
            lambda z: (
                transform_to_posterior(z) | {"w": transform_to_posterior(z)["w"] * [1, 1, 1.001]}
            ),
            "constant value",
        ),
    ],
)
def test_each_kind_of_change_is_detected(reference, create_draws, expected_pattern):
    with pytest.raises(
        cc.MismatchError, match=rf"(?s){expected_pattern.replace(' ', '.*')}"
    ) as error_info:
        cc.assert_matches(create_draws(simulate_noise(3, 10_000)), reference)
    result = pickle.loads(pickle.dumps(error_info.value)).result
    assert (result.verdict, result.blame) == ("fail", None)


def test_change_is_confirmed_on_new_draws(reference):
    def create_sampler(shift):
        return lambda draws, seed: transform_to_posterior(simulate_noise(seed, draws) + shift)

    assert cc.compare(create_sampler(0), reference, seed=1).verdict == "pass"
    result = cc.compare(create_sampler(0.15), reference, seed=1)
    assert (result.verdict, result.false_alarm) == ("fail", 1e-6)
    assert [attempt.draws for attempt in result.attempts] == [10_000, 40_000]


def test_detect_allows_for_reference_error(reference):
    short_result = cc.compare(
        transform_to_posterior(simulate_noise(4, 500)), reference, detect=0.12
    )
    assert short_result.verdict == "inconclusive"
    long_draws = transform_to_posterior(simulate_noise(5, 2 * short_result.draws_needed))
    assert cc.compare(long_draws, reference, detect=0.12).verdict == "pass"
    unreachable_result = cc.compare(long_draws, reference, detect=0.02)
    assert (unreachable_result.verdict, unreachable_result.draws_needed) == ("inconclusive", None)
    assert "record the reference from a longer run" in unreachable_result.advice[0]


def test_reference_of_many_parameters_records_strongest_dependence():
    def simulate_draws(seed, correlation):
        z = simulate_noise(seed, 1000, 0.0, 120)
        z[..., -1] = correlation * z[..., 3] + np.sqrt(1 - correlation**2) * z[..., -1]
        return {"x": z}

    reference = cc.Reference.record(simulate_draws(0, 0.8))
    assert cc.compare(simulate_draws(1, 0.8), reference).verdict == "pass"
    assert "x[119]" in cc.compare(simulate_draws(1, 0.65), reference).message


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rho", "recorded_length", "new_length"), [(-0.5, 500, 500), (0.7, 1000, 8000)]
)
def test_false_alarm_rate_is_within_budget(rho, recorded_length, new_length):
    """A long run against a short reference fails this test if the reference's error is omitted."""
    verdicts = [
        cc.compare(
            transform_to_posterior(simulate_noise([seed, 0], new_length, rho)),
            cc.Reference.record(
                transform_to_posterior(simulate_noise([seed, 1], recorded_length, rho))
            ),
            false_alarm=0.1,
        ).verdict
        for seed in range(150)
    ]
    assert verdicts.count("fail") <= stats.binom.isf(0.01, 150, 0.1)
    assert verdicts.count("inconclusive") <= 2


@pytest.mark.parametrize(
    ("draws", "message"),
    [
        ({"x": simulate_noise(0, 300, 0.99)}, "effective sample size"),
        ({"x": np.ones((4, 500))}, "every variable is constant"),
        ({"x": np.full((4, 500), np.nan)}, "NaN"),
        ({"x": simulate_noise(0, 1000)[0]}, r"axes \(chain, draw"),
    ],
)
def test_record_rejects_unreliable_draws(draws, message):
    with pytest.raises(cc.InputError, match=message):
        cc.Reference.record(draws)


@pytest.mark.parametrize(
    ("corrupt_text", "message"),
    [
        (lambda text: text[:-200], "damaged"),
        (lambda text: "[]", "not a reference"),
        (lambda text: json.dumps({"conjucheck_reference": 2}), "upgrade"),
        (lambda text: json.dumps(json.loads(text) | {"statistics": {}}), "inconsistent"),
        (lambda text: json.dumps(json.loads(text) | {"constants": {}}), "inconsistent"),
    ],
)
def test_load_rejects_damaged_file(tmp_path, corrupt_text, message):
    (tmp_path / "r.json").write_text(corrupt_text(VERSION_1_PATH.read_text()))
    with pytest.raises(cc.InputError, match=message):
        cc.Reference.load(tmp_path / "r.json")


def test_new_dependence_between_unlinked_entries_fails(tmp_path):
    reference = cc.Reference.record({"x": simulate_noise(0, 3000, size=40)})
    reference = cc.Reference.load(reference.save(tmp_path / "r.json"))
    draws = simulate_noise(1, 2000, size=40)
    assert cc.compare({"x": draws}, reference).verdict == "pass"
    unlinked_index = min({*range(39)} - {*reference.links[39].on})
    draws[..., 39] = 0.3 * draws[..., unlinked_index] + np.sqrt(1 - 0.3**2) * draws[..., 39]
    result = cc.compare({"x": draws}, reference)
    assert result.verdict == "fail"
    assert f"the dependence of x[{unlinked_index}], x[39] differs" in result.message


def test_recorded_dependence_between_unlinked_entries_passes():
    mixing_matrix = np.random.default_rng(0).normal(size=(60, 60))
    reference = cc.Reference.record({"x": simulate_noise(0, 3000, size=60) @ mixing_matrix})
    assert max(reference.unlinked_bounds) > 0.3
    assert (
        cc.compare({"x": simulate_noise(1, 3000, size=60) @ mixing_matrix}, reference).verdict
        == "pass"
    )


@pytest.mark.parametrize("distribution", [stats.norm(), stats.poisson(3), stats.t(4)])
def test_draw_far_outside_the_recorded_range_prevents_a_pass(distribution):
    recorded_draws, draws = distribution.rvs((2, 4, 2000), random_state=0)
    reference = cc.Reference.record({"x": recorded_draws})
    assert cc.compare({"x": draws}, reference).verdict == "pass"
    draws[2, 7] = 10**8
    result = cc.compare({"x": draws}, reference)
    assert result.verdict == "inconclusive"
    assert "a draw of x is 1e+08" in result.message


def test_large_sampler_is_recorded_within_the_value_limit(monkeypatch):
    monkeypatch.setattr("conjucheck.validation.references.record.DEFAULT_MAX_VALUE_COUNT", 60_000)
    assert (
        cc.Reference.record(lambda draws, seed: {"x": simulate_noise(seed, draws)}, seed=1).draws
        == 5000
    )


def test_sampler_that_rejects_the_pilot_run_is_recorded():
    def sample_in_batches(draws, seed):
        batches = [simulate_noise(seed + index, 10_000, size=1) for index in range(draws // 10_000)]
        return {"x": np.concatenate(batches, axis=1)}

    assert cc.Reference.record(sample_in_batches, seed=1).draws == 100_000
