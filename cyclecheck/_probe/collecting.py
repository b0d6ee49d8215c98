"""Collect garbage before a reading, and no more of it than it takes."""

import gc


def collect_fully() -> None:
    for _ in range(3):  # finalizers can leave new garbage
        if not gc.collect():
            break


def collect(generation: int) -> None:
    gc.collect(generation)
