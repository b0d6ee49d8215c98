"""assert_no_leak: call a function many times and watch the process and its devices."""

import contextlib
import math
import sys
import time
import tracemalloc
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from cyclecheck._checks import options
from cyclecheck._checks.diagnosis import diagnose
from cyclecheck._checks.forms import require_plain_function
from cyclecheck._checks.options import OutputDir
from cyclecheck._checks.run import Run, failure, origin_of, warn
from cyclecheck._model.findings import Result
from cyclecheck._model.text import size
from cyclecheck._probe import adapters
from cyclecheck._probe.allocators import devices, native
from cyclecheck._probe.allocators.blocks import LARGEST_BLOCK
from cyclecheck._probe.allocators.process import resident
from cyclecheck._probe.collecting import collect_fully
from cyclecheck._probe.interpreter import FREE_THREADED
from cyclecheck._probe.tracing import tracing
from cyclecheck._render import text

TIME_CAP = 60.0  # seconds

_DIAGNOSIS = 0.1  # the part of the cap that is kept for finding the holder
_REFERENCE_CALLS = 100_000  # TensorFlow's default, which turns the threshold into a rate
_LEAST_CALLS = 1_000  # before passing early, unless that takes longer than _PATIENCE
_LEAST_TIME = 1.0  # a fast function gets this long to show a leak that comes in rare lumps
_PATIENCE = 10.0
_QUIET = 2.0  # seconds before progress is shown


class _Usage(NamedTuple):
    resident: int
    heap: int
    blocks: int
    traced: int
    devices: Counter[str]

    @classmethod
    def take(cls) -> "_Usage":
        collect_fully()
        on_devices = devices.allocated()
        native.trim()
        traces = tracemalloc.get_tracemalloc_memory()
        return cls(
            resident() - traces,
            (native.heap_in_use() or 0) - traces,
            sys.getallocatedblocks(),
            tracemalloc.get_traced_memory()[0],
            on_devices,
        )

    def since(self, earlier: "_Usage") -> int:
        """Resident memory misses untouched pages; the C heap misses Python's small objects."""
        return max(
            self.resident - earlier.resident,
            self.heap - earlier.heap,
            self.traced - earlier.traced,
            *(self.devices - earlier.devices).values(),
        )


@dataclass
class _Loop:
    f: Callable[[], object]
    limit: float
    deadline: float = math.inf

    def __post_init__(self) -> None:
        self.calls = [0]
        self.growth = [0]
        self.busy = 0.0  # seconds spent in `f`
        self.started = time.monotonic()
        self._next_word = self.started + _QUIET if sys.stderr and sys.stderr.isatty() else math.inf
        self._spoke = False
        self.first = self.last = _Usage.take()

    def round(self, calls: int, traced: bool = False) -> tuple[int, int, int]:
        """Return the calls made, the growth, and at most how much Python's small objects grew."""
        f, clock, done = self.f, time.monotonic, 0
        began = clock()
        with tracing(traced, frames=1):
            before = tracemalloc.get_traced_memory()[0]
            while done < calls:
                f()
                done += 1
                if (now := clock()) > self._next_word:
                    self._say(now, done)
                if now > self.deadline:
                    break
            self.busy += clock() - began
            if traced:
                collect_fully()
            exact = tracemalloc.get_traced_memory()[0] - before
        previous, self.last = self.last, _Usage.take()
        self.calls.append(self.calls[-1] + done)
        self.growth.append(self.last.since(self.first))
        small = exact if traced else (self.last.blocks - previous.blocks) * LARGEST_BLOCK
        return done, self.last.since(previous), small

    def _say(self, now: float, done: int) -> None:
        self._next_word, self._spoke = now + 0.5, True
        calls, seconds = self.calls[-1] + done, now - self.started
        line = f"{calls:,} calls in {seconds:.0f} s, {size(self.growth[-1])} so far"
        print(f"\rcyclecheck: {line}\x1b[K", end="", file=sys.stderr, flush=True)

    def close(self) -> None:
        if self._spoke:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)

    def fixed(self, calls: int) -> None:
        steps = min(calls, 4)
        for step in range(steps):
            self.round(calls * (step + 1) // steps - calls * step // steps)

    def adaptive(self) -> bool:
        """Run growing rounds until the verdict is clear. Return False if time ran out first."""
        self.deadline = self.started + TIME_CAP * (1 - _DIAGNOSIS)
        calls, quiet, traced = 1, 0, False
        while time.monotonic() <= self.deadline:
            done, growth, small = self.round(calls, traced)
            if self.growth[-1] > self.limit:
                return True
            # New small objects can fill memory that is already resident, so they count too. If
            # the rough bound on them is all that stands in the way, the next round measures them.
            allowed = done * self.limit / _REFERENCE_CALLS
            quiet = quiet + 1 if growth <= allowed and small <= allowed else 0
            traced = growth <= allowed and (traced or small > allowed)
            enough = self.calls[-1] >= (
                _LEAST_CALLS if self.busy > _LEAST_TIME else _REFERENCE_CALLS
            )
            if quiet >= 2 and (enough or self.busy > _PATIENCE):
                return True
            calls *= 2 if calls >= 256 and self.busy > 0.1 else 4
            if growth > allowed:  # go no further past the threshold than it takes to be sure
                left = 1.2 * (self.limit - self.growth[-1]) * done / growth
                calls = min(calls, max(math.ceil(left), done // 4, 1))
        return False


def assert_no_leak(
    f: Callable[[], object],
    num_iters: int | None = None,
    increase_threshold_absolute_mb: float = 25,
    *,
    output_dir: OutputDir = None,
) -> None:
    """Raise :class:`LeakError` if calling `f` over and over makes the process or a device grow.

    The first call is a warm-up. After a failure `f` is called some more, to find the holder and
    the line. With TensorFlow imported, `f` runs eagerly.

    Args:
        f: A function without arguments.
        num_iters: How often to call it. None runs growing rounds: it passes once growth stays
            under the threshold per 100,000 calls, fails once the total is over the threshold, and
            after 60 seconds warns that the result is inconclusive.
        increase_threshold_absolute_mb: The growth to allow, in MiB.
        output_dir: As in :func:`assert_no_garbage_created`.
    """
    __tracebackhide__ = True
    require_plain_function(f, "assert_no_leak")
    calls = None if num_iters is None else options.number("num_iters", num_iters, 1)
    limit = _limit(increase_threshold_absolute_mb)
    common = options.common(output_dir=output_dir)
    run = Run(origin_of(f), f)
    tensorflow = adapters.TENSORFLOW
    with tensorflow.eager_mode() if tensorflow.is_imported() else contextlib.nullcontext():
        if calls != 1:
            f()
        # Without the GIL no Python object is on the C heap, and their allocator cannot be trimmed,
        # so a leak could fill what is already resident. Only tracing sees that.
        with tracing(FREE_THREADED, frames=1), contextlib.closing(_Loop(f, limit)) as loop:
            if calls is None:
                decided, increase = loop.adaptive(), loop.growth[-1]
            else:
                loop.fixed(max(calls - 1, 1))
                # The warm-up is taken to have leaked as much as any other call.
                decided, increase = True, loop.growth[-1] * calls // loop.calls[-1]
        if decided and increase <= limit:
            return
        left = TIME_CAP if calls else loop.started + TIME_CAP - time.monotonic()
        seconds = max(left, TIME_CAP * _DIAGNOSIS / 2)
        on_devices = loop.last.devices - loop.first.devices
        result = diagnose(f, run, common, loop.calls, loop.growth, loop.busy, seconds, on_devices)
    made = calls or loop.calls[-1]
    story = f"{size(increase)} in {made:,} calls, against a threshold of {size(limit)}"
    if decided:
        raise failure(
            _told(result, f"Increase is too high: {story}."), output_dir, run.origin.qualname
        )
    note = f"The result is inconclusive after {TIME_CAP:g} s: {story}. Pass num_iters to decide."
    warn(text.render(_told(result, note)).partition("\n")[2])


def _told(result: Result, note: str) -> Result:
    return replace(result, notes=(note, *result.notes))


def _limit(megabytes: object) -> float:
    name = "increase_threshold_absolute_mb"
    if isinstance(megabytes, bool) or not isinstance(megabytes, (int, float)):
        raise options.wrong_type(name, "a number", megabytes)
    if not 0 <= megabytes < math.inf:
        raise ValueError(f"{name} must be finite and not negative, not {megabytes}")
    return megabytes * 2**20
