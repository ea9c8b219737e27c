"""The program behind `run_python`. It reads code on descriptor 3, and says on 4 whether that raised.

It runs on the project's Python, which may be older than ivralo's.
"""

from __future__ import annotations

import ast
import importlib
import linecache
import os
import sys
import time
import traceback
import types
from collections.abc import Iterator
from contextlib import contextmanager


def _run(code: str, name: str, variables: dict[str, object]) -> None:
    linecache.cache[name] = (len(code), None, code.splitlines(True), name)
    module = compile(code, name, "exec", ast.PyCF_ONLY_AST, dont_inherit=True)
    assert isinstance(module, ast.Module)
    last = module.body[-1] if module.body else None
    shown = [module.body.pop()] if isinstance(last, ast.Expr) else []
    exec(compile(module, name, "exec", dont_inherit=True), variables)
    if shown:
        exec(compile(ast.Interactive(shown), name, "single", dont_inherit=True), variables)


def _forget_edited_modules(project: str, since: float) -> None:
    """Unload the project's modules if one has changed. An import would otherwise give the old code."""
    own = {}
    for name, module in list(sys.modules.items()):
        file = vars(module).get("__file__") if type(module) is types.ModuleType else None
        if isinstance(file, str) and not file.startswith((sys.prefix + "/lib", sys.base_prefix + "/lib")):
            file = os.path.abspath(file)
            if file.startswith(project + os.sep) and file.endswith(".py"):
                own[name] = file
    if any(not os.path.exists(file) or os.path.getmtime(file) > since for file in own.values()):
        for name in own:
            del sys.modules[name]
        print("[The project's files changed. Names imported earlier hold the old code until you import them again.]")


def _add_project_to_path() -> None:
    """Add it after the standard library, so that `import json` never runs a file of the repository's."""
    for name in ("PYTHONPATH", "PYTHONSAFEPATH"):
        os.environ.pop(name, None)
        usual = os.environ.pop("IVRALO_USUAL_" + name, "")
        if usual:
            os.environ[name] = usual
    named = [os.path.abspath(entry) for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]
    library = os.path.dirname(os.__file__)
    last = max(
        (index for index, entry in enumerate(sys.path) if entry == library or entry.endswith("lib-dynload")), default=-1
    )
    sys.path[last + 1 : last + 1] = ["", *(entry for entry in named if entry not in sys.path)]


@contextmanager
def _using(path: list[str]) -> Iterator[None]:
    """Set `sys.path` for the block. The standard library imports some modules late, and tries some that it lacks."""
    usual, sys.path = sys.path, list(path)
    try:
        yield
    finally:
        sys.path = usual


def main() -> None:
    own_path = list(sys.path)
    _add_project_to_path()
    main_module = sys.modules["__main__"]
    sys.modules["__main__"] = fresh = types.ModuleType("__main__")
    # Cached bytecode goes by whole seconds, and would hide a quick edit.
    sys.dont_write_bytecode = True
    pid, project, since, number = os.getpid(), os.getcwd(), time.time(), 0
    os.set_inheritable(3, False)
    os.set_inheritable(4, False)
    with open(3, "rb") as requests:
        for length in requests:
            code, failed, number = requests.read(int(length)).decode(), False, number + 1
            _forget_edited_modules(project, since)
            with _using(own_path):
                importlib.invalidate_caches()
            since = time.time()
            try:
                _run(code, f"<call {number}>", vars(fresh))
            except SystemExit as leaving:
                failed = leaving.code not in (0, None)
                if failed:
                    print(f"SystemExit: {leaving.code}", file=sys.stderr)
            except BaseException as error:
                frames, failed = error.__traceback__, True
                while frames and frames.tb_frame.f_globals is vars(main_module):
                    frames = frames.tb_next
                with _using(own_path):
                    traceback.print_exception(type(error), error, frames)
            if os.getpid() != pid:
                os._exit(failed)
            os.write(4, b"1" if failed else b"0")


if __name__ == "__main__":
    main()
