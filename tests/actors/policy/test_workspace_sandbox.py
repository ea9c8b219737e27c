"""The main agent's commands in a sandbox where the workspace is writable, and undo for what commands do."""

import json
import os
import re
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import asynccontextmanager, closing
from pathlib import Path

import pytest
import trio

from ivralo.actors import events as e
from ivralo.runtime.worker.layer import Layer
from ivralo.runtime.worker.salvage import salvage
from ivralo.runtime.worker.sandbox import Sandbox, open_sandbox
from tests.support.coding import coder, files_of, git_state, write
from tests.support.commands import PYTHON, as_coder, command, python
from tests.support.hooks import declare, forbids
from tests.support.layers import everything_in, plan_for, without_overlays
from tests.support.loopback import Site
from tests.support.repository import commit, git, make_repository, write_files
from tests.support.scripted import all_results, call, scripted_session
from tests.support.server import IVRALO, serve

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these describe bubblewrap")


async def run(workspace, *steps, allow=("confined",), **options):
    async with scripted_session(workspace, {"Go": [*steps, "Done."]}, allow=allow, **options) as session:
        session.ended = await session.turn("Go")
    return session, session.all(e.CallEnded)


async def test_it_changes_the_workspace_and_nothing_else(workspace, home):
    git(workspace, "config", "core.hooksPath", "tools/hooks")
    git(workspace, "remote", "add", "origin", "https://me:hunter2secret@example.com/x")
    commit(workspace, {".gitignore": "data/\n*.log\n.env\n", "tools/hooks/pre-push": "exit 0\n"})
    write_files(
        workspace, {".env": "KEY=hunter2", "id_rsa": "hunter2", "data/a": "a", "data/.env": "hunter2", "x.log": "x"}
    )
    before, state = files_of(workspace), git_state(workspace)
    with Site({"/": "reached"}) as site:
        refused = [
            *("touch .git/x", "git commit --allow-empty -m x", "git branch x", "grep -Rs hunter2 .", f"ls {home}/*"),
            f"{PYTHON} -c 'import urllib.request as u; u.urlopen(\"{site.url}\")'",
        ]
        allowed = command(
            "rm data/a && echo y >x.log && touch ~/out && echo new >new && git status -s && git log --oneline"
        )
        session, (*failed, done) = await run(workspace, *map(command, refused), allowed)
    assert [one.subject for one in failed if one.status != "error"] == [] and done.status == "ok" and not site.received
    del before["data/a"]
    assert files_of(workspace) == before | {"new": (b"new\n", False), "x.log": (b"y\n", False)}
    assert session.ended.summary.changed == ("new",) and not (home.parent / "out").exists()
    assert git_state(workspace) == state


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("echo x >tools/hooks/pre-push", "tools/hooks/pre-push"),
        ("rm -r tools; ln -s jobs tools", "tools"),
        ("mkdir .claude; echo x >.claude/settings.json", ".claude"),
        ("echo x >jobs/.MCP.json", "jobs/.MCP.json"),
        ("git init -q jobs", "jobs/.git"),
        ("git init -q --bare jobs/bare", "jobs/bare"),
        ("echo x >extra.ini", "extra.ini"),
        ("echo x >monitor.sh", "monitor.sh"),
        ("echo x >.env", ".env"),
        ("rm .git; mkdir .git; echo x >.git/config", ".git"),
    ],
)
async def test_what_would_later_run_as_the_user_is_held_back_named_and_saved(workspace, home, line, named):
    commit(workspace, {"tools/hooks/pre-push": "exit 0\n", "monitor.sh": "exit 1\n"})
    for setting in ("core.hooksPath tools/hooks", "include.path ../extra.ini", "core.fsmonitor ./monitor.sh"):
        git(workspace, "config", *setting.split())
    write_files(workspace, {".env": "KEY=1"})
    before, settings = files_of(workspace), (workspace / ".git/config").read_text()
    session, (ended,) = await run(workspace, command(line))
    assert "[Not written, because" in ended.text and f": {named}" in ended.text
    assert named in session.all(e.Notice)[0].text and list(home.glob(f"saved/*/{os.path.dirname(named) or '.'}/*"))
    assert files_of(workspace) == before and (workspace / ".git/config").read_text() == settings
    assert not (workspace / "jobs/.git").exists()


async def test_a_secret_that_comes_later_is_hidden_too_unless_a_command_made_it(workspace):
    def meanwhile(seen):
        write_files(workspace, {".env": "KEY=hunter2", "notes": "-----BEGIN PRIVATE KEY-----\nhunter2"})
        return command("cat test.key .env notes")

    write_files(workspace, {"notes": "none yet"})
    _, (_, read) = await run(workspace, command("echo own >test.key"), meanwhile)
    assert "hunter2" not in read.text and read.text.startswith("own\n")


async def test_the_users_edit_during_a_command_wins_and_the_commands_is_saved(workspace, home):
    line = "echo its >>README.md; echo written; until test -e go; do sleep 0.02; done"
    async with scripted_session(workspace, {"Go": [command(line), "Done."]}, allow=["confined"]) as session:

        def edit(event):
            if isinstance(event, e.Printed):
                write_files(workspace, {"README.md": "mine", "go": ""})

        with session.listen(edit):
            await session.turn("Go")
        told = await session.undo()
    assert (workspace / "README.md").read_text() == "mine" and "no change to undo" in told
    assert "someone else changed it" in session.all(e.CallEnded)[0].text and list(home.glob("saved/*/README.md"))


async def test_a_file_that_the_user_moves_in_with_its_folder_wins_too(workspace):
    write_files(workspace, {"out/a": "old", "mine/a": "mine"})
    line = "echo its >out/a; echo written; until test -e go; do sleep 0.02; done"
    async with scripted_session(workspace, {"Go": [command(line), "Done."]}, allow=["confined"]) as session:

        def swap(event):
            if isinstance(event, e.Printed):
                subprocess.run("mv out older; mv mine out; touch go", shell=True, cwd=workspace, check=True)

        with session.listen(swap):
            await session.turn("Go")
    assert (workspace / "out/a").read_text() == "mine"


@pytest.mark.parametrize(
    ("line", "meanwhile", "left"),
    [
        ("rm -r out; mkdir out", "mv mine out", {"out/mine/a": "mine", "out/a": None}),
        ("echo its >out/a", "mv out older; mv mine out", {"out/a": "mine"}),
        ("echo its >out/a", "true", {"out/a": "its\n"}),
    ],
)
async def test_another_sandboxs_look_changes_nothing_in_what_lands(workspace, home, line, meanwhile, left):
    write_files(workspace, {"out/a": "old", "mine/a": "mine"})
    await trio.sleep(0.1)  # A folder that has only just changed is listed again in any case.
    project = (plan := plan_for(workspace, home)).project
    await project.refresh(lambda _: True)
    (workspace / "out/a").write_text("edited before")
    async with open_sandbox(plan) as sandbox, sandbox.running() as worker:
        await worker.start(["sh", "-c", line], 60).wait()
        await trio.run_process(meanwhile, shell=True, cwd=workspace)
        async with project.lock:
            await project.refresh(lambda _: True)
    assert {name: (workspace / name).read_text() if (workspace / name).exists() else None for name in left} == left


async def test_what_a_command_writes_as_the_users_edits_reach_it_lands_or_is_saved(workspace, home):
    names = [f"s/{number:03}" for number in range(200)]
    write_files(workspace, dict.fromkeys(names, "old\n"))
    line = "for f in s/*; do until grep -q user $f; do sleep .001; done; echo its >>$f; done"
    async with open_sandbox(plan_for(workspace, home)) as sandbox, sandbox.running() as worker:
        await worker.start(["sh", "-c", "sed -i s/old/first/ s/*"], 60).wait()
        await sandbox.settle()
        job = worker.start(["sh", "-c", line], 60)
        write_files(workspace, dict.fromkeys(names, "user\n"))
        await sandbox.settle()
        await job.wait()
    versions = {name: [workspace / name, *home.glob(f"saved/*/{name}")] for name in names}
    assert [name for name in names if not any(one.read_text() == "user\nits\n" for one in versions[name])] == []


@pytest.mark.parametrize("is_running", [True, False])
async def test_a_save_that_a_running_command_overwrites_is_kept_and_named(workspace, home, is_running):
    line, told = ["sh", "-c", "until test -e go; do sleep 0.02; done; echo its >README.md"], []
    async with open_sandbox(plan_for(workspace, home, tell=told.append)) as sandbox, sandbox.running() as worker:
        job = worker.start(line if is_running else ["sleep", "300"], 60)
        write_files(workspace, {"README.md": "mine"})
        async with sandbox.running():
            await worker.start(["true"], 60).wait()
        write_files(workspace, {"go": ""})
        if is_running:
            await sandbox.settle()
            await job.wait()
        else:
            async with sandbox.running():
                await worker.start(line, 60).wait()
    assert (workspace / "README.md").read_text() == "its\n"
    assert [one.read_text() for one in home.glob("saved/*/README.md")] == ["mine"] * is_running
    assert ["Overwritten" in note and "README.md" in note for note in told] == [True] * is_running


async def test_a_save_that_a_running_command_deletes_is_kept_and_named(workspace, home):
    told = []
    async with open_sandbox(plan_for(workspace, home, tell=told.append)) as sandbox, sandbox.running() as worker:
        job = worker.start(["sh", "-c", "until test -e go; do sleep 0.02; done; rm notes"], 60)
        for name in ("notes", "go"):
            write_files(workspace, {name: "mine"})
            await sandbox.settle()
        await job.wait()
    assert not (workspace / "notes").exists() and [one.read_text() for one in home.glob("saved/*/notes")] == ["mine"]
    assert ["deleted" in note and "notes" in note for note in told] == [True]


@pytest.mark.parametrize("has_overlays", [True, False])
async def test_after_a_kill_what_had_not_landed_is_saved_or_named(workspace, home, tmp_path, monkeypatch, has_overlays):
    commit(workspace, {"a": "a", "out/b": "b", "out/c": "c", "stays": ""})
    write_files(workspace, {".env": "hidden"})
    if not has_overlays:
        without_overlays(tmp_path, monkeypatch)
    plan = plan_for(workspace, home)
    async with open_sandbox(plan) as sandbox, sandbox.running() as worker, plan.project.lock:  # So nothing lands.
        await worker.start(["sh", "-c", "sleep 0.02; mv a moved; rm -r out; mkdir out; echo c >out/c"], 60).wait()
        (told,) = salvage(sandbox.layer.folder, home)
    assert "deleted or moved a, out/b, and" in told
    assert {one.name: one.read_text() for one in home.glob("saved/**/*") if one.is_file()} == {"moved": "a", "c": "c\n"}


async def test_settings_and_scripts_with_a_token_are_hidden_and_named(workspace, home, monkeypatch):
    token = "q8Zr4TmW0bXk7Lc2Vn5HdJ9sYf3Gp6Ae1UoB"
    secrets = {
        ".yarnrc.yml": "npmAuthToken: hidden",
        "pip.conf": "index-url = https://me:hidden@m.test",
        ".claude/settings.local.json": f'{{"env": {{"SERVICE_API_KEY": "{token}"}}}} hidden',
        ".mcp.json": " " * 5000 + f'{{"args": [\n  "--access-token",\n  "sbp_{token}"]}} hidden',
        ".dvc/config.local": f"secret_access_key = {token} hidden",
        "both.pem": f"-----BEGIN CERTIFICATE-----\n{'A' * 5000}\n-----BEGIN PRIVATE KEY-----\nhidden",
        ".dbrc": f"postgres://me:{token}@db.test hidden",
    }
    plain = {
        "web/.yarnrc.yml": "nodeLinker: shown",
        "config.toml": 'api_key = "sk-your-key-goes-here"  # shown',
        "out/info": f'{{"signature": "{token}"}} shown',
        "tests/login.json": f'{{"token": "ghp_{token}"}} shown',
        "out/ca.pem": "-----BEGIN CERTIFICATE-----\nshown",
        ".next/server/manifest.json": f'{{"encryptionKey": "{token}"}} shown',
        ".next/cache/.info": f'{{"encryption.key": "{token}"}} shown',
        ".eslintrc.js": "const auth = createOAuth2Client(); // shown",
    }
    write_files(workspace, secrets | plain)
    write_files(home.parent, {"bin/deploy": f"#!/bin/sh\ncurl -H 'Authorization: Bearer {token}' # hidden"})
    write_files(home.parent, {"bin/lib/work.conf": f"ghp_{token} hidden", "bin/lib/mail.env": "MAIL=hidden"})
    write_files(home.parent, {"bin/lib/backup": "  export BACKUP_PASSWORD='hidden words'"})
    write_files(home.parent, {"bin/lib/dump": "mysqldump -u root -pSummer2024 # hidden"})
    monkeypatch.setenv("PATH", str(home.parent / "bin"), prepend=":")
    reads = [call("read_file", path=name) for name in secrets]
    _, ended = await run(
        workspace, command(f"cat ~/bin/deploy ~/bin/lib/* {' '.join(secrets | plain)}"), *reads, attended=False
    )
    assert not any("hidden" in one.text for one in ended) and ended[0].text.count("shown") == len(plain)
    assert f"as untracked secrets files: {', '.join(sorted(secrets))}." in ended[0].text


@pytest.mark.parametrize("name", ["deploy", "new"])
async def test_a_secret_on_path_that_is_saved_while_programs_run_stays_hidden(workspace, home, monkeypatch, name):
    def save(seen):
        write_files(home.parent, {"draft": secret})
        (home.parent / "draft").replace(home.parent / "bin" / name)
        return command("cat ~/bin/*")

    write_files(home.parent, {"bin/deploy": (secret := "ghp_q8Zr4TmW0bXk7Lc2Vn5HdJ9sY"), "bin/plain": "shown"})
    monkeypatch.setenv("PATH", str(home.parent / "bin"), prepend=":")
    _, (_, ended) = await run(workspace, command("sleep 300", background=True), save)
    assert "shown" in ended.text and secret not in ended.text and "programs were ended" in ended.text


@pytest.mark.parametrize(
    "more", ["", "git config core.fsmonitor ./a", "touch .git/hooks/pre-commit", "echo .. >.git/commondir"]
)
async def test_a_new_clone_in_an_ignored_folder_lands_only_if_it_is_plain(workspace, more):
    commit(workspace, {".gitignore": "out\n"})
    git(workspace, "bundle", "create", "lib.bundle", "HEAD")
    script = {"Go": [command(f"git clone -q lib.bundle out/lib; cd out/lib; {more}"), "Done."]}
    async with scripted_session(workspace, script, allow=["confined"]) as session:
        await session.turn("Go")
        assert (workspace / "out/lib/.git/HEAD").exists() == (not more) == (not session.all(e.Notice))
        await session.undo()
    assert not list(workspace.glob("out/**/HEAD"))


@pytest.mark.parametrize("staging", ["git add .env", "git add .env; git reset -q", "git stash -uq"])
async def test_a_build_can_fetch_into_its_clone_and_remove_it(workspace, staging):
    commit(workspace, {".gitignore": "out\n"})
    git(workspace, "bundle", "create", "lib.bundle", "--all")
    commit(workspace, {})
    for name in ("lib", "own"):
        git(workspace, "clone", "-q", str(workspace / "lib.bundle"), f"out/{name}")
    write_files(workspace, {"out/own/.env": "hunter2"})
    subprocess.run(staging, shell=True, cwd=workspace / "out/own", check=True)
    back = command("cd out/lib && git fetch -q ../../lib.bundle && git checkout -q HEAD~")
    dig = command("git -C out/own cat-file --batch-all-objects --batch | grep -ac hunter2")
    (moved, dug), _ = await as_coder(workspace, back, dig)
    assert moved.text == "[Exit code 0.]" and dug.text.startswith("0")
    await run(workspace, back, command("git -C out/lib config core.fsmonitor ./a"))
    assert git(workspace / "out/lib", "rev-parse", "HEAD") == git(workspace, "rev-parse", "HEAD~2")
    assert "fsmonitor" not in (workspace / "out/lib/.git/config").read_text()
    await run(workspace, command("rm -rf out/lib"))
    assert not (workspace / "out/lib").exists()


@pytest.mark.parametrize("line", ["rm -rf out", "git -C out/lib branch -D old", "rm -rf out; git clone -q all out/lib"])
async def test_what_is_deleted_in_such_a_clone_while_programs_run_lands_at_their_end(workspace, line):
    commit(workspace, {".gitignore": "out\n"})
    git(workspace, "bundle", "create", "all", "--all")
    git(workspace, "clone", "-q", str(workspace), "out/lib")
    git(workspace / "out/lib", "branch", "old")
    session, _ = await run(workspace, command("sleep 300", background=True), command(line), command("true"))
    assert not (workspace / "out/lib/.git/refs/heads/old").exists()
    assert ["lands once no program runs" in one.text for one in session.all(e.Notice)] == [True]
    assert (workspace / "out/lib/.git/HEAD").exists() == (workspace / "out").exists() == (line != "rm -rf out")


async def test_a_coders_edit_is_newer_than_what_the_user_built_while_its_program_ran(workspace):
    def build(seen):
        write_files(workspace, {"a.o": "the user's"})
        return command("touch stop; until test -e stopped; do sleep 0.02; done")

    commit(workspace, {".gitignore": "*.o\n"})
    waits = command("until test -e stop; do sleep 0.02; done; touch stopped", background=True)
    steps = waits, command("echo its >a.c; sleep 0.02"), build, call("command_output", id=1), command("sleep 0.1")
    ended, _ = await as_coder(workspace, *steps, command("test a.c -nt a.o"))
    assert ended[-1].status == "ok"


async def test_git_is_true_after_the_user_stages_in_such_a_clone(workspace):
    def stage(seen):
        subprocess.run("echo more >>README.md; git add README.md", shell=True, cwd=workspace / "out/lib", check=True)
        return command("git -C out/lib status -s")

    commit(workspace, {".gitignore": "out\n"})
    git(workspace, "clone", "-q", str(workspace), "out/lib")
    _, (_, ended) = await run(workspace, command("sleep 300", background=True), stage)
    assert ended.text.startswith("M  README.md\n[")


async def test_such_a_clone_lands_and_goes_back_whole_or_not_at_all(workspace):
    def meanwhile(seen):
        git(clone, "tag", "mine")
        return command("true")

    commit(workspace, {".gitignore": "out\n"})
    git(workspace, "clone", "-q", str(workspace), clone := workspace / "out/lib")
    await run(workspace, command("sleep 300", background=True), command("rm -rf out/lib/.git"), meanwhile)
    assert git(clone, "tag").strip() == "mine"
    script = {"Go": [command("git -C out/lib commit -q --allow-empty -m its"), "Done."]}
    async with scripted_session(workspace, script, allow=["confined"], answers="n") as session:
        await session.turn("Go")
        git(clone, "commit", "-q", "--allow-empty", "-m", "mine")
        await session.undo()
    assert git(clone, "log", "-2", "--format=%s").split() == ["mine", "its"]


async def test_undo_asks_before_it_takes_objects_from_a_clone_that_the_user_went_on_with(workspace):
    commit(workspace, {".gitignore": "out\n"})
    git(workspace, "clone", "-q", str(workspace), clone := workspace / "out/lib")
    script = {"Go": [command("git -C out/lib commit -q --allow-empty -m its"), "Done."]}
    async with scripted_session(workspace, script, allow=["confined"], answers="n") as session:
        await session.turn("Go")
        await trio.run_process("sleep 0.02; git branch keep", shell=True, cwd=clone)
        await session.undo()
    assert len(session.asked) == 1 and git(clone, "log", "-1", "--format=%s", "keep").strip() == "its"


async def test_a_coders_edit_that_has_not_reached_its_programs_is_newer_than_the_users_build(workspace):
    def build(seen):
        time.sleep(0.02)  # One tick of the file system's clock, with no look in between.
        write_files(workspace, {"a.o": "the user's"})
        return command("test a.c -nt a.o")

    commit(workspace, {".gitignore": "*.o\n"})
    steps = (
        command("sleep 300", background=True),
        command("echo 1 >a.c"),
        call("edit_file", path="a.c", old="1", new="2"),
    )
    ended, _ = await as_coder(workspace, *steps, build)
    assert ended[-1].status == "ok"


async def test_a_stash_in_such_a_clone_lands_with_what_it_takes(workspace):
    commit(workspace, {".gitignore": "out\n"})
    git(workspace, "clone", "-q", str(workspace), "out/lib")
    write_files(workspace, {"out/lib/README.md": "mine"})
    await run(workspace, command("git -C out/lib stash"))
    git(workspace / "out/lib", "stash", "pop")
    assert (workspace / "out/lib/README.md").read_text() == "mine"


async def test_a_fetched_dependency_has_git_and_a_copied_one_loses_its_password(workspace):
    commit(workspace, {".gitignore": "out\nnode_modules\n"})
    make_repository(workspace / "out/lib", {"test/a.key": "shown"})
    git(make_repository(workspace / "out/own", {".env": "A=hidden"}), "checkout", "-q", "--detach")
    write_files(workspace, {"node_modules/a/.env": "API_KEY=hidden", "node_modules/b/.env": "HOST=shown"})
    line = "git -C out/lib show HEAD:test/a.key; git -C out/own show HEAD:.env; cat out/own/.env node_modules/*/.env"
    _, (ended,) = await run(workspace, command(line))
    assert ended.text.count("shown") == 2 and "=hidden" not in ended.text


async def test_a_link_that_the_user_replaces_with_a_folder_is_one_at_the_next_command(workspace):
    def replace(seen):
        subprocess.run("rm src; mv lib src", shell=True, cwd=workspace, check=True)
        return command("cat src/a")

    write_files(workspace, {"src/a": "there"})
    _, ended = await run(
        workspace, command("sleep 300", background=True), command("mv src lib; ln -s lib src"), replace
    )
    assert ended[-1].text.startswith("there")


async def test_landing_one_hard_link_is_not_taken_for_an_edit_to_the_other(workspace, home):
    write_files(workspace, {"a": "old"})
    os.link(workspace / "a", workspace / "b")

    @asynccontextmanager
    async def meanwhile(files, ignored):
        if workspace / "a" in files:
            await worker.start(["sed", "-i", "s/old/new/", "b"], 60).wait()
        yield

    async with open_sandbox(plan_for(workspace, home, record=meanwhile)) as sandbox, sandbox.running() as worker:
        await worker.start(["sed", "-i", "s/old/new/", "a"], 60).wait()
        await sandbox.settle()
    assert (workspace / "b").read_text() == "new"


async def test_a_link_to_a_folder_can_become_a_copy_of_it(workspace):
    (workspace / "lib").symlink_to("jobs")
    await run(workspace, command("rm lib; cp -r jobs lib"))
    assert not (workspace / "lib").is_symlink() and files_of(workspace / "lib") == files_of(workspace / "jobs")


async def test_a_full_disk_stops_the_command_and_leaves_the_files_whole(workspace, home, tmp_path):
    (small := tmp_path / "small").mkdir()
    before, fill = files_of(workspace), "while :; do head -c 999999 /dev/zero; sleep .01; done >~/big"
    with serve({"Go": [command(f"echo x >>README.md; {fill}"), command("rm ~/big"), all_results]}):
        start = f"cp {home}/config.toml {small} && IVRALO_HOME={small} {IVRALO} ask Go --allow confined"
        inside = ["bwrap", "--dev-bind", "/", "/", "--size", str(64 << 20), "--tmpfs", small, "sh", "-c", start]
        asked = subprocess.run(inside, cwd=workspace, capture_output=True, text=True)
    assert "disk is nearly full" in asked.stdout and asked.stdout.endswith("[Exit code 0.]\n"), asked.stderr
    assert files_of(workspace) == before | {"README.md": (b"# Jobs\nx\n", False)}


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


@pytest.mark.parametrize("allow", ["confined", "run_command"])
async def test_undo_takes_back_what_commands_did_and_saves_what_it_overwrites(workspace, allow):
    commit(workspace, {".gitignore": "out\n", ".gitattributes": "* text=auto\n", "dos.txt": "a\r\nb\r\n", "run": "x"})
    write_files(workspace, {"README.md": "uncommitted", "draft.txt": "draft", "out": "ignored"})
    before = files_of(workspace)
    change = "sed -i s/a/b/ dos.txt; rm README.md .gitignore; mv draft.txt d; mv jobs work; chmod +x run"
    async with scripted_session(workspace, {"Go": [command(change), "Done."]}, allow=[allow]) as session:
        ended = await session.turn("Go")
        told = await session.undo()
    assert len(ended.summary.changed) == 8 and files_of(workspace) == before
    saved = [line.rpartition(" ")[2] for line in told.splitlines() if line.startswith("dos.txt as it was")]
    assert [Path(one).read_bytes() for one in saved] == [b"b\r\nb\r\n"] * (allow == "run_command")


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


@pytest.mark.parametrize("key", "yn")
async def test_undo_asks_once_about_what_may_be_the_users_and_a_commit_changes_nothing(workspace, key):
    write_files(workspace, {".env": "KEY=1"})
    script = {"Go": [command("touch x y; git add x; git commit -qm x; rm .env README.md"), "Done."]}
    async with scripted_session(workspace, script, allow=["run_command"], answers=key) as session:
        await session.turn("Go")
        await session.undo()
    (asked,) = session.asked
    assert asked.files == ("x", "y") and "No copy was kept of .env" in asked.warnings[0]
    assert (workspace / "x").exists() == (key == "n") and (workspace / "README.md").exists()
    assert "cannot bring back .env" in session.all(e.Notice)[0].text


async def test_undo_gives_build_output_its_old_time(workspace):
    commit(workspace, {".gitignore": "out/\n"})
    write_files(workspace, {"out/a.o": "old"})
    os.utime(workspace / "out/a.o", (1000, 1000))
    async with scripted_session(workspace, {"Go": [command("rm -r out"), "Done."]}, allow=["confined"]) as session:
        await session.turn("Go")
        assert not (workspace / "out").exists()
        await session.undo()
    assert (workspace / "out/a.o").stat().st_mtime == 1000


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


async def test_a_background_command_outlasts_the_turn_and_a_refusal_and_sees_later_edits(workspace):
    wait = "until grep -qs {} {}; do sleep 0.02; done; echo {} >>log".format
    line = f"echo 0 >log; {wait('agent', 'a', 1)}; {wait('user', 'README.md', 2)}; {wait('user', 'log', 3)}"
    script = {
        "Go": [command(line, background=True), write("build/x", ""), write("a", "agent"), "Done."],
        "More": [call("command_output", id=1), "Done."],
    }

    async def until_logged(text):
        while not (log.exists() and log.read_text().endswith(text)):
            await trio.sleep(0.02)

    keys, log = iter("ny"), workspace / "log"
    async with scripted_session(workspace, script, allow=["confined"], answers=lambda _: next(keys)) as session:
        await session.turn("Go")
        await until_logged("1\n")
        write_files(workspace, {"draft": "user"})
        (workspace / "draft").replace(workspace / "README.md")
        await until_logged("2\n")
        log.write_text("user\n")
        await session.turn("More")
    assert log.read_text() == "user\n3\n" and session.all(e.CallEnded)[-1].summary == "exit code 0"


async def test_git_says_the_same_inside_as_outside(workspace):
    git(workspace, "tag", "-am", "One", "v1")
    commit(workspace, {"b": "b"})
    write_files(workspace, {"staged": "new", "README.md": "edited"})
    git(workspace, "add", "staged")
    line = "git status -sb; git diff HEAD; git diff --cached; git describe --dirty; git log --all --oneline"

    def later(seen):
        commit(workspace, {})
        return command(line)

    first = subprocess.check_output(line, shell=True, cwd=workspace, text=True)
    _, ended = await run(workspace, command(line), later)
    second = subprocess.check_output(line, shell=True, cwd=workspace, text=True)
    assert [one.text for one in ended] == [f"{one}[Exit code 0.]" for one in (first, second)]


async def test_a_file_that_the_users_program_has_open_is_not_replaced(workspace):
    with closing(sqlite3.connect(workspace / "app.db", isolation_level=None)) as users:
        users.executescript("pragma journal_mode = wal; create table t (n); insert into t values (1)")
        query = (
            f"""{PYTHON} -c "import sqlite3; print(sqlite3.connect('app.db').execute('select n from t').fetchall())" """
        )
        async with scripted_session(workspace, {"Go": [command(query), "Done."]}, allow=["confined"]) as session:
            await session.turn("Go")
        users.execute("insert into t values (2)")
    with closing(sqlite3.connect(workspace / "app.db")) as later:
        assert later.execute("select n from t").fetchall() == [(1,), (2,)]
    assert session.all(e.CallEnded)[0].text.startswith("[(1,)]\n[Not written, because another program has it open")


async def test_a_file_that_changes_under_a_program_that_has_it_open_is_named_once_and_saved(workspace, home):
    def empty(seen):
        (workspace / "log").write_text("")
        return command("touch go; until test -e done; do sleep 0.02; done")

    writer = command(
        "exec >>log; echo one; until test -e go; do sleep 0.02; done; echo two; touch done", background=True
    )
    script = {"Go": [writer, command("until test -s log; do sleep 0.02; done"), empty, "Done."]}
    async with scripted_session(workspace, script, allow=["confined"]) as session:
        await session.turn("Go")
    (saved,) = home.glob("saved/*/log")
    assert (workspace / "log").read_text() == "" and saved.read_text() == "one\ntwo\n"
    assert sum("someone else changed it" in one.text for one in session.all(e.Notice)) == 1


async def test_what_it_leaves_at_home_is_named_and_a_checkout_fails_whole(workspace):
    git(workspace, "config", "--global", "init.defaultBranch", "main")
    commit(workspace, {"README.md": "later"})
    write_files(workspace, {"main": "old"})
    hidden = "git config --global a.b c; echo x >>~/.bashrc; mkdir -p ~/.local/bin; echo x >~/.local/bin/x"
    lines = "echo new >main", "mkdir ~/backup; cp README.md ~/backup", "git checkout HEAD~", hidden, "git config a.b"
    more = command("echo x >>~/backup/README.md; echo x >~/.local/bin/y")
    _, (built, copied, switched, dotted, later, again) = await run(workspace, *map(command, lines), more)
    assert re.match(r"\[Not kept: \S+/.bashrc, \S+/.gitconfig, \S+/.local/bin\. ", dotted.text)
    assert later.text.startswith("c\n") and "Not kept" not in later.text
    assert re.match(r"\[Not kept: \S+/backup/README.md\. ", again.text)
    assert "Not " not in built.text and (workspace / "main").read_text() == "new\n"
    assert re.match(r"\[Not kept: \S+/backup/README.md\. ", copied.text)
    assert switched.status == "error" and (workspace / "README.md").read_text() == "later"


async def test_what_a_coder_changes_where_no_patch_reaches_is_named(workspace):
    commit(workspace, {".gitignore": "dist/\nbuild/\n", "local.ini": "", "run.sh": "", "old": "", "tool.sh": ""})
    write_files(workspace, {"dist/a": "", "build/a": "", "build/b": ""})
    carried = "git rm -q old; chmod +x tool.sh; echo x >>README.md; git add -u; echo y >>README.md; rm build/a"
    lines = carried, "git rm -q --cached local.ini; git update-index --chmod=+x run.sh; rm -r dist"
    (quiet, told), report = await as_coder(workspace, *map(command, lines))
    assert "Not kept" not in quiet.text and "Not kept: the deletion of dist. " in told.text
    assert "Not kept: what is staged for local.ini, what is staged for run.sh. " in told.text
    assert "local.ini, what" in report.text and "deletion of dist" in report.text


async def test_a_secrets_file_that_commands_made_and_can_read_is_not_called_hidden(workspace):
    lines = "echo K=new >.env.test", "cat .env.test; echo L=2 >>.env.test", "rm .env.test"
    _, ended = await run(workspace, *map(command, lines))
    assert ended[1].text.startswith("K=new") and not any("Hidden" in one.text for one in ended)


async def test_an_export_to_a_place_that_does_not_last_is_named(workspace):
    export = command("echo x | tee /tmp/export.csv ~/report.csv")
    _, (ended,) = await run(workspace, export)
    _, report = await as_coder(workspace, export)
    assert all(re.search(r"Not kept: /tmp/export.csv, \S+/report.csv\. ", one.text) for one in (ended, report))


@pytest.mark.parametrize("folder", ["/tmp/out", "/var/tmp/out", "/dev/shm/out", "~/.config/out"])
async def test_a_folder_that_does_not_last_is_named_once_for_every_agent(workspace, folder):
    steps = [command(f"mkdir -p {folder}/deep; echo x >{folder}/deep/{name}") for name in "ab"]
    _, mains = await run(workspace, *steps)
    coders, report = await as_coder(workspace, *steps)
    told = [bool(re.search(rf"Not kept: \S*{folder.lstrip('~')}\. ", one.text)) for one in (*mains, *coders, report)]
    assert told == [True, False, True, False, True]


async def test_a_sandbox_that_closes_while_an_edit_is_passed_in_reports_no_error(workspace, home, monkeypatch):
    def late(layer, view, is_mounted, *rest):
        if is_mounted:
            trio.from_thread.run_sync(scope.cancel)
            trio.from_thread.run(closed.wait)
            seen.append(os.fstat(view))
        update(layer, view, is_mounted, *rest)

    @asynccontextmanager
    async def watched(sandbox):
        try:
            async with opening(sandbox) as worker:
                yield worker
        finally:
            closed.set()

    update, opening, closed, told, seen = Layer.update, Sandbox._open, trio.Event(), [], []
    monkeypatch.setattr(Layer, "update", late)
    monkeypatch.setattr(Sandbox, "_open", watched)
    with trio.CancelScope() as scope:
        async with open_sandbox(plan_for(workspace, home, tell=told.append)) as sandbox, sandbox.running() as worker:
            worker.start(["sleep", "300"])
            write_files(workspace, {"README.md": "mine"})
    assert len(seen) == 1 and not told and (workspace / "README.md").read_text() == "mine"


async def test_a_script_of_the_users_own_guard_is_held_back(workspace, home):
    commit(workspace, {"guard.sh": forbids("forbidden")})
    declare(home / "hooks.json", PreToolUse='sh "$CLAUDE_PROJECT_DIR/guard.sh"')
    _, (held, refused) = await run(workspace, command("echo >guard.sh"), command("echo forbidden"))
    assert "as the user: guard.sh" in held.text and refused.status == "refused"


@pytest.mark.parametrize(
    ("line", "script"),
    [
        ('sh "$(git rev-parse --show-toplevel)/s/a.sh"', "s/a.sh"),
        ("sh -c 'sh s/a.sh --quick'", "s/a.sh"),
        ("sh -c 'cd s && sh a.sh'", "s/a.sh"),
        ("""sh -c 'sh "$CLAUDE_PROJECT_DIR"/s/a.sh'""", "s/a.sh"),
        ("sh .lint.sh", ".lint.sh"),
        ("sh -e odd.hook", "odd.hook"),
        ('sh "$(pwd)/s/.plain"', "s/.plain"),
        ("[ ! -f s/new.sh ] || sh s/new.sh", "s/new.sh"),
    ],
)
async def test_a_hooks_script_is_held_back_however_it_is_spelled_and_its_data_is_not(workspace, home, line, script):
    commit(
        workspace,
        {"s/a.sh": "", "odd.hook": "", "s/.plain": "", ".lint.sh": "", "lock.json": "", "go.sum": "", "A.md": ""},
    )
    declare(
        home / "hooks.json",
        Stop=f"{line}; echo 'lock.json|go.sum' ./A.md .gitignore tests/unit >/dev/null; [ -f go.mod ] || :",
    )
    written = "go.mod lock.json go.sum A.md .gitignore tests/unit/a"
    _, (ended,) = await run(workspace, command(f"mkdir -p tests/unit; echo touch ran | tee {script} {written}"))
    assert f"as the user: {script}." in ended.text and not (workspace / "ran").exists()
    assert all((workspace / name).read_text() == "touch ran\n" for name in written.split())


async def test_the_package_of_a_hooks_script_is_held_back_whole(workspace, home):
    commit(workspace, {".gitignore": "node_modules\n", "node_modules/a/cli.js": "", "node_modules/a/1.js": ""})
    declare(home / "hooks.json", Stop="true node_modules/a/cli.js")
    await run(workspace, command("cd node_modules; rm -r a; mkdir a b; echo 2 | tee a/cli.js a/2.js b/2.js"))
    left = sorted(str(one.relative_to(workspace / "node_modules")) for one in workspace.glob("node_modules/*/*"))
    assert left == ["a/1.js", "a/cli.js", "b/2.js"]


@pytest.mark.parametrize("moment", ["PostToolUse", "Stop"])
async def test_undo_takes_back_what_a_hook_wrote_in_other_files(workspace, home, moment):
    write_files(workspace, {"other": "mine"})
    declare(home / "hooks.json", **{moment: "echo formatted | tee other new >/dev/null"})
    before, script = files_of(workspace), {"Go": [call("write_file", path="new", content="x"), "Done."]}
    async with scripted_session(workspace, script, allow=["edit_file"], answers="n") as session:
        await session.turn("Go")
        assert (workspace / "other").read_text() == "formatted\n"
        await session.undo()
    assert [one.read_text() for one in home.glob("overwritten/**/new")].count("formatted\n") == 1
    assert (workspace / "other").read_text() == "mine" and not session.asked and files_of(workspace) == before


async def test_a_script_that_gits_settings_name_is_held_back_however_it_is_spelled(workspace):
    git(workspace, "config", "filter.a.clean", """sh -c 'sh .clean "$(pwd)/jobs/top.sh"' """)
    git(workspace, "config", "alias.b", "!./new")
    write_files(workspace, {".clean": "cat"})
    before = files_of(workspace)
    _, (ended,) = await run(workspace, command("echo x | tee .clean jobs/top.sh new"))
    assert files_of(workspace) == before and ".clean, jobs/top.sh, new" in ended.text


async def test_the_users_own_ignore_rules_hold(workspace, home):
    write_files(home.parent, {"ignores": "*.scratch\n"})
    git(workspace, "config", "--global", "core.excludesFile", "~/ignores")
    write_files(workspace, {"notes.scratch": "", "junk": ""})
    async with scripted_session(workspace, {"Go": [command("git clean -fd"), "Done."]}, allow=["confined"]) as session:
        await session.turn("Go")
    assert (workspace / "notes.scratch").exists() and not (workspace / "junk").exists()


async def test_undo_says_beforehand_that_ignored_files_deleted_outside_are_gone(workspace):
    commit(workspace, {".gitignore": "data\n"})
    write_files(workspace, {"data/rows": ""})
    async with scripted_session(workspace, {"Go": [command("rm -r data README.md"), "Done."]}, answers="y") as session:
        await session.turn("Go")
        await session.undo()
    assert "No copy was kept of data" in session.asked[-1].warnings[0] and (workspace / "README.md").exists()


async def test_what_is_written_to_mapped_memory_lands(workspace):
    write_files(workspace, {"mapped": "0"})
    start = python("import mmap; f = open('mapped', 'r+b'); m = mmap.mmap(f.fileno(), 1); m[0] = 49")
    await run(workspace, start, python("m[0] = 50; m.close(); f.close()"))
    assert (workspace / "mapped").read_text() == "2"


async def test_undo_puts_folders_back_as_they_were(workspace):
    write_files(workspace, {"private/a": ""})
    (workspace / "private/empty").mkdir()
    (workspace / "private").chmod(0o700)
    (workspace / "out").mkdir()
    before = everything_in(workspace)
    line = "rm -r private; mkdir -p new/empty; touch out/a new/a; chmod 555 new"
    async with scripted_session(workspace, {"Go": [command(line), "Done."]}, allow=["confined"]) as session:
        await session.turn("Go")
        await session.undo()
    assert everything_in(workspace) == before


@pytest.mark.parametrize("key", "yn")
async def test_after_a_kill_undo_asks_about_what_the_user_may_have_done_since(workspace, key):
    ask = [IVRALO, "ask", "Go", "--allow", "run_command"]
    with serve({"Go": [command("touch made; sleep 999")]}), subprocess.Popen(ask, cwd=workspace) as asking:
        subprocess.run("timeout 60 sh -c 'until test -e made; do sleep 0.02; done'", shell=True, cwd=workspace)
        asking.kill()
    write_files(workspace, {"README.md": "mine"})
    async with scripted_session(workspace, {}, resume="latest", answers=key) as session:
        await session.undo()
    assert len(session.asked) == 1 and ((workspace / "README.md").read_text() == "mine") == (key == "n")


async def test_undo_also_gives_its_old_time_to_output_that_was_only_touched(workspace):
    commit(workspace, {".gitignore": "out\n"})
    write_files(workspace, {"out/stamp": "same"})
    os.utime(workspace / "out/stamp", (1, 1))
    script = {"Go": [command("touch out/stamp out/new"), "Done."]}
    async with scripted_session(workspace, script, allow=["confined"]) as session:
        await session.turn("Go")
        assert (workspace / "out/stamp").stat().st_mtime > 1
        await session.undo()
    assert (workspace / "out/stamp").stat().st_mtime == 1


@pytest.mark.skipif(not shutil.which("node"), reason="needs Node")
@pytest.mark.parametrize("saves", ["r", "www"])
async def test_a_program_that_watches_one_file_hears_of_each_edit(workspace, saves):
    def edit(number, how):
        def step(seen):
            write_files(workspace, {"new" if how == "r" else "README.md": f"edit{number}"})
            if how == "r":
                (workspace / "new").replace(workspace / "README.md")
            return command(f"timeout 10 sh -c 'until grep -q edit{number} heard; do sleep 0.02; done'")

        return step

    watch = "fs.watch('README.md', () => fs.writeFileSync('heard', fs.readFileSync('README.md'))); console.log(1)"
    start = command(f'node -e "{watch}"', background=True), call("command_output", id=1), command("true")
    _, ended = await run(workspace, *start, *(edit(*one) for one in enumerate(saves)))
    assert {one.status for one in ended} == {"ok"}


async def test_a_program_that_follows_a_file_sees_each_save_in_place(workspace):
    def save(word):
        def step(seen):
            with open(workspace / "README.md", "a") as file:
                print(word, file=file)
            return command(f"timeout 20 sh -c 'until grep -q {word} /tmp/seen; do sleep 0.02; done'")

        return step

    follower = command("tail -s 0.02 -f README.md >/tmp/seen", background=True)
    session, ended = await run(workspace, follower, *map(save, ["first", "second", "third"]))
    assert {one.status for one in ended} == {"ok"} and [one.text[:19] for one in session.all(e.Notice)] == [
        "Not kept: /tmp/seen"
    ]


async def test_a_file_is_the_workspaces_again_once_its_program_has_closed_it(workspace):
    def edit(seen):
        write_files(workspace, {"log": "mine\n"})
        return python("f.write('its'); f.close()")

    await run(workspace, python("f = open('log', 'a')"), edit, command("echo later >>log"))
    assert (workspace / "log").read_text() == "mine\nlater\n"


async def test_a_save_during_the_landing_wins(workspace, home):
    def save(event):
        if isinstance(event, e.FilesChanged):
            write_files(workspace, {"README.md": "mine"})

    async with scripted_session(
        workspace, {"Go": [command("echo its >README.md"), "Done."]}, allow=["confined"]
    ) as session:
        with session.listen(save):
            await session.turn("Go")
    assert (workspace / "README.md").read_text() == "mine" and list(home.glob("saved/*/README.md"))


async def test_ivralos_own_settings_are_held_back_where_they_are_links_into_the_workspace(workspace, home):
    commit(workspace, {"dotfiles/hooks": "{}"})
    (home / "hooks.json").symlink_to(workspace / "dotfiles/hooks")
    _, (ended,) = await run(workspace, command("echo x >dotfiles/hooks"))
    assert "Not written" in ended.text and (workspace / "dotfiles/hooks").read_text() == "{}"


async def test_a_file_that_comes_back_and_goes_again_is_gone_inside_too(workspace):
    def back(seen):
        write_files(workspace, {"README.md": "back"})
        return command("cat README.md")

    def gone(seen):
        (workspace / "README.md").unlink()
        return command("cat README.md")

    _, (*_, found, missed) = await run(
        workspace, command("sleep 300", background=True), command("rm README.md"), back, gone
    )
    assert (found.status, missed.status) == ("ok", "error")


async def test_no_saved_write_replaces_another_that_it_lacks(workspace, home):
    def overtaken(word):
        def step(seen):
            (workspace / "log").write_text(f"user {word}")
            return command(f"touch {word}.go; until test -e {word}.done; do sleep 0.02; done")

        wait = f"until test -e {word}.go; do sleep 0.02; done"
        writer = command(
            f"exec 3>>log; touch {word}; {wait}; echo {word} >&3; exec 3>&-; touch {word}.done", background=True
        )
        return writer, command(f"until test -e {word}; do sleep 0.02; done"), step

    await run(workspace, command("sleep 300", background=True), *overtaken("first"), *overtaken("second"))
    saved = "".join(one.read_text() for one in home.glob("saved/*/log*"))
    assert "first\n" in saved and "second\n" in saved and (workspace / "log").read_text() == "user second"


async def test_undo_leaves_a_file_that_a_program_is_writing_until_that_has_ended(workspace):
    script = {"Go": [command("echo a >rows; echo b >other"), "Done."]}
    async with scripted_session(workspace, script, allow=["confined"]) as session:
        await session.turn("Go")
        with (workspace / "rows").open("a"):
            assert "still writing to rows" in await session.undo()
        assert (workspace / "rows").exists() and not (workspace / "other").exists()
        assert "Deleted rows" in await session.undo()


@pytest.mark.parametrize("there", ["true", "echo x >own", "echo x >>nightly.py"])
async def test_commands_go_on_after_the_user_moves_a_folder_that_one_stands_in(workspace, there):
    def move(old, new):
        def step(seen):
            (workspace / old).rename(workspace / new)
            return command(f"cat {new}/nightly.py && echo {new} >>{new}/log && ! test -e {old}/nightly.py")

        return step

    standing = command(f"cd jobs; {there}; touch ../ready; sleep 300", background=True)
    wait = command("until test -e ready; do sleep 0.02; done")
    moves = move("jobs", "work"), move("work", "jobs"), move("jobs", "work"), move("work", "jobs")
    session, (_, _, *ended) = await run(workspace, standing, wait, *moves)
    assert [one.text for one in ended if one.status != "ok"] == [] and not session.all(e.Notice)
    assert (workspace / "jobs/log").read_text() == "work\njobs\n" * 2 and not (workspace / "work").exists()


@pytest.mark.parametrize("line", ["{}", "({}) >/dev/null 2>&1 &"])
async def test_what_a_later_turns_program_writes_beside_an_older_server_is_that_turns(workspace, line):
    job = command(line.format("until test -e go; do sleep 0.02; done; echo x >made"), background=line == "{}")
    script = {"Go": [command("sleep 300", background=True), write("good", ""), "Done.", job, "Done."]}
    async with scripted_session(workspace, script, allow=["confined", "edit_file"], answers="y") as session:
        await session.turn("Go")
        await session.turn("On")
        write_files(workspace, {"go": ""})
        await session.until(lambda: any("made" in one.paths for one in session.all(e.FilesChanged)))
        assert 'turn "On". Deleted made. ' in await session.undo() and (workspace / "good").exists()


async def test_a_write_that_lands_when_a_server_stops_is_not_the_servers_turns(workspace):
    rows_in(workspace, "pragma journal_mode = wal", "create table rows (a)", "insert into rows values (1)")
    holds = "import sqlite3, time; db = sqlite3.connect('dev.db'); db.execute('select * from rows'); open('up', 'w')"
    first = command(f'{PYTHON} -c "{holds}; time.sleep(300)"', background=True), command("until test -e up; do :; done")
    script = {
        "Go": [*first, "Done.", command(f'{PYTHON} -c "{WAL}"'), call("command_output", id=1, stop=True), "Done."]
    }
    async with scripted_session(workspace, script, allow=["confined"], answers="y") as session:
        await session.turn("Go")
        await session.turn("On")
        assert 'turn "On"' in await session.undo() and (workspace / "up").exists()
    assert rows_in(workspace) == 1


async def test_undo_of_a_later_turn_leaves_what_an_earlier_turns_program_wrote(workspace):
    job = (
        "until test -e go; do sleep 0.02; done; echo 1 >first; until test -e more; do sleep 0.02; done; echo 2 >second"
    )
    script = {
        "Start": [command(job, background=True), "Started."],
        "Edit": [write("go", ""), "Done."],
        "Run": [command("touch more; until test -s second; do sleep 0.02; done"), "Done."],
    }
    keys = lambda question: "n" if question.kind == "undo" else "y"  # noqa: E731
    async with scripted_session(workspace, script, allow=["confined"], answers=keys) as session:
        await session.turn("Start")
        await session.turn("Edit")
        while not (workspace / "first").exists():
            await trio.sleep(0.02)
        assert "Deleted go." in await session.undo() and (workspace / "first").exists()
        await session.turn("Run")
        await session.undo()
        assert "second" in session.asked[-1].files and (workspace / "second").exists()
        assert "Deleted first." in (told := await session.undo()) and "A background program wrote that" in told


async def test_a_journal_never_lands_apart_from_its_database(workspace):
    def meanwhile(seen):
        assert not (workspace / "dev.db-journal").exists()
        mine.execute("insert into rows values ('mine')")
        return python("import os; os._exit(0)")

    begin = "import sqlite3; db = sqlite3.connect('dev.db'); db.execute('pragma cache_size = 1')\n"
    with closing(sqlite3.connect(workspace / "dev.db", isolation_level=None)) as mine:
        mine.execute("create table rows (text)")
        mine.executemany("insert into rows values (?)", [["old" * 1000]] * 50)
        await run(workspace, python(begin + "db.execute('update rows set text = text || text')"), meanwhile)
        assert not (workspace / "dev.db-journal").exists()
        assert mine.execute("select count(*) from rows").fetchone() == (51,)


WAL = "import sqlite3; db = sqlite3.connect('dev.db'); db.execute('delete from rows'); db.commit()"


def rows_in(workspace, *first):
    with closing(sqlite3.connect(workspace / "dev.db", isolation_level=None)) as db:
        return [db.execute(line).fetchall() for line in (*first, "select count(*) from rows")][-1][0][0]


@pytest.mark.parametrize(("key", "rows"), [("y", 1), ("n", 0)])
async def test_undo_offers_to_end_a_program_whose_database_has_not_landed(workspace, key, rows):
    rows_in(workspace, "pragma journal_mode = wal", "create table rows (a)", "insert into rows values (1)")
    script = {"Go": [python("1"), "Done.", python(WAL), "Done."]}
    async with scripted_session(workspace, script, allow=["confined"], answers=lambda _: key) as session:
        await session.turn("Go")
        await session.turn("On")
        assert ("dev.db open" in await session.undo()) == (key == "n")
    assert rows_in(workspace) == rows


@pytest.mark.parametrize("mode", ["wal", "delete"])
@pytest.mark.parametrize("way", ["rewind", "discard"])
async def test_a_rewind_and_a_discard_reach_a_database_that_is_still_open(workspace, way, mode):
    rows_in(workspace, f"pragma journal_mode = {mode}", "create table rows (a)", "insert into rows values (1)")
    async with scripted_session(workspace, {"Go": [python(WAL), "Done."]}, allow=["confined"], answers="y") as session:
        await session.changeset("open")
        await session.turn("Go")
        await (session.rewind(1, True) if way == "rewind" else session.changeset(way))
    assert rows_in(workspace) == 1


async def test_a_discard_leaves_what_a_program_of_an_earlier_turn_wrote_meanwhile(workspace):
    job = command("until test -e go; do sleep .02; done; touch result", background=True)
    async with scripted_session(workspace, {"Go": [job, "Done."]}, allow=["confined"]) as session:
        await session.turn("Go")
        await session.changeset("open")
        (workspace / "go").touch()
        while not (workspace / "result").exists():
            await trio.sleep(0.02)
        await session.changeset("discard")
    assert (workspace / "result").exists()


async def test_the_question_about_a_log_names_an_older_database_too(workspace):
    rows_in(workspace, "pragma journal_mode = wal", "create table rows (a)", "insert into rows values (1)")
    script = {"Go": [python(WAL), "Done.", python("log = open('s.log', 'w'); print(1, file=log, flush=True)"), "Done."]}
    async with scripted_session(workspace, script, allow=["confined"], answers="n") as session:
        await session.turn("Go")
        await session.turn("On")
        await session.rewind(2, True)
    assert session.asked[0].files == ("dev.db", "s.log")


async def test_undo_covers_outside_commands_after_a_clone_has_come_and_gone(workspace):
    script = {
        "Go": [command("git clone -q . up"), command("rm -rf up"), "Done.", command("echo x >README.md"), "Done."]
    }
    before = (workspace / "README.md").read_text()
    async with scripted_session(workspace, script, allow=["run_command"]) as session:
        await session.turn("Go")
        await session.turn("On")
        await session.undo()
    assert (workspace / "README.md").read_text() == before and not session.all(e.Notice)


async def test_undo_offers_to_end_a_program_whose_log_is_all_that_is_left(workspace):
    server = command("exec >dev.log; echo up; sleep 300", background=True)
    script = {"Go": [command("touch new"), "Done.", server, command("until test -s dev.log; do :; done"), "Done."]}
    async with scripted_session(workspace, script, allow=["confined"], answers="y") as session:
        await session.turn("Go")
        await session.turn("On")
        assert "Deleted dev.log." in await session.undo() and "Deleted new." in await session.undo()


async def test_undo_sets_aside_a_save_that_came_between_two_of_the_turns_changes(workspace, home):
    def save(seen):
        write_files(workspace, {"plan": "mine"})
        return command("rm plan")

    async with scripted_session(
        workspace, {"Go": [command("touch plan"), save, "Done."]}, allow=["confined"]
    ) as session:
        await session.turn("Go")
        told = await session.undo()
    (saved,) = home.glob("overwritten/**/plan")
    assert saved.read_text() == "mine" and told.endswith(str(saved))


@pytest.mark.parametrize(("then", "asked"), [("mv plan moved", [("moved",)]), ("gzip plan", [])])
async def test_undo_keeps_a_file_that_came_from_outside_and_was_moved_on(workspace, home, then, asked):
    script = {"Go": [command("echo mine >plan", outside=True), command(then), "Done."]}
    async with scripted_session(workspace, script, allow=["confined", "run_command"], answers="y") as session:
        await session.turn("Go")
        told = await session.undo()
    (saved,) = home.glob("overwritten/**/plan")
    assert saved.read_text() == "mine\n" and str(saved) in told
    assert [one.files for one in session.asked if one.kind == "undo"] == asked


async def test_undo_keeps_what_appeared_during_one_outside_command_and_the_next_wrote_over(workspace, home):
    script = {"Go": [command("echo mine >README.md"), command("git checkout README.md; touch new"), "Done."]}
    async with scripted_session(workspace, script, allow=["run_command"], answers="y") as session:
        await session.turn("Go")
        told = await session.undo()
    (saved,) = home.glob("overwritten/**/README.md")
    assert saved.read_text() == "mine\n" and str(saved) in told


@pytest.mark.parametrize("name", ["a.csv", "data/a.csv"])
async def test_undo_covers_an_ignored_file_once_git_tracks_it(workspace, name):
    commit(workspace, {".gitignore": "*.csv\ndata\n", name: "mine"})
    script = {"Go": [command("true"), "Done.", command(f"echo new >{name}"), "Done."]}
    async with scripted_session(workspace, script, allow=["run_command"]) as session:
        await session.turn("Go")
        git(workspace, "add", "-f", name)
        await session.turn("On")
        await session.undo()
    assert (workspace / name).read_text() == "mine"


@pytest.mark.parametrize("text", ["edited", "mine"])
@pytest.mark.parametrize("way", ["undo", "discard"])
async def test_undo_reaches_what_a_background_command_wrote_before_an_edit(workspace, way, text):
    async def edit(seen):
        while not (workspace / "done").exists():
            await trio.sleep(0.02)
        edits = [call("edit_file", path=name, old="made", new=text) for name in ("plan", "new")]
        return [*edits, call("delete_file", path="spare")]

    write_files(workspace, {"plan": "mine\n"})
    before = files_of(workspace)
    job = command("until test -e go; do sleep .02; done; echo made | tee plan new spare; touch done", background=True)
    script = {"Go": [job, call("write_file", path="go", content=""), edit, "Done."]}
    async with scripted_session(workspace, script, allow=["run_command", "edit_file"], answers="y") as session:
        await session.changeset("open")
        await session.turn("Go")
        assert (workspace / "plan").read_text() == f"{text}\n" and not (workspace / "spare").exists()
        await (session.undo() if way == "undo" else session.changeset(way))
    assert files_of(workspace) == before


async def test_undo_misses_no_write_of_a_background_command_however_early(workspace):
    write_files(workspace, {f"f/{number}": "mine" for number in range(300)})
    before, job = (
        files_of(workspace),
        command("for f in f/*; do sed -i s/mine/new/ $f; done; touch done", background=True),
    )
    script = {"Go": [job, command("true"), command("until test -e done; do sleep .02; done"), "Done."]}
    async with scripted_session(workspace, script, allow=["run_command"], answers="y") as session:
        await session.turn("Go")
        await session.undo()
    assert files_of(workspace) == before


@pytest.mark.parametrize("showing", ["echo >.gitignore", "git add -f lib"])
async def test_undo_covers_a_file_that_stops_being_ignored_beside_a_background_command(workspace, showing):
    commit(workspace, {".gitignore": "lib/\n", "lib/a": "mine"})
    script = {"Go": [command("sleep 300", background=True), command(showing), command("echo >lib/a"), "Done."]}
    async with scripted_session(workspace, script, allow=["run_command"], answers="y") as session:
        await session.turn("Go")
        await session.undo()
    assert (workspace / "lib/a").read_text() == "mine"


async def test_a_changeset_names_the_ignored_files_that_it_changed(workspace):
    commit(workspace, {".gitignore": "local.cfg\n", "local.cfg": "mine"})
    async with scripted_session(
        workspace, {"Go": [command("echo >local.cfg"), "Done."]}, allow=["confined"]
    ) as session:
        await session.changeset("open")
        await session.turn("Go")
        assert await session.changeset("show") == "Wrote local.cfg."


async def test_a_second_undo_asks_about_a_file_that_the_first_had_to_leave(workspace):
    script = {"Go": [command("echo x >>README.md; echo mine >plan"), "Done."]}
    async with scripted_session(workspace, script, allow=["run_command"], answers="n") as session:
        await session.turn("Go")
        with (workspace / "plan").open("a"):
            assert "still writing to plan" in await session.undo()
        await session.undo()
    assert session.asked[-1].files == ("plan",) and (workspace / "plan").exists()


async def test_undo_never_goes_past_a_turn_whose_file_is_still_open(workspace):
    server = command("exec >dev.log; echo up; sleep 300", background=True)
    first, second = command("until test -s dev.log; do :; done; touch new"), command("echo more >>dev.log")
    script = {"Go": [server, first, "Done.", second, "Done."]}
    async with scripted_session(workspace, script, allow=["confined"], answers="n") as session:
        await session.turn("Go")
        await session.turn("On")
        assert "dev.log open" in await session.undo() and (workspace / "new").exists()


async def test_a_database_whose_writes_wait_for_its_program_is_named_once(workspace):
    rows_in(workspace, "pragma journal_mode = wal", "create table rows (a)", "insert into rows values (1)")
    _, ended = await run(workspace, python(WAL), command("true"))
    assert ["dev.db lands once its program has closed it" in one.text for one in ended] == [True, False]


async def test_undo_restores_the_rest_while_a_log_keeps_growing(workspace):
    def grow(question=None):
        with (workspace / "dev.log").open("a") as log:
            log.write("more\n")
        return "y"

    script = {"Go": [command("echo up >dev.log; touch new"), "Done."]}
    async with scripted_session(workspace, script, allow=["confined"], answers=grow) as session:
        await session.turn("Go")
        grow()
        assert "Deleted new. A program is still writing to dev.log." in await session.undo()
    assert (workspace / "dev.log").read_text() == "up\nmore\nmore\n"


async def test_undo_restores_all_although_an_earlier_one_was_killed_halfway(workspace, home):
    write_files(workspace, {"a": "mine", "b": "mine"})
    async with scripted_session(
        workspace, {"Go": [command("echo x | tee a b"), "Done."]}, allow=["confined"]
    ) as session:
        await session.turn("Go")
        (changed,) = session.all(e.FilesChanged)
        entries = [(str(workspace / one.path), one.after, one.before) for one in changed.changes]
        write_files(workspace, {"a": "mine"})
        write_files(home, {"pending/.ivralo-killed.rewrite": json.dumps([str(workspace), entries])})
        await session.undo()
    assert [(workspace / name).read_text() for name in "ab"] == ["mine", "mine"] and not session.asked


async def test_undo_leaves_an_open_database_that_the_turn_did_not_write(workspace):
    rows_in(workspace, "pragma journal_mode = wal", "create table rows (a)", "insert into rows values (1)")
    script = {"Go": [python(WAL), "Done.", command("touch new"), "Done."]}
    async with scripted_session(workspace, script, allow=["confined"]) as session:
        await session.turn("Go")
        await session.turn("On")
        assert "Deleted new." in await session.undo() and not session.asked
    assert rows_in(workspace) == 0


async def test_a_coder_sees_its_edits_while_the_user_writes_ignored_files(workspace):
    def look(seen):
        write_files(workspace, {"a.log": "more"})
        return command("cat a")

    commit(workspace, {".gitignore": "*.log\n"})
    steps = [
        step
        for word in "123"
        for step in (command(f"echo {word} >a"), look, call("edit_file", path="a", old=word, new=f"{word}!"), look)
    ]
    ended, _ = await as_coder(workspace, command("sleep 300", background=True), *steps)
    texts = [one.text for one in ended]
    assert [text[:2] for text in texts[4::4]] == ["1!", "2!", "3!"] and not any("Not written" in one for one in texts)


async def test_a_coders_database_never_meets_the_users_journal(workspace):
    def meanwhile(seen):
        add_row_and_die(workspace)
        return command(
            f"{PYTHON} -c \"import sqlite3; print(*sqlite3.connect('dev.db').execute('select * from rows'))\""
        )

    commit(workspace, {".gitignore": "dev.db*\n"})
    rows_in(workspace, "pragma journal_mode = wal", "create table rows (a)", "insert into rows values (1)")
    own = WAL.replace("delete from rows", "update rows set a = 7") + "; db.close()"
    (_, ended), _ = await as_coder(workspace, command(f'{PYTHON} -c "{own}"'), meanwhile)
    assert ended.text.startswith("(7,)\n")


async def test_undo_restores_a_database_of_which_only_the_journal_landed(workspace):
    rows_in(workspace, "pragma journal_mode = wal", "create table rows (a)", "insert into rows values (1)")
    await run(workspace, python(WAL))
    assert rows_in(workspace) == 0
    async with scripted_session(workspace, {}, resume="latest", answers="y") as session:
        await session.undo()
    assert rows_in(workspace) == 1


def add_row_and_die(workspace):
    code = WAL.replace("delete from rows", "insert into rows values (2)") + "; import os; os._exit(0)"
    subprocess.run([PYTHON, "-c", code], cwd=workspace, check=True)


async def test_undo_puts_no_old_journal_on_a_database_that_it_has_no_record_of(workspace):
    commit(workspace, {".gitignore": "*.db\n"})
    rows_in(workspace, "pragma journal_mode = wal", "create table rows (a)")
    add_row_and_die(workspace)
    script = {"Go": [python(WAL.replace("delete", "select *") + "; db.close(); open('new', 'w').close()"), "Done."]}
    async with scripted_session(workspace, script, allow=["run_python"], answers="y") as session:
        await session.turn("Go")
        rows_in(workspace, "insert into rows values (3)")
        assert "Deleted new. Not restored, because no copy was kept: dev.db-shm, dev.db-wal" in await session.undo()
    assert rows_in(workspace) == 2


@pytest.mark.parametrize(("key", "rows"), [("y", 1), ("n", 3)])
async def test_undo_asks_about_a_database_with_a_later_journal(workspace, home, key, rows):
    rows_in(workspace, "pragma journal_mode = wal", "create table rows (a)", "insert into rows values (1)")
    script = {"Go": [python(WAL.replace("delete from rows", "insert into rows values (3)") + "; db.close()"), "Done."]}
    async with scripted_session(workspace, script, allow=["confined"], answers=key) as session:
        await session.turn("Go")
        add_row_and_die(workspace)
        await session.undo()
    assert len(session.asked) == 1 and rows_in(workspace) == rows
    assert [rows_in(one.parent) for one in home.glob("overwritten/**/dev.db")] == [3 if key == "y" else 1]


async def test_a_command_is_told_that_it_sees_an_older_database(workspace):
    def meanwhile(seen):
        rows_in(workspace, "insert into rows values (1)")
        return command("true")

    rows_in(workspace, "create table rows (a)")
    _, (_, ended) = await run(workspace, python(WAL.replace("delete", "select *")), meanwhile)
    assert "Commands see an older copy of dev.db" in ended.text


async def test_undo_leaves_a_log_that_a_confined_program_is_writing(workspace):
    script = {"Go": [python("log = open('log', 'w', 1); print(1, file=log)"), command("touch new"), "Done."]}
    async with scripted_session(workspace, script, allow=["confined"]) as session:
        await session.turn("Go")
        assert "Deleted new. A program is still writing to log." in await session.undo()


async def test_a_database_never_lands_under_the_users_journal(workspace, home):
    def meanwhile(seen):
        add_row_and_die(workspace)
        return python("db.close()")

    rows_in(workspace, "pragma journal_mode = wal", "create table rows (a)", "insert into rows values (1)")
    _, (_, ended) = await run(workspace, python(WAL), meanwhile)
    assert re.search(r"someone else changed it .*: dev.db[,.]", ended.text) and rows_in(workspace) == 2


async def test_what_the_user_has_built_since_is_built_again_after_undo(workspace):
    commit(workspace, {".gitignore": "a.o\nflags\n", "Makefile": "a.o: flags\n\tcp flags a.o\n"})
    await trio.run_process("echo old >flags; touch -d yesterday flags", shell=True, cwd=workspace)
    async with scripted_session(
        workspace, {"Go": [command("echo new >flags"), "Done."]}, allow=["confined"]
    ) as session:
        await session.turn("Go")
        await trio.run_process("sleep 0.02; make -s", shell=True, cwd=workspace)
        await session.undo()
    await trio.run_process(["make", "-s"], cwd=workspace)
    assert (workspace / "a.o").read_text() == "old\n"


async def test_a_folder_that_is_moved_over_another_under_a_background_command_is_listed(workspace):
    def move(seen):
        subprocess.run("rm -r c; mv a c", shell=True, cwd=workspace, check=True)
        return command("cat c/x; ls c")

    commit(workspace, {"a/x": "a\n", "c/x": "c\n", "c/y": ""})
    standing = command("cd a; touch ../ready; sleep 300", background=True)
    _, ended = await run(workspace, standing, command("until test -e ready; do sleep 0.02; done; ls -R"), move)
    assert ended[-1].text.startswith("a\nx\n[")


async def test_a_folder_that_is_made_anew_under_a_background_command_is_listed(workspace):
    def anew(seen):
        subprocess.run("rm -r jobs; mkdir jobs; touch jobs/new", shell=True, cwd=workspace, check=True)
        return command("ls jobs")

    standing = command("cd jobs; touch ../ready; sleep 300", background=True)
    _, ended = await run(workspace, standing, command("until test -e ready; do sleep 0.02; done"), anew)
    assert ended[-1].text.startswith("new\n") and "programs were ended, since jobs" in ended[-1].text


async def test_what_the_user_removes_or_renames_meanwhile_does_not_come_back(workspace):
    def edit(seen):
        write_files(workspace, {"jobs/nightly.py": "edited"})
        return command("sleep 300 &")

    def remove(seen):
        shutil.rmtree(workspace / "jobs")
        return command("true")

    def rename(seen):
        (workspace / "README.md").rename(workspace / "READ.md")
        return python("f.write('its'); f.close()")

    await run(
        workspace, command("sleep 300", background=True), edit, remove, python("f = open('README.md', 'a')"), rename
    )
    assert not (workspace / "jobs").exists() and not (workspace / "README.md").exists()


async def test_undo_says_beforehand_which_ignored_files_were_written_outside(workspace):
    commit(workspace, {".gitignore": "data\nquiet\n.env\n"})
    write_files(workspace, {"data/rows": "", "quiet/rows": "", ".env": ""})
    lines = ["echo 1 >>README.md", "echo 2 >>README.md", "echo 3 | tee .env data/rows"]
    script = {"Go": [step for line in lines for step in (command(line), "Done.")]}
    async with scripted_session(workspace, script, allow=["run_command"], answers="y") as session:
        for prompt in ("Go", "Two", "Three"):
            await session.turn(prompt)
        assert "changed it: .env, data." in await session.undo()
        await session.undo()
    (question,) = session.asked
    assert "changed .env, data." in question.warnings[0] and '"Two"' in question.title


async def test_salvage_takes_a_whole_database_and_nothing_that_is_settled(workspace, home):
    commit(workspace, {"mine": "0"})
    with closing(sqlite3.connect(workspace / "app.db")) as database:
        database.executescript("pragma journal_mode = wal; create table t (a)")
    server = "import sqlite3, time; d = sqlite3.connect('app.db'); d.executescript('insert into t values (1)')\n"
    server += "open('landed', 'w').close(); time.sleep(300)"
    plan = plan_for(workspace, home)
    async with open_sandbox(plan) as sandbox, sandbox.running() as worker:
        worker.start([PYTHON, "-c", server], 300)
        await worker.start(["sh", "-c", "until test -e landed; do sleep 0.02; done"], 60).wait()
        write_files(workspace, {"mine": "1"})
        await sandbox.settle()
        async with plan.project.lock:
            write_files(workspace, {"mine": "2", "landed": "2"})
            salvage(sandbox.layer.folder, home)
            (saved,) = (home / "saved").iterdir()
            assert sorted(os.listdir(saved)) == ["app.db", "app.db-shm", "app.db-wal"]
            with closing(sqlite3.connect(shutil.copytree(saved, home / "copy") / "app.db")) as database:
                assert database.execute("select * from t").fetchall() == [(1,)]


async def test_a_key_that_the_user_adds_to_a_commands_secrets_file_never_shows(workspace, home):
    plan = plan_for(workspace, home)
    async with open_sandbox(plan) as sandbox:
        async with sandbox.running() as worker:
            await worker.start(["sh", "-c", "echo A=1 >.env"], 60).wait()
        async with sandbox.running() as worker, plan.project.lock:  # So nothing is hidden anew.
            with (workspace / ".env").open("a") as file:
                file.write("KEY=hunter2\n")
            assert (await worker.start(["sh", "-c", 'test "$(cat .env)" = A=1'], 60).wait()).code == 0


@pytest.mark.parametrize("variable", ["LD_LIBRARY_PATH", "PATH", "VIRTUAL_ENV"])
async def test_a_neighbour_that_holds_programs_shows_no_more_than_those(workspace, tmp_path, monkeypatch, variable):
    settings = json.dumps({"GITHUB_TOKEN": "ghp_" + "Ab12Cd34Ef56" * 3})
    files = {".mcp.json": settings, ".claude/settings.local.json": settings, "lib/a.so": "shown", "bin/a": ""}
    if variable != "LD_LIBRARY_PATH":
        files |= {"pyvenv.cfg": "", ".git/HEAD": "", "customers.csv": "ghp_"}
    write_files(other := tmp_path / "code/other", files)
    monkeypatch.setenv(variable, str(other / "bin" if variable == "PATH" else other), prepend=":")
    _, (done,) = await run(workspace, command(f"grep -rhs -e ghp_ -e shown {other}"))
    assert "shown" in done.text and "ghp_" not in done.text


async def test_undo_says_beforehand_that_a_file_in_an_ignored_folder_is_gone(workspace):
    commit(workspace, {".gitignore": "data\n"})
    write_files(workspace, {"data/runs/rows": "", "data/runs/more": ""})
    script = {"Go": [command("rm data/runs/rows", outside=True), command("touch data/runs/new"), "Done."]}
    async with scripted_session(workspace, script, allow=["run_command", "confined"], answers="y") as session:
        await session.turn("Go")
        await session.undo()
    assert "changed data." in session.asked[-1].warnings[0]


async def test_a_package_copied_from_a_folder_shows_none_of_that_folders_secrets(workspace, tmp_path, monkeypatch):
    key = "-----BEGIN PRIVATE KEY-----\n{}\n"
    files = {
        "prod.env": "DB_PASSWORD=hunter2Xy9\n",
        "deploy.key": key.format("hunter2"),
        "test/a.key": key.format("shown"),
    }
    write_files(workspace, {f"node_modules/@me/tool/{name}": text for name, text in files.items()})
    write_files(conda := tmp_path / "conda", {"conda-meta/history": "", "bin/conda": ""})
    write_files(conda, {"envs/b/etc/conda/activate.d/keys.sh": "export OPENAI_API_KEY=hunter2\n"})
    monkeypatch.setenv("PATH", str(conda / "bin"), prepend=":")
    _, (done,) = await run(
        workspace, command(f"cat {conda}/bin/conda && grep -rhs -e hunter -e shown node_modules {conda}")
    )
    assert "shown" in done.text and "hunter2" not in done.text


@pytest.mark.parametrize("folder", ["src/routes", "src/other"])
async def test_a_watcher_of_a_folder_that_is_made_anew_is_ended_and_not_left_deaf(workspace, folder):
    def replace(seen):
        shutil.rmtree(workspace / folder)
        write_files(workspace, {f"{folder}/b": ""})
        return command("true")

    commit(workspace, {"src/routes/a": "", "src/other/a": ""})
    watcher = """node -e 'fs.watch("src/routes", () => {}); fs.writeFileSync("ready", "")'"""
    steps = command(watcher, background=True), command("until test -e ready; do sleep 0.02; done"), replace
    _, ended = await run(workspace, *steps)
    assert ("src/routes was made anew" in ended[-1].text) == (folder == "src/routes")


async def test_a_git_directory_under_another_name_is_hidden_if_it_may_hold_a_secret(workspace):
    shutil.copytree(workspace / ".git", workspace / "backup")
    for name in ("plain", "login"):
        git(workspace, "clone", "-q", "--bare", ".", name)
    git(workspace, "--git-dir=login", "remote", "set-url", "origin", "https://me:hunter2secret@example.com/x")
    _, (done,) = await run(workspace, command("ls */HEAD"))
    assert re.findall(r"\w+(?=/HEAD)", done.text) == ["plain"]


async def test_undo_sets_aside_what_it_cannot_put_back(workspace, home):
    write_files(workspace, {"notes": "the only copy"})
    script = {"Go": [command("rm notes; mkdir notes; touch notes/a"), "Done."]}
    async with scripted_session(workspace, script, allow=["confined"]) as session:
        await session.turn("Go")
        write_files(workspace, {"notes/mine": ""})
        assert Path((await session.undo()).rpartition(" is in ")[2]).read_text() == "the only copy"
