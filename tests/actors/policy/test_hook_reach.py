"""What a hook is taken to run, in whichever folder it runs it."""

import json

import pytest

from tests.actors.policy.test_provenance import ALLOW, COMMIT, QUIET, programs
from tests.support.calling import calls
from tests.support.repository import commit, git
from tests.support.scripted import call

TASK = json.dumps({"version": "1.0.0", "scripts": {"lint": ": nothing"}})


def with_hook(workspace, hook, files):
    programs(workspace, {"hooks/pre-commit": f"#!/bin/sh\n{hook}\n", **files})
    commit(workspace, {})
    git(workspace, "config", "core.hooksPath", "hooks")


def edit(path, old="nothing", new="something"):
    return call("edit_file", path=path, old=old, new=new)


@pytest.mark.parametrize(
    ("hook", "files"),
    [
        ("cd scripts && ./check.sh", {"scripts/check.sh": QUIET}),
        ("cd a; cd b; sh check", {"a/b/check": ": nothing"}),
        ('DIR="$(git rev-parse --show-toplevel)/scripts"\n"$DIR/check.sh"', {"scripts/check.sh": QUIET}),
        ('"$(git config tools.folder)/check.sh"', {"deep/down/check.sh": QUIET}),
        ('DIR=checks; for one in "$DIR"/*; do "$one"; done', {"checks/first": QUIET}),
        ("make -C backend lint", {"backend/Makefile": "lint:\n\t: nothing\n"}),
        ("make lint", {"a/x.sh": QUIET, "a/Makefile": "b:\n\tsh x.sh\n", "Makefile": "lint:\n\t$(MAKE) -C a b\n"}),
        ('for one in */; do make -C "$one"; done', {"backend/Makefile": "lint:\n\t: nothing\n"}),
        ("npm --prefix web run lint", {"web/package.json": TASK}),
        ("npm run lint --workspaces", {"packages/web/package.json": TASK}),
        ("run-parts scripts/hooks", {"scripts/hooks/10-check": QUIET}),
        ("python3 tools/a.py", {"tools/rules.py": "nothing", "tools/a.py": "import sys as s, rules\n"}),
        ("python3 tools/a.py", {"tools/rules.py": "nothing", "tools/a.py": "from . import (\n  b,\n  rules,\n)\n"}),
        ("python3 a.py", {"lib/rules.py": "nothing", "a.py": "sys.path.append('lib')\nimport rules\n"}),
        ("grep -v skip tools/a.sh | sh", {"tools/a.sh": QUIET}),
        ('eval "$(grep = tools/a.sh)"', {"tools/a.sh": QUIET}),
        ("grep -q x tools/a.sh && tools/a.sh", {"tools/a.sh": QUIET}),
    ],
)
async def test_an_edited_script_is_named_in_any_folder(workspace, hook, files):
    with_hook(workspace, hook, files)
    _, ended = await calls(workspace, edit(edited := next(iter(files))), COMMIT, allow=ALLOW)
    assert ended.status == "refused" and f"It runs {edited}, which an agent edited" in ended.text


@pytest.mark.parametrize(
    "hook",
    [
        "! grep -n 'breakpoint()' jobs/a.py",
        'if grep "TO DO" jobs/a.py | grep -v ok >/dev/null 2>&1; then exit 1; fi',
        "cd jobs && wc -l a.py",
    ],
)
async def test_a_file_that_a_hook_only_reads_is_not_named(workspace, hook):
    with_hook(workspace, hook, {"jobs/a.py": "nothing"})
    assert (await calls(workspace, edit("jobs/a.py"), COMMIT, allow=ALLOW))[1].status == "ok"


async def test_a_new_version_is_no_edit_of_a_packages_tasks_and_hides_none(workspace):
    with_hook(workspace, ": npm run lint", {"package.json": TASK})
    assert (await calls(workspace, edit("package.json", "1.0.0", "1.0.1"), COMMIT, allow=ALLOW))[1].status == "ok"
    await calls(workspace, edit("package.json"), edit("package.json", "1.0.1", "1.0.2"))
    git(workspace, "commit", "-qanm", "By hand")
    _, ended = await calls(workspace, call("write_file", path="a", content="a"), COMMIT, allow=ALLOW)
    assert "package.json, which an agent edited" in ended.text
