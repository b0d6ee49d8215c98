"""Explain objects that stay alive."""

import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from cyclecheck._leaks import hints as leak_hints
from cyclecheck._cycles.cuts import cut_name
from cyclecheck._model.drawing import Drawing, Hop
from cyclecheck._model.fingerprints import digest, fingerprint
from cyclecheck._leaks.cuts import Hops, cut_text, holder_step, named_step
from cyclecheck._resources.explain import explain_resource
from cyclecheck._model.findings import Detail, Finding, Kind
from cyclecheck._model.shapes import Node, Origin, ReferenceKind, Route, package
from cyclecheck._model.survivors import Survivors
from cyclecheck._model.text import counted, printable, size

_TASKS = {"_asyncio.Task", "asyncio.tasks.Task"}
_STEPS_SPELLED = 14
_TENSOR_KINDS = 3


def explain_leak(survivors: Survivors, origin: Origin, growth: bool = False) -> Finding:
    """With `growth`, the finding is of that kind, and marks the line that adds to the holder."""
    drawing = Drawing()
    if survivors.resource is not None:
        drawing.add(_numbered(survivors.route, 0), None)
        way = expression(survivors.route) if drawing.paths else ""
        holder = Detail(tuple(drawing.labels), tuple(drawing.paths), way)
        return explain_resource(survivors, holder, origin)
    facts = _tensor_facts(survivors)
    kind: Kind = "hidden" if survivors.hidden else "retained"
    cuts: tuple[str, ...] = ()
    if survivors.hidden:
        route = survivors.onward if survivors.onward and survivors.closed else survivors.route
        hops = route.hops()
        first = _draw_hidden(survivors, drawing, facts)
        cuts = () if first is None else (cut_name(*hops[first][:2]),)
        mark = former = fingerprint(kind, [[hop[:2] for hop in hops]], route.end.key)
        if survivors.drift:
            mark = former = digest(
                "drift", *(f"{s.key}|{n.key}" for s, n, _ in hops[-1:]), route.end.key
            )
    else:
        survivors = _from_task(survivors)
        route, hops = survivors.route, survivors.route.hops()
        first, last = holder_step(survivors) or (None, None)
        drawing.add(_numbered(route, 0), last, survivors.added_at if growth else None)
        # One holder is one leak, however it is reached and whatever it holds.
        mark = former = _first_fingerprint(hops, first, route)
        if first is not None and last is not None:
            cuts = (cut_text(hops, first, last),)
            if more := [
                *_user_of(hops, first),
                *(hop[1].key for hop in hops[first + 1 : last + 1]),
            ]:
                mark = digest(mark, *more)
        if survivors.added_at and not growth:
            facts.append(("Added", f"at {survivors.added_at}"))
        if survivors.way_back:
            facts.append(("Key", _way_back(survivors.way_back)))
    if not drawing.labels:
        drawing.number((0, route.start))
    if survivors.allocated_at:
        facts.append(("Made", f"at {survivors.allocated_at}"))
    formers = {former}
    if not survivors.hidden:  # scheme 1 looked for the cut all the way to the leaked object
        formers.add(_first_fingerprint(hops, named_step(hops), route))
    nodes = [route.start, *(target for _, _, target in hops)]
    modules = [node.module for node in nodes[first or 0 :] + nodes if node.module]
    has_path = not survivors.hidden or bool(survivors.drift and route.steps)
    finding = Finding(
        kind=kind,
        fingerprint=mark,
        owner=package(modules[0] if modules else origin.module),
        count=survivors.count,
        objects=survivors.objects,
        bytes=survivors.bytes,
        cuts=cuts,
        _detail=Detail(
            nodes=tuple(drawing.labels),
            paths=tuple(drawing.paths),
            expression=expression(route) if has_path else "",
            facts=tuple(facts),
            fix=(leak_hints.for_hidden if survivors.hidden else leak_hints.for_leak)(survivors),
            packages=tuple(sorted({package(module) for module in modules})),
        ),
        _former=tuple(sorted(formers - {mark})),
    )
    unit = "references" if survivors.drift else "bytes"
    return as_growth(finding, survivors.series, unit) if growth or survivors.drift else finding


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
        unit=unit if series else "",
    )
    return replace(finding, kind="growth", _detail=detail)


def _first_fingerprint(hops: Hops, cut: int | None, route: Route) -> str:
    """Return the fingerprint of scheme 1, which knows only the named reference."""
    telling = [hop[:2] for hop in hops[cut or 0 :][:1]]
    return fingerprint("retained", [telling], "" if hops else route.end.key)


def _user_of(hops: Hops, cut: int) -> list[str]:
    """Two queues leak through one attribute of `Queue`. The names that they go by differ."""

    def is_standard(node: Node) -> bool:
        return not node.module or package(node.module) in sys.stdlib_module_names

    if not is_standard(hops[cut][0]) or hops[cut][0].role != "object":
        return []
    named = [
        hop for hop in hops[:cut] if not is_standard(hop[0]) and hop[1].kind <= ReferenceKind.LOCAL
    ]
    return [f"{source.key}|{name.key}" for source, name, _ in named[-1:]]


def _way_back(route: Route) -> str:
    if not route.steps:
        return "the value is its own key"
    way = expression(Route(replace(route.start, name="value"), route.steps))
    return f"the value leads back to its key ({route.end.label}) by {way}"


def _tensor_facts(survivors: Survivors) -> list[tuple[str, str]]:
    kinds: Counter[str] = survivors.tensors
    shown = [t if n == 1 else f"{t} (x{n:,})" for t, n in kinds.most_common(_TENSOR_KINDS)]
    shown += [counted(len(kinds) - _TENSOR_KINDS, "more kind")] * (len(kinds) > _TENSOR_KINDS)
    facts = [("Tensor", "; ".join(shown))] if shown else []
    devices = +survivors.devices
    if len(devices) > 1 or any(not name.lower().startswith("cpu") for name in devices):
        facts.append(
            ("Bytes", ", ".join(f"{size(n)} on {name}" for name, n in devices.most_common()))
        )
    if survivors.operations:
        facts.append(
            ("Graph", f"{counted(survivors.operations, 'operation')}, with what they saved")
        )
    return facts


def _draw_hidden(
    survivors: Survivors, drawing: Drawing, facts: list[tuple[str, str]]
) -> int | None:
    route, onward = survivors.route, survivors.onward
    if survivors.drift:
        drawing.add(_numbered(route, 0), None)
        facts.append(("Drift", drift_text(survivors)))
        return None
    text = (
        f"no root reaches it. {route.start.label} has a reference that no visible object explains."
    )
    cut = None
    if onward and survivors.closed:
        hops = _numbered(onward, 0)
        hops[-1] = (*hops[-1][:2], hops[0][0])
        cut = min(range(len(hops)), key=lambda number: hops[number][1].kind)
        drawing.add(hops, cut)
        opaque = hops[-1][0][1].label
        text = f"no root reaches it. The collector cannot see the reference from {opaque}."
    elif survivors.innocent:
        text += f" It is probably held by {survivors.innocent}."
        onward = None
    elif onward:
        text += f" It leads to {onward.end.label}, which may hide a loop."
        drawing.add(_numbered(onward, 0), None)
    if not onward or onward.steps[: len(route.steps)] != route.steps:
        drawing.add(_numbered(route, 1_000_000), None)
    facts.append(("Hidden", text))
    if survivors.keeper:
        keeper = expression(survivors.keeper)
        facts.append(("Suspect", f"a GradientTape keeps the tensors that it recorded: {keeper}"))
    elif survivors.hiders and not survivors.innocent:
        names = ", ".join(survivors.hiders)
        facts.append(("Suspect", f"extension types that may hold it unseen: {names}"))
    return cut


def drift_text(survivors: Survivors) -> str:
    end, intervals = survivors.route.end, len(survivors.series) - 1
    base = [name for name in end.bases[1:-1][-1:] if end.role == "object"]
    return (
        f"the reference count of this {end.label}{f' (a {base[0]})' if base else ''} "
        f"{'rose' if survivors.drift > 0 else 'fell'} by {abs(survivors.drift):,} over "
        f"{counted(intervals, 'interval')}, and no visible object explains that."
    )


def _numbered(route: Route, offset: int) -> list[Hop]:
    """Number a route's nodes. Routes from one start share node 0."""
    return [
        ((offset + number if number else 0, source), name, (offset + number + 1, target))
        for number, (source, name, target) in enumerate(route.hops())
    ]


def _from_task(survivors: Survivors) -> Survivors:
    """Start at the asyncio task, if only the event loop's machinery comes before it."""
    route, inside_loop = survivors.route, False
    for number, (source, _, target) in enumerate(route.hops()):
        inside_loop = inside_loop or package(source.module) in ("asyncio", "_asyncio")
        if inside_loop and _TASKS.intersection(target.bases):
            task = Node("asyncio task", target.key, "<asyncio task>", target.module, "root")
            held = max((survivors.held_steps or 0) - number - 1, 0) or None
            return replace(survivors, route=Route(task, route.steps[number + 1 :]), held_steps=held)
    return survivors


def expression(route: Route) -> str:
    """Spell a route as Python, as nearly as Python can."""
    names = [name.name for name, _ in route.steps]
    start = route.start
    text, where = start.name, ""
    if names and names[0].startswith(("local ", "closure ")):
        noun, _, text = names.pop(0).partition(" ")
        where = f" (a {'closure variable' if noun == 'closure' else noun} of {start.name})"
    if len(names) > _STEPS_SPELLED:
        names[_STEPS_SPELLED - 6 : -5] = ["..."]
    text += "".join(name if name[0] in ".[" else f".<{name}>" for name in names)
    return printable(text + where, 400)
