import numpy as np
import torch
from torch import nn

from hf_fewprompt.inference import int8
from hf_fewprompt.inference.onnx_session import Session
from hf_fewprompt.inference.tracing import trace
from hf_fewprompt.model.readers import with_stand_ins

from .. import tiny


class WithOutlier(nn.Module):
    """One channel is a thousand times the others, and carries nothing."""

    def __init__(self):
        super().__init__()
        self.words, self.layer = nn.Embedding(50, 16), nn.Linear(16, 4)
        self.words.weight.data[:, 0] = 1000
        self.layer.weight.data[:, 0] = 0

    def forward(self, input_ids, attention_mask):
        return (self.layer(self.words(input_ids)) * attention_mask[..., None]).sum(1)


def random_batch():
    return {"input_ids": torch.randint(50, (6, 9)), "attention_mask": torch.ones(6, 9, dtype=torch.long)}


@torch.no_grad()
def test_smoothing_saves_int8_from_an_outlying_channel(tmp_path, monkeypatch):
    def error():
        torch.manual_seed(0)
        model, batch = WithOutlier(), random_batch()
        quick = with_stand_ins(model, int8.int8_layers([model], lambda: model(**random_batch())))
        assert type(model.layer) is nn.Linear
        (tmp_path / "model.onnx").write_bytes(trace(quick, random_batch(), ["out"]).SerializeToString())
        found = Session(tmp_path / "model.onnx")({name: values.numpy() for name, values in batch.items()})[0]
        return abs(found - model(**batch).numpy()).mean()

    smoothed = error()
    monkeypatch.setattr(int8, "OUTLIER_RATIO", np.inf)
    assert smoothed < error() / 10


def test_the_stand_ins_hold_what_lora_learned(make_model):
    model, texts = tiny.perturb(make_model()).cpu().eval(), [row["text"] for row in tiny.rows()]
    layers = int8.int8_layers([model.language_model.base_model], lambda: tiny.logits(model, texts))
    expected, found = tiny.logits(model, texts), tiny.logits(with_stand_ins(model, layers), texts)
    for name, parameter in model.named_parameters():
        parameter.data *= "lora_B" not in name
    assert 0 < (found - expected).abs().mean() < (tiny.logits(model, texts) - expected).abs().mean() / 4
