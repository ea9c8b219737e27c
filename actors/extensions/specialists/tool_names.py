"""What the names in a specialist's tool lists mean. No name ever gives more than it says."""

import hashlib
import re
from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase

from attrs import Factory, define

from ivralo.actors.policy.grants import ALL, GIT_WRITES, MAIN, Grants
from ivralo.actors.tools.catalog import built_in_tools
from ivralo.runtime.errors import Problem
from ivralo.runtime.front_matter import plain, resembles

LONGEST_NAME = 64

_SPELLINGS = {
    "code.read": "read grep glob ls view notebookread search codebase search/codebase read/readfile read_file "
    "read_many_files list_files list_dir list_directory search_files search_file_content grep_search git_inspect",
    "code.edit": "edit write multiedit notebookedit notebookeditcell editfiles edit/editfiles replace "
    "edit_file write_file move_file delete_file patch apply_patch",
    "code.run": "bash shell execute runcommands execute/runinterminal run_shell_command run_command run_python",
    "ops.read": "read_log list_processes",
    "web.read": "webfetch websearch web fetch web/fetch web_fetch web_search google_web_search",
    "git.commit": "git_commit",
    "git.push": "git_push",
    "github.read": "github_search github_read",
    "google.read": "mail_search mail_read calendar_list drive_search drive_read",
}
_GRANTS = {name: grant for grant, names in _SPELLINGS.items() for name in names.split()} | {one: one for one in ALL}
_EVERYTHING = ("*", "all", "all tools", "inherit")
_VARIANTS = ("notebookread", "notebookedit", "notebookeditcell", "multiedit")
"""Other agents' extra forms of Read and Edit. Denying one leaves the plain tool, there as here."""
_EXCEPT = re.compile(r"(all tools|all|\*)? ?\(?(?:except|excluding|without|minus|but|not|no)\b:?", re.IGNORECASE)
_OPENING = ("run_instance", "ask_member")
_UNGRANTED = {"task": _OPENING, "agent": _OPENING, "skill": ("load_skill",)}
"""Tools that need no grant, and so can only be denied by name."""
_FOREIGN = (
    "todowrite todoread todo todos bashoutput killshell killbash askuserquestion askuser question enterplanmode "
    "exitplanmode enterworktree exitworktree slashcommand taskcreate taskget tasklist taskupdate taskoutput "
    "taskstop teamcreate teamdelete sendmessage toolsearch mcpsearch listmcpresourcestool readmcpresourcetool "
    "croncreate crondelete cronlist schedulewakeup monitor powershell computer lsp list codesearch "
    "externaldirectory doomloop savememory writetodos workflow artifact pushnotification remotetrigger none "
)
"""Other agents' tools that ivralo lacks, so that denying one takes nothing away."""


def safe_name(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)


def mcp_tool_name(server: str, tool: str, *, distinct: bool = False) -> str:
    """A name that every provider takes."""
    name = safe_name(f"mcp__{server}__{tool}")
    if len(name) <= LONGEST_NAME and not distinct:
        return name
    digest = hashlib.sha256(ascii((server, tool) if distinct else name).encode()).hexdigest()
    return f"{name[: LONGEST_NAME - 9]}_{digest[:8]}"


@define
class Meaning:
    grants: set[str] = Factory(set)
    tools: dict[str, str] = Factory(dict)
    """Single tools, each with its grant if it is a server's."""
    unknown: list[str] = Factory(list)


def split_exceptions(items: list[str]) -> tuple[list[str], list[str]]:
    """What a list wishes for, and what it refuses: `!Bash`, and the rest of `All tools except Edit, Write`."""
    rest: list[str] = []
    for index, item in enumerate(items):
        if found := _EXCEPT.match(item):
            first = item[found.end() :].removesuffix(")" * found[0].count("(")).replace(",", " ")
            items, rest = [*items[:index], found[1] or ""], [first, *items[index + 1 :]]
            break
    negated = [word[1:] for item in items for word in _words(item) if word.startswith("!")]
    return [item for item in items if not item.startswith("!")], negated + rest


def allowed(items: Collection[str], servers: Grants, refused: Iterable[str] = ()) -> Meaning:
    """`servers` are the `mcp.SERVER` grants that exist. A name that is also `refused` gives nothing."""
    struck = {word.casefold() for item in refused for word in _words(item)}
    meaning = Meaning()
    for item in items:
        words = _words(item)
        # `Read Grep` is two names, but `Bash ls *` is a command.
        if len(words) > 1 and not all(word[0].isupper() or _is_name(word) for word in words):
            words = [item]
        for word in (word for word in words if word.casefold() not in struck):
            if not _add(meaning, re.sub(r"\(\*\)$", "", word), servers):
                meaning.unknown.append(word)
    # Beside `*`, a name can only have been meant as an exception.
    if any(word.casefold() in _EVERYTHING for item in items for word in _words(item)[:1]) and meaning.grants >= MAIN:
        for word in meaning.unknown:
            if not (is_tool_name(word.partition("(")[0]) or word.casefold() == "tools"):
                raise Problem(f"{word!r:.60} cannot be read beside all tools: list exceptions in disallowedTools")
    return meaning


def denied(items: Iterable[str], servers: Grants) -> Meaning:
    """Denying a part of a grant, as `Bash(rm *)` does, denies all of it, since no part can be cut out.

    Raises `Problem` for a word that is not understood, since what it was meant to deny would stay.
    """
    meaning = Meaning()
    for word in (word for item in items for word in _words(item)):
        name, _, rest = word.partition("(")
        whole = not rest or (rest.endswith(")") and not re.search(r"\)[^()]*\(", re.sub(r"\([^()]*\)(?=.)", "", rest)))
        if not (whole and _deny(meaning, name, servers)):
            raise Problem(
                f"it denies {word!r:.60}, which is no known tool: check the spelling, and put commas between names"
            )
    if "code.run" in meaning.grants:
        meaning.grants |= GIT_WRITES  # Other agents commit and push through their shell.
    return meaning


def is_tool_name(word: str) -> bool:
    """Whether it names a grant, or a tool of ivralo's or another agent's."""
    folded = word.casefold()
    foreign = word[:1].isalpha() and plain(word) in _FOREIGN.split()
    return folded in _GRANTS or folded in _UNGRANTED or foreign or folded.startswith(("mcp__", "mcp."))


def _deny(meaning: Meaning, name: str, servers: Grants) -> bool:
    folded = name.casefold()
    if folded in _VARIANTS or (name.replace("_", "").isalpha() and plain(name) in _FOREIGN.split()):
        return True
    if folded in _EVERYTHING:
        meaning.grants |= ALL
    if _add(meaning, name, servers):
        return True
    if folded in _UNGRANTED or folded in built_in_tools():
        meaning.tools |= dict.fromkeys(_UNGRANTED.get(folded, (folded,)), "")
        return True
    if not re.fullmatch(r"mcp(__|\.)[\w.*-]+|[\w-]+\*", folded):
        return False
    # A pattern takes every grant that it could reach. OpenCode writes a server's tools as `SERVER_*`.
    start = re.sub(r"^mcp(__|\.)", "", folded).partition("*")[0]
    prefixes = {grant: f"{grant[4:]}__".casefold() for grant in servers if "*" in name}
    reached = {grant for grant, own in prefixes.items() if own.startswith(start) or start.startswith(own)}
    reached |= {grant for tool, grant in _GRANTS.items() if fnmatchcase(tool, folded)}
    meaning.grants |= reached
    # A server that is not declared has nothing to take away, unless it is a declared one mistyped.
    server = plain(start.partition("__")[0])
    absent = not any(resembles(server, plain(grant[4:])) for grant in servers)
    return bool(reached) or (absent and (folded.startswith("mcp") or folded.endswith("_*")))


def _words(item: str) -> list[str]:
    """A restriction stays with its tool, whatever it holds."""
    words, depth = [""], 0
    for mark in re.sub(r" \(", "(", " ".join(item.split())):
        depth += (mark == "(") - (mark == ")")
        if mark == " " and not depth:
            words.append("")
        else:
            words[-1] += mark
    return [word for word in words if word]


def _is_name(word: str) -> bool:
    return word in ALL or word.startswith(("mcp__", "mcp.")) or ("_" in word and word in _GRANTS)


def _add(meaning: Meaning, name: str, servers: Grants) -> bool:
    folded = name.casefold()
    if folded in _EVERYTHING:
        meaning.grants |= MAIN | servers
    elif folded in ("mcp__*", "mcp.*"):
        meaning.grants |= servers
    elif folded in _GRANTS:
        meaning.grants.add(_GRANTS[folded])
    else:
        return any(_add_server(meaning, name, grant) for grant in sorted(servers, key=lambda one: (-len(one), one)))
    return True


def _add_server(meaning: Meaning, name: str, grant: str) -> bool:
    server = grant.removeprefix("mcp.")
    prefix = f"mcp__{server}__"
    if name.casefold() in (grant.casefold(), prefix[:-2].casefold(), f"{prefix}*".casefold()):
        meaning.grants.add(grant)
    elif name.casefold().startswith(prefix.casefold()) and re.fullmatch(
        r"((?!mcp__)[\w.-])+", tool := name[len(prefix) :]
    ):
        meaning.tools[mcp_tool_name(server, tool)] = grant
    else:
        return False
    return True
