"""Reads a Chat Completions stream, with every server's way of splitting calls and reasoning into pieces."""

from itertools import groupby
from typing import Any

from ivralo.runtime.models.failures import failure
from ivralo.runtime.models.history import canonical
from ivralo.runtime.models.messages import Json, ModelError, Reasoning, Reply, Transient, Usage
from ivralo.runtime.models.transport.assembly import Assembler, Draft, json_text, string, token_count

PROTOCOL = "chat"
# Each has the standard place first. The others are DeepSeek's, Moonshot's, and those of gateways to Claude.
_CACHE_READ = (
    ("prompt_tokens_details", "cached_tokens"),
    ("prompt_cache_hit_tokens",),
    ("cached_tokens",),
    ("cache_read_input_tokens",),
)
_CACHE_WRITE = (("prompt_tokens_details", "cache_write_tokens"), ("cache_creation_input_tokens",))


class ChatAssembler(Assembler):
    def __init__(self, model: str) -> None:
        super().__init__(model)
        self._reasoning: dict[str, list[str]] = {}
        self._details: list[Json] = []
        self._by_id: dict[str, tuple[Draft, Any]] = {}
        self._by_index: dict[Any, Draft] = {}
        self._signature: Json | None = None

    def take(self, event: Json) -> None:
        if "usage" in event:
            self.take_usage(event)
        if choices := event.get("choices"):
            if "usage" in (choice := choices[0]):
                self.take_usage(choice)
            if delta := choice.get("delta") or choice.get("message"):
                if content := delta.get("content") or delta.get("refusal"):
                    self.text.append(content if type(content) is str else self._text_of_parts(content))
                if len(delta) > 1 or not content:
                    self._take_rest(delta)
                    if delta.get("tool_calls"):
                        self.whole = False  # A finish reason that came before this was not the end.
            if reason := choice.get("finish_reason"):
                self._take_ending(reason, choice)

    def take_usage(self, event: Json) -> None:
        if usage := event.get("usage"):
            self.usage = _usage(usage)

    def _text_of_parts(self, parts: list[Json]) -> str:
        """Mistral sends its reasoning as parts of the content."""
        thinking = (inner for part in parts if part.get("type") == "thinking" for inner in part["thinking"])
        self.thoughts += (string(inner.get("text")) for inner in thinking)
        return "".join(part["text"] for part in parts if part.get("type") == "text")

    def _take_ending(self, reason: str, choice: Json) -> None:
        if reason in ("error", "insufficient_system_resource", "abort"):
            raise failure(choice) if choice.get("error") else Transient(f"the server broke off its reply ({reason})")
        if reason == "content_filter":
            raise ModelError("the provider's content filter stopped the reply. Reword the request")
        self.window_full |= reason in ("model_length", "model_context_window_exceeded")
        self.cut |= reason == "length" or self.window_full
        # Some proxies give a reason with every piece, so one that comes with half a call is no proof of an end.
        delta = choice.get("delta") or {}
        self.whole = self.cut or not delta.get("tool_calls") or _is_closed(self.drafts[-1])

    def _take_rest(self, delta: Json) -> None:
        for field in "reasoning_content", "reasoning":
            if isinstance(piece := delta.get(field), str):
                self._reasoning.setdefault(field, []).append(piece)
        if isinstance(thought := delta.get("reasoning_content") or delta.get("reasoning"), str):
            self.thoughts.append(thought)
        self._details += delta.get("reasoning_details") or ()
        self._signature = delta.get("extra_content") or self._signature
        for piece in delta.get("tool_calls") or ():
            function = piece.get("function") or {}
            name, arguments = string(function.get("name")), json_text(function.get("arguments"))
            draft = self._draft_for(string(piece.get("id")), piece.get("index"), name, arguments)
            draft.name = draft.name or name
            if arguments:
                draft.arguments.append(arguments)
            if signature := piece.get("extra_content"):
                draft.payload = {"extra_content": signature}

    def _draft_for(self, id: str, index: Any, name: str, arguments: str) -> Draft:
        """The call that a piece belongs to. Servers omit ids and indexes, and repeat both across calls."""
        if id in self._by_id:
            draft, first_index = self._by_id[id]
            found = draft if index in (None, first_index) else self._by_index.get(index)
        elif id:
            found = None
        elif index is not None:
            found = self._by_index.get(index)
        else:
            found = self.drafts[-1] if self.drafts else None
        if found and name and found.name:
            restarts = arguments.startswith("{") or (not id and index is None)
            if name != found.name or (restarts and _is_closed(found)):
                found = None
        if found is None:
            found = self._by_index[index] = Draft(id)
            self.drafts.append(found)
            if id:
                self._by_id[id] = found, index
        return found

    def layout(self) -> list[Reasoning]:
        # Some hosts fill both fields with the same text. An empty one still goes back: DeepSeek wants the key.
        texts = [Reasoning("".join(pieces), PROTOCOL, {"field": field}) for field, pieces in self._reasoning.items()]
        layout = [max(texts, key=lambda reasoning: len(reasoning.text))] if texts else []
        if self._details:  # They repeat that text, with its signatures.
            layout.append(Reasoning("", PROTOCOL, {"details": _merge_details(self._details)}))
        return layout

    def payload(self) -> Json | None:
        return {"extra_content": self._signature} if self._signature else None

    def finish(self) -> Reply:
        if self._signature and self.drafts and not self.drafts[0].payload:
            self.drafts[0].payload, self._signature = {"extra_content": self._signature}, None
        return super().finish()


def _usage(usage: Json) -> Usage:
    prompt, completion = token_count(usage, "prompt_tokens"), token_count(usage, "completion_tokens")
    # Gemini and xAI count reasoning in the total, and leave it out of the completion.
    uncounted = max(0, token_count(usage, "total_tokens") - prompt - completion) if prompt else 0
    return Usage(
        prompt,
        completion + uncounted,
        max(token_count(usage, *path) for path in _CACHE_READ),
        max(token_count(usage, *path) for path in _CACHE_WRITE),
        token_count(usage, "completion_tokens_details", "reasoning_tokens") or uncounted,
    )


def _is_closed(draft: Draft) -> bool:
    return bool(draft.arguments and draft.arguments[-1].rstrip().endswith("}") and canonical("".join(draft.arguments)))


def _merge_details(pieces: list[Json]) -> list[Json]:
    """Join the streamed pieces of each block of reasoning. Encrypted blocks come whole."""
    merged = []
    for (kind, _), group in groupby(pieces, lambda piece: (piece.get("type"), piece.get("index"))):
        run = list(group)
        if field := {"reasoning.text": "text", "reasoning.summary": "summary"}.get(str(kind)):
            whole = {key: value for piece in run for key, value in piece.items() if value not in (None, "")}
            run = [whole | {field: "".join(string(piece.get(field)) for piece in run)}]
        merged += run
    return merged
