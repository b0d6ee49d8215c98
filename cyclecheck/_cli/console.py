"""What the commands say, and the files that they write."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from cyclecheck._model.findings import Result
from cyclecheck._model.text import printable
from cyclecheck._render import engine, formats, streams
from cyclecheck._watch.folder import Folder

_LATE_OPTION = "-o came after the program's name, so it went to the program. Put it before."


class UsageError(Exception):
    """The command cannot go ahead. The message names the cause."""


def complain(error: object) -> int:
    """Print the error in one line, and return the exit status for it."""
    streams.say(f"cyclecheck: error: {printable(str(error), 1000)}")
    return 2


def outputs(names: Sequence[str], snapshots: bool = False) -> dict[str, Path]:
    """Check the outputs before the work that they are to hold."""
    try:
        formats.check_all(map(Path, names), snapshots)
    except (ValueError, engine.GraphvizError) as error:
        raise UsageError(error) from None
    return {name: Path(name).absolute() for name in names}


@contextlib.contextmanager
def folder() -> Iterator[Folder]:
    try:
        made = Folder()
    except OSError as error:
        raise UsageError(f"cannot make a temporary folder: {error.strerror}. Set TMPDIR.") from None
    try:
        yield made
    finally:
        made.remove()


def late_option(words: Sequence[str], paths: dict[str, Path]) -> list[str]:
    """Return a note if an output was given to the program, and none to us."""
    return [_LATE_OPTION] if "-o" in words and not paths else []


def tell_of_files(paths: Mapping[str, Path], problems: Mapping[str, str]) -> bool:
    """Say which files were written, and what stopped the others. Return whether all were."""
    for name in paths:
        if name not in problems:
            streams.say(f"Wrote {name}")
    if problems:
        complain("; ".join(problems.values()))
    return not problems


def status_of(result: Result, all_written: bool, has_failed: bool = False) -> int:
    """`has_failed` is said of the program."""
    if not all_written:
        return 2
    if has_failed:
        return 3
    return 1 if result.findings else 4 if result.undecided else 0
