import weakref


class Tree:
    def __init__(self, parent=None):
        self.parent = parent
        self.children = []


def faulty():
    root = Tree()
    root.children.append(Tree(root))


def fixed():
    root = Tree()
    root.children.append(Tree(weakref.proxy(root)))
