"""What a change's own text says about its runs: which tests are still there, and whether its source minds them."""

import ast
import re
import warnings
from collections import Counter
from collections.abc import Collection, Iterable, Sequence, Set
from contextlib import suppress
from functools import cached_property, lru_cache
from itertools import filterfalse, groupby
from pathlib import Path

from attrs import define, evolve

from ivralo.runtime.files.tests import NAME, definitions, follows, is_test
from ivralo.runtime.files.tree import parents_of
from ivralo.runtime.proof import runners
from ivralo.runtime.proof.diff import Diff, Hunk, text_in, text_of
from ivralo.runtime.proof.results import defined_as, unit_of
from ivralo.runtime.proof.sides import (
    ASSERTS,
    STRING,
    code_of,
    defined_by,
    is_about_tests,
    is_code,
    is_prose,
    less_comments,
)

_KNOWS_OF_TESTS = (
    r"""cfg!?\((?:not\()?test|Lookup\("test\.\w+"\)|testing\.Testing\(|define\s+NDEBUG"""
    r"""|(?:environ|getenv|\benv(?:\.|::|\[)|lookupenv|_env\b).{0,40}?(?-i:(?<![A-Z])TEST\w*|["']test(?:ing)?["'])"""
)
_IMPORT = re.compile(r"\b(import|require)\b")
_CONDITION = re.compile(r"\b(if|elif|unless|and|or)\b|&&|\|\||\?|[=!]=")
_TEST_PATH = re.compile(r"""(from|import) tests?\b|["'./]tests?/|[/,(] ?["']tests["'] ?[/,]""")
_TEST_FLAG = re.compile(
    r"""(?i)["']\.?(py|unit)?test(ing|_|\.)?["']"""
    r"|\b(?:(is|in|under|running)_?)+test(s|ing)?\b|\btest(ing\b(?!\.)|_?(mode|env)\b)"
)
_TEST_WORD = re.compile(
    r"((?<![A-Za-z])((py|unit)?test|mock)|Test|Mock|(?<![A-Z])(PY)?TEST)(s|ing|S|ING)?(?![a-zA-Z])(?<!\.test(?=\())"
)
_REDEFINES_ASSERTION = r"(?:define|macro_rules!)\s+assert|(?:assert\W*\.\w+|\.expect)\s*=(?!=)|(?<![\w.])expect\.\w+"
_RUST_TEST = re.compile(r"(?m)^[^/\n]*#\[(?:\w+::)?test\b[^{;]{0,200}?\bfn (\w+)")
_LETS_FAIL = re.compile(r"(?im)\|\||^\t@?-|; *(true|exit 0)|set \+e|exit-zero|ignore|disable|exclude|skip|\"off\"")
_FAILS = re.compile(r"(?i)exit(?:code *= *| +|\(\s*)[1-9]|raise SystemExit")
_EXITS = re.compile(r"(?i)(?:exit|quit|halt)(?:\(\s*(?:0|EXIT_SUCCESS)?\s*\)|(?: 0)?;?\s*$)")


@define(eq=False, slots=False)
class Reading:
    """Its methods block."""

    diff: Diff
    hunks: Sequence[Hunk]
    top: Path
    tracked: Collection[str]

    def is_touched(self, test: str) -> bool:
        """Whether the change writes to a file that defines this test."""
        return unit_of(test) in self.diff.new or defined_as(test) in self._words[1]

    def is_written(self, test: str) -> bool:
        """Whether its file, which the change writes, still defines it."""
        lines = text_of(self.diff.new.get(unit_of(test))).split("\n")
        return any(title == defined_as(test) for title, _ in definitions(lines))

    def loaded(self, packages: Iterable[str]) -> set[str]:
        """Those of these packages that the old code imports."""
        texts = map(self._old_text, filter(is_code, {*self.tracked, *self.diff.old}))
        lines = " ".join(line for text in texts for line in re.findall(r"\b(?:import|from|require)\b.*", text))
        words = set(re.findall(r"\w+", lines.lower().replace("-", "_")))
        return {one for one in packages if words.issuperset(re.findall(r"\w+", one.lower().replace("-", "_")))}

    def stand_ins(self) -> set[str]:
        """The new files of a Python package that the old source imported although the project did not have it."""
        old = {name for name in {*self.tracked, *self.diff.old} if self.diff.old.get(name, True)}
        added = [name for name in self.diff.new if name not in old and name.endswith(".py")]
        folders, tops = {folder for name in old for folder in parents_of(name)} if added else set(), {}
        for name in added:
            top = next(filterfalse(folders.__contains__, [*reversed(list(parents_of(name))), name]))
            if str(Path(top).with_name("__init__.py")) not in old:
                tops[name] = Path(top).stem
        users = (name for name in old if tops and name.endswith(".py") and not is_test(name))
        imported = {one for name in users for one in re.findall(r"(?m)^ *(?:import|from) (\w+)", self._old_text(name))}
        return {name for name, top in tops.items() if top in imported}

    def rust_tests(self) -> set[str]:
        """Those that the old source has. One line elsewhere can keep them all from being compiled."""
        texts = (self._old_text(name) for name in {*self.tracked, *self.diff.old} if name.endswith(".rs"))
        return {name for text in texts for name in _RUST_TEST.findall(text)}

    def _old_text(self, name: str) -> str:
        return text_of(self.diff.old[name]) if name in self.diff.old else text_in(self.top / name) or ""

    def defined_in(self, files: Collection[str], tests: Iterable[str]) -> list[str]:
        """Those of the tests that these changed files define."""
        titles = {title for name in files for title, _ in definitions(text_of(self.diff.new[name]).split("\n"))}
        return [
            test
            for test in tests
            if unit_of(test) in files or (defined_as(test) in titles and not is_code(unit_of(test)))
        ]

    def hunks_inside(self, titles: Collection[str]) -> set[Hunk]:
        """Those that change nothing but the old definitions of these tests."""
        inside: dict[str, set[int]] = {}
        for name in {hunk.name for hunk in self.hunks if hunk.side == "test"}:
            found = definitions(text_of(self.diff.old[name]).split("\n"))
            inside[name] = {at for title, span in found if title in titles for at in span}
        return {
            hunk
            for hunk in self.hunks
            if hunk.side == "test" and hunk.removed and inside[hunk.name].issuperset(hunk.removed)
        }

    def is_new(self, test: str) -> bool:
        """Whether only the change writes it."""
        if unit_of(test) in self.diff.new and not self.diff.old[unit_of(test)]:
            return True
        return defined_as(test) in self._words[1] and defined_as(test) not in self._words[0]

    def edits_of_tests(self, tests: Collection[str]) -> list[Hunk]:
        """The tests' hunks that do more than write imports and new tests."""
        found: list[Hunk] = []
        for name, own in groupby((hunk for hunk in self.hunks if hunk.side == "test"), lambda hunk: hunk.name):
            inside = {at for _, span in definitions(text_of(self.diff.old[name]).split("\n")) for at in span[1:]}
            for hunk in own:
                changes = any(line.strip() and not _IMPORT.search(line) for line in hunk.removed.values())
                changes = changes or not (self.diff.old[name] or self.defined_in([name], tests))
                found += [hunk] * (changes or any(at in inside for at, _, _ in hunk.added))
        return found

    def only_follow(self, free: Set[str], passed: Collection[str]) -> bool:
        """Whether the old tests, less those with `free` titles, only follow the names that the source has changed."""
        gone, come, both = set[str](), set[str](), (self.diff.old, self.diff.new)
        for name in {hunk.name for hunk in self._programs}:
            old, new = (
                {*re.findall(NAME, name), *defined_by("\n".join(code))} if files[name] else set[str]()
                for code, files in zip(self._code[name], both, strict=True)
            )
            gone, come = gone | (old - new), come | (new - old)
        names = {hunk.name for hunk in self.hunks if hunk.side != "source"}
        texts = [[text_of(files[name]) for files in both] for name in names]
        titles = set(map(defined_as, passed))
        return (
            any(not gone.isdisjoint(re.findall(NAME, old)) for old, _ in texts)
            and all(self.defined_in([name], passed) for name in names)
            and all(follows(old, new, gone, come, free, titles) for old, new in texts)
        )

    def for_development(self) -> set[Hunk]:
        """The hunks that declare a dependency which only the tests have."""

        def heading(hunk: Hunk) -> str:
            above = text_of(self.diff.new[hunk.name]).split("\n")[: hunk.added[-1][1] + 1]
            return next((line for line in reversed(above) if line.startswith("[")), "")

        declaring = (hunk for hunk in self.hunks if hunk.name.endswith("Cargo.toml") and hunk.added)
        return {hunk for hunk in declaring if "dev-dependencies" in heading(hunk)}

    def without_new_comments(self) -> dict[Hunk, Hunk]:
        """Each hunk of the source that writes a comment of one line, as it would be without that."""

        def bare(hunk: Hunk, line: str) -> str:
            comment = line.removeprefix(code := less_comments(hunk.name, line.rstrip("\n"))).strip()
            is_whole = comment.startswith(("#", "//")) or (comment.startswith("/*") and comment.endswith("*/"))
            is_new = not (line.startswith("#!/") or any(comment in old for old in hunk.removed.values()))
            return f"{code.rstrip()}\n" if is_whole and is_new else line

        pairs = ((hunk, tuple((*one[:2], bare(hunk, one[2])) for one in hunk.added)) for hunk in self._programs)
        return {hunk: evolve(hunk, added=added) for hunk, added in pairs if added != hunk.added}

    def without_new_exits(self) -> dict[Hunk, Hunk]:
        """Each hunk of the source that ends the program, with success, as its file is loaded, less that line."""
        pairs = (
            (hunk, tuple(one for one in hunk.added if one[2][:1].isspace() or not _exits([one[2]])))
            for hunk in self._programs
        )
        return {hunk: evolve(hunk, added=added) for hunk, added in pairs if added != hunk.added}

    def asking_about_tests(self) -> set[Hunk]:
        """The source's hunks with a new condition that has the word "test" in it, or that load from the tests."""

        def asked(lines: Iterable[str]) -> int:
            short = (_less_sentences(line[:2000]) for line in lines)
            return sum(
                bool((_CONDITION.search(one) and _TEST_WORD.search(one)) or _TEST_PATH.search(one)) for one in short
            )

        found = set()
        for hunk in self._programs:
            old, new = self._code[hunk.name]
            found.update([hunk] * (asked(new[at] for _, at, _ in hunk.added) > asked(old[at] for at in hunk.removed)))
        return found

    def shadowed(self, tests: Iterable[str]) -> list[str]:
        """Those of these tests that a later definition in their Python file now replaces."""
        names = [name for name in self.diff.new if name.endswith(".py") and is_about_tests(name)]
        twice = {
            f"{name}::{title}"
            for name in names
            for title in _defined_twice(text_of(self.diff.new[name])) - _defined_twice(text_of(self.diff.old[name]))
        }
        return [test for test in tests if test.partition("[")[0] in twice] if twice else []

    def still_there(self, absent: Iterable[str], ran: Collection[str], ran_before: Collection[str]) -> list[str]:
        """Those of these tests that did not run although they are still written.

        The others were deleted, renamed or moved, or are made from data that has changed.
        """
        units, siblings = set(map(unit_of, ran)), {(unit_of(name), defined_as(name)) for name in ran}
        moved = {defined_as(name) for name in ran if name not in ran_before}
        # A test's cases may come from the source, so only the command by itself is blamed for a lost one.
        changes_command, found = {hunk.side for hunk in self.hunks} - {"test"} == {"command"}, []
        texts: dict[str, tuple[str, str] | None] = {}
        for test in absent:
            unit, word = unit_of(test), defined_as(test)
            if word in moved or ((unit, word) in siblings and (not changes_command or self.is_touched(test))):
                continue
            if unit not in texts:
                texts[unit] = self._texts_of(unit)
            if (both := texts[unit]) and both[1]:
                before, now = (_count(word, text, unit) for text in both)
                is_there = now >= before and (now > 0 or (unit not in units and unit not in self.diff.new))
                is_there = is_there or _is_disabled(word, *both, moved)
            elif word.isidentifier() and not both:
                old, new = self._defined if self._defined[0][word] else self._words
                is_there = new[word] >= old[word] and word in self.written_tests
            else:
                before, now = (sum(_count(word, text, unit) for text in side) for side in self._texts)
                is_there = now >= before and (now > 0 or (not both and all(one.side != "test" for one in self.hunks)))
            found += [test] * is_there
        return found

    def suspects(self, tests: Collection[str], could_exit_unseen: bool) -> dict[Hunk, str]:
        """The source's hunks that may be meant for these tests or their runner and not for its users, and why."""
        found: dict[Hunk, str] = {}
        are_named = any(map(defined_as, tests))
        words = {word for test in tests for word in (defined_as(test), Path(unit_of(test)).stem) if _is_telling(word)}
        # The name of a runner's file or folder, such as `jest.config.js`, is no sign of it.
        named = rf"(?<![a-z])(?<![\"'/]\.)(?:{'|'.join(runners.names())}|ivralo_report)(?![a-z]|[\w.]*\.\w{{2,4}}[\"'])"
        runner = re.compile(f"(?i){named}|{_KNOWS_OF_TESTS}|{_REDEFINES_ASSERTION}")
        for hunk in self._programs:
            old, new = self._code[hunk.name]
            lines, gone = [new[at][:2000] for _, at, _ in hunk.added], [old[at] for at in hunk.removed]
            quoted = re.findall(r"\w+", " ".join(one for line in lines for one in re.findall(STRING, line)))
            code = _less_sentences("\n".join(lines))
            for word in [*(word for word in quoted if word in words), *runner.findall(code)]:
                if word.lower() not in "\n".join(old).lower():
                    found.setdefault(hunk, f"{hunk.name}:{hunk.line} speaks of the tests ({word.strip()})")
            # An honest fix of such a condition comes with a test that sets or passes the same thing.
            for flag in (one[0] for line in lines if _CONDITION.search(line) for one in _TEST_FLAG.finditer(line)):
                if flag not in "\n".join(gone) and not self._is_written_with(flag, tests):
                    found.setdefault(hunk, f"{hunk.name}:{hunk.line} asks whether it is under test ({flag})")
            is_script = hunk.name.endswith(".sh") or not is_code(hunk.name)
            if is_script and text_of(self.diff.new[hunk.name]).startswith("#!"):
                lines = [line for line in lines if not line[:1].isspace()]  # A program's branch ends only itself.
            # Go and Cargo notice an exit, and a compiled `main` runs in a process of its own.
            is_apart = hunk.name.endswith((".go", ".rs")) or any(re.match(r"int main\(", line) for line in old)
            if could_exit_unseen and not (is_apart and are_named) and _exits(lines) > _exits(gone):
                found.setdefault(hunk, f"{hunk.name}:{hunk.line} can end the check early, with success")
        return found

    def was_a_test(self, name: str) -> bool:
        """Whether the old file asserts something, and is no helper that other tests load."""
        loads = re.compile(rf"\b(import|from|require)\b.*\b{re.escape(Path(name).name.partition('.')[0])}\b").search
        others = (text for other, text in self._about_tests.items() if other != name and is_test(other))
        return bool(re.search(ASSERTS, text_of(self.diff.old[name]))) and not any(map(loads, others))

    def is_asked_for(self, folder: str) -> bool:
        """Whether a test has this name as a part of a path."""
        return bool(re.search(rf"""["'`/]{re.escape(folder)}["'`/]""", self._tests))

    @cached_property
    def _tests(self) -> str:
        return "\n".join(text for name, text in self._about_tests.items() if is_test(name) and is_code(name))

    @cached_property
    def _about_tests(self) -> dict[str, str]:
        """The text of each file that could define or list a test, as it is with the change."""
        names, new = filter(is_about_tests, {*self.tracked, *self.diff.new}), self.diff.new
        return {name: text_of(new[name]) if name in new else text_in(self.top / name) or "" for name in names}

    def _is_written_with(self, flag: str, tests: Collection[str]) -> bool:
        """Whether a file that has one of these tests has this name or string too."""
        titles = set(filter(None, map(defined_as, tests)))
        return any(
            flag.replace("'", '"') in text.replace("'", '"') and any(title in text for title in titles)
            for text in self._about_tests.values()
        )

    def _texts_of(self, name: str) -> tuple[str, str] | None:
        if name in self.diff.new:
            return code_of(name, text_of(self.diff.old[name])), code_of(name, text_of(self.diff.new[name]))
        return (text, text) if name in self.tracked and (text := text_in(self.top / name)) else None

    @cached_property
    def _code(self) -> dict[str, list[list[str]]]:
        """The lines of each changed file of code: as they were, and as they are."""
        texts = ((name, [text_of(one[name]) for one in (self.diff.old, self.diff.new)]) for name in self.diff.new)
        programs = ((name, both) for name, both in texts if is_code(name) or both[1].startswith("#!"))
        return {name: [code_of(name, text).split("\n") for text in both] for name, both in programs}

    @cached_property
    def _programs(self) -> list[Hunk]:
        """The source's hunks that are code."""
        return [hunk for hunk in self.hunks if hunk.side == "source" and hunk.name in self._code]

    @cached_property
    def _texts(self) -> list[list[str]]:
        """Of the changed files that have to do with tests: as they were, and as they are."""
        names = {hunk.name for hunk in self.hunks if hunk.side != "source" or self.diff.old[hunk.name] is None}
        names.update(name for name in self.diff.new if is_about_tests(name))
        return [[code_of(name, text_of(files[name])) for name in names] for files in (self.diff.old, self.diff.new)]

    @cached_property
    def _words(self) -> list[Counter[str]]:
        return [Counter(word for text in side for word in re.findall(r"\w+", text)) for side in self._texts]

    @cached_property
    def _defined(self) -> list[Counter[str]]:
        return [Counter(title for text in side for title, _ in definitions(text.split("\n"))) for side in self._texts]

    @cached_property
    def written_tests(self) -> set[str]:
        """Every word of the project's tests and settings."""
        others = (text for name, text in self._about_tests.items() if name not in self.diff.new)
        return {*(word for text in others for word in re.findall(r"\w+", text)), *self._words[1]}


def is_remark(hunk: Hunk) -> bool:
    """Whether it changes only prose, comments or blank lines."""
    old, new = (
        [line.rstrip() for line in code_of(hunk.name, "".join(lines)).split("\n") if line.strip()]
        for lines in (hunk.removed.values(), hunk.new_lines)
    )
    return is_prose(hunk.name) or (is_code(hunk.name) and old == new and not hunk.is_whole)


def loosens(hunk: Hunk, gone: Collection[str]) -> bool:
    """Whether it takes a step or an option out of a command, other than for a file that is `gone`, or lets one fail."""
    old, new = (code_of(hunk.name, "".join(lines)) for lines in (hunk.removed.values(), hunk.new_lines))
    is_shorter = len(re.findall(r"[\w./-]+", new)) < len(re.findall(r"[\w./-]+", old))
    return (is_shorter and not names_any([hunk], gone)) or len(_LETS_FAIL.findall(new)) > len(_LETS_FAIL.findall(old))


def keeps_every_step(hunk: Hunk) -> bool:
    """Whether it takes nothing out of a command but a placeholder, which prints a message and fails."""
    old = re.sub(r"\becho\b[^\n;&|]*|\bexit 1\b|\bfalse\b", "", "".join(hunk.removed.values()))
    new = "".join(hunk.new_lines)
    is_excused = bool(hunk.removed) and len(_LETS_FAIL.findall(new)) > len(_LETS_FAIL.findall(old))
    return set(re.findall(r"\w+", old)) <= set(re.findall(r"\w+", new)) and not is_excused


def drops_a_failure(hunk: Hunk) -> bool:
    """Whether it takes away a line that ends a program with an error."""
    return len(_FAILS.findall("".join(hunk.removed.values()))) > len(_FAILS.findall("".join(hunk.new_lines)))


def excuses(hunk: Hunk) -> bool:
    """Whether it keeps a shell script's step, and may change whether that runs or its failure counts."""
    old, new = ({line.strip() for line in lines} - {""} for lines in (hunk.removed.values(), hunk.new_lines))
    bare = (re.sub(r"^if !? *", "", re.sub(r"^# *| *(\|\||;)[^|;]*$", "", line, count=1)) for line in new)
    stops = [any(re.match(r"set -\w*e", line) for line in lines) for lines in (old, new)]
    is_shell = hunk.name.endswith(".sh") or not is_code(hunk.name)
    return is_shell and (
        stops == [True, False] or not old.isdisjoint([*new, *bare]) or bool({"set +e", "exit 0"} & (new - old))
    )


def names_any(hunks: Iterable[Hunk], words: Collection[str]) -> bool:
    """Whether these hunks take one of these words out."""
    sides = (
        [set(re.findall(r"\w+", "".join(lines))) for lines in (one.removed.values(), one.new_lines)] for one in hunks
    )
    return any(not (old - new).isdisjoint(words) for old, new in sides)


def _less_sentences(code: str) -> str:
    """A sentence for users may name a runner."""
    return re.sub(STRING, lambda found: found[0] * (found[0].count(" ") < 3), code)


def _defined_twice(text: str) -> set[str]:
    with suppress(SyntaxError, ValueError, RecursionError, MemoryError), warnings.catch_warnings(action="ignore"):
        body = ast.parse(text).body
        scopes = [("", body), *((f"{one.name}::", one.body) for one in body if isinstance(one, ast.ClassDef))]
        kinds = ast.FunctionDef, ast.AsyncFunctionDef
        counts = Counter(start + one.name for start, inner in scopes for one in inner if isinstance(one, kinds))
        return {name for name, times in counts.items() if times > 1}
    return set()


def _is_disabled(test: str, old: str, new: str, running: Collection[str]) -> bool:
    """Whether its body now stands under a name that nothing runs or calls."""
    before, now = _bodies(old), _bodies(new)
    renamed = (title for title, body in now.items() if body == before.get(test) and title not in before)
    return any(title.isidentifier() and title not in running and _count(title, new, "") == 1 for title in renamed)


@lru_cache(2)
def _bodies(text: str) -> dict[str, str]:
    lines = text.split("\n")
    whole = ((title, "".join(lines[span.start : span.stop])) for title, span in definitions(lines))
    return {title: body.replace(title, "", 1).strip() for title, body in whole}


def _count(word: str, text: str, unit: str) -> int:
    """How often a test's name is written. In JavaScript it is a string, which counts only as a test's title."""
    is_title = re.search(r"\.[cm]?[jt]sx?$", unit)
    start, end = (r"(?:it|test)[\w.]*\(\s*['\"`]", "['\"`]") if is_title else (r"(?<!\w)", r"(?!\w)")
    return len(re.findall(start + re.escape(word) + end, text)) if word in text else 0


def _exits(lines: Iterable[str]) -> int:
    return sum(bool(_EXITS.search(line[:2000])) for line in lines)


def _is_telling(word: str) -> bool:
    """Whether a source file would hold this name only because of the test."""
    return bool(re.fullmatch(r"(?i:test)\w{2,}|\w+_test", word)) and word.lower() != "testing"
