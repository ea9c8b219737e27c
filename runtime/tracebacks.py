"""Errors as messages. The traceback of an internal error goes to `<home>/logs/`, with keys masked."""

import json
import os
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ivralo.runtime.errors import Problem
from ivralo.runtime.home import home_path
from ivralo.runtime.text import clip, one_line

MOST_FILES = 50
MOST_CHARACTERS = 200_000


def explain(error: BaseException) -> str:
    """An error as one message for a person or a model. For an internal error, this also writes its traceback."""
    if isinstance(error, BaseExceptionGroup):
        # An internal error comes first, or it would leave no trace.
        internal = error.subgroup(is_internal)
        return explain((internal or error).exceptions[0])
    if is_internal(error):
        # One error may reach many agents, and it gets one file.
        if "_explained" not in vars(error):
            vars(error)["_explained"] = _log_error(error)
        return str(vars(error)["_explained"])
    if isinstance(error, OSError):
        return f"{error.strerror}: {error.filename}" if error.filename else str(error.strerror)
    return str(error)


def is_internal(error: BaseException) -> bool:
    return not (isinstance(error, Problem | BaseExceptionGroup) or (isinstance(error, OSError) and error.strerror))


def _log_error(error: BaseException) -> str:
    """Write the traceback, without local variables, and return one line that names the error and the file."""
    import traceback

    from ivralo.runtime.redaction import redact

    keys = list(_private_values())
    details = traceback.TracebackException.from_exception(error)
    what = one_line(redact(f"{type(error).__name__}: {details}", keys), 200)
    try:
        path = _write(f"Python {sys.version} on {sys.platform}\n\n" + redact("".join(details.format()), keys))
    except (OSError, RuntimeError) as failure:
        return f"internal error ({what}); its traceback could not be written: {failure}"
    # The file comes first, since a call's line is cut to fit.
    return f"internal error (see {path}): {what}"


def _write(text: str) -> str:
    import tempfile

    folder = home_path() / "logs"
    folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder.mkdir(mode=0o700, exist_ok=True)
    with suppress(OSError):  # Another process may be removing the same files.
        for old in sorted(folder.glob("error-*.log"), key=os.path.getmtime, reverse=True)[MOST_FILES - 1 :]:
            old.unlink()
    descriptor, path = tempfile.mkstemp(".log", time.strftime("error-%Y%m%d-%H%M%S-"), folder)
    with open(descriptor, "w", encoding="utf-8", errors="backslashreplace") as file:
        file.write(clip(text, MOST_CHARACTERS))
    return path


def _private_values() -> Iterator[str]:
    """The variables that a coder may not see, unless they name a file, and the logins that are stored in files."""
    from ivralo.runtime.environment import confined_environment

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
