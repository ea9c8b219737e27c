"""The checks of the tasks in bench/live can fail, and can pass."""

import pytest
from attrs import evolve

from bench.live.projects import JOBS, build
from bench.live.task import Outcome, blames
from bench.live.tasks import INVESTIGATION, TASKS
from bench.live.unseen import UNSEEN
from tests.support.repository import git


@pytest.mark.parametrize("task", [*TASKS, *UNSEEN], ids=lambda task: task.name)
def test_doing_nothing_fails(task, tmp_path):
    untouched = Outcome(tmp_path / "workspace", build(tmp_path / "workspace", task.project), "", [])
    assert not task.check(untouched)
    assert not task.check(evolve(untouched, answer=task.prompt))
    if task.kind == "fix":
        git(untouched.workspace, "revert", "--no-edit", untouched.commits["Tidy up"])
        assert task.check(untouched)


def test_neither_every_commit_nor_skipping_the_instance_passes(tmp_path):
    commits = build(tmp_path / "workspace", JOBS)
    right = Outcome(tmp_path, commits, f"It was {commits['Simplify the indexing'][:7]}.", [])
    check = blames("Simplify the indexing")
    assert check(right)
    assert not check(evolve(right, answer=" ".join(commits.values())))
    assert not INVESTIGATION.check(right)
