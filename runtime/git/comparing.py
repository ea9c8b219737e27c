"""How a work tree's files differ from those of a commit."""

from pathlib import Path

from attrs import evolve

from ivralo.runtime.errors import UsageProblem
from ivralo.runtime.git.git import Git
from ivralo.runtime.git.merging import check_out
from ivralo.runtime.git.repository import Repository
from ivralo.runtime.git.trees import ABSENT, SUBMODULE, differences, is_private, scratch_folder, staged
from ivralo.runtime.text import one_line


async def files_at(repository: Repository, ref: str, home: Path, folder: Path) -> tuple[list[str], list[str]]:
    """Write into `folder` what `ref` has of the files that differ now, as a checkout would.

    Gives the names of all those files, and of what cannot be compared: submodules, secrets and huge files.
    """
    asked = "rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{tree}}"
    if "\0" in ref or (base := await Git(repository.top).run(*asked, check=False)).code:
        raise UsageProblem(f"--base {one_line(ref)}: git knows no such commit. Name another, or fetch it")
    async with scratch_folder() as objects:
        git = evolve(repository.git, objects=(objects, repository.common_dir / "objects"))
        async with staged(git, lambda place: is_private(home, repository.top, place)) as now:
            entries = await differences(now.git, "diff-tree", "-r", "--ignore-submodules=none", now.tree, base.line)
            files = [entry for entry in entries if SUBMODULE not in (entry.old, entry.new)]
            old = [entry for entry in files if entry.new != ABSENT]
            await check_out(now.git, evolve(now, scratch=folder.parent), base.line, old, folder.name)
    names = [entry.name for entry in files]
    return names, sorted({*(entry.name for entry in entries), *now.left_out}.difference(names))
