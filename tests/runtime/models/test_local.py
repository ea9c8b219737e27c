"""The local provider, on a real engine with a tiny random model that a hub on loopback serves."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from http.server import ThreadingHTTPServer

import gguf
import httpx2
import numpy as np
import psutil
import pytest
import trio
from attrs import evolve

from ivralo.runtime.errors import Problem, UsageProblem
from ivralo.runtime.models.local import convert as conversion
from ivralo.runtime.models.local.completion import Completer
from ivralo.runtime.models.local.download import download
from ivralo.runtime.models.local.process import open_engine, open_model
from ivralo.runtime.models.local.weights import DEFAULTS, describe, sources
from ivralo.runtime.models.messages import Endpoint, ModelError, Overflow, Request, ToolSpec, User
from tests.support.hub import HEADS, TOKENS, WIDTH, HubHandler, random_tensors, tiny_repository
from tests.support.planted import plant_modules

FIRST, SECOND = (source.repository for source in DEFAULTS)
READ = {
    "type": "function",
    "function": {
        "name": "read",
        "description": "Read a file.",
        "parameters": {"type": "object", "properties": {"path": {"enum": ["a.py"]}}, "required": ["path"]},
    },
}


@pytest.fixture
def hub(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), HubHandler) as server:
        server.repositories, server.fetched = {SECOND: tiny_repository()}, []
        server.refusal, server.resumes, server.stalls, server.tamper = 404, True, False, lambda body: body
        point_hub_at(server.server_port, monkeypatch)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def point_hub_at(port, monkeypatch):
    """For an engine, through its environment; for this process, in the values that the library has already read."""
    address = f"http://127.0.0.1:{port}"
    monkeypatch.setenv("HF_ENDPOINT", address)
    monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", address)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY", True)
    template = address + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr("huggingface_hub.constants.HUGGINGFACE_CO_URL_TEMPLATE", template)


@pytest.fixture
def tiny(tmp_path):
    for name, content in tiny_repository().items():
        (tmp_path / name).write_bytes(content)
    conversion.convert(tmp_path, tmp_path / "tiny.converted.gguf", "Q4_0", ignore)
    return str(tmp_path / "tiny.converted.gguf")


def ignore(*_):
    pass


def get(name, home, report=ignore):
    return download(sources(name), home, report)


def kept(home):
    return sorted(path.name for path in (home / "models").iterdir() if path.suffix != ".lock")


def engines(parent=None):
    return [
        child for child in psutil.Process(parent).children() if "ivralo.runtime.models.local.engine" in child.cmdline()
    ]


def client_of(engine):
    headers = {"Authorization": f"Bearer {engine.api_key}"}
    return httpx2.AsyncClient(base_url=engine.base_url.removesuffix("/v1"), headers=headers, timeout=60)


async def test_the_first_run_downloads_and_converts_and_the_second_needs_no_hub(hub, home):
    assert "downloads" in describe(home)
    steps = []
    async with open_engine("", Endpoint(), home, steps.append) as engine:
        assert engine.window == 2048
    assert [step.step for step in steps if step.done == step.total] == [f"Downloading {SECOND}", f"Converting {SECOND}"]
    assert kept(home) == ["HuggingFaceTB--SmolLM3-3B.converted.gguf"]
    assert "already downloaded" in describe(home)

    hub.repositories, hub.refusal = {}, 500
    async with open_model("", Endpoint(window=256), home, ignore) as model, model.connect() as connection:
        replies = []
        for _ in range(4):
            with suppress(ModelError):  # Random weights now and then end a reply before its first word.
                replies.append(await connection.complete(Request("Be brief.", [User("Hello")]), ignore))
        assert replies and all(reply.usage.output > 0 for reply in replies)
        with pytest.raises(Overflow):
            await connection.complete(Request("Be brief.", [User("Hello" * 100)]), ignore)
    assert not engines()


async def test_the_engine_takes_nothing_from_the_workspace_and_sees_no_key(tiny, home, workspace, monkeypatch):
    ran = plant_modules(workspace, monkeypatch)
    for name in ("OPENAI_API_KEY", "HF_TOKEN", "DATABASE_PASSWORD"):
        monkeypatch.setenv(name, "hunter2")
    async with open_engine(os.path.relpath(tiny), Endpoint(), home, ignore):
        (process,) = engines()
        surroundings = f"{process.cwd()} {process.environ()}"
    assert not ran.exists()
    assert str(workspace) not in surroundings and "hunter2" not in surroundings


async def test_the_engine_is_private_and_ends_on_cancellation(tiny, home):
    with trio.CancelScope() as scope:
        async with open_engine(tiny, Endpoint(), home, ignore) as engine, httpx2.AsyncClient() as stranger:
            (process,) = engines()
            assert engine.api_key not in f"{process.cmdline()} {process.environ()} {engine}"
            assert {link.laddr.ip for link in process.net_connections()} == {"127.0.0.1"}
            assert (await stranger.post(f"{engine.base_url}/chat/completions", json={})).status_code == 401
            scope.cancel()
            await trio.sleep_forever()
    assert not process.is_running()


async def test_a_small_model_in_any_file_can_only_call_or_answer(tiny, home, monkeypatch):
    # Random weights would seldom close a string or end a reply.
    nudges = [[TOKENS.index('"'), 50], [TOKENS.index("r"), 20], [len(TOKENS) + 1, 50]]
    complete = Completer.complete

    async def nudged(self, prompt, options, *rest):
        return await complete(self, prompt, {"logit_bias": nudges, "max_tokens": 300, "seed": 1} | options, *rest)

    monkeypatch.setattr(Completer, "complete", nudged)
    request = Request("", [User("Read it.")], [ToolSpec(**READ["function"])])
    weights = str(shutil.copy(tiny, home / "other.gguf"))
    async with open_model(weights, Endpoint(), home, ignore) as model, model.connect() as connection:
        (first,) = (await connection.complete(request, ignore)).message.calls
        assert (first.name, json.loads(first.arguments)) == ("read", {"path": "a.py"})

        nudges[:] = [[TOKENS.index("r"), 20]]
        shown = []
        reply = await connection.complete(evolve(request, may_call=False), shown.append)
        assert reply.message.text == "".join(shown) and set(reply.message.text) == {"r"}
        assert reply.cut and not reply.message.calls


async def test_a_system_prompt_is_read_once_for_all_runs(tiny, home, monkeypatch):
    complete, read = Completer.complete, []

    async def counted(self, prompt, options, *rest):
        reply = await complete(self, prompt, options | {"max_tokens": 1}, *rest)
        read[-1] += reply.usage.input - reply.usage.cache_read
        return reply

    async def run(system):
        read.append(0)
        async with open_model(tiny, Endpoint(), home, ignore) as model:
            await model.complete(Request(system * 500, [User("Private words")]), ignore)

    monkeypatch.setattr(Completer, "complete", counted)
    monkeypatch.setattr("ivralo.runtime.models.local.completion.MOST_SAVED", 1)
    await run("a")
    await run("a")
    (saved,) = (home / "prompts").iterdir()
    saved.write_bytes(b"damaged")
    await run("a")
    await run("b")
    assert [tokens > 500 for tokens in read] == [True, False, True, True]
    assert len([*(home / "prompts").iterdir()]) == 1 and not saved.exists()


async def test_siblings_that_take_turns_keep_their_cached_prefixes(tiny, home):
    async def read_afresh(brief):
        messages = [{"role": "system", "content": "shared " * 100}, {"role": "user", "content": brief}]
        reply = await client.post("/v1/chat/completions", json={"messages": messages, "max_tokens": 1})
        return reply.json()["timings"]["prompt_n"]

    async with open_engine(tiny, Endpoint(), home, ignore) as engine, client_of(engine) as client:
        counts = [await read_afresh(brief) for brief in ("a" * 200, "b" * 200, "a" * 200, "b" * 200)]
    assert counts[0] > 900 and counts[1] < 250 and max(counts[2:]) < 5


async def test_a_dead_engine_is_a_problem(tiny, home):
    with pytest.raises(Problem, match="engine stopped: it was killed"):
        async with open_engine(tiny, Endpoint(), home, ignore):
            engines()[0].kill()
            await trio.sleep_forever()


def test_the_engine_ends_when_its_parent_is_killed(tiny, home):
    program = f"""
import pathlib, trio
from ivralo.runtime.models.local.process import Endpoint, open_engine
async def main():
    async with open_engine({tiny!r}, Endpoint(), pathlib.Path({str(home)!r}), lambda step: None):
        print("ready", flush=True)
        await trio.sleep_forever()
trio.run(main)
"""
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) as parent:
        assert parent.stdout.readline() == b"ready\n"
        (engine,) = engines(parent.pid)
        os.kill(parent.pid, signal.SIGKILL)
    _, alive = psutil.wait_procs([engine], timeout=2)
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in alive)


async def test_bad_names_and_files_say_what_is_wrong(home, tmp_path):
    (tmp_path / "page.gguf").write_text("<html>")
    for name, kind, words in [
        ("qwen", UsageProblem, "OWNER/REPOSITORY"),
        ("../..", UsageProblem, "OWNER/REPOSITORY"),
        ("missing.gguf", UsageProblem, "no model file"),
        (str(tmp_path / "page.gguf"), Problem, r"cannot load .*page\.gguf"),
    ]:
        with pytest.raises(kind, match=words):
            async with open_engine(name, Endpoint(), home, ignore):
                pass
    assert not engines()


@pytest.mark.parametrize("resumes", [True, False])
async def test_a_cancelled_download_goes_on_from_where_it_was(hub, home, resumes):
    content = bytes(range(256)) * 40
    hub.repositories["maker/model"] = {"model.gguf": content}
    hub.tamper, hub.stalls = lambda body: body[:1000], True
    with trio.CancelScope() as scope:
        async with open_engine("maker/model", Endpoint(), home, lambda step: scope.cancel()):
            pass
    assert scope.cancelled_caught and not engines()
    hub.tamper, hub.stalls, hub.resumes = lambda body: body, False, resumes
    assert get("maker/model", home).read_bytes() == content
    assert hub.fetched == [("model.gguf", 0), ("model.gguf", 1000 if resumes else 0)]


def test_dropped_connections_are_resumed(hub, home):
    hub.repositories[FIRST] = {"model.gguf": b"0123456789"}
    hub.tamper = lambda body: body[:4]
    assert get("", home).read_bytes() == b"0123456789"
    assert [start for _, start in hub.fetched] == [0, 4, 8]


def test_a_damaged_download_is_never_kept(hub, home):
    hub.repositories[FIRST] = {"model.gguf": b"weights"}
    hub.tamper = bytes.upper
    with pytest.raises(Problem, match="arrived damaged"):
        get("", home)
    hub.tamper = lambda body: body
    assert get("", home).read_bytes() == b"weights"


def test_an_interrupted_conversion_restarts_without_downloading_the_weights_again(hub, home, tiny):
    def interrupt(progress):
        if progress.step.startswith("Converting"):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        get("", home, interrupt)
    assert "downloads" in describe(home)
    with open(tiny, "rb") as expected:
        assert get("", home).read_bytes() == expected.read()
    assert hub.fetched.count(("model.safetensors", 0)) == 1


async def test_two_first_runs_at_once_share_one_download(hub, home):
    waiting, results = threading.Event(), []

    def report(progress):
        if progress.step.startswith(f"Waiting for another ivralo to download {SECOND}"):
            waiting.set()
        assert waiting.wait(30)

    async with trio.open_nursery() as nursery:
        for _ in range(2):
            nursery.start_soon(trio.to_thread.run_sync, lambda: results.append(get(SECOND, home, report)))
    assert results[0] == results[1]
    assert hub.fetched.count(("model.safetensors", 0)) == 1


def test_the_quantisation_is_chosen_by_preference_or_by_name(hub, home):
    names = ["mmproj-Q4_K_M.gguf", "m-Q8_0.gguf", "model-long-Q4_K_M.gguf", "m-Q6_K-00001-of-00002.gguf"]
    hub.repositories["maker/m"] = {name: name.encode() for name in names}
    assert get("maker/m", home).read_text() == "model-long-Q4_K_M.gguf"
    assert get("maker/m:q8_0", home).read_text() == "m-Q8_0.gguf"
    with pytest.raises(Problem, match=r"it has m-Q8_0\.gguf, model-long"):
        get("maker/m:Q6_K", home)


def test_what_cannot_work_is_refused_before_the_weights_are_downloaded(hub, home, monkeypatch):
    hub.repositories["maker/other"] = tiny_repository(model_type="gpt2")
    with pytest.raises(Problem, match=r"\(gpt2\) cannot be converted"):
        get("maker/other", home)
    with pytest.raises(Problem, match="does not offer maker/unknown"):
        get("maker/unknown", home)
    hub.refusal = 503  # An outage must not settle the default on the second choice for good.
    with pytest.raises(Problem, match="answered 503"):
        get("", home)
    monkeypatch.setattr("shutil.disk_usage", lambda path: psutil.disk_usage(str(path))._replace(free=1000))
    with pytest.raises(Problem, match=r"needs .* GB free; make room"):
        get(SECOND, home)
    assert {name for name, _ in hub.fetched} == {"config.json"}


def test_no_network_is_one_line(home, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        point_hub_at(closed.getsockname()[1], monkeypatch)
        with pytest.raises(Problem, match=r"^cannot download .*check the network.*resume$"):
            get("", home)


def test_conversion_keeps_the_values_and_interleaves_rotated_rows(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(conversion, "VALUES_AT_ONCE", 1)
    conversion.convert(tmp_path, tmp_path / "pieces.gguf", "Q8_0", ignore)
    tensors = gguf.GGUFReader(tmp_path / "pieces.gguf").tensors
    found = {tensor.name: gguf.dequantize(tensor.data, tensor.tensor_type) for tensor in tensors}
    source, size = random_tensors(), WIDTH // HEADS
    order = [
        head * size + half * size // 2 + row for head in range(HEADS) for row in range(size // 2) for half in (0, 1)
    ]
    for name, expected in {
        "token_embd": source["model.embed_tokens.weight"],
        "output_norm": source["model.norm.weight"],
        "blk.0.attn_q": source["model.layers.0.self_attn.q_proj.weight"][order],
        "blk.0.attn_k": source["model.layers.0.self_attn.k_proj.weight"][order],
        "blk.0.attn_v": source["model.layers.0.self_attn.v_proj.weight"],
    }.items():
        np.testing.assert_allclose(found[f"{name}.weight"], expected, atol=0.004)
