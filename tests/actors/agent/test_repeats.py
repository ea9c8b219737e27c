"""An agent that repeats itself is told, then ended; one that works or waits is left alone."""

import itertools

import pytest

from ivralo.actors import events as e
from ivralo.runtime.models.messages import Assistant, Call, Reply, Usage
from tests.support.repository import commit
from tests.support.scripted import call, hang, open_instance, scripted_session

READ = call("read_file", path="README.md")
ALLOW = ["edit_file", "run_command"]


def command(line, **more):
    return call("run_command", command=line, **more)


def cycle(*steps):
    endless = itertools.cycle(steps)
    return [lambda seen: next(endless) if seen.request.may_call else "Summed up."]


def warnings(session):
    return [heard for heard in session.all(e.Heard) if "repeating" in heard.text]


async def turn(workspace, steps, **others):
    async with scripted_session(workspace, {"Begin": steps, **others}, allow=ALLOW) as session:
        return await session.turn("Begin"), session


async def test_it_is_told_at_the_third_and_ended_at_the_tenth_and_the_next_turn_starts_anew(workspace):
    async with scripted_session(workspace, {"Begin": cycle(READ), "Again": [READ, "Read."]}) as session:
        ended = await session.turn("Begin")
        assert len(session.all(e.CallEnded)) == 10
        assert (await session.turn("Again")).status == "done"
    assert (ended.status, ended.answer) == ("limit", "Summed up.")
    assert ended.reason == "the same read_file call gave the same result 10 times"
    assert ["repeating" in seen.said for seen in session.model.seen[:4]] == [False, False, False, True]


SPELLINGS = ['{"path":"README.md","offset":1}', '{ "offset": 1, "path": "README.md" }', '{"path": "README.md"}']
LOOPS = {
    "spellings": [Call("", "read_file", text) for text in SPELLINGS],
    "failing": [call("read_file", path="missing")],
    "refused": [call("read_file", path="../outside")],
    "unknown": [Call("", "fly", '{"a":1,"b":2}'), Call("", "fly", '{"b": 2, "a": 1}')],
    "unparsable": [Call("", "read_file", "{")],
    "failing command": [command("echo no; exit 1")],
    "ignored output": [command("echo $RANDOM >> run.log")],
}


@pytest.mark.parametrize("loop", LOOPS)
async def test_loops_end_at_the_tenth_call(workspace, loop):
    commit(workspace, {".gitignore": "*.log"})
    ended, session = await turn(workspace, cycle(*LOOPS[loop]))
    assert (ended.status, len(session.all(e.CallEnded))) == ("limit", 10)


@pytest.mark.parametrize(
    ("line", "status"),
    [
        ("1 failed in 0.#s, real 0m1.#s, took # ms", "limit"),
        ("2030-01-31T14:00:#.1#Z refused at 14:#:07", "limit"),
        ("<Job at 0x7f3a9c0000#> in /tmp/tmpab#_x9z/out, pid #", "limit"),
        ("request 123e4567-e89b-12d3-a456-4266141740# failed", "limit"),
        ("# failed in 0.3s", "done"),
        ("jobs.py:#:10: undefined name", "done"),
    ],
)
async def test_results_that_differ_only_in_trivia_are_equal(workspace, line, status):
    commit(workspace, {".gitignore": "*.log"})
    run = command(f"echo >> run.log; echo '{line}' | sed s/#/$((10 + $(wc -l < run.log)))/g")
    ended, session = await turn(workspace, [*[run] * 11, "Done."])
    results = {one.text for one in session.all(e.CallEnded)}
    assert (ended.status, len(results)) == (status, 10 if status == "limit" else 11)


async def test_a_member_and_its_colleague_each_end_by_their_own_count(workspace):
    ask = call("ask_member", member="librarian", question="Look")
    steps = [call("delegate", member="incident-investigator", task="Dig"), "Done."]
    ended, session = await turn(workspace, steps, Dig=[ask, *cycle(READ)], Look=cycle(READ))
    reports = [(report.status, report.calls) for report in session.all(e.Reported)]
    assert ended.status == "done" and reports[:2] == [("limit", 10), ("limit", 11)]


async def test_a_cycle_of_calls_ends_even_if_one_writes_the_same_bytes_again(workspace):
    ended, session = await turn(workspace, cycle(command("echo same > out.txt"), READ, call("list_files")))
    assert (ended.status, len(session.all(e.CallEnded))) == ("limit", 28)


@pytest.mark.parametrize("one", [READ, command("true"), call("instance_report", handle="any")], ids=lambda c: c.name)
@pytest.mark.parametrize("size", [4, 30])
async def test_equal_calls_in_one_reply_are_not_carried_out_past_the_tenth(workspace, one, size):
    ended, session = await turn(workspace, cycle([one] * size))
    statuses = [ended.status for ended in session.all(e.CallEnded)]
    assert ended.status == "limit" and len(statuses) == max(12, size)
    # Collecting calls are not held back: each may be waiting for a report of its own.
    assert one.name == "instance_report" or statuses.count("ok") == 10


async def test_an_instance_ends_too_and_so_does_collecting_its_report_again_and_again(workspace):
    steps = [open_instance("Look", wait=False), *cycle(call("instance_report", handle=1))]
    ended, session = await turn(workspace, steps, Look=cycle(READ))
    assert (session.report(1).status, session.report(1).calls) == ("limit", 10)
    assert ended.status == "limit" and "instance_report" in ended.reason


async def test_reports_that_differ_only_in_their_headline_are_equal(workspace):
    def count_more(seen):
        return Reply(Assistant("Nothing found."), Usage(len(seen.request.messages), 1))

    steps = cycle(call("delegate", member="incident-investigator", task="Look"))
    ended, session = await turn(workspace, steps, Look=[count_more])
    results = [one.text for one in session.all(e.CallEnded)]
    assert (ended.status, len(results), len(set(results))) == ("limit", 10, 10)


def edit(number, path):
    return call("edit_file", path=path, old=f"<{number}>", new=f"<{number + 1}>")


WORK = {
    "edits": [step for n in range(12) for step in (edit(n, "kept.txt"), command("false"))],
    "edits of an ignored file": [step for n in range(12) for step in (edit(n, "run.log"), command("false"))],
    "one command that appends": [command("echo more >> kept.txt")] * 12,
    "the same in one reply": [[command("echo more >> kept.txt")] * 12],
    "changes that are taken back": [
        step for n in range(12) for step in (command(f"echo {n} > new.txt"), command("rm new.txt"))
    ],
    "changing results": [command("echo more >> run.log; wc -l run.log")] * 12,
}


@pytest.mark.parametrize("work", WORK)
async def test_work_is_no_repeat(workspace, work):
    commit(workspace, {".gitignore": "*.log", "kept.txt": "<0>\n"})
    (workspace / "run.log").write_text("<0>\n")
    ended, session = await turn(workspace, [*WORK[work], "Done."])
    assert ended.status == "done" and not warnings(session)
    assert {one.status for one in session.all(e.CallEnded) if one.subject != "false"} == {"ok"}


async def test_a_change_by_someone_else_starts_the_count_anew(workspace):
    def change_then_read(seen):
        (workspace / "theirs.txt").write_text("new")
        return READ

    ended, session = await turn(workspace, [*[READ] * 8, change_then_read, *cycle(READ)])
    assert (ended.status, len(session.all(e.CallEnded))) == ("limit", 18)


async def test_waiting_on_a_command_is_no_repeat_but_polling_a_finished_one_is(workspace, monkeypatch):
    monkeypatch.setattr("ivralo.actors.agent.programs._LISTENING", 0)
    poll = call("command_output", id=1)
    steps = [command("sleep 600", background=True), *[poll, command("sleep 0")] * 12]
    ended, session = await turn(workspace, [*steps, call("command_output", id=1, stop=True), *cycle(poll)])
    assert (ended.status, len(session.all(e.CallEnded))) == ("limit", len(steps) + 1 + 10)


async def test_waiting_on_a_report_is_no_repeat(workspace):
    polls = [call("instance_report", handle=handle, wait=False) for handle in (1, "any")] * 12
    ended, session = await turn(workspace, [open_instance("Look", wait=False), *polls, "Done."], Look=[hang])
    assert ended.status == "done" and not warnings(session)


async def test_equal_reports_of_different_instances_are_no_repeat(workspace, home):
    (home / "config.toml").write_text("[limits]\nmax_instances = 12")
    steps = [[open_instance("Look", wait=False)] * 12, *[call("instance_report", handle="any")] * 12, "Done."]
    ended, session = await turn(workspace, steps, Look=["Nothing."])
    assert ended.status == "done" and not warnings(session)
