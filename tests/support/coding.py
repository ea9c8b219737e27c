"""Running coders through a real session, with a function standing in for whatever their commands would do."""

import os
from contextlib import asynccontextmanager
from pathlib import Path

from ivralo.actors import events as e
from tests.support.repository import git, write_files
from tests.support.scripted import call, last_result, open_instance, scripted_session


def coder(brief="Code", **more):
    return open_instance(brief, "code-engineer", **more)


def write(path, content):
    return call("write_file", path=path, content=content)


def leaving(files):
    """The work of a coder whose commands write these files."""
    return lambda worktree: write_files(worktree, files)


def worktrees(home):
    return sorted(home.glob("worktrees/*/*"))


def files_of(folder):
    """Each file's content and whether it is executable, or a link's target."""
    found = {}
    for parent, inner, names in os.walk(folder):
        inner[:] = [name for name in inner if name != ".git"]
        for path in (Path(parent, name) for name in inner + names if name != ".git"):
            if path.is_symlink():
                found[str(path.relative_to(folder))] = os.readlink(path)
            elif path.is_file():
                found[str(path.relative_to(folder))] = path.read_bytes(), bool(path.stat().st_mode & 0o100)
    return found


def git_state(folder):
    """All of a repository that is the user's alone."""
    index = Path(folder, git(folder, "rev-parse", "--git-path", "index"))
    refs = [line for line in git(folder, "for-each-ref").splitlines() if "refs/ivralo/" not in line]
    return index.read_bytes(), git(folder, "rev-parse", "HEAD", "--symbolic-full-name", "HEAD"), refs


@asynccontextmanager
async def scripted_patch(workspace, work, *, before=(), answers="y", **options):
    """One coder instance takes the steps `before`; then `work` is called with its worktree. Gives the session."""

    def step(seen):
        work(Path(session.all(e.WorktreeCut)[-1].path))
        return "Finished."

    script = {"Begin": [coder(), last_result], "Code": [*before, step]}
    async with scripted_session(workspace, script, answers=answers, **options) as session:
        await session.turn("Begin")
        yield session


async def run_coder(workspace, work, **options):
    async with scripted_patch(workspace, work, **options) as session:
        return session


def assert_kept(workspace, home, report):
    """The report names the one worktree, and plain git removes it. Gives the ref that still holds its files."""
    (path,) = worktrees(home)
    assert report.kept == str(path) and f"Worktree kept: {path}" in report.text
    git(workspace, "worktree", "remove", path)
    assert not list(home.glob("pending/*"))
    return f"refs/ivralo/kept/{path.name}"


def assert_removed(workspace, home):
    assert not worktrees(home) and not list(home.glob("pending/*"))
    assert "instance-" not in git(workspace, "worktree", "list") + git(workspace, "for-each-ref")
