"""A busy attended run, to be killed. It prints each event as a screen would show it. Run it in a workspace."""

import json
import random
import sys

import trio

from ivralo.actors import events as e
from ivralo.actors.record.wire import to_json
from tests.support.scripted import ScriptedModel, call, open_instance, scripted_session

READ = call("read_file", path="README.md")


def write(name):
    return call("write_file", path=f"made/{name}.txt", content=f"The work of {name}\n")


def coder(brief, **more):
    return open_instance(brief, "code-engineer", **more)


SCRIPT = {
    "Begin": [
        [coder("Outer coder", wait=False), open_instance("Top reader", wait=False), coder("Lone coder", wait=False)],
        [call("delegate", member="librarian", task="Member"), call("tell_instance", handle=2, text="Be quick")],
        *[call("instance_report", handle="any")] * 3,
        "All done.",
    ],
    "Outer coder": [write("outer-1"), coder("Inner coder"), write("outer-2"), "Outer done."],
    "Inner coder": [write("inner-1"), [READ, write("inner-2")], "Inner done."],
    "Lone coder": [write("lone-1"), READ, write("lone-2"), "Lone done."],
    "Top reader": [[READ, open_instance("Middle reader")], call("instance_report", handle="any"), "Top done."],
    "Middle reader": [[READ, open_instance("Deep reader")], "Middle done."],
    "Deep reader": [READ, [READ, READ], "Deep done."],
    "Member": [call("ask_member", member="incident-investigator", question="Deep reader"), "Member done."],
}


class SlowModel(ScriptedModel):
    async def complete(self, request, on_text, on_aside=None):
        await trio.sleep(random.uniform(0, 0.02))
        return await super().complete(request, on_text)


def show(event):
    if not isinstance(event, e.Passing):
        print(json.dumps([type(event).__name__, to_json(event)]), flush=True)


async def main():
    async with scripted_session(".", SlowModel(SCRIPT), answers="y") as session:
        with session.listen(show):
            await session.turn("Begin")
        await trio.to_thread.run_sync(sys.stdin.read)


if __name__ == "__main__":
    random.seed(sys.argv[1])
    trio.run(main)
