import pytest

from ivralo.runtime.models.messages import Usage
from tests.support.dialects import ask, block, delta, ending, item, stop
from tests.support.wire import document, json_lines, sse

ALL = Usage(input=100, output=20, cache_read=60, cache_write=30, reasoning=15)


def test_usages_add_up():
    both = sum([ALL, None, Usage(1, 2, 1, 0, 1)], Usage())
    assert (both, both.plain, both.total) == (Usage(101, 22, 61, 30, 16), 10, 123)


async def test_anthropic_counts_the_cache_beside_the_input():
    first = {"input_tokens": 10, "cache_read_input_tokens": 60, "cache_creation_input_tokens": 30, "output_tokens": 1}
    last = stop(output_tokens=20, input_tokens=None, output_tokens_details={"thinking_tokens": 15})
    events = {"type": "message_start", "message": {"usage": first}}, *block(0, {"type": "text", "text": "a"}), *last
    assert (await ask("anthropic:m", sse(*events)))[0].usage == ALL


async def test_responses():
    usage = {
        "input_tokens": 100,
        "input_tokens_details": {"cached_tokens": 60, "cache_write_tokens": 30},
        "output_tokens": 20,
        "output_tokens_details": {"reasoning_tokens": 15},
    }
    answer = sse(item(type="message", content=[{"text": "a"}]), ending(usage=usage))
    assert (await ask("openai:m", answer))[0].usage == ALL


async def test_ollama():
    done = {"done": True, "prompt_eval_count": 100, "prompt_eval_cached_count": 60, "eval_count": 20}
    reply, _ = await ask("ollama:m", document(404, {}), json_lines({"message": {"content": "a"}}, done))
    assert reply.usage == Usage(100, 20, cache_read=60)


REASONED = {"completion_tokens_details": {"reasoning_tokens": 15}}
CHAT = {
    "openrouter": ({"prompt_tokens_details": {"cached_tokens": 60, "cache_write_tokens": 30}, **REASONED}, ALL),
    "litellm": ({"cache_read_input_tokens": 60, "cache_creation_input_tokens": 30, **REASONED}, ALL),
    "deepseek": ({"prompt_cache_hit_tokens": 60, "prompt_cache_miss_tokens": 40}, Usage(100, 20, 60)),
    "moonshot": ({"cached_tokens": 60}, Usage(100, 20, 60)),
    "gemini": ({"total_tokens": 170}, Usage(100, 70, reasoning=50)),
    "xai": ({"total_tokens": 135, **REASONED}, Usage(100, 35, reasoning=15)),
    "nonsense": ({"prompt_tokens_details": None, "completion_tokens_details": [3], "total_tokens": 5}, Usage(100, 20)),
    "parts larger than the whole": (
        {"cached_tokens": 90, "cache_creation_input_tokens": 90, "completion_tokens": 5, "total_tokens": 0, **REASONED},
        Usage(100, 5, 90, 10, 5),
    ),
}


@pytest.mark.parametrize("server", CHAT)
async def test_chat_servers_each_count_in_their_own_way(server):
    fields, expected = CHAT[server]
    usage = {"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120} | fields
    assert (await ask("chat:m", sse(delta("stop", content="a"), {"usage": usage})))[0].usage == expected
