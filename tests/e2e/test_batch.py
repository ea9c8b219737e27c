"""`ivralo batch` on this machine."""

import json
import os
import signal
import subprocess
import sys
import threading
from contextlib import closing

import psutil
import pytest

from ivralo.actors.batch.patching import present_tree
from ivralo.actors.record.archive import Archive
from ivralo.runtime.errors import Problem
from ivralo.runtime.git.checkout import Checkout
from ivralo.runtime.git.cloning import bundle, clone, unbundle
from ivralo.runtime.store.transfer import StoredSession, export_session, import_session
from tests.support.batches import results_in, write_tasks
from tests.support.coding import files_of, write
from tests.support.commands import PYTHON, command
from tests.support.loopback import Site
from tests.support.repository import commit, git
from tests.support.scripted import call, open_instance
from tests.support.server import IVRALO, run_ivralo, serve

FIX = call("edit_file", path="jobs/nightly.py", old="len(rows)", new="-1")
SCRIPT = {"fix": [FIX, "Fixed."], "idle": ["Nothing."], "check fails": ["No idea."]}
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it needs bubblewrap")


@pytest.fixture
def batch(workspace, tmp_path):
    def run(*tasks, options=()):
        file = write_tasks(
            tmp_path / "tasks.jsonl", *({"repo": str(workspace), "prompt": "fix"} | one for one in tasks)
        )
        done = run_ivralo("batch", file, "--out", "out", "--allow", "edit_file", *options, cwd=tmp_path)
        assert "Traceback" not in done.stderr
        return done.returncode, results_in(tmp_path / "out")

    return run


def test_each_task_leaves_a_patch_and_a_line_and_a_second_run_does_only_the_rest(batch, workspace, tmp_path):
    git(workspace, "branch", "old")
    commit(workspace, {"new": "x"})
    before = {path: path.stat().st_ctime_ns for path in workspace.rglob("*")}
    script = SCRIPT | {
        "binary": [command("printf '\\0' >b; rm README.md; test ! -e new && git commit -qam x"), "Done."]
    }
    tasks = (
        {"id": "a"},
        {"id": 7, "ref": "old", "prompt": "binary"},
        {"id": "lost", "repo": "later"},
        {"id": "c", "ref": "-x"},
    )
    with serve(script) as server:
        code, results = batch(*tasks, options=["--allow", "run_command"])
        assert code == 1 and [results[id]["status"] for id in ("a", "7", "lost", "c")] == ["done"] * 2 + ["failed"] * 2
        assert before == {path: path.stat().st_ctime_ns for path in workspace.rglob("*")}
        git(tmp_path, "clone", workspace, "later")
        server.seen.clear()
        assert batch(*tasks[:3])[0] == 0 and len(server.seen) == 2
    git(workspace, "apply", tmp_path / "out/a.patch", tmp_path / "out/7.patch")
    assert git(workspace, "status", "-s").split() == ["D", "README.md", "M", "jobs/nightly.py", "??", "b"]
    assert "Fixed." in run_ivralo("show", results["a"]["session"], cwd=tmp_path).stdout


@on_linux
def test_setup_has_listed_hosts_but_no_keys_and_stays_out_of_the_patch(batch, workspace, tmp_path, monkeypatch):
    monkeypatch.setenv("IVRALO_API_KEY", "hunter2")
    with Site({"/": "fetched"}) as site:
        fetch = f"{PYTHON} -c 'import urllib.request as u; print(u.urlopen(\"{site.url}\").read())'"
        setup = f"{fetch} >got; env >>got; mkdir node_modules; touch node_modules/x; "
        setup += "sed -i '1i # set up' jobs/nightly.py"
        check = (
            "grep -q fetched got && ! grep -q hunter2 got && test -e node_modules/x && grep -q -e -1 jobs/nightly.py"
        )
        with serve(SCRIPT, f'[sandbox]\nallow_hosts = ["{site.url.removeprefix("http://")}"]'):
            tasks = {"id": "a", "setup": setup, "check": check}, {"id": "b", "prompt": "idle", "check": "false"}
            code, results = batch(*tasks, {"id": "c", "setup": "echo broken; exit 3"})
    assert (code, results["a"]["check"], results["b"]["check"]) == (1, "passed", "failed") and "broken" in results["c"][
        "reason"
    ]
    before = files_of(workspace)
    git(workspace, "apply", tmp_path / "out/a.patch")
    text, runs = before["jobs/nightly.py"]
    assert files_of(workspace) == before | {"jobs/nightly.py": (text.replace(b"len(rows)", b"-1"), runs)}


@on_linux
def test_a_secrets_file_that_setup_made_is_there_for_the_check(batch):
    task = {"id": "a", "setup": "echo A=1 >.env", "check": "grep -q A=1 .env"}
    with serve({"fix": [call("run_command", command="echo B=2 >>.env"), FIX, "Fixed."]}):
        code, results = batch(task, options=["--allow", "confined"])
    assert (code, results["a"]["check"]) == (0, "passed")


def test_a_kept_worktree_comes_back_as_a_patch_and_nothing_is_left(batch, workspace, tmp_path, home):
    both = [call("delegate", member="code-engineer", task=task) for task in ("One", "Two")]
    with serve(script := {"Begin": [both, "Done."], "Two": ["Done."]}) as server:
        script["One"] = [write("a", "x\n"), lambda _: (401, {"error": "no"})]
        _, results = batch({"id": "t", "prompt": "Begin"})
    git(workspace, "apply", tmp_path / "out" / results["t"]["kept"][0])
    assert (workspace / "a").exists() and not list(home.glob("worktrees/*")) and server.seen


def test_the_cost_limit_covers_the_whole_batch_and_a_timeout_one_task(batch):
    with serve(script := dict(SCRIPT), '[prices."chat:scripted"]\ninput = 1000\noutput = 0') as server:
        tasks = [{"id": f"t{n}", "prompt": "idle"} for n in range(8)]
        code, results = batch(*tasks, options=["--max-cost", "0.3", "--jobs", "1"])
        assert (code, len(server.seen)) == (1, 3) and results["t7"]["status"] == "limit"
        assert batch(*tasks, options=["--max-cost", "0.3"])[0] == 1 and len(server.seen) == 3
        script["idle"] = [server.hang]
        assert "--timeout" in batch(tasks[7], options=["--timeout", "0.2"])[1]["t7"]["reason"]


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_nothing_outlives_the_driver(workspace, tmp_path, home, how):
    running = threading.Event()
    with serve(script := {}) as server:
        script["go"] = [command("echo half >work; setsid sleep 999 &"), lambda seen: running.set() or server.hang(seen)]
        file = write_tasks(tmp_path / "tasks.jsonl", {"id": "a", "repo": str(workspace), "prompt": "go"})
        (scratch := tmp_path / "scratch").mkdir()
        line = [IVRALO, "batch", file, "--out", tmp_path / "out", "--allow", "run_command"]
        with subprocess.Popen(line, env=os.environ | {"TMPDIR": str(scratch)}) as driver:
            assert running.wait(60)
            below = psutil.Process(driver.pid).children(recursive=True)
            driver.send_signal(how)
        alive = psutil.wait_procs(below, 5)[1]
    assert len(below) > 3 and [one for one in alive if one.status() != psutil.STATUS_ZOMBIE] == []
    assert not list(scratch.glob("ivralo-task-*")) and not results_in(tmp_path / "out")
    assert files_of(home / "saved") == {"a/work": (b"half\n", False)}


def test_the_whole_file_is_checked_before_anything_runs(workspace, tmp_path):
    good = {"id": "a", "repo": str(workspace), "prompt": "idle"}
    rows = [good, "", good | {"id": "A"}, good | {"id": "../x"}, "{", [], good | {"id": "b", "chek": ""}, {"id": "c"}]
    lines = [row if isinstance(row, str) else json.dumps(row) for row in rows]
    with serve(SCRIPT) as server:
        (tmp_path / "t").write_text("\ufeff" + "\r\n".join(lines))
        done = run_ivralo("batch", "t", "--out", "out", cwd=tmp_path)
        assert [f"line {number}:" in done.stderr for number in range(1, 9)] == [False] * 2 + [True] * 6
        assert done.returncode == 2 and not server.seen and not (tmp_path / "out").exists()
        (tmp_path / "t").write_text("\ufeff" + "\r\n".join(lines[:2]) + "\r\n")
        assert run_ivralo("batch", "t", "--out", "out", cwd=tmp_path).returncode == 0


def test_a_session_from_a_node_gets_new_ids_where_its_own_are_taken(workspace, home, tmp_path):
    with serve({"go": [open_instance("Look"), "Done."], "Look": ["Seen there."]}):
        session = json.loads(run_ivralo("ask", "--json", "go", cwd=workspace).stdout.splitlines()[-1])["session"]
    archive = Archive(home)
    stored = export_session(archive.store, session)
    assert import_session(archive.store, stored) == session
    new = import_session(archive.store, type(stored)(session, "/elsewhere", "go", stored.runs, stored.events))
    _, child = archive.runs(new)
    assert not {new, child} & set(stored.runs) and archive.events(child)[0].parent == new
    archive.close()


def test_a_renamed_run_is_renamed_in_texts_and_not_in_numbers_or_digests(home):
    body = {"run": "123456", "text": "See\n123456.", "tokens": 123456, "version": "a123456b"}
    with closing(Archive(home)) as archive:
        for workspace in "/first", "/second":
            stored = StoredSession("123456", workspace, "go", ["123456"], [("123456", "Any", 1.0, json.dumps(body))])
            new = import_session(archive.store, stored)
        ((*_, renamed),) = archive.store.events(new)
    assert new != "123456" and json.loads(renamed) == body | {"run": new, "text": f"See\n{new}."}


@on_linux
def test_the_patch_is_exact_where_setup_changed_the_same_file(batch, workspace, tmp_path):
    commit(workspace, {"c.ini": "[a]\nhost\ndebug\n[b]\nhost\ndebug\n", ".gitignore": "*.log\n"})
    setup = "sed -i '2s/host/other/; 1i 1\\n2\\n3' c.ini; echo x >made"
    steps = [
        call("edit_file", path="c.ini", old="other\ndebug", new="other\nDEBUG"),
        call("edit_file", path="made", old="x", new="y"),
    ]
    script = {"Begin": [*steps, write("a.log", "x"), command("git init -q new; touch new/f"), "Done."]}
    with serve(script | {"Clash": [call("edit_file", path="c.ini", old="other", new="mine"), "Done."]}):
        tasks = [{"id": prompt, "prompt": prompt, "setup": setup} for prompt in ("Begin", "Clash")]
        _, results = batch(*tasks, options=["--allow", "run_command"])
    git(workspace, "apply", tmp_path / "out/Begin.patch")
    assert (workspace / "c.ini").read_text() == "[a]\nhost\nDEBUG\n[b]\nhost\ndebug\n" and results["Begin"][
        "left_out"
    ] == ["made"]
    assert (workspace / "a.log").exists() and (workspace / "new/f").exists() and "c.ini" in results["Clash"]["reason"]


@on_linux
def test_a_check_must_pass_with_the_patch_alone(batch, workspace):
    commit(workspace, {".gitignore": "out.py\n", "rules": "old\n"})
    script = {"Both": [command("echo new >rules; cp rules out.py"), "Done."], "Out": [command("echo new >out.py"), "."]}
    with serve(script):
        tasks = [{"id": one, "prompt": one, "setup": "cp rules out.py", "check": "grep new out.py"} for one in script]
        code, results = batch(*tasks, options=["--allow", "confined"])
    assert (code, results["Both"]["check"], results["Out"]["check"]) == (1, "passed", "failed")
    assert results["Out"]["proof"] is None and "patch alone" in results["Out"]["reason"]


def test_a_retry_that_never_starts_keeps_the_earlier_patch(batch, tmp_path):
    with serve({"fix": [FIX, lambda _: (401, {"error": "no"})]}):
        batch({"id": "a"})
        batch({"id": "a", "repo": "gone"})
        assert run_ivralo("batch", "/dev/stdin", "--out", "o", cwd=tmp_path, input="{}").returncode == 2
    assert "rows[-1]" in (tmp_path / "out/a.patch").read_text()


def test_a_retry_moves_the_earlier_patch_and_saved_files_aside(batch, workspace, tmp_path):
    commit(workspace, {".gitignore": "*.csv\n"})
    with serve(script := {}):
        for text in "first", "second":
            script["fix"] = [command(f"echo {text} | tee a.csv >new"), lambda _: (401, {"error": "no"})]
            batch({"id": "a"}, options=["--allow", "run_command"])
        script["fix"] = ["Nothing."]
        _, results = batch({"id": "a"})
    assert results["a"]["earlier"] == ["retried/a.2.patch", "retried/a.2.saved"]
    for number, text in (1, "first"), (2, "second"):
        assert f"+{text}" in (tmp_path / f"out/retried/a.{number}.patch").read_text()
        assert (tmp_path / f"out/retried/a.{number}.saved/a.csv").read_text() == f"{text}\n"
    assert (tmp_path / "out/a.patch").read_text() == "" and not (tmp_path / "out/a.saved").exists()


def test_ignored_files_are_named_and_saved_but_not_those_of_setup(batch, workspace, tmp_path):
    commit(workspace, {".gitignore": "deps/\nout/\n*.bin\n"})
    work = "echo mine >deps/b; mkdir out; echo x >out/run; chmod +x out/run; ln -s /nowhere out/link; "
    with serve({"fix": [command(work + "truncate -s 65M big.bin"), "Done."]}, "confine = false"):
        task = {"id": "a", "setup": "mkdir deps; touch deps/a deps/b"}
        line = batch(task, options=["--allow", "run_command"])[1]["a"]
    assert (line["saved"], line["too_large"]) == (["deps/b", "out/"], ["big.bin"])
    saved = {"deps/b": (b"mine\n", False), "out/run": (b"x\n", True), "out/link": "/nowhere"}
    assert files_of(tmp_path / "out/a.saved") == saved


def test_the_ignored_files_of_a_tasks_coders_come_back(batch, workspace, tmp_path):
    commit(workspace, {".gitignore": "*.csv\n*.bin\n"})
    both = [call("delegate", member="code-engineer", task=task) for task in ("Lands", "Fails")]
    script = {
        "Begin": [both, "Done."],
        "Lands": [write("a.csv", "landed"), command("truncate -s 65M big.bin"), "Done."],
        "Fails": [write("b.csv", "kept"), write("b", "b"), lambda _: (401, {"error": "no"})],
    }
    with serve(script, "confine = false"):
        line = batch({"id": "t", "prompt": "Begin"}, options=["--allow", "run_command"])[1]["t"]
    assert sorted((tmp_path / "out/t.saved" / name).read_text() for name in line["saved"]) == ["kept", "landed"]
    assert line["too_large"] == ["big.bin"]


def test_a_task_whose_patch_cannot_be_made_keeps_what_it_wrote(batch, home):
    with serve({"fix": [FIX, command("echo broken >.git/index"), "Done."]}, "confine = false"):
        line = batch({"id": "a"}, options=["--allow", "run_command"])[1]["a"]
    assert line["status"] == "failed" and f"Saved in {home / 'saved/a'}: jobs/nightly.py" in line["reason"]
    assert list(files_of(home / "saved/a")) == ["jobs/nightly.py"]


async def test_a_tasks_files_count_whatever_its_commands_told_git(workspace, home):
    git(workspace, "update-index", "--assume-unchanged", "README.md")
    (workspace / "README.md").write_text("changed")
    (workspace / "jobs").rename(workspace / "moved")
    (workspace / "jobs").symlink_to("moved")
    tree = await present_tree(checkout := Checkout(workspace, workspace, home))
    assert [git(workspace, "show", f"{tree}:{name}") for name in ("README.md", "jobs")] == ["changed", "moved"]
    (workspace / ".git/index").unlink()
    with pytest.raises(Problem, match="index is gone"):
        await present_tree(checkout)


async def test_a_shallow_repository_travels_and_origin_means_its_own(workspace, tmp_path):
    commit(workspace, {"pushed": ""})
    git(tmp_path, "clone", "-q", "--depth=1", workspace.as_uri(), "shallow")
    commit(tmp_path / "shallow", {"unpushed": ""})
    (node := tmp_path / "node").mkdir()
    source = str(await unbundle(await bundle(tmp_path / "shallow"), node))
    for name, ref in ("a", ""), ("b", f"origin/{git(workspace, 'branch', '--show-current').strip()}"):
        await clone(source, ref, node / name)
    assert (node / "a/unpushed").exists() and (node / "b/pushed").exists() and not (node / "b/unpushed").exists()
