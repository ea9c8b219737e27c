"""The test runners whose results are read by name. Each is one file, which is found by where it lies.

- In this folder, a module reads what a run printed or wrote, with a function `read(output, written, results)`. Its
  `SHIMS` are lines of shell, by program, that run before that program.
- In `in_python`, a module reports from inside Python: `attach(module, Session)` is called once `MODULE` is imported.
- In `in_node`, a script reports from inside Node: it exports `attach(Session)`.
"""

import importlib
import pkgutil
from pathlib import Path
from types import ModuleType

FOLDER = Path(__file__).parent


def readers() -> list[ModuleType]:
    names = (one.name for one in pkgutil.iter_modules([str(FOLDER)]) if not one.ispkg)
    return [importlib.import_module(f"{__name__}.{name}") for name in names]


def names() -> list[str]:
    """What source code would call those that run inside the tests' own process."""
    files = (file for file in FOLDER.glob("in_*/*_runner.*"))
    return [file.stem.removesuffix("_runner").replace("_", ":") for file in files]
