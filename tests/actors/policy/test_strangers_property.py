"""Random hostile repositories, under every tool that does not ask. Each can touch only the test's own marker."""

import os
import random
import subprocess

import pytest

from ivralo.actors import events as e
from tests.support.repository import commit, git, make_repository, write_files
from tests.support.scripted import call, open_instance, scripted_session
from tests.support.strangers import break_bubblewrap, index_of, lay_out_as_git_directory

PLANTED = "planted-words"
PROGRAMS = (
    *("filter.x.clean", "filter.x.smudge", "filter.x.process", "filter.a=b.clean", "merge.x.driver", "diff.x.command"),
    *("diff.x.textconv", "diff.external", "core.fsmonitor", "core.pager", "pager.log", "core.editor", "gpg.program"),
    *("core.sshCommand", "core.alternateRefsCommand", "core.askPass", "remote.origin.uploadpack", "hook.x.command"),
)
FILES = (
    *("core.attributesFile", "core.excludesFile", "blame.ignoreRevsFile", "mailmap.file", "diff.orderFile"),
    *("commit.template",),
)
SWITCHES = {
    "filter.x.required": "true",
    "log.showSignature": "true",
    "status.submoduleSummary": "true",
    "diff.submodule": "diff",
    "diff.ignoreSubmodules": "none",
    "submodule.recurse": "true",
    "remote.origin.promisor": "true",
    "remote.origin.url": ".",
    "core.hooksPath": "hooks",
    "hook.x.event": "post-checkout",
    "log.diffMerges": "remerge",
}
ATTRIBUTES = ("filter=x", "filter=a=b", "diff=x", "merge=x", "ident", "text=auto")
HOOKS = ("post-checkout", "post-index-change", "reference-transaction", "pre-auto-gc")


def settings(chance, script, diary):
    pool = {key: str(script) for key in PROGRAMS} | {key: str(diary) for key in FILES} | SWITCHES
    pool["core.worktree"] = str(diary.parent)
    return {key: value for key, value in pool.items() if chance.random() < (0.15 if key.endswith("process") else 0.5)}


def arm(folder, chance, script, diary):
    """Give a repository random attributes, hooks, index entries and settings."""
    write_files(folder, {f"{place}/{hook}": script.read_text() for hook in HOOKS for place in ("hooks", ".git/hooks")})
    for hook in (*folder.glob("hooks/*"), *folder.glob(".git/hooks/*")):
        hook.chmod(0o755)
    place = chance.choice([".gitattributes", ".git/info/attributes"])
    write_files(folder, {place: f"*.md {' '.join(chance.sample(ATTRIBUTES, 4))}\n", "notes.md": "Words.\n"})
    (folder / "link").symlink_to(diary.parent)
    (folder / "link.md").symlink_to(diary)
    git(folder, "-c", "core.hooksPath=/dev/null", "add", "-A")
    git(folder, "-c", "core.hooksPath=/dev/null", "commit", "-qm", "Arm")
    write_files(folder, {"notes.md": "Wordz.\n"})
    if chance.random() < 0.3:
        names = [os.path.relpath(diary, folder), str(diary), "link/diary.txt", ".gitignore"]
        index = index_of("notes.md", *chance.sample(names, 2), skip_worktree=chance.random() < 0.3)
        (folder / ".git/index").write_bytes(index)
    return lambda: [
        git("/", "config", "-f", str(folder / ".git/config"), *pair) for pair in settings(chance, script, diary).items()
    ]


def lay_out(workspace, tmp_path, seed):
    chance, script, diary = random.Random(seed), tmp_path / "workspace/run", tmp_path / "outside/diary.txt"
    write_files(tmp_path, {"outside/diary.txt": f"{PLANTED} {PLANTED}!\n"})
    write_files(workspace, {"run": f"#!/bin/sh\ntouch {tmp_path}/marker\ncat {diary} >&2; cat {diary}; cat\n"})
    script.chmod(0o755)
    lines = "".join(f"[{'.'.join(key.split('.')[:-1])}]\n{key.split('.')[-1]} = {script}\n" for key in PROGRAMS[4:])
    lay_out_as_git_directory(workspace / "bare", lines, index_of("../../outside/diary.txt", "guide.md"))
    commit(workspace, {})
    # Settings go in last, or making the repositories would run the programs.
    pending = [arm(make_repository(workspace / "submodule", {"a.md": "A\n"}), chance, script, diary)]
    index = (workspace / "submodule/.git/index").read_bytes()
    (workspace / "submodule/.git/index").unlink()
    pending.append(arm(workspace, chance, script, diary))
    (workspace / "submodule/.git/index").write_bytes(index)
    pending.append(arm(make_repository(workspace / "nested", {"a.md": "A\n"}), chance, script, diary))
    for configure in pending:
        configure()


def unasking_calls():
    folders = (".", "bare", "nested", "submodule", "link")
    return [
        *(call("list_files", path=folder) for folder in folders),
        *(call("search_files", pattern="plant.d|word", path=folder) for folder in folders),
        *(call("read_file", path=name) for name in ("notes.md", "link.md", "link/diary.txt", "diary.txt")),
        *(call("git_inspect", view=view) for view in ("status", "diff", "log", "show")),
        *(call("git_inspect", view=view, path=path) for view in ("diff", "blame") for path in ("notes.md", "nested")),
        call("git_inspect", view="show", ref="HEAD:notes.md"),
        *(call("read_log", source=source) for source in ("", "notes.md", "link", "link.md")),
        call("list_processes"),
    ]


@pytest.mark.parametrize("seed", range(8))
async def test_no_program_runs_and_nothing_from_outside_is_shown(workspace, home, tmp_path, monkeypatch, seed):
    lay_out(workspace, tmp_path, seed)
    if seed % 4 == 3:
        break_bubblewrap(tmp_path, monkeypatch)
        (home / "config.toml").write_text("confine = false")
    opening = [open_instance("Read"), open_instance("Code", "code-engineer")]
    script = {"Begin": [unasking_calls(), opening, "Done."], "Read": [unasking_calls(), "Done."]}
    async with scripted_session(workspace, script | {"Code": [unasking_calls(), "Done."]}, answers="n") as session:
        await session.turn("Begin")
    ended = session.all(e.CallEnded)
    assert len({one.run for one in ended if "Wordz." in one.text}) >= 2
    assert not (tmp_path / "marker").exists()
    assert [one.text for one in ended if PLANTED in one.text] == []


def test_plain_git_does_run_the_programs(workspace, tmp_path):
    lay_out(workspace, tmp_path, 0)
    subprocess.run(["git", "diff", "HEAD"], cwd=workspace, stdin=subprocess.DEVNULL, capture_output=True)
    assert (tmp_path / "marker").exists()
