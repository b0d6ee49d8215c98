"""Gather the findings of a whole run from the test reports, and present them."""

from collections import Counter
from collections.abc import Callable, Set
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pytest

from cyclecheck._files import FormatError
from cyclecheck._model import codec
from cyclecheck._model.findings import Result, merge_results
from cyclecheck._model.rules import BASELINE
from cyclecheck._model.text import counted
from cyclecheck._pytest import baseline
from cyclecheck._pytest.checked_tests import CheckedTests
from cyclecheck._pytest.flags import REPORT_KEY
from cyclecheck._pytest.settings import Settings
from cyclecheck._render import folder, formats, text

MAX_LINES = 80  # This includes pytest's heading.

_MAX_UNMERGED_RESULTS = 500
_MAX_GONE_SHOWN = 6


def split_known(result: Result, known: Set[str]) -> Result:
    """Set aside what the baseline has. The garbage check has done so for its own cycles."""
    new = tuple(f for f in result.findings if known.isdisjoint((f.fingerprint, *f._former)))
    if len(new) == len(result.findings):
        return result
    count = sum(f.count for f in result.findings) - sum(f.count for f in new)
    set_aside = {**result.set_aside, BASELINE: result.set_aside.get(BASELINE, 0) + count}
    return replace(result, findings=new, set_aside=set_aside)


class Summary:
    """On an xdist worker it only passes word between the auditor and the controller."""

    def __init__(self, config: pytest.Config, settings: Settings) -> None:
        self._config, self._settings = config, settings
        self._worker: dict[str, Any] | None = getattr(config, "workerinput", None)
        if self._worker is None:
            self.baseline = _read_baseline(settings)
        else:  # A controller that got no flag sends no baseline.
            sent = self._worker.get(REPORT_KEY)
            self.baseline = baseline.decode(sent) if sent else baseline.Baseline()
        self.partial = False  # Tests were deselected, or could not be collected.
        # The last report's data is kept with its result, which then needs no decoding.
        self.latest: tuple[object, Result] = None, Result()
        self._refusal = ""
        self._results: list[Result] = []
        self._growth: list[Result] = []  # one for each process
        self._tests = CheckedTests(config.rootpath)
        self._checked = 0
        self._unchecked: Counter[str] = Counter()
        self._lines: list[str] = []

    def refuse(self, reason: str) -> None:
        self._refusal = reason
        if self._worker is None:  # xdist would take a worker that raises for crashed.
            raise pytest.UsageError(reason)

    def add_growth(self, result: Result) -> None:
        self._growth.append(result)

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput[REPORT_KEY] = baseline.encode(self.baseline)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        output = getattr(node, "workeroutput", {})  # A worker that crashed has none.
        narrowed, refusal, growth = output.get(REPORT_KEY, (True, "", []))
        self._growth += map(codec.decode, growth)
        self.partial |= narrowed
        self._refusal = self._refusal or refusal

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        self.partial |= report.failed

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if self._worker is not None:
            return
        data = getattr(report, REPORT_KEY, {})
        reason = data.get("unchecked")
        self._tests.add(report.nodeid, checked=reason == "")
        if reason == "":
            self._checked += 1
        elif reason:
            self._unchecked[reason] += 1
        if "result" in data:
            sent, result = self.latest
            if data is not sent:
                result = replace(codec.decode(data["result"]), accepted=frozenset(data["accepted"]))
            self._results.append(result)
            if len(self._results) > _MAX_UNMERGED_RESULTS:
                self._results = [merge_results(self._results)]

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        if self._worker is not None:
            growth = list(map(codec.encode, self._growth))
            self._config.workeroutput[REPORT_KEY] = (self.partial, self._refusal, growth)  # type: ignore[attr-defined]
        elif self._refusal:
            self._lines = [f"ERROR: {self._refusal}"]
            session.exitstatus = pytest.ExitCode.USAGE_ERROR
        elif not self._config.option.collectonly:
            ended = exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED)
            self._conclude(session, ended and not (session.shouldstop or session.shouldfail))

    def _conclude(self, session: pytest.Session, ended: bool) -> None:
        settings = self._settings
        if not (settings.enabled or settings.outputs or self._checked or self._unchecked):
            return
        everything = replace(merge_results(self._results + self._growth), by_cut=True)
        known = {key for entry in self.baseline.entries.values() for key in entry.keys}
        result = everything if settings.update else split_known(everything, known)
        footer = ["", self._counts()]
        if settings.fails and any(split_known(each, known).findings for each in self._growth):
            footer.append("FAILED: memory grew across the run, which no one test is blamed for")
            session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED
        writes: list[tuple[Path, Callable[[], None]]] = [
            (path, partial(formats.save, result, path, form)) for path, form in settings.outputs
        ]
        if settings.baseline and settings.enabled:
            same_settings = self.baseline.settings == settings.for_baseline()
            whole = ended and same_settings and self._selects_all()
            # Only a run of the whole suite, which no argument narrows, speaks for growth.
            measured = bool(self._growth) and not any(each.notes for each in self._growth)
            fresh = self.baseline.updated(
                everything.findings,
                lambda test: whole and self._tests.settles(test),
                growth_settled=whole and measured and not self._config.option.file_or_dir,
            )
            footer += self._gone(everything, fresh)
            if settings.update:
                path, fresh = settings.baseline, replace(fresh, settings=settings.for_baseline())
                writes.append((path, partial(baseline.write, fresh, path)))
        for path, write in writes:
            try:
                write()
            except OSError as error:
                footer.append(f"ERROR: cannot write {path}: {error.strerror}")
                session.exitstatus = session.exitstatus or pytest.ExitCode.USAGE_ERROR
            else:
                footer.append(f"Wrote {path}")
        self._lines = [self._text(result, MAX_LINES - 1 - len(footer)), *footer]

    def _text(self, result: Result, max_lines: int) -> str:
        """Return the findings, with a chart for each one that is shown in full."""
        drawn = [finding for finding in text.shown(result, max_lines) if finding._detail.nodes]
        tests = {f.fingerprint: "".join(f._tests[:1]).partition("[")[0] for f in drawn}
        names = {key: test.split("::")[-1] for key, test in tests.items()}
        charts = folder.write_charts(drawn, self._settings.folder, names)
        pages = [path for path, form in self._settings.outputs if form == ".html"]
        rest = f"{pages[0]} has" if pages else "--cyclecheck-html=PATH writes a page that has"
        return text.render(result, charts, max_lines=max_lines, rest=f"{rest} them all.")

    def _gone(self, everything: Result, fresh: baseline.Baseline) -> list[str]:
        """List the entries that no test meets any more, under any of their fingerprints."""
        met = everything.accepted.union(*(finding._former for finding in everything.findings))
        gone = [
            f"    [{entry.fingerprint}] in {entry.owner}: {', '.join(entry.cuts[:3])}"
            for key, entry in self.baseline.entries.items()
            if key not in fresh.entries and met.isdisjoint(entry.keys)
        ]
        if len(gone) > _MAX_GONE_SHOWN:
            gone[_MAX_GONE_SHOWN - 1 :] = [f"    and {len(gone) - _MAX_GONE_SHOWN + 1:,} more"]
        return ["In the baseline, and no longer seen:", *gone] if gone else []

    def _selects_all(self) -> bool:
        """Say whether every test of the files that ran was meant to run."""
        option = vars(self._config.option)
        narrowed = any(option.get(name) for name in ("lf", "stepwise", "setuponly", "setupplan"))
        return not (self.partial or narrowed or any("::" in arg for arg in self._config.args))

    def _counts(self) -> str:
        line = f"{counted(self._checked, 'test')} checked"
        if self._settings.checks == ("growth",) and self._settings.enabled and not self._checked:
            line = "Only growth was asked for, and no test was checked by itself"
        if self._unchecked:
            reasons = "; ".join(f"{n:,}: {reason}" for reason, n in sorted(self._unchecked.items()))
            line += f", {self._unchecked.total():,} unchecked ({reasons})"
        return line

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._lines:
            terminalreporter.section("cyclecheck")
            terminalreporter.line("\n".join(self._lines))


def _read_baseline(settings: Settings) -> baseline.Baseline:
    path = settings.baseline
    try:
        return baseline.Baseline() if path is None else baseline.read(path)
    except FileNotFoundError:
        if settings.update or not settings.enabled:
            return baseline.Baseline()
        cause = "it does not exist; --cyclecheck-update-baseline creates it"
    except OSError as error:
        cause = str(error.strerror)
    except FormatError as error:
        cause = str(error)
    raise pytest.UsageError(f"cyclecheck: cannot read the baseline {path}: {cause}")
