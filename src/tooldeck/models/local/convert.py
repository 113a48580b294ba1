"""Rewrites SmolLM2's published weights as a GGUF file, a tensor at a time so that little memory is needed."""

import json
import math
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401  safetensors asks numpy for bfloat16, which this registers
import numpy as np
from safetensors import safe_open

from tooldeck.jsontypes import JsonObject
from tooldeck.progress import TerminalProgress

_QUANTISED = gguf.GGMLQuantizationType.Q8_0

_SHAPE = {
    gguf.Keys.LLM.BLOCK_COUNT: "num_hidden_layers",
    gguf.Keys.LLM.CONTEXT_LENGTH: "max_position_embeddings",
    gguf.Keys.LLM.EMBEDDING_LENGTH: "hidden_size",
    gguf.Keys.LLM.FEED_FORWARD_LENGTH: "intermediate_size",
    gguf.Keys.Attention.HEAD_COUNT: "num_attention_heads",
    gguf.Keys.Attention.HEAD_COUNT_KV: "num_key_value_heads",
}


def convert(config: Path, tokenizer: Path, tensors: Path, target: Path) -> None:
    """Write `target` from the three files of the model's repository."""
    model = json.loads(config.read_bytes())
    writer = gguf.GGUFWriter(target, "llama")
    for key, setting in _SHAPE.items():
        writer.add_uint32(key.format(arch="llama"), model[setting])
    writer.add_rope_freq_base(model["rope_theta"])
    writer.add_layer_norm_rms_eps(model["rms_norm_eps"])
    _add_vocabulary(writer, json.loads(tokenizer.read_bytes()), model)
    renamed = gguf.TensorNameMap(gguf.MODEL_ARCH.LLAMA, model["num_hidden_layers"])
    try:
        with safe_open(tensors, "numpy") as source, TerminalProgress() as progress:
            names = list(source.keys())
            for name in names:
                _announce(writer, f"{renamed[name.removesuffix('.weight')]}.weight", source.get_slice(name).get_shape())
            writer.write_header_to_file()
            writer.write_kv_data_to_file()
            writer.write_ti_data_to_file()
            for done, name in enumerate(names):
                progress.step("Converting tensors", done, len(names))
                values = source.get_tensor(name).astype(np.float32)
                if name.endswith(("q_proj.weight", "k_proj.weight")):
                    values = values[_rotary_order(len(values), model["hidden_size"] // model["num_attention_heads"])]
                writer.write_tensor_data(gguf.quantize(values, _storage(values.ndim)))
    finally:
        writer.close()


def _storage(dimensions: int) -> gguf.GGMLQuantizationType:
    return _QUANTISED if dimensions > 1 else gguf.GGMLQuantizationType.F32


def _announce(writer: gguf.GGUFWriter, name: str, shape: list[int]) -> None:
    kind = _storage(len(shape))
    size = math.prod(gguf.quant_shape_to_byte_shape(shape, kind))
    writer.add_tensor_info(name, shape, np.dtype(np.float32), size, raw_dtype=kind)


def _rotary_order(rows: int, head_size: int) -> list[int]:
    """Transformers rotates row i of a head with row i + half; llama.cpp wants each such pair side by side."""
    half = head_size // 2
    return [head + row + partner for head in range(0, rows, head_size) for row in range(half) for partner in (0, half)]


def _add_vocabulary(writer: gguf.GGUFWriter, tokenizer: JsonObject, model: JsonObject) -> None:
    by_id = {number: text for text, number in tokenizer["model"]["vocab"].items()}
    control = {added["id"] for added in tokenizer["added_tokens"]}
    ids = range(len(by_id))
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list([by_id[number] for number in ids])
    writer.add_token_types([gguf.TokenType.CONTROL if number in control else gguf.TokenType.NORMAL for number in ids])
    writer.add_token_merges([" ".join(pair) if type(pair) is list else pair for pair in tokenizer["model"]["merges"]])
    writer.add_bos_token_id(model["bos_token_id"])
    writer.add_eos_token_id(model["eos_token_id"])
    writer.add_add_bos_token(False)  # the chat template starts with it
