"""What a run of the check did not cover: output that it did not rebuild, and packages that it did not install."""

import math
import os
import re
import stat
from collections.abc import Collection, Iterable, Iterator
from functools import cache
from pathlib import PurePath

from ivralo.runtime.files.tree import State, parent_of, state_of, within
from ivralo.runtime.proof.diff import Hunk, text_in
from ivralo.runtime.proof.reading import Reading, is_remark
from ivralo.runtime.proof.runs import Run
from ivralo.runtime.proof.sides import is_code, lists_packages
from ivralo.runtime.sandbox.credentials import is_in_package
from ivralo.runtime.text import listed
from ivralo.runtime.worker.project import Project

_COMPILED = re.compile(r"\.(pyx|go|rs|[ch](c|pp|xx)?|java|kt|scala|cs|swift)$")
_HEADER = re.compile(r"\.h(h|pp|xx)?$")
_BINARY = re.compile(r"\.(so(\.\d+)*|o|a|dylib|pyd|node|wasm|class|jar|rlib)$")
_BUNDLED = re.compile(r"\.([cm]?[jt]sx?|vue|svelte)$")
_HOLDS_PACKAGES = re.compile(r"(^|/)(node_modules(/@[^/]+)?|(site|dist)-packages)$")
_NAMES_PACKAGE = re.compile(r"""["']?([@\w][\w./-]*)["']?($|[ "'=<>~!^:@]+(v?\d|\w+:))""")
_INSTALLS = re.compile(r"\b(install|p?npm c?i|sync|uv run|tox|nox)\b")


def not_rebuilt(reading: Reading, run: Run, project: Project, ignored: Collection[str]) -> list[str]:
    """A sentence on each ignored file that seems to be built from a changed one, and stayed as it was. It blocks."""
    sources = {one.name for one in reading.hunks if one.side == "source" and is_code(one.name) and not is_remark(one)}
    found = dict[str, list[str]]()
    for source, products in _left_as_they_were(sources, reading, run, project, ignored):
        for name in [name for name in products if not _is_built_after(name, source, reading, project)][:1]:
            found.setdefault(name, []).append(source)
    if not (found or reading.diff.is_applied):
        found = dict.fromkeys(generated(reading, run, project, ignored)[:1], _unread(reading, run))
    return [f"{name} was not rebuilt, and is older than {listed(some, 3)}" for name, some in found.items()][:3]


def built_from_new(reading: Reading, old: Run, project: Project, ignored: Collection[str]) -> list[str]:
    """The products of the changed files that a run on the old ones had, without so much as reading those. It blocks."""
    unread = {one.name for one in reading.hunks if one.name in old.unread and is_code(one.name) and not is_remark(one)}
    left = _left_as_they_were(unread if reading.diff.is_applied else (), reading, old, project, ignored)
    return sorted({name for source, some in left for name in some if _is_built_after(name, source, reading, project)})


def generated(reading: Reading, run: Run, project: Project, ignored: Collection[str]) -> list[str]:
    """The ignored code that the source imports, and that was made anew after a change which the run never read.

    What the run builds itself is left out. It blocks.
    """

    def written(name: str) -> float:
        state = state_of((reading.diff.origin or project.top) / name)
        return state.modified if state else -math.inf

    if not (times := [time for time in map(written, _unread(reading, run)) if time > -math.inf]):
        return []
    first, built = min(times), {within(name, ignored) for name in run.written if is_code(name) or _BINARY.search(name)}
    code = (name for name, _ in _ignored(project, ignored) if is_code(name) and not is_in_package(name))
    tops = {name: top for name in code if (top := within(name, ignored)) and top not in built}
    stems = {name: PurePath(top).stem for name, top in tops.items() if written(name) >= first}
    loaded = reading.loaded(set(stems.values())) if stems else set()
    return sorted(name for name, stem in stems.items() if stem in loaded)


def _unread(reading: Reading, run: Run) -> list[str]:
    """The changed sources that can matter to the run only through what was built from them."""
    hunks = (one for one in reading.hunks if one.side == "source" and one.name in run.unread and not is_remark(one))
    return sorted({one.name for one in hunks if not lists_packages(one.name)})


def _is_built_after(product: str, source: str, reading: Reading, project: Project) -> bool:
    own = project.tree.get(source) if reading.diff.is_applied else None
    return bool(own and (project.tree.get(product) or own).modified >= own.modified)


def _left_as_they_were(
    sources: Collection[str], reading: Reading, run: Run, project: Project, ignored: Collection[str]
) -> Iterator[tuple[str, list[str]]]:
    """Each of these files, with the ignored ones that seem to be built from it and that the run did not write."""
    if not sources:
        return
    built, is_asked_for = dict[str, list[str]](), cache(reading.is_asked_for)

    def used(names: Iterable[str], source: str) -> list[str]:
        """A source that the check has read, if only as a linter does, leaves the products that the tests ask for."""
        own = (name for name in names if not is_in_package(name))
        return (
            list(names)
            if source in run.unread
            else [n for n in own if is_asked_for(PurePath(within(n, ignored) or n).name)]
        )

    for name in (name for name, state in _ignored(project, ignored) if is_product(name, state)):
        built.setdefault(_stem(name), []).append(name)
    rebuilt = set(map(_stem, run.written))
    binaries = [] if any(map(_BINARY.search, run.written)) else [n for one in built.values() for n in one]
    # A makefile that does not list a header leaves the objects of the other files that include it.
    headers, left = [name for name in sources if _HEADER.search(name)], built.keys() - rebuilt
    users = (name for name in project.tracked if headers and _stem(name) in left and _COMPILED.search(name))
    includers = [(name, text_in(reading.top / name) or "") for name in users if not _HEADER.search(name)]
    for source in sorted(name for name in sources if _stem(name) not in rebuilt or name in headers):
        copy, is_compiled = "/".join(["", *source.split("/")[-2:]]), bool(_COMPILED.search(source))
        alike = [name for name in built.get(_stem(source), ()) if not is_in_package(name) or name.endswith(copy)]
        if source in headers:
            includes = re.compile(rf'#\s*include\s*["<](.*/)?{re.escape(PurePath(source).name)}[">]').search
            objects = (one for name, text in includers if includes(text) for one in built[_stem(name)])
            alike = [*(alike if _stem(source) in left else ()), *(name for name in objects if name.endswith(".o"))]
        if is_compiled:
            alike = [name for name in alike or used(binaries, source) if not (is_code(name) or is_in_package(name))]
        elif not alike and _BUNDLED.search(source):  # A bundle has a name of its own, in a folder that is asked for.
            bundles = (name for name in binaries if _BUNDLED.search(name) and not is_in_package(name))
            alike = sorted(name for name in bundles if _stem(within(name, ignored) or "") in reading.written_tests)
        yield source, alike if is_compiled else used(alike, source)


def not_installed(reading: Reading, command: str, run: Run) -> list[str]:
    names = sorted({hunk.name for hunk in _uninstalled(reading, command, run)})
    which = "packages that are there now" if reading.diff.is_applied else "old packages"
    said = f"The patch changes {listed(names, 3)}, and the check installs nothing, so it ran with the {which}"
    return [said] if names else []


def repackaged(reading: Reading, command: str, run: Run, project: Project) -> list[str]:
    """The lists in which an applied change drops or replaces a package that the code loads. It blocks.

    That counts only if installed packages have come or gone with it.
    """

    def entries(lines: Iterable[str]) -> set[str]:
        parts = (part.strip() for line in lines if not _is_own_version(line) for part in re.split(r"[][{},]", line))
        return set(parts)

    hunks, since = _uninstalled(reading, command, run) if reading.diff.is_applied else [], reading.diff.since * 1e9
    own = (project.tree.get(name) for name in project.tree.folders if hunks and _HOLDS_PACKAGES.search(name))
    times = [*(one.modified for one in own if one), *(at for name, at in run.mark[2] if _HOLDS_PACKAGES.search(name))]
    lost = {
        (hunk.name, found[1])
        for hunk in (hunks if any(time > since for time in times) else ())
        for found in map(_NAMES_PACKAGE.match, entries(hunk.removed.values()) - entries(hunk.new_lines))
        if found
    }
    packages = sorted({package for _, package in lost})
    loaded = reading.loaded(packages) if packages else set()
    return sorted({name for name, package in lost if package in loaded})


def _uninstalled(reading: Reading, command: str, run: Run) -> list[Hunk]:
    """The changes to lists of packages, if the check installs none."""
    installed = any(is_in_package(name) and name.endswith(("/METADATA", "/package.json")) for name in run.written)
    changing = (hunk for hunk in reading.hunks if hunk.side == "source" and lists_packages(hunk.name))
    hunks = [hunk for hunk in changing if not all(map(_is_own_version, hunk.new_lines or [""]))]
    return [] if installed or _INSTALLS.search(command) else hunks


def built_since(changed: Iterable[str], project: Project, ignored: Collection[str]) -> list[str]:
    """The build products that are newer than the first of these changes, with what lies beside them by their names."""
    tree = project.tree
    first = min((state.modified for name in changed if (state := tree.get(name))), default=math.inf)
    newer = [name for name, state in _ignored(project, ignored) if state.modified >= first and not is_in_package(name)]
    stems = {(parent_of(name), _stem(name)) for name in newer if is_product(name, tree.get(name))}
    return [name for name in newer if (parent_of(name), _stem(name)) in stems]


def compiled_since(time: int, project: Project, ignored: Collection[str]) -> list[str]:
    """The objects, libraries and programs that have been built after that time."""
    newer = ((name, state) for name, state in _ignored(project, ignored) if state.modified > time)
    return [name for name, state in newer if is_product(name, state) and not (is_code(name) or is_in_package(name))]


def built_less(run: Run, other: Run) -> bool:
    """Whether it ended without an object, a program or code that the other run built."""
    return any(_BINARY.search(one) or is_code(one) or not PurePath(one).suffix for one in other.written - run.written)


def is_product(name: str, state: State | None) -> bool:
    """Whether an untracked file is of a kind that a build makes."""
    mode = state.mode if state else 0
    return bool(stat.S_ISREG(mode) and (_BINARY.search(name) or is_code(name) or mode & stat.S_IXUSR))


def _ignored(project: Project, ignored: Collection[str]) -> Iterator[tuple[str, State]]:
    for folder, listing in project.tree.folders.items() if ignored else ():
        names: Iterable[str] = listing if within(folder, ignored) else filter(ignored.__contains__, listing)
        for name in () if "node_modules" in folder or parent_of(folder) in project.environments else names:
            yield from [(name, listing[name])] * (not listing[name].is_folder)


def _stem(name: str) -> str:
    return os.path.basename(name).partition(".")[0].removeprefix("lib")


def _is_own_version(line: str) -> bool:
    return bool(re.match(r'(version *=|\s{0,2}"version")', line))
