"""pytest, as a plugin of its own."""

from __future__ import annotations

import os
import sys
from contextlib import suppress

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

MODULE = "_pytest.config"


class _Plugin:
    def __init__(self, session: Any) -> None:
        self._session, self._root = session, ""
        self._collected: list[Any] = []
        self._started: set[str] = set()

    def pytest_configure(self, config: Any) -> None:
        self._root = str(getattr(config, "rootpath", None) or config.rootdir)

    def pytest_itemcollected(self, item: Any) -> None:
        self._collected.append(item)

    def pytest_collection_finish(self, session: Any) -> None:
        """What was collected and then dropped is still there."""
        for item in set(self._collected).difference(session.items):
            self._skip(item)

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._started.add(nodeid)

    def pytest_sessionfinish(self, session: Any) -> None:
        """A run that stopped early still knows which of the rest are marked to be skipped."""
        for item in (one for one in getattr(session, "items", ()) if one.nodeid not in self._started):
            with suppress(BaseException):  # A broken condition raises pytest's own outcome.
                if sys.modules["_pytest.skipping"].evaluate_skip_marks(item):
                    self._skip(item)

    def _skip(self, item: Any) -> None:
        file, _, title = item.nodeid.partition("::")
        self._session.report("skipped", os.path.join(self._root, file), title)

    def pytest_collectreport(self, report: Any) -> None:
        if not report.passed:
            self.pytest_runtest_logreport(report)
        elif not report.result and report.nodeid.endswith(".py"):  # All its checks run as it is imported.
            self._session.report("passed", os.path.join(self._root, report.nodeid))

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.failed or report.skipped or (report.passed and report.when == "call"):
            file, _, title = report.nodeid.partition("::")
            lines = report.longreprtext.splitlines() if report.failed else []
            message = "\n".join([line[1:].strip() for line in lines if line.startswith("E ")] or lines[-5:])
            outcome = "skipped" if hasattr(report, "wasxfail") and not report.failed else report.outcome
            self._session.report(outcome, os.path.join(self._root, file), title, message)


def attach(module: Any, open_session: Any) -> None:
    prepare, register = module._prepareconfig, module.PytestPluginManager.__init__
    plugins: list[_Plugin] = []

    def with_plugin(manager: Any, *arguments: Any, **options: Any) -> None:
        register(manager, *arguments, **options)
        while plugins:
            manager.register(plugins.pop(), "ivralo")

    def prepare_with_session(*arguments: Any, **options: Any) -> Any:
        # Before any conftest.py is loaded, and with it the project's code.
        session = open_session(open_session.functions_of("_pytest", "pluggy", "unittest"))
        plugins.extend([_Plugin(session)] * session.is_outermost)
        try:
            config = prepare(*arguments, **options)
        except BaseException as error:
            if hasattr(error, "path"):  # A conftest.py could not be loaded.
                session.report("failed", "pytest", "", f"{error.path}: {error.__cause__!r}")
            if not isinstance(error, SystemExit):
                session.end()
            raise
        config.add_cleanup(session.end)
        return config

    module.PytestPluginManager.__init__, module._prepareconfig = with_plugin, prepare_with_session
