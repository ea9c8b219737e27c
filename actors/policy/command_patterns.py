"""Command patterns, such as `uv run pytest *`. Everything here is pure.

Only a small part of the shell's language is understood: words, quotes, separators, and redirections that write no file.
Anything else matches nothing.
"""

import re
import shlex
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from functools import partial
from pathlib import PurePosixPath

from attrs import frozen

from ivralo.actors.policy.usages import ANY, Usage, usage_of

_LONGEST = 20_000
# Atomic groups, since Python before 3.11.5 mismatches a possessive one, and would accept an unclosed quote.
_QUOTED = r"""'[^']*'|"(?>(?:[^"\\$`]|\\[^\n])*)"|\\[^\n]"""
_TOKEN = re.compile(rf"""[ \t]+|(?P<link>&&|\|\||[|;&\n])|(?!#)(?P<word>(?>(?:{_QUOTED}|[^ \t\n|&;()<>$`'"\\])+))""")
# Dash reads `&>` as `&` and `>`, so only the end of a command may follow that.
_HARMLESS_REDIRECTION = re.compile(
    r"(?:[ \t]+|(?<=[A-Za-z.])(?=>))(?:(?:[12]?>&[12]|(?:[12]?>>?|<)[ \t]*/dev/null)(?=[ \t\n;|&]|\Z)"
    r"|&>[ \t]*/dev/null(?=[ \t]*(?:[\n;|]|&&|\Z)))"
)
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f\ud800-\udfff]")
# Even in quotes: bash runs these where a builtin takes its argument for a variable's name, as in `test -v`.
_SUBSTITUTION = re.compile(r"`|\$[({\[]")
_EXPANSION = re.compile(r"[*?\[{]|(?:^|[=:])~")
_ASSIGNMENT = re.compile(r"\w+[+=\[]")
_KEYWORD = re.compile(r"[!{}]|\[\[|\]\]|if|then|el(se|if)|fi|for|while|until|do|done|case|esac|in|select|function|time")

_INTERPRETER = re.compile(
    r"(a|ba|c|da|fi|k|mk|rba|tc|tcl|pw|z)?sh|nu|python|pypy|ipython|node(js)?|tsx|ts-node|ruby|perl|php|lua(jit)?"
    r"|r|rscript|julia|java|osascript"
)
_WRAPPER = re.compile(
    r"npx|pnpx|bunx|uvx|(uv|poetry|pipenv|pdm|hatch|rye|pixi|pipx|conda|mamba|micromamba|coverage|deno) run"
    r"|uv tool run|(npm|pnpm|yarn|bundle|mise|asdf|rbenv|pyenv|direnv) exec|(pnpm|yarn) dlx|(npm|bun|mise) x"
)
_HAS_SUBCOMMANDS = re.compile(
    r"git|gh|npm|pnpm|yarn|bun|deno|uv|uv (tool|pip)|pip|poetry|pipenv|pdm|hatch|rye|pixi|pipx|conda|mamba|micromamba"
    r"|cargo|go|bundle|docker|podman|kubectl|helm|terraform|aws|gcloud|az|systemctl|apt|apt-get|brew|mise|nix|coverage"
    r"|(npm|pnpm|yarn|bun) run|(docker|podman) (compose|container)|gh (?!api$)\S+"
)
# No `a` is offered for these. They run their arguments, change what later commands mean, or destroy their operands.
_NEVER = re.compile(
    r"env|sudo|doas|su|runuser|pkexec|xargs|parallel|nohup|nice|ionice|chrt|taskset|timeout|time|watch|setsid|stdbuf"
    r"|flock|chroot|unshare|nsenter|setpriv|bwrap|busybox|script|expect|[sl]trace|gdb|valgrind|xvfb-run|systemd-run"
    r"|ssh|tmux|screen|find|fd|[gmn]?awk|g?sed|vim?|nvim|ex|emacs|sqlite|psql|mysql|nix-shell|rm|dd|timeit|pdb|runpy"
    r"|cprofile|profile|trace|code|\.|source|eval|exec|command|builtin|coproc|trap|alias|export|declare|typeset|local"
    r"|readonly|let|set|shopt|unset|read|readarray|mapfile|printf|test|hash|enable|fc|bind|compgen|getopts|wait|jobs"
    r"|git (config|submodule|bisect|rebase)|deno (eval|repl)|(yarn|pnpm) node|nix (run|shell|develop)"
    r"|(docker|podman|kubectl)( compose| container)? (run|exec)"
)
_SUBCOMMAND = re.compile(r"[A-Za-z][\w:-]*")


@frozen
class Word:
    text: str
    written: str
    literal: bool
    """Whether the program is sure to get `text` as one argument."""
    assigns: bool


@frozen
class Prefix:
    """What an `a` covers: the words of a command that the user saw, and after them only what `usage` allows."""

    words: tuple[Word, ...]
    usage: Usage | None

    def __str__(self) -> str:
        words = (shlex.quote(word.text) if word.literal else word.written for word in self.words)
        return " ".join(words) + (" *" if self.usage else "")

    def covers(self, part: Sequence[Word]) -> bool:
        head, rest = part[: len(self.words)], part[len(self.words) :]
        return (
            len(head) == len(self.words)
            and all(map(_same_word, self.words, head))
            and all(self.usage and _is_usual(self.usage, word) for word in rest)
        )


def parts_of(command: str) -> list[list[Word]] | None:
    """The simple commands that it is made of, or None if it holds anything more."""
    return None if (linked := linked_parts(command)) is None else [part for part, _ in linked]


def linked_parts(command: str) -> list[tuple[list[Word], str]] | None:
    """Each with the separator that follows it."""
    if len(command) > _LONGEST or _CONTROL.search(command):
        return None
    parts: list[tuple[list[Word], str]] = []
    words: list[Word] = []
    at = 0
    while at < len(command):
        if words and not words[-1].assigns and (redirection := _HARMLESS_REDIRECTION.match(command, at)):
            at = redirection.end()
            continue
        if not (token := _TOKEN.match(command, at)):
            return None
        at = token.end()
        if written := token["word"]:
            text = re.sub(_QUOTED, _unquote, written)
            if _SUBSTITUTION.search(text) or (not words and _KEYWORD.fullmatch(written)):
                return None
            assigns = bool(_ASSIGNMENT.match(written)) and (not words or words[-1].assigns)
            expands = _EXPANSION.search(re.sub(_QUOTED, "", written))
            words.append(Word(text, written, not (assigns or expands), assigns))
        elif token["link"] and words:
            parts.append((words, token["link"]))
            words = []
        elif token["link"] not in (None, "\n"):
            return None
    if words:
        return [*parts, (words, "")]
    return parts if parts and parts[-1][1] not in ("&&", "||", "|") else None


def matches(patterns: Sequence[str | Prefix], command: str) -> bool:
    """Whether each part of the command matches one of the patterns."""
    return bool(matching(patterns, command))


def matching(patterns: Sequence[str | Prefix], command: str) -> list[str | Prefix]:
    """The first pattern that each part of the command matches. Empty if some part matches none."""
    tests: dict[str | Prefix, Callable[[list[Word]], bool]] = {}
    for pattern in patterns:
        if isinstance(pattern, Prefix):
            tests[pattern] = pattern.covers
        elif (written := parts_of(pattern)) and len(written) == 1:
            tests[pattern] = partial(_fits, written[0])
    found = [next((pattern for pattern, test in tests.items() if test(part)), None) for part in parts_of(command) or ()]
    return list(dict.fromkeys(filter(None, found))) if all(found) else []


def is_pattern(pattern: str) -> bool:
    """False for one that could never match."""
    return len(parts_of(pattern) or ()) == 1


def prefix_patterns(command: str) -> list[Prefix]:
    """What an `a` on this command would cover. Empty if none is offered."""
    prefixes = []
    for part in parts_of(command) or ():
        if (prefix := _prefix(part)) is None:
            return []
        prefixes.append(prefix)
    return list({str(prefix): prefix for prefix in prefixes}.values())


def program_words(part: list[Word]) -> list[Word]:
    """The words that say what is run, such as `sh build.sh`. All of them where that cannot be told."""
    return part[: _program([word.text for word in part[:12]])[0] or None]


def _prefix(part: list[Word]) -> Prefix | None:
    length, program = _program([word.text for word in part[:12]])
    if not length or not all(word.literal for word in part[:length]):
        return None
    usage, end = usage_of(program), length
    for index, word in enumerate(part[length:], length):
        # The word after an unknown option may be its value, so that is fixed too.
        is_value = index == end > length and _may_take_value(part[index - 1])
        if not usage or is_value or not _is_usual(usage, word):
            end = index + 1
    if not all(map(_starts_as_written, part[:end])):
        return None
    is_open = end > length and _may_take_value(part[end - 1])
    return Prefix(tuple(part[:end]), None if is_open else usage)


def _may_take_value(word: Word) -> bool:
    return word.text.startswith("-") and not re.match(r"-[\w-]{2,}=", word.text)


def _is_usual(usage: Usage, word: Word) -> bool:
    if usage is ANY:
        return True
    if word.literal:
        return usage.allows(word.text)
    # Whatever the shell makes of it starts the same, so it stays an operand.
    return usage.takes_paths and _starts_as_written(word) and not word.text.startswith("-") and usage.allows(word.text)


def _starts_as_written(word: Word) -> bool:
    """False for `*.py` or `{a,b}`, which the shell could turn into an option."""
    return word.literal or not word.text.startswith(("*", "?", "[", "{"))


def _same_word(wanted: Word, word: Word) -> bool:
    return wanted.text == word.text if wanted.literal and word.literal else wanted.written == word.written


def _unquote(quoted: re.Match[str]) -> str:
    mark, inside = quoted[0][0], quoted[0][1:]
    if mark == "\\":
        return inside
    return inside[:-1] if mark == "'" else re.sub(r'\\([$`"\\])', r"\1", inside[:-1])


def _fits(pattern: list[Word], part: list[Word]) -> bool:
    if pattern[-1].written == "*":
        pattern, part = pattern[:-1], part[: len(pattern) - 1]
    return len(pattern) == len(part) and all(map(_fits_word, pattern, part))


def _fits_word(wanted: Word, word: Word) -> bool:
    if "*" not in re.sub(_QUOTED, "", wanted.written):
        return _same_word(wanted, word)
    if not word.literal or wanted.assigns:
        return False
    # `scripts/*` must not lead out of that folder.
    climbs = wanted.text != "*" and ".." in word.text.split("/")
    return not climbs and fnmatchcase(word.text, re.sub(r"[?\[]", r"[\g<0>]", wanted.text))


def _program(words: list[str]) -> tuple[int, str]:
    """How many words it takes to say what is run, or 0 if none do; and its name, such as `pytest` or `git grep`."""
    if not words or words[0].startswith(("-", "+")):
        return 0, ""
    program = PurePosixPath(words[0]).name.lower()
    program = re.sub(r"(?<=[a-z])[\d.]+t?$|\.exe$", "", program) or words[0]
    if _INTERPRETER.fullmatch(program):
        if words[1:2] == ["-m"] and program.startswith(("python", "pypy")):
            return _past(2, words)
        is_script = len(words) > 1 and re.fullmatch(r"\w[\w./-]*\.\w+|\.?/[\w./-]+\.\w+", words[1])
        return _past(1, words) if is_script else (0, "")
    for length in range(1, len(words) + 1):
        name = " ".join([program, *words[1:length]])
        if _NEVER.fullmatch(name):
            break
        if _WRAPPER.fullmatch(name):
            return _past(length, words)
        goes_on = length < len(words) and _SUBCOMMAND.fullmatch(words[length])
        if _HAS_SUBCOMMANDS.fullmatch(name):
            if not goes_on:
                break
        elif length > 1 or not goes_on or (usage_of(name) and not usage_of(f"{name} {words[length]}")):
            return length, name
    return 0, ""


def _past(wrapper: int, words: list[str]) -> tuple[int, str]:
    inner, name = _program(words[wrapper:])
    return inner and wrapper + inner, name
