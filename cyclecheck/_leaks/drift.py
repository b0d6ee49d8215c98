"""Reference counts that rise or fall with the runs, beyond what visible referrers explain."""

from dataclasses import dataclass, field, replace
from itertools import accumulate

from cyclecheck._leaks.growers import Growers
from cyclecheck._probe.heap import Heap
from cyclecheck._probe.adapters import TENSORFLOW
from cyclecheck._leaks.tracks import is_steady
from cyclecheck._heap.places import Change
from cyclecheck._model.survivors import Survivors
from cyclecheck._probe.introspect import class_module

_ENOUGH = 3  # intervals before like steps mean anything
_NAMED, _SHOWN = 30, 3
_LOST = "the references that TensorFlow itself never releases"


@dataclass(slots=True)
class _Drift:
    # Code objects, caches and extension types hold such values unseen, so any leak moves them.
    is_common: bool
    steps: dict[int, int] = field(default_factory=dict)  # by interval
    survivors: Survivors | None = None

    def is_steady(self, least: int) -> bool:
        steps = list(self.steps.values())
        return is_steady(steps, least) or is_steady([-step for step in steps], least)


class Drifts:
    def __init__(self, misses: int) -> None:
        self._misses, self._intervals = misses, 0
        self._by_address: dict[int, _Drift] = {}

    def __bool__(self) -> bool:
        return bool(self._by_address)

    def add(self, heap: Heap, change: Change, growers: Growers | None) -> None:
        self._intervals += 1
        least, nodes = self._intervals - self._misses, {}
        for node, step in change.drifts().items() if self._by_address or least <= 1 else ():
            address, cls = heap.graph.addresses[node], heap.cls(node)
            if least <= 1:
                common = issubclass(cls, type) or class_module(cls) in ("builtins", "numpy.dtypes")
                self._by_address.setdefault(address, _Drift(common))
            if address in self._by_address:
                self._by_address[address].steps[self._intervals] = step
                nodes[address] = node
        self._by_address = {
            key: drift
            for key, drift in self._by_address.items()
            if least < 1 or drift.is_steady(least)
        }
        if growers is not None and self._intervals >= _ENOUGH:
            for address in [key for key in nodes if key in self._by_address][:_NAMED]:
                self._by_address[address].survivors = growers.drifter(nodes[address])

    def found(self, least: int, beside_growth: bool) -> list[Survivors]:
        drifts = [d for d in self._by_address.values() if d.survivors and least >= _ENOUGH]
        noisy = any(d.survivors and TENSORFLOW.loses_references_to(d.survivors) for d in drifts)
        found = []
        for drift in drifts:
            if drift.survivors is not None and not (
                beside_growth and drift.is_common and not noisy
            ):
                steps = [drift.steps.get(number + 1, 0) for number in range(self._intervals)]
                series = tuple(accumulate(steps, initial=0))
                found.append(replace(drift.survivors, count=1, drift=series[-1], series=series))
                if noisy and (drift.is_common or TENSORFLOW.loses_references_to(drift.survivors)):
                    found[-1].set_aside = _LOST
        found.sort(key=lambda each: (not each.route.end.module, -abs(each.drift)))
        shown = [each for each in found if each.drift and not each.set_aside][:_SHOWN]
        return shown + [each for each in found if each.set_aside]
