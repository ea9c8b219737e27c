"""Finding the programs that ivralo itself starts, so that none of them comes from a repository.

A shell often has `.venv/bin`, `node_modules/.bin` or `.` on its PATH, and a clone or a model's edit can fill those.
"""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from ivralo.runtime.home import holds_user_folder

_SEARCH_PATHS = (
    *("PATH", "LD_LIBRARY_PATH", "LD_PRELOAD", "LD_AUDIT", "DYLD_LIBRARY_PATH", "DYLD_INSERT_LIBRARIES", "BASH_ENV"),
    *("PYTHONPATH", "PYTHONHOME", "PYTHONUSERBASE", "VIRTUAL_ENV", "NODE_PATH", "PERL5LIB", "RUBYLIB", "CLASSPATH"),
    "GIT_EXEC_PATH",
)


def repository_top(folder: Path) -> Path | None:
    """The nearest folder at or above this one that has a `.git`. A folder that only looks like one does not count."""
    for place in (folder, *folder.parents):
        if os.path.isfile(place / ".git") or os.path.lexists(place / ".git/HEAD"):
            return place
    return None


def trusted_environment(environment: Mapping[str, str], *folders: Path) -> dict[str, str]:
    """The environment, less each search path's entries that are relative or lie in these folders' repositories.

    A folder that holds the user's home is no stranger's, so its entries stay.
    """
    roots = {root for folder in folders for root in (folder, repository_top(folder)) if root}
    prefixes = tuple(f"{root}/" for root in roots if not holds_user_folder(root))

    def is_trusted(entry: str) -> bool:
        return entry.startswith("/") and not any(
            f"{spelling}/".startswith(prefixes) for spelling in (entry, os.path.realpath(entry))
        )

    trusted = {"PATH": os.defpath} | {name: value for name, value in environment.items() if name not in _SEARCH_PATHS}
    for name in _SEARCH_PATHS:
        if entries := list(filter(is_trusted, environment.get(name, "").split(os.pathsep))):
            trusted[name] = os.pathsep.join(entries)
    return trusted


def find_program(name: str, *folders: Path) -> str | None:
    """The path of a program on the part of PATH that lies outside these folders' repositories."""
    return shutil.which(name, path=trusted_environment({"PATH": os.environ.get("PATH", "")}, *folders)["PATH"])


def shell_program(command: str, *folders: Path) -> list[str]:
    """The arguments that run a command line in a shell, which is never one from these folders' repositories."""
    return [find_program("bash", *folders) or "/bin/sh", "-c", "--", command]
