"""A tiny random model, and a hub on loopback that serves it."""

import hashlib
import json
from http.server import BaseHTTPRequestHandler

import gguf
import numpy as np
from gguf.vocab import bytes_to_unicode

WIDTH, HEADS = 64, 2
MARKERS = ["<|im_start|>", "<|im_end|>", "<think>", "</think>", "<tool_call>", "</tool_call>"]
TOKENS = [*bytes_to_unicode().values(), "ĠĠ"]


def random_tensors():
    shapes = {"model.embed_tokens": (len(TOKENS) + len(MARKERS), WIDTH), "model.norm": (WIDTH,)}
    for name in ("input_layernorm", "post_attention_layernorm"):
        shapes[f"model.layers.0.{name}"] = (WIDTH,)
    for name in [f"self_attn.{part}" for part in "qkvo"] + ["mlp.gate", "mlp.up", "mlp.down"]:
        shapes[f"model.layers.0.{name}_proj"] = (WIDTH, WIDTH)
    random = np.random.default_rng(0)
    return {f"{name}.weight": random.normal(0, 0.1, shape).astype(np.float32) for name, shape in shapes.items()}


def tiny_repository(**changes):
    header, data = {"__metadata__": {}}, b""
    for name, values in random_tensors().items():
        stored = gguf.quantize(values, gguf.GGMLQuantizationType.BF16).tobytes()
        header[name] = {"dtype": "BF16", "shape": values.shape, "data_offsets": [len(data), len(data) + len(stored)]}
        data += stored
    encoded = json.dumps(header).encode()
    config = {
        "model_type": "smollm3",
        "num_hidden_layers": 1,
        "max_position_embeddings": 2048,
        "hidden_size": WIDTH,
        "intermediate_size": WIDTH,
        "num_attention_heads": HEADS,
        "num_key_value_heads": HEADS,
        "rms_norm_eps": 1e-6,
        "rope_theta": 1e4,
        "vocab_size": len(TOKENS) + len(MARKERS),
        "bos_token_id": len(TOKENS),
        "eos_token_id": len(TOKENS) + 1,
    }
    tokenizer = {
        "model": {"vocab": {text: number for number, text in enumerate(TOKENS)}, "merges": [["Ġ", "Ġ"]]},
        "added_tokens": [
            {"id": number, "content": text, "special": "|" in text} for number, text in enumerate(MARKERS, len(TOKENS))
        ],
    }
    return {
        "config.json": json.dumps(config | changes).encode(),
        "tokenizer.json": json.dumps(tokenizer).encode(),
        "model.safetensors": len(encoded).to_bytes(8, "little") + encoded + data,
    }


class HubHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, parts = self.server, self.path.split("?")[0].strip("/").split("/")
        listing = parts[0] == "api"
        repository = "/".join(parts[2:4] if listing else parts[:2])
        if (files := hub.repositories.get(repository)) is None:
            return self.send_error(hub.refusal)
        if listing:
            names = [{"rfilename": name} for name in files]
            return self.answer(200, json.dumps({"id": repository, "sha": "a" * 40, "siblings": names}).encode(), "")
        content = files[parts[-1]]
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if hub.resumes else 0
        if self.command == "GET":
            hub.fetched.append((parts[-1], start))
        self.answer(206 if start else 200, content[start:], hashlib.sha256(content).hexdigest())

    do_HEAD = do_GET

    def answer(self, status, body, etag):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", f'"{etag}"')
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(self.server.tamper(body) if etag else body)
            if etag and self.server.stalls:
                self.rfile.read()

    def log_message(self, *_):
        pass
