"""A broken nightly job, and the script in which three instances find, fix and review it."""

import os
import sys
import threading

from tests.support.repository import commit, make_repository
from tests.support.scripted import call, open_instance

ASK = "The nightly job has failed since Tuesday. Find out why, fix it and have it reviewed."
GOOD = 'def last_batch(batches):\n    """The newest batch of the night."""\n    return batches[len(batches) - 1]\n'
BROKEN = GOOD.replace(" - 1", "")
TEST = "from jobs.nightly import last_batch\n\nassert last_batch([3, 5]) == 5\n"
LOG = "2026-03-02 02:00:04 deploy 40: nightly ok\n2026-03-03 02:00:03 deploy 41: nightly IndexError in last_batch\n"
ANSWER = """**Deploy 41** broke the job: `last_batch` read one place past the end.

- The fix is in `jobs/nightly.py`, with a new test that passes.
- The reviewer did not verify a night with no batches.
"""


def python_first():
    """A PATH on which python3 is no version manager's shim: those need the developer's own home."""
    return f"{sys.base_prefix}/bin:{os.environ['PATH']}"


def make_project(folder):
    make_repository(folder, {"jobs/nightly.py": GOOD, "logs/nightly.log": LOG, ".gitignore": "__pycache__\n"})
    commit(folder, {"jobs/nightly.py": BROKEN}, "Simplify last_batch")
    return folder


class Scene:
    """Each instance makes its calls, and then holds its answer until it is released."""

    def __init__(self):
        self.release = {name: threading.Event() for name in ("finder", "coder", "reviewer")}

    def _answer(self, name, text):
        return lambda seen: self.release[name].wait(60) and text

    @property
    def script(self):
        return {
            "failed since Tuesday": [
                [
                    open_instance("find which deploy broke the nightly job", wait=False),
                    open_instance("fix the off-by-one in jobs/nightly.py and add a test", "code-engineer", wait=False),
                    open_instance("review the change and say what you did not verify", wait=False),
                ],
                *[call("instance_report", handle="any")] * 3,
                ANSWER,
            ],
            "find which deploy": [
                call("read_log", source="logs/nightly.log", pattern="Error"),
                call("git_inspect", view="log", path="jobs/"),
                self._answer("finder", "Deploy 41: nightly IndexError in last_batch."),
            ],
            "fix the off-by-one": [
                call("read_file", path="jobs/nightly.py"),
                call("edit_file", path="jobs/nightly.py", old="batches[len(batches)]", new="batches[-1]"),
                call("write_file", path="test_nightly.py", content=TEST),
                call("run_command", command="python3 test_nightly.py"),
                self._answer("coder", "Fixed, and the new test passes."),
            ],
            "review the change": [
                call("search_files", pattern="last_batch"),
                call("read_file", path="jobs/nightly.py"),
                self._answer("reviewer", "It is right. I did not verify a night with no batches."),
            ],
        }
