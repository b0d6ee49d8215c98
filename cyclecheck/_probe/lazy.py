"""Keep `PYTHON_LAZY_IMPORTS=all` from putting our own imports off until a check is running.

They would leave their garbage in the check, and could start in the middle of a collection.
"""

import sys
import types

_LAZY = getattr(types, "LazyImportType", None)  # from Python 3.15


def finish_our_imports() -> None:
    if _LAZY is None or sys.get_lazy_imports() != "all":  # type: ignore[attr-defined]
        return
    done: set[str] = set()
    while names := {n for n in list(sys.modules) if n.partition(".")[0] == "cyclecheck"} - done:
        for name in names:
            module = sys.modules[name]
            for key, value in list(vars(module).items()):
                if type(value) is _LAZY:
                    getattr(module, key)
        done |= names
