"""Sorts a server's complaint, in whatever shape it comes, into: try again, shorten the request, or give up."""

import json
import re
from collections.abc import Mapping
from typing import Any

from ivralo.runtime.backoff import retry_after
from ivralo.runtime.models.messages import Json, ModelError, Overflow, Transient, Unexplained

OVERFLOW = (
    r"context_length_exceeded|exceed_context_size_error|maximum context length is|prompt is too long"
    r"|(greater|longer) than the context length|context size has been exceeded|trying to keep the first"
    r"|exceeds? (the )?(available )?context (length|window|size|limit)|input token count.{0,80}exceeds the maximum"
    r"|maximum prompt length is|too large for model with|exceeded model token limit|input is too long"
)
"""Wordings that save a step. Any other refusal of a large request leads to a compaction too."""
WINDOW = r"(?:length is|context length of only|number of tokens allowed \(|tokens >|token limit:) ?(\d{4,9})\b"
POLICY = r"\w+_policy(_violation)?|data_residency_mismatch|content_filter|ResponsibleAIPolicyViolation"
MOST_WRAPPINGS = 4
UNPAID = {"insufficient_quota", "enforced_spend_limit_reached", "billing_error"}
OUTAGES = {"api_error", "overloaded_error", "server_error", "server_is_overloaded", "timeout_error"}
BAD_KEY = r"API.key.(not.valid|invalid|expired)|(Incorrect|invalid).API.key"
# An error inside a stream has no status of its own, only a name.
STATUSES = {
    "invalid_request_error": 400,
    "invalid_prompt": 400,
    "BadRequestError": 400,
    "InvalidParameter": 400,
    "authentication_error": 401,
    "invalid_api_key": 401,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
}


class BadKey(ModelError):
    pass


def refusal(status: int, headers: Mapping[str, str], body: bytes) -> ModelError:
    """What a response other than a success means."""
    try:
        document = json.loads(body)
    except (ValueError, RecursionError):
        document = body.decode(errors="replace")
    return failure(document, status, headers)


def failure(document: Any, status: int | None = None, headers: Mapping[str, str] | None = None) -> ModelError:
    headers = headers or {}
    layers = _layers(document)
    words = _words(layers)
    codes = [code for layer in layers for code in _codes(layer)]
    status = status or _status_of(codes)
    said = words.rstrip(". \n") + (f" (HTTP {status})" if status else "")
    wait = retry_after(headers)

    if isinstance(metadata := layers[0].get("metadata"), dict) and "flagged_input" in metadata:
        codes.append("content_filter")  # OpenRouter's moderation has no code of its own.
    if policy := next((code for code in codes if re.fullmatch(POLICY, code)), None):
        return ModelError(f"the provider's policy stopped the request ({policy}): {said}")
    if status == 413 or (status != 429 and re.search(OVERFLOW, f"{codes} {words}", re.IGNORECASE)):
        overflow = Overflow(f"the request does not fit the model's window: {said}", _window(layers[-1], words))
        overflow.may_concede = status == 413
        return overflow
    if UNPAID.intersection(codes) or (status == 402 and wait is None):
        return ModelError(f"the account is out of credit or quota: {said}. Add credit, or choose another model")
    if status in (401, 403) or re.search(BAD_KEY, f"{codes} {words}", re.IGNORECASE):
        return BadKey(f"the key was refused: {said}. Set IVRALO_API_KEY, or the provider's variable, to a valid one")
    if "requires more system memory" in words:
        return ModelError(f"{said}. Lower context_window, or choose a smaller model")
    error = _by_status(status, said, wait, headers)
    # llama.cpp answers 500 to an image that it cannot read, and OpenRouter 404.
    error.may_concede = status in (None, 400, 404, 415, 422, 500)
    if isinstance(error, Transient):
        error.doubtful = status in (None, 500) and not OUTAGES.intersection(codes)
    return error


def _by_status(status: int | None, said: str, wait: float | None, headers: Mapping[str, str]) -> ModelError:
    passing = status is None or status in (402, 408, 409, 429) or (status >= 500 and status != 501)
    if {"true": True, "false": False}.get(headers.get("x-should-retry", ""), passing):
        return Transient(f"{'rate limit' if status == 429 else 'server error'}: {said}", wait)
    if status in (404, 405) or (status and status < 400):
        return ModelError(f"no such model or address: {said}. Check the model's name and base_url")
    return Unexplained(f"the request was refused: {said}")


def _layers(document: Any) -> list[Json]:
    """The error, then each that it wraps. Gateways put the real one in a field, or as JSON inside their message."""
    layers = [_unwrap(document)]
    while len(layers) <= MOST_WRAPPINGS:
        outer = layers[-1]
        raw = outer["metadata"].get("raw") if isinstance(outer.get("metadata"), dict) else None
        inner = raw or outer.get("innererror") or outer.get("inner_error")
        if isinstance(text := inner or outer.get("message"), str):
            inner = _json_in(text) or inner
        if not inner:
            break
        layers.append(_unwrap(inner))
    return layers


def _json_in(text: str) -> Json | None:
    try:
        found = json.JSONDecoder().raw_decode(text, text.index("{"))[0]
    except (ValueError, RecursionError):
        return None
    return dict(found) if found.keys() & {"error", "message"} else None


def _words(layers: list[Json]) -> str:
    said = [str(layer.get("message") or layer.get("detail") or "") for layer in layers]
    # A message that quotes the next one as JSON gives only what it says before that.
    parts = [text[: text.index("{")] if _json_in(text) else text for text in said[:-1]] + said[-1:]
    words = ": ".join(dict.fromkeys(filter(None, (part.rstrip(" :-[") for part in parts))))
    return words or str(layers[0] or "no reason given")


def _codes(error: Json) -> list[str]:
    details = error["details"] if isinstance(error.get("details"), dict) else {}
    return [str(code) for code in (details.get("error_code"), error.get("code"), error.get("type"))]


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
