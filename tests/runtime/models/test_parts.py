"""Messages made of parts: what each protocol sends for them, and how they are stored."""

import json
from pathlib import Path

import cattrs
import pytest
from attrs import evolve

from ivralo.actors.events import Compacted, Replied
from ivralo.actors.record.wire import to_json
from ivralo.runtime.models import serialization
from ivralo.runtime.models.messages import Assistant, Call, Image, Reasoning, Request, Result, Text, User
from ivralo.runtime.models.sizes import message_size
from tests.support.dialects import ask, block, delta, ending, item, stop
from tests.support.wire import document, json_lines, sse

RELEASED = json.loads((Path(__file__).parents[2] / "fixtures/messages-0.1.0.json").read_text())
"""Histories as version 0.1.0 stored them, each with what that version sent for it."""
THOUGHTFUL = {
    "anthropic:m": [
        sse(
            *block(0, {"type": "thinking"}, {"thinking": "hm"}, {"signature": "s"}),
            *block(1, {"type": "text", "text": "ok"}),
            *stop(),
        )
    ],
    "openai:m": [
        sse(
            item(type="reasoning", encrypted_content="e", summary=[{"type": "summary_text", "text": "hm"}]),
            item(type="message", content=[{"text": "ok"}]),
            ending(),
        )
    ],
    "chat:m": [sse(delta(reasoning_content="hm"), delta("stop", content="ok"), "[DONE]")],
    "ollama:m": [document(404, {}), json_lines({"message": {"thinking": "hm", "content": "ok"}, "done": True})],
}
PNG, JPEG = Image("image/png", "UE5H"), Image("image/jpeg", "SlBH")
PNG_URL, JPEG_URL = "data:image/png;base64,UE5H", "data:image/jpeg;base64,SlBH"
A, B = Call("a", "read_file", "{}"), Call("b", "read_file", "{}")
SEEING = User("Look.", (PNG,)), Assistant("", (A, B)), Result("a", "", images=(JPEG,)), Result("b", "text")


def load(data, kind):
    converter = cattrs.Converter()
    serialization.configure(converter)
    return converter.structure(json.loads(json.dumps(data)), kind)


async def sent_for(spec, *history):
    _, got = await ask(spec, *THOUGHTFUL[spec], sent=Request("", history))
    return got.body.get("messages") or got.body["input"]


@pytest.mark.parametrize("spec", THOUGHTFUL)
async def test_reasoning_is_a_part_that_survives_the_store(spec):
    reply, _ = await ask(spec, *THOUGHTFUL[spec])
    assert [(type(part), part.text) for part in reply.message.parts] == [(Reasoning, "hm"), (Text, "ok")]
    event = Replied("run", reply.message)
    assert load(to_json(event), Replied) == event


@pytest.mark.parametrize("writer", THOUGHTFUL)
async def test_reasoning_goes_back_by_its_own_protocol_only(writer):
    """One name can lead to several protocols: `chat` speaks three, depending on the address."""
    reply, _ = await ask(writer, *THOUGHTFUL[writer])
    for reader in THOUGHTFUL:
        sent = await sent_for(reader, User("q"), evolve(reply.message, model=reader, bound_to=""), User("r"))
        assert ('"hm"' in json.dumps(sent)) == (reader == writer)


def test_changed_text_and_calls_win_over_the_layout():
    thought = Reasoning("hm")
    message = Assistant("One.\n\nTwo.", (A, B), layout=(thought, Text("One."), None, Text("Two."), None))
    assert message.parts == [thought, Text("One."), A, Text("Two."), B]
    assert evolve(message, calls=()).parts == [thought, Text("One."), Text("Two.")]
    assert evolve(message, text="Cut.").parts == [thought, Text("Cut."), A, B]
    assert Assistant("", (A,), layout=(thought, Text("{}"))).parts == [thought, A]


async def test_images_in_anthropics_form():
    user, _, results = await sent_for("anthropic:m", *SEEING)
    png, jpeg = ({"type": "base64", "media_type": one.media_type, "data": one.data} for one in (PNG, JPEG))
    assert [part.get("text") or part["source"] for part in user["content"]] == ["Look.", png]
    assert [part["content"] for part in results["content"]] == [[{"type": "image", "source": jpeg}], "text"]


async def test_images_in_the_form_of_responses():
    user, *_, first, second = await sent_for("openai:m", *SEEING)
    png, jpeg = ({"type": "input_image", "image_url": url, "detail": "auto"} for url in (PNG_URL, JPEG_URL))
    assert user["content"] == [{"type": "input_text", "text": "Look."}, png]
    assert (first["output"], second["output"]) == ([jpeg], "text")


async def test_images_in_ollamas_form():
    assert [one.get("images") for one in await sent_for("ollama:m", *SEEING)] == [["UE5H"], None, ["SlBH"], None]


@pytest.mark.parametrize("after", [[], [User("And?")], [Assistant("Seen.")]])
async def test_over_chat_a_results_images_follow_all_the_results(after):
    user, _, first, second, moved, *rest = await sent_for("chat:m", *SEEING, *after)
    png, jpeg = ({"type": "image_url", "image_url": {"url": url}} for url in (PNG_URL, JPEG_URL))
    assert user["content"] == [{"type": "text", "text": "Look."}, png]
    assert (first["content"], second["content"], moved["role"], moved["content"][1:]) == ("", "text", "user", [jpeg])
    assert moved["content"][0]["text"].endswith("And?") == (after == [User("And?")])
    assert len(rest) == (after == [Assistant("Seen.")])


async def test_an_image_with_no_text_is_kept_when_messages_are_joined():
    (user,) = await sent_for("ollama:m", User("", (PNG,)), User("And", (JPEG,)))
    assert user["images"] == ["UE5H", "SlBH"]


def test_an_image_counts_for_the_same_however_long_its_data():
    sizes = [message_size(User("a", images)) for images in ((), (PNG,), (Image("image/png", "A" * 10**6),))]
    assert sizes[0] + 1000 < sizes[1] == sizes[2]


def test_stored_messages_say_their_role_and_keep_their_images():
    event = Compacted("run", (User("So far.", summary=True), *SEEING))
    stored = to_json(event)
    assert [message["role"] for message in stored["history"]] == ["user", "user", "assistant", "tool", "tool"]
    assert load(stored, Compacted) == event


def test_only_a_message_of_the_released_version_is_a_summary_by_its_words():
    words = "[ivralo] Earlier steps were replaced by this summary:\nSo far."
    history = [{"text": words}, {"text": "q"}, to_json(User(words))]
    assert [one.summary for one in load({"run": "run", "history": history}, Compacted).history] == [True, False, False]


def test_the_released_versions_notes_and_refusals_are_known_as_such():
    results = [{"call": "a", "text": "Refused: no", "failed": failed} for failed in (True, False)]
    history = [{"text": "[ivralo] Stop here."}, {"text": "q"}, *results]
    note, prompt, refusal, quoted = load({"run": "run", "history": history}, Compacted).history
    assert (note.note, prompt.note, refusal.refused, quoted.refused) == (True, False, True, False)


@pytest.mark.parametrize("case", RELEASED)
async def test_what_the_released_version_stored_is_sent_as_it_sent_it(case):
    spec, stored, sent = (RELEASED[case][key] for key in ("model", "stored", "sent"))
    event = load(stored, Compacted)
    for message in (one for one in sent if one.get("type") == "message"):
        message["content"] = message["content"][0]["text"]  # The SDK's types allow a list only with an id.
    assert await sent_for(spec, *event.history) == sent
    assert load({"run": "run", "message": stored["history"][1]}, Replied).message == event.history[1]
    assert load(to_json(event), Compacted) == event
    assert all(old.keys() <= new.keys() for old, new in zip(stored["history"], to_json(event)["history"], strict=True))
