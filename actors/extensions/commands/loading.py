"""Finding the commands, and filling one in. They are the user's, a repository's, shipped, or made of a skill."""

import re
import shlex
from collections.abc import Collection, Iterator, Mapping
from difflib import get_close_matches
from pathlib import Path

from attrs import frozen

from ivralo.actors.extensions.discovery import Complain, Place, Places, loading, markdown_files
from ivralo.actors.extensions.skills import load_skills
from ivralo.runtime.errors import Problem
from ivralo.runtime.front_matter import parse
from ivralo.runtime.text import encodable, one_line

_PLACEHOLDER = re.compile(r"\$ARGUMENTS(?:\[(\d)\])?(?!\w)|\$\{ARGUMENTS\}|\$([1-9])(?!\d|[.,]\d)")
_SHELL = re.compile(r"^ *```!\n(.*?)^ *```|(?<![\w`])!`([^`\n]+)`", re.MULTILINE | re.DOTALL)
_FENCED = re.compile(r"(^ *```.*?(?:^ *```|\Z))", re.MULTILINE | re.DOTALL)
_WORD = re.compile(r"""(?:"([^"]*)"|'([^']*)')(?!\S)|(\S+)""")
_PLAIN = re.compile(r"[\w@%+:,./ -]*")
"""It means the same in a shell, whatever quotes stand around it."""


@frozen
class Command:
    name: str
    """Without the slash."""
    description: str
    hint: str
    """What its arguments are."""
    body: str
    file: Path


def load_commands(places: Places, complain: Complain, taken: Collection[str] = ()) -> dict[str, Command]:
    """By name. One whose name is `taken`, or an earlier one's, gets `user:` or `project:` in front."""
    own = [folder for folder in places.commands if not folder.limited]
    shipped = Place(Path(__file__).parent, Path(__file__).parent)
    folders = [*own, shipped, *(folder for folder in places.commands if folder.limited)]
    found = [(folder, one) for folder in folders for one in _commands_in(folder, complain)]
    for folder in places.skills:
        skills = load_skills([folder], lambda _: None).values()  # Their faults are told with the skills.
        found += [(folder, Command(_name(one.name), one.description, "", one.text, one.file)) for one in skills]
    commands: dict[str, Command] = {}
    for folder, one in found:
        prefixed = () if folder is shipped else (f"{'project' if folder.repository else 'user'}:{one.name}",)
        for name in (one.name, *prefixed):
            if name not in taken and name not in commands:
                commands[name] = Command(name, one.description, one.hint, one.body, one.file)
            if name in commands and _same(commands[name], one):
                break
    return commands


def find_command(commands: Mapping[str, Command], name: str) -> Command | None:
    """`git:commit` also answers to `commit`, if no other does."""
    name = name.casefold()
    ending = [one for one in commands.values() if one.name.endswith(f":{name}")]
    return commands.get(name) or (ending[0] if len(ending) == 1 else None)


def faults_of(places: Places, name: str) -> list[str]:
    """Why the files that would give this command do not load."""
    faults: list[str] = []
    for folder in places.commands:
        for place in folder.walk(markdown_files, lambda _: None, leaves=False):
            if _name(place.path.stem) == name.casefold().rpartition(":")[2]:
                with loading(place, faults.append):
                    _read(place, folder)
    return faults


def nearest_name(name: str, known: Collection[str]) -> str | None:
    """Only one that is really close: `edit` is no slip for `exit`."""
    name = name.casefold()[:60]
    close = [one for one in known if sorted(one) == sorted(name) or (len(name) > 3 and one.startswith(name))]
    return next(iter(close or get_close_matches(name, known, 1, 0.82)), None)


def _same(one: Command, other: Command) -> bool:
    """Installers put the same file in each agent's folder. A skill's text names that folder."""
    return one.body.replace(str(one.file.parent), "") == other.body.replace(str(other.file.parent), "")


def _commands_in(folder: Place, complain: Complain) -> Iterator[Command]:
    for place in folder.walk(markdown_files, complain, leaves=False):
        with loading(place, complain):
            yield _read(place, folder)


def _read(place: Place, folder: Place) -> Command:
    document = parse(place.read())
    about = document.prose("description") or document.body.partition("\n")[0].lstrip("# ")
    if not (body := document.body or about):
        raise Problem("it is empty from line 1. Write the prompt in it")
    name = _name(":".join(place.path.relative_to(folder.path).with_suffix("").parts))
    return Command(name, one_line(about, 300), one_line(document.prose("argumenthint"), 60), body, place.path)


def _name(text: str) -> str:
    return re.sub(r"[^\w:.+#-]+", "-", encodable(text).casefold())


@frozen
class ShellLine:
    command: str


def fill(body: str, arguments: str) -> Iterator[str | ShellLine]:
    """Its text, and the commands whose output belongs between the pieces.

    The user's words go into that text, and never become a part of its syntax.
    """
    words, done = ["".join(groups) for groups in _WORD.findall(arguments)], 0
    for line in _SHELL.finditer(body):
        yield _prose(body[done : line.start()], arguments, words)
        yield ShellLine(_command(line[1] or line[2] or "", arguments, words))
        done = line.end()
    yield _prose(body[done:], arguments, words)
    if arguments and not _PLACEHOLDER.search(body):
        yield f"\n\nArguments: {arguments}"


def _prose(text: str, arguments: str, words: list[str]) -> str:
    # In an example of code, a `$2` with no word for it is the shell's own.
    parts = enumerate(_FENCED.split(text))
    return "".join(_filled(part, arguments, words, keep=bool(index % 2)) for index, part in parts)


def _command(text: str, arguments: str, words: list[str]) -> str:
    if not _PLACEHOLDER.search(text) or _PLAIN.fullmatch(arguments):
        return _filled(text, arguments, words, keep=True).strip()
    numbered = _PLACEHOLDER.sub(lambda found: f"${{{int(found[1]) + 1}}}" if found[1] else found[0], text)
    numbered = re.sub(r"'[^']*'", lambda quoted: quoted[0].replace("$ARGUMENTS", "'\"$ARGUMENTS\"'"), numbered)
    return f"set -- {shlex.join(words)}; ARGUMENTS={shlex.quote(arguments)}; {numbered.strip()}"


def _filled(text: str, arguments: str, words: list[str], keep: bool) -> str:
    def value(found: re.Match[str]) -> str:
        if not (found[1] or found[2]):
            return arguments
        index = int(found[1]) if found[1] else int(found[2]) - 1
        return words[index] if index < len(words) else found[0] * (keep and not found[1])

    return _PLACEHOLDER.sub(value, text)
