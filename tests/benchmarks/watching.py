"""`watch` and `largest_holders` on a heap of 2M objects, beside guppy3 and memray."""

import json
import sys
from pathlib import Path

import psutil

import cyclecheck
from tests.benchmarks import service
from tests.benchmarks.measure import Row, child, cpu
from tests.benchmarks.service import ORDERS, fill

SETTLING, SETTLED = 60, 180  # seconds


def unwatched(*words):
    return json.loads(child([sys.executable, service.__file__, *map(str, words)])[1])


def watched(*words):
    """Also see that the watch has found the leak, and nothing else."""
    watch = [sys.executable, "-m", "cyclecheck", "watch", "--keep-status", "-o", "r.json"]
    figures = json.loads(child([*watch, service.__file__, *map(str, words)])[1])
    report = cyclecheck.Report.load("r.json")
    assert [finding.cuts for finding in report.findings] == [("__main__.PAGES",)], report
    return figures


def watch_a_service():
    ours, plain = watched("busy", SETTLING, SETTLED), unwatched("busy", SETTLING, SETTLED)
    job = "`watch` on a busy service with 2M objects"
    yield Row(
        f"{job}: the longest pause", ours["pause"], "`gc.collect()`", ours["collect"], "<= 1.5"
    )
    for span, when, goals in (("late", "after", ("< 1", "< 3")), ("early", "in", ("", ""))):
        own, probe, watcher = ours[span]
        job = f"The same: CPU {when} the first minute"
        yield Row(f"{job}, in the program", 100 * probe / own, goal=goals[0], unit="%")
        yield Row(
            f"{job}, with the watcher", 100 * (probe + watcher) / own, goal=goals[1], unit="%"
        )
    peaks = ours["peak"] / 1e6, "Unwatched", plain["peak"] / 1e6
    yield Row("The same: peak memory of the program", *peaks, "<= 1.05", "MB")


def preloaded_workers():
    words = ("forked", 4, 2_000_000, 40)
    more = watched(*words)["unshared"] - unwatched(*words)["unshared"]
    job = "What a watch makes each of four workers unshare, of 2M preloaded objects"
    yield Row(job, more / 1e6, goal="< 10", unit="MB")


def many_workers():
    few, many = (watched("forked", n, 400_000, 90)["watcher"] / 1e6 for n in (2, 16))
    yield Row("The watcher's peak: 16 workers of 400,000 objects", many, "Two", few, unit="MB")


def many_readings():
    counts = []
    with cyclecheck.watch(every=1e6, min_bytes=0) as watcher:
        process, sizes = psutil.Process(watcher._pid), []
        for number in range(1, 10_001):
            counts.append(None)  # a holder that grows, by 8 bytes
            watcher.report()
            if number in (1000, 10_000):
                sizes.append(process.memory_info().rss / 1e6)
    job = "The watcher's memory after 10,000 readings"
    yield Row(job, sizes[1], "After 1,000", sizes[0], "<= 1.05", "MB")


def largest():
    from guppy import hpy

    def ours():
        first = cyclecheck.largest_holders().findings[0]
        assert first.cuts[0].endswith(".ORDERS")
        return first.bytes

    def theirs():
        """Find the largest object, the path to it, and what it alone holds."""
        suspect = hpy().heap().byid[0]
        assert suspect.theone is ORDERS
        assert "ORDERS" in str(suspect.shpaths)
        return suspect.domisize

    fill()
    mine = cpu(ours)
    job = "`largest_holders()` on 2M objects"
    yield Row(job, mine, "guppy3", cpu(theirs, repeats=1), ">= 10")


def beside_memray():
    """memray names the line that allocates, and no holder."""
    Path("work.py").write_text(
        "kept = []\n"
        "for n in range(12_000_000):\n"
        "    page = {'body': bytes(600), 'number': n}\n"
        "    if n % 200 == 0: kept.append(page)\n"
    )
    commands = (
        [],
        ["-m", "cyclecheck", "watch", "--min-bytes", "1GB"],  # so that its status is 0
        ["-m", "memray", "run", "--aggregate", "-q", "-f", "-o", "out.bin"],
    )
    plain, ours, memray = (child([sys.executable, *words, "work.py"])[0] for words in commands)
    job = "A short script that allocates much, under `watch`"
    yield Row(job, ours, "unwatched", plain)
    yield Row(job, ours, "`memray run --aggregate`", memray)


BENCHMARKS = [
    watch_a_service,
    preloaded_workers,
    many_workers,
    many_readings,
    largest,
    beside_memray,
]
