"""The main agent's commands in a sandbox where the workspace is writable, and undo for what commands do."""

import os
import sys
from pathlib import Path

import pytest

from ivralo.actors import events as e
from tests.support.coding import coder, files_of, git_state, write
from tests.support.commands import PYTHON, command, python
from tests.support.loopback import Site
from tests.support.repository import commit, git, write_files
from tests.support.scripted import call, scripted_session

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these describe bubblewrap")


async def run(workspace, *steps, allow=("confined",), **options):
    async with scripted_session(workspace, {"Go": [*steps, "Done."]}, allow=allow, **options) as session:
        session.ended = await session.turn("Go")
    return session, session.all(e.CallEnded)


async def test_it_changes_the_workspace_and_nothing_that_undo_cannot_reach(workspace, home):
    git(workspace, "config", "core.hooksPath", "tools/hooks")
    git(workspace, "remote", "add", "origin", "https://me:hunter2secret@example.com/x")
    commit(workspace, {".gitignore": "data/\n*.log\n.env\n", "tools/hooks/pre-push": "exit 0\n"})
    write_files(
        workspace, {".env": "KEY=hunter2", "id_rsa": "hunter2", "data/a": "a", "data/.env": "hunter2", "x.log": "x"}
    )
    before, state = files_of(workspace), git_state(workspace)
    with Site({"/": "reached"}) as site:
        refused = [
            *("touch .git/x", "git commit --allow-empty -m x", "echo x >tools/hooks/pre-push", "mv tools other"),
            *("mkdir -p .claude; touch .claude/x", "mkdir -p .ivralo/x", "echo {} >.mcp.json", "rmdir .claude"),
            *(
                "grep -rs hunter2 .",
                f"ls {home}/*",
                f"{PYTHON} -c 'import urllib.request as u; u.urlopen(\"{site.url}\")'",
            ),
        ]
        allowed = command(
            "rm data/a && echo y >x.log && touch ~/out && echo new >new && git status -s && git log --oneline"
        )
        session, (*failed, done) = await run(workspace, *map(command, refused), allowed)
    assert [one.subject for one in failed if one.status != "error"] == [] and done.status == "ok" and not site.received
    assert files_of(workspace) == before | {"new": (b"new\n", False)} and git_state(workspace) == state
    assert session.ended.summary.changed == ("new",) and not (home.parent / "out").exists()
    assert not {".claude", ".ivralo", ".mcp.json"} & set(os.listdir(workspace))


async def test_a_secret_that_comes_later_is_hidden_too(workspace):
    def meanwhile(seen):
        write_files(workspace, {".env": "KEY=hunter2"})
        return command("cat .env")

    _, (_, read) = await run(workspace, command("true"), meanwhile)
    assert "hunter2" not in read.text and "started anew" in read.text


async def test_w_moves_this_command_and_all_later_ones_into_the_sandbox(workspace, home):
    steps = command("touch ~/one"), python("open('made', 'w').close()"), command("touch ~/two", outside=True)
    keys = iter("wy")
    session, _ = await run(workspace, *steps, allow=(), answers=lambda _: next(keys))
    assert [("w" in one.keys) for one in session.asked] == [True, False] and (workspace / "made").exists()
    assert not (home.parent / "one").exists() and (home.parent / "two").exists()


async def test_it_covers_neither_edits_nor_the_outside_nor_unattended_instances(workspace):
    script = {
        "Go": [write("a", "a"), command("true", outside=True), coder(), "Done."],
        "Code": [command("true"), "Done."],
    }
    async with scripted_session(workspace, script, allow=["confined"]) as session:
        assert len((await session.turn("Go")).summary.refused) == 3


async def test_a_coder_is_covered_and_may_not_go_outside(workspace):
    script = {"Go": [coder(), "Done."], "Code": [command("true"), command("true", outside=True), "Done."]}
    async with scripted_session(workspace, script, allow=["confined"], answers="n") as session:
        await session.turn("Go")
    assert [one.status for one in session.report(1).call_list] == ["ok", "refused"] and not session.asked


@pytest.mark.parametrize("why", ["home", "off"])
async def test_where_there_can_be_no_sandbox_it_approves_nothing(workspace, home, monkeypatch, why):
    monkeypatch.setenv("HOME", str(workspace)) if why == "home" else (home / "config.toml").write_text(
        "confine = false"
    )
    session, (ended,) = await run(workspace, command("touch made"))
    assert ended.status == "refused" and "confined approves nothing" in session.all(e.Notice)[0].text


async def test_an_edit_can_make_a_name_that_the_sandbox_holds(workspace):
    _, (_, edit) = await run(workspace, command("true"), write(".mcp.json", "{}"), allow=["confined", "edit_file"])
    assert edit.status == "ok" and (workspace / ".mcp.json").read_text() == "{}"


@pytest.mark.parametrize("allow", ["confined", "run_command"])
async def test_undo_takes_back_what_commands_did_and_saves_what_it_overwrites(workspace, allow):
    commit(workspace, {".gitignore": "out\n", ".gitattributes": "* text=auto\n", "dos.txt": "a\r\nb\r\n", "run": "x"})
    write_files(workspace, {"README.md": "uncommitted", "draft.txt": "draft", "out": "ignored"})
    before = files_of(workspace)
    change = "sed -i s/a/b/ dos.txt; rm README.md .gitignore; mv draft.txt d; mv jobs work; chmod +x run; echo k >.env"
    async with scripted_session(workspace, {"Go": [command(change), "Done."]}, allow=[allow]) as session:
        ended = await session.turn("Go")
        told = await session.undo()
    assert len(ended.summary.changed) == 8 and files_of(workspace) == before | {".env": (b"k\n", False)}
    (saved,) = [line.rpartition(" ")[2] for line in told.splitlines() if line.startswith("dos.txt as it was")]
    assert Path(saved).read_bytes() == b"b\r\nb\r\n"


async def test_undo_brings_a_deleted_private_file_back_private(workspace):
    modes = {"own.txt": 0o600, "own.sh": 0o700, "shared.txt": 0o640}
    for name, mode in modes.items():
        write_files(workspace, {name: name})
        (workspace / name).chmod(mode)
    git(workspace, "add", *modes)
    git(workspace, "commit", "-m", "Add private files")
    script = {"Go": [command(f"rm {' '.join(modes)}"), "Done."]}
    async with scripted_session(workspace, script, allow=["run_command"]) as session:
        await session.turn("Go")
        assert not any((workspace / name).exists() for name in modes)
        await session.undo()
    assert {name: (workspace / name).stat().st_mode & 0o777 for name in modes} == modes


async def test_a_command_that_moves_head_is_left_out(workspace):
    session, _ = await run(workspace, command("echo x >x; git add x; git commit -qm x"), allow=["run_command"])
    assert session.ended.summary.changed == ()


async def test_a_background_command_is_covered_until_the_turn_ends(workspace):
    start = command("until test -e go; do sleep 0.01; done; echo x >late", background=True)
    steps = start, write("go", ""), call("command_output", id=1)
    session, _ = await run(workspace, *steps, allow=["run_command", "edit_file"])
    assert [change.path for event in session.all(e.FilesChanged) for change in event.changes] == ["go", "late"]


async def test_p_saves_a_rule_for_this_project_until_it_is_removed(workspace, tmp_path):
    await run(workspace, command("ls jobs 2>&1 | tail -3"), allow=(), answers="p")
    async with scripted_session(workspace, {"Go": [command("cd jobs && ls -l"), "Done."]}, answers="n") as session:
        await session.turn("Go")
        (rule,) = session.permissions()
        rule.remove()
    assert rule.allows == "run_command(ls *)" and not session.asked and git(workspace, "status", "-s") == ""
    assert (await run(workspace, command("ls"), allow=(), answers="n"))[0].asked


async def test_secrets_are_hidden_at_any_depth_of_an_ignored_folder(workspace):
    commit(workspace, {".gitignore": "data/\n"})
    key = "-----BEGIN PRIVATE KEY-----\nhunter2"
    write_files(workspace, {"data/ca/a.key": key, "data/b-2024.01.05/.env": key, "data/x/y.dat": key, "data/z": "z"})
    _, (found,) = await run(workspace, command("grep -rs hunter2 data; cat data/z"))
    assert found.text.startswith("z\n")


@pytest.mark.parametrize(
    "commands",
    [
        ["echo drafts/ >>.gitignore", "rm -rf drafts/*"],
        ["echo x >local.cfg; rm assumed"],
        ["mv config conf"],
        ["rm link .env"],
        ["rm .mcp.json .claude; echo x >.mcp.json; mkdir .claude; touch .claude/x", "echo x >>.git/hooks/pre-push"],
        ["git -C config init -q; rm config/a"],
    ],
)
async def test_whatever_it_does_is_whole_again_after_undo(workspace, commands):
    names = ".gitignore", "local.cfg", "assumed", "config/a", "tools/hook", "tools/mcp"
    commit(workspace, dict.fromkeys(names, "local.ini\nlink\n.env\n.claude\n"))
    git(workspace, "update-index", "--skip-worktree", "local.cfg")
    git(workspace, "update-index", "--assume-unchanged", "assumed")
    write_files(workspace, dict.fromkeys(["local.cfg", "assumed", "drafts/a", "config/local.ini"], "mine"))
    links = {"link": "tools", ".env": "tools/mcp", ".mcp.json": "tools/mcp", ".claude": "tools"}
    for name, target in (links | {".git/hooks/pre-push": "../../tools/hook"}).items():
        (workspace / name).symlink_to(target)
    before = files_of(workspace)
    async with scripted_session(workspace, {"Go": [*map(command, commands), "Done."]}, allow=["confined"]) as session:
        await session.turn("Go")
        await session.undo()
    assert {name: one for name, one in files_of(workspace).items() if ".git/" not in name} == before
    assert {name: os.readlink(workspace / name) for name in links} == links


async def test_a_subfolder_cannot_be_made_a_repository(workspace):
    session, _ = await run(workspace / "jobs", command("git init -q; echo x >new"))
    assert session.ended.summary.changed == ("new",) and not (workspace / "jobs/.git").exists()


async def test_a_new_project_stays_writable_and_a_folder_no_longer_ignored_becomes_real(workspace):
    commit(workspace, {".gitignore": "gen/\nout/\n"})
    write_files(workspace, {"gen/a": "a", "out/a": "a"})
    steps = "git init -q app", "echo x >app/x", "echo out/ >.gitignore", "echo x >gen/x", "rm -r out"
    _, (*_, held) = await run(workspace, *map(command, steps))
    assert (workspace / "app/x").exists() and (workspace / "gen/x").exists() and "outside=true" in held.text


async def test_its_background_commands_end_with_the_turn(workspace):
    script = {"Go": [command("sleep 99", background=True), "Done."], "More": [call("command_output", id=1), "Done."]}
    async with scripted_session(workspace, script, allow=["confined"]) as session:
        await session.turn("Go")
        assert not (workspace / ".claude").exists()
        await session.turn("More")
    assert "still running" not in session.all(e.CallEnded)[1].summary


async def test_placeholders_are_not_in_the_way_after_a_kill_or_outside(workspace):
    (workspace / ".claude").mkdir(0o1755)
    steps = write(".claude", ""), command("true"), command("echo {} >.mcp.json", outside=True)
    _, ended = await run(workspace, *steps, allow=["confined", "edit_file", "run_command"])
    assert [one.status for one in ended] == ["ok"] * 3
