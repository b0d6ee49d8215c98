"""NumPy. The collector tracks no plain array, and an array tells it nothing of what it holds."""

import gc
from typing import Any

from cyclecheck._frameworks.adapter import Adapter, TensorInfo, shape_text
from cyclecheck._runtime.introspect import is_a


class NumPy(Adapter):
    name = "numpy"
    ready = "ndarray"
    tracked = False

    def tensor_types(self) -> tuple[type, ...]:
        return (self.module.ndarray,)

    def _field(self, array: object, name: str) -> Any:
        return getattr(self.module.ndarray, name).__get__(array)

    def read(self, tensor: Any) -> TensorInfo:
        whole = tensor
        while is_a(base := self._field(whole, "base"), self.module.ndarray):
            whole = base
        storage = (id(whole), self._field(whole, "nbytes"))
        if type(base) is memoryview:
            base = base.obj
        if type(base) is bytes or type(base) is bytearray:
            storage = (id(base), len(base))
        dtype = self._field(tensor, "dtype").name
        return TensorInfo(shape_text(self._field(tensor, "shape")), dtype, "cpu", (storage,))

    def is_opaque(self, obj: object) -> bool:
        return bool(self._field(obj, "dtype").hasobject)

    def unreported_references(self, obj: Any) -> list[tuple[str, object]]:
        base = self._field(obj, "base")
        if base is not None:
            return [(".base", base)]
        if not self.is_opaque(obj):
            return []
        index = "[{}]" if self._field(obj, "ndim") == 1 else ".flat[{}]"
        records = self._field(obj, "dtype").names is not None
        plain = self.module.ndarray.view(obj, self.module.ndarray)
        return [
            (index.format(number), target)
            for number, value in enumerate(plain.ravel().tolist())
            for target in (gc.get_referents(value) if records else [value])
        ]
