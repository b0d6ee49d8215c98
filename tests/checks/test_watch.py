"""`cyclecheck.watch()`. With a long period, each `report()` is one reading."""

import random
import textwrap

import pytest

from cyclecheck import Report, watch
from cyclecheck._leaks.rule import steps_of, watching
from cyclecheck._watch.schedule import Schedule
from tests.support import UNTRACED, cuts, python, run_code


@pytest.fixture
def watched(tmp_path):
    def run(program, readings=10, options="", env=None):
        driver = f"""
            import cyclecheck
            with cyclecheck.watch(every=3600, output="report.json", {options}) as watcher:
                for n in range({readings}):
                    step(n)
                    watcher.report()
        """
        run_code(textwrap.dedent(program) + textwrap.dedent(driver), cwd=tmp_path, env=env)
        return Report.load(tmp_path / "report.json")

    return run


@pytest.mark.slow
def test_only_what_keeps_growing_is_found(watched):
    report = watched(
        """
        import collections
        LEAK, START_UP, BUFFER, ONCE, CONSTANT = [], [], [], [], bytes(9_000_000)
        BOUNDED = collections.deque(maxlen=4)
        def step(n):
            LEAK.append(bytes(500_000))
            BOUNDED.append(bytes(500_000))
            START_UP.extend([bytes(900_000)] * (n < 5))
            ONCE.append(bytes(5_000_000 if n == 12 else 1))
            BUFFER.append(bytes(900_000))
            if n % 6 == 5:
                BUFFER.clear()
        """,
        readings=16,
    )
    (finding,) = report.findings
    assert (finding.kind, finding.cuts, finding.count) == ("growth", ("__main__.LEAK",), 16)
    assert 8_000_000 < finding.bytes < 8_010_000
    assert "added to at <string>:6" in str(report)
    assert "__main__.START_UP (4.5 MB)" in str(report).partition("Grew, but not to the end")[2]


@pytest.mark.slow
def test_a_slow_leak_adds_up_over_a_history_of_fixed_length(watched):
    program = """
        LEAK = []
        def step(n):
            LEAK.extend([bytes(90_000)] * (n % 5 == 0))
    """
    (finding,) = watched(program, readings=100).findings
    assert (finding.count, finding.bytes // 90_000) == (20, 20)
    assert len(finding._detail.series) <= 48


def test_the_account_tells_the_parts_apart(watched):
    program = """
        import ctypes, gc
        gc.disable()
        LEAK, libc = [], ctypes.CDLL(None)
        libc.malloc.restype = ctypes.c_void_p
        def step(n):
            LEAK.append(b"x" * 1_000_000)
            loop = [b"x" * 2_000_000]; loop.append(loop)
            ctypes.memset(libc.malloc(5_000_000), 1, 5_000_000)
    """
    report = watched(program, env=UNTRACED)
    timeline = report._result.timeline
    parts = (timeline.named, timeline.garbage, timeline.native, timeline.objects)
    assert [round(part / 5e6) * 5 for part in parts] == [10, 20, 50, 0]
    assert [f.cuts for f in report.findings] == [(), ("__main__.LEAK",)]
    assert "wait for the collector" in str(report)
    assert "in garbage that waits" in str(report)


def test_threads_tasks_and_descriptors_that_become_more(watched):
    program = """
        import asyncio, os, threading
        LOOP, STOP, FILES, TASKS = asyncio.new_event_loop(), threading.Event(), [], set()
        async def reload():
            await asyncio.Event().wait()
        def poll():
            STOP.wait()
        def step(n):
            for _ in range(3 * ({when})):
                FILES.append(open(os.devnull))
                TASKS.add(LOOP.create_task(reload()))
                threading.Thread(target=poll, daemon=True).start()
            LOOP.run_until_complete(asyncio.sleep(0))
    """
    report = watched(program.format(when="True"))
    found = sorted((f.kind, f._resource, f.count) for f in report.findings)
    assert found == [("resource", kind, 30) for kind in ("descriptors", "tasks", "threads")]
    assert all(name in str(report) for name in ("__main__.FILES", "__main__.TASKS", ".poll"))
    assert watched(program.format(when="n < 3")).ok


@pytest.mark.slow
def test_ignore_and_min_bytes(watched):
    program = """
        A, B, C = [], [], []
        def step(n):
            A.append(bytes(90_000)); B.append(bytes(90_000)); C.append(bytes(9_000))
    """
    report = watched(program, options="min_bytes=500_000, ignore='__main__.A'")
    assert cuts(report) == ["__main__.B"]
    assert {"ignore='__main__.A'", "min_bytes=500.0 kB"} <= report.set_aside.keys()


def test_readings_make_no_garbage(tmp_path):
    run_code(
        """
        import cyclecheck
        watcher, kept = cyclecheck.watch(every=3600, output=["a.json", "a.html"]), []
        def step():
            kept.append(bytes(1_000_000))
            watcher.report()
        report = cyclecheck.find_cycles(step, warmup=5, strict=True)
        assert report.ok, report
        """,
        cwd=tmp_path,
    )


def test_stopping_leaves_the_process_as_it_was():
    run_code("""
        import _thread, gc, signal, sys, time, cyclecheck
        def state():
            handler = signal.getsignal(signal.SIGUSR1)
            return _thread._count(), gc.get_threshold(), sys.getswitchinterval(), handler
        before = state()
        watcher = cyclecheck.watch(every=0.01)
        time.sleep(0.2)
        assert watcher.stop() == watcher.stop() == watcher.report()
        deadline = time.monotonic() + 30
        while state() != before:
            assert time.monotonic() < deadline, (state(), before)
            time.sleep(0.01)
    """)


def test_one_line_reports_when_the_program_ends():
    done = python(
        "-c",
        "import cyclecheck; watcher = cyclecheck.watch(); KEPT = []\n"
        "for _ in range(6): KEPT.append(bytes(1_000_000)); watcher.report()",
    )
    assert done.returncode == 0
    assert done.stderr.startswith("cyclecheck: 1 leak; the process ")


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"every": 0}, ValueError, "every must be finite and above 0"),
        ({"every": float("nan")}, ValueError, "every must be finite"),
        ({"every": "1"}, TypeError, "every must be a number"),
        ({"min_bytes": -1}, ValueError, "min_bytes"),
        ({"output": "report.doc"}, ValueError, "suffix"),
        ({"output": [3]}, TypeError, "output must be a path"),
    ],
)
def test_bad_options(options, error, words):
    with pytest.raises(error, match=words):
        watch(**options)


def test_noise_around_a_level_is_no_growth_and_growth_shows_through_it():
    chance, times = random.Random(0), range(20)
    noise = [[chance.randrange(5_000_000) for _ in times] for _ in range(2000)]
    assert not any(watching(250_000).holds(steps_of(values), times) for values in noise)
    rising = [[value + 2_000_000 * n for n, value in enumerate(values)] for values in noise]
    assert all(watching(250_000).holds(steps_of(values), times) for values in rising)


def test_readings_thin_out_and_follow_a_surge():
    def schedule(age, cost, every=None, eager=False):
        return Schedule(every, 0, age, cost, 100_000_000, eager)

    assert schedule(1, 0.02).wait < 0.2
    assert 1 / schedule(60, 1).wait < 0.025
    assert schedule(60, 1, eager=True).wait == 5
    assert schedule(600_000, 0.02).wait == 300
    assert not schedule(600_000, 1).is_due(10, 110_000_000)
    assert schedule(600_000, 1).is_due(10, 140_000_000)
    assert not schedule(600_000, 1, every=60).is_due(10, 140_000_000)
