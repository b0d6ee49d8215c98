"""Find the line of a class's code that sets an attribute."""

import gc
import weakref
from types import CodeType, FunctionType

from cyclecheck._model.shapes import Assignment
from cyclecheck._model.source import Body, Store, Value, either
from cyclecheck._source.bytecode import body_of, is_generated, may_set, read, with_nested
from cyclecheck._probe.introspect import (
    class_module,
    class_name,
    code_location,
    function_module,
    instance_dict,
    mro,
    namespace,
)

_COPIERS = ("__setstate__", "__copy__", "__deepcopy__")  # these repeat what another line set up
_CACHING = ("cached", "lazy", "memoized", "reify")
_REMEMBERED = 5000  # classes
_NOWHERE = Assignment()


class _Methods:
    """The methods of one class by the names in them, without keeping the class alive."""

    def __init__(self, cls: type) -> None:
        self.cls = weakref.ref(cls)
        self.size = len(namespace(cls))
        self._holder = class_module(cls), class_name(cls)
        self._found: dict[str, Assignment | None] = {}
        self._generated: set[str] = set()  # fields that no written line sets
        # By each name that the code uses: the code, its module, and what it calls the instance.
        self._users: dict[str, list[tuple[weakref.ref[CodeType], str, str]]] = {}
        for key, member in list(namespace(cls).items()):
            if type(key) is not str or key in _COPIERS:
                continue
            self._add_cached(key, _cached_function(member))
            for function in _functions(member):
                self._add(function.__code__, function_module(function))

    def _add_cached(self, name: str, function: object) -> None:
        if type(function) is FunctionType:
            module = function_module(function)
            site = code_location(function.__code__, module)
            self._found[name] = Assignment(site, module, name, Value.CACHED, self._holder)

    def _add(self, method: CodeType, module: str) -> None:
        if is_generated(method):
            fields = method.co_varnames[1:] if method.co_name == "__init__" else ()
            self._generated.update(fields, method.co_names if fields else ())
            return
        for code in with_nested(method) if method.co_argcount else ():
            user = weakref.ref(code), module, method.co_varnames[0]
            for name in code.co_names:
                self._users.setdefault(name, []).append(user)

    def assignment(self, name: str) -> Assignment | None:
        if name in self._users and name not in self._found:
            stores = [
                (body, store)
                for reference, module, instance in self._users[name]
                if (code := reference()) is not None and may_set(code, name)
                for body in [body_of(code, module)]
                for store in read(body).attributes.get(name, ())
                if store.receiver == instance
            ]
            self._found[name] = self._join(stores) if stores else None
        found = self._found.get(name)
        return found or (Assignment(holder=self._holder) if name in self._generated else None)

    def _join(self, stores: list[tuple[Body, Store]]) -> Assignment:
        body, first = stores[0]
        alike = all(store.value is first.value for _, store in stores)
        site = either(body.at(store.line) for body, store in stores)
        value = first.value if alike else Value.UNKNOWN
        return Assignment(site, body.module, body.qualname, value, self._holder)


_classes: dict[int, _Methods] = {}


def attribute_assignment(cls: type, name: str) -> Assignment:
    """Return where `self.name` is given a value that is not a constant, nearest class first."""
    for base in mro(cls)[:-1]:
        methods = _classes.get(id(base))
        if methods is None or methods.cls() is not base or methods.size != len(namespace(base)):
            if len(_classes) > _REMEMBERED:
                _classes.clear()
            methods = _classes[id(base)] = _Methods(base)
        if found := methods.assignment(name):
            return found
    return _NOWHERE


def _cached_function(member: object) -> object:
    """Return the function of a cached_property, be it functools' or a library's own."""
    kind = type(member)
    if kind is FunctionType or not any(word in class_name(kind).lower() for word in _CACHING):
        return None
    held = [*dict.values(instance_dict(member)), *gc.get_referents(member)]
    return next((function for function in held if type(function) is FunctionType), None)


def _functions(member: object) -> list[FunctionType]:
    """Return the Python functions behind a method, a decorated method or a property."""
    pending = [member]
    if type(member) is property:
        pending = [member.fget, member.fset]
    functions: list[FunctionType] = []
    while pending and len(functions) < 8:
        candidate = pending.pop()
        if type(candidate) is FunctionType:
            functions.append(candidate)
            pending.append(dict.get(instance_dict(candidate), "__wrapped__"))
    return functions
