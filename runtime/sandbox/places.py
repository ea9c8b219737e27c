"""What a confined program needs of the user's machine, and what it must not find there."""

import os
import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

THROWAWAY_BYTES = 2 << 30
"""What a sandbox's programs may write outside their worktree. It is held in memory."""

_PRIVATE_FOLDERS = ("/home", "/root", "/Users", "/mnt", "/media", "/Volumes")
_CACHES = (
    *(".npm/_cacache", ".npm/_npx", ".yarn/berry/cache", ".bun/install", ".local/share/pnpm", ".cargo/registry"),
    *(".cargo/git", "go/pkg/mod", ".m2/repository", ".m2/wrapper", ".gradle/caches", ".gradle/wrapper"),
    *(".nuget/packages", ".ivy2/cache", ".hex/packages", ".local/share/virtualenvs", ".local/share/hatch"),
    *(f".cache/{name}" for name in ("pip", "uv", "pypoetry", "pre-commit", "go-build", "yarn", "node", "pnpm")),
    *(f".cache/{name}" for name in ("deno", "ms-playwright", "Cypress", "puppeteer", "composer", "coursier")),
)
_CACHE_VARIABLES = ("UV_CACHE_DIR", "PIP_CACHE_DIR", "GOCACHE", "GOMODCACHE", "YARN_CACHE_FOLDER", "VIRTUAL_ENV")
_TOOLS = (
    *(".pyenv", ".nvm", ".volta", ".asdf", ".tool-versions", ".rbenv", ".rvm", ".gem/ruby", ".sdkman", ".rustup"),
    *(".virtualenvs", ".conda/envs", ".local/lib", ".local/pipx", ".nix-profile", ".config/git/ignore"),
    *(f".local/share/{name}" for name in ("uv/python", "uv/tools", "pipx", "pypoetry", "mise", "fnm")),
)
_TOOL_VARIABLES = ("JAVA_HOME", "GOROOT", "RUSTUP_HOME", "CONDA_PREFIX", "PYENV_ROOT")
NAMING_VARIABLES = (*_CACHE_VARIABLES, *_TOOL_VARIABLES)
_INSTALLATION_MARKS = ("pyvenv.cfg", "conda-meta", "Cellar", "pkg/tool", "lib/modules", "shims")
# A project may have `bin` and `include` too, so of such a folder only what `make install` fills is shown.
_PREFIX_PARTS = ("bin", "sbin", "include", "lib", "lib64", "libexec", "share")
_KEYS = (
    *("~/.ssh", "~/.gnupg", "~/.aws", "~/.kube", "~/.docker", "~/.config/gh", "~/.config/gcloud", "~/.netrc"),
    *("~/.git-credentials", "~/.npmrc", "~/.pypirc", "/etc/shadow", "/etc/shadow-", "/etc/gshadow", "/etc/ssh"),
    "/etc/ssl/private",
)
_KEY_VARIABLES = (
    *("SSH_AUTH_SOCK", "GNUPGHOME", "KUBECONFIG", "GOOGLE_APPLICATION_CREDENTIALS", "AWS_SHARED_CREDENTIALS_FILE"),
    *("DOCKER_CONFIG", "GH_CONFIG_DIR", "NETRC", "XDG_RUNTIME_DIR", "XDG_CONFIG_HOME", "XAUTHORITY"),
)


def real(path: str | Path) -> Path:
    return Path(os.path.realpath(os.path.expanduser(path)))


def private_folders() -> list[Path]:
    """The homes and mounted disks. They are hidden whole, so that a key in a place nobody thought of is hidden too."""
    return [place for place in map(real, ("~", *_PRIVATE_FOLDERS)) if os.path.isdir(place) and place != place.parent]


def keys() -> list[Path]:
    """The usual places of keys, to hide where they lie outside the private folders."""
    return [*map(real, _KEYS), *map(real, _named(os.environ, _KEY_VARIABLES))]


def caches(environment: Mapping[str, str]) -> list[Path]:
    user = real("~")
    return [*(user / name for name in _CACHES), *_named(environment, _CACHE_VARIABLES)]


def toolchains(environment: Mapping[str, str]) -> list[Path]:
    return [*(real("~") / name for name in _TOOLS), *_named(environment, _TOOL_VARIABLES)]


def tools(environment: Mapping[str, str], dependencies: list[Path]) -> Iterator[Path]:
    """Installed programs: those on PATH, ivralo's Python, and the Python behind each virtual environment."""
    user = real("~")
    yield from toolchains(environment)
    yield Path(sys.base_prefix)
    folders = list(_named(environment, ("PATH",)))
    pythons = [sys.executable, shutil.which("python3"), *(folder / "bin/python" for folder in dependencies)]
    for link in map(Path, filter(None, pythons)):
        # Each link on the way must be there, not only the last.
        for _ in range(8):
            if not os.path.islink(link):
                break
            link = Path(os.path.normpath(link.parent / os.readlink(link)))
            folders.append(link.parent)
    for folder in set(folders):
        yield folder
        yield folder.parent / "lib/node_modules"
        for prefix in {folder.parent, real(folder).parent} - {user, real(user / ".local")}:
            if any(os.path.exists(prefix / mark) for mark in _INSTALLATION_MARKS):
                yield prefix
            elif os.path.exists(prefix / "include"):
                yield from (prefix / part for part in _PREFIX_PARTS)


def sockets() -> Iterator[Path]:
    """Those that something listens on. A read-only mount does not stop a connection."""
    with suppress(OSError), open("/proc/net/unix", "rb") as table:
        names = {line.rstrip(b"\n").split(None, 7)[-1] for line in table}
        yield from (real(os.fsdecode(name)) for name in names if name.startswith(b"/"))


def _named(environment: Mapping[str, str], variables: tuple[str, ...]) -> Iterator[Path]:
    for variable in variables:
        yield from (
            Path(os.path.normpath(path)) for path in environment.get(variable, "").split(":") if path[:1] == "/"
        )


def beside_programs(environment: Mapping[str, str]) -> set[Path]:
    """The folders that hold those on PATH."""
    return {real(folder).parent for folder in _named(environment, ("PATH",))}


def is_system(place: Path) -> bool:
    """Whether the system's packages own it."""
    return len(place.parts) < 2 or place.parts[1] in ("usr", "bin", "sbin", "lib", "nix", "snap", "System")
