"""A stashed key stays out of a coder's reach, wherever git has put it since."""

import sys

import pytest

from tests.support.commands import as_coder, command
from tests.support.repository import commit, git, write_files

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these describe bubblewrap")


@pytest.mark.parametrize("after", ["gc", "stash pop", "stash drop", "gc, stash pop", "stash pop, gc", "repack -adb"])
async def test_a_stashed_key_is_hidden_and_the_history_is_whole(workspace, after):
    shared = "".join(f"SETTING_{number}=1\n" for number in range(40))
    commit(workspace, {".gitignore": ".env\n", "defaults": shared})
    write_files(workspace, {".env": f"{shared}KEY=hidden\n"})
    git(workspace, "stash", "-a")
    for step in after.split(", "):
        git(workspace, *step.split())
    before = sorted(workspace.glob(".git/objects/pack/*"))
    (dug, history), _ = await as_coder(
        workspace,
        command("git cat-file --batch-all-objects --batch | grep -a -e hidden -e Start"),
        command("git log -p && git status --short"),
    )
    assert "Start" in dug.text and "hidden" not in dug.text
    assert history.status == "ok" and "+SETTING_39" in history.text and "error" not in history.text
    assert sorted(workspace.glob(".git/objects/pack/*")) == before
