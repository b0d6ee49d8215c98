"""What `cyclecheck attach` has the target run. It lies in a private folder, beside a copy of us.

The target may have nothing installed, and must be left as it was. So this file imports only the
standard library, loads the copy without touching `sys.path`, and takes it out of `sys.modules`
again. It says nothing in the target: all goes to files in the folder. `attach.py` describes them.

The probe in C is built for one interpreter, and the target's may be another. The twin is not safe
beside threads, and the target never agreed to that risk, so without the C the visit ends at once.
"""

import contextlib
import importlib.machinery
import importlib.util
import json
import os
import sys


def visit(folder: str) -> None:
    try:
        os.remove(os.path.join(folder, "ticket"))  # Whoever removes it decides whether we run.
    except OSError:
        return
    loaded: list[str] = []

    def leave() -> None:
        _unload(folder, *loaded)
        with contextlib.suppress(OSError):
            open(os.path.join(folder, "done"), "x").close()

    def fail(name: str, detail: str) -> None:
        with contextlib.suppress(OSError), open(os.path.join(folder, name), "w") as note:
            note.write(detail)
        leave()

    try:
        with open(os.path.join(folder, "request.json"), "rb") as file:
            request = json.load(file)
        for name in ("psutil", "cyclecheck"):
            if name not in sys.modules:
                loaded.append(name)
                _load(folder, name)
        if _has_probe():
            importlib.import_module("cyclecheck._watch.guest").serve(folder, request, leave)
        elif "cyclecheck" in loaded:
            fail("no-probe", importlib.machinery.EXTENSION_SUFFIXES[0])
        else:
            fail("own-copy", "")
    except BaseException as error:
        fail("error", type(error).__name__)
        if not isinstance(error, Exception):  # An interrupt is meant for the program.
            raise


def _has_probe() -> bool:
    """This asks before `_probe/primitives.py` would, which announces the twin on standard error."""
    try:
        importlib.import_module("cyclecheck._probe._native")
    except ImportError:
        return False
    return True


def _load(folder: str, name: str) -> None:
    spec = importlib.util.spec_from_file_location(name, os.path.join(folder, name, "__init__.py"))
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    vars(module)["_guest"] = True
    spec.loader.exec_module(module)


def _unload(folder: str, *packages: str) -> None:
    for name in list(sys.modules):
        if name.partition(".")[0] in packages:
            del sys.modules[name]
    for path in list(sys.path_importer_cache):
        if str(path).startswith(folder):
            del sys.path_importer_cache[path]
