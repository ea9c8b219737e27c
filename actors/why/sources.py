"""What a session was shown by the world, kept apart from what its agents wrote themselves."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Literal

from attrs import Factory, define, frozen

from ivralo.actors import events as e
from ivralo.actors.record.archive import Archive
from ivralo.actors.record.report import call_line, without_own_lines
from ivralo.actors.record.wire import stored_kind
from ivralo.actors.tools.base import Tool
from ivralo.actors.tools.catalog import built_in_tools
from ivralo.actors.why.claims import Term
from ivralo.runtime.models.messages import Json
from ivralo.runtime.store.search import search_events
from ivralo.runtime.text import one_line

_ROUNDS = ((60_000, 0.0), (200_000, 0.0), (3_000_000, 0.5))
"""How many characters of the likeliest results are read line by line, and what share of the terms those must hold."""

_KINDS = [stored_kind(e.CallEnded), stored_kind(e.Heard)]
_PLACES = ("path", "source", "url", "repo", "number", "ref")
_TEST_RUNNER = re.compile(r"\b(pytest|unittest|tox|nox|jest|vitest|mocha|rspec|phpunit|ctest|nextest)\b")
_SHOWS_A_FILE = re.compile(r"\b(cat|head|tail|sed|grep|rg)\b")
CODE_FILE = r"\.(py|[cm]?[jt]sx?|go|rs|rb|java|kt|swift|php|cs|c|h|cc|cpp|sh)\b"


@frozen(eq=False)
class Source:
    number: int
    run: str
    call: str
    """As a report lists it."""
    place: str
    """Where it was read, which its lines need not repeat."""
    text: str
    kind: Literal["code", "output", "text"]
    """`output` is a command's."""


@frozen
class Written:
    """A line that an agent put in a call. It may come back in the result, or in a file or page that is read later."""

    text: str
    when: int
    only_in: str | None
    until: float

    def can_reach(self, source: Source) -> bool:
        return self.when < source.number < self.until and self.only_in in (None, source.run)


@define
class Run:
    who: e.RunStarted
    replies: list[tuple[int, e.Replied]] = Factory(list)
    briefs: list[tuple[int, str]] = Factory(list)
    """Its briefs and tells; for the main agent, what the user typed."""


def load_runs(archive: Archive, session: str) -> dict[str, Run]:
    runs: dict[str, Run] = {}
    for name in archive.runs(session):
        for number, event in archive.numbered(name, e.RunStarted, e.TaskStarted, e.Told, e.Replied):
            match event:
                case e.RunStarted():
                    runs[name] = Run(event)
                case e.Replied():
                    runs[name].replies.append((number, event))
                case e.TaskStarted(brief=text) | e.Told(text=text):
                    runs[name].briefs.append((number, text))
    return runs


def find_sources(archive: Archive, session: str, runs: dict[str, Run], terms: Sequence[Term]) -> Iterator[list[Source]]:
    """In rounds, so that the reader can stop as soon as it has what it needs."""

    def sources(number: int) -> list[Source]:
        event = archive.event(number)
        return list(_sources(number, event, runs[event.run])) if event and event.run in runs else []

    def text_of(number: int) -> str:
        return "\n".join(f"{source.place}\n{source.text}" for source in sources(number))

    found = search_events(archive.store, session, _KINDS, text_of, [term.query for term in terms])
    common = Counter(term for held in found.values() for term in held)
    rarity = {term: math.log(1 + len(found) / count) for term, count in common.items()}
    waiting = sorted(found, key=lambda number: (sum(rarity[term] for term in found[number]), number))
    chosen: list[Source] = []
    size = 0
    for max_chars, share in _ROUNDS:
        before, waiting = len(chosen), [number for number in waiting if len(found[number]) >= share * len(terms)]
        while waiting and size < max_chars:
            chosen += (more := sources(waiting.pop()))
            size += 100 + sum(len(source.text) for source in more)
        if len(chosen) > before:
            yield chosen[before:]


def own_words(runs: dict[str, Run]) -> Iterator[Written]:
    for name, run in runs.items():
        ends = [*(number for number, _ in run.replies[1:]), math.inf]
        for (number, reply), following in zip(run.replies, ends, strict=False):
            for call in reply.message.calls:
                if (evidence := _tool(call.name).evidence) not in ("none", "view"):
                    reach = (name, following) if evidence == "query" else (None, math.inf)
                    yield from (Written(line, number, *reach) for line in _written(call.parsed_arguments()))


def _written(arguments: Json) -> set[str]:
    # An edit's `old` had to be in the file already.
    found = str(arguments.get("old", "")).splitlines()
    texts = [text for key, value in arguments.items() if key != "path" for text in _texts(value)]
    return {line for text in texts for line in re.split(r"\n|\\n", text)}.difference(found)


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)


def _sources(number: int, event: e.Event, run: Run) -> Iterator[Source]:
    if isinstance(event, e.Heard | e.Expanded):
        for one in event.attachments:
            text = event.text[one.start : one.end]
            if one.kind == "file":
                yield Source(number, event.run, f"{one.name}, given with the brief", one.name, text, _kind_of(one.name))
            elif one.kind == "command":
                yield _output(number, event.run, f"!{one_line(one.name)}, run by the user", one.name, text)
    elif isinstance(event, e.CallEnded) and _is_evidence(event):
        calls = next((reply.message.calls for at, reply in reversed(run.replies) if at < number), ())
        arguments = next((call.parsed_arguments() for call in calls if call.id == event.call), {})
        if (tool := _tool(event.tool)).evidence == "output":
            yield _output(number, event.run, call_line(event), str(arguments.get("command", "")), event.text)
        else:
            place = " ".join([tool.shows, *(str(arguments[key]) for key in _PLACES if arguments.get(key))])
            yield Source(number, event.run, call_line(event), place, without_own_lines(event), _kind_of(place))


def _tool(name: str) -> type[Tool]:
    """An MCP server's tool has the default traits."""
    return built_in_tools().get(name, Tool)


def _is_evidence(call: e.CallEnded) -> bool:
    if (evidence := _tool(call.tool).evidence) == "none" or call.source:
        return False
    # A command that fails has still run. Any other error is only ivralo's word on the arguments.
    return call.status == "ok" or (call.status == "error" and evidence == "output")


def _output(number: int, run: str, call: str, command: str, text: str) -> Source:
    # Its place is the programs and what they ran on, but no text that the agent was free to make up.
    programs = re.split(r"""["'#;|\n]|\b(?:echo|printf)\b""", command)[0].split("&&")
    place = " ".join(word for program in programs for word in program.split()[:5])
    if _SHOWS_A_FILE.search(place):
        return Source(number, run, call, place, text, _kind_of(place))
    return Source(number, run, call, _TEST_RUNNER.sub(r"\1 test", place), text, "output")


def _kind_of(place: str) -> Literal["code", "text"]:
    return "code" if re.search(CODE_FILE, place) else "text"
