"""Dialogs as requests for permission."""

from attrs import Factory, define

from ivralo.actors import events as e
from ivralo.actors.session import Session
from ivralo.runtime.models.messages import Json
from ivralo.runtime.programs import repository_top
from ivralo.ui.acp.content import hunks_of, shown
from ivralo.ui.acp.updates import Updates
from ivralo.ui.acp.wire import Wire
from ivralo.ui.text import visible

_KINDS = {"n": "reject_once", **dict.fromkeys("awp", "allow_always")}
_TOOL_KINDS = {"edit": "edit", "patch": "edit", "undo": "edit", "command": "execute", "plan": "switch_mode"}


@define(eq=False)
class Permissions:
    _session: Session
    _wire: Wire
    _updates: Updates
    _open: dict[int, tuple[int, str | None]] = Factory(dict)
    """For each question: its request, and the call that was made up to carry it."""

    def __call__(self, event: e.Event) -> None:
        if isinstance(event, e.Asked):
            self._ask(event.run, event.question)
        elif isinstance(event, e.Settled) and event.question in self._open:
            request, call = self._open.pop(event.question)
            self._wire.withdraw(request)
            if call:
                status = "failed" if event.key in ("n", None) else "completed"
                self._updates.send(event.run, "tool_call_update", toolCallId=call, status=status)

    def _ask(self, run: str, question: e.Question) -> None:
        title = visible(question.title if run == self._session.id else f"{question.heading}: {question.title}")
        kind, known = _TOOL_KINDS.get(question.kind, "other"), self._updates.call_of(run, question.call)
        call = known or self._updates.start_call(run, title, kind=kind, status="pending")
        keys = _keys(question)

        def answer(result: object) -> None:
            match result:
                case {"outcome": {"outcome": "selected", "optionId": str(key)}} if key in keys:
                    self._session.answer(question.id, key)
                case _:
                    self._session.answer(question.id, "n")

        params = {
            "sessionId": self._updates.session_of(run),
            "toolCall": {"toolCallId": call, "title": title, "kind": kind, **self._details(run, question)},
            "options": [
                {"optionId": key, "name": visible(name[:1].upper() + name[1:]), "kind": _KINDS.get(key, "allow_once")}
                for key, name in keys.items()
            ],
        }
        self._open[question.id] = (
            self._wire.request("session/request_permission", params, answer),
            None if known else call,
        )

    def _details(self, run: str, question: e.Question) -> Json:
        workspace = self._session.workspace
        top = repository_top(workspace) if question.kind == "patch" else None
        hunks = list(hunks_of(question.detail, top or workspace)) if question.syntax == "diff" else []
        words = [f"Brief: {question.brief}"] * (run != self._session.id) + [f"! {one}" for one in question.warnings]
        words += [f"{one.title}\n{one.text}".strip() for one in question.passages]
        words += [f"{one.renamed_from} → " * bool(one.renamed_from) + one.path for one in question.stats]
        detail = [content for content, _ in hunks] or shown(visible(question.detail), question.syntax)
        places = {"locations": [place for _, place in hunks]} if hunks else {}
        return {"content": shown(visible("\n".join(words)), "") + detail, **places}


def _keys(question: e.Question) -> dict[str, str]:
    """The protocol has no field for a text or a choice of files."""
    keys = {key: meaning for key, meaning in question.keys.items() if key not in "rf"}
    if question.kind != "ask":
        return keys
    options = {key: meaning for key, meaning in keys.items() if key.isdigit()}
    return (options or {"y": "yes"}) | {"n": "I will answer in a message"}
