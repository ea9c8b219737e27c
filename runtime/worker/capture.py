"""Running a program in a worker with an input, and with its output and errors kept apart."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from attrs import frozen

from ivralo.runtime.worker.process import PYTHON, Exit, Worker

MOST_BYTES = 1 << 20
"""Of each stream. The rest is read and dropped."""

# It ends with the program, even if something that the program left running holds the pipes.
_RELAY = """
import _signal, os, select, sys
size, most, program = int(sys.argv[1]), int(sys.argv[2]), sys.argv[3:]
data = memoryview(open(3, "rb", closefd=False).read(size))
(given, feed), (output, printed), (errors, complained) = os.pipe(), os.pipe(), os.pipe()
moves = [(os.POSIX_SPAWN_DUP2, source, target) for target, source in enumerate((given, printed, complained))]
moves += [(os.POSIX_SPAWN_CLOSE, 3), (os.POSIX_SPAWN_CLOSE, 4)]
pid = os.posix_spawn(program[0], program, os.environ, file_actions=moves, setsigdef=[_signal.SIGPIPE, _signal.SIGXFSZ])
for descriptor in given, printed, complained:
    os.close(descriptor)
os.set_blocking(feed, False)
kept, reading, writing, ended = {output: b"", errors: b""}, [output, errors], [feed], 0
while not ended:
    ended, status = os.waitpid(pid, os.WNOHANG if reading or writing else 0)
    readable, writable, _ = select.select(reading, writing, [], 0 if ended else 0.05)
    for descriptor in readable:
        piece = os.read(descriptor, 1 << 20)
        kept[descriptor] += piece[: most - len(kept[descriptor])]
        piece or reading.remove(descriptor)
    if writable:
        try:
            data = data[os.write(feed, data[: 1 << 16]) :]
        except BrokenPipeError:
            data = b""
        data or os.close(writing.pop())
print(f":{kept[output].hex()}:{kept[errors].hex()}:", flush=True)
code = os.waitstatus_to_exitcode(status)
os._exit(code if code >= 0 else 128 - code)
"""


@frozen
class Captured:
    exit: Exit
    output: str
    errors: str


async def capture(
    worker: Worker, program: Sequence[str], data: bytes, seconds: float, extra: Mapping[str, str]
) -> Captured:
    """Run the program with `data` as its input. Cancelling ends it, with all that it started."""
    relay = [PYTHON, "-I", "-S", "-c", _RELAY, str(len(data)), str(MOST_BYTES)]
    job = worker.start([*relay, *program], seconds, fed=True, extra=extra)
    try:
        job.feed(data, seconds)
        ending = await job.wait()
    finally:
        worker.release(job)
    with suppress(ValueError):
        _, output, errors, _ = (text := job.output.take()).split(":")
        return Captured(ending, *(bytes.fromhex(one).decode(errors="replace") for one in (output, errors)))
    return Captured(Exit(126, ending.why), "", text)
