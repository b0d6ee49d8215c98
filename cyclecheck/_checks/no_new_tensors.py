"""The check for leaked tensors."""

from collections import Counter
from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from typing import Any, overload

from cyclecheck import _frameworks
from cyclecheck._capture.holders import Holders
from cyclecheck._capture.ownership import with_payload
from cyclecheck._capture.tracing import tracing
from cyclecheck._checks.survivors import investigate, leak_result, narrow
from cyclecheck._collector.block import Block
from cyclecheck._collector.census import collect_fully
from cyclecheck._collector.observer import Observer
from cyclecheck._collector.tensors import Handle, NewTensors, alive
from cyclecheck._explain.rules import FIRST_IMPORT
from cyclecheck._harness import options
from cyclecheck._harness.forms import Decorator, F, apply
from cyclecheck._harness.options import Common, Ignore, OutputDir
from cyclecheck._harness.run import Check, Run, Script, isolation
from cyclecheck._model.findings import Result

NAME = "assert_no_new_tensors"

_Kind = tuple[int, str]


def tensor_check(
    common: Common,
    *,
    frameworks: Iterable[str] | str | None = None,
    isolate: bool = True,
    warmup: int = 0,
) -> Check:
    names = _framework_names(frameworks)
    options.flag("isolate", isolate)
    warmups = options.number("warmup", warmup)

    def observe(run: Run) -> Generator[None, None, tuple[list[Handle], list[Handle]]]:
        with closing(Observer(None, shares_threads=run.shares_threads)) as watch:
            tensors = NewTensors(names, watch)
            watch.on_import = tensors.on_import
            watch.start()
            with isolation(isolate):
                yield
            survivors = tensors.survivors()
        run.doubts += watch.doubts
        run.young = tensors.young
        return survivors

    def script(run: Run) -> Script:
        earlier: list[tuple[Handle, _Kind]] = []
        for _ in range(warmups - 1):
            with isolation(isolate):
                yield
        if warmups:
            left, _ = yield from observe(run)
            run.returned.clear()
            _settle(left, names)
            earlier = [(each, _kind(each())) for each in left if each() is not None]
        block = run.frame and Block(run.frame)
        with tracing(common.trace):
            new, imported = yield from observe(run)
            if common.strict:
                new, imported = new + imported, []
            new = _not_let_go(new, run, block)
            if not _kinds(alive(new)) <= _replaced(earlier):
                _settle(new, names)
                if not _kinds(alive(new)) <= _replaced(earlier):
                    run.result = _explain(new, earlier, run, block, common)
        if count := len(alive(imported)):
            aside = {**run.result.set_aside, FIRST_IMPORT: count}
            run.result = Result(run.result.findings, aside, run.result.notes)
        run.failed = bool(run.result.findings)

    return Check(NAME, script, common, "warmup" if warmups else "")


def _framework_names(frameworks: object) -> tuple[str, ...]:
    known = tuple(_frameworks.ADAPTERS)
    names = known if frameworks is None else options.several("frameworks", frameworks)
    for name in names or [None]:
        if not isinstance(name, str) or name not in known:
            problem = f"unknown framework {name!r}" if names else "frameworks is empty"
            raise ValueError(f"{problem}; the known ones are {', '.join(known)}")
    return tuple(map(str, names))


def _settle(handles: Sequence[Handle], names: Sequence[str]) -> None:
    """Free the tensors that only a cache or a cycle holds. A clean run never pays for this."""
    if alive(handles):
        _frameworks.clear_caches(names)
    if alive(handles):
        collect_fully()


def _not_let_go(handles: list[Handle], run: Run, block: Block | None) -> list[Handle]:
    """Leave out what only the result or the block's own variables hold."""
    if not handles:
        return handles
    values = list(block.variables(None).values()) if block else []
    let_go = set(map(id, with_payload([run.returned, values], map(id, values))))
    return [each for each in handles if id(each()) not in let_go]


def _kind(tensor: object) -> _Kind:
    ((adapter, _), *_) = _frameworks.tensors([tensor])
    return id(type(tensor)), str(adapter.describe(tensor))


def _kinds(tensors: Iterable[object]) -> Counter[_Kind]:
    return Counter(map(_kind, tensors))


def _replaced(earlier: list[tuple[Handle, _Kind]]) -> Counter[_Kind]:
    """Count what the warm-up left and the checked run freed, such as last step's gradients."""
    return Counter(kind for each, kind in earlier if each() is None)


def _explain(
    new: list[Handle],
    earlier: list[tuple[Handle, _Kind]],
    run: Run,
    block: Block | None,
    common: Common,
) -> Result:
    rules, caller_state = common.rules(run.origin), run.caller_state()
    caller_state.let_go = set(block.variables(None)) if block else ()
    fresh = set(map(id, alive(new)))
    holders = investigate(alive([*new, *(each for each, _ in earlier)]), caller_state, rules)
    _drop_replacements(holders, fresh, _replaced(earlier))
    return leak_result(
        holders, rules, ["Tensors not deallocated after test:"] * bool(holders.groups)
    )


def _drop_replacements(holders: Holders, fresh: set[int], replaced: Counter[_Kind]) -> None:
    """A holder that still has the warm-up's tensors is the last to be excused."""
    kept = []
    for group in sorted(holders.groups, key=lambda group: not fresh.issuperset(group.members)):
        members = [key for key in group.members if key in fresh]
        kinds = _kinds(holders.objects[key] for key in members)
        if kinds <= replaced:
            replaced -= kinds
        elif narrow(group, members):
            kept.append(group)
    holders.groups = kept


@overload
def assert_no_new_tensors(
    func: F,
    *,
    frameworks: Iterable[str] | None = ...,
    isolate: bool = ...,
    warmup: int = ...,
    ignore: Ignore = ...,
    strict: bool = ...,
    trace: bool = ...,
    output_dir: OutputDir = ...,
) -> F: ...
@overload
def assert_no_new_tensors(
    func: None = None,
    *,
    frameworks: Iterable[str] | None = ...,
    isolate: bool = ...,
    warmup: int = ...,
    ignore: Ignore = ...,
    strict: bool = ...,
    trace: bool = ...,
    output_dir: OutputDir = ...,
) -> Decorator: ...
def assert_no_new_tensors(
    func: Any = None,
    *,
    frameworks: Iterable[str] | None = None,
    isolate: bool = True,
    warmup: int = 0,
    ignore: Ignore = (),
    strict: bool = False,
    trace: bool = False,
    output_dir: OutputDir = None,
) -> Any:
    """Raise :class:`LeakError` if tensors that the code made outlive it.

    It has the forms of :func:`assert_no_garbage_created`, and the options not listed here.

    Args:
        frameworks: Out of ``"tensorflow"``, ``"torch"``, ``"jax"`` and ``"numpy"``. None means
            all that are imported.
        warmup: Unchecked runs before the checked one. A tensor that takes the place of a like one
            from the last of them is no leak.
    """
    common = options.common(ignore, strict, trace, output_dir)
    return apply(func, tensor_check(common, frameworks=frameworks, isolate=isolate, warmup=warmup))
