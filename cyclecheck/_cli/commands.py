"""What the commands do."""

import argparse
import atexit
import contextlib
import os
import signal
import sys
import threading
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TextIO

from cyclecheck._capture.tracing import tracing
from cyclecheck._cli import program
from cyclecheck._cli.program import UsageError
from cyclecheck._collector.observer import Observer
from cyclecheck._explain.cycles import Tally
from cyclecheck._harness.options import Common
from cyclecheck._model.findings import Result, doubt_notes, merge_results
from cyclecheck._model.shapes import Origin
from cyclecheck._model.text import printable
from cyclecheck._render import engine, formats, text
from cyclecheck._report import Report

__all__ = ["UsageError", "complain", "render", "run"]

_ALIVE = (
    "What the program's globals still hold at its end counts as alive. To check it, "
    "make it inside a function, or `del` it."
)
_LATE_OPTION = "-o came after the program's name, so it went to the program. Put it before."


def run(arguments: argparse.Namespace) -> int:
    outputs = _outputs(arguments.output)
    kind, words = _program(arguments)
    if outputs:  # before the program's folder can shadow what they import
        from cyclecheck._render import html, markdown  # noqa: F401
    start = program.prepare(kind, words)
    packages = tuple(" ".join(arguments.package).replace(",", " ").split())
    for name in packages:
        program.require_importable(name)
    common = Common(tuple(arguments.ignore), arguments.strict, packages=packages)
    tally = Tally(common.rules(Origin("__main__", "<module>")))
    stderr, process = sys.stderr, os.getpid()
    watch = Observer(tally.add, whole_heap=True, shares_threads=True)
    with tracing(arguments.trace), contextlib.closing(watch):
        watch.start()
        failure = program.execute(start)  # kept, so that its traceback is not garbage
        if os.getpid() != process:  # a forked child ends as it would, and the parent reports
            code = failure.code if isinstance(failure, SystemExit) else int(failure is not None)
            return code if isinstance(code, int) else 1
        try:
            watch.finish()
        except KeyboardInterrupt as error:
            failure = error
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    result = tally.result(doubt_notes(watch.doubts))
    advice = [_ALIVE] * (not result.findings) + [_LATE_OPTION] * ("-o" in words and not outputs)
    with contextlib.suppress(OSError, ValueError, AttributeError):  # the program may have closed it
        sys.stdout.flush()
    with _error_stream(stderr) as stream:
        text.show(replace(result, notes=(*result.notes, *advice)), stream)
        _save(result, outputs, stream)
        if isinstance(failure, KeyboardInterrupt):  # do not wait for the program's threads
            _leave_threads_behind()
    return 3 if failure else int(bool(result.findings))


def _leave_threads_behind() -> None:
    if any(
        not thread.daemon
        for thread in threading.enumerate()
        if thread is not threading.main_thread()
    ):
        atexit._run_exitfuncs()
        os._exit(3)


def _error_stream(stream: TextIO) -> contextlib.AbstractContextManager[TextIO]:
    """The program may have closed `sys.stderr`, which leaves the descriptor open."""
    return open(2, "w", closefd=False) if stream.closed else contextlib.nullcontext(stream)


def _program(arguments: argparse.Namespace) -> tuple[str, list[str]]:
    script = arguments.script
    for kind, words in (("-m", arguments.module), ("-c", arguments.code)):
        if words is not None:
            if not words:
                raise UsageError(f"{kind} needs an argument")
            return kind, [*words, *script]
    if not (script := script[1:] if script[:1] == ["--"] else script):
        raise UsageError("name a script, or use -m module or -c code (see `cyclecheck run --help`)")
    return "script", script


def render(arguments: argparse.Namespace) -> int:
    outputs = _outputs(arguments.output)
    results = []
    for name in arguments.reports:
        try:
            results.append(Report.load(name)._result)
        except OSError as error:
            raise UsageError(f"cannot read {name}: {error.strerror}") from None
        except ValueError as error:
            raise UsageError(error) from None
    result = merge_results(results)
    if not outputs:
        text.show(result, sys.stdout)
    _save(result, outputs, sys.stderr)
    return 0


def _outputs(names: Sequence[str]) -> dict[str, Path]:
    """Check the outputs before the work that they are to hold. The program may change directory."""
    try:
        if {formats.check_suffix(Path(name)) for name in names} & {".svg", ".png", ".pdf"}:
            engine.require()
    except (ValueError, engine.GraphvizError) as error:
        raise UsageError(error) from None
    return {name: Path(name).absolute() for name in names}


def _save(result: Result, outputs: dict[str, Path], stream: TextIO) -> None:
    problems = []
    for name, path in outputs.items():
        try:
            formats.save(result, path)
        except OSError as error:
            problems.append(f"cannot write {name}: {error.strerror}")
        except engine.GraphvizError as error:
            problems.append(f"cannot write {name}: {error}")
        else:
            text.write(f"Wrote {name}", stream)
    if problems:
        raise UsageError("; ".join(problems))


def complain(error: UsageError, stream: TextIO | None) -> None:
    if stream is not None:
        with _error_stream(stream) as opened:
            text.write(f"cyclecheck: error: {printable(str(error), 1000)}", opened)
