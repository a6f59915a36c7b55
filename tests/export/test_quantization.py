import torch
from torch import nn

from hf_fewprompt.export import graph
from hf_fewprompt.export.quantization import smooth_outliers
from hf_fewprompt.inference.onnx_session import onnx_function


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


def test_smoothing_changes_no_result():
    model, batch = WithOutlier(), random_batch()
    expected = model(**batch)
    smooth_outliers(model, random_batch())
    assert not isinstance(model.layer, nn.Linear)
    assert torch.allclose(model(**batch), expected, atol=1e-5)


def test_smoothing_saves_int8_from_an_outlying_channel(tmp_path, monkeypatch):
    def error():
        torch.manual_seed(0)
        model, batch = WithOutlier(), random_batch()
        expected = model(**batch).detach()
        graph.write_graph(model, random_batch(), tmp_path / "model.onnx", int8=True)
        return (onnx_function(tmp_path / "model.onnx")(batch)[0] - expected).abs().mean()

    smoothed = error()
    monkeypatch.setattr(graph, "smooth_outliers", lambda model, batch: None)
    assert smoothed < error() / 10
