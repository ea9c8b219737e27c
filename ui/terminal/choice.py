"""The models that this machine can use, and saving the first choice. Nothing here pays for or downloads anything."""

import codecs
import json
import tempfile
import tomllib
from contextlib import suppress
from pathlib import Path

import trio
from attrs import evolve

from ivralo.actors.settings import Settings
from ivralo.runtime.errors import Problem
from ivralo.runtime.models import providers
from ivralo.runtime.models.descriptor import HttpProvider
from ivralo.runtime.tracebacks import explain
from ivralo.ui.terminal.menu import Option

PATIENCE = 1
"""Seconds that the choice waits for a server's list."""


async def find_options(home: Path, settings: Settings, current: str | None) -> list[Option]:
    options = [Option(current, "in use")] if current else []
    offering = providers.descriptors()
    if settings.base_url and not current:
        # The address would go to whichever provider is chosen, and that provider's key with it.
        servers = [provider for provider in offering if isinstance(provider, HttpProvider)]
        options += [Option(f"{one.name}:", "a model of the server at base_url") for one in servers if one.generic]
        offering = [provider for provider in offering if provider not in servers]
    for provider in offering:
        with trio.move_on_after(PATIENCE), suppress(Problem, OSError):
            offers = await provider.offers(settings.endpoint(provider.name), home)
            options += [Option(offer.model, offer.note) for offer in offers]
    options.append(Option("", "another model, by name"))
    return [option for index, option in enumerate(options) if not index or option.model != current]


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
