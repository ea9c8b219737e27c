"""A run's transcript, from the store: its steps in a list, and the chosen one open below."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain

from attrs import define

from ivralo.actors import events as e
from ivralo.runtime.models.messages import Call
from ivralo.runtime.text import one_line
from ivralo.ui.terminal.answer import answer_lines
from ivralo.ui.terminal.diffs import detail_lines
from ivralo.ui.terminal.lines import ACCENT, BLANK, BOLD, DIM, PLAIN, Line, Scroll, around, hints, rule
from ivralo.ui.terminal.steps import call_line
from ivralo.ui.terminal.team import Run, Team

_SYNTAXES = {"command": "bash", "code": "python"}


@define
class Entry:
    title: str
    subject: str
    text: str
    syntax: str = "text"
    status: str | None = None
    summary: str = ""
    run: str | None = None
    """The transcript that it leads to."""
    is_call: bool = False
    call: Call | None = None


class Browser:
    def __init__(self, team: Team, browse: Callable[[str], None], run: str, events: Sequence[e.Event]) -> None:
        self._browse = browse
        self._label = next((event.label for event in events if isinstance(event, e.RunStarted)), "main agent")
        self._entries = _entries(events, team.runs.get(run)) or [Entry("", "", "Nothing has happened yet.")]
        calls = [index for index, entry in enumerate(self._entries) if entry.is_call]
        self._chosen = calls[-1] if calls and run == team.main.who.run else len(self._entries) - 1
        self._body: tuple[tuple[int, int], Scroll] | None = None

    @property
    def keys(self) -> Line:
        deeper = [("Enter", "its transcript")] if self._entries[self._chosen].run else []
        return hints(("↑↓", "choose"), ("PgUp PgDn", "scroll"), *deeper, ("Esc", "back"))

    def press(self, key: str) -> None:
        if move := {"up": -1, "down": 1, "home": -len(self._entries), "end": len(self._entries)}.get(key):
            self._chosen = max(0, min(len(self._entries) - 1, self._chosen + move))
        elif key in ("enter", "right") and (run := self._entries[self._chosen].run):
            self._browse(run)
        elif self._body:
            self._body[1].move({" ": "pagedown", "b": "pageup", "j": "down", "k": "up"}.get(key, key))

    def lines(self, width: int, height: int) -> list[Line]:
        place = f" · step {self._chosen + 1} of {len(self._entries)}"
        lines = [rule(width, [(BOLD, f"Transcript of {self._label}"), (DIM, place)])]
        for index in around(self._chosen, len(self._entries), max(1, height // 3)):
            lines.append(_row(self._entries[index], index == self._chosen, width))
        if self._body is None or self._body[0] != (self._chosen, width):
            self._body = (self._chosen, width), Scroll(_body(self._entries[self._chosen], width))
        lines += [rule(width), *self._body[1].show(height - len(lines) - 1, "PgUp PgDn")]
        # A steady height keeps the list still while the user walks through it.
        return lines + [BLANK] * (min(height, 20) - len(lines))


def _row(entry: Entry, chosen: bool, width: int) -> Line:
    mark = (f"{ACCENT} {BOLD}", "› " if chosen else "  ")
    return call_line([mark], entry.title, entry.subject, entry.status, entry.summary, width)


def _body(entry: Entry, width: int) -> Iterator[Line]:
    if entry.syntax == "markdown":
        return answer_lines(entry.text, width)
    # A diff, or the transcript behind a step, already holds what the call was given.
    given = () if entry.syntax == "diff" or entry.run else _arguments(entry, width)
    return chain(given, detail_lines(entry.text, entry.syntax, width, [(PLAIN, "  ")]))


def _arguments(entry: Entry, width: int) -> Iterator[Line]:
    """The texts that a call was given and that its row has no room for."""
    arguments = entry.call.parsed_arguments() if entry.call else {}
    row = "".join(text for _, text in _row(entry, True, width))
    for name, value in arguments.items():
        if isinstance(value, str) and value not in row:
            yield [(DIM, f"  {name}")]
            yield from detail_lines(value, _SYNTAXES.get(name, "text"), width, [(PLAIN, "    ")])
            yield BLANK


def _entries(events: Sequence[e.Event], run: Run | None) -> list[Entry]:
    entries: list[Entry] = []
    running: dict[str, Entry] = {}
    requested: dict[str, Call] = {}
    calls = 0
    for event in events:
        match event:
            case e.Heard(origin=origin, text=text):
                entries.append(Entry("you" if origin == "user" else origin, text[:200], text))
            case e.Told():
                entries.append(Entry("told", f"by {event.by}: {event.text[:200]}", event.text))
            case e.Replied(message=message):
                requested, text = {call.id: call for call in message.calls}, message.text
                if thought := "\n\n".join(one.text.strip() for one in message.reasoning()).strip():
                    entries.append(Entry("reasoning", one_line(thought, 200), thought))
                if text.strip():
                    entries.append(Entry("answer", one_line(text.replace("**", ""), 200), text, "markdown"))
            case e.CallStarted():
                entry = running[event.call] = Entry(event.tool, event.subject, "It is still running.", is_call=True)
                entry.call = requested.get(event.call)
                if run and (step := run.opened.get(calls)) and step.child:
                    entry.run, entry.text = step.child.who.run, step.report.text if step.report else entry.text
                entries.append(entry)
                calls += 1
            case e.CallEnded() if event.call in running:
                entry = running.pop(event.call)
                entry.status, entry.summary = event.status, event.summary
                if not entry.run:
                    entry.run, entry.text = event.source, event.diff or event.text
                    entry.syntax = "diff" if event.diff else "text"
            case e.Reported() if not (run and run.who.kind == "main"):
                entries.append(Entry("report", event.status, event.text))
    return entries
