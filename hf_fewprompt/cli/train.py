"""Train a classifier on labelled rows."""

import argparse
import os
import shlex
from typing import TYPE_CHECKING

from ..tasks.presets import METHODS
from .options import add_file, add_hardware, json_labels, json_object, keywords, positive

if TYPE_CHECKING:
    from ..api.modeling import FewPromptModel

SUSPECT_CONFIDENCE = 0.7
_NUMBERS = set(map(str, range(-1, 6)))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--output-dir", metavar="DIR", required=True, help="where to save the model")
    add_file(parser, "labelled rows, in which a blank label means unlabelled", is_optional=True)

    add = parser.add_argument_group("the job").add_argument
    add("--labels", metavar="JSON", type=json_labels, help="a list of names, or {name: description}; FILE is optional")
    add("--multi-label", action="store_true", help='a row has any number of labels (default: if cells are like "a; b")')
    add("--no-multi-label", action="store_false", dest="multi_label", help="a row has one label, whatever its cell")
    add("--find-aspects", action="store_true", help="learn to find the aspects in a text, as well as to judge them")
    add("--keep-quotes", action="store_true", help="read an e-mail's quoted replies, signature and disclaimer too")

    add = parser.add_argument_group("what else you have or know").add_argument
    add("--unlabeled-file", metavar="FILE", help="more rows of the same kind, for the model to label and learn from")
    add("--time-budget", metavar="SECONDS", type=float, help="time to spend on unlabelled rows (default: 90)")
    add("--class-prior", metavar="JSON", type=json_object, help='the real mix, as in {"positive": 8, "negative": 2}')
    add("--label-map", metavar="JSON", type=json_object, help='what labels mean, as in {"0": "negative", "1": ...}')
    add("--language", help="en, zh, or any other code for the multilingual backbone (default: detected)")

    add = parser.add_argument_group("measuring").add_argument
    add("--eval-file", metavar="FILE", help="a random sample, to score the model on and to calibrate it")
    add(
        "--cross-validate",
        metavar="FOLDS",
        type=int,
        nargs="?",
        const=5,
        help="score on the training rows, held out in turn, and list those that look mislabelled (5 more trainings)",
    )

    add = parser.add_argument_group("the model").add_argument
    add("--method", choices=METHODS, help="the prompt; auto (default) is what measures best, the rest are the papers'")
    add("--backbone", metavar="NAME", help="a masked LM or a sentence encoder, to be used alone (default: one of each)")
    add("--sentence-backbone", metavar="NAME", help="the sentence encoder beside the masked LM, or none")
    add("--image-backbone", metavar="NAME", help="for the photos: SigLIP, CLIP, or a timm model for image tokens")
    add("--start-from", metavar="CHECKPOINT", help="a model to train further, or none (default: a starter if one fits)")
    add("--template", help="your own prompt, such as '{text} It was {mask}.'")
    add("--label-words", metavar="JSON", type=json_object, help='words for the mask, as in {"positive": ["great"]}')
    add("--max-length", metavar="TOKENS", type=positive, help="in a window of a text, prompt included (default: 256)")
    add("--mask-fusion", choices=("sum", "best"), help="sum several masks (default), or use the best on --eval-file")
    add("--settings", metavar="JSON", type=json_object, help='other config fields, as in {"lora_rank": 16}')

    add = parser.add_argument_group("training").add_argument
    add("--tuning", choices=("prompt", "lora", "full"), help="train the prompt, LoRA too (default), or whole encoders")
    add("--train-image-backbone", action="store_true", help="read photos as image tokens, and train the timm model")
    add("--epochs", metavar="N", type=float, help="passes over the rows; 0 is zero-shot (default: by their number)")
    add("--batch-size", metavar="N", type=positive, help="rows in a step (default: 8)")
    add("--learning-rate", metavar="RATE", type=float, help="for the encoders (default: by tuning mode)")
    add("--prompt-learning-rate", metavar="RATE", type=float, help="for the soft, adaptive and image modules")
    add("--rdrop-alpha", metavar="WEIGHT", type=float, help="weight of R-Drop; 0 turns it off (default: by method)")
    add("--dropout", metavar="RATE", type=float, help="the encoders' dropout (default: their own, or 0.01 if none)")
    add("--seed", metavar="N", type=int, help="the same seed gives the same model (default: 0)")
    add_hardware(parser)


def run(arguments: argparse.Namespace) -> None:
    from ..fitting.fit import fit

    model = fit(arguments.file, **keywords(arguments))
    if os.environ.get("RANK", "0") == "0":
        print(_summary(model, arguments.output_dir))


def _summary(model: "FewPromptModel", folder: str) -> str:
    from ..evaluation.text import aligned
    from ..model.backbones import BACKBONES

    config, facts, reports = model.config, model.config.training_summary, model.fit_reports
    backbones = [source["name"] for kind in BACKBONES if (source := getattr(config, kind.source_field))]
    choices = {
        "Labels": ", ".join(f"{n} ({config.label_map[n]})" if n in config.label_map else n for n in config.labels),
        "Answer": "any number of labels for a row" * config.is_multi_label
        or "aspects, each with a label" * bool(config.finder_layers),
        "Columns": ", ".join(f"{role}: {column}" for role, column in config.columns.items()),
        "Backbones": ", ".join(backbones),
        "Started from": facts["started_from"] or "the backbones alone (no starter)",
        "Method": config.method,
        "Tuning": config.tuning,
        "Recipe": "; ".join(f"{name}: {value}" for name, value in facts["recipe"].items()),
        "Weights": ", ".join(f"{name} {share:.0%}" for name, share in facts["weights"].items()),
        "Template": config.template,
        "Rows": f"{facts['rows']} labelled, {facts.get('unlabeled_rows', 0)} unlabelled",
    }
    parts = [f"Saved the model to {folder}.", aligned([[name, value] for name, value in choices.items() if value], 200)]
    if not config.label_map and "checkpoint" not in facts["weights"] and set(config.labels) <= _NUMBERS:
        example = """--label-map '{"0": "negative", ...}'"""
        parts.append(f"If these labels are sentiments, say so for a better model: {example}")
    if reports.validation:
        parts.append(f"On the validation rows:\n\n{reports.validation.to_text()}")
    if reports.cross_validation:
        table = reports.cross_validation.to_text(20, "Rows that look mislabelled", SUSPECT_CONFIDENCE)
        parts.append(f"Cross-validated on the training rows:\n\n{table}")
    quoted = shlex.quote(str(folder))
    steps = [
        f"fewprompt predict {quoted} YOUR_ROWS --output predictions.csv",
        f"fewprompt evaluate {quoted} OTHER_LABELLED_ROWS",
        f"fewprompt suggest {quoted} YOUR_ROWS --output to_label.csv",
    ]
    return "\n\n".join([*parts, "\n  ".join(["Next:", *(steps if facts["rows"] else steps[::-1])])])
