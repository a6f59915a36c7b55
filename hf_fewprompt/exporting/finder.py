"""Traces the aspect finder into a graph of its own, which reads a text with no template around it."""

from collections.abc import Mapping

import onnx
from torch import Tensor, nn

from ..inference.tracing import Store, trace
from ..model.modeling_fewprompt import FewPromptModel


class _Finding(nn.Module):
    def __init__(self, model: FewPromptModel) -> None:
        super().__init__()
        self.finder, self.encoder = model.finder, [*model.encoders.values()][-1]

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        """`[real tokens, further tokens]`. With no padding, the results for batches of any width can be joined."""
        return self.finder(self.finder.features(self.encoder, input_ids, attention_mask))[attention_mask != 0]


def finder_graph(model: FewPromptModel, sample: Mapping[str, Tensor], store: Store) -> onnx.ModelProto:
    tokens = {name: sample[name] for name in ("input_ids", "attention_mask")}
    graph = trace(_Finding(model), tokens, ["span_scores"], store)
    graph.graph.output[0].type.tensor_type.shape.dim[0].dim_param = "real_tokens"
    return graph
