"""What an agent may read outside its checkout: installed code. A sandbox shows more than that."""

import functools
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from ivralo.runtime.sandbox import places
from ivralo.runtime.sandbox.places import real

_PARTS = ("lib", "lib64", "include", "libexec")


def is_installed_code(place: Path, workspace: Path) -> bool:
    """Whether a resolved path lies in an interpreter's or toolchain's libraries, or in a package cache."""
    environment = tuple((name, os.environ.get(name, "")) for name in ("HOME", "PATH", *places.NAMING_VARIABLES))
    return any(map(place.is_relative_to, (*_of_the_user(environment, workspace), *_of_the_project(workspace))))


@functools.lru_cache(4)
def _of_the_user(variables: tuple[tuple[str, str], ...], workspace: Path) -> list[Path]:
    environment = dict(variables)
    programs = [Path(folder) for folder in environment["PATH"].split(":") if folder.startswith("/")]
    # A repository chooses where its own folders on PATH lead.
    prefixes = {Path(sys.base_prefix), *(real(one).parent for one in programs if not one.is_relative_to(workspace))}
    found = [*places.caches(environment), *places.toolchains(environment)]
    found += [prefix / part for prefix in prefixes if prefix != real("~") for part in _PARTS]
    return [
        folder
        for folder in map(real, found)
        if not (real("~").is_relative_to(folder) or workspace.is_relative_to(folder))
    ]


def _of_the_project(workspace: Path) -> Iterator[Path]:
    """The libraries of the project's Python. A link may lead anywhere, so only a real Python's count."""
    for name in (".venv", "venv"):
        for prefix in (real(workspace / name), real(workspace / name / "bin/python").parent.parent):
            yield from (
                one
                for one in prefix.glob("lib/python3*")
                if (one / "os.py").exists() or (one / "site-packages").exists()
            )
