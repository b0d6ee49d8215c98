"""What a watch has seen so far, and the result that follows from it."""

import contextlib
import copy
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import NamedTuple

from cyclecheck._capture.long_series import LongSeries
from cyclecheck._explain.leak_results import leak_result, unheld
from cyclecheck._explain.leaks import as_growth, expression
from cyclecheck._explain.rules import Rules
from cyclecheck._graph import trend
from cyclecheck._memory import native
from cyclecheck._memory.process import resident
from cyclecheck._model.findings import Finding, Result, Timeline, doubt_notes, merge_results
from cyclecheck._model.shapes import Route
from cyclecheck._model.survivors import Survivors
from cyclecheck._model.text import counted, size
from cyclecheck._watch import threads

_MOST, _OLD, _LATEST = 48, 19, 12  # readings before thinning, and those that it keeps
_BRIEF = 0.25  # seconds for which a reading that names holders may stop the program
_LONGEST_HOLD = 10.0
_NATIVE_NOISE = 5_000_000  # bytes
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
        self._began = 0.0
        self._cost = 0.0  # of the last reading
        self._enough = rules.min_bytes // 4

    def read(self) -> None:
        if len(self._points) >= _MOST:
            kept = trend.spread_out(self._times, _OLD, _LATEST)
            self._series.history.keep(kept, _LATEST)
            self._series.resources.keep(kept)
            self._points = [self._points[number] for number in kept]
        series, now, cpu = self._series, time.monotonic(), time.thread_time()
        self._began = self._began or now
        ours = series.own_bytes
        in_memory, on_heap = resident() - ours, native.heap_in_use()
        brief = self._cost < _BRIEF
        name = bool(self._points) and (brief or self._lacks_a_name())
        hold = _LONGEST_HOLD if not name else 4 * _BRIEF if brief else 0
        weights = series.look(name, lambda: threads.undisturbed(hold) if hold else _NOTHING)
        native.trim()  # or the reading's arrays would stay resident, and look like growth
        others = 0 if on_heap is None else on_heap - ours - weights.on_c_heap
        self._points.append(
            Point(now - self._began, len(sys.modules), in_memory, *weights[:2], others)
        )
        self._cost = time.thread_time() - cpu

    def close(self) -> None:
        self._series.close()

    @property
    def _times(self) -> list[float]:
        return [point.time for point in self._points]

    def _lacks_a_name(self) -> bool:
        """Say whether a holder that could soon be a finding has no name."""
        return self._series.resources.lacks_a_name() or any(
            sum(steps) > self._enough and sum(steps[len(steps) // 2 :]) > 0
            for steps in self._series.unnamed()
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
                "Watch for longer, or set a shorter period."
            )
            return Verdict(Result(notes=(note,), timeline=self._timeline(())), False)
        everything = self._series.growing()
        groups = [group for group in everything if group.resource is None]
        growing = [group for group in groups if self._grows(group.series)]
        held = leak_result(growing, self._rules, growth=True)
        named = merge_results([held, *(self._resource(g) for g in everything if g.resource)])
        result = merge_results([named, leak_result((), self._rules, others=self._native())])
        findings = tuple(map(self._timed, result.findings))
        waiting = self._unnamed_notes()
        notes = (
            *doubt_notes(self._series.doubts()),
            *waiting,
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

    def _native(self) -> list[Finding]:
        """Return a finding if the C heap grows by more than the objects do. Imports add to it."""
        points = self._points
        last_import = max(
            (n for n in range(1, len(points)) if points[n].modules > points[n - 1].modules + 5),
            default=0,
        )
        times, values = self._times[last_import:], [p.native for p in points[last_import:]]
        least = max(_NATIVE_NOISE, self._enough)
        if not trend.keeps_growing(times, values, least):
            return []
        objects = trend.late_gain(times, [p.reached + p.garbage for p in points[last_import:]])
        if trend.late_gain(times, values) < max(least, objects):
            return []
        finding = unheld("native heap", self._rules, held=values[-1] - values[0], fix=_NATIVE)
        return [as_growth(finding, [values[0]] * last_import + values, "bytes")]

    def _unnamed_notes(self) -> list[str]:
        return [
            f"A holder has gained {size(sum(steps))}, and the next reading is needed to name it."
            for steps in self._series.unnamed()
            if sum(steps) >= max(self._rules.min_bytes, 1)
            and self._grows(list(accumulate(steps, initial=0)))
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


def _to_holder(group: Survivors) -> Route:
    return Route(group.route.start, group.route.steps[: group.held_steps])
