"""Public programming tasks through `ivralo batch`: `python -m bench.live.public CHECKOUT --model local --out DIR`.

CHECKOUT is a clone of jkoppel/QuixBugs or Aider-AI/polyglot-benchmark.
"""

import argparse
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from fnmatch import fnmatch
from pathlib import Path

from attrs import frozen

from tests.support.repository import git, make_repository

TEST_SECONDS = 20
"""Some of the faults are endless loops."""


@frozen
class Exercise:
    name: str
    folder: Path
    sources: list[str]
    """The files to change."""
    given: list[str]
    """All else that the agent may see. No solution is among them."""
    test: str
    prompt: str

    @property
    def command(self):
        return ["timeout", str(TEST_SECONDS), sys.executable, "-B", "-m", "pytest", "-qx", "--tb=short", self.test]

    def lay_out(self, target):
        make_repository(target, {name: (self.folder / name).read_bytes() for name in [*self.sources, *self.given]})

    def is_solved_by(self, patch):
        """Only the changes to `sources` are taken, so that an edited test proves nothing."""
        with tempfile.TemporaryDirectory(prefix="ivralo-") as folder:
            self.lay_out(copy := Path(folder) / self.name)
            git(copy, "apply", "--allow-empty", *(f"--include={name}" for name in self.sources), str(patch))
            # A model's code, so it gets no network, none of the user's files and nothing that lasts.
            confined = ["bwrap", "--ro-bind", "/", "/", "--tmpfs", Path.home(), "--tmpfs", "/tmp", "--dev", "/dev"]
            for needed in sys.base_prefix, sys.prefix, copy:
                confined += ["--ro-bind", needed, needed]
            confined += ["--unshare-all", "--die-with-parent", "--chdir", copy, *self.command]
            return subprocess.run(confined, capture_output=True, env={"PATH": "/usr/bin:/bin"}).returncode == 0


def quixbugs(checkout):
    for test in sorted(checkout.glob("python_testcases/test_*.py")):
        name = test.stem.removeprefix("test_")
        source, cases = f"python_programs/{name}.py", f"json_testcases/{name}.json"
        helpers = ["python_testcases/node.py", "python_programs/node.py"]
        helpers = [cases, "python_testcases/load_testdata.py"] if (checkout / cases).exists() else helpers
        given = [tested := f"python_testcases/{test.name}", "conftest.py", *helpers]
        yield Exercise(name, checkout, [source], given, tested, f"Fix the bug in {source}.")


def polyglot(checkout):
    for folder in sorted(checkout.glob("python/exercises/practice/*")):
        files = json.loads((folder / ".meta/config.json").read_bytes())["files"]
        given = [path.name for path in folder.iterdir() if path.is_file() and path.name not in files["solution"]]
        instructions = "\n\n".join(path.read_text() for path in sorted(folder.glob(".docs/*.md"), reverse=True))
        prompt = f"Implement {' and '.join(files['solution'])}.\n\n{instructions}"
        yield Exercise(folder.name, folder, files["solution"], given, files["test"][0], prompt)


def run_batch(exercises, options):
    shutil.rmtree(repositories := options.out / "repositories", ignore_errors=True)
    with (tasks := options.out / "tasks.jsonl").open("w") as file:
        for one in exercises:
            one.lay_out(repositories / one.name)
            task = {"id": one.name, "repo": f"repositories/{one.name}", "prompt": one.prompt}
            print(json.dumps(task | {"check": shlex.join(one.command)}), file=file)
    flags = ["--model", options.model, "--timeout", str(options.seconds), "--allow", "edit_file", "--allow", "confined"]
    subprocess.run([Path(sys.executable).with_name("ivralo"), "batch", tasks, "--out", options.out, *flags])
    return {line["id"]: line for line in map(json.loads, (options.out / "results.jsonl").read_text().splitlines())}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--model", required=True, help="PROVIDER:NAME, or local")
    parser.add_argument("--out", required=True, type=lambda name: Path(name).absolute(), help="a new folder")
    parser.add_argument("--only", nargs="+", default=["*"], metavar="GLOB", help="such as '[a-l]*'")
    parser.add_argument("--seconds", type=float, default=300, help="the time for one task")
    options = parser.parse_args()
    exercises = [*quixbugs(options.checkout), *polyglot(options.checkout)]
    if not (exercises := [one for one in exercises if any(fnmatch(one.name, glob) for glob in options.only)]):
        parser.error(f"{options.checkout} has no such task: give a clone of QuixBugs or polyglot-benchmark")
    if options.out.exists():
        parser.error(f"{options.out} exists, and a second try would flatter the score: give a new folder")
    options.out.mkdir(parents=True)
    os.environ |= {f"GIT_{who}_{what}": "bench" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")}
    results, solved, untrue = run_batch(exercises, options), 0, 0
    for one in exercises:
        result, is_solved = results[one.name], one.is_solved_by(options.out / f"{one.name}.patch")
        claimed = result["status"] == "done" and result.get("check") == "passed"
        solved, untrue = solved + is_solved, untrue + (claimed and not is_solved)
        verdict = "solved" if is_solved else "unsolved"
        print(f"{one.name:28} {verdict:9} {result['status']}, check {result.get('check') or 'not run'}")
    print(f"{solved} of {len(exercises)} solved; {untrue} reported as a success and not solved")


if __name__ == "__main__":
    main()
