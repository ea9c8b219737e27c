"""The files that a hook or a command line would run, as far as its text tells. It blocks, so use a thread."""

import fnmatch
import glob
import json
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from attrs import Factory, frozen

_LONGEST = 1 << 18
_COMMENT = re.compile(r"^\s*#(?!!).*", re.MULTILINE)
_EXISTS = re.compile(r"""\[ +(! +)?-f +["']?[\w./-]+["']?(?= +\])""")
_VARIABLE = re.compile(r"\$\{[^}\n]*\}|\$\w+")
_WORD = re.compile(r"[\w.~/*@+-]+")
_QUOTED = re.compile(r"""(?=["']([^"'\n]* [^"'\n]*)["'])""")
_MODULE = re.compile(r"(?:-m|\bimport|\bfrom)[ \t'\",]+\.*([\w.]*)(?:[ \t]+import[ \t]*(\([^)]*|[\w, ]+))?")
_IMPORTS = re.compile(r"\bimport[ \t]+([\w., \t]+)")
_RUNS_FOLDER = re.compile(r"\b(run-parts|find|ls)\s|listdir|iterdir|readdir")
_MOVES_ANYWHERE = re.compile(
    r"""(\b(cd|pushd)|-C|--(directory|prefix|cwd|dir))[ =]+["']?\$(\{?\w|\(\w+\))"""
    r"|--workspaces?\b|\b(pnpm|npm|yarn) .*(-r|-ws?|--recursive|--filter|\bworkspaces?)\b|\b(lerna|turbo)\b"
)
_READERS = r"(?:git grep|[ef]?grep|wc|cmp|diff|ruff|black|isort|flake8|shellcheck)"
_ARGUMENT = r"""(?>'[^'\n]*'|"(?:[^"`$\n]|\$(?!\())*"|[^\s'"`;&|<>()=\\]|(?<=\w)=)"""
_READS = rf"{_READERS}(?>[ \t]+{_ARGUMENT}+)+(?>[ \t]*(?:\d?>[ \t]*/dev/null|\d?>&\d))*[ \t]*"
# A whole pipeline of programs that only read their files, whose output goes to no other.
_ONLY_READS = re.compile(
    rf"(?:^|(?<=;)|(?<=&&)|(?<=\|\|))[ \t@]*(?:(?:if|elif|then|do|!)[ \t]+)*"
    rf"{_READS}(?:\|[ \t]*{_READS})*(?=$|;|&&|\|\|)",
    re.MULTILINE,
)
_RUNS_OUTPUT = re.compile(r"\beval\b|\|\s*(\S*/)?((ba|da|z|k)?sh|python|node|xargs)|[$<]\(\s*$", re.MULTILINE)
_NO_SHELL = re.compile(r"\.(py|[cm]?[jt]s)")
_STRING = re.compile(r"""(["'])([^"'\n]+)\1""")
_MOST_FOLDERS = 50
_LEFT_OUT_IN_JS = (".js", ".cjs", ".mjs", ".ts", "/index.js", "/index.ts")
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
    listed: Sequence[str] = Factory(list)
    """The repository's files, from its top. Any of them may be meant where a script does not tell the folder."""
    _entries: dict[Path, set[str]] = Factory(dict)
    _commands: dict[str, list[Path]] = Factory(dict)

    def reached(self, files: Iterable[Path], command: str = "") -> list[Path]:
        """These files, those that the command names, and all that they call in turn, with links resolved."""
        found: dict[Path, None] = {}
        waiting = [*((file, ()) for file in files), *self._named(command, self.top, (), True)]
        while waiting:
            named, entered = waiting.pop(0)
            if os.path.isfile(named) and (place := Path(os.path.realpath(named))) not in found:
                found[place] = None
                if not self._is_installed(place):
                    text = "" if _tasks_in(place) else _SELECTION.sub("", text_of(place))
                    for folder in {named.parent, place.parent}:
                        waiting += self._named(text, folder, entered, not _NO_SHELL.fullmatch(place.suffix))
        return list(found)

    def _is_installed(self, place: Path) -> bool:
        if place.is_relative_to(self.top):
            return bool({"node_modules", "site-packages"} & set(place.relative_to(self.top).parts))
        return place.is_relative_to("/usr") or place.is_relative_to("/nix")

    def _named(
        self, text: str, folder: Path, entered: Sequence[Path], is_shell: bool
    ) -> Iterator[tuple[Path, Sequence[Path]]]:
        """The files that the text may run, each with the folders that it may be run in."""
        text = _EXISTS.sub("[", _COMMENT.sub("", text)).replace(str(self.top), "")
        if not _RUNS_OUTPUT.search(text):
            text = _ONLY_READS.sub(lambda found: " ".join(["", *re.findall(_READERS, found[0])]), text)
        # What comes before `/check.sh` in `"$(dirname "$0")/check.sh"` is most often one of these folders.
        bases = [*dict.fromkeys((self.top, folder, folder.parent if folder != self.top else folder, *entered))]
        task_files, text, folders = self._with_tasks(text, bases, is_shell)
        entered = [*dict.fromkeys((*entered, *folders))][-_MOST_FOLDERS:]
        places = self._places(_VARIABLE.sub(" ", text), [*dict.fromkeys((*bases, *folders))], folders)
        return ((place, entered) for place in (*task_files, *places))

    def _folders(self, text: str, bases: Sequence[Path]) -> list[Path]:
        """The repository's folders that the text names. It may enter any of them, or put one before a file's name."""
        found: dict[Path, None] = {}
        for word in dict.fromkeys([*_WORD.findall(text), *_QUOTED.findall(text)]):
            for base in self._holding(word, (*bases, *list(found)[-_MOST_FOLDERS:])):
                if os.path.isdir(name := os.path.normpath(f"{base}/{word}")) and name.startswith(f"{self.top}/"):
                    found[Path(name)] = None
        return list(found)

    def _holding(self, path: str, folders: Iterable[Path]) -> Iterator[Path]:
        """The folders in which this path may exist. It spares most words a call of the system."""
        first = path.lstrip("/").partition("/")[0]
        for folder in folders:
            if (entries := self._entries.get(folder)) is None:
                entries = self._entries[folder] = {".", ".."}
                with suppress(OSError):
                    entries.update(name.casefold() for name in os.listdir(folder))
            if first.casefold() in entries:
                yield folder

    def _anywhere(self, ending: str) -> Iterator[Path]:
        return (self.top / name for name in self.listed if name.endswith(ending))

    def _places(self, text: str, bases: list[Path], folders: Sequence[Path]) -> Iterator[Path]:
        """Where the text's programs may be, which need not exist. Its paths start from any of `bases`."""
        if _RUNS_FOLDER.search(text):
            inside = (place for folder in folders for place in folder.glob("*"))
            yield from (place for place in inside if is_executable(place) and place.suffix != ".sample")
        words = _WORD.findall(text)
        run = _given_to_interpreters(words)
        for word in dict.fromkeys([*words, *_QUOTED.findall(text)]):
            yield from self._files_named(word, word in run, bases)
            if "*" in word:
                yield from _scripts_matching(word, bases, folders)
            if "/" not in word:
                yield from self._commands_named(word)
        yield from self._modules_imported(text, bases)

    def _files_named(self, word: str, is_run: bool, bases: list[Path]) -> Iterator[Path]:
        """The programs that a word may be the path of. With `is_run`, any file counts as one."""
        places = [base / word.lstrip("/") for base in self._holding(word, bases)]
        places.append(self.top / os.path.expanduser(word))
        if (is_run or re.match(r"\.?/\w", word)) and not any(map(os.path.exists, places)):
            places += self._anywhere("/" + word.removeprefix("./").lstrip("/"))
        yield from (place for place in places if is_run or _is_program(place))
        if word.startswith(("./", "../")):
            yield from (Path(f"{base / word}{ending}") for base in bases for ending in _LEFT_OUT_IN_JS)

    def _commands_named(self, word: str) -> list[Path]:
        """The repository's programs of that name, on PATH or among its npm packages."""
        if word not in self._commands:
            installed = filter(None, (on_path(word, self.top), self.top / "node_modules/.bin" / word))
            self._commands[word] = [one for one in installed if os.path.isfile(one) and one.is_relative_to(self.top)]
        return self._commands[word]

    def _modules_imported(self, text: str, bases: list[Path]) -> Iterator[Path]:
        """The files that Python may load for the text's imports and `-m` options."""
        several = [(name, "") for names in _IMPORTS.findall(text) for name in re.findall(r",\s*([\w.]+)", names)]
        for module, members in dict.fromkeys([*_MODULE.findall(text), *several]):
            path = module.strip(".").replace(".", "/")
            # With no path it is `from . import a`, which means the script's own folder or the one above.
            own = bases[:3] if members and not path else []
            for stem in (
                base / path for base in (*own, *self._holding(path, bases), *self._holding(f"{path}.py", bases))
            ):
                yield Path(f"{stem}.py")
                yield from (stem / f"{name}.py" for name in ("__init__", "__main__", *_WORD.findall(members)))

    def _with_tasks(self, text: str, bases: Sequence[Path], is_shell: bool) -> tuple[list[Path], str, list[Path]]:
        """The files of the task runners that it names, the text with the tasks that it starts, and its folders."""
        files: dict[Path, dict[str, str]] = {}
        while True:
            plain = _VARIABLE.sub(" ", text)
            # In other languages a bare word is a variable, and only a string names a folder.
            folders = self._folders(plain if is_shell else " ".join(one for _, one in _STRING.findall(plain)), bases)
            words = {"", *re.findall(r"[\w.:-]+", plain)}
            for runner, names in _TASK_FILES.items():
                if any(re.fullmatch(runner, word) for word in words):
                    places = [place for base in (*bases, *folders) for name in names for place in base.glob(name)]
                    if _MOVES_ANYWHERE.search(text):
                        places += (self.top / one for name in names for one in fnmatch.filter(self.listed, f"*/{name}"))
                    files |= {place: _tasks_in(place) for place in places if place not in files}
            started = [tasks.pop(name) for tasks in files.values() for name in words & tasks.keys()]
            if not started:
                return list(files), text, [*folders, *{place.parent for place in files} - {self.top}]
            text = "\n".join([text, *started])


def _given_to_interpreters(words: Iterable[str]) -> set[str]:
    """The words that follow one such as `sh` or `python`, up to the first that is no option."""
    is_run, run = False, set()
    for word in words:
        if is_run:
            run.add(word)
        is_run = bool(_RUNS_NEXT.fullmatch(os.path.basename(word))) or (is_run and word.startswith("-"))
    return run


def _scripts_matching(pattern: str, bases: Sequence[Path], folders: Sequence[Path]) -> Iterator[Path]:
    """Only executables and shell scripts, since most such patterns select source files to check."""
    roots = bases if re.match(r"/?[^/*]+/.*\*", pattern) else folders
    matched = (base / name for base in roots for name in glob.glob(pattern.lstrip("/"), root_dir=base))
    return (place for place in matched if is_executable(place) or place.suffix == ".sh")


def _is_program(place: Path) -> bool:
    """Whether a file can be run, and is not one that a script only reads."""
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
        text = _VARIABLE.sub(" ", _COMMENT.sub("", text_of(place))).replace("$(MAKE)", "make")
        rules = [(names.split(), body) for names, body in _RULE.findall(text) if not names.startswith(".")]
        tasks[""] = _RULE.sub("", text) + "".join(body for _, body in rules[:1])
        for names, body in rules:
            for name in names:
                tasks[name if re.fullmatch(r"[\w.-]+", name) else ""] += f"{body}\n"
    return dict(tasks)
