"""Judge a figure that was read at uneven times: does it keep growing, and how fast?"""

from collections.abc import Sequence
from itertools import accumulate, pairwise

LEAST_READINGS = 4

_LATE = 0.6  # what follows this part of a run shows whether growth goes on


def _late(times: Sequence[float]) -> int:
    """Return the reading with which the late part of a run starts."""
    start = times[0] + _LATE * (times[-1] - times[0])
    return min(next(n for n, time in enumerate(times) if time >= start), len(times) - 2)


def late_gain(times: Sequence[float], values: Sequence[int]) -> int:
    """Return how far the last value is above all that came before the late part."""
    return values[-1] - max(values[: _late(times) + 1])


def keeps_growing(times: Sequence[float], values: Sequence[int], enough: int) -> bool:
    """Say whether `values` rise again and again, and still did so late in the run.

    That rules out a start-up, a cache that is full, a buffer that is emptied now and then, and one
    jump. A late gain of `enough` counts however much was gained before.
    """
    if len(values) < LEAST_READINGS:
        return False
    highs = list(accumulate(values, max))
    records = [after - before for before, after in pairwise(highs) if after > before]
    total = values[-1] - values[0]
    deepest_fall = max(high - value for high, value in zip(highs, values, strict=True))
    if len(records) < LEAST_READINGS - 1 or 2 * deepest_fall > total:
        return False
    least = max(min(enough, total // 20), 1)
    return late_gain(times, values) >= least and sum(records) - max(records) >= least


def rate(times: Sequence[float], values: Sequence[int]) -> float:
    """Return the late growth for each unit of time."""
    start = _late(times)
    return (values[-1] - values[start]) / max(times[-1] - times[start], 1e-9)


def spread_out(times: Sequence[float], wanted: int, latest: int) -> list[int]:
    """Choose readings to keep: the first, the `latest`, and `wanted` evenly spaced ones."""
    kept = list(range(len(times)))
    while len(kept) > 1 + wanted + latest:
        inner = range(1, len(kept) - latest)
        del kept[min(inner, key=lambda n: times[kept[n + 1]] - times[kept[n - 1]])]
    return kept
