"""Real servers under `cyclecheck watch` with no options, on 127.0.0.1."""

import http.client
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from cyclecheck import Report
from tests.support import REPEATS, UNTRACED, cuts

pytestmark = pytest.mark.slow

UVICORN = "-m uvicorn --app-dir {here} --fd {fd} --log-level warning fastapi_shop:app"
GUNICORN = "-m gunicorn --pythonpath {here} -b fd://{fd} -w 2 --log-level warning flask_shop:app"
MOST_REQUESTS = 6000


def serve(folder, command, repaired):
    """Return the status, standard error and each process's report, after load and SIGTERM."""
    env = {**os.environ, **UNTRACED, "REPAIRED": "1" * repaired, "HOME": str(folder)}
    watch = [sys.executable, "-m", "cyclecheck", "watch", "-o", "report.json"]
    with socket.create_server(("127.0.0.1", 0)) as listener:
        fd = listener.fileno()
        words = [word.format(here=Path(__file__).parent, fd=fd) for word in command.split()]
        options = {"cwd": folder, "env": env, "pass_fds": [fd], "stderr": subprocess.PIPE}
        with subprocess.Popen([*watch, *words], text=True, **options) as server:
            try:
                load(listener.getsockname()[1])
            finally:
                server.terminate()
                said = server.communicate(timeout=120)[1]
    return server.returncode, said, {p.name: Report.load(p) for p in folder.glob("report*.json")}


def load(port):
    """Send requests for twice as long as the server took to start, and 8 seconds at least."""
    began, end = time.monotonic(), None
    for number in range(MOST_REQUESTS):
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=120)
        connection.request("GET", f"/page/{number}")
        with connection.getresponse() as response:
            assert (response.status, bool(response.read())) == (200, True)
        connection.close()
        now = time.monotonic()
        end = end or now + max(8, 2 * (now - began))
        if now > end:
            break
        time.sleep(0.005)


def test_fastapi_under_uvicorn(tmp_path):
    status, said, reports = serve(tmp_path, UVICORN, repaired=False)
    found = reports["report.json"].findings
    assert (status, len(found)) == (1, 3), said
    assert cuts(reports["report.json"]) == ["Bus.listeners", "fastapi_shop.PAGES"]
    (tasks,) = (finding for finding in found if finding.kind == "resource")
    facts = dict(tasks._detail.facts)
    assert facts["Runs"] == "fastapi_shop.await_reload"
    assert facts["Holder"].startswith("fastapi_shop.TASKS")
    assert "added to at fastapi_shop.py:44" in said


def test_flask_under_gunicorn(tmp_path):
    status, said, reports = serve(tmp_path, GUNICORN, repaired=False)
    assert status == 1, said
    assert reports.pop("report.json").ok
    assert [[f.cuts for f in r.findings] for r in reports.values()] == [
        [("flask_shop.VISITS",)]
    ] * 2


@pytest.mark.parametrize("repeat", range(REPEATS))
@pytest.mark.parametrize(
    ("command", "processes"), [(UVICORN, 1), (GUNICORN, 3)], ids=["fastapi", "flask"]
)
def test_the_repaired_twins(tmp_path, command, processes, repeat):
    status, said, reports = serve(tmp_path, command, repaired=True)
    assert (status, [report.ok for report in reports.values()]) == (0, [True] * processes), said
    assert not any("Too few" in str(report) for report in reports.values())
