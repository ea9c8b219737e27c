"""The models that this machine can use, and saving the first choice. Nothing here pays for or downloads anything."""

import codecs
import json
import tempfile
import tomllib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import trio
from attrs import evolve

from ivralo.actors.settings import Settings
from ivralo.runtime.errors import Problem
from ivralo.runtime.models import providers
from ivralo.runtime.models.descriptor import HttpProvider, Offer, Provider
from ivralo.runtime.resources import open_nursery
from ivralo.runtime.tracebacks import explain
from ivralo.ui.terminal.model_menu import Option

PATIENCE = 5
"""Seconds that the choice waits for the servers' lists."""


async def find_options(home: Path, settings: Settings, current: str | None) -> list[Option]:
    offering, by_name = providers.descriptors(), []
    if settings.base_url and not current:
        # The address would go to whichever provider is chosen, and that provider's key with it.
        servers = [provider for provider in offering if isinstance(provider, HttpProvider)]
        generic = [provider for provider in servers if provider.generic]
        by_name = [Option(f"{one.name}:", "a model of the server at base_url") for one in generic]
        offering = [*generic, *(provider for provider in offering if provider not in servers)]
    found: dict[str, Sequence[Offer]] = {}

    async def ask(provider: Provider) -> None:
        with trio.move_on_after(PATIENCE), suppress(Problem, OSError):
            found[provider.name] = await provider.offers(settings.endpoint(provider.name), home)

    async with open_nursery() as nursery:
        for provider in offering:
            nursery.start_soon(ask, provider)
    options = [Option(*offer) for one in offering for offer in found.get(one.name, ()) if offer.model != current]
    served = len(found.get(offering[0].name, ())) if by_name else 0
    options[served:served] = by_name
    return [*([Option(current, "in use")] if current else []), *options, Option("", "another model, by name")]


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
