"""`cyclecheck watch`: report the holders that keep growing in a program."""

import argparse
from dataclasses import replace

from cyclecheck._checks.options import Common
from cyclecheck._cli import console, program
from cyclecheck._cli.ending import End, run_to_its_end
from cyclecheck._model.shapes import Origin
from cyclecheck._model.text import counted
from cyclecheck._render import text
from cyclecheck._render.stderr import error_stream
from cyclecheck._watch.outputs import Outputs
from cyclecheck._watch.session import Session
from cyclecheck._watch.signals import report_on_sigusr1

_WORKERS_SHOWN = 4


def main(arguments: argparse.Namespace) -> int:
    paths = console.outputs(arguments.output)
    kind, words = program.named_by(arguments)
    start = program.prepare(kind, words)
    common = Common(tuple(arguments.ignore), min_bytes=arguments.min_bytes)
    outputs = Outputs(paths, gathers=True)
    session = Session(common.rules(Origin("__main__", "<module>")), arguments.every, outputs)

    def conclude(end: End) -> int:
        verdict, workers = session.stop_at_end(), outputs.gather()
        notes = [*verdict.result.notes, *console.late_option(words, paths)]
        if workers:
            notes.append(f"This is the first process. {counted(len(workers), 'worker')} grew.")
        result = replace(verdict.result, notes=tuple(notes))
        workers.sort(key=lambda worker: -sum(finding.bytes for finding in worker.findings))
        with error_stream() as stream:
            text.show(result, stream)
            for worker in workers[:_WORKERS_SHOWN]:
                text.write("", stream)
                text.show(worker, stream)
            console.save(result, paths, stream)
        if end is End.FAILED:
            return 3
        if result.findings or workers:
            return 1
        return 0 if verdict.decided else 4

    def conclude_in_worker() -> None:
        result = session.stop_at_end().result
        if result.timeline:
            outputs.save(result)
        if not outputs.hand_over(result) and result.findings:
            outputs.show(result)

    report_on_sigusr1(session.ask)
    session.start()
    return run_to_its_end(start, conclude, conclude_in_worker)
