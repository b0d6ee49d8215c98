"""What the commands say, and the files that they write."""

import contextlib
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TextIO

from cyclecheck._model.findings import Result
from cyclecheck._model.text import printable
from cyclecheck._render import engine, formats, text

_ENCODING = getattr(sys.__stderr__, "encoding", None)


class UsageError(Exception):
    """The command cannot go ahead. The message names the cause."""


@contextlib.contextmanager
def error_stream() -> Iterator[TextIO]:
    """Open the process's standard error anew. A program may close, wrap or replace `sys.stderr`."""
    with contextlib.suppress(OSError, ValueError, AttributeError):
        sys.stderr.flush()
    try:
        stream = open(2, "w", encoding=_ENCODING, closefd=False)  # noqa: SIM115
    except OSError:  # it closed the descriptor too; the files and the status still tell
        stream = open(os.devnull, "w")  # noqa: SIM115
    with stream:
        yield stream


def complain(error: UsageError) -> int:
    """Print the error in one line, and return the exit status for it."""
    with error_stream() as stream:
        text.write(f"cyclecheck: error: {printable(str(error), 1000)}", stream)
    return 2


def outputs(names: Sequence[str]) -> dict[str, Path]:
    """Check the outputs before the work that they are to hold. The program may change directory."""
    try:
        if {formats.check_suffix(Path(name)) for name in names} & {".svg", ".png", ".pdf"}:
            engine.require()
    except (ValueError, engine.GraphvizError) as error:
        raise UsageError(error) from None
    if names:  # before the program's folder can shadow what they import
        from cyclecheck._render import html, markdown  # noqa: F401
    return {name: Path(name).absolute() for name in names}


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
