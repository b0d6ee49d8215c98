"""What the benchmarks share: timing, and the row that each one yields."""

import contextlib
import json
import resource
import subprocess
import sys
import time
from typing import NamedTuple

import cyclecheck


class Row(NamedTuple):
    job: str
    ours: float
    peer: str = ""
    theirs: float | None = None
    goal: str = ""  # "<= 1.3" or ">= 50" of the ratio, or "< 5" of our own figure
    unit: str = "s"

    def cells(self):
        sign, _, bound = self.goal.partition(" ")
        ratio = None if self.theirs is None else self.ours / self.theirs
        shown, goal, met = "", "", None
        if ratio is not None:
            cheaper = sign != "<=" and ratio < 1
            shown = f"{1 / ratio:,.1f}x cheaper" if cheaper else f"{ratio:.2f}x"
        if sign:
            limit = float(bound)
            met = (
                self.ours < limit
                if sign == "<"
                else ratio <= (limit if sign == "<=" else 1 / limit)
            )
            goal = {
                "<": "none" if self.unit == "alarms" else f"under {bound} {self.unit}",
                "<=": f"at most {bound}x",
                ">=": f"{limit:,g}x cheaper",
            }[sign]
            goal += ": met" if met else ": MISSED"
        return [
            self.job,
            self._figure(self.ours),
            self.peer,
            self._figure(self.theirs),
            shown,
            goal,
        ]

    def _figure(self, value):
        if value is None:
            return ""
        if self.unit == "s" and value < 1:
            return f"{value * 1000:.3g} ms"
        if self.unit == "%":
            return f"{value:.2g}%"
        return f"{value:,.{2 if self.unit == 's' else 0}f} {self.unit}"


def cpu(function, repeats=3, calls=1):
    """Return the least CPU time of one call, over several batches."""
    times = []
    for _ in range(repeats):
        start = time.process_time()
        for _ in range(calls):
            function()
        times.append((time.process_time() - start) / calls)
    return min(times)


def in_turns(*functions, rounds=9):
    """Return the least CPU time of each. They alternate, so that a slow spell strikes both."""
    return map(min, *[[cpu(each, 1) for each in functions] for _ in range(rounds)])


def failing(function, *arguments):
    """Return a function that calls `function`, which must fail."""

    def call():
        with contextlib.suppress(AssertionError):
            function(*arguments)
            raise RuntimeError(f"{function} should have failed")

    return call


def child(command, **options):
    """Return the CPU time and the output of a command that must succeed."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    done = subprocess.run(command, capture_output=True, text=True, **options)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    if done.returncode:
        raise RuntimeError(f"{command} failed:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, done.stdout


def in_new_process(function, *arguments):
    """Return the result of a call on a heap of its own. The arguments must be literals."""
    call = f"{function.__module__}.{function.__name__}(*{arguments!r})"
    code = f"import json, {function.__module__}; print(json.dumps({call}))"
    return json.loads(child([sys.executable, "-c", code])[1])


def peak_growth(function):
    """Return by how many MB a call raises the peak of resident memory."""
    cyclecheck.reset_memory_stats("host")
    start = cyclecheck.get_memory_usage("host")
    function()
    return (cyclecheck.get_memory_info("host")["peak"] - start) / 1e6


class Item:
    pass
