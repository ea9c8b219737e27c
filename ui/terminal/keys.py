"""Who gets each key: a field, then a question that is listening, then a layer, then the prompt."""

import os
import signal
import time
from collections.abc import Callable

from prompt_toolkit.application import run_in_terminal
from prompt_toolkit.filters import Condition, FilterOrBool, is_searching
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.keys import Keys

from ivralo.ui.terminal.browser import Browser
from ivralo.ui.terminal.completion import COMMANDS
from ivralo.ui.terminal.dialog import OWN, READING
from ivralo.ui.terminal.panel import Panel
from ivralo.ui.terminal.view import View

AGAIN = "Press Ctrl+C again to leave"
_SCROLLING = ("up", "down", "pageup", "pagedown")
_Handler = Callable[[KeyPressEvent], None]


def key_bindings(view: View, resumed: Callable[[], None]) -> KeyBindings:
    """Of the bindings that fit a key, the last one counts, and a named key beats `Any`."""
    bindings = KeyBindings()
    for bind in (_bind_prompt, _bind_layers, _bind_question, _bind_field):
        bind(bindings, view)

    @bindings.add("c-z", eager=True)
    def _(event: KeyPressEvent) -> None:
        run_in_terminal(lambda: _suspend(resumed))

    return bindings


def _bind_prompt(bindings: KeyBindings, view: View) -> None:
    prompt, buffer = view.prompt, view.prompt.buffer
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
        elif prompt.unfinished and not (len(found) == 1 and found[0].text in COMMANDS):
            prompt.complete()
        elif not (view.before_handoff is not None and view.dialogs.just_answered):
            if prompt.unfinished:
                prompt.complete()
            view.submit()
            view.dialogs.typed(READING)

    @on("escape", "enter")
    @on("c-j")
    def _(event: KeyPressEvent) -> None:
        buffer.insert_text("\n")

    @on("escape")
    def _(event: KeyPressEvent) -> None:
        if prompt.suggestions:
            prompt.dismiss()
        elif view.before_handoff is not None:
            view.end_brief()
        else:
            view.interrupt()

    @on("c-c")
    def _(event: KeyPressEvent) -> None:
        if view.before_handoff is not None:
            view.end_brief()
        elif buffer.text:
            prompt.take()
        elif view.status.job:
            view.interrupt()
        elif view.flashed[0] == AGAIN and time.monotonic() < view.flashed[1]:
            view.driver(lambda driver: driver.quit())
        else:
            view.flash(AGAIN)

    @on("c-d", when=active & Condition(lambda: not buffer.text))
    def _(event: KeyPressEvent) -> None:
        view.driver(lambda driver: driver.quit())

    @on("tab")
    def _(event: KeyPressEvent) -> None:
        if view.dialogs.card and not prompt.suggestions:
            view.dialogs.toggle()
        else:
            prompt.complete()

    @on("@")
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
        elif key in ("escape", "q", "left", "c-c") and view.dialogs.card and view.dialogs.card.question.id == OWN:
            view.dialogs.withdraw(OWN)
        elif key in ("escape", "q", "c-c") or (key in ("left", "c-o") and isinstance(top, Browser)):
            view.layers.pop()
        elif key == "c-t":
            view.layers[:] = [] if any(isinstance(layer, Panel) for layer in view.layers) else [Panel(view)]
        else:
            top.press("enter" if key == "c-o" and isinstance(top, Panel) else key)


def _bind_question(bindings: KeyBindings, view: View) -> None:
    dialogs = view.dialogs

    def offered(key: str) -> Condition:
        def check() -> bool:
            ours = dialogs.listening or (dialogs.just_answered and not view.prompt.buffer.text)
            ours = ours and not dialogs.pressed
            return ours and not view.field and dialogs.card is not None and key in dialogs.card.question.keys

        return Condition(check)

    def answer(event: KeyPressEvent) -> None:
        key, card = event.data, dialogs.card
        if card is None or not dialogs.listening:
            dialogs.hold()
        elif key == "n":
            label = "No. Give the agent a reason, or just press Enter"
            view.ask_text(label, lambda reason: dialogs.answer(card, key, reason), card=card)
        else:
            dialogs.press(key)
            dialogs.settle(now=key == "k")

    @bindings.add(Keys.Any, filter=Condition(lambda: bool(dialogs.pressed)), eager=True)
    def _(event: KeyPressEvent) -> None:
        key = _name(event)
        if len(key) == 1 and key != dialogs.pressed and not dialogs.is_due and not view.layers:
            word, dialogs.pressed = dialogs.pressed + key, ""
            view.prompt.buffer.insert_text(word)
            return
        repeated = key in (dialogs.pressed, "enter")
        dialogs.settle(now=True)
        if not repeated:
            event.key_processor.feed(event.key_sequence[0], first=True)

    for key in "ynawsk":
        bindings.add(key, filter=offered(key), eager=True)(answer)
    listening = Condition(lambda: dialogs.listening and not view.field)
    for key in _SCROLLING:
        # Beside the panel, the arrows are the panel's.
        free = Condition(lambda key=key: not view.layers or key.startswith("page"))  # type: ignore[misc]
        bindings.add(key, filter=listening & free, eager=True)(lambda event: dialogs.scroll(_name(event)))


def _bind_field(bindings: KeyBindings, view: View) -> None:
    active = Condition(lambda: view.field is not None)
    view.field_buffer.on_text_changed += lambda _: view.dialogs.typed(READING)

    @bindings.add("enter", filter=active)
    def _(event: KeyPressEvent) -> None:
        field, text, view.field = view.field, view.field_buffer.text.strip(), None
        if field and (text or field.card):
            field.take(view.prompt.expand(text))

    @bindings.add("escape", filter=active)
    @bindings.add("c-c", filter=active)
    def _(event: KeyPressEvent) -> None:
        view.field = None

    @bindings.add(Keys.BracketedPaste, filter=active)
    def _(event: KeyPressEvent) -> None:
        view.field_buffer.insert_text(view.prompt.shortened(event.data))


def _name(event: KeyPressEvent) -> str:
    key = event.key_sequence[0].key
    return "enter" if key == Keys.Enter else key.value if isinstance(key, Keys) else key


def _suspend(resumed: Callable[[], None]) -> None:
    os.kill(0, signal.SIGTSTP)
    time.sleep(0.1)  # The signal goes to another thread, and this one must not take the terminal back before it acts.
    resumed()
