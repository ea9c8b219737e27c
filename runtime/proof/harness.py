"""The files that belong to a check although their paths do not say so: its scripts, helpers and expected data.

What a file is follows from who names it. Whatever the source names is source, and what is left in doubt proves nothing.
"""

import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import PurePath

from attrs import Factory, define

from ivralo.runtime.files.named_scripts import is_in_a_language
from ivralo.runtime.files.tests import is_test
from ivralo.runtime.proof import runners
from ivralo.runtime.proof.results import defined_as
from ivralo.runtime.proof.sides import (
    ASSERTS,
    Side,
    Sides,
    code_of,
    defined_by,
    is_about_tests,
    is_code,
    is_prose,
    is_settings,
    lists_packages,
)

_NAMED_AS_CHECK = re.compile(r"(?i)(tests?|checks?|(?<![a-z])(verify|lint|expected|golden|ci))(?![a-z])")
_NAMED_AS_DOUBLE = re.compile(r"(?i)_?(test.*|factories)|(.*[._-])?(mock|fake|stub|fixture)s?([._-].*|(?-i:[A-Z]).*)?")
_NAMED_AS_EXPECTED = re.compile(r"(?i)expected|golden|fixture")
_STARTS_TESTS = re.compile(r"pytest|unittest|jest|vitest|ctest|\b(go|cargo|p?npm|yarn|make|mvn|node) +(run +)?-*test")
_IS_SHELL = re.compile(r"\A.*(\.sh\n|\n#!.*sh\b)")
_RETURNS = r"\breturn +\S|-> *(?! |None)"
_IMPORTS = re.compile(r"\b(import|from|require|include|use|mod)\b|^\s*\"[\w./-]+\"$")
_LOADS = r"""(?m)^(?:import|from) {0}\b|(?:from |require\()['"]@?{0}\b|^{0}\.\w+\(|"testing"$"""
_STARTS = r"(^\s*@?|\s\./|\b(python[\d.]*|node|ruby|\w{0,2}sh|run)\s+(-[^n\s]+\s+)*)\S*"
_HOLDS_SETTINGS = (".toml", ".ini", ".cfg", ".json", ".yaml", ".yml")
_FEW = 20
"""Up to this many words, it is quicker to look for each than to split a file."""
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
    started: set[str] = Factory(set)
    """The programs that the check runs with nothing reading their output. Any of them may be its own judge."""
    unsure: set[str] = Factory(set)
    """Files that go with the source, but that the tests use in a way that a helper or an expectation is used."""
    steps: dict[str, Side] = Factory(dict)
    """The scripts that the check runs, less files of named tests. One that starts a runner is a command."""
    _scripts: dict[str, Side] = Factory(dict)
    _given: set[str] = Factory(set)
    """The scripts that the command itself runs."""
    _options: set[str] = Factory(set)
    """The files that a tool is given as its settings."""
    _shipped: set[str] = Factory(set)
    _compared: set[str] = Factory(set)
    """The folders from which a step of the check takes what it compares."""
    _loaded: dict[str, set[str]] = Factory(dict)
    _arguments: set[str] = Factory(set)
    """All that the command, the settings and the scripts name."""

    def sides(self, changed: set[str]) -> Sides:
        self._follow_scripts()
        found = {name: self._scripts[name] for name in self._given}
        found |= dict.fromkeys(self._options.intersection(changed), "command")
        # In Go, source names only a file's package.
        helpers = (name for name in changed if name.endswith(".go") and self._loads_runner(name))
        found |= {name: "test" for name in helpers if f"{name.removesuffix('.go')}_test.go" not in self.files}
        doubtful = sorted(filter(self._is_doubtful, changed - found.keys()))
        for is_new in (False, True):
            # The old files say what an old file is, so that a change cannot move it to the other side.
            names = [name for name in doubtful if (self.text_of(name, False) is None) == is_new]
            users, shipped = self._users(names, is_new)
            self._shipped |= shipped
            for name in names:
                is_data = not self._is_runnable(name) and any(map(is_test, users[name]))
                if name in shipped:
                    found[name] = "test" if is_data and _NAMED_AS_CHECK.search(os.path.basename(name)) else "source"
                # A new file that only unchanged tests load, such as a migration, rewrites nothing that they expect.
                elif not (is_new and users[name] and not users[name] & changed and not self._is_runnable(name)):
                    found |= {name: side} if (side := self._side(name, users[name])) else {}
                    if name not in found and not (is_new or users[name]) and self._is_in_named_folder(name):
                        found |= {name: "test"} if _NAMED_AS_EXPECTED.search(name) else {}
                        self.unsure.update([name] * (name not in found))
                self.started.difference_update([name] if name in shipped or users[name] else ())
                may_help = (is_new and is_data) or self._may_help(name, users[name], shipped)
                self.unsure.update([name] * (may_help and found.get(name, "source") == "source"))
        # Other helpers may be all that names such a file, and in Go nothing need name it.
        sources = (name for name in changed if found.get(name, "source") == "source" and not is_test(name))
        self.unsure.update(name for name in sources if self._lies_with_doubles(name))
        # A manual may be what a test checks, or hold what it expects.
        manuals = (name for name in changed.difference(doubtful, self.reported) if is_prose(name))
        self.unsure.update(name for name in manuals if self._a_test_has(re.escape(PurePath(name).name)))
        return Sides(found, self.reported)

    def is_named_in(self, name: str, tests: Iterable[str]) -> bool:
        """Whether one of these tests is named after something that this file defines."""
        defined = map(_plain, defined_by(self._code(name) * self._is_runnable(name)))
        titles = " ".join(_plain(re.sub(r"[./]", "", defined_as(test))) for test in tests)
        return any(len(word) > 2 and word in titles for word in defined)

    def _is_in_named_folder(self, name: str) -> bool:
        """Whether a test looks for files in a folder that holds it."""
        folders = "|".join(map(re.escape, PurePath(name).parts[:-1]))
        return bool(folders) and self._a_test_has(rf"""["'`/ ]({folders})/[*${{]|["'`/]({folders})["'`]""")

    def _a_test_has(self, pattern: str) -> bool:
        return any(re.search(pattern, self.text_of(test, False) or "") for test in filter(is_test, self.files))

    def may_steer(self, name: str) -> bool:
        """Whether it holds settings, or data that no source names and that is not all that the command checks."""
        named = set(self._named_in(self.command, self._folders))
        is_checked = name in named and all(map(self._is_data, named)) and not _STARTS_TESTS.search(self.command)
        is_free = not is_checked and name not in self._shipped and self._is_data(name)
        return not lists_packages(name) and (name.endswith(_HOLDS_SETTINGS) or is_free)

    def _has_programs(self) -> bool:
        """Whether there is source whose output a step could compare, in any language."""
        others = (one for one in self._arguments if not (one in self._scripts or is_settings(one) or is_prose(one)))
        return bool(self._source) or not all(map(self._is_data, others))

    def _is_data(self, name: str) -> bool:
        """Whether it is in no programming language, and neither a manual nor a tool's own file."""
        if self._is_runnable(name) or lists_packages(name) or is_settings(name) or is_prose(name):
            return False
        return not is_in_a_language(os.path.basename(name))

    def _may_help(self, name: str, users: Collection[str], shipped: Collection[str]) -> bool:
        tests = [one for one in users if not is_settings(one)]
        if name in shipped or not self._is_runnable(name):
            return bool(tests) and name in shipped and (self._is_double(name) or not self._is_runnable(name))
        folder = os.path.dirname(name)
        siblings = (one for one in self._source if folder and os.path.dirname(one) == folder)
        return bool(self._using_more(name, tests)) and not any(map(self._has_own_test, siblings))

    def _using_more(self, name: str, tests: Iterable[str]) -> list[str]:
        """A test that uses nothing else is a test of this file."""
        own = {*self._words_for(name), *os.path.splitext(name)[0].split("/")}
        return [one for one in tests if one in self._source or self._modules_in(one) - own]

    def _is_doubtful(self, name: str) -> bool:
        if name in self.reported:
            return False
        if is_test(name):
            return is_code(name) and bool(_test_word(name)) and not re.search(ASSERTS, self._code(name))
        if is_settings(name):
            return os.path.basename(name).startswith(".") or is_code(name)
        is_tested = self._is_runnable(name) and self._has_own_test(name)
        is_manual = is_prose(name) and ("/" not in name or re.search(r"(^|/)docs?/", name))
        return name in self._scripts or not (is_tested or is_manual or lists_packages(name))

    def _side(self, name: str, tests: Collection[str]) -> Side | None:
        """Of a file that no source names, and these tests do. None if its path has the last word."""
        if name in self._scripts and not (self._is_runnable(name) and set(tests) - self._scripts.keys()):
            return self._scripts[name]
        if is_settings(name):
            return None
        if self._is_double(name) or (self._is_compared(name) and not self._is_runnable(name)):
            return "test"
        if not tests:  # Some tool may find it by itself.
            is_beside = (os.path.dirname(name) or ".") in self._folders and name not in self._arguments
            return "command" if is_beside and name.endswith(_HOLDS_SETTINGS) else None
        if name.endswith(".rs") and any(one.endswith(".rs") and not is_test(one) for one in tests):
            return "test"  # A module that is declared only under `#[cfg(test)]`.
        tests = self._using_more(name, tests)
        if not self._is_runnable(name):
            return "test" if tests else None
        # An entry point has no user but the tests either, so a helper must do nothing but assert, or hold values.
        code = self._code(name)
        is_index = PurePath(name).stem in ("__init__", "index") and _IMPORTS.search(code)
        is_aid = tests and not (self._is_shell(name) or is_index)
        is_aid = is_aid and not re.search(_RETURNS if re.search(ASSERTS, code) else r"\w\(|=>", code)
        return "test" if (is_aid or self._loads_runner(name)) and not self._has_own_test(name) else None

    def _is_compared(self, name: str) -> bool:
        return any(name.startswith(f"{folder}/") for folder in self._compared) and self._has_programs()

    def _is_double(self, name: str) -> bool:
        """Whether it is code with the name of what stands in for source in tests, or helps them."""
        return self._is_runnable(name) and any(map(_NAMED_AS_DOUBLE.fullmatch, self._words_for(name)))

    def _lies_with_doubles(self, name: str) -> bool:
        path = PurePath(name)
        words = [*path.parts[:-1], *[path.stem] * (path.suffix == ".go")]
        is_own = _plain(name) in self._subjects
        return is_code(name) and not is_own and any(map(_NAMED_AS_DOUBLE.fullmatch, words))

    def _modules_in(self, test: str) -> set[str]:
        if test not in self._loaded:
            self._loaded[test] = _words(self.text_of(test, True) or "") & self._modules
        return self._loaded[test]

    def _text(self, name: str) -> str:
        old = self.text_of(name, False)
        return (self.text_of(name, True) or "") if old is None else old

    def _code(self, name: str) -> str:
        return code_of(name, self._text(name))

    def _is_shell(self, name: str) -> bool:
        return bool(_IS_SHELL.search(f"{name}\n{self._text(name)}"))

    def _is_runnable(self, name: str) -> bool:
        return is_code(name) or self._text(name).startswith("#!")

    def _follow_scripts(self) -> None:
        """Find what the command and the settings beside it run as tests, or compare with, at any depth."""
        folders = self._folders
        settings = {name for name in self.files if (os.path.dirname(name) or ".") in folders and is_settings(name)}
        waiting, seen, run = [*settings, ""], set(settings), set[str]()
        while waiting:
            text = self._text(caller) if (caller := waiting.pop()) else self.command
            for line in filter(_COMPARES.search, text.replace("\\\n", " ").split("\n")):
                found = re.findall(r"([\w./-]+)/[*%$]", line)
                self._compared.update(os.path.normpath(f"{at}/{one}") for at in folders for one in found)
            for step in re.split(r"[;&\n]|(?<=\|)", text.replace("||", ";")):
                for place, name in enumerate(self._named_in(step, {*folders, os.path.dirname(caller)})):
                    is_first = not place and (not caller or is_settings(caller)) and self._is_runnable(name)
                    is_run = is_first and _runs_unwatched(step, name)
                    self._arguments.add(name)
                    run.update(
                        [name]
                        * (
                            not place
                            and name not in self.reported
                            and _runs_unwatched(step, name)
                            and not _STARTS_TESTS.search(step)
                        )
                    )
                    option = rf"\s(-[cp]|--[\w-]*(config|project|rc)[\w-]*)[ =]\S*{re.escape(PurePath(name).name)}"
                    self._options.update([name] * bool(name.endswith(_HOLDS_SETTINGS) and re.search(option, step)))
                    self.started.update([name] * (is_run and not self._has_own_test(name)))
                    if name not in seen and self._judges(name, step, is_run):
                        seen.add(name)
                        waiting += [name] * self._is_runnable(name)
                        self._scripts[name] = "command" if _STARTS_TESTS.search(self._code(name)) else "test"
                        self._given.update([name] * (is_first and not caller))
        self.steps = {name: side for name, side in self._scripts.items() if name in run or self._is_shell(name)}
        self._scripts = {name: side for name, side in self._scripts.items() if not is_test(name)}
        self._given &= self._scripts.keys()

    def _named_in(self, step: str, folders: Collection[str]) -> Iterator[str]:
        for word in re.findall(r"[\w./+@-]+", step):
            # `$ROOT/a.sh` leaves `ROOT/a.sh`, and `python -m a.b` means a file too.
            forms = word, word.partition("/")[2], f"{word.replace('.', '/')}.py"
            names = {os.path.normpath(os.path.join(one, form)).lstrip("/") for one in folders for form in forms}
            yield from sorted(filter(self.files.__contains__, names))

    def _judges(self, name: str, step: str, is_run: bool) -> bool:
        if is_test(name) or _NAMED_AS_CHECK.search(os.path.basename(name)):
            return True
        if not self._is_runnable(name):
            is_given = any(is_test(one) and is_code(one) for one in self._named_in(step, self._folders))
            return bool((_COMPARES.search(step) or (is_given and self._is_data(name))) and self._has_programs())
        is_script = self._is_shell(name) or re.search(ASSERTS, self._code(name))
        return bool(_STARTS_TESTS.search(self._code(name)) or (is_run and is_script))

    def _users(self, names: Collection[str], is_new: bool) -> tuple[dict[str, set[str]], set[str]]:
        """The tests that name each of these files, and the files that the source names."""
        meant, users, shipped = dict[str, set[str]](), {name: set[str]() for name in names}, set[str]()
        for name in names:
            for word in self._words_for(name):
                meant.setdefault(word, set()).add(name)
        readers = sorted(filter(is_code, self.files), key=is_test) if names else []
        if not all(map(self._is_runnable, names)):  # Data may be named only by a Dockerfile, say.
            readers += (one for one in self.files if not (is_code(one) or is_prose(one) or is_about_tests(one)))
        for user in (one for one in readers if meant and not one.startswith(".")):
            for name, line, side in self._mentions(user, self.text_of(user, is_new) or "", meant):
                is_loaded = not is_code(name) or PurePath(name).name in line or _IMPORTS.search(line)
                if side != "source":
                    is_meant = name not in shipped or self._is_meant(name, line, is_code(user))
                    users[name].update([user] * (is_meant and (side == "command" or bool(is_loaded))))
                elif name not in shipped and self._is_meant(name, line, is_code(user)):
                    shipped.add(name)
                    users[name].update([user] * (user in self.started))
                    # Nothing more need be known of plain code.
                    for word in self._words_for(name) if self._is_runnable(name) and not self._is_double(name) else ():
                        meant[word].remove(name)
                        if not meant[word]:
                            del meant[word]
        return users, shipped

    def _mentions(self, user: str, text: str, meant: Mapping[str, set[str]]) -> Iterator[tuple[str, str, Side]]:
        """Each other file that a text names by one of these words, with the line and its side."""
        if _words(text) & meant.keys() if len(meant) > _FEW else any(word in text for word in meant):
            lines = [f"{line}\n" for line in code_of(user, text).split("\n")]
            for line, side in zip(lines, Sides(self._scripts, self.reported).of_lines(user, lines), strict=True):
                names = {name for word in _words(line) & meant.keys() for name in meant[word]} - {user}
                yield from ((name, line, side) for name in names)

    def _is_meant(self, name: str, line: str, is_in_code: bool) -> bool:
        """A folder's name is often a common word, so it counts only where it is written as a path."""
        if is_test(name) or self._is_double(name):
            return is_in_code and bool(_IMPORTS.search(line))
        path = PurePath(name)
        is_path = re.search(rf"""["'`/]{re.escape(path.parent.name)}(/(?![\w-]+\.\w+["'`])|["'`](?!\]|:))""", line)
        return name in line or (is_in_code and bool(self._is_runnable(name) or path.name in line or is_path))

    def _words_for(self, name: str) -> set[str]:
        """By which code would name it."""
        path = PurePath(name)
        if is_test(name):
            return {_test_word(name)}
        if not self._is_runnable(name):
            stem = [path.stem] * (path.suffix == ".json")  # Node finds it without its ending.
            return {path.name, *({*stem, path.parent.name} - self._modules - {""})}
        if path.suffix == ".go" or path.stem in ("__init__", "index", "mod"):
            return {path.parent.name or path.stem}
        return {path.stem if is_code(name) and path.suffix != ".sh" else path.name}

    def _has_own_test(self, name: str) -> bool:
        is_beside = name.endswith(".go") and os.path.dirname(name) in self._folders_with_tests
        words = (
            _plain(word.replace(".", "") if word == PurePath(name).stem else word) for word in self._words_for(name)
        )
        return is_beside or not self._subjects.isdisjoint(words)

    def _loads_runner(self, name: str) -> bool:
        return bool(re.search(_LOADS.format(f"(?:{'|'.join(runners.names())})"), self._code(name)))

    @cached_property
    def _folders(self) -> set[str]:
        """Those in which the command runs."""
        entered = (f"{self.folder}/{one}" for one in re.findall(r"cd +(\S+)", self.command))
        return {os.path.normpath(one) for one in (self.folder, *entered)}

    @cached_property
    def _subjects(self) -> set[str]:
        tests = [PurePath(name).stem for name in self.files if is_test(name)]
        return {*map(_subject, tests), *(_subject(name.replace(".", "")) for name in tests)}

    @cached_property
    def _folders_with_tests(self) -> set[str]:
        return set(map(os.path.dirname, filter(is_test, self.files)))

    @cached_property
    def _source(self) -> set[str]:
        others = (name for name in self.files if not (is_test(name) or is_settings(name) or name in self._scripts))
        return set(filter(is_code, others))

    @cached_property
    def _modules(self) -> set[str]:
        """The words by which a test would load the source."""
        return {part for name in self._source for part in os.path.splitext(name)[0].split("/")}


def _runs_unwatched(step: str, name: str) -> bool:
    """Whether a step of a command runs this file, and nothing but its exit code counts."""
    return not (step.endswith("|") or re.search(r"\$\(\w+ ", step)) and bool(
        re.search(rf"{_STARTS}(?<!\w){re.escape(PurePath(name).stem)}(?!\w)", step)
    )


def _test_word(name: str) -> str:
    """The one part of a path that makes it a test's, if source may bear such a name too: `spec`, or `ab_test`."""
    *folders, last = name.split("/")
    parts = [*(one for one in folders if is_test(f"{one}/")), *[PurePath(last).stem] * is_test(last)]
    return parts[0] if len(parts) == 1 and not re.fullmatch(r"(?i)(conf)?tests?", parts[0]) else ""


def _plain(name: str) -> str:
    """A file's name without its folder, its ending and its punctuation."""
    return re.sub(r"[\W_]", "", PurePath(name).name.partition(".")[0]).lower()


def _subject(test: str) -> str:
    """The plain name of what a test is named after."""
    return re.sub(r"^tests?|(tests?|spec)$", "", _plain(test))


def _words(text: str) -> set[str]:
    """With their dots, and split at those."""
    words = set(re.findall(r"[\w.-]+", text))
    return words.union(*([*word.split("."), word.rpartition(".")[0]] for word in words if "." in word))
