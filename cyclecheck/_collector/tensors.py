"""Which tensors were made during a run and are still there."""

import weakref
from collections.abc import Callable, Sequence
from typing import Any

from cyclecheck import _frameworks
from cyclecheck._capture.tensors import all_tensors
from cyclecheck._collector.observer import Observer
from cyclecheck._runtime.interpreter import FREE_THREADED

Handle = Callable[[], Any]


def handle(obj: object) -> Handle:
    """Return a weak reference, or a strong one to an object that cannot have one."""
    try:
        return weakref.ref(obj)
    except TypeError:
        return lambda: obj


def alive(handles: Sequence[Handle]) -> list[object]:
    return [obj for each in handles if (obj := each()) is not None]


class NewTensors:
    """Tensors that the collector tracks are read off the young generations. The others, and all
    of them where there are no generations, are listed before and after."""

    def __init__(self, names: Sequence[str], watch: Observer) -> None:
        self._names = names
        self._watch = watch
        self.young: set[int] = set()  # the ids of all new objects, if a tensor is among them
        self._old = self._listed()
        self._before_import: dict[int, Handle] = {}
        self._imported: dict[int, Handle] = {}

    def _listed(self) -> dict[int, Handle]:
        found: list[object] = []
        for adapter in _frameworks.active(self._names):
            if FREE_THREADED or not adapter.tracked:
                found += all_tensors(adapter)
        return {id(tensor): handle(tensor) for tensor in found}

    def on_import(self, starting: bool) -> None:
        if starting:
            self._before_import = self._listed()
        else:
            self._imported.update(_without(self._listed(), self._before_import))
            self._before_import = {}

    def survivors(self) -> tuple[list[Handle], list[Handle]]:
        """Return the new tensors: those that the code made, and those that an import made."""
        listed = _without(self._listed(), self._old)
        own = _without(listed, self._imported)
        adapters = [a for a in _frameworks.active(self._names) if a.tracked]
        made, imported = self._watch.new_objects(
            tuple(t for a in adapters for t in a.tensor_types())
        )
        own.update({id(tensor): handle(tensor) for tensor in made})
        listed.update(
            {id(tensor): handle(tensor) for tensor in imported},
        )
        listed.update(own)
        if listed:
            self.young = self._watch.new_ids()
        return list(own.values()), [each for key, each in listed.items() if key not in own]


def _without(now: dict[int, Handle], earlier: dict[int, Handle]) -> dict[int, Handle]:
    """A dead handle in `earlier` means that its id now belongs to another tensor."""
    return {key: each for key, each in now.items() if key not in earlier or earlier[key]() is None}
