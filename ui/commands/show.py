"""`ivralo show`: one run, whole."""

import json
from collections.abc import Iterable, Iterator

import click

from ivralo.actors import events as e
from ivralo.actors.record.report import call_line, check_lines
from ivralo.actors.record.wire import event_json
from ivralo.runtime.models.messages import Call
from ivralo.ui.listing import open_archive
from ivralo.ui.text import visible

_HEARD = {"user": "User", "brief": "Brief", "tell": "Tell", "note": "Note"}
_RULE_SOURCES = {
    "a": "an earlier key a",
    "p": "a rule saved for the project",
    "w": "an earlier key w",
    "changeset": "the open changeset",
    "hook": "a hook",
}


@click.command("show")
@click.argument("id")
@click.option("--json", "as_json", is_flag=True, help="Print its events as JSON.")
def command(id: str, as_json: bool) -> None:
    """Print a session or any other run: brief, tells, calls and results."""
    with open_archive() as archive:
        run, session = archive.find_run(id)
        events: list[e.Event] = archive.events(run)
        opened = [
            who for one in archive.runs(session) for who in archive.events(one, e.RunStarted) if who.parent == run
        ]
    if as_json:
        listed = [event_json(event) for event in events]
        print(json.dumps({"run": run, "session": session, "opened": [who.run for who in opened], "events": listed}))
        return
    for line in (*_lines(events), *(f"Opened: {who.label} · run {who.run}" for who in opened)):
        print(visible(line))


def _lines(events: Iterable[e.Event]) -> Iterator[str]:
    waiting: dict[str, Call] = {}
    approvals: dict[str, e.Approved] = {}
    unread: list[e.Noted] = []
    for event in events:
        match event:
            case e.RunStarted():
                yield f"{event.label} · run {event.run}" + (f" · opened by run {event.parent}" if event.parent else "")
                yield f"Grants: {', '.join(event.grants) or 'none'}"
            case e.Noted():
                unread.append(event)
            case e.Heard():
                del unread[: event.posted]
                yield from _block(_HEARD[event.origin], event.text)
            case e.Retracted():
                yield from _block("Taken back unanswered", event.text)
            case e.Told():
                yield from _block(f"Posted by {event.by}", event.text)
            case e.Replied():
                waiting = {call.id: call for call in event.message.calls}
                yield from _block("Said", event.message.text)
            case e.Approved(call=str(call_id)):
                approvals[call_id] = event
            case e.Approved():
                yield f"\n{event.title}\n  {_approval(event)}"
            case e.CallEnded():
                yield f"\nCall: {call_line(event)}"
                if approved := approvals.pop(event.call, None):
                    yield f"  {_approval(approved)}"
                yield from _indented(call.arguments if (call := waiting.pop(event.call, None)) else "", "  ")
                yield from _indented(event.text, "  │ ")
            case e.Checked():
                yield from ("", *(line for line, _ in check_lines([event.verdict])), *_indented(event.output, "  │ "))
            case e.Compacted():
                yield "\nIts history was compacted here."
            case e.Reported():
                yield from _block("Report", event.text)
            case e.Closed():
                yield f"\nHandle: {event.fate}"
    for call in waiting.values():
        yield from _block(f"Call without a result: {call.name}", call.arguments or "{}")
        if approved := approvals.get(call.id):
            yield f"  {_approval(approved)}"
    for note in unread:
        yield from _block("Note, not read yet", note.text)


def _approval(approved: e.Approved) -> str:
    if approved.key:
        return f"approved by the user, with the key {approved.key}"
    rules = (f"{rule.allows} from {_RULE_SOURCES.get(rule.source, rule.source)}" for rule in approved.rules)
    return f"approved by the rule {' and '.join(rules)}"


def _block(title: str, text: str) -> list[str]:
    return [f"\n{title}:", *_indented(text, "  ")] if text.strip() else []


def _indented(text: str, margin: str) -> list[str]:
    return [margin + line for line in visible(text).rstrip("\n").split("\n")] if text else []
