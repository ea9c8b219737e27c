"""The repository that git finds in a sandbox: a private one, which holds only what the shown refs reach.

The user's own also holds stashes, and files that were staged or committed and then taken back. So its history is
packed anew into one mirror under `<home>`, which every sandbox links to.
"""

import hashlib
import os
import re
import shutil
import stat
from contextlib import suppress
from pathlib import Path, PurePath

from attrs import evolve

from ivralo.runtime.errors import Problem
from ivralo.runtime.files.folders import delete
from ivralo.runtime.files.scripts import text_of
from ivralo.runtime.files.secrets import has_secret_name
from ivralo.runtime.files.tree import State, state_of
from ivralo.runtime.git.claims import locked
from ivralo.runtime.git.git import Git
from ivralo.runtime.git.repository import git_directories
from ivralo.runtime.git.rewriting import is_reachable
from ivralo.runtime.git.settings import Setting
from ivralo.runtime.git.trees import attribute_values, joined
from ivralo.runtime.opening import open_file
from ivralo.runtime.redaction import has_token_in_address, secrets_in, without_login

_REFS = ("refs/heads", "refs/tags", "refs/remotes", "refs/replace", "refs/notes")
_MOST_PACKS = 16
_LARGEST_INDEX = 1 << 28
# The rest may hold a token, or name a program or folder that is not there.
_SHOWN = re.compile(
    r"user\.(name|email)|init\.defaultbranch|safe\.directory|blame\..*|(filter|index)\..*|extensions\.objectformat"
    r"|(remote|submodule|branch)\..*\.(url|fetch|active|remote|merge)"
    r"|core\.(filemode|autocrlf|repositoryformatversion|eol|symlinks|ignorecase|precomposeunicode|sparsecheckout(cone)?)"
)
# A copy of a file has its time and size, but not its inode.
LFS_STORE = "/tmp/.lfs"
_OWN = f"[core]\ncheckStat = minimal\ntrustctime = false\n[gc]\nauto = 0\n[lfs]\nstorage = {LFS_STORE}\n"
# A filter may need a key that is hidden. So each file's first version is known in both forms, and needs no filter.
_SWAP = 't=$(mktemp); cat >"$t"; cmp -s "$t" "{0}"/%f && cat "{1}"/%f || (\n{2}\n) <"$t" {3}; s=$?; rm "$t"; exit $s'


def stamp_of(top: Path) -> list[State | None]:
    """What changes when the repository's refs, index or settings do."""
    own, common = git_directories(top)
    files = [own / "HEAD", own / "index", *(common / name for name in ("packed-refs", "config", "info/exclude"))]
    folders = [common / "reftable", *(folder for folder, _, _ in os.walk(common / "refs"))]
    return [state_of(str(one)) for one in (*files, *folders)]


def users_settings(settings: list[Setting]) -> tuple[bytes, list[Path]]:
    """The user's own, as a file for a sandbox, and the places of their ignore rules and attributes."""
    own, usual = [one for one in settings if not one.is_repositorys], os.environ.get("XDG_CONFIG_HOME") or "~/.config"
    named = {one.key: one.value for one in own if one.key in ("core.excludesfile", "core.attributesfile")}
    rules = (
        Path(os.path.expanduser(one)) for one in (f"{usual}/git/ignore", f"{usual}/git/attributes", *named.values())
    )
    return _as_file(_shown(own) | named), [place for place in rules if place.is_absolute()]


def _shown(settings: list[Setting]) -> dict[str, str]:
    """The last value of each key that a sandbox may have."""
    shown = {one.key: without_login(one.written) for one in settings if _SHOWN.fullmatch(one.key)}
    return {key: value for key, value in shown.items() if not (secrets_in(value) or has_token_in_address(value))}


def _as_file(settings: dict[str, str]) -> bytes:
    """As a file of git's holds them."""

    def quoted(text: str) -> str:
        return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'

    text = ""
    for key, value in settings.items():
        section, _, rest = key.partition(".")
        middle, _, name = rest.rpartition(".")
        text += f"[{f'{section} {quoted(middle)}' if middle else section}]\n{name} = {quoted(value)}\n"
    return os.fsencode(text)


async def make_private(git: Git, home: Path, folder: Path, inside: Path, scratch: tuple[Path, Path] | None) -> None:
    """Write a private copy of `git`'s repository into `folder`, which the sandbox has read-only at `inside`.

    `scratch` is a writable folder and its place in the sandbox. With it, files can be staged, though never committed.
    """
    plain = evolve(git, filters=False)
    asked = "--path-format=absolute", "--git-dir", "--git-common-dir", "--verify", "--quiet", "HEAD"
    own, common, *head = (await git.run("rev-parse", *asked, check=False)).line.split("\n")
    refs = (await git.run("for-each-ref", "--format=%(objectname) %(refname)", *_REFS)).data
    branch = (await git.run("symbolic-ref", "--quiet", "HEAD", check=False)).line
    tips = {line.split()[0].decode() for line in refs.splitlines()}
    for name in ("refs", "info", "shared/pack"):
        (folder / name).mkdir(parents=True)
    (folder / "HEAD").write_bytes(os.fsencode(f"ref: {branch}\n" if branch else f"{''.join(head)}\n"))
    (folder / "packed-refs").write_bytes(refs)
    copied = {name: Path(common) for name in ("shallow", "info/exclude", "info/attributes")}
    copied |= dict.fromkeys(
        ["index", "MERGE_HEAD", "info/sparse-checkout", *(one.name for one in Path(own).glob("sharedindex.*"))],
        Path(own),
    )
    writable, writable_inside = scratch or (folder, inside)
    (writable / "objects/info").mkdir(parents=True)
    for name, source in copied.items():
        with suppress(OSError, Problem), open_file(source / name) as file:
            (copy := (writable if name == "index" else folder) / name).write_bytes(file.read())
            shutil.copystat(source / name, copy)
    (writable / "objects/info/alternates").write_bytes(bytes(inside / "shared") + b"\n")
    # Git locks and replaces what a link leads to, so the index can change in a folder where nothing else can.
    for name in ("index", "objects") if scratch else ():
        (folder / name).symlink_to(writable_inside / name)
    plain = evolve(plain, objects=git.objects or (Path(common, "objects"),))
    await _link_history(plain, home, Path(common), tips, folder)
    merging = re.findall("[0-9a-f]{40,}", text_of(folder / "MERGE_HEAD"))
    if more := {*head, *merging, *await _staged(plain, bool(head))} - tips:
        await _pack(plain, more, tips, folder / "shared")
    settings = _shown(await git.settings())
    settings |= {
        key.removesuffix("url") + "pushurl": os.devnull for key in settings if re.match(r"remote.*\.url$", key)
    }
    if git.origin:
        await _know_both_forms(git, settings, folder, inside)
    (folder / "config").write_bytes(_as_file(settings) + _OWN.encode())


async def staged_only(git: Git, index: Path, copy: Path) -> list[str]:
    """The files that a sandbox's `index` untracks or gives another mode, while the files themselves do not show it."""
    with open_file(index) as file:
        copy.write_bytes(file.read(_LARGEST_INDEX))
    asked = "diff-index", "--cached", "-z", "--raw", "--no-renames", "--diff-filter=DM", "HEAD"
    fields, found = (await evolve(git, index=copy, filters=False, reading=True).run(*asked)).names, []
    for about, name in zip(fields[::2], fields[1::2], strict=True):
        old, new = (int(mode, 8) for mode in about[1:].split()[:2])
        if old != new and is_reachable(place := git.folder / name) and (state := state_of(place)) and state.has_content:
            found += [name] if not new or (state.mode ^ new) & stat.S_IXUSR else []
    return found


async def _staged(git: Git, has_head: bool) -> list[str]:
    """The blobs that only the index names."""
    tree = "HEAD" if has_head else (await git.run("hash-object", "-t", "tree", "--stdin")).line
    fields = (await git.run("diff-index", "--cached", "-z", "--raw", "--no-renames", tree)).names
    rows = ((about.split(), name) for about, name in zip(fields[::2], fields[1::2], strict=True))
    return [row[3] for row, name in rows if row[1][:2] in ("10", "12") and not has_secret_name(PurePath(name))]


async def _link_history(git: Git, home: Path, common: Path, tips: set[str], folder: Path) -> None:
    """Bring the mirror up to date. Each of its packs adds to those before it, and lasts while its tips are reached."""
    shallow = (folder / "shallow").read_bytes() if (folder / "shallow").exists() else b""
    mirror = home / "mirrors" / hashlib.sha256(bytes(common) + shallow).hexdigest()[:16]
    async with locked(home, "mirror", common, seconds=3600):
        if not mirror.exists():
            for other in (home / "mirrors").glob("*/source"):
                if not other.exists() or other.resolve() == common:
                    await delete(other.parent)
            mirror.mkdir(parents=True)
            (mirror / "source").symlink_to(common)
        packs = sorted(mirror.glob("[0-9]*"))
        while packs and (len(packs) > _MOST_PACKS or not await _reaches(git, tips, _tips_of(packs[-1]))):
            await delete(packs.pop().rename(mirror / f"old-{os.urandom(4).hex()}"))
        # An amended commit or a deleted branch then costs a small pack, and not the whole history.
        settled = "" if packs else (await git.run("rev-parse", "-q", "--verify", "@~100", check=False)).line
        for wanted in ({settled} if settled and await _reaches(git, tips, {settled}) else set(), tips):
            if wanted and wanted != (had := _tips_of(packs[-1]) if packs else set()):
                await delete(new := mirror / "new")
                await _pack(git, wanted, had, new)
                (new / "tips").write_text(" ".join(wanted))
                packs.append(new.rename(mirror / f"{len(packs):02}"))
        for file in (file for pack in packs for file in pack.glob("pack/*")):
            with suppress(FileExistsError):
                os.link(file, folder / "shared/pack" / file.name)


def _tips_of(pack: Path) -> set[str]:
    return set((pack / "tips").read_text().split())


def _revisions(wanted: set[str], had: set[str]) -> bytes:
    return "".join([*(f"{one}\n" for one in wanted), *(f"^{one}\n" for one in had)]).encode()


async def _reaches(git: Git, tips: set[str], others: set[str]) -> bool:
    if others <= tips:
        return True
    found = await git.run("rev-list", "-1", "--objects", "--stdin", stdin=_revisions(others, tips), check=False)
    return not found.code and not found.data


async def _pack(git: Git, wanted: set[str], had: set[str], objects: Path) -> None:
    (objects / "pack").mkdir(parents=True, exist_ok=True)
    options = "--revs", "--quiet", "--window=0", "--compression=1", "--delta-base-offset", "--missing=allow-any"
    await evolve(git, objects=(objects, *git.objects)).run(
        "pack-objects", *options, objects / "pack/pack", stdin=_revisions(wanted, had)
    )


async def _know_both_forms(git: Git, settings: dict[str, str], folder: Path, inside: Path) -> None:
    """Store a coder's filtered files as git holds them and as they are checked out, and have `settings` use those."""
    if not (drivers := {key[7:-6] for key in settings if re.fullmatch(r"filter\..*\.clean", key)} - {"lfs"}):
        return
    filters = await attribute_values(git, "filter", (await git.run("ls-files", "-z")).names)
    names = joined(name for name, driver in filters.items() if driver in drivers)
    for form, one in {"plain": evolve(git, reading=True), "stored": evolve(git, filters=False)}.items():
        await one.run("checkout-index", f"--prefix={folder / form}/", "-z", "--stdin", stdin=names, check=False)
    plain, stored = inside / "plain", inside / "stored"
    for key in (f"filter.{driver}" for driver in drivers):
        settings.pop(f"{key}.process", None)
        settings[f"{key}.smudge"] = _SWAP.format(stored, plain, settings.get(f"{key}.smudge") or "cat", "")
        settings[f"{key}.clean"] = _SWAP.format(plain, stored, settings[f"{key}.clean"], '2>/dev/null || cat "$t"')
        settings[f"diff{key[6:]}.textconv"] = "cat"
