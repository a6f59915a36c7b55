"""Fits a starter's out-of-scope statistics to its corpora, so that whatever they cover is in scope.

    python examples/starter_scope.py model_cards/sentiment-en --recipe examples/starter_recipes/en.json --data_dir DATA

It rewrites those statistics alone, so the starter's scores stay as they are. `train_starter.py` runs the same step.
A fifth of each corpus is never read here, and serves for measuring: see `starter_corpora.split_of`.
"""

import argparse
import json
from pathlib import Path
from typing import Any

from datasets import Dataset
from safetensors.torch import load_file, save
from starter_corpora import scope_rows

from hf_fewprompt import FewPromptModel
from hf_fewprompt.fitting.novelty import fit_novelty
from hf_fewprompt.hub.migration import migrated_config


def fit_scope(model: FewPromptModel, recipe: dict[str, Any], data_dir: Path) -> None:
    rows, model.novelty = Dataset.from_list(scope_rows(recipe, data_dir)), None
    fit_novelty(model, rows, rows.select([]), seed=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("starter", type=Path, help="a light checkpoint's folder")
    parser.add_argument("--recipe", type=Path, required=True, help="the recipe that it was trained by")
    parser.add_argument("--data_dir", type=Path, required=True, help="the folder that the recipe's paths are in")
    arguments = parser.parse_args()
    model = FewPromptModel.from_pretrained(arguments.starter)
    fit_scope(model, json.loads(arguments.recipe.read_bytes()), arguments.data_dir)

    weights, config = arguments.starter / "model.safetensors", arguments.starter / "config.json"
    tensors = load_file(weights) | {f"novelty.{n}": t.cpu() for n, t in model.novelty.state_dict().items()}
    measured = {name: getattr(model.config, name) for name in ("novelty_groups", "novelty_threshold", "rules")}
    (unfinished := weights.with_suffix(".unfinished")).write_bytes(save(tensors, {"format": "pt"}))
    unfinished.replace(weights)
    fields = migrated_config(json.loads(config.read_bytes())) | measured
    config.write_text(json.dumps(fields, indent=2, sort_keys=True, ensure_ascii=False) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
