"""Run a program, and report however it ends.

It can return, raise, be stopped by Ctrl-C or SIGTERM, or call `os._exit`. The last two would give
us no chance to report, so we have a handler for the one and a stand-in for the other. A forked
child inherits both, and must behave as if it had neither: `terminate()` has to kill it at once,
even in C code. Guarded by tests/cli/test_like_python.py.
"""

import atexit
import contextlib
import enum
import functools
import operator
import os
import signal
import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import NoReturn

from cyclecheck._cli import console
from cyclecheck._cli.program import is_launcher

_exit_now = os._exit


class End(enum.Enum):
    NORMAL = enum.auto()
    FAILED = enum.auto()  # it raised, or exited with a status other than 0
    STOPPED = enum.auto()  # by Ctrl-C or SIGTERM


#: A function that writes the report, and returns the exit status.
Conclude = Callable[[End], int]


class Terminated(KeyboardInterrupt):
    """SIGTERM arrived, and the program has no handler of its own."""


def _terminate(signum: int, frame: FrameType | None) -> None:
    raise Terminated


def run_to_its_end(
    program: Callable[[], object], conclude: Conclude, in_child: Callable[[], object] = int
) -> int:
    """Run the program and wait for its threads, then conclude, once and in this process only.

    A forked child calls `in_child` as it ends, and keeps its own status.
    """
    process, unconcluded = os.getpid(), [conclude]

    def conclude_once(end: End, otherwise: int) -> int:
        if os.getpid() != process:
            in_child()
        if os.getpid() != process or not unconcluded:
            return otherwise
        try:
            return unconcluded.pop()(end)
        except console.UsageError as error:
            return console.complain(error)

    @functools.wraps(_exit_now)
    def exit_after_concluding(status: int) -> NoReturn:
        status = operator.index(status)
        try:
            status = conclude_once(End.FAILED if status else End.NORMAL, status)
        finally:
            _exit_now(status)

    os._exit = exit_after_concluding
    _catch_sigterm()
    failure = _execute(program)  # It is kept, so that its traceback is not garbage.
    _release_sigterm()
    # The program may have closed or replaced its standard output.
    with contextlib.suppress(OSError, ValueError, AttributeError):
        sys.stdout.flush()
    stopped = isinstance(failure, KeyboardInterrupt)
    code = failure.code if isinstance(failure, SystemExit) else int(failure is not None)
    end = End.NORMAL if failure is None else End.FAILED
    # A program's own handler says that it was stopped by exiting with 128 plus the signal.
    if stopped or (isinstance(code, int) and code - 128 in (signal.SIGINT, signal.SIGTERM)):
        end = End.STOPPED
    status = conclude_once(end, code if isinstance(code, int) else 1)
    if stopped and any(not thread.daemon for thread in threading.enumerate()[1:]):
        atexit._run_exitfuncs()  # Whoever stops a program does not want to wait for its threads.
        _exit_now(status)
    return status


def _catch_sigterm() -> None:
    if signal.getsignal(signal.SIGTERM) is not signal.SIG_DFL:
        return  # Whoever started us wants the signal ignored.
    signal.signal(signal.SIGTERM, _terminate)
    if not hasattr(os, "register_at_fork"):
        return
    # The signal is held back over the fork, or one that is sent at once would meet our handler.
    masks = threading.local()

    def hold_back() -> None:
        masks.before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])

    def let_through() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, masks.before)

    def in_child() -> None:
        _release_sigterm()
        let_through()

    os.register_at_fork(before=hold_back, after_in_parent=let_through, after_in_child=in_child)


def _release_sigterm() -> None:
    if signal.getsignal(signal.SIGTERM) is _terminate:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _execute(program: Callable[[], object]) -> BaseException | None:
    """Return what made the program fail, once it is shown."""
    failure = None
    try:
        program()
    except BaseException as error:
        failure = error if _show(error) else None
    if not isinstance(failure, KeyboardInterrupt):
        try:
            # The interpreter calls this as it ends. gevent replaces it, so it is looked up now.
            vars(threading)["_shutdown"]()
        except KeyboardInterrupt as error:
            return error
    try:
        return failure
    finally:
        del failure


def _show(error: BaseException) -> bool:
    """Print an exception as the interpreter would, and say whether it is a failure."""
    if isinstance(error, SystemExit):
        if error.code is not None and not isinstance(error.code, int):
            print(error.code, file=sys.stderr)
        return error.code not in (None, 0)
    traceback = error.__traceback__
    while traceback and is_launcher(traceback.tb_frame):
        traceback = traceback.tb_next
    if not isinstance(error, Terminated):
        sys.excepthook(type(error), error.with_traceback(traceback), traceback)
    return True
