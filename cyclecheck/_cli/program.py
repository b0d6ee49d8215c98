"""Run a program as `python` would."""

import builtins
import importlib.util
import os
import pkgutil
import runpy
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from importlib.machinery import PathFinder, SourceFileLoader
from types import FrameType, ModuleType

# What `python -m` itself calls. The public run_module drops the module's globals when it raises,
# which would turn every function in it into garbage.
_run_as_main: Callable[[str, bool], object] = vars(runpy)["_run_module_as_main"]

# What the interpreter calls on its way out.
_wait_for_threads: Callable[[], object] = getattr(threading, "_shutdown", lambda: None)


class UsageError(Exception):
    """The command cannot go ahead. The message names the cause."""


class Terminated(KeyboardInterrupt):
    signum = signal.SIGTERM


def _terminate(signum: int, frame: FrameType | None) -> None:
    raise Terminated


def prepare(kind: str, words: Sequence[str]) -> Callable[[], object]:
    """Set up `sys.argv`, `sys.path` and `__main__`, and return a function that runs the program."""
    target, *arguments = words
    main = ModuleType("__main__")
    vars(main).update(__builtins__=builtins, __annotations__={})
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
        if (finder := pkgutil.get_importer(filename)) is not None:  # a folder or a zip file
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
    return lambda: exec(compile(source, filename, "exec", dont_inherit=True), vars(main))


def _enter(main: ModuleType, argv: list[str], first_on_path: str) -> None:
    _launchers.append(sys.modules["__main__"])
    sys.modules["__main__"] = main
    sys.argv = argv
    if not sys.flags.safe_path:
        sys.path[0] = first_on_path
    elif first_on_path == os.path.abspath(argv[0]):  # even -P has a folder or zip file on the path
        sys.path.insert(0, first_on_path)


_launchers: list[ModuleType] = []  # our own __main__, which must not become garbage


def require_importable(name: str, runnable: bool = False) -> None:
    """Check without running any of it, for which only its top-level package can be looked up."""
    top, _, rest = name.partition(".")
    try:
        spec = importlib.util.find_spec(top) if top != "__main__" else None
    except ValueError:
        spec = None
    for part in [*filter(None, rest.split(".")), *["__main__"] * runnable]:
        if spec is None or (part == "__main__" and spec.submodule_search_locations is None):
            break
        spec = PathFinder.find_spec(part, list(spec.submodule_search_locations or ()))
    if spec is None and (runnable or name != "__main__"):
        raise UsageError(
            f"cannot {'run' if runnable else 'import'} {name}: there is no such module"
        )


def execute(program: Callable[[], object]) -> BaseException | None:
    """Run the program to its end, threads included. Return what made it fail, once it is shown."""
    signal.signal(signal.SIGTERM, _terminate)
    failure = None
    try:
        program()
    except BaseException as error:
        failure = error if _show(error) else None
    if not isinstance(failure, KeyboardInterrupt):
        try:
            _wait_for_threads()
        except KeyboardInterrupt as error:
            return error
    try:
        return failure
    finally:
        del failure


def _show(error: BaseException) -> bool:
    """Print an exception as the interpreter would, and say whether it is a failure."""
    if isinstance(error, SystemExit):
        if error.code is not None and not isinstance(error.code, int):
            print(error.code, file=sys.stderr)
        return error.code not in (None, 0)
    traceback = error.__traceback__
    while traceback and id(traceback.tb_frame.f_globals) in (id(globals()), id(vars(runpy))):
        traceback = traceback.tb_next
    if not isinstance(error, Terminated):
        sys.excepthook(type(error), error.with_traceback(traceback), traceback)
    return True
