"""Changing files."""

import io
import json
import re
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Self

import trio
from attrs import frozen

from ivralo.actors.events import FileChange
from ivralo.actors.tools.base import (
    Context,
    Effect,
    Intent,
    Outcome,
    Plan,
    Stale,
    Tool,
    argument,
    require_same,
)
from ivralo.actors.tools.places import LINK, require_existing
from ivralo.runtime.errors import Problem, Refusal
from ivralo.runtime.files.editing import Original, load, replaced, save
from ivralo.runtime.files.lookalikes import fold
from ivralo.runtime.files.notebooks import as_cells, with_sources
from ivralo.runtime.files.reading import digest_of
from ivralo.runtime.files.text import in_thread
from ivralo.runtime.git.checkout import is_secret
from ivralo.runtime.locks import folder_lock
from ivralo.runtime.models.messages import Json, ToolHint
from ivralo.runtime.objects.diffs import unified_diff
from ivralo.runtime.text import count, cut, encodable

_ECHOED_DIFF = 1500


@frozen
class _Edit:
    place: Path
    original: Original | None
    known: bool
    """Whether the agent has seen the whole file as it is."""
    data: bytes
    diff: str


class _Editing(Tool):
    grants = frozenset({"code.edit"})
    effect = Effect.EDIT
    allowed_as = "edit_file"
    path: str

    @classmethod
    def parse(cls, arguments: Json) -> Self:
        """Some servers parse the text for a JSON file, and hand over its value."""
        texts = {
            key: json.dumps(value, indent=2, ensure_ascii=False) + "\n" * (key == "content")
            for key, value in arguments.items()
            if key != "path" and isinstance(value, dict | list)
        }
        return super().parse(arguments | texts)

    def subject(self) -> str:
        return self.path

    async def changed(self, context: Context, place: Path, data: bytes | None, known: bool) -> bytes:
        """The file's new content, given its present one."""
        raise NotImplementedError

    def remark(self, data: bytes) -> str:
        """What the model should know of the new content."""
        return ""

    async def prepare(self, context: Context) -> Plan:
        edit = await self._work_out(context)
        return Plan(partial(self._write, context, edit), Intent(edit.diff, "diff"))

    async def _write(self, context: Context, edit: _Edit) -> Outcome:
        require_same(edit.place, context.checkout.writable(self.path), LINK)
        name, files = context.checkout.name(edit.place), (self.path,)
        with ExitStack() as held:
            await trio.to_thread.run_sync(held.enter_context, folder_lock(edit.place.parent, create=not edit.original))
            if await in_thread(load, edit.place, name) != edit.original:
                raise Stale(f"{name} changed while the call waited, so nothing was written. Read it and try again")
            if not edit.diff:
                return Outcome(
                    encodable(f"{name} already has that content, so nothing changed{_about_line_ends(edit.data)}."),
                    "unchanged",
                    files=files,
                )
            versions = await trio.to_thread.run_sync(save, context.snapshots(), edit.place, edit.original, edit.data)
        context.record_edits([FileChange(name, *versions)])
        if edit.known:
            context.known_files[edit.place] = digest_of(edit.data)
        hunks = edit.diff.split("\n", 2)[-1]
        added, removed = (f"\n{hunks}".count(f"\n{sign}") for sign in "+-")
        # The model sees what a loose quote really did.
        echo = cut(f"Changed {name}:\n{hunks}", min(_ECHOED_DIFF, context.max_chars), "read_file shows it.")
        text = echo + await in_thread(self.remark, edit.data) if edit.original else f"Created {name}."
        return Outcome(encodable(text), f"+{added} -{removed}", diff=edit.diff, files=files)

    async def _work_out(self, context: Context) -> _Edit:
        place = context.checkout.writable(self.path)
        name = encodable(context.checkout.name(place))
        if self.path.endswith("/"):
            raise Problem(f"{self.path} names a folder: give the path of a file, and its folders are made as needed")
        original = await in_thread(load, place, name)
        present = original.data if original else None
        known = not present or context.known_files.get(place) == digest_of(present)
        # A diff, or even the answer to whether a quote matches, would give its content away.
        if not known and await is_secret(context.checkout, place):
            raise Refusal(f"{name} is an untracked secrets file: it can be changed only after read_file has shown it")
        data = await self.changed(context, place, present, known)
        return _Edit(place, original, known, data, await in_thread(unified_diff, name, present, data))


@frozen
class EditFile(_Editing):
    """Replace one piece of text in a file."""

    name = "edit_file"
    hint = ToolHint(
        "edit", "To fix or change code: read_file first, then edit_file.", code=("old", "new"), after="read"
    )

    path: str
    old: str = argument("text copied from the file")
    new: str = argument("what to put in its place")
    replace_all: bool = argument("every occurrence", False, full_only=True)

    async def changed(self, context: Context, place: Path, data: bytes | None, known: bool) -> bytes:
        if self.old:
            await require_existing(context, place)
        elif data and not context.small:
            raise Problem("`old` is empty. To add text, give a line next to it as `old`, and both as `new`")
        result = await in_thread(self._replaced, data or b"", place.suffix.lower() == ".ipynb")
        if result == data:
            how = "`old` is the text as it is now, and `new` as it should be"
            raise Problem(f"that would change nothing: {how}{_about_line_ends(result)}")
        return result

    def remark(self, data: bytes) -> str:
        quote = fold(self.old)
        if not self.replace_all or quote in fold(self.new):
            return ""
        left = fold(data.decode(errors="replace")).count(quote)
        return f"\n[Left as they are: {count(left, 'place')} like `old`, but with other quotes or spaces.]" * bool(left)

    def _replaced(self, data: bytes, is_notebook: bool) -> bytes:
        def in_source(text: str) -> str:
            return replaced(text.encode(errors="replace"), self.old, self.new, self.replace_all).decode()

        if is_notebook and self.old:
            try:
                if result := with_sources(data, in_source):
                    return result
            except Problem:
                if self.old.encode(errors="replace") not in data or not re.search(r'"\w+": ', self.old):
                    raise
        return replaced(data, self.old, self.new, self.replace_all)


def _about_line_ends(data: bytes) -> str:
    return ". Its lines end in CRLF, which file tools keep and only a command can change" * (b"\r\n" in data)


@frozen
class WriteFile(_Editing):
    """Create a file, or replace all of one that you have read."""

    name = "write_file"

    path: str
    content: str

    async def changed(self, context: Context, place: Path, data: bytes | None, known: bool) -> bytes:
        if not known:
            name = context.checkout.name(place)
            raise Refusal(f"you have not read all of {name} as it now is. Call read_file first, or use edit_file")
        result = await in_thread(replaced, data or b"", None, self.content)
        if place.suffix.lower() == ".ipynb" and as_cells(io.BytesIO(result)) is None:
            raise Problem("a notebook is JSON, which read_file only shows as cells. Change a cell with edit_file")
        return result
