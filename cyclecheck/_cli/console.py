"""What the commands say, and the files that they write."""

from collections.abc import Sequence
from pathlib import Path
from typing import TextIO

from cyclecheck._model.findings import Result
from cyclecheck._model.text import printable
from cyclecheck._render import engine, formats, text
from cyclecheck._render.stderr import error_stream

_LATE_OPTION = "-o came after the program's name, so it went to the program. Put it before."


class UsageError(Exception):
    """The command cannot go ahead. The message names the cause."""


def complain(error: UsageError) -> int:
    """Print the error in one line, and return the exit status for it."""
    with error_stream() as stream:
        text.write(f"cyclecheck: error: {printable(str(error), 1000)}", stream)
    return 2


def outputs(names: Sequence[str]) -> dict[str, Path]:
    """Check the outputs before the work that they are to hold. The program may change directory."""
    try:
        formats.check_all(map(Path, names))
    except (ValueError, engine.GraphvizError) as error:
        raise UsageError(error) from None
    if names:
        # These are imported now, before the program's folder can shadow what they import.
        from cyclecheck._render import html, markdown  # noqa: F401
    return {name: Path(name).absolute() for name in names}


def late_option(words: Sequence[str], paths: dict[str, Path]) -> list[str]:
    """Return a note if an output was given to the program, and none to us."""
    return [_LATE_OPTION] if "-o" in words and not paths else []


def save(result: Result, paths: dict[str, Path], stream: TextIO) -> None:
    """Write every file that can be written, and then raise for the others."""
    problems = []
    for name, path in paths.items():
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
