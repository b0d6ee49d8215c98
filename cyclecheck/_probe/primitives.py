"""The reader in use: the C extension if it was built, or else its twin.

Import it as `from cyclecheck._probe.primitives import reader`. The twin documents each function.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["IS_NATIVE", "TWIN_BESIDE_THREADS", "reader"]

if TYPE_CHECKING:
    from cyclecheck._probe import twin as reader
else:
    try:
        if os.environ.get("_CYCLECHECK_TWIN"):  # for the tests
            raise ImportError
        reader = import_module("cyclecheck._probe._native")
    except ImportError:
        reader = import_module("cyclecheck._probe.twin")

IS_NATIVE = not reader.__name__.endswith("twin")

#: Why a reading by the twin cannot be trusted while other threads run.
TWIN_BESIDE_THREADS = (
    "other threads were running, and only the C reader, which was not built, is safe beside them"
)
