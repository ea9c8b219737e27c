"""Standing approvals, and whether they cover a call. Everything here is pure."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

from attrs import frozen

from ivralo.actors.events import QuestionKind
from ivralo.runtime.errors import UsageProblem

if TYPE_CHECKING:
    from ivralo.actors.policy.command_patterns import Prefix


@frozen
class ApprovalRequest:
    """Something that only a person, or a standing approval, can allow."""

    kind: QuestionKind
    tool: str | None
    """The name under which a standing approval covers it. None: it asks every time."""
    title: str
    detail: str = ""
    syntax: str = "text"
    command: str | None = None
    confined: bool = False
    """Whether it can touch nothing but a worktree."""
    files: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()


@frozen
class Asker:
    run: str
    lineage: tuple[str, ...]
    """Its run and those of the coders above it."""
    read_web: bool


@frozen
class AllowRule:
    tool: str | None
    """None: whatever is confined to `worktree`."""
    pattern: str | Prefix | None = None
    """A pattern that the user wrote, or the prefix that an `a` gave."""
    confined_only: bool = False
    worktree: str | None = None
    """The run of the coder whose worktree, with its children's, it is limited to."""
    despite_web: str | None = None
    """The run in whose dialog it was given, if that said that the run had read the web."""


def covered(need: ApprovalRequest, asker: Asker, rules: Sequence[AllowRule]) -> bool:
    if need.tool is None:
        return False
    fitting = [
        standing
        for standing in rules
        if standing.tool in (need.tool, None)
        and (need.confined or not standing.confined_only)
        and (standing.worktree is None or standing.worktree in asker.lineage)
        and (not asker.read_web or standing.despite_web == asker.run)
    ]
    if any(standing.pattern is None for standing in fitting):
        return True
    if not fitting or need.command is None:
        return False
    from ivralo.actors.policy.command_patterns import matches

    return matches([standing.pattern for standing in fitting if standing.pattern], need.command)


def offers(need: ApprovalRequest, asker: Asker) -> dict[str, tuple[str, list[AllowRule]]]:
    """The keys beyond yes and no: what each means, and the standing approvals that it gives."""
    web = asker.run if asker.read_web else None
    found: dict[str, tuple[str, list[AllowRule]]] = {}
    if need.command is not None:
        from ivralo.actors.policy.command_patterns import prefix_patterns

        if patterns := prefix_patterns(need.command):
            given = [AllowRule(need.tool, pattern, need.confined, despite_web=web) for pattern in patterns]
            proviso = ", with usual options" if any(pattern.usage for pattern in patterns) else ""
            found["a"] = f"yes to {', '.join(map(str, patterns))} for the session{proviso}", given
    elif need.tool and need.kind in ("edit", "patch", "git", "mcp"):
        what = "all edits and patches" if need.tool == "edit_file" else need.tool
        found["a"] = f"yes to {what} for the session", [AllowRule(need.tool, despite_web=web)]
    if need.confined:
        found["w"] = "yes to all in this worktree", [AllowRule(None, None, True, asker.run, web)]
    return found


def approval_name(tool: str) -> str:
    return "edit_file" if tool == "write_file" else tool


def parse_rule(rule: str, where: str, tools: Collection[str]) -> AllowRule:
    """From `edit_file` or `run_command(uv run pytest *)`."""
    parts = re.fullmatch(r"([\w-]+)(?:\((.*\S.*)\))?", rule.strip(), re.DOTALL)
    if not parts or not (parts[1] in tools or parts[1].startswith("mcp__")):
        raise UsageProblem(
            f"{where}: no tool is called {rule!r}. Use run_command(PATTERN) or one of: {', '.join(tools)}"
        )
    if parts[2] and parts[1] != "run_command":
        raise UsageProblem(f"{where}: only run_command takes a pattern; write {parts[1]} alone")
    if parts[2]:
        from ivralo.actors.policy.command_patterns import is_pattern

        if not is_pattern(parts[2]):
            raise UsageProblem(
                f"{where}: {rule!r} can never match: a pattern is one simple command, with no ;, &&, |, $ or "
                "redirection. Give each command its own entry"
            )
    return AllowRule(approval_name(parts[1]), parts[2] and parts[2].strip())
