"""How the kinds of agent differ."""

from attrs import frozen

from ivralo.actors.events import Kind


@frozen
class Role:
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
