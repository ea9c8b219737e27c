"""Structured concurrency: what a stop reaches, and the one report that it leaves."""

import os

import psutil
import pytest
import trio
import trio.testing

from ivralo.actors import events as e
from ivralo.runtime.models.messages import ModelError, Reply
from tests.chaos.auditor import survivors
from tests.support.scripted import (
    USAGE,
    ScriptedModel,
    all_results,
    as_message,
    call,
    hang,
    last_result,
    open_instance,
    scripted_session,
)

NODES = ["a", "b", "aa", "ab", "ba", "bb", "aaa", "aab", "aba", "abb", "baa", "bab", "bba", "bbb"]


def tree_script():
    """Each node opens two more, down to depth 3, and then streams for ever."""
    script = {f"<{node}>": [hang] for node in NODES}
    for node in ["", *NODES[:6]]:
        script[f"<{node}>"] = [
            [open_instance(f"<{node}{side}>", wait=False) for side in "ab"],
            hang if node else "Opened.",
        ]
    return script


async def grow_tree(session):
    await session.turn("<>")
    await session.until(lambda: len(session.all(e.TaskStarted)) == 1 + len(NODES))
    while session.model.streams < len(NODES):
        await trio.sleep(1)
    return {event.brief.strip("<>"): event.run for event in session.all(e.TaskStarted)[1:]}


@pytest.fixture
def roomy(home):
    (home / "config.toml").write_text("[limits]\nmax_instances = 100\nmax_streams = 100\n")


@pytest.mark.parametrize("target", NODES)
async def test_stopping_a_node_ends_exactly_its_subtree(workspace, autojump_clock, roomy, target):
    async with scripted_session(workspace, tree_script()) as session:
        runs = await grow_tree(session)
        subtree = {run for node, run in runs.items() if node.startswith(target)}
        handle = next(one.handle for one in session.instances() if one.run == runs[target])

        await session.stop(handle)

        reports = [report for report in session.all(e.Reported) if report.run != session.id]
        assert sorted(report.run for report in reports) == sorted(subtree)
        assert reports[-1].run == runs[target]
        assert {(report.status, report.reason) for report in reports} == {("stopped", "stopped by the user")}
        assert {one.run for one in session.instances()} == set(runs.values()) - subtree
        assert session.model.streams == len(NODES) - len(subtree)


async def test_the_end_of_the_session_ends_the_whole_tree(workspace, autojump_clock, roomy):
    async with scripted_session(workspace, tree_script()) as session:
        runs = await grow_tree(session)
        summary = await session.end()
        assert sorted(one.run for one in summary.ended) == sorted(runs.values())
        assert (summary.open, session.model.streams, session.model.connections) == ((), 0, 0)


async def test_a_stop_during_a_stream_keeps_the_calls_before_it(workspace, autojump_clock):
    script = {
        "Begin": [open_instance("Look", wait=False), "Opened."],
        "Look": [call("instance_report", handle="any"), hang],
        "Close": [call("close_instance", handle=1), last_result],
    }
    async with scripted_session(workspace, script) as session:
        await session.turn("Begin")
        await session.until(lambda: len(session.all(e.CallEnded)) == 2)
        answer = (await session.turn("Close")).answer
    assert answer == session.report(1).text
    assert " · stopped · 1 call, 0 refused · 110 tokens · " in answer
    assert "instance_report any → none left" in answer
    assert answer.endswith("Ended: stopped by the main agent")


async def test_a_stop_during_a_stream_keeps_the_words_so_far(workspace, autojump_clock):
    class Halting(ScriptedModel):
        async def complete(self, request, on_text, on_aside=None):
            if request.messages[0].text == "Look":
                on_text("The cause is")
            return await super().complete(request, on_text)

    model = Halting({"Begin": [open_instance("Look", wait=False), "Opened."], "Look": [hang]})
    async with scripted_session(workspace, model) as session:
        await session.turn("Begin")
        await session.until(lambda: any(event.run != session.id for event in session.all(e.Streamed)))
        await session.stop(1)
    assert (session.report(1).status, session.report(1).answer) == ("stopped", "The cause is")


async def test_a_stop_during_a_command_gives_one_true_report_once_the_process_has_ended(workspace, home):
    (home / "config.toml").write_text("confine = false")
    steps = [call("run_command", command="echo half > half.txt; echo $$; sleep 600"), call("list_files")]
    script = {"Begin": [open_instance("Mend", "code-engineer", wait=False), "Opened."], "Mend": [steps]}
    alive_at_report = []

    def check(event):
        if isinstance(event, e.Reported):
            alive_at_report.append(shell.is_running())

    async with scripted_session(workspace, script, answers="y") as session:
        await session.turn("Begin")
        (printed,) = await session.until(lambda: session.all(e.Printed))
        shell = psutil.Process(int(printed.text))
        with session.listen(check):
            await session.stop(1)
    report = session.report(1)
    assert (report.status, report.calls, alive_at_report) == ("stopped", 2, [False])
    assert "sleep 600 → stopped: it did not finish\n  list_files → stopped: the work was stopped before" in report.text
    assert f"\nChanged: nothing\nWithout: git.commit\nWorktree kept: {report.kept}\n" in report.text
    assert not (workspace / "half.txt").exists()


async def test_a_stop_during_a_wait_stops_the_child_that_was_waited_for(workspace, autojump_clock):
    script = {
        "Begin": [open_instance("Outer", wait=False), "Opened."],
        "Outer": [open_instance("Inner")],
        "Inner": [hang],
    }
    async with scripted_session(workspace, script) as session:
        await session.turn("Begin")
        await session.until(lambda: len(session.instances()) == 2)
        await session.stop(1)
    assert session.report(2).status == session.report(1).status == "stopped"
    assert "Inner → stopped: it did not finish" in session.report(1).text
    assert "Never collected: Incident Investigator instance 2" in session.report(1).text


async def test_a_stop_before_the_first_step_still_gives_a_report(workspace, autojump_clock):
    script = {
        "Begin": [[open_instance("Look", wait=False), call("close_instance", handle=1)], last_result],
        "Look": [hang],
    }
    async with scripted_session(workspace, script) as session:
        assert " · stopped · 0 calls" in (await session.turn("Begin")).answer


@pytest.mark.internal_error
async def test_a_failure_spares_its_siblings_and_its_opener(workspace, autojump_clock):
    def refuse(seen):
        raise ModelError("the key is wrong")

    def crash(seen):
        raise ZeroDivisionError("oops")

    async def slow(seen):
        await trio.sleep(60)
        return "Fine."

    briefs = {"Refuse": [refuse], "Crash": [crash], "Slow": [slow]}
    async with scripted_session(
        workspace, {"Begin": [list(map(open_instance, briefs)), all_results], **briefs}
    ) as session:
        ended = await session.turn("Begin")
    assert ended.status == "done"
    assert [one.status for one in ended.summary.ended] == ["failed", "failed", "done"]
    assert "Ended: the key is wrong" in ended.answer
    assert "ZeroDivisionError" in session.report(2).reason


async def test_an_interrupted_turn_keeps_its_instances_for_the_next(workspace, autojump_clock):
    release = trio.Event()

    async def held(seen):
        await release.wait()
        return "Found it."

    script = {
        "Begin": [open_instance("Look")],
        "Look": [held],
        "Again": [call("instance_report", handle="1"), last_result],
    }
    async with scripted_session(workspace, script) as session, trio.open_nursery() as nursery:
        nursery.start_soon(session.turn, "Begin")
        await session.until(session.instances)
        session.interrupt()
        (ended,) = await session.until(lambda: session.all(e.TurnEnded))
        assert (ended.status, [one.fate for one in ended.summary.open]) == ("stopped", ["working"])
        release.set()
        assert "> Found it." in (await session.turn("Again")).answer


@pytest.mark.parametrize("ticks", range(12))
async def test_a_report_that_races_with_an_interrupt_can_still_be_collected(workspace, autojump_clock, ticks):
    async def interrupt_soon():
        for _ in range(ticks):
            await trio.lowlevel.checkpoint()
        session.interrupt()

    def answer(seen):
        nursery.start_soon(interrupt_soon)
        return "Found it."

    script = {"Begin": [open_instance("Look"), hang], "Look": [answer]}
    script["Again"] = [call("instance_report", handle=1), last_result]
    async with scripted_session(workspace, script) as session, trio.open_nursery() as nursery:
        assert (await session.turn("Begin")).status == "stopped"
        assert (await session.turn("Again")).answer == session.report(1).text
    assert session.report(1).status == "done"


async def test_a_waiting_dialog_is_withdrawn_when_its_asker_stops(workspace, autojump_clock):
    script = {"Begin": [call("write_file", path="new.txt", content="x")]}
    async with scripted_session(workspace, script, attended=True) as session, trio.open_nursery() as nursery:
        nursery.start_soon(session.turn, "Begin")
        (question,) = await session.until(session.questions)
        session.interrupt()
        await session.until(lambda: session.all(e.TurnEnded))
        assert (session.questions(), session.answer(question.id, "y")) == ([], False)
    assert not (workspace / "new.txt").exists()


async def test_a_turn_that_the_end_of_the_session_overtakes_still_ends(workspace, autojump_clock):
    async def end_at_once():
        await session.until(lambda: session.all(e.TaskStarted))
        await session.end()

    # Trio runs the two in either order.
    for _ in range(12):
        async with scripted_session(workspace, {"Begin": [hang]}) as session, trio.open_nursery() as nursery:
            nursery.start_soon(end_at_once)
            await trio.testing.wait_all_tasks_blocked()
            ended = await session.turn("Begin")
        assert (ended.status, len(session.all(e.Reported))) == ("stopped", 1)


async def test_a_task_that_waits_for_a_busy_member_reports_when_the_session_ends(workspace, autojump_clock):
    tasks = [call("delegate", member="librarian", task=task) for task in ("First", "Second")]
    async with (
        scripted_session(workspace, {"Begin": [tasks], "First": [hang]}) as session,
        trio.open_nursery() as nursery,
    ):
        nursery.start_soon(session.turn, "Begin")
        await session.until(lambda: session.all(e.CallStarted))
        await trio.sleep(1)
        await session.end()
    assert [report.status for report in session.all(e.Reported)] == ["stopped"] * 3


@pytest.mark.parametrize("kind", [e.TaskStarted, e.CallEnded, e.Reported])
async def test_a_listener_that_raises_stops_the_turn_and_its_error_comes_out(workspace, autojump_clock, kind):
    def listener(event):
        if isinstance(event, kind):
            raise ZeroDivisionError

    async with scripted_session(workspace, {"Begin": [open_instance("Look"), hang], "Look": ["Seen."]}) as session:
        with pytest.raises(ZeroDivisionError), session.listen(listener):
            await session.turn("Begin")
    assert [ended.status for ended in session.all(e.TurnEnded)] == ["stopped"]


async def test_a_model_that_never_yields_can_be_interrupted(workspace):
    class Hasty(ScriptedModel):
        async def complete(self, request, on_text, on_aside=None):
            self.seen.append(request)
            return Reply(as_message(call("no_such_tool", number=len(self.seen)), self.name), USAGE)

    async def interrupt():
        while not model.seen:
            await trio.lowlevel.checkpoint()
        session.interrupt()

    async with scripted_session(workspace, model := Hasty({})) as session, trio.open_nursery() as nursery:
        nursery.start_soon(interrupt)
        assert (await session.turn("Go")).status == "stopped"
    assert len(model.seen) < 5


async def test_a_coders_daemon_ends_with_the_coder_and_not_with_the_session(workspace):
    async def once_it_runs(seen):
        while not survivors(mark):
            await trio.sleep(0.01)
        return "Started."

    mark = f"300.{os.getpid()}"
    script = {
        "Go": [open_instance("Serve", "code-engineer"), "Done."],
        "Serve": [call("run_command", command=f"setsid sleep {mark} & sleep 300", background=True), once_it_runs],
    }
    async with scripted_session(workspace, script, answers="y") as session:
        await session.turn("Go")
        assert session.report(1).answer == "Started." and not survivors(mark)
