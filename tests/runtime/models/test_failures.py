import time
from email.utils import formatdate

import pytest

from ivralo.runtime.models.messages import ModelError, Overflow, Transient
from tests.support.dialects import KEY, ask
from tests.support.wire import document


async def failure(status, body, headers=None):
    with pytest.raises(ModelError) as caught:
        await ask("chat:m", document(status, body, headers))
    return caught.value


@pytest.mark.parametrize(
    "body",
    [{"error": {"message": "Nope"}}, [{"error": {"message": "Nope"}}], {"message": "Nope"}, {"error": "Nope"}, b"Nope"],
)
async def test_every_shape_of_error_is_read(body):
    assert str(await failure(400, body)) == "chat:m: the request was refused: Nope (HTTP 400)"


@pytest.mark.parametrize(
    ("error", "window"),
    [
        ({"code": "context_length_exceeded", "message": "Too much"}, None),
        ({"type": "exceed_context_size_error", "n_ctx": 8192}, 8192),
        ("This model's maximum context length is 4096 tokens", 4096),
        ("The number of tokens to keep is greater than the context length", None),
        ("Context size has been exceeded", None),
        ("the input length exceeds the context length", None),
        ("The input token count (9000) exceeds the maximum number of tokens allowed (8000)", 8000),
        ("prompt is too long: 210000 tokens > 200000 maximum", 200_000),
    ],
)
async def test_overflow(error, window):
    found = await failure(400, {"error": error})
    assert (type(found), found.window) == (Overflow, window)


@pytest.mark.parametrize(
    ("status", "error", "headers", "kind"),
    [
        *((status, "x", {}, Transient) for status in (408, 409, 429, 500, 503, 529)),
        *((status, "x", {}, ModelError) for status in (307, 400, 401, 402, 403, 404)),
        (429, {"code": "insufficient_quota"}, {}, ModelError),
        (429, {"message": "You exceeded your current quota"}, {}, Transient),
        (429, {"details": {"error_code": "enforced_spend_limit_reached"}}, {}, ModelError),
        (402, "x", {"retry-after": "1"}, Transient),
        (500, "x", {"x-should-retry": "false"}, ModelError),
        (400, "x", {"x-should-retry": "true"}, Transient),
        (500, "model requires more system memory", {}, ModelError),
    ],
)
async def test_what_is_retried(status, error, headers, kind):
    found = await failure(status, {"error": error}, headers)
    assert next(one for one in (Transient, Overflow, ModelError) if isinstance(found, one)) is kind


async def test_how_long_to_wait():
    async def wait(headers):
        return (await failure(429, {}, headers)).retry_after

    assert await wait({"retry-after-ms": "1500", "retry-after": "9"}) == 1.5
    assert await wait({"Retry-After": "9"}) == 9
    assert 3500 < await wait({"retry-after": formatdate(time.time() + 3600, usegmt=True)}) <= 3600
    assert await wait({"retry-after": "nan"}) is None


async def test_an_error_is_one_short_line_without_the_key():
    line = str(await failure(401, {"error": f"Bad key {KEY}\n\x1b[2J" + "and more " * 999}))
    assert KEY not in line
    assert line.isprintable() and len(line) < 700
    assert "Bad key" in line and "IVRALO_API_KEY" in line
