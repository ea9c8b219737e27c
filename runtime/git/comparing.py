"""How a work tree's files differ from those of a commit."""

import shutil
from pathlib import Path

import trio
from attrs import evolve

from ivralo.runtime.errors import UsageProblem
from ivralo.runtime.git.git import Git
from ivralo.runtime.git.merging import check_out
from ivralo.runtime.git.repository import Repository, find_repository
from ivralo.runtime.git.trees import ABSENT, SUBMODULE, differences, is_private, scratch_folder, staged
from ivralo.runtime.text import one_line


async def files_at(repository: Repository, ref: str, home: Path, folder: Path) -> tuple[list[str], list[str]]:
    """Write into `folder` what `ref` has of the files that differ now, as a checkout would.

    Gives the names of all those files, and of what cannot be compared: new submodules, secrets and huge files.
    """
    asked = "rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{tree}}"
    if "\0" in ref or (base := await Git(repository.top).run(*asked, check=False)).code:
        raise UsageProblem(f"git knows no such commit as {one_line(ref)} in {repository.top}. Fetch it or name another")
    folder.parent.mkdir(parents=True, exist_ok=True)
    async with scratch_folder() as objects:
        git = evolve(repository.git, objects=(objects, repository.common_dir / "objects"))
        async with staged(git, lambda place: is_private(home, repository.top, place)) as now:
            entries = await differences(now.git, "diff-tree", "-r", "--ignore-submodules=none", now.tree, base.line)
            files = [entry for entry in entries if SUBMODULE not in (entry.old, entry.new)]
            old = [entry for entry in files if entry.new != ABSENT]
            await check_out(now.git, now, base.line, old, "old")
            if old:
                await trio.to_thread.run_sync(shutil.move, now.scratch / "old", folder)
    names = [entry.name for entry in files]
    left_out = {*(entry.name for entry in entries), *now.left_out}.difference(names)
    pinned = {entry.name: entry for entry in entries}
    for name in (name for name in now.submodules if (repository.top / name / ".git").exists()):
        if name not in pinned or pinned[name].new == SUBMODULE:
            commit = (await repository.git.run("rev-parse", f"{base.line}:{name}")).line
            inner = await files_at(await find_repository(repository.top / name), commit, home, folder / name)
            names += (f"{name}/{one}" for one in inner[0])
            left_out = left_out - {name} | {f"{name}/{one}" for one in inner[1]}
    return names, sorted(left_out)
