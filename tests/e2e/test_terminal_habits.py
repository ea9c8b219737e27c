"""Rewind, the lists, and the comforts of the prompt, in a real terminal."""

import base64
import shutil
import sqlite3
import sys
import threading
from contextlib import closing

import pytest

from tests.support.coding import write
from tests.support.commands import python
from tests.support.repository import write_files
from tests.support.scripted import open_instance
from tests.support.server import run_ivralo, serve
from tests.support.terminal import CTRL_C, ENTER, ESC, IDLE, open_terminal

ECHO = {"": [lambda seen: f"Got <{seen.request.messages[-1].text}>"]}


def test_esc_twice_rewinds_and_the_old_session_resumes_from_the_list(workspace):
    script = {"first": ["One."], "second": [write("a", "x\n"), "Two."], "other": ["Three."]}
    with serve(script) as server, open_terminal(workspace, "--allow", "edit_file") as terminal:
        terminal.turn("first", "One.")
        terminal.turn("second", "Two.")
        terminal.send("/diff")
        terminal.saw("+ x", 2)
        terminal.press(ESC, ESC)
        terminal.see("› second", "turn 2 · changed 1 file", "  first")
        terminal.press(ENTER)
        terminal.answer("y", "Restore 1 file")
        terminal.see("back to just before turn 2")
        terminal.until(lambda: terminal.typed == "second")
        assert not (workspace / "a").exists()
        terminal.press(CTRL_C)
        terminal.turn("other", "Three.")
        assert "second" not in server.seen[-1].said and "first" in server.seen[-1].said
    with serve(script) as server, open_terminal(workspace, "--resume", ready="Sessions in this folder") as terminal:
        terminal.press("q")
        terminal.see("Nothing matches")
        terminal.press("\x7f", "fir", "\x1b[B", ENTER)
        terminal.saw("Two.")
    assert run_ivralo("--resume", cwd=workspace).returncode == 2


@pytest.mark.skipif(sys.platform != "linux", reason="it needs bubblewrap")
def test_a_rewind_asks_about_a_database_whose_writes_have_not_landed(workspace):
    def rows(*first):
        with closing(sqlite3.connect(workspace / "dev.db", isolation_level=None)) as db:
            return [db.execute(line).fetchall() for line in (*first, "select * from rows")][-1]

    rows("pragma journal_mode = wal", "create table rows (a)", "insert into rows values (1)")
    empty = python("import sqlite3; db = sqlite3.connect('dev.db'); db.execute('delete from rows'); db.commit()")
    with serve({"first": [empty, "Emptied."]}), open_terminal(workspace, "--allow", "confined") as terminal:
        terminal.turn("first", "Emptied.")
        terminal.send("/rewind")
        terminal.see("› first", "turn 1")
        terminal.press(ENTER)
        terminal.answer("y", "dev.db")
        terminal.see("back to just before turn 1")
    assert rows() == [(1,)]


def test_a_rewind_asks_about_running_instances(workspace):
    release = threading.Event()
    script = {"first": [open_instance("Wait", wait=False), "Opened."], "Wait": [lambda _: release.wait(60) and "."]}
    with serve(script), open_terminal(workspace) as terminal:
        terminal.turn("first", "Opened.")
        terminal.send("/rewind")
        terminal.see("› first", "turn 1")
        terminal.press(ENTER)
        terminal.answer("y", "Stop 1 running instance")
        terminal.see("back to just before turn 1")
        release.set()


def test_commands_complete_show_in_help_and_only_a_near_miss_is_suggested(workspace):
    write_files(workspace, {".claude/commands/greet.md": "Greet $1 from @README.md"})
    with serve({"Greet Ann": ["Hello."]}), open_terminal(workspace) as terminal:
        terminal.send("/help")
        terminal.see("/greet", "/init")
        terminal.press("/gre")
        terminal.see("  /greet  Greet $1")
        terminal.press("\t")
        terminal.turn("Ann", "Hello.")
        assert terminal.text.count("› /greet Ann") == 1 and "with README.md" in terminal.text
        for typed, told in ("/gret x", "Did you mean /greet?"), ("/unit2 x", "/help lists them"):
            terminal.send(typed)
            terminal.see(told)
        assert run_ivralo("ask", "/greet Ann", cwd=workspace).stdout == "Hello.\n"


def test_context_copy_and_a_desktop_notification(workspace):
    script = {"go": [write("a", "x"), "An **answer**."]}
    with serve(script), open_terminal(workspace, TERM_PROGRAM="iTerm.app") as terminal:
        terminal.send("/context")
        terminal.see("in the window", "system prompt")
        terminal.send("go")
        terminal.answer("y", "write_file a")
        terminal.see("An answer.", IDLE)
        terminal.send("/copy")
        terminal.see("Copied")
        assert b"\x1b]52;c;" + base64.b64encode(b"An **answer**.") in terminal.raw
        assert b"\a\x1b]9;ivralo: A question waits: write_file a" in terminal.raw


def test_the_editor_and_vi_keys_change_the_prompt(workspace):
    with serve(ECHO, 'editing_mode = "vi"'), open_terminal(workspace, EDITOR="sed -i s/old/new/") as terminal:
        terminal.press("drop old words", "\x07")
        terminal.see("› drop new words")
        terminal.press(ESC)
        terminal.see(": drop new words")
        terminal.press("0dw")
        terminal.see(": new words")
        terminal.press(ENTER)
        terminal.see("Got <new words>", IDLE)
        terminal.turn("dw", "Got <dw>")


def test_a_long_line_wraps_between_words_and_a_burst_of_lines_is_one_message(workspace):
    with serve(ECHO) as server, open_terminal(workspace) as terminal:
        terminal.press("word " * 15 + "unbroken")
        terminal.until(lambda: terminal.typed == "unbroken")
        terminal.press(CTRL_C)
        terminal.see(IDLE)
        terminal.press("one\rtwo\r\tthree")
        terminal.see("three")
        terminal.turn("", "Got")
        assert [seen.said for seen in server.seen] == ["one\ntwo\n\tthree"]


def test_the_users_own_command_knows_their_aliases_whatever_their_shell_does_first(workspace, home):
    with serve(ECHO), open_terminal(workspace, SHELL=shutil.which("bash")) as terminal:
        write_files(home.parent, {".bashrc": "echo noise; cd /; alias hi='echo ran-$((6 * 7))'"})
        terminal.send("!hi; ls")
        terminal.see("ran-42", "README.md", IDLE)
        write_files(home.parent, {".bashrc": "exec true"})
        terminal.send("!echo $((7 * 7))")
        terminal.see("│ 49")
        assert "noise" not in terminal.text


def test_leaving_does_not_wait_for_a_huge_answer_to_be_drawn(workspace):
    with serve({"go": ["**some** words\n\n" * 50_000 + "The end."]}), open_terminal(workspace) as terminal:
        terminal.send("go")
        terminal.see("some words")
        terminal.send("/exit")
        assert terminal.wait_for_exit() == 0 and "is not drawn" in terminal.text and "The end." not in terminal.text
