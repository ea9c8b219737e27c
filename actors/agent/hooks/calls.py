"""The hooks before and after a call."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

import trio
from attrs import evolve

from ivralo.actors.agent.agent import Agent
from ivralo.actors.agent.hooks.moments import add_context
from ivralo.actors.agent.hooks.running import Fired, fire, on_record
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
    fired, changers = await _guards(agent, tool, call, ()), list[Fired]()
    while change := next(((one, new) for one in fired if (new := _changed(tool, one)) is not tool), None):
        # The other guards judge the new call, and what they said of the old one counts no more.
        changers, tool = [*changers, change[0]], change[1]
        fired = await _guards(agent, tool, call, [one.reply.hook for one in changers])
    if changers:
        agent.world.emit(
            Notice(agent.run, told := f"A hook changed the call to: {tool.name} {one_line(tool.subject(), 300)}")
        )
        agent.post_note(told)
    add_context(agent, (one.reply for one in (*changers, *fired)))
    if asking := [one.reply for one in (*changers, *fired) if one.reply.decision == "ask"]:
        return tool, Ruling(
            asks=" ".join(f"The {one.hook.name} asks: {one.reason or 'is this right?'}" for one in asking)
        )
    judges, whole = [*changers[-1:], *fired], views_of(tool, str)[0].name
    undecided = {one.reply.hook for one in judges if one.reply.decision != "allow"}
    saw_it_whole = (one for one in judges if one.given["tool_name"] == whole and one.reply.hook not in undecided)
    return tool, Ruling(
        any(one.reply.hook.speaks_for(one.given["tool_input"], agent.checkout.workspace) for one in saw_it_whole)
    )


def _changed(tool: Tool, fired: Fired) -> Tool:
    if not fired.reply.changed_input:
        return tool
    view = next(one for one in views_of(tool, str) if one.name == fired.given["tool_name"])
    return with_input(tool, evolve(view, input=fired.given["tool_input"]), fired.reply.changed_input)


async def after_call(agent: Agent, tool: Tool, call: str, outcome: Outcome) -> None:
    """What the hooks say reaches the agent at its next step. What they do to files is recorded, for undo."""
    if not (hooks := _matching(agent, "PostToolUse", tool)):
        return
    edited = outcome.files if tool.effect is Effect.EDIT else ()
    before = await _versions(agent, edited)
    async with on_record(agent, {tool.effect} - {Effect.OPEN}):
        try:
            fired = await fire(agent, hooks, partial(_inputs, tool, call, outcome))
        finally:
            with trio.CancelScope(shield=True):
                now = await _versions(agent, edited)
            if changes := tuple(
                FileChange(name, was, now[name]) for name, was in before.items() if now.get(name, was) != was
            ):
                agent.emit(FilesChanged(agent.run, changes, agent.in_workspace, shared=True))
                agent.post_note(
                    f"A hook then changed {', '.join(one.path for one in changes)}. Read it before you edit it."
                )
    add_context(agent, (one.reply for one in fired))
    for reply in (one.reply for one in fired if one.reply.decision == "deny"):
        agent.post_note(
            f"After {tool.name} {one_line(tool.subject())}, the {reply.hook.moment} hook says:\n{reply.reason}"
        )


async def _guards(agent: Agent, tool: Tool, call: str | None, done: Sequence[Hook]) -> list[Fired]:
    hooks = [hook for hook in _matching(agent, GUARD, tool) if hook not in done]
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


async def _versions(agent: Agent, paths: Sequence[str]) -> dict[str, str | None]:
    checkout, versions = agent.checkout, {}
    for path in paths:
        with suppress(Problem, OSError):
            place = checkout.writable(path)
            versions[checkout.name(place)] = await trio.to_thread.run_sync(agent.world.snapshots.take, place)
    return versions
