"""Command patterns, such as `uv run pytest *`. Everything here is pure.

Only a small part of the shell's language is understood: words, quotes and separators. Anything else matches nothing.
"""

import re
import shlex
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

from attrs import frozen

_LONGEST = 20_000
# Atomic groups, since Python before 3.11.5 mismatches a possessive one, and would accept an unclosed quote.
_QUOTED = r"""'[^']*'|"(?>(?:[^"\\$`]|\\[^\n])*)"|\\[^\n]"""
_TOKEN = re.compile(rf"""[ \t]+|(?P<link>&&|\|\||[|;&\n])|(?!#)(?P<word>(?>(?:{_QUOTED}|[^ \t\n|&;()<>$`'"\\])+))""")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f\ud800-\udfff]")
# Even in quotes: bash runs these where a builtin takes its argument for a variable's name, as in `test -v`.
_SUBSTITUTION = re.compile(r"`|\$[({\[]")
_EXPANSION = re.compile(r"[*?\[{]|(?:^|[=:])~")
_ASSIGNMENT = re.compile(r"\w+[+=\[]")
_KEYWORD = re.compile(r"[!{}]|\[\[|\]\]|if|then|el(se|if)|fi|for|while|until|do|done|case|esac|in|select|function|time")

_PLAIN = re.compile(r"cat|diff|echo|[ef]?grep|head|ls|mkdir|mypy|pwd|pytest|rg|sleep|tail|touch|tree|true|wc|which")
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
# These run their arguments, change what later commands mean, or destroy whatever they are given.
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


def parts_of(command: str) -> list[list[Word]] | None:
    """The simple commands that it is made of, or None if it holds anything more."""
    if len(command) > _LONGEST or _CONTROL.search(command):
        return None
    parts: list[list[Word]] = [[]]
    at, link = 0, ""
    while at < len(command):
        if not (token := _TOKEN.match(command, at)):
            return None
        at = token.end()
        if written := token["word"]:
            text = re.sub(_QUOTED, _unquote, written)
            if _SUBSTITUTION.search(text) or (not parts[-1] and _KEYWORD.fullmatch(written)):
                return None
            assigns = bool(_ASSIGNMENT.match(written)) and (not parts[-1] or parts[-1][-1].assigns)
            expands = _EXPANSION.search(re.sub(_QUOTED, "", written))
            parts[-1].append(Word(text, written, not (assigns or expands), assigns))
        elif token["link"] and parts[-1]:
            link = token["link"]
            parts.append([])
        elif token["link"] not in (None, "\n"):
            return None
    if not parts[-1] and link in ("", "&&", "||", "|"):
        return None
    return [part for part in parts if part]


def matches(patterns: Sequence[str], command: str) -> bool:
    """Whether each part of the command matches one of the patterns."""
    usable = [parts[0] for parts in map(parts_of, patterns) if parts and len(parts) == 1]
    parts = parts_of(command)
    return parts is not None and all(any(_fits(pattern, part) for pattern in usable) for part in parts)


def is_pattern(pattern: str) -> bool:
    """False for one that could never match."""
    return len(parts_of(pattern) or ()) == 1


def prefix_patterns(command: str) -> list[str]:
    """Patterns that cover this command and others like it. Empty if one would come to allowing any command."""
    patterns = []
    for part in parts_of(command) or ():
        words = [word.text for word in part]
        if words[0] in ("cd", "pushd"):
            length, rest = len(words), ""
        else:
            length, rest = _prefix_length(words[:12]), " *"
        if not length or not all(word.literal for word in part[:length]):
            return []
        patterns.append(shlex.join(words[:length]) + rest)
    return list(dict.fromkeys(patterns)) if matches(patterns, command) else []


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
        return wanted.text == word.text if wanted.literal and word.literal else wanted.written == word.written
    if not word.literal or wanted.assigns:
        return False
    # `scripts/*` must not lead out of that folder.
    climbs = wanted.text != "*" and ".." in word.text.split("/")
    return not climbs and fnmatchcase(word.text, re.sub(r"[?\[]", r"[\g<0>]", wanted.text))


def _prefix_length(words: list[str]) -> int:
    """How many words it takes to say what is run; 0 if no prefix does."""
    if not words or words[0].startswith(("-", "+")):
        return 0
    program = PurePosixPath(words[0]).name.lower()
    program = re.sub(r"(?<=[a-z])[\d.]+t?$|\.exe$", "", program) or words[0]
    if _INTERPRETER.fullmatch(program):
        if words[1:2] == ["-m"] and program.startswith(("python", "pypy")):
            return _past(2, words)
        is_script = len(words) > 1 and re.fullmatch(r"\w[\w./-]*\.\w+|\.?/[\w./-]+\.\w+", words[1])
        return 2 if is_script else 0
    for length in range(1, len(words) + 1):
        name = " ".join([program, *words[1:length]])
        if _NEVER.fullmatch(name):
            return 0
        if _WRAPPER.fullmatch(name):
            return _past(length, words)
        goes_on = length < len(words) and _SUBCOMMAND.fullmatch(words[length])
        if _HAS_SUBCOMMANDS.fullmatch(name):
            if not goes_on:
                return 0
        elif length > 1 or not goes_on or _PLAIN.fullmatch(name):
            return length
    return 0


def _past(wrapper: int, words: list[str]) -> int:
    inner = _prefix_length(words[wrapper:])
    return inner and wrapper + inner
