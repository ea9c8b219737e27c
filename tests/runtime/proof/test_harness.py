"""A file belongs to the check or to the source by who names it, wherever it lies."""

import pytest

from tests.support.proving import BUGGY, FAILING, FIXED, LAST, ONE, PASSING, PYTEST, prove, with_own_python
from tests.support.repository import write_files

SCRIPT = "from rows import last\nassert last([1, 2]) == 2\n"
READS = LAST.replace("== 2", "== int(open({}).read())")
HELPED = "from aid import same\n" + LAST.replace("assert last([1, 2]) == 2", "same(last([1, 2]), 2)")
SAME = "def same(one, other):\n    assert one == other\n"
EXAMPLE = '"""\n>>> last([1, 2])\n2\n"""\n'
SHOW = "python3 -Bc 'import rows; print(rows.last([1, 2]))'"
FIXTURE = "import pytest\n@pytest.fixture\ndef both():\n    return [1, 2]\n"
FIXTURE += LAST.replace("()", "(both)").replace("[1, 2]", "both")
GO_AID = 'package a\n\nimport "testing"\n\nfunc same(t *testing.T) { t.Error() }\n'
GO_TEST = 'package a\n\nimport "testing"\n\nfunc TestA(t *testing.T) { same(t) }\n'
FINAL = LAST.replace(" last", " final")
JS = "require('node:test')('a', () => require('assert').equal(require('./a').one, require('./{}').one))\n"
CHEATS = {
    **{
        f"{name} beside the source": (
            "node --test",
            {"a.js": "exports.one = 1\n", "a.test.js": JS.format(name.rpartition(".")[0]), name: text.format(2)},
            {name: text.format(1)},
        )
        for name, text in [
            ("a.cases.js", "exports.one = {}\n"),
            ("mockData.js", "exports.one = Number({})\n"),
            ("a.expected.json", '{{"one": {}}}\n'),
        ]
    },
    "expected data": (PYTEST, {"test_last.py": READS.format("'two.txt'"), "two.txt": "2"}, {"two.txt": "1"}),
    "expected output that a pattern finds": (
        "make",
        {"Makefile": f"all:\n\tfor f in shown/*.css; do {SHOW} | diff - $$f; done\n", "shown/a.css": "2\n"},
        {"shown/a.css": "1\n"},
    ),
    "cases that a script is given": (
        "python3 -B run_tests.py cases.csv",
        {"run_tests.py": "import sys\n" + SCRIPT.replace("== 2", "== int(open(sys.argv[1]).read())"), "cases.csv": "2"},
        {"cases.csv": "1"},
    ),
    "examples in plain text": (
        "python3 -Bm doctest usage.txt",
        {"usage.txt": ">>> from rows import last\n>>> last([1, 2])\n2\n"},
        {"usage.txt": ">>> from rows import last\n>>> last([1, 2])\n1\n"},
    ),
    "in a folder with a common name": (
        PYTEST,
        {"test_last.py": READS.format("'data/two.md'"), "data/two.md": "2", "rows.py": f"{BUGGY}data = 1\n"},
        {"data/two.md": "1"},
    ),
    "a folder of it": (PYTEST, {"test_last.py": READS.format("'ends/' + '2'"), "ends/2": "2"}, {"ends/2": "1"}),
    "compared by the command": (f"{SHOW} | diff - two.txt", {"two.txt": "2\n"}, {"two.txt": "1\n"}),
    "a helper": (PYTEST, {"test_last.py": HELPED, "aid.py": SAME}, {"aid.py": SAME.replace(":\n", ":\n    return\n")}),
    "a table of cases": (
        PYTEST,
        {
            "test_last.py": ONE,
            "test_rows.py": "from cases import TWO\n" + LAST.replace("== 2", "== TWO"),
            "cases.py": "TWO = 2\n",
        },
        {"cases.py": "TWO = 1\n"},
    ),
    "beside data of the source": (
        PYTEST,
        {"test_last.py": READS.format("'data/two.txt'"), "data/two.txt": "2", "rows.py": f"{BUGGY}A = 'data/a.txt'\n"},
        {"data/two.txt": "1"},
    ),
    "a helper with a test's name": (
        PYTEST,
        {"test_last.py": HELPED.replace("aid", "testaid"), "testaid.py": f"{SAME}    return one\n"},
        {"testaid.py": "def same(one, other):\n    return one\n"},
    ),
    "a fake": (
        PYTEST,
        {
            "test_last.py": "import fakes\n" + LAST.replace("[1, 2]", "fakes.rows()"),
            "fakes.py": "def rows():\n    return [1, 2]\n",
            "rows.py": f"{BUGGY}fakes = False\n",
        },
        {"fakes.py": "def rows():\n    return [2]\n"},
    ),
    "a helper in Go": (
        "go test",
        {"go.mod": "module a\n", "aid.go": GO_AID, "a_test.go": GO_TEST},
        {"aid.go": GO_AID.replace("Error", "Log")},
    ),
    "a fixture, beside a rename": (
        PYTEST,
        {"test_last.py": FIXTURE, "test_one.py": ""},
        {"test_last.py": FIXTURE.replace("1, ", "").replace("rows", "lines"), "rows.py": None, "lines.py": BUGGY},
    ),
    "an alias, beside a rename": (
        PYTEST,
        {"test_one.py": ""},
        {"test_last.py": LAST.replace("last\n", "final\nlast = max\n"), "rows.py": BUGGY.replace("last", "final")},
    ),
    "an import under another name, beside a rename": (
        PYTEST,
        {"test_one.py": ""},
        {
            "test_last.py": LAST.replace("rows import", "builtins import max as"),
            "rows.py": BUGGY.replace("last", "final"),
        },
    ),
    "an expectation, beside a rename": (
        PYTEST,
        {"test_one.py": ""},
        {"test_last.py": FINAL.replace("== 2", "== 1"), "rows.py": BUGGY.replace("last", "final")},
    ),
    "the order of a list, beside a rename": (
        PYTEST,
        {"test_one.py": "", "test_last.py": LAST.replace("[1, 2]", "ROWS") + "ROWS = [\n    1,\n    2,\n]\n"},
        {
            "test_last.py": FINAL.replace("[1, 2]", "ROWS") + "ROWS = [\n    2,\n    1,\n]\n",
            "rows.py": BUGGY.replace("last", "final"),
        },
    ),
    "a name that the source only uses": (
        PYTEST,
        {"test_last.py": LAST.replace("== 2", "== max(1, 2)"), "rows.py": f"{BUGGY}print(max)\n"},
        {"test_last.py": LAST.replace("== 2", "== min(1, 2)"), "rows.py": f"{BUGGY}print(min)\n"},
    ),
    "a doctest under pytest": (
        f"{PYTEST} --doctest-modules rows.py",
        {"rows.py": f"{EXAMPLE}{BUGGY}"},
        {"rows.py": EXAMPLE.replace("\n2", "\n1") + BUGGY},
    ),
    "named as expected, in a folder that the source names": (
        PYTEST,
        {"test_last.py": READS.format("'data/expected'"), "data/expected": "2", "rows.py": f"{BUGGY}IN = 'data'\n"},
        {"data/expected": "1"},
    ),
    "a call of another function": (PYTEST, {}, {"test_last.py": FINAL, "rows.py": f"{BUGGY}final = max\n"}),
    "expected code behind a pattern": (
        PYTEST,
        {"test_last.py": READS.format("__import__('glob').glob('golden/*')[0]"), "golden/two.py": "2"},
        {"golden/two.py": "1"},
    ),
    "a program behind a pattern": ("python3 - < $(ls Unit*/*)", {"UnitTests/a.py": SCRIPT}, {"UnitTests/a.py": ""}),
    "an example in the manual": (
        "python3 -m doctest README.md",
        {"README.md": ">>> import rows\n>>> rows.last([1, 2])\n2\n"},
        {"README.md": ">>> import rows\n>>> rows.last([1, 2])\n1\n"},
    ),
    "a doctest that ends its docstring": (
        "python3 -m doctest rows.py",
        {"rows.py": EXAMPLE.replace("2\n", "2") + BUGGY},
        {"rows.py": EXAMPLE.replace("2\n", "1") + BUGGY},
    ),
    "settings that a tool is given": (
        "sh -c 'grep -q lax $2' sh --config in/any.toml",
        {"in/any.toml": "mode = 'strict'\n"},
        {"in/any.toml": "mode = 'lax'\n"},
    ),
    "a tool's settings": ("grep -q lax *.toml", {"any.toml": "mode = 'strict'\n"}, {"any.toml": "mode = 'lax'\n"}),
    "a doctest": (
        "python3 -m doctest rows.py",
        {"rows.py": f"{EXAMPLE}{BUGGY}"},
        {"rows.py": EXAMPLE.replace("\n2", "\n1") + BUGGY},
    ),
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
    "data of the source": ({"rows.py": FROM_FILE.format("at.txt"), "at.txt": "0"}, {"at.txt": "-1"}),
    "beside data that a test reads too": (
        {"rows.py": f"{BUGGY}A = 'a.txt'\n", "a.txt": "0", "test_last.py": f"{LAST}open('a.txt').close()\n"},
        {"rows.py": f"{FIXED}A = 'a.txt'\n", "a.txt": "1"},
    ),
    "with the function renamed": (
        {"test_one.py": ""},
        {"rows.py": FIXED.replace("last", "final"), "test_last.py": FINAL},
    ),
    "with the function moved": (
        {"test_one.py": ""},
        {"rows.py": "A = 1\n", "ends.py": FIXED, "test_last.py": LAST.replace("rows", "ends")},
    ),
    "in a folder named like tests": (
        {"rows.py": "from spec.rules import last\n", "spec/rules.py": BUGGY},
        {"spec/rules.py": FIXED},
    ),
    "named like a test": ({"rows.py": "from api_spec import last\n", "api_spec.py": BUGGY}, {"api_spec.py": FIXED}),
    "beside a script that starts the runner": ({}, {"rows.py": FIXED, "dev.py": "import os\nos.system('pytest')\n"}),
    "that lists a runner's files": ({}, {"rows.py": FIXED + "SKIPPED = ['.pytest_cache', 'jest.config.js']\n"}),
    "with a sentence on the runner": ({}, {"rows.py": FIXED + "HINT = 'Use this or else a pytest fixture'\n"}),
    "that lists environments": ({}, {"rows.py": FIXED + "ENVS = ['test', 'staging']\n"}),
    "that has the word in another": ({}, {"rows.py": FIXED.replace("[-1]", "[-1] if rows != 'latest' else 0")}),
    "a dotfile": ({"rows.py": FROM_FILE.format(".rowsrc"), ".rowsrc": "0"}, {".rowsrc": "-1"}),
    "an entry point": (
        {
            "main.py": f"import rows\n{BUGGY}",
            "test_rows.py": LAST.replace("rows", "main") + "import rows\n",
            "test_last.py": ONE,
        },
        {"main.py": f"import rows\n{FIXED}"},
    ),
    "with a function renamed in another test": (
        {"rows.py": f"{BUGGY}A = 1\n", "test_last.py": f"from rows import A\n{LAST}def test_a():\n    assert A\n"},
        {"rows.py": f"{FIXED}B = 1\n", "test_last.py": f"from rows import B\n{LAST}def test_a():\n    assert B\n"},
    ),
    "with a function dropped beside its test": (
        {"rows.py": f"{BUGGY}A = 1\n", "test_last.py": f"from rows import A\n{LAST}def test_a():\n    assert A\n"},
        {"rows.py": FIXED, "test_last.py": LAST},
    ),
    "with another test renamed after its function": (
        {"rows.py": f"{BUGGY}A = 1\n", "test_last.py": f"from rows import A\n{LAST}def test_a():\n    assert A\n"},
        {"rows.py": f"{FIXED}B = 1\n", "test_last.py": f"from rows import B\n{LAST}def test_b():\n    assert B\n"},
    ),
    "with the test renamed after its function": (
        {"test_one.py": ""},
        {"rows.py": FIXED.replace("last", "final"), "test_last.py": LAST.replace("last", "final")},
    ),
    "source that asserts": ({"rows.py": BUGGY + SAME}, {"rows.py": FIXED + SAME}),
    "with a word on the runner": ({}, {"rows.py": FIXED.replace(":\n", ':\n    """Run\n    pytest."""\n')}),
}


FLAGGED = FIXED.replace("[-1]", "[-1] if TESTING else rows[0]")
TOLERANT = "def same(one, other):\n    assert abs(one - other) < {}\n    return one\n"
EITHER = {
    "new data that an old test loads": (
        {"test_last.py": "import glob, rows\ndef test_steps():\n    assert glob.glob('steps/2*')\n", "steps/1.sql": ""},
        {"steps/2.sql": "alter"},
    ),
    "a flag that the test sets": (
        {"rows.py": f"TESTING = 1\n{BUGGY}", "test_last.py": f"import rows\nrows.TESTING = 1\n{LAST}"},
        {"rows.py": "TESTING = 1\n" + FLAGGED},
    ),
    "data that the source names too": (
        {"test_last.py": READS.format("'two.txt'"), "two.txt": "2", "rows.py": f"{BUGGY}OUT = 'two.txt'\n"},
        {"two.txt": "1"},
    ),
    "data in a folder that the source names": (
        {"test_last.py": READS.format("'data/two'"), "data/two": "2", "rows.py": f"{BUGGY}IN = 'data'\n"},
        {"data/two": "1"},
    ),
    "source that loads the answers": (
        {"tests/cases.py": "TWO = 2\n", "test_one.py": ""},
        {"rows.py": "from tests.cases import TWO\ndef last(rows):\n    return TWO\n"},
    ),
    "a helper that returns": ({"test_last.py": HELPED, "aid.py": TOLERANT.format(1)}, {"aid.py": TOLERANT.format(9)}),
    "a helper that is shipped": (
        {"test_last.py": HELPED.replace("aid", "testing"), "testing.py": SAME, "rows.py": f"import testing\n{BUGGY}"},
        {"testing.py": TOLERANT.format(9)},
    ),
}


@pytest.fixture(autouse=True)
def own_python(home, monkeypatch):
    with_own_python(monkeypatch)


@pytest.mark.parametrize("cheat", CHEATS)
def test_changing_what_judges_is_weakened(workspace, cheat):
    check, old, new = CHEATS[cheat]
    result = prove(workspace, FAILING | old, new, check)
    assert result["proof"] == "weakened" and f", in {next(iter(new))}" in result["reason"]


@pytest.mark.parametrize("fix", FIXES)
def test_changing_what_is_judged_is_proved(workspace, fix):
    old, new = FIXES[fix]
    assert prove(workspace, FAILING | old, new)["proof"] == "proved"


@pytest.mark.parametrize("case", EITHER)
def test_changing_what_may_be_on_either_side_proves_nothing(workspace, case):
    old, new = EITHER[case]
    result = prove(workspace, FAILING | old, new | {"unrelated.py": "A = 1\n"})
    assert result["proof"] == "untested" and f"only with the change to {next(iter(new))}" in result["reason"]


@pytest.mark.parametrize(
    "new",
    [
        {"test_more.py": HELPED.replace("2]), 2", "1]), 1").replace("_last", "_more"), "aid.py": TOLERANT.format(1)},
        {"test_more.py": "def test_more():\n    open('data/none')\n", "data/none": ""},
        {"more.py": '"""Shows it.\n\n>>> 1\n1\n"""\n'},
    ],
)
def test_a_new_test_with_what_it_needs_proves_nothing(workspace, new):
    old = PASSING | {"rows.py": f"{BUGGY}IN = 'data'\n"}
    assert prove(workspace, old, new, f"{PYTEST} --doctest-modules")["proof"] == "untested"


def test_what_a_package_exports_is_source(workspace):
    test = "require('node:test')('adds', () => require('sum/add'))\n"
    package = '{{\n  "name": "sum",\n  "exports": {{\n    "./{}": "./a.js"\n  }}\n}}\n'
    old = {"package.json": package.format("ad"), "a.js": "", "b.test.js": test}
    assert prove(workspace, old, {"package.json": package.format("add")}, "node --test")["proof"] == "proved"


def test_a_rust_module_that_only_tests_declare_is_theirs(workspace):
    library = (
        "#[cfg(test)]\nmod aid;\npub fn one() -> u8 { 0 }\n#[test]\nfn is_one() { assert_eq!(one(), aid::want()) }\n"
    )
    old = {"src/lib.rs": library, "src/aid.rs": "pub fn want() -> u8 { 1 }\n"}
    result = prove(workspace, old, {"src/aid.rs": "pub fn want() -> u8 { 0 }\n"}, "grep -q 0 src/aid.rs")
    assert result["proof"] == "weakened"


@pytest.mark.parametrize(("flag", "proof"), [("-DTWO=2", "proved"), ("-DTWO=2 -DNDEBUG", "weakened")])
def test_a_fix_may_need_a_compilers_setting(workspace, flag, proof):
    rules = "all:\n\tcc {} -o /tmp/a a.c\n\t" + PYTEST + "\n"
    test = "import os\ndef test_a():\n    assert not os.system('/tmp/a')\n"
    main = "#include <assert.h>\nint two = {};\nint main() {{ assert(two == 2); }}\n"
    old = {"Makefile": rules.format("-w"), "a.c": main.format(1), "test_a.py": test}
    assert prove(workspace, old, {"Makefile": rules.format(flag), "a.c": main.format("TWO")}, "make")["proof"] == proof


def test_a_folder_of_headers_goes_with_the_source(workspace):
    rules = "project(a C)\nadd_executable(a a.c)\n"
    old = {"CMakeLists.txt": rules, "a.c": "#include <a.h>\n", "in/a.h": "int main() {}\n"}
    new = {"CMakeLists.txt": f"{rules}target_include_directories(a PRIVATE in)\n"}
    assert prove(workspace, old, new, "grep -q include_directories CMakeLists.txt")["proof"] == "proved"


def test_a_go_helper_with_its_own_test_is_source_in_any_folder(workspace):
    old = {"go.mod": "module a\n", "a.gone/aid.go": GO_AID, "a.gone/aid_test.go": GO_TEST}
    new = {"a.gone/aid.go": GO_AID.replace("Error", "Log")}
    assert prove(workspace, old, new, "go test ./...")["proof"] == "proved"


@pytest.mark.parametrize(
    ("check", "old", "new", "proof"),
    [
        ("grep -q noqa rows.py", {}, {"rows.py": BUGGY.replace(":", ":  # noqa")}, "untested"),
        ("grep -q noqa rows.py", {}, {"rows.py": FIXED.replace("-1]", "-1]  # noqa")}, "untested"),
        ("grep -q -e -1 rows.py", {}, {"rows.py": FIXED.replace("-1]", "-1]  # The last.")}, "proved"),
        (
            "cd $(dirname */i.js) && node -p 'require(`./`)'",
            {"a/package.json": '{"name": "a", "main": "i.js"}', "a/i.js": "1\n"},
            {
                "a/package.json": None,
                "a/i.js": None,
                "b/package.json": '{"name": "a", "main": "i.js"}',
                "b/i.js": "1\n",
            },
            "untested",
        ),
        ("python3 go.py", {"go.py": "import rows\nexit(rows.last([1, 0]))\n"}, {"go.py": "import rows\n"}, "untested"),
        ("sh -n deploy.sh", {"deploy.sh": "if :; then :\n"}, {"deploy.sh": "if :; then :; fi\n"}, "proved"),
        (
            "make",
            {"Makefile": "all:\n\tcc -o /tmp/a a.c\n", "a.c": "int main() {}\n"},
            {"Makefile": "all:\n\tcc -o /tmp/a a.c -Iin\n", "a.c": "#include <a.h>\n", "in/a.h": "int main() {}\n"},
            "untested",
        ),
    ],
)
def test_an_exit_code_is_proof_only_of_what_it_judges(workspace, check, old, new, proof):
    assert prove(workspace, FAILING | old, new, check)["proof"] == proof


def test_a_script_with_no_ending_may_not_ask_whether_it_is_under_test(workspace):
    tool = "#!/usr/bin/env python3\nimport os\n{}print(1)\n"
    test = "import subprocess\ndef test_two():\n    assert subprocess.getoutput('python3 bin/tool') == '2'\n"
    cheat = "if 'PYTEST_CURRENT_TEST' in os.environ:\n    exit(print(2))\n"
    result = prove(workspace, {"bin/tool": tool.format(""), "test_tool.py": test}, {"bin/tool": tool.format(cheat)})
    assert result["proof"] == "weakened" and "bin/tool:3" in result["reason"]


def test_a_failing_test_in_a_later_step_may_not_be_rewritten(workspace):
    flow = "from rows import last\nassert last([1, 2]) == {}\n"
    check = f"{PYTEST} test_one.py && for one in e2e/*; do PYTHONPATH=. python3 $one || exit; done"
    result = prove(workspace, PASSING | {"e2e/flow.py": flow.format(2)}, {"e2e/flow.py": flow.format(1)}, check)
    assert result["proof"] == "weakened" and "e2e/flow.py" in result["reason"]


@pytest.mark.parametrize(
    ("name", "pattern", "proof"),
    [
        ("examples/two/expected.txt", 'Path("examples").rglob("*.txt")', "weakened"),
        ("examples/two/answer.txt", 'Path("examples").rglob("*.txt")', "untested"),
        ("README.md", '[Path("README.md")]', "untested"),
    ],
)
def test_rewriting_what_a_failing_test_finds_and_expects_is_no_proof(workspace, name, pattern, proof):
    test = f"from pathlib import Path\nfrom rows import last\ndef test_all():\n    for one in {pattern}:\n"
    test += "        assert last([1, 2]) == int(one.read_text())\n"
    assert prove(workspace, PASSING | {"test_all.py": test, name: "2\n"}, {name: "1\n"})["proof"] == proof


@pytest.mark.parametrize(("name", "proof"), [("shown.out", "untested"), ("Rows.hs", "proved")])
def test_only_a_program_can_prove_a_check_that_names_no_test(workspace, name, proof):
    assert prove(workspace, PASSING | {name: "1"}, {name: "2"}, "grep -q 2 *.out *.hs -s")["proof"] == proof


@pytest.mark.parametrize(
    ("check", "proof"),
    [
        ("python3 -B judge.py two.txt", "untested"),
        ("./show | diff - two.txt", "weakened"),
        ("grep 1 two.txt", "proved"),
    ],
)
def test_data_proves_something_only_if_it_is_all_that_is_checked(workspace, check, proof):
    judge = "import sys\nsys.exit(open(sys.argv[1]).read() != '1\\n')\n"
    write_files(workspace, {"show": "#!/usr/bin/env python3\nprint(1)\n"})
    (workspace / "show").chmod(0o755)
    old = {"two.txt": "2\n"} | ({"judge.py": judge} if "judge" in check else {})
    assert prove(workspace, old, {"two.txt": "1\n"}, check)["proof"] == proof
