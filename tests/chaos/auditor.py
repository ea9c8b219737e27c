"""The rules that must hold whatever happens, checked against a session's events and what the server saw."""

import re
from collections import Counter, defaultdict

import psutil
import pytest

from ivralo.actors import events as e


def survivors(mark):
    return [process.pid for process in psutil.process_iter(["cmdline"]) if mark in (process.info["cmdline"] or ())]


class Auditor:
    def __init__(self, session, provider):
        self.session, self.provider, self.limits = session, provider, session.world.settings.limits
        self.faults = []
        self.runs, self.agents = {}, {}
        self.working, self.judges, self.kept = set(), set(), set()
        self.seen = Counter()
        self.reports = Counter()
        self.turn, self.turn_of, self.opened = 0, {}, Counter()
        self.tells = defaultdict(list)
        self.accepted = set()
        """Tells whose sender was told that they will be read."""
        self.dialogs = {}
        self.marks = defaultdict(list)
        self.received = set()
        self.reported_tokens = self.summed_tokens = 0
        self.reported_cost = self.summed_cost = e.Cost()
        self.billed = 0.0

    def __call__(self, event):
        # A listener must not raise.
        try:
            self._check(event)
        except Exception as fault:
            fault.add_note(f"at {event}")
            self.faults.append(fault)

    def lineage(self, run):
        return [run, *self.lineage(self.runs[run].parent)] if run else []

    def _check(self, event):
        self.seen[type(event).__name__] += 1
        match event:
            case e.Checked():
                self.marks[event.run] += re.findall(r"sleep (\d+\.\d+)", event.verdict.command)
            case e.RunStarted():
                self.runs[event.run], self.agents[event.run] = event, self.session.world.agents[event.run]
            case e.TaskStarted():
                self._began(self.runs[event.run])
            case e.Told():
                self.tells[event.run].append(event.text)
                self.accepted.discard(event.text)
            case e.Asked():
                self.dialogs[event.question.id] = event.run
            case e.Settled():
                del self.dialogs[event.question]
            case e.CallStarted():
                assert event.call not in self.provider.broken_calls, "a call of a broken stream ran"
                assert event.run in self.working, "a call came after the report"
                self.marks[event.run] += re.findall(r"sleep (\d+\.\d+)", event.subject)
            case e.Replied(usage=usage) if usage:
                self.received.add(int(re.search(r"#(\d+)\.", event.message.text)[1]))
            case e.Compacted():
                summaries = [one.text for one in event.history if "replaced by this summary" in one.text]
                self.received.add(int(re.search(r"#(\d+)\.", summaries[0])[1]))
            case e.RequestEnded(usage=usage) if usage:
                self.billed += self.provider.dollars.pop(usage.output)
            case e.Reported():
                self._reported(event)
            case e.TurnEnded():
                self.summed_tokens += event.summary.tokens
                self.summed_cost += event.summary.cost

    def _began(self, who):
        assert who.run not in self.working
        self.working.add(who.run)
        self.turn += who.kind == "main"
        self.turn_of[who.run] = self.turn_of[who.parent] if who.parent else self.turn
        if who.kind in ("instance", "coder", "attempt"):
            assert set(who.grants) <= {*self.runs[who.parent].grants, *who.lifted}, "grants widened"
            assert not who.lifted or self.runs[who.parent].kind == "main", "an account read was lifted below the top"
            assert not {"git.commit", "git.push"} & set(who.grants), "a git write reached an instance"
            depth = sum(self.runs[run].kind != "attempt" for run in self.lineage(who.run)) - 1
            assert depth <= self.limits.max_depth, "too deep"
            self.opened[self.turn_of[who.run]] += not (who.kind == "attempt" and who.parent not in self.judges)
            self.judges.update([who.parent] * (who.kind == "attempt"))
            assert self.opened[self.turn_of[who.run]] <= self.limits.max_instances, "too many instances"

    def _reported(self, report):
        run = report.run
        assert run in self.working, "a second report"
        self.working.remove(run)
        self.reports[run] += 1
        self.kept.add(report.kept)
        if run not in self.judges:  # Its report adds up those of its attempts.
            self.reported_tokens += report.tokens
            self.reported_cost += report.cost
        assert run not in self.dialogs.values(), "a dialog outlived its asker"
        for text in self.tells.pop(run, ()):
            if run in self.judges:  # It passes them on.
                continue
            read = any(text in said for said in self.provider.said)
            assert read or text in report.undelivered, "a tell was lost"
            assert read or report.status != "done", "it finished without reading a tell that it had accepted"
        if self.runs[run].kind not in ("main", "member"):
            assert not [other for other in self.working if run in self.lineage(other)], "a child outlived its opener"
            self._all_gone(run)

    def _all_gone(self, run):
        nursery = getattr(self.agents[run], "nursery", None)
        assert not (nursery and nursery.child_tasks), "a task outlived its owner"
        assert not [pid for mark in self.marks.pop(run, ()) for pid in survivors(mark)], "a process outlived its owner"

    def check_at_rest(self):
        assert len(self.provider.pending) <= self.limits.max_streams, "too many streams"
        assert self.provider.connections <= self.limits.max_streams, "more sockets than streams"
        assert len(self.provider.pending) <= len(self.working), "a stream outlived its agent"
        assert [question.id for question in self.session.questions()] == list(self.dialogs)
        assert not self.accepted, "a tell was accepted and never posted"

    def check_ended(self, summary):
        assert not self.working, "a run never reported"
        assert all(self.reports[run] == 1 for run, who in self.runs.items() if who.handle)
        assert not (summary.open or self.dialogs or self.session.instances())
        for run in self.runs:
            self._all_gone(run)
        charged = sum(self.provider.charged[number] for number in self.received)
        assert self.summed_tokens + summary.tokens == self.reported_tokens == charged, "tokens do not add up"
        shown = (self.summed_cost + summary.cost).total, self.reported_cost.total
        assert shown == pytest.approx((self.billed, self.billed)), "the cost is not the server's"
