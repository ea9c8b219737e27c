"""What a coder's programs may do on macOS."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from ivralo.runtime.git.worktrees import Worktree
from ivralo.runtime.sandbox import places
from ivralo.runtime.sandbox.places import real

PROGRAM = "/usr/bin/sandbox-exec"
# The network, sockets and the keychain's services are denied with everything else that is not named.
BASE = """(version 1)
(deny default)
(allow process-exec process-fork sysctl-read file-read* ipc-posix-sem ipc-posix-shm pseudo-tty)
(allow signal process-info* (target same-sandbox))
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo"))
(allow file-write-data file-ioctl (literal "/dev/null") (literal "/dev/zero") (subpath "/dev/fd"))
"""


def sandbox(worktree: Worktree, home: Path, environment: Mapping[str, str], scratch: Path) -> list[str]:
    """A command prefix. The last rule that applies wins, and paths go in as parameters, so they stay text."""
    rules, parameters = [BASE], list[str]()

    def rule(action: str, paths: Iterable[Path]) -> None:
        for path in paths:
            rules.append(f'({action} (subpath (param "P{len(parameters)}")))\n')
            parameters.append(f"-DP{len(parameters)}={real(path)}")

    hidden = places.private_folders()
    tools = [*places.tools(environment, []), *places.caches(environment)]
    tools = [path for path in tools if not any(folder.is_relative_to(real(path)) for folder in hidden)]
    rule("deny file-read-data", hidden)
    rule("allow file-read-data", filter(os.path.exists, tools))
    # With the workspace unreadable, no test can pass on the user's files in place of the coder's.
    rule("deny file-read-data", [home, worktree.top, *places.keys()])
    rule("allow file-read-data", [worktree.path, worktree.common_dir, scratch])
    rule("allow file-write*", [worktree.path, scratch])
    rule("deny file-write*", [worktree.path / ".git"])
    return [PROGRAM, "-p", "".join(rules), *parameters]
