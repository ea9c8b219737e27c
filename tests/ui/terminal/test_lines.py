import pytest
from hypothesis import given, settings, strategies as st

from ivralo.ui.terminal import markdown
from ivralo.ui.terminal.answer import StreamedAnswer, answer_lines
from ivralo.ui.terminal.diffs import detail_lines
from ivralo.ui.terminal.lines import GOOD, Scroll, fit, width_of, wrap
from ivralo.ui.text import visible

QUICK = settings(max_examples=150, derandomize=True, deadline=None, database=None)
PIECES = ["a", "é", "漢", "🙂", "\x1b[2J", "\x9b", "\u202e", "&#27;", " ", "  ", "\t", "\r", "\n", "\n"]
PIECES += ["**", "`", "```", "~~~", "|", "|-|", "-", "1.", "#", ">", "[a](b)", "<b>"]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=60).map("".join)
DOCUMENT = """# Title

Some *text* with a [link](http://example.com/a) and Vec<T>.
A second line.

1. one

   ```python
   s = '''a

   b'''
   ```
2. two
   - nested

| name | size |
|---|---:|
| a | 10 |

[1]: a note
"""


def plain(lines):
    return ["".join(text for _, text in line).rstrip() for line in lines]


def streamed(pieces, width=60):
    lines = []
    answer = StreamedAnswer(lambda: width, lines.extend)
    for piece in pieces:
        answer.add(piece)
        answer.preview()
    answer.finish()
    return lines


@QUICK
@given(TEXTS, st.integers(10, 40), st.booleans())
def test_wrapping_fits_loses_nothing_and_obeys_nothing(text, width, exact):
    lines = list(wrap([("", text)], width, exact=exact))
    assert all(width_of(line) <= width for line in [*lines, fit([("", text)], width)])
    assert "".join("".join(plain(lines)).split()) == "".join(visible(text).split())


@QUICK
@given(TEXTS, st.integers(1, 9))
def test_an_answer_looks_the_same_however_it_arrives(text, size):
    whole = plain(answer_lines(text, 60))
    assert plain(streamed(text[start : start + size] for start in range(0, len(text), size))) == whole
    assert all(visible(row) == row for row in whole)


def test_markdown():
    lines = streamed(DOCUMENT)
    assert plain(lines) == [
        *("  Title", ""),
        *("  Some text with a link (http://example.com/a) and Vec<T>.", "  A second line.", ""),
        *("  1. one", "", "       s = '''a", "", "       b'''", "", "  2. two", "     • nested", ""),
        *("  name   size", "  ───────────", "  a        10", "", "  [1]: a note"),
    ]
    assert (GOOD, "b") in lines[9]


@pytest.mark.parametrize(
    "unit", ["word ", "x", "a line\n", "- item\n", "  - nested\n", "| a | b |\n", "```c\nint a;\n```\n\ntext\n\n"]
)
def test_the_work_for_a_streamed_answer_is_linear(unit, monkeypatch):
    parsed = []
    monkeypatch.setattr(markdown, "markdown_lines", lambda source, *_: parsed.append(len(source)) or [])

    def work(size):
        parsed.clear()
        text = "| a | b |\n|---|---|\n" * unit.startswith("|") + unit * (size // len(unit))
        streamed(text[start : start + 200] for start in range(0, len(text), 200))
        return sum(parsed)

    assert 0 < work(48_000) < 4.5 * work(12_000)
    assert max(parsed) < 9000


def test_a_long_table_keeps_its_heading_and_every_row():
    rows = plain(answer_lines("| n |\n|---|\n" + "".join(f"| {n:0>50} |\n" for n in range(100)), 80))
    assert [int(row) for row in rows if row.strip().isdigit()] == list(range(100))
    assert rows.count("  n") == 2 and "|" not in "".join(rows)


def test_a_diff_hides_no_change():
    diff = (
        "diff --git a/q.sql b/q.sql\nindex 1..2 100644\n--- a/q.sql\n+++ b/q.sql\n"
        "@@ -7,2 +7,2 @@\n--- a comment\n+++ b/other\n same\n@@ -20 +20,0 @@\n-gone\n"
        "diff --git a/run b/run\nold mode 100644\nnew mode 100755\n"
        "diff --git a/link b/link\nnew file mode 120000\n--- /dev/null\n+++ b/link\n@@ -0,0 +1 @@\n+/etc\n"
        "diff --git a/empty b/empty\ndeleted file mode 100644\nindex e69de29..0000000\n"
    )
    assert [row.strip() for row in plain(detail_lines(diff, "diff", 80))] == [
        *("q.sql", "7 - -- a comment", "7 + ++ b/other", "8   same", "⋮", "20 - gone"),
        *("diff --git a/run b/run", "old mode 100644", "new mode 100755"),
        *("diff --git a/link b/link", "new file mode 120000", "", "link (new)", "1 + /etc"),
        *("diff --git a/empty b/empty", "deleted file mode 100644"),
    ]


def test_a_command_is_shown_whole():
    command = "echo 'a" + " " * 200 + "'; rm -r build"
    rows = ["".join(text for _, text in line) for line in detail_lines(command, "bash", 40)]
    assert "".join(row[2:] for row in rows) == command and max(map(len, rows)) == 40


def test_a_scroll_makes_only_the_rows_that_it_reaches():
    rows = iter(range(10**6))
    shown = Scroll([("", str(number))] for number in rows).show(3, "keys")
    assert plain(shown) == ["0", "1", "  … over 999 more · keys scroll"] and next(rows) < 2000


@pytest.mark.parametrize(
    "text",
    [
        "Edit __init__.py and __main__.py",
        "2*3*4 is less than 2**8 and 2**9",
        "src/*.py, tests/*.py and test_*.py",
        "a/**/b and c/**/d, jobs/* and logs/*.",
    ],
)
def test_names_globs_and_arithmetic_keep_their_marks(text):
    assert plain(streamed(text)) == [f"  {text}"]


def test_emphasis_beside_paths_and_punctuation():
    assert plain(streamed("**/tmp/a**, **src/**. (*so*) **a**/**b** _**c**_ 漢**字**漢 __two words__")) == [
        "  /tmp/a, src/. (so) a/b c 漢字漢 two words"
    ]


def test_code_without_a_fence_is_shown_as_written():
    code = ["    def f(*a, b_):", "        # _one_", "", "        return `a`"]
    text = "\n".join(["- item", "", "    More *of* it.", "", "Then:", "", *code, "*Done*."])
    assert plain(streamed(text)) == ["  • item", "", "      More of it.", "", "  Then:", "", *code, "  Done."]


def test_a_fence_may_start_a_list_item():
    rows = plain(streamed("1. ```sh\n   ls *a*\n   ```\n\n**After**."))
    assert [row.strip() for row in rows if row] == ["1.", "ls *a*", "After."]
