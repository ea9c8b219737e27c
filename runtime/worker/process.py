"""ivralo's side of a worker process."""

import codecs
import marshal
import math
import os
import socket
import sys
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from importlib.machinery import SourceFileLoader
from pathlib import Path
from subprocess import PIPE

import trio
from attrs import Factory, define, frozen

from ivralo.runtime.errors import Problem
from ivralo.runtime.programs import trusted_environment
from ivralo.runtime.resources import open_nursery
from ivralo.runtime.worker import supervisor as wire
from ivralo.runtime.worker.output import OutputBuffer

PYTHON = os.path.realpath(sys.executable)
SAFE_PATH = os.path.join(os.path.dirname(__file__), "safe_path")
LONGEST_ARGUMENT = 100_000
# The worker's code comes through its input, so that no sandbox has to show where ivralo is installed.
_BOOT = "import marshal, sys; [exec(code, {'__name__': __name__}) for code in marshal.load(sys.stdin.buffer)]"
_PATIENCE = 5
_SHOWN = 1 << 16
"""The characters of one piece of output that are passed on live."""


class CannotStart(Problem):
    """The worker, or what wraps it, failed before it was ready."""


@frozen
class Launch:
    """Where and how an agent's programs run."""

    folder: Path
    environment: Mapping[str, str]
    around_worker: Sequence[str] = ()
    around_programs: Sequence[str] = ()
    shortfalls: Sequence[str] = ()
    """What was promised of this place and is not so."""
    view: Path | None = None
    """A folder that ivralo needs to see as the worker does. Programs are stopped before they fill its disk."""
    ports: Sequence[int] = ()
    """Those on which the worker listens for ivralo, inside its own network."""


@frozen
class Exit:
    code: int
    why: str = ""
    """`timeout`, `output`, `space`, `stopped` or `lost`, if it did not end by itself."""


class Command:
    def __init__(self, number: int, post: Callable[[bytes, int, int, bytes], None]) -> None:
        self.number, self._post = number, post
        self.pid = 0
        self.output = OutputBuffer()
        self.on_text: Callable[[str], None] | None = None
        self.exit: Exit | None = None
        self.answer: Exit | None = None
        """Of a program that is fed: how the latest request went."""
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._changed = trio.Event()

    def feed(self, data: bytes, seconds: float) -> None:
        self.answer = None
        self._post(wire.FEED, self.number, math.ceil(seconds * 1000), data)

    async def wait(self, on_text: Callable[[str], None] | None = None) -> Exit:
        """Wait for its answer or its end. Cancelling ends it, with all that it started."""
        self.on_text = on_text
        try:
            while not (result := self.answer or self.exit):
                await self.changed()
            return result
        except trio.Cancelled:
            await self.stop()
            raise
        finally:
            self.on_text = None

    async def stop(self) -> None:
        self._post(wire.STOP, self.number, 0, b"")
        with trio.move_on_after(_PATIENCE, shield=True):
            while not self.exit:
                await self.changed()

    async def changed(self) -> None:
        await self._changed.wait()

    def receive(self, kind: bytes, number: int, data: bytes) -> None:
        if kind == wire.STARTED:
            self.pid = number
        elif kind == wire.OUTPUT:
            self._print(self._decoder.decode(data), number)
        else:
            self._print(self._decoder.decode(b"", final=True), 0)
            if kind == wire.ANSWERED:
                self.answer = Exit(number)
            else:
                self.exit = Exit(number, data.decode())
        self._changed.set()
        self._changed = trio.Event()

    def _print(self, text: str, skipped: int) -> None:
        self.output.add(text, skipped)
        if self.on_text and text:
            self.on_text(f"\n[…]\n{text[-_SHOWN:]}" if skipped or len(text) > _SHOWN else text)


@define(eq=False)
class Worker:
    launch: Launch
    _outbox: trio.MemorySendChannel[bytes]
    listeners: dict[int, socket.socket] = Factory(dict)
    jobs: dict[int, Command] = Factory(dict)
    view: int = -1
    """The descriptor of `launch.view`."""
    channel: socket.socket | None = None
    started: int = 0
    idle_after: int = 0
    """The latest job after which nothing at all was left running."""
    is_lost: bool = False

    @property
    def is_busy(self) -> bool:
        return self.idle_after != self.started

    def start(
        self, program: Sequence[str], seconds: float = 0, *, fed: bool = False, extra: Mapping[str, str] | None = None
    ) -> Command:
        """Start a program with no terminal. With `seconds` 0 it may run for ever. `extra` adds variables."""
        for argument in program:
            check_argument(argument)
        self.started += 1
        launch, job = self.launch, Command(self.started, self._post)
        environment = {**launch.environment, **(extra or {}), "PWD": os.path.abspath(launch.folder)}
        request = marshal.dumps(([*launch.around_programs, *program], environment["PWD"], environment, fed))
        self.jobs[job.number] = job
        self._post(wire.START, job.number, math.ceil(seconds * 1000), request)
        return job

    def remount(self) -> None:
        """Have its overlay forget what it has seen of the folders beneath it. It blocks."""
        assert self.channel
        self.channel.settimeout(_PATIENCE)
        self.channel.send(b"1")
        self.channel.recv(1)

    def release(self, job: Command) -> None:
        """Drop whatever it still prints."""
        self.jobs.pop(job.number, None)

    def _post(self, kind: bytes, job: int, number: int, data: bytes) -> None:
        try:
            self._outbox.send_nowait(wire.HEADER.pack(kind, job, number, len(data)) + data)
        except (trio.ClosedResourceError, trio.BrokenResourceError):
            if kind != wire.STOP and job in self.jobs:
                self.jobs[job].receive(wire.ENDED, 1, b"lost")


def check_argument(text: str) -> None:
    try:
        data = os.fsencode(text)
    except UnicodeEncodeError:
        data = b"\0"
    if b"\0" in data:
        raise Problem("it holds a NUL or a broken character: leave that out")
    if len(data) > LONGEST_ARGUMENT:
        raise Problem(f"it is over {LONGEST_ARGUMENT:,} bytes long: put the text in a file and name that")


@asynccontextmanager
async def open_worker(launch: Launch) -> AsyncIterator[Worker]:
    """When the block is left, nothing that its programs started is running. Raises `Problem` if the worker dies."""
    if not (launch.ports or launch.view):
        async with _open_worker(launch, ()) as worker:
            yield worker
        return
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET if sys.platform == "linux" else socket.SOCK_DGRAM)
    with ours, theirs, ExitStack() as listeners:
        async with _open_worker(launch, (theirs.fileno(),)) as worker:
            ours.setblocking(False)
            worker.channel = ours
            with suppress(BlockingIOError):
                while True:
                    port, (descriptor,), *_ = socket.recv_fds(ours, 16, 1)
                    os.set_inheritable(descriptor, False)
                    if port == b"view":
                        listeners.callback(os.close, descriptor)
                        worker.view = descriptor
                    else:
                        worker.listeners[int(port)] = listeners.enter_context(socket.socket(fileno=descriptor))
            yield worker


@asynccontextmanager
async def _open_worker(launch: Launch, channel: tuple[int, ...]) -> AsyncIterator[Worker]:
    arguments = (str(launch.view or ""), *map(str, (*channel, *launch.ports)))
    command = [*launch.around_worker, PYTHON, "-I", "-S", "-c", _BOOT, *arguments]
    outbox, requests = trio.open_memory_channel[bytes](math.inf)
    worker, ready = Worker(launch, outbox), trio.Event()
    names = ["renames", "supervisor"] if launch.around_worker else ["supervisor"]
    loaders = (SourceFileLoader(name, str(Path(__file__).with_name(f"{name}.py"))) for name in names)
    outbox.send_nowait(marshal.dumps([loader.get_code(loader.name) for loader in loaders]))
    # Its programs get the whole environment, but bubblewrap and Python must load no library of the repository's.
    environment = trusted_environment(launch.environment, launch.folder) | {"IVRALO_CHANNEL": str(*channel)}
    try:
        # In a session of its own, it survives whatever is aimed at ivralo's process group, and then cleans up.
        process = await trio.lowlevel.open_process(
            command,
            stdin=PIPE,
            stdout=PIPE,
            stderr=PIPE,
            cwd="/",
            env=environment,
            start_new_session=True,
            pass_fds=channel,
        )
    except OSError as error:
        raise CannotStart(f"{command[0]}: {error.strerror}") from None
    pipes = trio.CancelScope(shield=True)
    try:
        async with open_nursery() as nursery:
            nursery.start_soon(_run_pipes, worker, process, requests, ready, pipes)
            try:
                await ready.wait()
                yield worker
            finally:
                outbox.close()
                pipes.deadline = trio.current_time() + _PATIENCE
    finally:
        worker.is_lost = True
        # Last of all, so that whoever hears of the loss and tries again is given a new worker.
        for job in [job for job in worker.jobs.values() if not job.exit]:
            job.receive(wire.ENDED, 1, b"lost")


async def _run_pipes(
    worker: Worker,
    process: trio.Process,
    requests: trio.MemoryReceiveChannel[bytes],
    ready: trio.Event,
    pipes: trio.CancelScope,
) -> None:
    assert process.stdin and process.stdout and process.stderr
    complaint = b""
    async with process.stdin, process.stdout, process.stderr:
        with pipes, requests:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(_write, requests, process.stdin)
                await _read(process.stdout, worker, ready)
                nursery.cancel_scope.cancel()
            complaint = bytes(await process.stderr.receive_some())
            await process.wait()
        with trio.CancelScope(shield=True):
            process.kill()
            await process.wait()
            lost = [job for job in worker.jobs.values() if not job.exit]
            if process.returncode and lost and not worker.launch.around_worker:
                await trio.to_thread.run_sync(_end_orphans, [job.pid for job in lost if job.pid])
    if pipes.deadline == math.inf:
        said = " ".join(complaint.decode(errors="replace").split())[-500:]
        raise (Problem if ready.is_set() else CannotStart)(said or "the worker process was killed")


async def _write(requests: trio.MemoryReceiveChannel[bytes], stream: trio.abc.SendStream) -> None:
    async with stream:
        with suppress(trio.BrokenResourceError):
            async for request in requests:
                await stream.send_all(request)


async def _read(stream: trio.abc.ReceiveStream, worker: Worker, ready: trio.Event) -> None:
    buffer = bytearray()
    async for chunk in stream:
        buffer += chunk
        while len(buffer) >= wire.HEADER.size:
            kind, number, value, length = wire.HEADER.unpack_from(buffer)
            if len(buffer) < (end := wire.HEADER.size + length):
                break
            if kind == wire.IDLE:
                worker.idle_after = value
            elif job := worker.jobs.get(number):
                job.receive(kind, value, bytes(buffer[wire.HEADER.size : end]))
            del buffer[:end]
            ready.set()


def _end_orphans(keepers: list[int]) -> None:
    """Kill these processes and all below them, after the worker was killed and so could not."""
    import psutil

    for pid in keepers:
        with suppress(psutil.Error):
            keeper = psutil.Process(pid)
            keeper.suspend()
            for process in [*keeper.children(recursive=True), keeper]:
                with suppress(psutil.Error):
                    process.kill()
