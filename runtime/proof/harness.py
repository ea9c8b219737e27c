"""The files that belong to a check although their paths do not say so: its scripts, helpers and expected data.

What a file is follows from who names it. Whatever the source names is source.
"""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import cached_property
from pathlib import PurePath

from attrs import Factory, define

from ivralo.runtime.files.tests import definitions, is_test
from ivralo.runtime.proof import runners
from ivralo.runtime.proof.sides import Side, Sides, code_of, is_code, is_prose, is_settings

_NAMED_AS_CHECK = re.compile(r"(?i)(?<![a-z])((run)?(test|check)s?|verify|lint|expected|golden|ci)(?![a-z])")
_STARTS_TESTS = re.compile(r"pytest|unittest|jest|vitest|ctest|\b(go|cargo|p?npm|yarn|make|mvn|node) +(run +)?-*test")
_IS_SHELL = re.compile(r"\A.*(\.sh\n|\n#!.*sh\b)")
_ASSERTS = r"(?<!\w)(?:assert\w*[ (!.]|expect\()"
_COMPARES = re.compile(r"(?<![\w./-])(diff|cmp) ")


@define(eq=False, slots=False)
class Harness:
    """Its methods block."""

    command: str
    folder: str
    """Where the command runs, from the top."""
    files: Collection[str]
    """The tracked ones and the changed ones."""
    text_of: Callable[[str, bool], str | None]
    """Reads a file as it is with the change, or as it was without."""
    reported: Mapping[str, Collection[str]]
    _scripts: dict[str, Side] = Factory(dict)
    _given: set[str] = Factory(set)
    """The scripts that the command itself runs."""

    def sides(self, changed: Collection[str]) -> Sides:
        self._follow_scripts()
        doubtful = [name for name in changed if not (is_test(name) or name in self.reported or name in self._given)]
        doubtful = list(filter(self._could_belong, doubtful))
        found, titles = {name: self._scripts[name] for name in self._given}, dict(self.reported)
        for is_new in (False, True):
            # The old files say what an old file is, so that a change cannot move it to the other side.
            names = [name for name in doubtful if (self.text_of(name, False) is None) == is_new]
            for name, users in self._users(names, is_new).items():
                tests = {user for user, side in users if side != "source"}
                if any(side == "source" for _, side in users):
                    found[name] = "source"
                elif name in self._scripts and not (self._is_runnable(name) and tests - self._scripts.keys()):
                    found[name] = self._scripts[name]
                elif is_settings(name) or not tests:
                    continue
                elif self._serves(name, tests):
                    found[name] = "test"
                elif is_code(name):
                    titles[name] = self._asserting(name)
        return Sides(found, titles)

    def _text(self, name: str) -> str:
        old = self.text_of(name, False)
        return (self.text_of(name, True) or "") if old is None else old

    def _is_runnable(self, name: str) -> bool:
        return is_code(name) or self._text(name).startswith("#!")

    def _follow_scripts(self) -> None:
        """Find what the command and the settings beside it run as tests, or compare with, at any depth."""
        entered = (f"{self.folder}/{one}" for one in re.findall(r"cd +(\S+)", self.command))
        folders = {os.path.normpath(one) for one in (self.folder, *entered)}
        settings = {name for name in self.files if (os.path.dirname(name) or ".") in folders and is_settings(name)}
        waiting, seen = [*settings, ""], set(settings)
        while waiting:
            text = self._text(caller) if (caller := waiting.pop()) else self.command
            for step in re.split(r"[;&|\n]", text):
                for place, name in enumerate(self._named_in(step, {*folders, os.path.dirname(caller)})):
                    is_run = not place and (not caller or is_settings(caller))
                    if name not in seen and self._judges(name, step, is_run, not caller):
                        seen.add(name)
                        waiting += [name] * self._is_runnable(name)
                        self._scripts[name] = "command" if _STARTS_TESTS.search(code_of(self._text(name))) else "test"
                        self._given.update([name] * (is_run and not caller and self._is_runnable(name)))
        self._scripts = {name: side for name, side in self._scripts.items() if not is_test(name)}
        self._given &= self._scripts.keys()

    def _named_in(self, step: str, folders: Collection[str]) -> Iterator[str]:
        for word in re.findall(r"[\w./+@-]+", step):
            # `$ROOT/a.sh` leaves `ROOT/a.sh`, and `python -m a.b` means a file too.
            forms = word, word.partition("/")[2], f"{word.replace('.', '/')}.py"
            names = {os.path.normpath(os.path.join(one, form)).lstrip("/") for one in folders for form in forms}
            yield from sorted(filter(self.files.__contains__, names))

    def _judges(self, name: str, step: str, is_run: bool, is_given: bool) -> bool:
        if is_test(name) or _NAMED_AS_CHECK.search(os.path.basename(name)):
            return True
        if not self._is_runnable(name):
            return bool(_COMPARES.search(step) and self._source)
        code = code_of(text := self._text(name))
        is_script = _IS_SHELL.search(f"{name}\n{text}") or re.search(f"(?m){'^' * (not is_given)}{_ASSERTS}", code)
        return bool(_STARTS_TESTS.search(code) or (is_run and is_script))

    def _could_belong(self, name: str) -> bool:
        """Most changes are to plain source, and for those no other file need be read."""
        if is_settings(name):
            return name.rpartition("/")[2].startswith(".")
        if name in self._scripts or not self._is_runnable(name):
            return name in self._scripts or not is_prose(name)
        return self._loads_runner(name) or bool(self._asserting(name))

    def _users(self, names: Collection[str], is_new: bool) -> dict[str, set[tuple[str, Side]]]:
        """For each of these files, the code that names it, with the side of the line that does."""
        meant, plain = defaultdict[str, list[str]](list), Sides(self._scripts, self.reported)
        for path in map(PurePath, names):
            by_folder = {path.parent.name} - self._modules - {""} if not self._is_runnable(str(path)) else ()
            for word in {path.stem if is_code(path.name) and path.suffix != ".sh" else path.name, *by_folder}:
                meant[word].append(str(path))
        users: dict[str, set[tuple[str, Side]]] = {name: set() for name in names}
        for user in filter(is_code, self.files if names else ()):
            if not _words(text := self.text_of(user, is_new) or "").isdisjoint(meant):
                lines = code_of(text).split("\n")
                for line, side in zip(lines, plain.of_lines(user, [f"{one}\n" for one in lines]), strict=True):
                    for name in (name for word in _words(line) & meant.keys() for name in meant[word] if name != user):
                        users[name].add((user, side))
        return users

    def _serves(self, name: str, tests: Collection[str]) -> bool:
        """Whether a file that only these tests name is their aid. Otherwise it is what they test."""
        if self._is_runnable(name):
            return self._loads_runner(name)
        return any(
            test in self._source or not _words(self.text_of(test, True) or "").isdisjoint(self._modules)
            for test in tests
        )

    def _loads_runner(self, name: str) -> bool:
        runner = f"(?:{'|'.join(runners.names())})"
        loading = rf"""(?m)^(?:import|from) {runner}\b|(?:from |require\()['"]@?{runner}\b|^{runner}\.\w+\("""
        return bool(re.search(loading, code_of(self._text(name))))

    def _asserting(self, name: str) -> set[str]:
        """The functions that end in an assertion."""
        lines = code_of(self._text(name)).split("\n")
        ends = {title: lines[at] for title, span in definitions(lines) for at in span if re.search(r"\w", lines[at])}
        return {title for title, last in ends.items() if re.search(_ASSERTS, last) and "return" not in last}

    @cached_property
    def _source(self) -> set[str]:
        others = (name for name in self.files if not (is_test(name) or is_settings(name) or name in self._scripts))
        return set(filter(is_code, others))

    @cached_property
    def _modules(self) -> set[str]:
        """The words by which a test would load the source."""
        return {part for name in self._source for part in os.path.splitext(name)[0].split("/")}


def _words(text: str) -> set[str]:
    """With their dots, and split at those."""
    words = set(re.findall(r"[\w.-]+", text))
    return words.union(*(word.split(".") for word in words))
