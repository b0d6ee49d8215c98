"""`cyclecheck watch`: report the holders that keep growing in a command's processes."""

import argparse
import os
import signal
import time
from dataclasses import replace

from cyclecheck._cli import command, console
from cyclecheck._cli.child import Child, fill_closed_streams
from cyclecheck._render import streams
from cyclecheck._watch import system
from cyclecheck._watch.outputs import Outputs, wants_snapshot
from cyclecheck._watch.tree import KILLED, TICK, Options, Watch
from cyclecheck._watch.watcher import why_not_here

_VARIABLE = "_CYCLECHECK_WATCH"
_PATIENCE = 5.0  # seconds that a report on SIGUSR1 waits for new readings


def main(arguments: argparse.Namespace) -> int:
    if obstacle := why_not_here():
        raise console.UsageError(obstacle)
    fill_closed_streams()
    paths = console.outputs(arguments.output, snapshots=True)
    program = command.named_by(arguments)
    options = Options(arguments.every, arguments.min_bytes, arguments.ignore, wants_snapshot(paths.values()))
    requests: list[int] = []

    def keeps(number: int) -> bool:
        if number == signal.SIGUSR1:
            requests.append(number)
        return number == signal.SIGUSR1

    with console.folder() as folder:
        folders = os.pathsep.join(filter(None, [folder.path, os.environ.get(_VARIABLE)]))
        child = Child(program, command.environment(_VARIABLE, folders), folder.top, keeps)
        system.offer_to_die_first()
        watch = Watch(folder, options, child.pid)
        outputs = Outputs(watch, paths)
        while not child.has_ended():
            watch.step()
            outputs.refresh()
            if requests:
                requests.clear()
                watch.read_all(_PATIENCE)
                problems = outputs.save(result := watch.result(with_peaks=True))
                streams.show(result)
                for problem in problems.values():
                    streams.say(f"cyclecheck: {problem}. The watch goes on.")
            time.sleep(TICK)
        result = watch.finish({child.pid: KILLED if child.status == -signal.SIGKILL else ""})
    problems = outputs.save(result)
    streams.show(replace(result, notes=(*result.notes, *console.late_option(program.words, paths))))
    all_written = console.tell_of_files(paths, problems)
    if arguments.keep_status:
        return child.shell_status
    if not all_written:
        return 2
    if child.status and not child.was_stopped:
        return 3
    return 1 if result.findings else 4 if result.undecided else 0
