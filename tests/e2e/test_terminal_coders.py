"""A day's work with coders in one conversation, in a real terminal."""

import io
import sys
import tarfile
import venv
import zipfile

import pytest

from tests.support.coding import coder, worktrees, write
from tests.support.commands import PYTHON, command
from tests.support.loopback import Served, Site
from tests.support.repository import git, make_repository
from tests.support.scene import python_first
from tests.support.scripted import call, last_result, open_instance
from tests.support.server import serve
from tests.support.terminal import DOWN, ENTER, IDLE, open_terminal

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="checks and hosts need bubblewrap")


def python_project(folder, index):
    with zipfile.ZipFile(wheel := io.BytesIO(), "w") as archive:
        archive.writestr("pad.py", "print('padded')")
        archive.writestr("pad-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: pad\nVersion: 1\n")
        archive.writestr("pad-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr("pad-1.dist-info/RECORD", "")
    index.pages["/simple/pad/"] = Served(
        '<a href="/pad-1-py3-none-any.whl">1</a>', headers={"content-type": "text/html"}
    )
    index.pages["/pad-1-py3-none-any.whl"] = wheel.getvalue()
    test = "import unittest, sums\nclass T(unittest.TestCase):\n    def test(self): assert sums.add(1, 2) == 3\n"
    make_repository(folder, {"sums.py": "def add(a, b): return a - b\n", "test_sums.py": test, ".gitignore": ".venv\n"})
    venv.create(folder / ".venv", symlinks=True, with_pip=True)
    return (
        "sums.py",
        f"{PYTHON} -m unittest",
        f".venv/bin/pip install -qi {index.url}/simple pad && .venv/bin/python -m pad",
    )


def node_project(folder, index):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as archive:
        for name, text in {
            "package.json": '{"name": "pad", "version": "1.0.0"}',
            "index.js": "console.log('padded')",
        }.items():
            (entry := tarfile.TarInfo(f"package/{name}")).size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    version = {"name": "pad", "version": "1.0.0", "dist": {"tarball": f"{index.url}/pad.tgz"}}
    index.pages["/pad"] = {"name": "pad", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}}
    index.pages["/pad.tgz"] = packed.getvalue()
    files = {
        "sums.js": "exports.add = (a, b) => a - b\n",
        "sums.test.js": "require('assert').equal(require('./sums').add(1, 2), 3)\n",
        "package.json": '{"scripts": {"test": "node --test"}}',
        ".gitignore": "node_modules\n",
    }
    make_repository(folder, files)
    return "sums.js", "npm test", f"npm install --no-save --registry {index.url} pad && node -e 'require(\"pad\")'"


@pytest.mark.parametrize("make", [python_project, node_project])
def test_a_day_with_coders(tmp_path, home, make):
    with Site({"/docs": "How to pad"}) as site:
        source, check, install = make(project := tmp_path / "sums", site)
        mend = [call("read_file", path=source), call("edit_file", path=source, old="a - b", new="a + b")]
        script = {
            "Judge it": [call("read_file", path=source), lambda seen: f"It reads {seen.results[-1].split()[-2]} now."],
            "Say more": [write("three.txt", "3\n"), "Said."],
            "Write notes": [[write("one.txt", "1\n"), write("two.txt", "2\n")], command(install), last_result],
            "Pad it": [write("padded.txt", "yes\n"), "Padded."],
            "Mend add": [*mend, command(check), "Mended."],
            "fix it": [
                [coder("Mend add", check=check, wait=False), open_instance("Judge it", base=1)],
                call("instance_report", handle=1),
                "Fixed.",
            ],
            "and notes": [coder("Write notes", base=1), "Noted."],
            "the docs": [call("web_fetch", url=f"{site.url}/docs"), coder("Pad it"), "I may not."],
        }
        hosts = f'[web]\nallow_hosts = ["127.0.0.1"]\n[sandbox]\nallow_hosts = ["127.0.0.1:{site.server_port}"]\n'
        with serve(script, hosts), open_terminal(project, size=(120, 50), PATH=python_first()) as terminal:
            terminal.send("fix it")
            terminal.answer("w", "Check the coder's patch")
            terminal.answer(
                "y", "→ passed (without the patch: failed)", "│ Mended.", "│ It reads + now.", f"{source}  +1 -1"
            )
            terminal.see("Fixed.", IDLE)

            terminal.send("and notes")
            terminal.answer("r", "Apply its patch to 2 files", "│ padded")
            terminal.see("What should the coder change?")
            terminal.send("Say more")
            terminal.answer("f", "Apply its patch to 3 files")
            terminal.see("Files to apply")
            terminal.press(DOWN, " ", ENTER)
            terminal.see("Noted.", "Worktree kept", IDLE)
            assert git(project, "status", "-s") == f"M {source}\n?? three.txt" and len(worktrees(home)) == 1

            terminal.turn("read the docs", "I may not.")
            assert "/open lets you" in terminal.text and "/handoff" in terminal.text
            assert "tell the user" not in terminal.text
            terminal.send("/open")
            terminal.see("/open code-engineer Pad it", "Enter opens it")
            terminal.press(ENTER)
            terminal.answer("y", "padded.txt", "This run has read the web.")
            terminal.answer("y", "Apply its patch to 1 file")
            terminal.until(lambda: (project / "padded.txt").exists())


def test_leaving_asks_while_a_coder_works(workspace):
    script = {"begin": [coder(wait=False), "Opened."]}
    with serve(script) as server, open_terminal(workspace) as terminal:
        script["Code"] = [server.hang]
        terminal.turn("begin", "Opened.")
        terminal.send("/exit")
        terminal.answer("n", "1 coder is still working")
        terminal.see(IDLE)
        terminal.send("/exit")
        terminal.answer("y", "1 coder is still working")
        assert terminal.wait_for_exit() == 0
