"""Patches in unusual repositories, and what they cannot carry."""

import errno
import subprocess

import pytest

from ivralo.runtime.git import merging
from ivralo.runtime.objects.snapshots import Snapshots
from tests.support.coding import assert_kept, assert_removed, files_of, git_state, run_coder, worktrees, write
from tests.support.repository import commit, git, make_repository, write_files

LINES = "".join(f"{number}\n" for number in range(1, 10))
TOP, FOOT = LINES.replace("1", "one"), LINES.replace("9", "nine")
BOTH = TOP.replace("9", "nine")


async def patch(workspace, files, **options):
    """The report of a coder that leaves these files. The user's index, HEAD and refs must come through untouched."""
    state = git_state(workspace)
    session = await run_coder(workspace, lambda worktree: write_files(worktree, files), **options)
    assert git_state(workspace) == state
    return session.report(1)


async def test_a_conflict_leaves_gits_markers_and_is_listed(workspace, home):
    write_files(workspace, {"README.md": "# Mine\n"})
    (workspace / "README.md").chmod(0o600)
    report = await patch(workspace, {"README.md": "# Theirs\n", "other": "x"})
    assert (workspace / "README.md").read_text() == "<<<<<<< YOURS\n# Mine\n=======\n# Theirs\n>>>>>>> PATCH\n"
    assert "Conflicts: README.md" in report.text and "Changed: README.md, other" in report.text
    assert (workspace / "README.md").stat().st_mode & 0o777 == 0o600
    assert_removed(workspace, home)


@pytest.mark.parametrize("kind", ["binary", "link", "deleted"])
async def test_a_conflict_that_markers_cannot_show_is_told_and_the_worktree_kept(workspace, home, kind):
    def change(folder, side):
        (folder / "thing").unlink()
        if kind == "link":
            (folder / "thing").symlink_to(side)
        elif kind == "binary" or side == "mine":
            write_files(folder, {"thing": f"\0{side}"})

    (workspace / "thing").symlink_to("base") if kind == "link" else write_files(workspace, {"thing": "\0"})
    commit(workspace, {})
    change(workspace, "mine")
    before = files_of(workspace)
    report = (await run_coder(workspace, lambda worktree: change(worktree, "theirs"))).report(1)
    assert files_of(workspace) == before
    assert "Conflicts: thing" in report.text and "Conflict without markers: " in report.text
    assert_kept(workspace, home, report)


@pytest.mark.parametrize(
    ("mine", "theirs"), [("out", "out"), ("out", "out/file"), ("out/file", "out"), (".env", ".env")]
)
async def test_nothing_lands_if_an_ignored_file_is_in_the_way(workspace, home, mine, theirs):
    write_files(workspace, {".gitignore": "out\n", mine: "mine"})
    before = files_of(workspace)
    report = await patch(workspace, {"README.md": "# Theirs\n", theirs: "theirs"})
    assert files_of(workspace) == before and "Patch not applied: " in report.text and mine in report.text
    assert git(workspace, "show", f"{assert_kept(workspace, home, report)}:{theirs}") == "theirs"


async def test_what_the_user_changes_in_the_worktree_while_the_dialog_waits_is_kept(workspace, home):
    def polish(question):
        write_files(worktrees(home)[0], {"a": "polished"})
        return "y"

    report = await patch(workspace, {"a": "shown"}, answers=polish)
    assert (workspace / "a").read_text() == "shown" and "Not in the patch: later changes" in report.text
    assert git(workspace, "show", f"{assert_kept(workspace, home, report)}:a") == "polished"


async def patch_with_driver(workspace, driver):
    commit(workspace, {".gitattributes": "list merge=own\n", "list": LINES, ".gitignore": "merge.sh"})
    git(workspace, "config", "merge.own.driver", "sh merge.sh %A %O %B")
    write_files(workspace, {"list": TOP, "merge.sh": driver})
    return await patch(workspace, {"list": LINES.replace("1", "uno"), "merge.sh": "echo the coders >$1"})


@pytest.mark.parametrize(
    ("driver", "start"), [('git merge-file --union "$@"', "one\nuno\n2\n"), ('git merge-file "$@"', "<<<<<<< ")]
)
async def test_the_users_merge_driver_applies_and_never_the_coders(workspace, home, driver, start):
    report = await patch_with_driver(workspace, driver)
    assert (workspace / "list").read_text().startswith(start) and ": merge.sh" in report.text
    assert_removed(workspace, home)


@pytest.mark.parametrize("driver", ["true", "false", "echo half >$1; false"])
async def test_a_merge_driver_that_fails_or_drops_the_change_loses_neither_side(workspace, home, driver):
    report = await patch_with_driver(workspace, driver)
    assert (workspace / "list").read_text() == TOP and "both sides changed list, so it stays" in report.text
    assert git(workspace, "show", f"{assert_kept(workspace, home, report)}:list").startswith("uno")


async def test_a_nested_repository_is_told_and_kept_without_blocking_removal(workspace, home):
    def work(worktree):
        make_repository(worktree / "vendor/full", {"file": "inner"})
        git(worktree, "init", "-q", "empty")
        write_files(worktree, {"a": "a"})

    report = (await run_coder(workspace, work)).report(1)
    assert "vendor/full is a nested repository" in report.text and "Changed: a\n" in report.text
    assert [path.read_text() for path in home.glob("worktrees/*/*/.ivralo-nested/full-*/file")] == ["inner"]
    assert_kept(workspace, home, report)


@pytest.mark.parametrize("answer", ["y", "n"])
async def test_filters_apply_both_ways_and_never_run_what_the_coder_wrote(tmp_path, answer):
    workspace = make_repository(tmp_path / "it's 100%f", {"swap.sh": "tr a-z n-za-m", ".gitignore": "swap.sh"})
    for step in ("clean", "smudge"):
        git(workspace, "config", f"filter.swap.{step}", "sh swap.sh")
    commit(workspace, {".gitattributes": "*.txt filter=swap\n", "list.txt": LINES + "end\n"})
    write_files(workspace, {"list.txt": TOP + "end\n"})
    await patch(workspace, {"list.txt": FOOT + "end\n", "swap.sh": f"touch {tmp_path}/ran; cat"}, answers=answer)
    assert (workspace / "list.txt").read_text() == (BOTH if answer == "y" else TOP) + "end\n"
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("index", ["--sparse-index", "--no-sparse-index"])
async def test_a_sparse_checkout_stays_sparse_and_loses_nothing(workspace, home, index):
    commit(workspace, {"jobs/list": LINES, "far/away": "far"})
    git(workspace, "sparse-checkout", "set", index, "jobs")
    write_files(workspace, {"jobs/list": TOP})
    report = await patch(workspace, {"jobs/list": FOOT, "beyond/new": "new"})
    assert "Changed: beyond/new, jobs/list\n" in report.text and not (workspace / "far").exists()
    assert (workspace / "jobs/list").read_text() == BOTH
    report = await patch(workspace, {"beyond/other": "other"}, answers="n")
    assert git(workspace, "diff", "--name-only", "HEAD", assert_kept(workspace, home, report)) == "beyond/other"


async def test_a_submodule_is_left_as_it_is(workspace, home, tmp_path):
    library = make_repository(tmp_path / "library", {"code": "1"})
    git(workspace, "-c", "protocol.file.allow=always", "submodule", "add", "-q", library, "lib")
    commit(workspace, {})
    moved = commit(workspace / "lib", {"code": "2"})
    assert "Changed: a\n" in (await patch(workspace, {"a": "a"})).text
    assert_removed(workspace, home)
    report = await patch(workspace, {"lib/code": "3"})
    assert "lib is a submodule" in report.text
    assert git(workspace / "lib", "rev-parse", "HEAD") == moved and (workspace / "lib/code").read_text() == "2"
    assert_kept(workspace, home, report)


async def test_a_workspace_that_is_a_linked_worktree(workspace, tmp_path):
    linked, before = tmp_path / "linked", files_of(workspace)
    git(workspace, "worktree", "add", "-q", linked)
    commit(linked, {"list": LINES})
    write_files(linked, {"list": TOP})
    await patch(linked, {"list": FOOT})
    assert (linked / "list").read_text() == BOTH and files_of(workspace) == before


async def test_a_workspace_that_is_a_subfolder_and_a_patch_that_leaves_it(workspace):
    options = {"allow": ["edit_file"], "answers": "n"}
    assert "Changed: new.py\n" in (await patch(workspace / "jobs", {}, before=[write("new.py", "x")], **options)).text
    assert (workspace / "jobs/new.py").read_text() == "x"
    assert "the user said no" in (await patch(workspace / "jobs", {"README.md": "out"}, **options)).text
    assert "Changed: ../README.md" in (await patch(workspace / "jobs", {"README.md": "out"})).text


@pytest.mark.parametrize("flag", ["--assume-unchanged", "--skip-worktree", "--split-index"])
async def test_a_change_that_the_index_hides_is_merged_like_any_other(workspace, flag):
    commit(workspace, {"list": LINES})
    git(workspace, "update-index", flag, "list")
    write_files(workspace, {"list": TOP})
    await patch(workspace, {"list": FOOT})
    assert (workspace / "list").read_text() == BOTH


async def test_line_end_conversion_and_sha256(tmp_path):
    git(tmp_path, "init", "-q", "--object-format=sha256")
    git(tmp_path, "config", "core.autocrlf", "true")
    commit(tmp_path, {"list": LINES.replace("\n", "\r\n")})
    write_files(tmp_path, {"list": TOP.replace("\n", "\r\n")})
    await patch(tmp_path, {"list": FOOT})
    assert (tmp_path / "list").read_bytes() == BOTH.replace("\n", "\r\n").encode()


@pytest.mark.parametrize("setting", ["text=auto", "text", "autocrlf=input"])
async def test_each_file_keeps_its_line_ends_where_git_stores_lf(workspace, setting):
    if setting.startswith("autocrlf"):
        git(workspace, "config", "core.autocrlf", "input")
    else:
        commit(workspace, {".gitattributes": f"* {setting}\n"})
    commit(workspace, {"dos": LINES.replace("\n", "\r\n"), "unix": LINES})
    await patch(workspace, {"dos": FOOT, "unix": FOOT})
    assert (workspace / "dos").read_bytes() == FOOT.replace("\n", "\r\n").encode()
    assert (workspace / "unix").read_bytes() == FOOT.encode()


async def test_a_coder_may_convert_line_ends_that_git_stores(workspace):
    commit(workspace, {"dos": LINES.replace("\n", "\r\n")})
    await patch(workspace, {"dos": LINES})
    assert (workspace / "dos").read_bytes() == LINES.encode()


async def test_during_a_merge_the_patch_lands_and_a_copy_outlasts_an_abort(workspace, home):
    git(workspace, "switch", "-qc", "side")
    commit(workspace, {"README.md": "# Side\n"})
    git(workspace, "switch", "-q", "main")
    commit(workspace, {"README.md": "# Main\n"})
    subprocess.run(["git", "merge", "side"], cwd=workspace, capture_output=True)
    marked = (workspace / "README.md").read_text()
    report = await patch(workspace, {"a": "a"})
    assert "A merge is in progress" in report.text and "Changed: a\n" in report.text
    assert "<<<<<<<" in marked and (workspace / "README.md").read_text() == marked
    git(workspace, "merge", "--abort")
    assert_kept(workspace, home, report)


async def test_no_patch_writes_ivralos_own_data(workspace, monkeypatch):
    monkeypatch.setenv("IVRALO_HOME", str(workspace / "data"))
    report = await patch(workspace, {"data/config.toml": "confine = false"})
    assert "ivralo's own data" in report.text and not (workspace / "data/config.toml").exists()
    assert "Changed: a\n" in (await patch(workspace, {"a": "a"})).text


async def test_a_disk_that_fills_halfway_leaves_the_workspace_as_it_was(workspace, home, monkeypatch):
    def restore(self, path, version, *more, real=Snapshots.restore):
        if path.name == "z" and version:
            raise OSError(errno.ENOSPC, "No space left on device")
        real(self, path, version, *more)

    monkeypatch.setattr(Snapshots, "restore", restore)
    before = files_of(workspace)
    report = await patch(workspace, {"README.md": "# Theirs\n", "new/a": "a", "z": "z"})
    assert "Patch not applied: No space left on device" in report.text and "Changed: nothing" in report.text
    assert files_of(workspace) == before and not (workspace / "new").exists()
    assert_kept(workspace, home, report)


@pytest.mark.parametrize("moment", ["before", "after"])
async def test_a_save_by_the_user_in_the_middle_of_a_merge_is_merged_too(workspace, monkeypatch, moment):
    saves = {"before": [], "after": []} | {moment: [{"list": TOP}]}

    def changes(*arguments, real=merging._changes):
        write_files(workspace, saves["before"].pop() if saves["before"] else {})
        found = real(*arguments)
        write_files(workspace, saves["after"].pop() if saves["after"] else {})
        return found

    commit(workspace, {"list": LINES})
    monkeypatch.setattr(merging, "_changes", changes)
    await patch(workspace, {"list": FOOT})
    assert (workspace / "list").read_text() == BOTH


async def test_a_journal_does_not_land_without_its_database(workspace, home):
    commit(workspace, {".gitignore": "*.db\n", "trade": "text"})
    report = await patch(workspace, {"app.db": "SQLite format 3\0", "app.db-wal": "rows", "trade-journal": "text"})
    assert (workspace / "trade-journal").exists() and not (workspace / "app.db-wal").exists()
    assert (
        sorted(one.name for one in home.glob("saved/*/*")) == ["app.db", "app.db-wal"] and "app.db-wal" in report.text
    )
