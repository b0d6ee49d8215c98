"""The plugin's entry point. It loads nothing more until a flag or a marker asks for it."""

from typing import TYPE_CHECKING

import pytest

from cyclecheck._pytest import flags

if TYPE_CHECKING:
    from cyclecheck._pytest.summary import Summary

_MARKERS = {
    "no_garbage": "(**options): fail if the test leaves reference cycles",
    "no_new_tensors": "(**options): fail if tensors that the test made outlive it",
    "cyclecheck_skip": ": leave the test out of cyclecheck's checks",
}


def pytest_addoption(parser: pytest.Parser, pluginmanager: pytest.PytestPluginManager) -> None:
    flags.add(parser)
    # pytest compiles every module of a plugin's package anew, to rewrite its assertions. For ours
    # that is of no use and quadruples the time to load. There is no public way to decline.
    getattr(pluginmanager.rewrite_hook, "_must_rewrite", set()).discard("cyclecheck")


def pytest_configure(config: pytest.Config) -> None:
    for name, description in _MARKERS.items():
        config.addinivalue_line("markers", name + description)
    gate = _Gate(config)
    if flags.any_given(config):
        gate.open()
    else:
        config.pluginmanager.register(gate, "cyclecheck-gate")


class _Gate:
    """Waits for the first marked test or, on an xdist controller, for its report."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._open = False

    def open(self) -> "Summary":
        from cyclecheck._pytest.auditor import Auditor
        from cyclecheck._pytest.settings import read_settings
        from cyclecheck._pytest.summary import Summary

        self._open = True
        settings = read_settings(self._config)
        summary = Summary(self._config, settings)
        self._config.pluginmanager.register(Auditor(settings, summary), "cyclecheck-auditor")
        self._config.pluginmanager.register(summary, "cyclecheck-summary")
        return summary

    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> None:
        # By the end of the set-up, fixtures have added their markers too.
        if not self._open and call.when == "setup":
            names = {mark.name for mark in item.iter_markers()}
            if "no_garbage" in names or "no_new_tensors" in names:
                self.open()

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if not self._open and hasattr(report, flags.REPORT_KEY):
            self.open().pytest_runtest_logreport(report)
