import functools


def make_class(size):
    class Buffer:
        limit = size

    return Buffer


cached_class = functools.cache(make_class)


def faulty():
    make_class(8)()


def fixed():
    cached_class(8)()
