import json
import shutil
import socket
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

import pytest
import trio

from ivralo.actors import events as e
from ivralo.runtime.worker.confinement import check_confinement
from tests.support.coding import files_of, git_state
from tests.support.commands import PYTHON, as_coder, command, python
from tests.support.layers import as_on_a_mac, with_bwrap, without_overlays
from tests.support.repository import commit, git, make_repository, write_files
from tests.support.scripted import call, open_instance, scripted_session

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these describe bubblewrap")

# A build backend with no dependencies, so that pip can make a real editable install offline.
BACKEND = """
import os, zipfile
def build_editable(folder, config_settings=None, metadata_directory=None):
    with zipfile.ZipFile(f"{folder}/sums-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("sums.pth", os.path.abspath("src"))
        wheel.writestr("sums-1.dist-info/METADATA", "Metadata-Version: 2.1\\nName: sums\\nVersion: 1\\n")
        wheel.writestr("sums-1.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n")
        wheel.writestr("sums-1.dist-info/entry_points.txt", "[console_scripts]\\nsums = sums:main\\n")
        wheel.writestr("sums-1.dist-info/RECORD", "")
    return "sums-1-py3-none-any.whl"
"""


def with_dependencies(workspace):
    commit(workspace, {".gitignore": "node_modules/\n"})
    write_files(workspace, {"node_modules/left/index.js": "left\n"})


async def test_a_python_project_is_tested_on_the_coders_files(tmp_path):
    files = {
        ".gitignore": ".venv/\n",
        "pyproject.toml": '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n',
        "backend.py": BACKEND,
        "src/sums.py": "def add(a, b):\n    return a - b\ndef main():\n    print(add(2, 3))\n",
        "test_sums.py": "import sums, unittest\nclass Test(unittest.TestCase):\n"
        "    def test(self):\n        self.assertEqual(sums.add(2, 3), 5)\n",
    }
    workspace = make_repository(tmp_path / "sums", files)
    venv.create(workspace / ".venv", symlinks=True)
    (pip,) = [*Path(venv.__file__).parents[1].glob("ensurepip/*/pip-*.whl")] or Path("/usr/share").glob("*/pip-*.whl")
    install = [".venv/bin/python", "-B", pip / "pip", "--isolated", "install", "--no-index", "--no-build-isolation"]
    subprocess.run([*install, "-e", "."], cwd=workspace, check=True, capture_output=True)
    installed, test = files_of(workspace / ".venv"), command(".venv/bin/python -m unittest")
    (before, _, after, script, imported, wrecked), report = await as_coder(
        workspace,
        test,
        call("edit_file", path="src/sums.py", old="a - b", new="a + b"),
        test,
        command(f"{workspace}/.venv/bin/sums"),
        python("import sums; sums.add(1, 1)"),
        command("rm -r .venv/lib && echo x >.venv/pyvenv.cfg"),
    )
    assert "FAILED" in before.text and after.status == wrecked.status == "ok"
    assert script.text.startswith("5\n") and imported.text == "2\n"
    assert "Changed: src/sums.py\n" in report.text and files_of(workspace / ".venv") == installed


async def test_files_that_an_install_generated_among_the_sources_are_there(workspace, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (workspace / "web").symlink_to(outside)
    commit(workspace, {".gitignore": "_version.py\nlocal_settings.py\n*.so\n"})
    (workspace / "web").unlink()
    files = {"jobs/_version.py": "1.2\n", "jobs/fast.so": "", "jobs/local_settings.py": "", "web/a": "", "web/b.so": ""}
    # Only the user's uncommitted rule ignores this one.
    write_files(workspace, files | {"jobs/.gitignore": "version.py", "jobs/version.py": ""})
    (ended,), report = await as_coder(workspace, command("ls jobs; cat jobs/_*; [ ! README.md -nt jobs/fast.so ]"))
    assert ended.text == "_version.py\nfast.so\nlocal_settings.py\nnightly.py\nversion.py\n1.2\n[Exit code 0.]"
    assert not list(outside.iterdir()) and "Changed: nothing" in report.text


@pytest.mark.skipif(not shutil.which("npm"), reason="needs Node")
async def test_a_node_project_is_tested_on_the_coders_files(tmp_path):
    write_files(
        tmp_path, {"two/package.json": '{"name": "two", "version": "1.0.0"}', "two/index.js": "exports.two = 2"}
    )
    project = {"workspaces": ["packages/*"], "scripts": {"test": "node test.js"}}
    files = {
        ".gitignore": "node_modules\npackage-lock.json\n",
        "package.json": json.dumps(project),
        "test.js": "require('assert').equal(require('sums').double(4), 8)",
        "packages/sums/package.json": '{"name": "sums", "version": "1.0.0"}',
        "packages/sums/index.js": "exports.double = x => x + require('two').two",
    }
    workspace = make_repository(tmp_path / "app", files)
    subprocess.run(["npm", "install", "--offline", "--no-audit"], cwd=workspace, check=True, capture_output=True)
    shutil.copytree(tmp_path / "two", workspace / "packages/sums/node_modules/two")
    folders = [workspace / "node_modules", workspace / "packages/sums/node_modules"]
    installed = list(map(files_of, folders))
    (before, _, after, wrecked), report = await as_coder(
        workspace,
        command("node test.js"),
        call("edit_file", path="packages/sums/index.js", old="x + ", new="x * "),
        command("npm test"),
        command("rm -r node_modules/* packages/sums/node_modules/two && mkdir node_modules/.cache"),
    )
    assert "6 == 8" in before.text and after.status == wrecked.status == "ok"
    assert "Changed: packages/sums/index.js\n" in report.text and list(map(files_of, folders)) == installed


@pytest.mark.parametrize("layout", ["plain", "subfolder", "linked worktree", "borrowed objects"])
async def test_the_workspaces_path_means_the_worktree_and_git_reads(workspace, tmp_path, layout):
    with_dependencies(workspace)
    if layout == "linked worktree":
        git(workspace, "worktree", "add", "-q", workspace := tmp_path / "linked")
    elif layout == "borrowed objects":
        git(tmp_path, "clone", "-q", "--shared", workspace, workspace := tmp_path / "clone")
    write_files(workspace, {"node_modules/left/index.js": "left\n", "jobs/nightly.py": "uncommitted\n"})
    git(workspace, "gc", "-q", "--no-prune")
    top, state = workspace, git_state(workspace)
    workspace = top / "jobs" if layout == "subfolder" else top
    (place, status, history), _ = await as_coder(
        workspace,
        command(f"pwd; cat {top}/node_modules/left/index.js {top}/jobs/nightly.py; echo more >>{top}/README.md"),
        command("git status --porcelain && git diff"),
        command(f"git log --format=%s main && git show HEAD:README.md >{top}/README.md"),
    )
    assert place.text.startswith(f"{workspace}\nleft\ndef last")
    assert status.text.startswith(" M README.md\ndiff") and "+more" in status.text
    assert history.text == "Change files\nStart\n[Exit code 0.]" and git_state(top) == state


async def test_keys_home_and_sockets_are_out_of_sight(workspace, home, monkeypatch):
    user = home.parent
    secrets = [".ssh/id_ed25519", ".config/unheard-of/login", ".cargo/credentials.toml", "ivralo/logins.json"]
    write_files(user, dict.fromkeys(secrets, "hidden") | {".cargo/bin/tool": "#!/bin/sh\necho a tool"})
    write_files(user, {".cache/pip/wheel": "cached"})
    write_files(workspace, {".env": "hidden"})
    (user / ".cargo/bin/tool").chmod(0o755)
    git(workspace, "remote", "add", "origin", "https://me:hidden@example.invalid/repository")
    git(workspace, "config", "--global", "github.token", "hidden")
    monkeypatch.setenv("PATH", f"{user}/.cargo/bin:{user}", prepend=":")
    for name in ("AWS_SECRET_ACCESS_KEY", "NPM_TOKEN", "PGPASSWORD", "IVRALO_API_KEY"):
        monkeypatch.setenv(name, "hidden")
    monkeypatch.setenv("DATABASE_URL", "postgres://me:hidden@localhost/db")
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as agent:
        agent.bind(f"{folder}/agent")
        agent.listen()
        # Even in a folder that is shown, because it is on PATH.
        monkeypatch.setenv("PATH", folder, prepend=":")
        (looked, connected, used), _ = await as_coder(
            workspace,
            command(f"env; git config --list; grep -rs hidden {user} . /run/git/config /proc/*/environ; ls {home}"),
            python(f"import socket; socket.socket(socket.AF_UNIX).connect('{folder}/agent')"),
            command("tool && cat ~/.cache/pip/wheel && echo changed >~/.cache/pip/wheel"),
        )
    assert "hidden" not in looked.text and "user.name=Test" in looked.text and "No such file" in looked.text
    assert "ConnectionRefusedError" in connected.text
    assert used.text == "a tool\ncached\n[Exit code 0.]" and (user / ".cache/pip/wheel").read_text() == "cached"


async def test_programs_behind_a_version_managers_shims_or_npms_links_run(workspace, home, monkeypatch):
    user = home.parent
    programs = {
        ".nodenv/shims/shimmed": f"#!/bin/sh\nexec {user}/.nodenv/versions/22/bin/shimmed",
        ".nodenv/versions/22/bin/shimmed": "#!/bin/sh\necho shimmed",
        ".npm-global/lib/node_modules/linked/cli": "#!/bin/sh\necho linked",
    }
    write_files(user, programs | {".npm-global/etc/npmrc": "hidden"})
    for name in programs:
        (user / name).chmod(0o755)
    (user / ".npm-global/bin").mkdir()
    (user / ".npm-global/bin/linked").symlink_to("../lib/node_modules/linked/cli")
    monkeypatch.setenv("PATH", f"{user}/.nodenv/shims:{user}/.npm-global/bin", prepend=":")
    (ended,), _ = await as_coder(workspace, command("shimmed && linked && ! grep -r hidden ~/.npm-global"))
    assert ended.text == "shimmed\nlinked\n[Exit code 0.]"


async def test_a_coders_commands_share_a_loopback_and_throwaway_files(workspace):
    serve = f"echo served >/tmp/page; exec {PYTHON} -m http.server 8000 --bind 127.0.0.1 --directory /tmp"
    fetch = python("import urllib.request as u; u.urlopen('http://127.0.0.1:8000/page').read()")
    steps = command(serve, background=True), call("command_output", id=1), fetch, command("kill -9 1; kill 1")
    (_, _, fetched, _, server), report = await as_coder(workspace, *steps, call("command_output", id=1))
    assert fetched.text == "b'served\\n'\n" and server.summary == "still running"
    assert "Changed: nothing" in report.text


async def test_a_planted_link_does_not_move_a_mount_point(workspace, tmp_path):
    commit(workspace, {".gitignore": "node_modules/\n"})
    (workspace / "web").symlink_to(outside := tmp_path / "outside")
    commit(workspace, {})
    outside.mkdir()
    (workspace / "web").unlink()
    write_files(workspace, {"web/node_modules/left.js": "", "web/index.js": ""})
    (ended,), report = await as_coder(workspace, command("true"))
    assert ended.status == "ok" and not list(outside.iterdir()) and "Changed: nothing" in report.text


async def test_without_overlays_it_runs_on_a_copy_and_that_is_said(workspace, home, tmp_path, monkeypatch):
    with_dependencies(workspace)
    write_files(home.parent, {".cache/pip/wheel": "cached\n", ".cache/pypoetry/auth.toml": "hidden"})
    without_overlays(tmp_path, monkeypatch)
    line = "cat node_modules/left/index.js ~/.cache/*/* 2>/dev/null; touch node_modules/left/x ~/.cache/pip/x"
    (ended,), report = await as_coder(workspace, command(line), lambda seen: seen.said)
    assert ended.text == "left\ncached\n[Exit code 0.]" and not (workspace / "node_modules/left/x").exists()
    assert "[ivralo] Copied: " in report.answer and "\nCopied: " in report.text


async def test_with_nothing_mounted_it_has_dependencies_caches_and_the_proxy(workspace, home, tmp_path, monkeypatch):
    with_dependencies(workspace)
    write_files(home.parent, {"Library/Caches/pip/wheel": "cached\n", ".npmrc": "registry=here\n_authToken=hidden\n"})
    write_files(workspace, {".env": "hidden"})
    as_on_a_mac(tmp_path, monkeypatch)
    line = f"cat node_modules/left/index.js ~/Library/Caches/pip/* ~/.npmrc; cat .env {workspace}/.env 2>/dev/null"
    fetch = python("import urllib.request as u; u.urlopen('http://127.0.0.2:9/')")
    (read, _, fetched), report = await as_coder(workspace, command(line), command("rm ~/Library/Caches/pip/*"), fetch)
    assert read.text == "left\ncached\nregistry=here\n[Exit code 1.]" and "403" in fetched.text
    assert (home.parent / "Library/Caches/pip/wheel").exists() and "\nNot mapped: " in report.text


async def test_a_sandbox_that_lets_anything_through_counts_for_nothing(workspace, home, tmp_path, monkeypatch):
    with_bwrap(tmp_path, monkeypatch, 'while [ "$2" != -I ]; do shift; done; exec "$@"')
    (ended,), _ = await as_coder(workspace, command(f"touch {tmp_path}/ran"))
    assert ended.status == "refused" and "nothing counts as confined" in ended.text and not (tmp_path / "ran").exists()


async def test_where_confinement_cannot_start_commands_are_refused(workspace, home, tmp_path, monkeypatch):
    assert await check_confinement(home) == ""
    with_bwrap(tmp_path, monkeypatch, 'echo "bwrap: No permissions to create new namespace" >&2; exit 1')
    ended, _ = await as_coder(workspace, command(f"touch {tmp_path}/ran"), python("1"))
    for text in (await check_confinement(home), *(one.text for one in ended)):
        assert "No permissions" in text and "user namespaces" in text and "confine = false" in text
    assert {one.status for one in ended} == {"refused"} and not (tmp_path / "ran").exists()
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "apt install bubblewrap" in await check_confinement(home)


async def test_with_confinement_off_the_report_says_so(workspace, home):
    with_dependencies(workspace)
    (home / "config.toml").write_text("confine = false")
    (ended,), report = await as_coder(workspace, command("pwd; touch made"))
    assert ended.text.startswith(f"{home}/worktrees/") and (workspace / "made").exists()
    assert "\nUnconfined: " in report.text and "lacks the files that git ignores" in report.text


async def test_a_worktree_deleted_by_hand_is_named_as_the_cause(workspace, home):
    def delete(seen):
        shutil.rmtree(next(home.glob("worktrees/*/*")))
        return command("ls")

    (_, ended), _ = await as_coder(workspace, command("true"), delete)
    assert "your worktree no longer exists" in ended.text


async def test_commands_queue_for_a_slot_but_one_in_the_background_holds_none(workspace, home):
    (home / "config.toml").write_text("[limits]\nmax_workers = 1")
    second_ready, first_running = trio.Event(), trio.Event()

    async def first(seen):
        await second_ready.wait()
        return command("echo running; sleep 300")

    async def second(seen):
        second_ready.set()
        await first_running.wait()
        return command("echo second")

    script = {
        "Begin": [[open_instance(brief, "code-engineer") for brief in ("First", "Second")], "Done."],
        "First": [first],
        "Second": [command("sleep 300", background=True), second, "Done."],
    }
    async with scripted_session(workspace, script, answers="y") as session, trio.open_nursery() as nursery:
        nursery.start_soon(session.turn, "Begin")
        await session.until(lambda: session.all(e.Printed))
        mark = len(session.events)
        first_running.set()
        await session.until(lambda: e.Waiting(session.run_of(2), "a free worker") in session.events[mark:])
        assert len(session.all(e.Printed)) == 1
        await session.stop(1)
    assert session.all(e.Printed)[-1] == e.Printed(session.run_of(2), "second\n")


async def test_folders_that_no_commit_ignores_stay_out_of_the_patch(workspace, home):
    commit(workspace, {".gitignore": "/linked/.venv\n", "linked/a.py": ""})
    write_files(workspace, {"jobs/env/pyvenv.cfg": "own\n", "jobs/env/.gitignore": "*\n"})
    write_files(workspace, {"jobs/.gitignore": "out/", "jobs/out/a": "built\n"})
    write_files(home.parent, {".virtualenvs/p/pyvenv.cfg": "linked\n"})
    (workspace / "linked/.venv").symlink_to(home.parent / ".virtualenvs/p")
    line = "cat jobs/env/*.cfg linked/.venv/*.cfg jobs/out/a; rm linked/.venv/*; touch jobs/env/x jobs/out/x"
    (ended,), report = await as_coder(workspace, command(line))
    assert ended.text == "own\nlinked\nbuilt\n[Exit code 0.]" and "Changed: nothing" in report.text
    assert (home.parent / ".virtualenvs/p/pyvenv.cfg").exists()


@pytest.mark.skipif(not shutil.which("git-lfs"), reason="needs git-lfs")
async def test_git_status_works_with_large_file_storage(workspace):
    git(workspace, "lfs", "install")
    commit(workspace, {".gitattributes": "*.bin filter=lfs -text\n", "same.bin": "same", "changed.bin": "old"})
    (ended,), _ = await as_coder(workspace, command("touch same.bin; echo new >changed.bin; git status --porcelain"))
    assert ended.text == " M changed.bin\n[Exit code 0.]"
