"""The one gate between a call and its effect: grant, taint, limits, approval, in that order."""

from collections.abc import Iterator
from typing import Protocol

import trio
from attrs import Factory, define, evolve

from ivralo.actors.events import Approved, Effect, Event, QuestionKind, RunStarted, Taint, Waiting
from ivralo.actors.policy.approvals import AllowRule, ApprovalRequest, Asker, covering
from ivralo.actors.policy.budget import Budget
from ivralo.actors.policy.dialogs import Answer, Dialogs
from ivralo.actors.policy.grants import ROLES, Grants
from ivralo.actors.policy.intent import Intent, Ruling, Traits
from ivralo.actors.policy.project import Project
from ivralo.actors.policy.taint import check_taint, could_leak
from ivralo.actors.record.record import Record
from ivralo.actors.settings import Settings
from ivralo.actors.specialist import Specialist
from ivralo.runtime.errors import Refusal
from ivralo.runtime.home import holds_user_folder
from ivralo.runtime.programs import repository_top
from ivralo.runtime.text import one_line

_CHANGES: dict[Effect, QuestionKind] = {
    Effect.EDIT: "edit",
    Effect.RUN: "command",
    Effect.GIT: "git",
    Effect.MCP: "mcp",
    Effect.SEND: "send",
}


class Unattended(Refusal):
    """Refused only because nobody was there to ask."""

    def __init__(self, message: str, would_change: str) -> None:
        super().__init__(message)
        self.would_change = would_change


class Caller(Protocol):
    """An agent, as far as the gate looks at it."""

    who: RunStarted
    specialist: Specialist
    grants: Grants
    budget: Budget
    record: Record
    call_taint: Taint

    @property
    def in_workspace(self) -> bool: ...

    def lineage(self) -> Iterator["Caller"]: ...

    def heading(self) -> str: ...

    def emit(self, event: Event) -> None: ...


@define
class Gate:
    """One for a session. `check` and `admit` raise `Refusal` unless the call may go on."""

    settings: Settings
    dialogs: Dialogs
    attended: bool
    project: Project
    known_addresses: set[str] = Factory(set)
    """Those that the user, a page or an account wrote."""
    assumed_web: str = ""
    """Sentences on the tools that count as the web only because nothing says otherwise."""
    planning: bool = False
    _unconfinable: str | None = None
    _proving: trio.Lock = Factory(trio.Lock)

    def why_not_held(self, caller: Caller, tool: type[Traits]) -> str:
        """Empty if the agent holds the tool. This decides both what is offered and what is carried out."""
        if missing := tool.grants - caller.grants:
            return "no " + ", ".join(sorted(missing))
        if caller.who.kind not in tool.agent_kinds:
            return f"{tool.name} is not given to {f'{caller.who.kind}s' if caller.who.parent else 'the main agent'}"
        lineage = list(caller.lineage())
        if tool.depth_limited and (depth := sum(not ROLES[one.who.kind].stands_in for one in lineage) - 1) >= (
            most := self.settings.limits.max_depth
        ):
            return f"you are at depth {depth}, and limits.max_depth = {most}"
        for above in lineage:
            if above.specialist.withholds(tool.name, tool.grants):
                return f"the {above.specialist.name}'s file rules out {tool.name}"
        return ""

    def check(self, caller: Caller, tool: type[Traits], *, by_user: bool = False) -> None:
        """Judge by the tool alone, before the call is prepared. No web page can have written the user's own."""
        if reason := self.why_not_held(caller, tool):
            raise Refusal(reason)
        if tool.effect in _CHANGES and not tool.only_reads:
            self.require_no_plan()
        if not by_user:
            check_taint(tool.effect, caller.call_taint, ROLES[caller.who.kind], self.assumed_web)
        if tool.effect is Effect.OPEN and caller.budget.spent:
            raise Refusal(caller.budget.spent)

    async def admit(
        self,
        caller: Caller,
        tool: type[Traits],
        intent: Intent,
        subject: str,
        call: str | None,
        ruling: Ruling | None = None,
    ) -> bool:
        """Judge what the prepared call would do. True if the user saw it and said yes."""
        if intent.instances:
            caller.budget.check_instances(intent.instances)
        if intent.check:
            await self._admit_check(caller, intent.check, call)
        if intent.private and not ROLES[caller.who.kind].faces_user:
            raise Refusal(intent.private)
        request = self._request(caller, tool, intent, title := one_line(f"{tool.name} {subject}", 200))
        if ruling and ruling.asks:
            request = request or ApprovalRequest("hook", None, title, intent.detail or subject)
            warnings = (*request.warnings, ruling.asks)
            return await self.approve(caller, evolve(request, tool=None, command=None, warnings=warnings, call=call))
        if request is None:
            return False
        # A hook judges the words alone, as a pattern does, and it cannot know what the run has read.
        if ruling and ruling.allows and not intent.warnings and not caller.call_taint:
            request = evolve(request, granted=(AllowRule("hook", request.tool),))
        confinable = intent.confinable and self.attended and not await self.why_no_sandbox()
        return await self.approve(caller, evolve(request, call=call, confinable=confinable))

    def require_no_plan(self) -> None:
        if self.planning:
            raise Refusal("plan mode is on, so nothing is changed or run. Read, and give your plan as your answer")

    @property
    def sandboxing(self) -> bool:
        """Whether the commands of the main agent and members run in the workspace's sandbox."""
        return any(rule.confines_all for rule in self.dialogs.rules)

    async def why_no_sandbox(self) -> str:
        """Empty if the workspace can have one."""
        if holds_user_folder(repository_top(self.project.workspace) or self.project.workspace):
            return "the workspace or its repository holds the home folder"
        if not await self.can_confine():
            return "no sandbox can start (ivralo doctor says why)"
        return ""

    async def drop_unusable_rules(self) -> str:
        """Gives the reason, if there were any."""
        if reason := self.sandboxing and await self.why_no_sandbox():
            self.dialogs.rules[:] = [rule for rule in self.dialogs.rules if not rule.confines_all]
        return reason or ""

    def allowed(self, caller: Caller) -> str:
        """What it may do when nobody is there."""
        if not ROLES[caller.who.kind].acts_unattended:
            return "You only read."
        names = ", ".join(dict.fromkeys(rule.as_data().allows for rule in self.dialogs.rules))
        notes = {
            " edit_file covers all file tools.": any(rule.tool == "edit_file" for rule in self.dialogs.rules),
            " confined covers every command without outside=true.": self.sandboxing,
        }
        return f"Beyond reading, the user allows {names or 'nothing'}." + "".join(filter(notes.get, notes))

    async def approve(self, caller: Caller, request: ApprovalRequest) -> bool:
        """Return True once the user allows it, or False once a standing approval does; raise `Refusal` otherwise."""
        if not (answer := await self.decide(caller, request)).yes:
            raise Refusal(said_no(answer))
        return not (answer.rules or (request.confinable and answer.key == "w"))  # That is for another plan.

    async def decide(self, caller: Caller, request: ApprovalRequest) -> Answer:
        """The answer of a standing approval or of the user. Raises `Unattended` if there is neither."""
        asker = _asker(caller, request)
        if request.changes:
            self.require_no_plan()
        if rules := self.covering(caller, request):
            answer = Answer("y", rules=rules)
        elif self.attended:
            caller.emit(Waiting(asker.run, "your answer", "user"))
            answer = await self.dialogs.ask(request, asker, caller.heading(), caller.record.task.brief)
        else:
            raise self._unattended(request, asker, caller)
        if request.changes:
            self.require_no_plan()
        if answer.yes:
            key, used = None if answer.rules else answer.key, tuple(rule.as_data() for rule in answer.rules)
            caller.emit(Approved(asker.run, request.kind, request.title, request.call, key, used))
        return answer

    def covering(self, caller: Caller, request: ApprovalRequest) -> list[AllowRule]:
        may_act = self.attended or ROLES[caller.who.kind].acts_unattended
        return covering(request, _asker(caller, request), self.dialogs.rules) if may_act else []

    async def _admit_check(self, caller: Caller, command: str, call: str | None) -> None:
        needs = frozenset({"code.run"})
        if not needs <= caller.grants or any(
            one.specialist.withholds("run_command", needs) for one in caller.lineage()
        ):
            raise Refusal("no code.run, which a check needs: leave check out")
        # One that cannot be confined asks each time that it runs, and unattended no instance has a patch to check.
        if self.attended and await self.can_confine():
            title = "Check the coder's patch with this command, confined"
            await self.approve(
                caller,
                ApprovalRequest(
                    "command", "run_command", title, command, "bash", command, True, call=call, for_coders=True
                ),
            )

    async def can_confine(self) -> bool:
        return self.settings.confine and not await self.why_unconfinable()

    async def why_unconfinable(self) -> str:
        """Empty if the sandbox has proved itself, which it does once in a session."""
        from ivralo.runtime.worker.confinement import check_confinement

        async with self._proving:
            if self._unconfinable is None:
                self._unconfinable = await check_confinement(self.project.home)
        return self._unconfinable

    def _request(self, caller: Caller, tool: type[Traits], intent: Intent, title: str) -> ApprovalRequest | None:
        if intent.lift:
            title = f"Lend {', '.join(sorted(intent.lift))} to {intent.borrower}"
            return ApprovalRequest("lift", None, title, intent.detail)
        if kind := _CHANGES.get(tool.effect):
            in_worktree = not caller.in_workspace
            confined = intent.confined or (in_worktree and kind == "edit")
            loose = in_worktree and kind == "command" and not confined
            warnings = ("Runs unconfined, because the settings say confine = false.",) * loose + intent.warnings
            name = None if kind == "send" or intent.always_asks else tool.allowed_as or tool.name
            return ApprovalRequest(
                kind,
                name,
                title,
                intent.detail,
                intent.syntax,
                intent.command,
                confined,
                (),
                warnings,
                changes=not tool.only_reads,
            )
        if intent.private:
            return ApprovalRequest("read", tool.name, title, intent.private)
        if could_leak(tool.effect, intent, caller.call_taint, self.known_addresses):
            warning = "The model wrote this after reading outside text, and it could carry private data out."
            return ApprovalRequest("fetch", tool.name, title, intent.address or intent.detail, warnings=(warning,))
        return None

    def _unattended(self, request: ApprovalRequest, asker: Asker, caller: Caller) -> Unattended:
        if request.tool is None:
            why = "this always needs the user's yes, and nobody is here to give it"
        elif not ROLES[caller.who.kind].acts_unattended:
            why = "nobody is here to approve it, so you only read. Do not retry: the report shows what you would change"
        elif asker.read_web:
            why = f"nobody is here to approve it, and --allow lapsed when this run read the web{self.assumed_web}"
        else:
            why = f"nobody is here to approve it; the user can pass --allow {request.tool}"
            why += f". {self.allowed(caller).removesuffix('.')}" * bool(self.dialogs.rules)
        if request.kind in (*_CHANGES.values(), "hook"):
            message = ". ".join(filter(None, (why, " ".join(request.warnings))))
            return Unattended(message, request.detail or request.title)
        return Unattended(f"{request.detail if request.kind == 'read' else request.title}: {why}", "")


def said_no(answer: Answer) -> str:
    return "the user said no" + (f": {answer.reason}" if answer.reason else "")


def _asker(caller: Caller, request: ApprovalRequest) -> Asker:
    # A patch or a host is judged by all that its coder has read; a call, by what was known when the model wrote it.
    taint = caller.record.taint if request.kind in ("patch", "host") else caller.call_taint
    lineage = tuple(one.who.run for one in caller.lineage())
    return Asker(
        caller.who.run,
        lineage,
        "web" in taint,
        lineage[1] if ROLES[caller.who.kind].stands_in else "",
        caller.in_workspace,
    )
