"""JAX. Its caches are set aside by a rule, since clearing them would recompile the user's code."""

import contextlib
from typing import Any

from cyclecheck._frameworks.adapter import Adapter, TensorInfo, no_device, no_statistics, shape_text
from cyclecheck._runtime.introspect import class_module, is_a


class Jax(Adapter):
    name = "jax"
    ready = "numpy"
    packages = ("jaxlib",)

    def tensor_types(self) -> tuple[type, ...]:
        return (self.module.Array,)

    def read(self, tensor: Any) -> TensorInfo:
        shape = shape_text(self.attribute(tensor, "shape"))
        dtype = str(self.attribute(tensor, "dtype"))
        if not class_module(type(tensor)).startswith("jaxlib"):  # it wraps or stands for an array
            return TensorInfo(shape, dtype)
        if tensor.is_deleted():
            return TensorInfo(shape, dtype, "no device (deleted)")
        devices = ", ".join(sorted(f"{d.platform}:{d.id}" for d in tensor.sharding.device_set))
        key = id(tensor)
        with contextlib.suppress(Exception):  # a sharded array has no single buffer
            key = tensor.unsafe_buffer_pointer()
        return TensorInfo(shape, dtype, devices, ((key, tensor.nbytes),))

    def owns_device(self, device: object) -> bool:
        return is_a(device, self.module.Device)

    def memory_info(self, device: Any) -> tuple[int, int]:
        found = device
        if not self.owns_device(device):
            platform, _, index = str(device).rpartition("device:")[2].strip("/").partition(":")
            try:
                found = self.module.local_devices(backend=platform.lower())[int(index or 0)]
            except (RuntimeError, IndexError, ValueError):
                raise no_device(device, "JAX has no such device") from None
        statistics = found.memory_stats() or {}
        if not {"bytes_in_use", "peak_bytes_in_use"} <= statistics.keys():
            raise no_statistics(device, "JAX keeps none for it")
        return statistics["bytes_in_use"], statistics["peak_bytes_in_use"]
