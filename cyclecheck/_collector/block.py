"""Treat the variables that a `with` block assigns as let go when the block ends."""

import gc
from collections import Counter
from collections.abc import Container
from types import FrameType, FunctionType
from typing import Any

from cyclecheck._capture.deletion import keep_garbage
from cyclecheck._runtime.frames import is_function_frame, running_locals
from cyclecheck._runtime.neighbours import older_neighbours, reachable, stays_local


class Block:
    def __init__(self, frame: FrameType) -> None:
        self.frame = frame
        self._before = {(id(v), id(type(v))) for v in running_locals(frame).values()}

    def variables(self, new: Container[int] | None) -> dict[str, Any]:
        """Return the variables that hold something that no variable held before the block."""
        return {
            name: value
            for name, value in running_locals(self.frame).items()
            if (id(value), id(type(value))) not in self._before
            # Ids are reused. An old dict, though, looks new once the collector starts tracking it.
            or (new is not None and id(value) in new and type(value) is not dict)
        }

    def garbage(self, new: Container[int] | None) -> tuple[list[object], dict[str, int]]:
        """Return what only the block's variables keep alive, and the id that each one holds."""
        variables = self.variables(new)
        held = {name: id(value) for name, value in variables.items()}
        objects = reachable(
            list(filter(gc.is_tracked, variables.values())), stays_local if new is None else new
        )
        del variables
        if not objects:
            return [], {}
        objects += older_neighbours(objects)
        released = Counter(held.values())
        for name, cell in self._cells(objects, held).items():
            released.subtract([held[name]])  # the frame holds the cell, and the cell the value
            released[cell] += 1
        objects[:] = [obj for obj in objects if obj is not self.frame]
        keep_garbage(objects, released)
        return objects, held if is_function_frame(self.frame) else {}

    def _cells(self, objects: list[object], held: dict[str, int]) -> dict[str, int]:
        """Return the id of the cell of each variable that a function in `objects` closes over."""
        shared = held.keys() & set(self.frame.f_code.co_cellvars)
        return {
            name: id(cell)
            for obj in objects
            if type(obj) is FunctionType
            for name, cell in zip(obj.__code__.co_freevars, obj.__closure__ or (), strict=False)
            if name in shared and held[name] in map(id, gc.get_referents(cell))
        }
