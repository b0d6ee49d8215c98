"""The baseline: a file of known findings. docs/formats.md has its schema."""

from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from cyclecheck._files import FormatError, dump_json, read_document, write_atomically
from cyclecheck._model import codec
from cyclecheck._model.findings import Finding

FORMAT = "cyclecheck-baseline"
VERSION = 1


@dataclass(frozen=True, slots=True)
class Entry:
    fingerprint: str
    kind: str
    owner: str
    cuts: tuple[str, ...]
    tests: tuple[str, ...]  # without parameters


@dataclass(frozen=True, slots=True)
class Baseline:
    entries: dict[str, Entry] = field(default_factory=dict)
    view: dict[str, list[str]] = field(default_factory=dict)  # the settings it was written under

    def updated(self, findings: Iterable[Finding], settled: Callable[[str], bool]) -> "Baseline":
        """Add `findings`. An entry stays until every test that showed it is `settled`."""
        entries = {}
        for key, entry in self.entries.items():
            waiting = tuple(test for test in entry.tests if not settled(test))
            if waiting or not entry.tests:
                entries[key] = replace(entry, tests=waiting)
        for finding in findings:
            key = finding.fingerprint
            tests = {*map(without_parameters, finding._tests)}
            tests.update(entries[key].tests if key in entries else ())
            entries[key] = Entry(
                key, finding.kind, finding.owner, finding.cuts, tuple(sorted(tests))
            )
        return replace(self, entries=entries)


def without_parameters(test: str) -> str:
    path, separator, name = test.partition("::")
    return path + separator + name.partition("[")[0]


def read(path: Path) -> Baseline:
    document = codec.Field(read_document(path, FORMAT, VERSION))
    codec.check_scheme(document)
    entries: dict[str, Entry] = {}
    for entry in document["findings"].each(_entry):
        if entries.setdefault(entry.fingerprint, entry) is not entry:
            raise FormatError(f"the fingerprint {entry.fingerprint} appears twice")
    view = document["settings"].mapping(lambda value: list(value.each(codec.Field.text)))
    return Baseline(entries, view)


def _entry(entry: codec.Field) -> Entry:
    cuts, tests = (entry[key].each(codec.Field.text) for key in ("cuts", "tests"))
    return Entry(
        entry["fingerprint"].fingerprint(), entry["kind"].kind(), entry["owner"].text(), cuts, tests
    )


def write(baseline: Baseline, path: Path) -> None:
    document = {
        "format": FORMAT,
        "version": VERSION,
        "fingerprint_scheme": 1,
        "settings": baseline.view,
        "findings": [asdict(baseline.entries[key]) for key in sorted(baseline.entries)],
    }
    write_atomically(path, dump_json(document))
