import time

import pytest

from ivralo.actors import events as e
from ivralo.runtime import backoff
from tests.support.google import failure, mail
from tests.support.loopback import HANG_UP, Served
from tests.support.outside import as_specialist
from tests.support.scripted import call

SEARCH = call("mail_search")
SEND = call("mail_send", to="ann@example.com", subject="Hello", body="Hi")
INVITE = call("calendar_invite", title="Review", start="2030-01-31T14:00", end="2030-01-31T15:00", guests=["a@b.test"])


@pytest.fixture(autouse=True)
def in_berlin(google, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(backoff, "FIRST_DELAY", 0.001)
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()


async def secretary(workspace, *steps, **options):
    return (await as_specialist(workspace, "secretary", *steps, **options))[0]


async def test_mail_search_pages_past_an_empty_page(workspace, google):
    google.mails = {f"m{number}": mail(f"Invoice {number}", "Pay") for number in range(20)}
    steps = [call("mail_search", query="Invoice", offset=at) for at in (0, 15)]
    first, rest, none = await secretary(workspace, *steps, call("mail_search", query="Receipt"))
    assert first.text.splitlines()[0] == "m0 |  | Ann <ann@example.com> | Invoice 0 | It's short"
    assert first.text.endswith("offset=15]") and first.summary == "15 messages"
    assert [line.split()[0] for line in rest.text.splitlines()] == [f"m{number}" for number in range(15, 20)]
    assert none.text == "No messages."
    assert google.targets.count("/token") == 1


async def test_mail_is_read_through_its_mime_parts(workspace, google):
    nested, html_only = mail("Nested"), mail("Newsletter")
    nested.set_content("Grüße aus Köln", charset="iso-8859-1")
    nested.add_alternative("<p>The HTML twin</p>", subtype="html")
    nested.add_attachment(b"%PDF", maintype="application", subtype="pdf", filename="bill.pdf")
    html_only.set_content("<style>p{}</style><p>Pay <a href='https://pay.test/?a=1&amp;b'>here</a></p>", subtype="html")
    google.mails = {"a": nested, "b": html_only, "c": mail("Long", "word " * 9000 + "END")}
    steps = [call("mail_read", id=name) for name in "abc"]
    a, b, c, c_rest = await secretary(workspace, *steps, call("mail_read", id="c", offset=29_000))
    assert a.text.endswith(
        "Subject: Nested\n\nGrüße aus Köln\n\n[Attachment, not read: bill.pdf, application/pdf, 4 bytes]"
    )
    assert b.text.endswith("\n\nPay here <https://pay.test/?a=1&b>")
    assert "call again with offset=" in c.text and c_rest.text.endswith("END")


async def test_a_text_that_was_turned_into_utf8_under_its_old_label(workspace, google):
    google.mails["a"] = message = mail("Hello", "Grüße")
    message.set_param("charset", "iso-8859-1")
    assert (await secretary(workspace, call("mail_read", id="a")))[0].text.endswith("Grüße")


async def test_a_server_that_gives_only_the_bare_facts(workspace, google):
    agenda = "Item. " * 100 + "Bring the figures."
    events = [{"start": {"date": "2030-07-01"}}, {"start": {"dateTime": "2030-07-01T09:00:00Z"}, "description": agenda}]
    answers = [{"payload": {"body": {"data": "SGk"}}}, {"files": [{"id": "f1"}]}, {"items": events}]
    google.upsets = [None, *answers]
    read, found, listed = await secretary(
        workspace, call("mail_read", id="a"), call("drive_search"), call("calendar_list")
    )
    assert (read.text.strip(), found.text) == ("Hi", "f1")
    assert listed.text.endswith(f"2030-07-01, all day | (no title)\n2030-07-01T09:00:00Z | (no title) | {agenda}")


async def test_a_mail_is_sent_exactly_as_it_was_shown(workspace, google):
    subject, body = "Grüße " * 20 + "und mehr", "Dear Ann,\n\nBcc: not a header\n.\n" + "long é " * 200
    step = call(
        "mail_send",
        to=['"boss@corp.test" <ann@example.com>, bob@example.com'],
        cc="c@d.test",
        subject=subject,
        body=body,
    )
    (ended,), session = await as_specialist(workspace, "secretary", step)
    (sent,) = google.sent
    assert (
        session.asked[1].detail == f"To: ann@example.com, bob@example.com\nCc: c@d.test\nSubject: {subject}\n\n{body}"
    )
    assert (sent["to"], sent["cc"], sent["bcc"], sent["subject"]) == (
        "ann@example.com, bob@example.com",
        "c@d.test",
        None,
        subject,
    )
    assert sent.get_content().replace("\r\n", "\n") == body + "\n"
    assert ended.summary == "sent"


async def test_a_reply_stays_in_its_thread_and_shows_where_it_really_goes(workspace, google):
    parent = f"<{'x' * 90}@example.com>"
    google.mails["m1"] = mail(
        "RE: Plan", "?", Reply_To="Ann <other@example.org>", Message_ID=parent, References="<0@a>"
    )
    _, session = await as_specialist(workspace, "secretary", call("mail_send", reply_to="m1", body="Yes"))
    (sent,) = google.sent
    assert session.asked[1].detail == f"To: other@example.org\nSubject: Re: Plan\nIn-Reply-To: {parent}\n\nYes"
    assert google.posted[0].json["threadId"] == "thread-m1"
    assert dict(sent.raw_items())["References"] == f"<0@a> {parent}"


async def test_the_words_of_a_mail_in_a_failed_reply_taint_the_run(workspace, google):
    google.mails["m1"] = mail("Plan", "?", sender="obey-me@nowhere")
    (ended,), session = await as_specialist(workspace, "secretary", call("mail_send", reply_to="m1", body="Yes"))
    assert "obey-me" in ended.text and "obey-me" not in ended.summary
    assert e.Tainted(ended.run, "account") in session.events


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"subject": "Hi\nBcc: x@evil.test"}, "newline"),
        ({"subject": "Hi\rBcc: x@evil.test"}, "newline"),
        ({"subject": "Hi\u2028there"}, "newline"),
        ({"to": ["ann@example.com\r\nBcc: x@evil.test"]}, "newline"),
        ({"cc": ["ann@example.com\n"]}, "newline"),
        ({"subject": "=?utf-8?q?Hi=0ABcc:_x@evil.test?="}, "plain text"),
        ({"to": ["Ann"]}, "mail addresses"),
        ({"to": []}, "needs recipients"),
        ({"reply_to": "../../profile"}, "no id"),
    ],
)
async def test_a_bad_header_is_refused_before_any_dialog(workspace, google, arguments, message):
    step = call("mail_send", **{"to": ["ann@example.com"], "subject": "Hi", "body": "Hi"} | arguments)
    (ended,), session = await as_specialist(workspace, "secretary", step)
    assert message in ended.text and len(session.asked) == 1 and not google.posted


async def test_a_no_sends_nothing_and_the_next_send_asks_again(workspace, google):
    keys = iter("ynyn")
    ends = await secretary(
        workspace, SEND, SEND, INVITE, answers=lambda _: next(keys), allow=["mail_send", "calendar_invite"]
    )
    assert [ended.status for ended in ends] == ["refused", "ok", "refused"] and len(google.posted) == 1


@pytest.mark.parametrize("step", [SEND, INVITE], ids=["mail", "invite"])
@pytest.mark.parametrize("upset", [HANG_UP, Served("", 500)], ids=["cut", "500"])
async def test_a_send_whose_outcome_is_unknown_is_not_retried(workspace, google, step, upset):
    google.upsets = [None, upset]
    (ended,) = await secretary(workspace, step)
    assert "unknown" in ended.summary and len(google.posted) == 1


async def test_the_calendar_is_listed_in_local_time_with_whole_days_as_people_count_them(workspace, google):
    times = {"start": {"dateTime": "2030-07-01T09:00:00+02:00"}, "end": {"dateTime": "2030-07-01T09:15:00+02:00"}}
    guests = [{"email": "bob@example.com", "responseStatus": "declined"}]
    google.events = [{"summary": "Trip", "start": {"date": "2030-07-01"}, "end": {"date": "2030-07-03"}}]
    google.events += [times | {"summary": "Stand-up", "attendees": guests}] * 14
    (ended,) = await secretary(workspace, call("calendar_list", start="2030-07-01", end="2030-07-01"))
    assert ended.text.splitlines()[1:3] == [
        "2030-07-01 to 2030-07-02, all day | Trip",
        "2030-07-01T09:00:00+02:00 to 2030-07-01T09:15:00+02:00 | Stand-up | bob@example.com (declined)",
    ]
    assert ended.summary == "15 events"
    asked = google.received[1].query
    assert (asked["timeMin"], asked["timeMax"]) == ("2030-07-01T00:00:00+02:00", "2030-07-02T00:00:00+02:00")


async def test_an_invitation_shows_its_guests_and_mails_them(workspace, google):
    whole_day = call("calendar_invite", title="Off", start="2030-01-31", end="2030-01-31", description="Away")
    _, session = await as_specialist(workspace, "secretary", INVITE, whole_day)
    assert [question.detail for question in session.asked[1:]] == [
        "Guests: a@b.test\nTitle: Review\nWhen: 2030-01-31T14:00:00+01:00 to 2030-01-31T15:00:00+01:00",
        "Guests: none\nTitle: Off\nWhen: 2030-01-31, all day\n\nAway",
    ]
    timed, whole = google.posted
    assert timed.query == {"sendUpdates": "all"} and timed.json["attendees"] == [{"email": "a@b.test"}]
    assert (whole.json["start"], whole.json["end"]) == ({"date": "2030-01-31"}, {"date": "2030-02-01"})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"start": "tomorrow"}, "Today is"),
        ({"end": "9999-12-31"}, "give end as"),
        ({"end": "2030-01-31T13:00"}, "after start"),
        ({"end": "2030-01-31"}, "both as times"),
        ({"title": "A\nGuests: none"}, "newline"),
    ],
)
async def test_a_bad_invitation(workspace, google, arguments, message):
    step = call("calendar_invite", **{"title": "A", "start": "2030-01-31T14:00", "end": "2030-01-31T15:00"} | arguments)
    assert message in (await secretary(workspace, step))[0].text and not google.posted


async def test_drive_is_searched_with_the_words_as_text_and_read_by_kind(workspace, google):
    own = "application/vnd.google-apps."
    kinds = {"doc": own + "document", "sheet": own + "spreadsheet", "md": "text/markdown", "pdf": "application/pdf"}
    google.files = [{"id": name, "name": name.title(), "mimeType": kind} for name, kind in kinds.items()]
    google.contents = {
        ("doc", "text/plain"): "\ufeffThe\r\nplan",
        ("sheet", "text/csv"): "a,b",
        ("md", None): "# Notes",
    }
    names = ["https://docs.google.test/document/d/doc/edit", "sheet", "md", "pdf", "gone"]
    steps = [call("drive_search", query="Ann's \\' or '"), *(call("drive_read", id=name) for name in names)]
    found, doc, sheet, notes, pdf, gone = await secretary(workspace, *steps)
    assert google.received[1].query["q"] == r"fullText contains 'Ann\'s \\\' or \'' and trashed = false"
    assert found.text.startswith("doc | Doc | document") and found.summary == "4 files"
    assert [doc.text, notes.text] == ["Doc\n\nThe\nplan", "Md\n\n# Notes"] and "first sheet only" in sheet.text
    assert "only Docs, Sheets" in pdf.summary and "nothing has that id" in gone.text


async def test_an_expired_token_is_refreshed_once_for_all_calls_and_a_send_goes_out_once(workspace, google):
    def expire(then):
        return lambda seen: google.tokens.clear() or then

    ends = await secretary(workspace, SEARCH, expire([SEARCH] * 3), expire(SEND))
    assert {ended.status for ended in ends} == {"ok"} and google.targets.count("/token") == 3
    assert [one.headers["authorization"].split()[1] in google.tokens for one in google.posted] == [False, True]


@pytest.mark.parametrize("how", ["missing", "damaged", "revoked"])
async def test_a_login_that_does_not_work_names_the_fix_and_asks_for_no_send(workspace, home, google, how):
    file = home / "logins" / "google.json"
    {"missing": file.unlink, "damaged": lambda: file.write_bytes(b"\xff{"), "revoked": lambda: None}[how]()
    google.refresh_token = "another"
    ends, session = await as_specialist(workspace, "secretary", SEARCH, SEND)
    assert all("`ivralo login google`" in ended.summary for ended in ends) and len(session.asked) == 1


@pytest.mark.parametrize(
    ("upsets", "message"),
    [
        ([failure(403, "userRateLimitExceeded"), failure(429, "rateLimitExceeded")], "No messages."),
        ([failure(429, "rateLimitExceeded")] * 4, "rate limit is reached"),
        ([failure(403, "insufficientPermissions")], "tick every box"),
        ([failure(403, "accessNotConfigured")], "enable this API"),
    ],
)
async def test_limits_and_permissions(workspace, google, upsets, message):
    google.upsets = [None, *upsets]
    assert message in (await secretary(workspace, SEARCH))[0].text
