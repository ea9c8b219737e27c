"""Starting a worker that the operating system confines, and proving that it does."""

import errno
import os
import re
import shutil
import socket
import sys
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

import trio
from attrs import Factory, define, evolve

from ivralo.runtime.copying import copy_to
from ivralo.runtime.environment import confined_environment
from ivralo.runtime.errors import Problem, Refusal
from ivralo.runtime.files.folders import delete, walk
from ivralo.runtime.files.scratch import open_scratch
from ivralo.runtime.files.tree import State, state_of
from ivralo.runtime.git.mirror import LFS_STORE
from ivralo.runtime.programs import find_program, trusted_environment
from ivralo.runtime.resources import open_nursery
from ivralo.runtime.sandbox import places
from ivralo.runtime.sandbox.mounts import SHOWN, Mounts
from ivralo.runtime.sandbox.settings import public_settings
from ivralo.runtime.text import one_line
from ivralo.runtime.worker import seatbelt
from ivralo.runtime.worker.process import PYTHON, CannotStart, Launch, Worker, open_worker
from ivralo.runtime.worker.proxy import PROXY_PORT, Network, serve

MOST_CACHED = 1 << 30
"""The bytes of caches that are copied where no overlay can be mounted."""
Overlay = tuple[Sequence[Path], Path]
"""The lower folders, topmost first, and the upper one."""

_TEMPORARY = ("/tmp", "/var/tmp", "/dev/shm")
_WAY_OUT = "Inside a container that you trust, set confine = false in config.toml"
# With no host to reach, package managers use their caches, or fail at once.
OFFLINE = {"UV_OFFLINE": "1", "npm_config_offline": "true", "CARGO_NET_OFFLINE": "true"}
# They wait while the user is asked about a host.
_PATIENT = dict.fromkeys(("PIP_TIMEOUT", "UV_HTTP_TIMEOUT"), "300")
_NO_UPDATES = {"npm_config_update_notifier": "false", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
_MAVEN_PROXY = "<proxy><id>{0}</id><protocol>{0}</protocol><host>127.0.0.1</host><port>{1}</port>{2}</proxy>"
# It mounts the overlays and starts the sandbox. A fork of it stays outside, to remount the last overlay when asked.
_MOUNT = """
import ctypes, os, sys
libc, channel = ctypes.CDLL(None, use_errno=True), int(os.environ["IVRALO_CHANNEL"])
while (count := int(sys.argv[1])) > 0:
    place, *folders = sys.argv[2 : 2 + count]
    del sys.argv[1 : 2 + count]
    work, upper, *lowers = (f"/proc/self/fd/{os.open(one, os.O_PATH)}" for one in folders)
    options = f"lowerdir={':'.join(lowers)},upperdir={upper},workdir={work},userxattr,volatile,index=off"
    if libc.mount(b"overlay", os.fsencode(place), b"overlay", 0, options.encode()):
        sys.exit(f"cannot mount an overlay: {os.strerror(ctypes.get_errno())}")
if os.fork():
    os.execv(sys.argv[2], sys.argv[2:])
os.closerange(0, 3)
while os.read(channel, 1):
    libc.mount(None, os.fsencode(place), None, 32, None)
    os.write(channel, b"1")
"""
_APPARMOR_SWITCH = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
_APPARMOR_STEPS = """AppArmor keeps user namespaces from bwrap. To allow them, run:
sudo tee /etc/apparmor.d/bwrap <<'END'
abi <abi/4.0>,
include <tunables/global>
profile bwrap {program} flags=(unconfined) {{
  userns,
}}
END
sudo apparmor_parser -r /etc/apparmor.d/bwrap
"""


def can_mount() -> bool:
    """False on macOS, where a confined program finds everything at its own path."""
    return sys.platform != "darwin"


@define(eq=False)
class Machine:
    """What one sandbox has around the project. Its home, caches and temporary files last as long as `folder`."""

    folder: Path
    top: Path
    home: Path
    added: Sequence[Path] = ()
    files: dict[Path, bytes] = Factory(dict)
    """To put in its home, by their places."""
    rules: Sequence[Path] = ()
    """Git's lists of patterns, to copy from the user's as they are."""
    environment: dict[str, str] = Factory(confined_environment)
    copied: list[Path] | None = None
    """The caches that it has copies of. None while they are overlays."""
    mounts: Mounts | None = None
    _planted: dict[Path, State | None] = Factory(dict)
    """What it was given in its home."""
    _settled: bool = False

    def stand_in(self, place: Path) -> Path:
        return self.folder / "root" / place.relative_to("/")

    async def survey(self) -> Mounts:
        if self.mounts is None:
            usual = trusted_environment(self.environment, self.top)
            own = [*map(places.real, _TEMPORARY), *map(places.real, places.homes(usual))]
            own = [place for place in own if place != place.parent]
            writable = {place: self.stand_in(place) for place in own}
            self.mounts = await trio.to_thread.run_sync(Mounts, self.top, self.home, usual, writable)
            for scratch in writable.values():
                scratch.mkdir(parents=True, exist_ok=True)
        else:
            await trio.to_thread.run_sync(self.mounts.hide_tokens)
        await trio.to_thread.run_sync(self.mounts.show_added, self.added)
        return self.mounts

    def strays(self) -> set[tuple[str, int]]:
        """What programs have written outside the project. A place to be named again comes with a new number."""
        root = self.folder / "root"
        caches = set(map(self.stand_in, [places.real(LFS_STORE), *(self.mounts.caches if self.mounts else ())]))

        def inside(place: Path) -> list[Path]:
            is_folder = (state := state_of(place)) and state.is_folder
            return [one for one in place.glob("*") if one not in caches] if is_folder else []

        def writes(place: Path) -> Iterator[tuple[Path, int]]:
            waiting = [place]
            while waiting:
                waiting += inside(one := waiting.pop())
                # A mount point is empty.
                if (state := state_of(one)) and state.has_content and state.size and state != self._planted.get(one):
                    yield one, state.changed

        temporary = {self.stand_in(places.real(name)) for name in _TEMPORARY}
        folders = {*map(self.stand_in, (places.real("~"), self.top.parent)), *temporary}
        found: set[tuple[Path, int]] = set()
        for top in (top for folder in folders if places.real(folder) == folder for top in inside(folder)):
            if top.parent not in temporary and not (top.name.startswith(".") and top.is_dir()):
                found.update(writes(top))
            elif not any(folder.is_relative_to(top) for folder in folders):
                # Tools and servers write in such places at every run, so each is named once.
                found |= {
                    (part, 0) for part in ([top] if top.parent in temporary else inside(top)) if any(writes(part))
                }
        packages = (f"caches/*/{'*/' * depth}lib/python*/site-packages/*.dist-info" for depth in range(3))
        installed = {(f"the package {one.stem}", 0) for pattern in packages for one in self.folder.glob(pattern)}
        return installed | {(f"/{place.relative_to(root)}", time) for place, time in found}

    def copy_caches(self, mounts: Mounts) -> list[Path]:
        """Give it copies of the caches, as far as `MOST_CACHED` goes, and give those that start empty. It blocks."""
        self.copied, bytes_left = [], MOST_CACHED
        for cache in mounts.caches:
            files, size = [], 0
            for entry in walk(places.real(cache)):
                files.append(entry)
                # A clone on APFS takes no space.
                if (size := size + (entry.stat(follow_symlinks=False).st_size if can_mount() else 0)) > bytes_left:
                    break
            else:
                bytes_left -= size
                self.copied.append(cache)
                for entry in files:
                    trio.from_thread.check_cancelled()
                    place = cache / os.path.relpath(entry, places.real(cache))
                    with suppress(FileNotFoundError, PermissionError, Problem):
                        if mounts.shows(place) and not entry.is_dir(follow_symlinks=False):
                            copy_to(Path(entry), self.stand_in(place))
            self.stand_in(cache).mkdir(parents=True, exist_ok=True)
        return [cache for cache in mounts.caches if cache not in self.copied]

    @asynccontextmanager
    async def open(
        self, launch: Launch, network: Network | None, own: Mapping[Path, tuple[str, Path] | Overlay]
    ) -> AsyncIterator[Worker]:
        """A confined worker. `own` adds an overlay at some places, or bubblewrap's option with its source."""
        mounts, forwards = await self.survey(), {host.port: host for host in network.forwards} if network else {}
        async with AsyncExitStack() as stack:
            listeners = {} if can_mount() else {0: stack.enter_context(socket.create_server(("127.0.0.1", 0)))}
            port = listeners[0].getsockname()[1] if listeners else PROXY_PORT
            ports = [port, *filter(None, forwards)]
            await trio.to_thread.run_sync(self._settle_in, mounts, port)
            environment = self.environment | _network_variables(network, port) | dict(launch.environment)
            launch = evolve(launch, environment=environment | self._temporary())
            if can_mount():
                await delete(self.folder / "work")
                command = await trio.to_thread.run_sync(self._bubblewrap, mounts, own)
                launch = evolve(launch, around_worker=command, ports=ports)
            else:
                readable, hidden, writable = (
                    [Path(how[1]) for how in own.values() if how[0] == kind] for kind in (SHOWN, "--tmpfs", "--bind")
                )
                prefix = seatbelt.sandbox(mounts, readable, hidden, [*writable, self.folder / "root"], ports)
                launch = evolve(launch, around_programs=prefix, environment=self._moved(launch.environment))
            worker = await stack.enter_async_context(open_worker(launch))
            nursery = await stack.enter_async_context(open_nursery())
            for number, listener in (listeners | worker.listeners).items() if network else ():
                assert network
                listening = trio.SocketListener(trio.socket.from_stdlib_socket(listener))
                nursery.start_soon(serve, listening, network, forwards.get(number))
            yield worker
            nursery.cancel_scope.cancel()

    def _temporary(self) -> dict[str, str]:
        names = (name for name in ("TMPDIR", "TMP", "TEMP") if name in self.environment or not can_mount())
        return dict.fromkeys(names, str(places.real("/tmp"))) | {"HOME": str(places.real("~"))}

    def _moved(self, environment: Mapping[str, str]) -> dict[str, str]:
        """The variables that name a home or a cache, pointed at its stand-in."""
        moved = {
            str(one) for one in (places.real("/tmp"), *places.homes(environment), *places.caches(environment, self.top))
        }
        return {name: str(self.stand_in(Path(to))) if to in moved else to for name, to in environment.items()}

    def _settle_in(self, mounts: Mounts, port: int) -> None:
        """Put the user's settings in its home, less credentials. Where nothing is mounted, toolchains are links."""
        files, maven = dict(self.files), places.real("~") / ".m2/settings.xml"
        for place in [*places.settings(self.environment), *self.rules] if not self._settled else ():
            with suppress(OSError):
                if place.is_file() and mounts.may_show(place):
                    text = os.fsdecode(place.read_bytes())
                    files[place] = os.fsencode(text if place in self.rules else public_settings(text))
        if not self._settled:
            self.files[maven] = files.get(maven, b"<settings></settings>")
        # Maven does not take its proxy from Java's properties.
        local = "<nonProxyHosts>localhost|127.0.0.1</nonProxyHosts>"
        proxies = "".join(_MAVEN_PROXY.format(scheme, port, local) for scheme in ("http", "https"))
        files[maven] = self.files[maven].replace(b"</settings>", f"<proxies>{proxies}</proxies></settings>".encode())
        # Later on only the proxy's port can be another, so a program's own settings last.
        for place, data in ({maven: files[maven]} if self._settled else files).items():
            (draft := self.folder / "draft").write_bytes(data)
            with suppress(OSError):
                copy_to(draft, self.stand_in(place))
                self._planted[self.stand_in(place)] = state_of(self.stand_in(place))
                if not mounts.is_writable(place):
                    mounts.put(place, SHOWN, self.stand_in(place))
        for place in [] if can_mount() or self._settled else sorted(filter(mounts.shows, mounts.table)):
            with suppress(OSError):
                if place.is_relative_to(places.real("~")) and places.real(link := self.stand_in(place)) == link:
                    link.parent.mkdir(parents=True, exist_ok=True)
                    link.symlink_to(place)
                    self._planted[link] = state_of(link)
        self._settled = True

    def _bubblewrap(self, mounts: Mounts, own: Mapping[Path, tuple[str, Path] | Overlay]) -> list[str]:
        program, overlays, binds = _bubblewrap(self.top), list[str](), dict[Path, tuple[str, ...]]()
        caches: dict[Path, tuple[str, Path] | Overlay] = {
            cache: ([cache], self.folder / f"caches/{number}")
            if self.copied is None
            else ("--bind", self.stand_in(cache))
            for number, cache in enumerate(mounts.caches)
            if cache not in mounts.hidden
        }
        for number, (place, (how, source)) in enumerate([*caches.items(), *own.items()]):
            if not isinstance(how, str):
                folders = [self.folder / f"work/{number}", self.folder / f"work/{number}.work", source]
                for folder in folders:
                    folder.mkdir(parents=True, exist_ok=True)
                overlays += map(str, (len(folders) + len(how), *folders, *how))
                how, source = "--bind", folders[0]
            binds[place] = how, str(source)
        arguments = [*mounts.arguments(binds), "--remount-ro", "/"]
        # Bubblewrap would follow a link that an earlier command has left on the way to a mount point.
        for place in sorted({one for mount in (*mounts.table, *binds) for one in (mount, *mount.parents)}):
            if self.stand_in(place).is_symlink():
                self.stand_in(place).unlink()
        if not overlays:
            return [program, *arguments]
        # The outer one only lends the right to mount. The inner one is the sandbox, and drops that right.
        outer = ("--unshare-user", "--uid", "0", "--gid", "0", "--cap-add", "ALL", "--dev-bind", "/", "/")
        user = ("--unshare-user", "--uid", str(os.getuid()), "--gid", str(os.getgid()))
        return [program, *outer, PYTHON, "-I", "-S", "-c", _MOUNT, *overlays, "0", program, *user, *arguments]


def _network_variables(network: Network | None, port: int) -> dict[str, str]:
    proxy = dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"), f"http://127.0.0.1:{port}")
    proxy |= dict.fromkeys(("NO_PROXY", "no_proxy"), "localhost,127.0.0.1,::1") | _NO_UPDATES
    if network is None or network.is_closed:
        return proxy | OFFLINE
    java = (f"-D{one}.proxyHost=127.0.0.1 -D{one}.proxyPort={port}" for one in ("http", "https"))
    options = " ".join([confined_environment().get("JAVA_TOOL_OPTIONS", ""), *java]).strip()
    return proxy | _PATIENT | {"NODE_USE_ENV_PROXY": "1", "JAVA_TOOL_OPTIONS": options}


async def check_confinement(home: Path) -> str:
    """Empty if a command in the sandbox works, and fails to read and to write planted files. Otherwise the fix."""
    try:
        async with open_scratch(home) as folder:
            planted, own = list(_planted(folder)), folder / "project"
            own.mkdir()
            try:
                script = 'echo ran >ran; for one; do cat "$one/secret"; echo x >"$one/secret"; echo x >"$one/new"; done'
                machine = Machine(folder, own, home, copied=[])
                (await machine.survey()).caches.clear()
                async with machine.open(Launch(own, {"PATH": os.defpath}), None, {own: ("--bind", own)}) as worker:
                    await (job := worker.start(["/bin/sh", "-c", script, "sh", *map(str, planted)], 60)).wait()
                printed, left = job.output.take(), [file.read_text() for one in planted for file in one.iterdir()]
            finally:
                for one in planted:
                    shutil.rmtree(one)
            if not (own / "ran").exists():
                raise CannotStart(one_line(printed, 300))
            if folder.name[::-1] in printed or left != [folder.name[::-1]] * len(planted):
                return f"the sandbox let a command read or write outside it, so nothing counts as confined. {_WAY_OUT}"
    except (CannotStart, OSError) as failure:
        return explain_failure(failure)
    except Refusal as refusal:
        return str(refusal)
    return ""


def _planted(folder: Path) -> Iterator[Path]:
    import tempfile

    for parent in (folder, None):
        (place := places.real(tempfile.mkdtemp(prefix="ivralo-", dir=parent))).joinpath("secret").write_text(
            folder.name[::-1]
        )
        yield place


def _bubblewrap(workspace: Path) -> str:
    if program := find_program("bwrap", workspace, Path.cwd()):
        return program
    raise Refusal(
        "a coder's commands must be confined, and bubblewrap is not installed. Install the system's package, "
        f"as with `sudo apt install bubblewrap`. {_WAY_OUT}"
    )


def explain_failure(failure: CannotStart | OSError) -> str:
    if isinstance(failure, OSError):
        is_full = failure.errno in (errno.ENOSPC, errno.EDQUOT)
        return f"the sandbox cannot be set up ({failure})" + ". Free some space on the disk" * is_full
    fix = "Let bwrap create user namespaces. " if can_mount() else "Start ivralo outside any other sandbox. "
    restricted = bool(re.search(r"uid map: Permission denied|RTM_NEWADDR", str(failure)))
    with suppress(OSError):
        restricted |= _APPARMOR_SWITCH.read_text().strip() == "1"
    if restricted:
        fix = _APPARMOR_STEPS.format(program=os.path.realpath(_bubblewrap(Path.cwd())))
    return f"a coder's commands must be confined, and that cannot start here ({failure}). {fix}{_WAY_OUT}"
