"""Read a .heapsnapshot by its own description of its fields, as DevTools does."""

import json
from dataclasses import dataclass, field
from typing import NamedTuple


@dataclass(eq=False)
class Node:
    type: str
    name: str
    id: int
    size: int
    edges: list = field(default_factory=list, repr=False)

    def __getitem__(self, name):
        """Return the one node that the edges of this name lead to."""
        (target,) = {edge.target for edge in self.edges if edge.name == name}
        return target

    def follow(self, *names):
        return self[names[0]].follow(*names[1:]) if names else self


class Edge(NamedTuple):
    type: str
    name: str | int
    target: Node


class Snapshot:
    def __init__(self, path):
        self.text = path.read_text("ascii")
        document = json.loads(self.text)
        header, self.strings = document["snapshot"], document["strings"]
        meta = header["meta"]
        nodes = rows(document["nodes"], meta["node_fields"])
        edges = rows(document["edges"], meta["edge_fields"])
        assert (len(nodes), len(edges)) == (header["node_count"], header["edge_count"])
        assert sum(row["edge_count"] for row in nodes) == len(edges)
        node_types, edge_types = meta["node_types"][0], meta["edge_types"][0]
        self.nodes = [
            Node(node_types[row["type"]], self.strings[row["name"]], row["id"], row["self_size"])
            for row in nodes
        ]
        sources = (
            node
            for node, row in zip(self.nodes, nodes, strict=True)
            for _ in range(row["edge_count"])
        )
        for source, row in zip(sources, edges, strict=True):
            kind, name = edge_types[row["type"]], row["name_or_index"]
            place, rest = divmod(row["to_node"], len(meta["node_fields"]))
            assert rest == 0
            name = name if kind == "element" else self.strings[name]
            source.edges.append(Edge(kind, name, self.nodes[place]))
        self.groups = {edge.target.name: edge.target for edge in self.nodes[0].edges}
        self.main = self.groups["(modules)"]["module __main__"]

    def named(self, name):
        return [node for node in self.nodes if node.name == name]


def rows(numbers, fields):
    starts = range(0, len(numbers), len(fields))
    return [dict(zip(fields, numbers[at : at + len(fields)], strict=True)) for at in starts]
