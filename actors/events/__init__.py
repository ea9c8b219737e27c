"""Everything that happens in a session, as one stream. Screens, the store and reports all read it.

A `wire_name` or a field, once released, keeps its meaning. A new field needs a default, and if that would be wrong for
stored events, a higher `VERSION` and a step in `record/upgrades.py`.
"""

from ivralo.actors.events.changes import *  # noqa: F403
from ivralo.actors.events.parts import *  # noqa: F403
from ivralo.actors.events.progress import *  # noqa: F403
from ivralo.actors.events.runs import *  # noqa: F403

VERSION = 2
