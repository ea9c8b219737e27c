"""Keeps the bytecode of the functions that attrs and cattrs write for each class, as Python keeps that of each module.

Compiling them anew took a quarter of every launch. The file lies in `__pycache__`, so whoever can change it can change
ivralo's own code too.
"""

import atexit
import marshal
import os
import re
import sys
from contextlib import suppress
from importlib.util import cache_from_source, source_hash
from pathlib import Path
from types import CodeType

MOST_ENTRIES = 3000
"""Past this, most are from classes that have changed since, and the file starts anew."""
_SALT = re.compile(r"hash\(\(\n +-?\d+,")
"""In each `__hash__`. It differs in every process, and any value serves."""


def cache_generated_code() -> None:
    """Have both take code from the cache, and add what was missing when the process exits."""
    import attr._make

    path = Path(cache_from_source(__file__, optimization="attrs"))
    unused, added = _read(path), dict[bytes, bytes]()

    def cached_compile(source: str, filename: str, mode: str) -> CodeType:
        key = source_hash(f"{sys.flags.optimize} {mode} {filename}\n{_SALT.sub('', source)}".encode())
        code: CodeType
        if stored := unused.pop(key, None):
            code = marshal.loads(stored)
        else:
            added[key] = marshal.dumps(code := compile(source, filename, mode, dont_inherit=True))
        return code

    # Neither has a hook for this. The name hides the built-in there, and does nothing if they stop using that.
    vars(attr._make)["compile"] = cached_compile
    import cattrs.gen

    vars(cattrs.gen)["compile"] = cached_compile
    if not sys.dont_write_bytecode:
        atexit.register(_write, path, added)


def _read(path: Path) -> dict[bytes, bytes]:
    """The entries, or none if the file is missing or damaged."""
    with suppress(OSError):
        data = path.read_bytes()
        if data[:8] == source_hash(body := data[8:]):
            return dict(marshal.loads(body))
    return {}


def _write(path: Path, added: dict[bytes, bytes]) -> None:
    if not added:
        return
    earlier = _read(path)
    body = marshal.dumps(earlier | added if len(earlier) < MOST_ENTRIES else added)
    with suppress(OSError):  # The install may be read-only.
        (part := path.with_suffix(f".{os.getpid()}")).write_bytes(source_hash(body) + body)
        part.replace(path)
