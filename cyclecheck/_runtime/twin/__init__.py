"""The reader in plain Python: its specification, its oracle in the tests, and its stand-in.

Each module here matches a file in ../c. They use no tricks, so other threads can change the heap
in the middle of a reading.
"""

from cyclecheck._runtime.twin.objects import attributes, untrack_if_empty

__all__ = [
    "attributes",
    "untrack_if_empty",
]
