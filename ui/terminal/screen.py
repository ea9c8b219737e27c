"""prompt_toolkit's side: the layout, and when a frame is drawn."""

import asyncio
import functools
import threading
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from prompt_toolkit.application import Application
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.data_structures import Point
from prompt_toolkit.enums import EditingMode
from prompt_toolkit.filters import Condition, vi_navigation_mode
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.input import Input
from prompt_toolkit.key_binding.key_processor import KeyProcessor
from prompt_toolkit.keys import Keys
from prompt_toolkit.layout import containers as c
from prompt_toolkit.layout.controls import BufferControl, SearchBufferControl
from prompt_toolkit.layout.dimension import Dimension
from prompt_toolkit.layout.layout import Layout
from prompt_toolkit.layout.mouse_handlers import MouseHandlers
from prompt_toolkit.layout.processors import AfterInput, BeforeInput, HighlightIncrementalSearchProcessor, TabsProcessor
from prompt_toolkit.layout.screen import Char, Screen as Cells, WritePosition
from prompt_toolkit.styles import Style

from ivralo.ui.terminal.completion import SlashCommand
from ivralo.ui.terminal.frame import Frame, compose, placeholder
from ivralo.ui.terminal.keys import key_bindings
from ivralo.ui.terminal.lines import ACCENT, BOLD, DIM, Line, width_of
from ivralo.ui.terminal.output import TerminalOutput, clipboard, notification, rewraps
from ivralo.ui.terminal.post import Orders, Post
from ivralo.ui.terminal.prompt import WordWrap
from ivralo.ui.terminal.view import View
from ivralo.ui.text import visible

FRAME = 0.06
"""Seconds between the frames that events cause. A key draws one at once."""
TICK = 0.2
PRINTING = 0.015
"""Seconds of a frame that may go to the scrollback, so that a flood of text never holds up a key."""
ESCAPE = 0.025

_STYLE = Style.from_dict(
    {"incsearch.current": "reverse", "incsearch": "", "control-character": DIM, "tab": "noinherit"}
)
_char = functools.lru_cache(20_000)(Char)


class Screen:
    def __init__(
        self,
        input: Input,
        output: TerminalOutput,
        history: Path,
        post: Post[View],
        driver: Post[Orders],
        commands: Mapping[str, SlashCommand],
    ) -> None:
        self._output, self._post = output, post
        # The last column stays empty: terminals disagree on what follows a character there.
        self.view = view = View(driver, commands, history, lambda: max(10, output.size.columns - 1))
        self._frame = Frame([], [])
        self._shown: tuple[list[Line], Point] | None = None
        """The live region as the terminal has it: the rows above the prompt, and the cursor."""
        self._printed: list[Line] = []
        """The finished lines in the frame that is being drawn."""
        self._timer: asyncio.TimerHandle | None = None
        self._drawn_at = self._composed_at = 0.0
        self.ready = threading.Event()
        """Set once the prompt is on the screen."""
        self._typing_rows = 1
        self._search = SearchBufferControl(Buffer(), [BeforeInput("search history: ", DIM)], ignore_case=True)
        hint = AfterInput(lambda: "" if view.prompt.buffer.text else placeholder(view), DIM)
        self._prompt = self._editor(view.prompt.buffer, [hint], search_buffer_control=self._search, preview_search=True)
        self._field = self._editor(view.field_buffer, [])
        searching = Condition(lambda: self._app.layout.is_searching)
        parts = [
            Rows(lambda: self._frame.above),
            c.ConditionalContainer(self._prompt, Condition(lambda: self._editing is self._prompt)),
            c.ConditionalContainer(self._field, Condition(lambda: self._editing is self._field)),
            c.ConditionalContainer(c.Window(self._search, height=1), searching),
            Rows(lambda: self._frame.below),
        ]
        self._app: Application[None] = Application(
            Layout(c.HSplit(parts, align=c.VerticalAlign.TOP, window_too_small=c.Window()), self._prompt),
            _STYLE,
            include_default_pygments_style=False,
            key_bindings=key_bindings(view, output.measure),
            erase_when_done=True,
            max_render_postpone_time=None,
            terminal_size_polling_interval=None,
            before_render=self._before,
            after_render=self._after,
            input=input,
            output=output,
        )
        # The two halves of Alt+key come in one read, so only the parser has to wait for what follows an Esc.
        self._app.ttimeoutlen, self._app.timeoutlen = ESCAPE, 0.001
        self._app.key_processor.after_key_press += self._after_key

    def use_keys(self, mode: str) -> None:
        self._app.editing_mode = EditingMode[mode.upper()]

    def _after_key(self, processor: KeyProcessor) -> None:
        self._focus()
        # A command of vi's, such as `dd`, is typed key by key.
        is_command = vi_navigation_mode() and not any(one.key == Keys.Escape for one in processor.key_buffer)
        self._app.timeoutlen = 1 if is_command else 0.001

    async def run(self) -> None:
        """Until the view is closed or the input ends. The terminal is then as it was found."""
        loop = asyncio.get_running_loop()

        def run_soon(deliver: Callable[[], None]) -> None:
            loop.call_soon_threadsafe(self._receive, deliver)

        def fail(_: object, context: dict[str, Any]) -> None:
            self._output.holding = False
            if self._app.future and not self._app.future.done():
                self._app.exit(exception=context.get("exception") or RuntimeError(context["message"]))

        loop.set_exception_handler(fail)
        try:
            await self._app.run_async(lambda: self._post.connect(self.view, run_soon), set_exception_handler=False)
        except EOFError:
            pass
        finally:
            self._output.holding = False
            self._output.flush()

    def resize(self) -> None:
        """Draw a frame, at whose end the new size is noticed."""
        self._app.invalidate()

    @property
    def _editing(self) -> c.Window | None:
        return self._field if self.view.field else None if self.view.layers else self._prompt

    def _editor(self, buffer: Buffer, processors: list[Any], **search: Any) -> c.Window:
        def mark(line: int, wraps: int) -> StyleAndTextTuples:
            sign = ": " if vi_navigation_mode() else "› "
            return [(DIM if self._answering() else f"{ACCENT} {BOLD}", "  " if line or wraps else sign)]

        shown = [HighlightIncrementalSearchProcessor(), TabsProcessor(char1=" ", char2=" ")]
        shown += [WordWrap(lambda: max(1, self._output.size.columns - 2)), *processors]
        return c.Window(
            BufferControl(buffer, shown, include_default_input_processors=False, **search),
            height=lambda: self._typing_rows,
            wrap_lines=True,
            get_line_prefix=mark,
            always_hide_cursor=Condition(self._answering),
        )

    def _answering(self) -> bool:
        return self.view.dialogs.listening and not self.view.field

    def _focus(self) -> None:
        if not self._app.layout.is_searching:
            if not self._app.layout.has_focus(self._editing or self._prompt):
                self._app.vi_state.reset()
            self._app.layout.focus(self._editing or self._prompt)

    def _receive(self, deliver: Callable[[], None]) -> None:
        deliver()
        self._draw_in(self._drawn_at + FRAME - time.monotonic())

    def _draw_in(self, seconds: float) -> None:
        loop = asyncio.get_running_loop()
        if self._timer and self._timer.when() > loop.time() + seconds:
            self._timer.cancel()
            self._timer = None
        self._timer = self._timer or loop.call_later(seconds, self._wake)

    def _wake(self) -> None:
        self._timer = None
        if self.view.closing:
            self.view.transcript.hurry()
        if self.view.closing and not self.view.transcript.unprinted and not self._app.is_done:
            self._app.exit()
        self._app.invalidate()

    def _before(self, _: object) -> None:
        view, output = self.view, self._output
        output.holding, self._composed_at = True, time.monotonic()
        if self._app.renderer.last_rendered_screen is None:
            self._shown = None
        if view.dialogs.held and self._composed_at >= view.dialogs.due:
            view.settle()
        self._focus()
        self._print()
        # Shorter than the screen, or rows would scroll away that can never be erased.
        height = max(3, output.size.rows - 2)
        self._typing_rows = 0
        if window := self._editing:
            most = max(1, height - 5 if view.brief else height // 3)
            wanted = window.content.preferred_height(output.size.columns, most, True, window.get_line_prefix)
            self._typing_rows = min(most, wanted or 1)
        self._frame = compose(view, view.width(), height - self._typing_rows - self._app.layout.is_searching)

    def _after(self, _: object) -> None:
        view, output, printed, self._printed = self.view, self._output, self._printed, []
        # The terminal rewraps its rows before the signal gets here, so the size is checked just before each write.
        if not self._app.is_done and output.measure():
            self._start_over(printed)
            return
        if view.bell:
            output.write_raw("\a" + notification(view.bell))
        if view.clipboard:
            output.write_raw(clipboard(view.clipboard))
        view.bell = view.clipboard = ""
        output.holding = False
        output.flush()
        if drawn := self._app.renderer.last_rendered_screen:
            self._shown = self._frame.above, drawn.get_cursor_position(self._app.layout.current_window)
        self.ready.set()
        self._drawn_at = now = time.monotonic()
        waits = [due - now for due in (view.flashed[1], view.dialogs.due) if due > self._composed_at]
        if view.transcript.unprinted or view.closing:
            waits.append(0.001)
        elif view.layers and view.team.working:
            waits.append(1)
        elif (view.status.job or view.team.working) and not view.dialogs.card:
            waits.append(TICK)
        if waits:
            self._draw_in(min(waits))

    def _start_over(self, printed: list[Line]) -> None:
        """Drop a frame that was drawn for another size, erase the live region as it now stands, and draw again."""
        output = self._output
        output.discard()
        self.view.transcript.unprinted.appendleft(iter(printed))
        if self._shown:
            (above, cursor), columns = self._shown, output.size.columns
            added = sum(max(0, width_of(row) - 1) // columns for row in above[: cursor.y]) + cursor.x // columns
            output.write_raw("\r")
            output.cursor_up(cursor.y + added * rewraps())
            output.erase_down()
        self._app.renderer.reset()
        output.holding = False
        output.flush()
        self._app.invalidate()

    def _print(self) -> None:
        """Write finished lines where the live region was. It is drawn again below them, in the same frame."""
        unprinted, output, deadline = self.view.transcript.unprinted, self._output, time.monotonic() + PRINTING
        if unprinted:
            self._app.renderer.erase()
        while unprinted and time.monotonic() < deadline:
            if (line := next(unprinted[0], None)) is None:
                unprinted.popleft()
                continue
            self._printed.append(line)
            for style, text in line:
                output.set_attributes(_attributes(style), output.get_default_color_depth())
                output.write(visible(text))
            output.reset_attributes()
            output.write_raw("\r\n")


_attributes = functools.cache(_STYLE.get_attrs_for_style_str)


class Rows(c.Container):
    """Finished lines in prompt_toolkit's layout.

    A `Window` would leave two objects a cell to the garbage collector in every frame, whose pauses hold up keys.
    """

    def __init__(self, lines: Callable[[], list[Line]]) -> None:
        self._lines = lines

    def reset(self) -> None:
        pass

    def get_children(self) -> list[c.Container]:
        return []

    def preferred_width(self, max_available_width: int) -> Dimension:
        return Dimension()

    def preferred_height(self, width: int, max_available_height: int) -> Dimension:
        return Dimension.exact(len(self._lines()))

    def write_to_screen(
        self, screen: Cells, mouse_handlers: MouseHandlers, write_position: WritePosition, *_: Any, **__: Any
    ) -> None:
        for y, line in enumerate(self._lines()[: write_position.height], write_position.ypos):
            row, x, last = screen.data_buffer[y], 0, 0
            for style, text in line:
                for letter in text:
                    if not (char := _char(letter, style)).width:  # An accent belongs to the letter before it.
                        row[last] = _char(row[last].char + letter, row[last].style)
                        continue
                    if char.width > 1:
                        row[x + 1] = _char("", "")
                    row[x], last, x = char, x, x + char.width
            screen.height = max(screen.height, y + 1)
