"""The check for objects that accumulate from run to run."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, overload

from cyclecheck import _frameworks
from cyclecheck._capture.tracing import tracing
from cyclecheck._checks.growth import explain_growth, types_text
from cyclecheck._collector.census import subclasses
from cyclecheck._collector.ledger import Ledger
from cyclecheck._harness import options
from cyclecheck._harness.forms import Decorator, F, apply
from cyclecheck._harness.options import Common, Ignore, OutputDir
from cyclecheck._harness.run import Check, Run, Script
from cyclecheck._runtime.introspect import dotted_name, is_a

NAME = "assert_no_new_objects"


def object_check(
    common: Common,
    *,
    types: Iterable[type] | type | None = None,
    warmup: int = 2,
    runs: int = 3,
    after_each: Callable[[Run], None] | None = None,
) -> Check:
    warmups, measured = options.number("warmup", warmup), options.number("runs", runs, 1)
    classes = None if types is None else _classes(types)

    def once(run: Run, last: bool = False) -> Script:
        yield
        if not last:
            run.returned.clear()
        if after_each is not None:
            after_each(run)
        _frameworks.clear_caches()

    def script(run: Run) -> Script:
        ledger = Ledger()
        with tracing(common.trace):
            for _ in range(warmups):
                yield from once(run)
            ledger.record()
            for number in range(1, measured + 1):
                yield from once(run, last=number == measured)
                ledger.record(mark=number == measured - 1)
            run.doubts += ledger.doubts()
            wanted = (
                None if classes is None else set(map(dotted_name, subclasses(classes).values()))
            )
            grown = {
                name: sum(steps)
                for name, steps in ledger.changes().items()
                if min(steps) > 0 and (wanted is None or name in wanted)
            }
            if not grown:
                return
            result = explain_growth(
                dict.fromkeys(grown, measured),
                ledger.first_marks,
                common.rules(run.origin),
                run.caller_state(),
                earlier=ledger.later_marks if measured > 1 else None,
            )
        note = f"The following objects were newly created in {measured:,} runs: {types_text(grown)}"
        run.failed = bool(result.findings)
        run.result = replace(result, notes=(note,) * run.failed)

    return Check(NAME, script, common, "runs")


def _classes(types: object) -> list[type]:
    entries = options.several("types", types)
    for entry in entries:
        if not is_a(entry, type):
            raise options.wrong_type("each entry of types", "a class", entry)
    if not entries:
        raise ValueError("types is empty, so nothing could fail; pass None for all types")
    return list(entries)  # type: ignore[arg-type]


@overload
def assert_no_new_objects(
    func: F,
    *,
    types: Iterable[type] | type | None = ...,
    warmup: int = ...,
    runs: int = ...,
    ignore: Ignore = ...,
    strict: bool = ...,
    trace: bool = ...,
    output_dir: OutputDir = ...,
) -> F: ...
@overload
def assert_no_new_objects(
    func: None = None,
    *,
    types: Iterable[type] | type | None = ...,
    warmup: int = ...,
    runs: int = ...,
    ignore: Ignore = ...,
    strict: bool = ...,
    trace: bool = ...,
    output_dir: OutputDir = ...,
) -> Decorator: ...
def assert_no_new_objects(
    func: Any = None,
    *,
    types: Iterable[type] | type | None = None,
    warmup: int = 2,
    runs: int = 3,
    ignore: Ignore = (),
    strict: bool = False,
    trace: bool = False,
    output_dir: OutputDir = None,
) -> Any:
    """Raise :class:`LeakError` if objects of some type become more with every run.

    A decorator only, since it runs the code several times. The options not listed here are those
    of :func:`assert_no_garbage_created`.

    Args:
        types: Count only instances of these classes and their subclasses.
        warmup: Runs before the first count.
        runs: Counted runs.
    """
    common = options.common(ignore, strict, trace, output_dir)
    return apply(func, object_check(common, types=types, warmup=warmup, runs=runs))
