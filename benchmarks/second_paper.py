"""The second paper's Tables 3 and 4, on BERT with every weight trained, and settings chosen on validation rows.

Runs whatever the results file still lacks, and prints a Markdown table for each task.
"""

import argparse
import itertools
import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import torch
from datasets import Dataset
from torch import Tensor, nn
from torch.nn import functional
from transformers import PrinterCallback, TrainerCallback, set_seed

from hf_fewprompt import FewPromptModel, FewPromptTrainer
from hf_fewprompt.estimators.calibration import fit_correction
from hf_fewprompt.fitting.reading import column, read
from hf_fewprompt.model.checkpoints import choose_device
from hf_fewprompt.model.prompt_layout import Batch, Layout, PromptModule
from hf_fewprompt.tasks.presets import preset
from hf_fewprompt.training.arguments import passing_arguments
from hf_fewprompt.training.trainer_rows import prepared_rows

from .__main__ import cell
from .data import SAMPLES, TWEETS, read_rows
from .runner import Answers, scores

RESULTS = Path(__file__).parent / "results" / "second-paper.jsonl"
BACKBONE, IMAGE_BACKBONE = "google-bert/bert-base-uncased", "timm/resnet50.a1_in1k"
LABELS = ("negative", "neutral", "positive")
RATES, EPOCHS, BATCH_SIZE, WEIGHT_DECAY = (2e-5, 5e-5), 6, 12, 5e-4
PVLM_LSTM_WIDTH = 384
METRICS = ["accuracy", "macro_f1"]

Result = dict[str, Any]
Results = dict[tuple[str, str, int], Result]


@dataclass(frozen=True)
class Variant:
    """A line of a table. `published` holds the paper's figures, for each task that the paper ran it on."""

    title: str
    published: Mapping[str, str]
    templates: Sequence[str]  # For a tweet with its photo, and for an aspect of a tweet.
    settings: Mapping[str, object] = field(default_factory=dict)
    has_grid: bool = False  # Otherwise it takes the rate that the whole hybrid model chose on the same sample.


def _by_task(*figures: str) -> dict[str, str]:
    return {task: figure for task, figure in zip(TWEETS, figures, strict=True) if figure}


PVLM = Variant(
    "PVLM",
    _by_task("60.85 / 47.65", "52.29 / 51.14", "63.24 / 49.96"),
    (
        '{image:3} {sep} The sentence "{text}" has {mask} emotion.',
        'For "{aspect}", the sentence "{text}" has {mask} emotion.',
    ),
    {"label_words": dict(zip(LABELS, ("bad", "no", "good"), strict=True))},
    has_grid=True,
)
HYBRID = Variant(
    "Hybrid",
    _by_task("62.83 / 54.33", "53.72 / 54.10", "65.86 / 57.42"),
    [preset("hybrid", "en", sentiment=True, aspect=aspect, image=not aspect).template for aspect in (False, True)],
    has_grid=True,
)


def _ablation(title: str, twitter17: str, mvsa: str, without: str = "", **settings: bool) -> Variant:
    templates = [" ".join(template.replace(without, "").split()) for template in HYBRID.templates]
    return Variant(title, _by_task("", twitter17, mvsa), templates, settings)


_NEITHER = {"use_biaffine": False, "use_self_attention": False}
VARIANTS = (
    PVLM,
    HYBRID,
    _ablation("No biaffine attention", "53.01 / 52.27", "65.21 / 57.15", use_biaffine=False),
    _ablation("Neither attention", "52.63 / 51.29", "64.84 / 55.13", **_NEITHER),
    _ablation("Neither, and one template", "52.01 / 51.43", "64.53 / 54.24", "How {mask}!", **_NEITHER),
    _ablation("No soft tokens", "51.02 / 50.24", "63.54 / 53.83", "{soft:1}"),
)


class PublishedImagePrompt(PromptModule):
    """`reshape(W * features + b)` as the paper has it: of full rank, from a random start, on the raw features."""

    slot = "image"

    def __init__(self, image_size: int, tokens: int, neutral: Tensor) -> None:
        super().__init__()
        self.project, self.neutral = nn.Linear(image_size, tokens * len(neutral)), nn.Buffer(neutral)

    def forward(self, layout: Layout, embed: nn.Embedding, batch: Batch) -> Tensor:
        return self.project(batch["image_features"]).unflatten(-1, (-1, len(self.neutral))) - self.neutral


@torch.no_grad()
def start_at_random(model: FewPromptModel) -> None:
    """In the paper a module's output replaces its token, where ours is added to a full stop and starts at zero."""
    neutral = model.get_input_embeddings().weight[model.config.token_ids["neutral"]].clone()
    if (soft := model.prompt.soft) is not None:
        soft.output.reset_parameters()
        soft.output.bias -= neutral
    if (image := model.prompt.image) is not None:
        model.prompt.image = PublishedImagePrompt(len(image.centre), image.tokens, neutral)


def new_model(variant: Variant, has_aspects: bool, seed: int) -> FewPromptModel:
    set_seed(seed)
    model = FewPromptModel.from_backbone(
        BACKBONE,
        LABELS,
        "hybrid",
        image_backbone=None if has_aspects else IMAGE_BACKBONE,
        template=variant.templates[has_aspects],
        tuning="full",
        prompt_hidden_size=PVLM_LSTM_WIDTH,
        image_dropout=0.0,
        **variant.settings,
    )
    start_at_random(model)
    return model.to(choose_device())


_PREPARED: dict[Path, Dataset] = {}


def prepared(model: FewPromptModel, file: Path) -> Dataset:
    """The image backbone is frozen, so all runs share one reading of each photo."""
    if file not in _PREPARED:
        _PREPARED[file] = prepared_rows(model, Dataset.from_list([{"aspect": "", **row} for row in read_rows(file)]))
    return _PREPARED[file]


def weights_of(model: FewPromptModel) -> dict[str, Tensor]:
    return {name: tensor.clone() for name, tensor in model.state_dict().items()}


class Choice(NamedTuple):
    """A model at one epoch. The better is the more accurate on the validation rows, or else the one of lower loss."""

    merit: tuple[float, float]
    rate: float
    epoch: int
    scale: float  # The inverse temperature that fits the validation rows.
    weights: dict[str, Tensor]


class Search(TrainerCallback):
    """Scores the validation rows after every epoch of every run that it is given, and keeps the best weights."""

    def __init__(self, validation: Dataset) -> None:
        self.validation, self.labels = validation, column(validation, "labels")
        self.history: list[dict[str, float]] = []
        self.best: Choice | None = None

    def on_epoch_end(self, args: Any, state: Any, control: Any, *, model: FewPromptModel, **others: object) -> None:
        logits = read(model, self.validation).logits
        accuracy = float((logits.argmax(1) == self.labels).float().mean())
        loss, rate, epoch = float(functional.cross_entropy(logits, self.labels)), args.learning_rate, round(state.epoch)
        self.history.append({"rate": rate, "epoch": epoch, "accuracy": round(accuracy, 4), "loss": round(loss, 4)})
        if self.best is None or (accuracy, -loss) > self.best.merit:
            scale = fit_correction(logits, self.labels, is_natural_mix=False).factor
            self.best = Choice((accuracy, -loss), rate, epoch, scale, weights_of(model))
        control.should_log = True  # For the epoch's training loss.

    def on_log(self, args: Any, state: Any, control: Any, *, logs: Mapping[str, float], **others: object) -> None:
        if "loss" in logs:
            self.history[-1]["training_loss"] = round(logs["loss"], 4)


def train(model: FewPromptModel, rows: Dataset, search: Search, rate: float, seed: int) -> None:
    """PVLM has no warm-up or clipping, but without them a run this short ends before it has fitted its rows."""
    with passing_arguments(
        model.device,
        "auto",
        learning_rate=rate,
        prompt_learning_rate=rate,
        label_learning_rate=rate,
        num_train_epochs=EPOCHS,
        per_device_train_batch_size=BATCH_SIZE,
        weight_decay=WEIGHT_DECAY,
        lr_scheduler_type="constant_with_warmup",
        seed=seed,
        disable_tqdm=True,
    ) as arguments:
        trainer = FewPromptTrainer(model, arguments, train_dataset=rows, callbacks=[search])
        trainer.remove_callback(PrinterCallback)
        trainer.train()


def measure(folder: Path, variant: Variant, sample: int, rates: Sequence[float]) -> Result:
    """The test rows are read once, by the weights that did best on the validation rows."""
    test = read_rows(folder / "test.jsonl")
    model = new_model(variant, "aspect" in test[0], sample)
    rows, validation = (prepared(model, folder / f"{name}_{sample}.jsonl") for name in ("train", "dev"))
    # As `fit` does, so that the first steps are not spent on the LM's liking for one label's words.
    model.prompt.verbalizer.bias.data -= read(model, rows).mask_logits.mean((0, 1)).to(model.device)
    search, start = Search(validation), weights_of(model)
    for rate in rates:
        model.load_state_dict(start)
        train(model, rows, search, rate, sample)
    assert search.best is not None
    model.load_state_dict(search.best.weights)
    logits = read(model, prepared(model, folder / "test.jsonl")).logits
    mix = Counter(row["label"] for row in read_rows(folder / "dev.jsonl"))
    with_mix = search.best.scale * logits + torch.tensor([float(mix[label]) for label in LABELS]).log()
    return {
        "variant": variant.title,
        "task": folder.name,
        "sample": sample,
        "rate": search.best.rate,
        "epoch": search.best.epoch,
        "test": scores(Answers(LABELS, logits.softmax(1).numpy()), test),
        "test_with_mix": scores(Answers(LABELS, with_mix.softmax(1).numpy()), test),
        "validation": search.history,
    }


def saved_results(path: Path) -> Results:
    return {(row["variant"], row["task"], row["sample"]): row for row in (read_rows(path) if path.exists() else ())}


def variants_on(task: str) -> list[Variant]:
    return [variant for variant in VARIANTS if task in variant.published]


def complete(data: Path, task: str, path: Path) -> None:
    """Saves each result as it ends."""
    path.parent.mkdir(parents=True, exist_ok=True)
    for variant, sample in itertools.product(variants_on(task), range(SAMPLES[task])):
        if (variant.title, task, sample) not in (saved := saved_results(path)):
            rates = RATES if variant.has_grid else [saved[HYBRID.title, task, sample]["rate"]]
            result = measure(data / task, variant, sample, rates)
            with path.open("a", encoding="utf-8") as file:
                file.write(json.dumps(result) + "\n")


def markdown(saved: Results, task: str, metrics: Sequence[str]) -> str:
    samples = range(SAMPLES[task])
    header = [task, *(f"Sample {sample}" for sample in samples), "Mean", "Told the mix of labels"]
    lines = [header, ["---"] * len(header)]
    for variant in variants_on(task):
        runs = [[saved[key]] if (key := (variant.title, task, sample)) in saved else [] for sample in samples]
        each = (cell([result["test"] for result in run], 1, metrics) for run in runs)
        mean, with_mix = (
            cell([result[name] for run in runs for result in run], len(runs), metrics)
            for name in ("test", "test_with_mix")
        )
        published = f" [{variant.published[task]}]" if metrics == METRICS else ""
        lines.append([variant.title, *each, mean + published, with_mix])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.second_paper", description=__doc__)
    parser.add_argument("--data-dir", type=Path, help="the data folder; without it, saved results are only printed")
    parser.add_argument("--tasks", nargs="+", choices=TWEETS, default=["mvsa_single"])
    parser.add_argument("--metrics", nargs="+", default=METRICS, help="print these, such as weighted_f1")
    parser.add_argument("--results", type=Path, default=RESULTS, help="a new file runs everything afresh")
    arguments = parser.parse_args(argv)
    for task in arguments.tasks if arguments.data_dir else ():
        complete(arguments.data_dir, task, arguments.results)
    saved = saved_results(arguments.results)
    print("\n\n".join(markdown(saved, task, arguments.metrics) for task in arguments.tasks))


if __name__ == "__main__":
    main()
