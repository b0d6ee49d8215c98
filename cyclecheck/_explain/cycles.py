"""Explain cycles, and add up those that are alike."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from cyclecheck._explain import cycle_hints
from cyclecheck._explain.cuts import Cut, choose_cuts
from cyclecheck._explain.drawing import Drawing
from cyclecheck._explain.fingerprints import fingerprint
from cyclecheck._explain.loops import Loop, find_loops
from cyclecheck._explain.rules import (
    FIRST_IMPORT,
    MOCKS,
    OTHER_PACKAGES,
    Rules,
    first_reason,
    mock_by_products,
)
from cyclecheck._graph.components import cyclic_components
from cyclecheck._model.findings import Detail, Finding, Payload, Result, join_cuts, merge_findings
from cyclecheck._model.shapes import Node, Origin, Reference, Route, Shape, package

_LOOPS_KEPT = 8
_REMEMBERED = 1000  # shapes, of at most this many edges each
_NOTABLE = 256  # bytes of payload that are worth a line


class Cycle(Protocol):
    """A shape with what each of its nodes weighs, payload included.

    With `repeats`, it stands for that many further cycles of a shape that was added before. The
    weights are then their totals, and there are no objects to ask for a payload or a line.
    """

    repeats: int
    estimated: bool  # its bytes are
    shape: Shape
    bytes: list[int]
    objects: list[int]

    def payload(self, node: int) -> tuple[Route, int] | None: ...
    def allocation_site(self, node: int) -> str: ...


@dataclass(slots=True)
class _Part:
    """What still loops in a shape once the rules have had their say."""

    finding: Finding  # without totals
    members: Sequence[int]
    shown: dict[int, int]  # the number in the finding of each node of the shape that it shows
    sharers: int = 1  # the parts among which the members' weight is divided


@dataclass(slots=True)
class _Total:
    example: Finding
    largest: int  # the bytes of the occurrence that `example` shows
    count: int = 0
    objects: int = 0
    bytes: int = 0
    estimated: bool = False


class Tally:
    """Takes cycles one at a time. Its size depends on the fingerprints, not on the cycles."""

    def __init__(self, rules: Rules) -> None:
        self._rules = rules
        self._explained: dict[Shape, tuple[list[_Part], list[str]]] = {}
        self._totals: dict[str, _Total] = {}
        self._set_aside: Counter[str] = Counter()

    def add(self, cycle: Cycle, imported: bool) -> None:
        if imported and not self._rules.strict:
            self._set_aside[FIRST_IMPORT] += cycle.repeats or 1
            return
        shape = cycle.shape
        small = len(shape.edges) <= _REMEMBERED
        explained = self._explained.get(shape) if small else None
        if explained is None:
            explained = _explain(shape, self._rules)
            if small and len(self._explained) < _REMEMBERED:
                self._explained[shape] = explained
        parts, reasons = explained
        for reason in reasons:
            self._set_aside[reason] += cycle.repeats or 1
        for part in parts:
            self._count(part, cycle)

    def _count(self, part: _Part, cycle: Cycle) -> None:
        size = sum(map(cycle.bytes.__getitem__, part.members)) // part.sharers
        total = self._totals.get(part.finding.fingerprint)
        if total is None:
            total = self._totals[part.finding.fingerprint] = _Total(_example(part, cycle), size)
        elif size > 1.25 * total.largest and not cycle.repeats:
            cuts = join_cuts(part.finding.cuts, total.example.cuts)
            total.example, total.largest = replace(_example(part, cycle), cuts=cuts), size
        elif part.finding.cuts != total.example.cuts:
            cuts = join_cuts(total.example.cuts, part.finding.cuts)
            if cuts != total.example.cuts:
                total.example = replace(total.example, cuts=cuts)
        total.count += cycle.repeats or 1
        total.estimated |= cycle.estimated
        total.objects += -(-sum(map(cycle.objects.__getitem__, part.members)) // part.sharers)
        total.bytes += size

    def result(self, notes: Sequence[str] = ()) -> Result:
        if not (self._totals or self._set_aside):
            return Result(notes=tuple(notes))
        findings = [
            replace(
                total.example,
                count=total.count,
                objects=total.objects,
                bytes=total.bytes,
                _estimated=total.estimated,
            )
            for total in list(self._totals.values())
        ]
        set_aside = self._set_aside.copy()
        for finding in mock_by_products(findings, set_aside):
            findings.remove(finding)
            set_aside[MOCKS] += finding.count
        return Result(merge_findings(findings), dict(sorted(set_aside.items())), tuple(notes))


def _example(part: _Part, cycle: Cycle) -> Finding:
    """Add to a part's finding what only the live objects could tell."""
    detail = part.finding._detail
    heaviest = max(part.members, key=cycle.bytes.__getitem__)
    payload = cycle.payload(heaviest)
    if payload is not None and _is_notable(*payload):
        route, size = payload
        name = "".join(r.name if r.name[0] in ".[" else f" {r.name}" for r, _ in route.steps)
        alike = [n for n in part.shown if cycle.shape.nodes[n].key == route.start.key]
        source = part.shown.get(heaviest, part.shown[alike[0]] if alike else -1)
        shown = Payload(source, name.strip(), route.end.label, size, route.start.name)
        detail = replace(detail, payloads=(shown,))
    if site := cycle.allocation_site(next(iter(part.shown))):
        detail = replace(detail, facts=(("Made", f"{detail.nodes[0]} at {site}"),))
    return replace(part.finding, _detail=detail)


def _is_notable(route: Route, size: int) -> bool:
    """A finished frame holds those that called it, ours among them. Only their data is news."""
    ours = any(package(node.module) == "cyclecheck" for _, node in route.steps)
    return size >= _NOTABLE and route.end.role != "frame" and not ours


def _explain(shape: Shape, rules: Rules) -> tuple[list[_Part], list[str]]:
    """Return the parts of a shape to report, and the reason for each cycle that is set aside."""
    nodes = shape.nodes
    kinds = {(nodes[source], name, nodes[target]) for source, name, target in shape.edges}
    active = rules.for_cycle(source for source, _, _ in kinds)
    verdicts = {kind: first_reason(active, *kind) for kind in kinds}
    used = set(verdicts.values())
    reasons = [rule.reason for rule in active if rule.reason in used][:1]
    pieces: list[tuple[Shape, Sequence[int]]] = [(shape, range(len(nodes)))]
    if reasons:
        pieces = _split(shape, verdicts)
    parts: list[_Part] = []
    for piece, members in pieces:
        modules = {n.module for n in piece.nodes} | {edge[1].setter for edge in piece.edges}
        if rules.concerns(modules - {""} or [rules.origin.module]):
            parts += _parts(piece, members, rules, reasons)
        else:
            reasons.append(OTHER_PACKAGES)
    return parts, reasons


def _parts(shape: Shape, members: Sequence[int], rules: Rules, reasons: list[str]) -> list[_Part]:
    """Return a cycle's one part, or one for each loop. Add to `reasons` for what is ignored."""

    def describe(chosen: Sequence[int]) -> _Part:
        own = [cuts[n] for n in chosen], [loops[n] for n in chosen]
        return _describe(shape, members, *own, rules.origin)

    def ignored(part: _Part) -> bool:
        reason = rules.ignoring(part.finding.fingerprint, part.finding.owner)
        reasons.extend(filter(None, [reason]))
        return reason is not None

    cuts = choose_cuts(shape)
    loops = find_loops(shape, cuts)
    whole = describe(range(len(cuts)))
    if len(cuts) == 1 or not (rules.by_loop or rules.has_ignores):
        return [] if ignored(whole) else [whole]
    if reason := rules.ignoring(whole.finding.fingerprint):
        reasons.append(reason)
        return []
    kept = {n: part for n in range(len(cuts)) if not ignored(part := describe([n]))}
    if rules.by_loop:
        return [replace(part, sharers=len(kept)) for part in kept.values()]
    return [describe(list(kept))] if kept else []


def _split(
    shape: Shape, removed: dict[tuple[Node, Reference, Node], str | None]
) -> list[tuple[Shape, Sequence[int]]]:
    nodes = shape.nodes
    kept: list[Loop] = [[] for _ in nodes]
    for source, name, target in shape.edges:
        if not removed[nodes[source], name, nodes[target]]:
            kept[source].append((source, name, target))
    pieces: list[tuple[Shape, Sequence[int]]] = []
    for members in cyclic_components([[edge[2] for edge in edges] for edges in kept]):
        place = {member: number for number, member in enumerate(members)}
        edges = [(place[s], r, place[t]) for m in members for s, r, t in kept[m] if t in place]
        pieces.append((Shape(tuple(nodes[member] for member in members), tuple(edges)), members))
    return pieces


def _describe(
    shape: Shape, members: Sequence[int], cuts: list[Cut], loops: list[Loop], origin: Origin
) -> _Part:
    nodes = shape.nodes
    steps = [{(nodes[source], name) for source, name, _ in loop} for loop in loops]
    modules = {node.module for step in steps for node, _ in step} - {""}
    owners = (module for loop in loops for s, _, _ in loop if (module := nodes[s].module))
    drawing = Drawing()
    for loop in loops[:_LOOPS_KEPT]:
        drawing.add([((s, nodes[s]), name, (t, nodes[t])) for s, name, t in loop], cut=0)
    detail = Detail(
        nodes=tuple(drawing.labels),
        paths=tuple(drawing.paths),
        fix=cycle_hints.for_cycle([(nodes[s], name, nodes[t]) for s, name, t in loops[0][:50]]),
        packages=tuple(sorted(set(map(package, modules)))),
    )
    finding = Finding(
        kind="cycle",
        # A loop of built-in types is told from the others by the code that made it.
        fingerprint=fingerprint("cycle", steps, "" if modules else origin.module),
        owner=package(next(owners, origin.module)),
        count=0,
        objects=0,
        bytes=0,
        cuts=tuple(_shown_name(cut, nodes) for cut in cuts),
        _detail=detail,
    )
    return _Part(finding, members, {members[node]: n for node, n in drawing.numbers.items()})


def _shown_name(cut: Cut, nodes: Sequence[Node]) -> str:
    """Name an item by its index or key when all the cut edges share it."""
    source, reference, _ = cut.edges[0]
    if reference.key == "[*]" and all(edge[1].name == reference.name for edge in cut.edges):
        return nodes[source].name + reference.name
    return cut.name
