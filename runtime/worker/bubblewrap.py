"""The file system that a coder's programs see on Linux."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

import trio

from ivralo.runtime.errors import Problem
from ivralo.runtime.git.stashes import packs_without
from ivralo.runtime.git.worktrees import Worktree
from ivralo.runtime.sandbox.mounts import Mounts
from ivralo.runtime.sandbox.places import real

_GIT = Path("/run/git")
# A stash may hold what the user keeps out of commits, such as keys, so only these refs are shown.
_REFS = ("refs/heads", "refs/tags", "refs/remotes", "refs/replace", "refs/notes")
_GIT_PARTS = ("HEAD", "objects", *_REFS, "reftable", "shallow", "info")
_OTHER_PACKED_REF = re.compile(rf"^\w+ (?!(?:{'|'.join(_REFS)})/).*\n(?:\^.*\n)?".encode(), re.MULTILINE)
# The rest may hold a token, as in a remote's address, or name a program or folder that is not there.
_GIT_SETTINGS = (
    r"^(user\.(name|email)|init\.defaultbranch|safe\.directory|(extensions|filter|index)\..*|core\.(filemode|autocrlf"
    r"|repositoryformatversion|eol|symlinks|ignorecase|precomposeunicode|sparsecheckout(cone)?|excludesfile))$"
)


async def git_files(worktree: Worktree, folder: Path) -> list[Path]:
    """Write the stand-ins for `.git`, git's settings and refs into `folder`. Gives the files that the settings name."""
    found = await worktree.git.run("config", "-z", "--show-scope", "--get-regexp", _GIT_SETTINGS, check=False)
    files, named = {"global": "", "local": ""}, []
    for scope, entry in zip(found.names[::2], found.names[1::2], strict=True):
        name, has_value, value = entry.partition("\n")
        section, *middle, key = name.split(".")
        heading = f"{section} {_quoted('.'.join(middle))}" if middle else section
        if section == "filter" and middle != ["lfs"]:
            value = {"clean": _stand_in_filter(worktree, value), "required": "false"}.get(key, value)
            has_value = has_value or value
        if scope in files:
            files[scope] += f"[{heading}]\n{key} = {_quoted(value) if has_value else 'true'}\n"
        if key == "excludesfile":
            named.append(Path(os.path.expanduser(value)))
    for name, text in (files | {"link": f"gitdir: {_GIT}/worktrees/coder\n"}).items():
        (folder / name).write_bytes(os.fsencode(text))
    packed = worktree.common_dir / "packed-refs"
    (folder / "packed-refs").write_bytes(_OTHER_PACKED_REF.sub(b"", packed.read_bytes()) if packed.is_file() else b"")
    alternates = worktree.common_dir / "objects/info/alternates"
    borrowed = os.fsdecode(alternates.read_bytes()).splitlines() if alternates.exists() else []
    (folder / "alternates").write_bytes(os.fsencode("".join(f"{one}\n" for one in (*borrowed, _GIT / "private"))))
    alternates.parent.mkdir(exist_ok=True)  # The sandbox may cover it.
    return [place for place in (*named, *map(Path, borrowed)) if place.is_absolute()]


def _stand_in_filter(worktree: Worktree, command: str) -> str:
    """A clean filter that gives an untouched file as the index has it: the real one may need a key that is hidden."""
    untouched = f'test -n "$(find ./%f ! -cnewer {_GIT}/worktrees/coder/{worktree.record.name})"'
    real_filter = "cat" if not command or "git-crypt" in command else command
    return f"{untouched} && git cat-file blob :0:%f 2>/dev/null && exit\n{real_filter}"


def sandbox(
    program: str,
    worktree: Worktree,
    home: Path,
    environment: Mapping[str, str],
    dependencies: list[Path],
    stand_ins: Path,
    needed: list[Path],
    stashed: list[str],
    overlays: bool,
) -> tuple[list[str], list[str]]:
    """Bubblewrap's command, and the places inside it that are throwaway. `stashed` are the ids of objects to hide."""
    top, user, mounts = worktree.top, real("~"), Mounts(worktree.top, home, overlays)
    mounts.show_tools(environment, dependencies, needed)
    mounts.put(top, "--bind", worktree.path)
    for place in dependencies:
        if mounts.may_show(place) and has_room(worktree, place):
            mounts.copy(place, real(place))
    mounts.hide_private(worktree.common_dir)

    if (link := worktree.path / ".git").is_symlink() or link.is_dir():
        raise Problem(f"the worktree's .git was replaced, so it cannot be confined: remove {link}")
    mounts.put(top / ".git", "--ro-bind", stand_ins / "link")
    mounts.put(_GIT, "--tmpfs")
    mounts.put(_GIT / "config", "--ro-bind", stand_ins / "local")
    mounts.put(_GIT / "packed-refs", "--ro-bind", stand_ins / "packed-refs")
    mounts.put(_GIT / "refs", "--dir")
    for name in stashed:
        if (worktree.common_dir / "objects" / name[:2] / name[2:]).is_file():
            mounts.put(_GIT / "objects" / name[:2] / name[2:], "--ro-bind", os.devnull)
    if stashed and (packs := trio.from_thread.run(packs_without, worktree.plain_git, stashed, stand_ins / "objects")):
        mounts.put(_GIT / "objects/pack", "--tmpfs")
        for file in packs:
            mounts.put(_GIT / "objects/pack" / file.name, "--ro-bind-try", file)
    mounts.put(_GIT / "worktrees/coder", "--ro-bind", worktree.git_dir)
    if worktree.holds_users_files:
        # Or the user's uncommitted work would look like the coder's own, for `git clean` to delete.
        for name in ("HEAD", "index", "reftable"):
            mounts.put(_GIT / "worktrees/coder" / name, "--ro-bind-try", worktree.private / "git" / name)
        mounts.put(_GIT / "private", "--ro-bind", worktree.private)
        mounts.put(_GIT / "objects/info", "--tmpfs")
        mounts.put(_GIT / "objects/info/alternates", "--ro-bind", stand_ins / "alternates")
    # The LFS filter needs somewhere to write, even for `git status`.
    mounts.put(_GIT / "lfs", "--tmpfs")
    for name in _GIT_PARTS:
        mounts.put(_GIT / name, "--ro-bind-try", worktree.common_dir / name)
    if user in mounts.hidden and not user.is_relative_to(top):
        mounts.put(user / ".gitconfig", "--ro-bind", stand_ins / "global")
    return [program, *mounts.arguments(program), "--remount-ro", str(_GIT)], mounts.throwaway()


def has_room(worktree: Worktree, dependency: Path) -> bool:
    """Bubblewrap makes a missing mount point, and must follow no link that a coder planted."""
    place = worktree.path / dependency.relative_to(worktree.top)
    if real(place) != place or not place.parent.is_dir():
        return False
    return not place.exists() or (place.is_dir() and not any(place.iterdir()))


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'
