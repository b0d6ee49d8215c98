"""Report on SIGUSR1, unless the program has a use for it."""

import contextlib
import signal
from collections.abc import Callable


def report_on_sigusr1(ask: Callable[[], None]) -> Callable[[], None]:
    """Return a function that takes the handler away. Only the main thread can do either."""
    number = getattr(signal, "SIGUSR1", None)

    def handler(*_: object) -> None:
        ask()

    def swap(expected: object, new: Callable[..., None] | signal.Handlers) -> None:
        if number is not None and signal.getsignal(number) is expected:
            with contextlib.suppress(ValueError):
                signal.signal(number, new)

    swap(signal.SIG_DFL, handler)
    return lambda: swap(handler, signal.SIG_DFL)
