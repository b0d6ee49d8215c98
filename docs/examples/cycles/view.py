import functools


class View:
    def __init__(self, graph):
        self._graph = graph


class Graph:
    @functools.cached_property
    def cached_edges(self):
        return View(self)

    @property
    def edges(self):
        return View(self)


def faulty():
    return Graph().cached_edges


def fixed():
    return Graph().edges
