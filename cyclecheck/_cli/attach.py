"""`cyclecheck attach`: ask a running Python what holds its memory, or what grows.

`sys.remote_exec` has the target run `visitor.py`. The two sides share a private folder:

- `request.json` says what is wanted;
- `ticket` is removed by the target as it starts, or by us as we give up, and only one succeeds;
- `go-on` is there for as long as we want the watch to last;
- `answer.json` is the latest report, and `done` ends the visit;
- a file with a name in `_FAILURES` says why there is no report.
"""

import argparse
import contextlib
import json
import os
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import psutil

import cyclecheck
from cyclecheck._cli import console
from cyclecheck._cli.console import UsageError
from cyclecheck._cli.target import Target
from cyclecheck._files import FormatError, read_document
from cyclecheck._model import codec
from cyclecheck._model.findings import Result
from cyclecheck._model.text import printable
from cyclecheck._render import text

WAIT = 10.0  # seconds for the target's main thread to run Python

_ANSWER_WAIT = 120.0  # seconds for a reading
_ENDED = "The process ended before the time was up. This is its last reading."
# Each message is filled in with the target's pid, and the text that the target put in the file.
_FAILURES = {
    "error": (
        "our code failed in process {pid} with {detail}, and the process goes on. "
        "Start it under `cyclecheck watch`."
    ),
    "no-probe": (
        "this cyclecheck has no probe in C (_native{detail}) that process {pid} can load, so its "
        "heap was not read. Install cyclecheck with that process's Python, from a wheel or with a "
        "C compiler, and run attach from there."
    ),
    "own-copy": (
        "process {pid} has imported a cyclecheck of its own, which is of an older release or has "
        "no probe in C, so its heap was not read. Reinstall that one, from a wheel or with a C "
        "compiler, and restart the process."
    ),
}


def main(arguments: argparse.Namespace) -> int:
    paths = console.outputs(arguments.output)
    seconds = arguments.seconds
    if seconds is None and arguments.every is not None:
        raise UsageError("--every is the period of a watch, so it needs --for SECONDS")
    target = Target(arguments.pid)
    target.check_version()
    min_bytes = arguments.min_bytes
    if min_bytes is None:
        min_bytes = 0 if seconds is None else 1_000_000
    request = {
        "seconds": seconds,
        "every": arguments.every,
        "ignore": arguments.ignore,
        "min_bytes": min_bytes,
    }
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="cyclecheck-", ignore_cleanup_errors=True) as name:
        folder = Path(name)
        _fill_folder(folder, request, target)
        _enter(folder, target)
        result, decided = _await_answer(folder, target, seconds or 0)
    text.show(result, sys.stdout)
    console.save(result, paths, sys.stderr)
    if seconds is None:
        return 0  # Every program has holders, so they are no failure.
    if result.findings:
        return 1
    return 0 if decided else 4


def _fill_folder(folder: Path, request: object, target: Target) -> None:
    for package in (cyclecheck, psutil):
        unused = shutil.ignore_patterns("tests", "c", "assets")
        shutil.copytree(package.__path__[0], folder / package.__name__, ignore=unused)
    visitor = Path(__file__).with_name("visitor.py").read_text("utf-8")
    # The visitor runs under our name, so that its frames count as ours, and in globals of its own.
    (folder / "visit.py").write_text(
        f"exec({visitor + f'visit({str(folder)!a})'!a}, {{'__name__': 'cyclecheck._cli.visitor'}})"
    )
    (folder / "request.json").write_text(json.dumps(request))
    (folder / "ticket").touch()
    (folder / "go-on").touch()
    if not _can_see(target, folder):
        raise UsageError(
            f"process {target.pid} cannot see our temporary folder. Run attach inside its "
            "container, or set TMPDIR to a folder that both have."
        )
    if sys.platform != "win32" and os.geteuid() == 0 and (user := target.user()):
        # The folder goes last, so that nobody else can change what is in it meanwhile.
        for path in [*folder.rglob("*"), folder]:
            os.chown(path, user, -1)


def _can_see(target: Target, folder: Path) -> bool:
    """A container, or a service with a private /tmp, has other folders than we have."""
    root = f"/proc/{target.pid}/root"
    return not os.path.isdir(root) or os.path.isdir(f"{root}{folder}")


def _wait_until(done: Callable[[], bool], target: Target, seconds: float) -> None:
    end = time.monotonic() + seconds
    while not done() and target.is_alive() and time.monotonic() < end:
        time.sleep(0.02)


def _enter(folder: Path, target: Target) -> None:
    ticket, cause = folder / "ticket", f"ran no Python in its main thread for {WAIT:g} s"
    try:
        target.run(str(folder / "visit.py"))
        _wait_until(lambda: not ticket.exists(), target, WAIT)
    except KeyboardInterrupt:
        cause = "had not answered when attach was interrupted"
    try:
        ticket.unlink()
    except FileNotFoundError:
        return
    # The target would look for our script when it wakes, and run whatever had that name by then.
    target.run(os.devnull)
    raise UsageError(
        f"process {target.pid} {cause}, so the request was withdrawn. Give it work, such as a "
        "request to serve, and try again."
    )


def _await_answer(folder: Path, target: Target, seconds: float) -> tuple[Result, bool]:
    done = (folder / "done").exists
    # A first interrupt ends the watch, and a second one ends the wait for its report.
    with contextlib.suppress(KeyboardInterrupt):
        _wait_until(done, target, seconds + _ANSWER_WAIT)
    (folder / "go-on").unlink(missing_ok=True)
    with contextlib.suppress(KeyboardInterrupt):
        _wait_until(done, target, WAIT)
    for name, message in _FAILURES.items():
        if _is_plain_file(folder / name):
            with (folder / name).open(errors="replace") as file:
                raise UsageError(message.format(pid=target.pid, detail=printable(file.read(80))))
    answer = folder / "answer.json"
    if not _is_plain_file(answer):
        state = "gave no answer" if target.is_alive() else "ended before it answered"
        raise UsageError(f"process {target.pid} {state}. Start it under `cyclecheck watch`.")
    try:
        document = read_document(answer, codec.FORMAT, codec.VERSION)
        result = codec.decode(document)
    except FormatError as problem:
        raise UsageError(f"cannot read the answer of process {target.pid}: {problem}") from None
    if seconds and not done() and not target.is_alive():
        result = replace(result, notes=(_ENDED, *result.notes))
    return result, document.get("decided") is True


def _is_plain_file(path: Path) -> bool:
    return path.is_file() and not path.is_symlink()
