"""Find what holds the objects that should be gone, and what would be freed with them.

The search does not enter the suspects. So each reference to one that it meets is a holder that has
to let go, and what it reaches only afterwards, from the suspects, is what they alone keep alive.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from cyclecheck._probe import adapters as _frameworks
from cyclecheck._probe import roots as phase
from cyclecheck._cycles.shape import cycles_in
from cyclecheck._probe.heap import Heap
from cyclecheck._leaks.hidden import describe_hidden
from cyclecheck._probe.roots import CallerState
from cyclecheck._source.routes import ROUNDS, Detour, Routes
from cyclecheck._probe.tracing import allocation_site
from cyclecheck._cycles.tally import Tally
from cyclecheck._model.rules import Rules
from cyclecheck._heap.paths import Beyond
from cyclecheck._model.findings import Result
from cyclecheck._model.survivors import Survivors

# What explains a suspect, best first.
_VISIBLE, _RELEASED, _UNEXPLAINED, _VARIABLE = range(4)
_UNCOUNTED = 1 << 28


@dataclass(slots=True)
class Holders:
    groups: list[Survivors]
    cycles: Result  # those that hold a suspect, and only wait for the collector


def find_holders(
    suspects: list[object],
    caller: CallerState,
    rules: Rules,
    *,
    older: Sequence[object] = (),
    every: bool = False,
    tensors: bool = False,
    collected: bool = False,
) -> Holders:
    """Group the suspects by holder. The list is emptied, and must be a variable of ours.

    Args:
        older: Like objects from an earlier run. They are only counted, for each holder.
        every: List each holder of a suspect, and not only the one that holds the most.
        tensors: Weigh the tensors alone.
        collected: A cycle that holds a suspect is let go, and no answer.
    """
    everything = [*suspects, *older]
    with Heap(caller, everything) as heap:
        search = _Search(heap, rules, len(suspects), every, tensors)
        groups = search.groups()
        garbage = [] if collected else list(map(heap.object, search.garbage()))
        del search
    suspects.clear()
    everything.clear()
    tally = Tally(rules)
    for cycle in cycles_in(garbage):
        tally.add(cycle, False)
    return Holders(groups, tally.result())


@dataclass(slots=True)
class _Group:
    """References of one kind to suspects."""

    rank: int
    source: int  # of the one to show; -1 if the suspect itself has an unexplained reference
    head: int
    heads: dict[int, None] = field(default_factory=dict)  # the suspects, in order
    survivors: Survivors | None = None
    aliases: list[Survivors] = field(default_factory=list)  # the holder's other names for them


class _Search:
    def __init__(self, heap: Heap, rules: Rules, fresh: int, every: bool, tensors: bool) -> None:
        self._heap, self._graph, self._routes = heap, heap.graph, Routes(heap, rules)
        self._suspects, self._fresh = set(heap.suspects), set(heap.suspects[:fresh])
        self._every, self._tensors = every, tensors
        self._storages: set[object] = set()
        self._tree = heap.tree(self._suspects)

    def groups(self) -> list[Survivors]:
        chosen, excused = self._choose()
        tree, found = self._tree, []
        heads = {head for group in (*chosen, *excused) for head in group.heads}
        tree.reopen(self._suspects - heads)
        for group in sorted(chosen, key=lambda group: group.rank != _RELEASED) + excused:
            if group.rank == _RELEASED:
                tree.plant(group.heads, phase.RELEASED)
            elif group.survivors is not None:
                found += [self._weigh(group.survivors, list(group.heads)), *group.aliases]
        for start in self._heap.unseen_loops(tree):
            survivors = describe_hidden(self._routes, tree, start, self._suspects)
            found.append(self._weigh(survivors, [start]))
        found = [each for each in found if each.count or each.older]
        if any(each.operations and not each.hidden for each in found):
            # What a graph saved is held from C++, and its bytes are counted with that graph.
            found = [each for each in found if each.bytes or not (each.hidden and each.tensors)]
        # A compiled function holds another array over the memory of one that it captured.
        named = {kind for each in found if each.bytes and not each.hidden for kind in each.tensors}
        found = [
            e
            for e in found
            if e.bytes or not (e.hidden and e.tensors and named >= e.tensors.keys())
        ]
        for each in found:
            if each.hidden and not each.set_aside:
                reasons = (adapter.cannot_judge(each) for adapter in _frameworks.active())
                each.set_aside = next(filter(None, reasons), "")
        return [each for each in found if not each.hidden or self._blame_keeper(each)]

    def _choose(self) -> tuple[list[_Group], list[_Group]]:
        """Return the groups that explain the suspects, and those that a rule sets aside."""
        detour, excused = Detour(), {}
        for attempt in range(1, ROUNDS + 1):
            known, groups = len(detour), []
            for group in self._candidates():
                if self._is_excused(group, detour):
                    excused.update(dict.fromkeys(group.heads, group))
                else:
                    groups.append(group)
            held = {head for group in groups if group.rank == _VISIBLE for head in group.heads}
            if attempt == ROUNDS or len(detour) == known or held >= excused.keys():
                break
            self._tree = self._heap.tree(self._suspects | detour.nodes, detour.references)
        ranks = dict.fromkeys(excused.keys() - held, -1)
        chosen = []
        for group in groups:
            if self._every:
                heads = [h for h in group.heads if ranks.setdefault(h, group.rank) == group.rank]
            else:
                heads = [head for head in group.heads if head not in ranks]
                ranks.update(dict.fromkeys(heads, group.rank))
            group.heads = dict.fromkeys(heads)
            if heads and group.rank != _RELEASED:
                group.survivors = group.survivors or self._describe(group)
            chosen += [group] * bool(heads)
        rest = list({id(group): group for group in excused.values()}.values())
        for group in rest:
            group.heads = dict.fromkeys(head for head in group.heads if ranks[head] < 0)
        return chosen, [group for group in rest if group.heads]

    def _candidates(self) -> list[_Group]:
        """Group the references to suspects by their paths, indices and keys aside."""
        tree, graph, roots = self._tree, self._graph, self._heap.roots
        ways: dict[int, tuple[int, int]] = {}  # by node: a hash of its path, and its root
        groups: dict[object, _Group] = {}

        def step(source: int, target: int) -> int:
            slot = graph.slot(source, target, source in roots)
            return hash((ways[source][0], slot, graph.kinds[target]))

        for source, head in tree.sightings:
            if head not in self._suspects:
                continue
            chain = [source]
            while chain[-1] not in ways and tree.parents[chain[-1]] != chain[-1]:
                chain.append(tree.parents[chain[-1]])
            top = chain[-1]
            ways.setdefault(top, (top if top in roots else -1 - graph.kinds[top], top))
            for below, above in zip(chain[-2::-1], chain[:0:-1], strict=True):
                ways[below] = (step(above, below), ways[above][1])
            root = roots.get(ways[source][1])
            rank = _UNEXPLAINED if root is None else _VISIBLE
            if root is not None and root.phase == phase.RELEASED:
                rank = _RELEASED
            elif root and (root.phase == phase.ECHOES or (root.yields and source in roots)):
                rank = _VARIABLE
            group = groups.setdefault(step(source, head), _Group(rank, source, head))
            group.heads[head] = None
            if head in self._fresh and group.head not in self._fresh:
                group.source, group.head = source, head
        for head in self._heap.suspects:
            if head in roots:  # the checked function, or the variables of a module
                continue
            if 0 < graph.outside[head] < _UNCOUNTED and head not in self._heap.concealed:
                group = groups.setdefault(graph.kinds[head], _Group(_UNEXPLAINED, -1, head))
                group.heads[head] = None
        return sorted(groups.values(), key=lambda group: (group.rank, -len(group.heads)))

    def _is_excused(self, group: _Group, detour: Detour) -> bool:
        if group.rank != _VISIBLE:
            return False
        group.survivors = self._describe(group, detour)
        return bool(group.survivors.set_aside)

    def _describe(self, group: _Group, detour: Detour | None = None) -> Survivors:
        routes, tree = self._routes, self._tree
        head = group.head
        chain = [*tree.chain(group.source), head] if group.source >= 0 else [head]
        if group.rank == _UNEXPLAINED:
            return describe_hidden(routes, tree, chain[0], self._suspects)
        named = routes.name(chain + routes.contents(head, self._suspects))
        steps = named.steps_to(len(chain) - 1)
        addresses, new = self._graph.addresses, self._heap.caller.new
        sources = [named.source(n) for n in range(steps)]
        young = (n for n, node in enumerate(sources) if n and addresses[node] in new)
        survivors = routes.survivors(named, next(young, steps), keys=int(self._tensors))
        survivors.set_aside = routes.objection(
            named, len(chain) - 1, Detour() if detour is None else detour
        )
        for route in routes.other_names(named, steps - 1) if self._every and steps else ():
            group.aliases.append(Survivors(route, count=1, held_steps=survivors.held_steps))
        if self._tensors and not survivors.set_aside:
            survivors.added_at = routes.adding_lines(named, survivors)
        return survivors

    def _weigh(self, survivors: Survivors, heads: list[int]) -> Survivors:
        """Count what goes with `heads`. What an earlier group has counted is left out."""
        tree, heap = self._tree, self._heap
        older = [head for head in heads if head in self._suspects and head not in self._fresh]
        others = [head for head in heads if head in self._fresh or head not in self._suspects]
        own = tree.plant(others, phase.UNSEEN_LOOP)
        members = [node for node in own if node in self._fresh]
        beneath_older = [n for n in tree.plant(older, phase.UNSEEN_LOOP) if n in self._fresh]
        survivors.older = len(older)
        survivors.count = sum(head in self._fresh for head in heads) or min(
            len(members + beneath_older), len(heads)
        )
        members += beneath_older
        survivors.members = [self._graph.addresses[node] for node in members]
        held = [*own, *beneath_older] if beneath_older else own
        kinds = Counter(map(self._graph.kinds.__getitem__, held))
        ours = sum(
            n for kind, n in kinds.items() if id(heap.classes[kind]) in heap.experts.leftovers
        )
        survivors.objects = len(held) - ours
        survivors.bytes = sum(map(self._graph.sizes.__getitem__, held))
        if (stored := self._add_tensors(survivors, members, held)) is not None:
            survivors.objects, survivors.bytes = len(members), stored
        sites = (allocation_site(heap.object(node)) for node in members[:20])
        survivors.allocated_at = next(filter(None, sites), "")
        return survivors

    def _add_tensors(self, found: Survivors, members: list[int], held: Iterable[int]) -> int | None:
        """Describe the tensors. Return their bytes, if all the suspects are tensors."""
        heap = self._heap
        tensors = _frameworks.tensors(list(map(heap.object, members)))
        found.tensors.update([str(adapter.describe(tensor)) for adapter, tensor in tensors])
        if not tensors or len(tensors) < len(members):
            return None
        for adapter in _frameworks.active():
            found.operations += len(adapter.operations(t for a, t in tensors if a is adapter))
        objects = [heap.object(node) for node in held if not heap.is_storage(node)]
        for adapter, tensor in _frameworks.tensors(objects):
            info = adapter.describe(tensor)
            found.devices[info.device] += info.new_bytes(self._storages)
        return found.devices.total()

    def _blame_keeper(self, survivors: Survivors) -> bool:
        """Name a live GradientTape for hidden tensors. Return False if only released ones exist."""
        tensorflow, heap, tree = _frameworks.TENSORFLOW, self._heap, self._tree
        if not survivors.route.end.module.startswith("tensorflow") or not tensorflow.is_imported():
            return True
        tapes = heap.instances(tensorflow.module.GradientTape)
        tapes = [node for node in tapes if tensorflow.is_recording(heap.object(node))]
        if held := [node for node in tapes if 0 < tree.phases[node] < phase.RELEASED]:
            survivors.keeper = self._routes.name(tree.chain(held[0])).route
        return not tapes or not all(tree.phases[node] == phase.RELEASED for node in tapes)

    def garbage(self) -> list[int]:
        """Return the nodes that nothing alive leads to, and that lead to a suspect."""
        tree, graph = self._tree, self._graph
        found = [node for node in self._fresh if not tree.reached(node)]
        if not found:
            return []
        unreached = Beyond(tree, phase.OURS + 1)
        referrers: dict[int, list[int]] = {}
        for node in range(len(graph)):
            if not tree.phases[node]:
                for target in filter(unreached.__contains__, graph.successors(node)):
                    referrers.setdefault(target, []).append(node)
        for node in found:
            found += referrers.pop(node, ())
        return list(dict.fromkeys(found))
