"""Where a model server is, and the key that goes to it."""

import os
import re
from collections.abc import Mapping
from urllib.parse import SplitResult, quote, urlsplit

from attrs import frozen

from ivralo.runtime.errors import UsageProblem
from ivralo.runtime.network import is_loopback

_OWN_HEADERS = ("host", "content-length", "content-type", "transfer-encoding", "connection", "accept-encoding")


@frozen
class Address:
    secure: bool
    host: str
    port: int
    path: str = ""
    query: str = ""

    @classmethod
    def parse(cls, url: str, setting: str = "base_url") -> "Address":
        """Read the address in a setting. It is never quoted in an error, as it may hold a password."""
        try:
            parts = urlsplit(url.strip())
            address = cls.of(parts)
        except ValueError:
            raise UsageProblem(f"{setting} is not a web address: write it like http://127.0.0.1:8080/v1") from None
        if parts.username or parts.password:
            raise UsageProblem(f"{setting} holds a user or password: remove it, and put the key in IVRALO_API_KEY")
        return address

    @classmethod
    def of(cls, parts: SplitResult) -> "Address":
        host = parts.hostname or ""
        if parts.scheme not in ("http", "https") or not host or not host.isprintable() or " " in host:
            raise ValueError("not an http or https address")
        secure = parts.scheme == "https"
        path, query = (quote(part, safe="/%:@=&+,;") for part in (parts.path.rstrip("/"), parts.query))
        return cls(secure, host.encode("idna").decode(), parts.port or (443 if secure else 80), path, query)

    @property
    def host_and_port(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def authority(self) -> str:
        return self.host_and_port.removesuffix(":443" if self.secure else ":80")

    @property
    def loopback(self) -> bool:
        return is_loopback(self.host)

    @property
    def is_azure(self) -> bool:
        return self.host.endswith((".azure.com", ".azure.us", ".azure-api.net")) or "api-version=" in self.query

    def is_under(self, domain: str) -> bool:
        return f".{self.host}".endswith(f".{domain}")

    def target(self, route: str) -> str:
        """The path of `route` below this address. One pasted with the route already on it works too."""
        return self.path.removesuffix(route) + route + (f"?{self.query}" if self.query else "")


def find_address(base_url: str | None, variable: str, default: str) -> Address:
    if base_url:
        return Address.parse(base_url)
    return Address.parse(os.environ.get(variable) or default, variable)


def find_key(api_key: str | None, variable: str | None = None, required: bool = False) -> str | None:
    key = (api_key or (os.environ.get(variable, "") if variable else "")).strip()
    if required and not key:
        raise UsageProblem(f"no API key: set {variable} or IVRALO_API_KEY")
    if not (key.isascii() and key.isprintable()):
        source = "IVRALO_API_KEY" if api_key else variable
        raise UsageProblem(f"{source} holds a line break or a character that no key has: copy the key again")
    return key or None


def checked_headers(headers: Mapping[str, str], source: str) -> dict[str, str]:
    """The headers, if they can be sent. No value is quoted in an error, as it may be a key."""
    for name, value in headers.items():
        if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII):
            raise UsageProblem(f"{source} has a header whose name is not letters, digits and hyphens: correct it")
        if name.lower() in _OWN_HEADERS:
            raise UsageProblem(f"{source} sets {name}, which ivralo must write itself: remove it")
        if not (value.isascii() and value.strip().isprintable()):
            raise UsageProblem(f"{source} has a line break or a character that is not ASCII in {name}: copy it again")
    return {name: value.strip() for name, value in headers.items()}


def headers_in(variable: str) -> dict[str, str]:
    """From a variable with a line `Name: value` for each, as the makers' SDKs read it."""
    lines = (line.partition(":") for line in os.environ.get(variable, "").splitlines())
    return checked_headers({name.strip(): value for name, colon, value in lines if colon}, variable)
