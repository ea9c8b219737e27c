"""The programs that a command line starts, as far as its words tell, and what its git commands would commit."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from attrs import frozen

from ivralo.actors.policy.command_patterns import parts_of
from ivralo.runtime.git.checkout import Checkout
from ivralo.runtime.git.commits import with_markers
from ivralo.runtime.git.git import Git, GitError
from ivralo.runtime.programs import repository_top

_ASSIGNMENT = re.compile(r"\w+=")
_GIT_VALUE_OPTIONS = ("-C", "-c", "--git-dir", "--work-tree", "--namespace")
_WRAPPERS = re.compile(
    r"timeout|env|nice|ionice|nohup|time|command|exec|sudo|doas|xargs|stdbuf|setsid|flock|eval|(ba|da|z|k)?sh"
    r"|if|then|elif|else|while|until|do|[!{]"
)
_START_NOTHING = re.compile(r"git|gh|echo|printf|[ef]?grep|rg|cat|ls|head|tail|wc|which|type|man|cd")
_ONLY_STAGED = re.compile(r"-[qsn]+|--(amend|no-edit|quiet|signoff|no-verify|message=.*)|-[qsn]*m.*", re.DOTALL)


@frozen
class GitCommand:
    folder: Path
    subcommand: str
    arguments: list[str]


def commands_in(command: str, folder: Path) -> Iterator[tuple[Path, list[str]]]:
    """The words of each simple command, with the folder that it runs in."""
    for words in _simple_commands(command):
        if words[0] in ("cd", "pushd") and words[1:]:
            folder = Path(os.path.realpath(folder / os.path.expanduser(words[-1])))
        else:
            yield folder, words


def git_commands_in(command: str, start: Path) -> Iterator[GitCommand]:
    for folder, (name, *arguments) in commands_in(command, start):
        if os.path.basename(name) != "git":
            continue
        while arguments and arguments[0].startswith("-"):
            option, *arguments = arguments
            if option in _GIT_VALUE_OPTIONS and arguments:
                value, *arguments = arguments
                folder = Path(os.path.realpath(folder / value)) if option == "-C" else folder
        if arguments:
            yield GitCommand(folder, arguments[0], arguments[1:])


async def conflicted_in(command: str, checkout: Checkout) -> list[str]:
    """The files with conflict markers that the command may commit."""
    found, added = set[str](), False
    for one in git_commands_in(command, checkout.root):
        added = added or one.subcommand in ("add", "stage")
        if (one.subcommand == "commit" or "--continue" in one.arguments) and (top := repository_top(one.folder)):
            git = Git(top, origin=checkout.workspace, reading=True, filters=False)
            with suppress(GitError):  # Then it cannot commit either.
                found.update(await _conflicted(git, one.arguments, added))
    return sorted(found)


async def _conflicted(git: Git, arguments: list[str], added: bool) -> tuple[str, ...]:
    staged = (await git.run("diff", "--cached", "--name-only", "--no-relative", "-z")).names
    found = await with_markers(git, staged, staged=True)
    pairs = zip(["", *arguments], arguments, strict=False)
    if added or not all(_ONLY_STAGED.fullmatch(word) for before, word in pairs if not re.fullmatch("-[qsn]*m", before)):
        changed = (await git.run("ls-files", "-z", "-m", *("-o", "--exclude-standard") * added)).names
        found += await with_markers(git, changed, staged=False)
    return found


def _simple_commands(command: str, depth: int = 4) -> Iterator[list[str]]:
    """The words of each, from its program on, and then those of the commands that it may start, as `timeout` does.

    Where the shell's language is too rich for patterns, it is a guess.
    """
    if (parts := parts_of(command)) is not None:
        commands = [[word.text for word in part] for part in parts]
    else:
        commands = [re.findall(r"[^\s'\"\\]+", part) for part in re.split(r"[;&|()`\n]", command.replace("\\\n", " "))]
    for words in commands:
        while words and _ASSIGNMENT.match(words[0]):
            del words[0]
        if not words:
            continue
        yield words
        if _START_NOTHING.fullmatch(program := os.path.basename(words[0])):
            continue
        for at, word in enumerate(words[1:], 1):
            if os.path.basename(word) == "git":
                yield words[at:]
                break
            if depth and " " in word and re.fullmatch(r"-\w*[cS]|eval|watch", words[at - 1]):
                yield from _simple_commands(word, depth - 1)
            elif _WRAPPERS.fullmatch(program):
                yield words[at : at + 2]
