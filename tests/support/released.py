"""The homes that earlier releases wrote. `tests/fixtures/write_home.py` says what each one holds."""

import hashlib
import json
import os
import shutil
import sqlite3
import stat
import tarfile
from contextlib import closing
from pathlib import Path

HOMES = sorted((Path(__file__).parents[1] / "fixtures").glob("home-*.tar.xz"))
PLACEHOLDER = "/example/root"
"""Stands in an archive for the folder that holds the home and its repositories."""
_COLUMNS = (("events", "body"), ("sessions", "workspace"), ("jobs", "body"), ("schedules", "body"))
_RECORDS = ("expected.json", "ivralo/pending/*", "ivralo/worktrees/*/*/.git", "*/.git/worktrees/*/gitdir")


def unpack(archive, home):
    """Put the archive's home in place of `home`, and its repositories beside it. Gives what its release printed."""
    shutil.rmtree(home)
    with tarfile.open(archive) as files:
        files.extraction_filter = lambda member, _: member  # Before Python 3.11.4, extractall takes no filter.
        files.extractall(home.parent)
    relocate(home.parent, PLACEHOLDER, str(home.parent))
    return json.loads((home.parent / "expected.json").read_text())


def relocate(root, old, new):
    """Change the paths in the store and the records, with no help from the code under test."""
    for journal in root.glob("ivralo/pending/*.rewrite"):
        for place, *_ in json.loads(journal.read_text())[1]:
            # A file that was being written is named after the whole path of its target.
            names = (hashlib.sha256(one.encode()).hexdigest()[:16] for one in (place, place.replace(old, new)))
            before, after = (Path(place.replace(old, str(root))).with_name(f"{journal.stem}-{one}") for one in names)
            if before.exists():
                before.rename(after)
    for pattern in (*_RECORDS, "*/.git/worktrees/*/ivralo.json"):
        for path in root.glob(pattern):
            path.write_text(path.read_text().replace(old, new))
    with closing(sqlite3.connect(root / "ivralo/store.sqlite3", isolation_level=None)) as db:
        for table, column in _COLUMNS:
            db.execute(f"UPDATE {table} SET {column} = replace({column}, ?, ?)", (old, new))
        db.execute("VACUUM")


def state_of(folder):
    """Each file's permissions and content, or a link's target, in a form that JSON can hold."""
    return {
        str(path.relative_to(folder)): (
            f"-> {os.readlink(path)}"
            if path.is_symlink()
            else f"{stat.S_IMODE(path.stat().st_mode):o} {path.read_bytes().decode('latin-1')}"
        )
        for path in sorted(folder.rglob("*"))
        if ".git" not in path.relative_to(folder).parts and (path.is_symlink() or path.is_file())
    }
