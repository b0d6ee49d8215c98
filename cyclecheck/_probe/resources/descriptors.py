"""List and describe open descriptors and child processes."""

import contextlib
import io
import os
import stat
import sys
from typing import Any

import psutil

from cyclecheck._model.resources import Resource
from cyclecheck._model.text import is_name, printable
from cyclecheck._probe.introspect import instance_dict
from cyclecheck._probe.resources import starts

CAN_LIST_DESCRIPTORS = sys.platform != "win32"

_FOLDER = "/proc/self/fd" if sys.platform == "linux" else "/dev/fd"
_MODES = {
    stat.S_IFDIR: "a folder",
    stat.S_IFIFO: "a pipe",
    stat.S_IFSOCK: "a socket",
    stat.S_IFCHR: "a device",
}
_UNNAMED = {"[eventpoll]": "an epoll object, as an event loop or a selector has"}
_OWNERS = [("_socket", "socket"), ("select", "epoll"), ("select", "kqueue")]
_PROCESSES = [("subprocess", "Popen"), ("multiprocessing.process", "BaseProcess")]


def descriptors() -> dict[object, int]:
    """Return the open descriptors past the standard three, by a key that tells what each is."""
    found: dict[object, int] = {}
    helpers = _helpers("_fd", "_forkserver_alive_fd")
    for number in map(int, os.listdir(_FOLDER) if CAN_LIST_DESCRIPTORS else ()):
        with contextlib.suppress(OSError):  # the listing's own
            if number > 2 and number not in helpers:
                found[number, *os.fstat(number)[1:3]] = number
    return found


def _helpers(*names: str) -> set[object]:
    """multiprocessing starts a tracker and a server once, and keeps them for the process's life."""
    modules = {"resource_tracker": "_resource_tracker", "forkserver": "_forkserver"}
    spaces = {v: instance_dict(sys.modules.get(f"multiprocessing.{m}")) for m, v in modules.items()}
    helpers = [instance_dict(space.get(variable)) for variable, space in spaces.items()]
    return {helper.get(name) for helper in helpers for name in names}


def _classes(names: list[tuple[str, str]]) -> tuple[type, ...]:
    found = (instance_dict(sys.modules.get(module)).get(name) for module, name in names)
    return tuple(cls for cls in found if cls is not None)


def owner_types() -> tuple[type, ...]:
    """Return the classes whose instances own a descriptor."""
    return (io.FileIO, *_classes(_OWNERS))


def descriptor_of(owner: object, cls: Any) -> int | None:
    try:
        return int(cls.fileno(owner))
    except (ValueError, OSError):  # closed
        return None


def describe_descriptor(number: int, owner: object) -> Resource | None:
    """Return None if it has been closed. A file's name is data, so only its suffix is shown."""
    try:
        status = os.fstat(number)
        path = os.readlink(f"{_FOLDER}/{number}") if sys.platform == "linux" else ""
    except OSError:
        return None
    if stat.S_ISSOCK(status.st_mode) and owner is not None:
        return Resource("descriptors", _socket_kind(owner), start=starts.of_object(owner))
    start = starts.of_file(path.removesuffix(" (deleted)"), number, status.st_ino)
    return _described(status, path)._replace(start=start)


def descriptors_of(pid: int) -> dict[int, Resource]:
    """Describe those of another process, past the standard three. Only Linux lists them."""
    found = {}
    with contextlib.suppress(OSError):
        for name in os.listdir(folder := f"/proc/{pid}/fd"):
            with contextlib.suppress(OSError):  # it has been closed
                if int(name) > 2:
                    link = f"{folder}/{name}"
                    found[int(name)] = _described(os.stat(link), os.readlink(link))
    return found


def _described(status: os.stat_result, path: str) -> Resource:
    what, state = _MODES.get(stat.S_IFMT(status.st_mode), "a file"), ""
    if path.startswith("anon_inode:"):
        name = path.partition(":")[2]
        what = _UNNAMED.get(name, f"a kernel object {printable(name)}")
    elif what == "a file":
        suffix = os.path.splitext(path.removesuffix(" (deleted)"))[1][1:]
        what += f" (*.{suffix})" if is_name(suffix, 7) else ""
        state = "" if status.st_nlink else "it has been deleted"
    return Resource("descriptors", what, "", state)


def _socket_kind(owner: object) -> str:
    native = sys.modules["_socket"]
    family, kind = (getattr(native.socket, name).__get__(owner) for name in ("family", "type"))
    if family not in (native.AF_INET, native.AF_INET6):
        return "a Unix socket" if family == native.AF_UNIX else "a socket"
    return "a TCP socket" if kind == native.SOCK_STREAM else "a UDP socket"


def processes() -> dict[object, int]:
    """Return the child processes, those that ended unnoticed included."""
    if hasattr(os, "waitid"):
        try:
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        except ChildProcessError:
            return {}  # the usual case, without the cost of listing every process
    helpers = _helpers("_pid", "_forkserver_pid")
    pids = [child.pid for child in psutil.Process().children()]
    return {pid: pid for pid in pids if pid not in helpers}


def process_types() -> tuple[type, ...]:
    return _classes(_PROCESSES)


def pid_of(owner: object) -> object:
    attributes = instance_dict(owner)
    return instance_dict(attributes.get("_popen", owner)).get("pid")


def describe_process(pid: int, owner: object) -> Resource | None:
    """Return None if it is gone."""
    try:
        process = psutil.Process(pid)
        name, ended = process.name(), process.status() == psutil.STATUS_ZOMBIE
    except psutil.Error:
        return None
    start = starts.of_object(owner)
    state = "it has ended, and nothing has waited for it" if ended else ""
    return Resource(
        "processes", printable(name), "", state, start if start.where else starts.of_fork()
    )
