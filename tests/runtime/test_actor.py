import trio
import trio.testing

from ivralo.runtime.actor import Actor, Crash, Mailbox, Stop


def same(ending):
    return ending


async def test_a_mailbox_is_read_by_kind_in_order_and_refuses_once_closed():
    mailbox = Mailbox()
    assert all(mailbox.post(message) for message in ("a", 1, "b", 2))
    assert (await mailbox.receive(int), mailbox.take(str)) == (1, ["a", "b"])
    mailbox.closed = True
    assert (mailbox.post(3), mailbox.take(int)) == (False, [2])


async def test_a_crash_becomes_the_reply_and_closes_the_mailbox(nursery):
    async def body():
        raise KeyError("oops")

    actor = Actor()
    actor.spawn(nursery, body, same)
    assert isinstance(await actor.collect(), Crash)
    assert not actor.mailbox.post("late")


async def test_a_stop_cascades_and_every_reply_names_its_cause(nursery):
    parent = Actor()
    child = Actor(parent)

    async def body():
        async with trio.open_nursery() as children:
            child.spawn(children, trio.sleep_forever, same)

    parent.spawn(nursery, body, same)
    await trio.testing.wait_all_tasks_blocked()
    parent.stop(Stop("the user"))
    assert await parent.collect() == Stop("the user")
    assert child.finished
    assert await child.collect() == Stop("the user")


async def test_a_cancelled_collector_does_not_swallow_the_reply(nursery, autojump_clock):
    async def body():
        await trio.sleep(2)
        return "reply"

    actor = Actor()
    actor.spawn(nursery, body, same)
    with trio.move_on_after(1) as scope:
        await actor.collect()
    assert (scope.cancelled_caught, await actor.collect(), await actor.collect()) == (True, "reply", "reply")
