"""Files' names in what a model or a person reads."""

from collections.abc import Sequence


def listed(names: Sequence[str], most: int = 40) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(encodable, names[:most])) + more


def encodable(text: str) -> str:
    # A file's name or an argument need not be UTF-8, but what is stored or sent to a model must be.
    return text.encode(errors="backslashreplace").decode()
