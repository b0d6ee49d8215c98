"""For each cut, find the shortest loop that it alone breaks. Ties go by name, never by order."""

from cyclecheck._cycles.cuts import Cut
from cyclecheck._model.shapes import Shape, ShapeEdge

Loop = list[ShapeEdge]

# The search for shorter loops visits about this many nodes, for all the cuts together.
_BUDGET = 100_000
# A longer ring is taken from any edge of its cut, since comparing all its starts costs too much.
_LONG_RING = 1000


def find_loops(shape: Shape, cuts: list[Cut]) -> list[Loop]:
    """Return one loop for each cut, starting with the cut edge."""
    if len(cuts) == 1 and len(shape.edges) == len(shape.nodes) > _LONG_RING:
        leaving = {edge[0]: edge for edge in shape.edges}
        if len(leaving) == len(shape.nodes):
            return [_whole_ring(leaving, cuts[0])]
    search = _Search(shape, cuts)
    return [search.best(cut, _BUDGET // len(cuts)) for cut in cuts]


def _whole_ring(leaving: dict[int, ShapeEdge], cut: Cut) -> Loop:
    """Return the loop through a cut, in a shape in which each node has one reference."""
    loop = [edge := cut.edges[0]]
    home = edge[0]
    while edge[2] != home:
        loop.append(edge := leaving[edge[2]])
    return loop


class _Search:
    def __init__(self, shape: Shape, cuts: list[Cut]) -> None:
        self.nodes = nodes = shape.nodes
        self.backward: list[list[ShapeEdge]] = [[] for _ in nodes]
        removed = {id(edge) for cut in cuts for edge in cut.edges}
        self._add([e for e in shape.edges if id(e) not in removed and nodes[e[2]].role != "class"])

    def _add(self, edges: list[ShapeEdge]) -> None:
        for edge in edges:
            self.backward[edge[2]].append(edge)

    def _label(self, edge: ShapeEdge) -> tuple[str, str]:
        """A tie goes by the keys that are hashed, so that it cannot change a fingerprint."""
        reference, target = edge[1], self.nodes[edge[2]]
        return reference.step_key or reference.key, target.step_key or target.key

    def best(self, cut: Cut, budget: int) -> Loop:
        self._add(cut.edges)
        # One edge to each kind of target goes first, in case the budget does not cover them all.
        kinds = {self.nodes[edge[2]]: edge for edge in reversed(cut.edges)}
        loop: Loop = []
        for edge in [*sorted(kinds.values(), key=self._label), *cut.edges]:
            found, visited = self._through(edge, len(loop) or len(self.nodes))
            if found and (not loop or self._order(found) < self._order(loop)):
                loop = found
            budget -= visited
            if budget < 0 and loop:
                break
        for _, _, target in cut.edges:
            self.backward[target].pop()
        return loop or cut.edges[:1]

    def _order(self, loop: Loop) -> tuple[int, list[tuple[str, str]], list[str]]:
        return len(loop), list(map(self._label, loop)), [edge[1].name for edge in loop]

    def _through(self, first: ShapeEdge, limit: int) -> tuple[Loop, int]:
        """Return the best loop of at most `limit` edges that starts with `first`, and the cost."""
        home, _, start = first
        distance = {home: 0}
        queue = [home]
        # Keeping the edges that lead home spares reading all of a node's references again.
        homeward: dict[int, list[ShapeEdge]] = {}
        for node in queue:
            steps = distance[node] + 1
            if steps >= limit or (start in distance and steps > distance[start]):
                break
            for edge in self.backward[node]:
                source = edge[0]
                if source not in distance:
                    distance[source], homeward[source] = steps, [edge]
                    queue.append(source)
                elif distance[source] == steps:
                    homeward[source].append(edge)
        if start not in distance:
            return [], len(distance)
        # Walk all shortest ways at once, keeping those whose next step has the least name.
        arrival = {start: first}
        frontier = [start]
        for _ in range(distance[start]):
            edges = [edge for node in frontier for edge in homeward[node]]
            if len(edges) > 1:
                least = min(map(self._label, edges))
                edges = [edge for edge in edges if self._label(edge) == least]
            frontier = []
            for edge in edges:
                if edge[2] not in arrival:
                    arrival[edge[2]] = edge
                    frontier.append(edge[2])
        loop = [arrival[home]]
        while loop[-1] is not first:
            loop.append(arrival[loop[-1][0]])
        return loop[::-1], len(distance)
