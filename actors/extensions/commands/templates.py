"""Putting the user's words into a command's text. They never become a part of its syntax. All here is pure."""

import re
import shlex
from collections.abc import Iterator

from attrs import frozen

_PLACEHOLDER = re.compile(r"\$ARGUMENTS(?:\[(\d)\])?(?!\w)|\$\{ARGUMENTS\}|\$([1-9])(?!\d|[.,]\d)")
_SHELL = re.compile(r"^ *```!\n(.*?)^ *```|(?<![\w`])!`([^`\n]+)`", re.MULTILINE | re.DOTALL)
_FENCED = re.compile(r"(^ *```.*?(?:^ *```|\Z))", re.MULTILINE | re.DOTALL)
_WORD = re.compile(r"""(?:"([^"]*)"|'([^']*)')(?!\S)|(\S+)""")
_PLAIN = re.compile(r"[\w@%+:,./ -]*")
"""It means the same in a shell, whatever quotes stand around it."""


@frozen
class ShellLine:
    command: str


def fill(body: str, arguments: str) -> Iterator[str | ShellLine]:
    """Its text, and the commands whose output belongs between the pieces."""
    words, done = ["".join(groups) for groups in _WORD.findall(arguments)], 0
    for line in _SHELL.finditer(body):
        yield _prose(body[done : line.start()], arguments, words)
        yield ShellLine(_command(line[1] or line[2] or "", arguments, words))
        done = line.end()
    yield _prose(body[done:], arguments, words)
    if arguments and not _PLACEHOLDER.search(body):
        yield f"\n\nArguments: {arguments}"


def _prose(text: str, arguments: str, words: list[str]) -> str:
    # In an example of code, a `$2` with no word for it is the shell's own.
    parts = enumerate(_FENCED.split(text))
    return "".join(_filled(part, arguments, words, keep=bool(index % 2)) for index, part in parts)


def _command(text: str, arguments: str, words: list[str]) -> str:
    if not _PLACEHOLDER.search(text) or _PLAIN.fullmatch(arguments):
        return _filled(text, arguments, words, keep=True).strip()
    numbered = _PLACEHOLDER.sub(lambda found: f"${{{int(found[1]) + 1}}}" if found[1] else found[0], text)
    numbered = re.sub(r"'[^']*'", lambda quoted: quoted[0].replace("$ARGUMENTS", "'\"$ARGUMENTS\"'"), numbered)
    return f"set -- {shlex.join(words)}; ARGUMENTS={shlex.quote(arguments)}; {numbered.strip()}"


def _filled(text: str, arguments: str, words: list[str], keep: bool) -> str:
    def value(found: re.Match[str]) -> str:
        if not (found[1] or found[2]):
            return arguments
        index = int(found[1]) if found[1] else int(found[2]) - 1
        return words[index] if index < len(words) else found[0] * (keep and not found[1])

    return _PLACEHOLDER.sub(value, text)
