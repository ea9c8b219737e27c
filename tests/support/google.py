"""Gmail, Calendar, Drive and Google's login on loopback, the first three checked against their discovery documents."""

import base64
import hashlib
from email import message_from_bytes, policy
from email.message import EmailMessage
from urllib.parse import parse_qsl, urlencode

from ivralo.runtime.services.google.client import google_login
from tests.support.contracts import google_document
from tests.support.loopback import Served, Site, redirect

CLIENT = {"client_id": "test-client", "client_secret": "test-secret"}
SCOPES = [
    f"https://www.googleapis.com/auth/{name}"
    for name in ("gmail.readonly", "gmail.send", "calendar.events", "drive.readonly")
]
MOST_IN_A_PAGE = 12


def mail(subject, text=None, sender="Ann <ann@example.com>", **headers):
    message = EmailMessage()
    message["From"], message["To"], message["Subject"] = sender, "me@example.com", subject
    for name, value in headers.items():
        message[name.replace("_", "-")] = value
    if text is not None:
        message.set_content(text)
    return message


def failure(status, reason, message="", **headers):
    return Served({"error": {"code": status, "message": message, "errors": [{"reason": reason}]}}, status, headers)


class FakeGoogle(Site):
    def __init__(self):
        super().__init__()
        self.mails, self.events, self.files, self.contents, self.held_back = {}, [], [], {}, {}
        self.refresh_token, self.tokens, self.scopes, self.consent = "test-refresh", [], SCOPES, None

    @property
    def settings(self):
        return f'[google]\napi_url = "{self.url}"\n'

    def log_in(self, home):
        google_login(home, self.url).save(CLIENT | {"refresh_token": self.refresh_token})

    @property
    def posted(self):
        return [request for request in self.received if request.method == "POST" and request.path != "/token"]

    @property
    def sent(self):
        raw = [request.json["raw"] for request in self.posted if request.path.endswith("/send")]
        return [message_from_bytes(base64.urlsafe_b64decode(one), policy=policy.default) for one in raw]

    def answer(self, request):
        if request.path == "/o/oauth2/v2/auth":
            return self._authorise(request.query)
        if request.path == "/token":
            return self._give_token(dict(parse_qsl(request.body.decode())))
        document = google_document(request.path)
        method = document.check_request(request, SCOPES)
        if request.headers["authorization"].removeprefix("Bearer ") not in self.tokens:
            return failure(401, "authError")
        try:
            reply = self._carry_out(method["id"], request)
        except LookupError:
            return failure(404, "notFound", "Requested entity was not found.")
        if isinstance(reply, dict):
            document.check(reply, method["response"])
        return reply

    def _authorise(self, query):
        assert (query["client_id"], query["access_type"]) == (CLIENT["client_id"], "offline")
        assert query["code_challenge_method"] == "S256" and query["scope"].split() == SCOPES
        self.consent = query
        outcome = {"code": "test-code"} if self.scopes else {"error": "access_denied"}
        return redirect(f"{query['redirect_uri']}?{urlencode(outcome | {'state': query['state']})}")

    def _give_token(self, form):
        if form["grant_type"] == "authorization_code":
            digest = base64.urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest())
            assert (form["code"], digest.decode().rstrip("=")) == ("test-code", self.consent["code_challenge"])
            extra = {"refresh_token": self.refresh_token, "scope": " ".join(self.scopes)}
        elif form == CLIENT | {"refresh_token": self.refresh_token, "grant_type": "refresh_token"}:
            extra = {}
        else:
            return Served({"error": "invalid_grant"}, 400)
        self.tokens.append(token := f"access-{len(self.received)}")
        return {"access_token": token, "token_type": "Bearer", "expires_in": 3599} | extra

    def _carry_out(self, method, request):
        name = request.path.removesuffix("/export").rpartition("/")[2]
        match method:
            case "gmail.users.messages.list":
                found = [{"id": key} for key, one in self.mails.items() if request.query["q"] in one["subject"]]
                return self._page(request, "messages", found)
            case "gmail.users.messages.get":
                payload = self._part(self.mails[name])
                payload = payload if request.query["format"] == "full" else {"headers": payload["headers"]}
                return {"id": name, "threadId": f"thread-{name}", "snippet": "It&#39;s short", "payload": payload}
            case "gmail.users.messages.attachments.get":
                return self.held_back[name]
            case "gmail.users.messages.send":
                return {"id": "sent1"}
            case "calendar.events.list":
                return self._page(request, "items", self.events)
            case "calendar.events.insert":
                return request.json | {"htmlLink": "https://calendar.test/event1"}
            case "drive.files.list":
                return self._page(request, "files", self.files)
            case "drive.files.get" if "alt" not in request.query:
                return {file["id"]: file for file in self.files}[name]
            case "drive.files.get" | "drive.files.export":
                return Served(self.contents[name, request.query.get("mimeType")])

    def _page(self, request, key, items):
        """The second page is empty and yet not the last, as Google's may be."""
        token = request.query.get("pageToken", "0")
        if token == "gap":
            return {"nextPageToken": str(MOST_IN_A_PAGE)}
        end = int(token) + MOST_IN_A_PAGE
        following = {"nextPageToken": "gap" if token == "0" else str(end)} if items[end:] else {}
        return ({key: items[int(token) : end]} if items else {}) | following

    def _part(self, part):
        headers = [{"name": name, "value": str(value)} for name, value in part.items()]
        described = {"mimeType": part.get_content_type(), "filename": part.get_filename(""), "headers": headers}
        if part.is_multipart():
            return described | {"body": {"size": 0}, "parts": [self._part(one) for one in part.iter_parts()]}
        data = part.get_payload(decode=True) or b""
        body = {"size": len(data), "data": base64.urlsafe_b64encode(data).decode().rstrip("=")}
        if described["filename"] or len(data) > 20_000:
            self.held_back[key := f"held{len(data)}"] = body
            body = {"size": len(data), "attachmentId": key}
        return described | {"body": body}
