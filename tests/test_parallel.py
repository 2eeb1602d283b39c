import numpy as np
import pytest
from scipy import stats
from threadpoolctl import threadpool_info

import conjucheck as cc
from conjucheck import parallel


@pytest.fixture(params=[1, 3])
def core_count(request, monkeypatch):
    monkeypatch.setattr(parallel, "_core_limit", request.param)


@pytest.mark.parametrize("shape", [(0, 3), (5,), (700_001,), (1000, 999), (3, 400_000)])
def test_chunks_cover_every_row_once_and_in_order(core_count, shape):
    array = np.arange(np.prod(shape)).reshape(shape)
    assert np.array_equal(np.concatenate(parallel.map_chunks(array.__getitem__, array)), array)


def test_chunks_inherit_numpy_error_settings(core_count):
    zeros = np.zeros(10**6)
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        parallel.map_chunks(lambda rows: 1 / zeros[rows], zeros)


def test_chunks_run_with_one_blas_thread(monkeypatch):
    def get_blas_thread_count(_rows=None):
        return max(
            library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"
        )

    monkeypatch.setattr(parallel, "_core_limit", 2)
    initial_count = get_blas_thread_count()
    assert set(parallel.map_chunks(get_blas_thread_count, np.zeros(10**6))) == {1}
    assert get_blas_thread_count() == initial_count


def test_chunked_cdf_broadcasts_parameters_per_entry(core_count):
    shapes, x = np.array([0.5, 3, 40]), np.random.default_rng(0).gamma(5, 4, (200_000, 3))
    np.testing.assert_allclose(cc.Gamma(shape=shapes, rate=1).cdf(x), stats.gamma.cdf(x, shapes))


def test_result_is_independent_of_core_count(monkeypatch):
    draws = {"x": np.random.default_rng(0).gamma(3, size=(4, 1000, 150))}
    results = []
    for core_limit in (1, 3):
        monkeypatch.setattr(parallel, "_core_limit", core_limit)
        results.append(cc.compare(draws, {"x": stats.gamma(np.full(150, 3))}))
    assert results[0].parameters == results[1].parameters
    assert [row.z for row in results[0].rows] == pytest.approx([row.z for row in results[1].rows])
