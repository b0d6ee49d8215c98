"""The process's own standard error."""

import contextlib
import os
import sys
from collections.abc import Iterator
from typing import TextIO

_ENCODING = getattr(sys.__stderr__, "encoding", None)


@contextlib.contextmanager
def error_stream() -> Iterator[TextIO]:
    """Open the process's standard error anew. A program may close, wrap or replace `sys.stderr`."""
    with contextlib.suppress(OSError, ValueError, AttributeError):
        sys.stderr.flush()
    try:
        stream = open(2, "w", encoding=_ENCODING, closefd=False)  # noqa: SIM115
    except OSError:  # The program closed the descriptor too. The files and the status still tell.
        stream = open(os.devnull, "w")  # noqa: SIM115
    with stream:
        yield stream
