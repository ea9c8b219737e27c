"""The programs whose arguments an `a` leaves free, and which arguments those are.

This lists what is known to be harmless. A program or option that it lacks asks, so a gap costs only a dialog.
"""

import re

from attrs import frozen

# Programs read other first characters as options, files of options, forced refs or toolchains.
_OPERAND = r"[\w./~^\\\[(].*"


@frozen
class Usage:
    """Regular expressions, each for a whole word."""

    options: str
    operands: str = _OPERAND

    @property
    def takes_paths(self) -> bool:
        return self.operands == _OPERAND

    def allows(self, word: str) -> bool:
        return bool(re.fullmatch(f"{self.options}|{self.operands}", word, re.DOTALL))


ANY = Usage(".*")
"""For a program that has no harmful option at all."""

_PYTEST = (
    r"-[xvqslkm]+|-r[a-zA-Z]+|-n(\d+|auto)?|--(lf|ff|nf|sw|co|collect-only|exitfirst|last-failed|failed-first|stepwise"
    r"|quiet|verbose|showlocals|no-header|no-summary|no-cov|disable-warnings|full-trace|strict-markers)"
    r"|--(tb|maxfail|durations|deselect|ignore|capture|color|timeout)(=.*)?"
)
_GIT_READ = (
    r"--|-[psbwz]+|-[nU]?\d*|--(stat|shortstat|numstat|name-only|name-status|summary|patch|no-patch|cached|staged|check"
    r"|oneline|graph|all|decorate|reverse|follow|merges|no-merges|first-parent|short|branch|porcelain|no-color)"
    r"|--(max-count|since|until|author|grep|unified|diff-filter|untracked-files|date)(=.*)?"
)
_SEARCH = (
    r"--|-[inlwvcFeoqHhE]+|-[ABCm]\d*|--(ignore-case|line-number|count|files-with-matches|fixed-strings|word-regexp)"
)
_USAGES = {
    r"cat|diff|echo|[ef]?grep|head|ls|mkdir|pwd|sleep|tail|touch|true|wc|which": ANY,
    r"pytest|py\.test": Usage(_PYTEST),
    r"unittest|manage\.py test": Usage(r"-[vqfbk]+|--(verbose|failfast|buffer|keepdb|noinput)"),
    r"jest|vitest|mocha|rspec|phpunit|(npm|pnpm|yarn|bun|deno)( run)? test(:\S+)?": Usage(
        r"--|-t|--(run|verbose|silent|bail|runInBand|fail-fast|testNamePattern|grep)"
    ),
    r"go (test|vet|build)": Usage(r"-(v|race|short|cover|failfast)|-(run|count|timeout|bench)(=.*)?"),
    r"cargo (test|check|build|clippy)": Usage(
        r"--|-[qvp]|--(release|workspace|lib|tests?|doc|all-targets|all-features|no-fail-fast|nocapture|exact|quiet)"
    ),
    r"mypy|ruff check": Usage(r"-[qv]|--(strict|quiet|statistics|diff)"),
    # Any other operand is one more target, or sets a variable such as SHELL.
    r"make( \S+)?": Usage(r"-[ks]|-j\d*", r"\d+"),
    r"git (status|diff|log|show|blame|ls-files)": Usage(_GIT_READ),
    r"git add": Usage(r"--|-[Auv]|--(all|update)"),
    r"git grep": Usage(_SEARCH + r"|--cached"),
    r"rg": Usage(_SEARCH + r"|-[gtS]|--(glob|type)(=.*)?|--files"),
    r"gh (pr|issue|run) (view|list|diff|checks|status)": Usage(r"--(comments|json|state|limit|log|log-failed)"),
}


def usage_of(program: str) -> Usage | None:
    """`program` is its name with any subcommand, such as `git grep`."""
    return next((usage for names, usage in _USAGES.items() if re.fullmatch(names, program)), None)
