"""Finds the provider that `provider:name` asks for.

A provider is any module in this package that defines `open_model(name, endpoint, home, progress)`. It may also define
`check(name, endpoint)`, to refuse wrong settings before any work starts. Only the one asked for is imported.
"""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from importlib import import_module
from pathlib import Path
from types import ModuleType

from ivralo.runtime.errors import UsageProblem
from ivralo.runtime.models.messages import Endpoint, Model, Progress


def open_model(
    spec: str, endpoint: Endpoint, home: Path, progress: Callable[[Progress], None]
) -> AbstractAsyncContextManager[Model]:
    provider, name = _find(spec)
    opened: AbstractAsyncContextManager[Model] = provider.open_model(name, endpoint, home, progress)
    return opened


def check(spec: str, endpoint: Endpoint) -> None:
    """Raise `UsageProblem` if the provider, name, address or key cannot be right. It uses no network."""
    provider, name = _find(spec)
    if hasattr(provider, "check"):
        provider.check(name, endpoint)


def names() -> list[str]:
    here = Path(__file__)
    return sorted(
        file.stem for file in here.parent.glob("*.py") if file != here and b"def open_model(" in file.read_bytes()
    )


def _find(spec: str) -> tuple[ModuleType, str]:
    provider, _, name = spec.partition(":")
    if provider not in (known := names()):
        raise UsageProblem(f"unknown provider in model {spec!r}: write PROVIDER:NAME, with one of {', '.join(known)}")
    if not name.strip() and provider != "local":
        raise UsageProblem(f"model {spec!r} has no name: write {provider}:NAME")
    return import_module(f"{__package__}.{provider}"), name.strip()
