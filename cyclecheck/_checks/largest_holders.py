"""largest_holders: what holds the memory now."""

from cyclecheck._checks import options
from cyclecheck._checks.options import Ignore
from cyclecheck._checks.run import unread_report
from cyclecheck._heap.roots import Heap
from cyclecheck._leaks.largest import find_largest
from cyclecheck._leaks.largest_result import holders_result
from cyclecheck._model.shapes import Origin
from cyclecheck._probe.reading import read_heap
from cyclecheck._report import Report


def largest_holders(*, tensors: bool = False, min_bytes: int = 0, ignore: Ignore = ()) -> Report:
    """Return a report of the places where the most bytes accumulate, largest first.

    They are holders, not leaks: a model or a table that the program needs is among them.

    Args:
        tensors: Count only the memory of tensors and arrays, and give it by device.
        min_bytes: Set aside the holders of less.
        ignore: Fingerprints, owners, types or references to set aside.
    """
    common = options.common(ignore, strict=True, min_bytes=min_bytes)
    rules = common.rules(Origin("__main__", "<module>"))
    options.flag("tensors", tensors)
    try:
        largest = find_largest(Heap(read_heap()), rules, tensors)
    except MemoryError as error:
        return unread_report(error)
    return Report(holders_result(largest, rules))
