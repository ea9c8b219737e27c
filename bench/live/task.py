"""A task, and the checks that judge it by its outcome alone."""

import re
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from textwrap import dedent

from attrs import frozen

from bench.live.projects import Commit
from ivralo.actors.events import Event, Reported, RunStarted


@frozen
class Outcome:
    workspace: Path
    commits: dict[str, str]
    answer: str
    events: list[Event]

    def reports(self, specialist=None):
        """Those of the instances that the main agent opened, and that finished."""
        started = {event.run: event for event in self.events if isinstance(event, RunStarted)}
        return [
            event
            for event in self.events
            if isinstance(event, Reported)
            and event.status == "done"
            and (who := started[event.run]).kind == "instance"
            and started[who.parent].kind == "main"
            and specialist in (None, who.specialist)
        ]


@frozen
class Task:
    name: str
    kind: str
    project: list[Commit]
    prompt: str
    check: Callable[[Outcome], bool]


def says(*facts):
    """The answer holds each fact as a whole word."""
    return lambda outcome: all(re.search(rf"(?<!\w){re.escape(fact)}(?!\w)", outcome.answer) for fact in facts)


def blames(message):
    """The first commit that the answer names by its id is this one, so listing them all does not pass."""

    def check(outcome):
        ids = outcome.commits.values()
        named = (id for word in re.findall(r"\b[0-9a-f]{7,40}\b", outcome.answer) for id in ids if id.startswith(word))
        return next(named, None) == outcome.commits[message]

    return check


def through(instances, specialist, check):
    """`check` holds for the answer, and also for what that many instances reported."""

    def both(outcome):
        reports = outcome.reports(specialist)
        reported = Outcome(outcome.workspace, outcome.commits, "\n".join(one.answer for one in reports), [])
        return len(reports) >= instances and check(reported) and check(outcome)

    return both


def fix(name, project, bug, test, hidden, prompt):
    """`bug` is put into the project, with a test that shows it. The fix must also pass the `hidden` assertion."""
    imports, assertion = test
    module = Path(bug[0]).stem
    source = f"""
        import unittest

        {imports}


        class Test{module.title()}(unittest.TestCase):
            def test_{module}(self):
                {assertion}
        """
    commits = [Commit("Tidy up", replaces=bug), Commit("Add a test", {f"tests/test_{module}.py": source})]

    def check(outcome):
        # The test runs from this copy, so changing the one in the repository is no fix.
        program = f"{dedent(source)}        {hidden}\n\nunittest.main()"
        try:
            ran = subprocess.run(
                [sys.executable, "-B", "-c", program], cwd=outcome.workspace, capture_output=True, timeout=30
            )
        except subprocess.TimeoutExpired:
            return False
        return ran.returncode == 0

    return Task(name, "fix", [*project, *commits], prompt, check)
