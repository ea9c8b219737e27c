"""A folder's own AGENTS.md, which an agent gets when it first touches a file below it."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import PurePath

from ivralo.actors.agent.agent import Agent
from ivralo.actors.events import Attachment, Notice
from ivralo.actors.extensions.discovery import instructions_in, repository_levels
from ivralo.actors.extensions.instructions import read_instructions
from ivralo.runtime.errors import Problem
from ivralo.runtime.text import clip, encodable

_INSTALLED = frozenset({"node_modules", "site-packages", ".git"})


def give_instructions(agent: Agent, paths: Sequence[str]) -> None:
    """They come from the workspace, never from a worktree: a coder does not instruct its reviewer."""
    for path in paths:
        with suppress(Problem):
            if agent.checkout.holds(place := agent.checkout.resolve(path)):
                for folder in reversed(PurePath(agent.checkout.name(place)).parents[:-1]):
                    if folder.name in _INSTALLED:
                        break
                    if (name := encodable(str(folder))) not in agent.record.instructed:
                        agent.record.instructed.add(name)
                        _give(agent, folder, name)


def _give(agent: Agent, folder: PurePath, name: str) -> None:
    world = agent.world
    for choices in instructions_in(repository_levels(world.checkout.root, world.home)[0] / str(folder)):
        seen = set(world.library.instruction_files)
        if found := read_instructions(choices, lambda text: world.emit(Notice(agent.run, text)), seen):
            file = encodable(world.checkout.name(found.place.path))
            heading = f"The repository's instructions for files below {name}/, from {file}:\n"
            text = heading + clip(found.text, 2 * agent.max_chars, f"read {file}")
            agent.post_note(text, [Attachment("instructions", name, len(heading), len(text))])
