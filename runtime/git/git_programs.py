"""The programs that the user's own git would start for a command: hooks, and those that settings name."""

import glob
import os
import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

from attrs import frozen

from ivralo.runtime.files.scripts import is_executable
from ivralo.runtime.git.git import Git
from ivralo.runtime.git.settings import QUERY, Setting, parse

_ANY_HOOKS = ("post-index-change",)
_COMMIT_HOOKS = ("pre-commit", "prepare-commit-msg", "commit-msg", "post-commit", "pre-auto-gc")
_HOOKS = {
    "commit": (*_COMMIT_HOOKS, "reference-transaction", *_ANY_HOOKS),
    "push": ("pre-push", "reference-transaction"),
    **dict.fromkeys(("status", "diff", "log", "show", "blame", "grep", "ls-files", "add", "rev-parse"), _ANY_HOOKS),
    "rev-list": (),
}
_ALWAYS = r"core\.fsmonitor|hook\..*\.command"
_FILTERS = r"filter\..*\.(clean|smudge|process)|lfs\.extension\..*\.(clean|smudge)|gc\.recentobjectshook"
_SIGNING = r"gpg\.(.*\.)?program|gpg\.ssh\.defaultkeycommand"
_TRANSPORT = (
    r"core\.(sshcommand|gitproxy|askpass|alternaterefscommand)|credential\.(.*\.)?helper"
    r"|remote\..*\.(receivepack|uploadpack|vcs|url|pushurl)|lfs\.customtransfer\..*\.path|url\.ext::.*"
)
# These read no file of the work tree. A filter runs only on what they hand to another program, or merge anew.
_OF_HISTORY = ("log", "show")
_CONVERTING = re.compile(r"diff\.external|diff\..*\.(command|textconv)|merge\.renormalize")
_OF_REFS = ("rev-list", "rev-parse", "branch")
_OTHERS = r"diff\.external|diff\..*\.(command|textconv)|merge\..*\.driver|trailer\..*\.(cmd|command)"
# A key, a newline and a value. These start nothing, or an installed program with its standard arguments.
_HARMLESS = re.compile(
    r".*\n(|true|false|yes|no|on|off|0|1)"
    r"|remote\..*\.(push)?url\n(?!ext::).*"
    r"|filter\.lfs\.\w+\ngit[- ]lfs (filter-process|clean|smudge)( --skip)?( --)?( %f)?"
    r'|(filter|diff)\.git-crypt[\w-]*\.\w+\n"?(/usr(/local)?/bin/|/opt/homebrew/bin/)?git-crypt"? (clean|smudge|diff)'
    r"( --key-name=[\w-]+)?"
    r"|credential\.(.*\.)?helper\n(cache( --timeout[= ]\d+)?|store|osxkeychain|libsecret|manager)"
    r"|gpg\.(\w+\.)?program\n(gpg2?|gpgsm|ssh-keygen)"
)
HELPERS = ("ssh", "ssh-keygen", "gpg", "gpg2", "gpgsm", "git-lfs", "git-crypt")
"""Git looks for these on PATH."""


@frozen
class Started:
    hooks: list[Path]
    settings: list[Setting]
    """Those whose value is a command."""


async def read_settings(git: Git) -> list[Setting]:
    """The settings of the user's own git, so without our options. They decide what is asked, and are read anew."""
    return [one for one in parse((await git.run(*QUERY)).names) if one.scope != "command"]


async def started_by(git: Git, subcommand: str) -> Started:
    """What a subcommand may start, which is anything if it is not known here. `git` is at its repository's top."""
    settings = await read_settings(git)
    values = {setting.key: setting.value for setting in settings}
    common_dir = git.folder / (await git.run("rev-parse", "--git-common-dir")).line
    folder = git.folder / os.path.expanduser(values.get("core.hookspath", common_dir / "hooks"))
    keys = re.compile("|".join(_keys(subcommand, values)), re.DOTALL)
    commands = [
        one for one in settings if keys.fullmatch(one.key) and not _HARMLESS.fullmatch(f"{one.key}\n{one.value}")
    ]
    return Started(list(_hooks(folder, _HOOKS.get(subcommand, ("*",)))), commands)


def local_remote(address: str, top: Path) -> Path | None:
    """The folder that an address names, if it is on this machine. A push runs that repository's hooks too."""
    path = unquote(re.sub(r"^file://[^/]*", "", address)) if address.startswith("file://") else address
    places = (top / os.path.expanduser(path + ending) for ending in ("", ".git"))
    return next((Path(os.path.realpath(place)) for place in places if os.path.exists(place)), None)


def _keys(subcommand: str, values: dict[str, str]) -> Iterator[str]:
    yield _ALWAYS
    yield re.escape(f"alias.{subcommand.lower()}")
    converts = "GIT_EXTERNAL_DIFF" in os.environ or any(map(_CONVERTING.fullmatch, values))
    if subcommand not in ("push", *_OF_REFS) and (subcommand not in _OF_HISTORY or converts):
        yield _FILTERS
    if subcommand not in ("commit", "push", *_OF_REFS):
        yield _OTHERS
    if subcommand not in ("commit", "push") or values.get(f"{subcommand}.gpgsign", "false") != "false":
        yield _SIGNING
    # A partial clone fetches what it lacks in the middle of any command.
    is_partial = any(key.endswith((".promisor", ".partialclone")) for key in values)
    if subcommand == "push" or subcommand not in _HOOKS or is_partial:
        yield _TRANSPORT


def _hooks(folder: Path, names: tuple[str, ...]) -> Iterator[Path]:
    for name in names:
        for hook in filter(is_executable, folder.glob(name)):
            yield hook
            # Hook managers find these by the hook's own name: husky above its `_` folder, others beside the hook.
            own = glob.escape(hook.name)
            yield from (place for place in folder.glob(f"{own}.*") if place.suffix != ".sample")
            yield from folder.glob(f"{own}.d/*")
            if folder.name == "_":
                yield folder.parent / hook.name
