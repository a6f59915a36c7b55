"""Runs a SetFit model's encoder on ONNX Runtime in int8, exactly as ours is exported."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor, nn

from hf_fewprompt.inference.int8 import int8_layers, random_rows
from hf_fewprompt.inference.onnx_session import Session, two_at_a_time
from hf_fewprompt.inference.tracing import trace
from hf_fewprompt.model.encoding import Limits, batches_by_length, padded
from hf_fewprompt.model.modeling_fewprompt import as_tensors
from hf_fewprompt.model.readers import with_stand_ins


class _Embedder(nn.Module):
    def __init__(self, body: nn.Module) -> None:
        super().__init__()
        self.body = body

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        return self.body({"input_ids": input_ids, "attention_mask": attention_mask})["sentence_embedding"]


def int8_predictor(model: Any, file: Path) -> Callable[[list[str]], Any]:
    tokenizer, embedder = model.model_body.tokenizer, _Embedder(model.model_body).eval()
    sample = as_tensors(random_rows(tokenizer))
    embedder = with_stand_ins(embedder, int8_layers([embedder], lambda: embedder(**sample)))
    file.write_bytes(trace(embedder, sample, ["embedding"]).SerializeToString())
    embed = Session(file)

    def predict(texts: list[str]) -> Any:
        ids = tokenizer(texts, truncation=True)["input_ids"]
        batches = list(batches_by_length(list(map(len, ids)), Limits.of(None, "onnx")))
        inputs = (padded([ids[row] for row in rows], tokenizer.pad_token_id) for rows in batches)
        embeddings = [outputs[0] for outputs in two_at_a_time(embed, inputs)]
        return model.model_head.predict(np.concatenate(embeddings)[np.concatenate(batches).argsort()])

    return predict
