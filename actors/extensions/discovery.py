"""Where the user's and the repository's own files are, and how one is read."""

import os
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from attrs import frozen

from ivralo.runtime.errors import Problem
from ivralo.runtime.files.secrets import has_secret_name
from ivralo.runtime.git.checkout import names_git
from ivralo.runtime.home import user_folder

LARGEST_FILE = 1 << 20
MOST_ENTRIES = 2000
DEEPEST = 4

HOOK_FILES = (".claude/settings.json", ".claude/settings.local.json")
_INSTRUCTIONS = (
    *("AGENTS.md", "agents.md", "Agents.md", "CLAUDE.md", "claude.md", "Claude.md", ".claude/CLAUDE.md"),
    *(".github/copilot-instructions.md", "GEMINI.md"),
)
_SPECIALISTS = (
    *(".ivralo/specialists", ".claude/agents", ".github/agents"),
    *(".opencode/agent", ".opencode/agents", ".gemini/agents"),
)
_SKILLS = (
    ".agents/skills",
    ".claude/skills",
    ".github/skills",
    ".opencode/skill",
    ".opencode/skills",
    ".gemini/skills",
)
_COMMANDS = (".ivralo/commands", ".claude/commands", ".opencode/command", ".opencode/commands")

Complain = Callable[[str], None]


@frozen
class Place:
    path: Path
    home: Path
    repository: Path | None = None
    """The top of the repository that it came with; None for the user's own."""
    resolved: Path | None = None
    """Known if it was listed in a checked folder, and is no link. Resolving is most of the cost of a skill."""
    borrowed: bool = False
    """It is the user's, but was written for another agent."""
    text: str | None = None
    """Set if a program gave it, and `path` only names that program."""

    def __truediv__(self, name: str) -> "Place":
        return self.at(self.path / name)

    def at(self, path: Path, resolved: Path | None = None) -> "Place":
        return Place(path, self.home, self.repository, resolved, self.borrowed)

    @property
    def limited(self) -> bool:
        """Whether it has only the powers of a repository's file."""
        return self.borrowed or self.repository is not None

    def real(self) -> Path:
        """Links resolved. A repository's may not lead to anything that is not the repository's to show."""
        if self.resolved:
            return self.resolved
        real = Path(os.path.realpath(self.path))
        if self.repository and real != self.path:
            if not real.is_relative_to(self.repository) or real.is_relative_to(self.home):
                raise Problem("it is a link that leads out of the repository: put a copy in its place")
            if names_git(inner := real.relative_to(self.repository)) or has_secret_name(inner):
                raise Problem("it is a link to git's data or to a secrets file")
        return real

    def read(self) -> str:
        if self.text is not None:
            return self.text
        real = self.real()
        if not stat.S_ISREG((facts := real.stat()).st_mode):
            raise Problem("it is not a regular file")
        with real.open("rb") as file:
            data = file.read(min(facts.st_size, LARGEST_FILE) + 1)
        if len(data) > LARGEST_FILE:
            raise Problem(f"it is over {LARGEST_FILE >> 20} MB: move the bulk to other files")
        try:
            if b"\0" not in data:
                return data.decode("utf-8-sig")
        except UnicodeDecodeError as error:
            line = data.count(b"\n", 0, error.start) + 1
            raise Problem(f"it is not UTF-8 text, at line {line}: save it as UTF-8") from None
        raise Problem("it is not UTF-8 text: save it as UTF-8")

    def walk(self, wanted: Callable[[list[str]], list[str]], complain: Complain, leaves: bool) -> Iterator["Place"]:
        """The files below it that `wanted` picks from each folder. With `leaves`, nothing below such a file."""
        folders, seen = [(self, 0)], set()
        for folder, depth in folders:
            with loading(folder, complain):
                if (real := folder.real()) in seen:
                    continue
                seen.add(real)
                with os.scandir(real) as listing:
                    entries = {entry.name: entry for entry in listing if not entry.name.startswith(".")}
                if len(entries) > MOST_ENTRIES:
                    raise Problem(f"it has over {MOST_ENTRIES:,} entries: remove those that you do not use")
                picked = wanted(sorted(entries)) if depth or not leaves else []
                if depth < DEEPEST and not (picked and leaves):
                    inner = (entries[name] for name in sorted(entries) if entries[name].is_dir())
                    folders += [(folder._child(entry, real), depth + 1) for entry in inner]
                yield from (folder._child(entries[name], real) for name in picked)
            if len(seen) > MOST_ENTRIES:
                complain(f"{self.path} has over {MOST_ENTRIES:,} folders, and the rest were skipped")
                return

    def _child(self, entry: os.DirEntry[str], real: Path) -> "Place":
        resolved = None if entry.is_symlink() or entry.path == str(self.home) else real / entry.name
        return self.at(self.path / entry.name, resolved)


def markdown_files(names: list[str]) -> list[str]:
    return [name for name in names if name.casefold().endswith(".md") and name.casefold() != "readme.md"]


@contextmanager
def loading(place: Place, complain: Complain) -> Iterator[None]:
    """A file that cannot load is named, and the rest go on."""
    try:
        yield
    except (Problem, OSError) as error:
        complain(f"{place.path} was not loaded: {getattr(error, 'strerror', None) or error}")


@frozen
class Places:
    """Those that exist. Where names clash the earlier wins: the user's own, then the nearest to the workspace."""

    instructions: list[list[Place]]
    """The user's, then those of each folder from the repository's top down. Of each list only the first counts."""
    specialists: list[Place]
    skills: list[Place]
    commands: list[Place]
    servers: list[Place]
    hooks: list[Place]

    def __bool__(self) -> bool:
        """Whether there is anything to load for agents. A command is read when it is used."""
        return bool(self.instructions or self.specialists or self.skills or self.servers or self.hooks)


def find_places(workspace: Path, home: Path) -> Places:
    levels, user = repository_levels(workspace, home), users_place(home)

    def existing(own: str, borrowed: Sequence[str], shared: Sequence[str]) -> list[Place]:
        places = [*present(Place(home, home), [own]), *present(user, borrowed)]
        found: dict[Path, Place] = {}
        for place in (*places, *(one for level in levels for one in present(level, shared))):
            found.setdefault(place.path, place)
        return list(found.values())

    def files(places: list[Place]) -> list[Place]:
        return [place for place in places if not place.path.is_dir()]

    own = [*present(Place(home, home), _INSTRUCTIONS[:3]), *present(user, [".claude/CLAUDE.md"])]
    return Places(
        [*filter(None, [own]), *(choices for level in reversed(levels) for choices in instructions_in(level))],
        existing("specialists", (".claude/agents", ".agents/agents"), _SPECIALISTS),
        existing("skills", _SKILLS[:2], _SKILLS),
        existing("commands", (".claude/commands", ".agents/commands"), _COMMANDS),
        files(existing("mcp.json", (), [".mcp.json"])),
        [one for one in existing("hooks.json", (), HOOK_FILES) if one.path.parent != user.path / ".claude"],
    )


def instructions_in(folder: Place) -> list[list[Place]]:
    return list(filter(None, (present(folder, names) for names in (_INSTRUCTIONS, ["CLAUDE.local.md"]))))


def present(folder: Place, names: Sequence[str]) -> list[Place]:
    return [folder / name for name in names if os.path.lexists(f"{folder.path}/{name}")]


def users_place(home: Path) -> Place:
    return Place(user_folder(), home, borrowed=True)


def repository_levels(workspace: Path, home: Path) -> list[Place]:
    """The workspace, and each folder above it up to the repository's top."""
    folders = _up_to_the_top(workspace)
    return [Place(folder, home, folders[-1]) for folder in folders]


def _up_to_the_top(workspace: Path) -> list[Path]:
    folders = [workspace, *workspace.parents]
    for index, folder in enumerate(folders):
        if os.path.exists(git := folder / ".git"):
            # Anyone can make /tmp look like a repository.
            return folders[: index + 1] if git.stat().st_uid == workspace.stat().st_uid else [workspace]
    return [workspace]
