"""Tell when a thread starts and finishes importing a module that it did not have.

No public hook reports the end of an import. `importlib` holds a private lock manager for exactly
that span, and a subclass of it adds no frame to tracebacks or to the stack that warnings read. If
the class is gone, garbage from imports is reported like any other: nothing is missed.
"""

import sys
import threading
from collections.abc import Callable
from typing import Any

_bootstrap: Any = sys.modules["_frozen_importlib"]
_original: Any = getattr(_bootstrap, "_ModuleLockManager", None)


class _Listener:
    """Called with True before an outermost import and with False after it."""

    notify: Callable[[bool], None] | None = None
    tried: set[str] = set()  # noqa: RUF012 - a failed import is a first one only once
    depth = threading.local()


class _LockManager(_original or object):  # type: ignore[misc]
    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._first = name not in _Listener.tried
        _Listener.tried.add(name)

    def __enter__(self) -> None:
        self._outermost = self._first and not getattr(_Listener.depth, "inside", False)
        if self._outermost:
            _announce(True)
        try:
            super().__enter__()
        except BaseException:
            self._finish()
            raise

    def __exit__(self, *exc_info: object) -> None:
        super().__exit__(*exc_info)
        self._finish()

    def _finish(self) -> None:
        if self._outermost:
            _announce(False)


def _announce(starting: bool) -> None:
    if _Listener.notify is not None:
        _Listener.notify(starting)
    _Listener.depth.inside = starting


def listen(notify: Callable[[bool], None] | None) -> None:
    """Set the one listener, or remove it with None."""
    _Listener.notify = notify
    _Listener.tried.clear()
    if _original is not None:
        _bootstrap._ModuleLockManager = _original if notify is None else _LockManager
