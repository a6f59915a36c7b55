"""Shows the prompt that the masked LM reads, with the tokens that its learned vectors lie nearest to."""

from torch import Tensor

from ..model.adaptive_prompt import token_similarity
from ..model.encoding import SPACE_BY_IDEOGRAPH
from ..model.errors import FewPromptError
from ..model.modeling_fewprompt import FewPromptModel
from ..model.prompt_layout import Layout, lay_out
from ..model.rows import Rows
from ..model.template import VECTOR_SLOTS


def embedded(model: FewPromptModel, rows: Rows) -> tuple[Layout, Tensor]:
    """The filled templates, and the embeddings that the LM reads for them."""
    if model.language_model is None:
        raise FewPromptError("This model has a sentence reader alone, and so no prompt.")
    with model.evaluating("fp32"):
        batch = model.batch_of(**model.processor(*rows).to(model.device))
        batch = model.with_image_features(batch, is_needed=bool(model.config.parsed_template.count("image")))
        layout = lay_out(model.config, batch)
        return layout, model.prompt.embed(layout, model.get_input_embeddings(), batch)


def nearest_tokens(model: FewPromptModel, row: Rows, slot: str, count: int) -> list[list[str]]:
    layout, embeddings = embedded(model, row)
    if slot not in VECTOR_SLOTS or slot not in layout.positions:
        raise FewPromptError(f"The template {model.config.template!r} has no {{{slot}:n}} slot.")
    positions = layout.positions[slot][0]
    return _nearest(model, embeddings[0, positions[positions >= 0]], count)


def _nearest(model: FewPromptModel, vectors: Tensor, count: int = 3) -> list[list[str]]:
    similarity = token_similarity(vectors, model.get_input_embeddings().weight)
    decode = model.processor.tokenizer.decode
    return [[decode([token]).strip() for token in tokens] for tokens in similarity.topk(count).indices.tolist()]


def shown_prompt(model: FewPromptModel, row: Rows, plain: bool) -> str:
    layout, embeddings = embedded(model, row)
    shown = dict.fromkeys(layout.positions["mask"][0].tolist(), "____") if plain else {}
    for slot in layout.positions.keys() & VECTOR_SLOTS:
        places = [position for position in layout.positions[slot][0].tolist() if position >= 0]
        for position, tokens in zip(places, _nearest(model, embeddings[0, places]), strict=True):
            name = "[the photo]" if slot == "image" else "[learned words]"
            shown[position] = name * (position - 1 not in places) if plain else f"⟨{slot}: {' '.join(tokens)}⟩"
    ids, parts, start = layout.input_ids[0].tolist(), [], 0
    for position in [*sorted(shown), len(ids)]:
        words = model.processor.tokenizer.decode(ids[start:position], skip_special_tokens=plain)
        parts += [words.strip(), shown.get(position, "")]
        start = position + 1
    return SPACE_BY_IDEOGRAPH.sub("", " ".join(filter(None, parts)))
