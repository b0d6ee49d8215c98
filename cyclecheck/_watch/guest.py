"""Serve a request of `cyclecheck attach`, inside its target."""

import atexit
import contextlib
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from cyclecheck._checks.options import Common
from cyclecheck._files import dump_json
from cyclecheck._heap.loading import from_columns
from cyclecheck._heap.roots import Heap
from cyclecheck._leaks.largest import find_largest
from cyclecheck._leaks.largest_result import holders_result
from cyclecheck._model import codec
from cyclecheck._model.findings import Result
from cyclecheck._model.shapes import Origin
from cyclecheck._probe.reading import Request, probe_heap
from cyclecheck._render.formats import with_versions
from cyclecheck._watch import threads
from cyclecheck._watch.record import Verdict
from cyclecheck._watch.schedule import POLL
from cyclecheck._watch.session import Audience, Session


def serve(folder: str, request: dict[str, Any], leave: Callable[[], None]) -> None:
    """Call `leave` when the answer is written, which for a watch is long after this returns."""
    seconds = request["seconds"]
    origin = Origin("__main__", "<module>")
    common = Common(tuple(request["ignore"]), seconds is None, min_bytes=request["min_bytes"])
    rules = common.rules(origin)
    answers = _Answers(Path(folder))
    if seconds is None:
        with threads.undisturbed(threads.LONGEST_HOLD):
            written = probe_heap(Request())
        largest = find_largest(Heap(from_columns(*written)), rules, tensors=False)
        answers.write(holders_result(largest, rules))
        leave()
        return
    session = Session(rules, request["every"], answers, planned=seconds)

    def finish() -> None:
        atexit.unregister(session.stop)
        with contextlib.suppress(OSError):
            answers.read(session.verdict)
        leave()

    def wait() -> None:
        end = time.monotonic() + seconds
        while session.running and time.monotonic() < end and (answers.folder / "go-on").exists():
            threads.pause(POLL)
        session.read()
        session.stop()
        session.join()
        finish()

    atexit.register(session.stop)  # a reading must not be under way while Python shuts down
    session.start()
    threads.start(wait)


class _Answers(Audience):
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._identity = self._identify()
        self._process = os.getpid()

    def _identify(self) -> tuple[int, int]:
        found = self.folder.lstat()
        return found.st_ino, found.st_uid

    def read(self, verdict: Verdict) -> None:
        self.write(verdict.result, verdict.decided)

    def write(self, result: Result, decided: bool = True) -> None:
        """Once the folder is removed, anybody can make one of that name."""
        if self._process == os.getpid() and self._identify() == self._identity:
            document = {**codec.encode(with_versions(result)), "decided": decided}
            (self.folder / "answer.tmp").write_bytes(dump_json(document))
            (self.folder / "answer.tmp").replace(self.folder / "answer.json")
