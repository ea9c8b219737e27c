"""Sorts a server's complaint, in whatever shape it comes, into: try again, shorten the request, or give up."""

import json
import re
from collections.abc import Mapping
from typing import Any

from ivralo.runtime.backoff import retry_after
from ivralo.runtime.models.messages import Json, ModelError, Overflow, Transient

OVERFLOW = (
    r"context_length_exceeded|exceed_context_size_error|maximum context length is|prompt is too long"
    r"|(greater|longer) than the context length|context size has been exceeded|trying to keep the first"
    r"|exceeds? (the )?(available )?context (length|window|size|limit)|input token count.{0,80}exceeds the maximum"
)
WINDOW = r"(?:context length is|context length of only|maximum number of tokens allowed \(|tokens >) ?(\d{4,9})\b"
UNPAID = {"insufficient_quota", "enforced_spend_limit_reached", "billing_error"}
# An error inside a stream has no status of its own, only a name.
STATUSES = {
    "invalid_request_error": 400,
    "invalid_prompt": 400,
    "authentication_error": 401,
    "invalid_api_key": 401,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
}


def refusal(status: int, headers: Mapping[str, str], body: bytes) -> ModelError:
    """What a response other than a success means."""
    try:
        document = json.loads(body)
    except (ValueError, RecursionError):
        document = body.decode(errors="replace")
    return failure(document, status, headers)


def failure(document: Any, status: int | None = None, headers: Mapping[str, str] | None = None) -> ModelError:
    headers = headers or {}
    error = _unwrap(document)
    words = str(error.get("message") or error.get("detail") or error or "no reason given")
    details = error["details"] if isinstance(error.get("details"), dict) else {}
    codes = [str(code) for code in (details.get("error_code"), error.get("code"), error.get("type"))]
    status = status or _status_of(codes)
    said = words.rstrip(". \n") + (f" (HTTP {status})" if status else "")
    wait = retry_after(headers)

    if status != 429 and re.search(OVERFLOW, f"{codes} {words}", re.IGNORECASE):
        return Overflow(f"the request does not fit the model's window: {said}", _window(error, words))
    if UNPAID.intersection(codes) or (status == 402 and wait is None):
        return ModelError(f"the account is out of credit or quota: {said}. Add credit, or choose another model")
    if status in (401, 403):
        return ModelError(
            f"the key was refused: {said}. Set IVRALO_API_KEY, or the provider's variable, to a valid one"
        )
    if "requires more system memory" in words:
        return ModelError(f"{said}. Lower context_window, or choose a smaller model")
    passing = status is None or status in (402, 408, 409, 429) or (status >= 500 and status != 501)
    if {"true": True, "false": False}.get(headers.get("x-should-retry", ""), passing):
        return Transient(f"{'rate limit' if status == 429 else 'server error'}: {said}", wait)
    if status in (404, 405) or (status and status < 400):
        return ModelError(f"no such model or address: {said}. Check the model's name and base_url")
    return ModelError(f"the request was refused: {said}")


def _unwrap(document: Any) -> Json:
    if isinstance(document, list) and document:
        document = document[0]
    if isinstance(document, dict) and isinstance(inner := document.get("error"), dict | str) and inner:
        document = inner if isinstance(inner, dict) else {"message": inner} | document
    return document if isinstance(document, dict) else {"message": document} if document else {}


def _status_of(codes: list[str]) -> int | None:
    for code in codes:
        if status := int(code) if re.fullmatch(r"[45][0-9][0-9]", code) else STATUSES.get(code):
            return status
    return None


def _window(error: Json, words: str) -> int | None:
    if type(size := error.get("n_ctx")) is int and size > 0:
        return size
    return int(found[1]) or None if (found := re.search(WINDOW, words)) else None
