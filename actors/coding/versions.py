"""Which stored versions of files are still needed."""

from collections.abc import Iterable
from contextlib import closing, suppress
from pathlib import Path

from ivralo.actors.events import FilesChanged
from ivralo.actors.record.archive import Archive
from ivralo.runtime.git.claims import pending
from ivralo.runtime.objects.snapshots import DIGEST, digest_in
from ivralo.runtime.store.deletion import runs_with_events


def overwritten_in(home: Path, session: str) -> Path:
    """Holds the user's own edits that `/undo` overwrote in that session."""
    return home / "overwritten" / session


def named_by(archive: Archive, runs: Iterable[str]) -> set[str]:
    """The digests of the versions in these runs' edits and patches."""
    changes = (change for run in runs for event in archive.events(run, FilesChanged) for change in event.changes)
    return {digest_in(version) for change in changes for version in (change.before, change.after) if version}


def needed(home: Path) -> set[str]:
    """The digests of the versions that any run names, or the journal of a change that was cut short."""
    found: set[str] = set()
    for folder in (pending(home), home / "unrecovered"):
        for journal in folder.glob("*.rewrite"):
            with suppress(FileNotFoundError):
                found.update(DIGEST.findall(journal.read_text(errors="replace") if journal.is_file() else ""))
    with closing(Archive(home)) as archive:
        return found | named_by(archive, runs_with_events(archive.store))
