"""Finds the provider that `provider:name` asks for.

Each module of this package is a provider: it is named as users type it, and sets `PROVIDER` to its descriptor. All of
them are imported at launch, so each imports its protocol only inside the methods that need it.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager
from functools import cache
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules

from ivralo.runtime.errors import UsageProblem
from ivralo.runtime.models.descriptor import KEY_VARIABLE, Provider
from ivralo.runtime.models.messages import Endpoint, Model, Progress


def names() -> list[str]:
    return sorted(module.name for module in iter_modules(__path__))


@cache
def descriptors() -> Sequence[Provider]:
    """Every provider, in the order in which a new user is offered them."""
    return sorted(map(_load, names()), key=lambda provider: provider.rank)


@cache
def key_variables() -> frozenset[str]:
    """Every variable that may hold a key to a model. No program that ivralo starts should see one."""
    own = (name for one in descriptors() for name in (one.key_variable, *one.private_variables) if name)
    return frozenset([KEY_VARIABLE, *own])


def find(spec: str) -> tuple[Provider, str]:
    """The provider of `provider:name`, and the name. Raises `UsageProblem` if either is missing."""
    prefix, _, name = spec.partition(":")
    if prefix not in (known := names()):
        raise UsageProblem(f"unknown provider in model {spec!r}: write PROVIDER:NAME, with one of {', '.join(known)}")
    provider = _load(prefix)
    if provider.needs_name and not name.strip():
        raise UsageProblem(f"model {spec!r} has no name: write {prefix}:NAME")
    return provider, name.strip()


def may_download(spec: str) -> bool:
    """Whether opening the model could start a download. It is false for a provider that does not exist."""
    return any(provider.downloads for provider in descriptors() if provider.name == spec.partition(":")[0])


def check(spec: str, endpoint: Endpoint) -> None:
    """Raise `UsageProblem` if the provider, name, address or key cannot be right. It uses no network."""
    provider, name = find(spec)
    provider.check(name, endpoint)


def open_model(
    spec: str, endpoint: Endpoint, home: Path, progress: Callable[[Progress], None]
) -> AbstractAsyncContextManager[Model]:
    provider, name = find(spec)
    return provider.open(name, endpoint, home, progress)


def _load(name: str) -> Provider:
    provider: Provider = import_module(f"{__name__}.{name}").PROVIDER
    return provider
