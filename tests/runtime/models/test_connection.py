import socket
import ssl
import subprocess

import pytest
import trio

from ivralo.runtime import network
from ivralo.runtime.models.messages import ModelError, Transient
from ivralo.runtime.models.retry import Unreachable
from ivralo.runtime.resources import open_nursery
from tests.support.dialects import ask, connect, delta, request, says
from tests.support.wire import document, open_wire, receive, sse


async def text_from(connection, on_text=len):
    return (await connection.complete(request(), on_text)).message.text


async def test_a_connection_is_kept_until_the_server_closes_it():
    answers = says("a"), says("b", ending="close"), says("c")
    async with open_wire(*answers) as wire, connect("chat:m", wire.url) as connection:
        assert (await text_from(connection), await text_from(connection), wire.connections) == ("a", "b", 1)
        await wire.hung_up.wait()
        assert (await text_from(connection), wire.connections) == ("c", 2)


async def test_a_kept_connection_that_closes_on_the_request_is_replaced_once():
    async with open_wire(says("a"), b"", says("b"), b"", b"") as wire, connect("chat:m", wire.url) as connection:
        assert (await text_from(connection), await text_from(connection), wire.connections) == ("a", "b", 2)
        with pytest.raises(Transient):
            await text_from(connection)


async def test_a_stop_hangs_up_and_the_next_request_works():
    async with open_wire(sse(delta(content="a"), 999), says("b")) as wire, connect("chat:m", wire.url) as connection:
        with trio.CancelScope() as scope:
            await text_from(connection, lambda text: text and scope.cancel())
        await wire.hung_up.wait()
        assert await text_from(connection) == "b"


async def test_a_server_that_lingers_after_the_end_is_not_waited_for():
    assert (await ask("chat:m", sse(delta(content="a"), "[DONE]", 999)))[0].message.text == "a"


async def test_a_body_that_ends_with_the_connection_after_an_interim_response():
    raw = b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.0 200 OK\r\n\r\n" + b"".join(says("a").pieces)
    assert (await ask("chat:m", raw))[0].message.text == "a"


async def test_keep_alives_put_off_the_idle_limit(mock_clock):
    mock_clock.autojump_threshold = 0.05
    reply, _ = await ask("chat:m", sse(3000, b": wait\n", 3000, delta("stop", content="a")))
    assert reply.message.text == "a"
    with pytest.raises(Transient, match="sent nothing"):
        await ask("chat:m", sse(delta(content="a"), 9999))


async def test_a_server_that_is_off():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        async with connect("chat:m", f"http://127.0.0.1:{unused.getsockname()[1]}") as connection:
            with pytest.raises(Unreachable, match=r"cannot reach 127.0.0.1:\d+: Connection refused"):
                await text_from(connection)


async def test_a_server_that_does_not_speak_http():
    with pytest.raises(ModelError, match="not valid HTTP"):
        await ask("chat:m", b"SSH-2.0\r\n")


@pytest.mark.parametrize("start", [b"", b"transfer-encoding: chunked\r\n\r\n0\r\n"])
async def test_endless_headers_or_trailers(start):
    with pytest.raises(ModelError, match="do not end"):
        await ask("chat:m", b"HTTP/1.1 200 OK\r\n" + start + b"x: " + b"y" * 2**20)


async def test_an_address_keeps_its_query_and_may_name_the_route():
    async with open_wire(says("a")) as wire, connect("chat:m", f"{wire.url}/v 1/chat/completions/?v=2") as connection:
        await text_from(connection)
    assert wire.requests[0].line == "POST /v%201/chat/completions?v=2 HTTP/1.1"


async def test_the_proxy_serves_all_but_loopback(monkeypatch):
    async with open_wire(says("proxied")) as proxy:
        monkeypatch.setenv("HTTP_PROXY", f"http://me:pw@127.0.0.1:{proxy.port}")
        assert (await ask("chat:m", says("direct")))[0].message.text == "direct"
        async with connect("chat:m", "http://model.test/v1") as connection:
            assert await text_from(connection) == "proxied"
    assert proxy.requests[0].line == "POST http://model.test/v1/chat/completions HTTP/1.1"
    assert proxy.requests[0].headers["proxy-authorization"] == "Basic bWU6cHc="


@pytest.fixture
def tls(tmp_path):
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out cert -subj /CN=t"
    names = "subjectAltName=DNS:model.test,IP:127.0.0.1"
    subprocess.run([*command.split(), "-addext", names], cwd=tmp_path, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "cert", tmp_path / "key")
    network.tls_context.cache_clear()
    yield context
    network.tls_context.cache_clear()


async def test_an_unknown_certificate_gets_no_request(tls):
    async with open_wire(says("a"), tls=tls) as wire, connect("chat:m", f"https://127.0.0.1:{wire.port}") as connection:
        with pytest.raises(ModelError, match=r"cannot trust.*SSL_CERT_FILE"):
            await text_from(connection)
    assert not wire.requests


async def test_https_is_kept_alive(tls, tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert"))
    async with (
        open_wire(says("a"), says("b"), tls=tls) as wire,
        connect("chat:m", f"https://127.0.0.1:{wire.port}") as connection,
    ):
        assert (await text_from(connection), await text_from(connection), wire.connections) == ("a", "b", 1)


async def test_https_through_a_tunnel(tls, tmp_path, monkeypatch):
    seen = []

    async def tunnel(stream):
        seen.append(await receive(stream))
        await stream.send_all(b"HTTP/1.1 200 Connection established\r\n\r\n")
        await wire.serve(trio.SSLStream(stream, tls, server_side=True, https_compatible=True))

    async with open_wire(says("a")) as wire, open_nursery() as nursery:
        listeners = await trio.open_tcp_listeners(0, host="127.0.0.1")
        await nursery.start(trio.serve_listeners, tunnel, listeners)
        monkeypatch.setenv("HTTPS_PROXY", f"127.0.0.1:{listeners[0].socket.getsockname()[1]}")
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert"))
        async with connect("chat:m", "https://model.test") as connection:
            assert await text_from(connection) == "a"
        nursery.cancel_scope.cancel()
    assert (seen[0].line, seen[0].headers.keys()) == ("CONNECT model.test:443 HTTP/1.1", {"host"})


async def test_a_proxy_that_refuses(monkeypatch):
    async with open_wire(document(407, {})) as proxy, connect("chat:m", "https://model.test") as connection:
        monkeypatch.setenv("HTTPS_PROXY", proxy.url)
        with pytest.raises(ModelError, match="proxy answered 407"):
            await text_from(connection)
