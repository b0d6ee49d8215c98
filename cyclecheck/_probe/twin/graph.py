"""The loops over millions of integers. Each array is a view of a column of `read_heap`."""

from array import array
from collections.abc import MutableSequence, Sequence

Ints = Sequence[int]

#: How the references of a class's instances are told apart: by their order, not at all, or by the
#: keys of a dictionary. A namespace is a module or a class, whose dictionary has names for keys.
BY_POSITION, ALIKE, BY_KEY, NAMESPACE = range(4)

#: The phase of a node that a search does not enter, though it notes each reference to it.
WATCHED = 255


def keep_gil(keep: bool, /) -> None:
    """In C the loops here let other threads run, unless this thread has asked them not to."""


def spread(
    starts: Ints,
    targets: Ints,
    kinds: Ints,
    barriers: Ints,
    parents: MutableSequence[int],
    phases: MutableSequence[int],
    order: MutableSequence[int],
    begin: int,
    end: int,
    phase: int,
    /,
) -> tuple[int, list[bytearray]]:
    """Go on with a breadth-first search whose queue is `order[begin:end]`.

    A node whose phase is 0 gets `phase` and a parent, and joins the queue, unless the barrier of
    its class is above `phase`. Return the new end, and the (source, target) pairs that were barred
    or that lead to a watched node.
    """
    stopped = array("i")
    while begin < end:
        node, begin = order[begin], begin + 1
        for target in targets[starts[node] : starts[node + 1]]:
            if 0 < phases[target] < WATCHED:
                continue
            if phases[target] or barriers[kinds[target]] > phase:
                stopped.extend((node, target))
                continue
            phases[target], parents[target], order[end] = phase, node, target
            end += 1
    return end, [bytearray(stopped)]


def _mix(left: int, right: int) -> int:
    left %= 2**64
    mixed = ((left >> 29 | left << 35) ^ right) * 0x9E3779B97F4A7C15
    return (mixed + 2**63) % 2**64 - 2**63


def places(
    starts: Ints,
    targets: Ints,
    kinds: Ints,
    addresses: Ints,
    sizes: Ints,
    classes: Ints,
    layouts: Ints,
    parents: Ints,
    order: Ints,
    root_keys: Ints,
    widest: int,
    /,
) -> list[bytearray]:
    """Sort the nodes of a tree into places: those of one class, in one slot of one place.

    A root is its own parent, and takes the next of `root_keys`. An object with more than `widest`
    slots has them all alike, unless it is the dictionary of a root or of a namespace.

    Return each node's place; for each place its key, its parent, its first node, the number of its
    nodes, their references and their size, and the bytes and the objects in it and beneath it; and
    the number of nodes of each class.
    """
    of_node = array("i", [-1]) * len(kinds)
    keys, above, firsts = array("q"), array("i"), array("i")
    index: dict[int, int] = {}

    def put(node: int, key: int, parent: int) -> None:
        of_node[node] = index.setdefault(key, len(keys))
        if of_node[node] == len(keys):
            keys.append(key)
            above.append(parent)
            firsts.append(node)

    roots = iter(root_keys)
    for node in order:
        if parents[node] == node:
            put(node, next(roots), -1)
        edges, layout = targets[starts[node] : starts[node + 1]], layouts[kinds[node]]
        named = (
            len(edges) <= 2 * widest
            or parents[node] == node
            or layouts[kinds[parents[node]]] == NAMESPACE
        )
        for position, target in enumerate(edges):
            if parents[target] != node or of_node[target] >= 0:
                continue
            slot = 0
            if layout == BY_KEY:
                slot = -1 if position % 2 == 0 else addresses[edges[position - 1]] if named else 0
            elif layout != ALIKE and len(edges) <= widest:
                slot = position + 1
            key = _mix(_mix(keys[of_node[node]], slot), classes[kinds[target]])
            put(target, key, of_node[node])

    counts, references, own = (array(code, [0]) * len(keys) for code in "iiq")
    by_class = array("i", [0]) * len(layouts)
    for node, place in enumerate(of_node):
        if place >= 0:
            counts[place] += 1
            references[place] += starts[node + 1] - starts[node]
            own[place] += sizes[node]
            by_class[kinds[node]] += 1
    held, objects = own[:], counts[:]
    for place in reversed(range(len(keys))):
        if above[place] >= 0:
            held[above[place]] += held[place]
            objects[above[place]] += objects[place]
    columns = [of_node, keys, above, firsts, counts, references, own, held, objects, by_class]
    return list(map(bytearray, columns))


def match(keys: Ints, earlier: Ints, /) -> bytearray:
    """Return the position of each of `keys` in `earlier`, whose keys are distinct, or -1."""
    positions = {key: position for position, key in enumerate(earlier)}
    return bytearray(array("i", (positions.get(key, -1) for key in keys)))


def differing(values: Ints, earlier: Ints, positions: Ints, /) -> bytearray:
    """Return the indices of the values that have no match in `earlier`, or differ from it."""
    found = (n for n, at in enumerate(positions) if at < 0 or values[n] != earlier[at])
    return bytearray(array("i", found))


def dominators(starts: Ints, targets: Ints, sizes: Ints, roots: Ints, /) -> list[bytearray]:
    """Return each node's nearest dominator or -1, and the bytes and objects that it dominates.

    A dominator is a node that every way from `roots` passes through. This is the plain iteration of
    Cooper, Harvey and Kennedy.
    """
    top = len(sizes)  # stands above the roots
    sources: dict[int, list[int]] = {top: []}
    finished: list[int] = []
    stack = [(top, iter(roots))]
    while stack:
        node, edges = stack[-1]
        if (target := next(edges, None)) is None:
            finished.append(stack.pop()[0])
            continue
        if target not in sources:
            stack.append((target, iter(targets[starts[target] : starts[target + 1]])))
        sources.setdefault(target, []).append(node)
    rank = {node: number for number, node in enumerate(finished)}
    above, changed = {top: top}, True
    while changed:
        changed = False
        for node in finished[-2::-1]:
            common, *others = (source for source in sources[node] if source in above)
            for other in others:
                while common != other and common != top:
                    if rank[common] < rank[other]:
                        common = above[common]
                    else:
                        other = above[other]
            changed |= above.get(node) != common
            above[node] = common
    holders, held, objects = array("i", [-1]) * top, array("q", [0]) * top, array("i", [0]) * top
    for node in finished[:-1]:
        held[node] += sizes[node]
        objects[node] += 1
        if above[node] != top:
            holders[node] = above[node]
            held[above[node]] += held[node]
            objects[above[node]] += objects[node]
    return list(map(bytearray, (holders, held, objects)))
