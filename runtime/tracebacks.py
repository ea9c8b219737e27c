"""Writes the tracebacks of internal errors to `<home>/logs/`, with keys masked."""

import json
import os
import re
import sys
import tempfile
import time
import traceback
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote, unquote

from ivralo.runtime.home import home_path
from ivralo.runtime.text import one_line
from ivralo.runtime.worker.environment import confined_environment

MOST_FILES = 50
MOST_CHARACTERS = 200_000
_SHORTEST_KEY = 4
"""Masking a value such as `1` would spoil every line number, and hide nothing."""
_URL_CREDENTIALS = re.compile(r"(?<=://)[^/\s]+(?=@)")
_KEY_SHAPES = re.compile(
    r"""(?ix)
    ( (?: key | token | secret | passw(?:or)?d | authorization | cookie ) \\?['"]?
      (?: = | :\ ? | (?<=['"]),\ (?=b?\\?['"]) ) b?\\?['"]? (?: bearer\  | basic\  | token\  )?
    | bearer\  ) [^\s'"&,)]+
    | \b (?: sk- | gh[opsur]_ | github_pat_ | hf_ | ya29\. | 1// | GOCSPX- ) [\w.-]{12,}
    """
)
"""For keys whose values are not at hand, such as a login in the system's keyring or an MCP server's header."""


def log_error(error: BaseException) -> str:
    """Write the traceback, without local variables, and return one line that names the error and the file."""
    keys = _known_keys()
    details = traceback.TracebackException.from_exception(error)
    what = one_line(_masked(f"{type(error).__name__}: {details}", keys), 200)
    try:
        path = _write(f"Python {sys.version} on {sys.platform}\n\n" + _masked("".join(details.format()), keys))
    except (OSError, RuntimeError) as failure:
        return f"internal error ({what}); its traceback could not be written: {failure}"
    # The file comes first, since a call's line is cut to fit.
    return f"internal error (see {path}): {what}"


def _write(text: str) -> str:
    folder = home_path() / "logs"
    folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder.mkdir(mode=0o700, exist_ok=True)
    with suppress(OSError):  # Another process may be removing the same files.
        for old in sorted(folder.glob("error-*.log"), key=os.path.getmtime, reverse=True)[MOST_FILES - 1 :]:
            old.unlink()
    if len(text) > MOST_CHARACTERS:
        text = f"{text[: MOST_CHARACTERS // 2]}\n[cut]\n{text[-MOST_CHARACTERS // 2 :]}"
    descriptor, path = tempfile.mkstemp(".log", time.strftime("error-%Y%m%d-%H%M%S-"), folder)
    with open(descriptor, "w", encoding="utf-8", errors="backslashreplace") as file:
        file.write(text)
    return path


def _masked(text: str, keys: list[str]) -> str:
    for key in keys:
        text = text.replace(key, "***")
    return _KEY_SHAPES.sub(r"\1***", _URL_CREDENTIALS.sub("***", text))


def _known_keys() -> list[str]:
    """Each in the spellings that an error may give it. The longest come first, since one may hold another."""
    parts = {part.strip() for value in _private_values() for part in (value, *value.splitlines())}
    for credentials in _URL_CREDENTIALS.findall(" ".join(parts)):
        parts.add(unquote(credentials.split(":", 1)[-1]))
    spellings = {part for part in parts if len(part) >= _SHORTEST_KEY}
    for _ in range(2):  # An error may quote another.
        for part in list(spellings):
            raw = part.encode(errors="replace")
            spellings |= {repr(part)[1:-1], repr(raw)[2:-1], json.dumps(part)[1:-1], quote(raw, safe="")}
    return sorted(spellings, key=len, reverse=True)


def _private_values() -> Iterator[str]:
    """The variables that a coder may not see, unless they name a file, and the logins that are stored in files."""
    public = confined_environment()
    for name, value in os.environ.items():
        if name not in public and not (os.path.isabs(value) and os.path.exists(value)):
            yield value
    logins: list[Path] = []
    with suppress(OSError, RuntimeError):
        logins += (home_path() / "logins").glob("*.json")
    for login in logins:
        with suppress(OSError, ValueError, AttributeError):
            yield from (str(value) for name, value in json.loads(login.read_bytes()).items() if name != "address")
