"""The files that a hook or a command line would run, as far as its text tells. It blocks, so use a thread."""

import glob
import json
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from attrs import frozen

_LONGEST = 1 << 18
_COMMENT = re.compile(r"^\s*#(?!!).*", re.MULTILINE)
_VARIABLE = re.compile(r"\$\{[^}\n]*\}|\$\w+")
_WORD = re.compile(r"[\w.~/*@+-]+")
_QUOTED = re.compile(r"""(?=["']([^"'\n]* [^"'\n]*)["'])""")
_MODULE = re.compile(r"(?:-m|\bimport|\bfrom)[ \t'\",]+\.*([\w.]+)(?:[ \t]+import[ \t(]+([\w, ]+))?")
_SCRIPT = re.compile(r"\.((ba|z)?sh|fish|py|[cm]?[jt]s|rb|pl|php|lua|awk|sed|mk|ps1)$")
_RUNS_NEXT = re.compile(r"\.|source|(ba|da|z|k)?sh|python[\d.]*|node|ruby|perl|php|-f")
_RULE = re.compile(r"^([^\s:=][^:=\n]*)::?(?![:=])(.*(?:\n(?:\t.*|\r?$))*)", re.MULTILINE)
_SELECTION = re.compile(r"^[ -]*(files|exclude|glob): .*", re.MULTILINE)
# A task runner takes its commands from a file that nobody has to name.
_TASK_FILES = {
    r"npm|npx|pnpm|yarn|bun|lint-staged": ("package.json",),
    r"lint-staged": (".lintstagedrc*", "lint-staged.config.*"),
    r"pre[-_]commit|prek": (".pre-commit-config.y*ml",),
    r"lefthook": ("lefthook*.*", ".lefthook*.*"),
    r"g?make": ("[Mm]akefile", "GNUmakefile"),
    r"just": ("[Jj]ustfile",),
    r"tox": ("tox.*",),
    r"nox": ("noxfile.py",),
}


def on_path(name: str, folder: Path) -> Path | None:
    """What a shell in `folder` starts for this name, with the user's PATH."""
    places = (folder / entry / name for entry in os.environ.get("PATH", os.defpath).split(os.pathsep))
    return next(filter(is_executable, places), None)


def is_executable(place: Path) -> bool:
    return os.path.isfile(place) and os.access(place, os.X_OK)


def text_of(place: Path) -> str:
    """The start of a text file. Empty for anything else."""
    with suppress(OSError):
        # The files of /proc have no size, and reading one may wait.
        if os.path.isfile(place) and os.path.getsize(place):
            with place.open("rb") as file:
                data = file.read(_LONGEST)
            return "" if b"\0" in data[:80] else os.fsdecode(data.replace(b"\0", b""))
    return ""


@frozen
class Scripts:
    top: Path
    """The top of the repository, where git runs them."""

    def reached(self, files: Iterable[Path], command: str = "") -> list[Path]:
        """These files, those that the command names, and all that they call in turn, with links resolved."""
        found: dict[Path, None] = {}
        waiting = [*files, *self._named(command, self.top)]
        while waiting:
            named = waiting.pop(0)
            if (place := Path(os.path.realpath(named))) not in found and os.path.isfile(place):
                found[place] = None
                if not self._is_installed(place):
                    text = "" if _tasks_in(place) else _SELECTION.sub("", text_of(place))
                    waiting += (one for folder in {named.parent, place.parent} for one in self._named(text, folder))
        return list(found)

    def _is_installed(self, place: Path) -> bool:
        if place.is_relative_to(self.top):
            return bool({"node_modules", "site-packages"} & set(place.relative_to(self.top).parts))
        return place.is_relative_to("/usr") or place.is_relative_to("/nix")

    def _named(self, text: str, folder: Path) -> Iterator[Path]:
        # What comes before `/check.sh` in `"$(dirname "$0")/check.sh"` is most often one of these folders.
        bases = dict.fromkeys((self.top, folder, folder.parent if folder != self.top else folder))
        text = _VARIABLE.sub(" ", _COMMENT.sub("", text).replace(str(self.top), ""))
        task_files, text = self._with_tasks(text)
        yield from task_files
        words = _WORD.findall(text)
        is_run, run = False, set()
        for word in words:
            if is_run:
                run.add(word)
            is_run = bool(_RUNS_NEXT.fullmatch(os.path.basename(word))) or (is_run and word.startswith("-"))
        for word in dict.fromkeys([*words, *_QUOTED.findall(text)]):
            places = [base / word.lstrip("/") for base in bases] + [self.top / os.path.expanduser(word)]
            yield from (place for place in places if word in run or _is_program(place))
            if re.match(r"/?[^/*]+/.*\*", word):
                # Most such patterns select source files to check.
                matched = (base / name for base in bases for name in glob.glob(word.lstrip("/"), root_dir=base))
                yield from (place for place in matched if is_executable(place) or place.suffix == ".sh")
            if "/" not in word:
                installed = (on_path(word, self.top), self.top / "node_modules/.bin" / word)
                yield from (place for place in installed if place and place.is_relative_to(self.top))
        for module, members in _MODULE.findall(text):
            for stem in (base / module.strip(".").replace(".", "/") for base in bases):
                yield Path(f"{stem}.py")
                yield from (stem / f"{name}.py" for name in ("__init__", "__main__", *_WORD.findall(members)))

    def _with_tasks(self, text: str) -> tuple[list[Path], str]:
        """The files of the task runners that the text names, and the text with the tasks that it starts."""
        files: dict[Path, dict[str, str]] = {}
        while True:
            words = {"", *re.findall(r"[\w.:-]+", text)}
            for runner, names in _TASK_FILES.items():
                if any(re.fullmatch(runner, word) for word in words):
                    places = (place for name in names for place in self.top.glob(name) if place not in files)
                    files |= {place: _tasks_in(place) for place in places}
            started = [tasks.pop(name) for tasks in files.values() for name in words & tasks.keys()]
            if not started:
                return list(files), text
            text = "\n".join([text, *started])


def _is_program(place: Path) -> bool:
    """False for a file that a script only reads."""
    if not os.path.isfile(place):
        return False
    return bool(_SCRIPT.search(place.name)) or is_executable(place) or text_of(place).startswith("#!")


def _tasks_in(place: Path) -> dict[str, str]:
    """The commands of a package.json or a Makefile by task, with what may always run under the empty name."""
    tasks: dict[str, str] = defaultdict(str)
    if place.name == "package.json":
        tasks[""] = ""
        with suppress(ValueError, AttributeError, RecursionError):
            package = json.loads(text_of(place).removeprefix("\ufeff"))
            for name, command in package.get("scripts", {}).items():
                for caller in {name, re.sub("^(pre|post)", "", name) or name}:
                    tasks[caller] += f"{command}\n"
            tasks["lint-staged"] += str(list(package.get("lint-staged", {}).values()))
    elif place.name.lower() in ("makefile", "gnumakefile"):
        text = _VARIABLE.sub(" ", _COMMENT.sub("", text_of(place)))
        rules = [(names.split(), body) for names, body in _RULE.findall(text) if not names.startswith(".")]
        tasks[""] = _RULE.sub("", text) + "".join(body for _, body in rules[:1])
        for names, body in rules:
            for name in names:
                tasks[name if re.fullmatch(r"[\w.-]+", name) else ""] += f"{body}\n"
    return dict(tasks)
