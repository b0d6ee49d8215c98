"""CuPy. It runs only with a GPU, so tests/gpu has all of its tests."""

import gc
import sys
from typing import Any

from cyclecheck._model.frameworks import TensorInfo
from cyclecheck._probe.adapters.adapter import Adapter, no_device, shape_text
from cyclecheck._probe.introspect import is_a


class CuPy(Adapter):
    name = "cupy"
    ready = "asnumpy"
    tracked = False

    def tensor_types(self) -> tuple[type, ...]:
        return (self.module.ndarray,)

    def read(self, tensor: Any) -> TensorInfo:
        shape, dtype = self.attribute(tensor, "shape"), self.attribute(tensor, "dtype")
        memory = self.attribute(tensor, "data").mem  # the whole allocation, also behind a view
        storage = (memory.ptr, memory.size)
        return TensorInfo(shape_text(shape), dtype.name, f"cuda:{memory.device_id}", (storage,))

    def unreported_references(self, obj: Any) -> list[tuple[str, object]]:
        base = self.attribute(obj, "base")
        reported = base is None or id(base) in map(id, gc.get_referents(obj))
        return [] if reported else [(".base", base)]

    def allocated(self) -> dict[str, int]:
        """Read the current device alone: switching to another one would start it."""
        driver = sys.modules.get("cupy_backends.cuda.api.driver")
        if driver is None:  # CuPy loads it when it is first needed
            return {}
        try:
            driver.ctxGetCurrent()
        except RuntimeError:  # CUDA has not been started, or there is no driver
            return {}
        cupy = self.module
        return {f"cuda:{cupy.cuda.get_device_id()}": cupy.get_default_memory_pool().used_bytes()}

    def owns_device(self, device: object) -> bool:
        return is_a(device, self.module.cuda.Device)

    def memory_info(self, device: Any) -> tuple[int, int | None]:
        cuda = self.module.cuda
        try:
            found = device if self.owns_device(device) else cuda.Device(_index(device))
            with found:
                return self.module.get_default_memory_pool().used_bytes(), None
        except (RuntimeError, ValueError):
            raise no_device(device, "CuPy has no such device") from None


def _index(name: str) -> int:
    kind, _, index = name.rpartition("device:")[2].strip("/").partition(":")
    if kind.lower() not in ("cuda", "gpu"):
        raise ValueError(name)
    return int(index or 0)
