"""The live region and the dialog's timing, on a clock that the test moves."""

import time

import pytest

from ivralo.actors import events as e
from ivralo.runtime.text import one_line
from ivralo.ui.terminal.frame import compose
from ivralo.ui.terminal.lines import width_of
from ivralo.ui.terminal.panel import Panel
from ivralo.ui.terminal.slash import COMMANDS
from ivralo.ui.terminal.view import View


@pytest.fixture
def clock(monkeypatch):
    now = [1000.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    return now


@pytest.fixture
def view(tmp_path, clock):
    view = View(print, COMMANDS, tmp_path / "history", lambda: 79)
    view.begin("main", [], e.Cost())
    view.set_job("Working")
    return view


def ask(view, number, heading="main agent"):
    keys = {"y": "yes", "n": "no", "a": "yes to all edits for the session", "w": "yes to all in this worktree"}
    question = e.Question(number, "command", heading, "漢 " * 200, "run_command x", "x\n" * 99, "bash", keys)
    view.apply(e.Asked("main", question))


def open_instances(view, number):
    for handle in range(1, number + 1):
        run = f"run{handle}"
        view.apply(e.CallStarted("main", run, "run_instance", "reader: dig"))
        view.apply(e.RunStarted(run, "instance", "reader", f"Reader instance {handle}", "main", handle))
        view.apply(e.TaskStarted(run, "dig", run))
        view.apply(e.CallStarted(run, "call", "read_file", "a.py"))


def shown(view, width=79, height=21):
    frame = compose(view, width, height)
    lines = [*frame.above, *frame.below]
    assert len(lines) <= height and all(width_of(line) <= width for line in lines)
    return "\n".join("".join(text for _, text in line) for line in lines)


def test_a_question_says_who_asks_even_on_a_tiny_screen(view):
    ask(view, 1, "Reader instance 2, opened by Reader instance 1, for the main agent")
    assert "Reader instance 2, opened by" in shown(view, 49, 9)


@pytest.mark.parametrize("width", [10, 39, 79, 139])
def test_the_live_region_always_fits(view, width):
    open_instances(view, 32)
    view.apply(e.Streamed("main", "word " * 700))
    changes = [
        lambda: view.apply(e.Retrying("run1", "slow down " * 99, 9)),
        lambda: ask(view, 1, "Reader instance 2, opened by " * 9),
        lambda: view.layers.append(Panel(view)),
        lambda: view.ask_text("Tell", print),
        lambda: view.open_transcript("main", [e.Heard("main", "line\n" * 99, "user")] * 50),
    ]
    for change in changes:
        change()
        for height in (2, 3, 5, 9, 21, 37):
            assert shown(view, width, height)


def test_many_instances_get_a_row_each_as_far_as_there_is_room(view):
    open_instances(view, 32)
    assert "Reader instance 1 › read_file a.py" in shown(view) and "and 21 more" in shown(view)
    view.layers.append(panel := Panel(view))
    for _ in range(4):
        panel.press("pagedown")
    assert "› └ Reader instance 32" in shown(view)


def test_a_download_has_a_bar(view):
    view.apply(e.Preparing("main", "Downloading the model", 1, 4))
    assert "━" * 6 + "─" * 18 + "  25% Downloading the model" in shown(view)
    view.apply(e.Waiting("main", "the model", "model"))
    assert "Downloading" not in shown(view)


def test_neither_warnings_nor_a_long_key_crowd_out_what_is_approved(view):
    keys = {"y": "yes", "n": "no", "a": "yes to " + "another-tool *, " * 200}
    warnings = tuple(f"Warning {number}: " + "words " * 20 for number in range(12))
    question = e.Question(1, "command", "main agent", "", "run_command rm -r x", "rm -r x", "bash", keys, (), warnings)
    view.apply(e.Asked("main", question))
    assert all(text in shown(view) for text in ("── main agent", "Warning 0", " more · ↑↓", " y  yes", " a  yes to"))
    for _ in range(2):
        view.dialogs.card.scroll("pagedown")
    assert "Warning 11" in shown(view) and "rm -r x" in shown(view)


def test_a_message_that_is_sent_beside_a_question_stays_in_sight(view):
    ask(view, 1)
    view.prompt.set("use the other file " * 9)
    view.submit()
    assert "› use the other file" in shown(view) and "not read yet" in shown(view)


def test_the_end_of_a_long_turn_rings_the_bell(view, clock):
    view.set_job("")
    assert not view.bell
    view.set_job("Working")
    clock[0] += 11
    view.set_job("")
    assert view.bell


def test_a_long_command_is_shown_whole_and_a_line_break_is_told_from_a_wrap(view):
    first = "echo " + " ".join(f"folder{number}" for number in range(30))
    command = f"{first}\nrm -r build"
    title = "run_command " + one_line(command, 188)
    view.apply(e.Asked("main", e.Question(1, "command", "main agent", "", title, command, "bash", {"y": "yes"})))
    body = shown(view).partition("  run_command\n")[2].partition("\n\n")[0]
    assert body.replace("\n  ↳ ", "") == f"    {first}\n    rm -r build"
    assert body.replace("↳", "").split() == command.split()


def test_a_commit_shows_its_message_once(view):
    detail = "    Fix the job\n\nOn branch main\n"
    question = e.Question(1, "git", "main agent", "", "git_commit Fix the job", detail, "diff", {"y": "yes"})
    view.apply(e.Asked("main", question))
    assert "git_commit" in shown(view) and shown(view).count("Fix the job") == 1


def test_a_reviewer_is_printed_below_its_coder_though_it_finishes_first(view):
    for run, handle, base in ("coder", 1, None), ("reviewer", 2, 1):
        view.apply(e.CallStarted("main", run, "run_instance", run))
        view.apply(e.RunStarted(run, "instance", run, f"{run} {handle}", "main", handle))
        view.apply(e.TaskStarted(run, "work", run, base))
    for run in "reviewer", "coder":
        view.apply(e.Reported(run, "done", "", "", "", 0, 0, 0, 1.0))
    printed = "".join(text for lines in view.transcript.unprinted for line in lines for _, text in line)
    assert printed.index("coder 1 · done") < printed.index("reviewer 2 · done")
