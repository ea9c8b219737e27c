"""Fuzzes users' files: `pip install atheris`, then `python -m bench.fuzz.front_matter -max_total_time=60`.

Any text gives a `Problem` or a specialist that can be stored and shown. A specialist that lists its tools never
holds more, whatever stands around that line, and line ends change nothing.
"""

import sys

import atheris

with atheris.instrument_imports(include=["ivralo"]):
    from ivralo.actors.extensions.specialists.loading import read_specialist
    from ivralo.runtime.errors import Problem

PIECES = [
    *("\n", "\n  ", "\n- ", "\n  - ", "\n\t", ": ", ", ", " ", " #", "---", "\n---\n", "\n...\n"),
    *("[", "]", "{", "}", "(", ")", "'", '"', "|", ">-", "&a ", "*a", "<<: ", "? ", "!!set ", "\\ud800", "\\U7fffffff"),
    *(f"\n{key}: " for key in ("name", "title", "description", "model", "job", "call_limit", "readonly", "color")),
    *("\ntools: ", "\ndisallowedTools: ", "Read", "Bash(ls *)", "mcp__db__get", "true", "false", "\x85", "\u2028"),
]
SERVERS = frozenset({"mcp.db"})


def noise(source):
    def piece():
        if source.ConsumeIntInRange(0, 5) == 5:
            return source.ConsumeUnicodeNoSurrogates(source.ConsumeIntInRange(1, 6)).translate(dict.fromkeys(b"\r`"))
        return source.PickValueInList(PIECES)

    return "".join(piece() for _ in range(source.ConsumeIntInRange(0, 12)))


def read(text):
    try:
        specialist = read_specialist(text.encode(errors="replace").decode(), "file", SERVERS)
    except Problem as problem:
        str(problem).encode()
        return None
    assert specialist.id.isprintable() and specialist.name.isprintable() and "\n" not in specialist.purpose
    "".join([specialist.purpose, specialist.prompt, specialist.model or "", *specialist.left_out]).encode()
    return specialist


def test_one(data):
    source = atheris.FuzzedDataProvider(data)
    before, after = noise(source), noise(source)
    text = f"---\nname: x{before}\n---\n{after}"
    assert read(text) == read(text.replace("\n", "\r\n"))
    if "ools" in before + after:
        return  # Beside a list in its right place, an indented one is rightly another key's business.
    indent = source.PickValueInList(["", " ", "\t"])
    if specialist := read(f"---\ndescription: {before}\n{indent}tools: Read, Bash(ls *)\ncolor: {after}\n---\n"):
        assert specialist.grants <= {"code.read"}, (before, after)
    if specialist := read(f"---\ndescription: {before}\n{indent}disallowedTools: Bash\ncolor: {after}\n---\n"):
        assert "code.run" not in specialist.grants, (before, after)


if __name__ == "__main__":
    atheris.Setup([*sys.argv, "-max_len=100", "-len_control=0"], test_one)
    atheris.Fuzz()
