"""MCP servers as `mcp.json` files declare them, in the spellings of several agents."""

import json
import os
import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from attrs import evolve, frozen

from ivralo.runtime.errors import Problem

MOST_SERVERS = 64

_VARIABLE = re.compile(r"\$\{(?:env:)?([A-Za-z_][\w:]*?)(?::-([^{}]*))?\}")
_TRANSPORTS = {"stdio": "stdio", "local": "stdio", "http": "http", "streamablehttp": "http", "sse": "sse"}


@frozen(eq=False)
class Server:
    name: str
    transport: str
    target: tuple[str, ...]
    """A command with its arguments, or an address."""
    settings: dict[str, str]
    """The variables of a command, or the headers for an address."""
    folder: str
    chosen_tools: tuple[str, ...]
    """`*` stands for all."""
    hidden_tools: tuple[str, ...]
    start_seconds: float
    call_seconds: float
    open_world: bool
    """Whether a tool that gives no `openWorldHint` is taken to reach the world outside, as MCP's default says."""
    from_repository: bool = False
    programs: tuple[tuple[Path, str | None], ...] = ()
    """The repository's files that its command runs, each with the version that the user is asked to trust."""

    def offers(self, tool: str) -> bool:
        return tool not in self.hidden_tools and (tool in self.chosen_tools or "*" in self.chosen_tools)

    def describe(self) -> list[str]:
        """All that starting it would do. Before `expand`, this holds none of the user's secrets."""
        if self.transport != "stdio":
            lines = [f"connects to {_quoted(self.target[0])}"]
            return lines + [f"sending {_quoted(key)}: {_quoted(value)}" for key, value in self.settings.items()]
        lines = [f"runs {' '.join(map(_quoted, self.target))}", f"in {_quoted(self.folder)}"]
        return lines + [f"with {_quoted(key)}={_quoted(value)}" for key, value in self.settings.items()]

    def variables(self) -> set[str]:
        texts = (*self.target, *self.settings.values(), self.folder)
        return {found[1] for text in texts for found in _VARIABLE.finditer(text)}

    def as_run_in(self, workspace: Path) -> "Server":
        return self.expand({**os.environ, "workspaceFolder": str(workspace), "CLAUDE_PROJECT_DIR": str(workspace)})

    def expand(self, variables: Mapping[str, str]) -> "Server":
        def value(found: re.Match[str]) -> str:
            if found[1] not in variables and found[2] is None:
                raise Problem(f"it needs the variable {found[1]}: set that, or write ${{{found[1]}:-DEFAULT}}")
            return variables.get(found[1]) or found[2] or ""

        def fill(text: str) -> str:
            return _VARIABLE.sub(value, os.path.expanduser(text) if text.startswith("~/") else text)

        settings = {key: fill(text) for key, text in self.settings.items()}
        return evolve(self, target=tuple(map(fill, self.target)), settings=settings, folder=fill(self.folder))


def declarations(text: str) -> dict[str, Any]:
    """Each server's entry by its name, with or without a wrapper around them."""
    try:
        table = json.loads(text.strip() or "{}", object_pairs_hook=_unique)
    except json.JSONDecodeError as error:
        where = f"line {error.lineno + text[: len(text) - len(text.lstrip())].count(chr(10))}"
        raise Problem(f"{where} is not valid JSON ({error.msg}). JSON takes no comments or trailing commas") from None
    except (RecursionError, ValueError):
        raise Problem("it nests too deeply, or holds a huge number") from None
    if isinstance(table, dict):
        wrappers = (value for key, value in table.items() if _key(key) in ("mcpservers", "servers"))
        table = next(wrappers, {key: value for key, value in table.items() if key != "$schema"})
    if not isinstance(table, dict):
        raise Problem('it must look like {"mcpServers": {"NAME": {"command": "..."}}}')
    if len(table) > MOST_SERVERS:
        raise Problem(f"it has over {MOST_SERVERS} servers: remove those that you do not use")
    return table


def read_server(name: str, entry: Any, folder: Path, from_repository: bool = False) -> Server | None:
    """None if it is switched off. A relative `cwd` starts from `folder`."""
    if not isinstance(entry, dict):
        raise Problem('it must be an object with a "command" or a "url"')
    entry = {_key(key): value for key, value in entry.items() if value is not None}
    if _switch(entry, "disabled", False) or not _switch(entry, "enabled", True):
        return None
    address = entry.get("url") or entry.get("serverurl") or entry.get("httpurl")
    usual = "stdio" if not address else "sse" if str(address).endswith("/sse") else "http"
    kind = entry.get("type") or entry.get("transport") or usual
    if not (transport := _TRANSPORTS.get(_key(str(kind)))):
        raise Problem(f"its type is {kind!r:.40}: use stdio, http or sse")
    if not (first := entry.get("command") if transport == "stdio" else address) or not isinstance(first, str):
        raise Problem('it needs a "command" or, over HTTP, a "url", as text in quotes')
    settings = entry.get(key := "env" if transport == "stdio" else "headers", {})
    if not isinstance(settings, dict):
        raise Problem(f"{key} must be an object of names and values")
    cwd = _text(entry.get("cwd", ""), "cwd")
    choice = next((key for key in ("tools", "enabledtools", "includetools") if key in entry), None)
    return Server(
        name,
        transport,
        (*_command(_text(first, "command").strip(), "args" not in entry), *_texts(entry, "args")),
        {_text(name, key): _text(value, key) for name, value in settings.items() if value is not None},
        cwd if cwd.startswith(("$", "~")) else str(folder / cwd),
        _texts(entry, choice) if choice else ("*",),
        _texts(entry, "disabledtools") + _texts(entry, "excludetools"),
        _seconds(entry, "startup_timeout_sec", 30),
        _seconds(entry, "tool_timeout_sec", 300),
        _switch(entry, "openWorld", True),
        from_repository,
    )


def _command(text: str, alone: bool) -> list[str]:
    """Some agents take a whole command line here. A path may hold spaces too, so only a bare name begins one."""
    if not (alone and re.match(r"[\w.-]+ ", text)):
        return [text]
    try:
        return shlex.split(text)
    except ValueError:
        raise Problem("its command has a quote without its partner") from None


def _key(key: str) -> str:
    return re.sub(r"[-_\s]", "", key.casefold())


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    table: dict[str, Any] = {}
    for key, value in pairs:
        if key in table and table[key] != value:
            raise Problem(f"{key!r:.60} is given twice: keep one")
        table[key] = value
    return table


def _switch(entry: dict[str, Any], key: str, default: bool) -> bool:
    if not isinstance(value := entry.get(_key(key), default), bool):
        raise Problem(f"{key} takes true or false, without quotes")
    return value


def _text(value: Any, key: str) -> str:
    if isinstance(value, dict | list | None) or re.search("[\0\ud800-\udfff]", str(value)):
        raise Problem(f"{key} takes plain text in quotes, not {json.dumps(value):.60}")
    return value if isinstance(value, str) else json.dumps(value)


def _texts(entry: dict[str, Any], key: str) -> tuple[str, ...]:
    if not isinstance(values := entry.get(key, []), list):
        raise Problem(f"{key} must be a list in [ ]")
    return tuple(_text(value, key) for value in values)


def _seconds(entry: dict[str, Any], key: str, default: float) -> float:
    if type(value := entry.get(_key(key), default)) not in (int, float) or not 0 < value <= 86_400:
        raise Problem(f"{key} must be a number of seconds, up to 86400")
    return float(value)


def _quoted(word: str) -> str:
    """On one line, so that a file cannot draw lines of its own into a dialog."""
    return shlex.quote(word) if word.isprintable() else ascii(word)
