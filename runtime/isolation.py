"""Starting one of ivralo's own Python programs so that it takes no code from a workspace and sees no secret."""

import os
import re
import site
import sys
from pathlib import Path

from ivralo.runtime.programs import repository_top, trusted_environment

PYTHON = (sys.executable, "-P")
"""-P keeps the program's own folder from standing in for a library."""
FOLDER = "/"
"""Where it runs. Native libraries, llama.cpp among them, look for plug-ins in the current folder."""

_BASIC = re.compile(r"HOME|TMPDIR|LANG|LC_\w+|PYTHONHOME")
_LIBRARY_PATHS = ("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH")


def isolated_environment(*needed: re.Pattern[str]) -> dict[str, str]:
    """What Python needs to start, the variables whose names match `needed`, and the system's default PATH."""
    wanted = (_BASIC, *needed)
    kept = {name: value for name, value in os.environ.items() if any(one.fullmatch(name) for one in wanted)}
    return kept | _library_paths() | {"PATH": os.defpath, "PYTHONPATH": os.pathsep.join(_installed_in())}


def _installed_in() -> list[str]:
    """The folders that the user added to Python's path and that ivralo or its libraries were in fact loaded from."""
    used = {Path(str(sys.modules[name].__file__)).parents[1] for name in ("ivralo", "trio") if name in sys.modules}
    added = [*os.environ.get("PYTHONPATH", "").split(os.pathsep), site.getusersitepackages()]
    return [os.path.abspath(entry) for entry in filter(None, added) if Path(os.path.abspath(entry)) in used]


def _library_paths() -> dict[str, str]:
    """Python or a graphics driver may need these. Entries in the current folder or in any repository are left out."""
    paths = {name: os.environ.get(name, "") for name in _LIBRARY_PATHS}
    entries = [Path(os.path.realpath(entry)) for value in paths.values() for entry in value.split(os.pathsep) if entry]
    return trusted_environment(paths, Path.cwd(), *filter(None, map(repository_top, entries))) if entries else {}
