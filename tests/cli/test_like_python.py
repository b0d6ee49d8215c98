"""A program does under `cyclecheck run` what it does under `python`."""

import textwrap

import pytest

from cyclecheck import Report
from tests.support import cuts, needs_c_probe, python

CYCLE = "def leave():\n    items = []\n    items.append(items)\nleave()\n"
FORK = "import multiprocessing, itertools, time\ncontext = multiprocessing.get_context('fork')\n"
PROGRAMS = {
    "a child is terminated at once": FORK
    + textwrap.dedent("""
        for work, argument in [(time.sleep, 60), (sum, itertools.repeat(0))] * 3:
            child = context.Process(target=work, args=(argument,))
            child.start()
            child.terminate()
            child.join()
            print(child.exitcode)
    """),
    "a pool ends": FORK + "with context.Pool(2) as pool: print(pool.map(abs, [-1, -2]))",
    "a child has no hook of ours": """
        import gc, os, signal
        if not os.fork():
            print(gc.callbacks, signal.getsignal(signal.SIGTERM), flush=True)
            os._exit(7)
        print(os.waitstatus_to_exitcode(os.wait()[1]))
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
    code = "import gc; gc.collect(); gc.set_debug(gc.DEBUG_LEAK)\n" + CYCLE + "gc.collect()"
    assert python("-m", "cyclecheck", "run", "-c", code).stderr.count("gc: collectable <list") == 1


@pytest.mark.parametrize(("size", "status"), [("10", 1), ("1kB", 0), ("1MiB", 0), ("much", 2)])
def test_min_bytes(size, status):
    done = python("-m", "cyclecheck", "run", "--min-bytes", size, "-c", CYCLE)
    assert done.returncode == status
    assert ["1 from min_bytes=", "cut here", "--min-bytes: must be a size"][status] in done.stderr
