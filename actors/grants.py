"""Grants, and how they narrow. Everything here is pure."""

from attrs import frozen

from ivralo.actors.presets.preset import Preset
from ivralo.runtime.errors import Refusal

Grants = frozenset[str]

GIT_WRITES = frozenset({"git.commit", "git.push"})
ACCOUNT_READS = frozenset({"github.read", "google.read"})
READS = frozenset({"code.read", "ops.read", "web.read"}) | ACCOUNT_READS
CODING = frozenset({"code.edit", "code.run"})
ALL = READS | CODING | GIT_WRITES | {"send"}
"""Every grant but `mcp.SERVER`, of which there is one for each server."""
MAIN = ALL - ACCOUNT_READS


@frozen
class Narrowed:
    grants: Grants
    without: Grants
    lifted: Grants = frozenset()


def narrow(preset: Preset, opener: Grants, lifted: Grants = frozenset()) -> Narrowed:
    """What an instance of `preset` holds. `lifted` are account reads that the user lent to it."""
    lifted = lifted & ACCOUNT_READS & preset.grants
    grants = (preset.grants & (opener | lifted)) - GIT_WRITES
    if preset.job and not grants & preset.job:
        missing = " or ".join(sorted(preset.job))
        raise Refusal(f"no {missing}: the {preset.name} needs it for its job, and you have none to pass on")
    return Narrowed(grants, preset.grants - grants, lifted)


def colleague_grants(preset: Preset) -> Grants:
    return frozenset(grant for grant in preset.grants if grant in READS or grant == "send" or grant.startswith("mcp."))
