"""Run a program as `python` would."""

import argparse
import builtins
import importlib.util
import os
import pkgutil
import runpy
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import BuiltinImporter, PathFinder, SourceFileLoader
from types import FrameType, ModuleType

from cyclecheck._cli.console import UsageError
from cyclecheck._probe.program import RUNNING_PROGRAM

# What `python -m` itself calls. The public run_module drops the module's globals when it raises,
# which would turn every function in it into garbage.
_run_as_main: Callable[[str, bool], object] = vars(runpy)["_run_module_as_main"]
# Our own __main__ is kept here once it is replaced, or it would be reported as garbage.
_launchers: list[ModuleType] = []


def named_by(arguments: argparse.Namespace) -> tuple[str, list[str]]:
    """Return "-m", "-c" or "script", and the words from the program's name on."""
    script = arguments.script
    for kind, words in (("-m", arguments.module), ("-c", arguments.code)):
        if words is not None:
            if not words:
                raise UsageError(f"{kind} needs an argument")
            return kind, [*words, *script]
    if not (script := script[1:] if script[:1] == ["--"] else script):
        help_command = f"cyclecheck {arguments.command} --help"
        raise UsageError(f"name a script, or use -m module or -c code (see `{help_command}`)")
    return "script", script


def prepare(kind: str, words: Sequence[str]) -> Callable[[], object]:
    """Set up `sys.argv`, `sys.path` and `__main__`, and return a function that runs the program."""
    target, *arguments = words
    main = ModuleType("__main__")
    vars(main).update(__builtins__=builtins, __loader__=BuiltinImporter)
    # From 3.14 on, annotations are worked out on demand, unless this attribute exists.
    if sys.version_info < (3, 14):
        main.__annotations__ = {}
    if kind == "-m":
        _enter(main, ["-m", *arguments], os.getcwd())
        require_importable(target, runnable=True)
        return lambda: _run_as_main(target, True)
    source: str | bytes
    if kind == "-c":
        source, filename = target, "<string>"
        _enter(main, ["-c", *arguments], "")
    elif target == "-":
        source, filename = sys.stdin.buffer.read(), "<stdin>"
        _enter(main, list(words), "")
    else:
        filename = os.path.abspath(target)
        if (finder := pkgutil.get_importer(filename)) is not None:  # It is a folder or a zip file.
            if finder.find_spec("__main__") is None:
                raise UsageError(f"cannot run {target}: it has no __main__.py")
            _enter(main, list(words), filename)
            return lambda: _run_as_main("__main__", False)
        try:
            with open(filename, "rb") as file:
                source = file.read()
        except OSError as error:
            raise UsageError(f"cannot run {target}: {error.strerror}") from None
        loader = SourceFileLoader("__main__", filename)
        vars(main).update(__file__=filename, __cached__=None, __loader__=loader)
        _enter(main, list(words), os.path.dirname(os.path.realpath(filename)))
    return lambda: exec(
        RUNNING_PROGRAM.remember_script(compile(source, filename, "exec", dont_inherit=True)),
        vars(main),
    )


def _enter(main: ModuleType, argv: list[str], first_on_path: str) -> None:
    _launchers.append(sys.modules["__main__"])
    sys.modules["__main__"] = main
    sys.argv = argv
    if not sys.flags.safe_path:
        sys.path[0] = first_on_path
    elif first_on_path == os.path.abspath(argv[0]):
        # Python puts a folder or a zip file that it runs on the path even under -P.
        sys.path.insert(0, first_on_path)


def require_importable(name: str, runnable: bool = False) -> None:
    """Check without running any of it, for which only its top-level package can be looked up."""
    top, _, rest = name.partition(".")
    try:
        spec = importlib.util.find_spec(top) if top != "__main__" else None
    except ValueError:
        spec = None
    parts = list(filter(None, rest.split(".")))
    if runnable:
        parts.append("__main__")
    for part in parts:
        if spec is None or (part == "__main__" and spec.submodule_search_locations is None):
            break
        spec = PathFinder.find_spec(part, list(spec.submodule_search_locations or ()))
    if spec is None and (runnable or name != "__main__"):
        raise UsageError(
            f"cannot {'run' if runnable else 'import'} {name}: there is no such module"
        )


def is_launcher(frame: FrameType) -> bool:
    """Say whether a frame only starts the program, and so has no place in its traceback."""
    home = frame.f_globals
    return home is vars(runpy) or str(home.get("__name__")).startswith("cyclecheck._cli.")
