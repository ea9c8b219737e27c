"""Parsing and carrying out the calls of one reply. Each gets exactly one result, however it ends."""

import json
import math
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial

import trio
from attrs import Factory, define, evolve

from ivralo.actors.agent.agent import Agent
from ivralo.actors.agent.context import context_of
from ivralo.actors.agent.folder_instructions import give_instructions
from ivralo.actors.agent.repeats import MOST_REPEATS, Repeats, Signature, signature_of
from ivralo.actors.events import CallEnded, CallStarted, CallStatus, Notice
from ivralo.actors.policy.gate import Unattended
from ivralo.actors.policy.intent import Ruling
from ivralo.actors.policy.taint import AfterWeb, addresses_in
from ivralo.actors.tools.base import Context, Effect, Later, Outcome, Plan, Stale, Tool
from ivralo.actors.tools.shelf import CallTool
from ivralo.runtime.errors import Problem, Refusal, sole
from ivralo.runtime.models.messages import Call, Json, parse_arguments
from ivralo.runtime.promptly import promptly
from ivralo.runtime.text import clip, one_line
from ivralo.runtime.tracebacks import explain, is_internal

_EXCLUSIVE = (Effect.EDIT, Effect.RUN, Effect.GIT)
_UNFINISHED = Outcome("Stopped before it finished. It may have taken effect in part.", "it did not finish")
_CALLS_IN_ONE_GO = 64
"""Yielding after each would cost a round of every busy agent; never yielding would delay a stop."""
_MOST_PLANS = 50
"""For one call, while other processes keep changing what it is about."""
_DEEPEST = 32


@define
class Step:
    """One call of a reply, from its parsing to its result."""

    call: Call
    tool: Tool | Problem
    batch: Sequence[Tool]
    """All the valid calls of its reply."""
    signature: Signature
    repeats: Repeats
    follows: Sequence["Step"] = ()
    """Equal calls before it in its reply, if they are so many that their results could rule it out."""
    ended: trio.Event = Factory(trio.Event)
    changed: Tool | None = None
    """What a hook made of it."""

    @property
    def effect(self) -> Effect:
        return self.tool.effect if isinstance(self.tool, Tool) else Effect.NONE

    @property
    def is_change(self) -> bool:
        may_write = isinstance(self.tool, Tool) and self.effect is Effect.MCP and not self.tool.only_reads
        return may_write or self.effect in _EXCLUSIVE

    @property
    def holds_up_the_rest(self) -> bool:
        return self.is_change or self.effect is Effect.OPEN or (isinstance(self.tool, Tool) and self.tool.depth_limited)


async def run_calls(agent: Agent, calls: Sequence[Call], repeats: Repeats) -> None:
    """Start them in order. A change waits for the reads before it and holds up the rest; an opening holds up the
    rest until it has its handle."""
    steps = _steps(agent, calls, repeats)
    try:
        await (_run_alone(agent, *steps) if len(steps) == 1 else _run_together(agent, steps))
    finally:
        answer_the_rest(agent, "the work was stopped before this call began")
    await repeats.review()


async def _run_alone(agent: Agent, step: Step) -> None:
    """A nursery would yield to every busy agent."""
    started = _begin(agent, step)
    if rest := await _run_step(agent, step, started, partial(_attempt, agent, step)):
        await _run_step(agent, step, started, rest)


async def _run_together(agent: Agent, steps: Sequence[Step]) -> None:
    reads: list[Step] = []
    queued: deque[tuple[Step, CallStarted]] = deque()

    async def run(step: Step, started: CallStarted) -> None:
        if rest := await _run_step(agent, step, started, partial(_attempt, agent, step)):
            nursery.start_soon(_run_step, agent, step, started, rest)

    async def run_next() -> None:
        # Trio runs new tasks in either order, so each takes the call whose turn it is.
        await run(*queued.popleft())

    async with trio.open_nursery() as nursery:
        for number, step in enumerate(steps, 1):
            while step.is_change and reads:
                await reads.pop().ended.wait()
            while step.holds_up_the_rest and queued:
                await trio.lowlevel.checkpoint()
            if step.holds_up_the_rest:
                await run(step, _begin(agent, step))
            else:
                queued.append((step, _begin(agent, step)))
                nursery.start_soon(run_next)
            if step.effect is Effect.READ:
                reads.append(step)
            if number % _CALLS_IN_ONE_GO == 0:
                await trio.lowlevel.checkpoint()


def _steps(agent: Agent, calls: Sequence[Call], repeats: Repeats) -> list[Step]:
    most = agent.specialist.call_limit
    left = len(calls) if most is None else most - agent.calls_made
    steps: list[Step] = []
    batch: list[Tool] = []
    equals = defaultdict[Signature, list[Step]](list)
    for index, call in enumerate(_unwrapped(agent, one) for one in calls):
        tool = _parse_call(agent, call) if index < left else Refusal(f"the call_limit of {most} is reached")
        batch += [tool] if isinstance(tool, Tool) else []
        steps.append(step := Step(call, tool, batch, signature_of(call, tool), repeats))
        earlier = equals[step.signature]
        if len(earlier) + repeats.count(step.signature) >= MOST_REPEATS and not step.holds_up_the_rest:
            step.follows = earlier[-MOST_REPEATS:]
        earlier.append(step)
    return steps


def answer_the_rest(agent: Agent, why: str) -> None:
    for call in agent.record.unanswered:
        agent.emit(CallEnded(agent.run, call.id, one_line(call.name, 64), "", "stopped", why, f"Stopped: {why}."))


async def carry_out(agent: Agent, tool: Tool) -> Outcome:
    """A call that ivralo makes for the agent, and that is in no reply."""
    result = await _call(agent, *await _guarded(agent, tool, None), context_of(agent), None)
    outcome = result if isinstance(result, Outcome) else await result()
    give_instructions(agent, outcome.files)
    return outcome


async def _attempt(agent: Agent, step: Step) -> Outcome | Later:
    if isinstance(step.tool, Problem):
        raise step.tool
    await trio.lowlevel.checkpoint_if_cancelled()
    await _refuse_a_repeat(step)
    tool, ruling = await _guarded(agent, step.tool, step.call.id)
    step.changed = None if tool is step.tool else tool
    return await _call(agent, tool, ruling, context_of(agent, step.call.id, step.batch), step.call.id)


async def _guarded(agent: Agent, tool: Tool, call: str | None) -> tuple[Tool, Ruling | None]:
    """Check the agent's grants, then run the hooks, so that none sees a call that the agent may not make."""
    agent.world.gate.check(agent, type(tool))
    if not agent.world.library.hooks:
        return tool, None
    from ivralo.actors.agent.hooks.calls import before_call

    return await before_call(agent, tool, call)


async def _call(agent: Agent, tool: Tool, ruling: Ruling | None, context: Context, call: str | None) -> Outcome | Later:
    """Prepare, gate and run. No plan runs but one that the gate has judged."""
    gate, plans = agent.world.gate, 0
    while True:
        plan, plans = await tool.prepare(context), plans + 1
        seen = await gate.admit(agent, type(tool), plan.intent, tool.subject(), call, ruling)
        try:
            return await _perform(agent, tool, plan)
        except Stale:
            if seen or plans == _MOST_PLANS:
                raise


async def _refuse_a_repeat(step: Step) -> None:
    for earlier in step.follows:
        await earlier.ended.wait()
    if step.follows or step.effect in _EXCLUSIVE:
        await step.repeats.review()
    if reason := step.repeats.exhausted(step.signature):
        raise Refusal(reason)


async def _perform(agent: Agent, tool: Tool, plan: Plan) -> Outcome | Later:
    if tool.reads:
        agent.absorb(frozenset({tool.reads}))
    if tool.effect is Effect.READ:
        async with promptly(agent.world.reads):
            return await plan.run()
    if tool.effect not in _EXCLUSIVE:
        return await plan.run()
    agent.wait_on(tool.name)
    async with agent.checkout.lock:
        # An edit that was begun is finished and recorded, so that /undo knows of it.
        with trio.CancelScope(shield=tool.effect is Effect.EDIT):
            outcome = await plan.run()
    return outcome


def _begin(agent: Agent, step: Step) -> CallStarted:
    call, tool = step.call, step.tool
    subject, paths = (one_line(tool.subject()), tool.named_paths()) if isinstance(tool, Tool) else ("", ())
    started = CallStarted(
        agent.run, call.id, one_line(call.name, 64), subject, _arguments_as_data(call), step.effect, paths
    )
    agent.emit(started)
    return started


async def _run_step(
    agent: Agent,
    step: Step,
    started: CallStarted,
    work: Callable[[], Awaitable[Outcome | Later]],
) -> Later | None:
    """Gives the rest of a call that now only waits, which the caller must run in the same way."""
    status: CallStatus = "stopped"
    outcome: Outcome | Later = _UNFINISHED
    error: BaseException | None = None
    try:
        outcome = await work()
        status = "error" if isinstance(outcome, Outcome) and outcome.failed else "ok"
    except* Exception as errors:
        error, message = sole(errors), explain(errors)
        status = "refused" if isinstance(error, Refusal) else "error"
        outcome = Outcome(f"{status.capitalize()}: {message}", message.partition("\n")[0])
        if is_internal(error):
            # A call's line is cut to fit, and the name of the traceback's file must be whole.
            agent.world.emit(Notice(agent.run, message))
    finally:
        # No checkpoint since the tool returned: a report that it collected cannot be lost on the way.
        if isinstance(outcome, Outcome):
            made = evolve(started, subject=one_line(step.changed.subject())) if step.changed else started
            _end(agent, made, status, outcome, error)
            step.repeats.record(step.signature, step.effect, outcome, ok=status == "ok")
            step.ended.set()
    if not isinstance(outcome, Outcome):
        return outcome
    if status == "ok" and isinstance(step.tool, Tool):
        give_instructions(agent, outcome.files)
        if agent.world.library.hooks:
            from ivralo.actors.agent.hooks.calls import after_call

            await after_call(agent, step.changed or step.tool, step.call.id, outcome)
    return None


def _end(agent: Agent, started: CallStarted, status: CallStatus, outcome: Outcome, error: BaseException | None) -> None:
    if report := outcome.report:
        agent.absorb(report.taint)
    links = addresses_in(outcome.outside)
    agent.world.gate.known_addresses.update(links)
    # Tools cut their own output, and better; this is for an error or a tool that did not.
    text = outcome.text if report else clip(outcome.text, agent.max_chars + 1000, "Ask for a smaller part.")
    agent.emit(
        CallEnded(
            agent.run,
            started.call,
            started.tool,
            started.subject,
            status,
            one_line(outcome.summary, 200),
            text,
            outcome.diff,
            error.would_change if isinstance(error, Unattended) else "",
            source=(report.stands_for or report.run) if report else None,
            links=links,
            source_task=report.task if report else 0,
            effect=started.effect,
            files=outcome.files,
            own_lines=outcome.own_lines,
            images=outcome.images,
            after_web=isinstance(error, AfterWeb),
            tracked=outcome.tracked,
        )
    )


def _unwrapped(agent: Agent, call: Call) -> Call:
    """The call that a `call_tool` stands for."""
    if call.name != CallTool.name:
        return call
    given = call.parsed_arguments()
    if not ((tool := agent.world.library.tools.get(str(given.get("name")))) and tool.shelved):
        return call
    inner = given.get("arguments") or {}
    return evolve(call, name=tool.name, arguments=inner if isinstance(inner, str) else json.dumps(inner))


def _parse_call(agent: Agent, call: Call) -> Tool | Problem:
    if (tool := agent.world.library.tools.get(call.name)) is None:
        offered = [spec.name for spec in agent.opening.tools] if agent.opening else []
        return Problem(f"no tool is called {call.name!r:.70}. Use one of: {', '.join(offered)}")
    try:
        return tool.parse(_arguments(call))
    except Problem as problem:
        if reason := agent.world.gate.why_not_held(agent, tool):
            return Refusal(reason)
        names = tool.spec(context_of(agent)).parameters.get("properties", ())
        return Problem(f"{problem}. Call {call.name}({', '.join(names)})")


def _arguments_as_data(call: Call) -> Json:
    """Empty unless they are an object that any JSON reader can take."""
    with suppress(Problem):
        if _is_plain(arguments := _arguments(call), _DEEPEST):
            return arguments
    return {}


def _is_plain(value: object, depth: int) -> bool:
    if isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return depth > 0 and all(_is_plain(item, depth - 1) for item in items)
    return not isinstance(value, float) or math.isfinite(value)


def _arguments(call: Call) -> Json:
    try:
        arguments = parse_arguments(call.arguments.strip() or "{}")
    except (ValueError, RecursionError) as error:
        raise Problem(f"the arguments are not valid JSON ({error})") from None
    if not isinstance(arguments, dict):
        raise Problem("the arguments must be a JSON object")
    return arguments
