"""The probe's primitives that are in use: the C extension if it was built, or else its twin.

The twin documents each of them.
"""

import os
import sys
from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["IS_NATIVE", "TWIN_BESIDE_THREADS", "primitives"]


def _announce_twin(error: ImportError) -> None:
    """A warning would be an error in many test suites, so this is a plain line."""
    cause = (
        "it was not built for this Python" if isinstance(error, ModuleNotFoundError) else error.msg
    )
    if sys.stderr is not None:
        print(
            f"cyclecheck: the probe in C is not in use ({cause}). Its twin in Python is slower, "
            "and not safe beside threads. Install a wheel, or reinstall with a C compiler.",
            file=sys.stderr,
        )


if TYPE_CHECKING:
    from cyclecheck._probe import twin as primitives
else:
    try:
        if os.environ.get("_CYCLECHECK_TWIN"):  # for the tests
            raise ModuleNotFoundError
        primitives = import_module("cyclecheck._probe._native")
    except ImportError as error:
        primitives = import_module("cyclecheck._probe.twin")
        _announce_twin(error)

IS_NATIVE = not primitives.__name__.endswith("twin")

#: Why a reading by the twin cannot be trusted while other threads run.
TWIN_BESIDE_THREADS = (
    "other threads were running, and only the probe in C, which is not in use, is safe beside them"
)
