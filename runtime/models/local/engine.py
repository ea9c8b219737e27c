"""The engine's process: it gets the weights, then runs llama.cpp's server on loopback.

It reads one line of settings, and answers with lines of progress and then `ready` or `problem`.
It exits when its input closes, which the system sees to however its parent ends.
"""

import json
import os
import sys
import threading
import time
import traceback
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import attrs
import psutil
import xllamacpp  # type: ignore[import-untyped]

from ivralo.runtime.errors import Problem
from ivralo.runtime.models.local.weights import CONVERTED, find_weights, saved_prompts, sources
from ivralo.runtime.models.messages import Progress

TEMPLATE = Path(__file__).with_name("smollm3.jinja")
LONGEST_REPLY = 2048
"""In tokens. A small model that starts to repeat itself would otherwise fill the window."""


class Parent:
    def __init__(self) -> None:
        self._pipe = os.fdopen(os.dup(1), "w", buffering=1)
        os.dup2(2, 1)  # What libraries print belongs in the log.
        self._step, self._due = "", 0.0

    def send(self, **message: object) -> None:
        self._pipe.write(json.dumps(message) + "\n")

    def report(self, progress: Progress) -> None:
        if progress.step != self._step or progress.done == progress.total or time.monotonic() > self._due:
            self._step, self._due = progress.step, time.monotonic() + 0.1
            self.send(progress=attrs.asdict(progress))


def configure(weights: Path, key: str, window: int, saved: Path) -> Any:
    params = xllamacpp.CommonParams()
    params.model.path = str(weights)
    params.hostnames, params.port, params.api_keys = ["127.0.0.1"], 0, [key]
    params.ui = params.endpoint_slots = False
    params.verbosity = 1  # Errors only.
    params.n_ctx, params.n_predict = window, LONGEST_REPLY
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = _cores()
    params.n_threads_http = 8
    params.warmup = False
    # The server notices a cancelled request only between batches.
    params.n_batch = params.n_ubatch = 64
    # Agents take turns in one slot. With matching by similarity off, the server saves the slot at every change of
    # turn and restores the best saved prefix, so siblings with one system prompt do not overwrite each other's history.
    params.n_parallel, params.slot_prompt_similarity = 1, 0.0
    params.cache_ram_mib = min(4096, psutil.virtual_memory().total // 8 >> 20)
    params.slot_save_path = f"{saved}/"
    # Much of what it writes is copied from its prompt, and checking a guessed token is faster than writing it.
    params.speculative.types = [xllamacpp.common_speculative_type.COMMON_SPECULATIVE_TYPE_NGRAM_SIMPLE]
    params.speculative.ngram_simple.size_n, params.speculative.ngram_simple.size_m = 4, 7
    params.enable_reasoning, params.default_template_kwargs = 0, {"enable_thinking": "false"}
    # Nearly greedy, and with no penalty for repeating: a call has to copy paths and code exactly.
    params.sampling.temp, params.sampling.top_k, params.sampling.top_p = 0.2, 20, 0.9
    if weights.name.endswith(CONVERTED):  # Such a file holds no template.
        params.chat_template = TEMPLATE.read_text(encoding="utf-8")
    return params


def _cores() -> int:
    physical = psutil.cpu_count(logical=False) or 1
    return min(physical, len(os.sched_getaffinity(0))) if hasattr(os, "sched_getaffinity") else physical


def describe_loaded(address: str, key: str) -> dict[str, int]:
    """The window is the one that the server settled on, which is never more than the model was trained for."""
    window = _get(address, key, "/props")["default_generation_settings"]["n_ctx"]
    return {"window": window, "parameters": _get(address, key, "/v1/models")["data"][0]["meta"]["n_params"]}


def _get(address: str, key: str, route: str) -> Any:
    while True:
        with closing(HTTPConnection(urlsplit(address).netloc)) as connection:
            connection.request("GET", route, headers={"Authorization": f"Bearer {key}"})
            if (response := connection.getresponse()).status != 503:
                return json.load(response)
        time.sleep(0.05)


def serve(parent: Parent, name: str, home: str, key: str, window: int) -> object:
    """The running server, which stops when it is dropped."""
    if (weights := find_weights(name, Path(home))) is None:
        from ivralo.runtime.models.local.download import download

        weights = download(sources(name), Path(home), parent.report)
    parent.report(Progress(f"Loading {weights.name}"))
    Path(home).mkdir(mode=0o700, parents=True, exist_ok=True)
    (saved := saved_prompts(Path(home))).mkdir(mode=0o700, exist_ok=True)
    params = configure(weights, key, window, saved)
    try:
        server = xllamacpp.Server(params)
    except RuntimeError:
        raise Problem(
            f"cannot load {weights}: it is damaged, of an unknown kind or too large for memory; replace or delete it"
        ) from None
    address, build = server.listening_address, f"{weights} {weights.stat().st_mtime_ns} {xllamacpp.__version__}"
    parent.send(ready={"base_url": f"{address}/v1", "build": build, **describe_loaded(address, key)})
    return server


def main() -> None:
    parent = Parent()
    settings = json.load(sys.stdin)
    try:
        _server = serve(parent, **settings)
    except (Problem, OSError) as error:
        parent.send(problem=str(error))
    except Exception:
        parent.send(crash=traceback.format_exc())
    threading.Event().wait()  # Until ivralo ends it.


if __name__ == "__main__":
    main()
