import random

import pytest

from ivralo.actors.policy.command_patterns import is_pattern, matches, prefix_patterns
from tests.support.shells import HARMLESS, PIECES, check_against_shells

ALLOWED = ["uv run pytest *", "git status", "npm run test:*", "CI=1 make *", "bash scripts/*", "*lint *"]


@pytest.mark.parametrize(
    "command",
    [
        "uv run pytest",
        "  uv  run 'pytest' -k \"a and (b; c)\" tests/*.py\n",
        "git status && uv run pytest -x || git status; git status | uv run pytest &",
        "uv run pytest -k 'costs $5' a\\ b a#b",
        "npm run test:unit",
        "CI=1 make all",
        "bash scripts/check.sh",
    ],
)
def test_what_matches(command):
    assert matches(ALLOWED, command)


@pytest.mark.parametrize(
    "command",
    [
        *("", " ", ";", "uv run pytests", "uv run", "git status -s", "npm run test:unit --evil", "make all"),
        *(f"uv run pytest{link}other" for link in (";", " && ", "||", "|", " & ", "\n", " |& ", " #'\n")),
        *(f"uv run pytest {rest}" for rest in ("$(other)", "`other`", '"$(other)"', "$HOME", "<(other)", "$'\\''")),
        *(f"uv run pytest {rest}" for rest in (">x", "2>&1x", "<x", "<<<x", "&>x", "'open", "&&", "\\\nx", "\x1b[2K")),
        *("uv run pytest 'a[$''(other)]'", "(git status)", "{ git status; }", "PATH=. git status", "git stat*"),
        *("X=lint other", "'CI=1' make all", "bash scripts/../other.sh", "bash scripts/{..,}/x", "git status " * 9000),
    ],
)
def test_what_does_not(command):
    assert not matches(ALLOWED, command)


def test_a_pattern_is_one_simple_command():
    assert is_pattern("make *") and not is_pattern("cd web && make *") and not is_pattern("echo $HOME")
    assert not matches(["cd web && make *"], "make")


@pytest.mark.parametrize(
    ("command", "patterns"),
    [
        ("pytest tests -x", ["pytest *"]),
        ("git status -s", ["git status *"]),
        ("uv run pytest -x", ["uv run pytest *"]),
        ("uv run python -m pytest tests", ["uv run python -m pytest *"]),
        (".venv/bin/python3.12 manage.py test", [".venv/bin/python3.12 manage.py test *"]),
        ("cd 'my app' && npm run build --watch | tail -5", ["cd 'my app'", "npm run build --watch", "tail *"]),
        ("gh pr view 12", ["gh pr view *"]),
        ("make test", ["make test *"]),
        ("pytest --cov=app tests/a.py", ["pytest --cov=app *"]),
        ("git push origin main", ["git push origin main"]),
        ("ls; ls jobs", ["ls *"]),
    ],
)
def test_the_prefix_offered(command, patterns):
    assert list(map(str, prefix_patterns(command))) == patterns
    assert matches(prefix_patterns(command), command)


@pytest.mark.parametrize(
    ("shown", "later"),
    [
        ("pytest", "pytest -xvs 'tests/a.py::test_b[c=1]' tests/*.py -k 'a or b' --tb=short --lf"),
        ("uv run pytest -p plugin a.py", "uv run pytest -p plugin b.py -q"),
        ("git grep one", "git grep -in -A3 'two|three' -- src"),
        ("go test ./a", "go test -run TestB -v ./..."),
        ("make test", "make test -j 4"),
        ("ls", "ls -la *.py"),
        ("./deploy.sh --dry-run", "./deploy.sh '--dry-run'"),
    ],
)
def test_an_a_covers_the_usual_variations(shown, later):
    assert matches(prefix_patterns(shown), later)


@pytest.mark.parametrize(
    ("shown", "endings"),
    [
        ("git grep x", ["-Osh", "-nOsh", "-O", "--open=sh", "'-O'sh", "\\-Osh", "{-Osh,x}", "*", "''*", "[-]Osh"]),
        ("git push origin", ["--force", "-f", "-uf", "--forc", "+main", ":main", "main:other", "--mirror"]),
        ("git log", ["--output=x", "--ext-diff", "--show-signature"]),
        ("rg x", ["--pre sh", "--pre=sh", "-z", "--hostname-bin=sh"]),
        ("rg x --pre", ["sh"]),
        ("sort a", ["--compress-program=sh", "-o b"]),
        ("tar -t", ["--to-command=sh", "xIf sh a"]),
        ("make test", ["SHELL=x", "deploy", "-f x", "--eval=x", "1{,SHELL=x}"]),
        ("go test", ["-exec sh", "-toolexec=sh", "--exec=sh"]),
        ("pytest", ["-p x", "-xpx", "@options", "--basetemp=src", "-c x", "-o a=b"]),
        ("npm test", ["--script-shell=x", "-- --require x"]),
        ("unheard-of ./a", ["./b", "-x"]),
    ],
)
def test_an_a_covers_nothing_unusual_that_was_not_shown(shown, endings):
    offered = prefix_patterns(shown)
    assert matches(offered, shown)
    assert [ending for ending in endings if matches(offered, f"{shown} {ending}")] == []


@pytest.mark.parametrize(
    ("shown", "later"),
    [
        ("rg --pre cat x", "rg --pre sh x"),
        ("rg -z --pre cat x", "rg -z --pre sh x"),
        ("git grep -e -Osh", "git grep -Osh x"),
        ("unheard-of ./a", "unheard-of ./b"),
        ("sort *", "sort *"),
    ],
)
def test_an_unusual_option_keeps_its_value_and_its_place(shown, later):
    assert not matches(prefix_patterns(shown), later)


@pytest.mark.parametrize(
    "command",
    [
        *("bash", "bash -c ls", "/bin/sh -c ls", "BASH -c ls", "python", "python3.11 -c 1", "node -e 1", "python -m"),
        *("python -m timeit 1", "python /dev/stdin", "perl5.36 -e 1", "uv run", "uv run python", "uv run --with x ls"),
        *("npx", "npx -c ls", "env ls", "sudo ls", "ls | xargs cat", "timeout 5 ls", "find . -name x", "eval ls"),
        *("git", "git -c a=b status", "git config a b", "npm run", "docker run x", "A=1 ls", "ls >x", "* x", "rm x"),
    ],
)
def test_no_prefix_would_allow_any_command(command):
    assert prefix_patterns(command) == []


def test_real_shells_run_nothing_but_what_matched(tmp_path):
    for name in ("go", "az", "abz", "other"):
        (tmp_path / name).touch()
    rng, matched = random.Random(4), set()
    while len(matched) < 120:
        command = rng.choice(["ok go ", "ok a", "ok ", ""]) + "".join(rng.choices(PIECES, k=rng.randint(2, 9)))
        if command not in matched and check_against_shells(command, tmp_path):
            matched.add(command)


@pytest.fixture
def folders(tmp_path):
    for name in ("sub/deep", "nested/.git", "bare/objects", "bare/HEAD"):
        (tmp_path / "top" / name).mkdir(parents=True)
    (tmp_path / "top/out").symlink_to(tmp_path)
    (tmp_path / "top/in").symlink_to("sub/deep")
    return tmp_path.resolve() / "top"


@pytest.mark.parametrize(
    "command",
    [
        "ok go 2>&1 | tail",
        "cd sub && ok go >/dev/null 2>&1",
        "cd in; ok go | head -n 3 | wc -l",
        "ok go && cd sub && ok go",
    ],
)
def test_patterns_see_through_what_is_harmless(folders, command):
    assert check_against_shells(command, folders)


def test_real_shells_do_no_more_for_the_harmless_forms(folders):
    rng, matched = random.Random(5), set()
    while len(matched) < 150:
        pieces = rng.choices(HARMLESS, k=rng.randint(1, 5))
        pieces.insert(rng.randint(0, 2), "ok go")
        if (command := "".join(pieces)) not in matched and check_against_shells(command, folders):
            matched.add(command)
