"""Which files are tests, going by their paths, and which tests a file defines."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence, Set

_TEST = re.compile(
    r"(^|/)((?i:(unit|\w+[_-])?tests?)|__(tests|snapshots|mocks|fixtures)__|specs?|testing|test_?data|snapshots|e2e)/"
    r"|(^|/)(test[_-][^/]*|tests?(\.\w+)+|conftest\.py|[^/]*[._-](test|spec)s?(-d)?\.\w+|[^/]*[a-z]Tests?\.\w+)$"
    r"|\.(snap|golden)$"
)
_DEFINITION = re.compile(
    r"(?:\w+(?:\(\w+\))? ){0,4}(?:def|func|fn|fun|void|function|sub) (\w+)|TEST\w*\((?:\w+, ?)?(\w+)\)"
    r"""|(?:await )?[xf]?(?:it|test|specify)(?:\.\w+)*[( ](?:'([^']*)'|"([^"]*)"|`([^`]*)`)"""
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


def follows(old: str, new: str, gone: Set[str], come: Set[str], free: Set[str]) -> bool:
    """Whether a file of tests differs only in the `free` tests, its imports, and names `come` for names `gone`."""
    lost, added = set(re.findall(NAME, old)) & gone, set(re.findall(NAME, new)) & come

    def parts(text: str, names: Set[str]) -> tuple[Counter[str], Counter[str]]:
        """Its other definitions and lines, with a number for each of these names, and apart from them its imports."""
        lines, kept, imports, at = text.split("\n"), Counter[str](), Counter[str](), 0
        for title, span in [*definitions(lines), ("", range(len(lines), len(lines)))]:
            for line in filter(None, (line.strip(" \t,") for line in lines[at : span.start])):
                is_import = _IMPORT.search(line) or re.fullmatch(r"[\w\s,]+|[\w./\"]+|\W+", line)
                (imports if is_import else kept)[line if is_import else numbered(line, names)] += 1
            kept.update([numbered(" ".join(lines[span.start : span.stop]), names)] * (title not in free))
            at = span.stop
        return kept, imports

    def numbered(text: str, names: Set[str]) -> str:
        seen: dict[str, int] = {}
        text = re.sub(NAME, lambda one: f"\0{seen.setdefault(one[0], len(seen))}" if one[0] in names else one[0], text)
        return "".join(text.split())

    (before, old_imports), (now, imports) = parts(old, lost - added), parts(new, added - lost)
    aliases = [Counter(re.findall(r"(?:\bas|:) +(\w+)", "\n".join(one))) for one in (old_imports, imports)]
    is_needed = all(not gone.isdisjoint(re.findall(NAME, line)) for line in old_imports - imports if line[0].isalnum())
    return before == now and is_needed and not aliases[1] - aliases[0] and (bool(lost) or old_imports == imports)


def _parts(text: str) -> tuple[Counter[tuple[str, str]], Counter[str]]:
    lines, tests, inside = text.splitlines(), Counter[tuple[str, str]](), set[int]()
    for name, span in definitions(lines):
        tests[name, "".join("".join(lines[span.start : span.stop]).split())] += 1
        inside.update(span)
    return tests, Counter(filter(None, (line.strip(" \t,") for at, line in enumerate(lines) if at not in inside)))


def _depth(line: str) -> int:
    return len(line) - len(line.lstrip())
