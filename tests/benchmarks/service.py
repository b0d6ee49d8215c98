"""The programs that `watching.py` runs, with and without a watch. Each prints its figures as JSON.

They import nothing of ours, which would add to their memory.
"""

import gc
import itertools
import json
import os
import sys
import time
from pathlib import Path


class Order:
    def __init__(self, number):
        self.name, self.lines = f"order {number}", [number + 1000]


ORDERS, PAGES = [], []


def fill(objects=2_000_000):
    ORDERS.extend(map(Order, range(objects // 4)))


def others_time():
    return time.process_time() - time.thread_time()


def parents_time():
    fields = Path(f"/proc/{os.getppid()}/stat").read_text().rpartition(") ")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def bytes_of(name, file, pid="self"):
    lines = Path(f"/proc/{pid}/{file}").read_text().splitlines()
    return next(1024 * int(line.split()[1]) for line in lines if line.startswith(f"{name}:"))


def serve(seconds, rest=0):
    """Handle requests, leak 100 kB a second, and return the longest wait between two requests.

    It is in CPU time of the other threads, which a busy machine does not stretch.
    """
    longest, before, start = 0, others_time(), time.monotonic()
    leaks = itertools.count(1)
    due = 0
    while (elapsed := time.monotonic() - start) < seconds:
        if elapsed >= due:
            PAGES.append(b"x" * 10_000)
            due = next(leaks) / 10
        sum(len(Order(n).name) for n in range(200))
        if rest:
            time.sleep(rest)
        now = others_time()
        longest, before = max(longest, now - before), now
    return longest


def busy(settling, settled):
    fill()
    collections = []
    for _ in range(3):
        start = time.thread_time()
        gc.collect()
        collections.append(time.thread_time() - start)
    pause = serve(settling)
    clocks = (time.thread_time, others_time, parents_time)
    early = [clock() for clock in clocks]
    pause = max(pause, serve(settled))
    late = [clock() - start for clock, start in zip(clocks, early, strict=True)]
    peak = bytes_of("VmHWM", "status")
    return {"collect": min(collections), "pause": pause, "early": early, "late": late, "peak": peak}


def forked(workers, objects, seconds):
    """Return the most that a worker has for itself in the end, and the watcher's memory."""
    fill(objects)
    gc.freeze()
    done, doing = os.pipe()
    for _ in range(workers):
        if not os.fork():
            serve(seconds, rest=0.05)
            os.write(doing, b"%d\n" % bytes_of("Private_Dirty", "smaps_rollup"))
            time.sleep(3)  # A page that the others have left would count as its own.
            os._exit(0)
    with open(done) as lines:
        unshared = max(int(lines.readline()) for _ in range(workers))
    watcher = bytes_of("VmHWM", "status", os.getppid())
    for _ in range(workers):
        os.wait()
    return {"unshared": unshared, "watcher": watcher}


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*map(int, sys.argv[2:]))))
