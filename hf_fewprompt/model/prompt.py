"""The prompt reader: a masked LM reads a filled template, and its masks are scored."""

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from .adaptive_prompt import AdaptivePrompt, snap_to_tokens
from .configuration_fewprompt import FewPromptConfig
from .facts import fixed_ids
from .hybrid_encoder import BiaffineAttention, HybridEncoder
from .image_prompt import ImagePrompt
from .layout import Layout
from .masked_lm import mask_features
from .readers import Reader, Reading


class PromptReader(Reader):
    """Each vector slot is the neutral token's embedding plus a residual that starts at zero."""

    def __init__(self, config: FewPromptConfig, embedding_size: int, feature_size: int, image_size: int) -> None:
        super().__init__(len(config.labels), feature_size, len(config.finer_labels))
        template, hidden = config.parsed_template, config.prompt_hidden_size
        self.neutral_id = config.token_ids["neutral"]
        self.snaps_to_tokens = config.adaptive_output == "vocabulary"
        self.soft: HybridEncoder | None = None
        self.adaptive: AdaptivePrompt | None = None
        self.image: ImagePrompt | None = None
        encoded = [(kind, token) for kind, ids in fixed_ids(config) if kind in ("soft", "words") for token in ids]
        self.encoded_ids = [token for _, token in encoded]
        if template.count("soft"):
            relations, dropout = config.biaffine_relations, config.biaffine_dropout
            self.soft = HybridEncoder(
                embedding_size,
                hidden,
                is_soft=[kind == "soft" for kind, _ in encoded],
                use_self_attention=config.use_self_attention,
                biaffine=BiaffineAttention(hidden, relations, dropout) if config.use_biaffine else None,
                serial=config.attention_arrangement == "serial",
            )
        if steps := template.count("adaptive"):
            bilinear = config.adaptive_attention == "bilinear"
            self.adaptive = AdaptivePrompt(embedding_size, hidden, config.adaptive_layers, steps, bilinear)
        if tokens := template.count("image"):
            self.image = ImagePrompt(image_size, embedding_size, tokens, config.image_bottleneck, len(config.labels))

    def forward(
        self, masked_lm: PreTrainedModel, layout: Layout, image_features: Tensor | None, **outputs: bool
    ) -> Reading:
        embeddings = self.embed(layout, masked_lm.get_input_embeddings(), image_features)  # type: ignore[arg-type]
        positions = layout.positions["mask"]
        features, encoded = mask_features(masked_lm, embeddings, layout.attention_mask, positions, **outputs)
        scores = self.verbalizer(features)
        if self.image is not None and image_features is not None:
            has_image = layout.positions["image"][:, :1] >= 0
            scores = scores + (self.image.vote(image_features) * has_image)[:, None]
        return Reading(features, scores, encoded, layout.attention_mask)

    def embed(self, layout: Layout, embed: nn.Embedding, image_features: Tensor | None) -> Tensor:
        """The embeddings that the LM reads, `[batch, length, embedding]`."""
        residuals = {}
        if self.soft is not None:
            residuals["soft"] = self.soft(embed(torch.tensor([self.encoded_ids], device=layout.input_ids.device))[0])
        if self.adaptive is not None:
            residuals["adaptive"] = self.adaptive(embed(layout.text_ids), layout.text_mask)
            if self.snaps_to_tokens:
                neutral = embed.weight[self.neutral_id]
                residuals["adaptive"] = snap_to_tokens(neutral + residuals["adaptive"], embed.weight) - neutral
        if self.image is not None and image_features is not None:
            residuals["image"] = self.image(image_features)
        embeddings = embed(layout.input_ids)
        columns = torch.arange(embeddings.shape[1], device=embeddings.device)
        for kind, residual in residuals.items():
            is_slot = columns[None, :, None] == layout.positions[kind][:, None, :]
            embeddings = embeddings + is_slot.to(residual.dtype) @ residual
        return embeddings
