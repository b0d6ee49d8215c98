"""Gather the findings of a whole run from the test reports, and present them."""

from collections import Counter
from collections.abc import Container
from dataclasses import replace
from functools import partial
from typing import Any

import pytest

from cyclecheck._files import FormatError
from cyclecheck._model import codec
from cyclecheck._model.findings import Result, merge_results
from cyclecheck._model.text import counted
from cyclecheck._pytest import baseline
from cyclecheck._pytest.coverage import Coverage
from cyclecheck._pytest.flags import REPORT_KEY
from cyclecheck._pytest.settings import Settings
from cyclecheck._render import folder, formats, text

_KNOWN = "the baseline"
_BATCH = 500  # results to gather before adding them up


def split_known(result: Result, known: Container[str]) -> Result:
    """Move the findings that the baseline has to what is set aside."""
    new = tuple(
        f for f in result.findings if not any(k in known for k in (f.fingerprint, *f._former))
    )
    count = sum(f.count for f in result.findings) - sum(f.count for f in new)
    if not count:
        return result
    return replace(result, findings=new, set_aside={**result.set_aside, _KNOWN: count})


class Summary:
    """On an xdist worker it only passes word between the auditor and the controller."""

    def __init__(self, config: pytest.Config, settings: Settings) -> None:
        self._config, self._settings = config, settings
        self._worker: dict[str, Any] | None = getattr(config, "workerinput", None)
        self._baseline = baseline.Baseline() if self._worker else _read_baseline(settings)
        self.known = frozenset(
            self._worker.get(REPORT_KEY, ()) if self._worker else self._baseline.entries
        )
        self.partial = False  # tests were deselected, or could not be collected
        self._refusal = ""
        self._results: list[Result] = []
        self._coverage = Coverage(config.rootpath)
        self._checked = 0
        self._unchecked: Counter[str] = Counter()
        self._lines: list[str] = []

    def refuse(self, reason: str) -> None:
        if self._worker is None:
            self._refusal = reason
            raise pytest.UsageError(reason)
        self._refusal = reason  # a worker that raises is taken for crashed

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput[REPORT_KEY] = sorted(self.known)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        narrowed, refusal = getattr(node, "workeroutput", {}).get(REPORT_KEY, (True, ""))
        self.partial |= narrowed
        self._refusal = self._refusal or refusal

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        self.partial |= report.failed

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if self._worker is not None:
            return
        data = getattr(report, REPORT_KEY, {})
        reason = data.get("unchecked")
        self._coverage.add(report.nodeid, checked=reason == "")
        if reason:
            self._unchecked[reason] += 1
        self._checked += reason == ""
        if "result" in data:
            self._results.append(codec.decode(data["result"]))
            if len(self._results) > _BATCH:
                self._results = [merge_results(self._results)]

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        if self._worker is not None:
            self._config.workeroutput[REPORT_KEY] = (self.partial, self._refusal)  # type: ignore[attr-defined]
        elif self._refusal:
            self._lines = [f"ERROR: {self._refusal}"]
            session.exitstatus = pytest.ExitCode.USAGE_ERROR
        elif not self._config.option.collectonly:
            ended = exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED)
            self._conclude(session, ended and not (session.shouldstop or session.shouldfail))

    def _conclude(self, session: pytest.Session, ended: bool) -> None:
        settings = self._settings
        everything = merge_results(self._results)
        if not (settings.enabled or settings.outputs or self._checked or self._unchecked):
            return
        result = everything if settings.update else split_known(everything, self.known)
        name = {
            f.fingerprint: f._tests[0].partition("[")[0].split("::")[-1] for f in result.findings
        }
        charts = folder.write_charts(
            [f for f in result.findings if f._detail.nodes], settings.folder, name
        )
        lines = [text.listing(result, charts), "", self._counts()]
        writes = [
            (path, partial(formats.save, result, path, form)) for path, form in settings.outputs
        ]
        if settings.baseline and settings.enabled:
            whole = ended and self._selects_all() and self._baseline.view == settings.view()
            fresh = self._baseline.updated(
                everything.findings, lambda t: whole and self._coverage.settles(t)
            )
            if gone := [e for key, e in self._baseline.entries.items() if key not in fresh.entries]:
                lines.append("In the baseline, and no longer seen:")
                lines += [
                    f"    [{e.fingerprint}] in {e.owner}: {', '.join(e.cuts[:3])}" for e in gone
                ]
            if settings.update:
                path, fresh = settings.baseline, replace(fresh, view=settings.view())
                writes.append((path, partial(baseline.write, fresh, path)))
        for path, write in writes:
            try:
                write()
            except OSError as error:
                lines.append(f"ERROR: cannot write {path}: {error.strerror}")
                session.exitstatus = session.exitstatus or pytest.ExitCode.USAGE_ERROR
            else:
                lines.append(f"Wrote {path}")
        self._lines = lines

    def _selects_all(self) -> bool:
        """Say whether every test of the files that ran was meant to run."""
        option = vars(self._config.option)
        narrowed = any(option.get(name) for name in ("lf", "stepwise", "setuponly", "setupplan"))
        return not (self.partial or narrowed or any("::" in arg for arg in self._config.args))

    def _counts(self) -> str:
        line = f"{counted(self._checked, 'test')} checked"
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
