"""Finds the programs that a call would start without showing them, and that the user did not choose.

Each function gives warnings for the dialog. They name the program and who chose it: an agent, or the repository.
"""

import glob
import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Protocol

import trio

from ivralo.actors.events import FileChange, FilesChanged
from ivralo.actors.policy.command_lines import commands_in, git_commands_in
from ivralo.runtime.errors import Problem
from ivralo.runtime.files.scripts import Scripts, on_path, text_of
from ivralo.runtime.git.checkout import Checkout
from ivralo.runtime.git.commits import without_logins
from ivralo.runtime.git.git import Git, GitError
from ivralo.runtime.git.git_programs import HELPERS, local_remote, started_by
from ivralo.runtime.home import holds_user_folder
from ivralo.runtime.objects.snapshots import Snapshots, version_of
from ivralo.runtime.programs import repository_top

_EMPTY = hashlib.sha256().hexdigest()
# With no other options, `git log` reads commits and converts no file.
_PLAIN_LOG = re.compile(
    r"(?!-).*|--|-n?\d*|--(oneline|graph|all|reverse|no-merges|first-parent|name-only|name-status|(short|num)?stat)"
    r"|--(decorate|format|pretty|date|since|until|author|grep|max-count)(=.*)?"
)
# Fields of a package.json that hold no command. A script may be called `version` too.
_DESCRIPTIVE = re.compile(r'"(version":\s*"\d[\w.+-]*|(description|license|author|homepage)":\s*"[^"\\\n]*)"')


class Scene(Protocol):
    """Where a call is made, and what agents have written so far."""

    @property
    def checkout(self) -> Checkout: ...

    @property
    def stored_edits(self) -> Callable[[Callable[[Path], bool]], Iterable[tuple[Path, Sequence[FilesChanged]]]]:
        """Gives the workspace and the edits of each stored session whose workspace passes the test."""


async def check_git(
    scene: Scene, subcommand: str, addresses: Sequence[str] = (), folder: Path | None = None
) -> list[str]:
    """`addresses` are those of a push."""
    if (top := repository_top(folder or scene.checkout.root)) is None:
        return []
    started = await started_by(git := Git(top, origin=scene.checkout.workspace), subcommand)
    warnings = [
        without_logins(f"It may run {one.value}, which the repository's own config chose ({one.key}).")
        for one in started.settings
        if one.is_repositorys
    ]
    remotes = [place for address in addresses if (place := local_remote(address, top))]
    warnings += [
        f"It runs the hooks of {os.path.relpath(place, top)}, a remote that lies inside the repository."
        for place in remotes
        if place.is_relative_to(top)
    ]
    commands = "\n".join(one.value for one in started.settings)
    listed = (await git.run("ls-files", "-z", "-co", "--exclude-standard")).names if started.hooks or commands else []
    files = await trio.to_thread.run_sync(Scripts(top, listed).reached, started.hooks, commands)
    helpers = await _strangers(scene, top, filter(None, (on_path(name, top) for name in HELPERS)))
    return warnings + _warnings(top, helpers | dict.fromkeys(await _edited(scene, top, files), "an agent edited"))


async def check_command(scene: Scene, command: str) -> list[str]:
    """Of programs that PATH finds in the repository, and of git. A path that the command spells out is shown."""
    top, programs, warnings = top_of(scene), [], []
    for folder, (name, *_) in commands_in(command, scene.checkout.root):
        if "/" not in name and (program := on_path(name, folder)):
            programs += [program, *_startup_files(program)]
    for git in git_commands_in(command, scene.checkout.root):
        is_plain = git.subcommand == "log" and all(map(_PLAIN_LOG.fullmatch, git.arguments))
        try:
            warnings += await check_git(scene, "rev-list" if is_plain else git.subcommand, folder=git.folder)
        except (GitError, OSError):
            warnings.append(
                f"Git's settings in {git.folder} cannot be read, so the programs that it would run are not known."
            )
    return list(dict.fromkeys(_warnings(top, await _strangers(scene, top, programs)) + warnings))


async def check_python(scene: Scene, python: Path) -> list[str]:
    """Of the interpreter, and of the files that it runs as it starts."""
    top = top_of(scene)
    found = await _strangers(scene, top, [python, *_startup_files(python)])
    # No tool makes an environment's Python a script, though an archive may hold one.
    if (
        not found
        and Path(os.path.realpath(python)).is_relative_to(top)
        and not holds_user_folder(top)
        and text_of(python)
    ):
        found[python] = "is a script in the project"
    return _warnings(top, found)


def top_of(scene: Scene) -> Path:
    return repository_top(scene.checkout.root) or scene.checkout.root


def _startup_files(program: Path) -> Iterator[Path]:
    """What Python reads or runs as it starts, for a program in the `bin` folder of an environment."""
    prefix = program.parent.parent
    yield from (prefix / "pyvenv.cfg", program.parent / "pyvenv.cfg")
    for packages in prefix.glob("lib*/*/site-packages"):
        folders = [packages]
        for file in packages.glob("*.pth"):
            yield file
            for line in text_of(file).splitlines():
                if line.startswith(("import ", "import\t")):
                    for module in re.findall(r"import\s+(\w+)", line):
                        yield from _module_files(packages, module)
                elif line.strip():
                    folders.append(packages / line.rstrip())
        for folder in folders:
            yield from _module_files(folder, "sitecustomize")
            yield from _module_files(folder, "usercustomize")


def _module_files(folder: Path, module: str) -> Iterator[Path]:
    for pattern in (f"{module}.*", f"{module}/__init__.*", f"__pycache__/{module}.*"):
        yield from (folder / name for name in glob.glob(pattern, root_dir=folder))


async def _strangers(scene: Scene, top: Path, files: Iterable[Path]) -> dict[Path, str]:
    """Those that came with the repository or that an agent edited, each with which it is."""
    spellings = {place: file for file in reversed(list(files)) if os.path.isfile(file) for place in _spellings(file)}
    if not (inside := [place for place in spellings if place.is_relative_to(top) and place != top]):
        return {}
    found = dict.fromkeys(await _edited(scene, top, inside), "an agent edited")
    if not holds_user_folder(top):
        git = Git(top, scene.checkout.git_dir, origin=scene.checkout.workspace)
        listed = await git.run("ls-files", "-z", "--", *inside, check=False)
        tracked = {top / name for name in listed.names}
        found = {spellings[place]: "came with the repository" for place in inside if place in tracked} | found
    return found


def _spellings(file: Path) -> Iterator[Path]:
    """A tracked link or submodule on the way to a file chooses it as surely as tracking the file does."""
    for place in (file, *file.parents):
        yield Path(os.path.realpath(place.parent), place.name)
    yield Path(os.path.realpath(file))


async def _edited(scene: Scene, top: Path, files: Sequence[Path]) -> list[Path]:
    """Those that hold what an edit or a patch of any session wrote, or were edited and have not been committed since.

    Content is compared, so moving a file or the whole repository hides nothing.
    """
    if not (files := [file for file in files if os.path.isfile(file) and not os.path.islink(file)]):
        return []
    written, replaced = set(), defaultdict[Path, set[str | None]](set)

    # What each edit that changed no command made, and from what.
    carried: list[tuple[str | None, str | None]] = []
    has_package = any(file.name == "package.json" for file in files)

    def is_related(workspace: Path) -> bool:
        return workspace.is_relative_to(top) or top.is_relative_to(workspace) or not os.path.isdir(workspace)

    for workspace, events in scene.stored_edits(is_related):
        for event in (one for one in events if one.command != "outside"):  # The user approved those.
            for change in event.changes:
                is_package = has_package and os.path.basename(change.path) == "package.json"
                if is_package and await trio.to_thread.run_sync(_only_describes, scene.checkout.home, change):
                    carried.append((_digest(change.after), _digest(change.before)))
                    continue
                written.add(_digest(change.after))
                if event.in_workspace:
                    replaced[Path(os.path.normpath(workspace / change.path))].add(_digest(change.before))
        await trio.lowlevel.checkpoint()
    while later := {after for after, before in carried if before in written} - written:
        written |= later
    if not written:
        return []
    digests = await trio.to_thread.run_sync(lambda: {file: _digest(version_of(file)) for file in files})
    git = Git(top, origin=scene.checkout.workspace, filters=False)
    return [
        file
        for file, digest in digests.items()
        if digest in written - {_EMPTY}
        or (file in replaced and digest not in replaced[file] and not await _is_committed(git, file))
    ]


def _only_describes(home: Path, change: FileChange) -> bool:
    """Whether an edit of a package.json changed nothing but its version, its description and the like."""
    with suppress(OSError, Problem), closing(Snapshots(home)) as snapshots:
        _, has_lines, hunks = snapshots.diff("package.json", change.before, change.after).partition("\n@@")
        old, new = (
            _DESCRIPTIVE.sub("", "\n".join(line[1:] for line in hunks.split("\n") if line.startswith((" ", side))))
            for side in "-+"
        )
        return bool(has_lines) and old == new
    return False


async def _is_committed(git: Git, file: Path) -> bool:
    committed = await git.run("rev-parse", "-q", "--verify", f"HEAD:{os.path.relpath(file, git.folder)}", check=False)
    return not committed.code and committed.line == (await git.run("hash-object", "--", file)).line


def _digest(version: str | None) -> str | None:
    return version and version.partition("-")[2]


def _warnings(top: Path, programs: dict[Path, str]) -> list[str]:
    return [f"It runs {os.path.relpath(place, top)}, which {why}." for place, why in programs.items()]
