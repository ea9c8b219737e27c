"""The few lines that, between them, say what a claim says."""

import re
from collections.abc import Iterable, Sequence
from itertools import accumulate

from attrs import evolve, frozen

from ivralo.actors.why.claims import Term, terms_in, words_in
from ivralo.actors.why.sources import CODE_FILE, Source, Written

ENOUGH = 0.6
"""The share of a claim's terms that one line must hold. The rest may be paraphrase."""
PER_LINE = 0.05
"""Each further line raises that share, since words from several lines may have nothing to do with each other."""
MOST_LINES = 4
NEAR = 6
_STARTS = 12
_CANDIDATES = 400
_PIECE = 400
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+")
_RECORD = re.compile(r"(?>(\d+\t)?)(\W?([A-Z][a-z]{2} +)?\d|(commit )?[0-9a-f]{7}|\S+:\d+:)")
"""A line that opens with a time, a hash or a place starts a passage, as in a log: what came before is unrelated."""
_FOUND_IN_CODE = re.compile(rf"\S+{CODE_FILE}[:-]\d+[:-]")
_Own = tuple[Written, set[int], set[str]]
"""What an agent wrote, with the terms and the words in it."""


@frozen(eq=False)
class Line:
    source: Source
    index: int
    passage: int
    """Rises with each record, so that lines on either side of one are apart."""
    text: str
    held: frozenset[int]
    """The indexes of the terms in it."""
    placed: frozenset[int]
    """Those in the name of the place where it was read."""
    denied: frozenset[int]

    @property
    def known(self) -> frozenset[int]:
        return self.held | self.placed


@frozen
class Match:
    lines: tuple[Line, ...]
    missing: frozenset[int]
    enough: bool


def best_match(
    terms: Sequence[Term], rounds: Iterable[Sequence[Source]], written: Sequence[Written], claimants: set[str]
) -> Match:
    """Of equal matches, the one in a run that made the claim comes first, then the earliest."""
    found = terms_in([one.text for one in written], terms)
    own = [(one, held, set(words_in(one.text))) for one, (held, _) in zip(written, found, strict=True) if held]
    lines: list[Line] = []
    match = _best_of(lines, terms, own, claimants)
    for sources in rounds:
        lines += _lines(terms, sources)
        if (match := _best_of(lines, terms, own, claimants)).enough and not match.missing:
            break
    return match


def _best_of(lines: list[Line], terms: Sequence[Term], own: list[_Own], claimants: set[str]) -> Match:
    if any(0 in line.held for line in lines):
        # The first term is the claim's subject. If some line knows it, lines without it speak of another one.
        terms = [evolve(terms[0], exact=True), *terms[1:]]
    lines = _speaking_for(lines, terms)
    lines.sort(key=lambda line: (-len(line.known), line.source.run not in claimants, line.source.number))
    lines = [line for line in lines[:_CANDIDATES] if not _is_echo(line, own)]
    matches = [_grow(start, lines, terms) for start in lines[:_STARTS]]
    nothing = Match((), frozenset(range(len(terms))), False)
    return max(matches, key=lambda match: (match.enough, -len(match.missing), -len(match.lines)), default=nothing)


def sentences(text: str) -> list[str]:
    return [sentence for line in text.splitlines() for sentence in _SENTENCE_END.split(line)]


def _pieces(text: str) -> list[str]:
    """Its lines. A paragraph on one line counts as its sentences."""
    return [
        part[start : start + _PIECE]
        for line in text.splitlines()
        for part in (sentences(line) if len(line) > _PIECE else [line])
        for start in range(0, len(part), _PIECE * 3 // 4 if len(part) > _PIECE else _PIECE)
    ]


def _in_passages(lines: list[str]) -> Iterable[tuple[int, str]]:
    return zip(accumulate(1 if _RECORD.match(line) else 0 for line in lines), lines, strict=True)


def _lines(terms: Sequence[Term], sources: Sequence[Source]) -> list[Line]:
    places = terms_in([source.place for source in sources], terms)
    texts = [
        (source, placed, index, passage, text)
        for source, (placed, _) in zip(sources, places, strict=True)
        for index, (passage, text) in enumerate(_in_passages(_pieces(source.text)))
    ]
    successes = {index for index, term in enumerate(terms) if term.whole}
    lines = []
    found = terms_in([text for *_, text in texts], terms)
    for (source, placed, index, passage, text), (held, denied) in zip(texts, found, strict=True):
        # Code tells what may happen, not what did: a `pass` in a test file is no test that passed.
        if successes and (source.kind == "code" or _FOUND_IN_CODE.match(text)):
            held, denied, placed = held - successes, denied - successes, placed - successes
        if held or denied & successes:
            lines.append(Line(source, index, passage, text, frozenset(held), frozenset(placed), frozenset(denied)))
    return lines


def _speaking_for(lines: list[Line], terms: Sequence[Term]) -> list[Line]:
    """Without those that are about much the same thing and say the opposite, that their own result denies, or that
    tell of a success which a later command of their run denies."""
    dependent = {index for index, term in enumerate(terms) if term.dependent}
    whole = {index for index, term in enumerate(terms) if term.whole}
    denials = {(line.source, line.known | line.denied) for line in lines if line.denied & (line.held | whole)}
    failures = {
        (source.run, about): source.number
        for source, about in sorted(denials, key=lambda denial: denial[0].number)
        if source.kind == "output" and about & whole
    }
    return [
        line
        for line in lines
        if (line.held - dependent or len(line.held) == len(terms))
        and (not line.denied or len(line.known - line.denied) * 2 < len(terms) - len(line.denied))
        and (line.source, line.known) not in denials
        and line.source.number > failures.get((line.source.run, line.known), 0)
    ]


def _is_echo(line: Line, own: list[_Own]) -> bool:
    """An echo is mostly the words of a line that an agent wrote earlier, and adds none of the claim's to them."""
    words = [word for word in words_in(line.text) if not word.isdigit()]
    return any(
        line.held <= held and one.can_reach(line.source) and sum(word in mine for word in words) * 2 >= len(words)
        for one, held, mine in own
    )


def _grow(start: Line, lines: list[Line], terms: Sequence[Term]) -> Match:
    chosen, missing = [start], frozenset(range(len(terms))) - start.known
    best = Match((start,), missing, _is_enough(chosen, missing, terms))
    while missing and len(chosen) < MOST_LINES:
        if not (fitting := [line for line in lines if line.held & missing and _belongs(line, chosen)]):
            break
        chosen.append(line := max(fitting, key=lambda line: len(line.held & missing)))
        missing -= line.known
        if (enough := _is_enough(chosen, missing, terms)) or not best.enough:
            best = Match(tuple(sorted(chosen, key=lambda one: (one.source.number, one.index))), missing, enough)
    return best


def _belongs(line: Line, others: list[Line]) -> bool:
    """A single word is found anywhere, so it counts only within one passage."""
    own = line.held.difference(*(other.held for other in others))
    if not others or len(own) != 1:
        return bool(own)
    return any(
        (other.source, other.passage) == (line.source, line.passage) and abs(other.index - line.index) <= NEAR
        for other in others
    )


def _is_enough(chosen: list[Line], missing: frozenset[int], terms: Sequence[Term]) -> bool:
    in_lines = {term for line in chosen for term in line.held}
    return (
        all(_belongs(line, [other for other in chosen if other is not line]) for line in chosen)
        # One other word may be a paraphrase; two in a row are another fact.
        and not any(terms[term].exact or term + 1 in missing for term in missing)
        and 1 - len(missing) / len(terms) >= ENOUGH + PER_LINE * (len(chosen) - 1) - 1e-9
        and len(in_lines) * 3 >= len(terms)
    )
