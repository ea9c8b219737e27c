"""A search, log or listing that was cut short never says that there is nothing."""

import gzip
from types import SimpleNamespace

import pytest

from ivralo.runtime.files import searching
from ivralo.runtime.files.patterns import LinePattern
from ivralo.runtime.files.text import in_thread
from ivralo.runtime.ops import logs
from tests.support.calling import one
from tests.support.github import issue
from tests.support.outside import as_specialist
from tests.support.repository import write_files
from tests.support.scripted import call


@pytest.fixture
def slow_lines(monkeypatch):
    """Each line takes a second to match, on a clock of the test's own."""
    tried, column = [], LinePattern.column
    monkeypatch.setattr(LinePattern, "may_match", lambda self, block: True)
    monkeypatch.setattr(LinePattern, "column", lambda self, line: tried.append(line) or column(self, line))
    for module in (logs, searching):
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: len(tried)))
    return tried


def claims_nothing(ended):
    return ended.status == "ok" and ended.summary == "did not finish" and not ended.text.startswith("No ")


@pytest.mark.parametrize(("tool", "place"), [("search_files", "path"), ("read_log", "source")])
async def test_running_out_of_time(workspace, slow_lines, tool, place):
    write_files(workspace, {"app.log": "hay\n" * 100 + "needle\n"})
    ended = await one(workspace, tool, pattern="need.e here|needle", **{place: "app.log"})
    assert claims_nothing(ended) and "Stopped after 30 s" in ended.text
    assert len(slow_lines) == 31


async def test_what_was_found_in_time_is_not_summed_up_as_all(workspace, slow_lines):
    write_files(workspace, {"app.log": "needle\n" + "hay\n" * 100})
    assert (await one(workspace, "search_files", pattern="needle")).summary == "at least 1 line in 1 file"
    assert (await one(workspace, "read_log", source="app.log", pattern="needle")).summary == "1 line in part of the log"


async def test_a_folder_with_too_many_files(workspace, monkeypatch):
    monkeypatch.setattr("ivralo.runtime.git.listing._NAME_BYTES", 15)
    assert claims_nothing(await one(workspace, "search_files", pattern="rows"))
    listed = await one(workspace, "list_files", glob="*.py")
    assert listed.summary.startswith("over ") and "No files" not in listed.text


async def test_a_match_that_does_not_fit(workspace):
    found = await in_thread(searching.search, "Jobs", workspace, {"README.md": True}, "", 0)
    assert (found.lines, found.complete) == (0, False) and "No matches" not in found.text


async def test_a_log_that_breaks_off(workspace):
    write_files(workspace, {"app.log": "hay\n", "app.log.1.gz": gzip.compress(b"needle\n")[:12]})
    assert claims_nothing(await one(workspace, "read_log", source="app.log", pattern="needle"))


async def test_a_program_that_fails_midway(workspace, home):
    (home / "config.toml").write_text('[logs]\napp = { command = "echo hay; exit 3" }')
    assert claims_nothing(await one(workspace, "read_log", source="app", pattern="needle"))


async def test_what_a_program_printed_is_read_however_long_it_ran(tmp_path, slow_lines):
    reader = logs.LogReader("needle", float("-inf"), float("inf"), 5000)
    slow_lines += ["waiting"] * 31
    (tmp_path / "output").write_text("needle\n")
    with (tmp_path / "output").open("rb") as output:
        assert "needle" in (await in_thread(reader.read_output, output, "app", [])).text


async def test_a_search_that_github_gave_up(workspace, github):
    pages = [[], [issue(1, "Crash")]]
    github.upsets = [{"total_count": len(items), "incomplete_results": True, "items": items} for items in pages]
    (none, some), *_ = await as_specialist(workspace, "github-clerk", *[call("github_search", query="crash")] * 2)
    assert claims_nothing(none) and some.summary == "at least 1 result" and "in all" not in some.text


async def test_a_search_that_left_out_some_drives(workspace, google):
    google.upsets = [None, *({"incompleteSearch": True, "files": files} for files in ([], [{"id": "f1"}]))]
    (none, some), *_ = await as_specialist(workspace, "secretary", *[call("drive_search", query="plan")] * 2)
    assert claims_nothing(none) and some.summary == "at least 1 file" and "may be missing" in some.text
