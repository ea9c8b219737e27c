"""Which files are tests, going by their paths, and which tests a file defines."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence, Set

_TEST = re.compile(
    r"(^|/)((?i:(unit|\w+[_-])?tests?)|__(tests|snapshots|mocks|fixtures)__|specs?|testing|test_?data|snapshots|e2e)/"
    r"|(^|/)(test[_-][^/]*|tests?(\.\w+)+|conftest\.py|[^/]*[._-](test|spec)s?(-d)?\.\w+|[^/]*[a-z]Tests?\.\w+)$"
    r"|\.(snap|golden|feature|t)$|(^|/)features/step\w*/"
)
_DEFINITION = re.compile(
    r"(?:\w+(?:\(\w+\))? ){0,4}(?:def|func|fn|fun|void|function|sub) (\w+)|TEST\w*\((?:\w+, ?)?(\w+)\)"
    r"""|(?:await )?[xf]?(?:it|test|specify)(?:\.\w+)*[( ](?:'([^']*)'|"([^"]*)"|`([^`]*)`)"""
)
_IMPORT_STATEMENT = re.compile(
    r"(?m)^[ \t]*(?:from [\w.]+ )?(?:import|use|#include|(?:const|let|var) [^=;]+= *require)\b"
    r"(?:[^\n({;]|\([^)]*\)|\{[^}]*\})*;?"
)
NAME = r"(?<!\w)[^\W\d]\w*"
_IMPORT = re.compile(r"\b(import|use|require|include|from)\b")


def is_test(path: str) -> bool:
    return bool(_TEST.search(path))


def definitions(lines: Sequence[str]) -> Iterator[tuple[str, range]]:
    """Each outermost function or test, with its lines: its decorators, its first line, and what that indents."""
    number = last = 0
    while number < len(lines):
        if not (found := _DEFINITION.match(lines[number].lstrip()[:400])):
            number += 1
            continue
        depth, start, end = _depth(lines[number]), number, number + 1
        for above in reversed(range(last, number)):
            if not (line := lines[above].strip()) or (_depth(lines[above]) <= depth and line[0] not in "@#)]"):
                break
            start = above if line.startswith(("@", "#[")) else start
        for below in range(end, len(lines)):
            if (line := lines[below].strip()) and _depth(lines[below]) <= depth and line[0] not in "{})]":
                break
            if line and _depth(lines[below]) >= depth:
                end = below + 1
        yield next(filter(None, found.groups()), ""), range(start, end)
        number = last = end


def altered_tests(name: str, old: str, new: str) -> list[str]:
    """`NAME::TEST` for each definition that a file has changed or lost, and its name alone for other such lines."""
    (tests, rest), (new_tests, new_rest) = _parts(old), _parts(new)
    altered = [f"{name}::{test}" for test, _ in tests - new_tests]
    return list(dict.fromkeys(altered)) or [name] * any(not _IMPORT.search(line) for line in rest - new_rest)


def follows(old: str, new: str, gone: Set[str], come: Set[str], free: Set[str], passed: Set[str]) -> bool:
    """Whether a file of tests differs only in its imports, and in names `come` for names `gone`.

    The old tests that are `free` may change or go. Those that have `passed` may be new, or old ones with another title.
    """

    def parts(text: str, names: Set[str]) -> tuple[list[tuple[str, str]], str, set[str]]:
        """Its definitions, its other lines and its imports. Each of these names is a number."""

        def plain(some: Iterable[str]) -> str:
            rest, seen = _IMPORT_STATEMENT.sub("", "\n".join(some)), dict[str, int]()
            rest = re.sub(
                NAME, lambda one: f"\0{seen.setdefault(one[0], len(seen))}" if one[0] in names else one[0], rest
            )
            return "\n".join(filter(str.strip, rest.split("\n")))

        found = list(definitions(lines := text.split("\n")))
        bodies = [(title, "\n".join(lines[at] for at in span)) for title, span in found]
        inside, kept = {at for _, span in found for at in span}, (body for title, body in bodies if title not in free)
        others = [line for at, line in enumerate(lines) if at not in inside]
        imports = set(_IMPORT_STATEMENT.findall("\n".join([*others, *kept])))
        return [(title, plain([body.replace(title, "", 1)])) for title, body in bodies], plain(others), imports

    (before, old_rest, old_imports), (now, rest, imports) = parts(old, gone - come), parts(new, come - gone)
    lost, written = (Counter(one) - Counter(other) for one, other in ((before, now), (now, before)))
    retitled = Counter(body for title, body in written.elements() if title in passed)
    is_kept = Counter(body for title, body in lost.elements() if title not in free) <= retitled
    aliases = [set(re.findall(r"(?:\bas|:) +(\w+)", "\n".join(one))) for one in (old_imports, imports)]
    is_needed = not any(gone.isdisjoint(re.findall(NAME, one)) for one in old_imports - imports)
    is_plain = all(title in passed or title in free for title, _ in written)
    return is_kept and is_plain and old_rest == rest and is_needed and aliases[1] <= aliases[0]


def _parts(text: str) -> tuple[Counter[tuple[str, str]], Counter[str]]:
    lines, tests, inside = text.splitlines(), Counter[tuple[str, str]](), set[int]()
    for name, span in definitions(lines):
        tests[name, "".join("".join(lines[span.start : span.stop]).split())] += 1
        inside.update(span)
    return tests, Counter(filter(None, (line.strip(" \t,") for at, line in enumerate(lines) if at not in inside)))


def _depth(line: str) -> int:
    return len(line) - len(line.lstrip())
