"""What an agent may read outside its checkout: installed code. A sandbox shows all of it."""

import functools
import os
from pathlib import Path

from ivralo.runtime.programs import trusted_environment
from ivralo.runtime.sandbox import places
from ivralo.runtime.sandbox.places import real

_PARTS = ("lib", "lib64", "include", "libexec")


def is_installed_code(place: Path, workspace: Path) -> bool:
    """Whether a resolved path lies in an interpreter's or toolchain's libraries, or in a package cache."""
    return any(map(place.is_relative_to, _of_the_user(tuple(os.environ.items()), workspace)))


@functools.lru_cache(4)
def _of_the_user(variables: tuple[tuple[str, str], ...], workspace: Path) -> list[Path]:
    environment = trusted_environment(dict(variables), workspace)
    prefixes = {real(one).parent for one in environment["PATH"].split(":")} - {real("~")}
    found = [*places.caches(environment, workspace), *places.toolchains(environment)]
    found += [prefix / part for prefix in prefixes for part in _PARTS]
    own = (real(one) for one in found if not one.is_relative_to(workspace))
    return [one for one in own if not (real("~").is_relative_to(one) or workspace.is_relative_to(one))]
