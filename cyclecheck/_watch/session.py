"""One watch: the thread that takes the readings, and what becomes of it at a fork.

All of our work happens under one lock, which a fork takes too. So a child never inherits a heap
that is held, or a lock that nobody will release. Guarded by tests/cli/test_watch_harmless.py.
"""

import contextlib
import os
import time
from collections.abc import Iterator

from cyclecheck._model.findings import Result
from cyclecheck._model.rules import Rules
from cyclecheck._model.text import printable
from cyclecheck._probe.forks import on_fork
from cyclecheck._probe.interpreter import thread_id
from cyclecheck._probe.introspect import class_name
from cyclecheck._probe.reading import unread
from cyclecheck._watch import threads
from cyclecheck._watch.record import Record, Verdict
from cyclecheck._watch.schedule import POLL, Schedule, peak

_FORK_WAIT = 30.0  # seconds, in case the forking thread has a lock that a reading waits for
_TEARDOWN = 1.0  # seconds


class Audience:
    """Hears from a session, on whichever thread took the reading."""

    def read(self, verdict: Verdict) -> None:
        """A reading was taken."""

    def asked(self, verdict: Verdict) -> None:
        """The reading that `Session.ask` asked for was taken."""

    def failed(self, message: str) -> None:
        """There will be no more readings."""

    def forking(self) -> None:
        """The process is about to fork."""


class _Work:
    """The lock over the work of all sessions. A signal handler may come upon its own thread's."""

    lock = threads.new_lock()
    holder: int | None = None
    sessions: list["Session"] = []  # noqa: RUF012
    forks: dict[int, contextlib.ExitStack] = {}  # noqa: RUF012  # by thread


@contextlib.contextmanager
def _work_lock(timeout: float = -1) -> Iterator[bool]:
    """Take the lock, unless this thread has it already. Yield whether we took it."""
    lock, me = _Work.lock, thread_id()
    if _Work.holder == me or not lock.acquire(timeout=timeout):
        yield False
        return
    try:
        _Work.holder = me
        yield True
    finally:
        _Work.holder = None
        lock.release()


class Session:
    def __init__(
        self, rules: Rules, every: float | None, audience: Audience, planned: float = 0
    ) -> None:
        """`planned` is the seconds that it will last, if that is known."""
        self._planned = planned
        self._rules, self._every, self._audience = rules, every, audience
        self._renew()

    def _renew(self) -> None:
        self.verdict = self._before = Verdict(Result(notes=("There was no reading.",)), False)
        self.running = False
        self._record, self._process = Record(self._rules), os.getpid()
        self._began = self._last = time.monotonic()
        self._schedule = Schedule(self._every, self._planned, 0, 0, peak(), True)
        self._asked = self._alive = False
        self._bell = threads.new_lock()  # released to wake the thread
        self._bell.acquire()

    def start(self, read_first: bool = True) -> None:
        self.running = True
        _Work.sessions.append(self)
        if read_first:
            self.read()
        try:
            self._alive = True
            threads.start(self._run)
        except RuntimeError as error:  # the system has no thread to spare
            self._alive = False
            self._fail(error)

    def ask(self) -> None:
        """Have the thread take a reading soon. This is safe in a signal handler."""
        self._asked = True
        self._ring()

    def stop(self) -> Verdict:
        """End the readings, once the one in progress is over."""
        self.running = False
        if self._process == os.getpid():
            with _work_lock():
                self._leave()
        return self.verdict

    def stop_at_end(self) -> Verdict:
        """Stop as the program ends. A reading that saw it take itself apart does not count."""
        last, before = self.stop(), self._before
        now, then = last.result.timeline, before.result.timeline
        if now and then and time.monotonic() - self._last < _TEARDOWN:
            lost = len(last.result.findings) < len(before.result.findings)
            if lost and now.named + now.objects < then.objects + then.named // 2:
                self.verdict = before
        return self.verdict

    def join(self) -> None:
        """Wait until the thread of a stopped session has nothing more to do."""
        while self._alive:
            threads.pause(0.001)

    def _leave(self) -> None:
        self.running = False
        self._record.close()
        self._ring()
        if self in _Work.sessions:
            _Work.sessions.remove(self)
            threads.excuse_fork(0)

    def _ring(self) -> None:
        with contextlib.suppress(RuntimeError):  # it is ringing already
            self._bell.release()

    def _run(self) -> None:
        try:
            while self.running:
                left = self._last + self._schedule.wait - time.monotonic()
                self._bell.acquire(timeout=max(min(left, max(POLL, self._schedule.wait / 20)), 0))
                asked, self._asked = self._asked, False
                if asked or self._schedule.is_due(time.monotonic() - self._last, peak()):
                    self.read(asked)
        except Exception as error:
            self._fail(error)
        finally:
            self._alive = False

    def read(self, asked: bool = False) -> None:
        with _work_lock() as ours:
            if not (ours and self.running):
                return
            cpu = time.thread_time()
            try:
                with threads.no_collections():
                    self._record.read()
                    self._before, self.verdict = self.verdict, self._record.verdict()
                    (self._audience.asked if asked else self._audience.read)(self.verdict)
                    cost, self._last = time.thread_time() - cpu, time.monotonic()
                    age, eager = self._last - self._began, self._record.eager
                    self._schedule = Schedule(self._every, self._planned, age, cost, peak(), eager)
            except Exception as error:
                self._fail(error)

    def _fail(self, error: Exception) -> None:
        """The program goes on. What was found stays, and nothing more is known."""
        self._leave()
        trace = error.__traceback__
        while trace and trace.tb_next:
            trace = trace.tb_next
        where = os.path.basename(trace.tb_frame.f_code.co_filename) if trace else ""
        # Not its message, which could hold one of the program's values.
        cause = printable(f"{class_name(type(error))} at {where}:{trace and trace.tb_lineno}")
        message = f"The watch failed ({cause}) and has stopped. The program was left to run."
        if isinstance(error, MemoryError):
            message = f"The watch has stopped: {unread(error)}. The program was left to run."
        result = self.verdict.result
        notes = (message, *result.notes)
        self.verdict = Verdict(Result(result.findings, result.set_aside, notes), False)
        with contextlib.suppress(Exception):
            self._audience.failed(message)


def _before_fork() -> None:
    if _Work.sessions:
        stack = _Work.forks[thread_id()] = contextlib.ExitStack()
        stack.enter_context(_work_lock(_FORK_WAIT))
        threads.excuse_fork(len(_Work.sessions))
        for session in _Work.sessions:
            session._audience.forking()


def _in_parent() -> None:
    if (stack := _Work.forks.pop(thread_id(), None)) is not None:
        stack.close()


def _in_child() -> None:
    _in_parent()
    sessions, _Work.sessions = _Work.sessions, []
    _Work.lock, _Work.holder, _Work.forks = threads.new_lock(), None, {}
    for session in sessions:
        session._renew()
        session.start(read_first=False)  # most children are gone before it would be of use


on_fork(before=_before_fork, after_in_parent=_in_parent, after_in_child=_in_child)
