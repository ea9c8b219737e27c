"""The worker process. It starts an agent's programs, and ends all that they started when its input closes.

Its input closes however ivralo ends. It runs on a bare interpreter and imports little, to stay small and quick.
"""

import marshal
import os
import select
import signal
import struct
import sys
import time

HEADER = struct.Struct("!cIqI")
"""A frame's kind, its job, a number, and the length of the data that follows."""
START, FEED, STOP = b"s", b"f", b"x"
READY, STARTED, OUTPUT, ANSWERED, ENDED, IDLE = b"R", b"S", b"O", b"A", b"E", b"I"
PIECE = 1 << 17
WHOLE = 8 << 20
"""All output is passed on up to here. After that, of a fast flow only the newest `PIECE` is."""
MOST_OUTPUT = 256 << 20
RESERVE = 512 << 20
"""What a sandbox's programs must leave free on the disk, unless that is over half of what was."""

_PAUSE = 0.04
_GRACE = 0.5
_SET_DUMPABLE, _SET_CHILD_SUBREAPER = 4, 36
# This shell adopts the orphans of the program that it waits for, so that one job can be ended apart from the others.
_KEEPER = ["/bin/sh", "-c", '"$@"; exit $?', "sh"]


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


def adopt_orphans() -> None:
    _prctl(_SET_CHILD_SUBREAPER, 1)


def _send(kind: bytes, job: int, number: int = 0, data: bytes = b"") -> None:
    sys.stdout.buffer.write(HEADER.pack(kind, job, number, len(data)) + data)
    sys.stdout.buffer.flush()


def _processes() -> list[tuple[int, int, int, bool]]:
    """Of each process: its id, parent and group, and whether it is a zombie."""
    if sys.platform != "linux":
        with os.popen("echo $$; exec /bin/ps -ax -o pid= -o state= -o ppid= -o pgid=") as listing:
            itself, *rows = (line.encode().split() for line in listing)
        rows = [row for row in rows if row[:1] != itself]
    else:
        rows = []
        for name in filter(bytes.isdigit, os.listdir(b"/proc")):
            try:
                with open(b"/proc/%s/stat" % name, "rb", 0) as stat:
                    rows.append([name, *stat.read().rpartition(b")")[2].split()[:3]])
            except OSError:
                continue
    return [(int(row[0]), int(row[2]), int(row[3]), row[1].startswith(b"Z")) for row in rows if len(row) == 4]


def _signal(pid: int, request: int) -> bool:
    try:
        os.kill(pid, request)
    except OSError:
        return False
    return True


def end_below(root: int, groups: set[int]) -> None:
    """End the descendants of `root`, and these groups with theirs: first by asking, then by force."""
    began, asked = time.monotonic(), set[int]()
    while (waited := time.monotonic() - began) < _GRACE + 2:
        children: dict[int, list[int]] = {}
        found, zombies = [root], set()
        for pid, parent, group, zombie in _processes():
            children.setdefault(root if group in groups and pid != root else parent, []).append(pid)
            if zombie:
                zombies.add(pid)
        for pid in found:
            found += children.pop(pid, ())
        for pid in found[1:]:
            # A zombie may still have running threads.
            if waited > _GRACE or pid in zombies:
                _signal(pid, signal.SIGKILL)
            elif pid not in asked:
                _signal(pid, signal.SIGTERM)
        # A second look that finds nobody new rules out a process that forked and died during the first.
        if waited and zombies.issuperset(found[1:]) and asked.issuperset(found[1:]):
            return
        time.sleep(0.01 if asked.issuperset(found[1:]) and found[1:] else 0)
        asked.update(found)


class Child:
    latest = 0

    def __init__(
        self, number: int, program: list[str], folder: str, environment: dict[str, str], seconds: float, fed: bool
    ) -> None:
        self.number, self.deadline = number, time.monotonic() + seconds
        self.running, self.why, Child.latest = True, b"", number
        self.pending, self.unfed = bytearray(), bytearray()
        self.skipped = self.printed = 0
        self.due = 0.0
        self.output, theirs = os.pipe()
        inherited = [theirs, theirs]
        self.feed = self.answers = -1
        if fed:
            (code, self.feed), (self.answers, answer) = os.pipe(), os.pipe()
            inherited += [code, answer]
            os.set_blocking(self.feed, False)
        self.pid = os.fork()
        self.groups = {self.pid}
        if not self.pid:
            _become(program, folder, environment, inherited)
        for descriptor in set(inherited):
            os.close(descriptor)
        os.set_blocking(self.output, False)
        _send(STARTED, number, self.pid)

    def read(self) -> bool:
        try:
            data = os.read(self.output, 1 << 16) if self.output >= 0 else None
        except BlockingIOError:
            return False
        if data == b"":
            os.close(self.output)
            self.output = -1
        if not data:
            return False
        self.pending += data
        self.printed += len(data)
        if self.printed - len(data) < WHOLE:
            if len(self.pending) >= PIECE or self.printed >= WHOLE:
                self.flush()
        elif (excess := len(self.pending) - PIECE) > 0:
            self.skipped += excess
            del self.pending[:excess]
        return True

    def flush(self) -> None:
        if self.pending:
            _send(OUTPUT, self.number, self.skipped, bytes(self.pending))
            self.pending, self.skipped, self.due = bytearray(), 0, time.monotonic() + _PAUSE

    def conclude(self, kind: bytes, code: int) -> None:
        # Something that it left running may print on, so the pipe need never be empty.
        for _ in range(16):
            if not self.read():
                break
        self.flush()
        _send(kind, self.number, code, self.why)

    def stop(self, why: bytes) -> None:
        self.why, self.deadline, self.printed = self.why or why, float("inf"), min(self.printed, WHOLE)
        if self.running:
            # Held still, the keeper cannot exit and hand its orphans on.
            _signal(self.pid, signal.SIGSTOP)
        end_below(self.pid if self.running else -1, self.groups)
        if self.running:
            _signal(self.pid, signal.SIGKILL)
        elif why == b"output" and self.output >= 0:
            os.close(self.output)
            self.output = -1

    def attend(self, readable: set[int]) -> None:
        if self.output in readable:
            self.read()
        if self.feed in readable:
            try:
                del self.unfed[: os.write(self.feed, self.unfed[: 1 << 16])]
            except BrokenPipeError:
                self.unfed.clear()
        if self.answers in readable:
            if answer := os.read(self.answers, 1):
                self.deadline = float("inf")
                self.conclude(ANSWERED, answer != b"0")
            else:
                os.close(self.answers)
                os.close(self.feed)
                self.feed = self.answers = -1
        if time.monotonic() >= self.due:
            self.flush()
        if self.running and time.monotonic() >= self.deadline:
            self.stop(b"timeout")
        elif self.printed > MOST_OUTPUT:
            self.stop(b"output")


def _become(program: list[str], folder: str, environment: dict[str, str], descriptors: list[int]) -> None:
    try:
        signal.set_wakeup_fd(-1)
        os.setsid()
        adopt_orphans()
        for number in (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, signal.SIG_DFL)
        for target, descriptor in enumerate([os.open(os.devnull, os.O_RDONLY), *descriptors]):
            os.dup2(descriptor, target)
        os.chdir(folder)
        os.execve(_KEEPER[0], _KEEPER + program, environment)
    except OSError as error:
        os.write(2, f"cannot start in {folder}: {error.strerror}\n".encode(errors="replace"))
    finally:
        os._exit(126)


def _receive(length: int) -> bytes:
    data = bytearray()
    while len(data) < length:
        if not (piece := os.read(0, length - len(data))):
            raise EOFError
        data += piece
    return bytes(data)


def _obey(jobs: dict[int, Child]) -> None:
    kind, number, milliseconds, length = HEADER.unpack(_receive(HEADER.size))
    data, seconds = _receive(length), milliseconds / 1000 or float("inf")
    if kind == START:
        program, folder, environment, fed = marshal.loads(data)
        try:
            jobs[number] = Child(number, program, folder, environment, seconds, fed)
        except OSError as error:
            _send(OUTPUT, number, 0, f"cannot start: {error.strerror}\n".encode())
            _send(ENDED, number, 126)
    elif kind == FEED and (job := jobs.get(number)):
        job.unfed += data
        job.deadline, job.printed = time.monotonic() + seconds, 0
    elif kind == STOP and (job := jobs.get(number)):
        job.stop(b"stopped")


def _reap(jobs: dict[int, Child]) -> None:
    codes = {}
    try:
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            codes[ended[0]] = os.waitstatus_to_exitcode(ended[1])
    except ChildProcessError:
        # Where orphans are not adopted, only their groups tell of them.
        if not any(_signal(-group, 0) for job in jobs.values() for group in job.groups):
            _send(IDLE, 0, Child.latest)
    for job in jobs.values():
        if job.running and (code := codes.get(job.pid)) is not None:
            job.running = False
            job.conclude(ENDED, code if code >= 0 else 128 - code)


def _is_over(job: Child) -> bool:
    # The number of a group that has emptied may go to a stranger.
    if job.groups and not job.running and not _signal(-job.pid, 0):
        job.groups.clear()
    return not job.groups and not job.pending and max(job.output, job.answers) < 0


class Disk:
    def __init__(self, folder: str) -> None:
        self.folder = folder and os.open(folder, os.O_RDONLY)
        self.free = self._free()
        self.reserve = min(RESERVE, self.free // 2)

    def is_filling(self) -> bool:
        """Whether it is nearly full and still getting fuller, so that a command which tidies up may run."""
        before, self.free = self.free, self._free()
        return self.free < min(self.reserve, before)

    def _free(self) -> int:
        space = os.statvfs(self.folder or "/")
        return space.f_bavail * space.f_frsize


def _serve(jobs: dict[int, Child], signals: int, disk: Disk) -> None:
    while True:
        poll, wake = select.poll(), time.monotonic() + (0.1 if jobs and disk.folder else 3600)
        for descriptor in (0, signals):
            poll.register(descriptor, select.POLLIN)
        for job in jobs.values():
            for descriptor in (job.output, job.answers):
                if descriptor >= 0:
                    poll.register(descriptor, select.POLLIN)
            if job.unfed and job.feed >= 0:
                poll.register(job.feed, select.POLLOUT)
            wake = min(wake, job.due if job.pending else wake, job.deadline if job.running else time.monotonic() + 1)
        ready = {descriptor for descriptor, _ in poll.poll(max(wake - time.monotonic(), 0) * 1000)}
        for job in jobs.values():
            job.attend(ready)
        if disk.folder and disk.is_filling():
            for job in jobs.values():
                job.stop(b"space")
        if signals in ready:
            # The first process of a sandbox can be signalled only from inside, and does not give way to that.
            if set(os.read(signals, 4096)) - {signal.SIGCHLD} and os.getpid() != 1:
                return
            _reap(jobs)
        if 0 in ready:
            _obey(jobs)
        for job in list(filter(_is_over, jobs.values())):
            del jobs[job.number]


def _hand_out(view: str, channel: int, *ports: int) -> None:
    """Open a folder and listen on ports inside the sandbox, and let ivralo use them from outside."""
    import _socket

    def send(name: bytes, descriptor: int) -> None:
        sender.sendmsg([name], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, struct.pack("i", descriptor))])
        os.close(descriptor)

    sender = _socket.socket(fileno=channel)
    send(b"view", os.open(view or "/", os.O_RDONLY))
    for port in ports:
        listener = _socket.socket()
        try:
            listener.bind(("", port))
        except OSError:  # A port below 1024 takes a right that the sandbox lacks.
            continue
        listener.listen(128)
        send(b"%d" % port, listener.detach())
    sender.close()


def main() -> None:
    if sys.argv[2:]:
        _hand_out(sys.argv[1], *map(int, sys.argv[2:]))
    adopt_orphans()
    if os.getpid() == 1:
        # So that no confined program can trace it, or open its pipes through /proc.
        _prctl(_SET_DUMPABLE, 0)
    signals, wakeup = os.pipe()
    os.set_blocking(wakeup, False)
    signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
    for number in (signal.SIGCHLD, signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    jobs: dict[int, Child] = {}
    try:
        _send(READY, 0)
        _serve(jobs, signals, Disk(sys.argv[1]))
    except (EOFError, BrokenPipeError):
        pass
    finally:
        end_below(os.getpid(), {group for job in jobs.values() for group in job.groups})
        try:
            _reap({})
        finally:
            os._exit(0)


if __name__ == "__main__":
    main()
