"""Be at a watcher's call: in this process, and in each one that it forks.

The two share a folder. `<pid>-<random>` is a process's name in it, so an `exec` makes a new one:

    NAME.here     a link that the process makes, to say that it can be asked
    NAME.ask      a link that the watcher makes. Its target is the request
    NAME.answer   the file that answers, which is NAME.part until it is whole
    NAME.failed   a link whose target says why there is no answer
    watcher       is there for as long as the watcher is
"""

import atexit
import builtins
from os import fsencode, register_at_fork
from posix import getpid, rename, symlink, unlink, urandom
from sys import _getframe

from cyclecheck._probe import _native  # type: ignore[attr-defined]

__builtins__ = dict(vars(builtins))  # out of a mock's reach

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    #: Is given the path to write to, and the request.
    Answer = Callable[[bytes, bytes], object]

_posts: "list[Post]" = []


class Post:
    def __init__(self, folder: str, answer: "Answer", follows_forks: bool = True) -> None:
        self._folder, self._answer = fsencode(folder), answer
        self.follows_forks = follows_forks
        self.take_name()

    def take_name(self) -> None:
        self._stem = b"%s/%d-%s" % (self._folder, getpid(), urandom(8).hex().encode())

    def open(self) -> None:
        _posts.append(self)
        _start([self])

    def close(self) -> None:
        if self in _posts:
            _posts.remove(self)
            _start([])

    def orders(self) -> "tuple[bytes, bytes, Callable[[bytes], None]]":
        return self._stem + b".ask", self._folder + b"/watcher", self.answer

    def announce(self) -> None:
        self._link(b"-", b".here")

    def answer(self, request: bytes) -> None:
        part = self._stem + b".part"
        try:
            self._answer(part, request)
            rename(part, self._stem + b".answer")
        except Exception as error:
            # Not its message, which could hold one of the program's values.
            number = error.errno if isinstance(error, OSError) else 0
            cause = f"{type(error).__name__} {number or 0}".encode("ascii", "replace")
            try:
                unlink(part)
            except OSError:
                pass
            self._link(cause, b".failed")

    def _link(self, target: bytes, suffix: bytes) -> None:
        try:
            symlink(target, self._stem + suffix)
        except OSError:  # the watcher is gone
            return


def _start(new: "list[Post]") -> None:
    if not _posts:
        _native.stop_agent()
    elif _native.start_agent(tuple([post.orders() for post in _posts])):
        for post in new:
            post.announce()


def _in_child() -> None:
    """A child that `subprocess` makes is about to exec, and may need to be without threads."""
    forker = _getframe().f_back
    is_passing = forker is not None and forker.f_code.co_qualname == "Popen._execute_child"
    _posts[:] = [post for post in _posts if post.follows_forks and not is_passing]
    for post in _posts:
        post.take_name()
    _start(_posts)


#: These are in the interpreter's lists of fork hooks, and so mark them in a Reading.
FORK_HOOKS = {
    "before": _native.pause_agent,
    "after_in_parent": _native.resume_agent,
    "after_in_child": _in_child,
}
register_at_fork(**FORK_HOOKS)
atexit.register(_native.stop_agent)
