"""File paths that an answer cites although nothing showed them to its run."""

import re
from pathlib import Path

from ivralo.actors.events import CallEnded
from ivralo.actors.record.record import TaskRecord

UNREAD = "[ivralo] Could not read"
"""Opens the line for an entry of `paths` that shows nothing."""

_ADDRESS = re.compile(r"://\S+")
_WORD = re.compile(r"[\w~./@+-]+")
_IN_A_FOLDER = re.compile(r"[^/]\.[A-Za-z]\w{0,9}$")
# Without a folder, only a known ending tells `setup.py` from `os.path` or `e.g`.
_ALONE = re.compile(
    r"\w\.(py|pyi|js|jsx|mjs|ts|tsx|go|rs|rb|java|kt|swift|php|cs|c|h|cc|cpp|hpp|sh|sql|html|css|vue|tf|proto"
    r"|md|rst|txt|csv|log|json|toml|yaml|yml|ini|cfg|conf|xml|lock)$"
)
_PRODUCT = re.compile(r"(Node|Next|Nuxt|Vue|React|Express|Three|D3|Chart)\.js|console\.log")
_SHOW_THEIR_SUBJECT = {"read_file", "read_log", "edit_file", "write_file"}
# Git's other views take any path as a filter, and name in their text the files that they do show.
_ONE_FILE_VIEW = re.compile(r"blame |show \S*:")


def unseen_paths(task: TaskRecord, workspace: Path) -> list[str]:
    cited = [word for word in dict.fromkeys(_words(_ADDRESS.sub(" ", task.answer), workspace)) if _is_path(word)]
    if not cited:
        return []
    shown = [line for line in task.attachments.splitlines() if not line.startswith(UNREAD)]
    shown += [*task.changed, *(task.settled.landed if task.settled else ())]
    for call in task.calls:
        shown.append(call.would_change)
        # A command that fails has still run, and its traceback shows real files.
        if call.status == "ok" or call.source or (call.status == "error" and call.tool.startswith("run_")):
            shown += [call.text, call.subject if _shows_its_subject(call) else ""]
    seen: set[str] = set()
    for word in set(_words("\n".join(shown), workspace)):
        parts = word.split("/")
        seen.update("/".join(parts[start:]) for start in range(len(parts)))
    return [path for path in cited if path not in seen]


def _shows_its_subject(call: CallEnded) -> bool:
    return call.tool in _SHOW_THEIR_SUBJECT or (call.tool == "git_inspect" and bool(_ONE_FILE_VIEW.match(call.subject)))


def _words(text: str, workspace: Path) -> list[str]:
    words = _WORD.findall(text.replace(f"{workspace}/", ""))
    return [word.lstrip("+-@").rstrip(".").removeprefix("./") for word in words if "." in word and len(word) < 1024]


def _is_path(word: str) -> bool:
    return bool((_IN_A_FOLDER if "/" in word else _ALONE).search(word)) and not _PRODUCT.fullmatch(word)
