"""The coverage and the speed of `derive`, and the verdicts on formula claims."""

import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from statistics import median
from typing import Any

import sympy

import conjucheck as cc
from benchmarks.measurement import ROOT, print_header, print_row
from conjucheck.catalogue import FAMILIES
from conjucheck.symbolic.derivation import Derivation
from conjucheck.validation.formula_corrections import disable_symbolic_corrections

_FIRST_CALL = """
import time, pymc as pm, conjucheck as cc
with pm.Model() as model:
    pm.Exponential("wait", pm.Gamma("rate", pm.Data("a", 2.0), pm.Data("b", 1.0)), observed=[1, 2])
start_time = time.process_time()
str(cc.derive(model))
print(time.process_time() - start_time)
"""


def _report_coverage(label: str, models: dict[str, Any]) -> dict[str, Derivation]:
    derivations, times = {}, []
    for name, model in models.items():
        start_time = time.process_time()
        derivations[name] = cc.derive(model)
        times.append(time.process_time() - start_time)
    derived_count = sum(map(bool, derivations.values()))
    evidence_count = sum(entry.log_evidence is not None for entry in derivations.values())
    print_row(
        label,
        len(models),
        derived_count,
        evidence_count,
        f"{median(times):.2f} s",
        f"{max(times):.2f} s",
    )
    return derivations


def _generate_coincidences(model: Any, derivation: Derivation) -> Iterator[dict[str, Any]]:
    """Yield the derived formulas, with each scalar `pm.Data` in turn replaced by its value."""
    for variable in model.data_vars:
        symbol = sympy.Symbol(variable.name)
        formulas = [f for factor in derivation.parameters.values() for f in factor.values()]
        if variable.ndim or not any(formula.has(symbol) for formula in formulas):
            continue
        replacement = {symbol: sympy.Float(float(variable.get_value()), 17)}
        yield {
            name: (
                derivation.families[name],
                {key: formula.xreplace(replacement) for key, formula in parameters.items()},
            )
            for name, parameters in derivation.parameters.items()
        }


def main() -> None:
    sys.path.insert(0, str(ROOT / "tests"))
    from symbolic_models import MODELS

    command = [sys.executable, "-c", _FIRST_CALL]
    first_call = min(float(subprocess.check_output(command, cwd=ROOT)) for _ in range(3))
    print(f"The first call in a process takes {first_call:.2f} s of CPU, imports included.\n")
    models = {name: build_model() for name, (build_model, _) in MODELS.items()}
    cc.derive(models["exponential"])
    print_header("Models", "Count", "Derived", "With log evidence", "Median CPU", "Slowest")
    catalogue = {family.name: family.cases[0].problem().build_model() for family in FAMILIES}
    failures = {
        k: entry for k, entry in _report_coverage("Catalogue", catalogue).items() if not entry
    }
    derivations = _report_coverage("Others", models)
    print(*(f"\n- {name}: {entry.message}" for name, entry in failures.items()), "\n")

    verdicts: dict[str, Counter] = {"Correct": Counter(), "Correct only by coincidence": Counter()}
    with disable_symbolic_corrections():
        for seed, (name, model) in enumerate(models.items()):
            claim_sets = (
                [derivations[name].parameters],
                _generate_coincidences(model, derivations[name]),
            )
            for counter, claims in zip(verdicts.values(), claim_sets, strict=True):
                counter.update(cc.check(model, c, sampler=None, seed=seed).verdict for c in claims)
    print_header("Formulas", "pass", "inconclusive", "fail")
    for label, counter in verdicts.items():
        print_row(label, counter["pass"], counter["inconclusive"], counter["fail"])


if __name__ == "__main__":
    main()
