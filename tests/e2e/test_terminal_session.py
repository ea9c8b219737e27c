"""The prompt, dialogs and commands, in a real terminal."""

import json
import re
import threading

import psutil

from tests.support.scripted import call, last_result, open_instance
from tests.support.server import serve
from tests.support.terminal import (
    CTRL_C,
    CTRL_O,
    CTRL_R,
    CTRL_T,
    ENTER,
    ESC,
    IDLE,
    LISTENING,
    PAGE_DOWN,
    TAB,
    UP,
    open_terminal,
)

FIX = call("edit_file", path="jobs/nightly.py", old="len(rows)", new="-1")


def write(name, content="x\n"):
    return call("write_file", path=name, content=content)


def test_an_answer_streams_as_markdown_and_typing_steers(workspace):
    release = threading.Event()

    def stream(seen):
        yield "# Plan\n\nFirst **look**.\n\n```python\ndef go():\n"
        release.wait(60)
        yield "    return 1\n```\n"

    with serve({"plan": [stream], "shorter": ["Short."]}) as server, open_terminal(workspace) as terminal:
        terminal.send("plan")
        terminal.see("First look.", "    def go():")
        cell = terminal.screen.buffer[terminal.rows.index("  First look.")][8]
        keyword = terminal.screen.buffer[terminal.rows.index("    def go():")][4]
        assert cell.bold and keyword.fg == "magenta"
        terminal.send("shorter")
        terminal.see("shorter · not read yet")
        release.set()
        terminal.see("Short.", IDLE, "220 tokens")
        assert terminal.text.count("def go():") == terminal.text.count("› shorter") == 1
        assert terminal.text.count(" tokens · ") == 1
    assert server.requests("shorter")[0].said == "plan\nshorter"


def test_a_dialog_never_takes_keys_meant_for_the_prompt(workspace):
    release = threading.Event()
    script = {"fix": [lambda seen: release.wait(60) and FIX, write("a.txt"), write("b.txt"), "Fixed."]}
    with serve(script), open_terminal(workspace) as terminal:
        terminal.send("fix")
        terminal.press("also s")
        terminal.see("› also s")
        release.set()
        terminal.see("edit_file jobs/nightly.py", "Tab to answer")
        assert b"\a" in terminal.raw
        terminal.press("ay why")
        terminal.see("› also say why")
        terminal.press(CTRL_C)
        terminal.answer("and then")
        terminal.see("› and then", "Tab to answer")
        assert "len(rows)" in (workspace / "jobs/nightly.py").read_text()
        terminal.press(TAB, "y")
        terminal.see("write_file a.txt", "Tab to answer")
        terminal.press(TAB, "a")
        terminal.see("Fixed.", "Changed: jobs/nightly.py, a.txt, b.txt")
        assert terminal.typed == "and then"
        assert "2 +     return rows[-1]" in terminal.text


def test_a_long_diff_scrolls_and_a_dialog_is_answered_beside_the_panel(workspace):
    content = "".join(f"row {number}\n" for number in range(1, 41))
    with serve({"go": [write("long.txt", content), last_result]}), open_terminal(workspace) as terminal:
        terminal.send("go")
        terminal.see("row 1\n", "more · ↑↓", LISTENING)
        terminal.press(PAGE_DOWN * 4)
        terminal.see("row 40", "the end", " y  yes")
        terminal.press(CTRL_T)
        terminal.see("your answer", " y  yes")
        terminal.press("y")
        terminal.see("Created long.txt")
        assert "Ctrl+O shows the rest" in terminal.text


def test_undo_and_changeset(workspace):
    script = {"fix": [FIX, "Fixed."], "add": [write("a.txt", "alpha\n"), "Added."]}
    nightly = workspace / "jobs/nightly.py"
    before = nightly.read_text()
    with serve(script), open_terminal(workspace) as terminal:
        terminal.send("/changeset open")
        terminal.see("A changeset is open", IDLE)
        terminal.turn("add", "Added.")
        terminal.send("/changeset")
        terminal.see("a.txt (new)", "1 + alpha", IDLE)
        terminal.send("/changeset discard")
        terminal.see("Deleted a.txt", IDLE)
        assert not (workspace / "a.txt").exists()
        terminal.send("/changeset maybe")
        terminal.see("use /changeset, ")

        terminal.send("fix")
        terminal.answer("y")
        terminal.see("Fixed.", IDLE)
        nightly.write_text("mine\n")
        terminal.send("/undo")
        terminal.answer("y", "changed jobs/nightly.py since", "- mine")
        terminal.see("Restored jobs/nightly.py")
        assert nightly.read_text() == before


def test_own_commands_stream_stop_and_reach_the_model(workspace):
    with serve({"what": ["Seen."]}) as server, open_terminal(workspace) as terminal:
        terminal.send("!cat README.md")
        terminal.see("│ # Jobs", IDLE)
        terminal.send("!echo $((6 * 7)); sleep 600")
        terminal.see("│ 42", "Running your command")
        below = psutil.Process(terminal.process.pid).children
        (sleeper,) = terminal.until(lambda: [one for one in below(True) if one.name() == "sleep"])
        terminal.send("/undo")
        terminal.see("wait for the work in progress")
        terminal.press(ESC)
        terminal.see("stopped by the user", "│ 42", IDLE)
        terminal.until(lambda: not sleeper.is_running())
        terminal.turn("what", "Seen.")
    assert "# Jobs" in server.seen[0].said


def test_resuming_redraws_the_conversation(workspace):
    script = {
        "begin": [call("delegate", member="librarian", task="recall"), open_instance("dig", wait=False), "**Begun**."],
        "recall": [call("read_file", path="README.md"), "Recalled."],
        "more": [call("delegate", member="librarian", task="recall"), "More done."],
    }
    with serve(script) as server:
        script["dig"] = [server.hang]
        with open_terminal(workspace) as terminal:
            terminal.turn("begin", "Begun.")
            terminal.until(lambda: server.requests("dig"))
        with open_terminal(workspace, "--continue", size=(100, 40)) as terminal:
            terminal.see("› begin", "● delegate librarian: recall", "  Begun.", "instance 1: failed", IDLE)
            assert "instance 1: working" not in terminal.text
            terminal.turn("more", "More done.")
            assert "Librarian › read_file README.md" in terminal.text
            terminal.send("/exit")
            assert terminal.wait_for_exit() == 0
            session = re.search(r"ivralo --resume (\w+)", terminal.shown)[1]
        with open_terminal(workspace, "--resume", session, size=(100, 40)) as terminal:
            terminal.see("› begin", "› more", "More done.", "110 in window")
            terminal.press(UP, UP)
            terminal.until(lambda: terminal.typed == "more")


def test_editing_history_and_completion(workspace):
    with serve({"": ["Fine."]}) as server, open_terminal(workspace) as terminal:
        terminal.send("one\\")
        terminal.press("two", ESC + ENTER, "three\n")
        terminal.until(lambda: "three" in terminal.shown and not terminal.typed)
        terminal.press("see @nig")
        terminal.see("@jobs/nightly.py")
        terminal.press(ENTER, ENTER)
        terminal.see("Fine.", IDLE)
        assert server.seen[0].said.startswith("one\ntwo\nthree\nsee @jobs/nightly.py\n\n--- jobs/nightly.py ---\n")
        terminal.send("/usr/bin/env is no command")
        terminal.saw("Fine.", 2)
        terminal.press(CTRL_R, "thre")
        terminal.see("search history: thre")
        terminal.press(ENTER)
        terminal.gone("search history")
        assert terminal.typed == "three"
        terminal.press(CTRL_C, "/chan", TAB, "a", TAB)
        terminal.until(lambda: terminal.typed == "/changeset accept")
        terminal.press(CTRL_C)
        terminal.send("/instnaces")
        terminal.see("Did you mean /instances?")
        terminal.send("/he")
        terminal.see("/review", "Ctrl+T ")
        terminal.send("/compact")
        terminal.see("compacted the conversation")


def test_a_message_may_start_with_a_path(workspace):
    script = {"/usr is full": ["Free some space."], "/no/such.py": ["It is gone."]}
    with serve(script), open_terminal(workspace) as terminal:
        terminal.turn("/usr is full", "Free some space.")
        terminal.turn("/no/such.py fails", "It is gone.")


def test_a_provider_error_leaves_the_session_and_the_text(workspace):
    release = threading.Event()
    refused = 401, {"error": {"message": "bad key"}}
    replies = iter([lambda: refused, lambda: "Welcome back.", lambda: release.wait(60) and refused])
    with serve({"": [lambda seen: next(replies)()]}) as server, open_terminal(workspace) as terminal:
        terminal.send("my careful question")
        terminal.see("failed: chat:scripted: the key was refused: bad key")
        terminal.until(lambda: terminal.typed == "my careful question")
        terminal.turn(", reworded", "Welcome back.")
        assert server.seen[1].said == "my careful question, reworded"
        terminal.send("another")
        terminal.until(lambda: len(server.seen) == 3)
        terminal.send("a steer")
        terminal.press("a draft")
        terminal.see("not read yet", "› a draft")
        release.set()
        terminal.see("› another\n  a steer\n  a draft")
        assert "not read yet" not in terminal.shown


def test_the_backoff_is_shown_once_for_all_and_a_broken_reply_is_marked(workspace):
    busy = threading.Event()
    busy.set()
    limited = 429, {"error": {"message": "slow down"}}

    def broken(seen):
        yield "A false start.\n\n"
        raise OSError

    replies = iter([broken, lambda seen: "The true one."])
    script = {
        "begin": [[open_instance("dig")] * 3, lambda seen: next(replies)(seen)],
        "dig": [lambda seen: limited if busy.is_set() else "Dug."],
    }
    with serve(script), open_terminal(workspace) as terminal:
        terminal.send("begin")
        terminal.see("for 3 agents: chat:scripted: rate limit: slow down")
        assert terminal.shown.count("Trying again") == 1
        busy.clear()
        terminal.see("The true one.", IDLE)
        assert re.search(r"A false start.\s+! that reply broke off.*\s+The true one", terminal.text)


def test_a_huge_paste_wide_characters_and_escapes_leave_the_screen_intact(workspace):
    hostile = "\x1b[2J\x1b]0;title\x07\x9b31m red\rover \u202eevil &#x202e;\n\n" + "漢字🙂" * 40 + "\n\nVec<T> end"
    script = {"summarise": [call("read_file", path="a\x1b[2J.txt"), write("b.txt", hostile), hostile]}
    paste = "pasted line of text\r" * 52_429
    with serve(script) as server, open_terminal(workspace) as terminal:
        terminal.press("summarise ")
        terminal.paste(paste)
        terminal.see("› summarise [paste 1: 52,429 lines, 1,048,580 characters]")
        terminal.press(ENTER)
        terminal.answer("y", r"\x1b[2J\x1b]0;title", "3 + " + "漢字🙂" * 11 + "漢字\n")
        terminal.see(IDLE, "Changed: b.txt")
        answer = terminal.text.rpartition("Vec<T> end\n\n  Changed")[0].rpartition("Vec<T> end")[2]
        assert r"\x1b[2J\x1b]0;title\x07\x9b31m red\rover \u202eevil \u202e" in answer
        assert "漢字🙂" * 40 in answer.replace("\n  ", "")
        assert terminal.screen.title == "" and "\u202e".encode() not in terminal.raw
        assert len(terminal.text.split("\n")) < 100 and terminal.text.count("─" * 79) == 2
        assert server.seen[0].said == "summarise " + paste.replace("\r", "\n")

        terminal.press(paste[:20_000] + "end")
        terminal.see("› [paste 2: 1,001 lines, 20,003 characters]")
        terminal.press(CTRL_C)
        terminal.paste(paste * 4)
        terminal.press(ENTER)
        terminal.see("the prompt is over 4,000,000 characters", "4,194,320 characters]")


def test_questions_and_notices_of_the_first_turn(workspace):
    (workspace / ".mcp.json").write_text(json.dumps({"mcpServers": {"tools": {"command": "false"}}}))
    (workspace / ".ivralo/specialists").mkdir(parents=True)
    (workspace / ".ivralo/specialists/broken.md").write_text("---\ntools: Read(\n---\n")
    with serve({"hello": ["Hello."]}), open_terminal(workspace, size=(160, 40)) as terminal:
        terminal.send("hello")
        terminal.answer("n", ".mcp.json")
        terminal.press(ENTER)
        terminal.see("Hello.", "broken.md")


def test_a_message_right_after_esc_starts_the_next_turn(workspace):
    script = {"instead": ["Changed course."], "begin": [call("run_command", command="echo $((6 * 7)); sleep 600")]}
    with serve(script), open_terminal(workspace, "--allow", "run_command") as terminal:
        terminal.send("begin")
        terminal.see("│ 42")
        terminal.press(ESC + "this instead" + ENTER)
        terminal.see("stopped by the user", "Changed course.", IDLE)


def test_only_esc_itself_stops_a_turn(workspace):
    alt_up, alt_left, shift_enter, focus, unknown = "\x1b[1;3A", "\x1b[1;3D", "\x1b[13;2u", "\x1b[I", "\x1b[57;9~"
    release = threading.Event()
    with serve({"begin": [lambda seen: release.wait(60) and "Finished."]}), open_terminal(workspace) as terminal:
        terminal.send("begin")
        terminal.see("Waiting on the model")
        terminal.press("one", shift_enter, focus, unknown, "three", alt_left, "two ", alt_up, "!")
        terminal.see("› one!\n  two three")
        release.set()
        terminal.see("Finished.")


def test_an_open_step_shows_the_whole_of_what_was_run(workspace):
    command = "true " + "folder " * 30 + "\necho $((6 * 7))"
    script = {"begin": [call("run_command", command=command), "Ran."]}
    with serve(script), open_terminal(workspace, "--allow", "run_command") as terminal:
        terminal.turn("begin", "Ran.")
        terminal.press(CTRL_O)
        terminal.see("Transcript of main agent", "    echo $((6 * 7))\n\n  42")


def test_handoff_says_when_the_model_wrote_no_brief(workspace):
    replies = iter(["Hello.", call("read_file", path="README.md")])
    with serve({"": [lambda seen: next(replies)]}), open_terminal(workspace) as terminal:
        terminal.turn("hello", "Hello.")
        terminal.send("/handoff")
        terminal.see("the model wrote no brief", IDLE)
