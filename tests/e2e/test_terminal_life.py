"""How the terminal starts, changes size and ends."""

import codecs
import os
import re
import shutil
import signal
import subprocess
import tomllib

import psutil
import pytest

from tests.support.loopback import Site
from tests.support.scripted import call, open_instance
from tests.support.server import IVRALO, run_ivralo, serve
from tests.support.terminal import CTRL_C, CTRL_D, DOWN, ENTER, ESC, IDLE, Terminal, open_terminal

SLEEP = {"begin": [call("run_command", command="echo $((6 * 7)); sleep 600")]}


def start_sleeping(terminal):
    terminal.send("begin")
    terminal.see("│ 42")
    return psutil.Process(terminal.process.pid).children(recursive=True)


def ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("keys", [CTRL_D, CTRL_C * 2, "/exit\r"])
def test_leaving_restores_the_terminal(workspace, keys):
    with serve({}), open_terminal(workspace) as terminal:
        terminal.press(keys)
        assert terminal.wait_for_exit() == 0
        terminal.check_restored()
        assert "───" not in terminal.text


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT])
def test_a_signal_ends_the_work_and_restores_the_terminal(workspace, number):
    with serve(SLEEP), open_terminal(workspace, "--allow", "run_command") as terminal:
        children = start_sleeping(terminal)
        terminal.process.send_signal(number)
        assert terminal.wait_for_exit() == 128 + number
        terminal.check_restored()
        assert children and all(map(ended, children))


def test_a_signal_during_the_launch_restores_the_terminal(workspace):
    with serve({}), open_terminal(workspace, ready=IDLE) as terminal:
        terminal.process.terminate()
        assert terminal.wait_for_exit() == 128 + signal.SIGTERM
        terminal.check_restored()


def test_ctrl_c_during_the_first_imports_is_quiet(workspace, tmp_path):
    (tmp_path / "click.py").write_text("raise KeyboardInterrupt")
    done = run_ivralo(cwd=workspace, env={**os.environ, "PYTHONPATH": str(tmp_path)})
    assert (done.returncode, done.stderr) == (130, "")


def test_an_error_at_the_launch_restores_the_terminal(workspace):
    with serve({}), open_terminal(workspace, "--resume", "nothing", ready="ivralo: ") as terminal:
        assert terminal.wait_for_exit() == 2
        terminal.check_restored()


@pytest.mark.parametrize("shell", ['exec "$0" "$@"', 'trap "" HUP; exec "$0" "$@"'])
def test_a_closed_terminal_ends_everything_and_the_session_can_go_on(workspace, shell):
    script = {"begin": [[open_instance("dig", wait=False), *SLEEP["begin"]]]}
    with serve(script) as server:
        script["dig"] = [server.hang]
        with open_terminal(workspace, "-c", shell, IVRALO, "--allow", "run_command", program="/bin/sh") as terminal:
            children = start_sleeping(terminal)
            terminal.hang_up()
            assert terminal.process.wait(40) in (0, 128 + signal.SIGHUP)
            assert children and all(map(ended, children))
        with open_terminal(workspace, "--continue") as terminal:
            terminal.see("› begin", "stopped by the user")


def test_resize_keeps_the_transcript_and_the_draft(workspace):
    with serve({"hello": ["An early answer."], "long": ["word " * 30]}), open_terminal(workspace) as terminal:
        terminal.turn("hello", "An early answer.")
        terminal.press("long draft")
        for columns, lines in ((140, 40), (20, 8), (50, 30)):
            terminal.resize(columns, lines)
            terminal.until(lambda columns=columns: terminal.rows.count("─" * (columns - 1)) == 2)
        assert terminal.typed == "long draft" and terminal.text.count("› long draft") == 1
        assert "An early answer." in terminal.text
        terminal.turn("", "word word")
        assert terminal.text.count("word") == 30 and max(map(len, terminal.rows)) < 50


@pytest.mark.skipif(not shutil.which("tmux"), reason="tmux is the terminal at hand that wraps its rows anew")
@pytest.mark.parametrize("busy", [False, True], ids=["at rest", "with lines to print"])
def test_narrowing_a_terminal_that_rewraps_leaves_no_stale_row(workspace, tmp_path_factory, busy):
    options = ["-u", "-f", "/dev/null", "-S", str(tmp_path_factory.mktemp("t") / "s")]

    def tmux(*arguments):
        return subprocess.run(["tmux", *options, *arguments], capture_output=True, text=True).stdout.rstrip()

    def rows():
        return tmux("capture-pane", "-p", "-S", "-").split("\n")

    def columns():
        descriptor = os.open(tmux("display", "-p", "#{pane_tty}"), os.O_RDONLY | os.O_NOCTTY)
        try:
            return os.get_terminal_size(descriptor).columns
        finally:
            os.close(descriptor)

    # tmux wakes its own child when that is stopped, hence the shell between them.
    command = ["new", "/bin/sh", "-c", '"$0"; true', IVRALO]
    with serve({"hello": ["An early answer."]}):
        try:
            with open_terminal(workspace, *options, *command, program=shutil.which("tmux")) as terminal:
                terminal.turn("hello", "An early answer.")
                terminal.see("  110 tokens ·", "110 in window")
                (ivralo,) = psutil.Process(int(tmux("display", "-p", "#{pane_pid}"))).children()
                # While it is stopped the keys and the new size both arrive, so it meets them together.
                ivralo.suspend()
                try:
                    terminal.until(lambda: ivralo.status() == psutil.STATUS_STOPPED)
                    if busy:
                        tmux("send-keys", "/instances", "Enter")
                    terminal.resize(30, 24)
                    terminal.until(lambda: columns() == 30)
                finally:
                    ivralo.resume()
                wanted = {"  An early answer.", *(["› /instances", "  No instance is open."] if busy else [])}
                terminal.until(lambda: (now := rows()).count("─" * 29) == 2 and wanted <= set(now))
                now = rows()
                assert sum("─" in row for row in now) == 2, "\n".join(now)
                assert any(row.startswith("  110 tokens ·") for row in now), "\n".join(now)
                terminal.raw.clear()  # tmux itself clears the screen.
        finally:
            tmux("kill-server")


def test_ctrl_z_hands_the_terminal_to_the_shell_and_fg_takes_it_back(workspace):
    shell = {"program": shutil.which("bash"), "ready": "shell>", "PS1": "shell> "}
    with serve({"hello": ["Hello."]}), open_terminal(workspace, "--norc", **shell) as terminal:
        terminal.send(IVRALO)
        terminal.see("tokens")
        terminal.press("hel", "\x1a")
        terminal.until(lambda: "Stopped" in terminal.shown and terminal.typed == "shell>")
        assert "───" not in terminal.shown
        terminal.send("fg")
        terminal.see("› hel")
        terminal.turn("lo", "Hello.")
        terminal.press(CTRL_D)
        terminal.until(lambda: terminal.typed == "shell>")


def test_no_color(workspace):
    script = {"hello": [call("read_file", path="README.md"), "`code`\n\n```python\nimport os\n```"]}
    with serve(script), open_terminal(workspace, NO_COLOR="1") as terminal:
        terminal.turn("hello", "import os")
        codes = {code for found in re.findall(rb"\x1b\[([\d;]*)m", terminal.raw) for code in found.split(b";")}
        assert codes and all(int(code or 0) < 30 for code in codes)


def test_pipes(workspace):
    unset = run_ivralo(cwd=workspace)
    assert unset.returncode == 2 and "--model local" in unset.stderr
    with serve({"hello": ["Hello."]}):
        piped = run_ivralo(cwd=workspace, input="hello")
        assert (piped.returncode, piped.stdout) == (0, "Hello.\n")
        terminal = Terminal(["/bin/sh", "-c", '"$0" | cat', IVRALO], workspace, (200, 24), {})
        try:
            terminal.see("needs a terminal", 'ivralo ask "PROMPT"')
        finally:
            terminal.close()
        assert b"\x1b" not in terminal.raw


def test_the_first_run_offers_what_it_finds_and_saves_the_choice(workspace, home):
    old = codecs.BOM_UTF8 + b"# Mine.\r\n[limits]\r\nmax_depth = 2\r\n"
    (home / "config.toml").write_bytes(old)
    with Site({"/api/tags": {"models": [{"name": "qwen3:4b"}]}}) as site:
        found = {"OLLAMA_HOST": site.url, "ANTHROPIC_API_KEY": "test-key", "ANTHROPIC_BASE_URL": site.url}
        with open_terminal(workspace, ready="Choose a model", **found) as terminal:
            terminal.see("1 anthropic:", "ANTHROPIC_API_KEY", "2 ollama:qwen3:4b", "3 local", "downloads 2.5 GB")
            assert "openai" not in terminal.shown
            terminal.press("4", ENTER)
            terminal.send("nonsense")
            terminal.see("unknown provider")
            assert (home / "config.toml").read_bytes() == old
            terminal.press("1", DOWN, ENTER)
            terminal.see("Saved ollama:qwen3:4b", "ollama:qwen3:4b · 0 in window")
    saved = (home / "config.toml").read_bytes()
    assert saved == old[:3] + b'model = "ollama:qwen3:4b"\r\n' + old[3:]
    assert tomllib.loads(saved.decode("utf-8-sig"))["limits"] == {"max_depth": 2}
    assert sorted(site.targets) == ["/api/tags", "/v1/models"] and not (home / "models").exists()


def test_leaving_the_first_choice_saves_nothing(workspace, home):
    with open_terminal(workspace, ready="Choose a model") as terminal:
        terminal.press(ESC)
        terminal.see(IDLE)
        terminal.send("hello")
        terminal.see("Choose a model")
        terminal.press(CTRL_C)
        assert terminal.wait_for_exit() == 0
        terminal.check_restored()
    assert not (home / "config.toml").exists()


def test_a_message_typed_at_the_first_choice_chooses_nothing(workspace, home):
    with open_terminal(workspace, ready="Choose a model") as terminal:
        terminal.send("fix the tests")
        terminal.see("unknown provider", "fix the tests", "Choose a model")
    assert not (home / "config.toml").exists()


def test_model_shows_and_switches_and_the_switch_outlasts_new(workspace):
    with serve({"hello": ["Hello."]}, "context_window = 11000"), open_terminal(workspace) as terminal:
        terminal.send("/model")
        terminal.see("The model is chat:scripted")
        terminal.press(ESC)
        terminal.see(IDLE)
        terminal.send("/model anthropic:claude")
        terminal.see("no API key: set ANTHROPIC_API_KEY", "chat:scripted · 0 in window")
        terminal.send("/model chat:other")
        terminal.send("/new")
        terminal.turn("hello", "Hello.")
        terminal.see("new session", "chat:other · cost unknown · 1% of window · 110 tokens")
