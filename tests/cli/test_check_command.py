import json
from pathlib import Path

import pytest

from conjucheck.cli import main

EXAMPLES = Path(__file__).parents[2] / "examples"
SOURCE = (EXAMPLES / "waiting_times.py").read_text()


def run_check_command(tmp_path, capfd, source, *arguments):
    (tmp_path / "derivation.py").write_text(source)
    exit_code = main(
        [
            "check",
            str(tmp_path / "derivation.py"),
            "--out",
            str(tmp_path),
            "--seed",
            "1",
            *arguments,
        ]
    )
    return exit_code, capfd.readouterr()


def test_correct_file_passes_and_writes_report(tmp_path, capfd):
    exit_code, output = run_check_command(tmp_path, capfd, SOURCE + "print('noise')", "--json")
    (result,) = json.loads(output.out)["results"]
    assert (exit_code, result["case"], result["verdict"]) == (0, "derivation", "pass")
    assert result["parameters"][0]["sample_mean"] == pytest.approx(6 / 21.5, rel=0.02)
    assert (tmp_path / "derivation.html").exists()


def test_incorrect_file_fails_and_prints_correction(tmp_path, capfd):
    exit_code, output = run_check_command(
        tmp_path, capfd, SOURCE.replace("scale=1 / b_n", "scale=b_n")
    )
    assert exit_code == 1
    assert "Gamma(shape 6, rate 21.5)" in " ".join(output.out.split())


def test_file_with_conditionals_is_checked(tmp_path, capfd):
    source = (EXAMPLES / "gibbs_hierarchy.py").read_text()
    assert run_check_command(tmp_path, capfd, source)[0] == 0
    assert run_check_command(tmp_path, capfd, source.replace("len(y) / 2", "len(y)"))[0] == 1


def test_file_with_inputs_reports_counterexample(tmp_path, capfd):
    source = """
import pymc as pm
from scipy import stats
from conjucheck import strategies

inputs = {"a": strategies.positive(), "b": strategies.positive()}

def model(a, b):
    with pm.Model() as pymc_model:
        pm.Bernoulli("y", pm.Beta("p", a, b), observed=[0, 1])
    return pymc_model

def posterior(a, b):
    return {"p": stats.beta(b + 1, a + 1)}
"""
    exit_code, output = run_check_command(tmp_path, capfd, source, "--json")
    assert exit_code == 1
    assert json.loads(output.out)["results"][0]["counterexample"] == {"a": "1.0", "b": "2.0"}


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("x = 1", "must define `model`"),
        ("x = 1\n1 / 0", "line 2, raised ZeroDivisionError"),
        ("def (", "SyntaxError"),
        ("raise SystemExit(0)", "SystemExit"),
        (SOURCE.replace("posterior =", "posteriour ="), "Gamma(shape 6, rate 21.5)"),
    ],
)
def test_invalid_file_prints_error_without_traceback(tmp_path, capfd, source, message):
    exit_code, output = run_check_command(tmp_path, capfd, source)
    assert exit_code == 2
    assert message in output.err
    assert "Traceback" not in output.err
