"""The parts of a command line that need no pattern of their own: trimming a pipe's output, and `cd` in the checkout."""

import os
import re
from itertools import pairwise
from pathlib import Path

from ivralo.actors.policy.command_patterns import Word, linked_parts, program_words
from ivralo.runtime.git.checkout import Checkout, names_git

_TRIMS = re.compile(r"(head|tail)(\0-\d+|\0-[nc]\0?[+-]?\d+|\0--(lines|bytes)=[+-]?\d+)?|wc(\0-[lwcm]+)*")


def essentials(command: str, checkout: Checkout) -> str:
    """What is left for patterns to match. Anything that is in doubt stays in it."""
    kept: list[str] = []
    folder, links = checkout.root, list[str]()
    parts = linked_parts(command) or []
    is_one_chain = _is_one_chain(parts)
    for words, link in parts:
        # After `a || cd b` or `a && cd b; c`, nobody knows where the rest runs.
        is_sure = is_one_chain or (not kept and "&" not in (link for _, link in parts))
        if is_sure and link in ("&&", ";", "\n") and (entered := _entered(words, folder, checkout)):
            folder = entered
        elif not (links[-1:] == ["|"] and _is_trim(words)):
            # There, a pattern's `./build.sh` would be another program.
            if folder != checkout.root and _starts_script(words, folder):
                return command
            kept.append(" ".join(word.written for word in words))
        links.append(link)
    return "; ".join(kept) or command


def _starts_script(words: list[Word], folder: Path) -> bool:
    first, *rest = (word.text for word in program_words(words))
    relative = (name for name in rest if not name.startswith("/"))
    return ("/" in first and not first.startswith("/")) or any(os.path.isfile(folder / name) for name in relative)


def _is_one_chain(parts: list[tuple[list[Word], str]]) -> bool:
    """Whether each part runs only if all before it have, and no `cd` is in a pipe."""
    piped = (link == "|" and words[0].text == "cd" for (_, link), (words, _) in pairwise(parts))
    return all(link in ("&&", "|", "") for _, link in parts) and not any(piped)


def _is_trim(words: list[Word]) -> bool:
    return all(word.literal for word in words) and bool(_TRIMS.fullmatch("\0".join(word.text for word in words)))


def _entered(words: list[Word], folder: Path, checkout: Checkout) -> Path | None:
    if len(words) != 2 or words[0].written != "cd" or not words[1].literal or (name := words[1].text)[:1] in ("", "-"):
        return None
    if os.environ.get("CDPATH") and not re.match(r"\.{0,2}(/|\Z)", name):
        return None
    place = checkout.resolve(str(folder / name))
    # A shell takes `link/..` for the folder that holds the link, and the system for the one above its target.
    if place != checkout.resolve(os.path.normpath(folder / name)) or not checkout.holds(place):
        return None
    between = [one for one in (place, *place.parents) if one != checkout.root and checkout.holds(one)]
    if not (os.path.isdir(place) and os.path.isdir(folder / name) and os.access(place, os.X_OK)) or any(
        map(_is_repository, between)
    ):
        return None
    return None if names_git(place.relative_to(checkout.root)) else Path(os.path.normpath(folder / name))


def _is_repository(folder: Path) -> bool:
    """Git would obey its settings."""
    is_bare = os.path.lexists(folder / "HEAD") and any(
        os.path.lexists(folder / one) for one in ("objects", "commondir")
    )
    return is_bare or os.path.lexists(folder / ".git")
