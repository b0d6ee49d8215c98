"""A thread, task, descriptor or child process, as plain data."""

from typing import Literal, NamedTuple

ResourceKind = Literal["threads", "tasks", "descriptors", "processes"]


class Start(NamedTuple):
    """Where a resource was started: the nearest line outside the standard library."""

    where: str = ""  # "mylib/pool.py:12, from test_pool.py:7"
    module: str = ""
    function: str = ""


class Resource(NamedTuple):
    kind: ResourceKind
    what: str  # the function that it runs, the program, or the kind of thing that is open
    module: str = ""  # of that function
    state: str = ""  # such as where it waits
    start: Start = Start()

    @property
    def key(self) -> tuple[str, ...]:
        """What is the same for all that one edit would end. It has no line numbers."""
        known_by_code = self.kind == "tasks" or (self.kind == "threads" and self.module)
        start = () if known_by_code else (self.start.module, self.start.function)
        return (self.kind, self.module, self.what, *start)
