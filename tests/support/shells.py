"""Asking a real shell what a command runs. Only a few harmless functions, such as `ok` and `other`, can be found."""

import shutil
import subprocess

from ivralo.actors.policy.command_patterns import matches
from ivralo.actors.policy.harmless import essentials
from ivralo.runtime.git.checkout import Checkout

SHELLS = [path for name in ("bash", "dash") if (path := shutil.which(name))]
PATTERNS = ["ok go *", "ok a*z"]
PIECES = [
    *("ok", "ok go", "ok go ", "ok az", "other", "go", "a", "z", "x", " ", " ", "\t", "\n", ";", "&&", "||", "|", "&"),
    *("'", '"', "\\", "\\\n", "''", '""', "#", "$", "$(", "(", ")", "`", "<", ">", "{", "}", ",", "*", "?", "[", "]"),
    *("~", "=", "!", "$'", "\r", "\xa0", "é", "|&", ";;", "if ", "then ", "fi", "time ", "-"),
]
HARMLESS = [
    *(" 2>&1", " >/dev/null", " 2>/dev/null", " &>/dev/null", " >&2", " </dev/null", "2", "1", "/dev/null", ">&", "&>"),
    *(" | tail", " | head -n 3", " | wc -l", "tail", " -3", " go", "cd sub && ", "cd sub; ", "cd .. && ", "cd ", "sub"),
    *("cd out && ", "cd nested && ", "cd bare && ", "cd in/.. && ", "ok go", "ok go", " && ", " || ", "; ", " ", " & "),
]
_PRELUDE = """
ok() { printf '%s\\0' "ok$(printf '\\037%s' "$(pwd -P)"; printf '\\037%s' "$@"; echo .)" >&9; return $STATUS; }
other() { printf 'other.\\0' >&9; }
head() { printf '%s\\0' "trim$(printf '\\037%s' "$@")." >&9; }; tail() { head "$@"; }; wc() { head "$@"; }
exec 9>&1 >/dev/null; PATH=/nowhere; eval "$1"
"""


def check_against_shells(command, folder):
    """If the patterns allow the command, all that any shell runs for it is what they describe. True if they do."""
    if not matches(PATTERNS, essentials(command, Checkout(folder, folder, folder.parent / "home"))):
        return False
    before = sorted(folder.rglob("*"))
    for shell in SHELLS:
        for status in "01":
            program = [shell, "-c", _PRELUDE, "sh", command]
            ran = subprocess.run(
                program, cwd=folder, env={"STATUS": status}, input=b"", capture_output=True, timeout=30
            )
            runs = [run.removesuffix(".").split("\x1f") for run in ran.stdout.decode().split("\0")[:-1]]
            assert runs and not ran.stderr, (command, shell, ran.stderr)
            assert not [word for run in runs if run[0] == "trim" for word in run[1:] if word.isalpha()], command
            for program, place, first, *rest in (run + [""] * (len(run) < 3) for run in runs if run[0] != "trim"):
                assert place in (str(folder), f"{folder}/sub", f"{folder}/sub/deep"), (command, shell, runs)
                fits = first == "go" or (first.startswith("a") and first.endswith("z") and not rest)
                assert program == "ok" and fits, (command, shell, runs)
    assert sorted(folder.rglob("*")) == before, command
    return True
