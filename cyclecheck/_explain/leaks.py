"""Explain objects that stay alive."""

from collections.abc import Sequence

from cyclecheck._explain import leak_hints
from cyclecheck._explain.cuts import cut_name
from cyclecheck._explain.drawing import Drawing, Hop
from cyclecheck._explain.fingerprints import fingerprint
from cyclecheck._model.findings import Detail, Finding
from cyclecheck._model.shapes import Node, Origin, Reference, ReferenceKind, Route, package
from cyclecheck._model.survivors import Survivors
from cyclecheck._model.text import printable

_TASKS = {"_asyncio.Task", "asyncio.tasks.Task"}
_STEPS_SPELLED = 14


def explain_leak(survivors: Survivors, origin: Origin) -> Finding:
    drawing = Drawing()
    facts: list[tuple[str, str]] = []
    if survivors.hidden:
        route = survivors.onward if survivors.onward and survivors.closed else survivors.route
        cut = _draw_hidden(survivors, drawing, facts)
        fix = leak_hints.HIDDEN_LOOP if survivors.onward else leak_hints.HIDDEN
        fix = leak_hints.HIDDEN_KEEPER if survivors.keeper else fix
        hops = route.hops()
        telling, extra = hops, route.end.key
    else:
        route = _from_task(survivors.route)
        hops = route.hops()
        older = hops[: survivors.old_steps] if route is survivors.route else []
        cut = _holder(older or hops)  # even the root is new if the code imported it
        drawing.add(_numbered(route, 0), cut)
        fix = leak_hints.for_leak(route)
        # One holder is one leak, however it is reached and whatever it holds.
        telling, extra = hops[cut or 0 :][:1], "" if hops else route.end.key
    if not drawing.labels:
        drawing.number((0, route.start))
    if survivors.details:
        facts.insert(0, ("Tensor", "; ".join(survivors.details)))
    if survivors.allocated_at:
        facts.append(("Made", f"at {survivors.allocated_at}"))
    nodes = [route.start, *(target for _, _, target in hops)]
    modules = [node.module for node in nodes[cut or 0 :] + nodes if node.module]
    return Finding(
        kind="hidden" if survivors.hidden else "retained",
        fingerprint=fingerprint(
            "hidden" if survivors.hidden else "retained",
            [[(source, name) for source, name, _ in telling]],
            extra,
        ),
        owner=package(modules[0] if modules else origin.module),
        count=survivors.count,
        objects=survivors.objects,
        bytes=survivors.bytes,
        cuts=() if cut is None else (cut_name(*hops[cut][:2]),),
        _detail=Detail(
            nodes=tuple(drawing.labels),
            paths=tuple(drawing.paths),
            expression="" if survivors.hidden else expression(route),
            facts=tuple(facts),
            fix=fix,
            packages=tuple(sorted({package(module) for module in modules})),
        ),
    )


def _draw_hidden(
    survivors: Survivors, drawing: Drawing, facts: list[tuple[str, str]]
) -> int | None:
    route, onward = survivors.route, survivors.onward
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
    elif onward:
        text += f" It leads to {onward.end.label}, which may hide a loop."
        drawing.add(_numbered(onward, 0), None)
    if not onward or onward.steps[: len(route.steps)] != route.steps:
        drawing.add(_numbered(route, 1_000_000), None)
    facts.append(("Hidden", text))
    if survivors.keeper:
        keeper = expression(survivors.keeper)
        facts.append(("Suspect", f"a GradientTape keeps the tensors that it recorded: {keeper}"))
    return cut


def _numbered(route: Route, offset: int) -> list[Hop]:
    """Number a route's nodes. Routes from one start share node 0."""
    return [
        ((offset + number if number else 0, source), name, (offset + number + 1, target))
        for number, (source, name, target) in enumerate(route.hops())
    ]


def _holder(hops: Sequence[tuple[Node, Reference, Node]]) -> int | None:
    """Return the place of the last reference that somebody's code names."""
    named = [
        n
        for n, (node, name, _) in enumerate(hops)
        if node.module and name.kind <= ReferenceKind.LOCAL
    ]
    # A leak of linked objects is held where the chain starts, not by its last link.
    while len(named) > 1 and hops[named[-1]][0].key == hops[named[-1]][2].key:
        named.pop()
    return named[-1] if named else 0 if hops else None


def _from_task(route: Route) -> Route:
    """Start at the asyncio task, if only the event loop's machinery comes before it."""
    inside_loop = False
    for number, (source, _, target) in enumerate(route.hops()):
        inside_loop = inside_loop or package(source.module) in ("asyncio", "_asyncio")
        if inside_loop and _TASKS.intersection(target.bases):
            task = Node("asyncio task", target.key, "<asyncio task>", target.module, "root")
            return Route(task, route.steps[number + 1 :])
    return route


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
