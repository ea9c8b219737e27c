"""A tell is read, refused or listed. It is never lost."""

import trio

from ivralo.actors import events as e
from ivralo.runtime.models.messages import ModelError
from tests.support.scripted import ScriptedModel, all_results, call, hang, last_result, open_instance, scripted_session


async def test_a_tell_during_the_last_answer_is_read(workspace, autojump_clock):
    async def slow(seen):
        await trio.sleep(10)
        return "First answer."

    async def tell(seen):
        await trio.sleep(5)
        return call("tell_instance", handle=1, text="Also check the cron file")

    script = {
        "Begin": [open_instance("Look", wait=False), tell, call("instance_report", handle=1), last_result],
        "Also check": ["Checked that too."],
        "Look": [slow],
    }
    async with scripted_session(workspace, script) as session:
        assert "> Checked that too." in (await session.turn("Begin")).answer
    assert "Message from the main agent: Also check the cron file" in session.model.requests("Also check")[0].said
    assert session.report(1).undelivered == ()


async def test_a_tell_that_races_with_the_last_answer_is_read_or_refused(workspace, autojump_clock):
    async def race(ticks):
        accepted = []

        async def tell_soon():
            for _ in range(ticks):
                await trio.lowlevel.checkpoint()
            accepted.append(session.tell_run(session.run_of(1), "Late word"))

        async def answer(seen):
            nursery.start_soon(tell_soon)
            for _ in range(3):
                await trio.lowlevel.checkpoint()
            return "Unaware."

        script = {"Begin": [open_instance("Look"), "Done."], "Late word": ["Aware."], "Look": [answer]}
        async with scripted_session(workspace, script) as session, trio.open_nursery() as nursery:
            await session.turn("Begin")
        return accepted[0], session.report(1).answer

    assert {await race(ticks) for ticks in range(10)} == {(True, "Aware."), (False, "Unaware.")}


async def test_a_tell_after_the_report_is_answered_already_finished(workspace, autojump_clock):
    script = {
        "Begin": [open_instance("Look"), call("tell_instance", handle=1, text="More"), last_result],
        "Look": ["Done."],
    }
    async with scripted_session(workspace, script) as session:
        assert "already finished" in (await session.turn("Begin")).answer


async def test_a_tell_wakes_an_instance_that_waits_on_a_report(workspace, autojump_clock):
    script = {
        "Begin": [open_instance("Outer", wait=False), "Opened."],
        "Hurry": [all_results],
        "Outer": [open_instance("Inner")],
        "Inner": [hang],
    }
    async with scripted_session(workspace, script) as session:
        await session.turn("Begin")
        await session.until(lambda: len(session.instances()) == 2)
        assert session.tell(1, "Hurry")
        await session.until(lambda: session.instances()[0].status == "done")
    assert "instance 2: still working" in session.report(1).answer


async def test_a_tell_overtaken_by_a_stop_is_listed(workspace, autojump_clock):
    script = {"Begin": [open_instance("Look", wait=False), "Opened."], "Look": [hang]}
    async with scripted_session(workspace, script) as session:
        await session.turn("Begin")
        await trio.sleep(1)
        assert session.tell(1, "Never read")
        await session.stop(1)
    assert "\nUndelivered: Never read\n" in session.report(1).text


async def test_typing_steers_the_main_agent_at_its_next_step(workspace, autojump_clock):
    def step(seen):
        assert session.steer("Use tabs")
        return call("instance_report", handle="any")

    async with scripted_session(workspace, {"Use tabs": ["Tabs it is."], "Begin": [step]}) as session:
        assert (await session.turn("Begin")).answer == "Tabs it is."
        assert not session.steer("No turn is running")


async def test_steering_that_the_model_never_got_is_given_back(workspace, autojump_clock):
    async def step(seen):
        session.steer("Typed in vain")
        session.interrupt()
        await trio.sleep_forever()

    async with scripted_session(workspace, {"Begin": [step]}) as session:
        assert (await session.turn("Begin")).undelivered == ("Typed in vain",)
    assert [event.text for event in session.all(e.Told)] == ["Typed in vain"]


async def test_what_is_given_back_or_retracted_is_not_sent_later_even_after_a_resume(workspace, autojump_clock):
    def steer(seen):
        session.steer("Typed in vain")
        return call("instance_report", handle="any")

    class Refusing(ScriptedModel):
        async def complete(self, request, on_text, on_aside=None):
            if request.messages[-1].text in ("Typed in vain", "Refused"):
                raise ModelError("the key was refused")
            return await super().complete(request, on_text)

    script = {"Begin": [steer], "Again": [lambda seen: seen.said]}
    async with scripted_session(workspace, Refusing(script)) as session:
        assert (await session.turn("Begin")).undelivered == ("Typed in vain",)
        assert (await session.turn("Refused")).status == "failed"
        assert session.retract("Refused") and not session.retract("Begin")
        assert (await session.turn("Again")).answer == "Begin\nAgain"
    async with scripted_session(workspace, script, resume="latest") as session:
        assert (await session.turn("Again")).answer == "Begin\nAgain\nAgain"
