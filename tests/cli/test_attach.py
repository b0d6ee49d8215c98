"""`cyclecheck attach`, aimed only at processes that the tests start."""

import ctypes
import os
import shutil
import signal
import subprocess
import sys
from importlib.machinery import EXTENSION_SUFFIXES

import psutil
import pytest

import cyclecheck
from cyclecheck import Report
from tests.cli.watching import wait_for
from tests.support import UNTRACED, cuts, python

needs_remote_exec = pytest.mark.skipif(sys.version_info < (3, 14), reason="needs Python 3.14")

# It lets any process of this user trace it, which Linux may otherwise allow its parent only.
TARGET = """
import ctypes, os, select, sys, time
if sys.platform == "linux":
    ctypes.CDLL(None).prctl(0x59616D61, ctypes.c_ulong(-1), 0, 0, 0)
def state():
    import atexit, gc, signal
    ours = ("cyclecheck", "psutil", "graphviz")
    return (
        [name for name in sys.modules if name.startswith(ours)],
        [path for path in sys.path_importer_cache if not os.path.exists(os.path.dirname(path))],
        list(sys.path), len(os.listdir("/proc/self/task")) if sys.platform == "linux" else 0,
        gc.get_threshold(), list(gc.callbacks), sorted(globals()),
        sys.getswitchinterval(), [signal.getsignal(n) for n in signal.valid_signals()],
    )
hooks, register = [], os.register_at_fork
def spy(**new):
    hooks.append(sys._getframe(1).f_globals["__name__"])
    register(**new)
os.register_at_fork = spy
TABLE, PAGES, before = [bytes(100_000) for _ in range(200)], [], None
before = state()
print("ready")
while not select.select([0], [], [], {timeout})[0]:
    PAGES.append(bytes({size}))
time.sleep(0.2)
assert state() == before, (state(), before)
assert not any("cyclecheck" in name for name in hooks), hooks
"""


@pytest.fixture
def target(spawn):
    def start(size=0, timeout=0.01):
        # Isolated and without site-packages: it has nothing of ours.
        process = spawn("-I", "-S", "-c", TARGET.format(size=size, timeout=timeout))
        assert process.stdout.readline() == "ready\n"
        return process

    return start


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    (folder := tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    yield folder
    assert list(folder.iterdir()) == []


@pytest.fixture
def attach(tmp_path, temporary):
    def run(*words, **options):
        return python("-m", "cyclecheck", "attach", *words, cwd=tmp_path, **options)

    return run


def assert_unharmed(process):
    assert process.communicate("\n", timeout=60) == ("", "")
    assert process.returncode == 0


def assert_refused(done, words):
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1), done.stderr
    assert words in done.stderr


@needs_remote_exec
def test_the_largest_holders_twice(target, attach, tmp_path):
    process = target()
    for _ in range(2):
        done = attach("-o", "report.json", "--min-bytes", "5MB", process.pid)
        assert done.returncode == 0, done.stderr
        assert "20.0 MB in 201 objects" in done.stdout
        assert cuts(Report.load(tmp_path / "report.json")) == ["__main__.TABLE"]
    assert_unharmed(process)


@needs_remote_exec
@pytest.mark.parametrize(("size", "found"), [(50_000, ["__main__.PAGES"]), (0, [])])
def test_what_grew_meanwhile(target, attach, tmp_path, size, found):
    process = target(size)
    done = attach("--for", "3", "-o", "report.json", process.pid)
    assert done.returncode == len(found), done.stdout + done.stderr
    assert cuts(Report.load(tmp_path / "report.json")) == found
    assert_unharmed(process)


@needs_remote_exec
def test_a_target_that_uses_cyclecheck_itself_keeps_its_own(spawn, attach, tmp_path):
    program = """
import ctypes, select, sys, cyclecheck
if sys.platform == "linux":
    ctypes.CDLL(None).prctl(0x59616D61, ctypes.c_ulong(-1), 0, 0, 0)
PAGES = [bytes(100_000) for _ in range(200)]
print("ready")
while not select.select([0], [], [], 0.01)[0]:
    PAGES.append(bytes(50_000))
assert sys.modules["cyclecheck"] is cyclecheck
assert cyclecheck.find_cycles(lambda: (loop := []).append(loop)).findings
"""
    process = spawn("-c", program)
    assert process.stdout.readline() == "ready\n"
    for words, status in ((["--min-bytes", "15MB"], 0), (["--for", "5"], 1)):
        done = attach(*words, "-o", "report.json", process.pid)
        assert done.returncode == status, done.stdout + done.stderr
        assert "__main__.PAGES" in cuts(Report.load(tmp_path / "report.json"))
    assert_unharmed(process)


@pytest.fixture(params=["built for another Python", "damaged"])
def without_probe(request, tmp_path):
    """Return a folder with a copy of the package whose probe this interpreter cannot load."""
    package = tmp_path / "copy/cyclecheck"
    shutil.copytree(cyclecheck.__path__[0], package, ignore=shutil.ignore_patterns("_native.*"))
    suffix = EXTENSION_SUFFIXES[0] if request.param == "damaged" else ".cpython-310-darwin.so"
    (package / f"_probe/_native{suffix}").write_text("no library")
    return package.parent


@needs_remote_exec
@pytest.mark.parametrize("words", [[], ["--for", "60"]])
def test_a_target_that_cannot_load_our_probe_is_left_alone(target, temporary, without_probe, words):
    process = target()
    done = python(
        "-m", "cyclecheck", "attach", *words, process.pid, cwd=without_probe, env=UNTRACED
    )
    notice, refusal = done.stderr.splitlines()
    assert (done.returncode, done.stdout, "Its twin in Python" in notice) == (2, "", True)
    assert f"no probe in C (_native{EXTENSION_SUFFIXES[0]})" in refusal
    assert_unharmed(process)


@needs_remote_exec
def test_a_target_whose_own_cyclecheck_has_no_probe(spawn, attach, without_probe):
    first = f"import sys; sys.path[:0] = [{str(without_probe)!r}]; import cyclecheck._probe.agent"
    process = spawn("-I", "-S", "-c", first + TARGET.format(size=0, timeout=0.01))
    assert process.stdout.readline() == "ready\n"
    assert_refused(attach(process.pid), "a cyclecheck of its own")
    assert_unharmed(process)


def watch_until_it_finds(spawn, process, path):
    words = ["attach", "--for", "600", "--every", "0.1", "-o", path, process.pid]
    attach = spawn("-m", "cyclecheck", *words)
    wait_for(lambda: path.exists() and "PAGES" in path.read_text())
    return attach


@needs_remote_exec
def test_the_probe_leaves_when_attach_is_killed(target, spawn, temporary):
    process = target(50_000)
    watch_until_it_finds(spawn, process, temporary.with_name("report.txt")).kill()
    wait_for(lambda: psutil.Process(process.pid).num_threads() == 1)
    wait_for(lambda: not list(temporary.iterdir()))
    assert_unharmed(process)


@needs_remote_exec
@pytest.mark.parametrize("ends", ["attach", "target"])
def test_a_watch_that_is_cut_short_still_reports(target, spawn, temporary, ends):
    process = target(50_000)
    attach = watch_until_it_finds(spawn, process, temporary.with_name("report.txt"))
    assert [folder.stat().st_mode & 0o066 for folder in temporary.iterdir()] == [0]
    (attach if ends == "attach" else process).send_signal(signal.SIGTERM)
    assert "__main__.PAGES" in attach.communicate(timeout=60)[0]
    assert attach.returncode == 1
    if ends == "attach":
        assert_unharmed(process)


@needs_remote_exec
def test_a_blocked_target_runs_nothing_later(target, temporary):
    process = target(timeout=None)
    impatient = (
        "import sys; from cyclecheck._cli import attach, main; attach.WAIT = 0.5; "
        "sys.exit(main.main())"
    )
    assert_refused(python("-c", impatient, "attach", process.pid), "ran no Python in its main")
    assert_unharmed(process)


@needs_remote_exec
@pytest.mark.skipif(sys.platform != "linux", reason="needs prctl")
def test_a_target_that_may_not_be_traced(spawn, attach):
    """The target makes itself undumpable. Root gives up CAP_SYS_PTRACE for the command."""
    process = spawn("-c", "import ctypes; ctypes.CDLL(None).prctl(4, 0, 0, 0, 0); print(); input()")
    process.stdout.readline()
    done = attach(process.pid, preexec_fn=lambda: ctypes.CDLL(None).prctl(24, 19, 0, 0, 0))
    assert_refused(done, "may not be traced")


@needs_remote_exec
def test_a_target_that_forbids_it(spawn, attach):
    process = spawn("-X", "disable-remote-debug", "-c", TARGET.format(size=0, timeout=1))
    process.stdout.readline()
    assert_refused(attach(process.pid), "cannot be entered")


@pytest.mark.skipif(sys.version_info >= (3, 14), reason="this Python is new enough")
def test_an_older_python(target, attach):
    process = target()
    assert_refused(attach(process.pid), "3.14 or later")
    assert_unharmed(process)


def test_a_process_that_is_not_python_and_then_is_gone(attach):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, env={**os.environ, **UNTRACED}) as cat:
        assert_refused(attach(cat.pid), "is not Python")
    assert_refused(attach(cat.pid), f"there is no process {cat.pid}")


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["x"], "invalid int"),
        (["9" * 30], "there is no process"),
        (["--for", "-1", "9" * 30], "above 0"),
        (["--every", "1", "9" * 30], "needs --for"),
    ],
)
def test_wrong_usage(attach, words, said):
    assert_refused(attach(*words), said)
