"""The Reading, and the algorithms on its graph: paths, dominators, components and places."""
