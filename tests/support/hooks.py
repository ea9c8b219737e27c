"""Hook scripts and the files that declare them."""

import json
import shlex
import sys

PYTHON = shlex.quote(sys.executable)


def hook(command, matcher="", **more):
    return {"matcher": matcher, "hooks": [{"type": "command", "command": command, **more}]}


def declare(file, **moments):
    """Each moment takes a command, an entry, or a list of entries."""
    table = {
        name: one if isinstance(one, list) else [hook(one) if isinstance(one, str) else one]
        for name, one in moments.items()
    }
    file.parent.mkdir(exist_ok=True)
    file.write_text(json.dumps({"hooks": table}, indent=2))


def says(**output):
    return f"echo {shlex.quote(json.dumps({'hookSpecificOutput': output}))}"


def logs_to(file):
    return f"cat >>{shlex.quote(str(file))}"


def logged(file):
    return [json.loads(line) for line in file.read_text().splitlines()] if file.exists() else []


def forbids(word):
    return f"if grep -q {shlex.quote(word)}; then echo not here >&2; exit 2; fi"
