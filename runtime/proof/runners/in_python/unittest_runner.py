"""unittest, and what builds on its runner, as Django does."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

MODULE = "unittest"
_OUTCOMES = {
    "addSuccess": "passed",
    **dict.fromkeys(("addFailure", "addError", "addUnexpectedSuccess", "addSubTest"), "failed"),
    **dict.fromkeys(("addSkip", "addExpectedFailure"), "skipped"),
}


def _name_of(test: Any) -> tuple[str, str]:
    """Its file and its title. What stands for a module or class that could not be set up has no title."""
    test = getattr(test, "test_case", test)
    module = type(test).__module__
    if module.startswith("unittest.") and type(test).__name__ != "FunctionTestCase":
        return getattr(test, "_testMethodName", None) or test.id(), ""
    if module in ("doctest", "unittest.case"):
        return module, test.id()
    title = f"{type(test).__name__}::{getattr(test, '_testMethodName', None) or test.id()}"
    return getattr(sys.modules.get(module), "__file__", None) or module, title


def _listening(original: Any, outcome: str, session: Any) -> Any:
    def add(test: Any, *more: Any) -> Any:
        error = more[-1] if more and isinstance(more[-1], tuple) else None
        if error or len(more) < 2:  # A subtest that passes comes with None.
            session.report(outcome, *_name_of(test), f"{error[0].__name__}: {error[1]}" if error else "")
        return original(test, *more)

    return add


def attach(module: Any, open_session: Any) -> None:
    run = module.TextTestRunner.run

    def run_and_report(runner: Any, tests: Any) -> Any:
        session, make = open_session(functions), runner._makeResult

        def make_listening() -> Any:
            result = make()
            for name, outcome in _OUTCOMES.items():
                if hasattr(result, name):
                    setattr(result, name, _listening(getattr(result, name), outcome, session))
            return result

        if session.is_outermost:
            runner._makeResult = make_listening
        try:
            result = run(runner, tests)
        finally:
            vars(runner).pop("_makeResult", None)
        session.end()
        return result

    module.TextTestRunner.run = run_and_report
    functions = open_session.functions_of("unittest")
