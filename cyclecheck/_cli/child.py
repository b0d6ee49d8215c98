"""Start the command, pass signals on to it, and learn how it ended.

It shares our process group, terminal and descriptors, as if the shell had started it.
Guarded by tests/cli/test_like_python.py.
"""

import contextlib
import os
import signal
import subprocess
import sys
import time
from collections import deque
from collections.abc import Callable, Mapping
from pathlib import Path

from cyclecheck._cli.command import Command
from cyclecheck._cli.console import UsageError

_PASSED_ON = ("SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGUSR1", "SIGUSR2", "SIGALRM", "SIGWINCH")
_STOPS = (signal.SIGINT, signal.SIGTERM)
_SHUTDOWN = 60.0  # seconds after one of those, in which any exit status is its answer


def fill_closed_streams() -> None:
    """Or the next file that we open would be written to as one. The program does not get these."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(descriptor)


class Child:
    def __init__(
        self,
        command: Command,
        environment: Mapping[str, str],
        folder: str,
        keeps: Callable[[int], bool],
    ) -> None:
        """`keeps` is shown each signal, and says whether we keep it from the program."""
        self.status: int | None = None  # negative for a signal
        self._keeps, self._signals = keeps, deque[int]()
        self._stopped_at = -_SHUTDOWN
        self._is_passing = True
        numbers = [signal.Signals[name] for name in _PASSED_ON]
        numbers = [n for n in numbers if signal.getsignal(n) is not signal.SIG_IGN]
        for number in numbers:
            signal.signal(number, self._on_signal)
        self._witness = _start_witness(numbers, folder)
        try:
            self._process = subprocess.Popen(command.argv, env=environment, close_fds=False)
        except OSError as error:
            raise UsageError(f"cannot run {command.words[0]}: {error.strerror}") from None
        self.pid = self._process.pid
        with open(os.devnull, "rb") as nothing:  # so that a writer learns when the program closes it
            os.dup2(nothing.fileno(), 0)
        self._pass_on()

    def _on_signal(self, number: int, _: object) -> None:
        self._signals.append(number)
        if not self._is_passing:
            self._pass_on()

    def _pass_on(self) -> None:
        """A handler may interrupt this, and then only adds to the queue."""
        self._is_passing = True
        while self._signals:
            number = self._signals.popleft()
            if number in _STOPS:
                self._stopped_at = time.monotonic()
            has_come = self._has_reached_program(number)
            if not (has_come or self.status is not None or self._keeps(number)):
                with contextlib.suppress(OSError):
                    os.kill(self.pid, number)
        self._is_passing = False

    def _has_reached_program(self, number: int) -> bool:
        questions, answers = self._witness
        try:
            os.write(questions, bytes([number]))
            return os.read(answers, 1) == b"\1" and os.getpgid(self.pid) == os.getpgrp()
        except OSError:
            return False

    def has_ended(self) -> bool:
        """As a container's first process we inherit its orphans, so any child is waited for."""
        while self.status is None and (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == self.pid:
                self.status = self._process.returncode = os.waitstatus_to_exitcode(ended[1])
        return self.status is not None

    @property
    def was_stopped(self) -> bool:
        """Whether it ended on Ctrl-C or SIGTERM. A handler says so by 128 plus the signal."""
        status = self.status or 0
        if -status in _STOPS or status - 128 in _STOPS:
            return True
        return status > 0 and time.monotonic() - self._stopped_at < _SHUTDOWN

    @property
    def shell_status(self) -> int:
        status = self.status or 0
        return 128 - status if status < 0 else status


def _start_witness(numbers: list[signal.Signals], folder: str) -> tuple[int, int]:
    """Return the pipes to it and from it. It inherits the blocked signals, and keeps them so."""
    (its_input, questions), (answers, its_output) = os.pipe(), os.pipe()
    source = Path(__file__).with_name("witness.py").read_text("utf-8").partition('"""\n\n')[2]
    before = signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
    try:
        argv = [sys.executable, "-I", "-S", "-c", source]
        subprocess.run(argv, stdin=its_input, stdout=its_output, stderr=subprocess.DEVNULL, check=False)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
    os.write(questions, os.fsencode(folder) + b"\0")
    os.close(its_input)
    os.close(its_output)
    return questions, answers
