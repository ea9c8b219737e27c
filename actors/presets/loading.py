"""Reading presets."""

import functools
from pathlib import Path

import yaml

from ivralo.actors.presets.preset import Preset


@functools.cache
def built_in_presets() -> dict[str, Preset]:
    presets = {}
    for path in sorted(Path(__file__).parent.glob("*.md")):
        _, front, prompt = path.read_text("utf-8").split("---\n", 2)
        keys = yaml.safe_load(front)
        grants, job = frozenset(keys["grants"]), frozenset(keys["job"])
        presets[keys["name"]] = Preset(
            keys["name"], keys["title"], keys["description"], grants, job, keys["call_limit"], prompt.strip()
        )
    return presets
