"""A watched program behaves as it would unwatched."""

import pytest

from cyclecheck import Report
from tests.cli.watching import watch
from tests.support import FREE_THREADED, UNTRACED, cuts, needs_c_probe

pytestmark = needs_c_probe


@pytest.mark.skipif(FREE_THREADED, reason="there is no GIL to keep the program waiting")
def test_objects_are_freed_at_once_and_on_their_own_thread(tmp_path):
    done = watch(
        tmp_path,
        """
        import threading, weakref
        threads = set()
        class Resource:
            def __del__(self):
                threads.add(threading.get_ident())
        for _ in readings(10):
            resource = Resource()
            alive = weakref.ref(resource)
            time.sleep(0.001)
            del resource
            assert alive() is None
        assert threads == {threading.get_ident()}
        assert threading.enumerate() == [threading.current_thread()]
        """,
        env=UNTRACED,  # coverage reads files on our thread, which lets the program run
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.skipif(FREE_THREADED, reason="there is no GIL to wait for")
def test_a_small_program_that_never_waits_is_not_asked_for_a_long_turn(tmp_path):
    """Our thread waits for the GIL as long as it asks to keep it, and reads nothing meanwhile."""
    program = """
        import sys
        usual, turns = sys.getswitchinterval(), []
        while len(turns) < 4:
            while (asked := sys.getswitchinterval()) < 2 * usual: pass
            turns.append(asked)
            while sys.getswitchinterval() == asked: pass
        assert min(turns) < 2, turns
    """
    done = watch(tmp_path, program, env=UNTRACED)
    assert "AssertionError" not in done.stderr and "Too few" not in done.stderr, done.stderr


def test_we_collect_nothing(tmp_path):
    program = """
        import gc, weakref
        gc.disable()
        class Loop: pass
        loop = Loop(); loop.me = loop
        alive = weakref.ref(loop); del loop
        for _ in readings(5): time.sleep(0.01)
        assert alive() is not None and not gc.isenabled()
    """
    done = watch(tmp_path, program)
    assert done.returncode == 0, done.stderr


def test_forks_amid_readings_neither_hang_nor_warn(tmp_path):
    done = watch(
        tmp_path,
        """
        import gc, warnings
        warnings.simplefilter("always")
        for _ in readings(6):
            time.sleep(0.003)
            if not (pid := os.fork()):
                os._exit(gc.get_threshold()[0] > 10**6 or sys.getswitchinterval() > 0.1)
            assert os.waitpid(pid, 0)[1] == 0
        """,
    )
    assert done.returncode == 0, done.stderr
    assert "Warning" not in done.stderr


def test_our_thread_takes_none_of_the_programs_signals(tmp_path):
    done = watch(
        tmp_path,
        """
        import signal
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])
        os.kill(os.getpid(), signal.SIGHUP)
        for _ in readings(5): time.sleep(0.01)
        print(signal.sigwait([signal.SIGHUP]).name)
        """,
    )
    assert (done.returncode, done.stdout) == (0, "SIGHUP\n")


@pytest.mark.slow
def test_a_failure_of_ours_is_told_once_and_is_no_pass(tmp_path):
    done = watch(
        tmp_path,
        """
        from cyclecheck._watch.record import Record
        for _ in readings(5): time.sleep(0.01)
        failures = []
        def fail(self):
            failures.append(1)
            raise ValueError("secret")
        Record.read = fail
        while not failures: time.sleep(0.01)
        time.sleep(0.3)
        print(len(failures))
        """,
    )
    assert (done.returncode, done.stdout) == (4, "1\n")
    assert done.stderr.count("cyclecheck: The watch failed (ValueError at app.py") == 1
    assert "secret" not in done.stderr


def test_a_file_that_cannot_be_written_does_not_stop_the_watch(tmp_path):
    (tmp_path / "file").touch()
    program = "for _ in readings(5): time.sleep(0.01)\nprint('done')"
    done = watch(tmp_path, program, "-o", "file/report.txt")
    assert (done.returncode, done.stdout) == (2, "done\n")
    assert done.stderr.count("The watch goes on") == 1


@pytest.mark.parametrize("first", ["", "import cyclecheck; watcher = cyclecheck.watch()"])
def test_under_gevent(tmp_path, first):
    pytest.importorskip("gevent")
    program = f"""
        from gevent import monkey; monkey.patch_all()
        {first}
        import gevent
        JOBS = []
        def work():
            for _ in readings(8):
                JOBS.append(bytes(200_000)); time.sleep(0.01)
        gevent.spawn(work).get()
    """
    done = watch(tmp_path, program)
    assert (done.returncode, "Traceback" in done.stderr) == (1, False), done.stderr
    assert cuts(Report.load(tmp_path / "report.json")) == ["__main__.JOBS"]
