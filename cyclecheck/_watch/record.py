"""What a watch has seen so far, and the result that follows from it."""

import contextlib
import copy
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import NamedTuple

from cyclecheck._leaks.long_series import LongSeries
from cyclecheck._leaks.device_growth import device_note, unowned_growth
from cyclecheck._leaks.results import leak_result, unheld
from cyclecheck._leaks.explain import as_growth, expression
from cyclecheck._model.rules import Rules
from cyclecheck._leaks import trend
from cyclecheck._probe.allocators import devices, native
from cyclecheck._probe.allocators.process import resident
from cyclecheck._model.findings import Finding, Result, Timeline, doubt_notes, merge_results
from cyclecheck._model.shapes import Route
from cyclecheck._model.survivors import Survivors
from cyclecheck._model.text import counted, size
from cyclecheck._watch import threads

_MOST, _OLD, _LATEST = 48, 19, 12  # readings before thinning, and those that it keeps
_BRIEF = 0.25  # seconds for which a reading that names holders may stop the program
_EAGER_READINGS = 6  # in a row; ten others earn one more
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
        self._series = LongSeries(rules, self._multiplies)
        self._points: list[Point] = []
        self._devices = devices.DeviceHistory()
        self._began = 0.0
        self._cost = 0.0  # of the last reading
        self.eager = True  # the next reading should come soon, although that is dear
        self._credit = float(_EAGER_READINGS)
        self._enough = rules.min_bytes // 4

    def read(self) -> None:
        if len(self._points) >= _MOST:
            kept = trend.spread_out(self._times, _OLD, _LATEST)
            self._series.history.keep(kept, _LATEST)
            self._series.resources.keep(kept)
            self._devices.keep(kept)
            self._points = [self._points[number] for number in kept]
        series, now, cpu = self._series, time.monotonic(), time.thread_time()
        self._began = self._began or now
        ours = series.own_bytes
        in_memory, on_heap = resident() - ours, native.heap_in_use()
        brief = self._cost < _BRIEF
        name = bool(self._points) and (brief or self._lacks_a_name())
        hold = threads.LONGEST_HOLD if not name else 4 * _BRIEF if brief else 0
        weights = series.look(name, lambda: threads.undisturbed(hold) if hold else _NOTHING)
        self._devices.add(devices.allocated(), series.on_devices)
        native.trim()  # or the reading's arrays would stay resident, and look like growth
        others = 0 if on_heap is None else on_heap - ours - weights.on_c_heap
        self._points.append(
            Point(now - self._began, len(sys.modules), in_memory, *weights[:2], others)
        )
        self._cost = time.thread_time() - cpu
        self._plan()

    def _plan(self) -> None:
        """Be eager just after start-up, and while a holder has begun to grow."""
        since_start_up = len(self._points) - 1 - self._last_import()
        self._credit = (
            min(self._credit + 0.1, _EAGER_READINGS) if since_start_up else _EAGER_READINGS
        )
        wanted = since_start_up < trend.LEAST_READINGS or bool(self._new_risers())
        self.eager = (wanted or self._lacks_a_name()) and self._credit >= 1
        self._credit -= self.eager

    def _last_import(self) -> int:
        """Return the first reading after the last burst of imports."""
        pairs = enumerate(pairwise(self._points), 1)
        return max((n for n, (one, two) in pairs if two.modules > one.modules + 5), default=0)

    def _new_risers(self) -> list[list[int]]:
        """Return the steps of the holders that have just gained much, too seldom to be judged."""
        return [
            steps
            for steps in self._series.steps()
            if steps[-1] > self._enough and sum(s > 0 for s in steps) < trend.LEAST_READINGS - 1
        ]

    def close(self) -> None:
        self._series.close()

    @property
    def _times(self) -> list[float]:
        return [point.time for point in self._points]

    def _lacks_a_name(self) -> bool:
        """Say whether a holder that could soon be a finding has no name."""
        return self._series.resources.lacks_a_name() or any(
            sum(steps) > self._enough and sum(steps[len(steps) // 2 :]) > 0
            for steps in self._series.steps(unnamed=True)
        )

    def _grows(self, values: Sequence[int]) -> bool:
        return trend.keeps_growing(self._times, values, self._enough)

    def _multiplies(self, counts: Sequence[int]) -> bool:
        return trend.keeps_growing(self._times, counts, 2) and (
            trend.late_gain(self._times, counts) > 1
        )

    def verdict(self) -> Verdict:
        points = self._points
        if len(points) < trend.LEAST_READINGS:
            note = (
                f"Too few readings to tell: {len(points)}, and it takes {trend.LEAST_READINGS}. "
                f"{_LONGER}"
            )
            return Verdict(Result(notes=(note,), timeline=self._timeline(())), False)
        everything = self._series.growing()
        groups = [group for group in everything if group.resource is None]
        growing = [group for group in groups if self._grows(group.series)]
        if len(growing) > 1 or len(everything) > len(groups):
            growing = [group for group in growing if not _is_weak_registry(group)]
        held = leak_result(growing, self._rules, growth=True)
        named = merge_results([held, *(self._resource(g) for g in everything if g.resource)])
        filling = [d for d in self._devices.devices() if self._grows(self._devices.allocated(d))]
        others = self._unowned(filling) or self._native()
        result = merge_results([named, leak_result((), self._rules, others=others)])
        findings = tuple(map(self._timed, result.findings))
        waiting = self._open_questions()
        notes = (
            *doubt_notes(self._series.doubts()),
            *waiting,
            *(device_note(device, self._devices) for device in filling),
            *self._level_notes([group for group in groups if not self._grows(group.series)]),
            *self._garbage_notes(),
        )
        timeline = self._timeline(named.findings)
        return Verdict(Result(findings, result.set_aside, notes, timeline=timeline), not waiting)

    def _resource(self, group: Survivors) -> Result:
        """Its plot shows how many there are, and it counts however few bytes they take."""
        assert group.resource is not None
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
        hourly = round(3600 * trend.rate(self._times, finding._detail.series))
        detail = replace(finding._detail, positions=positions)
        return replace(finding, _detail=detail, _rate=max(hourly, 1))

    def _unowned(self, filling: Sequence[str]) -> list[Finding]:
        """Return a finding for each device that grows by much more than its tensors do."""
        history = self._devices
        return [
            unowned_growth(device, history.unowned(device), self._rules)
            for device in filling
            if history.is_mostly_unowned(device) and self._grows(history.unowned(device))
        ]

    def _native(self) -> list[Finding]:
        """Return a finding if the C heap grows by more than the objects do. Imports add to it."""
        points, last_import = self._points, self._last_import()
        times, values = self._times[last_import:], [p.native for p in points[last_import:]]
        least = max(_NATIVE_NOISE, self._enough)
        if not trend.keeps_growing(times, values, least):
            return []
        objects = trend.late_gain(times, [p.reached + p.garbage for p in points[last_import:]])
        if trend.late_gain(times, values) < max(least, objects):
            return []
        finding = unheld("native heap", self._rules, held=values[-1] - values[0], fix=_NATIVE)
        return [as_growth(finding, [values[0]] * last_import + values, "bytes")]

    def _open_questions(self) -> list[str]:
        """Return a note if the readings so far are no ground to say that nothing else grows."""
        least, times = max(self._rules.min_bytes, 100_000), self._times
        unnamed = [
            steps
            for steps in self._series.steps(unnamed=True)
            if self._grows(list(accumulate(steps, initial=0)))
        ]
        sparse = times[-1] - times[-3] > times[-1] / 4  # two intervals are much of the run
        rising = [steps for steps in self._new_risers() if sparse and steps[-2] > self._enough]
        return [
            f"Too few readings to tell about a holder that has gained {size(sum(steps))}. {_LONGER}"
            for steps in unnamed + rising
            if sum(steps) >= least
        ][:1]

    def _level_notes(self, groups: Sequence[Survivors]) -> list[str]:
        """A service that was left idle looks like one that has started up, so say what rests."""
        least = max(self._rules.min_bytes, 1_000_000)
        named = [
            f"{expression(_to_holder(group))} ({size(group.bytes)})"
            for group in groups
            if group.bytes >= least and not group.hidden and not group.set_aside
        ]
        more = f", and {counted(len(named) - 3, 'more holder')}" if len(named) > 3 else ""
        return [f"Grew, but not to the end: {', '.join(named[:3])}{more}."] if named else []

    def _garbage_notes(self) -> list[str]:
        garbage = [point.garbage for point in self._points]
        if garbage[-1] < max(self._rules.min_bytes, 1_000_000) or not self._grows(garbage):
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


_NOTHING = contextlib.nullcontext()


def _is_weak_registry(group: Survivors) -> bool:
    """A WeakSet, such as asyncio's of its tasks, grows only because something else does."""
    return any(node.name == "WeakSet" for _, node in group.route.steps[-3:])


def _to_holder(group: Survivors) -> Route:
    return Route(group.route.start, group.route.steps[: group.held_steps])
