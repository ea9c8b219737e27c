"""Standing approvals, and whether they cover a call. Everything here is pure."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from attrs import evolve, frozen

from ivralo.actors.events import FileStat, Passage, QuestionKind, Rule, RuleSource
from ivralo.actors.policy.intent import Traits
from ivralo.runtime.errors import UsageProblem

if TYPE_CHECKING:
    from ivralo.actors.policy.command_patterns import Prefix

CONFINED = "confined"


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
    """Whether it can touch nothing but a worktree, or runs in the workspace's sandbox."""
    files: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    call: str | None = None
    passages: tuple[Passage, ...] = ()
    stats: tuple[FileStat, ...] = ()
    choices: tuple[tuple[str, str], ...] = ()
    """Keys of its own, each with its meaning."""
    confinable: bool = False
    """It would run as the user, and could run in the workspace's sandbox instead."""
    for_coders: bool = False
    """It is confined to a copy for the asker's coders, and not to the workspace."""
    changes: bool = False
    """Plan mode rules it out."""
    granted: tuple[AllowRule, ...] = ()
    """Standing approvals that hold for this request alone."""


@frozen
class Asker:
    run: str
    lineage: tuple[str, ...]
    """Its run and those of the coders above it."""
    read_web: bool
    worktrees: str = ""
    """The run over whose worktrees its `w` holds, if that is not its own."""
    in_workspace: bool = False


@frozen
class AllowRule:
    """A standing approval."""

    source: RuleSource
    tool: str | None
    """None: whatever is confined."""
    pattern: str | Prefix | None = None
    """A pattern that the user wrote, or the prefix that an `a` gave."""
    confined_only: bool = False
    worktree: str | None = None
    """The run of the coder whose worktree, with its children's, it is limited to."""
    despite_web: str | None = None
    """The run in whose dialog it was given, if that said that the run had read the web."""

    @property
    def confines_all(self) -> bool:
        """Whether it puts the commands of the main agent and members in the workspace's sandbox."""
        return self.tool is None and self.worktree is None

    def as_data(self) -> Rule:
        tool = self.tool or (CONFINED if self.confines_all else "all in the worktree")
        return Rule(f"{tool}({self.pattern})" if self.pattern else tool, self.source)


def covering(request: ApprovalRequest, asker: Asker, rules: Sequence[AllowRule]) -> list[AllowRule]:
    """The rules that between them allow it, with none to spare. Empty if it must be asked for."""
    if request.tool is None:
        return []
    fitting = [
        rule
        for rule in (*rules, *request.granted)
        if rule.tool in (request.tool, None)
        and (request.confined or not rule.confined_only or (request.confinable and rule.confines_all))
        and (rule.worktree is None or rule.worktree in asker.lineage)
        and (not asker.read_web or rule.despite_web == asker.run)
    ]
    if whole := [rule for rule in fitting if rule.pattern is None]:
        return whole[:1]
    if not fitting or request.command is None:
        return []
    from ivralo.actors.policy.command_patterns import matching

    by_pattern = {rule.pattern: rule for rule in reversed(fitting) if rule.pattern}
    return [by_pattern[pattern] for pattern in matching(list(by_pattern), request.command)]


def offers(request: ApprovalRequest, asker: Asker) -> dict[str, tuple[str, list[AllowRule]]]:
    """The keys beyond yes and no: what each means, and the standing approvals that it gives."""
    web = asker.run if asker.read_web else None
    found: dict[str, tuple[str, list[AllowRule]]] = {}
    if request.command is not None:
        from ivralo.actors.policy.command_patterns import prefix_patterns

        if patterns := prefix_patterns(request.command):
            given = [AllowRule("a", request.tool, pattern, request.confined, despite_web=web) for pattern in patterns]
            proviso = ", with usual options" if any(pattern.usage for pattern in patterns) else ""
            found["a"] = f"yes to {', '.join(map(str, patterns))} for the session{proviso}", given
    elif request.tool and request.kind in ("edit", "patch", "git", "mcp"):
        what = "all edits and patches" if request.tool == "edit_file" else request.tool
        found["a"] = f"yes to {what} for the session", [AllowRule("a", request.tool, despite_web=web)]
    if "a" in found and not asker.read_web:
        found["p"] = "the same, saved for this project", [evolve(rule, source="p") for rule in found["a"][1]]
    if request.confinable or (request.tool and request.confined and asker.in_workspace and not request.for_coders):
        found["w"] = "run it, and all later commands, in a sandbox", [AllowRule("w", None, None, True, None, web)]
    elif request.confined and request.tool:
        where = "this worktree" if len(asker.lineage) > 1 and not asker.worktrees else "its coders' worktrees"
        found["w"] = f"yes to all in {where}", [AllowRule("w", None, None, True, asker.worktrees or asker.run, web)]
    return found


def parse_rule(
    rule: str, where: str, tools: Mapping[str, type[Traits]], source: RuleSource = "allow_tools"
) -> AllowRule:
    """From `edit_file`, `confined` or `run_command(uv run pytest *)`."""
    if rule.strip() == CONFINED:
        return AllowRule(source, None, confined_only=True)
    parts = re.fullmatch(r"([\w-]+)(?:\((.*\S.*)\))?", rule.strip(), re.DOTALL)
    if not parts or not (parts[1] in tools or parts[1].startswith("mcp__")):
        raise UsageProblem(
            f"{where}: no tool is called {rule!r}. Use run_command(PATTERN), confined or one of: {', '.join(tools)}"
        )
    traits = tools.get(parts[1], Traits)
    if parts[2] and not traits.takes_patterns:
        raise UsageProblem(f"{where}: only run_command takes a pattern; write {parts[1]} alone")
    if parts[2]:
        from ivralo.actors.policy.command_patterns import is_pattern

        if not is_pattern(parts[2]):
            raise UsageProblem(
                f"{where}: {rule!r} can never match: a pattern is one simple command, with no ;, &&, |, $ or "
                "redirection. Give each command its own entry"
            )
    return AllowRule(source, traits.allowed_as or parts[1], parts[2] and parts[2].strip())
