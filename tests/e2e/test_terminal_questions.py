"""The questions of coders and of specialists with an account, in a real terminal."""

from tests.support.github import TOKEN, FakeGitHub
from tests.support.repository import git
from tests.support.scripted import call, last_result, open_instance
from tests.support.server import serve
from tests.support.terminal import CTRL_T, DOWN, ENTER, IDLE, PAGE_DOWN, open_terminal


def write(name):
    return call("write_file", path=f"{name}.txt", content=f"{name}\n")


def test_a_coder_that_opens_a_coder_brings_one_patch_question(workspace):
    script = {
        "begin": [open_instance("lead it", "code-engineer"), "All in."],
        "lead it": [open_instance("help out", "code-engineer"), write("outer"), "Led."],
        "help out": [write("inner"), "Helped."],
    }
    with serve(script), open_terminal(workspace) as terminal:
        terminal.send("begin")
        chain = "Code Engineer instance 2, opened by Code Engineer instance 1, for the main"
        terminal.answer("y", chain, "Brief: help out", "write_file inner.txt")
        terminal.answer("w", "── Code Engineer instance 1, for the main agent", "write_file outer.txt")
        terminal.see("Brief: lead it", "Apply its patch to 2 files", "inner.txt  +1 -0", "outer.txt  +1 -0")
        assert " w " not in terminal.shown and git(workspace, "status", "--porcelain") == ""
        terminal.press("y")
        terminal.see("All in.", "Changed: inner.txt, outer.txt", IDLE)
    assert git(workspace, "status", "--porcelain") == "?? inner.txt\n?? outer.txt"


def test_parallel_coders_each_have_a_row_and_a_standing_yes_answers_all(workspace):
    names = ("left", "middle", "right")
    script = {
        "begin": [[call("delegate", member="code-engineer", task=f"do {name}") for name in names], "All in."],
        **{f"do {name}": [write(name), "Written."] for name in names},
    }
    with serve(script), open_terminal(workspace, size=(120, 40)) as terminal:
        terminal.send("begin")
        terminal.see("2 more waiting", *(f"delegate code-engineer: do {name}" for name in names))
        terminal.press(CTRL_T)
        terminal.see("4 agents, 4 working")
        assert sum("your answer" in row and "coder-" in row for row in terminal.rows) == 3
        terminal.press(CTRL_T)
        terminal.answer("a")
        terminal.see("All in.", IDLE)
        assert terminal.text.count("· done · 1 call") == 3
    assert git(workspace, "status", "--porcelain").split() == [word for one in names for word in ("??", f"{one}.txt")]


def test_a_lift_shows_the_whole_brief_and_a_send_its_whole_text(workspace):
    brief = "Answer the report. " + "Keep it polite and short. " * 9 + "Touch no other issue."
    body = "\n".join(f"Point {number}." for number in range(1, 31))
    comment = call("github_comment", repo="acme/jobs", number=7, body=body)
    script = {"begin": [open_instance(brief, "github-clerk"), "Over."], brief: [comment, comment, last_result]}
    with (
        FakeGitHub() as github,
        serve(script, github.settings) as server,
        open_terminal(workspace, "--allow", "github_comment", GITHUB_TOKEN=TOKEN) as terminal,
    ):
        terminal.send("begin")
        terminal.see("Lend ", "github-clerk", " y  yes   n  no\n")
        assert brief in " ".join(terminal.shown.split())
        terminal.press("y")
        terminal.see("GitHub Clerk instance 1, for the main agent", "Comment on: acme/jobs#7", " y  yes   n  no\n")
        assert "Point 30." not in terminal.shown and not github.posted
        terminal.press(DOWN, PAGE_DOWN * 3)
        terminal.answer("y", "Point 30.", "the end")
        terminal.answer("nonce is enough\r", "Comment on: acme/jobs#7")
        terminal.see("Over.", IDLE)
    assert github.posted == [("/repos/acme/jobs/issues/7/comments", {"body": body})]
    assert server.requests(brief)[-1].results[-1] == "Refused: the user said no: once is enough"


def test_allow_tools_answers_what_it_covers_and_no_more(workspace):
    script = {"begin": [*(call("run_command", command=f"echo {word}") for word in ("covered", "other")), "Asked."]}
    with serve(script, 'allow_tools = ["run_command(echo covered)"]'), open_terminal(workspace) as terminal:
        terminal.send("begin")
        terminal.answer("y", "echo covered → exit code 0", "echo other")
        terminal.see("Asked.", IDLE)


def test_the_question_at_max_steps_takes_y_and_n(workspace):
    script = {
        "begin": [lambda seen: call("read_file", path="README.md", limit=seen.step + 1)],
        "Stop here": ["Summed up."],
    }
    with serve(script, "[limits]\nmax_steps = 2") as server, open_terminal(workspace) as terminal:
        terminal.send("begin")
        terminal.answer("y", "Go on for up to 2 more? This turn has made 2 model requests", " y  yes   n  no\n")
        terminal.answer("n", "has made 4 model requests")
        terminal.press(ENTER)
        terminal.see("Summed up.", "limits.max_steps = 2, and the user said no", IDLE)
    assert len(server.requests("begin")) == 4
