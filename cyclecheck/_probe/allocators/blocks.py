"""The blocks of Python's own allocator. They show small objects that nothing refers to."""

import sys

LARGEST_BLOCK = 512  # bytes; a larger object is on the C heap


def clear_type_cache() -> None:
    """The interpreter's cache of attribute lookups holds names, and references to None."""
    if sys.version_info >= (3, 13):
        sys._clear_internal_caches()
    else:
        sys._clear_type_cache()


def allocated_blocks() -> int:
    """Return the blocks in use, or 0 if the allocator does not say.

    An object on a free list still has its block, so the lists are filled first.
    """
    spare: list[object] = [list(zip(*[[None] * 2001] * size, strict=True)) for size in range(1, 21)]
    spare += [
        (number + 0.5, number + 1000, number * 1j, [], {"key": None}) for number in range(200)
    ]
    spare += [(iter([]), iter(()), range(1), iter(range(1)), "".join) for _ in range(20)]
    del spare
    clear_type_cache()
    return sys.getallocatedblocks()
