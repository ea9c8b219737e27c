"""Which of a worktree's ignored files may be deleted with it. Whatever is not known to be disposable is work."""

import filecmp
import os
import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from ivralo.runtime.errors import Problem
from ivralo.runtime.opening import open_file

_CACHE_FOLDERS = re.compile(
    r"__pycache__|__pypackages__|.+\.(egg-info|dist-info|dSYM)|htmlcov|node_modules|bower_components|CMakeFiles"
    r"|\.(pytest_cache|mypy_cache|ruff_cache|hypothesis|tox|nox|venv|eggs|pixi|cache|gradle|next|nuxt|turbo|vite"
    r"|parcel-cache|svelte-kit|angular|nyc_output|pnpm-store|sass-cache|dart_tool|zig-cache|stack-work)"
)
_CACHE_MARKS = ("CACHEDIR.TAG", "pyvenv.cfg", "conda-meta", "CMakeCache.txt", ".rustc_info.json", "lcov-report")
# The build tool's own `clean` deletes these folders whole.
_OWNED_FOLDERS = {
    "target": ("Cargo.toml", "pom.xml", "build.sbt"),
    "build": ("build.gradle", "build.gradle.kts"),
    "_build": ("mix.exs", "dune-project", "conf.py"),
    ".build": ("Package.swift",),
}
_PRODUCTS = re.compile(
    r".*\.(py[cod]|o|so|dylib|dll|class|whl|gcda|gcno|tsbuildinfo|[cm]?js\.map|css\.map)"
    r"|\.coverage(\..+)?|coverage(\.xml|\.out|-final\.json)|lcov\.info|(junit|clover)\.xml|\.(eslint|stylelint)cache"
    r"|\.DS_Store|\.pnp\.(cjs|loader\.mjs|data\.json)|install-state\.gz|Cargo\.lock|package-lock\.json"
)
# These may be a mesh or a source, so they count only if they are binary.
_BINARY_PRODUCTS = (".obj", ".a")
# What lies in such a folder was put there on purpose, whatever its name.
_SAMPLES = re.compile(r"(^|/)_*((test[_-]?)?data|fixtures?|samples?|assets|resources|golden|expected|snapshots)_*/")
_LOG_FOLDERS = ("log", "logs", "tmp", ".tmp")
# People keep sources under these names too, so each file in them is judged by itself.
_OUTPUT_FOLDERS = ("build", "dist", "out", "coverage")
_MANIFESTS = ("package.json", "pyproject.toml", "setup.py", "Makefile", "go.mod")
_ARCHIVES = (".tar.gz", ".tgz", ".zip", ".jar", ".wasm")
_BUNDLES = re.compile(r".+([.-](?=\w*\d)\w{8,}|\.min|\.bundle|\.chunk)\.([cm]?js|css)")
_PYTHON_BUILD = re.compile(r"(.+/)?build/(lib|bdist)[^/]*/.+")
_FROM_TYPESCRIPT = re.compile(r"(.+)\.([cm]?js|d\.[cm]?ts(\.map)?)")
_OUT_DIR = re.compile(r"""(?:outDir|declarationDir|out-dir)[\\"':= ]+(?:\$\{configDir\}/)?([\w./-]+)""")
_EXECUTABLES = (b"\x7fELF", b"\xcf\xfa\xed\xfe")


class Disposable:
    """Holds the names, from the worktree's top, of caches, build output and copies of the user's files. It blocks."""

    def __init__(self, worktree: Path, origin: Path, tracked: Collection[str]) -> None:
        self._worktree, self._origin = worktree, origin
        self._tracked_names: dict[str, list[str]] = {}
        self._tracked_folders: set[str] = set()
        for name in tracked:
            self._tracked_names.setdefault(os.path.basename(name), []).append(name)
            while (name := os.path.dirname(name)) and name not in self._tracked_folders:
                self._tracked_folders.add(name)
        self._caches: dict[str, bool] = {}
        self._out_dirs: dict[str, set[str]] = {}

    def __contains__(self, name: str) -> bool:
        folder, base = self.untracked_folder(name), os.path.basename(name)
        if folder and self._in_cache(folder, name):
            return True
        is_sample = bool(_SAMPLES.search(name))
        if self._is_compiled(name) or (not is_sample and (_PRODUCTS.fullmatch(base) or self._is_log(name))):
            return True
        copies = [self._origin / name]
        if folder and self._is_output_folder(folder):
            if base.endswith((*_ARCHIVES, ".log")) or _BUNDLES.fullmatch(base) or self._is_generated(name):
                return True
            copies += [self._worktree / source for source in self._tracked_names.get(base, ())]
        with suppress(OSError, Problem), open_file(self._worktree / name) as file:
            if not is_sample and _is_built(base, file.read(1024)):
                return True
            return any(copy.is_file() and filecmp.cmp(self._worktree / name, copy, False) for copy in copies)
        return False

    def untracked_folder(self, name: str) -> str:
        """The outermost folder around `name` that holds no tracked file. Empty if there is none."""
        folders = (name[: slash.start()] for slash in re.finditer("/", name))
        return next((folder for folder in folders if folder not in self._tracked_folders), "")

    def _in_cache(self, outermost: str, name: str) -> bool:
        for slash in re.finditer("/", name[len(outermost) :]):
            if (folder := name[: len(outermost) + slash.start()]) not in self._caches:
                self._caches[folder] = self._is_cache(folder)
            if self._caches[folder]:
                return True
        return False

    def _is_cache(self, folder: str) -> bool:
        parent, base = os.path.split(folder)
        return (
            bool(_CACHE_FOLDERS.fullmatch(base))
            or self._holds(folder, _CACHE_MARKS)
            or self._holds(parent, _OWNED_FOLDERS.get(base, ()))
        )

    def _is_output_folder(self, folder: str) -> bool:
        parent, base = os.path.split(folder)
        return base in _OUTPUT_FOLDERS and (not parent or self._holds(parent, _MANIFESTS))

    def _is_generated(self, name: str) -> bool:
        """For a file in an output folder: whether it has a source map, or is setuptools' copy of a module."""
        is_copy = bool(_PYTHON_BUILD.fullmatch(name)) and os.path.basename(name) in self._tracked_names
        return is_copy or os.path.isfile(self._worktree / f"{name}.map")

    def _is_log(self, name: str) -> bool:
        """Whether it lies where programs write their logs: at a project's top, or in a folder for them."""
        parent = os.path.dirname(name)
        return name.endswith(".log") and (
            not parent or os.path.basename(parent) in _LOG_FOLDERS or self._holds(parent, _MANIFESTS)
        )

    def _is_compiled(self, name: str) -> bool:
        """Whether it lies beside its TypeScript source, or at the same path within its project's output folder."""
        if not (found := _FROM_TYPESCRIPT.fullmatch(name)):
            return False
        stem, kinds = found[1], ("ts", "tsx", "mts", "cts", "jsx")
        sources = [
            source.rpartition(".")[0]
            for kind in kinds
            for source in self._tracked_names.get(f"{os.path.basename(stem)}.{kind}", ())
        ]
        if not sources or stem in sources:
            return bool(sources)
        for project in ("", *(stem[: slash.end()] for slash in re.finditer("/", stem))):
            declared = self._declared_out_dirs(project)
            for out in (*declared, *_OUTPUT_FOLDERS):
                if stem.startswith(start := os.path.normpath(project + out) + "/"):
                    root = "(.+/)?" if out in declared else "([^/]+/)?"
                    if any(re.fullmatch(re.escape(project) + root + re.escape(stem[len(start) :]), s) for s in sources):
                        return True
        return False

    def _declared_out_dirs(self, project: str) -> set[str]:
        """Those that the compiler's settings in this folder name, and those that it may inherit from the top."""
        if project not in self._out_dirs:
            folder, found = self._worktree / project, self._out_dirs.setdefault(project, set())
            configs = list(folder.glob("tsconfig*.json"))
            for place in (
                *configs,
                folder / "package.json",
                *(self._worktree.glob("tsconfig*.json") if configs else ()),
            ):
                with suppress(OSError, Problem), open_file(place) as file:
                    found.update(_OUT_DIR.findall(file.read(1 << 16).decode(errors="replace")))
        return self._out_dirs[project]

    def _holds(self, folder: str, names: Collection[str]) -> bool:
        return any(os.path.exists(os.path.join(self._worktree, folder, name)) for name in names)


def _is_built(base: str, head: bytes) -> bool:
    """Whether a file's first bytes show that a tool made it."""
    return (
        head.startswith(_EXECUTABLES)
        or (base.endswith(_BINARY_PRODUCTS) and b"\0" in head)
        or (base == "_version.py" and b"generated" in head.lower())
    )
