"""What `cyclecheck attach` has the target run. It lies in a private folder, beside a copy of us.

The target may have nothing installed, and must be left as it was. So this file imports only the
standard library, loads the copy without touching `sys.path`, and takes it out of `sys.modules`
again. It says nothing in the target: all goes to files in the folder. `attach.py` describes them.
"""

import contextlib
import importlib.util
import json
import os
import sys


def visit(folder: str) -> None:
    try:
        os.remove(os.path.join(folder, "ticket"))  # whoever removes it decides whether we run
    except OSError:
        return
    loaded: list[str] = []

    def leave() -> None:
        _unload(folder, *loaded)
        with contextlib.suppress(OSError):
            open(os.path.join(folder, "done"), "x").close()

    try:
        with open(os.path.join(folder, "request.json"), "rb") as file:
            request = json.load(file)
        for name in ("psutil", "cyclecheck"):
            if name not in sys.modules:
                loaded.append(name)
                _load(folder, name)
        importlib.import_module("cyclecheck._watch.guest").serve(folder, request, leave)
    except BaseException as error:
        with contextlib.suppress(OSError), open(os.path.join(folder, "error"), "w") as note:
            note.write(type(error).__name__)
        leave()
        if not isinstance(error, Exception):  # an interrupt is the program's
            raise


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
