"""The check for threads, tasks, descriptors and processes."""

import asyncio  # noqa: F401 - so that tasks are looked for
import threading

from cyclecheck import assert_no_new_resources
from tests.benchmarks.measure import Row, cpu, failing


def resource_check():
    import pyleak

    heap = [[] for _ in range(1_000_000)]
    ours = cpu(assert_no_new_resources(lambda: None), 5, 200)
    yield Row("Passing resource check, 1M live containers", ours, goal="< 0.001")

    def theirs(body):
        with pyleak.no_thread_leaks(action="raise", grace_period=0):
            body()

    peer = "pyleak (no holder)"
    threads_only = assert_no_new_resources(kinds=["threads"], grace=0, output_dir=False)
    yield Row(
        "The same, threads alone",
        cpu(threads_only(lambda: None), 5, 200),
        peer,
        cpu(lambda: theirs(int), 5, 200),
    )

    def leak():
        threading.Thread(target=stop.wait).start()

    def theirs_failing():
        try:
            theirs(leak)
        except pyleak.ThreadLeakError:
            return
        raise RuntimeError("pyleak should have failed")

    stop = threading.Event()
    times = cpu(failing(threads_only(leak))), cpu(theirs_failing)
    stop.set()
    yield Row("Fail on a leaked thread", times[0], peer, times[1])


BENCHMARKS = [resource_check]
