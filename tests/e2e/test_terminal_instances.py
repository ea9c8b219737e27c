"""Instances and the team, in a real terminal."""

import threading

from tests.support.loopback import Site
from tests.support.repository import git
from tests.support.scene import ASK, TEST, Scene, make_project, python_first
from tests.support.scripted import call, last_result, open_instance
from tests.support.server import serve
from tests.support.terminal import CTRL_O, CTRL_T, DOWN, ENTER, ESC, IDLE, UP, open_terminal

FINDER, CODER = "Incident Investigator instance 1", "Code Engineer instance 2"
READ = call("read_file", path="README.md")


def held(event, then):
    return lambda seen: event.wait(60) and then


def row_of(terminal, text):
    return next(row for row in terminal.rows if text in row)


def test_three_instances_find_fix_and_review(tmp_path):
    scene, project = Scene(), make_project(tmp_path / "jobs")
    with serve(scene.script) as server, open_terminal(project, size=(120, 40), PATH=python_first()) as terminal:
        terminal.send(ASK)
        terminal.see(f"{CODER}, for the main agent", "Brief: fix the off-by-one", "+     return batches[-1]")
        terminal.answer("w", "yes to all in this worktree")
        terminal.see("test_nightly.py → exit code 0", "instance 1 › git_inspect", "instance 3 › read_file")
        opener = terminal.rows.index(row_of(terminal, "run_instance code-engineer"))
        assert f"{CODER} › read_file jobs/nightly.py" in terminal.rows[opener + 1]

        terminal.press(CTRL_T)
        terminal.see("4 agents, 4 working")
        assert row_of(terminal, CODER).split()[-4:-1] == ["4", "440", "unknown"]
        assert "the model" in row_of(terminal, CODER) and "instance-" in row_of(terminal, CODER)
        terminal.press(CTRL_T)

        scene.release["finder"].set()
        terminal.see(f"└ {FINDER} · done · 2 calls")
        assert f"{FINDER} ›" not in terminal.text

        scene.release["coder"].set()
        terminal.see("jobs/nightly.py  +1 -1", "test_nightly.py  +3 -0")
        assert git(project, "status", "--porcelain") == ""
        terminal.answer("y")
        terminal.see(f"└ {CODER} · done · 4 calls")
        scene.release["reviewer"].set()
        terminal.see(IDLE, "Deploy 41 broke the job", "Changed: jobs/nightly.py, test_nightly.py")
        assert terminal.text.count(": done, collected") == 3
        assert terminal.text.count("run_instance") == 3 and " › " not in terminal.text
        assert "batches[-1]" in (project / "jobs/nightly.py").read_text()
        assert (project / "test_nightly.py").read_text() == TEST
        assert "did not verify" in server.requests("failed since Tuesday")[-1].results[-1]

        terminal.press(CTRL_O)
        terminal.see("Transcript of main agent")
        terminal.press(UP * 4)
        terminal.see("> Fixed, and the new test passes.", "write_file test_nightly.py → +3 -0")
        terminal.press(ENTER)
        terminal.see(f"Transcript of {CODER}")
        terminal.press(UP * 4)
        terminal.see("-     return batches[len(batches)]")
        terminal.press(ESC)
        terminal.see("Transcript of main agent")
        terminal.press(ESC)
        terminal.see(IDLE)

        terminal.send("/why deploy 41 nightly IndexError in last_batch")
        terminal.see("read_log", "2026-03-03 02:00:03 deploy 41", "A match is not a proof")


def test_esc_then_keep_then_collect_in_the_next_turn(workspace):
    release = threading.Event()
    script = {
        "begin": [open_instance("dig")],
        "dig": [READ, held(release, "It was the cache.")],
        "collect": [call("instance_report", handle=1), last_result],
    }
    with serve(script), open_terminal(workspace) as terminal:
        terminal.send("begin")
        terminal.see(f"{FINDER} › read_file README.md")
        terminal.press(ESC)
        terminal.see("1 instance is still running", "stopped by the user", f"Open: {FINDER}: working")
        terminal.press("k")
        terminal.see("1 instance at work")
        for _ in range(2):  # With an answer between them, two presses of Esc are no /rewind.
            terminal.press(ESC)
            terminal.until(lambda: "collect in a later turn" in terminal.shown)
            terminal.press("k")
            terminal.until(lambda: "collect in a later turn" not in terminal.shown)
        terminal.send("/instances")
        terminal.saw(f"{FINDER}: working", 2)
        release.set()
        terminal.see(f"Report ready: {FINDER}")
        terminal.turn("collect", f"Ended: {FINDER}: done, collected")
        assert "It was the cache." in terminal.text


def test_esc_asks_ahead_of_a_waiting_dialog_and_stop_reaches_every_depth(workspace):
    script = {
        "begin": [open_instance("lead", "code-engineer")],
        "lead": [open_instance("help", "code-engineer")],
        "help": [call("write_file", path="new.txt", content="x\n")],
    }
    with serve(script), open_terminal(workspace) as terminal:
        terminal.send("begin")
        terminal.see(f"{CODER}, opened by Code Engineer instance 1, for the main", "write_file new.txt")
        terminal.press(ESC)
        terminal.see("2 instances are still running", "1 more waiting")
        terminal.press("s")
        terminal.see("Ended: Code Engineer instance 1: stopped", f"Ended: {CODER}: stopped", IDLE)
        assert "yes to all" not in terminal.shown
        terminal.send("/instances")
        terminal.see("No instance is open.")
    assert git(workspace, "status", "--porcelain") == ""


def test_two_instances_ask_at_once_and_each_gets_its_own_answer(workspace):
    script = {
        "begin": [[open_instance(f"write {name}", "code-engineer") for name in ("left", "right")], "Both are back."],
        **{
            f"write {name}": [call("write_file", path=f"{name}.txt", content=name), last_result]
            for name in ("left", "right")
        },
    }
    with serve(script) as server, open_terminal(workspace) as terminal:
        terminal.send("begin")
        terminal.see("1 more waiting")
        first, second = ("left", "right") if "Brief: write left" in terminal.shown else ("right", "left")
        terminal.answer("n")
        terminal.send("not that one")
        terminal.answer("y", f"Brief: write {second}", f"write_file {second}.txt")
        terminal.answer("y", f"{second}.txt  +1")
        terminal.see("Both are back.")
    assert server.requests(f"write {first}")[-1].results == ["Refused: the user said no: not that one"]
    assert git(workspace, "status", "--porcelain") == f"?? {second}.txt"


def test_the_panel_opens_tells_and_stops(workspace):
    release = threading.Event()
    script = {
        "begin": [[open_instance("first"), open_instance("second")], "Over."],
        "Tuesday": ["Looked at it."],
        "first": [held(release, "Nothing found.")],
    }
    with serve(script) as server, open_terminal(workspace) as terminal:
        script["second"] = [server.hang]
        terminal.send("begin")
        terminal.until(lambda: server.requests("first") and server.requests("second"))
        terminal.see("instance 2 › waiting on the model")
        terminal.press(CTRL_T, "t")
        terminal.see(f"Tell {FINDER}")
        terminal.send("look at Tuesday")
        terminal.see(f"Told {FINDER}: look at Tuesday")
        terminal.press(ENTER)
        terminal.see(f"Transcript of {FINDER}", "brief first", "told by the user")
        terminal.press(ESC)
        terminal.see("Team ·")
        terminal.press(DOWN, "s")
        terminal.see("Stop Incident Investigator instance 2")
        terminal.press("s")
        terminal.until(lambda: "stopped" in row_of(terminal, "› └"))
        release.set()
        terminal.press(CTRL_T)
        terminal.see("Over.", IDLE)
    assert "Message from the user: look at Tuesday" in server.requests("Tuesday")[0].said


def test_instances_command_and_what_new_and_exit_end(workspace):
    script = {"begin": [[open_instance("dig", wait=False)] * 3, "They are at it."], "again": ["A fresh start."]}
    with serve(script) as server, open_terminal(workspace, size=(140, 40)) as terminal:
        script["dig"] = [server.hang]
        terminal.turn("begin", "They are at it.")
        terminal.send("/instances stop 99")
        terminal.see(f"no instance 99 is open. Open: {FINDER} (working), Incident Investigator instance 2 (working)")
        terminal.press("/instances tell ")
        terminal.see("3  Incident Investigator instance 3")
        terminal.send("3 hurry")
        terminal.see("Told Incident Investigator instance 3: hurry")
        terminal.send("/instances stop 2")
        terminal.see("Ended: Incident Investigator instance 2: stopped, closed by the user")
        terminal.send("/instances halt")
        terminal.see("use /instances, /instances stop N")
        terminal.send("/new")
        terminal.see(f"Ended: {FINDER}: stopped, ended with the session", "new session")
        assert terminal.text.count("Ended: Incident Investigator instance 2") == 1
        terminal.turn("again", "A fresh start.")
        assert server.requests("again")[0].said == "again"
        terminal.turn("begin", "3 instances at work")
        terminal.send("/instances stop all")
        terminal.see(f"Ended: {FINDER}: stopped, closed by the user")
        terminal.turn("begin", "Open: Incident Investigator instance 6")
        terminal.send("/exit")
        assert terminal.wait_for_exit() == 0
        assert "Ended: Incident Investigator instance 6: stopped, ended with the session" in terminal.shown
        assert "Report ready" not in terminal.text
        terminal.check_restored()


def test_a_colleague_is_one_step_the_panel_shows_taint_and_handoff_starts_clean(workspace):
    with Site({"/docs": "Use the retry option."}) as site:
        script = {
            "Carry on": [open_instance("dig"), "Clean again."],
            "User: begin": ["!Carry on with retries."],
            "begin": [call("delegate", member="code-engineer", task="upgrade it"), "Upgraded."],
            "upgrade it": [call("ask_member", member="librarian", question="what do the docs say"), "It has retries."],
            "what do the docs": [call("web_fetch", url=f"{site.url}/docs"), "They say to use retry."],
            "dig": ["Nothing."],
        }
        with (
            serve(script, '[web]\nallow_hosts = ["127.0.0.1"]') as server,
            open_terminal(workspace, size=(120, 40)) as terminal,
        ):
            terminal.turn("begin", "Upgraded.")
            assert "Code Engineer › ask_member librarian: what do the docs say → Librarian done" in terminal.text
            assert "web_fetch" not in terminal.text and "read the web" in terminal.rows[terminal.screen.cursor.y + 2]

            terminal.press(CTRL_T)
            terminal.see("Team ·")
            panel = terminal.shown.partition("Team ·")[2].split("\n")[2:5]
            assert all(row.endswith("read the web") for row in panel) and "Librarian (colleague)" in panel[2]
            terminal.press(UP, ENTER)
            terminal.see("Transcript of Code Engineer")
            terminal.press(UP, UP)
            terminal.see("Librarian · run", "> They say to use retry.", f"web_fetch {site.url}/docs →")
            terminal.press(CTRL_T)

            terminal.send("/handoff")
            terminal.see("Read and edit this brief", "› !Carry on with retries.")
            assert not server.requests("Carry on")
            terminal.press("\x05", " Be brief.")
            terminal.see("Be brief.")
            terminal.press(ENTER)
            terminal.see("new session", "Clean again.", f"{FINDER}: done, collected", IDLE)
            assert "read the web" not in terminal.rows[terminal.screen.cursor.y + 2]
    assert server.requests("Carry on")[0].said == "!Carry on with retries. Be brief."
