"""Group live resources, and find who in the program can reach each group.

The interpreter and the event loop hold every live thread and task. That says nothing, and is no
reference to cut: the holder worth naming is the one through which the program could end it.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from cyclecheck._probe.resources import descriptors
from cyclecheck._probe.resources import workers
from cyclecheck._probe.heap import Heap
from cyclecheck._source.nodes import make_node
from cyclecheck._probe.roots import HIDDEN, INTERPRETER, NOISE, UNSEEN_LOOP
from cyclecheck._source.routes import Routes
from cyclecheck._probe.tracing import allocation_site
from cyclecheck._model.rules import Rules
from cyclecheck._heap.paths import Tree
from cyclecheck._model.resources import Resource, ResourceKind
from cyclecheck._model.shapes import Route, within
from cyclecheck._model.survivors import Survivors

#: Of each kind: Threads, tasks, descriptors' numbers, or pids.
Live = Mapping[ResourceKind, Iterable[Any]]

_SAMPLE = 5  # references to one resource to look at
_MACHINERY = ("threading", "asyncio", "_asyncio", "subprocess", "multiprocessing.process")
_HOLDS_ALL = ("asyncio.events.Handle", "asyncio.base_events.BaseEventLoop", "_asyncio.Future")


@dataclass(slots=True)
class Group:
    """Resources that one edit would end."""

    resource: Resource
    members: list[Any] = field(default_factory=list)
    nodes: list[int] = field(default_factory=list)  # of the objects that stand for them


def grouped(heap: Heap, live: Live) -> dict[tuple[str, ...], Group]:
    described: list[tuple[Resource | None, Any, int]] = []
    for thread, node in _with_nodes(heap, live.get("threads", ())):
        described.append((workers.describe_thread(thread), thread, node))
    for task, node in _with_nodes(heap, live.get("tasks", ())):
        described.append((workers.describe_task(task, with_start=False), task, node))
    if numbers := list(live.get("descriptors", ())):
        owners = descriptor_owners(heap)
        described += _describe(heap, numbers, owners, descriptors.describe_descriptor)
    if pids := list(live.get("processes", ())):
        nodes = [node for cls in descriptors.process_types() for node in heap.instances(cls)]
        parents = {descriptors.pid_of(heap.object(node)): node for node in nodes}
        described += _describe(heap, pids, parents, descriptors.describe_process)
    groups: dict[tuple[str, ...], Group] = {}
    for resource, member, node in described:
        if resource is not None:
            group = groups.setdefault(resource.key, Group(resource))
            group.members.append(member)
            group.nodes += [node] * (node >= 0)
    return groups


def descriptor_owners(heap: Heap) -> dict[int | None, int]:
    """Return the node of the object, if any, that has each descriptor."""
    return {
        descriptors.descriptor_of(heap.object(node), cls): node
        for cls in descriptors.owner_types()
        for node in heap.instances(cls)
    }


def _with_nodes(heap: Heap, objects: Iterable[Any]) -> Iterable[tuple[Any, int]]:
    listed = list(objects)
    nodes = heap.nodes_of(listed) if listed else ()
    return [(obj, -1 if type(obj) is int else n) for obj, n in zip(listed, nodes, strict=True)]


def _describe(
    heap: Heap, numbers: list[int], owners: Mapping[Any, int], describe: Any
) -> list[tuple[Resource | None, Any, int]]:
    nodes = [owners.get(number, -1) for number in numbers]
    return [
        (describe(number, heap.object(node) if node >= 0 else None), number, node)
        for number, node in zip(numbers, nodes, strict=True)
    ]


def with_holders(heap: Heap, groups: list[Group], rules: Rules) -> list[Survivors]:
    """Return each group with its holder, and with what only its objects keep alive."""
    routes = Routes(heap, rules)
    tree = heap.tree(node for group in groups for node in group.nodes)
    referrers: dict[int, list[int]] = {}
    for source, target in tree.sightings:
        referrers.setdefault(target, []).append(source)
    found = []
    for group in groups:
        resource = group.resource
        if resource.kind == "tasks":
            resource = workers.describe_task(group.members[-1])
        ways = [(s, node) for node in group.nodes[-_SAMPLE:] for s in referrers.get(node, ())]
        route = _holder(routes, tree, ways[: _SAMPLE**2])
        own = tree.plant(group.nodes, UNSEEN_LOOP)
        alone = routes.node(group.nodes[0]) if group.nodes else make_node("", "", "", "", "root")
        survivors = Survivors(route or Route(alone, ()), len(group.members), len(own))
        survivors.bytes = sum(map(heap.graph.sizes.__getitem__, own))
        survivors.set_aside = routes.reason(survivors.route.hops())
        if group.nodes and not resource.start.where:
            resource = resource._replace(
                start=resource.start._replace(where=allocation_site(heap.object(group.nodes[-1])))
            )
        found.append(replace(survivors, resource=resource))
    return found


def _holder(routes: Routes, tree: Tree, ways: list[tuple[int, int]]) -> Route | None:
    """Return the first way that the program could take. A test runner's is the last resort."""
    usable = []
    for source, node in ways:
        if tree.phases[source] != INTERPRETER and tree.phases[source] < HIDDEN:
            route = routes.name([*tree.chain(source), node]).route
            passed = [hop[0] for hop in route.hops()]
            own = route.start.role != "object" and within(route.start.module, *_MACHINERY)
            if passed and not own and not any(set(n.bases) & set(_HOLDS_ALL) for n in passed):
                usable.append(("thread" in route.start.label, tree.phases[source] == NOISE, route))
    return min(usable, key=lambda entry: entry[:2])[2] if usable else None
