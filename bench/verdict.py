"""How long a patch waits for its verdict, and what many tests' results weigh: `python -m bench.verdict`."""

import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

import trio

from bench.picture import scratch_home
from ivralo.actors import events as e
from tests.support.coding import coder, write
from tests.support.proving import FAILING, FIXED, LAST, PASSING, PYTEST
from tests.support.repository import make_repository, write_files
from tests.support.scripted import call, scripted_session

RUNS, TESTS = 3, 100_000
SLOW = "import time\n\n\ndef test_slow():\n    time.sleep({})\n"
FIX = call("edit_file", path="rows.py", old="[0]", new="[-1]")
MANY = """import unittest
from rows import last
class Many(unittest.TestCase):
    pass
for number in range({}):
    setattr(Many, f"test_the_last_row_of_table_number_{{number}}", lambda self: self.assertEqual(last([1, 2]), 2))
"""


async def wait(workspace, steps, alone):
    """From the coder's answer to the verdict. The coder takes as long as two runs of the check."""

    async def answer(seen):
        await trio.sleep(2.2 * alone)
        return "Done."

    script = {"Go": [coder(check=PYTEST), "Done."], "Code": [*steps, answer]}
    async with scripted_session(workspace, script, answers="y") as session:
        await session.turn("Go")
    (checked,) = session.all(e.Checked)
    assert checked.verdict.proof == "proved"
    return checked.time - max(one.time for one in session.all(e.Replied) if one.time < checked.time)


def peak(workspace, tests):
    """Of ivralo alone, in MiB."""
    make_repository(workspace, PASSING | {"test_many.py": MANY.format(tests)})
    write_files(workspace, {"rows.py": FIXED})
    report = "import atexit; atexit.register(lambda: print(open('/proc/self/status').read()))"
    command = [sys.executable, "-c", f"{report}; from ivralo.ui.cli import main; main()", "prove", "--check"]
    done = subprocess.run([*command, "python3 -m unittest test_many"], cwd=workspace, capture_output=True, text=True)
    assert "Proof: proved" in done.stdout
    return int(done.stdout.partition("VmHWM:")[2].split()[0]) >> 10


def main(folder):
    os.environ["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    for seconds in (2, 10):
        for title, old, steps in ("no test", FAILING, [FIX]), ("a new test", PASSING, [FIX, write("test_b.py", LAST)]):
            ratios = []
            for number in range(RUNS):
                files = old | {"test_slow.py": SLOW.format(seconds)}
                workspace, began = make_repository(folder / f"{seconds} {title} {number}", files), time.monotonic()
                subprocess.run(PYTEST, shell=True, cwd=workspace, capture_output=True)
                ratios.append(trio.run(wait, workspace, steps, alone := time.monotonic() - began) / alone)
            print(f"A check of {alone:.1f} s, a patch with {title}: {median(ratios):.2f} times one run")
    print(f"Peak memory: {peak(folder / 'few', 1)} MiB with one test, {peak(folder / 'many', TESTS)} with {TESTS:,}")


if __name__ == "__main__":
    with scratch_home() as scratch:
        main(scratch)
