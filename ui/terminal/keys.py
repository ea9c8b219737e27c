"""Who gets each key: a field, then a question that is listening, then a layer, then the prompt."""

import functools
import math
import os
import signal
import time
from collections.abc import Callable

from prompt_toolkit.application import run_in_terminal
from prompt_toolkit.filters import Condition, FilterOrBool, is_searching, vi_insert_mode, vi_mode, vi_navigation_mode
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.key_binding.vi_state import InputMode
from prompt_toolkit.keys import Keys

from ivralo.runtime.errors import Problem
from ivralo.runtime.tracebacks import explain
from ivralo.ui.terminal.browser import Browser
from ivralo.ui.terminal.chooser import Chooser
from ivralo.ui.terminal.dialog import OWN
from ivralo.ui.terminal.panel import Panel
from ivralo.ui.terminal.prompt import edited
from ivralo.ui.terminal.view import View

AGAIN = "Press Ctrl+C again to leave"
TWICE = 0.8
"""Seconds within which a second Esc counts with the first."""
BURST = 4
"""So many keys at once, while one is held, come from a program and not from fingers."""
_Handler = Callable[[KeyPressEvent], None]


def key_bindings(view: View, resumed: Callable[[], object]) -> KeyBindings:
    """Of the bindings that fit a key, the last one counts, and a named key beats `Any`."""
    bindings = KeyBindings()
    _bind_prompt(bindings, view, resumed)
    for bind in (_bind_layers, _bind_question, _bind_field):
        bind(bindings, view)

    @bindings.add("c-z", eager=True)
    def _(event: KeyPressEvent) -> None:
        run_in_terminal(lambda: _suspend(resumed))

    return bindings


def _bind_prompt(bindings: KeyBindings, view: View, resumed: Callable[[], object]) -> None:
    prompt, buffer, escaped_at = view.prompt, view.prompt.buffer, -math.inf
    active = Condition(lambda: not view.layers and not view.field) & ~is_searching
    suggesting = active & Condition(lambda: bool(prompt.suggestions))

    def on(*keys: str, when: FilterOrBool = active) -> Callable[[_Handler], _Handler]:
        return bindings.add(*keys, filter=when)

    buffer.on_text_changed += lambda _: view.dialogs.typed()

    @on("enter")
    def _(event: KeyPressEvent) -> None:
        found, before = prompt.suggestions, buffer.document.text_before_cursor
        if event.data.startswith("\x1b"):  # Shift+Enter, where the terminal tells it apart.
            buffer.insert_text("\n")
        elif before.endswith("\\"):
            buffer.delete_before_cursor()
            buffer.insert_text("\n")
        elif prompt.unfinished and not (len(found) == 1 and found[0].text in view.commands):
            prompt.complete()
        elif time.monotonic() >= view.sendable_at:
            if prompt.unfinished:
                prompt.complete()
            view.submit()
            event.app.vi_state.reset()

    @on("escape", "enter")
    @on("c-j")
    def _(event: KeyPressEvent) -> None:
        buffer.insert_text("\n")

    @on("escape")
    def _(event: KeyPressEvent) -> None:
        nonlocal escaped_at
        again, escaped_at = event.is_repeat and time.monotonic() - escaped_at < TWICE, -math.inf
        if buffer.text and vi_mode() and not (vi_navigation_mode() and not event.app.vi_state.operator_func):
            prompt.dismiss()
            buffer.cursor_left(vi_insert_mode())
            buffer.exit_selection()
            event.app.vi_state.reset()
            event.app.vi_state.input_mode = InputMode.NAVIGATION
        elif prompt.suggestions:
            prompt.dismiss()
        elif view.brief:
            view.end_brief()
        elif again and not view.status.job:
            view.dialogs.withdraw(OWN)
            view.driver(lambda driver: driver.command("/rewind"))
        elif view.dialogs.own and view.dialogs.own.question.kind != "stop":
            view.dialogs.withdraw(OWN)
        else:
            escaped_at = escaped_at if view.status.job or buffer.text else time.monotonic()
            view.interrupt()

    @on("c-g")
    def _(event: KeyPressEvent) -> None:
        def edit() -> None:
            try:
                prompt.set(edited(prompt.expand(buffer.text)))
            except (Problem, OSError) as error:
                view.transcript.warn(explain(error))
            resumed()

        run_in_terminal(edit)

    @on("c-c")
    def _(event: KeyPressEvent) -> None:
        if view.brief:
            view.end_brief()
        elif buffer.text:
            prompt.take()
            event.app.vi_state.reset()
        elif view.status.job:
            view.interrupt()
        elif view.flashed[0] == AGAIN and time.monotonic() < view.flashed[1]:
            view.driver(lambda driver: driver.quit())
        else:
            view.transcript.hurry()
            view.flash(AGAIN)

    @on("c-d", when=active & Condition(lambda: not buffer.text))
    def _(event: KeyPressEvent) -> None:
        view.leave()

    @on("tab")
    def _(event: KeyPressEvent) -> None:
        if view.dialogs.card and not prompt.suggestions:
            view.dialogs.toggle()
        else:
            prompt.complete()

    @on("@", when=active & ~vi_navigation_mode)
    def _(event: KeyPressEvent) -> None:
        buffer.insert_text("@")
        view.driver(lambda driver: driver.list_files())

    @on("up", when=suggesting)
    @on("down", when=suggesting)
    def _(event: KeyPressEvent) -> None:
        prompt.move(-1 if _name(event) == "up" else 1)

    @on(Keys.BracketedPaste)
    def _(event: KeyPressEvent) -> None:
        prompt.paste(event.data)

    @on("s-tab")
    def _(event: KeyPressEvent) -> None:
        view.driver(lambda driver: driver.command("/plan"))

    @on("c-t")
    def _(event: KeyPressEvent) -> None:
        view.layers.append(Panel(view))

    @on("c-o")
    def _(event: KeyPressEvent) -> None:
        view.browse(view.team.main.who.run)


def _bind_layers(bindings: KeyBindings, view: View) -> None:
    @bindings.add(Keys.Any, filter=Condition(lambda: bool(view.layers) and not view.field), eager=True)
    def _(event: KeyPressEvent) -> None:
        key, top = _name(event), view.layers[-1]
        if key in ("c-c", "c-d") and not view.model:
            view.driver(lambda driver: driver.quit())
        elif isinstance(top, Chooser) and key in ("q", Keys.BracketedPaste):
            top.paste(event.data)
        elif key in ("escape", "q", "left", "c-c") and view.dialogs.own:
            view.dialogs.withdraw(OWN)
        elif key in ("escape", "q", "c-c") or (key in ("left", "c-o") and isinstance(top, Browser)):
            view.layers.pop()
        elif key == "c-t":
            view.layers[:] = [] if any(isinstance(layer, Panel) for layer in view.layers) else [Panel(view)]
        else:
            top.press("enter" if key == "c-o" and isinstance(top, Panel) else key)


def _bind_question(bindings: KeyBindings, view: View) -> None:
    dialogs, buffer = view.dialogs, view.prompt.buffer

    def answer(event: KeyPressEvent) -> None:
        dialogs.press(event.data)
        coming = event.key_processor.input_queue
        if dialogs.card and dialogs.card.takes_text(event.data) and not dialogs.typing:
            view.settle()  # It only asks for a reason, so the letters that follow are that.
        elif coming and coming[0].data.isprintable() and coming[0].data not in f"/!{event.data}" and not view.layers:
            buffer.insert_text(dialogs.release().key)

    for key in "ynawskrfp123456789":
        taken = Condition(functools.partial(dialogs.takes, key)) & Condition(lambda: not view.field) & ~is_searching
        bindings.add(key, filter=taken, eager=True)(answer)

    @bindings.add(Keys.Any, filter=Condition(lambda: bool(dialogs.held)), eager=True)
    def _(event: KeyPressEvent) -> None:
        assert dialogs.held
        key, held = _name(event), dialogs.held.key
        burst = len(event.key_processor.input_queue) + 1 >= BURST and time.monotonic() < dialogs.due
        if key == held and not burst:
            if dialogs.press_again():
                view.settle()
        elif key == "c-h":
            dialogs.release()
        elif len(key) == 1 and not burst and not view.layers:
            buffer.insert_text(dialogs.release().key + key)
        else:
            view.settle()
            if key != "enter" or view.field:
                event.key_processor.feed(event.key_sequence[0], first=True)

    # The arrows are the prompt's while it has text, and the panel's while that is open.
    arrows = Condition(lambda: dialogs.listening and not view.layers and not view.field)
    pages = Condition(lambda: dialogs.card is not None and not any(isinstance(one, Browser) for one in view.layers))

    @bindings.add("up", filter=arrows, eager=True)
    @bindings.add("down", filter=arrows, eager=True)
    @bindings.add("pageup", filter=pages, eager=True)
    @bindings.add("pagedown", filter=pages, eager=True)
    def _(event: KeyPressEvent) -> None:
        assert dialogs.card
        dialogs.card.scroll(_name(event))


def _bind_field(bindings: KeyBindings, view: View) -> None:
    active = Condition(lambda: view.field is not None)

    @bindings.add("enter", filter=active)
    def _(event: KeyPressEvent) -> None:
        field, text, view.field = view.field, view.field_buffer.text.strip(), None
        if field and (text or field.card):
            field.take(view.prompt.expand(text))

    @bindings.add("escape", "enter", filter=active)
    def _(event: KeyPressEvent) -> None:
        view.field_buffer.insert_text("\n")

    @bindings.add("escape", filter=active)
    @bindings.add("c-c", filter=active)
    def _(event: KeyPressEvent) -> None:
        view.field = None
        view.prompt.remember(view.field_buffer.text)

    @bindings.add(Keys.BracketedPaste, filter=active)
    def _(event: KeyPressEvent) -> None:
        view.field_buffer.insert_text(view.prompt.shortened(event.data))


def _name(event: KeyPressEvent) -> str:
    key = event.key_sequence[0].key
    return "enter" if key == Keys.Enter else key.value if isinstance(key, Keys) else key


def _suspend(resumed: Callable[[], object]) -> None:
    os.kill(0, signal.SIGTSTP)
    time.sleep(0.1)  # The signal goes to another thread, and this one must not take the terminal back before it acts.
    resumed()
