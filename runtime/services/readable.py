"""HTML on standard input, readable text on standard output. `markup.py` runs this file as a program."""

import re
import signal
import sys
from contextlib import suppress
from html.parser import HTMLParser
from urllib.parse import urljoin

_LIFETIME = 60
_ENOUGH = 2000
_HIDDEN = {"script", "style", "template", "svg", "title"}
_BLOCK = re.compile(r"p|div|br|li|tr|h\d|pre|hr|d[dt]|blockquote|section|article|table")


class _Whole(HTMLParser):
    """All of a document's text, with the address after each link."""

    def __init__(self, base: str) -> None:
        super().__init__()
        self.title = ""
        self.pieces: list[str] = []
        self._base, self._hidden, self._link = base, "", ""

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self._hidden = self._hidden or (tag if tag in _HIDDEN else "")
        self.pieces.append("\n" if _BLOCK.fullmatch(tag) else " " if tag in ("td", "th") else "")
        if tag == "a" and (target := dict(attrs).get("href")):
            with suppress(ValueError):
                self._link = urljoin(self._base, target)

    def handle_endtag(self, tag: str) -> None:
        if tag == self._hidden:
            self._hidden = ""
        elif tag == "a" and self._link:
            self.pieces.append(f" <{self._link}>")
            self._link = ""
        elif _BLOCK.fullmatch(tag):
            self.pieces.append("\n")

    def handle_data(self, data: str) -> None:
        if self._hidden == "title":
            self.title += data
        elif not self._hidden:
            self.pieces.append(data.replace("\n", " "))

    def text(self) -> str:
        lines = (" ".join(line.split()) for line in "".join(self.pieces).splitlines())
        return "\n".join(line for line in lines if line)


def readable(html: str, address: str) -> str:
    """A page gives its main text. A document without an address, such as a mail, gives all of it."""
    document = _Whole(address)
    with suppress(AssertionError):  # The parser's way to reject a malformed declaration.
        document.feed(html)
        document.close()
    whole = document.text()
    if not address:
        return whole
    import trafilatura

    main = trafilatura.extract(html, url=address, output_format="markdown", include_links=True, favor_recall=True)
    # An index or a short notice has no main text to speak of, and its links are what matters.
    text = main if main and len(main) >= min(_ENOUGH, len(whole) // 2) else whole
    title = " ".join(document.title.split())
    return f"{title}\n\n{text}" if title and text else text


if __name__ == "__main__":
    signal.alarm(_LIFETIME)  # In case ivralo is killed meanwhile.
    where, _, source = sys.stdin.buffer.read().decode().partition("\n")
    sys.stdout.buffer.write(readable(source, where).encode(errors="replace"))
