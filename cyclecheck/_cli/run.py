"""`cyclecheck run`: report the cycles that a program makes."""

import argparse
import contextlib
import os
from dataclasses import replace

from cyclecheck._capture.tracing import tracing
from cyclecheck._cli import console, program
from cyclecheck._cli.ending import End, run_to_its_end
from cyclecheck._collector.observer import Observer
from cyclecheck._explain.cycles import Tally
from cyclecheck._harness.options import Common
from cyclecheck._model.findings import doubt_notes, without_small
from cyclecheck._model.shapes import Origin
from cyclecheck._render import text

_ALIVE = (
    "What the program's globals still hold at its end counts as alive. To check it, "
    "make it inside a function, or `del` it."
)
_LATE_OPTION = "-o came after the program's name, so it went to the program. Put it before."
_CUT_SHORT = "the last collection was interrupted"


def main(arguments: argparse.Namespace) -> int:
    outputs = console.outputs(arguments.output)
    kind, words = program.named_by(arguments)
    start = program.prepare(kind, words)
    packages = tuple(" ".join(arguments.package).replace(",", " ").split())
    for name in packages:
        program.require_importable(name)
    common = Common(tuple(arguments.ignore), arguments.strict, packages=packages, by_loop=True)
    tally = Tally(common.rules(Origin("__main__", "<module>")))
    observer = Observer(tally.add, whole_heap=True, shares_threads=True)

    def conclude(end: End) -> int:
        try:
            observer.finish()
        except KeyboardInterrupt:
            end = End.STOPPED
            observer.doubt(_CUT_SHORT)
        checking.close()
        result = without_small(tally.result(doubt_notes(observer.doubts)), arguments.min_bytes)
        advice = [_ALIVE] * (not result.findings) + [_LATE_OPTION] * ("-o" in words and not outputs)
        with console.error_stream() as stream:
            text.show(replace(result, notes=(*result.notes, *advice)), stream)
            console.save(result, outputs, stream)
        return int(bool(result.findings)) if end is End.NORMAL else 3

    with contextlib.ExitStack() as checking:
        checking.enter_context(tracing(arguments.trace))
        checking.callback(observer.close)
        if hasattr(os, "register_at_fork"):  # a child does not report, so it is not checked
            os.register_at_fork(after_in_child=observer.abandon)
        observer.start()
        return run_to_its_end(start, conclude)
