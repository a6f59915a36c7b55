"""Runs a SetFit model's encoder on ONNX Runtime in int8, exactly as ours is exported."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from hf_fewprompt.export.graph import random_rows, write_graph
from hf_fewprompt.inference.onnx_session import onnx_function
from hf_fewprompt.model.batching import batches_by_length


class _Embedder(nn.Module):
    def __init__(self, body: nn.Module) -> None:
        super().__init__()
        self.body = body

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        return self.body({"input_ids": input_ids, "attention_mask": attention_mask})["sentence_embedding"]


def int8_predictor(model: Any, file: Path) -> Callable[[list[str]], Any]:
    def encode(texts: list[str]) -> dict[str, Tensor]:
        tokens = model.model_body.tokenizer(texts, padding=True, truncation=True, return_tensors="pt")
        return {name: tokens[name] for name in ("input_ids", "attention_mask")}

    tokenizer = model.model_body.tokenizer
    sample = dict(tokenizer.pad({"input_ids": random_rows(tokenizer)}, return_tensors="pt"))
    write_graph(_Embedder(model.model_body).eval(), sample, file, int8=True)
    embed = onnx_function(file)

    def predict(texts: list[str]) -> Any:
        batches = list(batches_by_length(list(map(len, model.model_body.tokenizer(texts)["input_ids"])), 32))
        embeddings = torch.cat([embed(encode([texts[row] for row in rows]))[0] for rows in batches]).numpy()
        return model.model_head.predict(embeddings[np.concatenate(batches).argsort()])

    return predict
