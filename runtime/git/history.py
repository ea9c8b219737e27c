"""Views of a repository, limited to the checkout's folder.

They use the git command, which a stop can end and whose output can be cut, in any kind of repository. A filter may
print any file that it can read, so it only helps to tell which files changed: their text is shown as it is on disk.
"""

import os
import re
from contextlib import suppress
from pathlib import Path

from attrs import evolve, frozen

from ivralo.runtime.errors import Problem
from ivralo.runtime.files.secrets import has_secret_name, holds_secret, looks_secret
from ivralo.runtime.files.text import Shown
from ivralo.runtime.git.checkout import Checkout, is_secret, is_tracked
from ivralo.runtime.git.git import Git, GitError, GitOutput
from ivralo.runtime.text import NOTE_CHARS, count, cut, excerpt, fitting

_PATCH = (
    *("--patch", "--find-renames", "--relative", "--no-color", "--no-ext-diff", "--no-textconv"),
    *("--ignore-submodules=dirty", "--submodule=short", "--src-prefix=a/", "--dst-prefix=b/"),
)
_DATE = "--date=format-local:%Y-%m-%d %H:%M"
_MOST_COMMITS = 30
_MOST_FILES = 1000
_RECENT = "The newest changes (view=show gives any other):"
_PATCH_CHARS = 4000
_UNFILTERED = "[Git's filters cannot be confined here and were skipped, so a file that has one may only seem changed.]"
_STRAY_NAME = re.compile(rb"(?i)(^|\0)/|(^|[/\0])(\.\.|\.git)[/\0]")
_FILE_HEADER = re.compile(r'diff --git "?a/(.*?)"? "?b/(.*?)"?$', re.MULTILINE)
_PLAIN_HEADER = re.compile(r"^\n?diff --git .*\n(?:new file mode .*\n)?index .*\n--- .*\n\+\+\+ b/(.*?)\t?$", re.M)


class NotDownloaded(Problem):
    """A partial clone lacks the objects."""


@frozen
class History:
    checkout: Checkout
    paths: tuple[str, ...]
    """The pathspec. Empty for a whole repository, where one would hide merges and empty commits."""
    max_chars: int

    async def status(self) -> Shown:
        await self._check_index()
        arguments = ("--short", "--branch", "--ignore-submodules=dirty", "--untracked-files=normal")
        listed = await self._run("status", *arguments, "--", *self.paths, limit=4 << 20, filters=True)
        branch, *changes = listed.data.decode(errors="replace").splitlines()
        notes = await self._filter_notes() if changes else []
        text = "\n".join([f"Branch: {branch.removeprefix('## ')}", *notes, *(changes or ["No uncommitted changes."])])
        return Shown(self._cut(text), count(len(changes), "change") if changes else "clean")

    async def diff(self, ref: str) -> Shown:
        revisions = await self._revisions(ref)
        if ".." in revisions:
            patch = await self._patch("diff", "--stat", revisions)
            return Shown(self._cut(patch or "No differences."), _files_changed(patch))
        await self._check_index()
        # Unlike `diff`, `diff-index` never rewrites the user's index.
        options = ("-z", "--numstat", "--no-renames", "--relative", "--ignore-submodules=dirty")
        rows = (await self._run("diff-index", *options, revisions, "--", *self.paths, filters=True)).names
        names = tuple(row.split("\t", 2)[2] for row in rows)
        patch, notes = "No differences.", []
        if names:
            patch = await evolve(self, paths=names[:_MOST_FILES])._patch("diff-index", "--stat", revisions)
            notes = await self._filter_notes()
        if others := await self._text("ls-files", "--others", "--exclude-standard", "--", *self.paths):
            notes.append(f"Untracked, so not in the diff: {excerpt(', '.join(others.splitlines()), 400)}")
        summary = "many files changed" if len(names) > _MOST_FILES else _files_changed(patch if names else "")
        return Shown(self._cut("\n".join([*notes, patch])), summary)

    async def log(self, ref: str, search: str = "") -> Shown:
        one_file = self.paths and (self.checkout.root / self.paths[0]).is_file()
        walk = [await self._revisions(ref), *(["--follow"] if one_file else [])]
        walk += [f"-S{search}", "--no-textconv", "--no-ext-diff"] * bool(search)
        listing = ("--format=%x00%h %ad %an: %s", _DATE, "--name-only", "--relative", f"-{_MOST_COMMITS + 1}")
        try:
            listed = await self._text("log", *listing, *walk, "--", *self.paths, limit=16 << 20)
        except NotDownloaded:
            unfollowed = [one for one in walk if one != "--follow"]
            listed = await self._text("log", *listing, "--no-renames", *unfollowed, "--", *self.paths, limit=16 << 20)
        entries, patches = listed.split("\0")[1:], []
        if search:  # Or the list alone would tell what a secrets file holds.
            entries = [entry for entry in entries if await self._names_no_secret(entry)]
            walk = ["--no-walk=unsorted", *(entry.split()[0] for entry in entries[:5]), *walk[1 + bool(one_file) :]]
            if not entries:
                return Shown("No commit adds or removes that text.", "0 commits")
        rows = fitting(map(_commit_row, entries[:_MOST_COMMITS]), self.max_chars - NOTE_CHARS)
        text = "\n".join(rows) or "No commits. Check the path with list_files."
        if len(rows) < len(entries):
            text += f"\n[Older commits are left out. Go on with ref={entries[len(rows)].split()[0]}.]"
        # A commit that broke something is usually recent, and seeing it here saves a call.
        with suppress(NotDownloaded):
            patches = (await self._patch("log", "--format=%n%x00commit %h %s", "-5", "-U1", *walk)).split("\n\0")[1:]
        bare = (_PLAIN_HEADER.sub(r"In \1:", patch) for patch in patches)
        if recent := fitting(bare, min(_PATCH_CHARS, self.max_chars - len(text) - NOTE_CHARS)):
            text += f"\n\n{_RECENT}\n" + "\n".join(recent).rstrip()
        return Shown(text, count(len(rows), "commit"), own_lines=(_RECENT,) if recent else ())

    async def _names_no_secret(self, entry: str) -> bool:
        places = [self.checkout.root / name for name in entry.split("\n")[1:] if name]
        suspects = [place for place in places if has_secret_name(place) or looks_secret(place)]
        return all([await is_tracked(self.checkout, place) for place in suspects])

    async def show(self, ref: str) -> Shown:
        commit = await self._commit(ref)
        heading = await self._text("log", "-1", "--format=commit %h%nAuthor: %an%nDate: %ad%n%n%B", _DATE, commit, "--")
        patch = await self._patch("show", "--format=", "--stat", "-m", "--first-parent", commit)
        unchanged = "It changes nothing here. For a file as it then was, give ref=COMMIT:PATH."
        return Shown(self._cut(f"{heading.rstrip()}\n\n{patch or unchanged}"), f"{commit[:7]}, {_files_changed(patch)}")

    async def file(self, ref: str) -> Shown:
        commit = await self._commit(ref)
        text = await self._text("cat-file", "blob", f"{commit}:./{self._one_file()}")
        if "\0" in text:
            raise Problem(f"{self.paths[0]} is a binary file, not text")
        return Shown(cut(text, self.max_chars, "view=blame reads it from any line."), f"the file at {commit[:7]}")

    async def blame(self, ref: str, first: int, last: int | None) -> Shown:
        revision = [await self._commit(ref)] if ref else []
        options = (
            "--date=short",
            "--root",
            "--no-textconv",
            f"-L{first},{last or ''}",
            *await self._blame_ignore_options(),
        )
        text = await self._text("blame", *options, *revision, "--", self._one_file())
        if "\0" in text:
            raise Problem(f"{self.paths[0]} is a binary file, not text")
        lines = text.removesuffix("\n").split("\n")
        rows = fitting((excerpt(line, 300) for line in lines), self.max_chars - NOTE_CHARS)
        more = len(rows) < len(lines) or len(text) > self.max_chars
        note = [f"[More lines may follow. Go on with path={self.paths[0]}:{first + len(rows)}]"] if more else []
        return Shown("\n".join(rows + note), count(len(rows), "line"))

    async def is_secret(self, place: Path, ref: str) -> bool:
        """Whether the file is untracked now, and holds secrets now or did so at `ref`."""
        if place.is_dir():
            return False
        arguments = ("cat-file", "blob", "--end-of-options", f"{ref or 'HEAD'}:./{self.checkout.name(place)}")
        then = await self._git.run(*arguments, check=False, limit=4096)
        return (holds_secret(place, then.data) or looks_secret(place)) and not await is_tracked(self.checkout, place)

    @property
    def _git(self) -> Git:
        return evolve(self.checkout.git, reading=True)

    async def _check_index(self) -> None:
        """Refuse an index that names files outside the checkout, as an archive's may. Git would compare them."""
        names = (await self._run("ls-files", "-z", "--full-name", "--", *self.paths)).data
        home = self.checkout.home
        in_home = home.is_relative_to(self.checkout.root) and (await self._run("ls-files", "--", str(home))).data
        if in_home or _STRAY_NAME.search(names):
            raise Problem(
                "git's index names files that are not the checkout's own. Rebuild it with: git read-tree HEAD"
            )

    async def _filter_notes(self) -> list[str]:
        return [_UNFILTERED] if await self._git.skips_filters() else []

    async def _blame_ignore_options(self) -> list[str]:
        """The options that keep only the checkout's own lists of commits to pass over. Git quotes a bad line."""
        named = (await self._git.run("config", "-z", "--get-all", "blame.ignoreRevsFile", check=False)).names
        places = filter(os.path.isfile, filter(self.checkout.holds, map(self.checkout.resolve, named)))
        own = [place for place in places if not await is_secret(self.checkout, place)]
        return ["--no-ignore-revs-file", *(f"--ignore-revs-file={place}" for place in own)]

    def _one_file(self) -> str:
        if not self.paths or (self.checkout.root / self.paths[0]).is_dir():
            raise Problem("this view needs the path of one file")
        return self.paths[0]

    def _cut(self, text: str) -> str:
        return cut(text, self.max_chars, "Give a path to see one file or folder.")

    async def _text(self, *arguments: str, limit: int = 0) -> str:
        return (await self._run(*arguments, limit=limit or 4 * self.max_chars + 4)).data.decode(errors="replace")

    async def _run(self, *arguments: str, limit: int | None = None, filters: bool = False) -> GitOutput:
        output = await evolve(self._git, filters=filters).run(*arguments, limit=limit, check=False)
        if not output.code:
            return output
        if re.search("promisor|lazy fetching", output.error):
            raise NotDownloaded(
                "this partial clone has not downloaded that part of its history, and git_inspect fetches nothing. "
                "Run the same git command with run_command"
            )
        # Git's warnings quote lines of whatever files the settings name.
        reasons = re.findall("(?m)^fatal: (.*)", output.error) or [f"exit code {output.code}"]
        raise GitError(f"git {arguments[0]}: {reasons[-1]}")

    async def _patch(self, command: str, *arguments: str) -> str:
        """A command's patch, without files that are secrets now, which a stash or an old commit may still hold."""
        text = await self._text(command, *_PATCH, *arguments, "--", *self.paths)
        sections = re.split(r"(?m)^(?=diff --git |\0)", text)
        for index, section in enumerate(sections):
            for name in header.groups() if (header := _FILE_HEADER.match(section)) else ():
                place = self.checkout.root / name
                looks = holds_secret(place, section.encode()) or looks_secret(place)
                if looks and not await is_tracked(self.checkout, place):
                    sections[index] = f"{section.splitlines()[0]}\n[A secrets file: its content is left out.]\n\n"
        return "".join(sections).rstrip("\n")

    async def _revisions(self, ref: str) -> str:
        if span := re.fullmatch(r"(.*?)(\.\.\.?)(.*)", ref):
            return f"{await self._commit(span[1])}{span[2]}{await self._commit(span[3])}"
        return await self._commit(ref)

    async def _commit(self, ref: str) -> str:
        """The id of a ref's commit. Other commands get only ids, never an option or a file outside the checkout."""
        name = f"{ref or 'HEAD'}^{{commit}}"
        found = await self._git.run("rev-parse", "--verify", "--end-of-options", name, check=False)
        if not found.code and found.line.isalnum():
            return found.line
        if ref in ("", "HEAD"):
            raise Problem("the repository has no commits yet")
        raise Problem(
            f"{excerpt(ref, 80)} is no commit. Give a hash from view=log, a branch or HEAD~1; a file goes in path"
        )


async def open_history(checkout: Checkout, path: str, max_chars: int) -> History:
    """The views of `path`, which is relative to the checkout; `.` is all of it."""
    try:
        subfolder = (await evolve(checkout.git, reading=True).run("rev-parse", "--show-prefix")).line
    except GitError as error:
        if "not a git repository" in str(error):
            raise Problem("the workspace is not in a git repository, so it has no history") from None
        raise
    return History(checkout, (path,) if subfolder or path != "." else (), max_chars)


def _commit_row(entry: str) -> str:
    heading, *names = filter(None, entry.split("\n"))
    more = f" and {len(names) - 6} more" if len(names) > 6 else ""
    return excerpt(heading, 200) + (f" [{excerpt(', '.join(names[:6]), 300)}{more}]" if names else "")


def _files_changed(patch: str) -> str:
    stated = re.search(r"(?m)^ (\d+ files? changed)", patch)
    return stated[1] if stated else "many files changed" if patch else "no changes"
