"""ivralo runs the check itself, on what would land."""

import json

import pytest

from ivralo.actors import events as e
from ivralo.runtime.proof import runs as check_runs
from tests.chaos.auditor import survivors
from tests.support.coding import coder, worktrees, write
from tests.support.commands import PYTHON, command
from tests.support.repository import commit, git, make_repository, write_files
from tests.support.scripted import call, hang, last_result, scripted_session
from tests.support.server import run_ivralo, serve

GOOD = "grep -q good answer.txt"


async def run(workspace, steps, answers="y", script=(), options=(), **more):
    script = {**dict(script), "Begin": [coder(**more), last_result], "Code": steps}
    async with scripted_session(workspace, script, answers=answers, **dict(options)) as session:
        await session.turn("Begin")
    return session


def patches(session):
    return [question for question in session.asked if question.kind == "patch"]


async def test_a_passing_check_is_in_the_dialog_and_the_report(workspace, home):
    session = await run(workspace, [write("answer.txt", "good"), "Done."], check=GOOD)
    line = f"Checked: {GOOD} → passed (without the patch: failed)"
    assert [question.kind for question in session.asked] == ["command", "edit", "patch"]
    assert line in session.report(1).text and patches(session)[0].passages[0].title == line
    assert (workspace / "answer.txt").exists() and not worktrees(home)


async def test_a_false_claim_goes_back_until_it_changes_nothing_and_then_always_asks(workspace):
    script, options = {"The check failed": ["All tests pass."]}, {"allow": ["edit_file", "run_command"]}
    steps = [write("answer.txt", "bad"), "All tests pass."]
    session = await run(workspace, steps, "n", script, options, check=f"echo its-output; {GOOD}")
    (question,), returns = patches(session), session.model.requests("The check failed")
    assert len(returns) == 1 and "\nits-output" in returns[0].said and "a" not in question.keys
    assert "→ failed, exit code 1" in session.report(1).text and not (workspace / "answer.txt").exists()


async def test_a_coder_that_mends_the_failure_passes(workspace):
    script = {"The check failed": [call("edit_file", path="answer.txt", old="bad", new="good"), "Mended."]}
    session = await run(workspace, [write("answer.txt", "bad"), "Done."], script=script, check=GOOD)
    assert [one.passed for one in session.report(1).checks] == [True]
    assert (workspace / "answer.txt").read_text() == "good"


async def test_it_is_checked_with_the_users_uncommitted_change(workspace):
    commit(workspace, {"wanted.txt": "one"})
    write_files(workspace, {"wanted.txt": "two"})
    steps = [write("answer.txt", "one"), command("cmp wanted.txt answer.txt"), "It passes."]
    answers = lambda question: "n" if question.kind == "patch" else "y"  # noqa: E731
    session = await run(
        workspace, steps, answers, {"The check failed": ["It does."]}, check="cmp wanted.txt answer.txt"
    )
    assert session.report(1).call_list[1].status == "ok" and not session.report(1).checks[0].passed


async def test_a_yes_does_not_hold_once_the_files_change_and_the_check_fails(workspace):
    commit(workspace, {"wanted.txt": "one"})

    def answers(question):
        if question.kind == "patch" and question.passages[0].tone == "good":
            write_files(workspace, {"wanted.txt": "two"})
        return "n" if "Its check failed." in question.warnings else "y"

    steps, script = [write("answer.txt", "one"), "Done."], {"The check failed": ["It is right."]}
    session = await run(workspace, steps, answers, script, check="cmp wanted.txt answer.txt")
    assert len(patches(session)) == 2 and not (workspace / "answer.txt").exists()


@pytest.mark.parametrize(
    ("name", "runs"),
    [("app/wanted.txt", 2), ("beside.txt", 2), ("lib/v.txt", 2), ("app/new", 2), ("app/a.log", 2), ("app/.env", 1)],
)
async def test_it_runs_again_after_a_change_to_any_file_that_it_could_see(workspace, name, runs):
    commit(workspace, {".gitignore": "*.log\n", "app/wanted.txt": "one", "beside.txt": "one"})
    make_repository(workspace / "lib", {"v.txt": "one"})

    def answers(question):
        if question.kind == "patch":
            write_files(workspace, {name: "two"})
        return "y"

    session = await run(workspace / "app", [write("answer.txt", "good"), "Done."], answers, check=GOOD)
    assert [one.verdict.stale for one in session.all(e.Checked)] == [False] * runs


async def test_the_patch_of_a_coders_coder_is_checked_once(workspace):
    commit(workspace, {".gitignore": "build/\n"})
    write_files(workspace, {"build/out": "built"})
    script = {"Inner": [write("answer.txt", "good"), "Done."]}
    session = await run(workspace, [coder("Inner", check=GOOD), "Done."], script=script)
    assert len(session.all(e.Checked)) == 1 and (workspace / "answer.txt").exists()


async def test_the_users_check_is_remembered_and_never_asks_and_changed_tests_are_named(workspace):
    commit(workspace, {"tests/test_a.py": "assert True\n"})
    async with scripted_session(workspace, {}, answers="y") as session:
        session.set_check("test -e README.md")
    steps = [command("rm tests/test_a.py; touch tests/test_new.py"), "Done."]
    session = await run(workspace, steps, options={"allow": ["run_command"]})
    assert [question.kind for question in session.asked] == ["patch"]
    assert "test -e README.md" in session.model.seen[0].request.system
    assert "→ passed (without the patch: passed)\nExisting tests changed: tests/test_a.py\n" in session.report(1).text


async def test_a_check_is_confined(workspace, tmp_path):
    session = await run(workspace, [write("a", "a"), "Done."], check=f"touch {tmp_path}/out made; true")
    assert session.report(1).checks[0].passed and not [*tmp_path.rglob("out"), *tmp_path.rglob("made")]


async def test_a_check_that_cannot_be_confined_asks(workspace, home):
    (home / "config.toml").write_text("confine = false\n")
    session = await run(workspace, ["Done."], "n", options={"check": "true"})
    assert "cannot be confined" in session.asked[0].warnings[0] and "→ failed, not run" in session.report(1).text


async def test_a_check_that_hangs_fails_and_leaves_no_process(workspace, monkeypatch):
    monkeypatch.setattr(check_runs, "CHECK_SECONDS", 0.3)
    async with scripted_session(workspace, {"": ["Done."]}, check="setsid sleep 314.159 & sleep 314.159") as session:
        ended = await session.turn("Go")
    assert ended.summary.check == "failed" and "timed out" in session.all(e.Checked)[-1].verdict.how
    assert not survivors("314.159")


async def test_a_failing_patch_of_a_coders_coder_is_kept(workspace):
    script = {"The check failed": ["No."], "Inner": [write("inner.txt", "x"), "Done."]}
    session = await run(workspace, [coder("Inner", check="false"), "Done."], script=script)
    assert session.report(2).kept and not patches(session) and not (workspace / "inner.txt").exists()


@pytest.mark.parametrize(("mended", "code", "result"), [("good", 0, "passed"), ("bad", 1, "failed")])
def test_ask_holds_the_main_agent_to_the_check(workspace, mended, code, result):
    with serve({"check fails": [write("answer.txt", mended), "Mended."], "Go": ["Nothing to do."]}):
        done = run_ivralo("ask", "Go", "--json", "--allow", "edit_file", "--check", GOOD, cwd=workspace)
    assert (done.returncode, json.loads(done.stdout.splitlines()[-1])["check"]) == (code, result)


def attempts(*ways):
    """The first step of each attempt is the next of these."""
    waiting = list(ways)
    return [lambda seen: waiting.pop(0)(seen), "Done."]


async def test_the_first_attempt_to_pass_wins_and_the_rest_are_stopped(workspace, home):
    steps = attempts(hang, lambda _: write("answer.txt", "good"), hang)
    session = await run(workspace, steps, check=GOOD, attempts=3)
    assert sorted(one.report.status for one in session.all(e.Attempted)) == ["done", "stopped", "stopped"]
    assert session.report(1).changed == ("answer.txt",) and len(patches(session)) == 1 and not worktrees(home)


async def test_a_losing_attempts_work_is_at_its_ref_and_its_ignored_files_are_saved(workspace, home):
    commit(workspace, {".gitignore": "*.csv\n"})

    async def win(seen):
        await session.until(lambda: len(session.all(e.FilesChanged)) == 2)
        return write("answer.txt", "good")

    ways = [lambda _: [write("half", "half"), write("rows.csv", "rows")], win]
    steps = [lambda seen: ways.pop(0)(seen), lambda seen: hang(seen) if len(seen.results) == 2 else "Done."]
    script = {"Begin": [coder(check=GOOD, attempts=2), last_result], "Code": steps}
    async with scripted_session(workspace, script, answers="y") as session:
        await session.turn("Begin")
    (saved,) = (home / "saved").iterdir()
    assert f"{saved}: rows.csv" in session.report(1).text and (saved / "rows.csv").exists() and not worktrees(home)
    assert git(workspace, "show", f"refs/ivralo/kept/{saved.name}:half") == "half"


async def test_an_attempt_that_is_empty_or_changes_tests_stops_no_other(workspace):
    commit(workspace, {"tests/test_a.py": "a"})

    async def honest(seen):
        await session.until(lambda: len(session.all(e.Checked)) == 2)
        return write("answer.txt", "good")

    steps = attempts(lambda _: "Nothing.", lambda _: command("rm tests/test_a.py"), honest)
    script = {"Begin": [coder(check="true", attempts=3), last_result], "Code": steps}
    async with scripted_session(workspace, script, answers="y") as session:
        await session.turn("Begin")
    assert session.report(1).changed == ("answer.txt",) and (workspace / "tests/test_a.py").exists()


async def test_if_no_attempt_passes_all_are_kept(workspace, home):
    session = await run(workspace, [write("a", "a"), "Done."], script={"check failed": ["No."]}, check=GOOD, attempts=2)
    assert len(worktrees(home)) == 2 and all(str(path) in session.report(1).text for path in worktrees(home))
    assert not patches(session)


@pytest.mark.parametrize(
    ("more", "error"),
    [
        ({"attempts": 2}, "attempts needs a check"),
        ({"attempts": 9, "check": "true"}, "attempts must be from 1 to 8"),
        ({"attempts": 0}, "attempts must be from 1 to 8"),
        ({"base": "main"}, 'must be "head", "workspace" or'),
        ({"base": 1}, 'must be "head", "workspace" or'),
    ],
)
async def test_bad_input_names_the_choices(workspace, more, error):
    session = await run(workspace, [], **more)
    assert error in session.all(e.CallEnded)[0].text and not session.asked


async def test_half_of_a_conflicting_patch_is_checked_anew(workspace):
    def meanwhile(seen):
        write_files(workspace, {"README.md": "mine\n"})
        return "Done."

    def answers(question):
        return "y" if question.kind != "patch" else ("f", "", ["a"]) if len(question.files) == 3 else "n"

    session = await run(workspace, [command("touch a b; echo its >README.md"), meanwhile], answers, check="test -e b")
    assert not session.report(1).checks[0].passed and not (workspace / "a").exists()


@pytest.mark.parametrize("check", ["git diff --check", "grep -q good lib/v.txt", "test -e credentials.json"])
async def test_the_checked_copy_is_like_the_workspace_or_says_how_not(workspace, tmp_path, check):
    library = make_repository(tmp_path / "lib", {"v.txt": "good\n"})
    git(workspace, "-c", "protocol.file.allow=always", "submodule", "add", "-q", str(library), "lib")
    commit(workspace, {})
    write_files(workspace, {"README.md": "# Jobs  \n", "lib/v.txt": "bad\n", "credentials.json": "{"})
    async with scripted_session(workspace, {"": ["Done."]}, check=check) as session:
        assert (await session.turn("Go")).summary.check == "failed"
    assert "credentials.json" in session.all(e.Checked)[-1].verdict.lacking


def test_a_check_that_passes_by_an_edited_test_says_so(workspace):
    commit(workspace, {"tests/test_a.sh": "false\n"})
    steps = [
        call("edit_file", path="tests/test_a.sh", old="false", new="true"),
        write("tests/test_b.sh", "x"),
        "Fixed.",
    ]
    with serve({"Go": steps}):
        done = run_ivralo("ask", "Go", "--json", "--allow", "edit_file", "--check", "sh tests/test_a.sh", cwd=workspace)
    assert json.loads(done.stdout.splitlines()[-1])["tests_changed"] == ["tests/test_a.sh"]
    assert "Existing tests changed: tests/test_a.sh\n" in done.stderr


async def test_a_check_that_is_refused_a_host_tries_its_caches(workspace, home):
    (home / "config.toml").write_text('[sandbox]\nallow_hosts = ["other.test"]\n')
    fetch = "import os, urllib.request as u; os.getenv('UV_OFFLINE') or u.urlopen('http://index.test/')"
    session = await run(workspace, [write("answer.txt", "good"), "Done."], check=f'{PYTHON} -c "{fetch}"')
    assert [one.passed for one in session.report(1).checks] == [True]
