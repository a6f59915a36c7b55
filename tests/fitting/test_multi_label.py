"""Rows with several labels, or none, through every command."""

import csv
import itertools
import json
import random

import numpy as np
import pytest
import torch
from datasets import Dataset
from sklearn.metrics import f1_score
from transformers import AutoTokenizer, Trainer, TrainingArguments, pipeline

from hf_fewprompt import FewPromptError, FewPromptModel, FewPromptTrainer, FewPromptTrainingArguments, fit
from hf_fewprompt.model.problem import MULTI_LABEL
from hf_fewprompt.model.windows import Windows
from hf_fewprompt.training.losses import rdrop_loss

from .. import tiny

TAGS = ["money", "music", "sport"]
SETS = [list(tags) for size in range(3) for tags in itertools.combinations(TAGS, size)]


def tagged(count, seed=0):
    chance = random.Random(seed)
    return [
        {
            "text": " ".join(
                chance.sample([*tags, *tags, *chance.choices(["the", "a", "it"], k=2)], 2 * len(tags) + 2)
            ),
            "label": tags,
        }
        for tags in itertools.islice(itertools.cycle(SETS), count)
    ]


UNSEEN = tagged(21, seed=9)


def micro_f1(answers, rows=UNSEEN):
    return f1_score(
        *([[tag in tags for tag in TAGS] for tags in side] for side in (answers, [r["label"] for r in rows])),
        average="micro",
    )


@pytest.fixture(scope="module")
def folder(backbone, sentence_backbone, tmp_path_factory):
    cells = [{**row, "label": "; ".join(row["label"][:: (-1) ** n]) or "none"} for n, row in enumerate(tagged(42))]
    options = {"backbone": backbone(), "sentence_backbone": sentence_backbone, "epochs": 1, "precision": "fp32"}
    fit(cells, output_dir=(folder := tmp_path_factory.mktemp("tags")), **options)
    return folder


def test_cells_are_recognised_and_each_row_gets_its_labels(folder):
    model = FewPromptModel.from_pretrained(folder)
    assert (model.config.labels, model.config.problem_type) == (TAGS, "multi_label_classification")
    answers = model.predict([*UNSEEN, {"text": ""}])
    assert answers.pop() is None
    assert micro_f1(answers) >= 0.9
    assert [] in answers


def test_the_stock_pipeline_gives_each_label_its_own_probability(folder):
    expected = FewPromptModel.from_pretrained(folder).predict_proba([UNSEEN[4]["text"]], precision="fp32")[0]
    for task in ("text-classification", "image-text-classification"):
        found = pipeline(task, str(folder), device="cpu")(UNSEEN[4]["text"], top_k=None)
        assert {row["label"]: row["score"] for row in found} == pytest.approx(
            dict(zip(TAGS, expected, strict=True)), abs=1e-4
        )
    assert expected.sum() > 1.2
    assert "top_k=None" in (folder / "README.md").read_text()


def test_predict_evaluate_and_suggest(folder, cli, write_jsonl, tmp_path):
    file = write_jsonl(UNSEEN)
    answers = [row["prediction"] for row in cli("predict", folder, file).rows()]
    for name in ("out.csv", "out.parquet"):
        assert cli("predict", folder, file, "--output", tmp_path / name).status == 0
    with (tmp_path / "out.csv").open(encoding="utf-8-sig") as opened:
        assert [row["prediction"] for row in csv.DictReader(opened)] == list(map("; ".join, answers))
    assert list(Dataset.from_parquet(str(tmp_path / "out.parquet"), cache_dir=tmp_path)["prediction"]) == answers
    wrong = [{**row, "label": ["sport"]} if n < 5 else row for n, row in enumerate(UNSEEN)]
    report = json.loads(cli("evaluate", folder, write_jsonl(wrong, "wrong.jsonl"), "--json", "--plots", tmp_path).out)
    assert report["micro_f1"] == pytest.approx(micro_f1(answers, wrong))
    assert report["micro_f1_interval"][0] < report["micro_f1"] < report["micro_f1_interval"][1]
    assert "Micro-F1" in cli("evaluate", folder, tmp_path / "out.csv").out
    pool = write_jsonl([{"text": row["text"]} for row in tagged(14, seed=4)], "pool.jsonl")
    rows = cli("suggest", folder, pool, "--count", 3, "--include", file).rows()
    assert [row["label"] for row in rows[:5]] == ["none", "money", "music", "sport", "money; music"]
    assert len(rows) == len(UNSEEN) + 3


def test_export_and_distill(folder, sentence_backbone, cli, write_jsonl, tmp_path):
    file = write_jsonl(tagged(70, seed=3))
    assert cli("export", folder, "--output-dir", tmp_path / "onnx").status == 0
    alone = ["--student", sentence_backbone, "--epochs", 1, "--min-agreement", 0]
    assert cli("distill", folder, file, *alone, "--output-dir", tmp_path / "student").status == 0
    own, exported, student = (
        cli("predict", place, file, "--precision", "fp32").rows()
        for place in (folder, tmp_path / "onnx", tmp_path / "student")
    )
    assert [row["prediction"] for row in exported] == [row["prediction"] for row in own]
    stock = pipeline("text-classification", str(tmp_path / "student"), device="cpu")(own[0]["text"], top_k=None)
    assert {row["label"]: row["score"] for row in stock} == pytest.approx(student[0]["scores"], abs=1e-4)


@pytest.mark.parametrize("kind", ["stock", "ours, with R-Drop"])
def test_trainers_lower_the_binary_cross_entropy(kind, make_model, tmp_path):
    model, rows = make_model(labels=TAGS, problem_type="multi_label_classification"), tagged(14)
    targets = torch.tensor([[float(tag in row["label"]) for tag in TAGS] for row in rows])

    def loss():
        return torch.nn.functional.binary_cross_entropy_with_logits(
            tiny.logits(model, [r["text"] for r in rows]), targets
        )

    before, settings = loss(), {"max_steps": 8, "learning_rate": 1e-2, "save_strategy": "no", "report_to": "none"}
    if kind == "stock":
        model.save_pretrained(tmp_path)
        tokenizer = AutoTokenizer.from_pretrained(tmp_path)
        dataset = Dataset.from_dict({**tokenizer([row["text"] for row in rows]), "labels": targets.tolist()})
        Trainer(
            model, TrainingArguments(tmp_path, **settings), train_dataset=dataset, processing_class=tokenizer
        ).train()
    else:
        arguments, dataset = FewPromptTrainingArguments(tmp_path, rdrop_alpha=1.0, **settings), Dataset.from_list(rows)
        trainer = FewPromptTrainer(model, arguments, train_dataset=dataset, eval_dataset=dataset)
        trainer.train()
        assert trainer.evaluate()["eval_micro_f1"] == pytest.approx(micro_f1(model.predict(rows), rows), abs=0.05)
    assert loss() < before


def test_r_drop_is_the_divergence_of_each_labels_two_coins():
    first, second, targets = torch.randn(4, 2, 3), torch.randn(4, 2, 3), (torch.rand(4, 3) < 0.5).float()
    p, q = (torch.distributions.Bernoulli(logits=logits) for logits in (first, second))
    divergence = (torch.distributions.kl_divergence(p, q) + torch.distributions.kl_divergence(q, p)).mean()
    likelihoods = -(p.log_prob(targets[:, None]) + q.log_prob(targets[:, None])).mean()
    assert rdrop_loss(first, second, targets, 3.0, problem=MULTI_LABEL) == pytest.approx(
        float(likelihoods + 1.5 * divergence), abs=1e-5
    )


def test_a_long_text_has_the_labels_of_all_its_windows(folder):
    model = FewPromptModel.from_pretrained(folder, max_length=16).cpu()
    (ids,) = model.processor.tokenize([" ".join(row["text"] for row in UNSEEN[:7])])
    with torch.no_grad():
        each, whole = (
            model(**model.processor.pad(rows)).logits for rows in (Windows(model.config.spec).split(ids), [ids])
        )
    assert len(each) > 3
    assert torch.allclose(whole[0], each.amax(0), atol=0.4)


def test_held_out_rows_report_and_set_the_threshold(sentence_backbone):
    model = fit(tagged(28), backbone=sentence_backbone, tuning="prompt", cross_validate=2, eval_file=UNSEEN)
    assert min(report.scores["micro_f1"] for report in vars(model.fit_reports).values()) >= 0.7
    assert micro_f1(model.predict(UNSEEN)) >= 0.9


def test_a_checkpoint_stays_multi_label_and_with_no_epochs_as_it_was(folder):
    same = fit([row for row in tagged(7) if len(row["label"]) == 1], start_from=folder, epochs=0)
    assert np.allclose(
        *(m.predict_proba(UNSEEN, precision="fp32") for m in (same, FewPromptModel.from_pretrained(folder))), atol=1e-4
    )


def test_photos_count_for_several_labels_too(sentence_backbone, image_text_model):
    def rows(count, seed):
        both = enumerate(tagged(count, seed))
        return [
            {**row, "image": tiny.photo(["blue", "red"][n % 2], n), "label": row["label"] + ["red"] * (n % 2)}
            for n, row in both
        ]

    model = fit(rows(28, 0), backbone=sentence_backbone, image_backbone=image_text_model, tuning="prompt")
    assert ["red" in answer for answer in model.predict(rows(8, 9))] == [False, True] * 4


def test_what_needs_single_labels_is_refused(quick_fit):
    with pytest.raises(FewPromptError, match="class_prior is a mix of single labels"):
        quick_fit(tagged(7), class_prior=dict.fromkeys(TAGS, 1))
    with pytest.raises(FewPromptError, match="row 5: the label must be one value"):
        quick_fit(tagged(7), multi_label=False)
