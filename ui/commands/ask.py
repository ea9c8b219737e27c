"""`ivralo ask`: one unattended turn."""

import gc
import json
import select
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Unpack

import click
import trio
from attrs import evolve

from ivralo.actors.events import TurnEnded
from ivralo.actors.session import MOST_PROMPT, open_session
from ivralo.actors.settings import Flags
from ivralo.runtime.errors import Problem, UsageProblem
from ivralo.runtime.models.messages import Image, Json
from ivralo.runtime.resources import open_nursery
from ivralo.ui.attachments import given_image, named_images
from ivralo.ui.options import session_options
from ivralo.ui.plain import ProgressLines, print_ending, print_event, show
from ivralo.ui.signals import ending_signals
from ivralo.ui.text import visible

EXIT_CODES = {"done": 0, "failed": 1, "limit": 1, "stopped": 130}
QUIET_SECONDS = 1
LARGEST_SCHEMA = 1 << 20


@click.command("ask")
@click.argument("prompt", default="")
@click.option("--json", "as_json", is_flag=True, help="Print events and the result as JSON Lines.")
@click.option("--continue", "latest", is_flag=True, help="Go on with this workspace's latest session.")
@click.option("--resume", metavar="ID", help="Go on with this session.")
@click.option("--schema", "schema_file", metavar="FILE", help="Answer in JSON that fits this JSON Schema, or fail.")
@click.option("--image", "pictures", metavar="PATH", multiple=True, help="Show the model this image.")
@session_options
def command(
    prompt: str,
    as_json: bool,
    latest: bool,
    resume: str | None,
    schema_file: str | None,
    pictures: tuple[str, ...],
    folder: Path,
    **flags: Unpack[Flags],
) -> int:
    """Run one unattended turn. Piped input is appended to PROMPT."""
    if latest and resume is not None:
        raise UsageProblem("give either --continue or --resume ID")
    schema = None if schema_file is None else _schema_in(schema_file)
    # Piped text is anyone's, so the paths in it attach nothing.
    images = [
        *map(given_image, pictures),
        *named_images(prompt, folder, lambda text: show(sys.stderr, visible(text) + "\n")),
    ]
    typed = prompt * bool(prompt.strip())
    if not (prompt := "\n\n".join(part for part in (typed, _piped()) if part.strip())):
        raise UsageProblem('the prompt is empty: say what you want done, as in ivralo ask "explain this project"')
    ended = trio.run(ask, prompt, typed, images, as_json, "latest" if latest else resume, schema, folder, flags)
    if EXIT_CODES[ended.status] == 1:
        raise Problem(ended.reason)
    if ended.status == "done" and ended.summary.check == "failed":
        raise Problem("the check failed")
    return EXIT_CODES[ended.status]


def _schema_in(name: str) -> Json:
    try:
        with open(name, "rb") as file:
            schema = json.loads(file.read(LARGEST_SCHEMA))
    except OSError as error:
        raise UsageProblem(f"--schema {name}: {error.strerror}. Give the path of a JSON Schema") from None
    except (ValueError, RecursionError) as error:
        raise UsageProblem(f"--schema {name} is not valid JSON of under {LARGEST_SCHEMA >> 20} MB: {error}") from None
    if not isinstance(schema, dict):
        raise UsageProblem(f'--schema {name} must hold an object, such as {{"type": "object"}}')
    return schema


def _only_json(ended: TurnEnded) -> TurnEnded:
    from ivralo.actors.session.answers import json_in

    return evolve(ended, answer=json.dumps(json_in(ended.answer)) if ended.status == "done" else "")


def _piped() -> str:
    if not sys.stdin or sys.stdin.isatty():
        return ""
    # A caller that leaves its pipe open and empty would otherwise see a silent hang.
    if not select.select([sys.stdin], [], [], QUIET_SECONDS)[0]:
        show(sys.stderr, "Waiting for piped input. If there is none, add </dev/null.\n")
    return sys.stdin.buffer.read(MOST_PROMPT * 4 + 4).decode("utf-8-sig", "replace")


async def ask(
    prompt: str,
    typed: str,
    images: list[Image],
    as_json: bool,
    resume: str | None,
    schema: Json | None,
    folder: Path,
    flags: Flags,
) -> TurnEnded:
    with ending_signals() as signals:

        async def interrupt_on_signal() -> None:
            async for _ in signals:
                session.interrupt()

        # Signals are caught until the result is out, so that a second one cannot lose it.
        ended = None
        try:
            async with open_nursery() as nursery:
                async with open_session(folder, resume=resume, **flags) as session:
                    # What has been loaded by now lives to the end, so the collector need never walk it.
                    gc.freeze()
                    gc.set_threshold(10_000)
                    nursery.start_soon(interrupt_on_signal)
                    with session.listen(ProgressLines()), session.listen(print_event) if as_json else nullcontext():
                        if schema is not None:
                            session.require_answer(schema)
                        ended = await session.turn(prompt, images=images, last=True, typed=typed)
                nursery.cancel_scope.cancel()
        finally:
            # An answer that could not be stored is printed all the same.
            if ended:
                print_ending(ended if schema is None else _only_json(ended), as_json)
        return ended
