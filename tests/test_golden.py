"""Saved models of every kind give, through every door, the answers that release 0.3.0 gave.

`tests/checkpoints/golden` holds each model's rows and answers. They are never recorded again. Only what the manual
documents is used here, so that these tests outlive any redesign.
"""

import functools
import json
import warnings
from itertools import islice
from pathlib import Path

import pytest
import torch
from transformers import pipeline

from hf_fewprompt import FewPromptModel

CHECKPOINTS = Path(__file__).parent / "checkpoints"
GOLDEN = {file.stem: json.loads(file.read_bytes()) for file in sorted((CHECKPOINTS / "golden").glob("*.json"))}
TOLERANCE = 1e-4
LOW_PRECISION_TOLERANCE = 0.03  # int8 and bf16 kernels differ from one CPU to the next.
LOG_ODDS_TOLERANCES = {"reasons": 1e-3, "readers": 1e-3}


class Doors:
    """Each method takes rows and options, and returns what the door answers as JSON would hold it."""

    def __init__(self, folder, cli, scratch):
        self.folder, self.cli, self.scratch = folder, cli, scratch

    def answer(self, door, rows, options):
        rows = [
            row | ({"image": str(CHECKPOINTS / "golden" / row["image"])} if row.get("image") else {}) for row in rows
        ]
        with warnings.catch_warnings(record=True) as self.caught:
            warnings.simplefilter("always", UserWarning)
            return json.loads(json.dumps(getattr(self, door)(rows, **options)))

    @functools.cached_property
    def model(self):
        return FewPromptModel.from_pretrained(self.folder)

    def with_warnings(self, answers):
        return {"answers": answers, "warnings": [str(w.message) for w in self.caught if w.category is UserWarning]}

    @torch.no_grad()
    def forward(self, rows, **options):
        seconds, images = [row.get("aspect", row.get("text_pair")) for row in rows], [row.get("image") for row in rows]
        batch = self.model.processor([row["text"] for row in rows], seconds, images)
        output = self.model(**batch, output_novelty=True, output_depth=True, **options)
        return {
            "logits": output.logits.tolist(),
            "is_unlike": (output.novelty[:, 0] > 0).tolist(),
            "depth": output.depth[:, 0].tolist(),
        }

    def predict(self, rows, **options):
        return self.with_warnings(self.model.predict(rows, precision="fp32", **options))

    def predict_proba(self, rows, **options):
        return self.with_warnings(self.model.predict_proba(rows, precision="fp32", **options).tolist())

    def explain(self, rows, **options):
        """Where an answer has several labels, the release gave only the reasons for the likeliest, and unnamed."""
        answers = self.model.explain(rows, precision="fp32", **options)
        for answer in (answer for answer in answers if answer.get("reasons")):
            likeliest = max(answer["scores"], key=answer["scores"].get)
            answer["reasons"] = [reason for reason in answer["reasons"] if reason.pop("label", likeliest) == likeliest]
        return answers

    def find_aspects(self, rows, **options):
        return self.with_warnings(self.model.find_aspects([row["text"] for row in rows], precision="fp32", **options))

    def stock_pipeline(self, rows):
        classify = pipeline("text-classification", model=self.folder, device="cpu", top_k=None)
        seconds = (row.get("aspect") or row.get("text_pair") for row in rows)
        pairs = zip((row["text"] for row in rows), seconds, strict=True)
        found = classify([{"text": text, "text_pair": second} if second else text for text, second in pairs])
        return [{answer["label"]: answer["score"] for answer in answers} for answers in found]

    def our_pipeline(self, rows):
        classify = pipeline("image-text-classification", model=self.folder, device="cpu", trust_remote_code=True)
        return classify(rows, top_k=None)

    def aspect_pipeline(self, rows):
        find = pipeline("aspect-finding", model=self.folder, device="cpu", trust_remote_code=True)
        return find([row["text"] for row in rows])

    def command(self, rows, arguments=()):
        file = self.scratch / "rows.jsonl"
        file.write_text("".join(json.dumps(row) + "\n" for row in rows))
        result = self.cli("predict", self.folder, file, "--device", "cpu", "--precision", "fp32", *arguments)
        assert result.status == 0, result.err
        return [{name: value for name, value in line.items() if name not in rows[0]} for line in result.rows()]


def differences(found, expected, tolerance, place):
    if isinstance(expected, dict) and isinstance(found, dict) and found.keys() == expected.keys():
        for key in expected:
            allowed = max(tolerance, LOG_ODDS_TOLERANCES.get(key, 0))
            yield from differences(found[key], expected[key], allowed, f"{place}[{key!r}]")
    elif isinstance(expected, list) and isinstance(found, list) and len(found) == len(expected):
        for index, pair in enumerate(zip(found, expected, strict=True)):
            yield from differences(*pair, tolerance, f"{place}[{index}]")
    elif found != (pytest.approx(expected, abs=tolerance, nan_ok=True) if isinstance(expected, float) else expected):
        yield f"{place} is {found!r}, and was {expected!r}"


@pytest.mark.parametrize("kind", GOLDEN)
def test_the_answers_are_those_of_the_release(kind, cli, tmp_path, monkeypatch):
    golden, faults = GOLDEN[kind], []
    folder = CHECKPOINTS / golden["folder"]
    monkeypatch.chdir(folder.parent)  # A light checkpoint names its backbones relative to this folder.
    doors = Doors(folder.name, cli, tmp_path)
    for call in golden["calls"]:
        is_low_precision = kind.endswith("int8") or call["door"] == "aspect_pipeline"  # It cannot be asked for fp32.
        tolerance = LOW_PRECISION_TOLERANCE if is_low_precision else TOLERANCE
        found = doors.answer(call["door"], [golden["rows"][row] for row in call["rows"]], call["options"])
        faults += islice(differences(found, call["answer"], tolerance, f"{call['door']}({call['options']})"), 2)
    assert not faults, "\n".join(faults)
