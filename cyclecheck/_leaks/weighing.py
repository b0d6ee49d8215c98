"""What would be freed if the holders of some suspects let go.

That is what the suspects dominate: all that no root reaches without passing through them. A holder
gets what it alone leads to, and an equal part of what it shares with the other holders.
"""

from collections import Counter
from collections.abc import Container, Sequence
from dataclasses import dataclass
from itertools import chain

from cyclecheck._heap.notes import UNSEEN_LOOP
from cyclecheck._heap.paths import Reach, Tree
from cyclecheck._leaks.tensors import Storage, describe_tensors, storages_of, tensors_among
from cyclecheck._model.survivors import Survivors
from cyclecheck._source.routes import Routes

_TRACED = 20  # suspects whose allocating line is asked for


@dataclass(slots=True)
class Holder:
    survivors: Survivors
    members: list[int]  # the addresses of the suspects that it keeps alive
    older: int  # the suspects from an earlier run that it has


class Scale:
    """Weighs holders in turns. What one turn has counted is left out of the next."""

    def __init__(
        self, routes: Routes, tree: Tree, suspects: Container[int], fresh: Container[int]
    ) -> None:
        """`tree` has searched from all roots, and not entered the suspects that have a holder."""
        self._routes, self._reading, self._tree = routes, routes.reading, tree
        self._suspects, self._fresh = suspects, fresh
        self._reach = Reach(self._reading, tree.phases, routes.heap.barriers)
        self._counted: set[Storage] = set()

    def weigh(self, holders: Sequence[tuple[Survivors, list[int]]]) -> list[Holder]:
        """Fill in the totals of each holder, which is given with the nodes that it refers to."""
        held = [self._held_by(heads) for _, heads in holders]
        storages = [storages_of(self._reading, nodes) - self._counted for nodes in held]
        sharers = Counter(chain.from_iterable(held)) if len(held) > 1 else Counter[int]()
        storage_sharers = Counter(chain.from_iterable(storages))
        found = []
        for (survivors, heads), nodes, own in zip(holders, held, storages, strict=True):
            members = [node for node in nodes if node in self._fresh]
            self._add_objects(survivors, nodes, sharers)
            tensors = tensors_among(self._reading, members)
            survivors.tensors = describe_tensors(self._reading, tensors)
            if tensors and len(tensors) == len(members):
                survivors.objects = len(members)
                self._use_tensor_bytes(survivors, own, storage_sharers)
            survivors.count = sum(head in self._fresh for head in heads) or min(
                len(members), len(heads)
            )
            survivors.allocated_at = self._routes.allocation_site(members[:_TRACED])
            addresses = [self._reading.addresses[node] for node in members]
            found.append(Holder(survivors, addresses, sum(map(self._is_older, heads))))
        self._counted.update(storage_sharers)
        self._tree.plant([head for _, heads in holders for head in heads], UNSEEN_LOOP)
        return found

    def _is_older(self, node: int) -> bool:
        return node in self._suspects and node not in self._fresh

    def _held_by(self, heads: list[int]) -> Sequence[int]:
        """Of what the older suspects keep, only the new suspects count."""
        heads = [head for head in heads if not self._tree.reached(head)]
        own = self._reach.of([head for head in heads if not self._is_older(head)])
        beneath_older = [
            n for n in self._reach.of(filter(self._is_older, heads)) if n in self._fresh
        ]
        return list(dict.fromkeys([*own, *beneath_older])) if beneath_older else own

    def _add_objects(
        self, survivors: Survivors, nodes: Sequence[int], sharers: Counter[int]
    ) -> None:
        reading = self._reading
        kinds = Counter(map(reading.kinds.__getitem__, nodes))
        survivors.objects = sum(
            n for k, n in kinds.items() if not reading.is_leftover(reading.kind_table[k])
        )
        whole = sum(map(reading.sizes.__getitem__, nodes))
        survivors.bytes = (
            round(sum(reading.sizes[n] / sharers[n] for n in nodes)) if sharers else whole
        )
        survivors.others_part = whole - survivors.bytes

    def _use_tensor_bytes(
        self, survivors: Survivors, own: set[Storage], sharers: Counter[Storage]
    ) -> None:
        for storage in own:
            _, device, size = storage
            survivors.tensors.devices[device] += size // sharers[storage]
        survivors.bytes = survivors.tensors.devices.total()
        survivors.others_part = sum(size for _, _, size in own) - survivors.bytes
