import fcntl
import io
import subprocess
import sys
from contextlib import closing

import pytest
from pygit2.enums import FileMode

from ivralo.runtime.errors import Problem
from ivralo.runtime.objects import packs, repository
from ivralo.runtime.objects.snapshots import Snapshots, digest_in
from tests.support.versions import assert_sound, content_of, noise, size_of


@pytest.fixture
def snapshots(home):
    with closing(Snapshots(home / "snapshots")) as snapshots:
        yield snapshots


@pytest.fixture
def small(monkeypatch):
    """Every limit at a 32nd, so that a 64 KB file stands for one of 2 MB."""
    for module, names in (
        (packs, ("FULL", "MOST_LOOSE", "WINDOW", "LIGHTEST")),
        (repository, ("PIECE", "_LOOK_EVERY")),
    ):
        for name in names:
            monkeypatch.setattr(module, name, getattr(module, name) // 32)


def store_all(snapshots, contents):
    return {snapshots.store(io.BytesIO(data)): data for data in contents}


@pytest.mark.parametrize(("size", "share"), [(60_000, 8), (250_000, 5)], ids=["one blob", "in pieces"])
def test_forty_edits_of_a_file_take_a_small_share_of_forty_copies(home, snapshots, small, size, share):
    data = noise(size)
    stored = store_all(snapshots, (data[: n * 100] + b"changed" + data[n * 100 :] for n in range(40)))
    assert size_of(home / "objects") < 40 * size / share
    assert all(content_of(home, version) == data for version, data in stored.items())
    assert_sound(home)


def test_collecting_frees_packed_and_loose_versions_and_keeps_the_wanted(home, snapshots, small):
    stored = store_all(snapshots, [noise(100_000, seed) for seed in range(12)] + [b"", b"loose"])
    wanted = list(stored)[3:5]
    snapshots.close()
    snapshots.collect(lambda: map(digest_in, wanted))
    assert size_of(home / "objects") < 150_000
    assert [content_of(home, version) for version in wanted] == [stored[version] for version in wanted]
    with pytest.raises(Problem, match="is gone"):
        content_of(home, list(stored)[-1])
    assert_sound(home)


def test_a_version_that_is_not_yet_recorded_outlasts_a_collection(home, snapshots):
    version = snapshots.store(io.BytesIO(b"in flight"))
    Snapshots(home / "snapshots").collect(set)
    assert content_of(home, version) == b"in flight"


def test_a_version_that_is_stored_again_while_its_pack_is_rewritten_survives(home, snapshots, monkeypatch):
    kept, again = store_all(snapshots, [b"kept", b"again"])
    snapshots.objects.pack()
    snapshots.close()

    def write_pack(*arguments, real=packs.write_pack):
        snapshots.store(io.BytesIO(b"again"))
        return real(*arguments)

    monkeypatch.setattr(packs, "write_pack", write_pack)
    Snapshots(home / "snapshots").collect(lambda: [digest_in(kept)])
    assert (content_of(home, kept), content_of(home, again)) == (b"kept", b"again")


WRITER = """
import io, sys
from pathlib import Path
from ivralo.runtime.objects.snapshots import Snapshots
home, name = Path(sys.argv[1]), sys.argv[2]
snapshots, stored = Snapshots(home / "snapshots"), {}
for number in range(15):
    for data in (b"shared %d" % number, f"{name} {number}".encode()):
        stored[snapshots.store(io.BytesIO(data))] = data
    snapshots.objects.pack() if number % 2 else snapshots.collect(set)
    for version, data in stored.items():
        assert snapshots.diff("f", None, version).count(data.decode()) == 1
"""


def test_processes_store_read_pack_and_collect_at_once(home):
    writers = [subprocess.Popen([sys.executable, "-c", WRITER, home, name]) for name in ("one", "two", "three")]
    assert [writer.wait() for writer in writers] == [0, 0, 0]
    assert_sound(home)


def test_a_suspended_packer_holds_up_no_edit_and_a_suspended_collector_is_named(home, snapshots, small, monkeypatch):
    monkeypatch.setattr(repository, "PATIENCE", 0)
    version = snapshots.store(io.BytesIO(b"first"))
    with (home / "objects/packer.flock").open() as packer, (home / "objects/writers.flock").open() as writers:
        fcntl.flock(packer, fcntl.LOCK_EX)
        assert content_of(home, snapshots.store(io.BytesIO(noise(600_000)))) == noise(600_000)
        fcntl.flock(writers, fcntl.LOCK_EX)
        with pytest.raises(Problem, match="If it is suspended"):
            snapshots.store(io.BytesIO(b"second"))
        assert content_of(home, version) == b"first"


def test_an_object_that_a_power_cut_emptied_is_reported_and_then_written_anew(home, snapshots):
    version = snapshots.store(io.BytesIO(b"text"))
    (holder,) = packs.loose(home / "objects")
    holder.delete()
    holder.path.touch()
    with pytest.raises(Problem, match="cannot use the saved versions"):
        content_of(home, version)
    assert content_of(home, snapshots.store(io.BytesIO(b"text"))) == b"text"


def test_the_store_is_private_and_ignores_the_users_git_configuration(home, monkeypatch):
    (home.parent / ".gitconfig").write_text("[broken")
    monkeypatch.setenv("GIT_DIR", "/nowhere")
    subprocess.run([sys.executable, "-c", WRITER.replace("15", "2"), home, "one"], check=True, umask=0)
    assert (home / "objects").stat().st_mode & 0o777 == 0o700


def test_trees_under_a_reference_outlast_a_collection_and_can_be_diffed_and_merged(home, snapshots):
    sides = {"base": b"1\n2\n3\n\xff\n", "ours": b"one\n2\n3\n\xff\n", "theirs": b"1\n2\n3\n\xfe\n"}
    with snapshots.objects.writing() as writer:
        for side, data in sides.items():
            folder = writer.tree({"file": (FileMode.BLOB, writer.blob(data))})
            writer.point(f"refs/worktrees/a/{side}", writer.tree({"folder": (FileMode.TREE, folder)}))
    snapshots.collect(set)
    with snapshots.objects.reading() as reader:
        base, ours, theirs = (reader.repository[reader.resolve(f"refs/worktrees/a/{side}")] for side in sides)
        assert [delta.new_file.path for delta in base.diff_to_tree(ours).deltas] == ["folder/file"]
        merged = reader.repository.merge_trees(base, ours, theirs)
        assert list(reader.content(str(merged["folder/file"].id))) == [b"one\n2\n3\n\xfe\n"]
    snapshots.objects.collect(lambda names: names)
    assert not packs.loose(home / "objects") and not packs.packs(home / "objects")
