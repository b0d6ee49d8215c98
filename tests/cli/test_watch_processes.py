"""`cyclecheck watch` covers each Python process of a command, and gives one report."""

import json
import os
import sys

import pytest

from cyclecheck import Report
from tests.cli.watching import WATCH, watch, write_program
from tests.support import UNTRACED, cuts, needs_c_probe, python

pytestmark = needs_c_probe

#: The report is watched until it has a curve of this very process.
WORK = """
    import json, multiprocessing, subprocess
    JOBS = []
    def is_found():
        try:
            with open("report.json") as file:
                return f'"process": "{os.getpid()}"' in file.read()
        except FileNotFoundError:
            return False
    def work():
        for _ in readings(1000):
            JOBS.append(os.urandom(100_000)); time.sleep(0.02)
            if is_found(): break
"""
WORKERS = """
    if __name__ == "__main__":
        context = multiprocessing.get_context("{}")
        workers = [context.Process(target=work) for _ in range(2)]
        for worker in workers: worker.start()
        for worker in workers: worker.join()
        print(*sorted(str(worker.pid) for worker in workers))
"""


def curves(folder):
    (finding,) = Report.load(folder / "report.json").findings
    assert finding.cuts == ("__main__.JOBS",)
    return sorted(curve.process for curve in finding._curves)


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_one_holder_in_two_workers_is_one_finding(tmp_path, tmp_path_factory, method):
    temporary = tmp_path_factory.mktemp("t")  # short, for the path of the fork server's socket
    done = watch(tmp_path, WORK + WORKERS.format(method), env={"TMPDIR": str(temporary)})
    assert done.returncode == 1, done.stderr
    assert curves(tmp_path) == done.stdout.split()
    assert "In:    2 processes" in done.stderr
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["app.py", "report.json"]
    assert list(temporary.iterdir()) == []


def test_after_exec_through_a_shell(tmp_path):
    again = "os.execlp('sh', 'sh', '-c', f'exec {sys.executable} app.py again')"
    done = watch(tmp_path, WORK + f"    work() if sys.argv[1:] else {again}")
    assert (done.returncode, len(curves(tmp_path))) == (1, 1), done.stderr


@pytest.mark.skipif(sys.platform == "win32" or os.geteuid(), reason="only root can drop root")
def test_after_it_drops_root(tmp_path):
    tmp_path.chmod(0o755)
    done = watch(tmp_path, WORK + "    os.setgid(65534); os.setuid(65534); work()", env=UNTRACED)
    assert (done.returncode, len(curves(tmp_path))) == (1, 1), done.stderr
    assert "added to at app.py" in done.stderr


def test_a_process_that_cannot_be_entered_is_named_and_is_no_pass(tmp_path):
    (tmp_path / "helper.py").write_text("import sys; sys.stdin.read()")
    program = """
        import subprocess
        with subprocess.Popen([sys.executable, "-I", "helper.py", "secret"], stdin=-1) as helper:
            for _ in readings(20): time.sleep(0.01)
            print(helper.pid)
    """
    done = watch(tmp_path, program)
    assert done.returncode == 4
    assert f"Could not enter process {done.stdout.strip()} (python" in done.stderr
    assert ("helper.py" in done.stderr, "secret" in done.stderr) == (True, False)


def test_helpers_that_come_and_go_do_not_spoil_a_pass(tmp_path):
    program = """
        import subprocess
        for _ in readings(12): subprocess.run([sys.executable, "-c", "pass"])
    """
    done = watch(tmp_path, program, env=UNTRACED)
    assert done.returncode == 0, done.stderr


@pytest.mark.slow
def test_the_reports_of_two_machines_are_merged_with_their_curves(tmp_path):
    script, pids = write_program(tmp_path, WORK + "    work(); print(os.getpid())"), []
    for name in ("a.json", "b.json"):
        pids.append(python(*WATCH, script, cwd=tmp_path).stdout.strip())
        (tmp_path / "report.json").rename(tmp_path / name)
    outputs = ["-o", "report.json", "-o", "both.html"]
    python("-m", "cyclecheck", "render", "a.json", "b.json", *outputs, cwd=tmp_path)
    assert curves(tmp_path) == sorted(pids)
    assert (tmp_path / "both.html").read_text().count("<polyline") == 2


def test_gauges_and_a_snapshot_of_the_largest_process(tmp_path):
    program = """
    class Ballast: pass
    if not os.fork():
        BALLAST = Ballast(), b"x" * 50_000_000
        work(); os._exit(0)
    os.wait()
    """
    done = watch(tmp_path, WORK + program, "-o", "leaks.prom", "-o", "last.heapsnapshot")
    assert (done.returncode, cuts(Report.load(tmp_path / "report.json"))) == (1, ["__main__.JOBS"])
    gauges = (tmp_path / "leaks.prom").read_text()
    assert "\ncyclecheck_findings 1\n" in gauges
    assert 'owner="__main__",subject="__main__.JOBS"} ' in gauges
    snapshot = json.loads((tmp_path / "last.heapsnapshot").read_text())
    fields = snapshot["snapshot"]["meta"]["node_fields"]
    assert max(snapshot["nodes"][fields.index("self_size") :: len(fields)]) >= 50_000_000
