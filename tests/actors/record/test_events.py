"""Events carry as data what happened, who allowed it, and when."""

import time

import pytest

from ivralo.actors import events as e
from ivralo.runtime.models.messages import Call
from tests.support.coding import coder, write
from tests.support.commands import command
from tests.support.scripted import USAGE, call, scripted_session
from tests.support.server import run_ivralo

FIX = call("edit_file", path="jobs/nightly.py", old="len(rows)", new="-1")


async def test_calls_requests_and_reports_have_fields(workspace):
    script = {"Begin": [coder(), "Done."], "Code": [FIX, "Mended jobs/weekly.py."]}
    began = time.time()
    async with scripted_session(workspace, script, answers="y") as session:
        await session.turn("Begin")
        stored = session.history(session.run_of(1))
    shown = [one for one in session.events if one.run == session.run_of(1) and not isinstance(one, e.Passing)]
    assert stored == shown and [one.time for one in stored] == [one.time for one in shown] and stored[0].time >= began
    edit, report = session.all(e.CallStarted)[1], session.report(1)
    assert (edit.arguments["new"], edit.effect, edit.paths) == ("-1", "edit", ("jobs/nightly.py",))
    assert session.asked[0].call == edit.call
    requests = [(one.model, one.status, one.usage) for one in session.all(e.RequestEnded)]
    assert requests == [("scripted:test", "ok", USAGE)] * 4 and len(session.all(e.RequestStarted)) == 4
    assert (report.changed, report.unseen, report.without) == (
        ("jobs/nightly.py",),
        ("jobs/weekly.py",),
        ("git.commit",),
    )
    assert report.call_list == (e.CallLine("edit_file", "jobs/nightly.py", "ok", "+1 -1"),)


@pytest.mark.parametrize("arguments", ['{"path": NaN}', '{"path": ' + "[" * 900 + "]" * 900 + "}", "[1]", "{"])
async def test_arguments_that_json_cannot_carry_are_left_out(workspace, arguments):
    async with scripted_session(workspace, {"Begin": [Call("", "read_file", arguments), "Done."]}) as session:
        assert (await session.turn("Begin")).status == "done"
    assert session.all(e.CallStarted)[0].arguments == {}


async def test_every_listener_sees_a_question_before_its_answer(workspace):
    async with scripted_session(workspace, {"Begin": [FIX, "Done."]}, answers="y") as session:
        later = []
        with session.listen(later.append):
            await session.turn("Begin")
    assert [type(one) for one in later if isinstance(one, e.Asked | e.Settled)] == [e.Asked, e.Settled]


async def test_show_says_who_allowed_each_call(workspace):
    steps = [FIX, write("a.txt", "a"), command("true && echo hi"), command("pwd"), command("ls"), coder(), "Done."]
    script = {"Begin": steps, "Code": [write("b.txt", "b"), "Done."]}
    keys = iter("ayn")
    allow = ["run_command(true)", "run_command(make *)", "run_command(echo *)"]
    async with scripted_session(workspace, script, answers=lambda _: next(keys), allow=allow) as session:
        await session.turn("Begin")

    def approvals(run):
        return [
            line.strip() for line in run_ivralo("show", run, cwd=workspace).stdout.splitlines() if "approved" in line
        ]

    earlier = "approved by the rule edit_file from an earlier key a"
    assert approvals(session.id) == [
        "approved by the user, with the key a",
        earlier,
        "approved by the rule run_command(true) from --allow and run_command(echo *) from --allow",
        "approved by the user, with the key y",
    ]
    assert approvals(session.run_of(1)) == [earlier] * 2, "its edit and its patch"


async def test_an_undo_and_the_users_command_reach_the_model_once_after_a_resume(workspace):
    script = {"Begin": [FIX, "Done."], "Again": [lambda seen: seen.said]}
    async with scripted_session(workspace, script, answers="y") as first:
        await first.turn("Begin")
        await first.undo()
        await first.shell("echo 47$((10 + 1)) rows")
    for _ in range(2):
        async with scripted_session(workspace, script, resume=first.id) as resumed:
            said = (await resumed.turn("Again")).answer
            assert said.count("Restored jobs/nightly.py") == said.count("4711 rows") == 1
            assert resumed.why("4711 rows").supported
