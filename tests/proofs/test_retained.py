"""On random heaps, the retained size is what really dies when the named cuts are removed."""

import gc
import random
import weakref

import pytest

import cyclecheck
from tests.support import UNTRACED, run_code


class Piece:
    """Its size is far above the few bytes of bookkeeping, so it is known by its payload."""

    def __init__(self, weight):
        self.payload = bytes(weight)


UNIT = 100_000
# A report shows only the names that are spelled in the code.
NAMES = "a b c d e f g h i j k l m n o p q r s t u v w x y z".split()  # noqa: SIM905
ROOT = Piece(0)


def build(rng):
    """Link pieces at random. Each reference is an attribute with a name of its own."""
    pieces = [Piece(UNIT * rng.randint(1, 5)) for _ in range(rng.randint(2, 14))]
    links = {}
    for number, target in enumerate([*pieces, *rng.choices(pieces, k=rng.randint(0, 12))]):
        source = rng.choice([ROOT, *pieces[:number]])
        setattr(source, NAMES[number], target)
        links[f"Piece.{NAMES[number]}"] = weakref.ref(source)
    return {weakref.ref(piece): len(piece.payload) for piece in pieces}, links


def trial(seed):
    rng = random.Random(seed)
    weights, links = build(rng)
    suspect = rng.choice(list(weights))
    report = cyclecheck.why_alive(suspect)
    for finding in report.findings:
        assert suspect() is not None, (seed, "a cut was not needed", report)
        (cut,) = finding.cuts
        delattr(links[cut](), cut.removeprefix("Piece."))
        gc.collect()
    assert suspect() is None, (seed, "it is still alive", report)
    died = sum(weight for piece, weight in weights.items() if piece() is None)
    assert 0 <= sum(finding.bytes for finding in report.findings) - died < UNIT / 10, (seed, report)
    vars(ROOT).clear()
    gc.collect()


@pytest.mark.parametrize("trials", [15, pytest.param(100, marks=pytest.mark.slow)])
def test_what_is_reported_dies_with_the_cuts(trials):
    run_code(
        f"from {__name__} import trial\nfor seed in range({trials}): trial(seed)", env=UNTRACED
    )


@pytest.mark.slow
def test_sizes_are_within_five_percent_of_tracemallocs():
    run_code(
        """
        import tracemalloc, cyclecheck
        class Order:
            def __init__(self, number):
                self.name, self.lines, self.total = f"order {number}", [number + 0.5] * 3, None
                self.notes = {"paid": number + 1000, "raw": bytes(number % 200)}
        tracemalloc.start()
        ORDERS = [[Order(number) for number in range(20_000)]]
        traced = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        (finding,) = cyclecheck.why_alive(ORDERS[0]).findings
        assert abs(finding.bytes / traced - 1) < 0.05, (finding.bytes, traced)
    """,
        env=UNTRACED,
    )
