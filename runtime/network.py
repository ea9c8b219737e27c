"""What every connection takes from the user's machine: addresses, the proxy, and the certificates to trust."""

import ipaddress
import os
import ssl
import sys
from base64 import b64encode
from functools import cache
from urllib.parse import SplitResult, unquote


def is_loopback(host: str) -> bool:
    """Whether the name or address stands for this machine."""
    try:
        ip = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")
    return ip.is_loopback or ip.is_unspecified


def proxy_for(scheme: str, host: str, port: int | None) -> str | None:
    """The address of the proxy that leads to this server, unchecked, or None for a direct connection."""
    if is_loopback(host):
        return None
    from urllib.request import getproxies, proxy_bypass

    proxies = getproxies()
    url = proxies.get(scheme) or proxies.get("all")
    name = f"[{host}]" if ":" in host else host
    if not url or proxy_bypass(f"{name}:{port or (443 if scheme == 'https' else 80)}"):
        return None
    return url if "://" in url else f"http://{url}"


def proxy_headers(proxy: SplitResult) -> dict[str, str]:
    """The header that carries the login in a proxy's address, if it has one."""
    if not proxy.username:
        return {}
    login = unquote(f"{proxy.username}:{proxy.password or ''}")
    return {"Proxy-Authorization": f"Basic {b64encode(login.encode()).decode()}"}


async def look_up(host: str | bytes) -> list[str]:
    """The host's IP addresses, IPv4 first: a broken IPv6 route is common, and costs a whole timeout."""
    import trio

    found = await trio.socket.getaddrinfo(host, None, type=trio.socket.SOCK_STREAM)
    return sorted(dict.fromkeys(str(entry[4][0]) for entry in found), key=lambda address: ":" in address)


@cache
def tls_context() -> ssl.SSLContext:
    """Trusts the system's authorities, and those in `SSL_CERT_FILE` or `SSL_CERT_DIR`."""
    # On Linux truststore finds the same file as OpenSSL does, but reads it anew for every connection.
    found = sys.platform == "linux" and ssl.get_default_verify_paths().cafile
    if found or os.environ.get("SSL_CERT_FILE") or os.environ.get("SSL_CERT_DIR"):
        return ssl.create_default_context()
    import truststore

    return truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
