"""Rough token counts, for where a server has given none."""

import json

from ivralo.runtime.models.messages import Assistant, Message, Request, ToolSpec

BYTES_PER_TOKEN = 3.5
IMAGE_TOKENS = 1600
"""About what providers charge for a screenshot."""


def text_size(text: str) -> int:
    # Bytes, because a character outside ASCII costs about a token.
    return int((len(text) if text.isascii() else len(text.encode(errors="replace"))) / BYTES_PER_TOKEN)


def message_size(message: Message) -> int:
    if isinstance(message, Assistant):
        return 8 + text_size(message.text) + sum(16 + text_size(call.arguments) for call in message.calls)
    return 8 + text_size(message.text) + IMAGE_TOKENS * len(message.images)


def tool_size(tool: ToolSpec) -> int:
    return 16 + text_size(tool.description + json.dumps(tool.parameters))


def size(request: Request) -> int:
    return text_size(request.system) + sum(map(tool_size, request.tools)) + sum(map(message_size, request.messages))
