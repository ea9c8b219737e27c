"""A whole home that an earlier release wrote, opened with this one."""

import hashlib
import itertools
import json
import shutil
from contextlib import closing
from pathlib import Path

import pytest

from ivralo.actors import events as e, pruning
from ivralo.actors.coding import versions
from ivralo.actors.record.archive import Archive
from ivralo.runtime.objects.snapshots import Snapshots
from tests.support import released
from tests.support.coding import write
from tests.support.jobs import archive, ended  # noqa: F401
from tests.support.released import state_of
from tests.support.scripted import call, open_instance, scripted_session
from tests.support.server import run_ivralo, serve
from tests.support.steps import killer
from tests.support.versions import assert_sound, content_of, pack


@pytest.fixture(params=released.HOMES or [None], ids=lambda path: path and path.name.removesuffix(".tar.xz"))
def old(request, home):
    return released.unpack(request.param, home)


@pytest.fixture
def workspace(old, home):
    return home.parent / "workspace"


@pytest.fixture
def ivralo(workspace):
    def run(*arguments):
        done = run_ivralo(*arguments, cwd=workspace)
        assert done.returncode == 0 or (arguments[0] == "why" and done.returncode == 1), done.stderr
        return done.stdout

    return run


def printed(old, command, *flags):
    found = [(words, text) for words, text in old["printed"] if words[0] == command and set(flags) <= set(words)]
    assert found
    return found


def assert_still_holds(now, then):
    """A later release may add fields, but changes and drops none."""
    if isinstance(then, dict):
        for name, value in then.items():
            assert name in now, f"{name} is missing from {now}"
            assert_still_holds(now[name], value)
    elif isinstance(then, list):
        for pair in zip(now, then, strict=True):
            assert_still_holds(*pair)
    else:
        assert now == then


@pytest.mark.parametrize("command", ["why", "show", "sessions", "job"])
def test_json_output_holds_all_that_it_held(old, ivralo, command):
    for words, text in printed(old, command, "--json"):
        assert_still_holds(json.loads(ivralo(*words)), json.loads(text))


async def test_every_earlier_request_counts_once_and_is_never_taken_for_free(old, home, workspace):
    with closing(Archive(home)) as store:
        session = store.sessions(workspace)[0].id
        tokens = sum(one.usage.total for one in store.session_events(session, e.Replied) if one.usage)
    async with scripted_session(workspace, {"Again": ["Done."]}, resume=session) as resumed:
        assert sum(one.usage.total for one in resumed.spending()) == tokens > 0 and resumed.cost().total != 0
        added = (await resumed.turn("Again")).summary.tokens
        assert sum(one.usage.total for one in resumed.spending()) == tokens + added


def test_show_prints_every_line_that_it_printed(old, ivralo):
    for words, text in printed(old, "show"):
        if "--json" not in words:
            lines = iter(ivralo(*words).splitlines())
            for line in filter(None, text.splitlines()):
                assert any(one.startswith(line) for one in lines), f"{words} lost {line!r}"


async def test_a_compacted_session_resumes_from_its_summary_and_why_reaches_behind_it(old, workspace):
    script = {"Again": [call("instance_report", handle=1), "Done."]}
    async with scripted_session(workspace, script, resume=old["sessions"]["found"]) as session:
        for words, text in printed(old, "why"):
            assert session.why(words[-1]).supported == json.loads(text)["supported"]
        assert (await session.turn("Again")).answer == "Done."
    first, last = session.model.seen
    assert "A summary of the work." in first.said and "Thanks" in first.said and not first.results
    assert "Deploy 4812 went out." in last.results[-1]


@pytest.mark.parametrize(("name", "status"), [("tainted", "refused"), ("job", "ok")])
async def test_a_session_resumes_with_the_taint_that_it_had(old, workspace, name, status):
    script = {"Again": [open_instance("Help"), "Done."], "Help": ["Helped."]}
    async with scripted_session(workspace, script, resume=old["sessions"][name]) as session:
        await session.turn("Again")
    assert [one.status for one in session.all(e.CallEnded)] == [status]


async def test_undo_reaches_every_edit_and_patch(old, workspace):
    async with scripted_session(workspace, {}, answers="n", resume=old["sessions"]["edited"]) as session:
        for state in reversed(old["before_each_turn"]):
            await session.undo()
            assert state_of(workspace) == state
        assert "no change to undo" in await session.undo()
    assert not session.asked


async def test_undo_goes_from_new_edits_on_to_old_ones(old, workspace):
    script = {"Again": [call("edit_file", path="deploys.log", old="undone", new="redone"), "Done."]}
    states = [old["before_each_turn"][-1], state_of(workspace)]
    async with scripted_session(workspace, script, answers="y", resume=old["sessions"]["edited"]) as session:
        assert (await session.turn("Again")).summary.changed == ("deploys.log",)
        asked = len(session.asked)
        while states:
            await session.undo()
            assert state_of(workspace) == states.pop()
    assert len(session.asked) == asked


def test_a_kept_worktree_is_listed_and_applies(old, workspace, ivralo):
    ((_, text),) = printed(old, "worktrees")
    listed = text.splitlines()[:3]
    assert set(listed) <= set(ivralo("worktrees").splitlines())
    ivralo("worktrees", "apply", listed[0].split()[0])
    assert [(workspace / name).read_text() for name in ("kept.txt", "added")] == ["as the coder left it\n", "added\n"]
    assert not Path(listed[2].split()[-1]).exists()


def test_a_patch_that_a_kill_cut_short_is_rolled_back_and_its_worktree_applies(old, home, ivralo):
    crashed, (claim,) = home.parent / "crashed", home.glob("pending/*.worktree")
    assert state_of(crashed) != old["before_the_crash"]
    assert f"{claim.stem}  kept" in ivralo("worktrees")
    assert state_of(crashed) == old["before_the_crash"] and not list(home.glob("pending/*"))
    ivralo("worktrees", "apply", claim.stem)
    assert state_of(crashed) == dict.fromkeys(("first", "second"), "644 patched\n")


def test_a_schedule_starts_its_job(workspace, ivralo, archive):  # noqa: F811
    (schedule,) = json.loads(ivralo("schedule", "list", "--json"))
    with serve({"Write the report": [write("report.txt", "written\n"), "Done."]}):
        ivralo("schedule", "run-due")
        (job,) = [one for one in json.loads(ivralo("job", "list", "--json")) if one["schedule"] == schedule["id"]]
        assert ended(archive, job["id"]).status == "done"
    assert (workspace / "report.txt").read_text() == "written\n"


with_copies = pytest.mark.parametrize("old", released.HOMES[:1], indirect=True, ids=["home-0.1.0"])
"""Only the first release kept file versions as copies."""


def copies_in(home):
    return {path.name: path.read_bytes() for path in home.glob("snapshots/" + "?" * 64)}


async def test_undo_reaches_old_versions_after_git_has_packed_and_thinned_the_store(old, home, workspace, ivralo):
    with closing(Snapshots(home)) as snapshots:
        snapshots.take(workspace / "deploys.log")
    pack(home)
    ivralo("sessions", "delete", old["sessions"]["job"])
    assert_sound(home)
    await test_undo_reaches_every_edit_and_patch(old, workspace)


@with_copies
async def test_undo_works_where_the_second_release_moved_only_some_copies(old, home, workspace):
    copies = sorted(home.glob("snapshots/" + "?" * 64))
    with closing(Snapshots(home)) as snapshots:
        snapshots.take_all(copies[::2])
    pack(home)
    for copy in copies[::4]:
        copy.unlink()
    (home / "snapshots/unwanted").write_text(f"\n{copies[1].name}\n")
    Snapshots(home).collect(lambda: versions.needed(home))
    await test_undo_reaches_every_edit_and_patch(old, workspace)


@with_copies
@pytest.mark.parametrize("was_moved", [False, True])
def test_old_copies_go_with_the_only_session_that_named_them(old, home, ivralo, was_moved):
    (home / "snapshots" / hashlib.sha256(b"mine").hexdigest()).write_bytes(b"mine")
    if was_moved:
        (home / "snapshots/moved").touch()
    before, named = copies_in(home), versions.needed(home)
    ivralo("sessions", "delete", old["sessions"]["edited"])
    unnamed = named - versions.needed(home)
    assert unnamed
    gone = set() if was_moved else unnamed
    assert {path.name for path in home.glob("*/" + "?" * 64)} == before.keys() - gone
    assert all(content_of(home, name) == before[name] for name in before.keys() - gone)


@with_copies
def test_a_kill_while_a_session_is_deleted_loses_no_old_copy_and_strands_none(old, home):
    before, named, work = copies_in(home), versions.needed(home), home.parent / "work"
    with closing(Archive(home)) as opened:
        others = [one.id for one in opened.sessions() if one.id != old["sessions"]["edited"]]
        for session in others:
            opened.store.query("UPDATE sessions SET used = used + 1e9 WHERE id = ?", session)
    with killer() as survives:
        for step in itertools.count():
            done = survives("delete", shutil.copytree(home, work, symlinks=True), step)
            with closing(Archive(work)) as opened:
                pruning.prune(opened, 0)
            gone = named - versions.needed(work)
            assert {path.name for path in work.glob("*/" + "?" * 64)} == before.keys() - gone
            shutil.rmtree(work)
            if done:
                break
    assert step > 10 and gone


def test_pruning_everything_leaves_the_kept_worktrees_and_the_roll_back(old, home, workspace, ivralo):
    ivralo("prune", "--older-than", "0")
    assert json.loads(ivralo("sessions", "--json")) == json.loads(ivralo("job", "list", "--json")) == []
    test_a_patch_that_a_kill_cut_short_is_rolled_back_and_its_worktree_applies(old, home, ivralo)
    test_a_kept_worktree_is_listed_and_applies(old, workspace, ivralo)
