"""`cyclecheck run`: report the cycles that a program makes."""

import argparse
import contextlib
import os
from dataclasses import replace

from cyclecheck._checks.options import Common
from cyclecheck._cli import console, program
from cyclecheck._cli.ending import End, run_to_its_end
from cyclecheck._cycles.tally import Tally
from cyclecheck._model.findings import doubt_notes, without_small
from cyclecheck._model.shapes import Origin
from cyclecheck._model.text import size
from cyclecheck._probe.allocators.process import host_memory
from cyclecheck._probe.collector.observer import Observer
from cyclecheck._probe.tracing import tracing
from cyclecheck._render import text
from cyclecheck._render.stderr import error_stream

_ALIVE = (
    "What the program's globals still hold at its end counts as alive. To check it, "
    "make it inside a function, or `del` it."
)
_NOTABLE_GROWTH = 50_000_000  # bytes
_CUT_SHORT = "the last collection was interrupted"


def main(arguments: argparse.Namespace) -> int:
    outputs = console.outputs(arguments.output)
    kind, words = program.named_by(arguments)
    start = program.prepare(kind, words)
    packages = tuple(" ".join(arguments.package).replace(",", " ").split())
    for name in packages:
        program.require_importable(name)
    common = Common(tuple(arguments.ignore), arguments.strict, packages=packages, by_cut=True)
    tally = Tally(common.rules(Origin("__main__", "<module>")))
    observer = Observer(tally, whole_heap=True, shares_threads=True)

    peak_before = host_memory()[1]

    def conclude(end: End) -> int:
        try:
            observer.finish()
        except KeyboardInterrupt:
            end = End.STOPPED
            observer.doubt(_CUT_SHORT)
        checking.close()
        result = without_small(tally.result(doubt_notes(observer.doubts)), arguments.min_bytes)
        advice = [] if result.findings else [*_growth_advice(peak_before), _ALIVE]
        advice += console.late_option(words, outputs)
        with error_stream() as stream:
            text.show(replace(result, notes=(*result.notes, *advice)), stream)
            console.save(result, outputs, stream)
        return int(bool(result.findings)) if end is End.NORMAL else 3

    with contextlib.ExitStack() as checking:
        checking.enter_context(tracing(arguments.trace))
        checking.callback(observer.close)
        if hasattr(os, "register_at_fork"):  # A child does not report, so it is not checked.
            os.register_at_fork(after_in_child=observer.abandon)
        observer.start()
        return run_to_its_end(start, conclude)


def _growth_advice(peak_before: int) -> list[str]:
    """The advice goes by the peak, since what a function kept is gone when the function returns."""
    grown = host_memory()[1] - peak_before
    note = (
        f"The process grew by {size(grown)} at its peak. If it should not have, `cyclecheck watch` "
        "names the holders that keep growing."
    )
    return [note] if grown >= _NOTABLE_GROWTH else []
