"""A BERT or XLM-RoBERTa sentence encoder on NumPy, for models that fastembed does not list.

It runs the publisher's own safetensors file. The vocabulary, which is most of a multilingual model, stays on disk.
"""

import json
import math
import os
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController
from tokenizers import Tokenizer

Floats = NDArray[np.float32]

_DTYPES = {"F32": "<f4", "F16": "<f2", "BF16": "<u2"}
_BATCH_TOKENS = 512
_WORKERS = min(8, os.cpu_count() or 1)

# The BLAS thread limit belongs to the process, so one call at a time sets and restores it.
_limiting = threading.Lock()


class Encoder:
    """Gives a row for each text that it is called with. A model of another kind raises ValueError."""

    def __init__(self, folder: Path) -> None:
        config = json.loads((folder / "config.json").read_bytes())
        kind = (
            config["model_type"],
            config.get("hidden_act", "gelu"),
            config.get("position_embedding_type", "absolute"),
        )
        if kind not in {("bert", "gelu", "absolute"), ("xlm-roberta", "gelu", "absolute")}:
            raise ValueError(f"its architecture ({', '.join(kind)}) is not a plain BERT or XLM-RoBERTa")
        pooling = json.loads((folder / "1_Pooling" / "config.json").read_bytes())
        self._first_token = bool(pooling.get("pooling_mode_cls_token"))
        if self._first_token == bool(pooling.get("pooling_mode_mean_tokens")):
            raise ValueError("it pools by neither the first token nor the mean")
        self._layers: int = config["num_hidden_layers"]
        self._heads: int = config["num_attention_heads"]
        self._width: int = config["hidden_size"]
        self._epsilon: float = config["layer_norm_eps"]

        stored = dict(_tensors(folder / "model.safetensors"))
        self._vocabulary = stored.pop("embeddings.word_embeddings.weight")
        self._weights = {name: _widen(tensor) for name, tensor in stored.items()}
        # RoBERTa numbers positions from after its padding token.
        first = config["pad_token_id"] + 1 if config["model_type"] == "xlm-roberta" else 0
        self._positions = (
            self._weights["embeddings.position_embeddings.weight"][first:]
            + self._weights["embeddings.token_type_embeddings.weight"][0]
        )
        self._pools = ThreadpoolController()
        self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(min(512, len(self._positions)))

    def __call__(self, texts: Sequence[str]) -> Floats:
        tokens = [self._tokenizer.encode(text).ids for text in texts]
        # BLAS threads wait on each other at every product, which is ruinous on a busy machine; batches never do.
        with _limiting, self._pools.limit(limits=1, user_api="blas"), ThreadPoolExecutor(_WORKERS) as workers:
            rows = [row for batch in workers.map(self._encode, _batches(tokens)) for row in batch]
        return np.array(rows, np.float32).reshape(len(texts), self._width)

    def _encode(self, batch: list[list[int]]) -> list[Floats]:
        """Return a vector for each text of a batch. They lie end to end in one matrix, so none is padded."""
        ends = np.cumsum([len(ids) for ids in batch])
        spans = [slice(end - len(ids), end) for ids, end in zip(batch, ends, strict=True)]
        x = np.concatenate([_widen(self._vocabulary[ids]) + self._positions[: len(ids)] for ids in batch])
        x = self._normalize(x, "embeddings")
        for layer in (f"encoder.layer.{number}" for number in range(self._layers)):
            query, key, value = (
                self._linear(x, f"{layer}.attention.self.{part}") for part in ("query", "key", "value")
            )
            mixed = np.concatenate([self._attend(query[span], key[span], value[span]) for span in spans])
            x = self._normalize(x + self._linear(mixed, f"{layer}.attention.output.dense"), f"{layer}.attention.output")
            hidden = _gelu(self._linear(x, f"{layer}.intermediate.dense"))
            x = self._normalize(x + self._linear(hidden, f"{layer}.output.dense"), f"{layer}.output")
        return [x[span.start].copy() if self._first_token else x[span].mean(axis=0) for span in spans]

    def _attend(self, *parts: Floats) -> Floats:
        query, key, value = (part.reshape(len(part), self._heads, -1).transpose(1, 0, 2) for part in parts)
        weights = (query / math.sqrt(query.shape[-1])) @ key.transpose(0, 2, 1)
        weights -= weights.max(axis=-1, keepdims=True)
        np.exp(weights, out=weights)
        mixed: Floats = weights @ value / weights.sum(axis=-1, keepdims=True)
        return mixed.transpose(1, 0, 2).reshape(-1, self._width)

    def _linear(self, x: Floats, name: str) -> Floats:
        x = x @ self._weights[f"{name}.weight"].T
        x += self._weights[f"{name}.bias"]
        return x

    def _normalize(self, x: Floats, name: str) -> Floats:
        x -= x.mean(axis=-1, keepdims=True)
        x /= np.sqrt((x * x).mean(axis=-1, keepdims=True) + self._epsilon)
        x *= self._weights[f"{name}.LayerNorm.weight"]
        x += self._weights[f"{name}.LayerNorm.bias"]
        return x


def _gelu(x: Floats) -> Floats:
    """Apply GELU in its tanh form, as NumPy has no erf. It works in place, as this is the largest matrix."""
    y = x * x
    y *= 0.044715 * math.sqrt(2 / math.pi)
    y += math.sqrt(2 / math.pi)
    y *= x
    np.tanh(y, out=y)
    y += 1
    y *= x
    y *= 0.5
    return y


def _batches(tokens: list[list[int]]) -> Iterator[list[list[int]]]:
    batch: list[list[int]] = []
    for ids in tokens:
        batch.append(ids)
        if sum(map(len, batch)) >= _BATCH_TOKENS:
            yield batch
            batch = []
    if batch:
        yield batch


def _tensors(path: Path) -> Iterator[tuple[str, NDArray[np.generic]]]:
    """Map a safetensors file. Its own library would copy the whole vocabulary, and NumPy has no bfloat16."""
    data = np.asarray(np.memmap(path, mode="r"))
    start = 8 + int(data[:8].view("<u8")[0])
    for name, entry in json.loads(data[8:start].tobytes()).items():
        dtype = _DTYPES.get(entry.get("dtype"))
        if dtype:
            begin, end = entry["data_offsets"]
            yield name, data[start + begin : start + end].view(dtype).reshape(entry["shape"])


def _widen(tensor: NDArray[np.generic]) -> Floats:
    """Return a tensor as float32, of which a bfloat16 is the upper half."""
    if tensor.dtype == np.uint16:
        return (tensor.astype(np.uint32) << 16).view(np.float32)
    return tensor.astype(np.float32)
