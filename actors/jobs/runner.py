"""Taking the order for a job, and carrying it out."""

import os
import signal
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

import trio
from attrs import evolve

from ivralo.actors.events import Event, Notice, TurnEnded
from ivralo.actors.jobs.jobs import KEY_FILE, MOST_NOTICES, Job, Order, find_job, job_lock, save_job
from ivralo.actors.record.archive import Archive
from ivralo.actors.session import check_prompt, open_session
from ivralo.actors.settings import Flags, find_home, load_settings
from ivralo.runtime.errors import Problem
from ivralo.runtime.models import providers
from ivralo.runtime.resources import open_nursery
from ivralo.runtime.store.database import StoreBusy
from ivralo.runtime.tracebacks import explain


def take_order(
    prompt: str,
    folder: Path,
    flags: Flags,
    listener: Callable[[Event], None] = lambda _: None,
) -> Order:
    """What is wrong with the settings or flags is refused now, while someone is there to read it.

    `listener` is given the notices from opening a session, such as that of a recovered worktree.
    """
    check_prompt(prompt)

    async def check() -> None:
        async with open_session(folder, **flags) as session:
            with session.listen(listener):
                pass

    trio.run(check)
    model = flags.get("model") or os.environ.get("IVRALO_MODEL") or None
    if chosen := load_settings(find_home(), model).model:
        provider, name = providers.find(chosen)
        if (absolute := provider.absolute(name)) != name:
            model = f"{provider.name}:{absolute}"  # The job starts in another folder.
    order, keys = evolve(Order(prompt, str(folder), **flags), model=model), providers.key_variables()
    return evolve(order, addresses=tuple(name for name in variables_used(order) if name not in keys))


def variables_used(order: Order) -> list[str]:
    """The names of those in this environment that its model takes."""
    if not (model := load_settings(find_home(), order.model).model):
        return []
    return [name for name in providers.find(model)[0].variables() if os.environ.get(name)]


def run_job(id: str) -> None:
    with closing(Archive(find_home())) as archive:
        try:
            ended = trio.run(_turn, archive, find_job(archive, id))
            status, reason = ended.status, ended.reason
        except Exception as error:
            status, reason = "failed", explain(error)
        # Nobody is held up by a job's process, so it outwaits any lock.
        while True:
            with suppress(StoreBusy):
                archive.store.recover(wait=True)
                save_job(archive, evolve(find_job(archive, id), status=status, reason=reason))
                break
        job_lock(archive, id).unlink(missing_ok=True)


async def _turn(archive: Archive, job: Job) -> TurnEnded:
    order = job.order
    # Without its address, a provider would send the workspace's code to its default one.
    if order.addresses and not load_settings(archive.home, order.model).base_url:
        for name in set(order.addresses).difference(variables_used(order)):
            raise Problem(f"{name} is not set, as it was when this was ordered: put it in {archive.home / KEY_FILE}")
    async with open_session(order.workspace, **order.flags) as session:
        save_job(session.world.archive, job := evolve(job, session=session.id))

        def keep_notice(event: Event) -> None:
            nonlocal job
            if isinstance(event, Notice) and event.text not in job.notices and len(job.notices) < MOST_NOTICES:
                save_job(session.world.archive, job := evolve(job, notices=(*job.notices, event.text)))

        with session.listen(keep_notice), trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
            async with open_nursery() as nursery:

                async def interrupt_on_signal() -> None:
                    async for _ in signals:
                        session.interrupt()

                nursery.start_soon(interrupt_on_signal)
                ended = await session.turn(order.prompt, last=True, typed=order.prompt)
                nursery.cancel_scope.cancel()
    return ended
