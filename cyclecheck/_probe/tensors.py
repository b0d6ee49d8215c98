"""List a framework's tensors, also those that the collector does not track."""

from cyclecheck._probe import adapters
from cyclecheck._probe.primitives import primitives


def all_tensors(adapter: adapters.Adapter) -> list[object]:
    """Return each of an adapter's tensors that a tracked object or a running function leads to."""
    classes = adapter.tensor_types()
    new = primitives.find_instances([], classes, True)
    found = {id(tensor): tensor for tensor in new}
    while new and not adapter.tracked:  # an array may hold others, as its base or as its items
        inside = [target for array in new for _, target in adapter.unreported_references(array)]
        new = [t for t in primitives.find_instances(inside, classes, False) if id(t) not in found]
        found.update(zip(map(id, new), new, strict=True))
    return list(found.values())
