"""Following a claim from an answer, through reports, down to the lines behind it. No model takes part."""

from collections.abc import Iterable, Sequence
from itertools import groupby

from attrs import frozen

from ivralo.actors import events as e
from ivralo.actors.record.archive import Archive
from ivralo.actors.why.claims import Term, terms_in, terms_of
from ivralo.actors.why.evidence import ENOUGH, Line, best_match, sentences
from ivralo.actors.why.sources import Run, find_sources, load_runs, own_words
from ivralo.runtime.errors import UsageProblem
from ivralo.runtime.text import one_line

MOST_CLAIM = 1000
_SAYS = 0.5
"""The share of a claim's terms in a sentence that is taken to make the claim."""
_WIDTH = 400


@frozen
class Evidence:
    call: str
    lines: tuple[str, ...]


@frozen
class Link:
    """A run on the way from the answer to the evidence."""

    run: str
    label: str
    depth: int
    through: str | None
    """The tool that brought its report to its opener; None if none did."""
    said: str | None
    """Its sentence that is nearest to the claim."""
    was_told: str | None
    """The sentence of a brief, tell or prompt that already held the claim."""
    evidence: tuple[Evidence, ...]


@frozen
class Chain:
    claim: str
    session: str
    supported: bool
    links: tuple[Link, ...]
    """Each run after its opener. With no evidence, the runs that made the claim."""
    nearest: tuple[Evidence, ...]
    """With no evidence, lines that hold at least half of the claim, for a person to judge."""
    unmatched: tuple[str, ...]
    """The claim's words that the evidence, or else the nearest lines, lack."""


def trace(archive: Archive, session: str, claim: str) -> Chain:
    if not claim.strip():
        raise UsageProblem('the claim is empty: give a sentence, as in ivralo why "deploy 41 broke the nightly job"')
    if len(claim) > MOST_CLAIM:
        raise UsageProblem(f"the claim is over {MOST_CLAIM:,} characters: give one sentence at a time")
    if not (terms := terms_of(claim)):
        return Chain(claim, session, False, (), (), ())
    runs = load_runs(archive, session)
    said = _saying({name: [one.message.text for _, one in run.replies] for name, run in runs.items()}, terms, _SAYS)
    told = _saying({name: [text for _, text in run.briefs] for name, run in runs.items()}, terms, ENOUGH)
    match = best_match(terms, find_sources(archive, session, runs, terms), [*own_words(runs)], set(said))
    ends = {line.source.run for line in match.lines} if match.enough else set(said)
    paths = {tuple(path[: depth + 1]) for end in ends for path in [_path(end, runs)] for depth in range(len(path))}
    order = {name: index for index, name in enumerate(runs)}
    through = {
        call.source: call.tool
        for opener in {path[-2] for path in paths if len(path) > 1}
        for call in archive.events(opener, e.CallEnded)
    }
    links = []
    for *above, run in sorted(paths, key=lambda path: [order[name] for name in path]):
        shown = _shown(line for line in match.lines if match.enough and line.source.run == run)
        links.append(Link(run, runs[run].who.label, len(above), through.get(run), said.get(run), told.get(run), shown))
    nearest = _shown(match.lines if not match.enough and len(match.missing) * 2 <= len(terms) else ())
    unmatched = tuple(terms[term].word for term in sorted(match.missing) if match.enough or nearest)
    return Chain(claim, session, match.enough, tuple(links), nearest, unmatched)


def _path(name: str, runs: dict[str, Run]) -> list[str]:
    parent = runs[name].who.parent
    return [*(_path(parent, runs) if parent in runs else ()), name]


def _saying(texts: dict[str, list[str]], terms: Sequence[Term], share: float) -> dict[str, str]:
    """For each run, its latest sentence with the most of the terms, if that has this share of them."""
    spoken = [(run, sentence) for run, own in texts.items() for text in own for sentence in sentences(text)]
    found = terms_in([sentence for _, sentence in spoken], terms)
    ranked = sorted((len(held), index) for index, (held, _) in enumerate(found) if len(held) >= share * len(terms))
    return {spoken[index][0]: one_line(spoken[index][1], _WIDTH) for _, index in ranked}


def _shown(lines: Iterable[Line]) -> tuple[Evidence, ...]:
    return tuple(
        Evidence(source.call, tuple(line.text.rstrip() for line in group))
        for source, group in groupby(lines, lambda line: line.source)
    )
