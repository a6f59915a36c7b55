"""Writes the model card."""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from huggingface_hub import EvalResult, ModelCard, ModelCardData

from ..model.card_edits import stamped
from ..tasks.labels import meaning_of

if TYPE_CHECKING:
    from ..model.configuration_fewprompt import FewPromptConfig

_METRICS = {"accuracy": "Accuracy", "micro_f1": "Micro-F1", "macro_f1": "Macro-F1", "weighted_f1": "Weighted F1"}
_QUOTES = (
    "It reads an e-mail without quoted replies, signature and disclaimer, which needs mail-parser-reply. The stock "
    "`text-classification` pipeline cannot remove those: give e-mails to `model.predict`, or to the "
    "`image-text-classification` pipeline."
)
_PAPERS = """\
- Shi et al., "Few-shot Sentiment Analysis Based on Adaptive Prompt Learning and Contrastive Learning",
  Information Technology and Control 52(4), 2023.
- Zhou et al., "Syntax-aware Hybrid prompt model for Few-shot multi-modal sentiment analysis"."""


def as_code(value: object) -> str:
    """A Markdown code span that shows any text as it is, in a table too."""
    text = " ".join(str(value).split()).replace("|", "\\|")
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if "`" in text else f"`{text or ' '}`"


def write_card(config: FewPromptConfig, readers: Sequence[str], model_id: str) -> str:
    name = re.sub(r"[^\w.-]+", "-", model_id.rsplit("/", 1)[-1])
    summary = config.training_summary
    sections = {
        "Use": _usage(config, model_id) if config.labels else _starting(model_id),
        "Labels": config.labels and _labels(config),
        "Method": _method(config, readers),
        "Results": config.labels and _results(summary.get("scores", [])),
        "Training data": summary.get("data_notes"),
        "Limits": config.labels and _limits(config),
        "Papers": _PAPERS,
    }
    body = "\n\n".join(f"## {title}\n\n{text}" for title, text in sections.items() if text)
    kind = f"A few-shot classifier with {config.num_labels} labels" if config.labels else "A starter with no labels"
    opening = f"# {name}\n\n{kind}, made with hf_fewprompt."
    opening = f"{opening} {summary.get('introduction') or ''}".strip()
    return stamped(str(ModelCard(f"---\n{_metadata(config, name).to_yaml()}\n---\n\n{opening}\n\n{body}\n")))


def _published(config: FewPromptConfig) -> list[str]:
    sources = [config.backbone, config.sentence_backbone, config.image_backbone]
    return [source["name"] for source in sources if source and source["revision"]]


def _metadata(config: FewPromptConfig, name: str) -> ModelCardData:
    results = [
        EvalResult("text-classification", re.sub(r"\W+", "-", entry["data"]), entry["data"], metric, entry[metric])
        for entry in config.training_summary.get("scores", [])
        for metric in _METRICS
        if metric in entry
    ]
    published = _published(config)
    # Unless told, the Hub takes a model with several base models for a merge.
    relation = "adapter" if config.checkpoint_kind == "light" else "finetune"
    return ModelCardData(
        base_model=published[0] if len(published) == 1 else published or None,
        base_model_relation=relation if published else None,
        language=config.language if re.fullmatch("[a-z]{2,3}", config.language) else "multilingual",
        library_name="transformers",
        pipeline_tag="text-classification",
        tags=["hf_fewprompt", "few-shot", "prompt-tuning", *(["multimodal"] if config.vision_config else [])],
        model_name=name,
        eval_results=results or None,
    )


def _usage(config: FewPromptConfig, model_id: str) -> str:
    text, aspect = ("屏幕很清晰。", "屏幕") if config.language == "zh" else ("The screen is lovely.", "screen")
    has_aspect = config.spec.reads_aspects
    row: Any = {"text": text, "text_pair": aspect} if has_aspect else text
    task, note = "text-classification", ""
    if config.spec.reads_pairs:
        row = {"text": text, "text_pair": "屏幕不错。" if config.language == "zh" else "I like the display."}
    if config.spec.finds_aspects:
        task, row = "aspect-finding", text
    elif config.vision_config:
        task, note = "image-text-classification", "  # image: a path or a PIL image"
        row = {
            **(row if config.spec.reads_pairs else {"text": text}),
            **({"aspect": aspect} if has_aspect else {}),
            "image": None,
        }
    for_photos = (
        ["timm" if config.vision_config.model_type == "timm_wrapper" else "pillow"] if config.vision_config else []
    )
    needs = ["transformers", "torch", *["peft"] * bool(config.lora_rank), *for_photos]
    return f"""\
It needs {", ".join(needs)}. The model's code is in this repository.

```python
from transformers import pipeline

classify = pipeline("{task}", model={json.dumps(model_id, ensure_ascii=False)}, trust_remote_code=True)
print(classify({row!r}{", top_k=None" * config.is_multi_label})){note}
```"""


def _starting(model_id: str) -> str:
    return f"```bash\nfewprompt train YOUR_ROWS --start-from {shlex.quote(model_id)} --output-dir YOUR_MODEL\n```"


def _labels(config: FewPromptConfig) -> str:
    def words(label: str) -> str:
        used = config.label_words.get(label, filter(None, [meaning_of(label, config.label_map)]))
        return ", ".join(map(as_code, used)) or "none: learned"

    table = [["Label", "Words that its vector started from", "Description"], ["---"] * 3]
    table += [[as_code(n), words(n), as_code(config.label_descriptions.get(n, ""))] for n in config.labels]
    return "\n".join(f"| {' | '.join(row[: 3 if config.label_descriptions else 2])} |" for row in table)


def _method(config: FewPromptConfig, readers: Sequence[str]) -> str:
    summary = config.training_summary
    facts = {
        "method": config.method,
        "readers": ", ".join(readers),
        "template": config.template,
        "backbones": ", ".join(_published(config)),
        "tuning": config.tuning,
        "checkpoint": config.checkpoint_kind,
        "LoRA rank": config.lora_rank,
        "R-Drop weight": config.rdrop_alpha,
        "started from": summary.get("started_from"),
        "labelled rows": summary.get("rows"),
        "unlabelled rows": summary.get("unlabeled_rows"),
        **summary.get("recipe", {}),
        **{f"weight of the {name}": share for name, share in summary.get("weights", {}).items()},
        **summary.get("settings", {}),
    }
    rows = (f"| {name} | {as_code(value)} |" for name, value in facts.items() if value not in (None, ""))
    return "\n".join(["| Setting | Value |", "| --- | --- |", *rows])


def _results(scores: list[dict[str, Any]]) -> str:
    if not scores:
        return "Not measured. `fewprompt evaluate` scores the model on labelled rows that it has not seen."
    shown = {key: title for key, title in _METRICS.items() if all(key in entry for entry in scores)}
    rows = (
        f"| {as_code(entry['data'])} | {entry['rows']} | {' | '.join(f'{entry[key]:.1%}' for key in shown)} |"
        for entry in scores
    )
    return "\n".join([f"| Data | Rows | {' | '.join(shown.values())} |", "| --- " * (2 + len(shown)) + "|", *rows])


def _limits(config: FewPromptConfig) -> str:
    limits = [
        "A row may have several labels, or none: those whose score is above 0.5."
        if config.is_multi_label
        else "It always answers with one of its labels, even for a text that fits none.",
        *["`predict` warns of a text that seems out of scope, but misses some that are."]
        * config.spec.marks_unlike_rows,
        *['A clear row stops at the fastest reader; load it with `effort="high"` to use them all.']
        * (config.stop_margin is not None),
        *[_QUOTES] * (not config.keep_quotes),
        f"It reads a text in windows of {config.max_length} tokens, up to {config.max_text_length:,} in all.",
        "It shares the biases of its backbone and its examples. Check it on your own data before relying on it.",
    ]
    if config.checkpoint_kind == "light":
        limits.append("It holds only what was trained, and downloads each backbone at a fixed revision.")
    return "\n".join(f"- {limit}" for limit in limits)
