"""What becomes of a message before the model reads it: hooks, a command's text, and the files that it names."""

import os
import re
from typing import Literal

from attrs import Factory, define

from ivralo.actors.agent.agent import NOTE, Agent
from ivralo.actors.agent.calls import carry_out
from ivralo.actors.agent.context import context_of
from ivralo.actors.agent.folder_instructions import give_instructions
from ivralo.actors.agent.hooks.moments import objection_to
from ivralo.actors.agent.messages import Wording
from ivralo.actors.agent.prompt import fit_to_model
from ivralo.actors.events import Attachment, Expanded, Notice, Retracted
from ivralo.actors.extensions.commands.loading import (
    Command,
    ShellLine,
    faults_of,
    fill,
    find_command,
    load_commands,
    nearest_name,
)
from ivralo.actors.extensions.discovery import find_places
from ivralo.actors.tools.base import Outcome, Tool
from ivralo.actors.tools.commands import RunCommand
from ivralo.actors.tools.files import ListFiles, ReadFile
from ivralo.runtime.errors import Problem
from ivralo.runtime.files.mentions import marked_in_prose, mentions_in
from ivralo.runtime.files.text import in_thread
from ivralo.runtime.models.images import is_image_file
from ivralo.runtime.models.messages import Image
from ivralo.runtime.text import encodable, one_line
from ivralo.runtime.tracebacks import explain

MOST_FILES = 20
MOST_SHELL_LINES = 50


@define
class Draft:
    """A message that is being put together for an agent."""

    agent: Agent
    text: str = ""
    attachments: list[Attachment] = Factory(list)
    images: list[Image] = Factory(list)

    def attach(self, kind: Literal["file", "command", "remark"], name: str, heading: str, content: str) -> None:
        self.text += heading + content
        self.attachments.append(Attachment(kind, name, len(self.text) - len(content), len(self.text)))

    async def attach_files(self, paths: dict[str, bool]) -> list[str]:
        """Each path with whether the user chose it, and so needs no gate. Gives a line for each that failed."""
        agent, usual, failures = self.agent, self.agent.max_chars, []
        agent.max_chars = max(500, min(usual, usual * 3 // 2 // max(1, len(paths))))
        try:
            for path, chosen in paths.items():
                try:
                    tool = ListFiles(path=path) if agent.checkout.resolve(path).is_dir() else ReadFile(path=path)
                    outcome = await (_unasked if chosen else carry_out)(agent, tool)
                    self.attach("file", path, f"\n\n--- {path} ---\n", outcome.text)
                    self.images += outcome.images
                except (Problem, OSError, ValueError) as error:
                    failures.append(f"Could not read {path}: {explain(error)}".replace("\n", " "))
                    self.text += f"\n\n{NOTE}{failures[-1]}"
        finally:
            agent.max_chars = usual
        return failures


async def admit_message(main: Agent, message: str, wording: Wording) -> str:
    """For one that it has just heard. Gives the reason if a hook blocks it, and it has then left the history."""
    try:
        if objection := await objection_to(main, message):
            main.emit(Retracted(main.run, message))
            return objection
        if wording.typed.startswith("/") or "@" in wording.typed or (wording.drafted and "@" in message):
            await _expand(main, message, wording)
    except BaseException:
        main.emit(Retracted(main.run, message))  # A later turn would send it unjudged.
        raise
    return ""


async def _expand(main: Agent, message: str, wording: Wording) -> None:
    draft, folder, typed = Draft(main, message), main.checkout.root, wording.typed
    main.call_taint = main.record.taint
    await fit_to_model(main)
    # In a script, the words may be a stranger's. Images that the user named have come with the message.
    named = () if wording.drafted else mentions_in(typed, folder)
    paths = {one.name: main.world.attended for one in named if one.marked and not is_image_file(one.place)}
    written = message * wording.drafted
    if found := await _command_in(main, typed):
        draft.text = ""
        written = await _fill(draft, *found)
        draft.text += message[len(typed) :]
    paths |= {name: paths.get(name, False) for name, _ in marked_in_prose(written, folder)}
    failures = await draft.attach_files(dict(list(paths.items())[:MOST_FILES]))
    failures += [f"Only the first {MOST_FILES} files were attached."] * (len(paths) > MOST_FILES)
    for failure in failures:
        main.world.emit(Notice(main.run, failure))
    if draft.text != message:
        main.emit(Expanded(main.run, message, encodable(draft.text), tuple(draft.attachments), tuple(draft.images)))


async def _command_in(main: Agent, typed: str) -> tuple[Command, str] | None:
    if not (parts := re.fullmatch(r"/([^\s/]+)(?:\s+(.*))?", typed.strip(), re.DOTALL)):
        return None
    places = find_places(main.world.checkout.root, main.world.home)
    known = await in_thread(load_commands, places, lambda _: None, main.world.own_commands)
    if command := find_command(known, parts[1]):
        return command, parts[2] or ""
    if faults := await in_thread(faults_of, places, parts[1]):
        raise Problem(faults[0])
    if (meant := nearest_name(parts[1], known)) and not os.path.exists(f"/{parts[1]}"):
        raise Problem(f"no command is called /{parts[1]:.40}. Did you mean /{meant}?")
    return None


async def _fill(draft: Draft, command: Command, arguments: str) -> str:
    """Gives its text, less what its shell lines printed."""
    parts = list(fill(command.body, arguments))
    if sum(isinstance(part, ShellLine) for part in parts) > MOST_SHELL_LINES:
        raise Problem(f"{command.file} has over {MOST_SHELL_LINES} shell lines: put them in a script")
    for part in parts:
        if isinstance(part, str):
            draft.text += part
            continue
        try:
            outcome = await carry_out(draft.agent, RunCommand(part.command))
            draft.attach("command", part.command, f"\n$ {part.command}\n", outcome.text)
        except Problem as problem:
            told = f"`{one_line(part.command)}` of /{command.name} was not run: {problem}"
            draft.agent.world.emit(Notice(draft.agent.run, told))
            draft.text += f"[{told}]"
    return " ".join(part for part in parts if isinstance(part, str))


async def _unasked(agent: Agent, tool: Tool) -> Outcome:
    outcome = await (await tool.prepare(context_of(agent))).run()
    assert isinstance(outcome, Outcome)
    give_instructions(agent, outcome.files)
    return outcome
