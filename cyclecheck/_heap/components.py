"""Algorithms on a graph given as a list of successor lists. None of them recurses."""

from collections.abc import Sequence

Successors = Sequence[Sequence[int]]


def cyclic_components(successors: Successors) -> list[list[int]]:
    """Return the strongly connected components that have a loop, by Tarjan's algorithm.

    A component comes after every component that it refers to.
    """
    done = len(successors) + 1
    low = [0] * len(successors)  # 0 until visited; then the lowest place on `stack` it reaches
    components: list[list[int]] = []
    stack: list[int] = []
    for root, children in enumerate(successors):
        if low[root] or not children:
            continue
        stack.append(root)
        low[root] = 1
        trail = [(root, 1, iter(children))]
        while trail:
            node, place, remaining = trail[-1]
            for child in remaining:
                reach = low[child]
                if not reach:
                    if not successors[child]:
                        continue
                    stack.append(child)
                    low[child] = reach = len(stack)
                    trail.append((child, reach, iter(successors[child])))
                    break
                if reach < low[node]:
                    low[node] = reach
            else:
                trail.pop()
                if low[node] < place:
                    parent = trail[-1][0]
                    low[parent] = min(low[parent], low[node])
                    continue
                members = stack[place - 1 :]
                del stack[place - 1 :]
                for member in members:
                    low[member] = done
                if len(members) > 1 or node in successors[node]:
                    components.append(members)
    return components


def has_loop(successors: Successors) -> bool:
    """Say whether anything is left after peeling off the nodes that nothing refers to."""
    referrers = [0] * len(successors)
    for children in successors:
        for child in children:
            referrers[child] += 1
    peeled = [node for node, count in enumerate(referrers) if not count]
    for node in peeled:
        for child in successors[node]:
            referrers[child] -= 1
            if not referrers[child]:
                peeled.append(child)
    return len(peeled) < len(successors)
