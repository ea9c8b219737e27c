"""Git in a shell command is judged as the git tools are."""

import pytest

from tests.actors.policy.test_provenance import QUIET, attended, programs
from tests.support.calling import calls
from tests.support.commands import command
from tests.support.repository import commit, git, write_files
from tests.support.scripted import call

CONFLICT = "<<<<<<< YOURS\na\n=======\nb\n>>>>>>> PATCH\n"
PATTERNS = ["run_command(git *)", "run_command(timeout *)", "run_command(echo *)"]


@pytest.mark.parametrize(
    "line",
    [
        "timeout 60 git commit -am wip",
        "env A=1 nice -n 5 /usr/bin/git commit -am wip",
        "sh -ec 'cd jobs && git commit -am wip'",
        "uv run git commit -am wip",
        "if git commit -am wip 2>&1; then :; fi",
        "bash -c \"timeout 5 sh -c 'git commit -am wip'\" >log",
    ],
)
async def test_git_behind_a_wrapper_is_looked_at(workspace, line):
    programs(workspace, {"hooks/pre-commit": QUIET})
    git(workspace, "config", "core.hooksPath", "hooks")
    edit = call("edit_file", path="hooks/pre-commit", old="nothing", new="something")
    steps = edit, command("echo git commit"), command(line)
    _, (asked,) = await attended(workspace, *steps, answers="n", allow=["edit_file", *PATTERNS])
    assert asked.warnings == ("It runs hooks/pre-commit, which an agent edited.",)


@pytest.mark.parametrize(
    ("name", "is_staged", "line"),
    [
        ("README.md", False, "git commit -am wip"),
        ("README.md", False, "timeout 9 git commit -m wip README.md"),
        ("README.md", True, "git -C jobs commit -m wip"),
        ("new.txt", False, "git add -A && git commit -m wip"),
    ],
)
async def test_no_pattern_covers_a_commit_of_conflict_markers(workspace, name, is_staged, line):
    write_files(workspace, {name: CONFLICT})
    if is_staged:
        git(workspace, "add", name)
    (ended,) = await calls(workspace, command(line), allow=PATTERNS)
    assert ended.status == "refused" and f"conflict markers, in {name}." in ended.text


async def test_markers_that_a_commit_leaves_out_do_not_stop_it(workspace):
    write_files(workspace, {"README.md": CONFLICT, "a": "a"})
    git(workspace, "add", "a")
    assert (await calls(workspace, command("git commit -qm 'Add a'"), allow=PATTERNS))[0].status == "ok"


async def test_a_log_asks_about_a_filter_only_if_it_may_run_it(workspace, tmp_path):
    commit(workspace, {".gitattributes": "*.md filter=x diff=x\n"})
    for step in ("clean", "smudge"):
        git(workspace, "config", f"filter.x.{step}", f"touch {tmp_path}/ran; cat")
    lines = "git log -3 --oneline --stat -- README.md", "git log -p", "git show HEAD~", "git status"
    ended = await calls(workspace, *map(command, lines), allow=PATTERNS)
    assert [one.status for one in ended] == ["ok", "ok", "ok", "refused"]
    git(workspace, "config", "--global", "diff.x.textconv", "cat")
    ended = await calls(workspace, *map(command, lines), allow=PATTERNS)
    assert [one.status for one in ended] == ["ok", "refused", "refused", "refused"] and not (tmp_path / "ran").exists()
