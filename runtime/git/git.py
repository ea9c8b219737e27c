"""Our own calls of the git command. They run no hook, pager or prompt, fetch nothing, and take every path literally."""

import math
import os
import re
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import trio
from attrs import frozen

from ivralo.runtime.children import open_program
from ivralo.runtime.environment import user_environment
from ivralo.runtime.errors import Problem
from ivralo.runtime.git import drivers, settings
from ivralo.runtime.git.settings import Setting
from ivralo.runtime.programs import repository_top, trusted_environment

_OPTIONS = (
    *("--no-pager", "--no-optional-locks"),
    *("-c", f"core.hooksPath={os.devnull}", "-c", "core.fsmonitor=false", "-c", "core.quotePath=false"),
    *("-c", "color.ui=never", "-c", "log.showSignature=false", "-c", "gc.auto=0", "-c", "maintenance.auto=false"),
    *("-c", "core.splitIndex=false", "-c", "core.safecrlf=false", "-c", "core.ignoreStat=false"),
    *("-c", "safe.bareRepository=explicit", "-c", "submodule.recurse=false", "-c", "log.diffMerges=separate"),
    *("-c", "status.submoduleSummary=false", "-c", "diff.ignoreSubmodules=dirty", "-c", "mailmap.file="),
)
# Git sets these for its hooks and aliases. Inherited from one, they would turn our calls to another repository.
_AMBIENT = (
    *("GIT_DIR", "GIT_WORK_TREE", "GIT_IMPLICIT_WORK_TREE", "GIT_COMMON_DIR", "GIT_INDEX_FILE", "GIT_PREFIX"),
    *("GIT_OBJECT_DIRECTORY", "GIT_ALTERNATE_OBJECT_DIRECTORIES", "GIT_QUARANTINE_PATH", "GIT_NAMESPACE"),
    *("GIT_GRAFT_FILE", "GIT_SHALLOW_FILE", "GIT_CONFIG_PARAMETERS", "GIT_EXTERNAL_DIFF", "GIT_DIFF_OPTS"),
    *("GIT_GLOB_PATHSPECS", "GIT_NOGLOB_PATHSPECS", "GIT_ICASE_PATHSPECS"),
)
_FIXED = {"GIT_TERMINAL_PROMPT": "0", "GIT_LITERAL_PATHSPECS": "1", "GIT_EDITOR": "true", "LC_ALL": "C"}
# A partial clone fetches missing objects by itself, through programs that its settings name.
_OFFLINE = {"GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": ""}
_INERT = (
    *("cat-file", "check-attr", "check-ignore", "commit-tree", "config", "diff-tree", "rev-list", "rev-parse"),
    *("show-ref", "version", "ls-tree", "pack-objects", "unpack-objects", "symbolic-ref", "for-each-ref", "grep"),
    "update-ref",
)
_CHOOSE_SETTINGS = ("GIT_DIR", "GIT_CONFIG", "HOME", "XDG_CONFIG_HOME")
_READING_SECONDS = 120
_RECENT_SECONDS = 2

_recent: dict[object, tuple[float, drivers.Places]] = {}


class GitError(Problem):
    """Git exited with an error. The message is git's own."""


@frozen
class GitOutput:
    code: int
    data: bytes
    error: str
    cut: bool = False
    """There was more than the limit, and git was stopped."""

    @property
    def line(self) -> str:
        """A one-line answer, such as an id or a path."""
        return os.fsdecode(self.data).removesuffix("\n")

    @property
    def names(self) -> list[str]:
        """The fields of a `-z` answer."""
        return os.fsdecode(self.data).split("\0")[:-1]


@frozen
class Git:
    folder: Path
    """Where git runs."""
    git_dir: Path | None = None
    """When given, no `.git` in the folder is consulted."""
    work_tree: Path | None = None
    """Goes with `git_dir`. By default it is the worktree that `git_dir` records, or else `folder`."""
    index: Path | None = None
    origin: Path | None = None
    """For a coder's worktree, the user's own folder."""
    reading: bool = False
    """A call has a time limit, and skips filters that cannot be confined. Otherwise one that needs them is refused."""
    filters: bool = True
    """False skips them everywhere."""
    objects: tuple[Path, ...] = ()
    """Object folders in place of the repository's. Git writes to the first, and reads them all."""

    async def run(
        self,
        *arguments: str | Path,
        stdin: bytes = b"",
        check: bool = True,
        limit: int | None = None,
        env: Mapping[str, str] | None = None,
    ) -> GitOutput:
        """Run git. Put `--` before paths, and `--end-of-options` before revisions that someone else wrote.

        Raises `GitError` on failure if `check`. Cancelling ends git and whatever it started. Filters and merge
        drivers run confined. Never use `add` or `submodule`: they obey the settings of each submodule.
        """
        with trio.move_on_after(_READING_SECONDS if self.reading else math.inf):
            return await self._run(arguments, stdin, check, limit, env or {})
        raise Problem(f"git {arguments[0]} was stopped after {_READING_SECONDS} s: see whether it hangs in your shell")

    async def ignored(self, names: Iterable[str], even_if_tracked: bool = False) -> set[str]:
        """Those of these paths that git ignores. Empty if it cannot tell."""
        # This command refuses literal paths, so the `./` keeps a name from being read as a pathspec's magic.
        asked, env = os.fsencode("".join(f"./{name}\0" for name in names)), {"GIT_LITERAL_PATHSPECS": "0"}
        question = "check-ignore", "-z", "--stdin", *(["--no-index"] if even_if_tracked else [])
        return {name[2:] for name in (await self.run(*question, stdin=asked, check=False, env=env)).names}

    async def skips_filters(self) -> bool:
        """Whether there are filters, and a read goes without them because they cannot be confined."""
        has_filters = any(driver.kind == "filter" for driver in await self.list_drivers())
        return has_filters and not await drivers.bubblewrap(self.origin or self.folder)

    async def _run(
        self, arguments: Sequence[str | Path], stdin: bytes, check: bool, limit: int | None, env: Mapping[str, str]
    ) -> GitOutput:
        data, error, cut = bytearray(), bytearray(), False
        guard = drivers.Guard() if _starts_nothing(arguments) else await self._guard()
        environment = {**self._environment(), **guard.variables, **env}
        command = ("git", *_OPTIONS, *guard.options, *arguments)
        async with open_program(command, self.folder, environment, stdin, error) as process:
            assert process.stdout
            async for chunk in process.stdout:
                data += chunk
                if cut := limit is not None and len(data) > limit:
                    del data[limit:]
                    break
            code = 0 if cut else await process.wait()
        message = guard.explain(error.decode(errors="replace").strip())
        if check and code:
            raise GitError(f"git {arguments[0]}: {message.removeprefix('fatal: ') or f'exit code {code}'}")
        return GitOutput(code, bytes(data), message, cut)

    async def list_drivers(self) -> list[drivers.Driver]:
        """The programs that the settings would have git start."""
        return drivers.named_in(await self.settings())

    async def settings(self) -> list[Setting]:
        """All that apply to our calls, in git's order. Empty if git cannot read them."""
        environment = self._environment()
        key = tuple((name, text) for name, text in environment.items() if name.startswith(_CHOOSE_SETTINGS))
        if (known := settings.recall(key)) is not None:
            return known
        asked_at, found = time.time_ns(), await self.run(*settings.QUERY, check=False)
        if found.code:
            return []
        settings.remember(key, entries := settings.parse(found.names), asked_at, environment)
        return entries

    async def _guard(self) -> drivers.Guard:
        found = await self.list_drivers()
        if not self.filters or not any(driver.is_needed for driver in found):
            return drivers.skipping(found)
        own = Git(self.origin) if self.origin else self
        if (places := await own._recent_places(tuple(found))) is None:
            return drivers.skipping(found)
        if program := await drivers.bubblewrap(places.top):
            from ivralo.runtime.git.driver_sandbox import confining

            return await trio.to_thread.run_sync(confining, found, program, places, self._work_tree(), self.reading)
        if self.reading:
            return drivers.skipping(found)
        return await trio.to_thread.run_sync(drivers.refusing, found, places)

    async def _recent_places(self, found: tuple[drivers.Driver, ...]) -> drivers.Places | None:
        """`_places`, reused for a moment.

        A patch takes dozens of calls in a row, and Git LFS puts a filter in the settings of every repository.
        """
        key, now = (self.folder, self.git_dir, found), time.monotonic()
        for old in [old for old, (since, _) in _recent.items() if now - since > _RECENT_SECONDS]:
            del _recent[old]
        if (known := _recent.get(key)) and known[1].is_current():
            return known[1]
        if places := await self._places():
            _recent[key] = time.monotonic(), places
        return places

    async def _places(self) -> drivers.Places | None:
        asked = await self.run(
            "rev-parse", "--path-format=absolute", "--show-toplevel", "--git-common-dir", check=False
        )
        if asked.code or len(lines := asked.line.split("\n")) != 2:
            return None
        top, untracked = Git(Path(lines[0])), ("ls-files", "-z", "--others", "--exclude-standard")
        names = [*(await top.run(*untracked)).names, *(await top.run(*untracked, "--ignored", "--directory")).names]
        return drivers.Places(top.folder, Path(lines[1]), names, {one.key: one for one in await top.settings()})

    def _work_tree(self) -> Path:
        return Path(self._environment().get("GIT_WORK_TREE", self.folder))

    def _environment(self) -> dict[str, str]:
        trusted = trusted_environment(user_environment(), self.folder, self.origin or self.folder)
        environment = {name: value for name, value in trusted.items() if name not in _AMBIENT} | _FIXED | _OFFLINE
        if self.git_dir:
            environment["GIT_DIR"] = str(self.git_dir)
            environment["GIT_WORK_TREE"] = str(self.work_tree or _recorded_worktree(self.git_dir) or self.folder)
        else:
            environment |= _repository_of(self.folder)
        if self.index:
            environment["GIT_INDEX_FILE"] = str(self.index)
        if self.objects:
            quoted = (re.sub(r'["\\]', r"\\\g<0>", str(folder)) for folder in self.objects[1:])
            environment["GIT_OBJECT_DIRECTORY"] = str(self.objects[0])
            environment["GIT_ALTERNATE_OBJECT_DIRECTORIES"] = ":".join(f'"{folder}"' for folder in quoted)
        return environment


def _starts_nothing(arguments: Sequence[str | Path]) -> bool:
    # Most commands can: even one that only writes the index may run a filter, to see whether a file has changed.
    return arguments[0] in _INERT or (arguments[0] == "ls-files" and not {"-m", "--modified"} & set(arguments))


def _repository_of(folder: Path) -> dict[str, str]:
    """Names the folder's repository. Left to itself, git takes any folder with HEAD, objects and refs for one, and
    believes settings that put the work tree anywhere."""
    if (top := repository_top(folder)) is None:
        return {"GIT_DIR": os.devnull}
    # Git applies `safe.directory` to another user's repository only if it finds that by itself.
    own = os.lstat(top / ".git").st_uid == os.geteuid()
    return {"GIT_WORK_TREE": str(top)} | ({"GIT_DIR": str(top / ".git")} if own else {})


def _recorded_worktree(git_dir: Path) -> Path | None:
    try:
        return (git_dir / os.fsdecode((git_dir / "gitdir").read_bytes()).rstrip("\n")).resolve().parent
    except FileNotFoundError:
        return None
