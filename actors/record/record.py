"""What a run's events add up to. A live agent and a resumed one are built by this same fold."""

from attrs import Factory, define, evolve

from ivralo.actors import events as e
from ivralo.runtime.models.messages import Call, Message, Result, Usage, User


@define
class TaskRecord:
    """What a report is made of."""

    brief: str = ""
    number: int = 0
    """Its place among the run's tasks, from 1."""
    pinned: list[User] = Factory(list)
    """The first message and every tell, which compaction keeps whole."""
    attachments: list[str] = Factory(list)
    """What ivralo showed it with the brief."""
    answer: str = ""
    calls: list[e.CallEnded] = Factory(list)
    tokens: int = 0
    cost: e.Cost = Factory(e.Cost)
    changed: dict[str, None] = Factory(dict)
    remarks: dict[str, None] = Factory(dict)
    unread: list[str] = Factory(list)
    worktree: str | None = None
    settled: e.WorktreeSettled | None = None
    landed: e.Landed | None = None
    checks: dict[str, e.Verdict] = Factory(dict)
    tests_changed: tuple[str, ...] = ()
    reached: dict[str, None] = Factory(dict)
    told: list[str] = Factory(list)
    attempts: list[e.Attempted] = Factory(list)

    def outdate_checks(self) -> None:
        self.checks = {command: evolve(verdict, stale=True) for command, verdict in self.checks.items()}


@define
class Record:
    history: list[Message] = Factory(list)
    taint: e.Taint = frozenset()
    task: TaskRecord = Factory(TaskRecord)
    notes: list[e.Noted] = Factory(list)
    """Those that it has not heard yet."""
    usage: Usage | None = None
    """Of the latest request since the last compaction."""
    measured: int = 0
    """How many messages of the history `usage` covers."""
    instructed: set[str] = Factory(set)
    """The folders whose instructions it needs no more. A compaction empties it."""
    _expanded: dict[str, str] = Factory(dict)
    _batch: tuple[Call, ...] = ()
    """The calls of the latest reply, until all have ended."""
    _ended: dict[str, e.CallEnded] = Factory(dict)

    @property
    def unanswered(self) -> list[Call]:
        return [call for call in self._batch if call.id not in self._ended]

    def awaiting_reply(self, text: str) -> int | None:
        """Where the history holds this message, if nothing but other user messages came after it."""
        for index in reversed(range(len(self.history))):
            if not isinstance(message := self.history[index], User):
                break
            if message.text in (text, self._expanded.get(text)):
                return index
        return None

    def apply(self, event: e.Event) -> None:
        task = self.task
        match event:
            case e.CallEnded():
                self._answer(event)
            case e.Replied(message=message, usage=usage):
                self.history.append(message)
                self._batch, self._ended = message.calls, {}
                self.usage, self.measured = usage, len(self.history)
                task.answer = message.text.strip() or task.answer
                task.tokens += total(usage)
            case e.RequestEnded():
                task.cost += event.cost
            case e.Heard(text=text, origin=origin):
                self.history.append(heard := User(text, event.images, note=origin == "note"))
                if origin == "brief":
                    task.attachments = [f"{one.name}\n{text[one.start : one.end]}" for one in event.attachments]
                if event.posted:
                    del self.notes[:1]
                if origin != "note":
                    task.pinned.append(heard)
            case e.Retracted(text=text) if (index := self.awaiting_reply(text)) is not None:
                gone = self.history.pop(index)
                task.pinned = [pinned for pinned in task.pinned if pinned != gone]
            case e.Expanded() if (index := self.awaiting_reply(event.typed)) is not None:
                typed = self.history[index]
                self.history[index] = whole = User(event.text, (*getattr(typed, "images", ()), *event.images))
                task.pinned = [whole if pinned is typed else pinned for pinned in task.pinned]
                task.attachments += [f"{one.name}\n{event.text[one.start : one.end]}" for one in event.attachments]
                self._expanded = {event.typed: event.text}
            case e.TaskStarted():
                # A tell may overtake the assignment that it follows in the mailbox.
                self.task = TaskRecord(event.brief, task.number + 1, unread=task.unread)
            case e.Reported():
                task.unread = []
            case e.Noted():
                self.notes.append(event)
                self.instructed.update(one.name for one in event.attachments if one.kind == "instructions")
            case e.Told():
                task.unread.append(event.text)
                task.told += [event.text] * (event.origin == "user")
            case e.CallStarted(effect=e.Effect.EDIT | e.Effect.RUN):
                task.outdate_checks()
            case e.Checked():
                task.checks[event.verdict.command] = event.verdict
            case e.Submitted():
                task.tests_changed = event.tests
            case e.Landed():
                task.landed = event
            case e.Reached():
                task.reached[event.host] = None
            case e.Attempted():
                task.attempts.append(event)
            case e.Delivered():
                del task.unread[: event.tells]
            case e.Tainted():
                self.taint |= {event.source}
            case e.FilesChanged():
                task.changed.update(dict.fromkeys(event.paths))
                if event.paths:
                    task.outdate_checks()
            case e.Remarked():
                task.remarks[event.text] = None
            case e.WorktreeCut():
                task.worktree = event.path
            case e.WorktreeSettled():
                task.settled = event
            case e.Compacted():
                self.history, self.usage, self.measured = list(event.history), None, 0
                self.instructed = set()
                task.tokens += total(event.usage)

    def _answer(self, ended: e.CallEnded) -> None:
        # Results are taken together and in the order of the calls, so the history is valid whenever it is read.
        self._ended[ended.call] = ended
        if len(self._ended) == len(self._batch):
            calls = [self._ended[call.id] for call in self._batch]
            self.task.calls += calls
            self.history += [
                Result(call.call, call.text, call.status != "ok", call.images, call.status == "refused")
                for call in calls
            ]
            self._batch, self._ended = (), {}


def total(usage: Usage | None) -> int:
    return usage.total if usage else 0
