"""Fitting text into a line or a length."""

from collections.abc import Iterable, Sequence

NOTE_CHARS = 240
"""Characters set aside for saying what a result left out."""


def one_line(text: str, width: int = 120) -> str:
    words = " ".join(text[: width * 20].split())
    return words if len(words) <= width else words[: width - 1] + "…"


def clip(text: str, max_chars: int, advice: str = "") -> str:
    """Keep the start and the end, and say how much is missing between them."""
    if len(text) <= max_chars:
        return text
    return joined_ends(text[: max_chars * 2 // 3], text[len(text) - max_chars // 3 :], len(text), advice)


def joined_ends(head: str, tail: str, length: int, advice: str = "") -> str:
    """The two ends of a text of this length, with a line that says how much is missing between them."""
    gap = f"{length - len(head) - len(tail):,} characters left out" + (f". {advice}" if advice else "")
    return f"{head}\n[{gap}]\n{tail}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "s")


def listed(names: Sequence[str], most: int = 40) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(encodable, names[:most])) + more


def encodable(text: str) -> str:
    # A file's name or an argument need not be UTF-8, but what is stored or sent to a model must be.
    return text.encode(errors="backslashreplace").decode()


def fitting(lines: Iterable[str], max_chars: int) -> list[str]:
    """The first lines, as many as fit with a line end each."""
    kept = []
    for line in lines:
        if (max_chars := max_chars - len(line) - 1) < 0:
            break
        kept.append(line)
    return kept


def cut(text: str, max_chars: int, advice: str) -> str:
    """Keep the start, up to a line's end."""
    if len(text) <= max_chars:
        return text
    head = text[: max(max_chars - NOTE_CHARS, 0)]
    return f"{head.rpartition(chr(10))[0] or head}\n[The rest is left out. {advice}]"


def excerpt(line: str, width: int, around: int = 0) -> str:
    """The part of a line that shows the column `around`."""
    if len(line) <= width:
        return line
    start = max(0, min(around - width // 3, len(line) - width))
    return f"{'…' if start else ''}{line[start : start + width]}{'…' if start + width < len(line) else ''}"
