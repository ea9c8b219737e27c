"""Packing, sharing and collecting the stored versions."""

import fcntl
import io
import itertools
import os
import shutil
import subprocess
import sys
from contextlib import closing

import pytest

from ivralo.runtime import locks
from ivralo.runtime.errors import Problem
from ivralo.runtime.objects import repository, snapshots as module
from ivralo.runtime.objects.snapshots import Snapshots, digest_in, version_of
from tests.support.repository import write_files
from tests.support.steps import killer
from tests.support.versions import assert_sound, content_of, noise, pack, size_of

LARGE = noise(1_200_000)


@pytest.fixture
def snapshots(home):
    with closing(Snapshots(home)) as snapshots:
        yield snapshots


@pytest.fixture
def small(monkeypatch):
    """Every limit at a 32nd, so that a 64 KB file stands for one of 2 MB."""
    for owner, name in (module, "MOST_UNPACKED"), (repository, "PIECE"), (repository, "FULL"):
        monkeypatch.setattr(owner, name, getattr(owner, name) // 32)


@pytest.fixture
def burst(tmp_path):
    """Many files, and what each holds."""
    contents = [b"", b"", LARGE, b"x" * (1 << 20), *(b"file %d" % number for number in range(300))]
    write_files(tmp_path / "burst", {str(number): data for number, data in enumerate(contents)})
    return {tmp_path / "burst" / str(number): data for number, data in enumerate(contents)}


def store_all(snapshots, contents):
    return {snapshots.store(io.BytesIO(data)): data for data in contents}


def assert_holds(home, stored):
    assert {version: content_of(home, version) for version in stored} == stored


def put_git(folder, script, monkeypatch):
    write_files(folder, {"git": f"#!/bin/sh\n{script}\n"})
    (folder / "git").chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")


@pytest.mark.parametrize("size", [60_000, 250_000])
def test_forty_edits_of_a_file_take_a_small_share_of_forty_copies(home, snapshots, small, size):
    data = noise(size)
    stored = store_all(snapshots, (data[: n * 100] + b"changed" + data[n * 100 :] for n in range(40)))
    assert size_of(home) < 40 * size / 6
    assert_holds(home, stored)
    assert_sound(home)


def test_a_full_pack_is_not_written_again_by_edits(home, snapshots, small):
    stored = store_all(snapshots, [noise(2_500_000)])
    full = max(home.glob("objects/objects/pack/*.pack"), key=os.path.getsize)
    stored |= store_all(snapshots, [noise(300_000, seed) for seed in range(1, 4)])
    assert full.exists() and len(list(home.glob("objects/objects/pack/*.pack"))) == 2
    assert_holds(home, stored)


def test_collecting_frees_packed_and_whole_versions_and_keeps_the_wanted(home, snapshots, small):
    stored = store_all(snapshots, [noise(100_000, seed) for seed in range(12)] + [b"", b"recent"])
    wanted = dict(list(stored.items())[3:5])
    snapshots.close()
    snapshots.collect(lambda: map(digest_in, wanted))
    assert size_of(home) < 150_000 and snapshots.missing(stored) == stored.keys() - wanted.keys()
    assert_holds(home, wanted)
    with pytest.raises(Problem, match="is gone"):
        content_of(home, list(stored)[-1])
    assert_sound(home)


def test_a_burst_is_packed_at_once_and_is_safe_until_its_process_lets_go(home, snapshots, burst, tmp_path):
    (link := tmp_path / "link").symlink_to("nowhere")
    absent, linked, *versions = snapshots.take_all([tmp_path / "absent", link, *burst])
    assert [absent, linked, *versions] == [None, *map(version_of, [link, *burst])]
    assert len(list(home.glob("recent/*"))) == 2
    Snapshots(home).collect(set)
    assert_holds(home, dict(zip(versions, burst.values(), strict=True)) | {linked: b"nowhere"})
    assert_sound(home)
    snapshots.close()
    snapshots.collect(set)
    assert snapshots.missing(versions) == set(versions) and size_of(home) < 1000


@pytest.mark.parametrize("has_another_name", [False, True])
def test_a_large_file_that_leaves_comes_back_and_goes_with_a_collection(home, snapshots, tmp_path, has_another_name):
    (path := tmp_path / "large").write_bytes(LARGE)
    if has_another_name:
        (tmp_path / "other").hardlink_to(path)
    (version,) = snapshots.take_all([path], leaving=True)
    path.unlink()
    (tmp_path / "other").write_text("changed")
    Snapshots(home).collect(set)
    assert content_of(home, version) == LARGE and not snapshots.missing([version])
    snapshots.close()
    snapshots.collect(set)
    assert size_of(home) < 1000


def test_an_original_that_stayed_and_changed_is_never_restored(home, snapshots, tmp_path):
    (path := tmp_path / "large").write_bytes(LARGE)
    (version,) = snapshots.take_all([path], leaving=True)
    path.write_text("changed")
    assert snapshots.missing([version]) == {version}
    with pytest.raises(Problem, match="is gone"):
        snapshots.restore(path, version)
    assert path.read_text() == "changed"
    assert content_of(home, snapshots.store(io.BytesIO(LARGE))) == LARGE


def test_a_version_that_is_stored_again_while_git_deletes_it_survives(home, snapshots, monkeypatch):
    stored = store_all(snapshots, [b"again"])
    pack(home)
    snapshots.close()

    def start(*arguments, real=subprocess.Popen, **options):
        if "update-ref" in arguments[0]:
            store_all(snapshots, [b"again"])
        return real(*arguments, **options)

    monkeypatch.setattr(subprocess, "Popen", start)
    Snapshots(home).collect(set)
    assert_holds(home, stored)


WRITER = """
import io, sys
from pathlib import Path
from ivralo.runtime.objects import snapshots as module
home, name = Path(sys.argv[1]), sys.argv[2]
module.MOST_UNPACKED = 0
snapshots, stored = module.Snapshots(home), {}
for number in range(15):
    for data in (b"shared %d" % number, f"{name} {number}".encode()):
        stored[snapshots.store(io.BytesIO(data))] = data
    if number % 2:
        snapshots.collect(set)
    for version, data in stored.items():
        assert snapshots.diff("f", None, version).count(data.decode()) == 1
"""


def test_processes_store_read_pack_and_collect_at_once(home):
    writers = [subprocess.Popen([sys.executable, "-c", WRITER, home, name]) for name in ("one", "two", "three")]
    assert [writer.wait() for writer in writers] == [0, 0, 0]
    assert_sound(home)


def test_a_kill_at_any_step_of_packing_loses_nothing(home, snapshots):
    stored = store_all(snapshots, [b"packed"])
    pack(home)
    stored |= store_all(snapshots, [b"packed", b"recent", b"", LARGE])
    with killer() as survives:
        for step in itertools.count():
            done = survives("pack", work := shutil.copytree(home, home.parent / "work"), step)
            assert_holds(work, stored)
            pack(work)
            assert not list(work.glob("recent/*"))
            assert_holds(work, stored)
            assert_sound(work)
            shutil.rmtree(work)
            if done:
                break
    assert step > 8


@pytest.mark.parametrize("next_use", ["pack", "collect"])
def test_what_a_killed_git_or_a_power_cut_left_blocks_nothing(home, snapshots, next_use):
    stored = store_all(snapshots, [b"packed"])
    pack(home)
    stored |= (recent := store_all(snapshots, [b"recent"]))
    (reference,) = (f"refs/versions/{digest_in(version)}" for version in recent)
    half = ["packed-refs.lock", "packed-refs.new", "config.lock", f"{reference}.lock", "tmp_1/x", "fast_import_crash_1"]
    half += [f"objects/pack/{name}" for name in ("tmp_pack_1", ".tmp-1-pack-2.pack", "pack-3.pack", "pack-4.idx")]
    left = dict.fromkeys(half, "half") | {reference: "", f"objects/ab/{'c' * 38}": ""}
    write_files(home / "objects", left)
    pack(home) if next_use == "pack" else snapshots.collect(set)
    assert not [name for name in left if (home / "objects" / name).exists()]
    assert bool(list(home.glob("recent/*"))) == (next_use == "collect")
    assert_holds(home, stored)
    assert_sound(home)


def test_a_pack_that_the_second_release_sealed_is_thinned(home, snapshots):
    kept, dropped = store_all(snapshots, [b"kept", noise(100_000)])
    pack(home)
    next(home.glob("objects/objects/pack/*.pack")).with_suffix(".keep").touch()
    snapshots.close()
    snapshots.collect(lambda: [digest_in(kept)])
    assert content_of(home, kept) == b"kept" and snapshots.missing([dropped]) and size_of(home) < 5000


def test_a_copy_that_a_power_cut_emptied_spoils_no_packed_version(home, snapshots):
    stored = store_all(snapshots, [b"text"])
    pack(home)
    (lost,) = store_all(snapshots, [b"text", b"lost"]).keys() - stored
    for copy in home.glob("recent/*"):
        copy.write_bytes(b"")
    pack(home)
    assert snapshots.missing([*stored, lost]) == {lost}
    assert_holds(home, stored)
    assert content_of(home, snapshots.store(io.BytesIO(b"lost"))) == b"lost"


def test_a_version_that_is_damaged_in_its_pack_is_reported_and_can_be_stored_again(home, snapshots):
    (version,) = stored = store_all(snapshots, [noise(10_000)])
    pack(home)
    (file,) = home.glob("objects/objects/pack/*.pack")
    file.chmod(0o600)
    file.write_bytes((data := file.read_bytes())[:1000] + bytes(100) + data[1100:])
    with pytest.raises(Problem, match="cannot use the saved versions"):
        content_of(home, version)
    store_all(snapshots, stored.values())
    pack(home)
    assert_holds(home, stored)


def test_a_suspended_packer_holds_up_no_edit_and_is_named_to_a_collector(home, snapshots, burst, monkeypatch):
    monkeypatch.setattr(locks, "PATIENCE", 0)
    stored = store_all(snapshots, [b"first"])
    pack(home)
    with (home / "objects/packer.flock").open() as packer:
        fcntl.flock(packer, fcntl.LOCK_EX)
        assert_holds(home, stored | dict(zip(snapshots.take_all(burst), burst.values(), strict=True)))
        with pytest.raises(Problem, match="If it is suspended"):
            snapshots.collect(set)


@pytest.mark.parametrize("script", [None, "echo broken >&2; exit 1"], ids=["missing", "failing"])
def test_versions_are_stored_and_restored_without_git(home, snapshots, burst, small, tmp_path, monkeypatch, script):
    monkeypatch.setenv("PATH", str(tmp_path / "nowhere"))
    if script:
        put_git(tmp_path / "bin", script, monkeypatch)
    assert_holds(home, dict(zip(snapshots.take_all(burst), burst.values(), strict=True)))
    snapshots.close()
    snapshots.collect(set)
    assert size_of(home) < 1000


def test_a_git_in_the_workspace_is_never_run(home, workspace, burst, tmp_path, monkeypatch):
    put_git(workspace / "bin", f"touch {tmp_path}/ran", monkeypatch)
    with closing(Snapshots(home, workspace)) as snapshots:
        snapshots.take_all(burst)
    assert list(home.glob("objects/objects/pack/*.pack")) and not (tmp_path / "ran").exists()


def test_the_store_is_private_and_ignores_the_users_git_configuration(home, monkeypatch):
    (home.parent / ".gitconfig").write_text("[broken")
    monkeypatch.setenv("GIT_DIR", "/nowhere")
    monkeypatch.setenv("GIT_OBJECT_DIRECTORY", "/nowhere")
    subprocess.run([sys.executable, "-c", WRITER.replace("15", "2"), home, "one"], check=True, umask=0)
    assert list(home.glob("objects/objects/pack/*.pack"))
    assert {(home / name).stat().st_mode & 0o777 for name in ("objects", "recent", "originals")} == {0o700}
