"""The sentence reader: a sentence encoder's vector for the whole row, against one vector for each label."""

from torch import Tensor, nn
from torch.nn import functional

from .configuration_fewprompt import FewPromptConfig
from .readers import Reader, Reading, encode


class SentenceReader(Reader):
    def __init__(self, config: FewPromptConfig) -> None:
        super().__init__(len(config.labels), config.sentence_config.hidden_size, len(config.finer_labels))
        self.pooling = config.sentence_pooling

    def forward(self, encoder: nn.Module, input_ids: Tensor, attention_mask: Tensor, **outputs: bool) -> Reading:
        encoded = encode(encoder, input_ids=input_ids, attention_mask=attention_mask, **outputs)
        states = encoded[0].float()
        pooled = states[:, 0] if self.pooling == "cls" else (states * attention_mask[..., None]).sum(1)
        features = functional.normalize(pooled, dim=-1)[:, None]
        return Reading(features, self.verbalizer(features), encoded)
