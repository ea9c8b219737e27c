"""The memory of a long session: `python -m bench.instances`. The race measures many instances at once."""

import gc

import psutil
import trio

import ivralo
from bench.picture import scratch_home
from bench.race.model import NOTES
from tests.support.repository import make_repository
from tests.support.scripted import ScriptedModel, call, open_instance


async def long_session(workspace):
    """Each turn opens and collects an instance that reads a file. The window is 32,000 tokens."""
    script = {"Agent:": ["A summary."], "Turn": [open_instance("Read"), "Done."]}
    script["Read"] = [call("read_file", path="note0.txt"), "A finding. " * 100]
    model, sizes = UnmeteredModel(script, window=32_000), {}
    async with ivralo.open_session(workspace, model=model) as session:
        for turn in range(1, 501):
            assert (await session.turn("Turn")).status == "done"
            model.seen.clear()
            if turn % 100 == 0:
                gc.collect()
                sizes[turn] = psutil.Process().memory_info().rss / 2**20
    print("MiB after turn " + ", ".join(f"{turn}: {size:.1f}" for turn, size in sizes.items()))


class UnmeteredModel(ScriptedModel):
    """With no usage reported, ivralo measures the history itself, and compacts when it is really full."""

    async def complete(self, request, on_text, on_aside=None):
        reply = await super().complete(request, on_text)
        return type(reply)(reply.message, None)


if __name__ == "__main__":
    with scratch_home() as scratch:
        trio.run(long_session, make_repository(scratch / "workspace", NOTES))
