"""A claim as the terms that a text must hold to match it. Claims and texts are spelled alike first."""

import re
from collections.abc import Sequence

from attrs import evolve, frozen

from ivralo.actors.why.vocabulary import FILLER, NEGATIONS, OPPOSITES, SYNONYMS
from ivralo.runtime.store.search import any_of, search_texts

_SPELLINGS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        # A line's number must not pass for a number in the line.
        (r"^(\d+)\t|\b[Ll]ines? (\d+)\b", r" line\1\2 "),
        (r"(\.[a-z]{1,4}):(\d+)\b", r"\1 line\2 "),
        (r"(\d):(?=\d{3})", r"\1 "),
        (r"\b[Rr]oll(?:s|ed|ing)? (back|out)\b", r"roll\1"),
        (r"(\d)\s?%", r"\1 percent"),
        (r"n['’]t\b", " not"),
        (r"\b(not|cannot|never|no|unable)(?: (?:be|been|yet|to|longer))+\b", r"\1"),
        (r"(\d)[,_](?=\d{3}\b)", r"\1"),
        (r"(\d)T(?=\d\d:)", r"\1 "),
        (r"\bv(?=\d)", ""),
        (r"\b(\d{1,5})(?=(?i:[kmgt]i?b?|m?s|sec|min|[hdxz]|st|nd|rd|th)\b)", r"\1 "),
        (r"([\u3040-\u9fff])", r" \1 "),
    ]
]
_JOIN = "ǀ"
"""Between the parts of a time, date or version. Search takes it for a letter."""
_DOTTED = re.compile(r"\b\d+(?:[.:-]\d+)+")
_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")
_HUMPED = re.compile(r"\b[A-Za-z][a-z]*+[A-Z]\w*")
_WORD = re.compile(r"[^\W_]+")
_TERM = re.compile(r"[^\W_]+(?:(?:[_./@]+|-(?=\d))[^\W_]+)*")
_LIST_NUMBER = re.compile(r"^\s*\d{1,2}[.)]\s")
_HASH = re.compile(r"(?=.*\d)[0-9a-f]{7,}")


@frozen
class Term:
    word: str
    query: str
    exact: bool
    """A name, number, path, negation or success, for which no paraphrase can stand."""
    dependent: bool
    """A number or negation, which counts only in a line that holds another term: alone, it is about something else."""
    opposite: str = any_of([])
    """A query for what would contradict it."""
    whole: bool = False
    """A success with no count, as in "the tests pass": one failure among the successes refutes it."""


def terms_of(claim: str) -> list[Term]:
    words = _TERM.findall(_spelled(_LIST_NUMBER.sub("", claim)))
    plain = [word if word.isalnum() and not _HUMP.search(word) else "" for word in words]
    found = search_texts(plain, [any_of(group) for group in SYNONYMS.values()])
    groups = {index: group for group, indexes in zip(SYNONYMS, found, strict=True) for index in indexes}
    # In a title or a shout, capitals mark no name.
    names = any(word.islower() for word in words)
    negated = any(word.lower() in NEGATIONS for word in words)
    partly = any(word.isdigit() for word in words) or any(one.isdigit() or one == "fail" for one in groups.values())
    off = "disable" in groups.values()
    terms: dict[str, Term] = {}
    for index, word in enumerate(words):
        if word.lower() in NEGATIONS:
            terms["not"] = Term(
                word, any_of([*NEGATIONS, *SYNONYMS["disable"], *SYNONYMS["deny"], "fail", "0"]), True, True
            )
        elif word.lower() not in FILLER:
            term = _term(word, group := groups.get(index, ""), names and index > 0)
            # "The cache is disabled" agrees with `cache = false` and with "no cache".
            if not negated and not term.dependent and (not off or group in OPPOSITES):
                whole = group == "pass" and not partly
                opposite = _against(_alike(word, group), group, whole)
                term = evolve(term, exact=term.exact or whole, opposite=opposite, whole=whole)
            terms.setdefault(term.query.lower(), term)
    typed = {_spelled(dotted): dotted for dotted in re.findall(r"\d+(?:[.:-]\d+)+", claim)}
    return [evolve(term, word=typed.get(term.word, term.word)) for term in terms.values()]


def terms_in(texts: Sequence[str], terms: Sequence[Term]) -> list[tuple[set[int], set[int]]]:
    """For each text, the indexes of the terms that it holds, and of those that it contradicts."""
    queries = [term.query for term in terms] + [term.opposite for term in terms]
    found: list[tuple[set[int], set[int]]] = [(set(), set()) for _ in texts]
    for index, matching in enumerate(search_texts(map(_searchable, texts), queries)):
        for text in matching:
            found[text][index // len(terms)].add(index % len(terms))
    return found


def words_in(text: str) -> list[str]:
    return _WORD.findall(text.lower())


def _term(word: str, group: str, may_be_name: bool) -> Term:
    number = bool(re.fullmatch(rf"[\d{_JOIN}]*\d", word)) or (group.isdigit() and word.lower() not in ("one", "once"))
    name = may_be_name and word[0].isupper() and not group
    exact = number or name or not word.isalpha() or bool(_HUMP.search(word))
    alike = _alike(word, group) + ([f"{word}{_JOIN}0"] if number else [])
    # 02:14 is the start of 02:14:07, and a short hash of a long one.
    prefixes = [word + _JOIN] if number and _JOIN in word else [word] if _HASH.fullmatch(word) else []
    return Term(re.sub(r"^line(?=\d)", "line ", word), any_of(alike, prefixes), exact, number)


def _alike(word: str, group: str) -> list[str]:
    return SYNONYMS.get(group) or sorted({word, _HUMP.sub(" ", word)})


def _against(alike: list[str], group: str, whole: bool) -> str:
    def denials(words: list[str]) -> list[str]:
        return [f"{no} {word}" for no in (*NEGATIONS, "0") for word in words] + [f"{word} false" for word in words]

    opposites = SYNONYMS.get(OPPOSITES.get(group, ""), [])
    return f"{any_of(denials(alike))} OR (({any_of(opposites)}) NOT ({any_of(denials(opposites) if whole else alike)}))"


def _spelled(text: str) -> str:
    for pattern, replacement in _SPELLINGS:
        text = pattern.sub(replacement, text)
    # As one word, so that 30 is not found in 02:30:00.
    return _DOTTED.sub(lambda found: _JOIN.join(part.lstrip("0") or "0" for part in re.split("[.:-]", found[0])), text)


def _searchable(text: str) -> str:
    text = _spelled(text)
    return " ".join([_HUMP.sub(" ", text), *humped]) if (humped := _HUMPED.findall(text)) else text
