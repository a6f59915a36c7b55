"""From labelled rows to a trained model in one call."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ..tasks.presets import PROMPT_LEARNING_RATE
from .options import DEFAULT_TIME_BUDGET, FitOptions, Label, Table
from .task import read_task

if TYPE_CHECKING:
    from ..api.registration import FewPromptModel


def fit(
    train_dataset: "Table | None" = None,
    *,
    output_dir: str | Path | None = None,
    labels: Sequence[Label] | Mapping[Label, str] | None = None,
    multi_label: bool | None = None,
    find_aspects: bool = False,
    method: str = "auto",
    backbone: str | Path | None = None,
    sentence_backbone: str | Path | None = None,
    image_backbone: str | Path | None = None,
    start_from: str | Path | None = None,
    tuning: str | None = None,
    template: str | None = None,
    label_words: Mapping[Label, str | Sequence[str]] | None = None,
    language: str | None = None,
    label_map: Mapping[Label, str] | None = None,
    keep_quotes: bool | None = None,
    unlabeled_file: "Table | None" = None,
    class_prior: Mapping[Label, float] | None = None,
    time_budget: float = DEFAULT_TIME_BUDGET,
    eval_file: "Table | None" = None,
    cross_validate: int = 0,
    epochs: float | None = None,
    batch_size: int = 8,
    learning_rate: float | None = None,
    prompt_learning_rate: float = PROMPT_LEARNING_RATE,
    dropout: float | None = None,
    seed: int = 0,
    device: str | None = None,
    precision: str = "auto",
    text_column: str | Sequence[str] | None = None,
    label_column: str | Sequence[str] | None = None,
    aspect_column: str | None = None,
    pair_column: str | None = None,
    image_column: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    no_header: bool = False,
    **settings: object,
) -> "FewPromptModel":
    """Trains a classifier on a few examples, or on the labels' names alone. `None` leaves a choice to the data.

    Args:
        train_dataset: A path, Hub data set name, list of dicts, `DataFrame` or `Dataset`. A row with a blank label
            counts as unlabelled. With `labels`, it may be left out.
        output_dir: Where to save the model.
        labels: The labels' names, or each name with a description. By default, those of the examples.
        multi_label: Whether a row may have any number of labels.
        find_aspects: Learn to find the aspects in a text, as well as to judge them.
        method: `"auto"`, or a paper's model: `"pet"`, `"p-tuning"`, `"aprd"`, `"pvlm"` or `"hybrid"`.
        backbone: A masked LM or a sentence encoder, to be used alone. By default, one of each for the language.
        sentence_backbone: The sentence encoder beside the masked LM, or `"none"`.
        image_backbone: A SigLIP or CLIP model for the photos, or a timm model for image tokens.
        start_from: A checkpoint to train further, or `"none"`. By default, a starter if one fits.
        tuning: What trains: `"prompt"`, `"lora"` (the default) or `"full"`.
        template: Your own prompt, such as `"{text} It was {mask}."`.
        label_words: The words that stand for each label at the mask.
        language: `"en"`, `"zh"`, or any other code for the multilingual backbones.
        label_map: What the labels mean, as in `{"0": "negative", "1": "positive"}`.
        keep_quotes: Read quoted replies, signatures and disclaimers too, and not only what the sender newly wrote.
        unlabeled_file: More rows of the same kind, for the model to label and learn from.
        class_prior: The real mix of labels, as in `{"positive": 8, "negative": 2}`.
        time_budget: Unlabelled rows are read for as many seconds as this, reckoned on a slow 2-core CPU.
        eval_file: Labelled rows in their natural mix, on which to score the model and set its calibration.
        cross_validate: The number of folds in which to score the examples, each held out in turn.
        epochs: Passes over the examples, for each reader; 0 is zero-shot.
        batch_size: Rows in a step.
        learning_rate: For the text encoders.
        prompt_learning_rate: For the soft, adaptive and image modules.
        dropout: The encoders' dropout; by default their own, or 0.01 if they have none.
        seed: On one machine's CPU, the same seed gives the same model. The caller's generators are left as they were.
        device: Such as `"cpu"` or `"cuda"`; by default a GPU if there is one.
        precision: `"fp32"`, `"bf16"`, or `"auto"` for bf16 where the hardware has it.
        text_column: The column of the text, or several to read together.
        label_column: The column of the labels, or one column for each label.
        aspect_column: The column of the aspect to judge, or `"none"`.
        pair_column: The column of a pair's second text, or `"none"`.
        image_column: The column of the photos, or `"none"`.
        encoding: A text file's encoding.
        sheet: A workbook's sheet.
        no_header: Whether the file's first row is data.
        **settings: Other fields of `FewPromptConfig`, such as `max_length=128` or `rdrop_alpha=4`.

    Returns:
        The trained model. Its `fit_reports` hold the scores from `eval_file` and `cross_validate`.

    Example:
        >>> import hf_fewprompt
        >>> model = hf_fewprompt.fit("examples/data/train.csv")
        >>> model.config.labels
        ['negative', 'positive']
    """
    keywords = {name: value for name, value in locals().items() if name not in ("train_dataset", "settings")}
    options = FitOptions.from_keywords(keywords | settings)
    task = read_task(train_dataset, options)
    from .steps import fit_task  # It imports torch, which a wrong option or file need not wait for.

    return fit_task(task, options)
