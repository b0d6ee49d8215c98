"""From types whose counts rose to the holders of the new objects."""

import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from cyclecheck._capture.holders import Holders
from cyclecheck._capture.roots import CallerState
from cyclecheck._checks.survivors import investigate, leak_result
from cyclecheck._collector.census import SCALARS, among, our_objects, take_census
from cyclecheck._explain.fingerprints import fingerprint
from cyclecheck._explain.rules import Rules
from cyclecheck._model.findings import Detail, Finding, Result
from cyclecheck._model.shapes import package
from cyclecheck._model.survivors import Survivors
from cyclecheck._model.text import counted
from cyclecheck._runtime.introspect import dotted_name, is_a

#: Says whether an object of the named type in a group is beside the point.
Excuse = Callable[[Survivors, str], bool]


def explain_growth(
    needed: Mapping[str, int],
    before: Iterable[int],
    rules: Rules,
    caller_state: CallerState,
    *,
    earlier: Iterable[int] | None = None,
    also: Iterable[str] = (),
    excuse: Excuse | None = None,
    measured: Mapping[str, int] | None = None,
) -> Result:
    """Find who holds the new objects of the types in `needed`.

    `needed` says how many of each it takes to make a leak. `before` marks the objects that are not
    new, and `earlier` those that were there before the last run. Types in `also` may be holders.
    `measured` has the growth at the last reading, since when more objects may have been made.
    """
    ours = our_objects()
    suspects = [obj for obj in take_census().select({*needed, *also}, before) if obj is not ours]
    holders = investigate(suspects, replace(caller_state, ours=ours), rules)
    _drop_weak_references(holders)
    names = {id(cls): dotted_name(cls) for cls in _classes(holders.objects.values())}
    excused = bool(holders.set_aside)
    tallies = []
    unexcused = Counter(measured)
    for group in holders.groups:
        tally = Counter(names[id(type(holders.objects[key]))] for key in group.members)
        # io.StringIO, for one, keeps what is written to it in a list that it does not report.
        buffered = SCALARS & tally.keys() if group.hidden else set()
        for name in buffered | {name for name in tally if excuse and excuse(group, name)}:
            excused = True
            unexcused[name] -= tally.pop(name)
        tallies.append((group, tally))
    if measured is not None:
        needed = {name: least for name, least in needed.items() if unexcused[name] >= least}
    if earlier is not None:  # a value that each run replaces has no part that old
        lasting = among(list(holders.objects.values()), earlier)
        tallies = [pair for pair in tallies if not lasting.isdisjoint(pair[0].members)] or tallies

    def enough(tally: Counter[str]) -> set[str]:
        return {name for name, least in needed.items() if tally[name] >= least}

    leaking = enough(sum((tally for _, tally in tallies), Counter())) if excused else set(needed)
    steady = [group for group, tally in tallies if enough(tally)]
    holders.groups = steady or [group for group, tally in tallies if leaking & tally.keys()]
    result = leak_result(holders, rules)
    if result.findings or excused:
        return result
    gone = ("Holder", "none now: the objects were freed after the last reading.")
    findings = [
        unheld(name, rules, least, facts=[("Type", name), gone]) for name, least in needed.items()
    ]
    return replace(result, findings=tuple(f for f in findings if not rules.ignoring(f.fingerprint)))


def _drop_weak_references(holders: Holders) -> None:
    """A weak reference to a leaked object goes away with it."""

    def follows(key: int) -> bool:
        obj: Any = holders.objects[key]
        return is_a(obj, weakref.ref) and id(weakref.ref.__call__(obj)) in holders.objects

    holders.groups = [group for group in holders.groups if not all(map(follows, group.members))]


def _classes(objects: Iterable[object]) -> Iterable[type]:
    return {id(cls): cls for cls in map(type, objects)}.values()


def unheld(
    subject: str,
    rules: Rules,
    objects: int = 0,
    size: int = 0,
    facts: Sequence[tuple[str, str]] = (),
    fix: str = "",
) -> Finding:
    """Return a finding of growth for which there is no path."""
    mark = fingerprint("growth", [], f"{subject} {rules.origin.module}")
    detail = Detail(facts=tuple(facts), fix=fix)
    return Finding(
        "growth", mark, package(rules.origin.module), objects or 1, objects, size, (), detail
    )


def as_growth(
    finding: Finding,
    series: Sequence[int],
    unit: str,
    positions: Sequence[int] | None = None,
    facts: Sequence[tuple[str, str]] = (),
) -> Finding:
    """Add the readings that showed the growth."""
    detail = replace(
        finding._detail,
        facts=(*facts, *finding._detail.facts),
        series=tuple(value - series[0] for value in series),
        positions=tuple(range(len(series)) if positions is None else positions),
        unit=unit,
    )
    return replace(finding, kind="growth", _detail=detail)


def types_text(growth: Mapping[str, int], limit: int = 6) -> str:
    ranked = sorted(growth.items(), key=lambda pair: (-pair[1], pair[0]))
    more = f", and {counted(len(ranked) - limit, 'more type')}" if len(ranked) > limit else ""
    return ", ".join(f"{name} +{count:,}" for name, count in ranked[:limit]) + more


NATIVE_FIX = (
    "the growth is native: no Python object accounts for it. Run the loop under a native "
    "profiler, such as `memray run --native` or heaptrack, to find the allocation."
)
