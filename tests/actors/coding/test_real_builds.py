"""What real projects need of the sandbox."""

import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from ivralo.actors import events as e
from tests.support.coding import coder, git_state
from tests.support.commands import as_coder, command, python
from tests.support.repository import commit, git, make_repository, write_files
from tests.support.scripted import scripted_session
from tests.support.server import run_ivralo
from tests.support.toolchains import OLD_BUBBLEWRAP, VITEST

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these describe bubblewrap")


@pytest.fixture(params=["installed", "0.8.0"])
def bubblewrap(request, monkeypatch):
    if request.param == "0.8.0":
        if not OLD_BUBBLEWRAP.exists():
            pytest.skip("Debian's bubblewrap 0.8.0 is not to be had here")
        monkeypatch.setenv("PATH", str(OLD_BUBBLEWRAP.parent), prepend=":")


async def test_uv_run_works(workspace, bubblewrap, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    commit(workspace, {"pyproject.toml": '[project]\nname = "jobs"\nversion = "1"\n', ".gitignore": ".venv\n"})
    subprocess.run(["uv", "sync", "-q", "--offline", "-p", sys.executable], cwd=workspace, check=True)
    commit(workspace, {})
    (ran,), report = await as_coder(
        workspace, command("uv run python -c 'import sys; print(sys.prefix)' && touch .venv/x")
    )
    assert ran.status == "ok" and f"{workspace}/.venv" in ran.text
    assert "Read-only" not in report.text and not (workspace / ".venv/x").exists()
    assert "ok    confinement" in run_ivralo("doctor", cwd=workspace).stdout


async def test_vitest_works(workspace, bubblewrap):
    shutil.copytree(VITEST, workspace, symlinks=True, dirs_exist_ok=True, copy_function=shutil.copy)
    test = "import { test, expect } from 'vitest'\ntest('sum', () => expect(1 + 1).toBe(2))\n"
    commit(workspace, {".gitignore": "node_modules\n", "sum.test.js": test, "vitest.config.js": "export default {}\n"})
    (ran,), report = await as_coder(workspace, command("NO_COLOR=1 npm test"))
    assert ran.status == "ok" and "1 passed" in ran.text and not report.changed


async def test_git_works_on_a_throwaway_index(workspace):
    before = git_state(workspace)
    change = "git mv README.md READ.md && echo x >>jobs/nightly.py && git restore jobs && echo y >y && git add y"
    (moved, committed), report = await as_coder(
        workspace, command(f"{change} && git status -s"), command("git commit -m x")
    )
    assert moved.text.startswith("R  README.md -> READ.md\nA  y\n") and committed.status == "error"
    assert set(report.changed) == {"README.md", "READ.md", "y"} and git_state(workspace) == before


async def test_the_users_gc_does_not_upset_a_running_sandbox(workspace):
    def collect(seen):
        git(workspace, "gc", "-q", "--prune=now")
        return command("git log --oneline main && git status -s")

    (_, after), _ = await as_coder(workspace, command("git log"), collect)
    assert after.status == "ok" and "Start" in after.text


async def test_submodules_are_checked_out_from_local_objects(workspace, tmp_path):
    library = make_repository(tmp_path / "library", {"lib.txt": "from the library\n"})
    git(workspace, "-c", "protocol.file.allow=always", "submodule", "add", "-q", str(library), "vendor/lib")
    commit(workspace, {})
    shutil.rmtree(library)
    line = (
        "git submodule -q update --init && cd vendor/lib && cat lib.txt && git ls-files; cd ../..; git status -s; >new"
    )
    (read,), report = await as_coder(workspace, command(line))
    assert read.text == "from the library\nlib.txt\n[Exit code 0.]" and report.changed == ("new",) and not report.kept


async def test_an_environment_inside_an_ignored_folder_is_there(workspace):
    commit(workspace, {".gitignore": ".direnv/\n"})
    venv.create(workspace / ".direnv/python-3", symlinks=True)
    write_files(workspace, {".direnv/.env": "TOKEN=1"})
    (ran,), _ = await as_coder(workspace, command(".direnv/python-3/bin/python -V && ls -A .direnv"))
    assert ran.status == "ok" and ".env" not in ran.text


@pytest.mark.skipif(not shutil.which("git-crypt"), reason="git-crypt is not installed")
async def test_git_shows_an_edit_of_an_encrypted_file(workspace):
    git(workspace, "crypt", "init")
    commit(workspace, {".gitattributes": "*.yml filter=git-crypt diff=git-crypt\n", "a.yml": "a: 1\n", "b.yml": "b\n"})
    (ran,), _ = await as_coder(workspace, command("touch b.yml; echo 'a: 2' >a.yml && git status -s && git diff"))
    assert ran.text.startswith(" M a.yml\ndiff") and "-a: 1\n+a: 2" in ran.text


MAKEFILE = "test: out\n\tgrep -q good out\nout: source\n\tcp source out\n"


async def test_output_in_a_patch_does_not_pass_for_newer_than_a_later_edit(workspace):
    commit(workspace, {"Makefile": MAKEFILE, "source": "good"})
    steps = [command("make"), command("echo bad >source"), "Done.", "Done.", "Done."]
    async with scripted_session(
        workspace, {"Go": [coder(check="make"), "Done."], "Code": steps}, answers="y"
    ) as session:
        await session.turn("Go")
    assert not session.all(e.Checked)[0].verdict.passed and (workspace / "source").read_text() == "bad\n"
    assert subprocess.run(["make"], cwd=workspace, capture_output=True).returncode


async def test_a_check_is_not_fooled_by_the_users_builds_meanwhile(workspace):
    commit(workspace, {"Makefile": MAKEFILE, "source": "good", ".gitignore": "out\n"})
    script = {"Go": [coder(check="make"), "Done."], "Code": [command("echo bad >source"), "Done.", "Done.", "Done."]}
    with subprocess.Popen("while sleep 0.005; do cp source out; done", shell=True, cwd=workspace) as building:
        try:
            async with scripted_session(
                workspace, script, answers=lambda asked: "yn"[asked.kind == "patch"]
            ) as session:
                await session.turn("Go")
        finally:
            building.kill()
    assert [one.verdict.passed for one in session.all(e.Checked)] == [False] * 2


async def test_the_users_builds_do_not_cut_a_coders_output_short(workspace):
    commit(workspace, {".gitignore": "*.log\n", "table": ""})

    def build(seen):
        write_files(workspace, {"dev.log": "newer"})
        return command("touch go; until test -e done; do sleep 0.02; done; rm go done")

    writer = command("exec >table; echo one; until test -e go; do sleep 0.02; done; echo two; >done", background=True)
    await as_coder(workspace, writer, command("until test -s table; do sleep 0.02; done"), build)
    assert (workspace / "table").read_text() == "one\ntwo\n"


async def test_the_users_build_does_not_hide_an_edit_from_a_coder_whose_python_is_running(workspace):
    commit(workspace, {"Makefile": MAKEFILE, "source": "good", ".gitignore": "out\n"})

    def build(seen):
        subprocess.run(["make"], cwd=workspace, check=True, capture_output=True)
        return command("make")

    (*_, made), _ = await as_coder(workspace, python("1"), command("echo bad >source"), build)
    assert made.status == "error" and "cp source out" in made.text
