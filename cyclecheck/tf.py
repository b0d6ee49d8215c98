"""TensorFlow's spellings of its memory-test helpers, so that moving over changes only the import.

This module does not import TensorFlow; your tests do.
"""

from cyclecheck._checks.memory_checker import MemoryChecker
from cyclecheck._checks.no_garbage import assert_no_garbage_created
from cyclecheck._checks.no_leak import assert_no_leak
from cyclecheck._checks.tensorflow import (
    assert_no_new_pyobjects_executing_eagerly,
    assert_no_new_tensors,
    memory_profiler_is_available,
    run_in_graph_and_eager_modes,
)
from cyclecheck._probe.allocators.devices import (
    get_memory_info,
    get_memory_usage,
    reset_memory_stats,
)

__all__ = [
    "MemoryChecker",
    "assert_no_garbage_created",
    "assert_no_leak",
    "assert_no_new_pyobjects_executing_eagerly",
    "assert_no_new_tensors",
    "get_memory_info",
    "get_memory_usage",
    "memory_profiler_is_available",
    "reset_memory_stats",
    "run_in_graph_and_eager_modes",
]
