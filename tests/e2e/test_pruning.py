"""`ivralo sessions delete` and `ivralo prune`."""

import itertools
import json
import shutil
import time
from contextlib import closing

import pytest
import trio

from ivralo.actors import events as e, pruning
from ivralo.actors.record.archive import Archive
from ivralo.runtime.objects.snapshots import Snapshots
from tests.support.coding import files_of, run_coder, worktrees, write
from tests.support.jobs import archive as archive
from tests.support.repository import write_files
from tests.support.scripted import call, open_instance, scripted_session
from tests.support.server import run_ivralo
from tests.support.steps import killer
from tests.support.versions import assert_sound, content_of, noise, pack, size_of

TABLES = ("sessions", "runs", "events", "searchable")


@pytest.fixture
def ivralo(workspace):
    def run(*arguments, code=0):
        done = run_ivralo(*arguments, cwd=workspace)
        assert done.returncode == code and "Traceback" not in done.stderr, done.stderr
        return done.stderr if code else done.stdout

    return run


async def writes(workspace, name, text):
    """A session that writes a file, has an instance read it, and is searched."""
    script = {
        "Write": [call("read_file", path=name), write(name, text), open_instance("Check"), "Done."],
        "Check": [call("read_file", path="jobs/nightly.py"), "Fine."],
    }
    async with scripted_session(workspace, script, answers="y") as session:
        await session.turn("Write")
        assert session.why("return rows").supported
    return session.id


def age(archive, session, days):
    archive.store.query("UPDATE sessions SET used = used - ? WHERE id = ?", days * 86400, session)
    for run in archive.runs(session):
        archive.store.query("UPDATE events SET at = at - ? WHERE run = ?", days * 86400, run)


async def test_deleting_a_session_frees_its_space_and_leaves_the_others_whole(workspace, home, ivralo):
    before = files_of(workspace)
    other = await writes(workspace, "README.md", "# Jobs\nShared\n")
    size = size_of(home)
    doomed = await writes(workspace, "README.md", f"# Jobs\nzanzibar\n{noise(400_000).decode()}")
    pack(home)
    assert size_of(home) > size + 400_000
    assert ivralo("sessions", "delete", f" {doomed[:5].upper()}") == f"Deleted session {doomed}.\n"
    assert size_of(home) < size + 20_000
    assert not [path for path in home.rglob("*") if path.is_file() and b"zanzibar" in path.read_bytes()]
    assert [one["id"] for one in json.loads(ivralo("sessions", "--here", "--json"))] == [other]
    write_files(workspace, {"README.md": "# Jobs\nShared\n"})
    async with scripted_session(workspace, {}, resume=other) as session:
        assert session.why("return rows").supported and not session.why("zanzibar").supported
        await session.undo()
    assert files_of(workspace) == before


async def test_prune_takes_only_old_sessions_and_none_in_use(workspace, archive, ivralo):
    old, used, young = [await writes(workspace, name, name) for name in "abc"]
    async with scripted_session(workspace, {}) as unlisted:
        await unlisted.shell("true")
    for session, days in ((old, 31), (used, 31), (young, 29), (unlisted.id, 31)):
        age(archive, session, days)
    async with scripted_session(workspace, {}, resume=used) as session:
        assert ivralo("prune", "--older-than", "30") == f"Deleted 2 sessions.\nSession {used} is in use, so it stays.\n"
        assert "is in use" in ivralo("sessions", "delete", used, code=1)
        await session.undo()
    assert not (workspace / "b").exists() and {one.id for one in archive.sessions()} == {used, young}
    assert not archive.runs(old) and not archive.events(old) and not archive.events(unlisted.id)


@pytest.mark.parametrize("deleted_by_hand", [False, True])
async def test_a_kept_worktree_outlasts_its_session(workspace, home, archive, ivralo, deleted_by_hand):
    steps = [write("added", "added\n")]
    session = await run_coder(
        workspace, lambda _: None, before=steps, answers=lambda question: "n" if question.kind == "patch" else "y"
    )
    (path,), listed = worktrees(home), ivralo("worktrees")
    assert f"{path.name} is still kept" in ivralo("sessions", "delete", session.id)
    assert ivralo("worktrees") == listed and not archive.sessions()
    assert content_of(home, session.all(e.FilesChanged)[0].changes[0].after) == b"added\n"
    if deleted_by_hand:
        shutil.rmtree(path)
    else:
        ivralo("worktrees", "apply", path.name)
        assert (workspace / "added").read_text() == "added\n"
    ivralo("prune", "--older-than", "30")
    assert not any(archive.store.query(f"SELECT * FROM {table}") for table in TABLES)
    assert not [*home.glob("objects/objects/*/*"), *home.glob("recent/*")]


async def test_an_edit_that_undo_overwrote_outlasts_its_session(workspace, home, ivralo):
    async with scripted_session(workspace, {"Write": [write("a", "a"), "Done."]}, answers="y") as session:
        await session.turn("Write")
        write_files(workspace, {"a": "mine"})
        saved = home / (await session.undo()).split()[-1]
    ivralo("sessions", "delete", session.id)
    assert saved.read_text() == "mine"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["prune"], "--older-than"),
        *((["prune", "--older-than", days], "a number of days") for days in ("-1", "nan", "30d")),
        *((["sessions", "delete", name], "no session has the id") for name in ("", "%", "latest")),
    ],
)
def test_bad_input_deletes_nothing(workspace, archive, ivralo, arguments, words):
    archive.touch(archive.new_run(), workspace, "Hello")
    assert words in ivralo(*arguments, code=2) and archive.sessions()


def test_a_kill_at_any_step_deletes_a_session_wholly_or_not_at_all(workspace, home):
    doomed, other = (trio.run(writes, workspace, name, f"{name}\n") for name in ("doomed", "other"))
    with closing(Archive(home)) as archive:
        events = {session: archive.session_events(session) for session in (doomed, other)}
        version = {session: archive.events(session, e.FilesChanged)[0].changes[0].after for session in events}
    pack(home)
    with killer() as survives:
        for step in itertools.count():
            done = survives("delete", work := shutil.copytree(home, home.parent / "work"), step)
            with closing(Archive(work)) as archive:
                left = [one.id for one in archive.sessions()]
                assert all(archive.session_events(one) == (events[one] if one in left else []) for one in events)
                assert [content_of(work, version[one]) for one in left] == [b"other\n", b"doomed\n"][: len(left)]
                pruning.prune(archive, time.time() - 86400)
            assert content_of(work, version[other]) == b"other\n"
            assert bool(Snapshots(work).missing([version[doomed]])) == (doomed not in left)
            assert_sound(work)
            shutil.rmtree(work)
            if done:
                break
    assert step > 15 and left == [other]
