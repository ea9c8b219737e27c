"""Which addresses a fetch may reach."""

from collections.abc import Collection
from ipaddress import ip_address

import httpx2

from ivralo.runtime.errors import Problem, Refusal
from ivralo.runtime.hosts import is_public
from ivralo.runtime.network import look_up
from ivralo.runtime.services.exchange import http_address

MOST_ADDRESS = 8000


def check_address(text: str, allowed: Collection[str]) -> httpx2.URL:
    """Parse and check the address without the network: even a look-up would carry the name to someone's server."""
    if len(text) > MOST_ADDRESS or (url := http_address(text)) is None:
        raise Refusal(f"only an address that starts with http:// or https://, of at most {MOST_ADDRESS:,} characters")
    if url.userinfo:
        raise Refusal("an address with a user name or password in it is not fetched")
    try:
        literal = ip_address(url.host)
    except ValueError:
        return url
    permitted(url, [str(literal)], allowed)
    return url


def permitted(url: httpx2.URL, answers: list[str], allowed: Collection[str]) -> list[str]:
    """Those of the host's IP addresses that may be connected to."""
    if _is_listed(url, allowed):
        return answers
    if public := [answer for answer in answers if is_public(ip_address(answer))]:
        return public
    raise Refusal(
        "that host is private or local, and not in allow_hosts under [web] in the user's config.toml\n"
        f"The host is {url.host}."
    )


async def resolve(url: httpx2.URL, allowed: Collection[str]) -> list[str]:
    """The IP addresses that may be reached. Connect to these and never to the name, whose next answer could differ."""
    try:
        answers = await look_up(url.raw_host)
    except (OSError, UnicodeError):
        raise Problem(f"the host was not found: check the address and the network\nThe host is {url.host}.") from None
    return permitted(url, answers, allowed)


def _is_listed(url: httpx2.URL, allowed: Collection[str]) -> bool:
    host, port = url.host.rstrip("."), url.port or (443 if url.scheme == "https" else 80)
    names = {host, f"[{host}]", f"{host}:{port}", f"[{host}]:{port}"}
    return any(entry.strip().lower().rpartition("://")[2].rstrip("/.") in names for entry in allowed)
