"""The guards that every test runs under, tried on tests that must trip them."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

PROJECT = Path(__file__).parents[1]
TESTS = """
import subprocess, sys
import pytest, trio
from tests.support.scripted import scripted_session

async def crash(workspace):
    async with scripted_session(workspace, {"Begin": [lambda seen: 1 / 0]}) as session:
        await session.turn("Begin")

@pytest.mark.timeout(0.2, func_only=True)
async def test_hangs():
    await trio.sleep_forever()

async def test_crashes(workspace):
    await crash(workspace)

def test_crashes_elsewhere():
    subprocess.run([sys.executable, "-c", "from ivralo.runtime.errors import explain; explain(KeyError())"], check=True)

@pytest.mark.internal_error
async def test_crashes_on_purpose(workspace):
    await crash(workspace)
"""


def test_a_hang_or_an_internal_error_fails_its_test_and_no_other(tmp_path):
    shutil.copy(PROJECT / "pyproject.toml", tmp_path)
    (tmp_path / "test_guards.py").write_text(TESTS)
    command = [sys.executable, "-m", "pytest", "-p", "tests.conftest", "-n1", "-rA", "test_guards.py"]
    environment = {**os.environ, "PYTHONPATH": str(PROJECT)}
    output = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True).stdout
    assert "3 failed, 1 passed in" in output and "PASSED test_guards.py::test_crashes_on_purpose" in output, output
    assert "crashed while running 'test_guards.py::test_hangs'" in output, output
    assert "ZeroDivisionError" in output and "KeyError" in output
