"""A session's events as the protocol's updates."""

import os
from collections import deque
from collections.abc import Sequence

from attrs import Factory, define

from ivralo.actors import events as e
from ivralo.actors.agent.prompt import ASSUMED_WINDOW
from ivralo.actors.record.record import total
from ivralo.actors.record.report import call_line, check_lines
from ivralo.actors.session import Session
from ivralo.runtime.models.messages import Json
from ivralo.runtime.text import one_line
from ivralo.ui.acp.content import hunks_of, image_block, shown, text_block
from ivralo.ui.acp.wire import Wire

PRINT_SECONDS = 0.25
PRINTED_CHARS = 4000
PROGRESS_LINES = 8
KINDS = {
    "read": "read",
    "search": "fetch",
    "fetch": "fetch",
    "open": "think",
    "edit": "edit",
    "run": "execute",
    "git": "execute",
}
STOP_REASONS = {"done": "end_turn", "limit": "max_turn_requests", "stopped": "cancelled", "failed": "error"}


@define
class _Run:
    who: e.RunStarted
    calls: dict[str, str] = Factory(dict)
    """The protocol's id for each running call. A model's own are unique only within a reply."""
    streamed: bool = False
    printed: tuple[str, float] = ("", 0)
    shown_as: str = ""
    """The call that stands for its task, for a client without sub-agents."""
    progress: deque[str] = Factory(lambda: deque(maxlen=PROGRESS_LINES))


@define(eq=False)
class Updates:
    _session: Session
    _wire: Wire
    _has_subagents: bool
    _has_notices: bool
    _cost: e.Cost = Factory(e.Cost)
    _runs: dict[str, _Run] = Factory(dict)
    _taken: set[str] = Factory(set)
    """Running calls that stand for an instance, and so end with its report."""
    _replaying: bool = False

    def send(self, run: str, kind: str, /, **fields: object) -> None:
        self._wire.notify(
            "session/update", {"sessionId": self.session_of(run), "update": {"sessionUpdate": kind, **fields}}
        )

    def say(self, text: str) -> None:
        self.send(self._session.id, "agent_message_chunk", content=text_block(text))

    def session_of(self, run: str) -> str:
        return run if self._has_subagents and run in self._runs else self._session.id

    def call_of(self, run: str, call: str | None) -> str | None:
        """None if the client has not been shown it."""
        return self._runs[run].calls.get(call or "") if run in self._runs else None

    def start_call(self, run: str, title: str, /, **fields: object) -> str:
        self.send(run, "tool_call", toolCallId=(id := f"call-{os.urandom(6).hex()}"), title=title, **fields)
        return id

    def replay(self, events: Sequence[e.Event]) -> None:
        self._cost, self._replaying = self._session.cost(), True
        for event in events:
            self(event)
        self._replaying = False

    def __call__(self, event: e.Event) -> None:
        if isinstance(event, e.Notice) or (isinstance(event, e.Remarked) and event.run == self._session.id):
            self._notice(event.text)
        elif isinstance(event, e.RequestEnded):
            self._cost += e.Cost() if self._replaying else event.cost
            if not self._replaying:
                self._send_usage(total(event.usage) if event.run == self._session.id else 0)
        elif run := self._run(event):
            if run.who.parent:
                (self._as_subagent if self._has_subagents else self._as_call)(run, event)
            if self._has_subagents or not run.who.parent:
                self._conversation(run, event)

    def _run(self, event: e.Event) -> _Run | None:
        if event.run not in self._runs and (agent := self._session.world.agents.get(event.run)):
            # A member of a resumed session comes unannounced.
            for who in (one.who for one in reversed(list(agent.lineage())) if one.run not in self._runs):
                self._runs[who.run] = _Run(who)
                if who.parent and self._has_subagents:
                    self.send(
                        who.parent, "subagent_update", sessionId=who.run, title=who.label, capabilities={"cancel": {}}
                    )
        return self._runs.get(event.run)

    def _conversation(self, run: _Run, event: e.Event) -> None:
        match event:
            case e.Heard(origin="user" | "brief" | "tell") if self._replaying or run.who.parent:
                for block in text_block(event.text), *map(image_block, event.images):
                    self.send(event.run, "user_message_chunk", content=block)
            case e.Streamed() | e.Reasoned():
                run.streamed |= isinstance(event, e.Streamed)
                kind = "agent_message_chunk" if isinstance(event, e.Streamed) else "agent_thought_chunk"
                self.send(event.run, kind, content=text_block(event.text))
            case e.Replied():
                if event.message.text and not run.streamed:
                    self.send(event.run, "agent_message_chunk", content=text_block(event.message.text))
                run.streamed = False
            case e.Retrying() if run.streamed:
                run.streamed = False
                self.send(event.run, "agent_message_chunk", content=text_block("\n\n> That reply broke off.\n\n"))
            case e.CallStarted():
                places = [{"path": str(self._session.workspace / path)} for path in event.paths]
                title, kind = f"{event.tool} {event.subject}".rstrip(), KINDS.get(event.effect, "other")
                fields = {"kind": kind, "status": "in_progress", "rawInput": event.arguments, "locations": places}
                run.calls[event.call], run.printed = self.start_call(event.run, title, **fields), ("", 0)
            case e.Printed() if run.calls:
                text, due = (run.printed[0] + event.text)[-PRINTED_CHARS:], run.printed[1]
                run.printed = text, due if event.time < due else event.time + PRINT_SECONDS
                if event.time >= due:
                    self.send(
                        event.run,
                        "tool_call_update",
                        toolCallId=next(reversed(run.calls.values())),
                        content=shown(text, ""),
                    )
            case e.CallEnded() if id := run.calls.pop(event.call, None):
                self._end_call(id, event)
            case e.Checked():
                status = "completed" if event.verdict.passed else "failed"
                title, *lines = (line for line, _ in check_lines([event.verdict]))
                content = shown("\n".join([*lines, event.output]), "")
                self.start_call(event.run, title, kind="execute", status=status, content=content)
            case e.Planning() if not self._replaying:
                self.send(event.run, "current_mode_update", currentModeId="plan" if event.on else "default")

    def _end_call(self, id: str, event: e.CallEnded) -> None:
        if id in self._taken:
            return self._taken.remove(id)
        hunks = list(hunks_of(event.diff, self._session.workspace))
        images = [{"type": "content", "content": image_block(image)} for image in event.images]
        fields: Json = {"content": [content for content, _ in hunks] or shown(event.text, "") + images}
        fields |= {"locations": [place for _, place in hunks]} if hunks else {}
        self.send(
            event.run,
            "tool_call_update",
            toolCallId=id,
            status="completed" if event.status == "ok" else "failed",
            **fields,
        )

    def _as_subagent(self, run: _Run, event: e.Event) -> None:
        fields: Json = {}
        match event:
            case e.TaskStarted():
                fields = {"description": one_line(event.brief, 300), "state": {"state": "running"}}
            case e.Asked() | e.Settled():
                fields = {"state": {"state": "requires_action" if isinstance(event, e.Asked) else "running"}}
            case e.Reported():
                fields = {"state": {"state": "idle", "stopReason": STOP_REASONS[event.status]}}
        if fields and run.who.parent:
            self.send(run.who.parent, "subagent_update", sessionId=event.run, **fields)

    def _as_call(self, run: _Run, event: e.Event) -> None:
        fields: Json = {}
        match event:
            case e.TaskStarted():
                fields = {"title": f"{run.who.label}: {one_line(event.brief)}"}
                opening = self.call_of(run.who.parent or "", event.call)
                self._taken.update(filter(None, [opening]))
                run.shown_as = opening or self.start_call(
                    event.run, fields["title"], kind="think", status="in_progress"
                )
            case e.CallEnded():
                run.progress.append(call_line(event))
                fields = {"content": shown("\n".join(run.progress), "")}
            case e.Reported():
                fields = {
                    "status": "completed" if event.status == "done" else "failed",
                    "content": shown(event.text, ""),
                }
        if fields and run.shown_as:
            self.send(event.run, "tool_call_update", toolCallId=run.shown_as, **fields)
        if isinstance(event, e.Reported):
            self._runs.pop(event.run)

    def _notice(self, text: str) -> None:
        if self._has_notices:
            self.send(self._session.id, "notice", severity="warning", title=text)
        else:
            self.say("\n\n> " + text.replace("\n", "\n> ") + "\n\n")

    def _send_usage(self, used: int) -> None:
        session, cost = self._session, {"amount": self._cost.dollars, "currency": "USD"}
        used, size = used or total(session.main.record.usage), session.main.window or ASSUMED_WINDOW
        self.send(
            session.id,
            "usage_update",
            used=used,
            size=size,
            **{"cost": cost} if self._cost.dollars or not self._cost.unknown else {},
        )
