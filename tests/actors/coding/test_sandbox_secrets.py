"""What a coder's sandbox keeps back, and how much it holds."""

import sys

import pytest

from ivralo.runtime.sandbox import places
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


async def test_throwaway_space_is_bounded_in_each_place_and_in_all(workspace, monkeypatch):
    monkeypatch.setattr(places, "THROWAWAY_BYTES", 8 << 20)
    commit(workspace, {".gitignore": "node_modules/\n"})
    write_files(workspace, {"node_modules/left.js": ""})
    fill = "head -c {}M /dev/zero >{}/big".format
    (sizes, device, summed, tidied, overlay), _ = await as_coder(
        workspace,
        command("df -k --output=size /tmp /var/tmp /run /dev/shm ~"),
        command(fill(1, "/dev")),
        command(f"{fill(5, '/tmp')}; {fill(6, '/dev/shm')}; sleep 300"),
        command("rm /tmp/big /dev/shm/big"),
        command(f"{fill(9, 'node_modules')} && sleep 300"),
    )
    assert set(sizes.text.split()[1:6]) == {"8192"} and "Read-only" in device.text and tidied.status == "ok"
    assert "throwaway files" in summed.text
    assert "throwaway files" in overlay.text or "Read-only" in overlay.text  # Before bubblewrap 0.11.
