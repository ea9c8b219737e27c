"""A sandbox on macOS. Nothing can be mounted there, so places keep their own paths, and rules say who may use them."""

from collections.abc import Iterable
from pathlib import Path

from ivralo.runtime.sandbox.mounts import SHOWN, Mounts
from ivralo.runtime.sandbox.places import real

PROGRAM = "/usr/bin/sandbox-exec"
# Files, the network, sockets and the keychain's services are denied with everything else that is not named.
_BASE = """(version 1)
(deny default)
(allow process-exec process-fork sysctl-read file-read-metadata ipc-posix-sem ipc-posix-shm pseudo-tty)
(allow signal process-info* (target same-sandbox))
(allow sysctl-write (sysctl-name "kern.grade_cputype"))
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo" "com.apple.bsd.dirhelper"
  "com.apple.PowerManagement.control" "com.apple.trustd.agent"))
(allow file-read* (literal "/") (subpath "/dev/fd") (regex #"^/dev/(u?random|null|zero|dtracehelper|autofs_nowait)$"))
(allow file-read* file-write-data file-ioctl (subpath "/dev/fd") (regex #"^/dev/(null|zero|ptmx|ttys[0-9]+)$"))
(allow file-read* file-write* (regex #"^/private/var/folders/[^/]+/[^/]+/T/xcrun_db"))
"""


def sandbox(
    mounts: Mounts, readable: Iterable[Path], hidden: Iterable[Path], writable: Iterable[Path], ports: Iterable[int]
) -> list[str]:
    """A command prefix. The last rule that applies wins, and paths go in as parameters, so they stay text."""
    shown = (place for place, how in mounts.table.items() if how[0] == SHOWN)
    actions = {real(place): "allow file-read*" for place in (*shown, *readable)}
    actions |= dict.fromkeys((*map(real, mounts.hidden), *hidden), "deny file-read-data")
    actions |= dict.fromkeys(writable, "allow file-read* file-write*")
    rules, parameters = [f'(allow network-outbound (remote ip "localhost:{port:d}"))' for port in ports], list[str]()
    for place, action in sorted(actions.items()):
        rules.append(f'({action} (subpath (param "P{len(parameters)}")))')
        parameters.append(f"-DP{len(parameters)}={place}")
    return [PROGRAM, "-p", _BASE + "\n".join(rules), *parameters]
