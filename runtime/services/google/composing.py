"""Writing and sending mail."""

import base64
import re
from collections.abc import Sequence
from email import message_from_bytes, policy
from email.message import EmailMessage
from email.utils import getaddresses

from attrs import frozen

from ivralo.runtime.errors import Problem, Refusal
from ivralo.runtime.services.google.client import Google
from ivralo.runtime.services.google.gmail import headers_of, messages_url, outline

MOST_HEADER = 900
# Folded at the usual 78 columns, a long message id would be encoded, and then match no message.
_ON_THE_WIRE = policy.SMTP.clone(max_line_length=998)
_ADDRESS = re.compile(r"[\w!#$%&'*+/=^`{|}~-]+(\.[\w!#$%&'*+/=^`{|}~-]+)*@[\w-]+(\.[\w-]+)+", re.ASCII)
_MESSAGE_ID = re.compile(r"<(?![^<>]*=\?)[!-;=?-~]{1,250}>")
_CONTROL = re.compile("[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028\u2029]")


@frozen
class Letter:
    raw: bytes
    thread: str | None

    def shown(self) -> str:
        """Read back from the bytes that will be sent, so that the two cannot differ."""
        message = message_from_bytes(self.raw, policy=policy.default)
        head = [f"{name}: {message[name]}" for name in ("To", "Cc", "Subject", "In-Reply-To") if name in message]
        return "\n".join([*head, "", message.get_content().replace("\r\n", "\n").removesuffix("\n")])


def header_text(text: str, name: str) -> str:
    if _CONTROL.search(text):
        raise Refusal(f"{name} holds a newline or another control character, which a header may not")
    return text.strip()


def recipients(entries: Sequence[str], name: str) -> list[str]:
    """Bare addresses: a display name could pass one recipient off as another."""
    found = [address for entry in entries for _, address in getaddresses([header_text(entry, name)])]
    if wrong := [address for address in found if not _ADDRESS.fullmatch(address)]:
        raise Problem(f"{name} must hold mail addresses such as ann@example.com\nThis is none: {wrong[0]!r:.80}")
    return list(dict.fromkeys(found))


async def write_letter(
    google: Google, to: Sequence[str], cc: Sequence[str], subject: str, body: str, reply_to: str
) -> Letter:
    message, thread = EmailMessage(policy.SMTP), None
    subject, to, cc = header_text(subject, "the subject"), recipients(to, "to"), recipients(cc, "cc")
    if reply_to:
        original = await outline(google, reply_to)
        headers = {name: " ".join(value.split()) for name, value in headers_of(original.get("payload", {})).items()}
        answer_to = "to" if "SENT" in original.get("labelIds", ()) else "reply-to" if "reply-to" in headers else "from"
        to = to or recipients([headers.get(answer_to, "")], "the sender of that message")
        # Gmail keeps a reply in its thread only under the same subject.
        subject = subject or _CONTROL.sub(" ", "Re: " + re.sub(r"(?i)^(re: *)+", "", headers.get("subject", "")))
        thread = original.get("threadId")
        if parent := _MESSAGE_ID.findall(headers.get("message-id", ""))[:1]:
            message["In-Reply-To"] = parent[0]
            message["References"] = " ".join([*_MESSAGE_ID.findall(headers.get("references", ""))[-20:], *parent])
    if not to or not subject:
        raise Problem("a mail needs recipients and a subject line, or reply_to")
    # The mail library would decode such a word, and with it a newline.
    if len(subject) > MOST_HEADER or re.search(r"=\?.*\?=", subject):
        raise Problem(f"give the subject as plain text of at most {MOST_HEADER} characters, with no =?...?= in it")
    message["To"], message["Subject"] = ", ".join(to), subject
    if cc:
        message["Cc"] = ", ".join(cc)
    message.set_content(body, cte="quoted-printable")
    return Letter(message.as_bytes(policy=_ON_THE_WIRE), thread)


async def send_letter(google: Google, letter: Letter) -> str:
    """Gives the id of the message."""
    thread = {"threadId": letter.thread} if letter.thread else {}
    body = {"raw": base64.urlsafe_b64encode(letter.raw).decode(), **thread}
    return str((await google.send(messages_url(google, "/send"), body)).get("id", "unknown"))
