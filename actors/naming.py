"""Files' names in what a model or a person reads."""

from collections.abc import Sequence

_MOST_NAMED = 40


def listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(map(readable, names[:_MOST_NAMED])) + more


def readable(text: str) -> str:
    # A file's name need not be UTF-8, but what a model is sent must be.
    return text.encode(errors="backslashreplace").decode()
