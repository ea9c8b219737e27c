"""Starts the engine in a child process, watches it, and ends it."""

import json
import re
import secrets
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import NoReturn

import trio
from attrs import field, frozen

from ivralo.runtime import isolation
from ivralo.runtime.children import open_program
from ivralo.runtime.errors import Problem
from ivralo.runtime.models.local.completion import Completer
from ivralo.runtime.models.local.guided import GuidedModel
from ivralo.runtime.models.local.weights import find_weights, saved_prompts
from ivralo.runtime.models.messages import Endpoint, Json, Model, Progress
from ivralo.runtime.models.protocols.chat import ChatModel
from ivralo.runtime.models.transport.address import Address
from ivralo.runtime.resources import open_nursery

WINDOW = 16_384
SMALL = 7_000_000_000
"""A model with fewer parameters is guided."""
_HARDWARE_VARIABLES = re.compile(r"(G?OMP|HSA)_\w+|GGML_(?!BACKEND_PATH)\w+|\w+_VISIBLE_DEVICES")
_HUB_VARIABLES = re.compile(
    r"(HF|HUGGINGFACE|HUGGING_FACE)_\w+|XDG_CACHE_HOME|SSL_CERT_(FILE|DIR)|DO_NOT_TRACK|(?i:(https?|all|no)_proxy)"
)
"""The hub's token is among these, so only an engine that has to download gets them."""


@frozen
class Engine:
    base_url: str
    """Ends in `/v1`, under which it serves `chat/completions`, `messages` and `responses`."""
    api_key: str = field(repr=False)
    window: int
    parameters: int
    build: str
    """It changes with the weights and with the engine's version."""


@asynccontextmanager
async def open_model(
    name: str, endpoint: Endpoint, home: Path, progress: Callable[[Progress], None]
) -> AsyncIterator[Model]:
    async with open_engine(name, endpoint, home, progress) as engine:
        name = f"local:{name}" if name else "local"
        if engine.parameters < SMALL:
            address = Address.parse(engine.base_url.removesuffix("/v1"))
            completer = Completer(name, address, engine.api_key, saved_prompts(home), engine.build)
            yield GuidedModel(name, completer, engine.window)
        else:
            yield ChatModel(name, "local", Address.parse(engine.base_url), engine.api_key, engine.window)


@asynccontextmanager
async def open_engine(
    name: str, endpoint: Endpoint, home: Path, progress: Callable[[Progress], None]
) -> AsyncIterator[Engine]:
    """Download the model if need be, and serve it. Should the engine die, the block ends with a `Problem`.

    `name` is empty for the default, else `OWNER/REPOSITORY[:QUANTISATION]` or a GGUF file.
    """
    if weights := find_weights(name, home):
        name = str(weights.absolute())
    environment = _environment(downloads=weights is None)
    key = secrets.token_urlsafe(32)
    settings = {"name": name, "home": str(home.absolute()), "key": key, "window": endpoint.window or WINDOW}
    command, log = [*isolation.PYTHON, "-m", "ivralo.runtime.models.local.engine"], bytearray()
    given = json.dumps(settings).encode()
    async with open_program(command, isolation.FOLDER, environment, given, log) as process, open_nursery() as nursery:
        ready = await _wait_ready(process, log, progress)
        nursery.start_soon(_wait_failed, process, log)
        yield Engine(api_key=key, **ready)
        nursery.cancel_scope.cancel()


def _environment(downloads: bool) -> dict[str, str]:
    needed = [_HARDWARE_VARIABLES, *([_HUB_VARIABLES] if downloads else [])]
    return {
        "GOMP_SPINCOUNT": "3000",  # Threads that spin for long crawl when a build shares the cores.
        **isolation.isolated_environment(*needed),
    }


async def _wait_ready(process: trio.Process, log: bytearray, progress: Callable[[Progress], None]) -> Json:
    assert process.stdout
    rest = b""
    async for data in process.stdout:
        *lines, rest = (rest + data).split(b"\n")
        for line in lines:
            match json.loads(line):
                case {"progress": step}:
                    progress(Progress(**step))
                case {"problem": message}:
                    raise Problem(message)
                case {"crash": traceback}:
                    raise RuntimeError(f"the local model's engine failed:\n{traceback}")
                case {"ready": ready}:
                    return dict(ready)
    await _wait_failed(process, log)


async def _wait_failed(process: trio.Process, log: bytearray) -> NoReturn:
    status = await process.wait()
    await trio.sleep(0.05)  # Its last words may still be in the pipe.
    last_words = log[-300:].decode(errors="replace").strip().rpartition("\n")[2]
    cause = "it was killed, perhaps for lack of memory" if status == -9 else last_words or f"exit status {status}"
    raise Problem(f"the local model's engine stopped: {cause}")
