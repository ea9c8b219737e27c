"""Plan mode, and the main agent's own questions."""

import json

import pytest

from ivralo.actors import events as e
from tests.support.coding import coder, write
from tests.support.commands import command
from tests.support.scripted import all_results, call, last_result, scripted_session
from tests.support.server import run_ivralo, serve
from tests.support.terminal import IDLE, open_terminal

EVERYTHING = ["edit_file", "run_command", "git_commit"]


async def test_plan_mode_refuses_every_change_in_the_tree_until_the_plan_is_accepted(workspace):
    tries = [write("a", "a"), command("touch b"), call("git_commit", message="x"), coder()]
    script = {
        "accepted your plan": [write("a", "a"), "Done."],
        "Smaller": ["A smaller plan."],
        "Go": [tries, "A plan."],
        "Code": [write("c", "c"), last_result],
    }
    keys = iter([("n", "Smaller"), "y"])
    async with scripted_session(
        workspace, script, answers=lambda _: next(keys), allow=EVERYTHING, plan=True
    ) as session:
        ended = await session.turn("Go")
    assert len(ended.summary.refused) == 4 and all("plan mode" in line for line in ended.summary.refused)
    assert [question.kind for question in session.asked] == ["plan", "plan"] and not session.planning
    assert ended.summary.changed == ("a",)


async def test_turning_it_on_refuses_a_change_that_waits(workspace):
    def answers(question):
        return session.set_planning(True) if question.kind == "edit" else "n"

    async with scripted_session(workspace, {"Go": [write("a", "a"), "Done."]}, answers=answers) as session:
        await session.turn("Go")
    assert "plan mode" in session.all(e.CallEnded)[0].text and not (workspace / "a").exists()


def test_it_survives_a_resume_until_it_is_turned_off(workspace):
    with serve({"Go": [write("a", "a"), last_result]}):
        session = json.loads(run_ivralo("ask", "Go", "--plan", "--json", cwd=workspace).stdout.splitlines()[-1])[
            "session"
        ]
        again = ("ask", "Go", "--resume", session, "--allow", "edit_file")
        assert "plan mode" in run_ivralo(*again, cwd=workspace).stdout
        assert "Created a" in run_ivralo(*again, "--no-plan", cwd=workspace).stdout


def test_questions_and_plans_in_the_terminal(workspace):
    asking = call("ask_user", question="Which database?", options=["Postgres", "SQLite"])
    script = {"accepted your": ["Begun."], "plan it": [asking, asking, all_results]}
    with serve(script), open_terminal(workspace) as terminal:
        terminal.press("\x1b[Z")
        terminal.see("plan mode")
        terminal.send("plan it")
        terminal.answer("2", "Which database?", "Postgres")
        terminal.see("answered: SQLite")
        terminal.answer("y", "write an answer")
        terminal.see("Your answer")
        terminal.send("DuckDB")
        terminal.answer("y", "Accept the plan above?", "The user answered: DuckDB")
        terminal.see("Begun.", IDLE)
        assert "plan mode" not in terminal.rows[terminal.screen.cursor.y + 2]


@pytest.mark.parametrize(("mended", "code", "printed"), [('```json\n{"n": 1}\n```', 0, '{"n": 1}\n'), ("No.", 1, "")])
def test_an_answer_fits_the_schema_or_ask_fails(workspace, mended, code, printed):
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    (workspace / "schema.json").write_text("\ufeff" + json.dumps(schema))
    with serve({"does not fit": [mended], "Go": ['{"n": "one"}']}) as server:
        done = run_ivralo("ask", "Go", "--schema", "schema.json", cwd=workspace)
    assert (done.returncode, done.stdout) == (code, printed) and "at $.n" in server.seen[1].said


@pytest.mark.parametrize("text", ["{", "[]", '{"type": "thing"}'])
def test_a_bad_schema_is_a_usage_error(workspace, text):
    (workspace / "schema.json").write_text(text)
    with serve({}):
        assert run_ivralo("ask", "Go", "--schema", "schema.json", cwd=workspace).returncode == 2
