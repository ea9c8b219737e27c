"""Repositories as a stranger could lay them out."""

import hashlib
import struct

from tests.support.repository import write_files


def index_of(*names, skip_worktree=False):
    """An index whose blobs do not exist. Git itself would refuse to write some of these names."""
    body = b"DIRC" + struct.pack(">II", 3, len(names))
    for name in sorted(names):
        flags = struct.pack(">HH", 0x4000 | len(name), 0x4000) if skip_worktree else struct.pack(">H", len(name))
        entry = struct.pack(">10I", 0, 0, 0, 0, 0, 0, 0o100644, 0, 0, 0) + b"\x42" * 20 + flags + name.encode()
        body += entry + bytes(8 - len(entry) % 8)
    return body + hashlib.sha1(body).digest()


def lay_out_as_git_directory(folder, settings, index):
    core = "[core]\nrepositoryformatversion = 0\nbare = false\nworktree = .\n"
    files = {"HEAD": "ref: refs/heads/main\n", "objects/.keep": "", "refs/.keep": "", "guide.md": "Words.\n"}
    write_files(folder, files | {"config": core + settings, "index": index})


def break_bubblewrap(tmp_path, monkeypatch):
    """Make this a machine on which confinement cannot start."""
    write_files(tmp_path, {"broken/bwrap": "#!/bin/sh\nexit 1\n"})
    (tmp_path / "broken/bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "broken"), prepend=":")
