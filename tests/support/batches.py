"""Task files, and what a batch leaves."""

import json


def write_tasks(file, *tasks):
    file.write_text("".join(json.dumps(task) + "\n" for task in tasks))
    return file


def results_in(folder):
    """By id. No task may have two lines."""
    text = (folder / "results.jsonl").read_text() if (folder / "results.jsonl").exists() else ""
    lines = [json.loads(line) for line in text.split("\n")[:-1]]
    assert len({line["id"] for line in lines}) == len(lines)
    return {line["id"]: line for line in lines}
