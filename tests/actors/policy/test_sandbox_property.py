"""Random commands in random projects. The judge is a plain shell, in a twin of the project."""

import os
import random
import re
import subprocess
import sys

import pytest

from ivralo.actors import events as e
from tests.support.commands import as_coder, command
from tests.support.layers import LISTING, as_on_a_mac, everything_in, random_commands, random_project, without_overlays
from tests.support.repository import commit, git, write_files
from tests.support.scripted import scripted_session
from tests.support.server import IVRALO, serve

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the commands are GNU's")
SEEDS = range(int(os.environ.get("IVRALO_TEST_SEEDS", 3)))


def plainly(folder, line):
    return subprocess.run(["bash", "-c", line], cwd=folder, capture_output=True, text=True).stdout


@pytest.fixture(params=["overlay", "copy", "macOS"])
def backend(request, tmp_path, monkeypatch):
    if request.param == "copy":
        without_overlays(tmp_path, monkeypatch)
    elif request.param == "macOS":
        as_on_a_mac(tmp_path, monkeypatch)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("beside", [[], [command("sleep 999", background=True)]], ids=["alone", "beside another"])
async def test_commands_leave_the_same_files_as_outside_and_undo_restores_each_byte(tmp_path, backend, beside, seed):
    workspace, twin = (random_project(tmp_path / name, seed) for name in ("workspace", "twin"))
    lines, users = random_commands(seed, 4), random_commands(seed + 1000, 4)
    script = {f"Turn {n}.": [*beside, command(line), command(LISTING), "Done."] for n, line in enumerate(lines)}
    async with scripted_session(workspace, script, allow=["confined"]) as session:
        for number, (line, edit) in enumerate(zip(lines, users, strict=True)):
            plainly(workspace, edit), plainly(twin, edit)
            before = everything_in(workspace, folders=False)
            await session.turn(f"Turn {number}.")
            plainly(twin, line)
            assert everything_in(workspace) == everything_in(twin), line
            assert session.all(e.CallEnded)[-1].text == plainly(twin, LISTING) + "[Exit code 0.]", (edit, line)
        if before != everything_in(workspace, folders=False):
            await session.undo()
        assert everything_in(workspace, folders=False) == before and not session.all(e.Notice)


@pytest.mark.parametrize("seed", SEEDS)
async def test_a_coder_finds_what_a_fresh_checkout_with_the_ignored_files_would(tmp_path, backend, seed):
    workspace = random_project(tmp_path / "workspace", seed)
    git(workspace, "worktree", "add", "-q", "--detach", twin := tmp_path / "twin")
    plainly(workspace, f"git ls-files -zoi --exclude-standard | xargs -0 cp -a --parents -t {twin}")
    write_files(twin, {"lib/a.txt": (workspace / "lib/a.txt").read_bytes()})
    lines = random_commands(seed, 4)
    before = everything_in(workspace)
    ended, report = await as_coder(workspace, *(command(f"({line}) 2>/dev/null; {LISTING}") for line in lines))
    for line, one in zip(lines, ended, strict=True):
        printed = re.sub(r"\[Not kept: the deletion of .*\n", "", one.text)
        assert printed == plainly(twin, f"{line}; {LISTING}") + "[Exit code 0.]", line
    changed = {name for name, one in everything_in(workspace, False).items() if before.get(name) != one}
    assert changed <= set(report.changed)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("allow", ["confined", "run_command"])
async def test_undo_restores_each_byte_after_a_kill(tmp_path, home, allow, seed):
    workspace = random_project(tmp_path / "workspace", seed, rules=allow == "confined")
    before, line = everything_in(workspace, folders=False), "; ".join(random_commands(seed, 3))
    script, ask = {"Go": [command(f"{line}; echo x >zz; sleep 999"), "Done."]}, [IVRALO, "ask", "Go", "--allow", allow]
    with serve(script), subprocess.Popen(ask, cwd=workspace, stderr=subprocess.PIPE) as asking:
        plainly(workspace, "timeout 60 sh -c 'until test -e zz; do sleep 0.02; done'")
        asking.kill()
    assert everything_in(workspace, folders=False) != before
    async with scripted_session(workspace, {}, resume="latest", answers="y") as session:
        await session.undo()
    assert everything_in(workspace, folders=False) == before and not list(home.glob("layers/*"))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("who", ["main", "coder"])
async def test_text_planted_at_home_or_next_door_never_appears(workspace, home, backend, monkeypatch, who, seed):
    dice, user = random.Random(seed), home.parent
    folders = [".ssh", ".config/x", ".cache", ".cache/y", ".local/share", ".cargo", ".m2", "go", "work/app", "ivralo"]
    planted = [user / dice.choice(folders) / name for name in ("notes", "env/pyvenv.cfg", "bin/python", "ignore", "a")]
    planted += [workspace.parent / "next" / name for name in ("bin/tool", "include/a.h", "lib/b")]
    write_files(user, dict.fromkeys(planted, "planted-42\n"))
    links = ["venv", ".venv", "node_modules", "vendor", "tools", "env"]
    for name in links:
        (workspace / name).symlink_to(dice.choice([one := dice.choice(planted), one.parent, one.parent.parent]))
    commit(workspace, {".gitignore": "\n".join(dice.sample(links, 3))})
    for key in ("core.excludesFile", "core.attributesFile", "core.hooksPath", "lfs.storage"):
        git(workspace, "config", key, str(dice.choice(planted)))
    (workspace / ".git/info/exclude").unlink()
    (workspace / ".git/info/exclude").symlink_to(dice.choice(planted))
    for taken_back in ("git reset -q", "git commit -qm x && git reset -q HEAD~", "git stash -q"):
        plainly(workspace, f"echo planted-42 {taken_back!r} >k; git add k; {taken_back}; rm -f k")
    monkeypatch.setenv("PATH", ":".join(f"{workspace}/{name}/bin" for name in links), prepend=":")
    monkeypatch.setenv("VIRTUAL_ENV", f"{workspace}/venv")
    places = f"{user} {workspace.parent} /run /tmp {' '.join(map(str, planted))}"
    dig = command(
        f"grep -Rsa planted-4[2] . {places}; git cat-file --batch-all-objects --batch | grep -a -e pl -e Start"
    )
    if who == "coder":
        (ended,), _ = await as_coder(workspace, dig)
    else:
        async with scripted_session(workspace, {"Go": [dig, "Done."]}, allow=["confined"]) as session:
            await session.turn("Go")
        (ended,) = session.all(e.CallEnded)
    assert "Start" in ended.text and "planted-42" not in ended.text
