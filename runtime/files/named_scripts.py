"""The scripts that a command line names, read as a shell would read it. It blocks, so use a thread."""

import functools
import os
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_DATA = re.compile(r"\.(log|txt|jsonl?|md|csv|toml|ya?ml|lock|pyc|pid|db)$|^\.", re.IGNORECASE)
_PROJECT = re.compile(r"\$\{?CLAUDE_PROJECT_DIR(:-[^}]*)?\}?")
_LEXERS_OF_DATA = (".special", ".configs", ".data", ".html", ".markup", ".textfmts")
_MOST_BESIDE = 500


def named_scripts(command: str, folder: Path, only_leading: bool = False) -> list[Path]:
    """The files that the command names, links unresolved. Files of data, and those that it writes, are left out.

    A leading one is the first or second word of its command, as a program or an interpreter's script is.
    """
    reader = shlex.shlex(_PROJECT.sub("\0", command), posix=True, punctuation_chars=True)
    reader.whitespace_split, start, before, found = True, folder, "", []
    with suppress(ValueError):
        number = 0
        for word in reader:
            number = 0 if not word.strip(";&|()") else number + (not re.match(r"\w+=", word))
            place = Path(
                os.path.normpath(folder / os.path.expanduser(os.path.expandvars(word).replace("\0", str(start))))
            )
            if before == "cd":
                folder = place
            elif ">" not in before and before not in ("tee", "-a", "touch") and _is_script(place):
                found += [place] * (number <= 2 or not only_leading)
            before = word
    return found


def helpers_of(script: Path) -> Iterator[Path]:
    """The scripts beside one in `.claude`. It may load any of them, even one named like a library."""
    if ".claude" in script.parts and script.parent.name != ".claude":
        yield from (
            place
            for _, place in zip(range(_MOST_BESIDE), script.parent.rglob("*.*"), strict=False)
            if _is_script(place)
        )
    elif ".claude" in script.parts:
        yield from filter(_is_script, script.parent.glob("*.*"))


@functools.lru_cache(4096)
def is_in_a_language(name: str) -> bool:
    """Whether a file of this name holds a program, rather than data or settings."""
    from pygments.lexers import find_lexer_class_for_filename

    lexer = find_lexer_class_for_filename(name)
    return bool(lexer and not lexer.__module__.endswith(_LEXERS_OF_DATA))


def is_data(name: str) -> bool:
    return bool(_DATA.search(name))


def _is_script(place: Path) -> bool:
    return not is_data(place.name) and os.path.isfile(place)
