"""Once a loop is known to grow, find the types, the holder and the line."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from cyclecheck._capture.tracing import traced_lines, tracing
from cyclecheck._checks.growth import NATIVE_FIX, as_growth, explain_growth, types_text, unheld
from cyclecheck._checks.survivors import investigate, leak_result
from cyclecheck._collector.census import collect_fully, take_census
from cyclecheck._collector.ledger import Ledger
from cyclecheck._harness.options import Common
from cyclecheck._harness.run import Run
from cyclecheck._model.findings import Result
from cyclecheck._model.text import counted, size

_MOST_CALLS = 2000
_MOST_BYTES = 20_000_000
_MOST_SECONDS = 1.0


def diagnose(
    f: Callable[[], object],
    run: Run,
    common: Common,
    calls: Sequence[int],
    growth: Sequence[int],
    seconds: float,
) -> Result:
    """`growth` is the total after each number of `calls`, which took `seconds` in all."""
    rules = replace(common, strict=True).rules(run.origin)
    rate = max(growth[-1] / calls[-1], 0)
    affordable = min(_MOST_BYTES / max(rate, 1), _MOST_SECONDS * calls[-1] / max(seconds, 1e-9))
    extra = int(max(min(_MOST_CALLS, affordable, calls[-1]), 3))
    ledger = Ledger()
    ledger.record()
    lines = _allocations(f, extra)
    ledger.record()
    grown = {
        name: step for name, (step,) in ledger.changes().items() if step >= max(extra // 100, 3)
    }
    result = Result()
    if grown:
        needed = {name: (step + 1) // 2 for name, step in grown.items()}
        result = explain_growth(needed, ledger.first_marks, rules, run.caller_state())
    in_python = sum(lines.values()) >= 0.2 * rate * extra
    if in_python and not grown:  # no new objects, so an old one is getting larger
        swollen = take_census().larger_than(max(growth[-1] // 4, 100_000))
        result = leak_result(investigate(swollen, run.caller_state(), rules), rules)
    facts = [("Rate", f"{size(rate)} a call")]
    if grown:
        facts.append(("Types", f"{types_text(grown)} in {counted(extra, 'more call')}"))
    if lines and (grown or in_python):
        line = max(lines, key=lines.__getitem__)
        facts.append(("Line", f"{line} keeps {size(lines[line] / extra)} a call"))
    findings = list(result.findings)
    if not in_python and sum(finding.bytes for finding in findings) < 0.2 * rate * extra:
        if findings:
            facts.append(("Native", "most of the growth is native memory, which these may hold."))
        else:
            findings = [unheld("native heap", rules, fix=NATIVE_FIX)]
    findings = findings or [unheld("Python heap", rules)]
    findings[0] = replace(
        as_growth(findings[0], growth, "bytes", calls, facts),
        bytes=max(growth[-1], findings[0].bytes),
    )
    return replace(result, findings=tuple(findings))


def _allocations(f: Callable[[], object], calls: int) -> dict[str, int]:
    """Return the bytes by which each line's allocations grow over some calls."""
    with tracing():
        f()  # a block that is resized shows up whole the first time
        before = traced_lines()
        for _ in range(calls - 1):
            f()
        collect_fully()
        after = traced_lines()
    scale = calls / (calls - 1)
    grown = {line: int((held - before.get(line, 0)) * scale) for line, held in after.items()}
    return {line: amount for line, amount in grown.items() if amount > 0}
