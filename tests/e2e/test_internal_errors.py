"""An internal error leaves a traceback with no key in it, and its message names that file."""

import json
import re
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from ivralo.actors import events as e
from ivralo.actors.jobs import jobs, runner
from ivralo.actors.record.wire import dump
from ivralo.actors.tools.files import ReadFile
from ivralo.runtime.errors import Problem
from ivralo.runtime.tracebacks import MOST_FILES, explain
from ivralo.ui import cli
from ivralo.ui.terminal.relay import Relay
from tests.support.jobs import archive  # noqa: F401
from tests.support.scripted import call, last_result, open_instance, scripted_session

pytestmark = pytest.mark.internal_error


def planted_bug(*_, **__):
    held_in_a_local = "-".join(["local", "value"])  # noqa: F841
    raise ZeroDivisionError("planted")


def logged(message):
    return Path(re.search(r"internal error \(see (\S+\.log)", message)[1]).read_text()


def assert_traced(message, home):
    assert str(home / "logs") in message
    assert "in planted_bug" in logged(message)
    assert "local-value" not in logged(message)


async def test_a_call_an_instance_and_a_turn_each_name_their_traceback(workspace, home, monkeypatch):
    monkeypatch.setattr(ReadFile, "read", planted_bug)
    script = {
        "Begin": [call("read_file", path="README.md"), open_instance("Look"), planted_bug],
        "Look": [planted_bug, last_result],
    }
    async with scripted_session(workspace, script) as session:
        ended = await session.turn("Begin")
    for message in (session.all(e.CallEnded)[0].text, session.report(1).text, ended.reason):
        assert_traced(message, home)
    assert [path.stat().st_mode & 0o777 for path in (home / "logs").iterdir()] == [0o600] * 3


def test_a_command_names_its_traceback(home, monkeypatch, capsys):
    monkeypatch.setattr(jobs, "list_jobs", planted_bug)
    monkeypatch.setattr(sys, "argv", ["ivralo", "job", "list"])
    monkeypatch.setattr(cli.gc, "set_threshold", lambda _: None)
    with pytest.raises(SystemExit, match="1"):
        cli.main()
    (line,) = capsys.readouterr().err.splitlines()
    assert_traced(line, home)


def test_a_job_names_its_traceback(workspace, home, archive, monkeypatch):  # noqa: F811
    monkeypatch.setattr(runner, "open_session", planted_bug)
    archive.store.add("jobs", "abc123", dump(jobs.Job("abc123", jobs.Order("Go", str(workspace)), 0)))
    runner.run_job("abc123")
    assert_traced(jobs.find_job(archive, "abc123").reason, home)


@pytest.mark.parametrize(
    "text",
    [
        "the model's s3cr3t-model",
        repr(b"line s3cr3t\\\xc3\xa9\n"),
        "s3cr3t%5C%C3%A9",
        "the login s3cr3t-login",
        "the password s3cr3t/db alone",
        "https://me:s3cr3t@example.com/a",
        "https://example.com/?api_key=s3cr3t&page=2",
        "{'Authorization': 'Basic s3cr3t'}",
        "[(b'x-api-key', b's3cr3t')]",
        "Bearer s3cr3t",
        "ghp_s3cr3ts3cr3ts3cr3t",
        "x" * 170 + "s3cr3t-model",
    ],
)
def test_no_key_is_in_the_message_or_the_file(home, monkeypatch, text):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "s3cr3t-model")
    monkeypatch.setenv("MY_TOKEN", "s3cr3t\\é\n")
    monkeypatch.setenv("DATABASE_URL", "postgres://me:s3cr3t%2Fdb@db/app")
    (home / "logins").mkdir()
    (home / "logins" / "github.json").write_text(json.dumps({"token": "s3cr3t-login"}))
    error = ValueError(text)
    error.__cause__ = KeyError(text)
    error.add_note(text)
    message = explain(error)
    assert "***" in logged(message)
    assert "s3cr3t" not in message + logged(message)


def test_an_error_gets_one_file_even_behind_a_problem_and_old_files_go(home):
    error = ValueError("first")
    assert explain(ExceptionGroup("", [Problem("plain"), error])) == explain(error)
    assert len(list((home / "logs").iterdir())) == 1
    messages = [explain(ValueError(number)) for number in range(MOST_FILES + 3)]
    assert len(list((home / "logs").iterdir())) == MOST_FILES
    assert f"ValueError: {MOST_FILES + 2}" in logged(messages[-1])


def test_a_log_that_cannot_be_written_and_an_error_that_cannot_be_printed_do_not_raise(home):
    class Unprintable(Exception):
        __str__ = planted_bug

    (home / "logs").write_text("in the way")
    assert re.match(r"internal error \(Unprintable.*could not be written", explain(Unprintable()))


async def test_the_terminal_gets_the_whole_name_of_a_failed_calls_traceback(workspace, home, monkeypatch):
    monkeypatch.setattr(ReadFile, "read", planted_bug)
    shown = []
    async with scripted_session(workspace, {"Begin": [call("read_file", path="README.md"), "Done."]}) as session:
        with session.listen(Relay(session, lambda show: show(SimpleNamespace(apply=shown.append))).forward):
            await session.turn("Begin")
    (notice,) = [event for event in shown if isinstance(event, e.Notice)]
    assert_traced(notice.text, home)
