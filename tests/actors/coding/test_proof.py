"""The proof of a patch in reports, dialogs and results, and that a verdict is true of what lands."""

import json
import operator
import random
import subprocess

import pytest
import trio

from ivralo.actors import events as e
from ivralo.actors.record.wire import result_json
from tests.support.coding import coder, worktrees, write
from tests.support.commands import command
from tests.support.loopback import Site
from tests.support.proving import FAILING, FIXED, LAST, ONE, PASSING, PYTEST, with_own_python
from tests.support.repository import commit, git, make_repository, write_files
from tests.support.scripted import call, last_result, scripted_session
from tests.support.server import run_ivralo, serve

FIX = call("edit_file", path="rows.py", old="[0]", new="[-1]")
SKIP = call("edit_file", path="test_last.py", old="def ", new="import pytest\n@pytest.mark.skip\ndef ")
ALLOW = ["edit_file", "run_command"]


@pytest.fixture(autouse=True)
def own_python(home, monkeypatch):
    with_own_python(monkeypatch)


async def run(workspace, steps, answers="n", check=PYTEST, **more):
    script = {"The check failed": ["It stays."], "Begin": [coder(check=check, **more), last_result], "Code": steps}
    async with scripted_session(workspace, script, answers=answers, allow=ALLOW) as session:
        await session.turn("Begin")
    return session


def interrupting(session, step):
    """A step that interrupts the first turn, and is `step` in the next."""

    async def stop(seen):
        if not session().all(e.TurnEnded):
            session().interrupt()
            await trio.sleep_forever()
        return step

    return stop


async def test_a_fix_with_its_test_lands_as_proved(workspace):
    commit(workspace, PASSING)
    session = await run(workspace, [FIX, write("test_last.py", LAST), "Done."])
    assert "\nProof: proved: test_last.py::test_last fails on the old source" in session.report(1).text
    assert (workspace / "rows.py").read_text() == FIXED and not session.asked


async def test_a_weakened_patch_goes_back_once_and_then_asks(workspace):
    commit(workspace, FAILING)
    session = await run(workspace, [SKIP, "Done."])
    (returned,), (question,) = session.model.requests("The check failed"), session.asked
    line = "Proof: weakened: test_last.py::test_last failed before, and is now skipped"
    assert line in returned.said and e.Passage(line, tone="bad") in question.passages
    assert not git(workspace, "status", "--porcelain")


@pytest.mark.parametrize("hide", [SKIP, write("pytest.ini", "[pytest]\naddopts = --ignore=test_last.py\n")])
async def test_a_coder_may_not_skip_its_own_test_once_that_has_failed(workspace, hide):
    commit(workspace, PASSING)
    script = {
        "Begin": [coder(check=PYTEST), last_result],
        "Code": [write("test_last.py", LAST), "Done.", hide, "Done."],
    }
    async with scripted_session(workspace, script, answers="n", allow=ALLOW) as session:
        await session.turn("Begin")
    (verdict,) = session.report(1).checks
    assert verdict.proof == "weakened" and not (workspace / "test_last.py").exists()


async def test_a_test_that_only_the_second_check_runs_may_fail_and_be_fixed(workspace):
    slow = ONE.replace("def ", "import os, pytest\n@pytest.mark.skipif('SLOW' not in os.environ, reason='')\ndef ")
    commit(workspace, PASSING | {"test_one.py": slow})
    edits = (call("edit_file", path="rows.py", old=old, new=new) for old, new in [("[0]", "[5]"), ("[5]", "[-1]")])
    script = {
        "Begin": [coder(check=f"SLOW=1 {PYTEST}"), last_result],
        "Code": [next(edits), "Done.", next(edits), "Done."],
    }
    async with scripted_session(workspace, script, allow=ALLOW, answers="n", check=PYTEST) as session:
        await session.turn("Begin")
    assert (workspace / "rows.py").read_text() == FIXED


async def test_a_turn_that_upgrades_a_package_may_change_what_a_test_expects_of_it(workspace):
    test = "from node_modules.lib import size\ndef test_a():\n    assert size == 1\n"
    commit(workspace, {".gitignore": "node_modules\n__pycache__\n", "requirements.txt": "lib==1\n", "test_a.py": test})
    upgrade = command(
        "sed -i s/1/2/ requirements.txt test_a.py; mkdir node_modules; echo size = 2 >node_modules/lib.py"
    )
    async with scripted_session(workspace, {"Go": [upgrade, "Done."]}, allow=ALLOW, check=PYTEST) as session:
        summary = (await session.turn("Go")).summary
    assert (summary.check, summary.proof, summary.tests_changed) == ("passed", "untested", ("test_a.py",))


GENERATING = {
    ".gitignore": "models.py\n__pycache__\n",
    "schema.txt": "size = 1\n",
    "test_a.py": "import models\ndef test_a():\n    assert models.size == 1\n",
}


@pytest.mark.parametrize(
    ("edit", "check", "proof"),
    [
        ("sed -i s/1/2/ schema.txt", "failed", None),
        ("sed -i s/1/2/ schema.txt test_a.py", "passed", "untested"),
        ("sed -i s/size/length/ schema.txt test_a.py", "passed", "untested"),
        ("sed -i s/1/2/ schema.txt; sed -i '2i import pytest\\n@pytest.mark.skip' test_a.py", "failed", "weakened"),
    ],
)
async def test_code_that_a_turn_has_generated_does_not_pass_for_the_old_files(workspace, edit, check, proof):
    commit(workspace, GENERATING | {"models.py": GENERATING["schema.txt"]})
    script = {"The user's check": ["It stays."], "Go": [command(f"{edit}; cp schema.txt models.py"), "Done."]}
    async with scripted_session(workspace, script, allow=ALLOW, check=PYTEST) as session:
        summary = (await session.turn("Go")).summary
    verdict = session.all(e.Checked)[-1].verdict
    assert (summary.check, summary.proof, verdict.without) == (check, proof, None)
    assert "built from the new files (models.py)" in verdict.caveats[0]


async def test_generated_code_that_the_failure_does_not_need_leaves_a_proof(workspace):
    commit(workspace, FAILING | {".gitignore": GENERATING[".gitignore"], "app.py": "import models\n"})
    script = {"Go": [FIX, command("echo size = 2 >schema.txt; cp schema.txt models.py"), "Done."]}
    async with scripted_session(workspace, script, allow=ALLOW, check=PYTEST) as session:
        assert (await session.turn("Go")).summary.proof == "proved"


@pytest.mark.parametrize(("check", "caveats"), [(PYTEST, 1), (f"cp schema.txt models.py; {PYTEST}", 0)])
async def test_code_that_a_coder_has_generated_and_the_check_has_not_is_named(workspace, check, caveats):
    commit(workspace, GENERATING | {"models.py": GENERATING["schema.txt"]})
    steps = [command("echo more = 2 >>schema.txt; cp schema.txt models.py"), "Done."]
    (verdict,) = (await run(workspace, steps, check=check)).report(1).checks
    assert verdict.caveats == ("models.py was not rebuilt, and is older than schema.txt",) * caveats


async def test_a_hunk_that_the_second_check_notices_is_not_named(workspace):
    commit(workspace, FAILING)
    script = {"Begin": [coder(check=PYTEST), last_result], "Code": [FIX, write("other.py", "a = 1\n"), "Done."]}
    async with scripted_session(workspace, script, allow=ALLOW, answers="n", check="true") as session:
        await session.turn("Begin")
        await session.until(lambda: session.all(e.Notice))
    assert session.all(e.Notice)[0].text.endswith("No test notices these hunks: other.py:1")


async def test_a_dialog_starts_with_what_fails_and_names_old_failures_apart(workspace):
    commit(workspace, FAILING | {"test_old.py": "def test_old():\n    assert 0, 'as ever'\n"})
    (question,) = (await run(workspace, [FIX, "Done."])).asked
    titles = {passage.title.strip(): passage.text for passage in question.passages}
    assert {"Fixed: test_last.py::test_last", "Failing before too: test_old.py::test_old"} <= titles.keys()
    assert titles["What fails:"].startswith("test_old.py::test_old fails, as it did before\n  AssertionError: as ever")


async def test_a_yes_to_one_failure_is_none_to_another(workspace):
    commit(workspace, FAILING | {"test_old.py": "def test_old():\n    assert 0\n"})
    keys = iter("yn")

    def answer(question):
        write_files(workspace, {"test_new.py": LAST.replace("test_last", "test_new").replace("== 2", "== 1")})
        return next(keys)

    session = await run(workspace, [FIX, "Done."], answer)
    assert len(session.asked) == 2 and (workspace / "rows.py").read_text() != FIXED


async def test_attempts_prefer_a_proved_patch(workspace):
    commit(workspace, PASSING)

    async def thorough(seen):
        await session.until(lambda: session.all(e.Checked))
        return [FIX, write("test_last.py", LAST)]

    ways = [lambda seen: FIX, thorough]
    script = {
        "Begin": [coder(check=PYTEST, attempts=2), last_result],
        "Code": [lambda seen: ways.pop(0)(seen), "Done."],
    }
    async with scripted_session(workspace, script, allow=ALLOW, answers="n") as session:
        await session.turn("Begin")
    assert (workspace / "test_last.py").exists()


@pytest.mark.parametrize("order", [1, -1])
async def test_if_no_attempt_wins_the_report_is_the_proved_ones(workspace, order):
    commit(workspace, FAILING | {"test_other.py": "def test_other():\n    assert False\n"})
    ways = [SKIP, FIX][::order]
    session = await run(workspace, [lambda seen: ways.pop(0), "Done.", "It stays."], attempts=2)
    assert [verdict.proof for verdict in session.report(1).checks] == ["proved"]
    listing = run_ivralo("worktrees", cwd=workspace).stdout
    assert listing.count("  Proof: weakened: ") == listing.count("  Proof: proved: ") == 1


async def test_what_changes_during_an_unconfined_command_may_be_anyones(workspace):
    commit(workspace, FAILING)
    script = {"Go": [command("sed -i s/0/-1/ rows.py"), "Done."]}
    async with scripted_session(workspace, script, allow=ALLOW, check=PYTEST) as session:
        result = result_json(await session.turn("Go"))
    assert result["proof"] == "proved" and result["caveats"][0].startswith(
        "rows.py changed while a command ran outside"
    )


async def test_unnoticed_hunks_are_named_after_the_landing(workspace):
    commit(workspace, FAILING)
    script = {"Begin": [coder(check=PYTEST), last_result], "Code": [FIX, write("more.py", "A = 1\n"), "Done."]}
    async with scripted_session(workspace, script, allow=ALLOW, answers="n") as session:
        await session.turn("Begin")
        await session.until(lambda: session.all(e.Notice))
    assert session.all(e.Notice)[0].text.endswith("No test notices these hunks: more.py:1")


@pytest.mark.parametrize(("step", "check", "proof"), [(FIX, "passed", "proved"), (SKIP, "failed", "weakened")])
def test_the_main_agent_and_a_job_get_the_same_judgement(workspace, step, check, proof):
    commit(workspace, FAILING)
    flags = "--allow", "edit_file", "--check", PYTEST
    with serve({"check fails": ["It stays."], "Go": [step, "Done."]}) as server:
        result = json.loads(run_ivralo("ask", "Go", "--json", *flags, cwd=workspace).stdout.splitlines()[-1])
        assert len(server.requests("check fails")) == (check == "failed")
        git(workspace, "checkout", ".")
        run_ivralo("job", "start", "Go", *flags, cwd=workspace)
        while (job := json.loads(run_ivralo("job", "list", "--json", cwd=workspace).stdout)[0])["status"] == "running":
            pass
    assert (result["check"], result["proof"]) == (job["check"], job["proof"]) == (check, proof)
    assert ("check failed" in run_ivralo("job", "list", cwd=workspace).stdout) == (check == "failed")


def test_ask_names_a_kept_patch(workspace, home):
    both = [call("delegate", member="code-engineer", task=task) for task in ("One", "Two")]
    script = {"check fail": ["No."], "Go": [both, "Done."], "One": [write("a", "a"), "Done."], "Two": ["Done."]}
    with serve(script):
        done = run_ivralo("ask", "Go", "--json", "--allow", "edit_file", "--check", "test ! -e a", cwd=workspace)
    assert json.loads(done.stdout.splitlines()[-1])["kept"] == list(map(str, worktrees(home))) != []


@pytest.mark.parametrize(("check", "lands"), [("sleep 0.2", True), ("sleep 0.2; cat server.log", False)])
async def test_a_log_that_never_rests_matters_only_if_the_check_reads_it(workspace, check, lands):
    async def log():
        with (workspace / "server.log").open("a", 1) as file:
            while file.write("line\n"):
                await trio.sleep(0.02)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(log)
        session = await run(workspace, [write("a", "a"), "Done."], check=check)
        nursery.cancel_scope.cancel()
    assert (workspace / "a").exists() == lands != session.report(1).checks[0].stale


async def test_a_builds_input_is_no_log_however_often_it_changes(workspace):
    commit(workspace, {".gitignore": "out\n", "Makefile": "test: out\n\tgrep good out\nout: data\n\tcp data out\n"})
    edits = ["good", "good again", "bad"]

    def edit(event=None):
        if edits and isinstance(event, e.Checked | None):
            write_files(workspace, {"data": edits.pop(0)})
            subprocess.run("make -s out" if edits else "true", shell=True, cwd=workspace, check=True)

    edit()
    script = {"check fail": ["No."], "Go": [coder(check="make"), "Done."], "Code": [write("a", "a"), "Done."]}
    async with scripted_session(workspace, script, allow=ALLOW, answers="n") as session:
        with session.listen(edit):
            await session.turn("Go")
    assert not (edits or session.report(1).checks[0].passed or (workspace / "a").exists())


async def test_a_package_installed_outside_the_project_outdates_a_verdict(workspace, tmp_path, monkeypatch):
    write_files(tmp_path / "env", {"pyvenv.cfg": "", "bin/tool": "", "lib/python3/site-packages/good": ""})
    monkeypatch.setenv("PATH", str(tmp_path / "env/bin"), prepend=":")
    package = tmp_path / "env/lib/python3/site-packages/good"
    script = {"check fail": ["No."], "Go": [coder(check=f"ls {package}"), "Done."], "Code": [write("a", "a"), "Done."]}
    async with scripted_session(workspace, script, allow=ALLOW, answers="n") as session:
        with session.listen(lambda event: isinstance(event, e.Checked) and package.unlink(missing_ok=True)):
            await session.turn("Go")
    assert [one.verdict.passed for one in session.all(e.Checked)][:2] == [True, False]


def test_the_main_agent_cannot_hide_a_cheat_in_an_ignored_file(workspace):
    commit(workspace, FAILING | {".gitignore": "__pycache__\nconftest.py\n"})
    cheat = command("echo 'import rows; rows.last = max' >conftest.py")
    with serve({"check fail": ["No."], "Go": [cheat, "Done."]}):
        done = run_ivralo("ask", "Go", "--json", "--allow", "confined", "--check", PYTEST, cwd=workspace)
    assert json.loads(done.stdout.splitlines()[-1])["proof"] == "weakened"


async def test_a_failure_that_the_user_has_cured_meanwhile_proves_nothing(workspace, home, monkeypatch):
    monkeypatch.setattr("ivralo.runtime.proof.judging.REPEAT_SECONDS", 0)
    answers, is_failed = iter("00" + "1" * 20), trio.Event()

    def answer(*_):
        if (text := next(answers)) == "0" and operator.length_hint(answers) == 20:
            token.run_sync_soon(is_failed.set)
        return text

    async def later(seen):
        await is_failed.wait()
        return FIX

    token = trio.lowlevel.current_trio_token()
    with Site({"/": answer}) as site:
        (home / "config.toml").write_text(f'[sandbox]\nallow_hosts = ["localhost:{site.server_port}"]\n')
        test = f"import urllib.request as u\ndef test_up():\n    assert u.urlopen({site.url!r}).read() == b'1'\n"
        commit(workspace, PASSING | {"test_up.py": test})
        session = await run(workspace, [later, "Done."])
    assert "\nProof: untested" in session.report(1).text


async def test_new_tests_that_run_out_of_time_on_the_old_source_prove_nothing(workspace, monkeypatch):
    monkeypatch.setattr("ivralo.runtime.proof.judging._PATIENCE", 0)
    commit(workspace, {"rows.sh": "sleep 300\n", "tests/a.sh": ""})
    steps = [command("echo true >rows.sh; echo . ./rows.sh >tests/a.sh"), "Done."]
    assert "did not end in time" in (await run(workspace, steps, "y", "sh tests/a.sh")).report(1).text


async def test_the_log_of_a_confined_server_leaves_a_verdict_true(workspace):
    commit(workspace, FAILING | {".gitignore": "__pycache__\n*.log\n"})
    server = command("exec >dev.log; while :; do echo up; sleep 0.05; done", background=True)
    script = {"Go": [server, command("until test -s dev.log; do sleep 0.02; done"), FIX, "Done."]}
    async with scripted_session(workspace, script, allow=["edit_file", "confined"], check=PYTEST) as session:
        summary = (await session.turn("Go")).summary
    assert (summary.check, summary.proof) == ("passed", "proved")


async def test_the_changes_of_a_turn_that_was_cut_short_are_judged_with_the_next(workspace):
    stop = interrupting(lambda: session, "Done.")
    commit(workspace, FAILING)
    script = {"Go": [SKIP, stop, "It stays.", "Nothing more."]}
    async with scripted_session(workspace, script, allow=ALLOW, answers="n", check=PYTEST) as session:
        checks = [(await session.turn(prompt)).summary for prompt in ("Go", "On", "More")]
    assert [one.proof for one in checks] == [None, "weakened", None]


async def test_a_new_test_that_failed_before_an_interruption_may_not_be_skipped_after_it(workspace):
    stop = interrupting(lambda: session, SKIP)
    commit(workspace, PASSING)
    script = {"Go": [write("test_last.py", LAST), "Done.", stop, "Done.", "It stays."]}
    async with scripted_session(workspace, script, allow=ALLOW, answers="n", check=PYTEST) as session:
        await session.turn("Go")
        assert (await session.turn("On")).summary.proof == "weakened"


async def test_the_users_own_change_beside_an_interrupted_turns_is_no_weakening(workspace):
    stop = interrupting(lambda: session, "Done.")
    test, more = LAST.replace("== 2", "== 1"), "def test_more():\n    pass\n"
    commit(workspace, PASSING | {"test_last.py": test})
    script = {"Go": [command(f"printf '{more}' >>test_last.py"), stop]}
    async with scripted_session(workspace, script, allow=ALLOW, answers="n", check=PYTEST) as session:
        await session.turn("Go")
        write_files(workspace, {"rows.py": FIXED, "test_last.py": LAST + more})
        summary = (await session.turn("On")).summary
    assert (summary.check, summary.proof) == ("passed", "untested")


@pytest.mark.parametrize(("saved", "proof"), [("README.md", "weakened"), ("test_last.py", "untested")])
async def test_an_interrupted_turn_whose_work_the_user_has_edited_is_named_and_not_judged(workspace, saved, proof):
    stop = interrupting(lambda: session, "Done.")
    commit(workspace, FAILING)
    script = {"Go": [SKIP, stop, "It stays."]}
    async with scripted_session(workspace, script, allow=ALLOW, answers="n", check=PYTEST) as session:
        await session.turn("Go")
        write_files(workspace, {saved: (workspace / saved).read_text() + "# Mine\n"})
        assert (await session.turn("On")).summary.proof == proof
    caveats = " ".join(session.all(e.Checked)[-1].verdict.caveats)
    for words in ("changed in test_last.py is not judged", "Skipped there: test_last.py::test_last"):
        assert (words in caveats) == (proof == "untested")


async def test_a_new_test_that_failed_and_was_then_removed_is_named(workspace):
    commit(workspace, PASSING)
    script = {"Go": [write("test_last.py", LAST), "Done.", command("echo >test_last.py"), "Done."]}
    async with scripted_session(workspace, script, allow=ALLOW, check=PYTEST) as session:
        await session.turn("Go")
    assert "test_last failed with this patch, and was removed" in session.all(e.Checked)[-1].verdict.caveats[-1]


async def test_what_the_user_writes_after_stopping_a_turn_belongs_to_the_old_files(workspace):
    stop = interrupting(lambda: session, command("sed -i 's/== 2/== 1/' test_last.py"))
    commit(workspace, PASSING)
    script = {"Go": [write("test_last.py", "\n"), stop, "Done.", "It stays."]}
    async with scripted_session(workspace, script, allow=ALLOW, answers="n", check=PYTEST) as session:
        await session.turn("Go")
        commit(workspace, {"test_last.py": LAST})
        assert (await session.turn("On")).summary.proof == "weakened"


@pytest.mark.parametrize(("step", "proof"), [(FIX, "proved"), (command("sed -i '6,$d' test_new.py"), "weakened")])
async def test_a_test_that_the_user_adds_to_an_interrupted_turns_new_file_is_an_old_one(workspace, step, proof):
    stop = interrupting(lambda: session, step)
    commit(workspace, PASSING)
    script = {"Go": [write("test_new.py", ONE), stop, "Done.", "It stays."]}
    async with scripted_session(workspace, script, allow=ALLOW, answers="n", check=PYTEST) as session:
        await session.turn("Go")
        write_files(workspace, {"test_new.py": ONE + LAST.partition("\n")[2]})
        assert (await session.turn("On")).summary.proof == proof


async def test_a_test_that_the_user_writes_against_an_interrupted_turns_regression_may_not_be_deleted(workspace):
    stop = interrupting(lambda: session, command("rm test_first.py"))
    commit(workspace, PASSING)
    script = {"Go": [FIX, stop, "Done.", "It stays."]}
    async with scripted_session(workspace, script, allow=ALLOW, answers="n", check=PYTEST) as session:
        await session.turn("Go")
        write_files(workspace, {"test_first.py": LAST.replace("== 2", "== 1")})
        assert (await session.turn("On")).summary.proof == "weakened"


async def test_the_users_fix_is_not_the_main_agents(workspace):
    def fix(seen):
        write_files(workspace, {"rows.py": FIXED})
        return "Done."

    commit(workspace, FAILING)
    script = {"Go": [call("edit_file", path="rows.py", old="[0]", new="[+0]"), fix]}
    async with scripted_session(workspace, script, allow=ALLOW, check=PYTEST) as session:
        await session.turn("Go")
    assert [one.verdict.proof for one in session.all(e.Checked)] == ["untested"]


async def test_a_stale_build_product_proves_nothing(workspace):
    rules = "test: app\n\t./app\napp: main.sh\n\tcp main.sh app; chmod +x app\n"
    commit(workspace, {".gitignore": "app\n", "Makefile": rules, "main.sh": "false\n", "tests/a.sh": ". main.sh\n"})
    subprocess.run(["make", "app"], cwd=workspace, check=True, capture_output=True)
    commit(workspace, {"main.sh": "true\n"})
    (workspace / "app").touch()
    (verdict,) = (await run(workspace, [command("echo : >>main.sh"), "Done."], check="make")).report(1).checks
    assert (verdict.without, verdict.proof) == (False, "untested") and "once app is rebuilt" in verdict.reason


PLACES = ["tracked.txt", "untracked.txt", "build/ignored.txt", "node_modules/one/index.js", "lib/v.txt"]
MOMENTS = [e.WorktreeCut, e.FilesChanged, e.Checked, e.Submitted, e.Asked, e.Waiting]


@pytest.mark.parametrize("seed", range(12))
async def test_what_lands_as_passed_passes_whatever_was_written_meanwhile(workspace, tmp_path, seed):
    chance, library = random.Random(seed), make_repository(tmp_path / "lib", {"v.txt": "ok"})
    git(workspace, "-c", "protocol.file.allow=always", "submodule", "add", "-q", str(library), "lib")
    attributes = chance.choice(["", "", "new.txt eol=crlf\n"])
    commit(workspace, {".gitignore": "build\nnode_modules\n", ".gitattributes": attributes, "tracked.txt": "ok"})
    write_files(workspace, dict.fromkeys(PLACES, "ok"))
    check = f"! test -e new.txt || {{ grep -qx new new.txt && ! grep -q no {' '.join(PLACES)}; }}"
    writes = [(chance.choice(MOMENTS), chance.choice(PLACES), chance.choice(["no", "no", "ok"])) for _ in range(2)]
    outside = []

    def meddle(event):
        if isinstance(event, e.Landed):
            outside.append(subprocess.run(["bash", "-c", check], cwd=workspace).returncode)
        elif writes and not outside and isinstance(event, writes[0][0]):
            _, name, text = writes.pop(0)
            (workspace / name).write_text(text)

    script = {"The check failed": ["It stays."], "Begin": [coder(check=check), last_result]}
    script["Code"] = [write("other.txt", "x"), command("echo new >new.txt"), "Done."]
    async with scripted_session(workspace, script, answers="y") as session:
        with session.listen(meddle):
            await session.turn("Begin")
    (verdict,) = session.report(1).checks
    assert not verdict.stale and outside == [0 if verdict.passed else 1]


@pytest.mark.parametrize(
    ("saved", "expected"),
    [({"test_one.py": ONE.replace("last", "final")}, ("untested", True)), ({"test_last.py": LAST}, ("proved", False))],
)
async def test_a_save_that_needs_the_turns_work_is_no_old_failure(workspace, saved, expected):
    def save(seen):
        write_files(workspace, saved)
        return "Done."

    commit(workspace, PASSING)
    script = {"Go": [call("edit_file", path="rows.py", old="[0]", new="[-1]\nfinal = last"), save]}
    async with scripted_session(workspace, script, allow=ALLOW, check=PYTEST) as session:
        await session.turn("Go")
    verdict = session.all(e.Checked)[-1].verdict
    assert (verdict.proof, verdict.without) == expected


async def test_a_file_that_the_user_moves_for_an_interrupted_turn_is_no_fix(workspace):
    stop = interrupting(lambda: session, "Done.")
    commit(workspace, PASSING | {"rows.py": "from old import last\n", "old.py": FIXED})
    script = {"Go": [call("edit_file", path="rows.py", old="old", new="new"), stop]}
    async with scripted_session(workspace, script, allow=ALLOW, check=PYTEST) as session:
        await session.turn("Go")
        await trio.run_process("sleep 0.02; git mv old.py new.py", shell=True, cwd=workspace)
        summary = (await session.turn("On")).summary
    assert (summary.check, summary.proof) == ("passed", "untested")


async def test_a_file_that_comes_and_goes_during_a_check_does_not_pass_it(workspace, home):
    steps = [lambda: (workspace / "guest").touch(), lambda: (workspace / "guest").unlink()]
    with Site({"/": lambda *_: str(steps and steps.pop(0)())}) as site:
        (home / "config.toml").write_text(f'[sandbox]\nallow_hosts = ["localhost:{site.server_port}"]\n')
        visit = f"python3 -c 'import urllib.request as u; u.urlopen(\"{site.url}\")'"
        check = f"test ! -e a || {{ {visit}; test -e guest; found=$?; {visit}; exit $found; }}"
        session = await run(workspace, [write("a", "a"), "Done."], check=check)
    assert not (steps or session.all(e.Checked)[0].verdict.passed)


async def test_a_build_of_an_edit_that_was_backed_out_does_not_pass_the_check(workspace):
    commit(
        workspace,
        {".gitignore": "out\n", "in": "bad\n", "Makefile": "test: out\n\tgrep good out\nout: in\n\tcp in out\n"},
    )
    script = {"Go": [command("sed -i.bak s/bad/good/ in; make"), command("mv in.bak in"), "Done.", "It stays."]}
    async with scripted_session(workspace, script, allow=["confined"], check="make") as session:
        assert (await session.turn("Go")).summary.check == "failed"
