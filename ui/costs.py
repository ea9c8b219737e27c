"""A session's spending, as lines for people."""

from collections.abc import Sequence

from ivralo.actors.record.summary import Spent
from ivralo.runtime.text import count

MOST_AGENTS = 20
"""For each model."""


def cost_lines(rows: Sequence[Spent]) -> list[str]:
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
