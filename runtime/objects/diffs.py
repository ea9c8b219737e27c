"""Unified diffs for people and models to read."""


def unified_diff(name: str, before: bytes | None, after: bytes | None) -> str:
    """None stands for no file."""
    # libgit2's diff stays quick on long, repetitive files, where difflib takes minutes.
    import pygit2

    if before == after:
        return ""
    patch = pygit2.Patch.create_from(before or b"", after or b"")
    if patch.delta.is_binary:
        return f"Binary file {name} differs\n"
    _, start, hunks = patch.data.partition(b"\n@@ ")
    old = "/dev/null" if before is None else f"a/{name}"
    new = "/dev/null" if after is None else f"b/{name}"
    return f"--- {old}\n+++ {new}" + ((start + hunks).decode(errors="replace").replace("\r\n", "\n") or "\n")
