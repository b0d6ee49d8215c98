"""`watch` and `largest_holders` on a heap of 2M objects, beside guppy3 and memray."""

import gc
import itertools
import sys
import threading
import time
from pathlib import Path

import psutil

import cyclecheck
from cyclecheck._probe.allocators.native import heap_in_use
from tests.benchmarks.measure import Row, child, cpu

SETTLING, SETTLED = 60, 120  # seconds


class Order:
    def __init__(self, number):
        self.name, self.lines = f"order {number}", [number + 1000]


ORDERS, PAGES = [], []


def fill():
    ORDERS.extend(map(Order, range(500_000)))  # four objects each


def serve(until):
    """Handle requests that leak a little, and return the longest wait between two of them.

    It is in CPU time of the other threads, which a busy machine does not stretch.
    """
    longest, before = 0, time.process_time() - time.thread_time()
    numbers = itertools.count()
    while time.monotonic() < until:
        PAGES.extend([bytes(2000)] * (next(numbers) % 10 == 0))
        sum(len(Order(n).name) for n in range(200))
        time.sleep(0.001)
        now = time.process_time() - time.thread_time()
        longest, before = max(longest, now - before), now
    return longest


def watch_a_service():
    fill()
    collection = cpu(gc.collect)
    with cyclecheck.watch() as watcher:
        pause = serve(time.monotonic() + SETTLING)
        others = time.process_time() - time.thread_time()
        pause = max(pause, serve(time.monotonic() + SETTLED))
        others = time.process_time() - time.thread_time() - others
    assert threading.active_count() == 1
    assert [f.cuts[0].rpartition(".")[2] for f in watcher.report().findings] == ["PAGES"]
    job = "`watch` on a service with 2M objects"
    yield Row(f"{job}: CPU once settled", 1000 * others / SETTLED, goal="< 30", unit="ms a second")
    yield Row(f"{job}: the longest pause", pause, "`gc.collect()`", collection, "<= 4")


def many_readings():
    def in_use():
        gc.collect()
        return heap_in_use() + 64 * sys.getallocatedblocks(), psutil.Process().memory_info().rss

    counts = []
    with cyclecheck.watch(every=1e6, min_bytes=0) as watcher:
        for number in range(10_001):
            counts.append(None)  # a holder that grows, by 8 bytes
            watcher.report()
            if number == 5000:  # the cache of names, which is bounded, is full by then
                before = in_use()
        grown = max(now - then for now, then in zip(in_use(), before, strict=True))
    job = "`watch`: growth of the process from the 5,000th reading to the 10,000th"
    yield Row(job, grown / 1000, goal="< 500", unit="kB")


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


BENCHMARKS = [watch_a_service, many_readings, largest, beside_memray]
