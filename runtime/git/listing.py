"""The files of a folder, as git sees them: tracked or not ignored."""

import functools
import os
import stat
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import trio
from attrs import Factory, define, evolve

from ivralo.runtime.errors import Problem
from ivralo.runtime.files.globs import glob_matcher
from ivralo.runtime.files.text import Shown, in_thread
from ivralo.runtime.git.checkout import Checkout
from ivralo.runtime.git.git import Git, GitOutput
from ivralo.runtime.programs import repository_top
from ivralo.runtime.resources import open_nursery
from ivralo.runtime.text import NOTE_CHARS, count, fitting

_LIST = ("ls-files", "-z", "-v", "--cached", "--others")
# Another repository's settings may name any file as a list of what to ignore.
_OWN_RULES, _PLAIN_RULES = "--exclude-standard", "--exclude-per-directory=.gitignore"
_CLUTTER = [f"--exclude={name}/" for name in ("node_modules", ".venv", "__pycache__", ".hg", ".svn")]
_NAME_BYTES = 32 << 20
_MOST_ROWS = 300
_FEW_UNTRACKED = 200
_GREP_SECONDS = 20


@define
class Files:
    tracked: dict[str, bool] = Factory(dict)
    """Each file's path from the folder, and whether the checkout's own repository tracks it."""
    cut: bool = False
    ruled_out: set[str] = Factory(set)
    """Text files in which git has found nothing."""


async def find_files(
    checkout: Checkout, folder: Path, even_if_ignored: bool = False, sought: Sequence[str] = ()
) -> Files:
    """List the files, in nested repositories too. It never follows a link, or enters `.git` or ivralo's home.

    `sought` are options of `git grep`, which reads files many times faster than Python.
    """
    files = Files()
    inside = checkout.holds(folder)
    pending = [""]
    while pending:
        place = folder / (prefix := pending.pop())
        own = inside and not _is_nested(checkout, place)
        git = evolve(checkout.git if own else Git(place, origin=checkout.workspace), folder=place, reading=True)
        without = set[str]()
        async with open_nursery() as nursery:
            if sought:
                nursery.start_soon(_rule_out, git, sought, without)
            output = await git.run(*_LIST, _OWN_RULES if own else _PLAIN_RULES, check=False, limit=_NAME_BYTES)
        # With no repository, or in one that ignores the whole workspace, the folder's own .gitignore files decide.
        # So they do in a coder's copy of a submodule, which has no .git.
        if output.data == b"H ./\0":
            output = await _list_without_repository(git, place)
        elif output.code or (not output.data and await _is_ignored(checkout.git)):
            output = await _list_without_repository(git, checkout.root if own else place)
        named = even_if_ignored and not prefix and place != checkout.root
        if ignored := named and await _is_all_ignored(checkout, git, output):
            output = await _list_without_repository(git, place, "--exclude=__pycache__/")
        files.cut |= output.cut
        if sought and output.data.count(b"\0? ") > _FEW_UNTRACKED:
            with empty_repository() as git_dir:
                # It may enter ignored folders only if nothing else was listed.
                rules = "--no-exclude-standard" if ignored else "--exclude-standard"
                await _rule_out(evolve(git, git_dir=git_dir, work_tree=place), ("--untracked", rules, *sought), without)
        nested = await in_thread(_gather, checkout, folder, prefix, output, own, without, files)
        pending += [f"{name}/" for name in nested]
    return files


async def _rule_out(git: Git, sought: Sequence[str], without: set[str]) -> None:
    options = "-L", "-z", "-I", "--no-full-name", "--no-textconv", "--no-recurse-submodules"
    sought = (*["--threads=1"] * ((os.cpu_count() or 1) < 4), *sought)  # With few cores, they wait for each other.
    with trio.move_on_after(_GREP_SECONDS):
        found = await git.run("grep", *options, *sought, check=False, limit=_NAME_BYTES)
        without.update(found.names if not found.code and not found.error else ())


def _is_nested(checkout: Checkout, place: Path) -> bool:
    top = repository_top(place)
    return top is not None and top != checkout.root and top.is_relative_to(checkout.root)


async def _is_ignored(git: Git) -> bool:
    """Whether its folder is ignored, even if something in it is tracked."""
    return bool(await evolve(git, reading=True).ignored(["."], even_if_tracked=True))


async def _is_all_ignored(checkout: Checkout, git: Git, listed: GitOutput) -> bool:
    """Whether the whole folder is ignored, by a rule above it or by its own, as in a virtual environment."""
    if all(name[2:] in (".gitignore", ".gitkeep") for name in listed.names):
        return True
    return checkout.holds(git.folder) and await _is_ignored(git) and not await _is_ignored(checkout.git)


async def _list_without_repository(git: Git, top: Path, *rules: str) -> GitOutput:
    with empty_repository() as git_dir:
        arguments = *_LIST, *(rules or (_OWN_RULES, *_CLUTTER))
        return await evolve(git, git_dir=git_dir, work_tree=top).run(*arguments, limit=_NAME_BYTES)


@contextmanager
def empty_repository() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="ivralo-") as name:
        for part in ("objects", "refs"):
            Path(name, part).mkdir()
        Path(name, "HEAD").write_text("ref: refs/heads/main\n")
        yield Path(name)


def _gather(
    checkout: Checkout, folder: Path, prefix: str, output: GitOutput, own: bool, without: set[str], files: Files
) -> list[str]:
    """Adds the entries that exist to `files`, and gives those that are repositories of their own."""
    nested = []
    # Plain strings, because Path objects would take most of the time in a large tree.
    base = os.path.join(folder, "")
    home = None if checkout.in_home(folder) else f"{checkout.home}/".casefold()
    # An index may hold any name: one with `..`, or one that leads through a link.
    is_real = functools.cache(lambda parent: os.path.realpath(parent) == (parent or "/"))

    def is_barred(path: str) -> bool:
        return "/.git/" in (folded := f"{path}/".casefold()) or bool(home and folded.startswith(home))

    entries = output.names
    # Git takes the word of the index for a file with another tag.
    cleared = {entry[2:]: own and entry[0] == "H" for entry in entries if entry[0] in "H?" and entry[2:] in without}
    parents = {f"{base}{prefix}{parent}".rstrip("/") for parent in {name.rpartition("/")[0] for name in cleared}}
    if cleared and all(is_real(parent) and not is_barred(parent) for parent in parents):
        cleared = {prefix + name: tracked for name, tracked in cleared.items()} if prefix else cleared
        files.tracked |= cleared
        files.ruled_out.update(cleared)
        entries = [entry for entry in entries if prefix + entry[2:] not in cleared]
    for entry in entries:
        trio.from_thread.check_cancelled()
        name = prefix + entry[2:].rstrip("/")
        if entry[2:] == "./" or is_barred(base + name):
            continue
        parent, _, last = (base + name).rpartition("/")
        if last in ("", ".", "..") or not is_real(parent):
            continue
        try:
            mode = os.lstat(base + name).st_mode
        except OSError:
            continue
        if not stat.S_ISDIR(mode):
            files.tracked[name] = own and entry[0] != "?"
        elif entry[0] in "Hh" or os.path.lexists(f"{base}{name}/.git"):
            nested.append(name)
    return nested


def show_listing(files: Files, prefix: str, glob: str, max_chars: int) -> Shown:
    """Every path if they fit; otherwise the deepest folders are folded into counts."""
    names = sorted(filter(glob_matcher(glob, prefix), files.tracked))
    rows = _folded(names, 1)
    for depth in range(2, max((name.count("/") for name in names), default=0) + 2):
        deeper = _folded(names, depth)
        if len(deeper) > _MOST_ROWS or sum(len(prefix + row) + 1 for row in deeper) > max_chars - NOTE_CHARS:
            break
        rows = deeper
    lines = fitting((prefix + row for row in rows[:_MOST_ROWS]), max_chars - NOTE_CHARS)
    summary = ("over " if files.cut else "") + count(len(names), "file")
    if files.cut or len(lines) < len(rows) or rows != names:
        lines.append(f"[{summary} in all. To see the rest, give a subfolder or a glob.]")
    return Shown("\n".join(lines) or f"No files{' match' if glob else ''}. Ignored files are not listed.", summary)


def _folded(names: list[str], depth: int) -> list[str]:
    trio.from_thread.check_cancelled()
    groups = Counter("/".join(name.split("/")[:depth]) + "/" * (name.count("/") >= depth) for name in names)
    return [f"{name} ({count(size, 'file')})" if name.endswith("/") else name for name, size in groups.items()]


async def missing(checkout: Checkout, place: Path) -> Problem:
    """The error for a path that does not exist, with the nearest names that do."""
    names = (await find_files(checkout, checkout.root)).tracked
    nearest = await in_thread(_nearest, checkout.name(place), list(names))
    advice = f"Did you mean {' or '.join(nearest)}?" if nearest else "Use list_files to see what there is."
    return Problem(f"{checkout.name(place)} does not exist. {advice}")


def _nearest(wanted: str, names: list[str]) -> list[str]:
    from difflib import SequenceMatcher, get_close_matches

    by_base: dict[str, list[str]] = {}
    for name in {*names, *filter(None, map(os.path.dirname, names))}:
        by_base.setdefault(os.path.basename(name).lower(), []).append(name)
    base = os.path.basename(wanted).lower()[:255]
    bases = [base] if base in by_base else get_close_matches(base, sorted(by_base)[:20_000])
    close = [name for each in bases for name in sorted(by_base[each])[:200]]
    return sorted(close, key=lambda name: -SequenceMatcher(None, wanted[:255], name).ratio())[:3]
