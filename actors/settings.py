"""The user's settings: flags beat `IVRALO_*` variables, which beat `<home>/config.toml`."""

import errno
import math
import os
import stat
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, TypedDict, cast, get_args

from attrs import Factory, asdict, evolve, field, frozen

from ivralo.actors.specialist import Specialist
from ivralo.runtime.errors import Problem, UsageProblem
from ivralo.runtime.hosts import Host
from ivralo.runtime.models import providers
from ivralo.runtime.models.descriptor import ADDRESS_VARIABLE, KEY_VARIABLE
from ivralo.runtime.models.messages import Effort, Endpoint
from ivralo.runtime.models.prices import Price
from ivralo.runtime.network import is_loopback
from ivralo.runtime.structuring import Mismatch, between, structure


class Flags(TypedDict, total=False):
    """What the command line may say of a session. They are arguments of `open_session`."""

    model: str | None
    allow: tuple[str, ...]
    effort: Effort | None
    max_cost: float | None
    check: str | None
    add_dirs: tuple[str, ...]
    plan: bool | None


def _check_amount(name: str, dollars: float, may_be_zero: bool = True) -> None:
    if not (dollars > 0 or (may_be_zero and dollars == 0)):
        raise Mismatch(
            f"{name} is {dollars}, and must be a number of dollars {'from 0 up' if may_be_zero else 'above 0'}"
        )


@frozen
class Limits:
    # Trio cannot unwind hundreds of nested nurseries, hence the cap on depth.
    max_depth: int = field(default=3, validator=between(0, 32))
    max_instances: int = field(default=8, validator=between(0))
    max_tokens: int = field(default=2_000_000, validator=between(1))
    max_cost: float = field(default=25.0, validator=lambda _, __, dollars: _check_amount("max_cost", dollars, False))
    max_steps: int = field(default=500, validator=between(1))
    max_streams: int = field(default=8, validator=between(1))
    max_workers: int = field(default=8, validator=between(1))


@frozen
class LogSource:
    path: str | None = None
    command: str | None = None

    def __attrs_post_init__(self) -> None:
        if (self.path is None) == (self.command is None):
            raise Mismatch('give either a path or { command = "..." }')


@frozen
class Web:
    search_url: str | None = None
    allow_hosts: tuple[str, ...] = ()


@frozen
class Sandbox:
    allow_hosts: tuple[str, ...] = ()

    def __attrs_post_init__(self) -> None:
        try:
            _ = self.hosts
        except Problem as problem:
            raise Mismatch(f"allow_hosts: {problem}") from None

    @property
    def hosts(self) -> list[Host]:
        return [Host.parse(entry) for entry in self.allow_hosts]

    @property
    def forwards(self) -> list[Host]:
        """The listed ports of this machine, which a sandbox gets under the same numbers."""
        return [host for host in self.hosts if host.port and is_loopback(host.name)]

    def allows(self, host: Host) -> bool:
        return any(entry.covers(host) for entry in self.hosts)


@frozen
class GitHub:
    api_url: str = "https://api.github.com"


@frozen
class Google:
    api_url: str | None = None
    """One address in place of all of Google's, for an emulator."""


@frozen
class Settings:
    model: str | None = None
    base_url: str | None = None
    context_window: int | None = field(default=None, validator=between(2048))
    effort: Effort | None = None
    headers: dict[str, str] = field(factory=dict, repr=False)
    prices: dict[str, Price] = Factory(dict)
    allow_tools: tuple[str, ...] = ()
    confine: bool = True
    editing_mode: Literal["emacs", "vi"] = "emacs"
    limits: Limits = Factory(Limits)
    models: dict[str, str] = Factory(dict)
    """A model for a specialist's id, or for an alias such as `sonnet`."""
    logs: dict[str, LogSource] = Factory(dict)
    sandbox: Sandbox = Factory(Sandbox)
    web: Web = Factory(Web)
    github: GitHub = Factory(GitHub)
    google: Google = Factory(Google)

    def __attrs_post_init__(self) -> None:
        for model, price in self.prices.items():
            if ":" not in model and model != "local":
                raise Mismatch(f'prices.{model} names no provider: write it like [prices."chat:{model}"]')
            for name, dollars in asdict(price).items():
                _check_amount(
                    f'prices."{model}".{name}', 0 if dollars is None else dollars if dollars < math.inf else math.nan
                )

    def endpoint(self, model: str) -> Endpoint:
        """The address and key belong to the provider of `self.model`, so that no other's key is ever sent there."""
        if provider_of(model) != provider_of(self.model or model):
            return Endpoint()
        return Endpoint(self.base_url, os.environ.get(KEY_VARIABLE) or None, self.context_window, self.headers)


def provider_of(model: str) -> str:
    return model.partition(":")[0]


def find_home() -> Path:
    """`<home>`, created if need be, and readable by its owner alone."""
    if named := os.environ.get("IVRALO_HOME"):
        home = Path(os.path.realpath(os.path.expanduser(named)))
    else:
        import platformdirs

        home = platformdirs.user_data_path("ivralo").resolve()
    try:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        if (mode := home.stat().st_mode) & stat.S_ISVTX:
            raise PermissionError(errno.EPERM, "it is shared, and making it private would lock the others out")
        if mode & 0o077:
            home.chmod(0o700)
    except OSError as error:
        raise UsageProblem(f"cannot use {home}: {error.strerror}. Set IVRALO_HOME to a folder of your own") from None
    return home


def load_settings(home: Path, model: str | None = None) -> Settings:
    settings = _read(home / "config.toml")
    if model := model or os.environ.get("IVRALO_MODEL"):
        if settings.model and provider_of(settings.model) != provider_of(model):
            settings = evolve(settings, base_url=None, context_window=None, headers={})
        settings = evolve(settings, model=model)
    return evolve(settings, base_url=os.environ.get(ADDRESS_VARIABLE) or settings.base_url)


def with_flags(settings: Settings, effort: str | None, max_cost: float | None) -> Settings:
    try:
        limits = settings.limits if max_cost is None else evolve(settings.limits, max_cost=max_cost)
    except Mismatch as error:
        raise UsageProblem(f"--max-cost: {error}") from None
    return evolve(settings, limits=limits, effort=parse_effort(effort) if effort else settings.effort)


def parse_effort(word: str) -> Effort:
    if (effort := word.strip().lower()) not in get_args(Effort):
        raise UsageProblem(f"the effort is {word!r:.40}: use low, medium or high")
    return cast(Effort, effort)


def model_for(specialist: Specialist, settings: Settings, usual: str) -> str:
    """The model that a specialist runs on in a session whose own is `usual`."""
    aliases, wish = settings.models, specialist.model or ""
    if named := aliases.get(specialist.id) or aliases.get(wish):
        return named
    # A repository's file must not start a download or send the code to a provider that the user did not pick.
    barred = specialist.from_repository and (provider_of(wish) != provider_of(usual) or providers.may_download(wish))
    return wish if ":" in wish and not barred else usual


def _read(path: Path) -> Settings:
    try:
        return structure(_with_log_tables(tomllib.loads(path.read_text("utf-8-sig"))), Settings)
    except FileNotFoundError:
        return Settings()
    except OSError as error:
        raise UsageProblem(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise UsageProblem(f"{path} is not UTF-8 text: save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise UsageProblem(f"{path} is not valid TOML: {error}. Correct that line; text needs quotes") from None
    except Mismatch as error:
        raise UsageProblem(f"{path}: {error}") from None


def _with_log_tables(table: Mapping[str, Any]) -> Mapping[str, Any]:
    if not isinstance(logs := table.get("logs"), dict):
        return table
    return {**table, "logs": {name: {"path": log} if isinstance(log, str) else log for name, log in logs.items()}}
