"""The live region at the foot of the screen: what stands above the prompt and below it."""

import time

from attrs import frozen

from ivralo.actors.events import Cost
from ivralo.runtime.text import count
from ivralo.ui.terminal.activity import work_lines
from ivralo.ui.terminal.browser import Browser
from ivralo.ui.terminal.card import FilePicker
from ivralo.ui.terminal.lines import (
    ACCENT,
    BLANK,
    BOLD,
    DIM,
    PLAIN,
    WARN,
    Line,
    around,
    fit,
    hints,
    pad,
    rule,
    spread,
    width_of,
)
from ivralo.ui.terminal.view import View

SUGGESTED = 10


@frozen
class Frame:
    above: list[Line]
    below: list[Line]


def compose(view: View, width: int, height: int) -> Frame:
    """`height` is what the prompt leaves. What matters most takes its room first."""
    below = [rule(width), *_foot(view, width, height)]
    above = _prompt_rule(view, width)
    layer = view.layers[-1] if view.layers else None

    def room() -> int:
        return height - len(above) - len(below)

    if isinstance(layer, Browser | FilePicker):
        view.dialogs.hide()
        above = layer.lines(width, room())
    else:
        # The work in progress keeps some rows beside a long question, if the screen is large.
        spare = min(6, room() // 3) if layer else max(0, min(10, room() - 22))
        if view.dialogs.card and not layer:
            above = view.status.unread_lines(width)[-1:] + above
        above = view.dialogs.lines(width, room() - spare, keys=view.field is None) + above
        if layer:
            above = layer.lines(width, room()) + above
        elif not view.dialogs.card:
            above = view.status.lines(view.team, width)[-max(1, room()) :] + above
        if not layer and room() > 2 and (work := work_lines(view.team, width, min(room() - 2, max(12, height // 2)))):
            above = [*work, BLANK, *above]
    preview = view.transcript.preview() if room() > 2 else []
    if preview:
        above = [*preview[2 - room() :], BLANK, *above]
    if room() > 0 and not (preview and view.transcript.in_answer):
        above = [BLANK, *above]
    above = above[max(0, -room()) :]
    return Frame([fit(line, width) for line in above], [fit(line, width) for line in below])


def placeholder(view: View) -> str:
    if view.dialogs.card:
        return "Tab to type a message instead" if view.dialogs.listening else ""
    return "Type to steer" if view.team.main.working else "" if view.status.job else "Ask for something, or type /"


def _prompt_rule(view: View, width: int) -> list[Line]:
    if view.field:
        return [rule(width, [(BOLD, view.field.label)])]
    if view.layers:
        return []
    if view.brief:
        return [rule(width, [(BOLD, f"Read and edit this brief: Enter {view.brief.does}")], ACCENT)]
    return [rule(width, [(PLAIN, "your own command")] if view.prompt.buffer.text.startswith("!") else BLANK)]


def _foot(view: View, width: int, height: int) -> list[Line]:
    if time.monotonic() < view.flashed[1]:
        return [[(WARN, f"  {view.flashed[0]}")]]
    if view.field:
        return [[(PLAIN, "  "), *hints(("Enter", "sends"), ("Esc", "goes back"))]]
    if view.layers:
        hidden = len(view.dialogs.cards) if isinstance(view.layers[-1], Browser) else 0
        waiting = [(f"{WARN} {BOLD}", f"{count(hidden, 'question')} waiting"), (DIM, " · ")] if hidden else []
        return [[(PLAIN, "  "), *waiting, *view.layers[-1].keys]]
    if view.brief:
        return [[(PLAIN, "  "), *hints(("Enter", view.brief.does), ("Ctrl+J", "new line"), ("Esc", "cancels"))]]
    if found := view.prompt.suggestions:
        size, chosen = max(len(one.text) for one in found) + 2, (view.prompt.chosen or 0) % len(found)
        return [
            [
                *pad([(f"{ACCENT} {BOLD}" if index == chosen else PLAIN, f"  {found[index].text}")], size + 2),
                (DIM, found[index].about),
            ]
            for index in around(chosen, len(found), max(1, min(SUGGESTED, height // 2)))
        ]
    return [spread(_figures(view, width), _keys(view), width)]


def _figures(view: View, width: int) -> Line:
    used, size = view.window
    window = f"{used / size:.0%} of window" if size else f"{used:,} in window"
    parts = [view.model, window, count(view.team.tokens, "token")] if view.model else []
    if view.team.cost != Cost():
        parts.insert(1, str(view.team.cost))
    marks = [(DIM, " · "), (WARN, "read the web")] if "web" in view.team.main.taint else []
    marks += [(DIM, " · "), (ACCENT, "plan mode")] * view.planning
    while parts[2:] and len("  " + " · ".join(parts)) + width_of(marks) > width:
        parts.pop()
    return [(DIM, "  " + " · ".join(parts)), *marks]


def _keys(view: View) -> Line:
    if view.dialogs.card and view.prompt.buffer.text and not view.dialogs.listening:
        return [(f"{WARN} {BOLD}", "Tab"), (WARN, " to answer")]
    return hints(("Ctrl+T", "team"), ("Ctrl+O", "steps"))
