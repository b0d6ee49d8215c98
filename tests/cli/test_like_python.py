"""A program does under `cyclecheck run` and `watch` what it does under `python`."""

import functools
import os
import signal
import subprocess
import sys
import textwrap

import pytest

from cyclecheck import Report
from tests.support import UNTRACED, cuts, needs_c_probe, python

CYCLE = "def leave():\n    items = []\n    items.append(items)\nleave()\n"
FORK = "import multiprocessing, itertools, time\ncontext = multiprocessing.get_context('fork')\n"
PROGRAMS = {
    "a child is terminated at once": FORK
    + textwrap.dedent("""
        for work, argument in [(time.sleep, 60), (sum, itertools.repeat(0))] * 2:
            child = context.Process(target=work, args=(argument,))
            child.start()
            child.terminate()
            child.join()
            print(child.exitcode)
    """),
    "a pool ends": FORK + "with context.Pool(2) as pool: print(pool.map(abs, [-1, -2]))",
    "a child frees none of its parent's garbage": """
        import gc, os, signal
        gc.disable()
        class Lock:
            def __del__(self):
                print("released", flush=True)
        (items := [Lock()]).append(items)
        del items
        if not os.fork():
            print(signal.getsignal(signal.SIGTERM), flush=True)
            os._exit(7)
        print(os.waitstatus_to_exitcode(os.wait()[1]))
    """,
    "the functions that end a process": """
        import os, pickle, sys
        class Holder:
            kill = os.kill
        print(Holder().kill(os.getpid(), 0), pickle.loads(pickle.dumps(os._exit)) is os._exit)
        print(os.kill.__name__, sys.getprofile(), sys.path, "sitecustomize" in sys.modules)
        try:
            os.execv("/no/program", ["name"])
        except OSError as error:
            print(error.errno)
    """,
    "stderr is wrapped anew": """
        import io, sys
        sys.stderr = io.TextIOWrapper(sys.stderr.detach())
    """,
    "stderr is replaced": "import io, sys; sys.stderr = io.StringIO()",
    "annotations": """
        import inspect, sys
        size: int = 1
        print(inspect.get_annotations(sys.modules[__name__]), __loader__)
    """,
    "an import collects nothing": """
        import gc
        gc.disable()
        class Noisy:
            def __del__(self):
                print("finalized")
        (items := [Noisy()]).append(items)
        del items
        import colorsys
        print("imported")
        gc.collect()
    """,
    "gevent": """
        from gevent import monkey
        monkey.patch_all()
        import gc, threading, time
        thread = threading.Thread(target=lambda: (time.sleep(0.01), gc.collect(), print("done")))
        thread.start()
        thread.join()
    """,
    "os._exit": "import os; print('bye', flush=True); os._exit(0)",
    "os._exit in a thread": """
        import os, threading
        threading.Thread(target=os._exit, args=(0,)).start()
        threading.Event().wait()
    """,
}


@needs_c_probe
@pytest.mark.parametrize("name", PROGRAMS)
def test_the_same_output_and_then_a_report(name):
    if name == "gevent":
        pytest.importorskip("gevent")
    code = CYCLE + textwrap.dedent(PROGRAMS[name])
    plain, checked = python("-c", code), python("-m", "cyclecheck", "run", "-c", code)
    assert (plain.returncode, checked.returncode) == (0, 1), plain.stderr + checked.stderr
    assert checked.stdout == plain.stdout
    assert checked.stderr.startswith("cyclecheck: ")
    assert "-> back to list" in checked.stderr
    assert "may have missed" not in checked.stderr


def test_os_exit_with_a_failure_still_writes_the_files(tmp_path):
    code = CYCLE + "import os; os._exit(5)"
    assert (
        python("-m", "cyclecheck", "run", "-o", "r.json", "-c", code, cwd=tmp_path).returncode == 3
    )
    assert cuts(Report.load(tmp_path / "r.json")) == ["list[0]"]


def test_the_programs_debug_flags_print_its_garbage():
    code = "import gc; gc.collect(); gc.set_debug(gc.DEBUG_LEAK)\n" + CYCLE
    code += "gc.collect(); gc.set_debug(0)"
    assert python("-m", "cyclecheck", "run", "-c", code).stderr.count("gc: collectable <list") == 1


@pytest.mark.parametrize(("size", "status"), [("10", 1), ("1kB", 0), ("1MiB", 0), ("much", 2)])
def test_min_bytes(size, status):
    done = python("-m", "cyclecheck", "run", "--min-bytes", size, "-c", CYCLE)
    assert done.returncode == status
    assert ["1 from min_bytes=", "cut here", "--min-bytes: must be a size"][status] in done.stderr


@needs_c_probe
@pytest.mark.parametrize("verb", ["run", "watch"])
@pytest.mark.parametrize("place", [".", "elsewhere"])
def test_the_program_has_its_own_modules(tmp_path, verb, place):
    (tmp_path / "elsewhere").mkdir()
    names = ("json", "dataclasses", "resource", "tracemalloc", "psutil")
    for name in names:
        (tmp_path / place / f"{name}.py").write_text("MINE = 1")
    (tmp_path / "elsewhere/sitecustomize.py").write_text("print('mine too')")
    (tmp_path / "app.py").write_text(f"{CYCLE}print([__import__(n).MINE for n in {names}])")
    # The path is given to the program alone, or it would break the command line too.
    inner = f'PYTHONPATH="$PYTHONPATH:elsewhere" exec {sys.executable} app.py'
    words = ["-P", "-m", "cyclecheck", verb, "sh", "-c", inner]
    done = python(*words, cwd=tmp_path, env=UNTRACED)
    assert done.stdout == "mine too\n[1, 1, 1, 1, 1]\n", done.stderr
    assert ("-> back to list" if verb == "run" else "Too few readings") in done.stderr


@needs_c_probe
@pytest.mark.parametrize("verb", ["run", "watch"])
@pytest.mark.parametrize("whom", [os.kill, os.killpg], ids=["us", "the group"])
@pytest.mark.parametrize(
    ("name", "inherited"),
    [("SIGTERM", signal.SIG_DFL), ("SIGINT", signal.SIG_DFL), ("SIGHUP", signal.SIG_IGN)],
)
def test_a_signal_reaches_the_program_once(spawn, verb, whom, name, inherited):
    code = f"""if True:
        import signal
        was = signal.signal(signal.{name}, print)
        assert (was is signal.SIG_IGN) == {inherited is signal.SIG_IGN}
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.{name}])
        print("ready")
        print(signal.sigwait([signal.{name}]).name, signal.sigtimedwait([signal.{name}], 0.5))
    """
    reset = functools.partial(signal.signal, signal.Signals[name], inherited)
    options = {"start_new_session": True, "preexec_fn": reset}
    process = spawn("-m", "cyclecheck", verb, "-c", code, **options)
    assert process.stdout.readline() == "ready\n"
    whom(process.pid, signal.Signals[name])
    assert process.communicate(timeout=60)[0] == f"{name} None\n"


@needs_c_probe
@pytest.mark.parametrize("verb", ["run", "watch"])
@pytest.mark.parametrize(("end", "status"), [("exit(7)", 7), ("os.kill(os.getpid(), 15)", 143)])
def test_the_programs_status_can_be_kept(verb, end, status):
    done = python("-m", "cyclecheck", verb, "--keep-status", "-c", f"import os\n{CYCLE}{end}")
    assert (done.returncode, done.stderr.startswith("cyclecheck: ")) == (status, True)


@needs_c_probe
@pytest.mark.parametrize(("verb", "status"), [("run", 1), ("watch", 4)])
@pytest.mark.parametrize("streams", [">&- 2>&- <&-", ">/dev/full 2>/dev/full"])
def test_closed_or_full_streams_lose_no_file_and_change_no_status(tmp_path, verb, status, streams):
    words = [sys.executable, "-m", "cyclecheck", verb, "-o", "r.json", "-c", CYCLE]
    done = subprocess.run(["sh", "-c", f'exec "$@" {streams}', "sh", *words], cwd=tmp_path)
    assert done.returncode == status
    assert len(Report.load(tmp_path / "r.json").findings) == (verb == "run")
