"""Tests of `emit_results`, with a stub in place of the catalogue's runner."""

import json
import os
import shlex

import pytest
from reporting import result_factories

import conjucheck as cc
from conjucheck.cli import main, run


@pytest.fixture
def stub_results(monkeypatch, tmp_path):
    """Return a function that makes `run` yield the given steps.

    A step that is an exception is raised, and a step that is a function is called.
    """
    monkeypatch.chdir(tmp_path)

    def set_steps(*steps):
        def generate_results(args):
            for step in steps:
                if isinstance(step, BaseException):
                    raise step
                yield step(args) if callable(step) else step

        monkeypatch.setattr(run, "_generate_results", generate_results)

    return set_steps


def list_files(directory="reports"):
    return sorted(os.listdir(directory))


@pytest.mark.parametrize(
    ("verdicts", "exit_code"),
    [
        (["pass", "pass"], 0),
        ([None], 0),
        (["pass", "inconclusive"], 3),
        (["inconclusive", "fail", "pass"], 1),
    ],
)
def test_worst_verdict_sets_exit_code(verdicts, exit_code, stub_results):
    stub_results(*map(result_factories.make_minimal_result, verdicts))
    assert main(["run"]) == exit_code


def test_each_report_is_written_before_the_next_case_starts(stub_results, capsys):
    files_before_second_case = []
    stub_results(
        result_factories.make_minimal_result(case="a"),
        lambda _: (
            files_before_second_case.extend(list_files())
            or result_factories.make_minimal_result(case="b")
        ),
    )
    assert main(["run"]) == 0
    assert files_before_second_case == ["a.html", "a.json"]
    assert list_files() == ["a.html", "a.json", "b.html", "b.json", "index.html"]
    assert "2 passed" in capsys.readouterr().out


def test_format_option_selects_files(stub_results):
    stub_results(result_factories.make_minimal_result())
    assert main(["run", "--format", "none"]) == 0
    assert list_files(".") == []
    assert main(["run", "--format", "md,nc", "--format", "json", "--out", "a/b"]) == 0
    assert list_files("a/b") == ["bare.json", "bare.md"]


def test_json_option_redirects_other_output_to_stderr(stub_results, capfd):
    def print_and_return_result(_):
        print("from Python")
        os.write(1, b"from compiled code")
        return result_factories.make_minimal_result(case="é")

    stub_results(print_and_return_result)
    assert main(["run", "--json"]) == 0
    stdout, stderr = capfd.readouterr()
    assert [entry["case"] for entry in json.loads(stdout)["results"]] == ["é"]
    assert "from Python" in stderr
    assert "from compiled code" in stderr


def test_stored_command_has_single_case_and_generated_seed(stub_results):
    seeds = []
    stub_results(
        lambda args: seeds.append(args.seed) or result_factories.make_minimal_result(case="a b")
    )
    main(["run", "--all", "--sampler", "pymc"])
    command = shlex.split(cc.load("reports/a-b.json").provenance.command)
    assert command == ["conjucheck", "run", "a b", "--sampler", "pymc", "--seed", str(seeds[0])]


@pytest.mark.parametrize(
    ("exception", "exit_code", "expected_message"),
    [
        (KeyboardInterrupt(), 130, "interrupted"),
        (cc.InputError("bad \x1b[2J cell"), 2, r"error: bad \x1b[2J cell"),
        (ZeroDivisionError(), 70, "Traceback"),
    ],
)
def test_aborted_run_keeps_finished_reports(
    exception, exit_code, expected_message, stub_results, capfd
):
    stub_results(
        result_factories.make_minimal_result(case="a"),
        result_factories.make_minimal_result(case="b"),
        exception,
        result_factories.make_minimal_result(case="c"),
    )
    assert main(["run", "--json"]) == exit_code
    stdout, stderr = capfd.readouterr()
    assert list_files() == ["a.html", "a.json", "b.html", "b.json", "index.html"]
    assert len(json.loads(stdout)["results"]) == 2
    assert expected_message in stderr
    assert ("Traceback" in stderr) == (exit_code == 70)


def test_unwritable_output_directory_is_detected_before_first_case(stub_results, tmp_path, capsys):
    stub_results(AssertionError("the work started"))
    (tmp_path / "regular_file").touch()
    assert main(["run", "--out", "regular_file/subdirectory"]) == 2
    assert "cannot write to regular_file" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        (["frobnicate"], "frobnicate"),
        (["run", "--seed", "-1"], "--seed"),
        (["run", "--draws", "0"], "'0'"),
        (["run", "--chains", "2.5"], "'2.5'"),
        (["run", "--format", "pdf"], "'pdf'"),
        (["run", "bishop", "--all"], "--all"),
    ],
)
def test_usage_error_prints_one_line(arguments, expected_text, capsys):
    assert main(arguments) == 2
    stdout, stderr = capsys.readouterr()
    assert stdout == ""
    assert len(stderr.splitlines()) == 1
    assert expected_text in stderr
