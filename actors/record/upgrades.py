"""Reading events of version 1, which release 0.1.0 stored. They hold as sentences what later versions hold as fields.

The names and sentences here are that release's, and never change with the product's.
"""

import re
from collections.abc import Callable, Iterator
from itertools import takewhile

from ivralo.runtime.models.messages import Json

_EFFECTS = {
    "read": ("read_file", "list_files", "search_files", "git_inspect", "read_log"),
    "search": ("web_search",),
    "fetch": ("web_fetch",),
    "open": ("run_instance", "delegate", "ask_member"),
    "edit": ("edit_file", "write_file"),
    "run": ("run_command", "run_python"),
    "git": ("git_commit", "git_push"),
    "send": ("github_comment", "github_open_issue", "mail_send", "calendar_invite"),
}
_ONE_FILE = re.compile(r"(read_file|read_log|edit_file|write_file) |git_inspect (blame |show \S*:)")
_OWN_LINE = re.compile(r"^The newest changes \(.*|\[Exit code \d+\.\]\Z", re.MULTILINE)
_FILE = re.compile(r"^--- (.+) ---\n", re.MULTILINE)
_COMMAND = re.compile(r"\[ivralo\] The user ran this command:\n\$ (.*)\n")
_FROM_FIELDS = ("Worktree kept: ", "Read the web", "Undelivered: ", "Ended: ")


def from_version_1(kind: str, data: Json, briefs: Callable[[], list[str]]) -> Json:
    """Add the missing fields to a stored event. `briefs` gives those of its run."""
    match kind:
        case "CallStarted":
            return data | {"effect": _effect(data["tool"])}
        case "CallEnded":
            files = [data["subject"]] if _ONE_FILE.match(f"{data['tool']} {data['subject']}") else []
            return data | {
                "effect": _effect(data["tool"]),
                "files": files,
                "own_lines": _OWN_LINE.findall(data["text"]),
            }
        case "Heard":
            return data | {"attachments": list(_attachments(data["text"], data["origin"], briefs))}
        case "Told":
            return data | {"origin": "user" if data["by"] == "the user" else "tell"}
        case "Closed":
            return data | {"collected": data["fate"] == "collected"}
        case "Reported":
            return data | _report_fields(data["text"])
    return data


def _effect(tool: str) -> str:
    return "mcp" if tool.startswith("mcp__") else next((one for one in _EFFECTS if tool in _EFFECTS[one]), "none")


def _attachments(text: str, origin: str, briefs: Callable[[], list[str]]) -> Iterator[Json]:
    if origin == "note" and (typed := _COMMAND.match(text)):
        yield {"kind": "command", "name": typed[1], "start": typed.end(), "end": len(text)}
    elif origin == "brief" and _FILE.search(text):
        after = max((len(brief) for brief in briefs() if text.startswith(brief)), default=len(text))
        headings = list(_FILE.finditer(text, after))
        for heading, end in zip(headings, [*(one.start() for one in headings[1:]), len(text)], strict=False):
            length = len(text[heading.end() : end].partition("\n\n[ivralo] ")[0])
            yield {"kind": "file", "name": heading[1], "start": heading.end(), "end": heading.end() + length}


def _report_fields(text: str) -> Json:
    """A list that was written as one line stays one item."""
    headline, *rest = text.split("\n")
    rest = [line for line in rest if not line.startswith(">")][1:]
    calls = [line[2:].rpartition(" → ") for line in takewhile(lambda line: line.startswith("  "), rest)]
    facts = rest[len(calls) :]
    return {
        "label": headline.partition(" · run ")[0],
        "call_list": [_call_line(call, outcome) for call, _, outcome in calls],
        "changed": [line.removeprefix("Changed: ") for line in facts[:1] if line != "Changed: nothing"],
        "conflicts": [line.removeprefix("Conflicts: ") for line in facts if line.startswith("Conflicts: ")],
        "remarks": [line for line in facts[1:] if not line.startswith((*_FROM_FIELDS, "Conflicts: "))],
    }


def _call_line(call: str, outcome: str) -> Json:
    (tool, _, subject), (status, _, summary) = call.partition(" "), outcome.partition(": ")
    if status not in ("error", "refused", "stopped"):
        status, summary = "ok", outcome
    return {"tool": tool, "subject": subject, "status": status, "summary": summary}
