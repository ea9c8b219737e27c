"""Reading, listing and searching files."""

from functools import partial
from pathlib import Path
from typing import ClassVar

from attrs import frozen

from ivralo.actors.tools.base import (
    Context,
    Effect,
    Evidence,
    Intent,
    Outcome,
    Plan,
    Tool,
    argument,
    require_same,
)
from ivralo.actors.tools.places import LINK, place_to_read, require_existing, why_private
from ivralo.runtime.errors import Problem
from ivralo.runtime.files.globs import glob_matcher
from ivralo.runtime.files.reading import Page, read_page, short_content
from ivralo.runtime.files.text import in_thread, require_text
from ivralo.runtime.git.listing import find_files, show_listing
from ivralo.runtime.models.images import is_image, read_image
from ivralo.runtime.models.messages import Image, ToolHint
from ivralo.runtime.opening import open_file
from ivralo.runtime.text import encodable

_MOST_LINES = 2000
_MOST_CONTEXT = 100


class _Reading(Tool):
    grants = frozenset({"code.read"})
    effect = Effect.READ
    evidence: ClassVar[Evidence] = "view"
    path: str

    async def prepare(self, context: Context) -> Plan:
        place = await place_to_read(context, self.path)
        private = await why_private(context, place)

        async def run() -> Outcome:
            if private:  # Only then was there a wait.
                require_same(place, await place_to_read(context, self.path), LINK)
            await require_existing(context, place)
            return await self.read(context, place)

        return Plan(run, Intent(private=private))

    async def read(self, context: Context, place: Path) -> Outcome:
        raise NotImplementedError


@frozen
class ReadFile(_Reading):
    """Read a text file, with line numbers, or see an image.

    It also reads installed packages and toolchains outside the checkout.
    """

    name = "read_file"
    shows = "file"
    hint = ToolHint("read", 'If the user or a result names a file, read it: read_file {"path": "PATH"}')

    path: str
    offset: int = argument("first line", 1)
    limit: int = argument("number of lines", _MOST_LINES)

    def subject(self) -> str:
        return self.path + (f" from line {self.offset}" if self.offset > 1 else "")

    async def read(self, context: Context, place: Path) -> Outcome:
        if self.offset < 0 or self.limit < 0:
            raise Problem("offset and limit cannot be negative: lines count from 1")
        name = encodable(context.checkout.name(place))

        page_of = partial(read_page, place, name, self.offset or 1, self.limit or _MOST_LINES, context.max_chars)
        page: Page | Image
        try:
            if is_image(place, content := short_content(place)):
                page = await in_thread(read_image, place, name)
            else:
                page = await in_thread(page_of) if content is None else page_of(content)
        except IsADirectoryError:
            raise Problem(f"{name} is a folder: use list_files") from None
        if isinstance(page, Image):
            return Outcome(f"[The image {name}]", "an image", files=(self.path,), images=(page,))
        _remember(context.known_files, place, page)
        return Outcome(page.text, page.summary, files=(self.path,), own_lines=page.own_lines)


def _remember(known: dict[Path, str], place: Path, page: Page) -> None:
    """Note the digest of a file that was read whole, or `DIGEST:N` when its first N lines were."""
    digest, partly, lines = known.get(place, "").partition(":")
    if digest == page.digest and not partly:
        return
    seen = int(lines) if digest == page.digest else 0
    joins = page.first <= seen + 1
    known[place] = page.digest if joins and page.at_end else f"{page.digest}:{max(seen, page.last) if joins else seen}"


@frozen
class ListFiles(_Reading):
    """List the files in a folder and its subfolders."""

    name = "list_files"
    hint = ToolHint("list")

    path: str = "."
    glob: str = argument("such as *.py", "")

    def subject(self) -> str:
        return f"{self.path} {self.glob}".strip()

    async def read(self, context: Context, place: Path) -> Outcome:
        if not place.is_dir():
            return Outcome(f"{context.checkout.name(place)} is a file: use read_file.", "1 file")
        files = await find_files(context.checkout, place, even_if_ignored=True)
        shown = await in_thread(show_listing, files, _prefix(context, place), self.glob, context.max_chars)
        return Outcome(shown.text, shown.summary)


@frozen
class SearchFiles(_Reading):
    """Find the lines of files that match a regular expression.

    Give an ignored folder, such as a dependency's, as path to search it.
    """

    name = "search_files"
    shows = "file"
    hint = ToolHint(
        "search",
        'To find something in the code, search for one key word of the question: search_files {"pattern": "WORD"}',
    )

    pattern: str
    path: str = "."
    glob: str = argument("such as *.py", "", full_only=True)
    context: int = argument("lines around each match", 0, full_only=True)

    def subject(self) -> str:
        where = f"{'' if self.path == '.' else self.path} {self.glob}".strip()
        return f"{self.pattern} in {where}" if where else self.pattern

    async def read(self, context: Context, place: Path) -> Outcome:
        from ivralo.runtime.files.patterns import LinePattern
        from ivralo.runtime.files.searching import near_misses, search

        if not self.pattern:
            raise Problem("the pattern is empty: give the text to find, or use list_files")
        if not 0 <= self.context <= _MOST_CONTEXT:
            raise Problem(f"context must be from 0 to {_MOST_CONTEXT}")
        if place.is_dir():
            sought = (await in_thread(LinePattern, self.pattern)).for_git
            listed = await find_files(context.checkout, place, even_if_ignored=True, sought=sought)
            folder, files, cut, ruled_out = place, listed.tracked, listed.cut, listed.ruled_out
        else:
            with open_file(place) as file:
                require_text(file.read(8192), context.checkout.name(place))
            folder, files, cut, ruled_out = place.parent, {place.name: True}, False, set()
        prefix = _prefix(context, folder)
        if self.glob:
            files = await in_thread(
                lambda: {name: files[name] for name in filter(glob_matcher(self.glob, prefix), files)}
            )
        if not context.checkout.holds(folder):
            files = await in_thread(_without_credentials, folder, files)
        found = await in_thread(
            search, self.pattern, folder, files, prefix, context.max_chars, cut, self.context, ruled_out
        )
        text = found.text
        if found.complete and not found.lines:
            text += await in_thread(near_misses, self.pattern, folder, files, prefix, context.max_chars - len(text))
        return Outcome(text, found.summary)


def _without_credentials(folder: Path, files: dict[str, bool]) -> dict[str, bool]:
    """Among installed tools, a file of settings may hold a token."""
    from ivralo.runtime.sandbox.credentials import credentials_below

    hidden = set(map(str, credentials_below(folder))) if len(files) > 1 else set()
    return {name: shown for name, shown in files.items() if name not in hidden}


def _prefix(context: Context, folder: Path) -> str:
    return "" if folder == context.checkout.root else context.checkout.name(folder).rstrip("/") + "/"
