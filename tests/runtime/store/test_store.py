import shutil
import sqlite3
import subprocess
import sys
import types
import typing
from contextlib import closing
from pathlib import Path

import attrs
import pytest
from hypothesis import given, settings, strategies as st

from ivralo.actors import events as e
from ivralo.actors.jobs.jobs import list_jobs, work_of
from ivralo.actors.jobs.schedules import list_schedules
from ivralo.actors.record.archive import Archive
from ivralo.actors.why.trace import trace
from ivralo.runtime.errors import UsageProblem
from ivralo.runtime.store import database, migrations
from ivralo.runtime.store.database import Store, StoreProblem
from tests.support.scripted import call, scripted_session

RELEASED = sorted((Path(__file__).parents[2] / "fixtures").glob("store-*.sqlite3"))

WRITER = """
import sys
from pathlib import Path
from ivralo.runtime.store.database import Store
from ivralo.runtime.store.search import any_of, search_events

for folder in range(6):
    print(flush=True)
    sys.stdin.readline()
    store = Store(Path(sys.argv[1], f"{folder}.sqlite3"))
    run = store.new_run("shared")
    store.touch(run, "/workspace", "title")
    for number in range(50):
        store.append(run, "Kind", str(number))
    found = search_events(store, "shared", ["Kind"], lambda number: "word", [any_of(["word"])])
    assert len(found) >= 50 and all(found.values())
    store.close()
"""


def fill(path, events=200):
    with closing(Store(path)) as store:
        run = store.new_run(None)
        for _ in range(events):
            store.append(run, "Remarked", "x" * 1000)


def test_eight_processes_create_write_and_index_one_store_at_once(tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "bufsize": 0}
    writers = [subprocess.Popen([sys.executable, "-c", WRITER, tmp_path], **pipes) for _ in range(8)]
    for _ in range(6):
        if all([writer.stdout.readline() for writer in writers]):  # noqa: C419
            for writer in writers:
                writer.stdin.write(b"\n")
    assert [(writer.communicate()[1], writer.returncode) for writer in writers] == [(b"", 0)] * 8
    for path in tmp_path.glob("*.sqlite3"):
        with closing(Store(path)) as store:
            assert store.query("PRAGMA journal_mode") == [("wal",)]
            assert store.query("PRAGMA integrity_check") == [("ok",)]
            bodies = [[body for *_, body in store.events(run)] for run in store.runs("shared")]
            assert bodies == [[str(number) for number in range(50)]] * 8


def test_an_older_store_is_migrated_with_its_events(tmp_path):
    with closing(sqlite3.connect(tmp_path / "store")) as db:
        db.executescript(f"{migrations.MIGRATIONS[1]} INSERT INTO events VALUES (1, 'a', 'K', 0, 'b');")
        db.execute("PRAGMA user_version = 1")
    with closing(Store(tmp_path / "store")) as store:
        assert store.events("a") == [(1, "K", 0, "b")]
        assert store.query("PRAGMA user_version") == [(migrations.VERSION,)]
        assert store.documents("jobs") == []


def test_a_migration_that_fails_leaves_the_store_as_it_was(tmp_path, monkeypatch):
    fill(tmp_path / "store", 1)
    before = (tmp_path / "store").read_bytes()
    monkeypatch.setitem(migrations.MIGRATIONS, migrations.VERSION + 1, "DELETE FROM events; NONSENSE;")
    for module in (database, migrations):
        monkeypatch.setattr(module, "VERSION", max(migrations.MIGRATIONS))
    with pytest.raises(StoreProblem):
        Store(tmp_path / "store")
    assert (tmp_path / "store").read_bytes() == before


def run_sql(path, statement):
    with closing(sqlite3.connect(path)) as db:
        db.executescript(statement)


def overwrite(path, start, length):
    with path.open("r+b") as file:
        file.seek(start % path.stat().st_size)
        file.write(b"\xa5" * length)


@pytest.mark.parametrize(
    ("events", "spoil", "words"),
    [
        (1, lambda path: path.write_text("This is no database.\n" * 20), "is damaged"),
        (200, lambda path: path.write_bytes(path.read_bytes()[:40_960]), "is damaged"),
        (200, lambda path: overwrite(path, 40 * 4096, 4096), "is damaged"),
        (1000, lambda path: overwrite(path, -3 * 4096, 3 * 4096), "is damaged"),
        (1, lambda path: (path.unlink(), run_sql(path, "CREATE TABLE recipes (name)")), "another program"),
        (1, lambda path: run_sql(path, "PRAGMA user_version = 999"), "newer ivralo"),
    ],
    ids=["text", "cut short", "a page", "the end of a large one", "foreign", "newer"],
)
def test_a_damaged_or_newer_store_is_reported_and_left_untouched(tmp_path, events, spoil, words):
    fill(path := tmp_path / "store", events)
    spoil(path)
    before = path.read_bytes()
    with pytest.raises(StoreProblem, match=words) as caught:
        Store(path)
    assert str(path) in str(caught.value)
    assert path.read_bytes() == before


@pytest.mark.parametrize("spoil", ["PRAGMA user_version = 999", "a page"])
def test_the_log_of_a_crash_is_not_copied_into_a_store_that_is_refused(tmp_path, spoil):
    fill(live := tmp_path / "live")
    with closing(sqlite3.connect(live, isolation_level=None)) as db:
        db.execute(spoil if "PRAGMA" in spoil else "INSERT INTO jobs VALUES ('a', 'b')")
        files = [Path(shutil.copy(f"{live}{ending}", tmp_path / f"store{ending}")) for ending in ("", "-wal")]
    if spoil == "a page":
        overwrite(files[0], 40 * 4096, 4096)
    before = [file.read_bytes() for file in files]
    with pytest.raises(StoreProblem):
        Store(files[0])
    assert [file.read_bytes() for file in files] == before


def test_a_large_store_in_which_damage_was_met_is_refused_until_it_is_restored(tmp_path):
    fill(path := tmp_path / "store", 1000)
    backup = path.read_bytes()
    overwrite(path, 100 * 4096, 3 * 4096)
    with closing(Store(path)) as store, pytest.raises(StoreProblem, match="is damaged"):
        store.query("SELECT body FROM events")
    with pytest.raises(StoreProblem, match="is damaged"):
        Store(path)
    path.write_bytes(backup)
    fill(path, 1)
    assert not path.with_suffix(".damaged").exists()


ODD_TEXT = st.sampled_from(["", "plain", "\0\x1b[2J\r\n", "\udcff", "\ud83d", "😀 café\u2028", "'\"\\", "null"])
PLAIN = {
    str: ODD_TEXT,
    int: st.integers(),
    float: st.floats(allow_nan=False),
    bool: st.booleans(),
    type(None): st.none(),
}
PLAIN[typing.Any] = st.recursive(st.one_of(*PLAIN.values()), st.lists, max_leaves=3)


def values_of(kind):
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if attrs.has(kind):
        return st.builds(kind, **{field.name: values_of(field.type) for field in attrs.fields(kind)})
    if kind is e.Effect:
        return st.sampled_from(kind)
    if origin is typing.Literal:
        return st.sampled_from(parts)
    if origin in (typing.Union, types.UnionType):
        return st.one_of(*map(values_of, parts))
    if origin is dict:
        return st.dictionaries(*map(values_of, parts), max_size=2)
    if origin is tuple and ... not in parts:
        return st.tuples(*map(values_of, parts))
    return st.lists(values_of(parts[0]), max_size=3).map(origin) if origin else PLAIN[kind]


STORED = [kind for kind in vars(e).values() if isinstance(kind, type) and kind.__base__ is e.Event]


@pytest.mark.parametrize("kind", [kind for kind in STORED if kind is not e.Passing], ids=lambda kind: kind.__name__)
def test_every_kind_of_event_is_read_as_it_was_written(home, kind):
    @settings(max_examples=20, derandomize=True, database=None, deadline=None)
    @given(values_of(kind))
    def check(event):
        archive.append(event := attrs.evolve(event, run=archive.new_run()))
        assert archive.events(event.run) == [event]

    with closing(Archive(home)) as archive:
        check()


@pytest.mark.parametrize(("kind", "body"), [("Heard", "{"), ("Heard", "{}")])
def test_an_event_that_cannot_be_read_is_damage(home, kind, body):
    with closing(Archive(home)) as archive:
        archive.store.append("a", kind, body)
        with pytest.raises(StoreProblem, match="is damaged"):
            archive.events("a")


async def test_events_of_a_later_release_are_skipped_or_read_as_far_as_they_are_known(workspace, home):
    async with scripted_session(workspace, {"Begin": ["Done."]}) as session:
        await session.turn("Begin")
        before = session.history()
    with closing(Archive(home)) as archive:
        archive.store.append(session.id, "Unheard", "{}")
        archive.store.append(session.id, "Heard", f'{{"version": 99, "run": "{session.id}", "parts": []}}')
        archive.store.append(
            session.id, "Remarked", f'{{"version": 99, "run": "{session.id}", "text": "A", "b": 1}}', 5
        )
    async with scripted_session(workspace, {"Again": [lambda seen: seen.said]}, resume=session.id) as resumed:
        assert resumed.history() == [*before, e.Remarked(session.id, "A")] and resumed.history()[-1].time == 5
        assert (await resumed.turn("Again")).answer == "Begin\nAgain" and not resumed.why("a claim").supported


async def test_a_full_disk_stops_the_turn_and_nothing_is_lost_once_there_is_room(workspace):
    (workspace / "big.txt").write_text("many words\n" * 1500)

    def fill_the_disk(seen):
        store.query("PRAGMA max_page_count = 1")
        return call("read_file", path="big.txt")

    async with scripted_session(workspace, {"Begin": [fill_the_disk, "Never said."], "Again": ["Done."]}) as session:
        store = session.world.archive.store
        ended = await session.turn("Begin")
        assert ended.status == "failed"
        assert "The disk is full: free some space" in ended.reason
        assert len(session.model.seen) == 1
        with pytest.raises(StoreProblem, match="disk is full"):
            await session.turn("Again")
        store.query("PRAGMA max_page_count = 1000000")
        assert (await session.turn("Again")).answer == "Done."
        assert session.history() == [event for event in session.events if not isinstance(event, e.Passing)]


def test_a_session_is_found_by_the_start_of_its_id_and_otherwise_the_candidates_are_listed(home, tmp_path):
    elsewhere = tmp_path / "elsewhere"
    elsewhere.mkdir()
    with closing(Archive(home)) as archive:
        with pytest.raises(UsageProblem, match="no session in"):
            archive.find_session("latest", tmp_path)
        for id, folder in [
            ("ab1111", tmp_path),
            ("ab2222", tmp_path),
            ("cd3333", elsewhere),
            ("ef4444", home / "gone"),
        ]:
            archive.touch(id, folder, f"About {id} \udcff")
        assert archive.find_session("latest", tmp_path) == "ab2222"
        assert archive.find_session(" AB1 ", tmp_path) == "ab1111"
        assert archive.find_session("ef", tmp_path) == "ef4444"
        with pytest.raises(UsageProblem, match=r"(?s)more than one session.*ab2222  About ab2222.*ab1111"):
            archive.find_session("ab", tmp_path)
        for unknown in ("zz", "%", " "):
            with pytest.raises(UsageProblem, match=r"(?s)no session has the id.*ab2222.*ab1111"):
                archive.find_session(unknown, tmp_path)
        with pytest.raises(UsageProblem, match=f"belongs to {elsewhere}"):
            archive.find_session("cd", tmp_path)


@pytest.mark.parametrize("released", RELEASED or [None], ids=lambda path: path and path.stem)
async def test_the_store_of_each_release_opens_whole(home, workspace, released):
    shutil.copy(released, home / "store.sqlite3")
    with closing(Archive(home)) as archive:
        (conversation,) = archive.sessions()
        events = archive.session_events(conversation.id)
        assert [(len(events),)] == archive.store.query("SELECT count(*) FROM events")
        assert {event.kind for event in events if isinstance(event, e.RunStarted)} >= {
            "member",
            "instance",
            "colleague",
        }
        assert {e.Compacted, e.FilesChanged, e.WorktreeSettled, e.Told} <= set(map(type, events))
        assert trace(archive, conversation.id, "deploy 4812 went out").supported
        (job,), (schedule,) = list_jobs(archive), list_schedules(archive)
        assert work_of(archive, job).answer == "Deploy 4812 went out."
        assert schedule.in_words() == "At 02:30 every day"
    async with scripted_session(workspace, {"Again": ["Done."]}, resume=conversation.id) as session:
        assert (await session.turn("Again")).answer == "Done."
        assert "A summary of the work." in session.model.seen[0].said
