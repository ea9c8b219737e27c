"""Races ivralo against other agents, on one scripted model: `python -m bench.race`. It needs Linux, git and npm."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import click

from bench.race.agents import AGENTS, URL
from bench.race.model import NOTES
from tests.cluster.namespace import UNSHARE, can_isolate

ROOT = Path(__file__).parents[2]
CACHE = ROOT / ".contracts_cache/race"


def install(name):
    """Each peer has a folder of its own, and is pinned."""
    agent, folder = AGENTS[name], CACHE / name
    if (pins := " ".join(agent.pip + agent.npm)) and not (
        (mark := folder / "pins").exists() and mark.read_text() == pins
    ):
        if agent.pip:
            subprocess.run([sys.executable, "-m", "venv", folder], check=True)
            subprocess.run([folder / "bin/python", "-m", "pip", "install", "-q", *agent.pip], check=True)
        else:
            subprocess.run(
                ["npm", "install", "--silent", "--ignore-scripts", "--prefix", folder, *agent.npm], check=True
            )
        mark.write_text(pins)
    return folder


def environment(box):
    keys = {"OPENAI_API_KEY": "none", "OPENAI_BASE_URL": URL, "DO_NOT_TRACK": "1"}
    return keys | {"PATH": os.defpath, "LANG": "C.UTF-8", "HOME": str(box / "home"), "TMPDIR": str(box / "tmp")}


def run_trial(name, case, box):
    line = [*UNSHARE, sys.executable, "-P", "-m", "bench.race.trial", name, case, install(name)]
    variables = environment(box) | {"PYTHONPATH": str(ROOT)}
    return json.loads(subprocess.run(line, cwd=box / "work", env=variables, stdout=subprocess.PIPE, check=True).stdout)


def prepare(name, box):
    """Its settings and a repository, after one run that is not timed."""
    files = {f"home/{path}": text for path, text in AGENTS[name].files.items()} | {"tmp/.keep": "", "home/.keep": ""}
    for path, text in (files | {f"work/{path}": text for path, text in NOTES.items()}).items():
        (box / path).parent.mkdir(parents=True, exist_ok=True)
        (box / path).write_text(text)
    for words in "init -qb main", "add .", "-c user.name=race -c user.email=race commit -qm notes":
        subprocess.run(["git", *words.split()], cwd=box / "work", env=environment(box), check=True)
    run_trial(name, "0", box)
    shutil.copytree(box, f"{box}-warm", symlinks=True)


def describe(runs):
    if failed := [run["failed"] for run in runs if "failed" in run]:
        return f"failed: {failed[0]}"
    choose = {"commands left": max}
    return ", ".join(f"{key} {choose.get(key, statistics.median)(run[key] for run in runs):.4g}" for key in runs[0])


def takes_part(name, case):
    if case.startswith("SIG"):
        return bool(AGENTS[name].run)
    return name == "ivralo" if case == "streams" else name != "ivralo-coders"


@click.command(help=__doc__)
@click.option("--agent", "names", multiple=True, type=click.Choice(list(AGENTS)), default=list(AGENTS))
@click.option(
    "--case",
    "cases",
    multiple=True,
    default=["0", "64", "256", "SIGINT", "SIGKILL", "streams"],
    help="A number of sub-agents, SIGINT, SIGKILL or streams.",
)
@click.option("--repeat", default=3, type=click.IntRange(1))
def main(names, cases, repeat):
    if wrong := [case for case in cases if not case.isdigit() and case not in ("SIGINT", "SIGKILL", "streams")]:
        raise click.BadParameter(f"{wrong[0]} is no case", param_hint="--case")
    if not can_isolate():
        raise click.ClickException("each trial needs a network namespace, and none can be made here")
    CACHE.mkdir(parents=True, exist_ok=True)
    # Codex will not put its helper programs in the system's temporary folder.
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        for name in names:
            prepare(name, Path(scratch, name))
        for case in cases:
            runs = {name: [] for name in names if takes_part(name, case)}
            # They take turns, so that a slow minute of the machine falls on all of them.
            for name in list(runs) * repeat:
                shutil.rmtree(box := Path(scratch, name))
                shutil.copytree(f"{box}-warm", box, symlinks=True)
                runs[name].append(run_trial(name, case, box))
            for name in runs:
                print(f"{case:>8} {name:<14} {describe(runs[name])}", flush=True)


main()
