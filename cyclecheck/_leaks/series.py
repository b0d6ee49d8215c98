"""A series of readings of the heap, and the holders that grow from one to the next.

Of the last reading it keeps arrays of integers, and of the others only the places that grew, so its
memory does not depend on the number of readings. Holders are named while a reading is open: what
the series says afterwards does not depend on what has happened to the heap since.
"""

import atexit
import gc
import time
from collections import Counter
from collections.abc import Callable, Container, Sequence
from dataclasses import replace
from itertools import accumulate

from cyclecheck._leaks.census import Census
from cyclecheck._leaks.drift import Drifts
from cyclecheck._leaks.growers import Grower, Growers
from cyclecheck._probe.heap import Heap, collect_fully
from cyclecheck._leaks.hidden import is_extension
from cyclecheck._resources.counts import ResourceSeries, absorb
from cyclecheck._probe.roots import CallerState, touch_frames
from cyclecheck._model.rules import Rules
from cyclecheck._leaks.tracks import Growth, Tracks
from cyclecheck._heap.paths import Tree
from cyclecheck._heap.places import Baseline, Change
from cyclecheck._probe.allocators.blocks import clear_type_cache
from cyclecheck._probe.allocators.devices import DeviceHistory, allocated
from cyclecheck._probe.allocators.gauge import Gauge
from cyclecheck._model.survivors import Survivors
from cyclecheck._probe.interpreter import FREE_THREADED, has_other_threads
from cyclecheck._probe.introspect import dotted_name
from cyclecheck._probe.lazy import finish_our_imports
from cyclecheck._probe.primitives import IS_NATIVE, TWIN_BESIDE_THREADS

_FROZEN = "the code called gc.freeze(), which hides objects from the collector"
_AT_EXIT = "atexit, which has more callbacks with each reading"


class Series:
    """Call `read` now and then, and `growing` at any time.

    Args:
        misses: The intervals in which a holder may fail to grow.
        collect: Collect garbage before a reading, and look for reference counts that drift.
            Without it a reading changes nothing, and garbage is merely left out.
        census: Is shown each reading, to count the objects by type.
    """

    MOST_NAMED = 200  # holders in one reading, the largest first

    def __init__(
        self,
        rules: Rules,
        *,
        misses: int = 0,
        collect: bool = True,
        census: Census | None = None,
    ) -> None:
        finish_our_imports()
        self.readings = 0
        self.bytes = 0  # in all that the roots reached in the last reading
        self.on_devices: dict[str, int] = {}  # the bytes of all tensors in the last reading
        self._census = census
        self._rules, self._collects = rules, collect
        self._tracks, self._drifts = Tracks(misses), Drifts(misses)
        self._resources = ResourceSeries(rules)
        self._baseline: Baseline | None = None
        self._growth: list[Growth] = []
        self._loose: Container[int] = ()  # the keys of the roots that are told by class
        self._growers: dict[int, Grower] = {}  # by key
        # By address: the name of a class, and whether it is an extension's.
        self._classes: dict[int, tuple[str, bool]] = {}
        self._makes_old_garbage = FREE_THREADED
        self._frozen = gc.get_freeze_count()
        self._at_exit = self._more_at_exit = 0

    def settle(self) -> None:
        """Collect as much as has been enough so far. `read` does the rest if it was not."""
        if self._makes_old_garbage:
            collect_fully()
        elif not self.readings:  # a process nearly always has some
            gc.collect()
        else:
            gc.collect(1)

    def read(
        self, caller: CallerState, name: bool = True, collect: Callable[[], None] = collect_fully
    ) -> None:
        """Add a reading. Without `name`, only a later reading can say what grew."""
        for last_try in (not self._collects or self._makes_old_garbage, True):
            if self._collects:
                clear_type_cache()
            with Heap(caller) as heap:
                tree, size = heap.whole_tree()
                if last_try or not heap.has_garbage(tree):
                    self._add(heap, tree, size, name)
                    return
            del tree
            collect()  # finalizers and weak containers may still let go of things
            self._makes_old_garbage = self.readings > 0

    def _add(self, heap: Heap, tree: Tree, size: int, name: bool) -> None:
        places, loose = heap.places(tree, size)
        self._loose = loose
        self.readings += 1
        self.on_devices = heap.experts.bytes_by_device()
        self.bytes = sum(places.bytes[p] for p in {places.of_node[n] for n in tree.roots} - {-1})
        at_exit = atexit._ncallbacks()
        self._more_at_exit += self.readings > 1 and at_exit > self._at_exit
        self._at_exit = at_exit
        change = growers = None
        if self._baseline is not None:
            change = Change(heap.graph, places, self._baseline)
            growers = Growers(heap, tree, change, self._rules)
            self._tracks.add(change, loose)
            if self._collects:
                self._drifts.add(heap, change, growers if name else None)
        self._resources.add(heap, change)
        if name and change is not None and growers is not None:
            self._name(heap, change, growers, loose)
        if self._census is not None:
            self._census.add(heap, places, change, growers)
        self._baseline = Baseline.of(heap.graph, places)

    def _name(self, heap: Heap, change: Change, growers: Growers, loose: Container[int]) -> None:
        self._growth = self._tracks.growing(loose)[: self.MOST_NAMED]
        known = {g.key: self._growers[g.key] for g in self._growth if g.key in self._growers}
        due = [g for g in self._growth if g.key not in known or self._tracks.intervals in g.bytes]
        places = change.places.find(growth.key for growth in due)
        hows = {place: growth.how for place, growth in zip(places, due, strict=True) if place >= 0}
        for place, grower in growers.holders(hows).items():
            grower.part_of = self._resources.owner(grower.nodes)
            known[change.places.keys[place]] = grower
        self._growers = known
        gained = {address for growth in self._growth for address in growth.gained}
        self._classes = {key: self._classes[key] for key in gained & self._classes.keys()}
        for cls in heap.classes if gained else ():
            if id(cls) in gained and id(cls) not in heap.experts.leftovers:
                self._classes[id(cls)] = (dotted_name(cls), is_extension(cls))

    def may_grow(self, drifts: bool = True) -> bool:
        """Say whether further readings could still lead to a finding."""
        return self.readings < 2 or bool(self._tracks) or (drifts and bool(self._drifts))

    def close(self) -> None:
        """Free the last reading. What has been found stays."""
        self._baseline = None

    def doubts(self) -> list[str]:
        frozen = [_FROZEN] * (gc.get_freeze_count() > self._frozen)
        return frozen + [TWIN_BESIDE_THREADS] * (not IS_NATIVE and has_other_threads())

    def growing(self) -> list[Survivors]:
        """Return the holders that grow, with those that are set aside. One cause is one entry."""
        pairs = [(self._growers[g.key], g) for g in self._growth if g.key in self._growers]
        found = [(grower, self._with_totals(grower, growth)) for grower, growth in pairs]
        resources = self._resources.growing(self._tracks.needed)
        found = [pair for pair in found if not absorb(resources, pair[0].part_of, pair[1])]
        leaders = [pair for pair in found if not pair[0].weak] or ([] if resources else found)
        visible = [survivors for _, survivors in leaders if not survivors.hidden]
        visible += resources.values()
        extensions = {name for name, native in self._classes.values() if native}
        hiders = tuple(sorted({n for each in visible for n in each.gained if n in extensions}))[:3]
        hidden: list[tuple[set[int], Survivors]] = []
        by_clarity = sorted(leaders, key=lambda pair: (pair[0].bare, not pair[1].closed))
        for grower, survivors in by_clarity:
            if not survivors.hidden:
                continue
            related = (
                each for near, each in hidden if grower.bare or not near.isdisjoint(grower.near)
            )
            if first := next(related, None):
                first.objects += survivors.objects
                first.bytes += survivors.bytes
                first.gained.update(survivors.gained)
            elif not (grower.bare and visible):  # or it is a part of what those gain
                survivors.hiders = survivors.hiders or hiders
                if self._more_at_exit >= self._tracks.needed and not survivors.closed:
                    survivors.innocent = _AT_EXIT
                hidden.append((set(grower.near), survivors))
        found_all = visible + [survivors for _, survivors in hidden]
        if any(not each.set_aside and not each.bound for each in found_all):
            return found_all  # what leaks holds references too, and not all of them show
        return found_all + self._drifts.found(self._tracks.needed, beside_growth=bool(found_all))

    def _with_totals(self, grower: Grower, growth: Growth) -> Survivors:
        gained: Counter[str] = Counter()
        for address, more in growth.gained.items():
            if more > 0 and address in self._classes:
                gained[self._classes[address][0]] += more
        steps = [growth.bytes.get(interval, 0) for interval in self._tracks.span]
        counted = growth.how in ("references", "number")
        entries = growth.entries / (grower.per_entry if growth.how == "references" else 1)
        return replace(
            grower.survivors,
            count=max(round(entries) if counted else sum(step > 0 for step in steps), 1),
            objects=max(min(growth.objects, gained.total()), 0),
            bytes=max(sum(steps), 0),
            place=growth.key,
            how=growth.how,
            gained=gained,
            series=tuple(accumulate(steps, initial=0)),
        )

    def restless(self, caller: CallerState, keys: list[int]) -> set[int]:
        """Return those of the places that change while the checked code does not run."""
        for _ in range(2):
            time.sleep(0.01)
            with Heap(caller) as heap:
                places, _ = heap.places(*heap.whole_tree())
                assert self._baseline is not None
                change = Change(heap.graph, places, self._baseline)
                self._baseline = Baseline.of(heap.graph, places)
            found = zip(keys, places.find(keys), strict=True)
            keys = [key for key, place in found if place < 0 or change.step(place).bytes]
            if not keys:
                break
        return set(keys)


def take_reading(
    series: Series,
    caller: CallerState,
    gauges: Sequence[Gauge] = (),
    name: bool = True,
    devices: DeviceHistory | None = None,
) -> None:
    """Add a reading to a series. What it allocates stays outside the intervals of the gauges."""

    def collect() -> None:
        for gauge in gauges:
            gauge.amend(-1)
        collect_fully()
        for gauge in gauges:
            gauge.amend(1)

    series.settle()  # first, or garbage that holds native memory would look like a leak
    touch_frames()
    for gauge in gauges:
        gauge.arrive()
    series.read(caller, name, collect)
    if devices is not None:
        devices.add(allocated(), series.on_devices)
    gc.collect(0)
    for gauge in gauges:
        gauge.leave()
