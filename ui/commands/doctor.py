"""`ivralo doctor`: what works here, and how to fix the rest. It pays for nothing and downloads nothing."""

import functools
import importlib
from collections.abc import Awaitable, Callable
from contextlib import closing
from pathlib import Path
from typing import Literal

import click
import trio

from ivralo.actors.policy.approvals import parse_rule
from ivralo.actors.record import tracing
from ivralo.actors.record.archive import Archive
from ivralo.actors.settings import Settings, find_home, load_settings
from ivralo.actors.tools.catalog import built_in_tools
from ivralo.runtime.errors import Problem
from ivralo.runtime.git.git import Git
from ivralo.runtime.git.repository import OLDEST_GIT, is_too_old
from ivralo.runtime.models import providers
from ivralo.runtime.programs import find_program
from ivralo.runtime.tracebacks import explain
from ivralo.runtime.worker.confinement import check_confinement
from ivralo.ui.options import folder_option
from ivralo.ui.text import visible

PATIENCE = 15

Finding = tuple[Literal["ok", "note", "FIX"], str]
"""A check may also raise the `Problem` that is to be fixed."""


@click.command("doctor")
@click.option("--model", metavar="PROVIDER:NAME", help="Check this model, in place of the one that is set.")
@folder_option
def command(model: str | None, folder: Path) -> int:
    """Check the settings, model, git, store and confinement, and say how to fix each."""
    return trio.run(_examine, find_home(), folder, model)


async def _examine(home: Path, folder: Path, model: str | None) -> int:
    checks: list[tuple[str, Callable[[], Awaitable[Finding]]]] = [("settings", lambda: _settings(home))]
    try:
        settings = load_settings(home, model)
    except Problem:
        settings = Settings(model=model)
        checks += [] if model else [("model", _unknown)]
    else:
        checks += [] if settings.model else [("model", _no_model)]
    for name in dict.fromkeys(filter(None, [settings.model, *settings.models.values()])):
        checks.append(("model", functools.partial(_model, home, settings, name)))
    checks += [("git", lambda: _git(folder)), ("store", lambda: _store(home))]
    checks.append(("confinement", lambda: _confinement(settings, home)))
    checks += [("traces", _traces)] * tracing.is_wanted()
    marks = []
    for name, check in checks:
        try:
            mark, text = await check()
        except Exception as error:
            mark, text = "FIX", explain(error)
        marks.append(mark)
        print(f"{mark:<5} {name:<12} " + visible(text), flush=True)
    return int("FIX" in marks)


async def _settings(home: Path) -> Finding:
    path = home / "config.toml"
    for rule in load_settings(home).allow_tools:
        parse_rule(rule, f"{path}: allow_tools", built_in_tools())
    return "ok", str(path) if path.exists() else f"the defaults apply, as there is no {path}"


async def _unknown() -> Finding:
    return "note", "not checked until the settings load"


async def _no_model() -> Finding:
    return "FIX", "no model is set. Run ivralo to choose one, or pass --model local or --model PROVIDER:NAME"


async def _model(home: Path, settings: Settings, name: str) -> Finding:
    endpoint, (provider, wire_name) = settings.endpoint(name), providers.find(name)
    provider.check(wire_name, endpoint)
    with trio.move_on_after(PATIENCE):
        return await provider.examine(wire_name, endpoint, home)
    return "FIX", f"{name}: its server gave no answer in {PATIENCE} s. Check that it is running, and base_url"


async def _git(folder: Path) -> Finding:
    if not find_program("git", folder):
        return "FIX", "git is not on the PATH. Install it with your system's package manager"
    git = Git(folder)
    version = (await git.run("version")).line
    if is_too_old(version):
        return "FIX", f"{version} cannot merge a coder's patch. Install git {OLDEST_GIT[0]}.{OLDEST_GIT[1]} or later"
    found = await git.run("rev-parse", "--git-dir", check=False)
    if "not a git repository" in found.error:
        return "note", f"{version}; {folder} is in no repository, so no coder can work here. Run git init, and commit"
    if found.code:
        return "FIX", found.error
    if (await git.run("rev-parse", "--verify", "-q", "HEAD", check=False)).code:
        return "note", f"{version}; the repository has no commit, so no coder can work here. Make one"
    return "ok", f"{version}, in a repository with a commit"


async def _store(home: Path) -> Finding:
    with closing(Archive(home)) as archive:
        if (verdict := archive.store.query("PRAGMA quick_check(1)")[0][0]) != "ok":
            raise archive.store.damaged(" ".join(verdict.split()))
        # Only for an instant, to see that it can be written: running sessions need this lock.
        with archive.store.transaction():
            return "ok", str(archive.store.path)


async def _confinement(settings: Settings, home: Path) -> Finding:
    if not settings.confine:
        return "note", "coders' commands run unconfined. To confine them, remove confine = false from the settings"
    if cause := await check_confinement(home):
        return "FIX", cause
    return "ok", "a confined command ran, and could neither read nor write planted files"


async def _traces() -> Finding:
    try:
        importlib.import_module("ivralo.actors.record.spans")
    except ImportError:
        return "note", "an OpenTelemetry endpoint is set, but nothing is sent without the extra ivralo[otel]"
    return "ok", "they go to the OpenTelemetry endpoint in the environment"
