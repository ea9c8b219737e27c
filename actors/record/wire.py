"""Events and other records as JSON, for the store and for programs."""

import json
from typing import Any, TypeVar

import cattrs

from ivralo.actors import events
from ivralo.actors.events import VERSION, Event
from ivralo.runtime.models import serialization
from ivralo.runtime.models.messages import Json

T = TypeVar("T")

_converter = cattrs.Converter(unstruct_collection_overrides={frozenset: sorted}, detailed_validation=False)
serialization.configure(_converter)


def stored_kind(kind: type[Event]) -> str:
    """Its name in the store: `CallEnded` for the wire name `call_ended`."""
    return kind.wire_name.title().replace("_", "")


KINDS: dict[str, type[Event]] = {
    stored_kind(kind): kind for kind in vars(events).values() if isinstance(kind, type) and hasattr(kind, "wire_name")
}


def to_json(value: object) -> Any:
    return _converter.unstructure(value)


def from_json(data: object, kind: type[T]) -> T:
    """Keys that it does not know are ignored."""
    return _converter.structure(data, kind)


def event_json(event: Event) -> Json:
    return {"type": event.wire_name, "version": VERSION, **to_json(event)}


def dump(value: object) -> str:
    """What `Archive` loads. It is ASCII, so any text can be stored."""
    return json.dumps(event_json(value) if isinstance(value, Event) else to_json(value))


def result_json(ended: events.TurnEnded) -> Json:
    """How an unattended turn went."""
    summary = ended.summary
    instances = sorted((*summary.ended, *summary.open), key=lambda instance: instance.handle)
    checked = {"check": summary.check, "proof": summary.proof, "tests_changed": summary.tests_changed}
    checked |= {"caveats": summary.caveats} if summary.caveats else {}
    return {
        "type": "result",
        "answer": ended.answer,
        "session": ended.run,
        "status": ended.status,
        "reason": ended.reason,
        "tokens": summary.tokens,
        "cost": summary.cost.total,
        "instances": [{"handle": one.handle, "specialist": one.specialist, "status": one.status} for one in instances],
        "changed": summary.changed,
        "refused": summary.refused,
        **({"kept": summary.kept} if summary.kept else {}),
        **(checked if summary.check else {}),
    }
