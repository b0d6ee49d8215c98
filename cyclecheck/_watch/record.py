"""What a watch has seen so far, and the result that follows from it."""

import copy
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

from cyclecheck._heap.loading import from_columns
from cyclecheck._heap.roots import Heap
from cyclecheck._leaks.device_growth import device_note, unowned_growth
from cyclecheck._leaks.explain import as_growth, expression
from cyclecheck._leaks.results import leak_result, unheld
from cyclecheck._leaks.rule import MIN_WATCH_READINGS, gain_of_late, late_rate, steps_of, watching
from cyclecheck._leaks.series import Series
from cyclecheck._model.devices import DeviceHistory
from cyclecheck._model.findings import Finding, Result, Timeline, doubt_notes, merge_results
from cyclecheck._model.rules import Rules
from cyclecheck._model.shapes import Route
from cyclecheck._model.survivors import Held, Survivors, Unended
from cyclecheck._model.text import counted, size
from cyclecheck._probe.allocators import devices, native
from cyclecheck._probe.allocators.blocks import LARGEST_BLOCK
from cyclecheck._probe.allocators.process import resident
from cyclecheck._probe.interpreter import FREE_THREADED
from cyclecheck._probe.reading import Request, probe_heap
from cyclecheck._probe.resources.listing import AllResources
from cyclecheck._watch import threads

# When there are this many readings they are thinned out, to some evenly spaced ones and the latest.
_MAX_READINGS, _KEPT_OLD, _KEPT_LATEST = 48, 19, 12
# Early readings cost CPU, so they draw on a budget that each scheduled reading refills by a tenth.
_MAX_EARLY_READINGS = 6
_MIN_RESOURCES = 5  # a pool or a burst of requests explains fewer
# The probe asks to keep the GIL for some times what it took for the last Reading.
_HOLD_MARGIN = 4
_SHORTEST_HOLD, _FIRST_HOLD = 0.2, 2.0  # seconds
_NATIVE_NOISE = 5_000_000  # bytes
_LONGER = "Watch for longer, or set a shorter period."
_NATIVE = (
    "no Python object accounts for it. Run the program under a native profiler, such as "
    "`memray run --native` or heaptrack, to find the allocation."
)


class Point(NamedTuple):
    """The process at one reading. All but the first two are bytes."""

    time: float  # seconds since the first
    modules: int
    resident: int
    reached: int
    garbage: int
    native: int


@dataclass(frozen=True, slots=True)
class Verdict:
    result: Result
    decided: bool  # there were enough readings


class Record:
    def __init__(self, rules: Rules) -> None:
        self._rules = rules
        self._enough = rules.min_bytes // 4
        self._series = Series(
            rules,
            watching(self._enough),
            resource_rule=watching(2, 2),
            min_resources=_MIN_RESOURCES,
            drifts=False,
        )
        self._points: list[Point] = []
        self._devices = DeviceHistory()
        self._growing: list[Survivors] = []
        self._began = 0.0
        self._hold = _FIRST_HOLD
        self.eager = True  # the next reading should come soon, although that is dear
        self._credit = float(_MAX_EARLY_READINGS)

    def read(self) -> None:
        if len(self._points) >= _MAX_READINGS:
            kept = _spread_out(self._times)
            self._series.keep(kept, _KEPT_LATEST)
            self._devices.keep(kept)
            self._points = [self._points[number] for number in kept]
        series, now = self._series, time.monotonic()
        self._began = self._began or now
        in_memory, on_heap = resident() - series.own_bytes, native.heap_in_use()
        garbage, objects_on_c_heap = self._add_reading(now - self._began)
        native.trim()  # or the Reading's arrays would stay resident, and look like growth
        others = 0 if on_heap is None else on_heap - objects_on_c_heap
        self._points.append(
            Point(now - self._began, len(sys.modules), in_memory, series.bytes, garbage, others)
        )
        self._growing = [each for each in series.growing() if self._is_worth_judging(each)]
        self._plan()

    def _add_reading(self, moment: float) -> tuple[int, int]:
        """Return the bytes of the garbage, and those of the objects on the C heap, ours too."""
        resources = AllResources(with_descriptors=True)
        with threads.undisturbed(self._hold):
            began = time.thread_time()
            written = probe_heap(Request(resources=resources))
            took = time.thread_time() - began
        self._hold = min(max(_SHORTEST_HOLD, _HOLD_MARGIN * took), threads.LONGEST_HOLD)
        heap = Heap(reading := from_columns(*written))
        self._series.add(heap, time=moment)
        self._devices.add(devices.allocated(), reading.notes.on_devices)
        large = [n for n in reading.sizes if n > LARGEST_BLOCK]
        if FREE_THREADED:  # its own allocator has all but the buffers of extensions
            foreign = [kind.cls.module != "builtins" for kind in reading.kind_table]
            pairs = zip(reading.sizes, reading.kinds, strict=True)
            large = [n for n, kind in pairs if n > LARGEST_BLOCK and foreign[kind]]
        return heap.whole_tree.unreached(reading.sizes), sum(large)

    def _is_worth_judging(self, survivors: Survivors) -> bool:
        gained = survivors.bytes + survivors.others_part
        return isinstance(survivors, Unended) or gained >= self._rules.min_bytes // 50

    def _plan(self) -> None:
        """Be eager just after start-up, and while a holder has begun to grow."""
        since_start_up = len(self._points) - 1 - self._last_import()
        self._credit = (
            min(self._credit + 0.1, _MAX_EARLY_READINGS) if since_start_up else _MAX_EARLY_READINGS
        )
        wanted = since_start_up < MIN_WATCH_READINGS or bool(self._new_risers())
        self.eager = wanted and self._credit >= 1
        self._credit -= self.eager

    def _last_import(self) -> int:
        """Return the first reading after the last burst of imports."""
        pairs = enumerate(pairwise(self._points), 1)
        return max((n for n, (one, two) in pairs if two.modules > one.modules + 5), default=0)

    def _new_risers(self) -> list[list[int]]:
        """Return the steps of the holders that have just gained much, too seldom to be judged."""
        return [
            steps
            for steps in (steps_of(each.gain.series) for each in self._growing if each.gain.how)
            if steps[-1] > self._enough and sum(s > 0 for s in steps) < MIN_WATCH_READINGS - 1
        ]

    def close(self) -> None:
        self._series.close()

    @property
    def _times(self) -> list[float]:
        return self._series.times

    def verdict(self) -> Verdict:
        points = self._points
        if len(points) < MIN_WATCH_READINGS:
            note = (
                f"Too few readings to tell: {len(points)}, and it takes {MIN_WATCH_READINGS}. "
                f"{_LONGER}"
            )
            return Verdict(Result(notes=(note,), timeline=self._timeline(())), False)
        everything = self._growing
        groups = [group for group in everything if not isinstance(group, Unended)]
        growing = [group for group in groups if self._series.grows(group.gain.series)]
        if len(growing) > 1 or len(everything) > len(groups):
            growing = [group for group in growing if not _is_weak_registry(group)]
        held = leak_result(growing, self._rules, growth=True)
        named = merge_results(
            [held, *(self._resource(g) for g in everything if isinstance(g, Unended))]
        )
        filling = [
            d for d in self._devices.devices() if self._series.grows(self._devices.allocated(d))
        ]
        others = self._unowned(filling) or self._native()
        result = merge_results([named, leak_result((), self._rules, others=others)])
        findings = tuple(map(self._timed, result.findings))
        waiting = self._open_questions()
        notes = (
            *doubt_notes(self._series.doubts),
            *waiting,
            *(device_note(device, self._devices) for device in filling),
            *self._level_notes(
                [group for group in groups if not self._series.grows(group.gain.series)]
            ),
            *self._garbage_notes(),
        )
        timeline = self._timeline(named.findings)
        return Verdict(Result(findings, result.set_aside, notes, timeline=timeline), not waiting)

    def _resource(self, group: Unended) -> Result:
        """Its plot shows how many there are, and it counts however few bytes they take."""
        rules = copy.copy(self._rules)
        rules.min_bytes = 0
        result = leak_result([group], rules)
        counts = self._series.resources.counts[group.resource.key]
        series, unit = tuple(n - counts[0] for n in counts), group.resource.kind
        findings = tuple(
            replace(f, _detail=replace(f._detail, series=series, unit=unit))
            for f in result.findings
        )
        return replace(result, findings=findings)

    def _timed(self, finding: Finding) -> Finding:
        positions = tuple(round(1000 * time) for time in self._times)
        hourly = round(3600 * late_rate(self._times, finding._detail.series))
        detail = replace(finding._detail, positions=positions)
        return replace(finding, _detail=detail, _rate=max(hourly, 1))

    def _unowned(self, filling: Sequence[str]) -> list[Finding]:
        """Return a finding for each device that grows by much more than its tensors do."""
        history = self._devices
        return [
            unowned_growth(device, history.unowned(device), self._rules)
            for device in filling
            if history.is_mostly_unowned(device) and self._series.grows(history.unowned(device))
        ]

    def _native(self) -> list[Finding]:
        """Return a finding if the C heap rises after start-up, by more than objects do."""
        points, last_import = self._points, self._last_import()
        times, values = self._times[last_import:], [p.native for p in points[last_import:]]
        least = max(_NATIVE_NOISE, self._enough)
        if not watching(least).holds(steps_of(values), times):
            return []
        objects = gain_of_late(times, [p.reached + p.garbage for p in points[last_import:]])
        if gain_of_late(times, values) < max(least, objects):
            return []
        finding = unheld("native heap", self._rules, held=values[-1] - values[0], fix=_NATIVE)
        return [as_growth(finding, [values[0]] * last_import + values, "bytes")]

    def _open_questions(self) -> list[str]:
        """Return a note if the readings so far are no ground to say that nothing else grows."""
        least, times = max(self._rules.min_bytes, 100_000), self._times
        sparse = times[-1] - times[-3] > times[-1] / 4  # two intervals are much of the run
        rising = [steps for steps in self._new_risers() if sparse and steps[-2] > self._enough]
        return [
            f"Too few readings to tell about a holder that has gained {size(sum(steps))}. {_LONGER}"
            for steps in rising
            if sum(steps) >= least
        ][:1]

    def _level_notes(self, groups: Sequence[Survivors]) -> list[str]:
        """A service that was left idle looks like one that has started up, so say what rests."""
        least = max(self._rules.min_bytes, 1_000_000)
        named = [
            f"{expression(_to_holder(group))} ({size(group.bytes)})"
            for group in groups
            if group.bytes >= least and isinstance(group, Held) and not group.set_aside
        ]
        more = f", and {counted(len(named) - 3, 'more holder')}" if len(named) > 3 else ""
        return [f"Grew, but not to the end: {', '.join(named[:3])}{more}."] if named else []

    def _garbage_notes(self) -> list[str]:
        garbage = [point.garbage for point in self._points]
        if garbage[-1] < max(self._rules.min_bytes, 1_000_000) or not self._series.grows(garbage):
            return []
        return [f"{size(garbage[-1])} wait for the collector. `cyclecheck run` names the cycles."]

    def _timeline(self, findings: Sequence[Finding]) -> Timeline | None:
        if len(self._points) < 2:
            return None
        first, last = self._points[0], self._points[-1]
        named = sum(finding.bytes for finding in findings)
        return Timeline(
            milliseconds=tuple(round(1000 * time) for time in self._times),
            resident=tuple(point.resident for point in self._points),
            named=named,
            objects=last.reached - first.reached - named,
            garbage=last.garbage - first.garbage,
            native=last.native - first.native,
        )


def _spread_out(times: Sequence[float]) -> list[int]:
    """Choose the readings to keep: the first, the latest, and evenly spaced ones between."""
    kept = list(range(len(times)))
    while len(kept) > 1 + _KEPT_OLD + _KEPT_LATEST:
        inner = range(1, len(kept) - _KEPT_LATEST)
        del kept[min(inner, key=lambda n: times[kept[n + 1]] - times[kept[n - 1]])]
    return kept


def _is_weak_registry(group: Survivors) -> bool:
    """A WeakSet, such as asyncio's of its tasks, grows only because something else does."""
    return any(node.name == "WeakSet" for _, node in group.route.steps[-3:])


def _to_holder(group: Held) -> Route:
    return Route(group.route.start, group.route.steps[: group.held_steps])
