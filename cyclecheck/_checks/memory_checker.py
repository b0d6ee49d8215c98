"""MemoryChecker: find growth by comparing snapshots taken in a loop."""

import sys
from array import array
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from itertools import accumulate
from types import TracebackType
from typing import Self

from cyclecheck._capture.roots import CallerState
from cyclecheck._checks.growth import NATIVE_FIX, as_growth, explain_growth, types_text, unheld
from cyclecheck._collector.census import SCALARS
from cyclecheck._collector.ledger import Ledger
from cyclecheck._explain.rules import Rules
from cyclecheck._harness import options
from cyclecheck._harness.options import Ignore, OutputDir
from cyclecheck._harness.run import caller, failure, origin_of_frame, warn
from cyclecheck._memory import native as native_heap
from cyclecheck._model.findings import Result, doubt_notes, merge_findings
from cyclecheck._model.shapes import Origin
from cyclecheck._model.text import size
from cyclecheck._render import table, text
from cyclecheck._report import Report
from cyclecheck._runtime.introspect import dotted_name, is_a

_ENOUGH = 4  # intervals before a pattern in numbers, strings or native bytes means anything


class MemoryChecker:
    """Compares snapshots of the Python objects and of the native heap.

    Use it as a context manager, and call :meth:`record_snapshot` once in each pass of a loop.
    Entering and leaving take no snapshot, so N snapshots give N - 1 intervals.

    Args:
        native: None fails when the native heap grows by the same amount in all intervals but one,
            given at least four. True fails on any growth in all intervals but one. False does not
            read the native heap.
        ignore: As in :func:`assert_no_garbage_created`.
        output_dir: As in :func:`assert_no_garbage_created`.
    """

    def __init__(
        self, *, native: bool | None = None, ignore: Ignore = (), output_dir: OutputDir = None
    ) -> None:
        self._native = native if native is None else options.flag("native", native)
        self._options = options.common(ignore, output_dir=output_dir)
        self._origin = Origin("")
        self._inside = False
        self._ledger = Ledger()
        self._heap = array("q")  # native growth in each interval
        self._left_at = array("q", [0])  # the native heap when the last snapshot returned

    def __enter__(self) -> Self:
        if self._inside:
            raise RuntimeError(
                "this MemoryChecker is already in use; make another for a nested block"
            )
        if self._native and native_heap.heap_in_use() is None:
            raise RuntimeError("native=True, but this platform does not report its native heap")
        self._origin = origin_of_frame(caller())
        self._ledger, self._heap = Ledger(), array("q")
        self._inside = True
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._inside = False

    def record_snapshot(self) -> None:
        """Count the objects by type, after a collection, and read the native heap."""
        if not self._inside:
            raise RuntimeError("record_snapshot() must be called inside `with MemoryChecker():`")
        # Reading on the way in and on the way out leaves our own allocations outside the intervals.
        # The collection comes first, or garbage that holds native memory would look like a leak.
        self._ledger.record(once_collected=self._arrive)
        if self._native is not False:
            self._left_at[0] = native_heap.heap_in_use() or 0

    def _arrive(self) -> None:
        reads = self._native is not False and len(self._ledger)
        if reads and (arrived := native_heap.heap_in_use()) is not None:
            self._heap.append(arrived - self._left_at[0])

    def report(self) -> Report:
        """Print the growth by type and interval, and return a report of what leaks."""
        result = self._leaks()
        rows = {"native heap (bytes)": list(self._heap)} if any(self._heap) else {}
        changes = {name: steps for name, steps in self._ledger.changes().items() if max(steps) > 0}
        text.write(table.growth(changes, rows, len(self._ledger) - 1), sys.stdout)
        text.show(result, sys.stdout)
        return Report(result)

    def assert_no_leak_if_all_possibly_except_one(self) -> None:
        """Fail if a type's count, or the native heap, rose in all intervals but at most one."""
        __tracebackhide__ = True
        self._conclude(self._leaks())

    def assert_no_new_python_objects(
        self, threshold: Mapping[str, int] | Mapping[type, int] | None = None
    ) -> None:
        """Fail if a type has more objects in the last snapshot than in the first.

        Args:
            threshold: How many more are allowed, as ``{"module.Name": n}``.
        """
        __tracebackhide__ = True
        limits = _limits(threshold)
        changes, rules = self._changes()
        grown = {name: sum(steps) for name, steps in changes.items() if name not in SCALARS}
        allowed = {name: _limit(name, limits) for name, total in grown.items() if total > 0}
        excess = {name: grown[name] for name in allowed if grown[name] > allowed[name]}
        result = Result()
        if excess:
            loose = self._ledger.loose()
            result = explain_growth(
                {name: allowed[name] + 1 for name in excess},
                self._ledger.first_marks,
                rules,
                CallerState(),
                also=allowed,
                measured=excess,
                # The untracked parts of an allowed object, such as its dict, come with it.
                excuse=lambda group, name: (
                    name in loose
                    and (holder := group.route.end.key) != name
                    and holder in allowed.keys() - excess.keys()
                ),
            )
        note = f"New Python objects were created: {types_text(excess)}"
        self._conclude(self._with_series(result, changes, excess, note))

    def _changes(self) -> tuple[dict[str, list[int]], Rules]:
        if len(self._ledger) < 2:
            raise RuntimeError(
                f"MemoryChecker needs at least two snapshots to compare, and has "
                f"{len(self._ledger)}; call record_snapshot() in each pass of the loop"
            )
        return self._ledger.changes(), self._options.rules(self._origin)

    def _leaks(self) -> Result:
        changes, rules = self._changes()
        intervals = len(self._ledger) - 1
        rises = {name: sum(step > 0 for step in steps) for name, steps in changes.items()}
        leaking = {
            name: count
            for name, count in rises.items()
            if count >= max(intervals - 1, 1) and (name not in SCALARS or intervals >= _ENOUGH)
        }
        result = Result()
        if leaking:
            result = explain_growth(leaking, self._ledger.first_marks, rules, CallerState())
        grown = {name: sum(step for step in changes[name] if step > 0) for name in leaking}
        note = (
            f"These Python objects were allocated in every snapshot possibly except one "
            f"(New Python objects: {types_text(grown)})"
        )
        return self._with_native(self._with_series(result, changes, grown, note), rules)

    def _with_series(
        self, result: Result, changes: dict[str, list[int]], grown: Mapping[str, int], note: str
    ) -> Result:
        if not result.findings:
            return result
        steps = map(sum, zip(*(changes[name] for name in grown), strict=True))
        series = list(accumulate(steps, initial=0))
        findings = (as_growth(finding, series, "objects") for finding in result.findings)
        return replace(result, findings=tuple(findings), notes=(note,))

    def _with_native(self, result: Result, rules: Rules) -> Result:
        growth = list(self._heap)
        if self._native is False:
            return result
        if not growth:
            return _noted(
                result, "The native heap was not checked: this platform does not report it."
            )
        if not native_heap.is_exact():
            result = _noted(
                result, "Native figures are psutil's, coarser than glibc's: small leaks can hide."
            )
        rises = [step for step in growth if step > 0]
        most = max(len(growth) - 1, 1)
        if len(rises) < most:
            return result
        amount, times = Counter(rises).most_common(1)[0]
        steady = times >= most and len(growth) >= _ENOUGH
        pace = size(amount) if times >= most else f"{size(min(rises))} to {size(max(rises))}"
        story = f"The native heap grew by {pace} in {len(rises)} of {len(growth)} intervals"
        if result.findings:
            return _noted(result, f"{story}.")
        if not (steady or self._native):
            return _noted(result, f"{story}: too irregular or too few to fail without native=True.")
        finding = unheld("native heap", rules, size=sum(rises), fix=NATIVE_FIX)
        if reason := rules.ignoring(finding.fingerprint):
            return replace(result, set_aside={**result.set_aside, reason: 1})
        finding = as_growth(finding, list(accumulate(growth, initial=0)), "bytes")
        return _noted(replace(result, findings=merge_findings([finding])), f"{story}.")

    def _conclude(self, result: Result) -> None:
        __tracebackhide__ = True
        if result.findings:
            raise failure(result, self._options.output_dir, self._origin.qualname)
        for note in doubt_notes(self._ledger.doubts()):
            warn(note)


def _noted(result: Result, note: str) -> Result:
    return replace(result, notes=(*result.notes, note))


def _limits(threshold: object) -> dict[str, int]:
    if threshold is None:
        return {}
    if not isinstance(threshold, Mapping):
        raise options.wrong_type("threshold", 'a dict such as {"module.Name": 1}', threshold)
    limits = {}
    for key, count in threshold.items():
        if not is_a(key, (str, type)):
            raise options.wrong_type("each key of threshold", "a type or its dotted name", key)
        name = key if isinstance(key, str) else dotted_name(key)
        limits[name.removeprefix("builtins.")] = options.number(f"threshold[{name!r}]", count)
    return limits


def _limit(name: str, limits: Mapping[str, int]) -> int:
    """TensorFlow spells a nested class `module.Name`, without the scopes in between."""
    if name in limits:
        return limits[name]
    for key, limit in limits.items():
        module, _, last = key.rpartition(".")
        if module and name.startswith(f"{module}.") and name.endswith(f".{last}"):
            return limit
    return 0
