import os
import re

import pytest

from tests.support.calling import calls, one
from tests.support.repository import commit, git, write_files
from tests.support.scripted import call


def inspect(view, **arguments):
    return call("git_inspect", view=view, **arguments)


async def test_one_log_call_shows_the_commit_its_files_and_its_change(workspace):
    broke = commit(workspace, {"jobs/nightly.py": "LIMIT = 0\n"}, "Tune the limit")
    commit(workspace, {"README.md": "more\n"}, "Write docs")
    ended = await one(workspace, "git_inspect", view="log", path="jobs/")
    assert (ended.subject, ended.summary) == ("log jobs/", "2 commits")
    assert re.match(rf"{broke[:7]} \S+ \S+ Test: Tune the limit \[jobs/nightly.py\]\n", ended.text)
    assert "+LIMIT = 0" in ended.text and "Write docs" not in ended.text


async def test_a_long_log_says_how_to_go_on(workspace):
    for number in range(31):
        git(workspace, "commit", "-q", "--allow-empty", "-m", f"Step {number}")
    first = await one(workspace, "git_inspect", view="log")
    rest = await one(workspace, "git_inspect", view="log", ref=re.search(r"ref=(\w+)", first.text)[1])
    assert (first.summary, rest.summary) == ("30 commits", "2 commits")


async def test_each_view_leaves_the_index_alone(workspace):
    made = commit(workspace, {"README.md": "# Jobs\nsecond\n"}, "Add a line")
    write_files(workspace, {"README.md": "# Tasks\nsecond\n", "new.py": ""})
    os.utime(workspace / "jobs/nightly.py", (1, 1))
    index = (workspace / ".git/index").read_bytes()
    status, diff, span, show, old, blame = await calls(
        workspace,
        inspect("status"),
        inspect("diff"),
        inspect("diff", ref="HEAD~1..HEAD"),
        inspect("show", ref=made[:7]),
        inspect("show", ref="HEAD~1:README.md"),
        inspect("blame", path="README.md:2"),
    )
    assert status.text == "Branch: main\n M README.md\n?? new.py"
    assert diff.summary == "1 file changed" and "+# Tasks" in diff.text and "new.py" in diff.text
    assert "nightly" not in diff.text
    assert "+second" in span.text and "+second" in show.text and "Add a line" in show.text
    assert old.text == "# Jobs\n"
    assert blame.text.startswith(made[:7]) and blame.summary == "1 line"
    assert (workspace / ".git/index").read_bytes() == index


async def test_a_subfolder_sees_only_itself(workspace):
    commit(workspace, {"README.md": "hidden\n", "jobs/a.py": "seen\n"})
    write_files(workspace, {"README.md": "hidden too\n", "jobs/a.py": "seen too\n"})
    blob = git(workspace, "rev-parse", "HEAD:README.md")
    views = [inspect(view) for view in ("log", "show", "diff", "status")]
    reaches = [inspect("show", ref=ref) for ref in ("HEAD:README.md", "HEAD:../README.md", blob)]
    ended = await calls(workspace / "jobs", *views, *reaches)
    assert all("a.py" in each.text and "README" not in each.text for each in ended[:4])
    assert [each.status for each in ended[4:]] == ["error", "refused", "error"]


async def test_a_stashed_secret_is_not_shown(workspace):
    write_files(workspace, {".env": "hidden\n", "note": "seen\n"})
    git(workspace, "stash", "-u")
    show, log, direct = await calls(
        workspace, inspect("show", ref="stash^3"), inspect("log", ref="stash^3"), inspect("show", ref="stash^3:.env")
    )
    assert all("+seen" in each.text and "hidden" not in each.text for each in (show, log))
    assert direct.status == "refused"


@pytest.mark.parametrize("ref", ["--output=written", "nowhere", "HEAD..--output=written"])
async def test_a_ref_is_never_an_option(workspace, ref):
    assert "is no commit" in (await one(workspace, "git_inspect", view="diff", ref=ref)).text
    assert git(workspace, "status", "--short") == ""


async def test_no_repository_and_no_commit_are_named(tmp_path):
    assert "not in a git repository" in (await one(tmp_path, "git_inspect", view="log")).text
    git(tmp_path, "init", "-q", "--object-format=sha256")
    assert "no commits yet" in (await one(tmp_path, "git_inspect", view="log")).text
    commit(tmp_path, {"a": "a"})
    assert (await one(tmp_path, "git_inspect", view="log")).summary == "1 commit"
