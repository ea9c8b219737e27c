"""Asking a real shell what a command runs. Only two harmless functions, `ok` and `other`, can be found."""

import shutil
import subprocess

from ivralo.actors.policy.command_patterns import matches

SHELLS = [path for name in ("bash", "dash") if (path := shutil.which(name))]
PATTERNS = ["ok go *", "ok a*z"]
PIECES = [
    *("ok", "ok go", "ok go ", "ok az", "other", "go", "a", "z", "x", " ", " ", "\t", "\n", ";", "&&", "||", "|", "&"),
    *("'", '"', "\\", "\\\n", "''", '""', "#", "$", "$(", "(", ")", "`", "<", ">", "{", "}", ",", "*", "?", "[", "]"),
    *("~", "=", "!", "$'", "\r", "\xa0", "é", "|&", ";;", "if ", "then ", "fi", "time ", "-"),
]
_PRELUDE = """
ok() { printf '%s\\0' "ok$(printf '\\037%s' "$@"; echo .)" >&9; return $STATUS; }
other() { printf 'other.\\0' >&9; }
exec 9>&1 >/dev/null; PATH=/nowhere; eval "$1"
"""


def check_against_shells(command, folder):
    """If the patterns allow the command, all that any shell runs for it is what they describe. True if they do."""
    if not matches(PATTERNS, command):
        return False
    before = sorted(folder.iterdir())
    for shell in SHELLS:
        for status in "01":
            program = [shell, "-c", _PRELUDE, "sh", command]
            ran = subprocess.run(
                program, cwd=folder, env={"STATUS": status}, input=b"", capture_output=True, timeout=30
            )
            runs = [run.removesuffix(".").split("\x1f") for run in ran.stdout.decode().split("\0")[:-1]]
            assert runs and not ran.stderr, (command, shell, ran.stderr)
            for program, first, *rest in (run + [""] * (len(run) == 1) for run in runs):
                fits = first == "go" or (first.startswith("a") and first.endswith("z") and not rest)
                assert program == "ok" and fits, (command, shell, runs)
    assert sorted(folder.iterdir()) == before, command
    return True
