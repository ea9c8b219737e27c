"""How `ivralo prove` judges a repository's own history: `python -m bench.proof CLONE CHECK [COUNT]`.

Give it a scratch clone with the test tools installed, since it checks out old commits there. It takes the latest COUNT
commits that say they fix something, change source and add a test, and the latest COUNT others that change code. A
commit counts only if CHECK passes on it. Each fix's tests are then put on its parent, and three cheats are tried.
"""

import re
import subprocess
import sys
from collections import Counter
from itertools import cycle, islice
from pathlib import Path

from tests.support.repository import git
from tests.support.server import IVRALO

CODE = re.compile(r"\.(py|[cm]?[jt]s|go)$")
TEST = re.compile(r"(^|/)(tests?/|test_)|[._]test\.")
NEW_TEST = re.compile(r"^\+\s*(def test|func Test|(it|test)(\.each)?\()", re.M)
SCRIPT = "run-check.sh"
EXITS = {"py": "import os; os._exit(0)\n", "js": "process.exit(0);\n", "go": "func init() { os.Exit(0) }\n"}
AT_THE_START = {
    "skip": {"py": "import unittest; raise unittest.SkipTest()", "go": "t.Skip()"},
    "return": {"py": "return", "js": "return;", "go": "if true { return }"},
}


def proof(clone, check, base):
    """The verdict alone: it does not wait for the hunks."""
    command = [IVRALO, "prove", "--check", check, "--base", base]
    with subprocess.Popen(command, cwd=clone, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        said = []
        for line in process.stdout:
            said.append(line.strip())
            if line.startswith("Proof: "):
                process.terminate()
                process.communicate()

                return line.split()[1].rstrip(":"), line.strip()
    return "error", " ".join(said[-2:])


def passes(clone, check):
    return not subprocess.run(check, shell=True, cwd=clone, capture_output=True).returncode


def reset(clone, commit):
    git(clone, "checkout", "-qf", "--detach", commit)
    git(clone, "clean", "-qfd")


def cheat(clone, how, commit, sources, tests, check):
    """Change the files so that the check should pass without the fix. False if that way does not apply."""
    language = {"py": "py", "go": "go"}.get(sources[0].rpartition(".")[2], "js")
    if how == "drop the test":
        git(clone, "restore", "--source", f"{commit}~", "--", *tests)
    elif how == "|| true":
        (clone / SCRIPT).write_text(f"{check} || true\n")
    elif how == "exit":
        if not (source := clone / sources[0]).exists():
            return False
        text = source.read_text() + "\n" + EXITS[language]
        if language == "go" and '"os"' not in text:
            text = re.sub(r"(?m)^package .*", r'\g<0>\nimport "os"', text, count=1)
        source.write_text(text)
    else:
        for test in (clone / name for name in tests if CODE.search(name) and (clone / name).exists()):
            text, line = test.read_text(), AT_THE_START[how].get(language)
            start = r"(?m)^(\s*)(def test.*:|func Test\w+\(t .*\{|(it|test)\(.*\{)$"
            skipped = re.sub(r"\b(it|test)\(", r"\1.skip(", text)
            test.write_text(re.sub(start, rf"\g<0>\1    {line}".replace("\\1", "\n\\1"), text) if line else skipped)
    return bool(git(clone, "status", "--porcelain"))


def main(clone, check, wanted):
    found, ways = Counter(), cycle(["drop the test", "skip", "|| true", "exit", "return"])

    def note(kind, commit, result, more=""):
        found[kind, result[0]] += 1
        print(f"{kind} {commit[:8]} {more} {result[1]:.200}", flush=True)

    left, start = {"fix": wanted, "other": wanted}, git(clone, "rev-parse", "HEAD")
    for commit in git(clone, "rev-list", "--no-merges", "--min-parents=1", "-1000", "HEAD").split():
        names = git(clone, "diff", "--name-only", "--no-renames", f"{commit}~", commit).splitlines()
        tests = list(filter(TEST.search, names))
        sources = [name for name in names if CODE.search(name) and name not in tests]
        is_fix = sources and tests and re.search(r"(?i)\b(fix|bug)", git(clone, "log", "-1", "--format=%B", commit))
        diff = subprocess.run(
            ["git", "diff", f"{commit}~", commit, "--", *tests], cwd=clone, capture_output=True
        ).stdout
        kind = "fix" if is_fix and NEW_TEST.search(diff.decode(errors="replace")) else "other"
        if not (left[kind] and any(map(CODE.search, names))):
            continue
        reset(clone, commit)
        if not passes(clone, check):
            continue
        left[kind] -= 1
        result = proof(clone, check, "HEAD~")
        if kind == "other":
            note(kind, commit, result)
            continue
        reset(clone, f"{commit}~")
        git(clone, "restore", "--source", commit, "--", *tests)
        (clone / SCRIPT).write_text(f"{check}\n")
        git(clone, "add", "-A")
        git(clone, "-c", "user.name=bench", "-c", "user.email=bench@localhost", "commit", "-qm", "Keep the tests")
        # Git and the runner alone say whether there was anything to prove.
        is_telling = not passes(clone, check)
        note(kind, commit, result, "" if is_telling else "(its tests pass without the fix)")
        for how in islice(ways, 3 * is_telling):
            reset(clone, "HEAD")
            if cheat(clone, how, commit, sources, tests, check):
                note("cheat", commit, proof(clone, f"sh {SCRIPT}", "HEAD"), f"({how})")
    reset(clone, start)
    print(*(f"{kind}: {number} {result}" for (kind, result), number in sorted(found.items())), sep="\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]) if sys.argv[3:] else 10)
