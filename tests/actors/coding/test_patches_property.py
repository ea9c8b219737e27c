"""For random edits on both sides, a patch gives what `git merge` gives when both sides are committed."""

import os
import random
import shutil
import subprocess

import pytest

from ivralo.actors import events as e
from tests.support.coding import files_of, git_state, scripted_patch
from tests.support.repository import commit, git, write_files

SEEDS = int(os.environ.get("IVRALO_TEST_SEEDS", 25))
NAMES = [
    *("a.txt", "b.txt", "src/c.py", "src/d.py", "src/deep/e", "lib/f", "with space", "-dash", "glob*[x]?"),
    *("line\nbreak", 'quo"te\\', "naïve/ünï", ":(top)magic", os.fsdecode(b"caf\xe9")),
]
NEW_NAMES = ["new1", "new2", "src/new", "lib/new", "fresh/one", "fresh", "tab\there"]
FORMS = {"plain": b"%s\n", "crlf": b"%s\r\n", "latin-1": b"\xe9t\xe9 %s\n", "binary": b"\0%s\n"}


def content(rng):
    form = FORMS[rng.choice(list(FORMS))]
    return b"".join(form % str(rng.random()).encode() for _ in range(12))


def edit_randomly(folder, rng):
    for _ in range(rng.randint(2, 8)):
        path = folder / rng.choice(sorted(files_of(folder)))
        new, action = folder / rng.choice(NEW_NAMES), rng.choice("eeeeeendrrmlf")
        free = not os.path.lexists(new) and not new.parent.is_symlink() and not new.parent.is_file()
        if action == "e" and not path.is_symlink():
            lines = path.read_bytes().splitlines(keepends=True)
            at = rng.randrange(len(lines))
            lines[at] = b"%d " % rng.randrange(1000) + lines[at]
            path.write_bytes(b"".join(lines))
        elif action == "n" and free:
            write_files(folder, {new: content(rng)})
        elif action == "r" and free:
            new.parent.mkdir(exist_ok=True)
            path.rename(new)
        elif action == "m" and not path.is_symlink():
            path.chmod(path.stat().st_mode ^ 0o111)
        elif action in "dlf":
            path.unlink()
            if action == "l":
                path.symlink_to(rng.choice(["a.txt", "src", "nowhere"]))
            elif action == "f":
                write_files(path, {"inner": content(rng)})


def merged_by_git(folder, seed):
    for branch in ("PATCH", "YOURS"):
        git(folder, "switch", "-qc", branch, "main")
        edit_randomly(folder, random.Random(f"{seed} {branch}"))
        git(folder, "add", "-A")
        git(folder, "commit", "--allow-empty", "-qm", branch)
    subprocess.run(["git", "merge", "PATCH"], cwd=folder, capture_output=True)
    unmerged = subprocess.check_output(["git", "diff", "-z", "--name-only", "--diff-filter=U"], cwd=folder)
    return files_of(folder), set(os.fsdecode(unmerged).split("\0")[:-1])


def relabelled(files):
    """`git merge` calls the user's side HEAD."""
    return {
        name.replace("~HEAD", "~YOURS"): file
        if isinstance(file, str)
        else (file[0].replace(b"< HEAD", b"< YOURS"), file[1])
        for name, file in files.items()
    }


@pytest.mark.parametrize("seed", range(SEEDS))
async def test_a_patch_equals_gits_own_merge(tmp_path, seed):
    rng, workspace = random.Random(seed), tmp_path / "workspace"
    git(tmp_path, "init", "-q", workspace)
    write_files(workspace, {".git/info/exclude": "*.ignored\n"})
    commit(workspace, {name: content(rng) for name in rng.sample(NAMES, 9)})
    expected, conflicts = merged_by_git(shutil.copytree(workspace, tmp_path / "oracle"), seed)

    edit_randomly(workspace, random.Random(f"{seed} YOURS"))
    if seed % 2:
        git(workspace, "add", "-u")
    write_files(workspace, {"build/out.ignored": "mine"})
    state, before = git_state(workspace), files_of(workspace)
    async with scripted_patch(workspace, lambda tree: edit_randomly(tree, random.Random(f"{seed} PATCH"))) as session:
        assert files_of(workspace) == relabelled(expected) | {"build/out.ignored": (b"mine", False)}
        (settled,) = session.all(e.WorktreeSettled)
        assert set(settled.conflicts) == {name.replace("~HEAD", "~YOURS") for name in conflicts}
        assert git_state(workspace) == state
        await session.undo()
    assert files_of(workspace) == before
