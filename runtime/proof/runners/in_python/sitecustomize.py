"""Runs as each Python of a check starts, and attaches the runners beside it once their modules are imported."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType
    from typing import Any

FOLDER = os.path.dirname(__file__)
_MARK = "IVRALO_REPORTING"
_LONGEST = 4000
"""A longer write to a pipe could be mixed with another's."""


class Session:
    """One run of a runner. A run that a test starts is that test's own business, and reports nothing."""

    active = False

    def __init__(self, functions: list[tuple[str, Any, str, Any]]) -> None:
        """`functions` are the runner's own, as they were before the project's code ran."""
        self.is_outermost = not (Session.active or _MARK in os.environ)
        if self.is_outermost:
            from json import dumps

            Session.active, os.environ[_MARK] = True, "1"
            # Tests replace all sorts of things while they run.
            self._dumps, self._write, self._pid = dumps, os.write, os.getpid
            self._key, self._own_pid = os.urandom(8).hex(), os.getpid()
            self._pipe = os.open(os.path.join(FOLDER, "../pipe"), os.O_WRONLY)
            self._functions = functions
            self.report("begin")

    def report(self, kind: str, file: str = "", title: str = "", message: str = "") -> None:
        if self.is_outermost and self._pid() == self._own_pid:
            line = self._dumps([self._key, kind, file[-300:], title[:300], message[:1500]]).encode()
            if len(line) > _LONGEST and (message or title):
                return self.report(kind, file, title if message else title[: len(title) // 2], message[:1500][:-100])
            try:  # noqa: SIM105
                self._write(self._pipe, line + b"\n")
            except OSError:
                pass  # A test has closed it, so the run counts as cut short.

    def end(self) -> None:
        if self.is_outermost:
            for name, owner, attribute, code in self._functions:
                now = getattr(vars(owner).get(attribute), "__code__", None)
                if now is not code and not (now and "-packages" in now.co_filename):
                    self.report("replaced", title=name)
            self.report("end")
            Session.active = self.is_outermost = False
            os.environ.pop(_MARK, None)

    @staticmethod
    def functions_of(*packages: str) -> list[tuple[str, Any, str, Any]]:
        modules: list[Any] = [
            one for name, one in list(sys.modules.items()) if one and name.partition(".")[0] in packages
        ]
        classes: set[Any] = {one for module in modules for one in vars(module).values() if issubclass(type(one), type)}
        return [
            (f"{owner.__name__}.{attribute}", owner, attribute, function.__code__)
            for owner in (*modules, *(one for one in classes if one.__module__.partition(".")[0] in packages))
            for attribute, function in vars(owner).items()
            if type(function) is type(_start)
        ]


class _Finder:
    """Finds no module itself. It only has a runner attached after the module that it waits for has run."""

    def __init__(self, runners: dict[str, Any]) -> None:
        self._runners = runners

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        attach = self._runners.pop(name, None)
        if not attach:
            return None
        from importlib.util import find_spec

        try:
            spec = find_spec(name)
        finally:  # `python -m` looks for a module before it imports that.
            self._runners[name] = attach
        if spec and spec.loader and not isinstance(spec.loader, type):
            run = spec.loader.exec_module

            def run_and_attach(module: ModuleType) -> None:
                run(module)
                if module.__name__ == name:
                    attach(module, Session)

            spec.loader.exec_module = run_and_attach  # type: ignore[method-assign]
        return spec


def _start() -> None:
    runners = {}
    for place in (os.path.join(FOLDER, name) for name in os.listdir(FOLDER) if name.endswith("_runner.py")):
        with open(place, "rb") as file:
            runner: dict[str, Any] = {"__name__": "ivralo_runner"}
            exec(compile(file.read(), place, "exec"), runner)
        runners[runner["MODULE"]] = runner["attach"]
    sys.meta_path.insert(0, _Finder(runners))


if __name__ in ("sitecustomize", "ivralo_pth"):
    if _MARK not in os.environ and not any(type(one).__name__ == "_Finder" for one in sys.meta_path):
        _start()
    if __name__ == "sitecustomize":  # The user's own must run as well.
        sys.path[:] = [one for one in sys.path if one != FOLDER]
        _own = sys.modules.pop(__name__)
        try:
            __import__(__name__)
        except ImportError:
            sys.modules[__name__] = _own
