"""Views of a repository, limited to the checkout's folder.

They use the git command, which a stop can end and whose output can be cut, in any kind of repository.
"""

import re
from pathlib import PurePath

from attrs import frozen

from ivralo.runtime.checkout.checkout import Checkout
from ivralo.runtime.checkout.git import GitError
from ivralo.runtime.checkout.secrets import has_secret_name, is_tracked
from ivralo.runtime.checkout.text import NOTE_ROOM, Shown, cut, excerpt, fitting
from ivralo.runtime.errors import Problem
from ivralo.runtime.text import count

_PATCH = (
    *("--patch", "--find-renames", "--relative", "--no-color", "--no-ext-diff", "--no-textconv"),
    *("--ignore-submodules=dirty", "--submodule=short", "--src-prefix=a/", "--dst-prefix=b/"),
)
_DATE = "--date=format-local:%Y-%m-%d %H:%M"
_MOST_COMMITS = 30
_PATCH_ROOM = 4000
_FILE_HEADER = re.compile(r'diff --git "?a/(.*?)"? "?b/(.*?)"?$', re.MULTILINE)
_PLAIN_HEADER = re.compile(r"^\n?diff --git .*\n(?:new file mode .*\n)?index .*\n--- .*\n\+\+\+ b/(.*?)\t?$", re.M)


@frozen
class History:
    checkout: Checkout
    paths: tuple[str, ...]
    """The pathspec. Empty for a whole repository, where one would hide merges and empty commits."""
    room: int

    async def status(self) -> Shown:
        arguments = ("--short", "--branch", "--ignore-submodules=dirty", "--untracked-files=normal")
        branch, *changes = (await self._text("status", *arguments, "--", *self.paths, limit=4 << 20)).splitlines()
        text = "\n".join([f"Branch: {branch.removeprefix('## ')}", *(changes or ["No uncommitted changes."])])
        return Shown(self._cut(text), count(len(changes), "change") if changes else "clean")

    async def diff(self, ref: str) -> Shown:
        revisions = await self._revisions(ref)
        is_range = ".." in revisions
        # Unlike `diff`, `diff-index` never rewrites the user's index.
        patch = await self._patch("diff" if is_range else "diff-index", "--stat", revisions)
        text = patch or "No differences."
        if not is_range:
            others = await self._text("ls-files", "--others", "--exclude-standard", "--", *self.paths)
            if others:
                text = f"Untracked, so not in the diff: {excerpt(', '.join(others.splitlines()), 400)}\n{text}"
        return Shown(self._cut(text), _files_changed(patch))

    async def log(self, ref: str) -> Shown:
        one_file = self.paths and (self.checkout.root / self.paths[0]).is_file()
        walk = [await self._revisions(ref), *(["--follow"] if one_file else [])]
        listing = ("--format=%x00%h %ad %an: %s", _DATE, "--name-only", "--relative", f"-{_MOST_COMMITS + 1}")
        entries = (await self._text("log", *listing, *walk, "--", *self.paths, limit=16 << 20)).split("\0")[1:]
        rows = fitting(map(_commit_row, entries[:_MOST_COMMITS]), self.room - NOTE_ROOM)
        text = "\n".join(rows) or "No commits. Check the path with list_files."
        if len(rows) < len(entries):
            text += f"\n[Older commits are left out. Go on with ref={entries[len(rows)].split()[0]}.]"
        # A commit that broke something is usually recent, and seeing it here saves a call.
        patches = (await self._patch("log", "--format=%n%x00commit %h %s", "-5", "-U1", *walk)).split("\n\0")[1:]
        bare = (_PLAIN_HEADER.sub(r"In \1:", patch) for patch in patches)
        if recent := fitting(bare, min(_PATCH_ROOM, self.room - len(text) - NOTE_ROOM)):
            text += "\n\nThe newest changes (view=show gives any other):\n" + "\n".join(recent).rstrip()
        return Shown(text, count(len(rows), "commit"))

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
        return Shown(cut(text, self.room, "view=blame reads it from any line."), f"the file at {commit[:7]}")

    async def blame(self, ref: str, first: int) -> Shown:
        revision = [await self._commit(ref)] if ref else []
        options = ("--date=short", "--root", "--no-textconv", f"-L{first},")
        text = await self._text("blame", *options, *revision, "--", self._one_file())
        if "\0" in text:
            raise Problem(f"{self.paths[0]} is a binary file, not text")
        lines = text.removesuffix("\n").split("\n")
        rows = fitting((excerpt(line, 300) for line in lines), self.room - NOTE_ROOM)
        more = len(rows) < len(lines) or len(text) > self.room
        note = [f"[More lines may follow. Go on with path={self.paths[0]}:{first + len(rows)}]"] if more else []
        return Shown("\n".join(rows + note), count(len(rows), "line"))

    def _one_file(self) -> str:
        if not self.paths or (self.checkout.root / self.paths[0]).is_dir():
            raise Problem("this view needs the path of one file")
        return self.paths[0]

    def _cut(self, text: str) -> str:
        return cut(text, self.room, "Give a path to see one file or folder.")

    async def _text(self, *arguments: str, limit: int = 0) -> str:
        output = await self.checkout.git.run(*arguments, limit=limit or 4 * self.room + 4)
        return output.data.decode(errors="replace")

    async def _patch(self, command: str, *arguments: str) -> str:
        """Without files that are secrets now, which a stash or an old commit may still hold."""
        text = await self._text(command, *_PATCH, *arguments, "--", *self.paths)
        sections = re.split(r"(?m)^(?=diff --git |\0)", text)
        for index, section in enumerate(sections):
            for name in header.groups() if (header := _FILE_HEADER.match(section)) else ():
                if has_secret_name(PurePath(name)) and not await is_tracked(self.checkout, self.checkout.root / name):
                    sections[index] = f"{section.splitlines()[0]}\n[A secrets file: its content is left out.]\n\n"
        return "".join(sections).rstrip("\n")

    async def _revisions(self, ref: str) -> str:
        if span := re.fullmatch(r"(.*?)(\.\.\.?)(.*)", ref):
            return f"{await self._commit(span[1])}{span[2]}{await self._commit(span[3])}"
        return await self._commit(ref)

    async def _commit(self, ref: str) -> str:
        """Only ids reach the other commands, so a ref can be neither an option nor a file outside the checkout."""
        name = f"{ref or 'HEAD'}^{{commit}}"
        found = await self.checkout.git.run("rev-parse", "--verify", "--end-of-options", name, check=False)
        if not found.code and found.line.isalnum():
            return found.line
        if ref in ("", "HEAD"):
            raise Problem("the repository has no commits yet")
        raise Problem(
            f"{excerpt(ref, 80)} is no commit. Give a hash from view=log, a branch or HEAD~1; a file goes in path"
        )


async def open_history(checkout: Checkout, path: str, room: int) -> History:
    """`path` is relative to the checkout, and `.` is all of it."""
    try:
        subfolder = (await checkout.git.run("rev-parse", "--show-prefix")).line
    except GitError as error:
        if "not a git repository" in str(error):
            raise Problem("the workspace is not in a git repository, so it has no history") from None
        raise
    return History(checkout, (path,) if subfolder or path != "." else (), room)


def _commit_row(entry: str) -> str:
    heading, *names = filter(None, entry.split("\n"))
    more = f" and {len(names) - 6} more" if len(names) > 6 else ""
    return excerpt(heading, 200) + (f" [{excerpt(', '.join(names[:6]), 300)}{more}]" if names else "")


def _files_changed(patch: str) -> str:
    stated = re.search(r"(?m)^ (\d+ files? changed)", patch)
    return stated[1] if stated else "many files changed" if patch else "no changes"
