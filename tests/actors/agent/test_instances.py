"""The four instance tools, as a model uses them."""

import pytest
import trio

from ivralo import Problem
from ivralo.actors import events as e
from ivralo.runtime.models.messages import Call
from tests.support.calling import calls
from tests.support.scripted import all_results, call, hang, last_result, open_instance, scripted_session


def after(seconds, step):
    async def wait(seen):
        await trio.sleep(seconds)
        return step

    return wait


async def test_an_instance_starts_from_its_brief_and_paths_alone(workspace):
    (workspace / ".env").write_text("PASSWORD=hunter2\n")
    opening = open_instance("Look", paths=["jobs/nightly.py", "jobs", "gone.py", ".env"])
    async with scripted_session(workspace, {"My secret plan": [opening, "Done."], "Look": ["Seen."]}) as session:
        await session.turn("My secret plan")
    (seen,) = session.model.requests("Look")
    (first,) = seen.request.messages
    assert first.text.startswith("Look\n")
    assert "return rows[len(rows)]" in first.text
    assert "nightly.py" in first.text.partition("--- jobs ---")[2]
    assert "Could not read gone.py" in first.text
    assert "Could not read .env" in first.text
    assert "hunter2" not in first.text
    assert "secret plan" not in first.text + seen.request.system


async def test_handles_follow_the_order_of_the_calls_and_any_gives_the_next_to_finish(workspace, autojump_clock):
    any_report = call("instance_report", handle="any")
    openings = [open_instance(brief, wait=False) for brief in ("Slow", "Quick", "Middling")]
    script = {"Begin": [openings, *[any_report] * 4, "Done."]}
    script |= {"Slow": [after(30, "Third.")], "Quick": [after(10, "First.")], "Middling": [after(20, "Second.")]}
    async with scripted_session(workspace, script) as session:
        await session.turn("Begin")
    results = session.model.seen[-1].results
    assert all(f"instance {number}" in results[number - 1] for number in (1, 2, 3))
    assert [result.splitlines()[1] for result in results[3:6]] == ["> First.", "> Second.", "> Third."]
    assert results[6].startswith("None is left")
    assert len(session.model.requests("Begin")) == 6


async def test_a_ready_report_is_announced_at_the_next_step_and_starts_no_turn(workspace, autojump_clock):
    script = {"Begin": [open_instance("Look", wait=False), "Opened."], "Look": [after(5, "Seen.")], "Again": ["Noted."]}
    async with scripted_session(workspace, script) as session:
        await session.turn("Begin")
        await trio.sleep(3600)
        assert [one.fate for one in session.instances()] == ["report ready"]
        assert len(session.model.requests("Begin")) == 2
        await session.turn("Again")
    assert "Report ready, for instance_report: Incident Investigator instance 1" in session.model.seen[-1].said


async def test_a_collected_report_is_repeated(workspace):
    script = {"Begin": [open_instance("Look"), call("instance_report", handle="1"), "Done."], "Look": ["Seen."]}
    async with scripted_session(workspace, script) as session:
        ended = await session.turn("Begin")
    assert session.model.seen[-1].results == [session.report(1).text] * 2
    assert [one.fate for one in ended.summary.ended] == ["collected"]


async def test_asking_without_waiting_says_still_working(workspace):
    steps = [open_instance("Look", wait=False), call("instance_report", handle=1, wait=False), last_result]
    async with scripted_session(workspace, {"Begin": steps, "Look": [hang]}) as session:
        assert "still working" in (await session.turn("Begin")).answer


async def test_an_instance_is_reminded_once_of_its_children_which_then_end_with_it(workspace):
    script = {"Begin": [open_instance("Outer"), "Done."], "Outer": [open_instance("Inner", wait=False), "Leaving."]}
    async with scripted_session(workspace, script | {"Inner": [hang]}) as session:
        ended = await session.turn("Begin")
    assert session.model.requests("Outer")[-1].said.count("You have not collected") == 1
    assert "Never collected: Incident Investigator instance 2" in session.report(1).text
    assert [(one.status, one.fate) for one in ended.summary.ended] == [
        ("done", "collected"),
        ("stopped", "ended with Incident Investigator instance 1"),
    ]


async def test_only_the_opener_can_use_a_handle(workspace):
    script = {
        "Begin": [[open_instance("Bystander", wait=False), open_instance("Meddler")], "Done."],
        "Bystander": [hang],
    }
    meddling = [call(tool, handle=1) for tool in ("close_instance", "instance_report")]
    script["Meddler"] = [[*meddling, call("tell_instance", handle=1, text="Stop")], all_results]
    async with scripted_session(workspace, script) as session:
        ended = await session.turn("Begin")
    assert session.report(2).answer.count("you hold no handle") == 3
    assert [one.fate for one in ended.summary.open] == ["working"]


async def test_the_user_is_told_what_is_open_after_a_wrong_handle(workspace):
    async with scripted_session(
        workspace, {"Begin": [open_instance("Look", wait=False), "Done."], "Look": [hang]}
    ) as session:
        await session.turn("Begin")
        with pytest.raises(
            Problem, match=r"no instance 99 is open. Open: Incident Investigator instance 1 \(working\)"
        ):
            await session.stop(99)


@pytest.mark.parametrize("name", ["incident-investigator", "Incident Investigator", "INCIDENT INVESTIGATOR"])
async def test_a_specialist_goes_by_id_or_display_name(workspace, name):
    async with scripted_session(
        workspace, {"Begin": [open_instance("Look", name), last_result], "Look": ["Seen."]}
    ) as session:
        assert (await session.turn("Begin")).answer.startswith("Incident Investigator instance 1 · run ")


@pytest.mark.parametrize(
    ("bad", "expected"),
    [
        (open_instance("Look", "detective"), "Use one of: code-engineer, github-clerk, incident-investigator"),
        (open_instance(" "), "brief is empty"),
        (open_instance("Look", wait="perhaps"), "wait: expected true or false"),
        (
            open_instance("Look", tools=["run_command"]),
            "Call run_instance(specialist, brief, paths, wait, base, check, attempts)",
        ),
        (open_instance("Look", paths=["a"] * 65), "at most 64"),
        (call("run_instance", brief="Look"), "specialist"),
        (call("instance_report", handle=7), "You opened no instance"),
        (call("spawn_agent"), "run_instance"),
        (Call("", "read_file", '{"path": '), "not valid JSON"),
        (Call("", "read_file", "[1]"), "must be a JSON object"),
    ],
)
async def test_a_bad_call_goes_back_as_an_error_that_gives_the_choices(workspace, bad, expected):
    (ended,) = await calls(workspace, bad)
    assert ended.status == "error"
    assert expected in ended.text


async def test_an_edit_waits_for_the_reads_before_it_and_holds_up_those_after_it(workspace):
    read = call("read_file", path="README.md")
    before, _, later = await calls(
        workspace, [read, call("edit_file", path="README.md", old="Jobs", new="Tasks"), read]
    )
    assert ("# Jobs" in before.text, "# Tasks" in later.text) == (True, True)


async def test_calls_start_in_order(workspace, tmp_path):
    outside = [tmp_path / f"{number}.txt" for number in range(5)]
    steps = [[call("read_file", path=str(path)) for path in outside]] * 4
    async with scripted_session(workspace, {"Begin": [*steps, "Done."]}, answers="n") as session:
        await session.turn("Begin")
    assert [question.title for question in session.asked] == [f"read_file {path}" for path in outside] * 4


async def test_calls_on_one_handle_in_one_reply_all_get_its_one_report(workspace, autojump_clock):
    ask, close = call("instance_report", handle=1), call("close_instance", handle=1)
    script = {"Begin": [open_instance("Look", wait=False), [ask, close, ask, close], "Done."], "Look": [hang]}
    async with scripted_session(workspace, script) as session:
        await session.turn("Begin")
    assert session.model.seen[-1].results[1:] == [session.report(1).text] * 4
    assert len(session.all(e.Closed)) == 1


async def test_several_waits_for_any_in_one_reply_each_get_another_report(workspace, autojump_clock):
    briefs = {f"Wait {seconds}": [after(seconds, f"After {seconds}.")] for seconds in (1, 2, 3)}
    steps = [[open_instance(brief, wait=False) for brief in briefs], [call("instance_report", handle="any")] * 5]
    async with scripted_session(workspace, {"Begin": [*steps, "Done."], **briefs}) as session:
        await session.turn("Begin")
    results = session.model.seen[-1].results[3:]
    assert sorted(results)[:3] == [session.report(handle).text for handle in (1, 2, 3)]
    assert sum(result.startswith("None is left") for result in results) == 2


async def test_calls_that_share_an_id_each_get_their_own_result(workspace):
    twins = [Call("same", "read_file", f'{{"path": "{path}"}}') for path in ("README.md", "jobs/nightly.py")]
    async with scripted_session(workspace, {"Begin": [twins, "Done."]}) as session:
        await session.turn("Begin")
    first, second = session.model.seen[-1].results
    assert ("# Jobs" in first, "def last" in second) == (True, True)


async def test_the_prompt_and_tools_stay_the_same_and_the_history_only_grows(workspace):
    steps = [call("list_files"), open_instance("Look"), "Done."]
    async with scripted_session(workspace, {"Begin": steps, "Look": ["Seen."]}) as session:
        await session.turn("Begin")
        await session.turn("Begin")
    *earlier, last = [seen.request for seen in session.model.requests("Begin")]
    for request in earlier:
        assert (request.system, request.tools) == (last.system, last.tools)
        assert request.messages == last.messages[: len(request.messages)]


async def test_every_run_is_stored_as_it_happens(workspace):
    script = {"Begin": [open_instance("Look", wait=False), "Opened."], "Look": [call("list_files"), hang]}
    async with scripted_session(workspace, script) as session:
        await session.turn("Begin")
        await session.until(lambda: len(session.all(e.CallEnded)) == 2)
        run = session.run_of(1)
        shown = [event for event in session.events if event.run == run and not isinstance(event, e.Passing)]
        assert session.history(run) == shown


@pytest.mark.parametrize("slow", [1, 2, 3])
async def test_an_opener_is_shown_waiting_on_an_instance_that_still_works(workspace, autojump_clock, slow):
    script = {f"<{number}>": [hang if number == slow else after(number, "Seen.")] for number in (1, 2, 3)}
    script["Go"] = [[open_instance(brief) for brief in script]]
    async with scripted_session(workspace, script) as session, trio.open_nursery() as nursery:
        nursery.start_soon(session.turn, "Go")
        await session.until(lambda: len(session.all(e.Closed)) == 2)
        assert [event.on for event in session.all(e.Waiting) if event.run == session.id][-1] == f"instance {slow}"
        session.interrupt()
