"""Fork hooks cannot be removed, so a copy of us that visits another process registers none."""

import os
import sys

TYPE_CHECKING = False  # see agent/__init__.py
if TYPE_CHECKING:
    from collections.abc import Callable

#: `cyclecheck attach` marks the package so, before it imports anything from it.
IS_GUEST = "_guest" in vars(sys.modules["cyclecheck"])


def on_fork(**hooks: "Callable[[], object]") -> None:
    if hasattr(os, "register_at_fork") and not IS_GUEST:
        os.register_at_fork(**hooks)
