"""The user's own Google calendar."""

from collections.abc import Sequence
from datetime import date, datetime, time, timedelta

from ivralo.runtime.errors import Problem
from ivralo.runtime.services.account import Table
from ivralo.runtime.services.google.client import Google
from ivralo.runtime.services.google.composing import header_text, recipients
from ivralo.runtime.text import one_line

_EVENTS = "/calendar/v3/calendars/primary/events"
_LONGEST_FACT = 2000
_DAY = timedelta(days=1)


def span(start: str, end: str) -> tuple[datetime, datetime]:
    """By default the week from today. A bare date as `end` means the whole of that day."""
    first = _moment(start or date.today().isoformat(), "start")
    last = _moment(end, "end", closing=True) if end else first + 7 * _DAY
    if last <= first:
        raise Problem("end must be after start")
    return first, last


async def list_events(
    google: Google, first: datetime, last: datetime, query: str, offset: int, most: int
) -> tuple[list[str], bool]:
    parameters = {"timeMin": first.isoformat(), "timeMax": last.isoformat(), "singleEvents": "true"}
    parameters |= {"orderBy": "startTime"} | ({"q": query} if query else {})
    events, more, _ = await google.listing(google.url(_EVENTS), parameters, "items", offset + most)
    return [_line(event) for event in events[offset:]], more


def invitation(title: str, start: str, end: str, guests: Sequence[str], description: str, location: str) -> Table:
    first, last = span(start, end)
    if _is_date(start) != _is_date(end):
        raise Problem("give start and end both as times, or both as dates for whole days")
    times = [
        {"date": at.date().isoformat()} if _is_date(start) else {"dateTime": at.isoformat()} for at in (first, last)
    ]
    return {
        "summary": header_text(title, "title"),
        "start": times[0],
        "end": times[1],
        "attendees": [{"email": address} for address in recipients(guests, "guests")],
        "location": header_text(location, "location"),
        "description": description,
    }


def show_invitation(event: Table) -> str:
    head = [f"Guests: {_guests(event) or 'none'}", f"Title: {event['summary']}", f"When: {_when(event)}"]
    head += [f"Where: {event['location']}"] if event["location"] else []
    return "\n".join([*head, "", event["description"]]).rstrip("\n")


async def invite(google: Google, event: Table) -> str:
    """Gives the address of the event."""
    return str((await google.send(google.url(_EVENTS), event, {"sendUpdates": "all"})).get("htmlLink", ""))


def _is_date(text: str) -> bool:
    return len(text.strip()) <= len("2030-01-31")


def _moment(text: str, name: str, *, closing: bool = False) -> datetime:
    try:
        if _is_date(text):
            day = date.fromisoformat(text.strip())
            return datetime.combine(day + _DAY if closing else day, time()).astimezone()
        moment = datetime.fromisoformat(text.strip())
        return moment if moment.tzinfo else moment.astimezone()
    except (ValueError, OverflowError):
        raise Problem(f"give {name} as 2030-01-31 or 2030-01-31T14:00. Today is {date.today():%A %Y-%m-%d}") from None


def _when(event: Table) -> str:
    start, end = event.get("start", {}), event.get("end", {})
    if "date" not in start:
        return " to ".join(filter(None, [start.get("dateTime"), end.get("dateTime")]))
    last = (date.fromisoformat(end.get("date", start["date"])) - _DAY).isoformat()  # Google names the day after.
    return f"{start['date']}{f' to {last}' if last > start['date'] else ''}, all day"


def _guests(event: Table) -> str:
    return ", ".join(
        guest.get("email", "") + (f" ({guest['responseStatus']})" if "responseStatus" in guest else "")
        for guest in event.get("attendees", ())
    )


def _line(event: Table) -> str:
    facts = [_when(event), event.get("summary", "(no title)"), event.get("location"), _guests(event)]
    facts += [event.get("hangoutLink"), event.get("description")]
    return " | ".join(one_line(fact, _LONGEST_FACT) for fact in facts if fact)
