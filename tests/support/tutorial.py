"""docs/tutorial.md, followed to the letter from a shell in a real terminal, and the script of its model.

An `sh` block is pasted into the shell. In any other block, a line that starts with `$` or `›` is typed, and the
terminal must come to show all its lines, in order. "Press `k`" in the prose answers a dialog.
"""

import re
import tempfile
from pathlib import Path

from tests.support.scene import python_first
from tests.support.scripted import call, open_instance
from tests.support.server import IVRALO
from tests.support.terminal import IDLE, LISTENING, open_terminal

PAGE = Path(__file__).parents[2] / "docs/tutorial.md"
STEP = re.compile(r"(?ms)^```(?P<language>\w+)\n(?P<block>.*?)^```|Press `(?P<key>\w)`")
FIX = "price * (100 - percent) / 100"
SCRIPT = {
    "Review the patch": [
        call("read_file", path="prices.py"),
        "The formula is right. A percentage over 100 gives a negative price.",
    ],
    "Fix discounted()": [
        call("read_file", path="prices.py"),
        call("edit_file", path="prices.py", old="price - percent", new=FIX),
        call("run_command", command="python3 -m unittest"),
        "It took the percentage off as an amount. The test now passes.",
    ],
    "Have a coder": [
        [
            open_instance("Fix discounted() so that test_prices.py passes", "code-engineer", wait=False),
            open_instance("Review the patch", base="last", wait=False),
        ],
        call("instance_report", handle=1),
        call("instance_report", handle=2),
        "The discount is now a percentage.",
    ],
    "Commit it": [call("git_commit", message="Apply discounts as percentages", paths=["prices.py"]), "Committed."],
}


def _shows(terminal, lines):
    """Whether each line is a whole row, in this order. `…` matches any text, and other rows may lie between."""
    rows = iter(terminal.text.splitlines())
    patterns = (".*".join(map(re.escape, line.split("…"))) for line in lines if line)
    return all(any(re.fullmatch(pattern, row) for row in rows) for pattern in patterns)


def _expect(terminal, lines):
    terminal.until(lambda: _shows(terminal, lines), "\n".join(lines))


def _enter(terminal, prompt, line):
    """Wait for the shell's prompt or ivralo's, type the line, and wait until the terminal has left that row."""
    terminal.until(lambda: terminal.typed in ("$", ">") if prompt == "$" else IDLE in terminal.typed, "a prompt")
    start = len(terminal.raw)
    terminal.send(line)
    terminal.until(lambda: b"\n" in terminal.raw[start:], f"the echo of {line!r}")


def _follow_block(terminal, language, lines):
    if language == "sh":
        for line in lines:
            _enter(terminal, "$", line)
        return
    for number, line in enumerate(lines):
        if line.startswith(("$ ", "› ")):
            _expect(terminal, lines[:number])
            _enter(terminal, line[0], line[2:])
    _expect(terminal, lines)


def follow_tutorial(folder, size=(100, 50), at_dialog=lambda terminal: None):
    """Do all that the page says, starting in `folder`. `SCRIPT` must be served meanwhile."""
    with tempfile.TemporaryDirectory() as programs:
        Path(programs, "ivralo").symlink_to(IVRALO)
        shell = {"PS1": "$ ", "PATH": f"{programs}:{python_first()}"}
        with open_terminal(folder, size=size, program="/bin/sh", ready="$", **shell) as terminal:
            for step in STEP.finditer(PAGE.read_text()):
                if step["key"]:
                    terminal.see(LISTENING)
                    at_dialog(terminal)
                    terminal.press(step["key"])
                else:
                    _follow_block(terminal, step["language"], step["block"].splitlines())
