"""Tell which field of an extension object a C getter returns, without calling the getter.

Cython gives a `cdef public` or `cdef readonly` field the same kind of descriptor as a property,
and nothing that Python can see tells the two apart. A property may compute, cache or call back
into Python, so no getter may be tried. Instead we read its machine code: a getter that only loads
one field, counts a reference and returns has that field's offset in its first few instructions.

Nothing is run, so a getter that is not recognised costs a name and no more. Only x86-64 with the
System V calling convention is read; elsewhere such fields stay `.<internal>`. So they do on
free-threaded builds, where Cython's getters take a lock. Guarded by tests/heap/test_references.py.
"""

import ctypes
import os
import re
from types import GetSetDescriptorType

_WORD = ctypes.sizeof(ctypes.c_void_p)
READS_GETTERS = os.name == "posix" and os.uname().machine in ("x86_64", "amd64") and _WORD == 8

_LONGEST = 96
_Code = ctypes.c_char * _LONGEST
_AT = rb"[\x00-\x03\x06\x07\x08-\x0b\x10-\x13\x18-\x1b\x28-\x2b\x2e\x2f\x38-\x3b\x3e\x3f]"  # [reg]
# The object is in rdi. The pattern reads no further than the instruction that it is matching.
_INSTRUCTION = re.compile(
    rb"(?P<ret>\xf3?\xc3)"
    rb"|\x48\x8b[\x47\x4f\x57\x5f\x6f\x77](?P<near>[\x10-\x7f])"  # mov reg, [rdi + offset]
    rb"|\x48\x8b[\x87\x8f\x97\x9f\xaf\xb7](?P<far>..\x00\x00)"
    rb"|\xf3\x0f\x1e\xfa|\x41?[\x50-\x5f]"  # endbr64, push, pop
    rb"|[\x72-\x79].|\x48?[\x85\x89\x8b][\xc0-\xff]"  # a short branch; test or mov of registers
    rb"|\x48?\x83[\xc0-\xff].|\x81[\xf8-\xff]....|\x3d....|\xff[\xc0-\xc7]|\x8d[\x40-\x57]\x01"
    rb"|\x48?(?:[\x39\x89\x8b\xff]" + _AT + rb"|\x83" + _AT + rb".)",  # on a reference count
    re.DOTALL,
)


def field_offset(getter: GetSetDescriptorType) -> int | None:
    """Return the offset of the field that `getter` returns, or None if it may do more than that."""
    if not READS_GETTERS:
        return None
    # The descriptor ends with a pointer to its PyGetSetDef, whose second word is the function.
    definition = _word(id(getter) + GetSetDescriptorType.__basicsize__ - _WORD)
    function = _word(definition + _WORD)
    if not function:
        return None
    code, position = _Code.from_address(function), 0
    offsets: set[int] = set()
    while (step := _INSTRUCTION.match(code, position)) is not None:
        if step["ret"]:
            return offsets.pop() if len(offsets) == 1 else None
        if offset := step["near"] or step["far"]:
            offsets.add(int.from_bytes(offset, "little"))
        position = step.end()
    return None


def field_address(obj: object, offset: int) -> int:
    """Return the id of what the field at `offset`, which must lie inside `obj`, refers to."""
    return _word(id(obj) + offset)


def _word(address: int) -> int:
    return ctypes.c_size_t.from_address(address).value
