"""The loops over millions of integers that are in use: those in C if built, or else their twin."""

import os
from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["loops"]

if TYPE_CHECKING:
    from cyclecheck._heap import twin as loops
else:
    try:
        if os.environ.get("_CYCLECHECK_TWIN"):  # for the tests
            raise ImportError
        loops = import_module("cyclecheck._heap._loops")
    except ImportError:
        loops = import_module("cyclecheck._heap.twin")
