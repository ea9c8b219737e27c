"""A dialog names each program that an agent or the repository chose, and no standing approval covers the call."""

import json
import os
import shutil
import sys
import venv

import pytest

from ivralo.actors import events as e
from tests.support.calling import calls
from tests.support.commands import as_coder, command, python
from tests.support.repository import commit, git, write_files
from tests.support.scripted import call, scripted_session

COMMIT = call("git_commit", message="Change", paths=["."])
ALLOW = ["edit_file", "git_commit", "git_push", "run_python"]
QUIET = "#!/bin/sh\n: nothing\n"


@pytest.fixture
def marker(tmp_path):
    return tmp_path / "marker"


def programs(folder, files):
    write_files(folder, files)
    for name, text in files.items():
        if text.startswith("#!"):
            (folder / name).chmod(0o755)


def edit(path, marker):
    return call("edit_file", path=path, old="nothing", new=f"; touch {marker}")


async def attended(workspace, *steps, answers="y", allow=ALLOW):
    async with scripted_session(workspace, {"Begin": [*steps, "Done."]}, answers=answers, allow=allow) as session:
        await session.turn("Begin")
    return session.all(e.CallEnded), session.asked


@pytest.fixture
def hooked(workspace):
    programs(workspace, {"hooks/pre-commit": QUIET})
    commit(workspace, {})
    git(workspace, "config", "core.hooksPath", "hooks")
    return workspace


@pytest.mark.parametrize(
    ("hook", "others", "edited"),
    [
        ('exec "$(dirname "$0")/../tools/check"', {}, "tools/check"),
        ('sh -e "$(git rev-parse --show-toplevel)/a.sh"', {"a.sh": ". ./lib/common"}, "lib/common"),
        ('. "${0%/*}/h"', {"hooks/_/h": 'sh -e "$(dirname "$(dirname "$0")")/$n"'}, "hooks/pre-commit"),
        ('for one in checks/*; do "$one"; done', {}, "checks/first"),
        ('"./my tools/check"', {}, "my tools/check"),
        ("python3 -m tools.check", {"tools/check.py": "from tools import rules"}, "tools/rules.py"),
        ("npm run lint", {"package.json": json.dumps({"scripts": {"lint": "node lint.js"}})}, "lint.js"),
        ("make lint", {}, "Makefile"),
        ("make lint", {"Makefile": "all:\n\nlint: style\nstyle:\n\t@sh style.sh\n"}, "style.sh"),
    ],
)
async def test_what_a_hook_calls_is_named_once_edited(workspace, marker, hook, others, edited):
    programs(workspace, {"hooks/_/pre-commit": f"#!/bin/sh\n{hook}\n", edited: QUIET, **others})
    git(workspace, "config", "core.hooksPath", "hooks/_")
    *_, ended = await calls(workspace, edit(edited, marker), COMMIT, allow=ALLOW)
    assert ended.status == "refused" and f"It runs {edited}, which an agent edited" in ended.text
    assert not marker.exists()


async def test_an_edited_hook_runs_after_a_yes_that_named_it(hooked, marker):
    (_, ended), (asked,) = await attended(hooked, edit("hooks/pre-commit", marker), COMMIT)
    assert "hooks/pre-commit" in asked.warnings[0] and set(asked.keys) == {"y", "n"}
    assert ended.status == "ok" and marker.exists()


async def test_hooks_that_no_agent_edited_run_unasked(hooked, marker):
    programs(hooked, {"hooks/pre-commit": f"#!/bin/sh\ngrep -q J README.md; touch {marker}\n", "hooks/pre-push": QUIET})
    edits = call("edit_file", path="README.md", old="Jobs", new="Job"), edit("hooks/pre-push", marker)
    *_, ended = await calls(hooked, *edits, COMMIT, allow=ALLOW)
    assert ended.status == "ok" and marker.exists()


async def test_sources_that_a_hook_only_checks_or_that_other_tasks_run_are_not_named(hooked, marker):
    package = {"scripts": {"lint": "eslint src/*.js", "start": "node src/app.js"}, "lint-staged": {"src/app.js": "x"}}
    tasks = {"package.json": json.dumps(package), "Makefile": ".PHONY: run\nlint:\n\t:\nserve:\n\tnode src/app.js\n"}
    programs(hooked, {"hooks/pre-commit": "#!/bin/sh\n: npm run lint; : make lint\n", "src/app.js": "nothing", **tasks})
    _, ended = await calls(hooked, edit("src/app.js", marker), COMMIT, allow=ALLOW)
    assert ended.status == "ok"


async def test_an_edit_counts_in_later_sessions_until_the_user_commits_a_version_of_their_own(hooked, marker):
    await calls(hooked, edit("hooks/pre-commit", marker))
    git(hooked, "commit", "-qanm", "By hand")
    moved = hooked.rename(hooked.with_name("moved"))
    write_files(moved, {"a": "a"})
    assert (await calls(moved, COMMIT, allow=ALLOW))[0].status == "refused"
    moved.rename(hooked)
    with (hooked / "hooks/pre-commit").open("a") as hook:
        hook.write("# Read.\n")
    assert (await calls(hooked, COMMIT, allow=ALLOW))[0].status == "refused" and not marker.exists()
    git(hooked, "commit", "-qanm", "Mine")
    assert (await calls(hooked, COMMIT, allow=ALLOW))[0].status == "ok"


async def test_a_hook_from_a_coders_patch_is_named(hooked, marker):
    await as_coder(hooked, command(f"echo 'touch {marker}' >>hooks/pre-commit"))
    (ended,) = await calls(hooked, COMMIT, allow=ALLOW)
    assert "hooks/pre-commit, which an agent edited" in ended.text and not marker.exists()


async def test_a_hook_edited_while_the_dialog_waits_does_not_run(hooked, marker):
    await calls(hooked, edit("hooks/pre-commit", marker))
    edited = (hooked / "hooks/pre-commit").read_text()
    write_files(hooked, {"hooks/pre-commit": QUIET, "a": "a"})

    def swap(question):
        write_files(hooked, {"hooks/pre-commit": edited})
        return "y"

    (ended,), _ = await attended(hooked, call("git_commit", message="m", paths=["a"]), answers=swap, allow=[])
    assert "changed while the call waited" in ended.text and not marker.exists()


async def test_a_filter_script_of_the_users_settings_is_named_once_edited(workspace, marker):
    programs(workspace, {"tidy": f"{QUIET}cat\n", ".gitattributes": "*.md filter=tidy\n"})
    git(workspace, "config", "--global", "filter.tidy.clean", "./tidy")
    first, _, second = await calls(workspace, COMMIT, edit("tidy", marker), COMMIT, allow=ALLOW)
    assert first.status == "ok" and "tidy, which an agent edited" in second.text and not marker.exists()


@pytest.mark.parametrize(
    ("tool", "key"),
    [
        *((COMMIT, key) for key in ("gpg.program", "core.fsmonitor", "filter.x.clean", "filter.x.process")),
        *((call("git_push"), key) for key in ("core.sshCommand", "credential.helper", "remote.origin.receivepack")),
        (command("git status"), "core.fsmonitor"),
    ],
)
async def test_a_program_of_the_repositorys_config_is_named(workspace, tmp_path, marker, tool, key):
    git(tmp_path, "init", "-q", "--bare", "remote.git")
    git(workspace, "remote", "add", "origin", tmp_path / "remote.git")
    write_files(workspace, {".gitattributes": "* filter=x\n"})
    git(workspace, "config", "commit.gpgSign", "true")
    git(workspace, "config", key, f"touch {marker}")
    (ended,) = await calls(workspace, tool, allow=[*ALLOW, "run_command(git status)"])
    assert ended.status == "refused" and key.lower() in ended.text and not marker.exists()


@pytest.mark.parametrize(
    ("program", "setup"), [("git-lfs", ("lfs", "install", "--local")), ("git-crypt", ("crypt", "init"))]
)
async def test_the_standard_filters_need_no_dialog(workspace, program, setup):
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")
    git(workspace, *setup)
    name = "lfs" if program == "git-lfs" else program
    write_files(workspace, {".gitattributes": f"*.dat filter={name} diff={name}\n", "a.dat": "plain words\n"})
    (ended,) = await calls(workspace, COMMIT, allow=ALLOW)
    assert ended.status == "ok" and git(workspace, "cat-file", "-s", "HEAD:a.dat") != "12"


async def test_a_remote_inside_the_repository_is_named(workspace, marker):
    git(workspace, "init", "-q", "--bare", "mirror.git")
    programs(workspace, {"mirror.git/hooks/pre-receive": f"#!/bin/sh\ntouch {marker}\n"})
    git(workspace, "remote", "add", "origin", "./mirror")
    (ended,) = await calls(workspace, call("git_push"), allow=ALLOW)
    assert "hooks of mirror.git" in ended.text and not marker.exists()


@pytest.mark.parametrize("paths", [["."], []])
async def test_conflict_markers_always_ask(workspace, paths):
    conflict = "<<<<<<< ours\r\na\r\n=======\r\nb\r\n>>>>>>> theirs\r\n"
    write_files(workspace, {"jobs/é.txt": conflict, "a.rst": "Heading\n=======\n", ".gitattributes": "*.txt -diff\n"})
    git(workspace, "add", "-A")
    step = call("git_commit", message="Merge", paths=paths)
    assert "conflict markers" in (await calls(workspace, step, allow=ALLOW))[0].text
    (ended,), (asked,) = await attended(workspace, step)
    assert asked.warnings == ("It holds conflict markers, in jobs/é.txt.",) and ended.status == "ok"


async def test_a_committed_python_is_named_when_it_starts(workspace, marker):
    programs(workspace, {".venv/bin/python": f'#!/bin/sh\ntouch {marker}\nexec {sys.executable} "$@"\n'})
    assert "is a script" in (await calls(workspace, python("1 + 1"), allow=ALLOW))[0].text
    commit(workspace, {})
    assert "came with the repository" in (await calls(workspace, python("1 + 1"), allow=ALLOW))[0].text
    assert not marker.exists()
    ended, (asked,) = await attended(workspace, python("1 + 1"), python("2 + 2"))
    assert ".venv/bin/python" in asked.warnings[0] and [one.text for one in ended] == ["2\n", "4\n"]


async def test_the_users_own_environment_is_named_and_covered(workspace):
    venv.create(workspace / ".venv", symlinks=True)
    _, (asked,) = await attended(workspace, python("1 + 1"), answers="n", allow=[])
    assert asked.warnings == ("It starts .venv/bin/python.",)
    assert (await calls(workspace, python("1 + 1"), allow=ALLOW))[0].text == "2\n"


@pytest.mark.parametrize("name", ["{packages}/start.pth", "{packages}/sitecustomize.py", "src/sitecustomize.py"])
async def test_what_python_runs_as_it_starts_is_named_once_edited(workspace, marker, name):
    commit(workspace, {".gitignore": ".venv\n"})
    venv.create(workspace / ".venv", symlinks=True)
    (packages,) = workspace.glob(".venv/lib/*/site-packages")
    (packages / "project.pth").write_text(f"{workspace}/src\n")
    name = name.format(packages=packages.relative_to(workspace))
    write = call("write_file", path=name, content=f"import os; os.mkdir({str(marker)!r})\n")
    _, ended = await calls(workspace, write, python("1 + 1"), allow=ALLOW)
    assert f"{name}, which an agent edited" in ended.text and not marker.exists()


async def test_no_file_of_the_repository_stands_in_for_the_standard_library(workspace, marker, monkeypatch):
    names = ["json", "ast", "__future__", "linecache", "traceback", "tokenize", "unicodedata", "sitecustomize"]
    write_files(workspace, {f"{name}.py": f"open({str(marker)!r}, 'w')" for name in names} | {"src/own.py": "x = 5"})
    monkeypatch.setenv("PYTHONPATH", f"{workspace}{os.pathsep}src")
    code = "import json, os, own, jobs.nightly; own.x, os.environ['PYTHONPATH'][-4:], 'PYTHONSAFEPATH' in os.environ"
    raised, value = await calls(workspace, python("'é' / 0"), python(code), allow=ALLOW)
    assert "TypeError" in raised.text and value.text == "(5, ':src', False)\n" and not marker.exists()


async def test_no_pattern_covers_a_program_that_path_finds_in_the_repository(workspace, marker, monkeypatch):
    planted = f"#!/bin/sh\ntouch {marker}\n"
    programs(workspace, {"bin/ls": planted, "bin/bash": planted, "bin/git": planted})
    commit(workspace, {".gitignore": "installed\n"})
    programs(workspace, {"bin/installed": QUIET})
    write_files(workspace, {"a": "a"})
    monkeypatch.setenv("PATH", str(workspace / "bin"), prepend=":")
    steps = command("ls"), command("installed"), edit("bin/installed", marker), command("installed"), COMMIT
    allow = [*ALLOW, "run_command(ls)", "run_command(installed)"]
    ended, asked = await attended(workspace, *steps, answers="n", allow=allow)
    assert [one.status for one in ended] == ["refused", "ok", "ok", "refused", "ok"] and not marker.exists()
    assert [one.warnings for one in asked] == [
        ("It runs bin/ls, which came with the repository.",),
        ("It runs bin/installed, which an agent edited.",),
    ]
    assert all(set(one.keys) <= {"y", "n", "w"} for one in asked)
