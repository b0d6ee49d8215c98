"""Which tensors were made during a run and are still there."""

import sys
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from cyclecheck._probe import adapters
from cyclecheck._probe.collector.observer import Observer
from cyclecheck._probe.interpreter import FREE_THREADED
from cyclecheck._probe.tensors import all_tensors

Handle = Callable[[], Any]


class _Strong:
    """Stands in for a weak reference: it lets go once it is found to be the last holder."""

    __slots__ = ("__weakref__", "_held")

    def __init__(self, obj: object) -> None:
        self._held = [obj, object()]  # the second has the count of an object held only here

    def __call__(self) -> object:
        if self._held:
            count, alone = map(sys.getrefcount, self._held)
            if count <= alone:
                self._held.clear()
        return self._held[0] if self._held else None


# By id. An object has only one, or each would take the other for a holder.
_STRONG: weakref.WeakValueDictionary[int, _Strong] = weakref.WeakValueDictionary()


def handle(obj: object) -> Handle:
    """Return a weak reference, or its stand-in for an object that cannot have one."""
    try:
        return weakref.ref(obj)
    except TypeError:
        found = _STRONG.get(id(obj))
        if found is None or found() is not obj:
            found = _STRONG[id(obj)] = _Strong(obj)
        return found


def alive(handles: Sequence[Handle]) -> list[object]:
    return [obj for each in handles if (obj := each()) is not None]


def _gone() -> None:
    """The handle of a tensor that was freed."""


class Seen:
    """Recognises tensors after the program has run, when an id may have passed to another one.

    A tensor that a reference would hinder is known by its adapter's mark instead.
    """

    def __init__(self, tensors: Iterable[tuple[adapters.Adapter, object]] = ()) -> None:
        self._handles: dict[int, Handle] = {}
        self._marks: dict[int, tuple[adapters.Adapter, object]] = {}
        for adapter, tensor in tensors:
            if (mark := adapter.mark(tensor)) is None:
                self._handles[id(tensor)] = handle(tensor)
            else:
                self._marks[id(tensor)] = (adapter, mark)

    def __contains__(self, tensor: object) -> bool:
        if marked := self._marks.get(id(tensor)):
            return marked[0].has_mark(tensor, marked[1])
        return self._handles.get(id(tensor), _gone)() is tensor

    def find_again(self, listed: Mapping[int, tuple[adapters.Adapter, object]]) -> None:
        """Give a handle to each marked tensor that is among those `listed`, by id."""
        for key in self._marks.keys() & listed.keys():
            if listed[key][1] in self:
                self._handles[key] = handle(listed[key][1])
        self._marks.clear()

    def handle_of(self, key: int) -> Handle:
        return self._handles.get(key, _gone)


class NewTensors:
    """Tensors that the collector tracks are read off the young generations. The others, and all
    of them where there are no generations, are listed before and after."""

    def __init__(self, names: Sequence[str], observer: Observer) -> None:
        self._names = names
        self._observer = observer
        self.young: set[int] = set()  # the ids of all new objects, if a tensor is among them
        self._old = Seen(self._listed().values())
        self._before_import = Seen()
        self._imported: list[Seen] = []

    def _listed(self) -> dict[int, tuple[adapters.Adapter, object]]:
        return {
            id(tensor): (adapter, tensor)
            for adapter in adapters.active(self._names)
            if FREE_THREADED or not adapter.tracked
            for tensor in all_tensors(adapter)
        }

    def on_import(self, starting: bool) -> None:
        listed, before = self._listed().values(), self._before_import
        self._before_import = Seen(listed if starting else ())
        if not starting and (made := [pair for pair in listed if pair[1] not in before]):
            self._imported.append(Seen(made))

    def survivors(self, earlier: Seen) -> tuple[list[Handle], list[Handle]]:
        """Return the new tensors: those that the code made, and those that an import made.

        The tensors in `earlier` that are still there get their handles.
        """
        listed = self._listed()
        earlier.find_again(listed)
        new = {key: tensor for key, (_, tensor) in listed.items() if tensor not in self._old}
        own = {key for key, t in new.items() if not any(t in seen for seen in self._imported)}
        tracked = [a for a in adapters.active(self._names) if a.tracked]
        made, imported = self._observer.new_objects(
            tuple(t for a in tracked for t in a.tensor_types())
        )
        own.update(map(id, made))
        new.update((id(tensor), tensor) for tensor in (*made, *imported))
        if new:
            self.young = self._observer.new_ids()
        return (
            [handle(tensor) for key, tensor in new.items() if key in own],
            [handle(tensor) for key, tensor in new.items() if key not in own],
        )
