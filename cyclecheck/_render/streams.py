"""Print to the process's own standard streams. If one is closed or full, the text is dropped.

The files and the exit status still tell.
"""

import contextlib
import sys
from collections.abc import Iterator
from typing import TextIO

from cyclecheck._model.findings import Result
from cyclecheck._render import text

OUTPUT, ERROR = 1, 2

_ENCODING = getattr(sys.__stderr__, "encoding", None)


@contextlib.contextmanager
def _stream(descriptor: int) -> Iterator[TextIO]:
    """It is opened anew, so nothing waits in `sys.stdout` for Python to complain of at exit."""
    with open(descriptor, "w", encoding=_ENCODING, closefd=False) as stream:
        yield stream


def say(line: str) -> None:
    with contextlib.suppress(OSError), _stream(ERROR) as stream:
        text.write(line, stream)


def show(result: Result, descriptor: int = ERROR) -> None:
    with contextlib.suppress(OSError), _stream(descriptor) as stream:
        text.show(result, stream)
