"""Time from launch to the first model request, with and without users' files: `python -m bench.extensions`."""

import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

from tests.support.extensions import Ledger, declare, markdown
from tests.support.repository import write_files
from tests.support.server import run_ivralo, serve

SKILLS = 200
SENTENCE = "Use this when a release needs its notes written, its tags checked and its packages built."
DESCRIPTIONS = [f"{SENTENCE} {SENTENCE}", f'"Note: {SENTENCE}"', f">\n  {SENTENCE}\n  {SENTENCE}"]


def main(folder, rounds):
    os.environ["IVRALO_HOME"] = str(home := folder / "home")
    home.mkdir()
    workspaces = {label: folder / label for label in ("none", "skills", "server")}
    for workspace in workspaces.values():
        workspace.mkdir()
    for number in range(SKILLS):
        text = markdown(f"name: skill-{number}\ndescription: {DESCRIPTIONS[number % 3]}", f"{SENTENCE}\n" * 100)
        write_files(workspaces["skills"], {f".agents/skills/skill-{number}/SKILL.md": text})
    seconds, arrivals = {label: [] for label in workspaces}, []

    def answer(seen):
        arrivals.append(time.perf_counter())
        return f"{seen.request.system.count('- skill-')} {any(name.startswith('mcp__') for name in seen.tools)}"

    with serve({"Begin": [answer]}):
        for _ in range(rounds):
            for label, workspace in workspaces.items():
                (home / "mcp.json").unlink(missing_ok=True)
                if label == "server":
                    declare(home / "mcp.json", notes=Ledger(folder).entry())
                began = time.perf_counter()
                done = run_ivralo("ask", "Begin", cwd=workspace)
                assert done.stdout == f"{SKILLS * (label == 'skills')} {label == 'server'}\n", done
                seconds[label].append(arrivals[-1] - began)
    none, skills, server = (statistics.median(times) for times in seconds.values())
    print(f"no user files               {none:6.3f} s")
    print(f"{SKILLS} skills add              {skills - none:6.3f} s   target: at most 0.1 s")
    print(f"one Python MCP server adds  {server - none:6.3f} s   its own start included")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name).resolve(), int(sys.argv[1]) if sys.argv[1:] else 9)
