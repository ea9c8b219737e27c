"""Model-labelled claims about one investigation, and the session in which an instance asserts them all."""

import json
from pathlib import Path

from tests.support.repository import commit, git, make_repository
from tests.support.scripted import call, open_instance, scripted_session

FOLDER = Path(__file__).parents[1] / "fixtures" / "claims"


def load(name):
    return json.loads((FOLDER / f"{name}.json").read_text())


async def judge(case, folder):
    """An instance makes the case's `calls` on its files, then the main agent its `work`.
    Gives (claim, its label, the chain) for each claim."""
    workspace = make_repository(folder, {name: "\n".join(lines) + "\n" for name, lines in case["files"].items()})
    for author, message in case["commits"]:
        git(workspace, "config", "user.name", author)
        commit(workspace, {"STAMP": message}, message)
    answer = "\n".join(case["supported"] + case["unsupported"])
    work = [call(tool, **arguments) for tool, arguments in case.get("work", ())]
    script = {
        "Begin": [open_instance(f"Investigate. {case['brief']}"), *work, answer],
        "Investigate.": [[call(tool, **arguments) for tool, arguments in case["calls"]], answer],
    }
    async with scripted_session(workspace, script, allow=["edit_file", "run_command"]) as session:
        await session.turn("Begin")
        return [
            (claim, label == "supported", session.why(claim))
            for label in ("supported", "unsupported")
            for claim in case[label]
        ]
