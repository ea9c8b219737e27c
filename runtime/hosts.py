"""Hosts as users list them, and which addresses belong to the public internet."""

import re
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from attrs import frozen

from ivralo.runtime.errors import Problem

_LABEL = r"[a-z0-9_](?:[a-z0-9_-]{0,61}[a-z0-9])?"
_HOST = re.compile(rf"(?P<name>(?:\*\.)?(?:{_LABEL}\.)*{_LABEL}|\[[0-9a-f:.]+\])\.?(?::(?P<port>[0-9]{{1,5}}))?")
_UNICAST = ip_network("2000::/3")
_TRANSLATED = ip_network("64:ff9b::/96")
# Cloud hosts answer their own machines here, though the standard library counts these as public.
_INTERNAL = (ip_network("192.0.0.0/24"), ip_network("168.63.129.16/32"))


def is_public(address: IPv4Address | IPv6Address) -> bool:
    if isinstance(address, IPv6Address):
        if address in _TRANSLATED:
            return is_public(IPv4Address(address.packed[-4:]))
        if inner := address.ipv4_mapped or address.sixtofour:
            return is_public(inner)
        return address in _UNICAST and address.is_global
    return address.is_global and not address.is_multicast and not any(address in net for net in _INTERNAL)


@frozen
class Host:
    name: str
    """It may start with `*.`, for every host below that domain."""
    port: int | None = None

    @classmethod
    def parse(cls, text: str) -> "Host":
        if len(text) < 260 and (found := _HOST.fullmatch(text.strip().lower())):
            name, port = found["name"], int(found["port"]) if found["port"] else None
            with suppress(ValueError):
                # A resolver reads other spellings of a number, such as 0x7f.1, as an address too.
                if name.startswith("[") or re.search(r"(^|\.)(\d+|0x[0-9a-f]*)$", name):
                    name = str(ip_address(name.strip("[]")))
                if port is None or 0 < port < 65536:
                    return cls(name, port)
        raise Problem(f"{text!r:.80} is no host: write NAME, *.NAME or NAME:PORT, such as pypi.org or localhost:5432")

    def covers(self, other: "Host") -> bool:
        named = other.name.endswith(self.name[1:]) if self.name.startswith("*.") else other.name == self.name
        return named and self.port in (None, other.port)

    @property
    def is_private(self) -> bool:
        """As far as can be told without a look-up."""
        try:
            return not is_public(ip_address(self.name))
        except ValueError:
            return f".{self.name}".endswith(".localhost")

    def __str__(self) -> str:
        name = f"[{self.name}]" if ":" in self.name else self.name
        return f"{name}:{self.port}" if self.port else name
