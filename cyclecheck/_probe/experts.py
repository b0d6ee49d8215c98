"""What the reader cannot know: the size of a buffer, and the references that a framework hides."""

import ctypes
import functools
import io
import mmap
from array import array
from collections.abc import Callable
from typing import Any

from cyclecheck._probe import adapters as _frameworks
from cyclecheck._probe.introspect import mro
from cyclecheck._probe.twin.heap import Expert

# The bytes in use. `__sizeof__` either leaves them out, or includes spare room, so that a buffer
# that gains something in every interval would seem to grow in some only.
_CONTENTS: dict[type, Callable[[Any], int]] = {
    bytearray: bytearray.__len__,
    array: lambda obj: array.__len__(obj) * array.itemsize.__get__(obj),
    io.BytesIO: lambda obj: len(io.BytesIO.getvalue(obj)),
    io.StringIO: lambda obj: len(io.StringIO.getvalue(obj)),
    mmap.mmap: mmap.mmap.__len__,
    mro(ctypes.Array)[1]: ctypes.sizeof,
}
_BASES = tuple(_CONTENTS)
_HEADER = 16
_DEVICE_BLOCK = 512  # bytes; the least that torch's and CuPy's allocators hand out


class _Ours(type):
    """Searches stop at our instances. This keeps a program's first tensor from gaining a class."""


class Storage(metaclass=_Ours):
    """Stands in the graph for the memory behind tensors, so that views share it."""

    __slots__ = ("bytes", "device")

    def __init__(self, size: int, device: str) -> None:
        self.bytes, self.device = size, device


class Experts:
    """Answers the reader's questions during one reading."""

    def __init__(self) -> None:
        self.leftovers: set[int] = {id(Storage)}  # the ids of classes that are there by our doing
        self._adapters = [(each, each.tensor_types()) for each in _frameworks.active()]
        self._storages: dict[object, Storage] = {}

    def __call__(self, cls: type) -> Expert | None:
        if cls is Storage:
            return lambda storage, _: (storage.bytes, [])
        for adapter, tensor_types in self._adapters:
            if adapter.knows(cls):
                is_tensor = any(t is b for t in tensor_types for b in mro(cls))
                return functools.partial(
                    self._read, adapter, is_tensor and not adapter.weighs_itself
                )
        if issubclass(cls, _BASES):
            base = next(base for base in _BASES if issubclass(cls, base))
            return functools.partial(_weigh_buffer, _CONTENTS[base])
        return None

    def bytes_by_device(self) -> dict[str, int]:
        """Return what the tensors that were read take on each device, in whole blocks."""
        found: dict[str, int] = {}
        for storage in self._storages.values():
            devices = storage.device.split(", ")  # a sharded array is on several
            for device in devices:
                blocks = -(-storage.bytes // len(devices) // _DEVICE_BLOCK)
                found[device] = found.get(device, 0) + blocks * _DEVICE_BLOCK
        return found

    def _read(
        self, adapter: _frameworks.Adapter, stored: bool, obj: object, size: int
    ) -> tuple[int, list[object]]:
        targets = [target for _, target in adapter.unreported_references(obj)]
        if stored:
            for key, held, device in adapter.storages(obj):
                storage = self._storages.setdefault((key, device), Storage(held, device))
                storage.bytes = max(storage.bytes, held)
                targets.append(storage)
            for leftover in adapter.leftovers(obj):
                self.leftovers.add(id(type(leftover)))
                targets.append(leftover)
        return size, targets


def _weigh_buffer(
    contents: Callable[[Any], int], obj: object, size: int
) -> tuple[int, list[object]]:
    try:
        return object.__sizeof__(obj) + _HEADER + contents(obj), []
    except (ValueError, TypeError, BufferError):  # closed
        return size, []
