"""Recognising secrets in text: in a variable's value, a process's arguments, a server's error or a traceback."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from string import ascii_lowercase, ascii_uppercase, digits
from urllib.parse import quote, unquote

MASK = "***"
SHORTEST_FRAGMENT = 8
_SHORTEST_SECRET = 4
"""Masking a value such as `1` would spoil every number, and hide nothing."""

_NAME = (
    r"(?:pass(?:word|wd|phrase|code)|(?<![a-z])(?:pass|pw|sig|pat|dsn|jwt)|(?:require|store|key)pass|pwd|secret|token"
    r"|key|auth|authorization|credentials?|creds|signature|cookie)(?:[_-][\w-]{1,30}|s?\d{0,2})"
)
_QUOTED = r"""\\?"(?:\\.|[^"\\\n])*"?|'[^'\n]*'?|\{[^}\n]*\}?"""
_SCHEME = r"(?:(?:bearer|basic|token)\s+)?"
# In a connection string, a value runs up to a semicolon and may hold spaces.
_VALUE = rf"{_SCHEME}(?P<secret>(?:{_QUOTED})\S*|[^;=\n]{{1,100}};\S*|\S+)"
_TOKENS = (
    r"(?:gh[pousr]_|github_pat_|glpat-|xox[a-z]-|[sr]k_(?:live|test)_|sk-|pypi-|AIza|ya29\.|1//|GOCSPX-)[\w.-]{12,}"
    r"|(?:hf|npm)_[A-Za-z0-9]{30,}|A[KS]IA[A-Z0-9]{16}|eyJ[\w-]{8,4096}\.[\w.-]{8,}"
)
_PASSWORD_LETTERS = {
    "-p": re.compile(r"mysql\w*|mariadb[\w-]*|mongo\w*|sshpass|login|7za?"),
    "-a": re.compile(r"(redis|valkey)-cli"),
    "-P": re.compile(r"sqlcmd|ipmitool|mosquitto_\w+|(un)?zip"),
    "-w": re.compile(r"ldap\w+"),
}
"""Short options, and the programs in which they take a password."""
_FORMS = [
    re.compile(form, re.IGNORECASE)
    for form in (
        rf"""{_NAME}(?:\\?["'])?(?:\s{{0,3}}=>?|%3D|\s?:(?=[\s"'\\]))[ \t]*{_VALUE}""",
        # A colon between folders, as in PATH, brings no value.
        rf"(?<![\w/.-])[\w.-]{{0,40}}?{_NAME}:(?![/:.~$]){_VALUE}",
        rf"(?<![^\s'\"])(?:-[\w.-]{{0,40}}|\w{{1,40}}_|(?=passw|token|secret)){_NAME}[ \t]+(?!-){_VALUE}",
        rf"""{_NAME}\\?["'], b?(?=\\?["']){_VALUE}""",  # A header, as Python prints a pair.
        r"\bbearer\s+(?P<secret>\S{6,})",
        r"://[^/\s:@]{0,200}:(?!\d+/)(?P<secret>\S{1,4096})@",
        r"://(?P<secret>[^/\s:@]{1,4096})@",
        r"(?:(?<!\S)(?:-u|--user|--proxy-user)[ =]?[^\s:]{1,200}:)(?P<secret>\S+)",
        r"(?<!\S)[\w.-]{1,100}:(?P<secret>\S{1,200})@(?:tcp|unix)\(",
        *(
            # A whole command line may be one argument, as after `sh -c`.
            rf"(?-i:(?<![\w-])(?:{takers.pattern})(?:[ \t][^\n;|&]{{0,300}}?)??[ \t]{letter})[ \t]*"
            rf"(?P<secret>(?:{_QUOTED})\S*|\S+)"
            for letter, takers in _PASSWORD_LETTERS.items()
        ),
        r"(?<!\S)(?-i:-u ?\w{1,100} -p)(?P<secret>\S+)",
        r"(?<!\S)(?-i:-U) ?[^\s%]{1,100}%(?P<secret>\S+)",
        r"\bsqlplus\s(?:-\w+\s)*\w+/(?P<secret>[^\s@]+)",
        r"jdbc:oracle:\w+:\w+/(?P<secret>\S{1,200})@",
        r"(?:hooks\.slack\.com/services|/api/webhooks)/(?P<secret>\S+)",
        rf"(?<![\w-])(?P<secret>(?-i:{_TOKENS}))",
        r"PRIVATE KEY(?P<secret>(?s:.+))",
    )
]
_SURE_FORMS = re.compile(
    rf"(?<![\w-])({_TOKENS})|://[^/\s:@]{{0,200}}:([^/\s@]{{12,200}})@"
    r"""|(?i:password|secret|token|auth|key|bearer)(?:" value)?[\s"',:=>]{1,40}([\w+/-]{16,})(?![\w+/(-])"""
)
_KINDS = bytes.maketrans(f"{digits}{ascii_lowercase}{ascii_uppercase}".encode(), b"0" * 10 + b"a" * 26 + b"A" * 26)
_OPTION = re.compile(rf"(?:-[\w.-]{{0,40}}|\w{{1,40}}_|(?=passw)){_NAME}", re.IGNORECASE)
_LOGIN = re.compile(r"(-u|--user) .*:.*|(-U|--user) .*%.*|\S*sqlplus \w+/.+", re.DOTALL)
_ASSIGNMENT = re.compile(rf"[\w.-]{{0,60}}?{_NAME}(?:=|: ){_SCHEME}", re.IGNORECASE)


def secrets_in(text: str) -> list[str]:
    """The parts that look like a password, key or token, by their form or by the name before them."""
    return [text[start:end] for start, end in _spans(text)]


def has_token(data: bytes) -> bool:
    """Whether it holds what can hardly be anything but a credential: a long, random value in a credential's place."""
    values = map("".join, _SURE_FORMS.findall(data.decode(errors="replace")))
    return any(len(set(value)) >= 10 and _is_random(value.encode()) for value in values)


def _is_random(data: bytes) -> bool:
    """Placeholders, names and numbers seldom have a letter after a digit, or two capitals after a small letter."""
    return sum(map(data.translate(_KINDS).count, (b"0a", b"0A", b"aAA", b"aA0"))) >= 2


def without_login(text: str) -> str:
    """Take the name and password out of each web address, and of one such as `me:secret@host:path`."""
    return re.sub(r"(?i)(https?://)[^/\s]{1,4096}@|^[\w.-]+:[^/\s@]+@(?=[\w.-]+:)", r"\1", text)


def has_token_in_address(text: str) -> bool:
    """Whether a web address has a part that looks random, as some registries put a token in the path."""
    paths = " ".join(re.findall(r"""(?:https?:|(?<![^\s"']))//[^/\s]+([^\s=]*=?)""", text))
    parts = re.findall(r"[A-Za-z\d]{12,}", paths)
    return bool(re.search(r"/t/|\?\w+=", paths)) or any(
        re.search(r"\d[A-Za-z]|[A-Z]{2}[a-z]|([A-Z].*){4}", part) for part in parts
    )


def redact(text: str, known: Iterable[str] = ()) -> str:
    """Mask all that `secrets_in` finds, and the `known` secrets, even where one is cut short, wrapped or escaped."""
    fragments = {
        secret[start : start + SHORTEST_FRAGMENT]
        for secret in _spellings(known)
        for start in range(max(len(secret) - SHORTEST_FRAGMENT, 0) + 1)
    }
    sizes = set(map(len, fragments))
    spans = ((at, at + size) for size in sizes for at in range(len(text)) if text[at : at + size] in fragments)
    return _masked(text, [*_spans(text), *spans])


def redact_arguments(arguments: Sequence[str]) -> list[str]:
    """Mask a command's secrets, also where an option and its value are two arguments."""
    programs = [word.rpartition("/")[2] for word in arguments]
    letters = tuple(letter for letter, takers in _PASSWORD_LETTERS.items() if any(map(takers.fullmatch, programs)))

    def shown(before: str, word: str) -> str:
        if _OPTION.fullmatch(before) or before in letters or _LOGIN.fullmatch(f"{before} {word}"):
            return MASK
        if word.startswith(letters) and word not in letters:
            return word[:2] + MASK
        return named[0] + MASK if (named := _ASSIGNMENT.match(word)) else redact(word)

    return [shown(before, word) for before, word in zip(["", *arguments], arguments, strict=False)]


def _spellings(secrets: Iterable[str]) -> set[str]:
    """Each secret, and the password within it, as an error may quote them."""
    parts = {part.strip() for secret in secrets for part in (secret, *secret.splitlines(), *secrets_in(secret))}
    spellings = {form for part in parts for form in (part, unquote(part)) if len(form) >= _SHORTEST_SECRET}
    for _ in range(2):  # An error may quote another.
        for part in list(spellings):
            raw = part.encode(errors="replace")
            spellings |= {repr(part)[1:-1], repr(raw)[2:-1], json.dumps(part)[1:-1], quote(raw, safe="")}
    return spellings


def _spans(text: str) -> Iterator[tuple[int, int]]:
    return (found.span("secret") for form in _FORMS for found in form.finditer(text))


def _masked(text: str, spans: Iterable[tuple[int, int]]) -> str:
    hidden = {index for span in spans for index in range(*span)}
    runs = groupby(enumerate(text), lambda pair: pair[0] in hidden)
    return "".join(MASK if secret else "".join(mark for _, mark in run) for secret, run in runs) if hidden else text
