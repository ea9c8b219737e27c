"""What a confined program needs of the user's machine. All else is left out of a sandbox."""

import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import chain
from pathlib import Path

from ivralo.runtime.files.scripts import text_of
from ivralo.runtime.files.tree import state_of

SYSTEM = (
    *("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/etc", "/opt", "/sys", "/snap", "/gnu/store"),
    *("/nix/store", "/nix/var/nix/profiles", "/run/current-system", "/System/Library", "/System/Cryptexes"),
    *("/System/Volumes/Preboot", "/Library", "/Applications/Xcode.app", "/private/etc", "/private/var/select"),
    *("/private/var/db/timezone", "/private/var/db/dyld"),
)
_SYSTEM_TOPS = {place.split("/")[1] for place in SYSTEM} - {"etc", "opt", "run", "private"}
_CACHED = (
    *("pip", "uv", "pypoetry", "pre-commit", "go-build", "yarn", "node", "node-gyp", "pnpm", "deno", "Cypress"),
    *("puppeteer", "composer", "coursier", "ccache"),
    "ms-playwright/[cfw]*",  # Its browsers, and not the profiles beside them.
)
_CACHES = (
    *(".npm/_cacache", ".npm/_npx", ".yarn/berry/cache", ".bun/install", ".local/share/pnpm", ".cargo/registry"),
    *(".cargo/git", "go/pkg", ".m2/repository", ".m2/wrapper", ".gradle/caches", ".gradle/wrapper", ".gradle/jdks"),
    *(".nuget/packages", ".ivy2/cache", ".hex/packages", ".local/share/virtualenvs", ".local/share/hatch"),
    *(".virtualenvs", ".ccache", "Library/pnpm"),
    *(f"{folder}/{name}" for folder in (".cache", "Library/Caches") for name in _CACHED),
)
_CACHE_VARIABLES = (
    *("UV_CACHE_DIR", "PIP_CACHE_DIR", "POETRY_CACHE_DIR", "POETRY_VIRTUALENVS_PATH", "WORKON_HOME", "VIRTUAL_ENV"),
    *("UV_PROJECT_ENVIRONMENT", "GOCACHE", "GOMODCACHE", "YARN_CACHE_FOLDER", "npm_config_store_dir", "PNPM_HOME"),
    *("COREPACK_HOME", "DENO_DIR", "PLAYWRIGHT_BROWSERS_PATH", "CYPRESS_CACHE_FOLDER", "PUPPETEER_CACHE_DIR"),
    *("CCACHE_DIR", "NUGET_PACKAGES", "PRE_COMMIT_HOME", "COMPOSER_CACHE_DIR"),
)
_SETTINGS = (
    *(".cargo/config.toml", ".cargo/config", ".m2/settings.xml", ".m2/toolchains.xml", ".gradle/gradle.properties"),
    *(".gradle/init.gradle", ".npmrc", ".yarnrc", ".yarnrc.yml", ".bunfig.toml", ".condarc", ".gemrc", ".pip/pip.conf"),
    *(".config/uv/uv.toml", ".tool-versions", "Library/Preferences/pnpm/rc"),
    *(
        f"{folder}/{name}"
        for folder in (".config", "Library/Application Support")
        for name in ("pip/pip.conf", "pypoetry/config.toml", "go/env", "pnpm/rc", "mise/config.toml")
    ),
)
_MOVES_CACHE = re.compile(
    r"""(?im)^[\s<]*(?:\w*cache(?:-?dir|-?folder)?|store-dir|localRepository)[\s=:>"']+(~?/[^"'<\s]+)"""
)
_SETTING_VARIABLES = ("PIP_CONFIG_FILE", "UV_CONFIG_FILE", "npm_config_userconfig", "GOENV", "CONDARC")
_TOOLS = (
    *(".pyenv", ".nvm", ".volta", ".asdf", ".rbenv", ".rvm", ".gem/ruby", ".sdkman", ".rustup", ".conda/envs"),
    *(".local/lib", ".local/pipx", ".nix-profile", "Library/Application Support/pypoetry/venv"),
    *(f".local/share/{name}" for name in ("uv/python", "uv/tools", "pipx", "pypoetry", "mise", "fnm")),
)
_TOOL_VARIABLES = (
    *("JAVA_HOME", "GOROOT", "RUSTUP_HOME", "CONDA_PREFIX", "PYENV_ROOT", "NVM_DIR", "UV_PYTHON_INSTALL_DIR"),
    *("UV_TOOL_DIR", "ANDROID_HOME", "LD_LIBRARY_PATH", "PKG_CONFIG_PATH", "SSL_CERT_FILE", "SSL_CERT_DIR"),
    *("REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"),
)
_MOVED_BY = {
    ".cargo": "CARGO_HOME",
    "go": "GOPATH",
    ".gradle": "GRADLE_USER_HOME",
    ".npm": "npm_config_cache",
    ".cache": "XDG_CACHE_HOME",
    ".config": "XDG_CONFIG_HOME",
    ".local/share": "XDG_DATA_HOME",
    ".local/state": "XDG_STATE_HOME",
}
_INSTALLATION_MARKS = ("pyvenv.cfg", "conda-meta", "Cellar", "pkg/tool", "lib/modules", "shims")
# A project may have `bin` and `include` too, so of such a folder only what `make install` fills is shown.
_PREFIX_PARTS = ("bin", "sbin", "include", "lib", "lib64", "libexec", "share")


def real(path: str | Path) -> Path:
    return Path(os.path.realpath(os.path.expanduser(path)))


def homes(environment: Mapping[str, str]) -> list[Path]:
    """The user's home, and the parts of it that variables have moved elsewhere."""
    # Output that the user builds there meanwhile would pass for newer than a coder's edit, so it starts empty.
    return [real("~"), *_named(environment, [*_MOVED_BY.values(), "CARGO_TARGET_DIR"])]


def caches(environment: Mapping[str, str], top: Path) -> list[Path]:
    """Package managers' caches, wherever variables or settings that are not the project's have moved them."""
    files = (one for one in settings(environment) if os.path.isfile(one) and not passes_through(one, top))
    moved = [Path(os.path.expanduser(path)) for one in files for path in _MOVES_CACHE.findall(text_of(one))]
    usual = (one.parent.glob(one.name) if "*" in one.name else [one] for one in _at_home(environment, _CACHES))
    named = chain.from_iterable(map(_less_its_project, _named(environment, _CACHE_VARIABLES)))
    return [*chain.from_iterable(usual), *moved, *named]


def settings(environment: Mapping[str, str]) -> list[Path]:
    """The files that tell package managers of mirrors and the like."""
    return [*_at_home(environment, _SETTINGS), *_named(environment, _SETTING_VARIABLES)]


def toolchains(environment: Mapping[str, str]) -> list[Path]:
    return [*_at_home(environment, _TOOLS), *_named(environment, _TOOL_VARIABLES), Path(sys.base_prefix)]


def program_folders(environment: Mapping[str, str], top: Path) -> set[Path]:
    """Those on PATH, and each `bin` that a link in them leads through. None is of the choosing of the project `top`."""
    folders = {folder for folder in _named(environment, ["PATH"]) if not passes_through(folder, top)}
    links = [Path(sys.executable)]
    for folder in folders:
        with suppress(OSError), os.scandir(folder) as entries:
            if not is_system(real(folder)) or "local" in folder.parts:
                links += (Path(one) for one in entries if one.is_symlink())
    steps = ((link, step.parent) for link in links for step in _steps(link) if step.parent.name == "bin")
    return folders | {step for link, step in steps if step not in folders and not passes_through(link, top)}


def installed(environment: Mapping[str, str], top: Path) -> frozenset[tuple[str, int]]:
    """The folders outside `top` that gain or lose an entry when a package is installed, each with its time."""
    programs, roots = [*_named(environment, ["PATH"])], [*toolchains(environment), *caches(environment, top)]
    holders = [*(root for root in roots if "envs" in root.name), *(root / "virtualenvs" for root in roots)]
    holders += (root / "versions" for root in roots)
    prefixes = {*(one.parent for one in (*programs, *roots)), *roots, *(one for at in holders for one in at.glob("*"))}
    folders = [*programs, *(one for prefix in prefixes for one in prefix.glob("lib/python*/*-packages"))]
    states = ((str(folder), state_of(real(folder))) for folder in folders if not folder.is_relative_to(top))
    there = ((str(root), 0) for root in roots if os.path.exists(root))
    return frozenset([*((name, state.modified) for name, state in states if state), *there])


def way_to(place: Path) -> Iterator[Path]:
    """Each link that is followed to reach a place, and then where it really is."""
    for _ in range(40):
        if not (link := next((one for one in (*reversed(place.parents), place) if os.path.islink(one)), None)):
            break
        yield Path(os.path.normpath(link))
        place = link.parent / os.readlink(link) / place.relative_to(link)
    yield Path(os.path.normpath(place))


def passes_through(place: Path, top: Path) -> bool:
    """Whether it is in that folder, or is reached by a link there."""
    return any(step.is_relative_to(top) for step in way_to(place))


def installed_with(folder: Path) -> Iterator[Path]:
    """A folder of programs, and what those need beside it."""
    yield from (folder, folder.parent / "lib/node_modules")
    for prefix in {folder.parent, real(folder).parent} - {real("~"), real("~/.local")}:
        if any(os.path.exists(prefix / mark) for mark in _INSTALLATION_MARKS):
            yield from _less_its_project(prefix)
        elif os.path.exists(prefix / "include"):
            yield from (prefix / part for part in _PREFIX_PARTS)
        elif any(prefix.glob("lib/*.so")):
            yield prefix / "lib"


def _less_its_project(folder: Path) -> list[Path]:
    """The folder, or only the environment's parts if a Python environment was made in a repository's own folder."""
    is_project = all(os.path.exists(folder / mark) for mark in ("pyvenv.cfg", ".git"))
    return [folder / part for part in (*_PREFIX_PARTS, "pyvenv.cfg")] if is_project else [folder]


def sockets() -> Iterator[Path]:
    """Those that something listens on. A read-only mount does not stop a connection."""
    with suppress(OSError), open("/proc/net/unix", "rb") as table:
        names = {line.rstrip(b"\n").split(None, 7)[-1] for line in table}
        yield from (real(os.fsdecode(name)) for name in names if name.startswith(b"/"))


def is_system(place: Path) -> bool:
    """Whether the system's packages own it."""
    return len(place.parts) < 2 or place.parts[1] in _SYSTEM_TOPS


def _steps(link: Path) -> Iterator[Path]:
    for _ in range(8):
        if os.path.islink(link):
            target = link.parent / os.readlink(link)
            yield (link := real(target.parent) / target.name if ".." in target.parts else target)


def _at_home(environment: Mapping[str, str], names: Iterable[str]) -> Iterator[Path]:
    user, moved = real("~"), {f"{part}/": list(_named(environment, [by])) for part, by in _MOVED_BY.items()}
    for name in names:
        yield user / name
        yield from (to / name.removeprefix(part) for part in moved if name.startswith(part) for to in moved[part])


def _named(environment: Mapping[str, str], variables: Iterable[str]) -> Iterator[Path]:
    for variable in variables:
        value = environment.get(variable) or environment.get(variable.upper(), "")
        yield from (Path(os.path.normpath(path)) for path in value.split(":") if path[:1] == "/")
