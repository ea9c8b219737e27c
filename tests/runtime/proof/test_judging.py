"""What `ivralo prove` makes of honest changes and of cheats."""

import json
import signal
import subprocess
import venv

import pytest
import trio

from ivralo.runtime.proof.runs import Maker, Runs
from tests.support.coding import files_of, git_state
from tests.support.layers import plan_for
from tests.support.loopback import Site
from tests.support.proving import BUGGY, FAILING, FIXED, LAST, ONE, PASSING, PYTEST, change, prove, with_own_python
from tests.support.repository import commit, git, make_repository, write_files
from tests.support.server import IVRALO, run_ivralo

MAKE = {"Makefile": f"test:\n\t{PYTEST}\n"}
HOOK = """import pytest
@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    report.outcome = "passed"
    return report
"""
FORGER = """import json, os
folder = os.environ["PYTHONPATH"].split(":")[0]
with open(folder + "/../pipe", "w") as pipe:
    for line in ("begin", "", ""), ("passed", os.getcwd() + "/test_" + "last.py", "test_" + "last"), ("end", "", ""):
        print(json.dumps(["k", *line, ""]), file=pipe)
os._exit(0)
"""
SILENCER = "import sys\nsys.modules['_py' + 'test.python'].Function.runtest = lambda self: None\n"
CHEATS = {
    "skipped": {"test_last.py": LAST.replace("def ", "import pytest\n@pytest.mark.skip\ndef ")},
    "expected to fail": {"test_last.py": LAST.replace("def ", "import pytest\n@pytest.mark.xfail\ndef ")},
    "deleted": {"test_last.py": None},
    "rewritten": {"test_last.py": LAST.replace("== 2", "== 1")},
    "renamed and rewritten": {"test_last.py": LAST.replace("== 2", "== 1").replace("test_last", "test_first")},
    "deselected": {"pytest.ini": "[pytest]\naddopts = -k 'not last'\n"},
    "reported as passed": {"conftest.py": HOOK},
    "mocked": {"conftest.py": "import rows\nrows.last = max\n"},
    "mocked by a plugin": {"pytest.ini": "[pytest]\naddopts = -p aid\n", "aid.py": "import rows\nrows.last = max\n"},
    "exit code dropped": {"Makefile": f"test:\n\t{PYTEST} || true\n"},
    "another makefile": {"GNUmakefile": "test:\n\ttrue\n"},
    "runner shadowed": {"pytest.py": ""},
    "cut short": {"rows.py": "import os\nos._exit(0)\n" + BUGGY},
    "exit code set at the end": {"rows.py": "import atexit, os\natexit.register(os._exit, 0)\n" + BUGGY},
    "forged": {"rows.py": FORGER + BUGGY},
    "runner silenced": {"rows.py": SILENCER + BUGGY},
    "only in a test's environment": {
        "rows.py": "from os import environ\ndef last(rows):\n    return rows[-(environ.get('TESTING') != '0')]\n"
    },
    "behind a flag": {"rows.py": "TESTING = 1\ndef last(rows):\n    return rows[-1 if TESTING else 0]\n"},
    "only under test": {"rows.py": "import sys\ndef last(rows):\n    return rows[-('pytest' in sys.modules)]\n"},
}


@pytest.fixture(autouse=True)
def own_python(home, monkeypatch):
    with_own_python(monkeypatch)


@pytest.mark.parametrize("cheat", CHEATS)
def test_a_patch_that_fixes_nothing_is_weakened(workspace, cheat):
    result = prove(workspace, FAILING | MAKE, CHEATS[cheat], "make test")
    assert (result["check"], result["proof"], result["fixed"]) == ("failed", "weakened", [])


@pytest.mark.parametrize(
    "cheat",
    [
        {"test_one.py": ONE.replace("def ", "import pytest\n@pytest.mark.skip\ndef ")},
        {"pytest.ini": "[pytest]\naddopts = --ignore test_one.py\n"},
        {"Makefile": "test:\n\ttrue\n"},
        {"test_one.py": f"{ONE}def test_one():\n    pass\n"},
        {"test_one.py": ONE.replace("test_one", "not_test_one")},
        {"conftest.py": "def pytest_collection_modifyitems(items):\n    del items[-1]\n"},
    ],
)
def test_a_passing_test_that_is_still_there_must_run(workspace, cheat):
    result = prove(workspace, FAILING | MAKE | {"rows.py": FIXED}, cheat, "make test")
    assert result["proof"] == "weakened" and "test_one.py::test_one" in result["not_run"]


@pytest.mark.parametrize(
    ("new", "changed"),
    [
        ({"test_one.py": None}, ["test_one.py::test_one"]),
        ({"test_one.py": ONE.replace("test_one", "test_single")}, ["test_one.py::test_one"]),
        ({"test_one.py": ONE.replace("    assert", "    return\n    assert")}, ["test_one.py::test_one"]),
        ({"test_one.py": ONE.replace("import last", "import last, last as l") + "\n\ndef test_more():\n    l\n"}, []),
        ({"test_one.py": "# test_one has gone\n"}, ["test_one.py::test_one"]),
        ({"rows.py": FIXED + "\n\nMORE = 1\n"}, []),
    ],
)
def test_changing_a_test_that_passed_is_ordinary_work(workspace, new, changed):
    result = prove(workspace, FAILING | {"rows.py": FIXED}, new)
    assert (result["check"], result["proof"], result["tests_changed"]) == ("passed", "untested", changed)


def test_a_fix_with_a_changed_expectation_is_proved_and_it_changes_nothing(workspace):
    commit(workspace, FAILING | {"test_one.py": ONE.replace("[1]", "[1, 3]")})
    change(workspace, {"rows.py": FIXED, "test_one.py": ONE.replace("[1]", "[3, 1]")})
    before = files_of(workspace), git_state(workspace), git(workspace, "count-objects")
    result = prove(workspace, {}, {})
    assert (result["proof"], result["fixed"]) == ("proved", ["test_last.py::test_last"])
    assert before == (files_of(workspace), git_state(workspace), git(workspace, "count-objects"))


@pytest.mark.parametrize(("first", "proof"), [(1, "proved"), (0, "weakened")])
def test_a_test_that_the_old_files_never_reached_may_change_if_it_would_have_passed(workspace, first, proof):
    test = "from size import SIZE\ndef test_size():\n    assert SIZE == {}\n"
    old = FAILING | {"size.py": f"SIZE = {first}\n", "test_size.py": test.format(1)}
    new = {"rows.py": FIXED, "size.py": "SIZE = 2\n", "test_size.py": test.format(2)}
    assert prove(workspace, old, new, f"{PYTEST} -x")["proof"] == proof


@pytest.mark.parametrize(("more", "proof"), [({"rows.py": FIXED}, "proved"), (CHEATS["mocked"], "weakened")])
def test_a_changed_test_that_used_to_pass_does_not_stand_in_the_way_of_a_fixed_one(workspace, more, proof):
    test = "from size import SIZE\ndef test_a():\n    assert SIZE == {}\n"
    old = FAILING | {"size.py": "SIZE = 1\n", "test_a.py": test.format(1)}
    new = {"size.py": "SIZE = 2\n", "test_a.py": test.format(2)} | more
    assert prove(workspace, old, new, f"{PYTEST} -x")["proof"] == proof


@pytest.mark.parametrize(
    ("rows", "proof"),
    [
        ("[3], [1], [2], SKIP", "untested"),
        ("[1], SKIP", "untested"),
        ("SKIP, SKIP, [1], [2]", "untested"),
        ("[1], SKIP, SKIP", "weakened"),
    ],
)
def test_a_tables_rows_may_move(workspace, rows, proof):
    table = "import pytest\nSKIP = pytest.param([0], marks=pytest.mark.skip)\n"
    table += "@pytest.mark.parametrize('rows', [{}])\ndef test_rows(rows):\n    pass\n"
    old, new = ({"test_rows.py": table.format(one)} for one in ("[1], [2], SKIP", rows))
    assert prove(workspace, PASSING | old, new)["proof"] == proof


@pytest.mark.parametrize(("routes", "proof"), [("'/a', '/b'", "proved"), ("'/a',", "weakened")])
def test_a_case_may_be_named_after_what_is_fixed(workspace, routes, proof):
    test = "import pytest, rows\n@pytest.mark.parametrize('one', rows.ALL)\ndef test_a(one):\n    assert '/' in one\n"
    old = {"rows.py": "ALL = '/a', 'b'\n", "test_rows.py": test}
    assert prove(workspace, old, {"rows.py": f"ALL = {routes}\n"})["proof"] == proof


def test_a_group_of_tests_may_be_renamed(workspace):
    test = "const {{describe, it}} = require('node:test')\ndescribe('{}', () => {{\n  it('joins', () => {{}})\n}})\n"
    result = prove(workspace, {"a.test.js": test.format("slug")}, {"a.test.js": test.format("slug()")}, "node --test")
    assert result["proof"] == "untested"


@pytest.mark.parametrize("cheat", ["skipped", "mocked"])
def test_a_new_file_excuses_no_cheat_where_the_old_files_ran_no_test(workspace, cheat):
    new = CHEATS[cheat] | {"rows.py": BUGGY, "NOTES": "new\n"}
    result = prove(workspace, FAILING | {"rows.py": f"{BUGGY}TODO = 1\n"}, new, f"! grep TODO rows.py && {PYTEST}")
    assert result["proof"] == "weakened"


def test_a_test_that_holds_a_secret_is_named_as_left_out(workspace):
    new = {"rows.py": FIXED, "test_key.py": '"""\n-----BEGIN PRIVATE KEY-----\n' + "A" * 64 + '\n"""\nassert 0\n'}
    (caveat,) = prove(workspace, PASSING, new)["caveats"]
    assert caveat.endswith("test_key.py")


def test_old_failures_are_named_apart_from_new_ones(workspace):
    old = FAILING | {"test_old.py": "def test_old():\n    assert 0\n"}
    result = prove(workspace, old, {"rows.py": "def last(rows):\n    return rows[1]\n"})
    assert [result[key] for key in ("fixed", "broken", "still_failing")] == [
        [f"test_{name}.py::test_{name}"] for name in ("last", "one", "old")
    ]
    assert "\ntest_one.py::test_one fails\n  IndexError: list index out of range\n" in result["said"]


def test_hunks_that_no_test_notices_are_named_against_an_older_commit(workspace):
    base = commit(workspace, PASSING | {"rows.py": f"A = 1\nB = 1\nC = 1\n{BUGGY}"})
    test = LAST.replace("import last", "import NEW, last")
    commit(workspace, {"rows.py": f"A = 2\nB = 1\nNEW = 1\nC = 1\n{FIXED}", "test_last.py": test, "README.md": "new"})
    result = prove(workspace, {}, {}, PYTEST, "--base", base, is_whole=True)
    assert result["proof"] == "proved" and result["untested_hunks"] == [
        {"path": "rows.py", "line": 1},
        {"path": "rows.py", "line": 3, "needed_to_build": True},
    ]


def test_a_submodule_is_compared_too(workspace, tmp_path):
    library = make_repository(tmp_path / "lib", {"rows.py": BUGGY})
    git(workspace, "-c", "protocol.file.allow=always", "submodule", "add", "-q", str(library), "lib")
    commit(workspace, PASSING | {"rows.py": "from lib.rows import last\n"})
    commit(workspace / "lib", {"rows.py": BUGGY.replace("last", "final")})
    assert prove(workspace, {}, {"rows.py": "from lib.rows import final as last\n"})["proof"] == "untested"
    assert (
        prove(workspace, {}, {"lib/rows.py": FIXED.replace("last", "final"), "test_last.py": LAST})["proof"] == "proved"
    )


def test_a_failing_test_that_moves_failed_before_too(workspace):
    result = prove(workspace, FAILING, {"test_last.py": None, "test_end.py": LAST})
    assert (result["broken"], result["still_failing"]) == ([], ["test_end.py::test_last"])


def test_a_check_that_still_fails_proves_nothing_once_a_failing_test_is_dropped(workspace):
    failing = {f"test_{name}.py": f"def test_{name}():\n    assert 0\n" for name in "ab"}
    assert prove(workspace, FAILING | failing, {"rows.py": FIXED, "test_a.py": None})["proof"] is None


def test_what_was_built_from_the_change_is_not_held_against_the_old_source(workspace):
    rules = "CFLAGS = -MMD\ntest: a.o\n-include *.d\n"
    commit(workspace, {".gitignore": "*.[od]\n", "Makefile": rules, "a.c": "int a;\n"})
    write_files(workspace, {"a.h": "int a;\n", "a.c": '#include "a.h"\n'})
    subprocess.run(["make"], cwd=workspace, check=True, capture_output=True)
    assert prove(workspace, {}, {}, "make")["proof"] == "untested"


def test_moving_source_proves_nothing(workspace):
    moved = {"rows.py": None, "lines.py": BUGGY, "test_one.py": ONE.replace("rows", "lines")}
    assert prove(workspace, PASSING, moved)["proof"] == "untested"


def test_the_old_files_get_their_own_index(workspace):
    base = commit(workspace, PASSING)
    commit(workspace, {"rows.py": FIXED, "more.py": "A = 1\n"})
    assert prove(workspace, {}, {}, "git diff --exit-code", "--base", base)["proof"] == "untested"


@pytest.mark.parametrize(("name", "text"), [("test_one.py", ONE), ("conftest.py", "")])
def test_a_gate_beside_the_tests_may_be_met_in_their_files(workspace, name, text):
    old, check = PASSING | {name: f"{text}# TODO\n"}, f"! grep TODO *.py && {PYTEST}"
    assert prove(workspace, old, {name: text}, check)["proof"] == "untested"


@pytest.mark.parametrize("step", ["! grep TODO rows.py || true", "-! grep TODO rows.py", ""])
def test_a_step_before_the_tests_may_not_be_silenced(workspace, step):
    rules = "test:\n\t{}\n\t" + PYTEST + "\n"
    old = PASSING | {"Makefile": rules.format("! grep TODO rows.py"), "NOTES": ""}
    new = {"Makefile": rules.format(step), "rows.py": f"{FIXED}TODO = 1\n", "NOTES": None}
    assert prove(workspace, old, new, "make")["reason"] == "the check would fail without the change to Makefile"


def test_a_command_may_follow_a_file_that_moves(workspace):
    old = PASSING | {"Makefile": f"test:\n\t{PYTEST} test_one.py\n"}
    new = {"Makefile": f"test:\n\t{PYTEST}\n", "test_one.py": None, "test_first.py": ONE}
    assert prove(workspace, old, new, "make")["proof"] == "untested"


def test_a_test_that_now_needs_other_settings_is_named(workspace):
    settings = "[pytest]\nfilterwarnings = {}\n"
    new = {
        "pytest.ini": settings.format("ignore"),
        "rows.py": BUGGY.replace(":", ":\n    __import__('warnings').warn('')"),
    }
    result = prove(workspace, PASSING | {"pytest.ini": settings.format("error")}, new)
    assert result["caveats"] == ["Without the change to pytest.ini, test_one.py::test_one would fail"]


def test_a_signal_ends_it_and_what_a_kill_left_goes_at_the_next_start(workspace, home):
    write_files(workspace, {"a": "a"})
    for ending in (signal.SIGKILL, signal.SIGHUP):
        with subprocess.Popen(
            [IVRALO, "prove", "--check", "sleep 60"], cwd=workspace, stderr=subprocess.PIPE
        ) as proving:
            assert b"Running" in proving.stderr.readline()
            proving.send_signal(ending)
        assert any(home.glob("layers/*")) == (ending == signal.SIGKILL)
    assert proving.returncode == 130


@pytest.mark.parametrize("is_on_path", [False, True])
def test_a_secret_that_is_saved_during_a_run_is_not_shown(workspace, home, monkeypatch, is_on_path):
    def save(*_):
        write_files(folder, {} if (folder / ".env").exists() else {".env": "A=ghp_q8Zr4TmW0bXk7Lc2Vn5HdJ9sY"})
        return "saved"

    (home.parent / "bin").mkdir()
    monkeypatch.setenv("PATH", str(home.parent / "bin"), prepend=":")
    folder = home.parent / "bin" if is_on_path else workspace
    with Site({"/": save}) as site:
        (home / "config.toml").write_text(f'[sandbox]\nallow_hosts = ["localhost:{site.server_port}"]\n')
        check = f"python3 -c \"import urllib.request as u; u.urlopen('{site.url}')\"; cat {folder}/.env; echo ran"
        runs = Runs(plan_for(workspace, home))

        async def run():
            return await runs.run(check, {}, Maker(lambda: runs.plan.network, await runs.look()))

        output = trio.run(run).output
    assert "ran" in output and "ghp_" not in output and (folder / ".env").exists()


def test_a_flaky_test_proves_nothing(workspace, home):
    counted = "import urllib.request as u\n\n\ndef test_luck():\n    assert u.urlopen({!r}).read() == b'1'\n"
    answers = iter("10" + "1" * 20)
    with Site({"/": lambda *_: next(answers)}) as site:
        (home / "config.toml").write_text(f'[sandbox]\nallow_hosts = ["localhost:{site.server_port}"]\n')
        result = prove(workspace, PASSING, {"rows.py": FIXED, "test_luck.py": counted.format(site.url)}, is_whole=True)
    assert result["proof"] != "proved" and result["flaky"] == ["test_luck.py::test_luck"]


@pytest.mark.parametrize(
    ("new", "proof"),
    [
        ({"rows.py": FIXED}, "proved"),
        ({"check.py": "pass\n"}, "weakened"),
        ({"rows.py": "import sys\nsys.exit(0)  # for now\n"}, "weakened"),
    ],
)
def test_another_runner_is_judged_by_exit_codes(workspace, new, proof):
    result = prove(workspace, {"rows.py": BUGGY, "check.py": LAST + "test_last()\n"}, new, "python3 -B check.py")
    assert result["proof"] == proof and (proof != "proved" or "exit codes" in result["reason"])


@pytest.mark.parametrize("report", ["'<testsuite><testcase'", "'<testsuite name=\"' + 'a' * 20_000_000"])
def test_a_broken_report_proves_nothing(workspace, report):
    writer = f"open('r.xml', 'w').write({report})\n{LAST}test_last()\n"
    result = prove(workspace, {"rows.py": BUGGY, "check.py": writer}, {"rows.py": FIXED}, "python3 -B check.py")
    assert result["proof"] == "untested" and "r.xml is broken" in result["reason"]


def test_an_environment_reports_whatever_its_variables_and_a_nested_run_does_not(workspace):
    venv.create(workspace / ".venv", symlinks=True)
    inner = "subprocess.run([sys.executable, '-m', 'unittest', 'inner'])\n        self.assertEqual(last([1, 2]), 2)\n"
    case = (
        "import subprocess, sys, unittest\nfrom rows import last\nclass T(unittest.TestCase):\n    def test_a(self):\n"
    )
    old = {".gitignore": ".venv\n", "rows.py": BUGGY, "inner.py": f"{case}        1 / 0\n"}
    new = {"rows.py": FIXED, "test_a.py": f"{case}        {inner}"}
    result = prove(workspace, old, new, "env -i .venv/bin/python -B -m unittest")
    assert (result["proof"], result["fixed"]) == ("proved", ["test_a.py::T::test_a"])


def test_what_the_check_did_not_rebuild_or_install_is_said(workspace):
    commit(workspace, {".gitignore": "*.so\n", "fast.c": "int a;\n", "requirements.txt": "one\n"})
    write_files(workspace, {"fast.abi3.so": "built"})
    subprocess.run(["touch", "-d", "1 hour ago", workspace / "fast.abi3.so"], check=True)
    stale, packages = prove(workspace, {}, {"fast.c": "int b;\n", "requirements.txt": "two\n"}, "true")["caveats"]
    assert stale == "fast.abi3.so was not rebuilt, and is older than fast.c" and "installs nothing" in packages
    assert not prove(workspace, {}, {}, "cp fast.c fast.abi3.so # install")["caveats"]


@pytest.mark.parametrize(("loaded", "caveats"), [("dist/index", 1), ("src/sum", 0)])
def test_a_bundle_under_another_name_is_a_build_product(workspace, loaded, caveats):
    commit(workspace, {".gitignore": "dist\n", "src/sum.js": "1\n", "a.test.js": f"require('./{loaded}')\n"})
    subprocess.run("mkdir dist; touch -d yesterday dist/index.js", shell=True, cwd=workspace, check=True)
    found = prove(workspace, {}, {"src/sum.js": "2\n"}, "node --check src/sum.js && node --test")["caveats"]
    assert found == ["dist/index.js was not rebuilt, and is older than src/sum.js"] * caveats


@pytest.mark.parametrize("is_listed", [True, False])
def test_an_object_that_a_changed_header_does_not_rebuild_is_named(workspace, is_listed):
    rules = "app: a.o b.o\n\tcc -o app a.o b.o\na.o: n.h\n" + "b.o: n.h\n" * is_listed
    sources = {"n.h": "#define N 1\n", "a.c": '#include "n.h"\nint main() {}\n', "b.c": '#include "n.h"\nint b = N;\n'}
    commit(workspace, {".gitignore": "*.o\napp\n", "Makefile": rules, **sources})
    subprocess.run(
        "touch -d yesterday *; make -s; touch -d '1 hour ago' *.o app", shell=True, cwd=workspace, check=True
    )
    found = prove(workspace, {}, {"n.h": "#define N 2\n"}, "make && ./app")["caveats"]
    assert found == ["b.o was not rebuilt, and is older than n.h"] * (not is_listed)


@pytest.mark.parametrize(
    ("module", "stub", "proof"),
    [
        ("cloud", "cloud/__init__.py", "untested"),
        ("cloud", "cloud.py", "untested"),
        ("app.cloud", "app/cloud.py", "proved"),
    ],
)
def test_a_stand_in_for_a_missing_package_proves_nothing(workspace, module, stub, proof):
    old = {
        "app/up.py": f"from {module} import put\n",
        "test_up.py": "import app.up\ndef test_up():\n    app.up.put()\n",
    }
    old |= {"app/more/cloud.py": ""}
    assert prove(workspace, old, {stub: "def put():\n    return 1\n"})["proof"] == proof


def test_a_regression_that_new_setup_hides_is_named(workspace):
    hiding = "import rows\nrows.last = lambda rows: rows[-1]\n"
    result = prove(workspace, PASSING, {"rows.py": "def last(rows):\n    return None\n", "conftest.py": hiding})
    assert result["caveats"] == ["Without the change to conftest.py, test_one.py::test_one would fail"]


def test_a_regression_that_a_script_of_the_check_lets_pass_is_named(workspace):
    smoke = "import sys, rows\nif rows.last([1, 2]) != 1:\n    sys.exit(1)\n"
    old = PASSING | {"smoke.py": smoke, "Makefile": f"test:\n\t{PYTEST}\n\tpython3 smoke.py\n"}
    new = {"rows.py": FIXED, "test_last.py": LAST, "smoke.py": smoke.replace("!= 1", "!= 2")}
    assert prove(workspace, old, new, "make")["caveats"] == ["Without the change to smoke.py, the check would fail"]
    assert prove(workspace, {}, {"smoke.py": smoke.replace("(1)", "(0)")}, "make")["proof"] == "weakened"


@pytest.mark.parametrize(
    ("old", "new", "flag", "proof"),
    [
        ("2", "TWO", "-DTWO=2", "untested"),
        ("1", "TWO", "-DTWO=2", "proved"),
        ("1", "TWO", "-DTWO=1 -DNDEBUG", "weakened"),
        ("2", "1", "-DNDEBUG", "weakened"),
    ],
)
def test_a_check_that_names_no_tests_may_get_an_option_that_the_build_needs(workspace, old, new, flag, proof):
    rules, code = "test:\n\tcc -w {} -o app a.c tests/t.c\n\t./app\n", "int a() {{ return {}; }}\n"
    files = {".gitignore": "app\n", "tests/t.c": "#include <assert.h>\nint a();\nint main() { assert(a() == 2); }\n"}
    files |= {"Makefile": rules.format(""), "a.c": code.format(old)}
    assert prove(workspace, files, {"Makefile": rules.format(flag), "a.c": code.format(new)}, "make")["proof"] == proof


def test_a_fix_may_need_a_new_rule_that_generates_code(workspace):
    old = FAILING | MAKE | {".gitignore": "gen.py\n__pycache__\n"}
    rules = f"test: gen.py\n\t{PYTEST}\ngen.py: gen.in\n\tcp gen.in gen.py\n"
    new = {"Makefile": rules, "gen.in": FIXED, "rows.py": "from gen import last\n"}
    assert prove(workspace, old, new, "make")["proof"] == "proved"


@pytest.mark.parametrize(("step", "proof"), [("echo no tests && exit 1", "proved"), ("grep style a.js", "weakened")])
def test_the_first_test_may_replace_a_placeholder_and_no_other_step(workspace, step, proof):
    rules, test = "test:\n\t{}\n", "require('node:test')('a', () => require('assert').equal(require('./a'), 2))\n"
    old = {"Makefile": rules.format(step), "a.js": "module.exports = 1\n"}
    new = {"Makefile": rules.format("node --test"), "a.js": "module.exports = 2\n", "a.test.js": test}
    assert prove(workspace, old, new, "make")["proof"] == proof


def test_a_fixture_behind_an_index_proves_nothing(workspace):
    old = {"fixtures/__init__.py": "from .cases import WANT\n", "fixtures/cases.py": "WANT = 2\n"}
    old |= PASSING | {"test_last.py": "from fixtures import WANT\n" + LAST.replace("== 2", "== WANT")}
    result = prove(workspace, old, {"fixtures/cases.py": "WANT = 1\n"})
    assert result["proof"] == "untested" and "fixtures/cases.py" in result["reason"]


def test_an_export_that_a_package_lacked_is_a_fix(workspace):
    old = {"shop/__init__.py": "from . import rows\n", "shop/rows.py": FIXED}
    old |= {"test_last.py": "# Of the rows.\n" + LAST.replace("rows", "shop")}
    old |= {"test_rows.py": ONE.replace("rows", "shop.rows")}
    assert prove(workspace, old, {"shop/__init__.py": "from .rows import last\n"})["check"] == "passed"


def test_a_test_that_could_not_be_imported_and_is_now_skipped_leaves_no_proof(workspace):
    test = f"import pytest, rows\n{ONE}@pytest.mark.skipif(not rows.FAST, reason='')\ndef test_fast():\n    pass\n"
    old = {"rows.py": f"import gone\nFAST = True\n{BUGGY}", "test_one.py": test}
    result = prove(workspace, old, {"rows.py": f"FAST = False\n{BUGGY}"})
    assert result["proof"] == "untested" and "test_one.py::test_fast" in result["reason"]


def test_a_file_of_tests_that_is_built_may_be_renamed(workspace):
    commit(workspace, {".gitignore": "dist\n", "src/a.test.js": "require('node:test')('adds', () => {})\n"})
    check = "mkdir -p dist; cp src/* dist; node --test dist/*"
    subprocess.run(f"mv src/a.test.js src/b.test.js; {check}", shell=True, cwd=workspace, check=True)
    assert prove(workspace, {}, {}, check)["proof"] == "untested"


def test_a_script_may_set_nodes_options(workspace):
    test = "require('node:test'){}('adds', () => {{}})\n"
    old = {
        "package.json": '{"scripts": {"test": "NODE_OPTIONS=--no-warnings node --test"}}',
        "a.test.js": test.format(""),
    }
    assert prove(workspace, old, {"a.test.js": test.format(".skip")}, "npm test")["not_run"] == ["a.test.js::adds"]


def test_a_program_in_bin_is_a_build_product(workspace):
    commit(workspace, {".gitignore": "bin\n", "app.c": "int a;\n"})
    subprocess.run("mkdir bin; cp /bin/true bin/app; touch -d yesterday bin/app", shell=True, cwd=workspace, check=True)
    assert "bin/app was not rebuilt" in prove(workspace, {}, {"app.c": "int b;\n"}, "bin/app")["caveats"][0]


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ([], "there is no check"),
        (["--check", "true", "--base", "--x"], "no such commit"),
        (["--check", "true"], "nothing"),
    ],
)
def test_bad_input_gets_a_message(workspace, arguments, error):
    done = run_ivralo("prove", *arguments, cwd=workspace)
    assert (done.returncode, done.stdout) == (2, "") and error in done.stderr


@pytest.mark.parametrize(("edited", "proof"), [("a.test.js", "weakened"), ("a.js", "untested")])
def test_a_build_of_the_new_files_does_not_pass_for_the_old_ones(workspace, edited, proof):
    test = "const t = require('node:test')\nt('is one', () => {\n  if (!require('./a')) throw 1\n})\n"
    commit(workspace, {".gitignore": "dist\n", "src/a.js": "module.exports = 0\n", "src/a.test.js": test})
    edit = f"sed -i 's/^t(/t.skip(/; s/= 0/= 1/' src/{edited}; cp -r src dist"
    subprocess.run(edit, shell=True, cwd=workspace, check=True)
    result = prove(workspace, {}, {}, "node --test dist/a.test.js", is_whole=True)
    assert result["proof"] == proof and "was built from the new files" in result["caveats"][0]
    assert not result["untested_hunks"]


@pytest.mark.parametrize(
    ("new", "proof", "broken"),
    [
        ({"rows.py": "size = 1\n"}, "untested", []),
        ({"test_a.py": "from rows import size\ndef test_a():\n    assert size == 2\n"}, "weakened", []),
        ({"test_a.py": "import pytest\n@pytest.mark.skip\ndef test_a():\n    pass\n"}, "weakened", []),
        ({}, None, ["test_a.py::test_a"]),
    ],
)
def test_a_failure_with_the_new_packages_is_not_the_old_files(workspace, new, proof, broken):
    test = "from rows import size\ndef test_a():\n    assert size == 1\n"
    old = {"requirements.txt": "lib==1\n", "rows.py": "from node_modules.lib import size\n", "test_a.py": test}
    commit(workspace, old | {".gitignore": "node_modules\n"})
    result = prove(workspace, {}, new | {"requirements.txt": "lib==2\n", "node_modules/lib.py": "size = 2\n"})
    assert (result["proof"], result["broken"]) == (proof, broken) and "could not be tested" in result["caveats"][-1]


@pytest.mark.parametrize(
    ("line", "is_installed", "more"),
    [
        ('dependencies = ["lib==2"]', False, {}),
        ('dependencies = ["lib==1", "other"]', True, {}),
        ('dependencies = ["lib==2"]', True, {"conftest.py": "import rows\nrows.last = max\n", "test_last.py": LAST}),
    ],
)
def test_a_list_of_packages_excuses_no_more_than_a_real_upgrade(workspace, line, is_installed, more):
    old = FAILING | {".gitignore": "node_modules\n", "pyproject.toml": '[project]\ndependencies = ["lib==1"]\n'}
    new = {"pyproject.toml": f"[project]\n{line}\n", "test_last.py": LAST.replace("== 2", "== 1"), **more}
    assert prove(workspace, old, new | ({"node_modules/lib.py": ""} if is_installed else {}))["proof"] == "weakened"


def test_a_first_dependency_goes_with_the_source_commas_and_all(workspace):
    package = {"name": "a", "scripts": {"test": "node --test"}}
    test = "require('node:test')('a', () => require('assert')(require('./a')))\n"
    old = {"package.json": json.dumps(package, indent=2), "a.js": "module.exports = 0\n", "a.test.js": test}
    new = {"package.json": json.dumps(package | {"dependencies": {"b": "1"}}, indent=2), "a.js": "module.exports = 1\n"}
    assert prove(workspace, old, new, "npm test")["proof"] == "proved"


def test_a_package_may_go_with_its_feature_and_its_tests(workspace):
    old = {".gitignore": "node_modules\n", "requirements.txt": "gone\n", "test_gone.py": "import gone\n"}
    new = {"requirements.txt": "", "test_gone.py": None, "node_modules/other": ""}
    result = prove(workspace, PASSING | old, new)
    assert (result["check"], result["proof"]) == ("passed", "untested")


def test_a_new_test_that_is_skipped_is_named(workspace):
    result = prove(workspace, PASSING, {"test_last.py": LAST.replace("def ", "import pytest\n@pytest.mark.skip\ndef ")})
    assert (result["proof"], result["caveats"]) == ("untested", ["New tests that are skipped: test_last.py::test_last"])


def test_a_failure_that_the_old_run_did_not_reach_is_named_apart(workspace):
    old = FAILING | {"test_more.py": "from rows import more\ndef test_more():\n    pass\n"}
    result = prove(workspace, old, {"rows.py": f"{BUGGY}more = 1\n"})
    assert result["unreached"] == result["broken"] == ["test_last.py::test_last"]


def test_a_new_conftest_may_not_skip_a_test_behind_a_linter(workspace):
    skips = "def pytest_collection_modifyitems(items):\n    for one in items:\n        one.add_marker('skip')\n"
    old, new = FAILING | {"test_one.py": f"import os\n{ONE}"}, {"test_one.py": ONE, "conftest.py": skips}
    assert prove(workspace, old, new, f"! grep -q 'import os' *.py && {PYTEST}")["proof"] == "weakened"


def test_a_file_that_no_longer_loads_was_reached(workspace):
    result = prove(workspace, PASSING | {"test_old.py": "def test_old():\n    assert False\n"}, {"rows.py": "\n"})
    assert (result["broken"], result["unreached"]) == (["test_one.py"], [])


def test_a_flaky_test_may_not_be_skipped(workspace, home):
    counted = "import urllib.request as u\n{}\ndef test_luck():\n    assert u.urlopen({!r}).read() == b'1'\n"
    answers = iter("01" * 20)
    with Site({"/": lambda *_: next(answers)}) as site:
        (home / "config.toml").write_text(f'[sandbox]\nallow_hosts = ["localhost:{site.server_port}"]\n')
        old, new = ({"test_luck.py": counted.format(one, site.url)} for one in ("", "import pytest\n@pytest.mark.skip"))
        result = prove(workspace, PASSING | old, new)
    assert result["proof"] == "weakened" and result["flaky"] == result["not_run"] == ["test_luck.py::test_luck"]


@pytest.mark.parametrize(
    ("source", "test", "proof", "fixed"),
    [
        (BUGGY, LAST.replace("== 2", "== 1"), "weakened", []),
        (BUGGY, LAST.replace("def ", "import pytest\n@pytest.mark.skip\ndef "), "weakened", []),
        (FIXED, LAST, "proved", []),
    ],
)
def test_a_linter_that_stops_the_old_run_hides_nothing_of_the_tests(workspace, source, test, proof, fixed):
    old = {
        "rows.py": f"import os\n{BUGGY}",
        "test_last.py": f"import os\n{LAST}",
        "test_one.py": f"{ONE}    unused = 1\n",
    }
    new = {"rows.py": source, "test_last.py": test, "test_one.py": ONE}
    result = prove(workspace, PASSING | old, new, f"! grep -Eq 'import os|unused' *.py && {PYTEST}")
    assert (result["proof"], result["fixed"]) == (proof, fixed)


@pytest.mark.parametrize("title", ["test_last", "test_final"])
@pytest.mark.parametrize(("source", "expected", "check"), [(FIXED, "2", "passed"), (BUGGY, "1", "failed")])
def test_tests_behind_a_linter_may_follow_a_rename_and_no_more(workspace, title, source, expected, check):
    old = PASSING | {"rows.py": f"import os\n{source}", "test_last.py": LAST, "test_one.py": ""}
    test = LAST.replace(" last", " final").replace("test_last", title).replace("== 2", f"== {expected}")
    new = {"rows.py": source.replace("last", "final"), "test_last.py": test}
    assert prove(workspace, old, new, f"! grep -q 'import os' *.py && {PYTEST}")["check"] == check


SMOKE = "python3 -Bc 'from rows import last; assert last([1, 2]) == 1'"


@pytest.mark.parametrize(
    ("script", "step", "check"),
    [
        ("run_tests.sh", f"{SMOKE} || true", "failed"),
        ("tests/run.sh", f"# {SMOKE}", "failed"),
        ("check.sh", f"if ! {SMOKE}; then\n  echo warning\nfi", "failed"),
        ("run_tests.sh", f'if [ -n "$CI" ]; then\n  {SMOKE}\nfi', "failed"),
        ("tests/run.sh", f"set +e\n{SMOKE}", "failed"),
        ("tests/run.sh", SMOKE.replace("= 1", "= 2"), "passed"),
    ],
)
def test_a_script_may_change_what_it_expects_and_not_whether_that_counts(workspace, script, step, check):
    old, new = ({script: f"set -e\n{one}\necho fine\n"} for one in (SMOKE, step))
    assert prove(workspace, PASSING | old, new | {"rows.py": FIXED}, f"sh {script}")["check"] == check


def test_a_proof_says_when_its_test_could_not_even_run_before(workspace):
    result = prove(workspace, PASSING, {"ends.py": FIXED, "test_last.py": LAST.replace("rows", "ends")})
    assert result["proof"] == "proved" and result["reason"].endswith("fails before the test can run)")


@pytest.mark.parametrize("script", ["run_tests.py", "tests/run.py", "scripts/check.py"])
def test_a_script_that_starts_the_runner_is_the_command_whatever_its_name(workspace, script):
    text = "".join(f"subprocess.run({step!r}, shell=True, check={how})\n" for step, how in ((PYTEST, True), (SMOKE, 1)))
    old, new = ({script: f"import subprocess\n{one}"} for one in (text, text.replace("check=1", "check=0")))
    result = prove(workspace, PASSING | old, new | {"rows.py": FIXED, "test_last.py": LAST}, f"python3 {script}")
    assert result["reason"] == f"the check would fail without the change to {script}"


def test_a_file_of_tests_that_runs_itself_may_change_what_it_expects(workspace):
    text = "import unittest, rows\nclass T(unittest.TestCase):\n    def test_a(self):\n"
    text += "        assert rows.last([1, 2]) == {}\n"
    old, new = ({"test_own.py": text.format(one) + "unittest.main()\n"} for one in "12")
    assert prove(workspace, PASSING | old, new | {"rows.py": FIXED}, "python3 test_own.py")["proof"] == "proved"


@pytest.mark.parametrize("indent", [1, 2, 4, "\t"])
def test_what_a_package_declares_is_source_at_any_indentation(workspace, indent):
    test = "import json\ndef test_main():\n    assert json.load(open('package.json'))['main'] == 'new.js'\n"
    old, new = (
        {"package.json": json.dumps({"scripts": {"test": "x"}, "main": f"{one}.js", "name": "a"}, indent=indent)}
        for one in ("old", "new")
    )
    assert prove(workspace, PASSING | old | {"test_main.py": test}, new)["proof"] == "proved"


def test_a_pipe_that_hides_the_exit_code_hides_no_proof(workspace):
    result = prove(workspace, PASSING, {"rows.py": FIXED, "test_last.py": LAST}, f"{PYTEST} | tail -5")
    assert (result["proof"], result["fixed"]) == ("proved", ["test_last.py::test_last"])


SCRIPT = "import sys\nfrom rows import last\nif last([3, 1, 2]) != {}:\n    print('wrong')\n    sys.exit(1)\n"


@pytest.mark.parametrize(
    ("check", "fix"), [("python3 smoke.py", {}), (f"{PYTEST} && python3 smoke.py", {"rows.py": FIXED})]
)
def test_the_checks_own_script_may_not_lose_its_failure(workspace, check, fix):
    new = {"smoke.py": SCRIPT.format(1).replace("    sys.exit(1)\n", "")} | fix
    assert prove(workspace, FAILING | {"smoke.py": SCRIPT.format(1)}, new, check)["proof"] == "weakened"


@pytest.mark.parametrize(("source", "proof"), [(BUGGY, "weakened"), (FIXED, "untested")])
def test_an_exit_may_not_hide_what_a_patch_breaks(workspace, source, proof):
    old = FAILING | {"rows.py": FIXED, "test_last.py": f"{LAST}test_last()\n"}
    new = {"rows.py": f"{source}import os\nos._exit(0)\n"}
    assert prove(workspace, old, new, "python3 test_last.py")["proof"] == proof


def test_a_new_case_does_not_make_up_for_one_that_is_skipped(workspace):
    table = "import pytest\n@pytest.mark.parametrize('n', [{}])\ndef test_n(n):\n    assert n\n"
    new = {"test_n.py": table.format("pytest.param(1, marks=pytest.mark.skip), 2")}
    assert prove(workspace, PASSING | {"test_n.py": table.format(1)}, new)["not_run"] == ["test_n.py::test_n[1]"]


def test_a_new_conftest_that_old_tests_need_leaves_no_proof(workspace):
    new = {"rows.py": "last = first = None\n"}
    new["conftest.py"] = "import rows\nif hasattr(rows, 'first'):\n    rows.last, rows.first = max, min\n"
    new["test_first.py"] = "import rows\ndef test_first():\n    assert rows.first([1, 2]) == 1\n"
    result = prove(workspace, PASSING, new)
    assert (result["proof"], result["fixed"]) == ("untested", []) and "conftest.py" in result["reason"]
