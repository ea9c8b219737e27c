"""A change as hunks, any of which can be applied without the others."""

import hashlib
import math
import os
import re
import stat
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path, PurePath

from attrs import Factory, define, field, frozen

from ivralo.runtime.copying import copy_to
from ivralo.runtime.errors import Problem
from ivralo.runtime.files.tests import altered_tests
from ivralo.runtime.files.tree import state_of
from ivralo.runtime.git.rewriting import Change, is_reachable
from ivralo.runtime.objects.snapshots import Snapshots, digest_in, version_of
from ivralo.runtime.opening import open_file
from ivralo.runtime.proof.sides import Side, Sides, code_of, examples_in_comments, is_code, is_prose

LARGEST_TEXT = 2 << 20
"""A larger file is one hunk."""
_LINE = r"[^\n]*\n|[^\n]+"


@frozen
class Version:
    """A file or a link, in a place where nothing changes it."""

    place: Path = field(eq=False)
    id: str

    @classmethod
    def at(cls, place: Path) -> "Version | None":
        return cls(place, version) if (version := version_of(place)) else None


Files = dict[str, Version | None]
"""By their names from the top. None stands for no file."""


@frozen(eq=False)
class Hunk:
    name: str
    side: Side
    line: int = 1
    """Its first, in the new file."""
    removed: dict[int, str] = Factory(dict)
    """By their places in the old file."""
    added: tuple[tuple[int, int, str], ...] = ()
    """Each with the place in the old file before which it goes, and its own in the new one."""
    is_whole: bool = False

    @property
    def new_lines(self) -> list[str]:
        return [line for _, _, line in self.added]


@define(eq=False)
class Diff:
    """Its methods block."""

    old: Files
    new: Files
    """In the order of their writing."""
    folder: Path
    """For the files that hold only some of their hunks."""
    is_applied: bool = False
    """Whether the project has the new files already."""
    since: float = math.inf
    """If so, when it still had the old ones."""
    origin: Path | None = None
    """If not, the worktree in which the new files were written."""

    def split(self, sides: Sides) -> list[Hunk]:
        come_and_go = [name for name in self.new if not (self.old[name] and self.new[name]) and is_code(name)]
        stems = {PurePath(name).stem for name in come_and_go if sides.of_file(name) == "source"}
        return [hunk for name in sorted(self.new) for hunk in self._hunks(name, sides, stems)]

    def moved(self) -> set[str]:
        """The old and new names of the files that only have another."""
        gone, come = (
            {name: version for name, version in one.items() if version and not other[name]}
            for one, other in ((self.old, self.new), (self.new, self.old))
        )
        both = set(gone.values()) & set(come.values())
        return {name for name, version in (gone | come).items() if version in both}

    def altered_tests(self, sides: Sides, hunks: Iterable[Hunk]) -> list[str]:
        """The existing tests that it changes or deletes, as `altered_tests` names them."""
        found: list[str] = []
        for name in dict.fromkeys(hunk.name for hunk in hunks if hunk.side == "test" and self.old[hunk.name]):
            if is_prose(name) and sides.of_file(name) == "source":  # Few projects run their manual's examples.
                continue
            old, new = _lines(self.old[name]), _lines(self.new[name])
            if old is None or new is None:
                found.append(name)
                continue
            pairs = (zip(lines, sides.of_lines(name, lines), strict=True) for lines in (old, new))
            found += altered_tests(name, *("".join(line for line, side in one if side == "test") for one in pairs))
        return found

    def with_only(self, applied: Collection[Hunk], hunks: Iterable[Hunk]) -> Files:
        """The files with some of `hunks` applied."""
        chosen: dict[str, list[Hunk]] = {}
        for hunk in applied:
            chosen.setdefault(hunk.name, []).append(hunk)
        partial = {hunk.name for hunk in set(hunks).difference(applied)}
        return {
            name: (self._mixed(name, chosen[name]) if name in chosen else self.old[name]) if name in partial else new
            for name, new in self.new.items()
        }

    def _mixed(self, name: str, hunks: Sequence[Hunk]) -> Version | None:
        old, version = _lines(self.old[name]) or [], self.new[name] or self.old[name]
        assert version
        removed = {number for hunk in hunks for number in hunk.removed}
        kept = ((number, 1, 0, line) for number, line in enumerate(old) if number not in removed)
        added = ((before, 0, number, line) for hunk in hunks for before, number, line in hunk.added)
        lines = [line for *_, line in sorted([*kept, *added])]
        data = os.fsencode("".join([*(line.removesuffix("\n") + "\n" for line in lines[:-1]), *lines[-1:]]))
        (place := self.folder / hashlib.sha256(os.fsencode(name) + data).hexdigest()).write_bytes(data)
        place.chmod(stat.S_IMODE(version.place.stat().st_mode) | stat.S_IWUSR)
        return Version.at(place)

    def _hunks(self, name: str, sides: Sides, stems: Collection[str]) -> Iterator[Hunk]:
        first, last = self.old[name], self.new[name]
        old, new = _lines(first), _lines(last)
        if old is None or new is None or (first and last and digest_in(first.id) == digest_in(last.id)):
            yield Hunk(name, sides.of_file(name), is_whole=True)
            return
        old_sides, new_sides = sides.of_lines(name, old), sides.of_lines(name, new)
        if not (first and last):  # Half of a new file is of no use to either side.
            lines = zip(old_sides + new_sides, code_of(name, "".join(old + new)).split("\n"), strict=False)
            found = {side for side, line in lines if line.strip() or (side == "test" and is_code(name))}
            side = sides.of_file(name) if len(found) != 1 else found.pop()
            added = tuple((0, number, line) for number, line in enumerate(new) if new_sides[number] == side)
            yield Hunk(name, side, 1, dict(enumerate(old)), added, is_whole=True)
            return
        examples = [examples_in_comments(lines if name.endswith(".rs") else ()) for lines in (old, new)]
        # A line matches only one of its own side: a brace that closes a function must not stand for a test's.
        marked = (zip(*one, strict=True) for one in ((old_sides, old), (new_sides, new)))
        for gone, come in _changed_lines(*([side[0] + line for side, line in one] for one in marked)):
            text = [*(old[number] for number in gone), *(new[number] for number in come)]
            is_example = not (examples[0].isdisjoint(gone) and examples[1].isdisjoint(come))
            is_example = is_example and all(line.lstrip().startswith("//") for line in text)
            if name.endswith(".json"):
                _join_punctuation((old, old_sides, gone), (new, new_sides, come))
            for side in dict.fromkeys([*(old_sides[at] for at in gone), *(new_sides[at] for at in come)]):
                removed = {at: old[at] for at in gone if old_sides[at] == side}
                added = tuple((gone.stop, at, new[at]) for at in come if new_sides[at] == side)
                line = added[0][1] + 1 if added else max(1, min(come.start + 1, len(new)))
                if side == "command" and _only_lists(stems, [*removed.values()], [one[2] for one in added]):
                    side = "source"
                yield Hunk(name, "test" if is_example else side, line, removed, added)


def diff_of_versions(changes: Sequence[Change], top: Path, folder: Path, snapshots: Snapshots, applied: bool) -> Diff:
    """Write both sides of each change into a new `folder`. It blocks."""
    folder.mkdir()
    names = [str(change.place.relative_to(top)) for change in changes]
    old, new = (
        {name: Version(folder / f"{side}-{at}", str(ids[at])) if ids[at] else None for at, name in enumerate(names)}
        for side, ids in (("old", [one.before for one in changes]), ("new", [one.after for one in changes]))
    )
    snapshots.stage([(one.place, one.place, one.id) for one in (*old.values(), *new.values()) if one])
    return Diff(old, new, folder, applied)


def diff_of_folders(names: Iterable[str], top: Path, folder: Path) -> Diff:
    """From these files as `folder` has them under `old`, to the project's present ones. It blocks."""
    states = {name: state_of(top / name) if is_reachable(top / name) else None for name in names}
    old, new = Files(), Files()
    for name, state in sorted(states.items(), key=lambda one: one[1].modified if one[1] else 0):
        if state and not state.is_folder:
            copy_to(top / name, folder / "new" / name)
        first, last = (Version.at(at) if is_reachable(at := folder / side / name) else None for side in ("old", "new"))
        if first != last:
            old[name], new[name] = first, last
    return Diff(old, new, folder, True)


def text_in(place: Path | None) -> str | None:
    """None unless it is a file of text, and not too large."""
    with suppress(OSError, Problem, ValueError):
        if place and (state := state_of(place)) and stat.S_ISREG(state.mode) and state.size <= LARGEST_TEXT:
            with open_file(place) as file:
                return None if b"\0" in (data := file.read()) else os.fsdecode(data)
    return None


def text_of(version: Version | None) -> str:
    return text_in(version.place if version else None) or ""


def _join_punctuation(*both: tuple[list[str], list[Side], range]) -> None:
    """If one side of a change differs only in commas and braces, give its lines to the other, which needs them."""

    def words(side: Side) -> list[list[str]]:
        texts = ("".join(lines[at] for at in span if sides[at] == side) for lines, sides, span in both)
        return [re.findall(r"[^\s,{}]+", text) for text in texts]

    found: list[Side] = [side for side in ("source", "command") if words(side)[0] != words(side)[1]]
    for _, sides, span in both if len(found) == 1 else ():
        sides[span.start : span.stop] = found * len(span)


def _only_lists(stems: Collection[str], removed: Sequence[str], added: Sequence[str]) -> bool:
    """Whether these lines of a build file do no more than list or drop source files of these names, or libraries."""

    if all(re.match(r"\s*(target_)?(include_directories|link_libraries)\(", line) for line in (*removed, *added)):
        return True

    def listed(line: str) -> list[str]:
        return [
            word
            for word in re.findall(r"[\w./-]+", line)
            if PurePath(word).stem in stems or word.startswith(("-I", "-L", "-l"))
        ]

    def rest(line: str) -> str:
        return "".join(word for word in re.findall(r"[\w./-]+|[^\s\\(),]", line) if not listed(word))

    names_a_file = any("." in word or word[0] == "-" for line in (*removed, *added) for word in listed(line))
    pairs = (removed, {"", *map(rest, added)}), (added, {"", *map(rest, removed)})
    return names_a_file and all(listed(line) or rest(line) in others for lines, others in pairs for line in lines)


def _lines(version: Version | None) -> list[str] | None:
    text = text_in(version.place) if version else ""
    return None if text is None else re.findall(_LINE, text)


def _changed_lines(old: Iterable[str], new: Iterable[str]) -> Iterator[tuple[range, range]]:
    import pygit2

    before, after = (os.fsencode("".join(one)) for one in (old, new))
    for hunk in pygit2.Patch.create_from(before, after, context_lines=0).hunks:
        first, second = hunk.old_start - bool(hunk.old_lines), hunk.new_start - bool(hunk.new_lines)
        yield range(first, first + hunk.old_lines), range(second, second + hunk.new_lines)
