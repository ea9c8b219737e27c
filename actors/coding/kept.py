"""What the user can do with a kept worktree: see its patch, apply it or a part of it, or drop it."""

import os
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from pathlib import Path

from attrs import evolve

from ivralo.actors.coding.landing import Landing, branch_switch, edits_in, land, uncarried
from ivralo.actors.coding.recovery import is_in_use, why_unusable
from ivralo.actors.events import FilesChanged
from ivralo.actors.record.archive import Archive
from ivralo.runtime.errors import Problem, Refusal, UsageProblem
from ivralo.runtime.git import unconfined, worktrees
from ivralo.runtime.git.claims import claimed, locked, within
from ivralo.runtime.git.drivers import holding_approvals
from ivralo.runtime.git.git import Git
from ivralo.runtime.git.keeping import keep
from ivralo.runtime.git.leftovers import clear_away
from ivralo.runtime.git.patches import PATCH_SECONDS, Patch, gather
from ivralo.runtime.git.repository import find_repository
from ivralo.runtime.git.worktrees import Worktree, find_worktree, folders_in
from ivralo.runtime.objects.snapshots import Snapshots
from ivralo.runtime.text import listed
from ivralo.runtime.tracebacks import explain


async def diff(home: Path, name: str, binary: bool) -> bytes:
    """With paths from the repository's top. With `binary`, `git apply` takes it."""
    async with locked(home, "applying", _find(home, name).common_dir):
        patch = await gather(worktree := _find(home, name))
        options = ("-p", "-M", "--no-ext-diff", "--no-textconv", *["--binary"] * binary)
        return (await worktree.git.run("diff-tree", *options, worktree.base, patch.tree)).data


async def drop(
    home: Path, archive: Archive, name: str, confirm: Callable[[str], bool] | None, tell: Callable[[str], None]
) -> Worktree:
    """Remove it. Its ref goes on holding its files. Ignored ones are saved, and all else is lost only after a yes."""
    async with _taken(home, name) as worktree:
        with within(PATCH_SECONDS, "it"):
            uncommitted, worktree = await keep(worktree), worktrees.as_recorded(worktree)
            lost = uncommitted or (await gather(worktree)).uncarried
            if lost and not (confirm and confirm(f"No commit holds this: {listed(lost)}. Drop it all the same?")):
                raise Problem(
                    f"{worktree.name} is still kept, since this would be lost: {listed(lost)}. Pass --yes to drop it"
                )
            await clear_away(worktree, home, edits_in(archive, worktree), tell)
    return worktree


async def _part(patch: Patch, paths: Sequence[str], target: Git) -> Patch:
    workspace, stats = patch.worktree.top / patch.worktree.prefix, await patch.stats(target)
    chosen = []
    for path in paths:
        # As the patch names it, or as a shell in the workspace would.
        forms = (os.path.normpath(path), os.path.relpath(os.path.realpath(path), workspace))
        if not (found := [form for form in forms if any(one.is_within(form) for one in stats)]):
            raise UsageProblem(f"its patch does not change {path}. It changes: {listed(patch.files)}")
        chosen.append(found[0])
    return await patch.only(chosen, target)


async def apply(
    home: Path,
    archive: Archive,
    name: str,
    confirm: Callable[[str], bool] | None,
    tell: Callable[[str], None],
    paths: Sequence[str] = (),
) -> tuple[Worktree, Landing]:
    """Merge a kept worktree's present files into the work tree that it was cut from. With remarks, it stays.

    `confirm` puts a question to the user. Without it, the patch lands on whatever branch is checked out, and no
    filter or merge driver runs unconfined. `tell` gets a line on the ignored files that were saved.
    """

    def record(landing: Landing) -> None:
        """So that a hook or script which came this way counts as an agent's."""
        if landing.changes:
            archive.append(FilesChanged(worktree.run, landing.changes, in_workspace=False))

    async def ask(commands: str) -> None:
        if not confirm:
            raise Refusal("run this command in a terminal, where it can ask you")
        if not confirm(f"Git needs these programs:\n{commands}\n{unconfined.WARNING} Run them?"):
            raise Refusal("you said no")

    async with _taken(home, name) as worktree:
        try:
            target = (await find_repository(worktree.top)).git
            switch = await branch_switch(worktree, target)
            if switch and confirm and not confirm(f"{switch} Apply it there?"):
                raise Refusal("you said no")
            await unconfined.approve(ask, worktree.git, target)
            patch = await gather(worktree)
            patch = await _part(patch, paths, target) if paths else patch
            landing = await land(patch, target, Snapshots(home, worktree.top), home, switch, record)
        except UsageProblem:
            raise
        except (Problem, OSError) as error:
            raise Problem(f"{worktree.name} was not applied, and is still kept: {explain(error)}") from None
        rest = ("The other files stay in the worktree",) if patch.whole else ()
        remarks = landing.remarks + uncarried(patch) + rest
        try:
            with within(PATCH_SECONDS, "it"):
                if remarks:
                    remarks += await keep(worktree, patch if patch.whole and not landing.remarks else None)
                else:
                    await worktree.git.run("update-ref", "-d", worktree.ref)
                    await clear_away(worktree, home, edits_in(archive, worktree), tell)
        except (Problem, OSError) as error:
            remarks += (f"The worktree could not be tidied: {explain(error)}",)
    return worktree, evolve(landing, remarks=remarks)


def _find(home: Path, name: str) -> Worktree:
    folders = {folder.name: folder for folder in folders_in(home)}
    if (folder := folders.get(Path(name).name)) is None:
        raise UsageProblem(f"no worktree is called {name!r:.80}. Kept: {', '.join(folders) or 'none'}")
    if is_in_use(folder, home):
        raise Problem(f"a coder is still working in {folder.name}: wait for its report, or stop it")
    if (worktree := find_worktree(folder, home)) is None:
        raise Problem(f"{folder.name} cannot be used, and its files are still in {folder}. {why_unusable(folder)}")
    return worktree


@asynccontextmanager
async def _taken(home: Path, name: str) -> AsyncIterator[Worktree]:
    """The worktree, locked and claimed. It is looked up again, as the last holder of the lock may have changed it."""
    async with locked(home, "applying", _find(home, name).common_dir):
        with claimed((worktree := _find(home, name)).claim(home), worktree.to_json()), holding_approvals():
            try:
                yield worktree
            finally:
                if worktree.is_whole or not worktree.git_dir.exists():
                    worktree.claim(home).unlink(missing_ok=True)
