"""Growth by type and interval, as a table."""

from collections.abc import Mapping, Sequence

from cyclecheck._model.text import counted

_MAX_ROWS = 20
_MAX_COLUMNS = 12


def growth(
    types: Mapping[str, Sequence[int]], others: Mapping[str, Sequence[int]], intervals: int
) -> str:
    """Show the types that grew most, then `others`. Only the last intervals get a column."""
    ranked = sorted(types.items(), key=lambda pair: (-sum(pair[1]), pair[0]))
    if not ranked and not others:
        return f"Nothing grew in {counted(intervals, 'interval')}."
    first = max(intervals - _MAX_COLUMNS, 0)
    rows = [["Growth in interval", *map(str, range(first + 1, intervals + 1)), "total"]]
    for name, steps in [*ranked[:_MAX_ROWS], *others.items()]:
        rows.append(
            [name, *(f"{step:+,}" if step else "." for step in [*steps[first:], sum(steps)])]
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows
    ]
    if len(ranked) > _MAX_ROWS:
        lines.append(f"Left out: {counted(len(ranked) - _MAX_ROWS, 'type')} that grew less.")
    return "\n".join(lines)
