"""The user's mail, calendar and Drive."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar, Self

from attrs import frozen

from ivralo.actors.events import Source
from ivralo.actors.tools.base import Context, Effect, Outcome, Tool, argument
from ivralo.actors.tools.outside import Send, as_list, check_search, in_parts
from ivralo.runtime.errors import Problem
from ivralo.runtime.models.messages import Json

if TYPE_CHECKING:
    from ivralo.runtime.services.google.client import Google
    from ivralo.runtime.services.google.composing import Letter

_TIME = "2030-01-31 or 2030-01-31T14:00"
_MOST_MAILS = 15
_MOST_LISTED = 50


class _Reading(Tool):
    grants = frozenset({"google.read"})
    effect = Effect.NONE
    reads: ClassVar[Source | None] = "account"


@frozen
class MailSearch(_Reading):
    """Search the user's mail, newest first."""

    name = "mail_search"
    evidence = "query"

    query: str = argument("Such as: from:ann is:unread invoice", "")
    offset: int = 0

    def subject(self) -> str:
        return self.query

    async def run(self, context: Context) -> Outcome:
        from ivralo.runtime.services.google.gmail import search_mail

        check_search(self.query, self.offset)
        lines, more = await search_mail(await _google(context), self.query, self.offset, _MOST_MAILS)
        return as_list(context, lines, "message", self.offset, more)


@frozen
class MailRead(_Reading):
    """Read a message."""

    name = "mail_read"

    id: str
    offset: int = 0

    async def run(self, context: Context) -> Outcome:
        from ivralo.runtime.services.google.gmail import read_mail

        google = await _google(context)
        return await in_parts(context, (self.name, self.id), self.offset, lambda: read_mail(google, self.id))


@frozen
class CalendarList(_Reading):
    """List the user's events; by default, of the week from today."""

    name = "calendar_list"

    start: str = argument(_TIME, "")
    end: str = ""
    query: str = ""
    offset: int = 0

    def subject(self) -> str:
        return " ".join(filter(None, [self.start, self.end and f"to {self.end}", self.query]))

    async def run(self, context: Context) -> Outcome:
        from ivralo.runtime.services.google.calendar import list_events, span

        check_search(self.query, self.offset)
        first, last = span(self.start, self.end)
        lines, more = await list_events(await _google(context), first, last, self.query, self.offset, _MOST_LISTED)
        title = f"From {first:%A} {first.isoformat()} until {last.isoformat()}:"
        return as_list(context, lines, "event", self.offset, more, title)


@frozen
class DriveSearch(_Reading):
    """Find Drive files by words in their name or text; with none, the latest."""

    name = "drive_search"
    evidence = "query"

    query: str = ""
    offset: int = 0

    def subject(self) -> str:
        return self.query

    async def run(self, context: Context) -> Outcome:
        from ivralo.runtime.services.google.drive import search_drive

        check_search(self.query, self.offset)
        lines, more, complete = await search_drive(await _google(context), self.query, self.offset, _MOST_LISTED)
        return as_list(context, lines, "file", self.offset, more, complete=complete)


@frozen
class DriveRead(_Reading):
    """Read a Drive file as text."""

    name = "drive_read"

    id: str = argument("Its id or link")
    offset: int = 0

    async def run(self, context: Context) -> Outcome:
        from ivralo.runtime.services.google.drive import read_file

        google = await _google(context)
        return await in_parts(context, (self.name, self.id), self.offset, lambda: read_file(google, self.id))


@frozen
class MailSend(Send["Letter"]):
    """Send a mail or a reply."""

    name = "mail_send"
    grants = frozenset({"google.read", "send"})

    body: str
    to: tuple[str, ...] = ()
    title: str = argument("The subject line", "")
    cc: tuple[str, ...] = ()
    reply_to: str = argument("Id of the message to answer; it supplies `to` and `title`", "")

    @classmethod
    def parse(cls, arguments: Json) -> Self:
        # The field cannot be called `subject`, which is a method of every tool; models call it that all the same.
        return super().parse({"title" if key == "subject" else key: value for key, value in arguments.items()})

    def subject(self) -> str:
        return ", ".join(self.to) or f"reply to {self.reply_to}"

    async def compose(self, context: Context) -> tuple[Letter, str]:
        from ivralo.runtime.services.google.composing import write_letter

        if not self.body.strip():
            raise Problem("body is empty")
        google = await _google(context)
        if self.reply_to:
            # The original is read before the gate, and its words show in an error or in a send that is refused.
            context.absorb(frozenset({"account"}))
        letter = await write_letter(google, self.to, self.cc, self.title, self.body, self.reply_to)
        return letter, letter.shown()

    async def deliver(self, context: Context, message: Letter) -> Outcome:
        from ivralo.runtime.services.google.composing import send_letter

        return Outcome(f"Sent, as message {await send_letter(await _google(context), message)}.", "sent")


@frozen
class CalendarInvite(Send[dict[str, Any]]):
    """Add an event to the user's calendar and mail its guests."""

    name = "calendar_invite"
    grants = frozenset({"google.read", "send"})

    title: str
    start: str = argument(_TIME)
    end: str = argument()
    guests: tuple[str, ...] = ()
    description: str = ""
    location: str = ""

    def subject(self) -> str:
        return f"{self.title} {self.start}"

    async def compose(self, context: Context) -> tuple[dict[str, Any], str]:
        from ivralo.runtime.services.google.calendar import invitation, show_invitation

        if not (self.title.strip() and self.start.strip() and self.end.strip()):
            raise Problem("an event needs a title, a start and an end")
        await _google(context)
        event = invitation(self.title, self.start, self.end, self.guests, self.description, self.location)
        return event, show_invitation(event)

    async def deliver(self, context: Context, message: dict[str, Any]) -> Outcome:
        from ivralo.runtime.services.google.calendar import invite

        address = await invite(await _google(context), message)
        return Outcome(f"Created: {address}".removesuffix(": "), "created", outside=address)


async def _google(context: Context) -> Google:
    """It fails without a login, so that nobody is asked to approve what cannot be sent."""
    from ivralo.runtime.services.google.client import open_google

    home, address = context.checkout.home, context.settings.google.api_url
    google = await context.shared.get(open_google, lambda: open_google(home, address))
    await google.token()
    return google
