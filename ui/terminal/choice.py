"""The models that this machine can use, and saving the first choice. Nothing here pays for or downloads anything."""

import codecs
import json
import os
import tempfile
import tomllib
from contextlib import closing, suppress
from pathlib import Path

import trio
from attrs import evolve

from ivralo.actors.settings import Settings, provider_of
from ivralo.runtime.errors import Problem, explain
from ivralo.runtime.models import local, ollama, providers
from ivralo.runtime.models.client import Client
from ivralo.runtime.models.failures import refusal
from ivralo.runtime.models.streaming import StreamingModel
from ivralo.ui.terminal.menu import Option

KEYS = {"ANTHROPIC_API_KEY": "anthropic:claude-sonnet-4-5", "OPENAI_API_KEY": "openai:gpt-5.4"}
PATIENCE = 1
"""Seconds that the choice waits for a server's list."""
MOST_LISTED = 4


async def find_options(home: Path, settings: Settings, current: str | None) -> list[Option]:
    options = [Option(current, "in use")] if current else []
    if settings.base_url and not current:
        # The address would go to whichever provider is chosen, and that provider's key with it.
        options.append(Option("chat:", "a model of the server at base_url"))
    else:
        options += [Option(model, f"paid for by your {key}") for key, model in KEYS.items() if os.environ.get(key)]
        with trio.move_on_after(PATIENCE), suppress(Problem, OSError):
            endpoint = settings.endpoint("ollama:any")
            found = await served_models(ollama.check("any", endpoint)) or []
            options += [Option(f"ollama:{name}", "in your running Ollama") for name in found[:MOST_LISTED]]
    options += [Option("local", local.describe(home)), Option("", "another model, by name")]
    return [option for index, option in enumerate(options) if not index or option.model != current]


async def served_models(model: StreamingModel) -> list[str] | None:
    """Ask a server for its list, which is free. None if it answers, but not with a list."""
    route = {"anthropic": "/v1/models", "ollama": "/api/tags"}.get(provider_of(model.name), "/models")
    address = evolve(model.address, path=model.address.path.removesuffix(model.route))
    try:
        with closing(Client(address, model.headers())) as client:
            response = await client.send("GET", route)
            body = await response.read_up_to(8_000_000)
    except trio.BrokenResourceError:
        raise Problem(f"{address.authority} broke off the connection: check that it is the model's server") from None
    if response.status in (401, 402):
        raise refusal(response.status, response.headers, body.replace((model.api_key or "\0").encode(), b"[key]"))
    try:
        document = json.loads(body)
        return [str(one.get("id") or one["name"]) for one in document.get("data") or document["models"]]
    except (ValueError, LookupError, TypeError, AttributeError):
        return None


def save_first_choice(home: Path, settings: Settings, model: str) -> str:
    """Put `model` at the top of the settings, ahead of any table, and leave every other byte. Says what was done."""
    providers.check(model, evolve(settings, model=model).endpoint(model))
    path = (home / "config.toml").resolve()
    try:
        old = path.read_bytes() if path.exists() else b""
        mark = codecs.BOM_UTF8 if old.startswith(codecs.BOM_UTF8) else b""
        line = f"model = {json.dumps(model, ensure_ascii=False)}".encode() + (b"\r\n" if b"\r\n" in old else b"\n")
        if "model" in tomllib.loads(old.decode("utf-8-sig")):
            return f"Using {model}. {path} was given a model meanwhile, and keeps it."
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            draft = Path(folder, path.name)
            draft.write_bytes(mark + line + old[len(mark) :])
            draft.chmod(path.stat().st_mode if old else 0o600)
            draft.replace(path)
    except (OSError, ValueError) as error:
        return f"Using {model}, but it could not be saved in {path}: {explain(error)}"
    return f"Saved {model} in {path}"
