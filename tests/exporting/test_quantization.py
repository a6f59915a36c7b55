import torch
from torch import nn

from hf_fewprompt.exporting.quantization import smooth_outliers
from hf_fewprompt.exporting.tracing import trace
from hf_fewprompt.inference.onnx_session import Session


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


def test_smoothing_saves_int8_from_an_outlying_channel(tmp_path):
    def error(smooths):
        torch.manual_seed(0)
        model, batch = WithOutlier(), random_batch()
        expected = model(**batch).detach().numpy()
        if smooths:
            smooth_outliers(model, random_batch())
        (tmp_path / "model.onnx").write_bytes(trace(model, random_batch(), ["out"], int8=True).SerializeToString())
        return abs(Session(tmp_path / "model.onnx")({n: t.numpy() for n, t in batch.items()})[0] - expected).mean()

    assert error(smooths=True) < error(smooths=False) / 10
