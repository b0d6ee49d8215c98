"""Random object graphs, and the means to walk and cut them without cyclecheck's help."""

import re
import types

from hypothesis import strategies as st


class Tag:
    """Each node holds one. A weak reference to it tells whether the node was freed."""


class Plain:
    def method(self):
        pass


class Slotted:
    __slots__ = ("a", "b", "tag")
    method = Plain.method


class Final(Plain):
    def __del__(self):
        self.a = self.b = None


def closure(tag):
    a = b = None
    return lambda: (a, b, tag)


def pause(tag):
    a = b = None
    while True:
        name, value = yield
        a, b = (value, b) if name == "a" else (a, value)
        del value


def fail(tag, box):
    try:
        raise LookupError
    except LookupError as error:
        yield error


def make(kind, tag):
    if kind in (Plain, Slotted, Final):
        node = kind()
        node.tag = tag
    elif kind is list:
        node = [None, None, tag]
    elif kind is dict:
        node = {"tag": tag}
    elif kind is fail:
        return [*fail(tag, [None, None])].pop()
    else:
        node = kind(tag)
        if kind is pause:
            next(node)
    return node


def box_of(error):
    return error.__traceback__.tb_frame.f_locals["box"]


def store(node, name, value):
    if isinstance(node, list):
        node["ab".index(name)] = value
    elif isinstance(node, dict):
        node[name] = value
    elif isinstance(node, types.FunctionType):
        node.__closure__["ab".index(name)].cell_contents = value
    elif isinstance(node, types.GeneratorType):
        node.send((name, value))
    elif isinstance(node, LookupError) and name == "b":
        box_of(node)[0] = value
    else:
        setattr(node, name, value)


@st.composite
def specs(draw):
    """(kinds, edges, the nodes to keep alive, another order in which to make them)."""
    kinds = st.sampled_from([Plain, Slotted, Final, list, dict, closure, pause, fail])
    nodes = draw(st.lists(kinds, min_size=1, max_size=7))
    index = st.integers(0, len(nodes) - 1)
    wrappers = st.sampled_from([None, None, "method", "tuple"])
    edges = draw(
        st.dictionaries(st.tuples(index, st.sampled_from("ab")), st.tuples(index, wrappers))
    )
    return nodes, edges, draw(st.sets(index, max_size=1)), draw(st.permutations(range(len(nodes))))


def build(kinds, edges, order):
    tags = [Tag() for _ in kinds]
    made = {number: make(kinds[number], tags[number]) for number in order}
    nodes = [made[number] for number in range(len(kinds))]
    for (source, name), (target, wrapper) in sorted(
        edges.items(), key=lambda e: order.index(e[0][0])
    ):
        value = nodes[target]
        if wrapper == "method" and hasattr(value, "method"):
            value = value.method
        store(nodes[source], name, (value,) if wrapper == "tuple" else value)
    try:
        return nodes, tags
    finally:  # an exception's frame leads back to this one, which must close no loop
        made = nodes = tags = value = None


def cut(nodes, name):
    """Remove a named reference from every node that has it."""
    if match := re.fullmatch(r"(list|dict)\[(.+)]", name):
        boxes = [box_of(n) for n in nodes if isinstance(n, LookupError) and n.__traceback__]
        slots = {"*": "ab", "0": "a", "1": "b"}.get(match[2], match[2].strip("'"))
        holders = [node for node in nodes + boxes if type(node).__name__ == match[1]]
    elif name == "local box in fail":
        for node in nodes:
            if isinstance(node, LookupError):
                node.__traceback__ = None  # a finished frame's variable cannot be assigned
        return
    elif match := re.fullmatch(r"(closure|local) ([ab]) in (closure|pause)", name):
        kind = types.FunctionType if match[1] == "closure" else types.GeneratorType
        slots, holders = match[2], [node for node in nodes if isinstance(node, kind)]
    else:
        owner, _, slots = name.partition(".")
        holders = [node for node in nodes if type(node).__name__ == owner]
        assert slots in ("a", "b"), name
    assert holders or match, name
    for holder in holders:
        for slot in slots:
            store(holder, slot, None)


def step(obj, name):
    """Return where a reference, as a report spells it, leads from `obj`."""
    try:
        if name == "[*]":
            return list(obj.values() if isinstance(obj, dict) else obj[:])
        if name == ".__traceback__":
            return [obj.__traceback__.tb_frame]
        if name.startswith("closure "):
            cells = zip(obj.__code__.co_freevars, obj.__closure__ or (), strict=True)
            return [cell.cell_contents for variable, cell in cells if variable == name[8:]]
        if name.startswith("local "):
            return [getattr(obj, "gi_frame", obj).f_locals[name[6:]]]
        return [eval(f"obj{name}", {"obj": obj})]
    except (AttributeError, LookupError, TypeError):
        return []


def closes(start, path):
    """Say whether following a reported loop from `start` comes back to it."""
    in_place = [edge.name for edge in path for _ in range(edge.repeat)]
    in_turn = [edge.name for edge in path] * path[0].repeat
    for names in (in_place, in_turn):
        here = [start]
        for name in names:
            here = [target for obj in here for target in step(obj, name)]
        if any(obj is start for obj in here):
            return True
    return False
