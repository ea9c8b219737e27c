"""CPU spent on each streamed chunk: `python -m bench.streams [AGENTS]`.

A server in another process sends every agent a chunk each 4 ms. For scale, httpx2 then reads the same streams.
"""

import asyncio
import json
import ssl
import subprocess
import sys
import time

import trio

from tests.support.dialects import connect, delta, request

CHUNKS, REQUESTS, TICK = 60, 4, 0.004


async def serve():
    def chunk(data):
        frame = f"data: {data}\n\n".encode()
        return b"%x\r\n%s\r\n" % (len(frame), frame)

    word = chunk(json.dumps({"id": "r1", "object": "chat.completion.chunk", "model": "m"} | delta(content="word ")))

    async def answer(reader, writer):
        while data := await reader.read(65536):
            if data.startswith(b"GET"):  # For the list of models.
                writer.write(b"HTTP/1.1 404 Not Found\r\ncontent-length: 0\r\n\r\n")
            elif data.endswith(b"}"):
                writer.write(b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n")
                for _ in range(CHUNKS):
                    writer.write(word)
                    await asyncio.sleep(TICK)
                writer.write(chunk("[DONE]") + b"0\r\n\r\n")

    server = await asyncio.start_server(answer, "127.0.0.1", 0, backlog=4096)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


async def with_ivralo(url):
    async with connect("chat:m", url) as connection:
        for _ in range(REQUESTS):
            assert (await connection.complete(request(), len)).message.text == "word " * CHUNKS


async def with_httpx2(url):
    import httpx2

    async with httpx2.AsyncClient(
        verify=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), trust_env=False, timeout=60
    ) as client:
        for _ in range(REQUESTS):
            async with client.stream("POST", url, json={"model": "m"}) as response:
                events = [json.loads(line[6:]) async for line in response.aiter_lines() if line.endswith("}")]
            assert len(events) == CHUNKS


async def measure(agent, url, agents):
    await agent(url)
    cpu, wall = time.process_time(), time.perf_counter()
    async with trio.open_nursery() as nursery:
        for _ in range(agents):
            nursery.start_soon(agent, url)
    cpu, wall = time.process_time() - cpu, time.perf_counter() - wall
    print(
        f"{agent.__name__}: {wall:.2f} s, {cpu:.2f} s of CPU, {cpu / agents / REQUESTS / CHUNKS * 1e6:.0f} µs a chunk"
    )


def main(agents="256"):
    if agents == "serve":
        return asyncio.run(serve())
    with subprocess.Popen([sys.executable, "-m", "bench.streams", "serve"], stdout=subprocess.PIPE) as server:
        try:
            url = f"http://127.0.0.1:{int(server.stdout.readline())}"
            for agent in with_ivralo, with_httpx2:
                trio.run(measure, agent, url, int(agents))
        finally:
            server.kill()


if __name__ == "__main__":
    main(*sys.argv[1:])
