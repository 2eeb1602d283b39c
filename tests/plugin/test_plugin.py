import re
import shlex
import subprocess
import sys
from importlib.metadata import entry_points

import numpy as np
import pytest

import conjucheck as cc

HEADER = """
import numpy as np, pytest, conjucheck as cc

EXACT = {"x": cc.Normal(mean=0, sd=1)}

def build_sampler(sd=1.0):
    return lambda draws, seed: {"x": sd * np.random.default_rng(seed).normal(size=(4, draws))}
"""


@pytest.fixture(scope="module", autouse=True)
def _preload_libraries(tmp_path_factory):
    """Import the libraries first: pytester unloads new modules, and extensions cannot reload."""
    draws = {"x": np.random.default_rng(0).normal(size=(2, 500))}
    result = cc.compare(draws, cc.Reference.record(draws))
    str(result)
    result.save(tmp_path_factory.mktemp("preload") / "report.html")


@pytest.fixture
def run_pytest(pytester):
    return pytester.runpytest_inprocess


def test_plugin_is_registered_as_entry_point():
    assert entry_points(group="pytest11")["conjucheck"].value == "conjucheck.pytest_plugin"


def test_plugin_imports_no_numerical_library():
    code = (
        "import sys, pytest; before = set(sys.modules); import conjucheck.pytest_plugin;"
        "print(*{m.partition('.')[0] for m in set(sys.modules) - before} - sys.stdlib_module_names)"
    )
    package_names = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert sorted(package_names) == ["conjucheck", "lazy_loader"]


def test_plugin_prints_nothing_when_unused(pytester, run_pytest):
    pytester.makepyfile(test_other="def test_always_fails(): assert 0")
    assert "conjucheck" not in run_pytest("-q").stdout.str()


def test_seeds_differ_between_tests_and_are_reproducible(pytester, run_pytest):
    pytester.makepyfile(
        test_seeds="""
        import pytest
        @pytest.mark.parametrize("n", [1, 2])
        def test_prints_seed(cc_seed, n): print("seed", cc_seed)
        """
    )

    def collect_seeds(*arguments):
        return re.findall(r"seed (\d+)", run_pytest("-s", *arguments).stdout.str())

    first_seed, second_seed = collect_seeds()
    assert first_seed != second_seed
    assert collect_seeds("-k", "2", "--rootdir", "..") == [second_seed]
    assert {first_seed, second_seed}.isdisjoint(collect_seeds("--conjucheck-seed=7"))
    assert collect_seeds("--conjucheck-seed=random") != collect_seeds("--conjucheck-seed=random")
    assert run_pytest("--conjucheck-seed=invalid").ret == pytest.ExitCode.USAGE_ERROR


def test_failure_prints_message_and_replay_command(pytester, run_pytest):
    pytester.makepyfile(
        test_narrow=HEADER
        + """
class TestSampler:
    @pytest.mark.parametrize("sd", [0.9], ids=["a b"])
    def test_draws_match(self, sd): cc.assert_matches(build_sampler(sd), EXACT)
"""
    )
    first_run = run_pytest("--conjucheck-seed=random")
    first_run.assert_outcomes(failed=1)
    first_run.stdout.fnmatch_lines(["E *The draws disagree*spread*", "Replay: pytest *"])
    assert "assertions.py" not in first_run.stdout.str()
    command = re.search(r"Replay: pytest (.*)", first_run.stdout.str())[1]

    def get_error_lines(result):
        return [line for line in result.outlines if line.startswith("E ")]

    assert get_error_lines(run_pytest(*shlex.split(command))) == get_error_lines(first_run)


def test_summary_lists_inconclusive_results_under_xfail(pytester, run_pytest):
    pytester.makepyfile(
        test_few=HEADER
        + """
def test_without_xfail(): cc.assert_matches(build_sampler()(10, 0), EXACT)

@pytest.mark.xfail
def test_with_xfail(): cc.assert_matches(build_sampler()(10, 0), EXACT)
"""
    )
    result = run_pytest()
    result.assert_outcomes(failed=1, xfailed=1)
    result.stdout.fnmatch_lines(["*conjucheck: 2 inconclusive*", "INCONCLUSIVE *test_with_xfail*"])


def test_references_are_recorded_only_on_request(pytester, run_pytest):
    source = HEADER + (
        "@pytest.mark.parametrize('n', ['a/b', 'a-b'])\n"
        "def test_draws_match(cc_reference, n): cc_reference.assert_matches(build_sampler(SD))\n"
    )
    pytester.makepyfile(test_stored=source + "SD = 1")
    missing_reference_run = run_pytest()
    missing_reference_run.assert_outcomes(failed=2)
    missing_reference_run.stdout.fnmatch_lines(
        ["*no reference*", "*--conjucheck-update-references"]
    )
    assert not (pytester.path / "references").exists()

    run_pytest("--conjucheck-update-references").assert_outcomes(skipped=2)
    reference_contents = {
        path: path.read_bytes() for path in pytester.path.glob("references/test_stored/*")
    }
    assert [cc.Reference.load(path).names for path in reference_contents] == [["x"], ["x"]]
    run_pytest().assert_outcomes(passed=2)

    pytester.makepyfile(test_stored=source + "SD = 0.95")
    run_pytest().assert_outcomes(failed=2)
    assert all(path.read_bytes() == content for path, content in reference_contents.items())


def test_invalid_report_path_is_usage_error(run_pytest):
    assert run_pytest("--conjucheck-report=report.pdf").ret == pytest.ExitCode.USAGE_ERROR


def test_run_without_results_overwrites_existing_report(pytester, run_pytest):
    (pytester.path / "run.html").write_text("stale")
    run_pytest("--conjucheck-report=run.html")
    assert "stale" not in (pytester.path / "run.html").read_text()


@pytest.mark.parametrize("worker_count", ["0", pytest.param("2", marks=pytest.mark.slow)])
def test_report_contains_every_result(pytester, run_pytest, worker_count):
    pytest.importorskip("xdist")
    pytester.makepyfile(
        test_many=HEADER
        + """
@pytest.mark.parametrize("sd", [1, 0.8, 1.3], ids=["correct", "<b>narrow", "wide"])
def test_draws_match(sd, cc_seed): cc.assert_matches(build_sampler(sd)(1000, 1), EXACT)
"""
    )
    result = run_pytest(
        "-n", worker_count, "--conjucheck-report=out/run.html", "--conjucheck-seed=random"
    )
    result.assert_outcomes(passed=1, failed=2)
    result.stdout.fnmatch_lines(["*conjucheck: 2 fail, 1 pass*", "Wrote *run.html"])
    assert len(re.findall("Replay: ", result.stdout.str())) == 2
    page = (pytester.path / "out/run.html").read_text()
    assert all(
        f"test_draws_match[{name}]" in page for name in ("correct", "&lt;b&gt;narrow", "wide")
    )
    assert len(set(re.findall(r"--conjucheck-seed=(\d+)", page))) == 1
