"""A plain clone holds only a history and where it came from. Git runs nothing of it, and it has no login or stash."""

import os
import re
import stat
from contextlib import suppress
from pathlib import Path

from ivralo.runtime.errors import Problem
from ivralo.runtime.files.folders import walk
from ivralo.runtime.files.tree import state_of
from ivralo.runtime.opening import open_file

_FILE = re.compile(
    r"(FETCH_|ORIG_)?HEAD|config|description|index|packed-refs|shallow|info/(exclude|refs)|hooks/[\w-]+\.sample"
    r"|logs/HEAD|objects/info/(packs|commit-graph.*)|((logs/)?refs/(heads|tags|remotes)|objects/(pack|[0-9a-f]{2}))/.+"
)
_SETTING = re.compile(
    rb'|\[(core|advice|(remote|branch) "[\w./-]+")\]|\t(url = (https?://|file://|/)[\w.:/~+-]+|bare = false'
    rb"|(?i:repositoryformatversion|filemode|logallrefupdates|ignorecase|precomposeunicode|detachedHead) = \w+"
    rb"|remote = origin|(fetch|merge) = \+?refs/[\w./*:-]+)"
)


def is_plain(git_dir: Path) -> bool:
    """Whether a git directory, or what an overlay has written to one, is that of a plain clone. It blocks."""
    if (own := state_of(git_dir)) and not (own.is_folder or stat.S_ISCHR(own.mode)):
        return False
    for entry in walk(git_dir):
        kind, name = stat.S_IFMT(getattr(state_of(entry.path), "mode", 0)), os.path.relpath(entry, git_dir)
        if not (kind in (stat.S_IFDIR, stat.S_IFCHR) or (kind == stat.S_IFREG and _FILE.fullmatch(name))):
            return False
    with suppress(OSError, Problem), open_file(git_dir / "config") as file:
        return all(map(_SETTING.fullmatch, file.read().split(b"\n")))
    return not (git_dir / "config").is_file()
