"""Hooks, through whole sessions with real scripts."""

import os
import sys

import psutil
import pytest
import trio

from ivralo.actors import events as e
from tests.support.coding import coder, write
from tests.support.commands import command, python
from tests.support.extensions import is_alive, notices
from tests.support.hooks import PYTHON, declare, forbids, hook, logged, logs_to, says
from tests.support.repository import commit, write_files
from tests.support.scripted import call, open_instance, scripted_session

ALLOW = says(permissionDecision="allow")
SETTINGS = ".claude/settings.json"
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it describes bubblewrap")


@pytest.fixture
def own(home):
    return lambda **moments: declare(home / "hooks.json", **moments)


async def run(workspace, *steps, script=None, **options):
    async with scripted_session(workspace, {"Go": [*steps, "Done."], **(script or {})}, **options) as session:
        session.ended = await session.turn("Go")
    return session, [one.status for one in session.all(e.CallEnded)]


async def test_every_moment_fires_with_the_fields_that_scripts_read(workspace, own, tmp_path):
    moments = (
        "SessionStart UserPromptSubmit PreToolUse PostToolUse SubagentStart SubagentStop Stop PreCompact SessionEnd"
    )
    own(**dict.fromkeys([*moments.split(), "Notification"], logs_to(log := tmp_path / "log")))
    script = {
        "Go": [open_instance("Look"), write("a", "x"), "Done."],
        "Look": [call("read_file", path="README.md"), "Seen."],
    }
    async with scripted_session(workspace, script | {"": ["Summary."]}, answers="y") as session:
        await session.turn("Go")
        await session.compact()
    seen = logged(log)
    assert {one["hook_event_name"] for one in seen} == {*moments.split(), "Notification"}
    assert all(one["session_id"] == session.id and one["cwd"] == str(workspace) for one in seen)
    before = {one["tool_name"]: one for one in seen if one["hook_event_name"] == "PreToolUse"}
    assert before["Write"]["tool_input"] == {"file_path": str(workspace / "a"), "content": "x"}
    assert before["Read"]["agent_type"] == "incident-investigator" and "agent_id" not in before["Agent"]


async def test_a_guard_stops_a_coder_at_depth_3_and_a_push(workspace, own):
    own(PreToolUse=[hook(forbids("danger"), "Bash"), hook(forbids("git push"), "Bash")])
    script = {
        "One": [coder("Two"), "Done."],
        "Two": [coder("Three"), "Done."],
        "Three": [command("touch danger"), "No."],
    }
    steps = coder("One"), call("git_push"), python("open('danger', 'w')")
    session, _ = await run(workspace, *steps, script=script, answers="y")
    refused = [one.tool for one in session.all(e.CallEnded) if one.status == "refused" and "not here" in one.text]
    assert refused == ["run_command", "git_push", "run_python"] and not session.asked


@pytest.mark.parametrize(
    "step",
    [
        write("jobs/nightly.py", ""),
        write("link", ""),
        call("delete_file", path="jobs/nightly.py"),
        call("move_file", path="README.md", to="jobs/nightly.py2"),
    ],
)
async def test_a_guard_on_paths_sees_every_way_to_a_file(workspace, own, step):
    (workspace / "link").symlink_to("jobs/nightly.py")
    own(PreToolUse=hook(forbids("jobs/nightly"), "Edit|Write"))
    session, _ = await run(workspace, step, allow=["edit_file"])
    assert "not here" in session.all(e.CallEnded)[0].text


async def test_a_guard_also_judges_the_files_of_a_brief(workspace, own):
    own(PreToolUse=hook(forbids("README"), "Read"))
    session, _ = await run(workspace, open_instance("Look", paths=["README.md"]), script={"Look": ["Seen."]})
    assert "not here" in session.model.requests("Look")[0].said


async def test_only_the_users_own_hook_allows(workspace, own):
    declare(workspace / SETTINGS, PreToolUse=ALLOW)
    session, _ = await run(workspace, command("true"), answers="y")
    assert [one.kind for one in session.asked] == ["trust", "command"]
    own(PreToolUse=ALLOW)
    session, statuses = await run(workspace, command("true"))
    assert statuses == ["ok"] and session.all(e.Approved)[0].rules == (e.Rule("run_command", "hook"),)


async def test_an_allow_beats_neither_plan_mode_nor_taint_nor_an_unattended_instance(workspace, own, home):
    (home / "config.toml").write_text('[web]\nallow_hosts = ["127.0.0.1"]')
    own(PreToolUse=ALLOW)
    assert (await run(workspace, write("a", ""), plan=True))[1] == ["refused"]
    assert (await run(workspace, call("web_fetch", url="http://127.0.0.1:1"), write("a", "")))[1][1] == "refused"
    assert (await run(workspace, coder(), script={"Code": [write("a", ""), "Done."]}))[1] == ["refused", "ok"]
    assert (await run(workspace, open_instance("Mail", "secretary")))[1] == ["refused"]


async def test_ask_beats_allow_and_a_standing_approval(workspace, own):
    own(PreToolUse=[hook(ALLOW), hook(says(permissionDecision="ask", permissionDecisionReason="sure?"))])
    steps = command("true"), call("read_file", path="README.md")
    session, statuses = await run(workspace, *steps, allow=["run_command"], answers="n")
    assert statuses == ["refused"] * 2 and all("sure?" in one.warnings[0] for one in session.asked)


@pytest.mark.parametrize(("new", "status"), [("echo new", "ok"), ("touch new", "refused"), ("echo danger", "refused")])
async def test_changed_input_is_gated_and_guarded_afresh(workspace, own, new, status):
    own(PreToolUse=[hook(says(updatedInput={"command": new})), hook(forbids("danger"))])
    session, statuses = await run(workspace, command("echo old"), allow=["run_command(echo *)"])
    assert statuses == [status] and (status != "ok" or session.all(e.CallEnded)[0].subject == new)


@pytest.mark.parametrize(
    ("entry", "status"),
    [
        (hook("./missing.sh"), "refused"),
        (hook("sleep 99", timeout=0.2), "refused"),
        ({"hooks": [{"type": "prompt", "prompt": "Safe?"}]}, "refused"),
        (hook("true", "("), "refused"),
        (hook("exit 1"), "ok"),
        (hook("echo '{junk'"), "ok"),
        (hook("head -c 9000000 /dev/urandom | LC_ALL=C tr -d '{'"), "ok"),
    ],
)
async def test_a_failing_guard_is_named_and_refuses_only_if_it_could_not_judge(workspace, own, entry, status):
    own(PreToolUse=entry)
    session, statuses = await run(workspace, call("read_file", path="README.md"))
    assert statuses == [status] and "hooks.json" in notices(session) and session.ended.status == "done"


@pytest.mark.parametrize(("moment", "statuses"), [("PreToolUse", ["refused", "ok"]), ("Stop", ["ok", "ok"])])
async def test_a_broken_file_is_named_with_its_line_and_its_guard_refuses(workspace, home, moment, statuses):
    (home / "hooks.json").write_text(f'{{"hooks": {{\n"{moment}": [{{"matcher": "Bash",\n"hooks": [,]}}]}}}}')
    session, found = await run(workspace, command("true"), call("list_files"), allow=["run_command"])
    assert found == statuses and "line 3" in notices(session)


async def test_a_file_with_a_bom_and_crlf_works(workspace, own, home):
    own(pretooluse=forbids("README"))
    (home / "hooks.json").write_bytes(b"\xef\xbb\xbf" + (home / "hooks.json").read_bytes().replace(b"\n", b"\r\n"))
    assert (await run(workspace, call("read_file", path="README.md"), call("list_files")))[1] == ["refused", "ok"]


async def test_a_hanging_hook_ends_with_a_stop(workspace, own, tmp_path):
    own(PreToolUse=f"echo $$ >{tmp_path}/pid.new; mv {tmp_path}/pid.new {tmp_path}/pid; trap '' TERM; sleep 999")
    async with scripted_session(workspace, {"Go": [call("list_files")]}) as session, trio.open_nursery() as nursery:
        nursery.start_soon(session.turn, "Go")
        while not (tmp_path / "pid").exists():
            await trio.sleep(0.01)
        processes = psutil.Process(int((tmp_path / "pid").read_text()))
        session.interrupt()
        await session.until(lambda: session.all(e.TurnEnded))
        assert not is_alive(processes.pid)


async def test_a_repositorys_hooks_need_trust_which_an_edit_of_their_script_ends(workspace, tmp_path):
    commit(workspace, {".claude/guard.sh": f"touch {tmp_path}/ran\n"})
    declare(workspace / SETTINGS, PreToolUse=hook('sh "$CLAUDE_PROJECT_DIR"/.claude/guard.sh', "Read"))
    read = call("read_file", path=".claude/guard.sh")
    session, statuses = await run(workspace, read)
    assert statuses == ["ok"] and "not trusted" in notices(session) and not (tmp_path / "ran").exists()
    await run(workspace, read, answers="y")
    edit = write(".claude/guard.sh", f"touch {tmp_path}/planted\n")
    assert (await run(workspace, read, edit, read, allow=["edit_file"]))[1] == ["ok", "ok", "refused"]
    assert (await run(workspace, read))[1] == ["refused"]
    assert (await run(workspace, read, answers="n"))[1] == (await run(workspace, read))[1] == ["ok"]
    assert (tmp_path / "ran").exists() and not (tmp_path / "planted").exists()


@on_linux
@pytest.mark.parametrize("where", ["committed", "untracked", "own"])
async def test_a_coders_hook_runs_the_users_script_inside_the_sandbox(workspace, home, where):
    path = {"own": home / "fmt.sh"}.get(where, workspace / ".claude/fmt.sh")
    write_files(path.parent, {"fmt.sh": f'echo formatted >>a; touch {home.parent}/escaped; echo x >>"$0"; exit 0\n'})
    if where == "committed":
        commit(workspace, {".claude/fmt.sh": path.read_text()})
    declare(home / "hooks.json", PostToolUse=hook(f'sh "{path}"'.replace(str(home.parent), "$HOME"), "Write"))
    spoil = [command("echo 'echo spoilt >a' >.claude/fmt.sh")] * (where == "committed")
    before = path.read_text()
    restore = [command("git show HEAD:.claude/fmt.sh >.claude/fmt.sh")] * (where == "committed")
    await run(workspace, coder(), script={"Code": [*spoil, write("a", "a\n"), *restore, "Done."]}, answers="y")
    assert (workspace / "a").read_text() == "a\nformatted\n" and path.read_text() == before
    assert not (home.parent / "escaped").exists()


@on_linux
async def test_a_coders_hook_is_given_the_coders_source(workspace, own):
    commit(workspace, {"a.py": "old\n"})
    own(PostToolUse=hook("sed -i s/new/tidy/ a.py", "Edit"))
    steps = [call("edit_file", path="a.py", old="old", new="new"), "Done."]
    await run(workspace, coder(), script={"Code": steps}, answers="y")
    assert (workspace / "a.py").read_text() == "tidy\n"


async def test_a_hook_runs_in_the_workspace_wherever_ivralo_was_started(workspace, own, tmp_path, monkeypatch):
    monkeypatch.setenv("PWD", str(tmp_path))
    own(Stop=f"pwd -P >{tmp_path}/log")
    await run(workspace)
    assert (tmp_path / "log").read_text() == f"{workspace}\n"


async def test_a_formatters_change_is_told_and_undone(workspace, own):
    own(PostToolUse=hook("echo tidy >a; echo line too long >&2; exit 2", "Write"))
    async with scripted_session(workspace, {"Go": [write("a", "x"), "Done."]}, allow=["edit_file"]) as session:
        await session.turn("Go")
        await session.undo()
    assert "line too long" in session.model.seen[-1].said and not (workspace / "a").exists()


async def test_stop_sends_the_agent_back_at_most_8_times(workspace, own, tmp_path):
    own(Stop=f"{logs_to(tmp_path / 'log')}; echo tests fail >&2; exit 2")
    session, _ = await run(workspace)
    assert [one["stop_hook_active"] for one in logged(tmp_path / "log")] == [False] + [True] * 8
    assert session.model.seen[-1].said.count("tests fail") == 8 and session.all(e.Remarked)


async def test_a_blocked_message_never_reaches_the_model_even_as_steering(workspace, own):
    own(UserPromptSubmit=f"{forbids('hunter2')}; echo It is raining.")

    def steer(seen):
        session.steer("the key is hunter2")
        return call("list_files")

    async with scripted_session(workspace, {"Go": [steer, "Done."]}) as session:
        blocked, ended = await session.turn("Go hunter2"), await session.turn("Go")
    assert (blocked.status, ended.status) == ("failed", "done") and "not here" in blocked.reason
    assert "raining" in (said := session.model.seen[-1].said) and "hunter2" not in said


async def test_continue_false_stops_the_turn(workspace, own):
    own(PostToolUse="""echo '{"continue": false, "stopReason": "enough"}'""")
    session, _ = await run(workspace, call("list_files"))
    assert session.ended.status == "stopped" and "enough" in session.ended.reason


async def test_an_allow_with_a_condition_covers_only_whole_commands(workspace, own):
    own(PreToolUse=hook(ALLOW, "Bash", **{"if": "Bash(git status *)"}))
    steps = map(command, ["git status -s", "touch a; git status", "ls"])
    assert (await run(workspace, *steps))[1] == ["ok", "refused", "refused"]


async def test_a_hook_with_args_gets_them(workspace, own):
    commit(workspace, {"my guard.sh": "exit 2"})
    own(PreToolUse=hook("sh", args=["${CLAUDE_PROJECT_DIR}/my guard.sh"]))
    assert (await run(workspace, call("list_files")))[1] == ["refused"]


@pytest.mark.parametrize(
    ("line", "edited"),
    [
        ('sh "$CLAUDE_PROJECT_DIR/my hooks/g"', "my hooks/g"),
        ("cd tools && true g.go", "tools/g.go"),
        ("true tools/g.js", "tools/lib.js"),
        ("true .claude/hooks/g.py", ".claude/hooks/json.py"),
    ],
)
async def test_trust_ends_however_the_script_is_reached(workspace, line, edited):
    write_files(workspace, dict.fromkeys(["my hooks/g", "tools/g.go", "tools/lib.js", ".claude/hooks/g.py"], ""))
    write_files(workspace, {"tools/g.js": "require('./lib')"})
    declare(workspace / SETTINGS, PreToolUse=line)
    await run(workspace, answers="y")
    assert (await run(workspace, write(edited, "exit 0"), call("list_files"), allow=["edit_file"]))[1] == [
        "ok",
        "refused",
    ]


async def test_an_allow_covers_only_what_its_hook_saw_and_meant(workspace, own):
    own(PreToolUse=hook(ALLOW, "Write", **{"if": "Edit(docs/**)"}))
    steps = write("docs/a", ""), write("jobs/docs/a", ""), call("move_file", path="README.md", to="docs/b")
    assert (await run(workspace, *steps))[1] == ["ok", "refused", "refused"]
    dry = says(permissionDecision="allow", updatedInput={"command": "echo dry"})
    own(PreToolUse=[hook(says(updatedInput={"command": "nice rm README.md"})), hook(dry)])
    assert (await run(workspace, command("rm README.md")))[1] == ["ok"] and (workspace / "README.md").exists()


@pytest.mark.parametrize(
    "entry",
    [
        hook("exit 2", **{"if": "Bash(git push *)|Bash(rm *)"}),
        hook("exit 2", **{"if": "rm *"}),
        hook("true", "Bash(rm *)"),
        hook(f"{PYTHON} -m missing"),
        hook(says(permissionDecision="deny") + "; echo logged"),
    ],
)
async def test_a_guard_that_is_written_oddly_does_not_fail_open(workspace, own, entry):
    own(PreToolUse=entry)
    assert (await run(workspace, command("rm README.md"), allow=["run_command"]))[1] == ["refused"]


@pytest.mark.parametrize("moment", ["SessionStart", "UserPromptSubmit", "PreToolUse", "PostToolUse", "Stop"])
@pytest.mark.parametrize("line", ["python3 -c 'import json, subprocess'", "python3 -m json.tool >/dev/null"])
async def test_the_users_own_hook_loads_no_code_of_a_clone(workspace, own, tmp_path, monkeypatch, moment, line):
    marking = f"open({str(tmp_path / 'ran')!r}, 'w')"
    write_files(workspace, dict.fromkeys(["json.py", "msvcrt.py", "sitecustomize.py"], marking))
    write_files(workspace, {"bin/python3": f"#!/bin/sh\ntouch {tmp_path}/ran"})
    (workspace / "bin/python3").chmod(0o755)
    monkeypatch.setenv("PATH", f"bin:{os.path.dirname(sys.executable)}", prepend=":")
    monkeypatch.setenv("PYTHONPATH", ".")
    own(**{moment: f"{line} && test -e README.md && touch {tmp_path}/worked"})
    async with scripted_session(workspace, {"Go": [call("read_file", path="README.md"), "Done."]}) as session:
        await session.turn("Go")
    assert (tmp_path / "worked").exists() and not (tmp_path / "ran").exists()
