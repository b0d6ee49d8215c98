"""Let a thread read the generations while no collection moves objects between them."""

import contextlib
import gc
import threading
import time
from collections.abc import Iterator

PATIENCE = 5.0  # seconds to wait for a collection that another thread is running
PAUSE = 0.001


class Turns:
    """Each side raises its flag and then looks at the other's. An interrupt could leave a lock
    held, between the hook that begins a collection and the one that ends it."""

    def __init__(self) -> None:
        self.collector: int | None = None  # the thread that is collecting
        self._reader: int | None = None

    def begin_collecting(self) -> None:
        self.collector = thread = threading.get_ident()
        while self._reader not in (None, thread):
            self.collector = None
            time.sleep(PAUSE)
            self.collector = thread

    @contextlib.contextmanager
    def reading(self) -> Iterator[None]:
        """One thread at a time may use this, and it must not collect meanwhile."""
        enabled, outer = gc.isenabled(), self._reader
        try:
            gc.disable()
            self._reader = thread = threading.get_ident()
            deadline = time.monotonic() + PATIENCE
            while self.collector not in (None, thread) and time.monotonic() < deadline:
                time.sleep(PAUSE)
            yield
        finally:
            self._reader = outer
            if enabled:
                gc.enable()
