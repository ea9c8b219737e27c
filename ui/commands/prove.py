"""`ivralo prove`: judge the workspace's changes by their tests."""

import json
import sys
from functools import partial
from pathlib import Path

import click
import trio

from ivralo.actors.coding.proving import Proven, prove
from ivralo.actors.events import Verdict
from ivralo.actors.record.report import check_lines
from ivralo.runtime.models.messages import Json
from ivralo.runtime.proof.wording import hunk_lines
from ivralo.ui.options import folder_option
from ivralo.ui.plain import show
from ivralo.ui.signals import until_signalled
from ivralo.ui.text import visible

_OUTPUT_LINES = 30


@click.command("prove")
@click.option("--check", metavar="CMD", help="The command that runs the tests. By default, this project's /check.")
@click.option("--base", metavar="REF", default="HEAD", show_default=True, help="The commit to compare with.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@folder_option
def command(check: str | None, base: str, as_json: bool, folder: Path) -> int:
    """Judge your changes test by test. It needs no model, and changes nothing."""

    def say(*lines: str) -> None:
        show(sys.stderr if as_json else sys.stdout, visible("".join(f"{line}\n" for line in lines)))

    def say_verdict(verdict: Verdict, output: str) -> None:
        if not verdict.passed and verdict.how != "weakened":
            say(*(verdict.failures.splitlines() or output.splitlines()[-_OUTPUT_LINES:]))
        say(*(line for line, _ in check_lines([verdict])))

    work = partial(prove, folder, check, base, lambda text: show(sys.stderr, visible(text) + "\n"), say_verdict)
    if not (proven := trio.run(until_signalled, work)):
        return 130
    say(*hunk_lines(proven.hunks))
    if as_json:
        print(json.dumps(_facts(proven)))
    return 0 if proven.verdict.passed else 1


def _facts(proven: Proven) -> Json:
    judgement, hunks = proven.judgement, proven.hunks
    untested: list[Json] = [{"path": one.name, "line": one.line} for one in hunks.unnoticed]
    untested += [{"path": one.name, "line": one.line, "needed_to_build": True} for one in hunks.needed_to_build]
    return {
        "check": "passed" if judgement.passed else "failed",
        "proof": judgement.proof,
        "reason": judgement.reason,
        **{
            name: getattr(judgement, name)
            for name in ("fixed", "broken", "unreached", "still_failing", "not_run", "flaky")
        },
        "tests_changed": judgement.changed,
        "caveats": judgement.caveats,
        "untested_hunks": untested,
        "untried_hunks": hunks.untried,
    }
