"""What several test modules share."""

import gc
import os
import subprocess
import sys
import sysconfig
import textwrap
import tracemalloc
from pathlib import Path

import pytest

import cyclecheck
from cyclecheck._probe.primitives import IS_NATIVE

ROOT = Path(__file__).parent.parent
FREE_THREADED = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))


class Node:
    def __init__(self, **attributes):
        for name, value in attributes.items():
            setattr(self, name, value)


class Job:
    def __init__(self):
        self.err = None
        self.payload = bytearray(10_000)

    def run(self):
        try:
            raise ValueError("secret value")
        except Exception as e:
            self.err = e


def make_cycle():
    node = Node()
    node.me = node


def job_report(times=1):
    def body():
        for _ in range(times):
            Job().run()

    return cyclecheck.find_cycles(body)


def slow(*values):
    """Mark parameters whose cases one interpreter is enough for."""
    return [pytest.param(value, marks=pytest.mark.slow) for value in values]


def cuts(report):
    return sorted(cut for finding in report.findings for cut in finding.cuts)


def fails(function, *args):
    """Return the LeakError that a call raises, without the traceback that would pin its frames."""
    with pytest.raises(cyclecheck.LeakError) as caught:
        function(*args)
    return caught.value.with_traceback(None)


def process_state():
    return {
        "enabled": gc.isenabled(),
        "threshold": gc.get_threshold(),
        "debug": gc.get_debug(),
        "callbacks": list(gc.callbacks),
        "garbage": list(map(id, gc.garbage)),
        "frozen": gc.get_freeze_count(),
        "tracing": tracemalloc.is_tracing(),
        "stderr": sys.stderr,
        "unraisablehook": sys.unraisablehook,
        "imports": sys.modules["_frozen_importlib"]._ModuleLockManager,
    }


#: For a child whose allocations our coverage tracer would disturb, or that runs its own.
UNTRACED = {"COVERAGE_PROCESS_CONFIG": "", "COVERAGE_FILE": ""}


def python(*arguments, cwd=None, env=None, **options):
    """Run this interpreter in a child process."""
    environment = {**os.environ, **(env or {})}
    options = {"capture_output": True, "text": True, "timeout": 300, **options}
    return subprocess.run(
        [sys.executable, *map(str, arguments)], cwd=cwd, env=environment, **options
    )


def run_code(code, **options):
    """Run a snippet in a fresh process, demand that it succeeds, and return its output."""
    done = python("-c", textwrap.dedent(code), **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


#: For a child that is to run on the probe's twin.
ON_THE_TWIN = {"_CYCLECHECK_TWIN": "1"}

needs_c_probe = pytest.mark.skipif(not IS_NATIVE, reason="needs the probe in C")

#: How often a watched program's repaired twin has to be clean.
REPEATS = int(os.environ.get("CYCLECHECK_REPEATS", "1"))
