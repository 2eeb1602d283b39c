"""Tests of the `list` and `run` commands on the catalogue."""

import json
import shlex
import signal
import subprocess
import sys

import pytest

import conjucheck as cc
from conjucheck.catalogue import FAMILIES
from conjucheck.cli import main

CASES = [case.name for family in FAMILIES for case in family.cases]


def test_list_shows_every_case(capsys):
    assert main(["list"]) == 0
    assert set(CASES) <= set(capsys.readouterr().out.split())
    assert main(["list", "--json"]) == 0
    document = json.loads(capsys.readouterr().out)
    assert [case["name"] for family in document["families"] for case in family["cases"]] == CASES
    assert document["groups"]["bishop"] == ["bishop-1", "bishop-2", "bishop-10", "bishop-1000"]


@pytest.mark.parametrize("argument", ["--help", "list"])
def test_help_and_list_skip_slow_imports(argument):
    command = [sys.executable, "-X", "importtime", "-m", "conjucheck", argument]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported_modules = {line.split()[-1] for line in log.splitlines()}
    assert "argparse" in imported_modules
    assert not imported_modules & {"scipy", "pandas", "matplotlib", "pymc", "jinja2"}


def test_run_defaults_to_bishop_group(tmp_path, capfd):
    assert (
        main(["run", "--sampler", "none", "--json", "--out", str(tmp_path), "--format", "json"])
        == 0
    )
    results = json.loads(capfd.readouterr().out)["results"]
    assert [result["case"] for result in results] == [f"bishop-{n}" for n in (1, 2, 10, 1000)]
    assert {result["verdict"] for result in results} == {"pass"}


def test_report_command_reproduces_draws(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(["run", "bishop-2", "bishop-10", "--format", "json"]) == 0
    first_result = cc.load("reports/bishop-10.json")
    assert main([*shlex.split(first_result.provenance.command)[1:], "--out", "repeated"]) == 0
    assert first_result.parameters[0].sample_mean is not None
    assert cc.load("repeated/bishop-10.json").parameters == first_result.parameters


@pytest.mark.parametrize(
    ("arguments", "invalid_name"),
    [(["bishop-11"], "bishop-11"), (["bishop-1", "--sampler", "nuts"], "nuts")],
)
def test_unknown_name_exits_with_code_2(arguments, invalid_name, capsys):
    assert main(["run", *arguments, "--format", "none"]) == 2
    assert invalid_name in capsys.readouterr().err


@pytest.mark.slow
def test_sigint_stops_run_and_keeps_finished_reports(tmp_path):
    command = [sys.executable, "-m", "conjucheck", "run", "--all", "--out", str(tmp_path)]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        # A test runner that was started in the background ignores SIGINT, and children inherit
        # that.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as child:
        json_lines = (line for line in child.stdout if line.rstrip().endswith(".json"))
        next(json_lines), next(json_lines)
        child.send_signal(signal.SIGINT)
        stderr = child.communicate(timeout=120)[1]
    assert child.returncode == 130
    assert "Traceback" not in stderr
    assert (tmp_path / "index.html").is_file()
    assert 2 <= len([cc.load(path) for path in tmp_path.glob("*.json")]) < len(CASES)


def test_workers_return_draws_for_netcdf_format(tmp_path):
    assert main(["run", "bishop-2", "bishop-10", "--format", "nc", "--out", str(tmp_path)]) == 0
    assert {path.name for path in tmp_path.iterdir()} == {"bishop-2.nc", "bishop-10.nc"}


def test_report_is_identical_with_and_without_workers(tmp_path):
    for directory_name, other_cases in {"alone": [], "together": ["bishop-1"]}.items():
        arguments = ["run", *other_cases, "bishop-10", "--sampler", "none", "--seed", "1"]
        assert main([*arguments, "--out", str(tmp_path / directory_name)]) == 0
    page = (tmp_path / "together/bishop-10.html").read_text()
    assert "<img" in page
    # Only a run of several cases has an index to link to.
    lines = [line for line in page.splitlines() if '<nav class="index-link"' not in line]
    assert lines == (tmp_path / "alone/bishop-10.html").read_text().splitlines()
