"""Tests of the process pool, in subprocesses: workers import the script, and receive signals."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

SCRIPT = """
import os, sys, time
from pathlib import Path
from conjucheck import InputError, parallel
from conjucheck.cli.workers import map_in_processes

def run_job(job):
    if job == "invalid":
        raise InputError("invalid job")
    if job == "crash":
        os._exit(9)
    if job == "slow":
        time.sleep(600)
    if job == "late":  # finishes only after the next job has run
        while not Path("early").exists():
            time.sleep(0.01)
    if job == "announce":
        print("announced", flush=True)
        time.sleep(600)
    if job == "large":
        return job, bytes(50_000_000)
    Path(job).touch()
    return job, parallel.get_core_count()

if __name__ == "__main__":
    parallel.set_core_limit(2)
    try:
        for result in map_in_processes(run_job, sys.argv[1:]):
            if result[0] == "large":
                raise InputError("the consumer stopped")
            print(*result, flush=True)
    except (KeyboardInterrupt, Exception) as error:
        print(type(error).__name__)
"""


@contextmanager
def start_script(directory, *jobs):
    (directory / "bin").mkdir()
    (directory / "bin/script.py").write_text(SCRIPT)
    with subprocess.Popen(
        [sys.executable, "bin/script.py", *jobs],
        cwd=directory,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        # A test runner that was started in the background ignores SIGINT, and children inherit
        # that.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as child:
        try:
            yield child
        except BaseException:
            os.killpg(child.pid, signal.SIGKILL)
            raise


def read_output(child):
    """Return stdout and stderr. The pipes close only after every worker has exited."""
    return child.communicate(timeout=120)


def test_results_are_ordered_and_cores_are_divided_among_workers(tmp_path):
    with start_script(tmp_path, "late", "early", "third") as child:
        assert read_output(child) == ("late 1\nearly 1\nthird 1\n", "")


def test_user_file_does_not_shadow_standard_module(tmp_path):
    (tmp_path / "signal.py").write_text("raise SystemExit('the standard module was shadowed')")
    with start_script(tmp_path, "first", "second") as child:
        assert read_output(child) == ("first 1\nsecond 1\n", "")


def test_single_job_uses_all_cores(tmp_path):
    with start_script(tmp_path, "only") as child:
        assert read_output(child) == ("only 2\n", "")


@pytest.mark.parametrize(
    ("job", "exception_name"), [("invalid", "InputError"), ("crash", "BrokenProcessPool")]
)
def test_failure_terminates_other_jobs(tmp_path, job, exception_name):
    with start_script(tmp_path, job, "slow", "slow", "slow", "slow", "slow") as child:
        assert read_output(child) == (f"{exception_name}\n", "")


def test_shutdown_does_not_deadlock_during_result_transfer(tmp_path):
    with start_script(tmp_path, *["large"] * 20) as child:
        assert read_output(child) == ("InputError\n", "")


@pytest.mark.parametrize("send_signal", [os.kill, os.killpg])
def test_sigint_terminates_workers_and_yields_finished_results(tmp_path, send_signal):
    # The pool queues three jobs, and queues a fourth only after it has received a result.
    with start_script(tmp_path, "slow", "quick", "next", "announce", *["slow"] * 5) as child:
        assert child.stdout.readline() == "announced\n"
        send_signal(child.pid, signal.SIGINT)
        stdout, stderr = read_output(child)
    assert (stdout.replace("next 1\n", ""), stderr) == ("quick 1\nKeyboardInterrupt\n", "")


def test_workers_exit_when_parent_is_killed(tmp_path):
    with start_script(tmp_path, "announce", "slow") as child:
        assert child.stdout.readline() == "announced\n"
        child.kill()
        assert read_output(child)[0] == ""
