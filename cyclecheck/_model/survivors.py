"""Objects that should be gone, as plain data."""

from dataclasses import dataclass, field

from cyclecheck._model.shapes import Route


@dataclass(slots=True)
class Survivors:
    """Objects that are still alive for one reason. `route` leads to one of them."""

    route: Route
    count: int = 0
    members: list[int] = field(default_factory=list)  # the ids of all the suspects in it
    objects: int = 0
    bytes: int = 0
    old_steps: int | None = None  # how many steps leave from objects older than the check
    hidden: bool = False  # no root reaches them, and `route` starts at an unexplained reference
    onward: Route | None = None  # from the same start to an object that the collector cannot read
    closed: bool = False  # `onward` returns to its start
    keeper: Route | None = None  # from a root to a framework object that may be the hidden holder
    details: tuple[str, ...] = ()  # shapes, dtypes and devices
    allocated_at: str = ""
