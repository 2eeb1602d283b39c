"""The plugin's state for one test: its seed, its stored references and its results."""

import os
import re
import shlex
import zlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

import conjucheck

if TYPE_CHECKING:
    from conjucheck.result import Result

_UPDATE_FLAG = "--conjucheck-update-references"
_MAX_STEM_LENGTH = 100
# The values of `Result.case` when the user gives no name.
_DEFAULT_CASE_NAMES = ("compare", "check", "sbc", "kernel", "conditionals")


class ResultRecorder:
    """Records a test's results, and attaches them to its reports as dicts that xdist can send."""

    def __init__(self, item: pytest.Item) -> None:
        self.item = item
        self.recorded_paths: list[Path] = []
        self._entries: list[dict[str, str]] = []
        self._is_plugin_used = False

    @property
    def test_name(self) -> str:
        """The test's name in its file. Unlike the node ID, it omits rootdir and xdist groups."""
        nodes = self.item.listchain()
        return "::".join(
            node.name for node in nodes if node.path.is_file() and not isinstance(node, pytest.File)
        )

    def generate_seed(self) -> int:
        self._is_plugin_used = True
        base_seed = self.item.config.option.conjucheck_seed
        return zlib.crc32(f"{base_seed} {self.item.path.name} {self.test_name}".encode()) >> 1

    def build_command(self, *options: str) -> str:
        config = self.item.config
        file_path = os.path.relpath(self.item.path, config.invocation_params.dir)
        seed = f"--conjucheck-seed={config.option.conjucheck_seed}"
        return shlex.join(["pytest", f"{file_path}::{self.test_name}", seed, *options])

    def record_result(self, result: Result) -> None:
        self._is_plugin_used = True
        entry = {"verdict": str(result.verdict), "message": result.message}
        if self.item.config.option.conjucheck_report:
            from conjucheck.reporting import to_json

            case_suffix = "" if result.case in _DEFAULT_CASE_NAMES else f": {result.case}"
            case = f"{self.item.path.name}::{self.test_name}{case_suffix}"
            provenance = replace(result.provenance, command=self.build_command())
            entry["json"] = to_json([replace(result, case=case, provenance=provenance)])
        self._entries.append(entry)

    def record_reference(self, path: Path) -> None:
        self.recorded_paths.append(path)
        self._entries.append({"verdict": "recorded", "message": str(path)})

    def annotate_report(self, report: pytest.TestReport) -> None:
        if self._entries:
            report.conjucheck, self._entries = self._entries, []  # type: ignore[attr-defined]
        if report.failed and self._is_plugin_used and hasattr(report.longrepr, "addsection"):
            report.longrepr.addsection("conjucheck", f"Replay: {self.build_command()}")  # type: ignore[union-attr]
        if report.when == "call" and report.passed and self.recorded_paths:
            file_path, line, _ = self.item.location
            report.outcome = "skipped"
            report.longrepr = (
                file_path,
                (line or 0) + 1,
                "recorded a reference instead of comparing with it",
            )


class StoredReference:
    """The references of one test, stored in references/FILE/TEST.json beside the test file."""

    def __init__(self, recorder: ResultRecorder) -> None:
        self._recorder = recorder

    def get_path(self, name: str | None = None) -> Path:
        full_name = self._recorder.test_name.replace("::", ".") + (f"-{name}" if name else "")
        stem = re.sub(r"[^\w.-]+", "-", full_name, flags=re.ASCII)[:_MAX_STEM_LENGTH].strip("-")
        if stem != full_name:  # otherwise test[a/b] and test[a-b] would share a file
            stem += f"-{zlib.crc32(full_name.encode()):08x}"
        test_path = self._recorder.item.path
        return test_path.parent / "references" / test_path.stem / f"{stem}.json"

    def assert_matches(
        self,
        draws: Any,
        *,
        name: str | None = None,
        variables: Sequence[str] | None = None,
        **options: Any,
    ) -> Result | None:
        """Assert that `draws` match the stored reference, as `conjucheck.assert_matches` does.

        With --conjucheck-update-references, record `draws` as the reference instead. Without it,
        the test fails if there is no reference.

        Parameters
        ----------
        draws : object
            Draws or a sampler function, in any form that `conjucheck.compare` accepts.
        name : str, optional
            A name that distinguishes several references of one test.
        variables : sequence of str, optional
            The variables to record. By default, all variables are recorded.
        **options
            Keyword arguments for `conjucheck.assert_matches`.

        Returns
        -------
        Result or None
            The result of the comparison, or None if the reference was recorded.

        Examples
        --------
        >>> import numpy as np
        >>> def test_draws_match_reference(cc_reference, cc_seed):
        ...     draws = {"x": np.random.default_rng(cc_seed).normal(size=(4, 5000))}
        ...     cc_reference.assert_matches(draws, name="normal")
        """
        __tracebackhide__ = True
        recorder, path = self._recorder, self.get_path(name)
        if recorder.item.config.option.conjucheck_update_references:
            if path in recorder.recorded_paths:
                pytest.fail(
                    "This test has several references. Give each a distinct `name`.", pytrace=False
                )
            conjucheck.Reference.record(
                draws, variables=variables, seed=recorder.generate_seed()
            ).save(path)
            recorder.record_reference(path)
            return None
        if not path.exists():
            pytest.fail(
                f"There is no reference {path}. If the current sampler is correct, record "
                "a reference with this command and commit the file:"
                f"\n  {recorder.build_command(_UPDATE_FLAG)}",
                pytrace=False,
            )
        return conjucheck.assert_matches(draws, path, name=name or "compare", **options)
