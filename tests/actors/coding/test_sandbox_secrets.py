"""What a coder's sandbox keeps back, and how much it holds."""

import sys

import pytest

from tests.support.commands import as_coder, command
from tests.support.repository import commit, git, write_files

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these describe bubblewrap")


async def test_credentials_among_programs_and_caches_are_hidden(workspace, home, monkeypatch):
    user = home.parent
    secrets = {
        "work/tool/.env": "hidden",
        "work/tool/deploy/notes.txt": "hidden",
        "work/tool/bin/prod.env": "hidden",
        "work/env/config/deep/down/secrets.yml": "hidden",
        "work/env/pip.conf": "index-url = https://me:hidden@packages.test/simple",
        ".cache/pypoetry/auth.toml": "hidden",
        ".cache/pre-commit/repo1/.git/config": "url = https://hidden@git.test/a",
        ".nvm/versions/node/v22.1.0/etc/npmrc": "//packages.test/:_authToken=hidden",
        ".m2/repository/settings.xml": "<url>https://me:hidden@packages.test</url>",
    }
    needed = {
        "work/tool/include/tool.h": "shown",
        "work/tool/bin/secret": "#!/bin/sh shown",
        "work/env/pyvenv.cfg": "shown",
        "work/env/bin/tool": "shown",
        "work/env/ssl/cacert.pem": "shown",
        "work/env/lib/python3.12/site-packages/lib/test.key": "shown",
        ".cache/pre-commit/repo2/.git/config": "url = https://git.test/shown",
    }
    write_files(user, secrets | needed)
    commit(workspace, {".gitignore": "node_modules/\n"})
    write_files(workspace, {"node_modules/.npmrc": "_authToken=hidden"})
    monkeypatch.setenv("PATH", f"{user}/work/tool/bin:{user}/work/env/bin", prepend=":")
    (looked, used), _ = await as_coder(
        workspace,
        command(f"cat node_modules/.npmrc; cd; cat {' '.join(secrets)}"),
        command(f"cd; cat {' '.join(needed)}"),
    )
    assert "hidden" not in looked.text and used.text.count("shown") == len(needed)


async def test_a_stashed_key_cannot_be_dug_out_of_the_repository(workspace):
    write_files(workspace, {".env": "hidden", "notes.txt": "a draft"})
    git(workspace, "stash", "-u")
    dig = "git stash show -pu; git log --all -p; git cat-file --batch-all-objects --batch | grep -a -e hidden -e Start"
    (ended,), _ = await as_coder(workspace, command(dig))
    assert "Start" in ended.text and "hidden" not in ended.text


async def test_mirror_settings_and_moved_caches_are_there_less_credentials(workspace, home, tmp_path, monkeypatch):
    maven = "<settings><servers><server><username>hidden</username></server></servers><mirror>shown</mirror></settings>"
    settings = {
        ".npmrc": "registry=https://me:hidden@shown.test/\n//shown.test/:_authToken=hidden\n# hidden\n",
        ".config/pip/pip.conf": "[global]\r\nindex-url = https://hidden@shown.test\r\n",
        ".m2/settings.xml": maven,
        ".gradle/gradle.properties": "org.gradle.jvmargs=shown\nnexusPassword=hidden\n",
    }
    write_files(home.parent, settings)
    cargo = {"config.toml": 'index = "shown"\ntoken = "hidden"\n', "credentials.toml": "hidden", "registry/a": "shown"}
    write_files(tmp_path / "cargo", cargo)
    monkeypatch.setenv("CARGO_HOME", str(tmp_path / "cargo"))
    monkeypatch.setenv("PIP_INDEX_URL", "https://me:hidden@shown.test")
    line = f"echo $PIP_INDEX_URL $JAVA_TOOL_OPTIONS; cd; cat {' '.join(settings)}; cd $CARGO_HOME; touch a registry/b"
    (ended,), _ = await as_coder(workspace, command(f"{line} && cat {' '.join(cargo)}"))
    assert "hidden" not in ended.text and ended.text.count("shown") == 7
    assert "-Dhttps.proxyHost=127.0.0.1" in ended.text and "<protocol>https</protocol>" in ended.text
    assert not (tmp_path / "cargo/registry/b").exists()


async def test_a_commit_that_is_taken_back_leaves_the_mirror(workspace):
    dig = command("git cat-file --batch-all-objects --batch | grep -a -e hidden -e Start")
    commit(workspace, {"notes": "hidden"})
    (before,), _ = await as_coder(workspace, dig)
    git(workspace, "reset", "-q", "--hard", "HEAD~")
    (after,), _ = await as_coder(workspace, dig)
    assert "hidden" in before.text and "hidden" not in after.text and "Start" in after.text
