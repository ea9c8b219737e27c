"""Running `ivralo prove` on a change."""

import json
import os
import subprocess
import sys
from pathlib import Path

from tests.support.repository import commit, write_files
from tests.support.server import IVRALO

PYTEST = "python3 -m pytest -q -p no:cacheprovider"
BUGGY = "def last(rows):\n    return rows[0]\n"
FIXED = "def last(rows):\n    return rows[-1]\n"
LAST = "from rows import last\n\n\ndef test_last():\n    assert last([1, 2]) == 2\n"
ONE = "from rows import last\n\n\ndef test_one():\n    assert last([1]) == 1\n"
PASSING = {".gitignore": "__pycache__/\n", "rows.py": BUGGY, "test_one.py": ONE}
FAILING = PASSING | {"test_last.py": LAST}
_QUICK = """from ivralo.runtime.proof import hunks, judging
from ivralo.ui.cli import main
hunks.HUNK_SECONDS = judging.REPEAT_SECONDS = 0
main()"""


def with_own_python(monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")


def change(workspace, files):
    """None deletes a file."""
    write_files(workspace, {name: text for name, text in files.items() if text is not None})
    for name in (name for name, text in files.items() if text is None):
        (workspace / name).unlink()


def prove(workspace, old, new, check=PYTEST, *more, is_whole=False):
    """Unless it `is_whole`, no hunk is tried and no run made a third time, which would double the time."""
    if old:
        commit(workspace, old)
    change(workspace, new)
    command = [*([IVRALO] if is_whole else [sys.executable, "-Ic", _QUICK]), "prove", "--json", "--check", check, *more]
    done = subprocess.run(command, cwd=workspace, input="", capture_output=True, text=True, timeout=120)
    assert done.stdout, done.stderr
    result = json.loads(done.stdout)
    assert done.returncode == (result["check"] == "failed")
    return result | {"said": done.stderr}
