"""A judgement in words."""

from collections.abc import Iterator

from ivralo.runtime.proof.hunks import HUNK_SECONDS, Hunks
from ivralo.runtime.proof.judgement import Judgement
from ivralo.runtime.text import count, listed

_MOST_NAMED = 10
_MOST_FAILURES, _MOST_LINES = 10, 8


def details(judgement: Judgement) -> Iterator[str]:
    lists = {
        "Fixed": judgement.fixed,
        "Newly failing": sorted(set(judgement.broken).difference(judgement.unreached)),
        "Failing, and perhaps before too": judgement.unreached,
        "Failing before too": judgement.still_failing,
        "Not run": judgement.not_run,
        "Flaky": judgement.flaky,
    }
    return (f"{title}: {listed(names, _MOST_NAMED)}" for title, names in lists.items() if names)


def failures(judgement: Judgement) -> str:
    """The failing tests with their messages, the new ones first."""
    messages, lines = judgement.run.results.messages, []
    names = [*sorted(judgement.broken, key=lambda name: name not in messages), *judgement.still_failing]
    for name in names[:_MOST_FAILURES]:
        lines.append(f"{name} fails" + ", as it did before" * (name not in judgement.broken))
        said = [line.rstrip() for line in messages.get(name, "").splitlines() if line.strip()]
        lines += (f"  {line[:300]}" for line in said[:_MOST_LINES])
    return "\n".join(lines + [f"{len(names) - _MOST_FAILURES:,} more fail"] * (len(names) > _MOST_FAILURES))


def hunk_lines(hunks: Hunks) -> list[str]:
    lists = {
        "No test notices these hunks": [f"{one.name}:{one.line}" for one in hunks.unnoticed],
        "Only the build notices these hunks": [f"{one.name}:{one.line}" for one in hunks.needed_to_build],
    }
    rest = [f"Not tried in {HUNK_SECONDS} s: {count(hunks.untried, 'hunk')}"] * bool(hunks.untried)
    return [*(f"{title}: {listed(places, 20)}" for title, places in lists.items() if places), *rest]
