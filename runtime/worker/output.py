"""What a program printed, in bounded memory."""

from ivralo.runtime.text import joined_ends

_KEPT = 1 << 16


class OutputBuffer:
    """The start and the end of what has not been taken yet."""

    def __init__(self) -> None:
        self._head, self._tail, self._missing = "", "", 0

    def __bool__(self) -> bool:
        return bool(self._head or self._tail)

    def add(self, text: str, skipped: int = 0) -> None:
        """`skipped` counts what was dropped just before `text`."""
        if skipped:
            self._missing, self._tail = self._missing + len(self._tail) + skipped, ""
        elif not self._missing:
            space = _KEPT - len(self._head)
            self._head, text = self._head + text[:space], text[space:]
        self._missing += max(len(self._tail) + len(text) - _KEPT, 0)
        self._tail = (self._tail + text)[-_KEPT:]

    def take(self, max_chars: int, advice: str) -> str:
        head, tail, missing = self._head, self._tail, self._missing
        self._head, self._tail, self._missing = "", "", 0
        total = len(head) + missing + len(tail)
        if not missing:
            head = tail = head + tail
            if total <= max_chars:
                return head
        # Test runners and compilers sum up at the end, so that gets the larger share.
        max_chars = max(max_chars - len(advice) - 60, 90)
        return joined_ends(head[: max_chars // 3], tail[-(max_chars * 2 // 3) :], total, advice)
