"""List a framework's tensors, also those that the collector does not track."""

import functools
from typing import Any

from cyclecheck import _frameworks
from cyclecheck._capture.roots import running_variables
from cyclecheck._runtime.introspect import mro
from cyclecheck._runtime.reader import reader
from cyclecheck._runtime.twin.heap import Expert


def all_tensors(adapter: _frameworks.Adapter) -> list[object]:
    """Return each of an adapter's tensors that a tracked object or a running function leads to."""
    found: list[object] = []
    reader.read_heap(running_variables(), functools.partial(_expert_for, adapter, found))
    return found


def _expert_for(adapter: _frameworks.Adapter, found: list[object], cls: type) -> Expert | None:
    wanted = not set(map(id, adapter.tensor_types())).isdisjoint(map(id, mro(cls)))
    return functools.partial(_note, adapter, found) if wanted else None


def _note(
    adapter: _frameworks.Adapter, found: list[object], array: Any, size: int
) -> tuple[int, list[object]]:
    found.append(array)
    inside = [] if adapter.tracked else adapter.unreported_references(array)
    return size, [target for _, target in inside]
