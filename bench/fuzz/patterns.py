"""Fuzzes command patterns: `pip install atheris`, then `python -m bench.fuzz.patterns -max_total_time=60`.

No text raises an error. An offered prefix covers its command, and never a shell or an unknown option. What matches is,
to bash and dash, only what the patterns describe.
"""

import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["ivralo"]):
    from ivralo.actors.policy.command_patterns import matches, prefix_patterns
    from ivralo.actors.policy.usages import ANY

from tests.support.shells import PIECES, check_against_shells

WORDS = ["uv run ", "python ", "-m ", "npx ", "git ", "bash ", "cd ", "-c ", "env ", "a.py ", "/", ".", "3", "rg "]
ANYTHING = ["bash -c x", "python -c x", "uv run x y", "env x", "python -m x y", "npx x y", "git -c x y"]


def text(source, pieces, odd):
    return "".join(
        source.ConsumeUnicode(3) if odd and source.ConsumeIntInRange(0, 7) == 7 else source.PickValueInList(pieces)
        for _ in range(source.ConsumeIntInRange(0, 10))
    )


def test_one(data):
    source = atheris.FuzzedDataProvider(data)
    command = text(source, PIECES + WORDS * 3, odd=True)
    if offered := prefix_patterns(command):
        assert matches(offered, command)
        if not any(prefix.usage is ANY for prefix in offered):
            assert not matches(offered, f"{command.rstrip()} --unseen"), offered
        assert not any(matches(offered, other.replace("x y", "unseen y")) for other in ANYTHING), offered
    matches([command], text(source, PIECES, odd=True))
    # Only known pieces go to a shell, so that it can do no harm.
    command = source.PickValueInList(["ok go ", "ok a", ""]) + text(source, PIECES, odd=False)
    if command not in SEEN and check_against_shells(command, FOLDER):
        SEEN.add(command)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        FOLDER, SEEN = Path(name), set()
        for file in ("go", "az", "abz", "other"):
            (FOLDER / file).touch()
        atheris.Setup([*sys.argv, "-max_len=60", "-len_control=0"], test_one)
        atheris.Fuzz()
