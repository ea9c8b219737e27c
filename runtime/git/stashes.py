"""Secrets that the user has stashed. They are in git's objects, although they were never committed."""

from pathlib import Path

from ivralo.runtime.files.secrets import has_secret_name, holds_secret
from ivralo.runtime.git.git import Git

_MOST_OBJECTS = 500
_LARGEST_KEY = 1 << 16


async def stashed_secrets(git: Git, base: str) -> list[str]:
    """The ids of the secrets files that only stashes hold, and that the commit `base` does not."""
    stashes = (await git.run("rev-list", "--walk-reflogs", "refs/stash", "--", check=False)).line.split()
    if not stashes:
        return []
    listed = await git.run("rev-list", "--objects", *stashes, "--not", base, "--branches", "--remotes", check=False)
    names = dict(line.split(" ", 1) for line in listed.line.split("\n") if " " in line)
    secret = [name for name, path in names.items() if has_secret_name(Path(path))]
    sizes = await git.run("cat-file", "--batch-check", stdin="".join(f"{name}\n" for name in names).encode())
    small = [
        row[0] for row in map(str.split, sizes.line.splitlines()) if row[1] == "blob" and int(row[2]) < _LARGEST_KEY
    ]
    contents, at = (await git.run("cat-file", "--batch", stdin="".join(f"{name}\n" for name in small).encode())).data, 0
    for name in small:
        start = contents.index(b"\n", at) + 1
        at = start + int(contents[at:start].split()[2]) + 1
        if holds_secret(Path(names[name]), contents[start:at]):
            secret.append(name)
    # Each takes a mount, and bubblewrap takes only so many.
    return list(dict.fromkeys(secret))[:_MOST_OBJECTS]
