"""watch: find the holders that keep growing while the program runs."""

import atexit
import math
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Self, TypeAlias

from cyclecheck._checks import options
from cyclecheck._checks.options import Ignore
from cyclecheck._model.rules import Rules
from cyclecheck._model.shapes import Origin
from cyclecheck._render import formats
from cyclecheck._report import Report
from cyclecheck._watch.outputs import Outputs
from cyclecheck._watch.session import Session
from cyclecheck._watch.signals import report_on_sigusr1

_Path: TypeAlias = str | os.PathLike[str]


class Watcher:
    """A watch that is under way. As a context manager it stops at the end of the block."""

    def __init__(self, rules: Rules, every: float | None, paths: dict[str, Path]) -> None:
        self._outputs = Outputs(paths)
        self._session = Session(rules, every, self._outputs)
        self._session.start()
        self._stopped = False
        self._release_signal = report_on_sigusr1(self._session.ask)
        atexit.register(self._at_exit)

    def report(self) -> Report:
        """Take a reading, unless the watch has stopped, and return what has grown so far."""
        self._session.read()
        return Report(self._session.verdict.result)

    def stop(self) -> Report:
        """Take a last reading, write the files, and return the final report."""
        if not self._stopped:
            self._session.read()
            self._stopped = True
            atexit.unregister(self._at_exit)
            self._release_signal()
            self._outputs.save(self._session.stop().result)
        return Report(self._session.verdict.result)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.stop()

    def _at_exit(self) -> None:
        """Nobody has asked for the report, so print it. The program is over: no more readings."""
        result = self._session.stop_at_end().result
        if result.timeline or not self._outputs.in_worker:
            self._outputs.save(result)
        if result.findings or not self._outputs.in_worker:
            self._outputs.show(result)


def watch(
    *,
    every: float | None = None,
    min_bytes: int = 1_000_000,
    ignore: Ignore = (),
    output: _Path | Iterable[_Path] | None = None,
) -> Watcher:
    """Start to read the heap now and then, and find the holders that keep growing.

    A watch that is never stopped prints its report when the program ends, and on SIGUSR1.

    Args:
        every: The seconds between readings. By default they thin out to keep their cost low.
        min_bytes: Set aside the holders that have gained less.
        ignore: Fingerprints, owners, types or references to set aside.
        output: A path, or several, to rewrite after each reading, as :meth:`Report.save` would.
    """
    common = options.common(ignore, min_bytes=min_bytes)
    return Watcher(common.rules(Origin("__main__", "<module>")), _period(every), _paths(output))


def _period(every: object) -> float | None:
    if every is None:
        return None
    if isinstance(every, bool) or not isinstance(every, (int, float)):
        raise options.wrong_type("every", "a number of seconds or None", every)
    if not 0 < every < math.inf:
        raise ValueError(f"every must be finite and above 0, not {every}")
    return every


def _paths(output: object) -> dict[str, Path]:
    names: Iterable[object] = () if output is None else (output,)
    if isinstance(output, Iterable) and not isinstance(output, (str, bytes)):
        names = output
    paths = {}
    for name in names:
        if not isinstance(name, (str, os.PathLike)):
            raise options.wrong_type("output", "a path, a list of paths or None", name)
        paths[str(name)] = Path(name).absolute()
    formats.check_all(paths.values())
    return paths
