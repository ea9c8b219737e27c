"""Break each rule in a copy of the source, and see that the tests notice: `python -m tests.chaos.mutants [WORD]`."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

PROJECT = Path(__file__).parents[2]
SUITES = {"the chaos test": ["tests/chaos"], "another test": ["tests/actors"]}
MUTANTS = {
    "grants widen": ("actors/policy/grants.py", "specialist.grants & (opener | lifted)", "specialist.grants"),
    "a git write is passed on": ("actors/policy/grants.py", ") - GIT_WRITES", ")"),
    "max_instances is passed": (
        "actors/policy/budget.py",
        ":= self.limits.max_instances",
        ":= 1 + self.limits.max_instances",
    ),
    "max_depth is passed": ("actors/policy/gate.py", "in lineage) - 1) >= ", "in lineage) - 1) > "),
    "max_streams is passed": ("actors/agent/world.py", "limits.max_streams", "limits.max_streams + 1"),
    "max_tokens is passed": ("actors/policy/budget.py", "< self.limits.max_tokens", "< self.limits.max_tokens * 2"),
    "max_steps is passed": ("actors/agent/loop.py", "steps % most", "steps % (most + 1)"),
    "a repeated call goes on": ("actors/agent/loop.py", "repeats.stuck or ", ""),
    "a report comes twice": (
        "actors/agent/lifecycle.py",
        "agent.emit(report)",
        "agent.emit(report), agent.emit(report)",
    ),
    "a stop leaves no report": (
        "actors/agent/lifecycle.py",
        "agent.emit(report)",
        "report.status == 'stopped' or agent.emit(report)",
    ),
    "a tell during the last answer is unread": ("actors/agent/loop.py", "import Tell", "import Errand as Tell"),
    "an unread tell is not listed": ("actors/record/record.py", "task.unread.append(event.text)", "pass"),
    "a late tell is accepted": ("actors/agent/agent.py", "will_read and mailbox", "mailbox"),
    "a stopped call has no result": (
        "actors/agent/calls.py",
        "for call in agent.record.unanswered:",
        "for call in ():",
    ),
    "tokens go uncounted": ("actors/record/summary.py", "e.Replied() | e.Compacted()", "e.Replied()"),
    "a child runs in the wrong nursery": (
        "actors/agent/instance.py",
        "agent.parent.nursery",
        "[*agent.lineage()][-1].nursery",
    ),
    "a dialog outlives its asker": ("actors/policy/dialogs.py", "self._settle(number, Answer(None))", "pass"),
    "a socket outlives its request": ("runtime/models/transport/streaming.py", "self._client.release()", "pass"),
    "a process outlives its agent": (
        "actors/agent/programs.py",
        "agent.resources.get(Worker",
        "agent.world.resources.get(Worker",
    ),
}


def caught_by(path, old, new):
    with tempfile.TemporaryDirectory() as copy:
        skipped = shutil.ignore_patterns(".git", ".venv", ".mypy_cache", "*.egg-info")
        shutil.copytree(PROJECT, copy, symlinks=True, ignore=skipped, dirs_exist_ok=True)
        source = Path(copy, path).read_text()
        assert old in source, f"{path} no longer holds {old!r}"
        Path(copy, path).write_text(source.replace(old, new, 1))
        for name, paths in SUITES.items():
            command = [sys.executable, "-m", "pytest", "-xq", "--tb=line", *paths]
            done = subprocess.run(command, cwd=copy, capture_output=True, text=True, timeout=900)
            if done.returncode == 1:
                return f"{name}: {done.stdout.splitlines()[-3][:110]}"
            assert done.returncode == 0, done.stdout
    return None


if __name__ == "__main__":
    chosen = {fault: edit for fault, edit in MUTANTS.items() if "".join(sys.argv[1:]) in fault}
    missed = 0
    for fault, edit in chosen.items():
        catcher = caught_by(*edit)
        missed += catcher is None
        print(f"{fault} → {catcher or 'MISSED'}", flush=True)
    sys.exit(missed)
