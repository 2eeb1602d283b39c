"""The checks of a user's Python script, which are selected by the names that it defines."""

import inspect
import runpy
import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from conjucheck.errors import InputError
from conjucheck.result import Result
from conjucheck.validation.check import check
from conjucheck.validation.conditionals import check_conditionals
from conjucheck.validation.identify import identify
from conjucheck.validation.kernel import check_kernel
from conjucheck.validation.sequential import check_sequential
from conjucheck.validation.sweep import sweep
from conjucheck.validation.variational.check import check_variational

# Any one of these requests `check`.
_CHECK_NAMES = ("posterior", "marginals", "log_evidence", "draws_from")
_CLAIM_NAMES = (*_CHECK_NAMES, "predictive", "new_data", "updated", "labels")
# The name that requests each further check, and the suffix of its result among several.
_RESULT_SUFFIXES = {"conditionals": "conditionals", "updates": "variational", "step": "kernel"}
_REQUEST_NAMES = {*_CHECK_NAMES, *_RESULT_SUFFIXES, "sequential"}
_VARIATIONAL_NAMES = ("updates", "initial", "elbo")
_SWEEP_NAMES = ("model", "posterior", "inputs", "predictive", "log_evidence", "sequential")


def check_file(path: Path, options: Mapping[str, Any]) -> Iterator[Result]:
    """Yield the result of each check. `options` are keywords of `check`, and include `seed`."""
    with _open_script(path) as definitions:
        yield from _run_checks(definitions, path, options)


@contextmanager
def load_model(path: Path) -> Iterator[Any]:
    """Provide the script's `model`, while the script's own modules can be imported."""
    with _open_script(path) as definitions:
        if "model" not in definitions:
            raise InputError(f"{path} must define `model`; see `conjucheck derive --help`.")
        yield definitions["model"]


@contextmanager
def _open_script(path: Path) -> Iterator[dict[str, Any]]:
    if not path.is_file():
        raise InputError(f"There is no file {str(path)!r}.")
    # As under `python FILE.py`, the script can import modules from its own directory.
    sys.path.insert(0, script_directory := str(path.resolve().parent))
    try:
        yield _load_definitions(path)
    finally:
        sys.path.remove(script_directory)


def _load_definitions(path: Path) -> dict[str, Any]:
    try:
        definitions = runpy.run_path(str(path), run_name=path.stem)
        # `updates` is also a common name for a count.
        if not isinstance(definitions.get("updates"), Mapping):
            definitions.pop("updates", None)
        if not _is_transition(definitions):
            definitions.pop("step", None)
        if "inputs" not in definitions or not callable(definitions.get("model")):
            definitions.pop("inputs", None)
            definitions |= {
                name: definitions[name]()
                for name in ("model", "conditionals", *_CLAIM_NAMES)
                if inspect.isfunction(definitions.get(name))
                and _has_no_required_parameters(definitions[name])
            }
    except (Exception, SystemExit) as error:
        line_numbers = [
            frame.lineno
            for frame in traceback.extract_tb(error.__traceback__)
            if frame.filename == str(path)
        ]
        location = f", line {line_numbers[-1]}," if line_numbers else ""
        raise InputError(f"{path}{location} raised {type(error).__name__}: {error}") from error
    return definitions


def _is_transition(definitions: Mapping[str, Any]) -> bool:
    """Return whether `step` is a sampler's transition, and not a step size or a helper."""
    if not callable(step := definitions.get("step")):
        return False
    is_only_request = definitions.keys() & _REQUEST_NAMES == {"step"}
    return is_only_request or not {"state", "rng"}.isdisjoint(inspect.signature(step).parameters)


def _has_no_required_parameters(function: Any) -> bool:
    return all(
        parameter.default is not parameter.empty
        for parameter in inspect.signature(function).parameters.values()
    )


def _reject_unused_definitions(
    definitions: dict[str, Any], path: Path, options: Mapping[str, Any]
) -> None:
    """Raise InputError for a claim or a sampler that no check would test."""
    if "inputs" in definitions:
        unused_names, reason = (
            {*_RESULT_SUFFIXES, *_CLAIM_NAMES} - {*_SWEEP_NAMES, "labels"},
            "a sweep does not use it",
        )
    elif definitions.keys().isdisjoint(_CHECK_NAMES) and definitions.keys() & _REQUEST_NAMES:
        unused_names, reason = {"predictive", "updated"}, "it needs `posterior`"
    else:
        return
    for name in sorted(unused_names & definitions.keys()):
        raise InputError(f"{path} defines `{name}`, which would not be checked: {reason}.")
    if options.get("sampler") is not None:
        raise InputError(f"--sampler would not be checked: {path} requests no comparison of draws.")


def _run_checks(
    definitions: dict[str, Any], path: Path, options: Mapping[str, Any]
) -> Iterator[Result]:
    def select_definitions(names: tuple[str, ...]) -> dict[str, Any]:
        return {name: definitions[name] for name in names if name in definitions}

    name, seed, model = path.stem, options["seed"], definitions.get("model")
    if model is None and "sequential" not in definitions:
        raise InputError(
            f"{path} must define `model` and `posterior`; see `conjucheck check --help`."
        )
    _reject_unused_definitions(definitions, path, options)
    if "inputs" in definitions:
        if "posterior" not in definitions:
            raise InputError(
                f"{path} defines `inputs`, so it needs `posterior`, a function of them."
            )
        yield sweep(**select_definitions(_SWEEP_NAMES), seed=seed, name=name)
        return
    _require_claims(definitions, path, seed)
    requests = [key for key in _RESULT_SUFFIXES if key in definitions]
    result_names = {key: f"{name}-{_RESULT_SUFFIXES[key]}" for key in requests}
    if select_definitions(_CHECK_NAMES):
        yield check(model, **select_definitions(_CLAIM_NAMES), **options, name=name)
    elif requests:
        result_names[requests[0]] = name
    for key, result_name in result_names.items():
        keywords = {"seed": seed, "name": result_name}
        if key == "conditionals":
            yield check_conditionals(model, definitions[key], **keywords)
        elif key == "updates":
            yield check_variational(model, **select_definitions(_VARIATIONAL_NAMES), **keywords)
        else:
            keywords |= {} if "updates" in definitions else select_definitions(("initial",))
            keywords |= {k: options[k] for k in ("detect", "false_alarm") if k in options}
            yield check_kernel(model, definitions[key], **keywords)
    if "sequential" in definitions:
        yield check_sequential(**definitions["sequential"], name=f"{name}-sequential")


def _require_claims(definitions: dict[str, Any], path: Path, seed: int) -> None:
    """Raise InputError if a misspelt name could give a pass for a posterior never claimed."""
    requests = definitions.keys() & _REQUEST_NAMES
    if requests - {"marginals", "log_evidence", "draws_from"}:
        return
    misspelt_names = get_close_matches("posterior", definitions, n=1, cutoff=0.85)
    if requests and not misspelt_names and "predictive" not in definitions:
        return
    posterior = identify(definitions["model"], seed=seed)
    raise InputError(
        f"{path} defines no `posterior`, `conditionals` or `step`. "
        + "".join(f"Is `{name}` misspelt? " for name in misspelt_names)
        + "To test NUTS against the model alone, define `posterior = None`. "
        + (f"The model's closed form is:\n{posterior.message}" if posterior else posterior.message)
    )
