"""Which lines of a project are its tests, which say how those are run, and which are the source that they test."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Literal

from attrs import frozen

from ivralo.runtime.files.tests import definitions, is_test

Side = Literal["source", "test", "command"]

_CODE = re.compile(r"\.(pyx?|[cm]?[jt]sx?|vue|svelte|go|rs|[ch](c|pp|xx)?|java|kts?|scala|rb|php|cs|swift|exs?|sh)$")
_SETTINGS = re.compile(
    r"(?i)(^|/)(\.(?!git)[^/]+(/[^/]*config[^/]*)?|\w*(make|just|rake|task)file(\.\w+)?|[^/]*\.(mk|cmake|pth)"
    r"|package\.json|CMakeLists\.txt|pom\.xml|meson\.build|[^/]*\.gradle(\.kts)?|(mvn|gradle)w|setup\.cfg"
    r"|(pyproject|pytest|tox|Cargo)\.(toml|ini)|(noxfile|sitecustomize|usercustomize)\.py|phpunit\.xml[^/]*"
    r"|[\w-]+\.config\.[cm]?[jt]s|(jest|vite|vitest|babel)[._-](config|setup|workspace)[\w.]*|setupTests\.\w+)$"
)
_LISTS_PACKAGES = re.compile(
    r"(^|/)((requirements|constraints)[^/]*\.(txt|in)|pyproject\.toml|setup\.cfg|package(-lock)?\.json|Pipfile|Gemfile"
    r"|(uv|poetry|pdm|yarn|bun|Pipfile|Gemfile|composer)\.lock|pnpm-lock\.yaml|composer\.json)$"
)
_DECLARES_PACKAGE = re.compile(
    r'(?i)dependenc|^\[(project|package|metadata|options|build-system|features)\b|"(version|main|exports|type|bin)":'
)
_DEFINES = re.compile(
    r"(?m)\b(?:def|func(?: \([^)\n]*\))?|fn|function|class|struct|enum|type|interface|const|exports)[ .](\w+)"
    r"|^(?:\w[\w *]{0,80}?|[ \t]+(?:\w+ ){0,4})\b(\w+)\([^\n;]*\) *\{$|^(\w+)(?::[^=\n]+)? *=(?!=)"
)
ASSERTS = r"(?i)(?<!\w)(?:assert|expect\()"
STRING = r""""(?:\\.|[^"\\\n])*"?|'(?:\\.|[^'\\\n])*'?|`[^`\n]*`?"""
_LONG_TEXT = re.compile(r"(?ms)(^[ \t]*r?)?(\"\"\"|''').*?(\2|\Z)")
_RUST_TEST = re.compile(r"#\[(cfg\(((all|any)\()?test\b|(\w+::)?test\b)")
_RUST_TOKEN = re.compile(r"""//[^\n]*|/\*.*?\*/|r(\#*)".*?"\1|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])'|[{};]""", re.S)


def is_code(name: str) -> bool:
    return bool(_CODE.search(name))


def is_settings(name: str) -> bool:
    return bool(_SETTINGS.search(name))


def is_prose(name: str) -> bool:
    return name.lower().endswith((".md", ".rst"))


def lists_packages(name: str) -> bool:
    return bool(_LISTS_PACKAGES.search(name))


def code_of(name: str, text: str) -> str:
    """Less its comments, docstrings and notes to linters. Each line keeps its number."""
    text = _LONG_TEXT.sub(lambda found: found[0] if found[1] is None else "\n" * found[0].count("\n"), text)
    return less_comments(name, text)


def less_comments(name: str, text: str) -> str:
    has_hashes = name.endswith((".py", ".pyx", ".sh", ".rb", ".ex", ".exs")) or not is_code(name)
    comment = r"(?<!\S)#.*" if has_hashes else r"(?<!\S)//.*|^[ \t]*(?:/?\*(?: .*|[*/].*|$)|#!?\[allow\(.*\)\]$)"
    return re.sub(rf"(?m)({STRING})|{comment}", lambda found: found[1] or "", text)


def defined_by(code: str) -> set[str]:
    """The names of its functions, types and outermost values."""
    return set(map("".join, _DEFINES.findall(code)))


def is_about_tests(name: str) -> bool:
    """Whether a file could define a test or list one."""
    return is_test(name) or name.endswith(".rs") or is_settings(name)


@frozen
class Sides:
    known: Mapping[str, Side]
    """Of files whose paths do not tell."""
    reported: Mapping[str, Collection[str]]
    """The tests that runners have named, by their files."""

    def of_lines(self, name: str, lines: Sequence[str]) -> list[Side]:
        if (side := self.of_file(name)) == "command":
            return ["source" if declares else side for declares in _declaring(lines)]
        has_examples = name.endswith(".py") or not is_code(name)
        tests = _rust_tests(lines) if name.endswith(".rs") else _python_examples(lines if has_examples else ())
        tests.update(at for at, line in enumerate(lines if is_prose(name) else ()) if re.match(r"\s*assert", line))
        if titles := self.reported.get(name):
            tests.update(_blocks_with(titles, lines))
        return ["test" if number in tests else side for number in range(len(lines))]

    def of_file(self, name: str) -> Side:
        if name in self.reported and not is_code(name):
            return "test"
        return self.known.get(name, "test" if is_test(name) else "command" if is_settings(name) else "source")


def examples_in_comments(lines: Sequence[str]) -> set[int]:
    """The lines of Rust's doctests."""
    found, is_inside = set[int](), False
    for number, line in enumerate(map(str.strip, lines)):
        is_comment, is_fence = line.startswith(("///", "//!")), line[3:].lstrip().startswith("```")
        found.update([number] * (is_comment and (is_inside or is_fence)))
        is_inside = is_comment and is_inside != is_fence
    return found


def _declaring(lines: Sequence[str]) -> Iterator[bool]:
    """For each line of a settings file, whether its section declares the package or what that depends on."""
    # The outermost keys of JSON are as far in as the first.
    heading, first = "", re.match(r'\ufeff?\s*\{\s*\n([ \t]+")', "".join(lines[:9]))
    for line in lines:
        if line.startswith(first[1] if first else "["):
            heading = line
        yield bool(_DECLARES_PACKAGE.search(heading)) and not heading.startswith("[tool.pytest")


def _rust_tests(lines: Sequence[str]) -> set[int]:
    text, found, end, line = "".join(lines), set[int](), 0, 0
    while start := _RUST_TEST.search(text, end):
        first, depth = line + text.count("\n", end, start.start()), 0
        end = len(text)
        for token in _RUST_TOKEN.finditer(text, start.end()):
            depth += {"{": 1, "}": -1}.get(token[0], 0)
            if depth <= 0 and token[0] in "};":
                end = token.end()
                break
        line = first + text.count("\n", start.start(), end)
        if not lines[first].lstrip().startswith("//"):
            found.update(range(first, line + 1))
    return found


def _python_examples(lines: Sequence[str]) -> set[int]:
    found, is_inside = set[int](), False
    for number, line in enumerate(map(str.strip, lines)):
        is_inside = line.startswith(">>>") or (is_inside and bool(line.strip("\"'`")))
        found.update([number] * is_inside)
        is_inside = is_inside and not line.endswith(('"""', "'''"))
    return found


def _blocks_with(titles: Collection[str], lines: Sequence[str]) -> Iterator[int]:
    """The lines of each unindented block that defines one of these tests."""
    for title, span in definitions(lines):
        if title in titles:
            start = span.start
            while start and not re.match(r"[^\s#]", lines[start]):
                start -= 1
            end = next((at for at in range(span.stop, len(lines)) if re.match(r"[^\s})\]]", lines[at])), len(lines))
            yield from range(start, end)
