"""What a hook's exit code and output mean. All here is pure."""

import json
import re
from itertools import islice
from typing import Literal

from attrs import evolve, frozen

from ivralo.actors.extensions.hooks.files import GUARD, Hook
from ivralo.runtime.models.history import portable
from ivralo.runtime.models.messages import Json
from ivralo.runtime.text import clip, encodable, one_line

LONGEST = 10_000
Decision = Literal["allow", "ask", "deny"]
_DECISIONS: dict[str, Decision | None] = {
    "allow": "allow",
    "approve": "allow",
    "ask": "ask",
    "deny": "deny",
    "block": "deny",
    **dict.fromkeys(("", "defer", "continue", "undefined")),
}
_NOT_LOADED = re.compile(
    r"Cannot find module|Module not found|No module named|^SyntaxError|\(LoadError\)", re.MULTILINE
)
"""Interpreters end as for any crash when they cannot load a script."""


@frozen
class Reply:
    hook: Hook
    decision: Decision | None = None
    reason: str = ""
    context: str = ""
    """For the model."""
    message: str = ""
    """For the user."""
    changed_input: Json | None = None
    halts: bool = False
    """The agent is to stop altogether."""
    fault: str = ""


def failed(hook: Hook, fault: str) -> Reply:
    """For one that could not be read or started, or did not finish. A guard then refuses."""
    return Reply(hook, "deny" if hook.moment == GUARD else None, f"{fault}. Only the user can mend that", fault=fault)


def read_reply(hook: Hook, code: int, output: str, errors: str) -> Reply:
    said = f": {one_line(errors.strip()[-300:], 300)}" if errors.strip() else ""
    if code in (126, 127) or (code == 1 and _NOT_LOADED.search(errors)):
        return failed(hook, f"it could not be started{said}")
    if code == 2:
        return Reply(hook, "deny", _text(errors) or _reply_in(hook, output).reason)
    if code:
        return Reply(hook, fault=f"it ended with exit code {code}{said}")
    return _reply_in(hook, output)


def _reply_in(hook: Hook, output: str) -> Reply:
    if not (output := output.strip()):
        return Reply(hook)
    # A script may print other lines around its answer.
    for start in islice(re.finditer(r"(?m)^\{", output), 100):
        try:
            return _structured(hook, portable(json.JSONDecoder().raw_decode(output, start.start())[0]))
        except (ValueError, RecursionError, LookupError, AttributeError, TypeError):
            continue
    if hook.moment in ("SessionStart", "UserPromptSubmit"):
        return Reply(hook, context=_text(output))
    return Reply(hook, fault="it printed text that is no answer in JSON, which was ignored")


def _structured(hook: Hook, whole: Json) -> Reply:
    own = whole.get("hookSpecificOutput") or {}
    given = own.get("permissionDecision") or whole.get("permissionDecision") or whole.get("decision") or ""
    reason = own.get("permissionDecisionReason") or whole.get("reason") or whole.get("stopReason")
    changed = own.get("updatedInput")
    reply = Reply(
        hook,
        _DECISIONS[given.lower()],
        _text(reason),
        _text(own.get("additionalContext") or whole.get("additionalContext")),
        _text(whole.get("systemMessage")),
        dict(changed.items()) if changed else None,
    )
    return evolve(reply, decision="deny", halts=True) if whole.get("continue") is False else reply


def _text(value: object) -> str:
    return encodable(clip(str(value or "").strip(), LONGEST))
