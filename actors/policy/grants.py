"""What an agent may do by its grants, which only narrow, and by its kind. Everything here is pure."""

from attrs import frozen

from ivralo.actors.events import Kind
from ivralo.actors.specialist import Specialist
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


def narrow(specialist: Specialist, opener: Grants, lifted: Grants = frozenset()) -> Narrowed:
    """What an instance of `specialist` holds. `lifted` are account reads that the user lent to it."""
    lifted = lifted & ACCOUNT_READS & specialist.grants
    grants = (specialist.grants & (opener | lifted)) - GIT_WRITES
    if specialist.job and not grants & specialist.job:
        missing = " or ".join(sorted(specialist.job))
        raise Refusal(f"no {missing}: the {specialist.name} needs it for its job, and you have none to pass on")
    return Narrowed(grants, specialist.grants - grants, lifted)


def colleague_grants(specialist: Specialist) -> Grants:
    return frozenset(
        grant for grant in specialist.grants if grant in READS or grant == "send" or grant.startswith("mcp.")
    )


@frozen
class Role:
    """How the kinds of agent differ."""

    resident: bool = False
    """It keeps its conversation from task to task, and its instances outlive each task."""
    faces_user: bool = False
    """Its briefs are the user's own words. It alone may ask for a private read, an account or more steps."""
    numbered: bool = False
    """Its label ends in a number, and so takes no article."""
    acts_unattended: bool = False
    """`--allow` covers its changes when nobody is there to ask."""
    relation: str = ""
    """How a dialog's heading joins it to its opener, if not in the usual way."""
    stands_in: bool = False
    """It does its opener's own job, and so at that one's depth."""


ROLES: dict[Kind, Role] = {
    "main": Role(resident=True, faces_user=True, acts_unattended=True),
    "member": Role(resident=True, acts_unattended=True),
    "instance": Role(numbered=True),
    "coder": Role(numbered=True, acts_unattended=True),
    "attempt": Role(numbered=True, relation="one of", stands_in=True),
    "colleague": Role(relation="answering"),
}
