"""The chain behind a claim, as lines for a terminal."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from ivralo.runtime.text import one_line
from ivralo.ui.text import visible

if TYPE_CHECKING:
    from ivralo.actors.why.trace import Chain, Evidence, Link


def chain_lines(chain: Chain) -> list[str]:
    """They are safe to print. The last is the verdict."""
    lines = [f"Claim: {one_line(chain.claim, 1000)}"]
    for link in chain.links:
        lines += _link_lines(link, chain.supported)
    if chain.nearest:
        lines += ["Near it, but not enough:", *_evidence_lines(chain.nearest, "")]
    return [visible(line).replace("\n", " ") for line in [*lines, _verdict(chain)]]


def _link_lines(link: Link, supported: bool) -> Iterator[str]:
    indent = "   " * link.depth
    if link.depth:
        how = f"report, through {link.through}" if link.through else "its report was never collected"
        yield f"{indent[3:]}└─ {link.label} · run {link.run} · {how}"
    else:
        yield f"{link.label} · run {link.run} · answer"
    if link.said:
        yield f"{indent}> {link.said}"
    if link.was_told and not supported:
        yield f"{indent}It had been told so: {link.was_told}"
    yield from _evidence_lines(link.evidence, indent)


def _evidence_lines(found: tuple[Evidence, ...], indent: str) -> Iterator[str]:
    for evidence in found:
        yield f"{indent}└─ {evidence.call}"
        yield from (f"{indent}   │ {line.expandtabs(4)}" for line in evidence.lines)


def _verdict(chain: Chain) -> str:
    words = ", ".join(chain.unmatched)
    if chain.supported:
        return "These lines match the claim" + (f" but for: {words}" if words else "") + ". A match is not a proof."
    if not chain.links:
        return f"no evidence: no answer in session {chain.session} makes this claim, and no call's result matches it."
    lacking = f" The nearest lines lack: {words}." if words else ""
    return f"no evidence: it was asserted, and no call's result matches it.{lacking}"
