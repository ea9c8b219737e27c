"""One block of Markdown as lines. rich is slow to import, so this module is loaded only when there is an answer."""

import functools
import io
import re
from collections.abc import Iterator
from typing import ClassVar

from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline
from rich import box
from rich.console import Console, ConsoleOptions, RenderResult
from rich.markdown import CodeBlock, Heading, ListItem, Markdown, MarkdownElement, TableElement
from rich.segment import Segment
from rich.style import Style
from rich.table import Table
from rich.text import Text
from rich.theme import Theme

from ivralo.ui.terminal.lines import PLAIN, Line, fit
from ivralo.ui.text import visible

# With HTML on, the <T> of Vec<T> would vanish, and so would a line that looks like a link's definition.
_PARSER = MarkdownIt(options_update={"html": False}).enable(["strikethrough", "table"]).disable(["reference", "image"])
# Markdown would take these for emphasis, and drop the marks of __init__.py, 2*3*4, 2**8, src/*.py and a/**/b.
_CODE_LIKE = re.compile(r"__\w+__|(?<=\w)\*(?=\.?\w)|(?<=[^\W_])\*\*(?=[^\W_])|(?<=/)\*(?:\*/|(?!\*))", re.ASCII)
_THEME = {
    "code": "cyan",
    "code_block": "none",
    "block_quote": "italic",
    "hr": "dim",
    "link": "none",
    "link_url": "blue underline",
    "list": "none",
    "table.header": "bold",
    "table.border": "dim",
    "h1": "bold underline",
    **{f"h{level}": "bold" for level in range(2, 7)},
}
_CONSOLE = Console(file=io.StringIO(), theme=Theme({f"markdown.{name}": style for name, style in _THEME.items()}))


def _keep_marks(state: StateInline, silent: bool) -> bool:
    if found := _CODE_LIKE.match(state.src, state.pos, state.posMax):
        state.pending += "" if silent else found[0]
        state.pos = found.end()
    return bool(found)


_PARSER.inline.ruler.before("emphasis", "keep_marks", _keep_marks)


class _Heading(Heading):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield self.text


class _Code(CodeBlock):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield Text(self.text.plain.rstrip())


class _Item(ListItem):
    def render_bullet(self, console: Console, options: ConsoleOptions) -> RenderResult:
        return self._after("• ", console, options)

    def render_number(self, console: Console, options: ConsoleOptions, number: int, last_number: int) -> RenderResult:
        return self._after(f"{number}. ", console, options)

    def _after(self, mark: str, console: Console, options: ConsoleOptions) -> RenderResult:
        rows = console.render_lines(self.elements, options.update(width=options.max_width - len(mark)), pad=False)
        for index, row in enumerate(rows or [[]]):
            yield from (Segment(" " * len(mark) if index else mark), *row, Segment.line())


class _Table(TableElement):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for table in super().__rich_console__(console, options):
            assert isinstance(table, Table)
            table.box, table.show_edge, table.collapse_padding = box.SIMPLE_HEAD, False, False
            for column in table.columns:
                column.overflow = "fold"
            yield table


class _Markdown(Markdown):
    elements: ClassVar[dict[str, type[MarkdownElement]]] = Markdown.elements | {
        "heading_open": _Heading,
        "fence": _Code,
        "code_block": _Code,
        "list_item_open": _Item,
        "table_open": _Table,
    }


_DOCUMENT = _Markdown("", hyperlinks=False)


def markdown_lines(source: str, width: int, indent: int) -> Iterator[Line]:
    _DOCUMENT.parsed = _PARSER.parse(visible(source))
    for token in (child for block in _DOCUMENT.parsed for child in block.children or ()):
        token.type = "hardbreak" if token.type == "softbreak" else token.type
    options = _CONSOLE.options.update(width=max(8, width - indent))
    rows = [_line(row) for row in _CONSOLE.render_lines(_DOCUMENT, options, pad=False)]
    started = False
    for row in rows:
        if started := started or bool(row):
            yield fit([(PLAIN, " " * indent), *row], width * 2) if row else row


def _line(row: list[Segment]) -> Line:
    pieces = [(_style(segment.style), segment.text) for segment in row]
    while pieces and not pieces[-1][1].strip(" "):
        pieces.pop()
    return [*pieces[:-1], (pieces[-1][0], pieces[-1][1].rstrip(" "))] if pieces else []


@functools.lru_cache(256)
def _style(style: Style | None) -> str:
    if style is None:
        return PLAIN
    words = [word for word in ("bold", "dim", "italic", "underline", "strike") if getattr(style, word)]
    colour = style.color.name if style.color else ""
    return " ".join([*words, f"ansi{colour}"] if colour in ("cyan", "blue") else words)
