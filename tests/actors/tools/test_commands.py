import os
import sys
import venv
from contextlib import closing

import psutil
import pytest
import trio

from ivralo.actors import events as e
from tests.support.calling import calls
from tests.support.commands import SWARM, Swarm, command, python
from tests.support.scripted import call, open_instance, scripted_session

ALLOW = ["run_command", "run_python", "edit_file"]


async def run(workspace, *steps):
    return await calls(workspace, *steps, allow=ALLOW)


async def test_a_command_gives_its_output_and_exit_code(workspace):
    good, bad, killed = await run(
        workspace, command("pwd; echo wörld >&2"), command("printf 'a\\xff'; exit 3"), command("kill -9 $$")
    )
    assert (good.status, good.text) == ("ok", f"{workspace}\nwörld\n[Exit code 0.]")
    assert (bad.status, bad.summary, bad.text) == ("error", "exit code 3", "a\ufffd\n[Exit code 3.]")
    assert killed.summary == "exit code 137"


async def test_output_streams_while_the_command_runs(workspace):
    os.mkfifo(workspace / "go")
    script = {"Begin": [command("echo first; read line <go; echo $line"), "Done."]}
    async with scripted_session(workspace, script, allow=ALLOW) as session, trio.open_nursery() as nursery:
        nursery.start_soon(session.turn, "Begin")
        await session.until(lambda: session.all(e.Printed))
        assert not session.all(e.CallEnded)
        await trio.Path(workspace / "go").write_text("second\n")
    assert [event.text for event in session.all(e.Printed)] == ["first\n", "second\n"]


async def test_a_command_that_waits_for_input_gets_none(workspace):
    reads, terminal, asks = await run(
        workspace, command("cat; read answer"), command("read answer </dev/tty"), python("input('Sure? ')")
    )
    assert reads.summary == terminal.summary == "exit code 1"
    assert "EOFError" in asks.text


async def test_a_command_that_prints_without_end_is_stopped(workspace):
    script = {"Begin": [command("echo start; yes"), command("echo next"), "Done."]}
    async with scripted_session(workspace, script, allow=ALLOW) as session:
        await session.turn("Begin")
    endless, after = session.all(e.CallEnded)
    assert endless.summary == "stopped after 256 MB of output" and len(endless.text) <= 30_000
    assert endless.text.startswith("start\ny\n") and "characters left out" in endless.text
    assert sum(len(event.text) for event in session.all(e.Printed)) < 128 << 20
    assert after.status == "ok"


@pytest.mark.parametrize("lines", [10_000, 20_000, 900_000])
async def test_long_output_keeps_both_ends_and_counts_the_rest(workspace, lines):
    (ended,) = await run(workspace, command(f"seq {lines}"))
    whole = "".join(f"{number}\n" for number in range(1, lines + 1))
    head, _, rest = ended.text.partition("\n[")
    note, _, tail = rest.removesuffix("[Exit code 0.]").partition("]\n")
    assert whole.startswith(head) and whole.endswith(tail) and len(tail) > len(head) > 1000
    assert note.startswith(f"{len(whole) - len(head) - len(tail):,} characters left out")


async def test_a_timeout_ends_that_command_alone(workspace, tmp_path, monkeypatch):
    with closing(Swarm(tmp_path / "swarm", monkeypatch)) as swarm:
        swarm.plant(workspace)

        def check(seen):
            swarm.wait_until_started()
            assert swarm.is_gone()
            return call("command_output", id=1)

        steps = command("echo up; sleep 300", background=True), command(f"{SWARM} echo so far; wait", timeout=1.5)
        _, late, other = await run(workspace, *steps, check)
    assert late.status == "error" and late.text.startswith("so far\n") and "Timed out after 1.5 s" in late.text
    assert other.text == "up\n[Still running.]"


async def test_a_background_command_is_read_and_stopped_without_a_dialog(workspace):
    os.mkfifo(workspace / "go")
    steps = [
        command("echo one; read line <go; echo $line; sleep 300", background=True),
        call("command_output", id=1),
        command("echo two >go"),
        call("command_output", id="1"),
        call("command_output", id=1, stop=True),
        call("command_output", id=2),
    ]
    async with scripted_session(workspace, {"Begin": [*steps, "Done."]}, answers="y") as session:
        await session.turn("Begin")
    started, first, _, second, stopped, unknown = session.all(e.CallEnded)
    assert "id 1" in started.text and len(session.asked) == 2
    assert (first.text, second.text) == ("one\n[Still running.]", "two\n[Still running.]")
    assert (stopped.status, stopped.text) == ("ok", "[Stopped.]")
    assert unknown.status == "error" and "Yours: 1" in unknown.text


async def test_a_command_returns_although_its_child_keeps_the_output_open(workspace):
    (ended,) = await run(workspace, command("sleep 300 & echo $!"))
    assert ended.status == "ok" and not psutil.pid_exists(int(ended.text.split()[0]))


async def test_ivralos_keys_are_not_passed_on(workspace, monkeypatch):
    for name in ("IVRALO_API_KEY", "OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GITHUB_TOKEN", "GH_TOKEN"):
        monkeypatch.setenv(name, "hidden")
    monkeypatch.setenv("DEPLOY_TOKEN", "the-users-own")
    for ended in await run(workspace, command("env"), python("import os; dict(os.environ)")):
        assert "hidden" not in ended.text and "the-users-own" in ended.text


async def test_bad_arguments_are_explained_before_anyone_is_asked(workspace):
    steps = command(" "), command("a\0b"), command("x" * 200_000), command("true", timeout=-1), python("")
    async with scripted_session(workspace, {"Begin": [list(steps), "Done."]}, answers="y") as session:
        await session.turn("Begin")
    causes = "empty", "NUL", "100,000 bytes", "positive", "empty"
    assert all(cause in ended.text for cause, ended in zip(causes, session.all(e.CallEnded), strict=True))
    assert not session.asked


async def test_a_killed_worker_is_replaced_and_leaves_nothing(workspace, tmp_path, monkeypatch):
    script = {"Begin": [command(f"{SWARM} wait"), command("echo again"), "Done."]}
    with closing(Swarm(tmp_path / "swarm", monkeypatch)) as swarm:
        swarm.plant(workspace)
        async with scripted_session(workspace, script, allow=ALLOW) as session, trio.open_nursery() as nursery:
            nursery.start_soon(session.turn, "Begin")
            await trio.to_thread.run_sync(swarm.wait_until_started)
            (worker,) = [child for child in psutil.Process().children() if "marshal" in " ".join(child.cmdline())]
            worker.kill()
        assert swarm.is_gone(within=10)
    lost, again = session.all(e.CallEnded)
    assert "worker process was killed" in lost.summary and again.status == "ok"


async def test_python_keeps_its_variables_through_errors(workspace):
    big = f"text = {'x' * 500_000!r}\nlen(text)"
    quiet, raised, syntax, leaves, value, large = await run(
        workspace, *map(python, ["x = 20", "x += 1\n1 / 0", "def", "exit(2)", "print('é')\nx * 2", big])
    )
    assert (quiet.status, quiet.text) == ("ok", "[No output.]")
    assert raised.status == "error" and "1 / 0" in raised.text and raised.text.count("File ") == 1
    assert "SyntaxError" in syntax.text and "SystemExit: 2" in leaves.text
    assert (value.text, large.text) == ("é\n42\n", "500000\n")


async def test_python_that_dies_or_hangs_is_started_afresh(workspace, monkeypatch):
    _, died, fresh = await run(workspace, python("x = 1"), python("import os; os._exit(4)"), python("x"))
    assert died.summary == "exit code 4" and "variables are gone" in fresh.text and "NameError" in fresh.text
    monkeypatch.setattr("ivralo.actors.agent.programs.PYTHON_SECONDS", 0.2)
    (hung,) = await run(workspace, python("import time; time.sleep(300)"))
    assert hung.summary == "timed out after 0.2 s"


async def test_python_is_the_projects_and_sees_edits(workspace):
    venv.create(workspace / ".venv", symlinks=True)
    use = python("from jobs.nightly import last\nlast([1, 2])")
    fix = call("edit_file", path="jobs/nightly.py", old="len(rows)", new="-1")
    prefix, before, _, after = await run(workspace, python("import sys; print(sys.prefix)"), use, fix, use)
    assert prefix.text == f"{workspace}/.venv\n" != f"{sys.prefix}\n"
    assert "IndexError" in before.text and after.text.endswith("\n2\n")


async def test_each_agent_has_its_own_python(workspace):
    script = {
        "Begin": [python("x = 1"), call("delegate", member="code-engineer", task="Look"), "Done."],
        "Look": [python("x"), "Looked."],
    }
    async with scripted_session(workspace, script, allow=ALLOW) as session:
        await session.turn("Begin")
    assert "NameError" in session.all(e.CallEnded)[1].text


async def test_the_users_own_command_needs_no_dialog_and_reaches_the_next_turn(workspace):
    async with scripted_session(workspace, {"Begin": ["Done."]}, answers="n") as session:
        outcome = await session.shell("echo $((6 * 7))")
        async with trio.open_nursery() as nursery:
            nursery.start_soon(session.shell, "echo $$; exec sleep 300")
            await session.until(lambda: len(session.all(e.Printed)) == 2)
            nursery.cancel_scope.cancel()
        assert not psutil.pid_exists(int(session.all(e.Printed)[1].text))
        await session.turn("Begin")
    said = session.model.seen[0].said
    assert outcome.text == "42\n[Exit code 0.]" and not session.asked
    assert "$ echo $((6 * 7))\n42" in said and "The user stopped it" in said


async def test_a_yes_for_the_session_covers_the_prefix_and_no_more(workspace):
    texts = ["git status -s", "git status && git status -b", "git status; touch x", "git status >x", "git log"]
    script = {"Begin": [*map(command, texts), "Done."]}
    async with scripted_session(workspace, script, answers=lambda asked: "a" if asked.id == 1 else "n") as session:
        await session.turn("Begin")
    assert [question.detail for question in session.asked] == [texts[0], *texts[2:]]
    assert "a" not in session.asked[2].keys and not (workspace / "x").exists()


async def test_a_yes_to_a_confined_command_does_not_cover_an_unconfined_one(workspace):
    script = {
        "Begin": [open_instance("Code", "code-engineer"), command("ls -a"), "Done."],
        "Code": [command("ls"), command("ls -l"), "Listed."],
    }
    async with scripted_session(workspace, script, answers="a") as session:
        await session.turn("Begin")
    assert [question.detail for question in session.asked] == ["ls", "ls -a"]


async def test_a_stop_at_any_moment_of_starting_leaves_no_process(workspace):
    steps = [command("sleep 300", background=True), python("import time; time.sleep(300)")]
    script = {"Begin": [open_instance("Code", "code-engineer"), "Done."], "Code": [steps]}
    before = psutil.Process().children(recursive=True)
    async with scripted_session(workspace, script, answers="y") as session:
        for handle, delay in enumerate((0, 0.01, 0.03, 0.06, 0.1, 0.2), 1):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(session.turn, "Begin")
                asked = len(session.asked)
                await session.until(lambda asked=asked: session.asked[asked:])
                await trio.sleep(delay)
                await session.stop(handle)
            assert session.report(handle).status == "stopped"
            assert psutil.Process().children(recursive=True) == before
