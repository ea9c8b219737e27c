"""Text for people, in the same words on every screen."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from ivralo.runtime.text import count, listed, one_line

if TYPE_CHECKING:
    from ivralo.actors.events import Instance, Summary
    from ivralo.actors.record.summary import Spent
    from ivralo.actors.why.trace import Chain, Evidence, Link

# C0 and C1 controls but for tab and line feed, lone surrogates, and the marks that reorder a line.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\u2028-\u202e\u2066-\u2069]")
MOST_AGENTS = 20
"""How many are named in the costs of one model."""


def visible(text: str) -> str:
    """Show control characters, so that a terminal cannot obey them."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def instance_line(instance: Instance) -> str:
    state = instance.fate if instance.status == "working" else f"{instance.status}, {instance.fate}"
    return f"{instance.label}: {state}"


def summary_lines(summary: Summary) -> list[str]:
    return [
        *(f"Ended: {instance_line(instance)}" for instance in summary.ended),
        *(f"Open: {instance_line(instance)}" for instance in summary.open),
        *(f"Worktree kept: {path}" for path in summary.kept),
        *([f"Changed: {listed(summary.changed)}"] if summary.changed else []),
        *([f"Check: {summary.check}" + f", {summary.proof}" * bool(summary.proof)] if summary.check else []),
        *([f"Existing tests changed: {listed(summary.tests_changed)}"] * bool(summary.check and summary.tests_changed)),
        " · ".join(
            [
                *([count(len(summary.refused), "call") + " refused"] if summary.refused else []),
                count(summary.tokens, "token"),
                str(summary.cost),
                f"{summary.seconds:.1f} s",
            ]
        ),
    ]


def ended_text(instances: Sequence[Instance]) -> str:
    kept = [f"Worktree kept: {one.kept}" for one in instances if one.kept]
    return "\n".join([*(f"Ended: {instance_line(one)}" for one in instances), *kept])


def chain_lines(chain: Chain) -> list[str]:
    """The chain behind a claim, as lines that are safe to print. The last is the verdict."""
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


def cost_lines(rows: Sequence[Spent]) -> list[str]:
    """A session's spending, by model and agent."""
    if not rows:
        return ["No request has been made yet."]
    lines = [f"This session: {_figures(rows)}"]
    for model in dict.fromkeys(row.model for row in rows):
        own = sorted((row for row in rows if row.model == model), key=lambda row: (-row.cost.dollars, -row.usage.total))
        lines += [f"{model}: {_figures(own)}", *(f"  {row.agent}: {_figures([row])}" for row in own[:MOST_AGENTS])]
        if rest := own[MOST_AGENTS:]:
            lines.append(f"  {count(len(rest), 'other agent')}: {_figures(rest)}")
        if all(row.cost.unknown and not row.cost.dollars for row in own) and any(row.usage.total for row in own):
            lines.append(f'  To give it a price, add [prices."{model}"] to the settings.')
    return lines


def _figures(rows: Sequence[Spent]) -> str:
    spent = sum(rows[1:], rows[0])
    usage = spent.usage
    cached = f" ({usage.cache_read / usage.input:.0%} cached)" if usage.input else ""
    return f"{spent.cost} · {usage.input:,} in{cached} · {usage.output:,} out"
