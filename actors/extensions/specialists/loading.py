"""Reading specialists: the built-in ones, the user's and a repository's."""

import functools
import re
from pathlib import Path

from attrs import evolve

from ivralo.actors.extensions.discovery import Complain, Place, loading, markdown_files
from ivralo.actors.extensions.specialists.restrictions import only_reads, tool_lists
from ivralo.actors.extensions.specialists.tool_names import LONGEST_NAME, allowed, denied
from ivralo.actors.policy.grants import MAIN, READS, Grants
from ivralo.actors.settings import parse_effort
from ivralo.actors.specialist import Specialist
from ivralo.runtime.errors import Problem
from ivralo.runtime.front_matter import parse, plain
from ivralo.runtime.models.messages import Effort
from ivralo.runtime.text import one_line

CALL_LIMIT = 40
LONGEST_PURPOSE = 300
_OTHER_EFFORTS = {"none": "low", "minimal": "low", "xhigh": "high", "max": "high", "inherit": "", "auto": ""}
"""Levels that other agents have."""


@functools.cache
def built_in_specialists() -> dict[str, Specialist]:
    paths = sorted(Path(__file__).parent.glob("*.md"))
    specialists = (read_specialist(path.read_text("utf-8"), path.stem, frozenset()) for path in paths)
    return {specialist.id: specialist for specialist in specialists}


def load_specialists(folders: list[Place], servers: Grants, complain: Complain) -> dict[str, Specialist]:
    """The user's own may replace a built-in one. Otherwise the first to take a name keeps it."""
    specialists = dict(built_in_specialists())
    built_in = {plain(one): one for one in specialists}
    owners = {"main": "the main agent", "mainagent": "the main agent"}
    seen: set[Path] = set()
    for place in (file for folder in folders for file in folder.walk(markdown_files, complain, leaves=False)):
        for name in built_in if place.limited else ():
            owners.setdefault(name, "a built-in specialist")
        stem = place.path.stem.removesuffix(".agent")
        # A file that fails keeps its name from others, which may hold more than it would have.
        names = set() if place.limited else {plain(stem)}
        with loading(place, complain):
            if (real := place.real()) in seen:
                continue
            seen.add(real)
            specialist = _placed(read_specialist(place.read(), stem, servers), place, servers)
            names = {plain(specialist.id), plain(specialist.name)}
            if owner := next((owners[name] for name in sorted(names) if name in owners), None):
                names.clear()
                raise Problem(f"the name {specialist.id!r} is taken by {owner}: choose another")
            specialists[specialist.id] = specialist
        for name in names:
            owners.setdefault(name, str(place.path))
            if name in built_in and specialists.get(built_in[name]) is built_in_specialists()[built_in[name]]:
                del specialists[built_in[name]]
    return specialists


def read_specialist(text: str, stem: str, servers: Grants) -> Specialist:
    # Its `tools` are a server's, and no server is started for a specialist.
    document = parse(text).without("mcpservers")
    if not document.entries:
        raise Problem("it has no front matter: start it with a line of ---, then name, description and tools")
    id = _name(document.word("name") or stem, stem)
    title = _name(
        document.word("title") or re.sub(r"(?:^|[-_ ])(.)", lambda start: f" {start[1].upper()}", id).strip(), id
    )
    wished, refused = tool_lists(document)
    given, taken = allowed(wished, servers, refused), denied(refused, servers)
    partial = set(given.tools.values()) - given.grants
    grants = frozenset((given.grants | partial) - taken.grants)
    if only_reads(document):
        grants &= READS
    document.check_restriction("call_limit", str.isdigit)
    job = allowed(document.names("job") or (), servers)
    if job.unknown:
        raise Problem(f"job names {job.unknown[0]!r:.60}, which is no grant here: use some of its own grants")
    return Specialist(
        id,
        title,
        one_line(document.prose("description") or document.body, LONGEST_PURPOSE),
        grants,
        frozenset(job.grants) or grants,
        _call_limit(document.word("calllimit")),
        document.body or f"You are the {title}.",
        document.word("model") or None,
        denied_tools=frozenset(taken.tools),
        partial_grants=frozenset(partial),
        named_tools=frozenset(given.tools),
        left_out=tuple(given.unknown),
        effort=_effort(document.word("effort")),
    )


def _placed(specialist: Specialist, place: Place, servers: Grants) -> Specialist:
    beyond = specialist.grants - MAIN - servers if place.limited else frozenset()
    return evolve(
        specialist,
        grants=specialist.grants - beyond,
        left_out=(*specialist.left_out, *sorted(beyond)),
        source=str(place.path),
        from_repository=place.limited,
    )


def _name(wished: str, otherwise: str) -> str:
    # It heads dialogs and reports, so it must not be able to pass for a part of them.
    for name in (" ".join(re.sub(r"[^\w .&+/()'#-]", " ", one).split()) for one in (wished, otherwise)):
        if plain(name) and len(name) <= LONGEST_NAME:
            return name
    raise Problem(f"{wished!r:.70} cannot be a name: use up to {LONGEST_NAME} letters, digits, spaces and hyphens")


def _call_limit(word: str) -> int:
    if word and not re.fullmatch(r"[1-9][0-9]{0,5}", word):
        raise Problem(f"call_limit must be a whole number from 1 up, not {word!r:.40}")
    return int(word or CALL_LIMIT)


def _effort(word: str) -> Effort | None:
    word = _OTHER_EFFORTS.get(word.lower(), word)
    return parse_effort(word) if word else None
