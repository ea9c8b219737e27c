import pytest
import trio

from ivralo.runtime.models.messages import ModelError, Overflow, Transient
from ivralo.runtime.models.retry import Backoff, Unreachable


async def persist(backoff, *errors, waits=None):
    """Fail with each error in turn, then return the time."""
    left = list(errors)

    async def attempt():
        await trio.lowlevel.checkpoint()
        if left:
            raise left.pop(0)
        return trio.current_time()

    return await backoff.persist(attempt, lambda *wait: None if waits is None else waits.append(wait))


async def test_sixty_failures_together_pause_as_one(autojump_clock):
    backoff, waits = Backoff(), []
    async with trio.open_nursery() as nursery:
        for _ in range(60):
            nursery.start_soon(lambda: persist(backoff, Transient("busy"), waits=waits))
    assert (trio.current_time(), waits) == (0.5, [("busy", 0.5)] * 60)


async def test_a_newcomer_waits_out_the_pause(autojump_clock):
    backoff, waits = Backoff(), []
    async with trio.open_nursery() as nursery:
        nursery.start_soon(persist, backoff, Transient("limit", 10))
        await trio.sleep(4)
        assert await persist(backoff, waits=waits) == 10
    assert waits == [("limit", 6)]


async def test_retries_are_bounded(autojump_clock):
    with pytest.raises(ModelError, match=r"busy.*8 attempts"):
        await persist(Backoff(), *[Transient("busy")] * 8)
    assert trio.current_time() == 61.5


@pytest.mark.parametrize("error", [ModelError("key"), Overflow("long"), Transient("limit", 3600)])
async def test_what_waiting_cannot_mend_fails_at_once(error, autojump_clock):
    with pytest.raises(ModelError, match=str(error)):
        await persist(Backoff(), error)
    assert trio.current_time() == 0


async def test_only_a_server_that_once_answered_is_waited_for(autojump_clock):
    backoff, down = Backoff(), [Unreachable("refused")] * 4
    with pytest.raises(ModelError, match="refused"):
        await persist(backoff, *down)
    assert await persist(backoff) == 0
    assert await persist(backoff, *down) == 7.5
