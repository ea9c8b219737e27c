"""Looking at the object store from a test."""

import random
import subprocess
from contextlib import closing
from unittest.mock import patch

from ivralo.runtime.objects import snapshots
from ivralo.runtime.objects.snapshots import Snapshots


def noise(size, seed=0):
    """Lines of text that compress only to half."""
    return random.Random(seed).randbytes(size // 2).hex("\n", 40).encode()


def pack(home):
    """Have the recent copies packed, as the next edit would once enough had gathered."""
    with patch.object(snapshots, "MOST_UNPACKED", 0), closing(Snapshots(home)) as store:
        store.take_all([])


def size_of(folder):
    return sum(path.lstat().st_size for path in folder.rglob("*") if path.is_file())


def content_of(home, version):
    Snapshots(home).restore(place := home.parent / "restored", f"100600-{version.rpartition('-')[2]}")
    return place.read_bytes()


def assert_sound(home):
    """git itself finds no fault with the repository."""
    done = subprocess.run(["git", "--git-dir", home / "objects", "fsck", "--full"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
