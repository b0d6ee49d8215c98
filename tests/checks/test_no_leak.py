import ctypes
import functools
import io
import itertools
import re
import sys
import time

import pytest

from cyclecheck import assert_no_leak
from tests.support import Node, fails, slow

KEPT = []
BUFFER = bytearray()
libc = ctypes.CDLL(None)


@pytest.fixture(autouse=True)
def _forget():
    yield
    KEPT.clear()
    BUFFER.clear()


def leak_objects():
    KEPT.append(Node(data=bytes(1000)))


def leak_small_objects():
    KEPT.append([Node() for _ in range(12)])


def leak_bytes():
    KEPT.append(bytes(1000))


def grow_a_buffer():
    BUFFER.extend(bytes(1000))


@pytest.mark.parametrize(
    ("leak", "words"),
    [
        (leak_objects, ["tests.support.Node +", "KEPT["]),
        pytest.param(leak_small_objects, ["tests.support.Node +", "KEPT["], marks=pytest.mark.slow),
        pytest.param(leak_bytes, ["bytes +", "KEPT[", "Rate:  1."], marks=pytest.mark.slow),
        pytest.param(grow_a_buffer, ["test_no_leak.BUFFER"], marks=pytest.mark.slow),
    ],
)
def test_a_failure_has_the_rate_the_types_the_holder_and_the_line(leak, words):
    error = fails(assert_no_leak, leak, None, 5)
    line = f"test_no_leak.py:{leak.__code__.co_firstlineno + 1}"
    for expected in ["Increase is too high", " a call", line, *words]:
        assert expected in str(error)
    assert error.report.findings[0].kind == "growth"


def test_a_leak_is_stopped_soon_after_the_threshold():
    error = fails(assert_no_leak, lambda: KEPT.append(b"x" * 100_000), None, 10)
    calls = int(re.search(r"in (\d+) calls, against", str(error))[1])
    assert 90 < calls < 180


def test_a_native_leak():
    error = fails(assert_no_leak, lambda: libc.malloc(1000))
    assert "the growth is native" in str(error)


@pytest.mark.slow
def test_python_objects_that_hold_native_memory():
    error = fails(
        assert_no_leak, lambda: KEPT.append(Node(address=libc.malloc(100_000) and 1)), 400
    )
    assert "KEPT[" in str(error)
    assert "most of the growth is native" in str(error)


def test_a_clean_function_and_a_filling_cache_pass():
    keys = itertools.count()
    cached = functools.lru_cache(maxsize=1024)(lambda key: bytes(5000))
    assert_no_leak(lambda: [Node() for _ in range(3)])
    assert_no_leak(lambda: cached(next(keys)))
    assert cached.cache_info().currsize == 1024


@pytest.mark.slow
def test_a_leak_below_the_rate_passes():
    assert_no_leak(lambda: KEPT.append(object()))
    assert len(KEPT) >= 1000


@pytest.mark.parametrize("calls", [10, *slow(1, 2, 103)])
def test_num_iters(calls):
    assert_no_leak(lambda: KEPT.append(None), calls)
    assert len(KEPT) == calls
    error = fails(assert_no_leak, lambda: KEPT.append(b"x" * (12_000_000 // calls)), calls, 8)
    assert f"in {calls} calls" in str(error)


@pytest.fixture
def now(monkeypatch):
    """A clock that only the test moves."""
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    now = [0.0]
    return now


@pytest.mark.slow
def test_when_time_runs_out_it_warns_with_the_rate_and_the_holder(now):
    def slow():
        now[0] += 0.3
        KEPT.append(bytes(20_000))

    with pytest.warns(RuntimeWarning, match=r"(?s)inconclusive.*KEPT\[.*a call"):
        assert_no_leak(slow)


def test_the_time_cap_holds_while_it_diagnoses(now):
    """Each call takes 20 seconds on a clock of our own."""

    def leak():
        now[0] += 20
        KEPT.append(b"x" * 4_000_000)

    assert "would pass the time cap" in str(fails(assert_no_leak, leak, None, 5))
    assert now[0] - 20 <= 60  # the warm-up comes first


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize("stream", [Terminal, io.StringIO])
def test_progress_shows_on_a_terminal_only(stream, now, monkeypatch):
    def second():
        now[0] += 1

    monkeypatch.setattr(sys, "stderr", stream())
    assert_no_leak(second, 10)
    assert ("calls in" in sys.stderr.getvalue()) == (stream is Terminal)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((int, 0), ValueError, "num_iters must be at least 1"),
        ((int, 1.5), TypeError, "num_iters"),
        ((int, 1, -1), ValueError, "not negative"),
        ((int, 1, float("nan")), ValueError, "finite"),
        ((int, 1, "25"), TypeError, "must be a number"),
        ((None,), TypeError, "must be a function"),
    ],
)
def test_bad_input(arguments, error, message):
    with pytest.raises(error, match=message):
        assert_no_leak(*arguments)
