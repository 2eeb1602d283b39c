"""The results of a pytest session: a terminal summary and an HTML report."""

from collections import Counter

import pytest

from conjucheck.errors import InputError


class SessionSummary:
    """Collects the results of all tests. Under xdist, it runs in the controller process."""

    def __init__(self, config: pytest.Config) -> None:
        self._entries: list[tuple[str, dict[str, str]]] = []
        self._report_message = ""
        report_path = config.option.conjucheck_report
        self._report_path = config.invocation_params.dir / report_path if report_path else None
        if self._report_path is not None:
            from conjucheck.reporting import check_writable

            if self._report_path.suffix.lower() != ".html":
                raise pytest.UsageError(
                    f"--conjucheck-report must end in .html; got {report_path!r}."
                )
            try:
                check_writable(self._report_path.parent)
            except InputError as error:
                raise pytest.UsageError(str(error)) from None

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._entries += [(report.nodeid, entry) for entry in getattr(report, "conjucheck", ())]

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        self._entries.sort(key=lambda entry: entry[0])
        if self._report_path is None:
            return
        from conjucheck.reporting import save_combined
        from conjucheck.reporting.storage import from_json

        results = [from_json(entry["json"])[0] for _, entry in self._entries if "json" in entry]
        try:
            # Write the report even without results, so that it replaces that of an earlier run.
            self._report_message = (
                f"Wrote {save_combined(results, self._report_path, title='Test run')}"
            )
        except InputError as error:
            self._report_message = str(error)
            session.exitstatus = session.exitstatus or pytest.ExitCode.USAGE_ERROR

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if not self._entries and self._report_path is None:
            return
        from conjucheck.reporting import escape_control_characters

        counts = Counter(entry["verdict"] for _, entry in self._entries)
        totals = ", ".join(f"{count} {verdict}" for verdict, count in sorted(counts.items()))
        terminalreporter.section(f"conjucheck: {totals or 'no results'}")
        # List these even if xfail or pytest.raises treated the error as the expected failure.
        for node_id, entry in self._entries:
            if entry["verdict"] in ("inconclusive", "recorded"):
                line = f"{entry['verdict'].upper()} {node_id}: {' '.join(entry['message'].split())}"
                terminalreporter.line(escape_control_characters(line), yellow=True)
        if self._report_message:
            terminalreporter.line(self._report_message)
