import itertools

import pytest
import trio

from ivralo.actors import events as e
from ivralo.runtime.models.messages import ModelError, Reply
from tests.support.scripted import all_results, as_message, call, hang, last_result, open_instance, scripted_session

_numbers = itertools.count(1000)


def idle(seen=None):
    """A call that does nothing, and is like no other, so that it is no repeat."""
    return call("instance_report", handle=next(_numbers))


def set_limits(home, **limits):
    (home / "config.toml").write_text("[limits]\n" + "".join(f"{key} = {value}\n" for key, value in limits.items()))


def refusals(session):
    return [ended.text for ended in session.all(e.CallEnded) if ended.status == "refused"]


async def test_agents_that_each_open_five_more_stay_inside_the_limits(workspace, autojump_clock):
    async with scripted_session(workspace, {"Spread": [[open_instance("Spread")] * 5, "Done."]}) as session:
        ended = await session.turn("Spread")
    assert [one.status for one in ended.summary.ended] == ["done"] * 8
    assert len(refusals(session)) == 9 * 5 - 8
    assert all("limits.max_instances = 8" in text or "limits.max_depth = 3" in text for text in refusals(session))


async def test_the_deepest_instance_is_not_offered_the_instance_tools_and_cannot_use_them(
    workspace, autojump_clock, home
):
    set_limits(home, max_depth=2)
    async with scripted_session(workspace, {"Dig": [open_instance("Dig"), "Done."]}) as session:
        ended = await session.turn("Dig")
    assert len(ended.summary.ended) == 2
    assert ["run_instance" in seen.tools for seen in session.model.seen[:3]] == [True, True, False]
    assert refusals(session) == ["Refused: you are at depth 2, and limits.max_depth = 2"]


async def test_the_greatest_depth_unwinds(workspace, autojump_clock, home):
    set_limits(home, max_depth=32, max_instances=99)
    async with (
        scripted_session(workspace, {"Dig": [open_instance("Dig"), hang]}) as session,
        trio.open_nursery() as nursery,
    ):
        nursery.start_soon(session.turn, "Dig")
        await session.until(lambda: refusals(session))
        assert len(await session.stop("all")) == 32
        session.interrupt()


@pytest.mark.parametrize("streams", [1, 3])
async def test_few_streams_cannot_deadlock_a_deep_tree(workspace, autojump_clock, home, streams):
    set_limits(home, max_streams=streams, max_instances=14)

    async def spread(seen):
        await trio.sleep(1)
        return [open_instance("Spread")] * 2

    async with scripted_session(workspace, {"Spread": [spread, "Done."]}) as session:
        ended = await session.turn("Spread")
    assert [one.status for one in ended.summary.ended] == ["done"] * 14
    assert session.model.most_streams == streams


async def test_an_instance_is_charged_to_the_turn_in_which_its_tree_began(workspace, autojump_clock, home):
    set_limits(home, max_instances=1)
    second_turn = trio.Event()

    async def later(seen):
        await second_turn.wait()
        return open_instance("Leaf")

    def begin_second(seen):
        second_turn.set()
        return call("instance_report", handle=1)

    script = {
        "First": [open_instance("Kept", wait=False), "Opened."],
        "Kept": [later, last_result],
        "Second": [begin_second, open_instance("Leaf"), "Done."],
        "Leaf": ["Leaf done."],
    }
    async with scripted_session(workspace, script) as session:
        await session.turn("First")
        await session.turn("Second")
    assert "limits.max_instances = 1" in session.report(1).answer
    assert session.report(2).answer == "Leaf done."


async def test_the_call_limit_gives_one_last_request_that_may_not_call(workspace, autojump_clock):
    def look(seen):
        return [idle() for _ in range(7)] if seen.request.may_call else "What I had so far."

    async with scripted_session(workspace, {"Begin": [open_instance("Look"), "Done."], "Look": [look]}) as session:
        await session.turn("Begin")
    report = session.report(1)
    assert (report.status, report.answer, report.calls, report.refused) == ("limit", "What I had so far.", 42, 2)
    assert [seen.request.may_call for seen in session.model.requests("Look")] == [True] * 6 + [False]


async def test_a_model_that_ignores_the_last_request_calls_nothing_more(workspace, autojump_clock):
    async with scripted_session(workspace, {"Begin": [open_instance("Look"), "Done."], "Look": [idle]}) as session:
        await session.turn("Begin")
    assert (session.report(1).status, session.report(1).calls) == ("limit", 40)


async def test_the_token_limit_ends_the_whole_tree_and_counts_input_once(workspace, autojump_clock, home):
    set_limits(home, max_tokens=300)
    script = {"Begin": [open_instance("Look"), idle], "Look": [idle], "Again": ["A new budget."]}
    async with scripted_session(workspace, script) as session:
        ended = await session.turn("Begin")
        assert (await session.turn("Again")).status == "done"
    assert (ended.status, session.report(1).status) == ("limit", "limit")
    assert "limits.max_tokens = 300" in ended.reason
    # Each run's 100 tokens of input count once, and each reply adds 10.
    assert session.report(1).calls == 9


async def test_no_instance_is_opened_once_the_tokens_are_spent(workspace, autojump_clock, home):
    set_limits(home, max_tokens=100)
    async with scripted_session(workspace, {"Begin": [open_instance("Look"), all_results]}) as session:
        ended = await session.turn("Begin")
    assert "Refused: this turn has used up limits.max_tokens = 100" in ended.answer
    assert not ended.summary.ended


async def test_connections_are_as_few_as_streams_however_many_instances_live(workspace, autojump_clock, home):
    set_limits(home, max_instances=40, max_streams=3)
    script = {"Begin": [[open_instance("Look", wait=False)] * 40, "Opened."], "Look": [idle, hang]}
    async with scripted_session(workspace, script) as session, trio.open_nursery() as nursery:
        nursery.start_soon(session.turn, "Begin")
        await session.until(lambda: session.instances())
        await trio.sleep(1)
        assert (len(session.instances()), session.model.connections) == (40, 3)
        session.interrupt()


async def test_a_limit_stays_the_status_when_the_summing_up_fails(workspace, autojump_clock):
    def look(seen):
        if not seen.request.may_call:
            raise ModelError("the reply was empty")
        return [idle() for _ in range(40)]

    async with scripted_session(workspace, {"Begin": [open_instance("Look"), "Done."], "Look": [look]}) as session:
        await session.turn("Begin")
    assert session.report(1).status == "limit"
    assert "call_limit of 40 is reached, and its summing up failed: the reply was empty" in session.report(1).reason


async def test_a_members_instance_stays_with_its_own_turn(workspace, autojump_clock, home):
    set_limits(home, max_instances=1)

    async def later(seen):
        await trio.sleep(10)
        return open_instance("Leaf")

    def delegate(task):
        return [call("delegate", member="incident-investigator", task=task), "Done."]

    script = {"One": delegate("First"), "First": [open_instance("Kept", wait=False), "Opened."]}
    script |= {"Two": delegate("Second"), "Second": [call("instance_report", handle=1), open_instance("Leaf"), "Done."]}
    async with scripted_session(workspace, script | {"Kept": [later, last_result], "Leaf": ["Leaf done."]}) as session:
        await session.turn("One")
        await session.turn("Two")
    assert "limits.max_instances = 1" in session.report(1).answer
    assert session.report(2).answer == "Leaf done."


async def test_a_server_that_counts_no_tokens_is_still_held_to_the_limit(workspace, autojump_clock, home):
    set_limits(home, max_tokens=4000)
    async with scripted_session(workspace, {"Begin": [lambda seen: Reply(as_message(idle(), ""))]}) as session:
        ended = await session.turn("Begin")
    assert (ended.status, ended.summary.tokens) == ("limit", 0)
    assert 5 < len(session.model.seen) < 100


async def test_unattended_a_turn_ends_at_500_steps(workspace, autojump_clock):
    async with scripted_session(workspace, {"Begin": [idle]}) as session:
        ended = await session.turn("Begin")
    assert (ended.status, ended.reason) == ("limit", "this turn has reached limits.max_steps = 500")
    assert [seen.request.may_call for seen in session.model.seen] == [True] * 500 + [False]


async def test_attended_each_yes_allows_as_many_steps_again(workspace, autojump_clock, home):
    set_limits(home, max_steps=3)
    keys = iter(["y", ("n", "enough")])
    async with scripted_session(workspace, {"Begin": [idle]}, answers=lambda _: next(keys)) as session:
        ended = await session.turn("Begin")
    assert [(question.kind, list(question.keys)) for question in session.asked] == [("steps", ["y", "n"])] * 2
    assert (ended.status, len(session.all(e.CallEnded))) == ("limit", 6)
    assert ended.reason.endswith("limits.max_steps = 3, and the user said no: enough")


async def test_steps_are_the_main_agents_own_in_one_turn(workspace, autojump_clock, home):
    set_limits(home, max_steps=2)
    script = {"Begin": [open_instance("Look"), "Done."], "Look": [idle, idle, idle, "Looked."]}
    async with scripted_session(workspace, script, answers="n") as session:
        assert [(await session.turn("Begin")).status for _ in range(2)] == ["done", "done"]
    assert session.report(2).status == "done" and not session.asked


async def test_a_stop_withdraws_the_question_about_steps(workspace, autojump_clock, home):
    set_limits(home, max_steps=1)
    async with scripted_session(workspace, {"Begin": [idle]}, answers=lambda _: session.interrupt()) as session:
        assert (await session.turn("Begin")).status == "stopped"
        assert session.asked and not session.questions()
