"""Choose a small set of references whose removal leaves a shape without a loop.

A programmer changes a line of code, not one object, so all edges with one name are cut together.
"""

import re
from dataclasses import dataclass, field

from cyclecheck._graph.components import has_loop
from cyclecheck._model.shapes import Node, Reference, ReferenceKind, Shape

_BUDGET = 20_000_000  # edges to visit before settling for a larger set
_POINTS_BACK = re.compile(r"parent|owner|prev|back|root|graph|manager|context|self", re.IGNORECASE)


@dataclass(slots=True)
class Cut:
    """All the edges of a shape that have one name."""

    name: str
    rank: tuple[int, bool, str, str]  # the lower, the better a place to cut
    edges: list[tuple[int, Reference, int]] = field(default_factory=list)


def cut_name(source: Node, reference: Reference) -> str:
    """Name a reference without its index or key."""
    if reference.key == ".__mro__":
        return f"class {source.name}"
    if reference.kind is ReferenceKind.CLOSURE:  # the functions made by one call share the variable
        return f"{reference.name} in {source.name.rpartition('.<locals>.')[0] or source.name}"
    if reference.kind is ReferenceKind.LOCAL:
        return f"{reference.name.lstrip('.')} in {source.name}"
    return source.name + reference.key


def choose_cuts(shape: Shape) -> list[Cut]:
    """Return the cuts, best first. Each is needed: with only the others cut, a loop remains."""
    classes, candidates = _group(shape)
    size = len(shape.nodes)
    if len(candidates) == 1 and not classes:
        return candidates
    # Put the references back from the hardest to cut to the easiest. One that closes a loop is a
    # cut. Halving finds those in a few passes over the graph.
    successors: list[list[int]] = [[] for _ in range(size)]
    cuts: list[Cut] = []
    pending = [candidates[::-1]]
    passes = _BUDGET // (len(shape.edges) + size) + 32
    while pending:
        batch = pending.pop()
        passes -= 1
        if passes >= 0 and _restore(batch, successors):
            continue
        if len(batch) == 1 or passes < 0:
            cuts += batch
        else:
            pending += [batch[len(batch) // 2 :], batch[: len(batch) // 2]]
    cuts.sort(key=lambda cut: cut.rank)
    if len(cuts) > 1:
        cuts = _single_cut(candidates, cuts[-1].rank[0], size, passes) or cuts
    return cuts + classes


def _restore(batch: list[Cut], successors: list[list[int]]) -> bool:
    """Add the edges of `batch`, unless they make a loop."""
    for cut in batch:
        for source, _, target in cut.edges:
            successors[source].append(target)
    if not has_loop(successors):
        return True
    for cut in batch:
        for source, _, _ in cut.edges:
            successors[source].pop()
    return False


def _single_cut(candidates: list[Cut], kind: int, size: int, passes: int) -> list[Cut]:
    """Look for one cut, no harder than `kind`, that does the work of several."""
    for cut in candidates[: max(min(passes, 40), 0)]:
        others = [other for other in candidates if other is not cut]
        if cut.rank[0] <= kind and _restore(others, [[] for _ in range(size)]):
            return [cut]
    return []


def _group(shape: Shape) -> tuple[list[Cut], list[Cut]]:
    """Return a cut for each class, and the other candidates, best first."""
    nodes = shape.nodes
    groups: dict[tuple[str, str], Cut] = {}
    known: dict[tuple[Node, Reference], Cut] = {}
    for edge in shape.edges:
        source, reference, target = edge
        # A class that is made once is never garbage, which settles every loop through it.
        if nodes[target].role == "class" and (source != target or reference.key != ".__mro__"):
            continue
        cut = known.get((nodes[source], reference))
        if cut is None:
            node = nodes[source]
            name = cut_name(node, reference)
            rank = (reference.kind, not _POINTS_BACK.search(reference.key), name, node.module)
            cut = known[node, reference] = groups.setdefault((name, node.module), Cut(name, rank))
        cut.edges.append(edge)
    ranked = sorted(groups.values(), key=lambda cut: cut.rank)
    classes = [cut for cut in ranked if cut.edges[0][1].key == ".__mro__"]
    return classes, [cut for cut in ranked if cut.edges[0][1].key != ".__mro__"]
