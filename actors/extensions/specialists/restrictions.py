"""Reading what a specialist's file allows and denies. A restriction that cannot be read whole raises `Problem`."""

import re

from ivralo.actors.extensions.specialists.tool_names import is_tool_name, split_exceptions
from ivralo.runtime.errors import Problem
from ivralo.runtime.front_matter import Document, is_truth, plain

_ALLOWING = ("tools", "grants", "allowed-tools", "tool", "grant")
_DENYING = ("disallowedTools", "deniedTools", "excludeTools", "disallowedTool")
_TABLES = ("permission", "permissions")
_READ_KEYS = tuple(map(plain, (*_ALLOWING, *_DENYING, *_TABLES, "permissionMode", "job")))
_DESCRIPTIVE = re.compile(r"name|title|description|tags?|keywords|categor(y|ies)|languages?|skills|role|type|domain")
_NEGATIVE = re.compile(r"disal|disabl|deny|deni|block|forbid|exclu|except|ban+ed|prohib|restrict|without|never|^not?")
_MODES = ("", "default", "acceptedits", "bypasspermissions", "dontask", "auto", "delegate", "ignore", "manual", "ask")
_VERDICTS = ("allow", "ask", "deny")


def tool_lists(document: Document) -> tuple[list[str], list[str]]:
    """The names that it wishes for, and those that it refuses.

    With no list at all, or a table that only switches tools off, a specialist starts from everything.
    """
    lists = [names for key in _ALLOWING if (names := document.names(plain(key))) is not None]
    if len(lists) > 1:
        raise Problem("it lists its tools under two keys: keep either grants or tools")
    switches = lists[0] if lists else {"*": True}
    for key in _DENYING if lists else _ALLOWING + _DENYING:
        document.check_restriction(key, _lists_tools, _READ_KEYS)
    _check_unknown_keys(document, bool(lists))
    wished, refused = split_exceptions([name for name, on in switches.items() if on] or ["*"] * bool(switches))
    refused += [name for name, on in switches.items() if not on]
    refused += [name for key in _DENYING for name in document.names(plain(key)) or ()]
    document.check_restriction("permission", lambda value: "deny" in value[:40].casefold(), _READ_KEYS)
    return wished, refused + [name for key in _TABLES for name in _denied_in(document, key)]


def only_reads(document: Document) -> bool:
    document.check_restriction("readonly", is_truth)
    document.check_restriction("permissionMode", lambda value: plain(value) == "plan", _READ_KEYS)
    if (mode := plain(document.word("permissionmode"))) not in (*_MODES, "plan"):
        raise Problem(f"permissionMode {mode!r:.40} is not known: write plan to keep it to reading, or default")
    return document.flag("readonly") or mode == "plan"


def _check_unknown_keys(document: Document, listed: bool) -> None:
    """Whatever a key is called, a list of tools under it was meant to count."""
    for key, values in document.entries.items():
        if key in _READ_KEYS or _DESCRIPTIVE.fullmatch(key):
            continue
        negative, about_tools = _NEGATIVE.search(key), "tool" in key
        lists = any(_lists_tools(value, any_case=about_tools or bool(negative)) for value in values)
        if (negative and about_tools and any(map(plain, values))) or (lists and (negative or not listed)):
            raise Problem(f"its key {key!r} is not known, and seems to list tools: write tools or disallowedTools")


def _lists_tools(value: str, any_case: bool = True) -> bool:
    """Whether tools' names make up most of it. Without `any_case`, a plain word such as `web` is no name."""
    words = re.findall(r"\w[\w.]*", re.sub(r"\([^()]*\)", "", value[:2000]))
    names = [word for word in words if is_tool_name(word) and (any_case or not (word.isalpha() and word.islower()))]
    return any(plain(name) != "none" for name in names) and 2 * len(names) >= len(words)


def _denied_in(document: Document, key: str) -> list[str]:
    """From OpenCode's table of verdicts by tool, or Claude Code's lists of tools by verdict."""
    table = document.table(key)
    if not isinstance(table, dict):
        return ["*"] * _denies(key, table) if table else []
    names: list[str] = []
    for name, value in table.items():
        if name.casefold() == "deny":
            names += map(str, value) if isinstance(value, list) else str(value).split(",")
        elif name.casefold() not in _VERDICTS and _denies(key, value):
            names.append(name)
    return names


def _denies(key: str, value: object) -> bool:
    # Two levels are all that the format has, and YAML's aliases can make a table endless.
    verdicts = list(value.values()) if isinstance(value, dict) else [value]
    if not all(isinstance(verdict, str) and verdict.casefold() in _VERDICTS for verdict in verdicts):
        raise Problem(f"{key} takes allow, ask or deny for each tool")
    return any(str(verdict).casefold() == "deny" for verdict in verdicts)
