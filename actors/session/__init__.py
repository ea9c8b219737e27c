"""A session, through which programs and screens drive the agents."""

from ivralo.actors.session.opening import open_session as open_session
from ivralo.actors.session.session import MOST_PROMPT as MOST_PROMPT, Session as Session, check_prompt as check_prompt
