"""The current and peak memory of the host or of a device, and how a device's changes."""

import re
from collections import Counter

from cyclecheck._probe import adapters
from cyclecheck._probe.adapters.adapter import no_device, no_statistics
from cyclecheck._probe.allocators.process import host_memory, reset_host_peak

_NAME = re.compile(r"(?:/(?:job:\w+|replica:\d+|task:\d+))*/?(?:device:)?([A-Za-z]\w*):(?:\d+|\*)")
_TORCH_KINDS = ("cpu", "cuda", "hpu", "meta", "mps", "mtia", "xpu")


def get_memory_info(device: object, framework: str | None = None) -> dict[str, int]:
    """Return ``{"current": ..., "peak": ...}``, in bytes.

    An allocator that keeps no peak, as CuPy's and usually that of MPS, gives only ``"current"``.

    Args:
        device: ``"host"`` for the resident memory of this process; a name as TensorFlow spells it
            (``"GPU:0"``) or as PyTorch does (``"cuda:0"``); or a framework's device object.
        framework: ``"tensorflow"``, ``"torch"``, ``"jax"`` or ``"cupy"``, to ask it whatever the
            spelling.

    Raises:
        ValueError: The name is malformed, there is no such device, or it keeps no statistics.
    """
    adapter = _allocator_of(device, framework)
    current, peak = host_memory() if adapter is None else adapter.memory_info(device)
    if peak is None:
        return {"current": int(current)}
    return {"current": int(current), "peak": int(max(current, peak))}


def get_memory_usage(device: object, framework: str | None = None) -> int:
    """Return the ``"current"`` of :func:`get_memory_info`."""
    return get_memory_info(device, framework)["current"]


def reset_memory_stats(device: object, framework: str | None = None) -> None:
    """Bring the ``"peak"`` of :func:`get_memory_info` down to the current value."""
    adapter = _allocator_of(device, framework)
    if adapter is None:
        reset_host_peak()
    else:
        adapter.reset_peak(device)


def allocated() -> Counter[str]:
    """Return the bytes in use on each device that the program has started. It starts none."""
    found: Counter[str] = Counter()
    for adapter in adapters.active():
        found.update(adapter.allocated())
    return found


def _allocator_of(device: object, framework: str | None) -> adapters.Adapter | None:
    """Return the adapter to ask, or None for the host."""
    if framework is not None and framework not in adapters.ADAPTERS:
        known = ", ".join(adapters.ADAPTERS)
        raise ValueError(f"unknown framework {framework!r}; the known ones are {known}")
    if not isinstance(device, str):
        for adapter in adapters.active([framework] if framework else None):
            if adapter.owns_device(device):
                return adapter
        raise TypeError(
            f"device must be a name or a device object of {framework or 'a framework'}, "
            f"not {type(device).__name__}"
        )
    if device == "host":
        return None
    match = _NAME.fullmatch(device)
    if match is None and device not in _TORCH_KINDS:
        raise ValueError(
            f"Failed parsing device name: {device!r}. Give a kind and an index, such as "
            '"GPU:0" or "cuda:0", or "host" for the memory of this process.'
        )
    kind = match[1] if match else device
    spelled_for_torch = kind in _TORCH_KINDS and "/" not in device
    adapter = adapters.ADAPTERS[framework or ("torch" if spelled_for_torch else "tensorflow")]
    if adapter.is_imported():
        return adapter
    if kind.lower() == "cpu":
        raise no_statistics(device, f"{adapter.name} is not imported")
    raise no_device(device, f"{adapter.name}, which would have it, is not imported")
