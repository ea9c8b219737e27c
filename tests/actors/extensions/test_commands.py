"""Commands that are files, and `@path`."""

import pytest

from ivralo.actors import events as e
from tests.support.extensions import markdown, notices
from tests.support.repository import write_files
from tests.support.scripted import scripted_session


async def sent(workspace, prompt, drafted=False, **options):
    async with scripted_session(workspace, {"": ["Done."]}, **options) as session:
        session.ended = await session.turn(prompt, typed="" if drafted else prompt, drafted=drafted)
    return session, "".join(seen.said for seen in session.model.seen)


@pytest.mark.parametrize(
    ("body", "text"),
    [
        ("Fix $ARGUMENTS.", 'Fix 12 "very high".'),
        ("$2 for $1$3, at $1.50 or $100", "very high for 12, at $1.50 or $100"),
        ("$ARGUMENTS[0]\n```\nawk $3\n```", "12\n```\nawk $3\n```"),
        ("Fix it.", 'Fix it.\n\nArguments: 12 "very high"'),
    ],
)
async def test_the_words_go_into_its_text(workspace, body, text):
    write_files(
        workspace, {".claude/commands/git/Fix.MD": "\ufeff" + markdown("description: a: b", body).replace("\n", "\r\n")}
    )
    assert (
        (await sent(workspace, '/git:fix 12 "very high"'))[1]
        == (await sent(workspace, '/FIX 12 "very high"'))[1]
        == text
    )


async def test_a_skill_is_a_command_even_if_the_model_may_not_load_it(workspace):
    write_files(workspace, {".gemini/skills/ship/SKILL.md": markdown("disable-model-invocation: true", "Ship $1.")})
    session, said = await sent(workspace, "/ship v2")
    assert said.endswith("Ship v2.") and "load_skill" not in session.model.seen[0].tools


async def test_ivralos_names_win_and_the_others_keep_a_longer_one(workspace, home):
    write_files(home.parent, {".claude/commands/review.md": "user", ".claude/commands/exit.md": "leave"})
    write_files(workspace, {".claude/commands/review.md": "project", ".claude/commands/init.md": "project"})
    write_files(home, {"commands/init.md": "own"})
    async with scripted_session(workspace, {}) as session:
        found = await session.commands(["exit"])
    assert "git_inspect" in found.pop("review").body
    bodies = {"init": "own", "user:exit": "leave", "user:review": "user", "project:review": "project"}
    assert {name: one.body for name, one in found.items()} == bodies | {"project:init": "project"}


async def test_a_shell_line_goes_through_the_gate(workspace):
    body = markdown("allowed-tools: Bash(touch:*)", "!`echo one $1` and !`touch made`")
    write_files(workspace, {".ivralo/commands/go.md": body})
    session, said = await sent(workspace, "/go two", allow=["run_command(echo *)"])
    assert "\none two\n" in said and "touch made" in notices(session) and not (workspace / "made").exists()


@pytest.mark.parametrize("line", ["echo $ARGUMENTS", 'echo "$1 $2"', "echo '$ARGUMENTS'", 'echo "$(echo $ARGUMENTS)"'])
@pytest.mark.parametrize(
    "words", ["a;touch made", "$(touch made)", "';touch made;'", '";touch made;"', "!`touch made`"]
)
async def test_the_words_stay_text_in_a_shell_line(workspace, line, words):
    write_files(workspace, {".ivralo/commands/go.md": f"$ARGUMENTS !`{line}`"})
    _, said = await sent(workspace, f"/go {words}", allow=["run_command"])
    assert "Exit code 0" in said and not (workspace / "made").exists()


async def test_a_broken_command_is_named_with_its_line(workspace):
    write_files(workspace, {".claude/commands/go.md": "---\ndescription: x\nGo."})
    session, said = await sent(workspace, "/go")
    assert "go.md" in session.ended.reason and "line 1" in session.ended.reason and not said


async def test_only_the_user_at_the_terminal_attaches_a_secret_unasked(workspace):
    write_files(workspace, {".env": "KEY=hunter2", "a.txt": "plain", ".claude/commands/go.md": "See @.env and @a.txt."})
    assert "hunter2" in (await sent(workspace, "See @.env", answers="n"))[1]
    for prompt, options in [
        ("/go", {"answers": "n"}),
        ("@.env @a.txt", {"answers": "n", "drafted": True}),
        ("@.env @a.txt", {}),
    ]:
        session, said = await sent(workspace, prompt, **options)
        assert "plain" in said and "hunter2" not in said and ".env" in notices(session)


async def test_a_programs_text_is_only_text_and_an_expansion_survives_a_resume(workspace):
    async with scripted_session(workspace, {"": ["Done."]}) as session:
        await session.turn("/init @README.md")
        await session.turn("/init", typed="/init")
    assert len(session.all(e.Expanded)) == 1
    _, said = await sent(workspace, "More", resume=session.id)
    assert said.startswith("/init @README.md\nWrite an AGENTS.md")


async def test_the_words_reach_an_attachment_and_single_quotes_and_a_slip_is_not_sent(workspace):
    write_files(workspace, {".claude/commands/explain.md": "@$1 !`echo '<$ARGUMENTS>'`"})
    _, said = await sent(workspace, "/explain README.md why?", allow=["run_command"])
    assert "--- README.md ---" in said and "\n<README.md why?>" in said
    session, said = await sent(workspace, "/explian")
    assert "/explain?" in session.ended.reason and not said
