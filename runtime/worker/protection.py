"""The places in a workspace that a confined command may not change, because they would later run as the user."""

import functools
import os
import re
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

from ivralo.runtime.files.named_scripts import is_data, is_in_a_language, named_scripts
from ivralo.runtime.files.tree import parents_of, within
from ivralo.runtime.git.git import Git
from ivralo.runtime.git.repository import git_directories
from ivralo.runtime.sandbox.credentials import is_in_package
from ivralo.runtime.sandbox.places import way_to
from ivralo.runtime.worker.project import Project

_OWN_SETTINGS = (".claude", ".ivralo", ".mcp.json")
_LOOKS_AT = re.compile(r"(\[|\btest)( !)? -[a-z] [^\s;&|]+")
_PACKAGE = re.compile(r".*node_modules/(@[^/]+/)?[^/.@][^/]*(?=/)")
_QUOTED = re.compile(r"""(?=["']([^"']+)["'])""")


async def protected_in(project: Project, root: Path, hook_commands: Collection[str]) -> set[str]:
    """Git's and ivralo's hooks and settings, the scripts that those name, and every link on the way to one."""
    places = [folder / name for folder in (root, *root.parents) for name in _OWN_SETTINGS]
    places += [inner for place in places if project.top in place.parents for inner in place.rglob("*")]
    places += [one for depth in ("*", "*/*") for one in project.home.glob(depth) if one.is_symlink()]
    places += [script for command in hook_commands for script in _scripts_in(command, root)]
    for top in (project.top / folder for folder in project.repositories):
        hooks = [git_directories(top)[1] / "hooks"]
        for one in await Git(top).settings():
            origin, named = top / one.origin.removeprefix("file:"), Path(os.path.expanduser(one.value))
            # A lone word is looked for on PATH, and a plain alias is one of git's own commands.
            runs = one.value[:1] == "!" if one.key.startswith("alias.") else re.search(r"[/\s]", one.value)
            runs = runs and not one.key.endswith("url")
            places += [origin, *(_files_in(one.value, top) if runs else ())]
            if one.key.startswith("include") and one.key.endswith(".path"):
                places.append(origin.parent / named)
            elif one.key == "core.hookspath":
                # A tool's own folder, such as `.husky`, holds the scripts that its hooks call.
                hooks += [
                    top / named,
                    *(top / up for up in named.parents if re.match(r"\.\w", up.name) and not up.root),
                ]
        places += [*hooks, *(hook for folder in hooks for hook in folder.glob("*"))]
    passed = (step for place in places for step in way_to(place) if step.is_relative_to(project.top))
    names = ("/".join(step.relative_to(project.top).parts).casefold() for step in passed)
    # A package would be left broken if its script stayed and the rest were replaced.
    return {found[0] if (found := _PACKAGE.match(name)) else name for name in names}


def _scripts_in(hook: str, root: Path) -> Iterator[Path]:
    """A hook also names what it guards or looks at, so data and folders that are yet to be made stay writable."""
    hook = _LOOKS_AT.sub("true", hook)
    inner = [text for text in _QUOTED.findall(hook) if " " in text]
    named = [place for command in (hook, *inner) for place in named_scripts(command, root)]
    for place in {*named, *_files_in(hook, root)}:
        is_path = f"/{place.name}" in hook and os.path.isfile(place) and not is_data(place.name.lstrip("."))
        if place in named or is_path or is_in_a_language(place.name) or os.access(place, os.X_OK):
            yield place


def _files_in(command: str, top: Path) -> Iterator[Path]:
    """Each word that is a file's name, or is spelled as a path and so could become one."""
    for word in {*re.findall(r"[\w./~+@-]+", command), *_QUOTED.findall(command)}:
        # `$(pwd)/a.sh` leaves `/a.sh`.
        for place in {top / os.path.expanduser(word), top / word.lstrip("/" if re.search("[$`]", command) else "")}:
            if os.path.isfile(place) or (re.search(r"/|\w\.\w", word) and not os.path.exists(place)):
                yield place


def guard(top: Path, protected: set[str], written: Collection[str]) -> Callable[[str, bool], str | None]:
    """A function that gives the protected place to which a write belongs, from its name and whether it is a folder."""
    above = {folder for name in protected for folder in parents_of(name)}

    @functools.cache
    def is_git_directory(folder: str) -> bool:
        def has(*names: str) -> bool:
            return any(one in written or os.path.lexists(top / one) for one in (os.path.join(folder, n) for n in names))

        return has("HEAD") and has("objects", "commondir") and (bool(folder) or not os.path.lexists(top / ".git"))

    def place_of(name: str, is_folder: bool) -> str | None:
        for place in [*reversed(list(parents_of(name))), name]:
            last = os.path.basename(place).casefold()
            if last == ".git" or (last in _OWN_SETTINGS and not is_in_package(place)):
                return place
            if place != name and is_git_directory(place):
                return place or name
        is_protected = within(name.casefold(), protected) is not None or (name.casefold() in above and not is_folder)
        return name if is_protected else None

    return place_of
