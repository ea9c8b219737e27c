"""`ivralo worktrees`: list coders' worktrees, and see, apply or drop a kept one."""

import sys
from contextlib import closing
from pathlib import Path

import click
import trio

from ivralo.actors.coding import kept, recovery
from ivralo.actors.events import Checked, TaskStarted
from ivralo.actors.record.archive import Archive
from ivralo.actors.record.report import check_lines
from ivralo.actors.settings import find_home
from ivralo.runtime.git.worktrees import find_worktrees, folders_in
from ivralo.runtime.text import count, one_line
from ivralo.ui.text import visible


@click.group("worktrees", invoke_without_command=True)
@click.pass_context
def command(context: click.Context) -> None:
    """List coders' worktrees, and see, apply or drop a kept one."""
    if context.invoked_subcommand is None:
        home = find_home()
        with closing(Archive(home)) as archive:
            _recover(home, archive)
            found = find_worktrees(home)
            for worktree in found:
                state = "in use" if recovery.is_in_use(worktree.path, home) else "kept"
                brief = "".join(event.brief for event in archive.events(worktree.run, TaskStarted))
                print(visible(f"{worktree.name}  {state}  {one_line(brief, 80)}"))
                print(visible(f"  for {worktree.top / worktree.prefix}\n  at  {worktree.path}"))
                print(visible("".join(f"  {line}\n" for line in _failures(archive, worktree.run))), end="")
        others = sorted(set(folders_in(home)) - {worktree.path for worktree in found})
        for folder in others:
            state = "in use" if recovery.is_in_use(folder, home) else f"kept  {recovery.why_unusable(folder)}."
            print(visible(f"{folder.name}  {state}\n  at  {folder}"))
        print(
            "ivralo worktrees diff NAME shows one, apply NAME [PATH...] merges it, and drop NAME removes it."
            if found or others
            else "No worktrees."
        )


@command.command("apply")
@click.argument("name")
@click.argument("paths", metavar="[PATH...]", nargs=-1)
def apply(name: str, paths: tuple[str, ...]) -> int:
    """Merge a kept worktree's change, or only these files, into its workspace. Exits with 1 on a conflict."""
    home, saved = find_home(), list[str]()
    with closing(Archive(home)) as archive:
        _recover(home, archive)
        confirm = _confirm if sys.stdin.isatty() else None
        worktree, landing = trio.run(kept.apply, home, archive, name.strip(), confirm, saved.append, paths)
        failures = _failures(archive, worktree.run)
    lines = [
        *filter(None, [landing.switch]),
        f"Applied {worktree.name} to {worktree.top / worktree.prefix}: {count(len(landing.changes), 'file')} changed",
        *(f"  {change.path}" for change in landing.changes),
        *([f"Conflicts: {', '.join(landing.conflicts)}"] if landing.conflicts else []),
        *failures,
        *landing.remarks,
        *saved,
        f"Worktree kept: {worktree.path}" if landing.remarks else "The worktree is removed.",
    ]
    print(visible("\n".join(lines)))
    return 1 if landing.conflicts else 0


@command.command("diff")
@click.argument("name")
def diff(name: str) -> None:
    """Show a kept worktree's change. Piped, it is a patch for git apply."""
    with closing(Archive(home := find_home())) as archive:
        _recover(home, archive)
    patch = trio.run(kept.diff, home, name.strip(), not sys.stdout.isatty())
    if sys.stdout.isatty():
        from ivralo.ui.terminal.diffs import print_diff

        print_diff(patch.decode(errors="replace"))
    else:
        sys.stdout.buffer.write(patch)


@command.command("drop")
@click.argument("name")
@click.option("--yes", is_flag=True, help="Also if it holds work that no commit can, such as a nested repository.")
def drop(name: str, yes: bool) -> None:
    """Remove a kept worktree."""
    with closing(Archive(home := find_home())) as archive:
        _recover(home, archive)
        confirm = (lambda _: True) if yes else _confirm if sys.stdin.isatty() else None
        worktree = trio.run(kept.drop, home, archive, name.strip(), confirm, lambda line: print(visible(line)))
    print(
        visible(
            f"Dropped {worktree.name}. Its files remain in a commit until you run: git update-ref -d {worktree.ref}"
        )
    )


def _failures(archive: Archive, run: str) -> list[str]:
    """Of a coder's last checks. One that passed is left out, since it is no longer true of the files."""
    last = {event.verdict.command: event.verdict for event in archive.events(run, Checked)}
    return [line for line, _ in check_lines([verdict for verdict in last.values() if not verdict.passed])]


def _confirm(question: str) -> bool:
    return click.confirm(visible(question), err=True)


def _recover(home: Path, archive: Archive) -> None:
    for text in trio.run(recovery.recover, home, archive, Path()):
        print(visible(text), file=sys.stderr)
