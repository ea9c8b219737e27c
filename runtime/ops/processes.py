"""The machine's processes, for an investigator."""

import time
from datetime import datetime

import psutil

from ivralo.runtime.files.text import Shown
from ivralo.runtime.redaction import redact_arguments
from ivralo.runtime.text import NOTE_CHARS, excerpt, fitting

_FIELDS = ["pid", "ppid", "username", "status", "create_time", "cpu_times", "memory_info", "name", "cmdline"]


def list_processes(max_chars: int) -> Shown:
    """The busiest first. CPU is the average over a process's life."""
    now, rows = time.time(), []
    for process in psutil.process_iter(_FIELDS):
        facts = process.info
        started = facts["create_time"] or now
        cpu = 100 * sum((facts["cpu_times"] or ())[:2]) / max(now - started, 1)
        megabytes = facts["memory_info"].rss >> 20 if facts["memory_info"] else 0
        row = (
            f"{facts['pid']} {facts['ppid']} {facts['username']} {facts['status']} {cpu:.0f}% {megabytes}MB "
            f"{datetime.fromtimestamp(started):%Y-%m-%dT%H:%M} {_masked(facts['cmdline'] or []) or facts['name']}"
        )
        rows.append((round(cpu), megabytes, row))
    shown = fitting((row for *_, row in sorted(rows, reverse=True)), max_chars - NOTE_CHARS)
    note = [f"[Left out: {len(rows) - len(shown)} that use less.]"] if len(shown) < len(rows) else []
    text = "\n".join(["pid parent user state cpu memory started command", *shown, *note])
    return Shown(text, f"{len(rows):,} running")


def _masked(arguments: list[str]) -> str:
    words = redact_arguments([word[:5000] for word in arguments[:100]])
    return excerpt(" ".join(" ".join(words).split()), 200)
