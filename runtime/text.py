"""Fitting text into a line or a length."""


def one_line(text: str, width: int = 120) -> str:
    words = " ".join(text[: width * 20].split())
    return words if len(words) <= width else words[: width - 1] + "…"


def clip(text: str, room: int, advice: str = "") -> str:
    """Keep the start and the end, and say how much is missing between them."""
    if len(text) <= room:
        return text
    head, tail = room * 2 // 3, room // 3
    gap = f"{len(text) - head - tail:,} characters left out" + (f"; {advice}" if advice else "")
    return f"{text[:head]}\n[{gap}]\n{text[len(text) - tail :]}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "s")
