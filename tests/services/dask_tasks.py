import os

REPAIRED = bool(os.environ.get("REPAIRED"))
TILES = {}


def load(name):
    TILES[name] = os.urandom(100_000)
    if REPAIRED and len(TILES) > 5:
        del TILES[next(iter(TILES))]
    return len(TILES[name])
