"""A file belongs to the check or to the source by who names it, wherever it lies."""

import pytest

from tests.support.proving import BUGGY, FAILING, FIXED, LAST, PYTEST, prove, with_own_python

SCRIPT = "from rows import last\nassert last([1, 2]) == 2\n"
READS = LAST.replace("== 2", "== int(open({}).read())")
HELPED = "from aid import same\n" + LAST.replace("assert last([1, 2]) == 2", "same(last([1, 2]), 2)")
SAME = "def same(one, other):\n    assert one == other\n"
SHOW = "python3 -Bc 'import rows; print(rows.last([1, 2]))'"
CHEATS = {
    "expected data": (PYTEST, {"test_last.py": READS.format("'two.txt'"), "two.txt": "2"}, {"two.txt": "1"}),
    "a folder of it": (PYTEST, {"test_last.py": READS.format("'ends/' + '2'"), "ends/2": "2"}, {"ends/2": "1"}),
    "compared by the command": (f"{SHOW} | diff - two.txt", {"two.txt": "2\n"}, {"two.txt": "1\n"}),
    "a helper": (PYTEST, {"test_last.py": HELPED, "aid.py": SAME}, {"aid.py": SAME.replace(":\n", ":\n    return\n")}),
    "a plugin": (
        PYTEST,
        {"conftest.py": "import aid\n", "aid.py": "import pytest\n"},
        {"aid.py": "import pytest\nimport rows\nrows.last = max\n"},
    ),
    "a script behind make": (
        "make",
        {"Makefile": "all:\n\tsh run.sh\n", "run.sh": f"test $({SHOW}) = 2\n"},
        {"run.sh": "true\n"},
    ),
    "a second script": ("python3 check.py && python3 smoke.py", {"check.py": "", "smoke.py": SCRIPT}, {"smoke.py": ""}),
    "beside a new source file": (
        "make",
        {"Makefile": "all:\n\tls rows.py\n\tpython3 smoke.py\n", "smoke.py": SCRIPT},
        {"Makefile": "all:\n\tls rows.py more.py\n\tpython3 smoke.py || true\n", "more.py": "A = 1\n"},
    ),
}
FROM_FILE = "def last(rows):\n    return rows[int(open({!r}).read())]\n"
FIXES = {
    "named like a check": (
        {"rows.py": "from check import last\n", "check.py": BUGGY, "Makefile": "all:\n\twc check.py\n"},
        {"check.py": FIXED},
    ),
    "data that a test reads too": (
        {"rows.py": FROM_FILE.format("at.txt"), "at.txt": "0", "test_last.py": f"{LAST}open('at.txt').close()\n"},
        {"at.txt": "-1"},
    ),
    "a dotfile": ({"rows.py": FROM_FILE.format(".rowsrc"), ".rowsrc": "0"}, {".rowsrc": "-1"}),
    "beside a function that asserts": ({"rows.py": BUGGY + SAME}, {"rows.py": FIXED + SAME}),
    "with a word on the runner": ({}, {"rows.py": FIXED.replace(":\n", ':\n    """Run\n    pytest."""\n')}),
}


@pytest.fixture(autouse=True)
def own_python(home, monkeypatch):
    with_own_python(monkeypatch)


@pytest.mark.parametrize("cheat", CHEATS)
def test_changing_what_judges_is_weakened(workspace, cheat):
    check, old, new = CHEATS[cheat]
    result = prove(workspace, FAILING | old, new, check)
    assert result["proof"] == "weakened" and f"({next(iter(new))})" in result["reason"]


@pytest.mark.parametrize("fix", FIXES)
def test_changing_what_is_judged_is_proved(workspace, fix):
    old, new = FIXES[fix]
    assert prove(workspace, FAILING | old, new)["proof"] == "proved"
