"""A server that refuses the form of a request gets another form, once, and keeps getting that."""

import io
import json
import random

import pytest
from attrs import evolve
from PIL import Image as Pictures

from ivralo.runtime.models.images import fit_image
from ivralo.runtime.models.messages import (
    Assistant,
    Call,
    Image,
    ModelError,
    Omission,
    Result,
    ToolSpec,
    Transient,
    User,
)
from tests.support.dialects import READ, ask, block, calls_of, connect, delta, ending, item, request, says, stop
from tests.support.sdk_types import sdk_complaint
from tests.support.wire import document, json_lines, open_wire, sse

PICTURE = User("Look.", (Image("image/png", "AAAA"),))
OK = {
    "chat": lambda: says("ok"),
    "anthropic": lambda: sse(*block(0, {"type": "text", "text": "ok"}), *stop()),
    "openai": lambda: sse(item(type="message", content=[{"text": "ok"}]), ending()),
}


def refusal(message, status=400, **more):
    return document(status, {"error": {"message": message, **more}})


async def twice(spec, refused, sent):
    """The bodies of a refused request, its second form and the next request; and what the user is told."""
    ok, asides = OK[spec.partition(":")[0]], []
    async with open_wire(refused, ok(), ok()) as wire, connect(spec, wire.url) as connection:
        for _ in range(2):
            assert (await connection.complete(sent, len, asides.append)).message.text == "ok"
    return [json.dumps(one.body) for one in wire.requests], [one.text for one in asides if isinstance(one, Omission)]


@pytest.mark.parametrize(
    "refused",
    [
        refusal("unknown variant `image_url`, expected `text`"),
        refusal("messages[1].content must be a string"),
        refusal("Invalid request"),
        sse({"error": {"message": "Model does not support images"}}),
        refusal("No endpoints found that support image input", 404),
        refusal("image input is not supported - hint: you may need to provide the mmproj", 500),
    ],
)
async def test_a_model_that_takes_no_images_gets_a_note(refused):
    bodies, told = await twice("chat:m", refused, request(PICTURE))
    assert ["AAAA" in body for body in bodies] == [True, False, False] and "takes no images" in bodies[2]
    assert told == ["chat:m refused a request with images, so it gets a note in place of each that is left out."]


async def test_older_images_go_first_and_a_later_one_is_still_tried():
    later = User("And this.", (Image("image/png", "BBBB"),))
    sent = request(PICTURE, Assistant("Seen."), later)
    bodies, _ = await twice("chat:m", refusal("At most 1 image(s) may be provided in one request."), sent)
    assert [("AAAA" in body, "BBBB" in body) for body in bodies] == [(True, True), (False, True), (False, True)]


@pytest.mark.parametrize(
    "refused", [refusal("failed to provision a worker, I think", 500), refusal("Input content is too large")]
)
async def test_an_unrelated_error_costs_no_image(refused):
    with pytest.raises(ModelError):
        await ask("chat:m", refused, says("ok"), sent=evolve(request(PICTURE), effort="low"))


async def test_a_limit_in_bytes_gets_a_smaller_image():
    Pictures.frombytes("RGB", (700, 700), random.Random(1).randbytes(700 * 700 * 3)).save(saved := io.BytesIO(), "PNG")
    sent = request(User("Look.", (fit_image(saved.getvalue(), "noise"),)))
    bodies, told = await twice("chat:m", document(413, b"Request Entity Too Large"), sent)
    assert [len(body) > 500_000 for body in bodies] == [True, False, False] and "data:image" in bodies[2] and not told


async def test_a_schema_refusal_that_names_no_tool_still_costs_only_that_one():
    tools = [READ, *(ToolSpec(f"mcp__a__{name}", name, {}, foreign=True) for name in ("One", "Odd", "Two"))]
    refused = refusal("JSON schema conversion failed: Unrecognized schema")
    async with open_wire(refused, refused, says("ok"), says("ok")) as wire, connect("chat:m", wire.url) as link:
        for _ in range(2):
            await link.complete(evolve(request(), tools=tools), len)
    assert [one["function"]["description"] for one in wire.requests[-1].body["tools"][1:]] == ["One", "Two"]


async def test_thinking_is_off_only_for_the_request_that_lost_its_block():
    refused = refusal("messages.1.content.0.type: Expected `thinking` or `redacted_thinking`, but found `tool_use`")
    bodies, _ = await twice("anthropic:claude-haiku-4-5", refused, request())
    assert ['"thinking"' in body for body in bodies] == [True, False, True]


@pytest.mark.parametrize(
    ("spec", "message", "dropped"),
    [
        ("chat:m", "Unrecognized request argument supplied: reasoning_effort", "reasoning_effort"),
        ("chat:m", "extra_forbidden: stream_options", "stream_options"),
        ("chat:claude-x", "cache_control: Extra inputs are not permitted", "cache_control"),
        ("openai:gpt-5.4", "Your organization must be verified to generate reasoning summaries.", "summary"),
        ("openai:gpt-4.1", "Unsupported parameter: 'reasoning.effort'", "effort"),
        ("anthropic:m", "adaptive thinking is not supported on this model", "thinking"),
    ],
)
async def test_a_field_that_is_refused_is_left_out(spec, message, dropped):
    bodies, _ = await twice(spec, refusal(message), evolve(request(), effort="low"))
    assert [f'"{dropped}"' in body for body in bodies] == [True, False, False]


@pytest.mark.parametrize("message", ["tools.1.custom.input_schema: invalid", "Invalid schema for function 'mcp__a__b'"])
async def test_a_refused_schema_costs_only_its_tool(message):
    tools = [READ, ToolSpec("mcp__a__b", "Odd.", {}, foreign=True), ToolSpec("mcp__a__c", "Sound.", {}, foreign=True)]
    bodies, told = await twice("chat:m", refusal(message), evolve(request(), tools=tools))
    assert [("Odd." in body, "Sound." in body) for body in bodies] == [(True, True), (False, True), (False, True)]
    assert told == ["chat:m refused the schema of mcp__a__b, so it is left out."]


async def test_thinking_that_is_refused_never_goes_back_again():
    thought = block(0, {"type": "thinking", "thinking": "hm", "signature": "s"})
    reply, _ = await ask("anthropic:m", sse(*thought, *block(1, {"type": "text", "text": "a"}), *stop()))
    sent = request(User("Hello"), reply.message, User("More"))
    bodies, _ = await twice("anthropic:m", refusal("The block is bound to a different conversation"), sent)
    assert ['"signature"' in body for body in bodies] == [True, False, False]


async def test_a_concession_that_did_not_help_is_not_kept():
    async with (
        open_wire(refusal("bad image"), refusal("still bad"), says("ok")) as wire,
        connect("chat:m", wire.url) as link,
    ):
        with pytest.raises(ModelError, match="still bad"):
            await link.complete(request(PICTURE), len)
        await link.complete(request(PICTURE), len)
    assert "AAAA" in json.dumps(wire.requests[-1].body)


@pytest.mark.parametrize(
    ("spec", "effort", "expected"),
    [
        ("anthropic:claude-sonnet-5-6", None, {"thinking": {"type": "adaptive", "display": "summarized"}}),
        ("anthropic:claude-opus-4-7", "low", {"output_config": {"effort": "low"}}),
        ("anthropic:claude-haiku-4-5-20251001", "low", {"thinking": {"type": "enabled", "budget_tokens": 2048}}),
        ("anthropic:claude-3-5-haiku", "high", {"thinking": None, "output_config": None}),
        ("openai:gpt-5.4", None, {"reasoning": {"effort": "medium", "summary": "auto"}}),
        ("openai:gpt-6-sol", "high", {"reasoning": {"effort": "high", "summary": "auto"}}),
        ("openai:gpt-4.1", None, {"reasoning": None}),
        ("chat:qwen3", "high", {"reasoning_effort": "high"}),
        ("chat:gpt-5.4", None, {"reasoning_effort": "medium"}),
        ("chat:qwen3", None, {"reasoning_effort": None}),
    ],
)
async def test_effort_reaches_each_provider_in_its_own_form(spec, effort, expected):
    called = Assistant("So.", (Call("c1", "read_file", "{}"),))
    sent = evolve(request(PICTURE, called, Result("c1", "it", images=PICTURE.images)), effort=effort)
    _, got = await ask(spec, OK[spec.partition(":")[0]](), sent=sent)
    assert {key: got.body.get(key) for key in expected} == expected
    assert not sdk_complaint(got.line.split()[1], got.body)
    assert "nonsense" in sdk_complaint(got.line.split()[1], got.body | {"nonsense": 1})


async def test_effort_reaches_ollama():
    answers = document(200, {"version": "0.20.0"}), json_lines({"message": {"content": "ok"}, "done": True})
    _, got = await ask("ollama:m", *answers, sent=evolve(request(), effort="low"))
    assert got.body["think"] == "low"


@pytest.mark.parametrize(
    "code", ["bio_policy", "cyber_policy", "misalignment_policy_violation", "data_residency_mismatch"]
)
@pytest.mark.parametrize("streamed", [False, True])
async def test_a_policy_stop_is_final_and_no_bad_key(code, streamed):
    error = {"code": code, "message": "Stopped"}
    with pytest.raises(ModelError, match=f"policy stopped the request .{code}") as caught:
        await ask("openai:m", sse(ending("failed", error=error)) if streamed else document(403, {"error": error}))
    assert caught.type is ModelError and "key" not in str(caught.value)


@pytest.mark.parametrize(
    "error",
    [
        {"message": "Provider returned error", "metadata": {"raw": json.dumps({"error": {"message": "The cause"}})}},
        {"message": "Provider returned error", "metadata": {"raw": "The cause"}},
        {"message": 'litellm.BadRequestError: AnthropicException - {"error": {"message": "The cause"}}. Model Group=x'},
        {"message": "Outer", "innererror": {"message": "The cause"}},
    ],
)
async def test_the_cause_inside_a_wrapped_error_is_told(error):
    with pytest.raises(ModelError, match=r": The cause \(HTTP 400\)$") as caught:
        await ask("chat:m", document(400, {"error": error}))
    assert not isinstance(caught.value, Transient)


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("<think>a < b</think>\n\nYes <b>.", "Yes <b>."),
        (" <thinking>a</thinking><thought>b</thought>Yes", "Yes"),
        ("[THINK]a[/THINK]Yes", "Yes"),
        ("<th", "<th"),
        ("1. Find </think>\n2. Strip it", "1. Find </think>\n2. Strip it"),
        ("Strip `<think>` and `</think>`\n", "Strip `<think>` and `</think>`\n"),
        ("```\n</think>\n```", "```\n</think>\n```"),
    ],
)
async def test_tagged_reasoning_is_no_part_of_the_answer(text, answer):
    heard = []
    reply, _ = await ask("chat:m", sse(*(delta(content=one) for one in text), delta("stop")), heard=heard)
    assert (reply.message.text, "".join(heard).lstrip()) == (answer, answer)
    assert bool(reply.message.reasoning()) == (text != answer)


@pytest.mark.parametrize("text", ["hm\n</think>\n\nYes", "hm</think>Yes"])
async def test_reasoning_whose_opening_tag_the_server_wrote(text):
    assert (await ask("chat:m", says(text)))[0].message.text == "Yes"


@pytest.mark.parametrize(
    "text",
    [
        "I look.\n<tool_call>\n<function=read_file>\n<parameter=path>\n12\n</parameter>\n</function>\n</tool_call>",
        "I look.\n<function=read_file><parameter=path>12</parameter></function>\n</tool_call>",
        "I look. <function=read_file><parameter=path>12</parameter></function>\nI will wait.",
        'I look.<tool_call>\n{"name": "read_file", "arguments": {"path": "12"}}\n</tool_call>',
        'I look.\n<minimax:tool_call><invoke name="read_file"><parameter name="path">12</parameter></invoke>'
        "</minimax:tool_call>",
        "I look.\n<tool_call>read_file\n<arg_key>path</arg_key>\n<arg_value>12</arg_value>\n</tool_call>",
    ],
)
async def test_a_call_in_xml_is_a_call_unless_it_is_quoted(text):
    reply, _ = await ask("chat:m", says(text))
    assert (reply.message.text, calls_of(reply)) == ("I look.", [("read_file", '{"path": "12"}')])
    assert not (await ask("chat:m", says(f"Like this:\n```\n{text}\n```")))[0].message.calls
