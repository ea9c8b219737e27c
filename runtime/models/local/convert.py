"""SmolLM3's safetensors to a quantised GGUF file, a few rows at a time and without torch."""

import json
import math
from collections.abc import Callable, Iterator
from pathlib import Path

import gguf
import numpy as np
from attrs import frozen
from gguf import GGMLQuantizationType as Quantisation
from numpy.typing import NDArray

from ivralo.runtime.errors import Problem
from ivralo.runtime.models.messages import Json

ARCHITECTURE = "smollm3"
QUANTISATIONS = ("Q4_0", "Q8_0")
"""The first is the default: llama.cpp repacks it for fast prompt reading on a CPU."""
STORED_AS = {"BF16": Quantisation.BF16, "F16": Quantisation.F16, "F32": Quantisation.F32}
KEPT_PRECISE = ("token_embd", "output", "attn_k", "attn_v")
"""Rounding these costs the most accuracy, and they take little of the time."""
VALUES_AT_ONCE = 1 << 18
"""Few enough to stay in the processor's cache."""


@frozen
class Tensor:
    name: str
    shape: tuple[int, ...]
    file: Path
    offset: int
    source: Quantisation
    target: Quantisation

    def row_bytes(self, quantisation: Quantisation) -> int:
        return gguf.quant_shape_to_byte_shape(self.shape, quantisation)[-1]

    @property
    def rows(self) -> int:
        return math.prod(self.shape[:-1])

    @property
    def converted_bytes(self) -> int:
        return self.rows * self.row_bytes(self.target)


def check_convertible(config: Json, quantisation: str) -> None:
    if (found := config.get("model_type")) != ARCHITECTURE or config.get("rope_scaling"):
        raise Problem(f"it has no GGUF file, and its kind ({found}) cannot be converted; name a GGUF repository of it")
    if quantisation not in QUANTISATIONS:
        raise Problem(f"it can be converted to {' or '.join(QUANTISATIONS)}, not {quantisation}")


def convert(folder: Path, target: Path, quantisation: str, progress: Callable[[int, int], None]) -> None:
    """Write the model in `folder` to `target`. `progress` gets the bytes written and their total."""
    config = json.loads((folder / "config.json").read_bytes())
    tensors = list(_find_tensors(folder, config, Quantisation[quantisation]))
    writer = gguf.GGUFWriter(target, ARCHITECTURE)
    _add_shape(writer, config)
    _add_vocabulary(writer, config, json.loads((folder / "tokenizer.json").read_bytes()))
    for tensor in tensors:
        writer.add_tensor_info(tensor.name, tensor.shape, np.dtype(np.float32), tensor.converted_bytes, tensor.target)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()

    done, total = 0, sum(tensor.converted_bytes for tensor in tensors)
    with target.open("ab") as output:
        for tensor in tensors:
            writer.write_padding(output, output.tell())
            for rows in _read_rows(tensor, config["hidden_size"] // config["num_attention_heads"]):
                done += output.write(gguf.quantize(rows, tensor.target).tobytes())
                progress(done, total)
        writer.write_padding(output, output.tell())


def _find_tensors(folder: Path, config: Json, quantisation: Quantisation) -> Iterator[Tensor]:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.SMOLLM3, config["num_hidden_layers"])
    for file in sorted(folder.glob("*.safetensors")):
        with file.open("rb") as stream:
            header = json.loads(stream.read(int.from_bytes(stream.read(8), "little")))
            start = stream.tell()
        header.pop("__metadata__", None)
        for key, entry in header.items():
            name = names.get_name(key, try_suffixes=(".weight",))
            if name is None or entry["dtype"] not in STORED_AS:
                raise Problem(f"its tensor {key} ({entry['dtype']}) cannot be converted; name a GGUF repository of it")
            shape = tuple(entry["shape"])
            precise = name.split(".")[-2] in KEPT_PRECISE
            target = Quantisation.F32 if len(shape) == 1 else Quantisation.Q8_0 if precise else quantisation
            yield Tensor(name, shape, file, start + entry["data_offsets"][0], STORED_AS[entry["dtype"]], target)


def _read_rows(tensor: Tensor, head_size: int) -> Iterator[NDArray[np.float32]]:
    width, row_bytes = tensor.shape[-1], tensor.row_bytes(tensor.source)
    step = head_size * max(1, VALUES_AT_ONCE // (head_size * width))
    with tensor.file.open("rb") as stream:
        stream.seek(tensor.offset)
        for first in range(0, tensor.rows, step):
            count = min(step, tensor.rows - first)
            stored = np.frombuffer(stream.read(count * row_bytes), np.uint8).reshape(count, row_bytes)
            rows = gguf.dequantize(stored, tensor.source)
            if tensor.name.endswith(("attn_q.weight", "attn_k.weight")):
                # The source rotates a head's first half against its second; llama.cpp rotates neighbours.
                rows = rows.reshape(-1, 2, head_size // 2, width).swapaxes(1, 2).reshape(count, width)
            yield rows


def _add_shape(writer: gguf.GGUFWriter, config: Json) -> None:
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)


def _add_vocabulary(writer: gguf.GGUFWriter, config: Json, tokenizer: Json) -> None:
    tokens = [(f"[PAD{number}]", gguf.TokenType.UNUSED) for number in range(config["vocab_size"])]
    for text, number in tokenizer["model"]["vocab"].items():
        tokens[number] = text, gguf.TokenType.NORMAL
    for added in tokenizer["added_tokens"]:
        kind = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
        tokens[added["id"]] = added["content"], kind
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smaug-bpe")  # llama.cpp's name for Llama 3's word splitting without a first token.
    writer.add_token_list([text for text, _ in tokens])
    writer.add_token_types([kind for _, kind in tokens])
    writer.add_token_merges([" ".join(pair) for pair in tokenizer["model"]["merges"]])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
