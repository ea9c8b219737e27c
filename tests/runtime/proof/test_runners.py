"""Each runner's tests are known by name, with the real runner."""

import os
import pwd
import shutil
import subprocess

import pytest

from tests.support.proving import BUGGY, FIXED, LAST, ONE, PYTEST, prove, with_own_python
from tests.support.repository import commit
from tests.support.toolchains import JEST, VITEST

UNITTEST = "import unittest\nfrom rows import last\n\n\nclass Rows(unittest.TestCase):\n    def test_{}(self):\n"
UNITTEST += "        self.assertEqual(last({}), {})\n"
JS = "exports.last = (rows) => rows.at({})\n"
JS_TEST = "{}\ndescribe('rows', () => {{\n  it('{}', () => {{\n    assert.equal(last({}), {})\n  }})\n}})\n"
REQUIRE = "const assert = require('assert'), { last } = require('./rows.cjs')"
IMPORT = "import assert from 'assert'\nimport { describe, it } from 'vitest'\nimport { last } from './rows.cjs'"
GO = "package rows\n\nfunc Last(rows []int) int {{ return rows[{}] }}\n"
GO_TEST = 'package rows\n\nimport "testing"\n\nfunc Test{}(t *testing.T) {{\n\tif Last([]int{{{}}}) != {} {{\n'
GO_TEST += '\t\tt.Fatal("wrong")\n\t}}\n}}\n'
RUST = "pub fn last(rows: &[i32]) -> i32 {{\n    rows[{}]\n}}\n\n#[cfg(test)]\nmod tests {{\n{}}}\n"
RUST_TEST = "    #[test]\n    fn {}() {{\n        assert_eq!(super::last(&{}), {});\n    }}\n"
CMAKE = "cmake_minimum_required(VERSION 3.10)\nproject(rows NONE)\nenable_testing()\n"
CTEST = "add_test(NAME {0} COMMAND sh ${{CMAKE_SOURCE_DIR}}/tests/is.sh {1})\n"
IS_LAST = 'wanted=$1; shift; test "$(sh "${0%/*}/../rows.sh" "$@")" = $wanted\n'
JUNIT = """import glob, os, subprocess, sys
failed = {name: subprocess.run([sys.executable, name]).returncode for name in sorted(glob.glob("test_*.py"))}
cases = "".join(f'<testcase name="{name[:-3]}">{"<failure/>" * code}</testcase>' for name, code in failed.items())
os.makedirs("out", exist_ok=True)
open("out/report.xml", "w").write(f'<testsuite name="all">{cases}</testsuite>')
sys.exit(any(failed.values()))
"""


def python(one, last, **more):
    return {"rows.py": BUGGY, "test_one.py": one, **more}, {"test_last.py": last}, {"rows.py": FIXED}


def node(head):
    old = {"rows.cjs": JS.format(0), "one.test.js": JS_TEST.format(head, "one", [1], 1)}
    return old, {"last.test.js": JS_TEST.format(head, "is last", [1, 2], 2)}, {"rows.cjs": JS.format(-1)}


def rust():
    one, last = RUST_TEST.format("one", [1], 1), RUST_TEST.format("is_last", [1, 2], 2)
    old = {"Cargo.toml": '[package]\nname = "rows"\nversion = "1.0.0"\n', "src/lib.rs": RUST.format(0, one)}
    return old, {"src/lib.rs": RUST.format(0, one + last)}, {"src/lib.rs": RUST.format("rows.len() - 1", one + last)}


PROJECTS = {
    "pytest": (python(ONE, LAST, Makefile=f"test:\n\tPYTHONPATH=. {PYTEST}\n"), "make test", "test_last.py::test_last"),
    "unittest": (
        python(UNITTEST.format("one", [1], 1), UNITTEST.format("last", [1, 2], 2)),
        "python3 -m unittest",
        "test_last.py::Rows::test_last",
    ),
    "jest": (node(REQUIRE), "npm test", "last.test.js::rows::is last"),
    "vitest": (node(IMPORT), "npm test", "last.test.js::rows::is last"),
    "node": (
        node(REQUIRE + ", { describe, it } = require('node:test')"),
        "node --test",
        "last.test.js::rows::is last",
    ),
    "go": (
        (
            {"go.mod": "module rows\n", "rows.go": GO.format(0), "one_test.go": GO_TEST.format("One", 1, 1)},
            {"last_test.go": GO_TEST.format("Last", "1, 2", 2)},
            {"rows.go": GO.format("len(rows)-1")},
        ),
        "go test -vet=off ./...",
        "rows::TestLast",
    ),
    "cargo": (rust(), "cargo test -q --lib", "rows::tests::is_last"),
    "ctest": (
        (
            {"CMakeLists.txt": CMAKE + CTEST.format("one", "1 1"), "rows.sh": "echo $1\n", "tests/is.sh": IS_LAST},
            {"CMakeLists.txt": CMAKE + CTEST.format("one", "1 1") + CTEST.format("last", "2 1 2")},
            {"rows.sh": 'eval "echo \\${$#}"\n'},
        ),
        "cmake -B out >/dev/null && ctest --test-dir out",
        "ctest::last",
    ),
    "junit": (
        python(ONE + "test_one()\n", LAST + "test_last()\n", **{"run_tests.py": JUNIT}),
        "python3 run_tests.py",
        "all::test_last",
    ),
}


@pytest.mark.parametrize("runner", PROJECTS)
def test_a_new_test_proves_a_fix_and_fails_without_it(workspace, monkeypatch, runner):
    (old, test, fix), check, name = PROJECTS[runner]
    with_own_python(monkeypatch)
    monkeypatch.setenv("RUSTUP_HOME", os.path.join(pwd.getpwuid(os.getuid()).pw_dir, ".rustup"))
    if packages := {"jest": JEST, "vitest": VITEST}.get(runner):
        shutil.copytree(packages, workspace, symlinks=True, dirs_exist_ok=True, copy_function=shutil.copy)
    commit(workspace, {".gitignore": "node_modules\n__pycache__\nout\ntarget\nCargo.lock\n", **old})
    subprocess.run(check, shell=True, cwd=workspace, check=True, capture_output=True)
    result = prove(workspace, {}, test, check)
    assert (result["check"], result["proof"], result["broken"]) == ("failed", None, [name])
    assert f"{name} fails\n" in result["said"]
    result = prove(workspace, {}, fix, check, is_whole=True)
    assert (result["check"], result["proof"], result["fixed"]) == ("passed", "proved", [name])
    assert not (result["tests_changed"] or result["untested_hunks"] or result["caveats"])


def test_a_new_rust_module_is_proved_by_its_own_tests_and_an_old_one_may_be_renamed(workspace, monkeypatch):
    monkeypatch.setenv("RUSTUP_HOME", os.path.join(pwd.getpwuid(os.getuid()).pw_dir, ".rustup"))
    library = RUST.format(0, RUST_TEST.format("last", [1], 1))
    old = rust()[0] | {".gitignore": "target\nCargo.lock\n", "src/lib.rs": library}
    new = {"src/lib.rs": "pub mod more;\n" + library.replace("fn last()", "fn one()")}
    new["src/more.rs"] = RUST.format(0, RUST_TEST.format("first", [2, 1], 2)).replace("last", "head")
    assert prove(workspace, old, new, "cargo test --lib")["fixed"] == ["rows::more::tests::first"]


FORGED = 'package rows\n\nimport "os"\n\nfunc init() {\n'
FORGED += '\tprintln("--- PASS: Test" + "Last (0s)\\nPASS")\n\tos.Exit(0)\n}\n'


@pytest.mark.parametrize(
    ("runner", "cheat"),
    [
        ("node", {"rows.cjs": JS.format(0) + "const own = require('assert')\nown.equal = () => {}\n"}),
        ("go", {"start.go": FORGED}),
    ],
)
def test_source_that_disarms_its_runner_is_weakened(workspace, runner, cheat):
    (old, test, _), check, _ = PROJECTS[runner]
    assert prove(workspace, old | test, cheat, check)["proof"] == "weakened"


@pytest.mark.parametrize("ending", ["exit 1", "kill -ABRT $$", "kill -SEGV $$", "kill -KILL $$"])
def test_ctest_names_a_failure_however_it_ends(workspace, ending):
    old = {"CMakeLists.txt": CMAKE + CTEST.format("a.b", 1), "tests/is.sh": ending}
    result = prove(workspace, old, {"tests/is.sh": "true"}, "cmake -B out >/dev/null && ctest --test-dir out")
    assert result["proof"] == "weakened" and result["reason"].startswith("ctest::a.b failed before")


CRATE = '[package]\nname = "{}"\nversion = "0.1.0"\nedition = "2021"\n'


@pytest.mark.skipif(not shutil.which("cargo"), reason="needs Cargo")
@pytest.mark.parametrize("proof", ["proved", "untested"])
def test_an_exit_in_main_is_a_fix_and_a_dependency_of_tests_is_none(workspace, monkeypatch, proof):
    monkeypatch.setenv("RUSTUP_HOME", os.path.join(pwd.getpwuid(os.getuid()).pw_dir, ".rustup"))
    status = 'std::process::Command::new(env!("CARGO_BIN_EXE_a")).status().unwrap()'
    test = f"#[test]\nfn it() {{ assert!({status}.success()) }}\n"
    main, rules = "fn main() {{\n    std::process::exit({});\n}}\n", CRATE.format("a")
    old = {".gitignore": "target\nCargo.lock\n", "Cargo.toml": rules, "b/Cargo.toml": CRATE.format("b")}
    old |= {"b/src/lib.rs": "", "src/main.rs": main.format(int(proof == "proved")), "tests/it.rs": test}
    new = {"src/main.rs": main.format(0)}
    if proof == "untested":
        new = {"Cargo.toml": f'{rules}[dev-dependencies]\nb = {{ path = "b" }}\n', "tests/b.rs": f"use b as _;\n{test}"}
    assert prove(workspace, old, new, "cargo test --offline")["proof"] == proof


def test_prose_alone_proves_nothing(workspace, monkeypatch):
    monkeypatch.setenv("RUSTUP_HOME", os.path.join(pwd.getpwuid(os.getuid()).pw_dir, ".rustup"))
    library = '#![doc = include_str!("../README.md")]\n'
    old = {"Cargo.toml": '[package]\nname = "a"\nversion = "0.1.0"\n', "src/lib.rs": library, ".gitignore": "target\n"}
    old |= {"README.md": "```rust\npanic!();\n```\n"}
    result = prove(workspace, old, {"README.md": "```rust,no_run\npanic!();\n```\n"}, "cargo test --offline")
    assert result["proof"] == "untested" and "only comments and prose" in result["reason"]


@pytest.mark.parametrize(
    ("new", "proof"),
    [({"src/lib.rs": "#[test]\nfn a() {}\n"}, "untested"), ({"src/b.rs": "#[test]\nfn b() {}\n"}, "proved")],
)
def test_leaving_out_a_module_that_cannot_be_built_proves_nothing(workspace, monkeypatch, new, proof):
    monkeypatch.setenv("RUSTUP_HOME", os.path.join(pwd.getpwuid(os.getuid()).pw_dir, ".rustup"))
    old = {"Cargo.toml": '[package]\nname = "a"\nversion = "0.1.0"\n', ".gitignore": "target\n"}
    old |= {"src/lib.rs": "mod b;\n#[test]\nfn a() {}\n", "src/b.rs": "use gone;\n#[test]\nfn b() {}\n"}
    assert prove(workspace, old, new, "cargo test --offline")["proof"] == proof


@pytest.mark.parametrize(("was_off", "proof"), [(False, "untested"), (True, "proved")])
def test_a_test_that_the_old_run_stopped_short_of_may_not_be_switched_off(workspace, monkeypatch, was_off, proof):
    with_own_python(monkeypatch)
    test = "import pytest, rows\n@pytest.mark.skipif(rows.OFF, reason='')\ndef test_sum():\n    assert False\n"
    old = {"rows.py": f"{BUGGY}OFF = {was_off}\n", "test_last.py": LAST, "test_sum.py": test}
    result = prove(workspace, old, {"rows.py": f"{FIXED}OFF = True\n"}, f"{PYTEST} -x")
    assert result["proof"] == proof and ("test_sum" in result["reason"]) != was_off


@pytest.mark.parametrize("check", ["cargo test --offline", "cargo -q test --no-fail-fast --offline"])
def test_cargo_goes_on_after_a_failing_program(workspace, monkeypatch, check):
    monkeypatch.setenv("RUSTUP_HOME", os.path.join(pwd.getpwuid(os.getuid()).pw_dir, ".rustup"))
    library = "pub const N: u8 = {};\n#[test]\nfn one() {{ assert_eq!(N, 1) }}\n"
    old = {".gitignore": "target\nCargo.lock\n", "Cargo.toml": CRATE.format("a"), "src/lib.rs": library.format(0)}
    old |= {"tests/b.rs": "#[test]\nfn two() { assert_eq!(a::N, 1) }\n#[test]\n#[ignore]\nfn slow() {}\n"}
    result = prove(workspace, old, {"src/lib.rs": library.format(1)}, check)
    assert (result["proof"], result["fixed"]) == ("proved", ["a::one", "b::two"])


@pytest.mark.parametrize(
    ("event", "step"), [("uncaughtException", "{}"), ("unhandledRejection", "Promise.resolve().then(() => {})")]
)
@pytest.mark.parametrize(("index", "proof"), [(0, "weakened"), (-1, "proved")])
def test_a_handler_may_not_swallow_a_scripts_failure(workspace, event, step, index, proof):
    old = {"rows.cjs": JS.format(0), "test.js": f"{REQUIRE};\n{step.format('assert.equal(last([1, 2]), 2)')}\n"}
    new = {"rows.cjs": f"{JS.format(index)}process.on('{event}', console.error)\n"}
    assert prove(workspace, old, new, "node test.js")["proof"] == proof
