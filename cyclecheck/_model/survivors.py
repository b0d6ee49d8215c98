"""What one holder keeps alive or keeps gaining, as plain data."""

from collections import Counter
from dataclasses import dataclass, field

from cyclecheck._model.resources import Resource
from cyclecheck._model.shapes import Route


@dataclass(slots=True)
class Survivors:
    """Objects that are still alive for one reason. `route` leads to one of them."""

    route: Route
    count: int = 0
    objects: int = 0
    bytes: int = 0
    set_aside: str = ""  # the reason why they do not count
    held_steps: int | None = None  # the cut is among this many steps from the start
    keys: int = 0  # how many dictionary keys the cut may take in, if they are literals
    added_at: str = ""  # the line that adds to the holder
    allocated_at: str = ""
    way_back: Route | None = None  # from a value in a weak dictionary to its own key
    bound: int = 0  # of the cache or the deque that holds them
    when_full: int = 0  # the bytes that it will hold by then

    # For a hidden holder. No root reaches them, and `route` starts at an unexplained reference.
    hidden: bool = False
    onward: Route | None = None  # from the same start to an object that the collector cannot read
    closed: bool = False  # `onward` returns to its start
    keeper: Route | None = None  # from a root to a framework object that may be the hidden holder
    hiders: tuple[str, ...] = ()  # the extension types that may hide the reference
    innocent: str = ""  # who has the reference, if it is not one that C code forgot
    drift: int = 0  # in all, of the reference count of the object at the end of `route`

    resource: Resource | None = None  # they are threads or the like; `route` is their holder

    # For tensors.
    tensors: Counter[str] = field(default_factory=Counter)  # by shape, dtype and device
    devices: Counter[str] = field(default_factory=Counter)  # their bytes on each
    operations: int = 0  # in the autograd graphs that they keep
    members: list[int] = field(default_factory=list)  # the ids of the suspects among them
    older: int = 0  # the objects from an earlier run that the same holder has

    # For growth.
    place: int = 0  # the holder's key, which is the same in every reading
    how: str = ""  # as in _graph/growth.py
    gained: Counter[str] = field(default_factory=Counter)  # by type
    series: tuple[int, ...] = ()  # the bytes gained by each reading, the first included
