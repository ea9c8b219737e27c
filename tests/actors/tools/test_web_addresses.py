"""Which addresses may be fetched. Those of other machines are only ever judged, by pure functions."""

import datetime
import functools
import socket
import ssl

import httpx2
import pytest
import trio
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from ivralo.actors import events as e
from ivralo.runtime.errors import Refusal
from ivralo.runtime.services import exchange
from ivralo.runtime.services.web.address_guard import check_address, permitted
from tests.support.calling import one
from tests.support.loopback import Site, redirect
from tests.support.outside import configure
from tests.support.scripted import call, scripted_session

SOMEWHERE = httpx2.URL("https://docs.test/")
PRIVATE = """0.0.0.0 127.0.0.1 127.8.9.1 10.1.2.3 172.16.0.1 192.168.1.1 169.254.0.9 100.64.0.1 192.0.0.100 198.18.0.1
224.0.0.1 255.255.255.255 :: ::1 fe80::1 fd00::1 fec0::1 ff02::1 ::ffff:127.0.0.1 ::127.0.0.1 64:ff9b::10.0.0.1
64:ff9b:1::1 2002:7f00:1:: 2001::1"""


@pytest.mark.parametrize("address", PRIVATE.split())
def test_private_and_local_addresses_are_refused_as_answers_and_as_hosts(address):
    with pytest.raises(Refusal, match="allow_hosts"):
        permitted(SOMEWHERE, [address], ())
    with pytest.raises(Refusal, match="allow_hosts"):
        check_address(f"http://[{address}]/" if ":" in address else f"http://{address}/", ())


def test_of_mixed_answers_only_the_public_ones_are_kept():
    public = ["93.184.216.34", "2606:2800:220:1::1", "64:ff9b::5db8:d822"]
    assert permitted(SOMEWHERE, ["10.0.0.1", *public, "::1"], ()) == public


@pytest.mark.parametrize(
    ("entry", "address", "listed"),
    [
        ("Wiki.Test", "http://WIKI.test./a", True),
        ("wiki.test:8080", "http://wiki.test:8080", True),
        ("http://wiki.test:8080/", "http://wiki.test:8080", True),
        ("[::1]", "http://[::1]:81", True),
        ("::1", "http://[::1]", True),
        ("wiki.test:8080", "http://wiki.test:9090", False),
        ("wiki.test", "http://evil.wiki.test", False),
        ("10.0.0.1", "http://resolves-there.test", False),
    ],
)
def test_allow_hosts_goes_by_the_host_as_written(entry, address, listed):
    if listed:
        assert permitted(httpx2.URL(address), ["10.0.0.1"], [entry])
    else:
        with pytest.raises(Refusal):
            permitted(httpx2.URL(address), ["10.0.0.1"], [entry])


@pytest.mark.parametrize(
    "address",
    [
        *(
            "file:///etc/hosts",
            "ftp://docs.test/",
            "data:text/plain,hi",
            "docs.test",
            "http://",
            "",
            "http://a.test:99999",
        ),
        *(
            "http://docs.test@evil.test/",
            "http://a.test/\r\nX: y",
            "http://a.test/\ud800",
            "http://a.test/" + "x" * 9000,
        ),
    ],
    ids=lambda address: ascii(address[:30]),
)
def test_only_plain_http_addresses_are_taken(address):
    with pytest.raises(Refusal):
        check_address(address, ())


class Resolver(trio.abc.HostnameResolver):
    """Every name is this machine, except one that does not exist."""

    def __init__(self):
        self.asked = []

    async def getaddrinfo(self, host, port, family=0, type=0, proto=0, flags=0):
        self.asked.append(host.decode())
        if host == b"missing.test":
            raise socket.gaierror(socket.EAI_NONAME, "unknown")
        return [(socket.AF_INET, socket.SOCK_STREAM, 0, "", ("127.0.0.1", port or 0))]

    async def getnameinfo(self, sockaddr, flags):
        raise NotImplementedError


@pytest.fixture
async def resolver():
    trio.socket.set_custom_hostname_resolver(fake := Resolver())
    return fake


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "2130706433", "0x7f.1", "innocent.test"])
async def test_by_default_nothing_local_is_fetched(workspace, resolver, host):
    with Site({"/": "private"}) as site:
        ended = await one(workspace, "web_fetch", url=f"http://{host}:{site.server_port}/")
    assert ended.status == "refused" and "allow_hosts" in ended.text
    assert not site.received


@pytest.mark.parametrize("host", ["127.0.0.1", "other.test"])
async def test_a_redirect_is_checked_like_the_first_address(workspace, home, resolver, host):
    configure(home, '[web]\nallow_hosts = ["docs.test"]\n')
    with Site({"/secret": "private"}) as site:
        site.pages["/"] = redirect(f"http://{host}:{site.server_port}/secret")
        ended = await one(workspace, "web_fetch", url=f"http://docs.test:{site.server_port}/")
    assert ended.status == "refused" and "after a redirect" in ended.summary and host not in ended.summary
    assert site.targets == ["/"]


async def test_a_name_is_looked_up_once_and_not_before_the_user_agrees(workspace, home, resolver):
    configure(home, '[web]\nallow_hosts = ["docs.test"]\n')
    with Site({"/": "Hello"}) as site:
        hosts = [f"{name}.test:{site.server_port}" for name in ("docs", "secret")]
        script = {"Go": [*(call("web_fetch", url=f"http://{host}/") for host in hosts), "Done."]}
        async with scripted_session(workspace, script, answers="n") as session:
            await session.turn("Go")
    assert [ended.status for ended in session.all(e.CallEnded)] == ["ok", "refused"]
    assert [name for name in resolver.asked if name != "127.0.0.1"] == ["docs.test"]
    assert site.received[0].headers["host"] == hosts[0]


async def test_an_unknown_host(workspace, resolver):
    assert "host was not found" in (await one(workspace, "web_fetch", url="https://missing.test/")).text


def certificate_for(name, path):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    subject, day = x509.Name.from_rfc4514_string(f"CN={name}"), datetime.timedelta(1)
    builder = x509.CertificateBuilder(subject, subject, key.public_key(), 1, now - day, now + day)
    signed = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName(name)]), False).sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(signed.public_bytes(pem) + private)
    return path


async def test_the_certificate_is_checked_against_the_name(workspace, home, resolver, tmp_path, monkeypatch):
    configure(home, '[web]\nallow_hosts = ["docs.test", "other.test"]\n')
    pem, tls = certificate_for("docs.test", tmp_path / "site.pem"), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pem)
    monkeypatch.setattr(exchange, "tls_context", functools.partial(ssl.create_default_context, cafile=pem))
    with Site({"/": "Hello"}, tls) as site:
        right = await one(workspace, "web_fetch", url=f"https://docs.test:{site.server_port}/")
        wrong = await one(workspace, "web_fetch", url=f"https://other.test:{site.server_port}/")
    assert right.text == "Hello"
    assert wrong.status == "error" and "certificate" in wrong.text.lower()


async def test_a_proxy_is_asked_for_the_address_that_was_checked(workspace, home, resolver, monkeypatch):
    configure(home, '[web]\nallow_hosts = ["docs.test"]\n')
    with Site({"/page": "Through the proxy"}) as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        ended = await one(workspace, "web_fetch", url=f"http://docs.test:{proxy.server_port}/page")
    assert ended.text == "Through the proxy"
    assert proxy.targets == [f"{proxy.url}/page"]
