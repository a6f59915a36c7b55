"""Compares timm backbones by how well a linear probe on their features predicts MVSA's dev labels.

python -m benchmarks.image_backbones --data-dir DATA
"""

import argparse
import time
from pathlib import Path

import torch
from sklearn.metrics import f1_score

from hf_fewprompt import FewPromptModel
from hf_fewprompt.estimators.linear import balanced_weights
from hf_fewprompt.estimators.probe import ridge_probe
from hf_fewprompt.training.photos import encode_photos

from .data import read_rows
from .measuring import report
from .systems import labels_of

CANDIDATES = ("mobilenetv3_large_100.ra_in1k", "resnet18.a1_in1k", "resnet50.a1_in1k")
DRAWS = 100


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path, required=True)
    parser.add_argument("--backbones", nargs="+", default=CANDIDATES)
    arguments = parser.parse_args()
    rows = read_rows(arguments.data_dir / "mvsa_single" / "dev.jsonl")
    names = labels_of(rows)
    labels = torch.tensor([names.index(row["label"]) for row in rows])
    targets = torch.eye(len(names))[labels]
    results = {}
    for backbone in arguments.backbones:
        model = FewPromptModel.from_backbone("albert/albert-base-v2", names, image_backbone=backbone)
        started = time.perf_counter()
        features, _ = encode_photos(model, [row["image"] for row in rows])
        speed = len(rows) / (time.perf_counter() - started)
        features = torch.nn.functional.normalize(features - features.mean(0))
        torch.manual_seed(0)
        few = []
        for _ in range(DRAWS):
            order = torch.randperm(len(rows))
            taken = torch.cat([order[labels[order] == label][:12] for label in range(len(names))])
            rest = order[~torch.isin(order, taken)]
            scores = features[rest] @ ridge_probe(features[taken], targets[taken], torch.ones(len(taken))).weight.T
            few.append(100 * f1_score(labels[rest], scores.argmax(1), average="macro"))
        many = 100 * f1_score(
            labels, ridge_probe(features, targets, balanced_weights(labels)).held_out.argmax(1), average="macro"
        )
        spread, mean = torch.std_mean(torch.tensor(few))
        found = {"photos_per_second": speed, "f1_from_36": mean, "deviation": spread, "f1_from_all": many}
        results[backbone] = {name: round(float(value), 1) for name, value in found.items()}
    report("image-backbones", results)


if __name__ == "__main__":
    main()
