"""Which weights a name stands for, and where they are kept."""

import re
from pathlib import Path

from attrs import frozen

from ivralo.runtime.errors import UsageProblem

CONVERTED = ".converted.gguf"
LIMITS = "free and private, but slow on a CPU, and fit for simple questions only"


@frozen
class Source:
    """A model on the hub."""

    repository: str
    quantisation: str = ""

    def path(self, home: Path, suffix: str) -> Path:
        stem = self.repository.replace("/", "--") + (f"@{self.quantisation}" if self.quantisation else "")
        return home / "models" / (stem + suffix)

    def find(self, home: Path) -> Path | None:
        """The finished weights. They get their name in one step, so a file that is found is whole."""
        return next((path for suffix in (".gguf", CONVERTED) if (path := self.path(home, suffix)).is_file()), None)


DEFAULTS = (Source("Qwen/Qwen3-4B-GGUF"), Source("HuggingFaceTB/SmolLM3-3B"))
"""Best first. The next is tried when the hub does not offer one."""


def check_name(name: str) -> None:
    """Raise `UsageProblem` unless the name is that of a model on the hub or of a file."""
    if not model_file(name):
        sources(name)


def describe(home: Path) -> str:
    """What choosing `local` means, in one line."""
    if weights := find_weights("", home):
        return f"already downloaded ({weights.name}, {weights.stat().st_size / 1e9:.1f} GB); {LIMITS}"
    return f"downloads 2.5 GB once (6.2 GB if the hub offers only the second choice); {LIMITS}"


def find_weights(name: str, home: Path) -> Path | None:
    """The file that `local:NAME` runs, or None if it has yet to be downloaded."""
    return model_file(name) or next(filter(None, (source.find(home) for source in sources(name))), None)


def saved_prompts(home: Path) -> Path:
    return home / "prompts"


def model_file(name: str) -> Path | None:
    """The user's own file, if that is what the name is."""
    if not name.lower().endswith(".gguf"):
        return None
    if not (file := Path(name).expanduser()).is_file():
        raise UsageProblem(f"there is no model file {file}; give the path of a GGUF file, or use local")
    return file


def sources(name: str) -> tuple[Source, ...]:
    if not name:
        return DEFAULTS
    if match := re.fullmatch(r"(\w[\w.-]*/\w[\w.-]*)(?::(\w+))?", name, re.ASCII):
        return (Source(match[1], (match[2] or "").upper()),)
    raise UsageProblem(f"local:{name} names no model; use local, local:OWNER/REPOSITORY[:Q8_0] or local:FILE.gguf")
