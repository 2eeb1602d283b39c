import pytest

from conjucheck.cli import main

SOURCE = """
import pymc as pm
print("loading")
with pm.Model() as model:
    tau = pm.Gamma("tau", pm.Data("a", 2.0), pm.Data("b", 1.0))
    pm.Normal("y", {mean}, tau=tau, observed=[0.5, 1.5])
"""
CONJUGATE, SEMI_CONJUGATE = (SOURCE.format(mean=mean) for mean in (0, "pm.Normal('mu')"))


@pytest.fixture
def run_command(tmp_path, capsys):
    def run_derive_command(source, *arguments):
        (tmp_path / "model.py").write_text(source)
        return main(["derive", str(tmp_path / "model.py"), *arguments]), capsys.readouterr()

    return run_derive_command


def test_text_has_the_steps(run_command):
    exit_code, output = run_command(CONJUGATE)
    assert (exit_code, output.err) == (0, "loading\n")
    assert output.out.startswith("The log joint")
    assert "tau ~ Gamma(shape=a + n/2, rate=b + (Σ y^2)/2)" in output.out


def test_conditional_is_printed_as_latex(run_command):
    exit_code, output = run_command(SEMI_CONJUGATE, "tau", "--latex", "--no-steps")
    assert exit_code == 0
    assert output.out.startswith(r"\begin{aligned}")
    assert r"\tau \mid \mu \sim \operatorname{Gamma}" in output.out
    assert "log joint" not in output.out


def test_missing_closed_form_has_exit_code_3(run_command):
    exit_code, output = run_command(SEMI_CONJUGATE)
    assert exit_code == 3
    assert "breaks conjugacy in tau" in output.out


@pytest.mark.parametrize(
    ("source", "arguments", "message"),
    [("x = 1", (), "must define `model`"), (CONJUGATE, ("taus",), "Did you mean 'tau'")],
)
def test_invalid_input_has_exit_code_2(run_command, source, arguments, message):
    exit_code, output = run_command(source, *arguments)
    assert exit_code == 2
    assert message in output.err
