"""What the tools do for a model that gets their full forms."""

import json
import os
import sys

import pytest

from ivralo.actors import events as e
from tests.support.coding import files_of, write
from tests.support.commands import as_coder, command
from tests.support.repository import commit, git, write_files
from tests.support.scripted import call, scripted_session


async def results(workspace, *steps, undo=False, **options):
    async with scripted_session(
        workspace, {"Go": [*steps, "Done."]}, allow=["edit_file", "run_command"], **options
    ) as session:
        await session.turn("Go")
        if undo:
            await session.undo()
    return [one.text for one in session.all(e.CallEnded)]


def read(path):
    return call("read_file", path=str(path))


def search(pattern, **more):
    return call("search_files", pattern=pattern, **more)


def edit(path, old, new, **more):
    return call("edit_file", path=path, old=old, new=new, **more)


async def test_a_search_takes_a_glob_and_context(workspace):
    write_files(workspace, {"a.py": "1\n2\nhit\n4\n5\n6\nhit\n", "a.txt": "hit\n"})
    assert await results(workspace, search("hit", glob="*.py", context=1)) == [
        "a.py-2- 2\na.py:3: hit\na.py-4- 4\n--\na.py-6- 6\na.py:7: hit"
    ]


@pytest.mark.parametrize("files", [{".gitignore": "deps/\n"}, {"deps/.gitignore": "*\n"}])
async def test_an_ignored_folder_is_searched_when_it_is_the_path(workspace, files):
    write_files(workspace, files | {"deps/x/node_modules/a.js": "needle\n", "deps/.env": "needle\n"})
    whole, inside = await results(workspace, search("needle"), search("needle", path="deps"))
    assert whole.startswith("No matches") and inside.startswith("deps/x/node_modules/a.js:1: needle\n[Not searched")


async def test_replacing_moving_and_deleting_can_be_undone(workspace):
    commit(workspace, {"a.txt": "x x\r\nx\n", "logo.bin": b"\0\1"})
    (workspace / "link").symlink_to("README.md")
    steps = [
        edit("a.txt", "x", "yy", replace_all=True),
        call("move_file", path="jobs", to="src/tasks"),
        call("delete_file", path="logo.bin"),
        call("delete_file", path="link"),
    ]
    before = files_of(workspace)
    await results(workspace, *steps, undo=True)
    assert files_of(workspace) == before
    await results(workspace, *steps)
    assert set(files_of(workspace)) == {"README.md", "a.txt", "src/tasks/nightly.py"}
    assert (workspace / "a.txt").read_bytes() == b"yy yy\r\nyy\n"


@pytest.mark.parametrize(
    ("path", "to"),
    [(".env", "x"), (".git", "x"), ("README.md", "../x"), ("README.md", "jobs"), (".", "x"), ("jobs", "jobs/x")],
)
async def test_some_moves_are_refused(workspace, path, to):
    write_files(workspace, {".env": "KEY=1"})
    before = files_of(workspace.parent)
    (result,) = await results(workspace, call("move_file", path=path, to=to))
    assert result.startswith(("Refused", "Error")) and files_of(workspace.parent) == before


async def test_history_is_searched_and_blamed_by_line(workspace):
    commit(workspace, {"a.txt": "one\nneedle\nthree\n"}, "Add it")
    commit(workspace, {".env": "needle"}, "Oops")
    git(workspace, "rm", "-q", ".env")
    commit(workspace, {}, "Later")
    found, blamed = await results(
        workspace,
        call("git_inspect", view="log", search="needle"),
        call("git_inspect", view="blame", path="a.txt", lines="2-2"),
    )
    assert "Add it" in found and "+needle" in found and "Oops" not in found and "Later" not in found
    assert blamed.endswith("2) needle") and "\n" not in blamed


async def test_output_is_plain_and_what_was_cut_can_be_read(workspace):
    drawn = r"printf '\033[31mred\033[0m\n 1%%\r 50%%\r100%% done\na 1\nb 1\n\033[2Aa 2\nb 2\nmac\rlines\r\n'"
    steps = (
        command(drawn),
        command("seq 200000"),
        call("command_output", id=1),
        call("command_output", id=1, offset=588_888),
    )
    plain, long, after, middle = await results(workspace, *steps)
    assert plain == "red\n100% done\na 2\nb 2\nmac\nlines\n[Exit code 0.]"
    assert "\n".join(map(str, range(1, 5000))) in long.partition("\n[")[0] + after and middle.startswith("100000\n")


async def test_a_notebook_is_read_and_edited_as_cells(workspace):
    plot = {"output_type": "display_data", "data": {"image/png": "QUJD" * 50_000, "text/plain": ["<Figure>"]}}
    notebook = {"cells": [{"cell_type": "code", "source": ['a = "x"\n', "plot(a)"], "outputs": [plot]}]}
    write_files(workspace, {"n.ipynb": (text := json.dumps(notebook, indent=1) + "\n")})
    shown, _ = await results(workspace, read("n.ipynb"), edit("n.ipynb", 'a = "x"\nplot', 'a = "y"\nplot'))
    assert '\ta = "x"\n' in shown and "<Figure>" in shown and len(shown) < 300
    assert (workspace / "n.ipynb").read_text() == text.replace('\\"x', '\\"y')


@pytest.mark.parametrize(
    ("name", "typed"),
    [("cafe\u0301.txt", "caf\xe9.txt"), ("9\u202fAM/it\u2019s", "9 AM/it's"), (os.fsdecode(b"caf\xe9"), "caf\\udce9")],
)
async def test_a_name_that_looks_the_same_works(workspace, name, typed):
    write_files(workspace, {name: "old\n"})
    shown, listed, _ = await results(
        workspace, read(typed), call("list_files", glob=f"{typed}*"), edit(typed, "old", "new")
    )
    assert shown == "1\told" and "No files" not in listed and (workspace / name).read_text() == "new\n"


@pytest.mark.parametrize("glob", ["app/[id]/*.tsx", r"app/\[id\]/**", "**/[id]/page.tsx"])
async def test_brackets_in_a_glob_may_be_part_of_a_name(workspace, glob):
    write_files(workspace, {"app/[id]/page.tsx": ""})
    assert await results(workspace, call("list_files", glob=glob)) == ["app/[id]/page.tsx"]


@pytest.mark.parametrize(
    ("text", "typed"),
    [
        ("It\u2019s \u201cold\u201d", 'It\'s "old"'),
        ("a\xa0old", "a old"),
        ("e\u0301 old", "\xe9 old"),
        ("a\rb old", "ab old"),
    ],
)
async def test_text_that_looks_the_same_is_edited_and_keeps_its_characters(workspace, text, typed):
    write_files(workspace, {"a.txt": f"({text})\n"})
    found, _ = await results(workspace, search(typed), edit("a.txt", typed, typed.replace("old", "new")))
    assert "a.txt:1:" in found and (workspace / "a.txt").read_bytes() == f"({text.replace('old', 'new')})\n".encode()


async def test_what_a_read_does_not_show_is_said(workspace):
    write_files(workspace, {"old.pas": b"Relat\xf3rio\n", "dos.sh": "a\r\nb\rc\r\n"})
    legacy, found, dos = await results(workspace, read("old.pas"), search("Relatório"), read("dos.sh"))
    assert "Not UTF-8" in legacy and "Not UTF-8" in found and "b␍c" in dos


async def test_installed_code_is_read_and_its_secrets_are_not(workspace, home):
    crate = home.parent / ".cargo/registry/src/a"
    write_files(crate, {"lib.rs": "fn a() {}", ".npmrc": "_authToken=npm_" + "a1" * 18})
    write_files(home.parent, {"diary.txt": "private"})
    steps = read(crate / "lib.rs"), read(json.__file__), read(crate / ".npmrc"), read(home.parent / "diary.txt")
    texts = await results(workspace, *steps, search("authToken", path=str(crate)))
    assert [text.startswith("Refused") for text in texts[:4]] == [False, False, True, True] and "npm_" not in texts[4]


async def test_an_added_folder_is_read_and_edited_but_not_its_secrets_or_git(workspace, tmp_path):
    write_files(other := tmp_path / "other", {"a.txt": "a", ".env": "KEY=1", ".git/x": ""})
    steps = edit(f"{other}/a.txt", "a", "b"), read(other / "a.txt"), read(other / ".env"), write(f"{other}/.git/y", "")
    _, shown, secret, in_git = await results(workspace, *steps, add_dirs=[other], undo=True)
    assert shown == "1\tb" and secret.startswith("Refused") and in_git.startswith("Refused")
    assert (other / "a.txt").read_text() == "a"


@pytest.mark.skipif(sys.platform != "linux", reason="it needs bubblewrap")
async def test_a_coder_reads_dependencies_and_added_folders_and_writes_neither(workspace, tmp_path):
    commit(workspace, {".gitignore": "node_modules/\n"})
    write_files(workspace, {"node_modules/a/index.js": "needle"})
    write_files(other := tmp_path / "other", {"a.txt": "a"})
    steps = (
        search("needle", path="node_modules"),
        read(other / "a.txt"),
        command(f"cat {other}/a.txt"),
        write(f"{other}/b", ""),
    )
    calls, _ = await as_coder(workspace, *steps, add_dirs=[other])
    assert [one.status for one in calls] == ["ok", "ok", "ok", "refused"] and "index.js:1: needle" in calls[0].text


async def test_lookalikes_can_be_corrected_and_are_counted(workspace):
    write_files(workspace, {"a": "a\rb\n", "it\u2019s": "it's it\u2019s\n"})
    steps = edit("a", "a\u240db", "ab"), call("move_file", path="it\u2019s", to="it's")
    *_, told = await results(workspace, *steps, edit("it's", "it's", "x", replace_all=True))
    assert (workspace / "a").read_bytes() == b"ab\n" and "it's" in os.listdir(workspace) and "1 place" in told


async def test_cells_are_not_written_over_a_notebook(workspace):
    write_files(workspace, {"a.ipynb": (text := json.dumps({"cells": [{"cell_type": "code", "source": "x"}]}))})
    await results(workspace, read("a.ipynb"), write("a.ipynb", "# %% cell 1 [code]\ny\n"))
    assert (workspace / "a.ipynb").read_text() == text


async def test_rows_that_end_in_a_cr_are_no_progress_bar(workspace):
    (told,) = await results(workspace, command(r"printf 'a,1\ra,25%%\ra,300\r'"))
    assert told.startswith("a,1\na,25%\na,300\n")


async def test_a_glob_may_be_a_list_and_leave_files_out(workspace):
    write_files(workspace, dict.fromkeys(["a.ts", "a.tsx", "a.txt"], "hit\n"))
    found = await results(workspace, search("hit", glob="*.ts,*.tsx"), search("hit", glob="!*.{ts,tsx}"))
    assert found == ["a.ts:1: hit\na.tsx:1: hit", "a.txt:1: hit"]


@pytest.mark.parametrize(("line", "runs"), [("cd sub && sh ./check.sh", False), ("sh ./check.sh>/dev/null", True)])
async def test_a_pattern_for_a_script_does_not_follow_cd(workspace, line, runs):
    commit(workspace, {"check.sh": "", "sub/check.sh": ""})
    async with scripted_session(workspace, {"Go": [command(line), "."]}, allow=["run_command(sh ./check.sh)"]) as one:
        assert (not (await one.turn("Go")).summary.refused) == runs


@pytest.mark.parametrize(
    "pattern",
    ["needle$", "^needle", r"caf\w ", "caf. ", "CAFÉ|zz", "café", r"é?needle", "ne{2}dle", "e{,3}dle", "x(", r"[^a]\("],
)
@pytest.mark.parametrize("state", ["committed", "untracked", "assumed"])
async def test_what_git_rules_out_changes_no_result(workspace, monkeypatch, pattern, state):
    files = {"a": "needle\r\n", "b": "\ufeffneedle x(\n", "c": "un café é(\n", "d": "needle", "e": "other", "f": b"\0"}
    commit(
        workspace, dict.fromkeys(files, "old") if state == "assumed" else files if state == "committed" else {"z": ""}
    )
    if state == "assumed":
        git(workspace, "update-index", "--assume-unchanged", *files)
    write_files(workspace, files | {f"many/{n}": "other" for n in range(210 * (state == "untracked"))})
    narrowed = await results(workspace, search(pattern), search(pattern, path="jobs"))
    monkeypatch.setattr("ivralo.runtime.files.patterns.LinePattern.for_git", ())
    assert narrowed == await results(workspace, search(pattern), search(pattern, path="jobs"))
