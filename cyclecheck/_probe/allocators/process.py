"""The resident memory of this process."""

import sys
from pathlib import Path

import psutil

from cyclecheck._probe.forks import on_fork

_LINUX = sys.platform == "linux"
_STATUS = Path("/proc/self/status")


def resident() -> int:
    return int(psutil.Process().memory_info().rss)


class _Peak:
    """The highest reading since the last reset. The kernel's own mark can lag behind."""

    seen = 0


def host_memory() -> tuple[int, int]:
    """Return the resident bytes and their high-water mark."""
    current = resident()
    _Peak.seen = max(_Peak.seen, current, _high_water_mark())
    return current, _Peak.seen


def _high_water_mark() -> int:
    if _LINUX:
        _, found, rest = _STATUS.read_bytes().partition(b"VmHWM:")
        if found:  # gVisor, for one, leaves it out
            return int(rest.split()[0]) * 1024
    if sys.platform == "win32":
        return int(psutil.Process().memory_info().peak_wset)
    import resource

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024


def reset_host_peak() -> None:
    try:
        with open("/proc/self/clear_refs", "wb", buffering=0) as file:
            file.write(b"5")
    except OSError as error:
        raise ValueError(
            f"cannot reset the peak of 'host', which needs Linux's /proc/self/clear_refs: {error}"
        ) from None
    _forget_peak()


def _forget_peak() -> None:
    _Peak.seen = 0


on_fork(after_in_child=_forget_peak)
