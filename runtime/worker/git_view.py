"""The repository as a confined coder's git finds it: read-only, but for a throwaway index and throwaway objects."""

import os
import re
from pathlib import Path

from attrs import evolve, frozen

from ivralo.runtime.errors import Problem
from ivralo.runtime.files.folders import delete
from ivralo.runtime.git.settings import Setting
from ivralo.runtime.git.stashes import packs_without, stashed_secrets
from ivralo.runtime.git.trees import attribute_values, joined
from ivralo.runtime.git.worktrees import Worktree
from ivralo.runtime.sandbox.mounts import Mounts
from ivralo.runtime.sandbox.places import real

GIT = Path("/run/git")
_OWN = GIT / "worktrees/coder"
_SHARED = GIT / "shared"
COPY_INDEX = ("cp", "-p", str(GIT / "first-index"), str(GIT / "scratch/index"))
"""The sandbox's first command."""
# A stash may hold what the user keeps out of commits, such as keys, so only these refs are shown.
_REFS = ("refs/heads", "refs/tags", "refs/remotes", "refs/replace", "refs/notes")
# The rest may hold a token, as in a remote's address, or name a program or folder that is not there.
SHOWN_SETTINGS = (
    r"^(user\.(name|email)|init\.defaultbranch|safe\.directory|(extensions|filter|index)\..*|core\.(filemode|autocrlf"
    r"|repositoryformatversion|eol|symlinks|ignorecase|precomposeunicode|sparsecheckout(cone)?|excludesfile))$"
)
_SWAP = 't=$(mktemp); cat >"$t"; cmp -s "$t" {0}/{1}/%f && cat {0}/{2}/%f || {3}; s=$?; rm "$t"; exit $s'
_KEYLESS = {
    "clean": _SWAP.format(GIT / "crypt", "plain", "stored", 'cat "$t"'),
    # Without the key, another version would land in the worktree still encrypted.
    "smudge": _SWAP.format(GIT / "crypt", "stored", "plain", '{ ! head -c 10 "$t" | grep -qa GITCRYPT && cat "$t"; }'),
    "required": "true",
}
"""In place of git-crypt: each file's first version is known in both forms, and any other is stored as it is."""


@frozen
class GitView:
    worktree: Worktree
    folder: Path
    """It holds the stand-ins for `.git`, git's settings and refs."""
    needed: list[Path]
    """The files outside the repository that the settings name."""
    stashed: list[str]
    """The ids of objects to hide."""
    packs: list[Path]
    """In place of the repository's own, if some of those objects are packed."""

    def mount(self, mounts: Mounts) -> None:
        worktree, folder, common = self.worktree, self.folder, self.worktree.common_dir
        if (link := worktree.path / ".git").is_symlink() or link.is_dir():
            raise Problem(f"the worktree's .git was replaced, so it cannot be confined: remove {link}")
        mounts.put(worktree.top / ".git", "--ro-bind", folder / "link")
        mounts.put(GIT, "--tmpfs")
        mounts.put(GIT / "config", "--ro-bind", folder / "local")
        mounts.put(GIT / "packed-refs", "--ro-bind", folder / "packed-refs")
        mounts.put(GIT / "refs", "--dir")
        for name in ("HEAD", "reftable", "shallow", "info"):
            mounts.put(GIT / name, "--ro-bind-try", common / name)
        self._mount_objects(mounts)
        # With the private one, the user's uncommitted work does not look like the coder's, for `git clean` to delete.
        own = worktree.private / "git" if worktree.holds_users_files and not worktree.is_trial else worktree.git_dir
        for name in ("commondir", "gitdir", "config.worktree", "info", worktree.record.name):
            mounts.put(_OWN / name, "--ro-bind-try", worktree.git_dir / name)
        for name in ("HEAD", "reftable"):
            mounts.put(_OWN / name, "--ro-bind-try", own / name)
        # Git locks and replaces what a link leads to, so the index can change in a folder where nothing else can.
        mounts.put(_OWN / "index", "--symlink", GIT / "scratch/index")
        mounts.put(GIT / "first-index", "--ro-bind", own / "index")
        mounts.put(GIT / "scratch", "--tmpfs")
        mounts.put(GIT / "crypt", "--ro-bind-try", worktree.private / "crypt")
        if (user := real("~")) in mounts.hidden and not user.is_relative_to(worktree.top):
            mounts.put(user / ".gitconfig", "--ro-bind", folder / "global")

    def _mount_objects(self, mounts: Mounts) -> None:
        worktree, objects = self.worktree, _SHARED / "objects"
        for name in ("objects", "lfs"):
            mounts.put(GIT / name, "--tmpfs")
        mounts.put(GIT / "objects/info/alternates", "--ro-bind", self.folder / "alternates")
        mounts.put(objects, "--ro-bind", worktree.common_dir / "objects")
        mounts.put(_SHARED / "lfs/objects", "--ro-bind-try", worktree.common_dir / "lfs/objects")
        if worktree.holds_users_files:
            mounts.put(GIT / "private", "--ro-bind", worktree.private)
        hide_objects(mounts, objects, worktree.common_dir / "objects", self.stashed, self.packs)


def hide_objects(mounts: Mounts, place: Path, source: Path, names: list[str], packs: list[Path]) -> None:
    """`packs` stand in for those of the object folder `source`, which the sandbox has at `place`."""
    for name in names:
        if (source / name[:2] / name[2:]).is_file():
            mounts.put(place / name[:2] / name[2:], "--ro-bind", os.devnull)
    if packs:
        mounts.put(place / "pack", "--tmpfs")
    for file in packs:
        mounts.put(place / "pack" / file.name, "--ro-bind-try", file)


async def git_view(worktree: Worktree, folder: Path) -> GitView:
    """Write the stand-ins into `folder`."""
    files, named = await _settings(worktree)
    # As they are now: the user's `git gc` moves them to a file that a running sandbox would not see.
    files["packed-refs"] = os.fsdecode(
        (await worktree.plain_git.run("for-each-ref", "--format=%(objectname) %(refname)", *_REFS)).data
    )
    files["link"] = f"gitdir: {_OWN}\n"
    files["alternates"] = f"{_SHARED}/objects\n" + f"{GIT}/private\n" * worktree.holds_users_files
    for name, text in files.items():
        (folder / name).write_bytes(os.fsencode(text))
    alternates = worktree.common_dir / "objects/info/alternates"
    borrowed = os.fsdecode(alternates.read_bytes()).splitlines() if alternates.exists() else []
    stashed = await stashed_secrets(worktree.plain_git, worktree.head or worktree.base)
    packs = await packs_without(worktree.plain_git, stashed, folder / "objects") if stashed else None
    needed = [place for place in (*named, *map(Path, borrowed)) if place.is_absolute()]
    return GitView(worktree, folder, needed, stashed, list(packs or ()))


async def _settings(worktree: Worktree) -> tuple[dict[str, str], list[Path]]:
    """The text of the global and the local settings, and the files that they name."""
    shown = [one for one in await worktree.git.settings() if re.match(SHOWN_SETTINGS, one.key)]
    keyed = {_filter_of(one) for one in shown if one.key.endswith(".clean") and "git-crypt" in one.value}
    files = {"global": "", "local": ""}
    for one in shown:
        if one.scope in files and _filter_of(one) not in keyed:
            files[one.scope] += setting_text(one.key, _value_inside(worktree, one))
    for driver in keyed:
        files["local"] += "".join(setting_text(f"filter.{driver}.{key}", value) for key, value in _KEYLESS.items())
        files["local"] += setting_text(f"diff.{driver}.textconv", "cat")
    if keyed:
        await _write_both_forms(worktree, keyed)
    return files, [Path(os.path.expanduser(one.value)) for one in shown if one.key == "core.excludesfile"]


def _filter_of(setting: Setting) -> str:
    """The name of the filter that it belongs to, if any."""
    section, _, rest = setting.key.partition(".")
    return rest.rpartition(".")[0] if section == "filter" else ""


def _value_inside(worktree: Worktree, setting: Setting) -> str:
    """Its value in the sandbox, where any filter but LFS may fail."""
    if _filter_of(setting) not in ("", "lfs"):
        if setting.key.endswith(".clean"):
            return _sparing_untouched(worktree, setting.value)
        if setting.key.endswith(".required"):
            return "false"
    return setting.written


async def _write_both_forms(worktree: Worktree, drivers: set[str]) -> None:
    git, folder = worktree.git, worktree.private / "crypt"
    filters = await attribute_values(git, "filter", (await git.run("ls-files", "-z")).names)
    names = joined(name for name, driver in filters.items() if driver in drivers)
    await delete(folder)
    for form, one in {"plain": git, "stored": evolve(git, filters=False)}.items():
        await one.run("checkout-index", f"--prefix={folder / form}/", "-z", "--stdin", stdin=names, check=False)


def _sparing_untouched(worktree: Worktree, command: str) -> str:
    """A clean filter that gives an untouched file as the index has it: the real one may need a key that is hidden."""
    untouched = f'test -n "$(find ./%f ! -cnewer {_OWN}/{worktree.record.name})"'
    return f"{untouched} && git cat-file blob :0:%f 2>/dev/null && exit\n{command or 'cat'}"


def setting_text(key: str, value: str) -> str:
    """One setting, as a file of git's holds it."""
    section, _, rest = key.partition(".")
    middle, _, name = rest.rpartition(".")
    return f"[{f'{section} {_quoted(middle)}' if middle else section}]\n{name} = {_quoted(value)}\n"


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'
