"""The hooks before and after a call."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

import trio
from attrs import evolve

from ivralo.actors.agent.agent import Agent
from ivralo.actors.agent.hooks.running import Fired, fire
from ivralo.actors.events import Effect, FileChange, FilesChanged, Notice
from ivralo.actors.extensions.hooks.files import GUARD, Hook, Moment
from ivralo.actors.extensions.hooks.views import View, views_of, with_input
from ivralo.actors.policy.intent import Ruling
from ivralo.actors.tools.base import Outcome, Tool
from ivralo.runtime.errors import Problem, Refusal
from ivralo.runtime.models.messages import Json
from ivralo.runtime.text import one_line


async def before_call(agent: Agent, tool: Tool, call: str | None) -> tuple[Tool, Ruling]:
    """The call as the hooks leave it, and what they say to the gate. Raises `Refusal` if one denies it."""
    fired = await _guards(agent, tool, call)
    for one in fired:
        view = next(it for it in views_of(tool, str) if it.name == one.given["tool_name"])
        changed = one.reply.changed_input
        if changed and (new := with_input(tool, evolve(view, input=one.given["tool_input"]), changed)) is not tool:
            # The other guards judge the new call, and what they said of the old one counts no more.
            tool, fired = new, [one, *await _guards(agent, new, call, done=one.reply.hook)]
            told = f"The {one.reply.hook.moment} hook changed the call to: {tool.name} {one_line(tool.subject(), 300)}"
            agent.world.emit(Notice(agent.run, told))
            agent.post_note(told)
            break
    _pass_on(agent, fired)
    if asking := [one.reply for one in fired if one.reply.decision == "ask"]:
        return tool, Ruling(
            asks=" ".join(f"The {one.hook.name} asks: {one.reason or 'is this right?'}" for one in asking)
        )
    undecided = {one.reply.hook for one in fired if one.reply.decision != "allow"}
    own = (one.reply.hook for one in fired if one.reply.hook.speaks_for(one.given["tool_input"]))
    return tool, Ruling(allows=any(hook not in undecided for hook in own))


async def after_call(agent: Agent, tool: Tool, call: str, outcome: Outcome) -> None:
    """What the hooks say reaches the agent at its next step. What they do to an edited file is recorded, for undo."""
    if not (hooks := _matching(agent, "PostToolUse", tool)):
        return
    edited = outcome.files if tool.effect is Effect.EDIT else ()
    before = await _versions(agent, edited)
    try:
        fired = await fire(agent, hooks, partial(_inputs, tool, call, outcome))
    finally:
        with trio.CancelScope(shield=True):
            now = await _versions(agent, edited)
        if changes := tuple(
            FileChange(name, was, now[name]) for name, was in before.items() if now.get(name, was) != was
        ):
            agent.emit(FilesChanged(agent.run, changes, agent.in_workspace))
            agent.post_note(
                f"A hook then changed {', '.join(one.path for one in changes)}. Read it before you edit it."
            )
    _pass_on(agent, fired)
    for reply in (one.reply for one in fired if one.reply.decision == "deny"):
        agent.post_note(
            f"After {tool.name} {one_line(tool.subject())}, the {reply.hook.moment} hook says:\n{reply.reason}"
        )


async def _guards(agent: Agent, tool: Tool, call: str | None, done: Hook | None = None) -> list[Fired]:
    hooks = [hook for hook in _matching(agent, GUARD, tool) if hook != done]
    fired = await fire(agent, hooks, partial(_inputs, tool, call or "", None))
    for reply in (one.reply for one in fired if one.reply.decision == "deny"):
        raise Refusal(f"the {reply.hook.moment} hook stops this call" + f": {reply.reason}" * bool(reply.reason))
    return fired


def _matching(agent: Agent, moment: Moment, tool: Tool) -> list[Hook]:
    declared = agent.world.library.hooks.declared(moment) if agent.world.library.hooks else []
    views = views_of(tool, lambda path: str(agent.checkout.resolve(path))) if declared else []
    return [hook for hook in declared if _seen_by(hook, tool, views)]


def _seen_by(hook: Hook, tool: Tool, views: Sequence[View]) -> list[View]:
    if hook.moment != GUARD and len(views) > 1:
        views = views[:1]  # A formatter has no use for a file that is gone, and a check has not run yet.
    return [one for one in views if hook.matches(names := one.names(tool)) and hook.applies_to(names, one.input)]


def _inputs(tool: Tool, call: str, outcome: Outcome | None, hook: Hook, absolute: Callable[[str], str]) -> list[Json]:
    inputs = []
    for view in _seen_by(hook, tool, views_of(tool, absolute)):
        inputs.append(given := {"tool_name": view.name, "tool_input": view.input, "tool_use_id": call})
        if outcome:
            response: Json = {"stdout": outcome.text, "stderr": "", "success": True}
            given["tool_response"] = (
                response | {"filePath": path} if (path := view.input.get("file_path")) else response
            )
    return inputs


def _pass_on(agent: Agent, fired: Sequence[Fired]) -> None:
    for reply in (one.reply for one in fired if one.reply.context):
        agent.post_note(f"The {reply.hook.moment} hook adds:\n{reply.context}")


async def _versions(agent: Agent, paths: Sequence[str]) -> dict[str, str | None]:
    checkout, versions = agent.checkout, {}
    for path in paths:
        with suppress(Problem, OSError):
            place = checkout.writable(path)
            versions[checkout.name(place)] = await trio.to_thread.run_sync(agent.world.snapshots.take, place)
    return versions
