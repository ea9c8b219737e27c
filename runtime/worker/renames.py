"""Lets a sandbox's programs rename any folder. It runs in the worker process, before `supervisor.py`.

An unprivileged overlay refuses to rename a folder of its lower layer, and `git mv` and `os.rename` then fail. So the
kernel hands each rename to a thread here, which moves such a folder file by file.
"""

import _thread
import ctypes
import errno
import fcntl
import os
import stat
import struct

# The architecture's id, and the numbers of its seccomp, renameat and rename.
_CALLS = {"x86_64": (0xC000003E, 317, 264, 82), "aarch64": (0xC00000B7, 277, 38, 38)}
_RECEIVE, _SEND, _CARRY_ON, _CURRENT_FOLDER = 0xC0502100, 0xC0182101, 1, -100


def _path(pid: int, folder: int, address: int) -> bytes:
    with open(f"/proc/{pid}/mem", "rb", 0) as memory:
        name = os.pread(memory.fileno(), 4096, address).partition(b"\0")[0].rstrip(b"/")
    folder = ctypes.c_int(folder).value
    start = b"root" if name[:1] == b"/" else b"cwd" if folder == _CURRENT_FOLDER else b"fd/%d" % folder
    return b"/proc/%d/%s/%s" % (pid, start, name if name else b"\0")


def _rename(source: bytes, target: bytes) -> None:
    try:
        os.rename(source, target)
    except OSError as error:
        if error.errno != errno.EXDEV or (about := os.lstat(source)).st_dev != os.stat(os.path.dirname(target)).st_dev:
            raise
        # The files move under their last names, so a stop halfway leaves them where the user will look.
        if os.path.lexists(target):
            os.rmdir(target)
        os.mkdir(target)
        try:
            for name in os.listdir(source):
                _rename(os.path.join(source, name), os.path.join(target, name))
            os.rmdir(source)
        except OSError:
            for name in os.listdir(target):
                os.rename(os.path.join(target, name), os.path.join(source, name))
            os.rmdir(target)
            raise
        os.chmod(target, about.st_mode)


def _serve(listeners: list[int], installed: "_thread.LockType", renameat: int) -> None:
    installed.acquire()
    while listeners[0] >= 0:
        request, flags = bytearray(80), _CARRY_ON
        try:
            fcntl.ioctl(listeners[0], _RECEIVE, request)
            _, pid, _, call, _, _, *given = struct.unpack("QIIiIQ6Q", request)
            given = given if call == renameat else [_CURRENT_FOLDER, given[0], _CURRENT_FOLDER, given[1]]
            if stat.S_ISDIR(os.lstat(source := _path(pid, *given[:2])).st_mode):
                _rename(source, _path(pid, *given[2:4]))
                flags = 0
        except (OSError, ValueError, OverflowError, RecursionError):
            pass  # The kernel then gives its own answer.
        try:  # noqa: SIM105
            fcntl.ioctl(listeners[0], _SEND, bytes(request[:8]) + struct.pack("qiI", 0, 0, flags))
        except OSError:
            pass  # The program has ended.


def main() -> None:
    if not (calls := _CALLS.get(os.uname().machine)):
        return
    architecture, seccomp, renameat, rename = calls
    load, if_equal, give, allow, notify = 0x20, 0x15, 0x06, 0x7FFF0000, 0x7FC00000
    steps = [(load, 0, 0, 4), (if_equal, 0, 3, architecture), (load, 0, 0, 0), (if_equal, 2, 0, renameat)]
    steps += [(if_equal, 1, 0, rename), (give, 0, 0, allow), (give, 0, 0, notify)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    listeners, installed = list[int](), _thread.allocate_lock()
    installed.acquire()
    # A thread that is started before the filter stays free of it.
    _thread.start_new_thread(_serve, (listeners, installed, renameat))
    program, with_listener = struct.pack("HP", len(steps), ctypes.addressof(code)), 8
    listeners.append(ctypes.CDLL(None).syscall(*map(ctypes.c_long, (seccomp, 1, with_listener)), program))
    installed.release()


if __name__ == "__main__":
    main()
