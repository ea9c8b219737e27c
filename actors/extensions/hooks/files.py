"""Reading the files that declare hooks. Nothing is started here."""

import json
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal, get_args

from attrs import Factory, define, frozen

from ivralo.actors.extensions.discovery import Complain, Place
from ivralo.actors.extensions.trust import Trust, programs_of
from ivralo.actors.policy.approvals import ApprovalRequest
from ivralo.runtime.errors import Problem
from ivralo.runtime.front_matter import plain, resembles
from ivralo.runtime.models.messages import Json
from ivralo.runtime.redaction import redact
from ivralo.runtime.text import encodable, one_line

Moment = Literal[
    "PreToolUse",
    "PostToolUse",
    "UserPromptSubmit",
    "Stop",
    "SubagentStart",
    "SubagentStop",
    "SessionStart",
    "SessionEnd",
    "PreCompact",
    "Notification",
]
GUARD: Moment = "PreToolUse"
USUAL_SECONDS = 600
MOST_HOOKS = 200
_MOMENTS: dict[str, Moment] = {plain(one): one for one in get_args(Moment)}
_CONDITION = re.compile(r"([\w-]+)(?:\((.*?)\))?(?:\s*[|,]+\s*(?=[\w-]+(?:[(|,]|\Z))|\Z)")
_SHAPE = '{"matcher": "Bash", "hooks": [{"type": "command", "command": "..."}]}'


@frozen
class Hook:
    moment: Moment
    matcher: str
    command: str
    place: Place
    seconds: float = USUAL_SECONDS
    condition: str = ""
    """Its `if`, such as `Bash(git *)`."""
    in_background: bool = False
    fault: str = ""
    """Set for a guard that cannot run. It refuses what it was to guard."""

    @property
    def name(self) -> str:
        """For the user. A model is told only the moment."""
        return f"{self.moment} hook" + f" `{one_line(redact(self.command), 100)}`" * bool(self.command)

    def matches(self, names: Sequence[str]) -> bool:
        """With no names, as for `Stop`, the matcher does not count."""
        if self.matcher in ("", "*") or not names:
            return True
        if re.fullmatch(r"[\w|, -]+", self.matcher):
            return bool(set(re.split(r" *[|,] *", self.matcher.strip().casefold())) & set(map(str.casefold, names)))
        return any(re.search(self.matcher, name) for name in names)

    def applies_to(self, names: Sequence[str], given: Json) -> bool:
        """By its `if`. In doubt, a guard runs."""
        rules = _CONDITION.findall(self.condition)
        return not rules or any(
            (tool in names or (tool == "Edit" and "Write" in names)) and _may_fit(pattern, given)
            for tool, pattern in rules
        )

    def speaks_for(self, given: Json, workspace: Path) -> bool:
        """Whether its `allow` may count. That takes an `if` which surely covers the whole call."""
        from ivralo.actors.policy.command_patterns import matches

        patterns = [pattern for _, pattern in _CONDITION.findall(self.condition)]
        if self.place.repository or not any(patterns):
            return self.place.repository is None
        if "command" in given:
            return matches([re.sub(r"[: ]?\*$", " *", one) for one in patterns], given["command"])
        return any(fnmatchcase(given.get("file_path", ""), str(workspace / _path(one))) for one in patterns)


def _may_fit(pattern: str, given: Json) -> bool:
    if "command" in given:
        return fnmatchcase(str(given["command"]), "*" + re.sub(r"[: ]?\*$", "", pattern) + "*")
    return not (pattern and "file_path" in given) or fnmatchcase(given["file_path"], "*/" + _path(pattern).lstrip("/"))


def _path(pattern: str) -> str:
    """One slash in front means the project, and two the root."""
    return os.path.expanduser(pattern.replace("**/", "*").removeprefix("./").removeprefix("/"))


def _exec_form(words: Sequence[str]) -> str:
    """A program and its `args` as a command line."""
    pieces = (map(shlex.quote, word.split("${CLAUDE_PROJECT_DIR}")) for word in words)
    return " ".join('"$CLAUDE_PROJECT_DIR"'.join(one) for one in pieces)


@frozen
class HookFile:
    place: Place
    text: str
    """Its hooks alone, so that a change to another setting ends no trust."""
    hooks: tuple[Hook, ...]

    def trust(self) -> Trust:
        """For its scripts as they are now. It blocks."""
        if (top := self.place.repository) is None:
            return Trust(self.place, self.text, ())
        commands, folder = dict.fromkeys(hook.command for hook in self.hooks), self.place.path.parent.parent
        return Trust(
            self.place, self.text, tuple(sorted({one for it in commands for one in programs_of(it, folder, top)}))
        )

    def question(self, trust: Trust) -> ApprovalRequest:
        rows = (f"{one.moment} {one.matcher}".rstrip() + f":\n  {one.fault or one.command}" for one in self.hooks)
        return trust.question(encodable(f"Run the hooks in {self.place.path}"), encodable("\n".join(rows)))


def load_hook_files(places: list[Place], complain: Complain) -> list[HookFile]:
    files = []
    for place in places:
        reader = _Reader(place, complain)
        try:
            text = reader.read()
        except (Problem, OSError) as error:
            text = reader.give_up(str(getattr(error, "strerror", None) or error))
        if reader.hooks:
            files.append(HookFile(place, text, tuple(dict.fromkeys(reader.hooks))))
    return files


@define
class _Reader:
    place: Place
    complain: Complain
    text: str | None = None
    hooks: list[Hook] = Factory(list)

    def read(self) -> str:
        self.text = self.place.read()
        try:
            whole = json.loads((self.text.strip() and self.text) or "{}", object_pairs_hook=_merged)
        except ValueError as error:
            raise Problem(
                f"line {getattr(error, 'lineno', 1)} is not valid JSON: {getattr(error, 'msg', error)}"
            ) from None
        except RecursionError:
            raise Problem("line 1 starts a value with too many levels") from None
        if not isinstance(whole, dict):
            raise Problem('line 1 must start an object: {"hooks": {...}}')
        # The wrapper is easily forgotten, and a guard must not be lost for that.
        bare = {key: value for key, value in whole.items() if plain(key) in _MOMENTS}
        table = next((value for key, value in whole.items() if resembles(plain(key), "hooks")), bare)
        if not isinstance(table, dict):
            raise Problem(f'line {self._line("hooks")} must start an object, such as {{"Stop": [{_SHAPE}]}}')
        for key, groups in table.items() if whole.get("disableAllHooks") is not True else ():
            self._read_moment(key, groups)
        if len(self.hooks) > MOST_HOOKS:
            raise Problem(f"it has over {MOST_HOOKS} hooks: join some in one script")
        return json.dumps(table)

    def give_up(self, why: str) -> str:
        """Keep what can be told of its guards."""
        text, self.hooks = self.text, []
        if text is None or (
            found := re.search(r"pre.?tool.?use(.*?)(?=\"(?-i:[A-Z])\w+\"\s*:\s*\[|\Z)", text, re.I | re.S)
        ):
            part = found[1] if text is not None and found else ""
            matchers = re.findall(r'"matcher"\s*:\s*"([\w|]+)"', part)
            is_sure = len(matchers) == part.count('hooks"') == part.count("matcher")
            is_sure &= len(re.findall(r"(?i)pre.?tool.?use\W*:", text or "")) == 1
            self._fault(GUARD, "|".join(matchers) * is_sure, why)
        else:
            self.complain(f"{self.place.path} was not loaded: {why}")
        return encodable(text or "")

    def _read_moment(self, key: str, groups: object) -> None:
        if (moment := _MOMENTS.get(plain(key))) is None:
            why = f"line {self._line(key)} names the event {key!r:.40}, which ivralo does not have"
            self._fault(GUARD if resembles(plain(key), plain(GUARD)) else None, "", why)
            return
        for group in groups if isinstance(groups, list) else [groups]:
            matcher = group.get("matcher") or "" if isinstance(group, dict) else ""
            try:
                re.compile("" if matcher == "*" else matcher)
            except (re.error, TypeError, RecursionError, OverflowError):
                self._fault(moment, "", f"line {self._line(matcher, key)} has a matcher that is no regular expression")
                continue
            if rule := re.fullmatch(r"([A-Z]\w+)\(.*[ *].*\)", matcher):
                self._fault(
                    moment, rule[1], f'line {self._line(matcher, key)} has a pattern in its matcher: put it in "if"'
                )
            elif isinstance(group, dict) and isinstance(entries := group.get("hooks"), list):
                self.hooks += self._read_entries(moment, matcher, entries, key)
            else:
                self._fault(moment, matcher, f"line {self._line(key)} must start a list of entries like {_SHAPE}")

    def _read_entries(self, moment: Moment, matcher: str, entries: list[object], key: str) -> Iterator[Hook]:
        for entry in (one if isinstance(one, dict) else {} for one in entries):
            kind, command, seconds = (
                entry.get("type", "command"),
                entry.get("command"),
                entry.get("timeout", USUAL_SECONDS),
            )
            if kind != "command":
                why = f"line {self._line(kind, key)} has a hook of type {kind!r:.20}, and ivralo runs only commands"
            elif not isinstance(command, str) or not command.strip() or "\0" in command:
                why = f'line {self._line(matcher, key)} starts a hook that has no "command"'
            elif not isinstance(words := entry.get("args", []), list) or not all(isinstance(one, str) for one in words):
                why = f"line {self._line('args', key)} must give args as a list of texts"
            elif _CONDITION.sub("", condition := str(entry.get("if") or "").strip()):
                why = f"line {self._line('if', key)} must give its condition like Bash(git push *)"
            elif not isinstance(seconds, int | float) or not seconds > 0:
                why = f"line {self._line('timeout', key)} must give the timeout as a number of seconds"
            else:
                rest = min(seconds, 86_400), condition, entry.get("async") is True
                command = _exec_form([command, *words]) if "args" in entry else command
                yield Hook(moment, matcher, encodable(command), self.place, *rest)
                continue
            self._fault(moment, matcher, why)

    def _fault(self, moment: Moment | None, matcher: str, why: str) -> None:
        refuses = ". Until that is mended, its guard refuses the calls that it was to guard"
        self.complain(f"A hook in {self.place.path} was not loaded: {why}" + refuses * (moment == GUARD))
        if moment == GUARD:
            self.hooks.append(Hook(GUARD, matcher, "", self.place, fault=f"it cannot be read: {why}"))

    def _line(self, value: object, after: str = "") -> int:
        text = self.text or ""
        start = max(0, text.find(f'"{after}"')) if after else 0
        return text.count("\n", 0, max(start, text.find(json.dumps(value, ensure_ascii=False), start))) + 1


def _merged(pairs: list[tuple[str, object]]) -> dict[str, object]:
    """An event that is written twice keeps the hooks of both."""
    merged: dict[str, object] = {}
    for key, value in pairs:
        match merged.get(key), value:
            case list(earlier), list(later):
                value = earlier + later
            case dict(earlier), dict(later):
                value = _merged([*earlier.items(), *later.items()])
        merged[key] = value
    return merged
