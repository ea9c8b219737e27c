"""Text for people, in the same words on every screen."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from ivralo.runtime.text import count, listed

if TYPE_CHECKING:
    from collections.abc import Sequence

    from ivralo.actors.events import Instance, Summary

# C0 and C1 controls but for tab and line feed, lone surrogates, and the marks that reorder a line.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\u2028-\u202e\u2066-\u2069]")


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
        *([f"Check: {summary.check}"] if summary.check else []),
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
