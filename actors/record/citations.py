"""File paths that an answer cites although nothing showed them to its run."""

import re
from pathlib import Path

from ivralo.actors.events import Effect
from ivralo.actors.record.record import TaskRecord

_ADDRESS = re.compile(r"://\S+")
_WORD = re.compile(r"[\w~./@+-]+")
_IN_A_FOLDER = re.compile(r"[^/]\.[A-Za-z]\w{0,9}$")
# Without a folder, only a known ending tells `setup.py` from `os.path` or `e.g`.
_ALONE = re.compile(
    r"\w\.(py|pyi|js|jsx|mjs|ts|tsx|go|rs|rb|java|kt|swift|php|cs|c|h|cc|cpp|hpp|sh|sql|html|css|vue|tf|proto"
    r"|md|rst|txt|csv|log|json|toml|yaml|yml|ini|cfg|conf|xml|lock)$"
)
_PRODUCT = re.compile(r"(Node|Next|Nuxt|Vue|React|Express|Three|D3|Chart)\.js|console\.log")


def unseen_paths(task: TaskRecord, workspace: Path) -> list[str]:
    cited = [word for word in dict.fromkeys(_words(_ADDRESS.sub(" ", task.answer), workspace)) if _is_path(word)]
    if not cited:
        return []
    shown = [*task.attachments, *task.changed, *(task.settled.landed if task.settled else ())]
    for call in task.calls:
        shown.append(call.would_change)
        # A command that fails has still run, and its traceback shows real files.
        if call.status == "ok" or call.source or (call.status == "error" and call.effect is Effect.RUN):
            shown += [call.text, *call.files]
    seen: set[str] = set()
    for word in set(_words("\n".join(shown), workspace)):
        parts = word.split("/")
        seen.update("/".join(parts[start:]) for start in range(len(parts)))
    return [path for path in cited if path not in seen]


def _words(text: str, workspace: Path) -> list[str]:
    words = _WORD.findall(text.replace(f"{workspace}/", ""))
    return [word.lstrip("+-@").rstrip(".").removeprefix("./") for word in words if "." in word and len(word) < 1024]


def _is_path(word: str) -> bool:
    return bool((_IN_A_FOLDER if "/" in word else _ALONE).search(word)) and not _PRODUCT.fullmatch(word)
