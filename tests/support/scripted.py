"""A model that follows a script, in this process. `server.py` serves the same scripts over HTTP.

A script is a dict from a marker to a list of steps. A run follows the steps of the first marker that is found in its
user messages, newest first, one step a request since that message. A step is a text (the answer), a `call(...)`, a list
of calls, or a function, plain or async, from the `Seen` request to any of these.
"""

import inspect
import itertools
import json
from contextlib import asynccontextmanager

import trio
from attrs import frozen

import ivralo
from ivralo.actors import events as e
from ivralo.runtime.models.messages import Assistant, Call, Reply, Request, Result, Usage, User

USAGE = Usage(100, 10)
_ids = itertools.count(1)


def call(tool, /, **arguments):
    return Call("", tool, json.dumps(arguments))


def open_instance(brief, specialist="incident-investigator", **more):
    return call("run_instance", specialist=specialist, brief=brief, **more)


@frozen
class Seen:
    request: Request
    marker: str
    step: int

    @property
    def tools(self):
        return [tool.name for tool in self.request.tools]

    @property
    def said(self):
        return "\n".join(message.text for message in self.request.messages if isinstance(message, User))

    @property
    def results(self):
        return [message.text for message in self.request.messages if isinstance(message, Result)]


def last_result(seen):
    """A step that answers with the latest result."""
    return seen.results[-1]


def all_results(seen):
    return "\n".join(seen.results)


async def hang(seen):
    await trio.sleep_forever()


def check_history(messages):
    """As a strict provider would: it starts with the user, and each call is answered at once, exactly once."""
    assert isinstance(messages[0], User)
    assert not isinstance(messages[-1], Assistant)
    waiting = []
    for message in messages:
        if isinstance(message, Result):
            waiting.remove(message.call)
        else:
            assert not waiting, f"calls without results: {waiting}"
            waiting = [one.id for one in getattr(message, "calls", ())]
    assert not waiting


def find_step(script, request):
    check_history(request.messages)
    replies = 0
    for message in reversed(request.messages):
        replies += isinstance(message, Assistant)
        for marker in script if isinstance(message, User) else ():
            if marker in message.text:
                steps = script[marker]
                return Seen(request, marker, replies), steps[min(replies, len(steps) - 1)]
    raise AssertionError(f"no script for {request.messages}")


def as_message(step, model):
    if isinstance(step, str):
        return Assistant(step, model=model)
    calls = step if isinstance(step, list) else [step]
    return Assistant("", tuple(Call(one.id or f"call_{next(_ids)}", one.name, one.arguments) for one in calls), model)


class ScriptedModel:
    """Past the end of its steps, a run repeats the last one."""

    name = "scripted:test"

    def __init__(self, script, window=None):
        self.script = script
        self.window = window
        self.seen = []
        self.streams = self.most_streams = self.connections = 0

    def requests(self, marker):
        return [seen for seen in self.seen if seen.marker == marker]

    @asynccontextmanager
    async def connect(self):
        self.connections += 1
        try:
            yield self
        finally:
            self.connections -= 1

    async def complete(self, request, on_text, on_aside=None):
        seen, step = find_step(self.script, request)
        self.seen.append(seen)
        self.streams += 1
        self.most_streams = max(self.most_streams, self.streams)
        try:
            on_text("")
            await trio.lowlevel.checkpoint()
            if callable(step):
                step = step(seen)
                step = await step if inspect.isawaitable(step) else step
            if isinstance(step, Reply):
                return step
            message = as_message(step, self.name)
            on_text(message.text)
            return Reply(message, USAGE)
        finally:
            self.streams -= 1


class Watched:
    """A session with its model and all its events."""

    def __init__(self, session, model):
        self.session, self.model, self.events = session, model, []
        self._arrived = trio.Event()

    def __getattr__(self, name):
        return getattr(self.session, name)

    def record(self, event):
        self.events.append(event)
        self._arrived.set()
        self._arrived = trio.Event()

    def all(self, kind):
        return [event for event in self.events if isinstance(event, kind)]

    def run_of(self, handle):
        return next(event.run for event in self.all(e.RunStarted) if event.handle == handle)

    def report(self, handle):
        (report,) = [event for event in self.all(e.Reported) if event.run == self.run_of(handle)]
        return report

    @property
    def asked(self):
        return [event.question for event in self.all(e.Asked)]

    async def until(self, condition):
        while not (found := condition()):
            await self._arrived.wait()
        return found


@asynccontextmanager
async def scripted_session(workspace, script, *, answers=None, **options):
    """`answers` makes it attended: a key for every dialog, or a function from a `Question` to a key, to
    `(key, reason)`, or to None, which leaves it waiting."""
    model = script if isinstance(script, ScriptedModel) else ScriptedModel(script)
    options.setdefault("attended", answers is not None)
    async with ivralo.open_session(workspace, model=model, **options) as session:
        watched = Watched(session, model)

        def listen(event):
            watched.record(event)
            if isinstance(event, e.Asked) and answers is not None:
                answer = answers(event.question) if callable(answers) else answers
                if answer:
                    session.answer(event.question.id, *([answer] if isinstance(answer, str) else answer))

        with session.listen(listen):
            yield watched
            await session.end()
