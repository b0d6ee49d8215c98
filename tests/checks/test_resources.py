import _thread
import asyncio
import concurrent.futures
import contextlib
import inspect
import os
import socket
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time

import pytest

import cyclecheck
from cyclecheck import LeakError, Report, assert_no_new_resources
from tests.support import ROOT, fails, run_code

HERE = "tests.checks.test_resources"
KEPT = []
STOP = threading.Event()
quick = assert_no_new_resources(grace=0.02)


@pytest.fixture(autouse=True)
def _end_them():
    before = set(threading.enumerate())
    STOP.clear()
    yield
    STOP.set()
    for each in KEPT:
        if type(each) is int:
            os.close(each)
        for method in ("shutdown", "kill", "join", "wait", "close"):
            with contextlib.suppress(AttributeError, TypeError):
                getattr(each, method)()
    KEPT.clear()
    for thread in set(threading.enumerate()) - before:
        thread.join()


def line(function, offset=1):
    return f"test_resources.py:{inspect.getsourcelines(function)[1] + offset}"


def said(error):
    (finding,) = error.report.findings
    assert finding.kind == "resource"
    text = " ".join(str(error.report).split())
    for wrong in ("_active", "_scheduled", "Py_DECREF", "cut here", str(ROOT), "secret"):
        assert wrong not in text
    return text


def poll():
    STOP.wait()


def start_a_thread(keep=True):
    (thread := threading.Thread(target=poll)).start()
    KEPT.extend([thread] * keep)


def test_a_thread_with_what_it_runs_its_lines_and_its_holder(chart_folder):
    error = fails(quick(start_a_thread))
    for words in (
        "in tests: 1 thread still running",
        f"Runs: {HERE}.poll",
        f"{line(poll)}, in threading.Event.wait",
        f"Started: at tests/checks/{line(start_a_thread)}",
        f"Holder: {HERE}.KEPT[0]",
    ):
        assert words in said(error)
    assert "KEPT" in next(chart_folder.glob("*.svg")).read_text()
    assert "Holder: none" in said(fails(quick(start_a_thread), False))


def test_what_ends_within_the_grace_passes():
    def body():
        threading.Timer(0.05, int).start()

    assert_no_new_resources(body, grace=30)()
    assert "Runs: type" not in said(fails(assert_no_new_resources(start_a_thread, grace=0)))


class Worker(threading.Thread):
    def run(self):
        poll()


def a_pool():
    KEPT.append(pool := concurrent.futures.ThreadPoolExecutor())
    pool.submit(int).result()


def a_bare_thread():
    started = threading.Event()
    _thread.start_new_thread(lambda: (started.set(), poll()), ())
    started.wait()


def a_file():
    KEPT.append(open(__file__))  # noqa: SIM115


def a_bare_descriptor():
    number, name = tempfile.mkstemp(prefix="secret", suffix=".log")
    os.unlink(name)
    KEPT.append(number)


def a_socket():
    KEPT.append(socket.socket())


def a_database():
    KEPT.append(sqlite3.connect(name := tempfile.mktemp(".db", "secret")))
    os.unlink(name)


def a_process():
    KEPT.append(subprocess.Popen([sys.executable, "-c", "import time; time.sleep(60)"]))


def a_zombie():
    KEPT.append(child := subprocess.Popen([sys.executable, "-c", ""]))
    os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)


LEAKS = {
    lambda: Worker().start(): [f"Runs: {HERE}.Worker.run"],
    a_pool: ["shutdown()", line(a_pool, 2), "KEPT[0]._threads"],
    a_bare_thread: ["a_bare_thread.<locals>.<lambda>", line(poll)],
    a_file: ["1 descriptor still open", "a file (*.py)", line(a_file), "KEPT[0]"],
    a_bare_descriptor: ["(*.log)", "deleted", line(a_bare_descriptor), "os.close()"],
    a_socket: ["a TCP socket", line(a_socket), "KEPT[0]"],
    a_database: ["(*.db)", line(a_database)],
    lambda: KEPT.extend(os.pipe()): ["2 descriptors", "a pipe"],
    a_process: ["1 child process", "Runs: python", line(a_process), "KEPT[0]"],
    a_zombie: ["nothing has waited for it"],
}


@pytest.mark.parametrize("leak", LEAKS, ids=lambda leak: leak.__name__)
def test_each_kind(leak, tmp_path):
    error = fails(quick(leak))
    for words in LEAKS[leak]:
        assert words in said(error)
    error.report.save(tmp_path / "report.json")
    assert str(Report.load(tmp_path / "report.json")) == str(error.report)


def test_code_that_cleans_up_passes_beside_older_resources():
    start_a_thread(), a_file(), a_process()

    @assert_no_new_resources
    def body():
        with open(__file__), socket.socket(), concurrent.futures.ThreadPoolExecutor() as pool:
            pool.submit(int)
        subprocess.run([sys.executable, "-c", ""], capture_output=True)
        asyncio.run(asyncio.sleep(0))
        return "done"

    assert body() == "done"


def test_a_number_that_is_used_again_hides_nothing():
    old = os.open(os.devnull, os.O_RDONLY)
    assert "a file" in said(fails(quick(lambda: (os.close(old), a_file()))))


@pytest.mark.slow
def test_the_helpers_of_multiprocessing_are_no_leak():
    run_code("""
        import multiprocessing, cyclecheck

        @cyclecheck.assert_no_new_resources
        def body():
            for method in ("spawn", "forkserver"):
                child = multiprocessing.get_context(method).Process(target=int)
                child.start()
                child.join()

        body()
    """)


async def wait_for_ever():
    await asyncio.sleep(600)


async def start_a_task(keep=True):
    task = asyncio.create_task(wait_for_ever())
    KEPT.extend([task] * keep)
    await asyncio.sleep(0)


@pytest.mark.parametrize("keep", [True, False])
def test_a_task(keep):
    text = said(fails(asyncio.run, quick(start_a_task)(keep)))
    for words in ("1 task still pending", f"{line(wait_for_ever)}, in asyncio.tasks.sleep"):
        assert words in text
    assert f"Started: at tests/checks/{line(start_a_task)}" in text
    assert (f"Holder: {HERE}.KEPT[0]" if keep else "Holder: only the event loop") in text


def test_a_task_on_a_loop_that_has_stopped_is_not_waited_for():
    with asyncio.Runner() as runner:
        runner.get_loop()
        check = assert_no_new_resources(lambda: runner.run(start_a_task()), grace=600)
        assert "wait_for_ever" in said(fails(check))


def test_the_loop_runs_during_the_grace():
    async def brief():
        KEPT.append(asyncio.create_task(asyncio.sleep(0.05)))

    async def blocks():
        async with assert_no_new_resources(grace=30):
            await brief()
        with assert_no_new_resources():
            await start_a_task()
            KEPT[-1].cancel()
        with pytest.raises(LeakError, match="wait_for_ever"):
            async with quick:
                await start_a_task()

    asyncio.run(assert_no_new_resources(brief, grace=30)())
    asyncio.run(blocks())


def test_a_with_block_and_its_own_variables():
    with pytest.raises(LeakError, match="local file"), quick:
        file = open(__file__)  # noqa: SIM115
    file.close()


def test_kinds_warmup_and_ignore():
    def once():
        if not KEPT:
            start_a_thread()

    assert_no_new_resources(once, warmup=1)()
    assert_no_new_resources(start_a_thread, kinds=["descriptors", "tasks"])()
    mark = fails(quick(start_a_thread)).report.findings[0].fingerprint
    for ignore in (mark, "poll", f"{HERE}.poll", "tests", threading.Thread, "*.KEPT"):
        assert_no_new_resources(start_a_thread, grace=0, ignore=[ignore])()
    assert fails(quick(lambda: Worker().start())).report.findings[0].fingerprint != mark


def test_what_a_first_import_starts_is_set_aside(tmp_path, monkeypatch):
    for name in ("opens_a_log", "opens_another"):
        (tmp_path / f"{name}.py").write_text("import os; LOG = open(os.devnull)")
    monkeypatch.syspath_prepend(tmp_path)
    quick(lambda: __import__("opens_a_log"))()
    strict = assert_no_new_resources(lambda: __import__("opens_another"), grace=0, strict=True)
    assert "opens_another.LOG" in said(fails(strict))
    KEPT.extend(sys.modules.pop(name).LOG for name in ("opens_a_log", "opens_another"))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"kinds": ["files"]}, ValueError, "kinds has 'files'; the kinds are threads, tasks"),
        ({"kinds": []}, ValueError, "kinds is empty"),
        ({"kinds": 3}, TypeError, "kinds must be a list"),
        ({"grace": -1}, ValueError, "grace must be finite and not negative"),
        ({"grace": float("nan")}, ValueError, "grace must be finite"),
        ({"grace": "1"}, TypeError, "grace must be a number"),
    ],
)
def test_bad_input(options, error, message):
    with pytest.raises(error, match=message):
        assert_no_new_resources(**options)


def snapshots(step):
    with cyclecheck.MemoryChecker() as checker:
        for _ in range(5):
            step()
            checker.record_snapshot()
    checker.assert_no_leak_if_all_possibly_except_one()


@pytest.mark.parametrize("check", [lambda f: cyclecheck.assert_no_new_objects(f)(), snapshots])
@pytest.mark.parametrize("keep", [True, False])
@pytest.mark.slow
class TestOtherChecks:
    def test_threads(self, check, keep):
        text = said(fails(check, lambda: (start_a_thread(keep), time.sleep(0.005))))
        assert f"Runs: {HERE}.poll" in text
        assert ("KEPT[" in text) == keep

    def test_tasks(self, check, keep):
        with asyncio.Runner() as runner:
            text = said(fails(check, lambda: runner.run(start_a_task(keep))))
        assert "tasks still pending" in text
        assert ("KEPT[" in text) == keep
