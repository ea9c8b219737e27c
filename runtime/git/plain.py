"""A plain clone holds only a history and where it came from, so git runs nothing of it."""

import os
import re
import stat
from contextlib import suppress
from pathlib import Path

from ivralo.runtime.errors import Problem
from ivralo.runtime.files.folders import walk
from ivralo.runtime.files.scripts import text_of
from ivralo.runtime.files.tree import state_of
from ivralo.runtime.git.git import Git
from ivralo.runtime.opening import open_file
from ivralo.runtime.redaction import without_login

_FILE = re.compile(
    r"(\w+_)?HEAD|\w+MSG|AUTO_MERGE|MERGE_MODE|config|description|index|packed-refs|shallow|info/(exclude|refs)|hooks/[\w-]+\.sample"
    r"|objects/info/(packs|commit-graph.*)|(logs|refs|objects/(pack|[0-9a-f]{2}))/.+"
)
_SETTING = re.compile(
    rb'|\[(core|advice|(remote|branch) "[\w./-]+")\]|\t(url = (https?://|file://|/)[\w.:/~+-]+|bare = false'
    rb"|(?i:repositoryformatversion|filemode|logallrefupdates|ignorecase|precomposeunicode|detachedHead) = \w+"
    rb"|remote = origin|(fetch|merge) = \+?refs/[\w./*:-]+)"
)


async def is_public(folder: Path) -> bool:
    """Whether a plain clone holds nothing but what its branches and tags reach: no stash, login or staged file."""
    git, texts = Git(folder), (text_of(folder / ".git" / name) for name in ("logs/HEAD", "FETCH_HEAD"))
    if (
        any(text != without_login(text) for text in texts)
        or (await git.run("for-each-ref", "refs/stash", check=False)).data
    ):
        return False
    if (await git.run("diff-index", "--cached", "--quiet", "HEAD", check=False)).code:
        return False
    loose = await git.run("fsck", "--connectivity-only", "--unreachable", "--no-reflogs", check=False)
    return not (loose.code or loose.data)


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
