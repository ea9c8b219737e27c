"""HTML on standard input, readable text on standard output. `markup.py` runs this file as a program."""

import re
import signal
import sys
from collections import Counter
from contextlib import suppress
from html.parser import HTMLParser
from urllib.parse import urljoin

_LIFETIME = 60
_ENOUGH = 2000
_HIDDEN = {"script", "style", "template", "svg", "title"}
_BLOCK = re.compile(r"p|div|br|li|tr|h\d|pre|hr|d[dt]|blockquote|section|article|table|main|nav|aside|footer|summary")
_FRAME = {"nav", "footer", "button"}
_KEPT_SPACE = "\0"
_ESCAPE = re.compile(r"(```.*?```|`[^`\n]*`)|\\([_*])", re.DOTALL)
_WORD = re.compile(r"[^\W_]+")


class _Document(HTMLParser):
    """All of a document's text, with the address after each link."""

    def __init__(self, base: str) -> None:
        super().__init__()
        self.title, self.base = "", base
        self.whole: list[str] = []
        self.content: list[str] = []
        """The part that the page itself marks as its content."""
        self._hidden = self._link = ""
        self._open = Counter[str]()

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self._hidden = self._hidden or (tag if tag in _HIDDEN else "")
        self._open[tag] += 1
        self._write("\n" if _BLOCK.fullmatch(tag) else " " if tag in ("td", "th") else "")
        if (target := (dict(attrs).get("href") or "").strip()) and not target.startswith("#"):
            with suppress(ValueError):
                if tag == "a":
                    self._link = urljoin(self.base, target).replace(" ", "%20")
                elif tag == "base":
                    self.base = urljoin(self.base, target)

    def handle_endtag(self, tag: str) -> None:
        if tag == self._hidden:
            self._hidden = ""
        elif tag == "a" and self._link:
            self._write(f" <{self._link}>")
            self._link = ""
        elif _BLOCK.fullmatch(tag):
            self._write("\n")
        self._open[tag] = max(self._open[tag] - 1, 0)

    def handle_data(self, data: str) -> None:
        if self._hidden == "title":
            self.title += data
        elif self._open["pre"] and not self._hidden:
            self._write(data.expandtabs(4).replace(" ", _KEPT_SPACE))
        elif not self._hidden:
            self._write(data.replace("\r", " ").replace("\n", " "))

    def _write(self, text: str) -> None:
        self.whole.append(text)
        if (self._open["main"] or self._open["article"]) and not any(self._open[tag] for tag in _FRAME):
            self.content.append(text)


def _lines(pieces: list[str]) -> list[str]:
    lines = (" ".join(line.split()).replace(_KEPT_SPACE, " ").rstrip() for line in "".join(pieces).splitlines())
    return [line for line in lines if line]


def readable(html: str, address: str) -> str:
    """A page gives its main text. A document without an address, such as a mail, gives all of it."""
    document = _Document(address)
    with suppress(AssertionError):  # The parser's way to reject a malformed declaration.
        document.feed(html)
        document.close()
    text = "\n".join(_lines(document.whole))
    if not address:
        return text
    main = _main_text(html, document.base)
    # An index or a short notice has no main text to speak of, and its links are what matters.
    if main and len(main) >= min(_ENOUGH, len(text) // 2):
        # The library takes warning boxes and lists of links for clutter, even in the middle of the content.
        words = set(_WORD.findall(main))
        dropped = [line for line in _lines(document.content) if not words.issuperset(_WORD.findall(line))]
        text = "\n".join([main, "\n[Also on the page]", *dropped]) if dropped else main
    title = " ".join(document.title.split())
    return f"{title}\n\n{text}" if title and text else text


def _main_text(html: str, base: str) -> str:
    import trafilatura

    main = trafilatura.extract(html, url=base, output_format="markdown", include_links=True, favor_recall=True)
    # Markdown's escapes would end up in the names and addresses that a model copies.
    return _ESCAPE.sub(lambda found: found[1] or found[2], main or "")


if __name__ == "__main__":
    signal.alarm(_LIFETIME)  # In case ivralo is killed meanwhile.
    where, _, source = sys.stdin.buffer.read().decode().partition("\n")
    sys.stdout.buffer.write(readable(source, where).encode(errors="replace"))
